"""A comparison of groups, put into words."""

from collections.abc import Callable
from dataclasses import dataclass

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Figure, Finding, Row, Verdict
from fabsleuth.core.wording import count, listing, percent, quantity
from fabsleuth.testdata import bins, groupings, plots, splits
from fabsleuth.testdata.agreement import Agreement, agreement
from fabsleuth.testdata.bins import BinKind, bin_label, test_label
from fabsleuth.testdata.cohorts import Cohort, chance, paragraphs, points
from fabsleuth.testdata.compare import (
    Cell,
    Contrast,
    Split,
    cells,
    contrast,
    corrected,
    grouped,
    local_gaps,
    pooled,
    reached,
    shifts,
    unit_values,
)
from fabsleuth.testdata.parametric import find_measured
from fabsleuth.testdata.splits import REST, Labels

_MOST_TESTED = 12
# A look inside single lots gets this much of the false-alarm rate.
_LOCAL_SHARE = 0.2
_REPROBED_BY = (
    "tester",
    "probe_card",
    "load_board",
    "facility",
    "revision",
    "program",
    "file",
    "mode",
    "date",
)


@dataclass(frozen=True)
class Question:
    bin: int | None
    bin_kind: BinKind | None
    test: str | None
    alpha: float


@dataclass(frozen=True)
class _Measure:
    """What is compared. `worse` is the direction to look in: -1 for low, 1 for high, 0 for either."""

    name: str
    column: str
    axis: str
    worse: int
    cells: list[Cell]
    say: Callable[[float], str] = percent
    say_gap: Callable[[float], str] = points
    note: str = ""


def compare(cohort: Cohort, split: Split, labels: Labels, question: Question) -> Finding:
    cohort = cohort if question.test else cohort.judged()
    twice = agreement(cohort, split) if split.by in _REPROBED_BY else None
    golden = _agreement(cohort, twice, labels, question.alpha) if twice else None
    measure = _measure(cohort, split, question)
    groups = grouped(measure.cells, lambda cell: cell.group)
    if len(groups) < 2:
        if golden:
            return golden
        alone = labels[next(iter(groups))] if groups else "nothing"
        raise CannotAnswer(f"There is nothing to compare: {cohort.subject} holds only {alone}.")
    finding = _Comparison(cohort, split, labels, measure, groups, question).finding()
    if golden:
        lead, _, rest = finding.summary.partition("\n\n")
        finding.summary = paragraphs(lead, golden.summary, rest)
        finding.rows += golden.rows
    return finding


def _measure(cohort: Cohort, split: Split, question: Question) -> _Measure:
    if question.test:
        test = find_measured(cohort, question.test, most=1)[0]
        return _Measure(
            f"the median of {test.label}", "median", test.axis, 0, cells(test, split), test.quantity,
            lambda gap: test.quantity(abs(gap)), "Medians are taken on each wafer or lot, then averaged.",
        )  # fmt: skip
    if question.bin is None:
        return _Measure(f"{cohort.basis} yield", "yield_pct", "Yield (%)", -1, cells(cohort, split))
    found, kind = bins.find_bin(cohort, question.bin, question.bin_kind)
    name, hit = f"the rate of {bin_label(found, kind)}", f"{kind}_bin = {question.bin}"
    plain = cells(cohort, split, hit)
    among = None if found["good"] else reached(cohort, kind, question.bin)
    if among is None:
        note = "The datalog does not show which test leads to this bin, so an earlier fail can hide it."
        return _Measure(
            name,
            "rate_pct",
            "Rate (%)",
            -1 if found["good"] else 1,
            plain,
            note="" if found["good"] else note,
        )
    fair = cells(cohort, split, hit, among)
    stopped = sum(cell.size for cell in plain) - sum(cell.size for cell in fair)
    raw = listing(percent(pooled(own)) for own in grouped(plain, lambda cell: cell.group).values())
    note = (
        f"Rates leave out the {cohort.count(stopped)} that stopped at an earlier fail and so could not land in "
        f"this bin; over all {cohort.noun}s they would be biased low{f' ({raw})' if stopped else ''}."
    )
    return _Measure(
        f"{name}, among {cohort.noun}s that reached its test,",
        "rate_pct",
        "Rate (%)",
        1,
        fair,
        note=note * bool(stopped),
    )


