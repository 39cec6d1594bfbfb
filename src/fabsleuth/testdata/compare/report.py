"""A comparison of groups, judged and put into words."""

from dataclasses import dataclass

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Figure, Finding, Row, Verdict
from fabsleuth.core.wording import count, listing
from fabsleuth.testdata import groupings, plots
from fabsleuth.testdata.bins import BinKind, bin_label
from fabsleuth.testdata.cohorts import Cohort, chance, paragraphs, significance
from fabsleuth.testdata.compare import measures, splits
from fabsleuth.testdata.compare.agreement import agreement
from fabsleuth.testdata.compare.contrasts import (
    Cell,
    Contrast,
    Split,
    by_group,
    contrast,
    corrected,
    local_gaps,
    pooled,
    unit_values,
)
from fabsleuth.testdata.compare.makeup import MakeUp, make_up
from fabsleuth.testdata.compare.measures import Measure
from fabsleuth.testdata.compare.splits import REST, Labels

_MOST_TESTED = 12
# A look inside single lots gets this much of the false-alarm rate.
_LOCAL_SHARE = 0.2
# Stretches of material or time. Whatever else differs between them is a lead, not a confounder.
_MATERIAL = ("lot", "wafer", "file", "yield", "date", *groupings.CALENDAR)
_REPROBED_BY = (*splits.SETUP, "file", "date")


@dataclass(frozen=True)
class Question:
    bin: int | None
    bin_kind: BinKind | None
    test: str | None
    alpha: float


def compare(cohort: Cohort, split: Split, labels: Labels, question: Question) -> Finding:
    if question.test:
        measure = measures.of_test(cohort, split, question.test)
    elif question.bin is None:
        measure = measures.of_yield(cohort := cohort.judged(), split)
    else:
        measure = measures.of_bin(cohort := cohort.judged(), split, labels, question.bin, question.bin_kind)
    twice = agreement(cohort, split, labels, question.alpha) if split.by in _REPROBED_BY else None
    groups = list(by_group(measure.cells))
    if len(groups) < 2:
        if twice:
            return twice
        held = f"only {labels[groups[0]]}" if groups else "none of the groups"
        raise CannotAnswer(f"There is nothing to compare: {cohort.subject} holds {held}.")
    finding = _Comparison(cohort, split, labels, measure, question).finding()
    if twice:
        lead, _, rest = finding.summary.partition("\n\n")
        finding.summary = paragraphs(lead, twice.summary, rest)
        finding.rows += twice.rows
        finding.verdicts += twice.verdicts
    return finding


