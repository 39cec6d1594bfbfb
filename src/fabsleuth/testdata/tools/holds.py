"""Statistical yield and bin limits, and which lots they hold."""

from functools import cache

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Figure, Finding, Row, Verdict
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing, percent
from fabsleuth.lab import Lab
from fabsleuth.testdata import bins, plots
from fabsleuth.testdata.bins import BinKind, bin_label
from fabsleuth.testdata.cohorts import Cohort, cohorts, each_cohort, paragraphs
from fabsleuth.testdata.groupings import stage_name
from fabsleuth.testdata.lot_limits import STANDINGS, Baseline, Check, LotCounts, as_row, lot_counts, worst
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import AnalysisSettings, analysis_settings

_HELD = STANDINGS[:2]
_VERDICTS = dict(zip(STANDINGS, ("fail", "fail", "review", "review", "pass"), strict=True))


@tool(needs=[TestData])
def yield_limits(
    lab: Lab, scope: Scope, bin: int | None = None, bin_kind: BinKind | None = None, first_pass: bool = False
) -> Finding:
    """Work out statistical yield and bin limits (SYL and SBL, AEC-Q002), and say which lots must go on hold.

    Lots that are named are judged against the other lots of their product and stage, and dates and
    `last_lots` then choose that baseline. With no lot named, every lot in scope is judged against the rest.

    Args:
        bin: A bin whose limit and rate to state, whether or not it trips.
        bin_kind: Hard bins unless "soft".
        first_pass: Use first insertions, before any retest.
    """
    settings = analysis_settings(lab)
    if scope.wafers:
        raise CannotAnswer("Statistical yield and bin limits judge whole lots. Name the lot without wafers.")
    # "Does the last lot trip?" names that lot, since so few cannot be a baseline.
    few = not scope.lots and scope.last_lots is not None and scope.last_lots <= settings.baseline_lots
    named = bool(scope.lots) or few
    window = {"since": None, "until": None, "last_lots": None}
    selection = select(lab, scope.model_copy(update=window) if scope.lots else scope)

    def analyse(cohort: Cohort) -> Finding:
        cohort = cohort.judged()
        kind = (bin_kind or "hard") if bin is None else bins.find_bin(peers(cohort), bin, bin_kind)[1]
        judged = lot_counts(cohort, kind)
        baseline = Baseline(lot_counts(peers(cohort), kind) if named else judged, judged, settings)
        names = {
            row["bin"]: row["bin_name"]
            for own in (peers(cohort), cohort)
            for row in bins.bin_counts(own, kind)
        }
        return _Report(cohort, baseline, kind, names, bin, settings).judge(judged, named)

    @cache
    def history(product: str | None) -> list[Cohort]:
        others = {"lots": [], "files": [], "products": [product] if product else []}
        wider = scope.model_copy(update=others | ({"last_lots": None} if few else {}))
        chosen = wider.since or wider.until or wider.last_lots
        return cohorts(select(lab, wider, near=None if chosen else selection), first_pass)

    def peers(cohort: Cohort) -> Cohort:
        same = (other for other in history(cohort.product) if other.columns == cohort.columns)
        return next(same, cohort).judged() if named else cohort

    return each_cohort(selection, analyse, first_pass)