class _Comparison:
    def __init__(
        self, cohort: Cohort, split: Split, labels: Labels, measure: _Measure, groups: dict[str, list[Cell]],
        question: Question,
    ) -> None:  # fmt: skip
        self.cohort, self.split, self.measure, self.question = cohort, split, measure, question
        self.groups = {name: groups[name] for name in labels if name in groups}
        self.labels, self.alpha = labels, question.alpha
        self.looks = len(groups) if len(groups) > 2 else 1
        overall = pooled(measure.cells)
        gaps = {name: pooled(own) - overall for name, own in self.groups.items() if name != REST}
        suspects = sorted(gaps, key=lambda name: -(gaps[name] * measure.worse or abs(gaps[name])))
        suspects = suspects[: _MOST_TESTED if self.looks > 1 else 1]
        self.contrasts = {
            name: corrected(contrast(*self._sides(name), split.by), self.looks) for name in suspects
        }
        # Beside one bad group every other looks good, so only those on the bad side can lead.
        leads = [name for name in suspects if gaps[name] * measure.worse >= 0] or suspects
        real = [name for name in leads if self.contrasts[name].difference.p < self.alpha]
        self.focus = (real or leads)[0]
        self.contrast = self.contrasts[self.focus]
        self.side, self.params = split.sides(self.focus)
        others = [name for name in self.groups if name != self.focus]
        self.own = labels[self.focus]
        self.rest = (
            labels[others[0]]
            if len(others) == 1
            else f"the other {count(len(others), groupings.noun(split.by))}"
        )
        self.suspects = suspects

    def _sides(self, name: str) -> tuple[list[Cell], list[Cell]]:
        return self.groups[name], [cell for cell in self.measure.cells if cell.group != name]

    @property
    def _chosen(self) -> bool:
        """Groups that were picked by their yield differ in it by construction."""
        return self.split.by == "yield" and not self.question.test

    def finding(self) -> Finding:
        measure, (own, rest) = self.measure, map(pooled, self._sides(self.focus))
        size = (
            f"{measure.say_gap(own - rest)} {'lower' if own < rest else 'higher'}"
            if own != rest
            else "no different"
        )
        lead = (
            f"In {self.cohort.subject}, {measure.name} is {measure.say(own)} for {self.own} against "
            f"{measure.say(rest)} for {self.rest}: {size}."
        )
        judgement, verdicts = self._judgement(own - rest)
        local, confounded = self._local(), self._confounded()
        verdicts += [Verdict(subject=subject, value="significant") for subject, _ in local]
        parts, made_of = (
            self._make_up(own - rest) if measure.worse and self.question.bin is None else ([], "")
        )
        every = listing(
            [f"{self.labels[name]} ({measure.say(pooled(own))})" for name, own in self._ranked()], 12
        )
        summary = paragraphs(
            " ".join([lead, judgement, *(text for _, text in local[:1]), confounded]),
            made_of,
            " ".join(
                [
                    f"All groups: {every}." if self.looks > 1 else "",
                    *(text for _, text in local[1:]),
                    measure.note,
                ]
            ),
        )
        caveats = (
            ["Later stages test only what passed the earlier ones."] if self.cohort.stage is None else []
        )
        return Finding(
            summary=summary, rows=[row | {"product": self.cohort.product} for row in self._rows() + parts],
            figures=self._charts(parts), verdicts=verdicts, caveats=caveats,
        )  # fmt: skip

    def _ranked(self) -> list[tuple[str, list[Cell]]]:
        return sorted(self.groups.items(), key=lambda item: -pooled(item[1]) * (self.measure.worse or 1))

    def _evidence(self, found: Contrast) -> str:
        unit = {"lot": "lot" if self.cohort.lots else "day", "die": self.cohort.noun}.get(
            found.unit, found.unit
        )
        sizes = f"{found.sizes[0]:,} against {count(found.sizes[1], unit)}"
        sizes = f"paired over {count(found.sizes[0], unit)}" if found.paired else sizes
        return f"{found.difference.method}, {sizes}, {chance(found.difference.p)}"

    def _judgement(self, gap: float) -> tuple[str, list[Verdict]]:
        found, subject = self.contrast, f"{self.own} against {self.rest} in {self.cohort.subject}"
        if self._chosen:
            return "The groups were picked by yield, so the gap itself was not tested.", []
        evidence = self._evidence(found) + (
            f" after allowing for {self.looks} groups" if self.looks > 1 else ""
        )
        if not found.sound:
            lots = "lots" if found.unit == "wafer" or not self.cohort.wafers else "lots or wafers"
            return (
                f"The data cannot say whether that is real: the groups are different {lots}, and too few to tell from their usual variation.",
                [],
            )
        if found.difference.p >= self.alpha:
            margin = f"; the gap is uncertain by ±{self.measure.say_gap(found.difference.margin)}" * bool(
                found.difference.margin
            )
            return f"That is within noise, not significant ({evidence}{margin}).", [
                Verdict(subject=subject, value="not significant")
            ]
        if found.difference.typical * gap < 0:
            return (
                f"That gap misleads: on a typical {found.unit} it goes the other way, by {self.measure.say_gap(found.difference.typical)} ({evidence}).",
                [],
            )
        beyond = "more than counting noise, though" if found.unit == "die" and self.split.by != "site" else ""
        usual = f"That is {beyond} any two {self.split.by}s differ somewhat ({evidence})."
        text = (
            usual
            if beyond and self.split.by in ("lot", "wafer")
            else f"That is significant, more than noise ({evidence})."
        )
        return text, [Verdict(subject=subject, value="significant")]

    def _local(self) -> list[tuple[str, str]]:
        """Lots in which one group stands far from the others, beyond what it does in general."""
        found = []
        for name in self.suspects if self.cohort.lots > 1 and not self._chosen else ():
            own, rest = self._sides(name)
            usual = abs(pooled(own) - pooled(rest))
            for lot, first, second, tested in local_gaps(own, rest, self.split.by):
                tested = corrected(tested, self.looks / _LOCAL_SHARE)
                if tested.sound and tested.difference.p < self.alpha and abs(first - second) > 2 * usual:
                    found.append((abs(first - second), lot, name, first, second, tested))
        widest = {item[1]: item for item in sorted(found, key=lambda item: item[0])}
        return [
            (
                f"{self.labels[name]} in lot {lot}",
                f"In lot {lot} alone, {self.labels[name]} does stand out, at {self.measure.say(first)} against "
                f"{self.measure.say(second)} ({self._evidence(tested)}).",
            )
            for _, lot, name, first, second, tested in sorted(widest.values(), key=lambda item: -item[0])[:3]
        ]

    def _confounded(self) -> str:
        by = self.split.by
        others = splits.other_differences(
            self.cohort, self.side, [c for c in splits.SETUP if c != by], self.params
        )
        told = [f"{groupings.noun(column)} ({own} against {rest})" for column, (own, rest) in others.items()]
        if by in ("lot", "wafer", "file", "yield", "date", *groupings.CALENDAR):
            return f"They also differ in {listing(told)}." if told else ""
        if (
            not self.contrast.paired
            and self.contrast.unit != "die"
            and splits.apart_in_time(self.cohort, self.side, self.params)
        ):
            told.append("time (one ran after the other, on different lots)")
        return (
            f"The {groupings.noun(by)} is confounded with {listing(told)}, so the data cannot say which is behind any gap."
            if told
            else ""
        )

    def _make_up(self, gap: float) -> tuple[list[Row], str]:
        """The bins and tests that make up a gap in yield, and the tests whose readings shifted."""
        kind = self.question.bin_kind or "hard"
        rows, sentences = [], []
        for what, gaps, label in (
            (
                "bin",
                bins.bin_gaps(self.cohort, kind, self.side, **self.params),
                lambda row: bin_label(row, kind),
            ),
            ("test", bins.test_gaps(self.cohort, self.side, **self.params), test_label),
        ):
            own = [
                {"kind": what, "rate_pct": first, "rest_rate_pct": second, "gap_points": first - second}
                | {column: value for column, value in row.items() if column != "rates"}
                for row in gaps[:8]
                for first, second in [row["rates"]]
            ]
            told = [
                f"{label(r)} at {percent(r['rate_pct'])} against {percent(r['rest_rate_pct'])}"
                for r in own[:3]
            ]
            sentences += [f"The {what}s that differ most: {listing(told)}."] if told else []
            rows += own
        moved = shifts(self.cohort, self.side, self.params, self.contrast, self.alpha)
        told = [
            f"{test_label(r)} at {quantity(r['mean'], r['unit'])} against {quantity(r['rest_mean'], r['unit'])}"
            for r in moved
        ]
        sentences += [f"Mean readings that differ beyond noise: {listing(told, 4)}."] if told else []
        return rows + [{"kind": "shift"} | row for row in moved[:10]], " ".join(sentences)

    def _rows(self) -> list[Row]:
        rows = []
        for name, own in self._ranked():
            row: Row = {"kind": "group", "group": self.labels[name], self.measure.column: pooled(own)}
            if self.split.by in groupings.SCOPE_FIELDS and name not in ("named", REST):
                entity = (
                    {"lot": own[0].run, "wafer": own[0].wafer}
                    if self.split.by == "wafer"
                    else {self.split.by: name}
                )
                row |= {"site": int(name)} if self.split.by == "site" else entity
            row |= {
                "dies": sum(cell.size for cell in own),
                "lots": len(unit_values(own, "lot")) * bool(self.cohort.lots),
            }
            if name in self.contrasts and self.contrasts[name].sound and not self._chosen:
                row |= {
                    "gap": pooled(own) - pooled(self._sides(name)[1]),
                    "p": self.contrasts[name].difference.p,
                }
            rows.append(row | {"stage": self.cohort.stage})
        return rows

    def _charts(self, parts: list[Row]) -> list[Figure]:
        unit = "lot" if self.contrast.unit == "lot" else "wafer"
        values = {self.labels[name]: list(unit_values(own, unit).values()) for name, own in self._ranked()}
        dots = "day" if not self.cohort.lots else unit if self.cohort.wafers else "lot"
        title = paragraphs(f"{self.measure.name.partition(', among')[0]}, a dot for each {dots}")
        figures = [plots.strips(title, values, self.measure.axis, {self.own})]
        if gaps := [(bin_label(row), row["gap_points"]) for row in parts if row["kind"] == "bin"]:
            figures.append(plots.bars(f"Extra loss for {self.own}, by bin", gaps, "Points"))
        return figures