class _Comparison:
    """Sets the group that stands out most, the focus, against all the others."""

    def __init__(
        self, cohort: Cohort, split: Split, labels: Labels, measure: Measure, question: Question
    ) -> None:
        self.cohort, self.split, self.labels, self.measure = cohort, split, labels, measure
        self.question, self.alpha = question, question.alpha
        # Groups that were picked by their yield differ in it by construction.
        self.picked = split.by == "yield" and not question.test
        groups, overall = by_group(measure.cells), pooled(measure.cells)
        gaps = {name: pooled(own) - overall for name, own in groups.items()}
        badness = {name: gap * measure.worse or abs(gap) for name, gap in gaps.items()}
        self.groups = {name: groups[name] for name in sorted(groups, key=lambda name: -badness[name])}
        self.looks = len(groups) if len(groups) > 2 else 1
        suspects = [name for name in self.groups if name != REST][: _MOST_TESTED if self.looks > 1 else 1]
        self.contrasts = {
            name: corrected(contrast(*self._sides(name), split.by), self.looks) for name in suspects
        }
        # Beside one bad group every other looks good, so only those on the bad side can lead.
        real = [n for n in suspects if badness[n] > 0 and self.contrasts[n].difference.p < self.alpha]
        self.focus = (real or suspects)[0]
        self.contrast = self.contrasts[self.focus]
        self.side, self.params = split.sides(self.focus)
        others = [name for name in groups if name != self.focus]
        self.own, self.rest = labels[self.focus], labels[others[0]]
        if len(others) > 1:
            self.rest = f"the other {count(len(others), groupings.noun(split.by))}"

    def _sides(self, name: str) -> tuple[list[Cell], list[Cell]]:
        return self.groups[name], [cell for cell in self.measure.cells if cell.group != name]

    def finding(self) -> Finding:
        measure, (own, rest) = self.measure, map(pooled, self._sides(self.focus))
        gap = f"{measure.say_gap(own - rest)} {'lower' if own < rest else 'higher'}"
        lead = (
            f"In {self.cohort.subject}, {measure.name}{measure.among} is {measure.say(own)} for {self.own} "
            f"against {measure.say(rest)} for {self.rest}: {gap if own != rest else 'no different'}."
        )
        parts = MakeUp([], "")
        if measure.column == "yield_pct":
            kind = self.question.bin_kind or "hard"
            parts = make_up(self.cohort, self.side, self.params, kind, self.contrast, self.alpha)
        judgement, real = self._judgement(own - rest)
        local, verdicts = self._local()
        exception = local[0] if local else self._one_lot(own - rest)
        if real is False and parts.clear_bin and not verdicts:
            exception = f"But one bin differs by more than noise: {parts.clear_bin}."
            verdicts = [significance(parts.clear_bin, True)]
        if real is False and verdicts:
            judgement, real = (
                f"Taken whole, that gap could be chance ({self._evidence(self.contrast)}).",
                None,
            )
        if real is not None:
            verdicts.insert(0, significance(f"{self.own} against {self.rest}", real))
        every = [f"{self.labels[name]} ({measure.say(pooled(cells))})" for name, cells in self.groups.items()]
        detail = [f"All groups: {listing(every, 12)}." if self.looks > 1 else "", *local[1:], measure.note]
        confounded = "" if real is False and self.split.by in _MATERIAL else self._confounded()
        return Finding(
            summary=paragraphs(f"{lead} {judgement} {exception} {confounded}", parts.text, " ".join(detail)),
            rows=[row | self.cohort.columns for row in self._rows() + parts.rows],
            figures=self._charts(parts),
            verdicts=verdicts,
            caveats=[] if self.cohort.stage else ["Later stages test only what passed the earlier ones."],
        )

    def _unit(self, unit: str) -> str:
        return {"lot": "lot" if self.cohort.lots else "day", "die": self.cohort.noun}.get(unit, unit)

    def _evidence(self, found: Contrast) -> str:
        sizes = count(found.sizes[1], self._unit(found.unit))
        sizes = f"on {sizes} that they share" if found.paired else f"on {found.sizes[0]:,} against {sizes}"
        return f"{found.difference.method} {sizes}, {chance(found.difference.p)}"

    def _judgement(self, gap: float) -> tuple[str, bool | None]:
        """The sentence on whether the gap is noise, and whether it is real, if that can be said."""
        found, say = self.contrast, self.measure.say_gap
        evidence = self._evidence(found) + f" after allowing for {self.looks} groups" * (self.looks > 1)
        if self.picked:
            return "The groups were picked by yield, so the gap itself was not tested.", None
        if not found.sound:
            return (
                "The data cannot say whether that is real: the groups ran different lots or wafers, and too "
                "few to tell from their usual variation."
            ), None
        if found.difference.p >= self.alpha:
            margin = f"; the gap is uncertain by ±{say(found.difference.margin)}" * bool(
                found.difference.margin
            )
            return f"That is within noise, not significant ({evidence}{margin}).", False
        if found.difference.typical * gap < 0:
            typical = (
                f"on a typical {self._unit(found.unit)} it goes the other way, by "
                f"{say(found.difference.typical)}"
            )
            return f"That gap misleads: {typical} ({evidence}).", None
        if found.unit == "die" and self.split.by in ("lot", "wafer"):
            return (
                f"That is more than counting noise ({evidence}), but "
                f"any two {self.split.by}s differ a little.",
                True,
            )
        return f"That is significant, more than noise ({evidence}).", True

    def _local(self) -> tuple[list[str], list[Verdict]]:
        """Lots in which one group stands far from the others, beyond what it does in general."""
        found = []
        for name in self.contrasts if self.cohort.lots > 1 and not self.picked else ():
            own, rest = self._sides(name)
            usual = abs(pooled(own) - pooled(rest))
            found += [
                (name, local)
                for local in local_gaps(own, rest, self.split.by)
                if local.contrast.difference.p < self.alpha * _LOCAL_SHARE and abs(local.gap) > 2 * usual
            ]
        found.sort(key=lambda item: abs(item[1].gap))
        widest = sorted(
            {local.lot: (name, local) for name, local in found}.values(), key=lambda i: -abs(i[1].gap)
        )
        texts, verdicts = [], []
        for name, local in widest[:3]:
            tested = corrected(local.contrast, local.lots * self.looks / _LOCAL_SHARE)
            where = f"lot {local.lot}, {self.labels[name]}"
            figures = f"{self.measure.say(local.own)} against {self.measure.say(local.rest)}"
            if tested.difference.p < self.alpha:
                texts.append(f"In {where} did stand out: {figures} ({self._evidence(tested)}).")
                verdicts.append(significance(f"{self.labels[name]} in lot {local.lot}", True))
            elif not texts and local.far_out:
                texts.append(f"In {where} stood far apart ({figures}): compare that lot alone.")
        return texts, verdicts

    def _one_lot(self, gap: float) -> str:
        """Says so if a single lot makes most of the gap."""
        own, rest = self._sides(self.focus)
        lots = [unit_values(side, "lot") for side in (own, rest)]
        if self.contrast.unit != "lot" or self.contrast.paired or min(map(len, lots)) < 3 or self.picked:
            return ""
        centre = pooled(self.measure.cells)
        lot, value = max([*lots[0].items(), *lots[1].items()], key=lambda item: abs(item[1] - centre))
        first, second = (pooled([cell for cell in side if cell.run != lot]) for side in (own, rest))
        if not gap or (first - second) / gap > 1 / 3:
            return ""
        say = self.measure.say
        return f"Without {self._unit('lot')} {lot} ({say(value)}), they are {say(first)} and {say(second)}."

    def _confounded(self) -> str:
        by, columns = self.split.by, [column for column in splits.SETUP if column != self.split.by]
        others = splits.other_differences(self.cohort, self.side, columns, self.params)
        told = [f"{groupings.noun(column)} ({own} against {rest})" for column, (own, rest) in others.items()]
        if by in _MATERIAL:
            return f"They also differ in {listing(told)}." if told else ""
        different_lots = not {cell.run for cell in self.groups[self.focus]} & {
            cell.run for cell in self._sides(self.focus)[1]
        }
        if different_lots and splits.apart_in_time(self.cohort, self.side, self.params):
            told.append("time (one ran after the other, on different lots)")
        if not told:
            return ""
        return (
            f"The {groupings.noun(by)} is confounded with "
            f"{listing(told)}, so the data cannot say which is the cause."
        )

    def _rows(self) -> list[Row]:
        by, rows = self.split.by, []
        for name, own in self.groups.items():
            row: Row = {"kind": "group", "group": self.labels[name]}
            if by == "wafer" and name not in (splits.NAMED, REST):
                row |= {"lot": own[0].run, "wafer": own[0].wafer}
            elif by in groupings.SCOPE_FIELDS and name not in (splits.NAMED, REST):
                row[by] = int(name) if by == "site" else name
            row |= {self.measure.column: pooled(own), "dies": sum(cell.size for cell in own)}
            row["lots"] = len(unit_values(own, "lot")) if self.cohort.lots else 0
            if name in self.contrasts and self.contrasts[name].sound and not self.picked:
                row |= {
                    "gap": pooled(own) - pooled(self._sides(name)[1]),
                    "p": self.contrasts[name].difference.p,
                }
            rows.append(row)
        return rows

    def _charts(self, parts: MakeUp) -> list[Figure]:
        unit = "wafer" if self.cohort.wafers and self.contrast.unit != "lot" else "lot"
        values = {
            self.labels[name]: list(unit_values(own, unit).values()) for name, own in self.groups.items()
        }
        title = paragraphs(f"{self.measure.name}, a dot for each {self._unit(unit)}")
        figures = [plots.strips(title, values, self.measure.axis, {self.own})]
        if gaps := [(bin_label(row), row["gap_points"]) for row in parts.rows if row["kind"] == "bin"]:
            figures.append(plots.bars(f"Extra loss for {self.own}, by bin", gaps, "Points"))
        return figures