class _Report:
    def __init__(
        self, cohort: Cohort, baseline: Baseline, kind: BinKind, names: dict[int, str | None],
        asked: int | None, settings: AnalysisSettings,
    ) -> None:  # fmt: skip
        self.cohort, self.baseline, self.kind, self.names = cohort, baseline, kind, names
        self.asked, self.settings = asked, settings

    def judge(self, lots: list[LotCounts], named: bool) -> Finding:
        least = self.settings.baseline_lots
        have = min((self.baseline.size_without(lot) for lot in lots), default=0)
        if have < least and (named or len(lots) < least):
            raise CannotAnswer(
                f"Statistical limits need at least {least} lots of the same product and stage, "
                f"besides the lot being judged, and for {self.cohort.subject} there "
                f"{'is' if have == 1 else 'are'} {have}. Load more lots or widen the dates."
            )
        checks = {lot.lot: self.baseline.judge(lot) for lot in lots} if have >= least else {}
        finding = self._one(lots[0], checks[lots[0].lot]) if len(lots) == 1 else self._many(checks)
        finding.verdicts = [
            Verdict.model_validate({"subject": f"lot {lot}", "value": _VERDICTS[worst(own)]})
            for lot, own in checks.items()
        ]
        finding.caveats.append(
            f"Limits 1 and 2 lie {self.settings.review_sigmas:g} and "
            f"{self.settings.hold_sigmas:g} sigmas from the mean of the other lots (AEC-Q002). "
            "Past limit 1 a lot is held for review; past limit 2 it may be impounded."
        )
        return finding

    def _label(self, check: Check) -> str:
        return bin_label({"bin": check.bin, "bin_name": self.names.get(check.bin or 0)}, self.kind)

    def _tell(self, check: Check) -> str:
        level = 2 if check.standing == "past limit 2" else 1
        what, limit = ("yield", "SYL") if check.bin is None else (self._label(check), "SBL")
        outside = check.standing in (*_HELD, "marginal")
        side = "below" if outside == (check.bin is None) else "above"
        return (
            f"{what} is {percent(check.value)}, {side} {limit}{level} of {percent(check.limits[level - 1])}"
        )

    def _ranked(self, checks: list[Check], standings: tuple[str, ...]) -> list[Check]:
        return sorted((c for c in checks if c.standing in standings), key=lambda c: -abs(c.value - c.mean))

    def _limits(self, checks: list[Check], lots: str) -> str:
        syl, *sbls = checks
        sbls.sort(key=lambda check: (check.bin != self.asked, -check.mean))
        told = listing([f"{percent(c.limits[0])} for {self._label(c)}" for c in sbls], 6)
        return (
            f"From {lots} (mean yield {percent(syl.mean)}, sigma {syl.sigma:.2f} points), SYL1 is "
            f"{percent(syl.limits[0])} and SYL2 is "
            f"{percent(syl.limits[1])}.{f' SBL1 is {told}.' if told else ''}"
        )

    def _one(self, lot: LotCounts, checks: list[Check]) -> Finding:
        subject = self.cohort.subject
        held, masked = self._ranked(checks, _HELD), self._ranked(checks, ("masked",))
        marginal = self._ranked(checks, ("marginal",))
        stated = [c for c in checks if c.bin in (None, self.asked) and c not in held + marginal]
        also = paragraphs(f"{'; '.join(map(self._tell, stated))}.") if stated else ""
        if held:
            lead = f"{subject} must go on hold: {'; '.join(map(self._tell, held[:4]))}. {also}"
        elif masked:
            clean = (
                f"{'yield' if masked[0].bin is None else self._label(masked[0])} "
                f"at {percent(masked[0].value)}"
            )
            lead = (
                f"{subject} trips no limit, but should be reviewed: abnormal lots in the baseline widen the "
                f"limits, and without them its {clean} would be past {percent(masked[0].clean_limit)}. {also}"
            )
        elif marginal:
            lead = (
                f"{subject} trips a bin limit only marginally: {self._tell(marginal[0])}, on "
                f"{self.cohort.count(marginal[0].dies)}, which counting noise can explain. {also}"
            )
        else:
            lead = (
                f"{subject} is within its limits and need not go on hold: "
                f"{'; '.join(map(self._tell, stated))}"
            )
            lead += ", and no bin is over its limit."
        rows = [{"lot": lot.lot} | self._row(check) for check in self._ranked(checks, STANDINGS)]
        rows.sort(key=lambda row: STANDINGS.index(row["standing"]))
        limits = self._limits(checks, count(self.baseline.size_without(lot), "other lot"))
        lots = self.baseline.lots + [lot] * (lot.lot not in self.baseline.names)
        charted = [checks[0], *[check for check in held + masked if check.bin is not None][:1]]
        figures = [self._chart(lots, check, {lot.lot}) for check in charted]
        return Finding(summary=paragraphs(lead, limits), rows=rows, figures=figures)

    def _many(self, checks: dict[str, list[Check]]) -> Finding:
        overall = self.baseline.judge(None)
        limits = self._limits(overall, f"all {len(self.baseline.lots):,} lots")
        ranked = sorted(checks, key=lambda lot: (STANDINGS.index(worst(checks[lot])), checks[lot][0].value))
        held, masked, marginal = (
            [lot for lot in ranked if worst(checks[lot]) in standings]
            for standings in (_HELD, ["masked"], ["marginal"])
        )
        if not checks:
            lead = (
                f"For {self.cohort.subject}: f{limits[1:]} One more lot "
                "is needed to judge each against the others."
            )
            limits = ""
        elif held:
            lead = f"Of {self.cohort.subject}, {len(held):,} must go on hold: {listing(held, 20)}."
        else:
            lead = f"Of {self.cohort.subject}, none is clearly past its statistical yield or bin limits."
        if masked:
            lead += (
                " Within limits only because abnormal lots widen them, "
                f"and worth a review: {listing(masked, 20)}."
            )
        reasons = [
            f"{lot}: {'; '.join(map(self._tell, self._ranked(checks[lot], _HELD)[:2]))}." for lot in held[:8]
        ]
        slight = f"Over a bin limit, but by so few that counting noise can explain it: {listing(marginal)}."
        rows = [
            {"lot": lot} | self._row(c)
            for lot in held + masked
            for c in self._ranked(checks[lot], STANDINGS[:3])
        ]
        rows += [self._row(check) | {"value_pct": None, "standing": None} for check in overall]
        summary = paragraphs(lead, limits, " ".join(reasons), slight if marginal else "")
        return Finding(
            summary=summary, rows=rows, figures=[self._chart(self.baseline.lots, overall[0], set(held))]
        )

    def _row(self, check: Check) -> Row:
        return as_row(check) | {"bin_name": self.names.get(check.bin or 0)} | self.cohort.columns

    def _chart(self, lots: list[LotCounts], check: Check, flagged: set[str]) -> Figure:
        number = check.bin
        values = [
            100 * (lot.good / lot.dies if number is None else lot.bins.get(number, 0) / lot.tested)
            for lot in lots
        ]
        what, limit = ("Yield", "SYL") if number is None else (paragraphs(self._label(check)), "SBL")
        lines = {f"{limit}{level}": at for level, at in enumerate(check.limits, 1)}
        title = f"{what} by lot at {stage_name(self.cohort.stage or '')}, with its limits"
        return plots.run_chart(title, [lot.lot for lot in lots], values, "Percent", flagged, lines)