def _agreement(cohort: Cohort, found: Agreement, labels: Labels, alpha: float) -> Finding:
    counts = found.counts
    first, second, dies = labels[counts["first"]], labels[counts["second"]], counts["dies"]
    where = (
        groupings.name(counts, ["wafer" if counts["wafer"] else "lot"])
        if counts["runs"] == 1
        else f"{counts['runs']} wafers or lots"
    )
    differing = counts["pass_first_only"] + counts["pass_second_only"]
    yields = [
        100 * (counts["pass_both"] + counts[f"pass_{side}_only"]) / dies for side in ("first", "second")
    ]
    row = counts | {"kind": "agreement", "agreement_pct": 100 * (1 - differing / dies), "p": found.p}
    row |= {
        "same_bin_pct": 100 * counts["same_bin"] / dies,
        "first_yield_pct": yields[0],
        "second_yield_pct": yields[1],
    }
    lead = (
        f"On {where}, tested by both, {first} and {second} agree on pass or fail for {percent(row['agreement_pct'])} "
        f"of {cohort.count(dies)}, and on the bin for {percent(row['same_bin_pct'])}. They yield {percent(yields[0])} "
        f"and {percent(yields[1])}: {counts['pass_first_only']:,} pass only on {first} and "
        f"{counts['pass_second_only']:,} only on {second}, which is {'a real bias' if found.p < alpha else 'within noise'} "
        f"(McNemar's test, {chance(found.p)})."
    )
    detail, figures = "", []
    if found.tests:
        worst, weakest = found.tests[0], min(found.tests, key=lambda test: test["r"])
        detail = (
            f"Over {count(len(found.tests), 'test')}, the weakest die-by-die correlation is r = {weakest['r']:.2f}, on "
            f"{test_label(weakest)}. The largest offset is on {test_label(worst)}, where {second} reads "
            f"{quantity(abs(worst['offset']), worst['unit'])} {'higher' if worst['offset'] > 0 else 'lower'} "
            f"({abs(worst['sigmas']):.2g} sigmas)."
        )
        offsets = [(test_label(test), test["sigmas"]) for test in found.tests[:15]]
        figures.append(plots.bars(f"Offset of {second} from {first}", offsets, "Sigmas"))
    verdict = Verdict(
        subject=f"{first} against {second} on {where}",
        value="significant" if found.p < alpha else "not significant",
    )
    rows = [row, *({"kind": "test agreement"} | test for test in found.tests[:50])]
    return Finding(summary=paragraphs(lead, detail), rows=rows, figures=figures, verdicts=[verdict])
