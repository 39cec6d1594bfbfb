"""Yield, and how lots were tested."""

from itertools import groupby
from statistics import mean, median, stdev

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Figure, Finding, Row
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing, percent
from fabsleuth.lab import Lab
from fabsleuth.testdata import groupings, plots
from fabsleuth.testdata.arguments import Order, Percent, Top
from fabsleuth.testdata.cohorts import UNJUDGED, describe, paragraphs, signed
from fabsleuth.testdata.groupings import Grouping, stage_name
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import Selection, select
from fabsleuth.testdata.yields import RESCREEN_CAVEAT, yields

_FEW_DIES = 30


@tool(needs=[TestData])
def yield_summary(
    lab: Lab,
    scope: Scope,
    by: list[Grouping] | None = None,
    first_pass: bool = False,
    below: Percent | None = None,
    above: Percent | None = None,
    top: Top | None = None,
    order: Order | None = None,
) -> Finding:
    """Give final and first-pass yield and die counts, in all or by lot, wafer, site, tester or other group.

    Args:
        by: What to split the yield by.
        first_pass: Lead with, filter and rank by first-pass yield, before any retest.
        below: Only groups whose yield is under this percentage.
        above: Only groups whose yield is over this percentage.
        top: How many groups to list.
        order: Whether the lowest or the highest yields come first.
    """
    selection = select(lab, scope)
    report = _Report(selection, first_pass)
    picking = (below, above, top, order) != (None, None, None, None)
    if picking and not by:
        by = ["wafer" if report.extent["lots"] <= 1 and report.extent["wafers"] else "lot"]
    by = list(dict.fromkeys(by or []))
    finding = report.split(by, below, above, top, order) if by else report.total()
    if any(row["rescreened"] for row in finding.rows):
        finding.summary = paragraphs(finding.summary, RESCREEN_CAVEAT)
    if unknown := report.extent["unknown"]:
        finding.caveats.append(f"{count(unknown, 'part')} with no pass or fail result could not be counted.")
    return signed(selection, finding, f"{report.basis} yield")


class _Report:
    """Words the yields of a selection, on one basis. Stages are never pooled."""

    def __init__(self, selection: Selection, first_pass: bool) -> None:
        self.selection = selection
        extents = selection.rows("""
            SELECT stage, count(DISTINCT lot) AS lots, min(lot) AS lot, min(wafer) AS wafer,
                   count(DISTINCT (lot, wafer_key)) FILTER (WHERE wafer IS NOT NULL) AS wafers,
                   count(DISTINCT product) AS products, sum(unknown) AS unknown,
                   min(file) AS file, count(DISTINCT file) AS files,
                   CASE count(DISTINCT product) WHEN 1 THEN min(product) END AS product
            FROM (SELECT stage, product, lot, wafer_key, CASE WHEN lot IS NULL THEN file END AS file,
                         any_value(wafer) AS wafer, count(*) - count(passed) AS unknown
                  FROM parts GROUP BY 1, 2, 3, 4, 5)
            GROUP BY ROLLUP (stage)
        """)
        self.subjects = {extent["stage"]: describe(extent, selection.scope) for extent in extents}
        self.extent = next(extent for extent in extents if extent["stage"] is None)
        self.mixed = self.extent["products"] > 1
        self.subject = self.subjects[None]
        self.totals = sorted(self.yields([]), key=lambda row: -row["dies"])
        if not self.totals:
            raise CannotAnswer(UNJUDGED.format(self.subject))
        if first_pass and not any(row["first_pass_dies"] for row in self.totals):
            raise CannotAnswer("The scope holds only retests, so it has no first-pass yield.")
        self.basis, self.prefix = ("first-pass", "first_pass_") if first_pass else ("final", "")
        self.totals = [row for row in self.totals if self.value(row) is not None]

    def yields(self, by: list[str], per_product: bool = False) -> list[Row]:
        apart = ["product"] if per_product or not self.mixed else []
        return yields(self.selection, list(dict.fromkeys([*by, "stage", *apart])))

    def value(self, row: Row) -> float:
        pct: float = row[f"{self.prefix}yield_pct"]
        return pct

    def dies(self, row: Row) -> str:
        return count(row[f"{self.prefix}dies"], "unit" if row["stage"].startswith("final") else "die")

    def name(self, row: Row, by: list[str]) -> str:
        return groupings.name(row | {"lot": None} if self.extent["lots"] == 1 and "wafer" in by else row, by)

    def named(self, row: Row, by: list[str]) -> str:
        return f"{self.name(row, by)} ({percent(self.value(row))})"

    def total(self) -> Finding:
        lead = self.totals[0]
        if len(self.totals) == 1:
            passed, tested = lead[f"{self.prefix}good"], lead[f"{self.prefix}dies"]
            good = f"{passed:,} of {self.dies(lead)} passed and {tested - passed:,} failed"
            good += f" ({percent(100 - self.value(lead))})" if passed < tested else ""
            stated = f"at {stage_name(lead['stage'])} is {percent(self.value(lead))}: {good}"
        else:
            stated = "is " + listing(
                f"{percent(self.value(row))} of {self.dies(row)} at {stage_name(row['stage'])}"
                for row in self.totals
            )
        opening = f"{self.basis} yield of {self.subject} {stated}. {self._other_basis()}"
        texts, rows, figures = [opening], list(self.totals), []
        if self.mixed:
            products = [row for row in self.yields([], per_product=True) if self.value(row) is not None]
            texts.append(self._per_product(products, []))
            rows += products
        by = ["lot" if self.extent["lots"] > 1 else "wafer"]
        if self.extent["lots"] > 1 or self.extent["wafers"] > 1:
            for stage, groups in self._by_stage(self.yields(by)):
                if len(groups) > 1:
                    low, high = min(groups, key=self.value), max(groups, key=self.value)
                    texts.append(
                        f"Of the {len(groups):,} {by[0]}s at {stage_name(stage)}, the lowest is "
                        f"{self.named(low, by)} and the highest is {self.named(high, by)}."
                    )
                    figures.append(self._chart(stage, groups, by, [low]))
        return Finding(summary=paragraphs(*texts), rows=rows, figures=figures[:3])

    def split(
        self,
        by: list[Grouping],
        below: float | None,
        above: float | None,
        top: int | None,
        order: Order | None,
    ) -> Finding:
        names: list[str] = list(by)
        groups = self.yields(names)
        groupings.require_recorded(groups, names)
        stages = self._by_stage([row for row in groups if any(row[name] is not None for name in by)])
        # Where each stage is one group, as by temperature, the stages themselves are what is compared.
        are_compared = all(len(members) == 1 for _, members in stages) and "lot" not in groups[0]
        if len(stages) > 1 and (are_compared or self._are_unrelated(by)):
            stages = [("", [row for _, members in stages for row in members])]
            names = list(dict.fromkeys([*by, "stage"])) if are_compared else names
        texts, rows, figures = [], [], []
        for stage, members in stages:
            picked = [
                row
                for row in members
                if (below is None or self.value(row) < below) and (above is None or self.value(row) > above)
            ]
            if top or order or len(picked) < len(members):
                highest = order == "highest" or (not order and above is not None and below is None)
                picked.sort(key=self.value, reverse=highest)
            bounds = [
                f"{word} {at:g} %" for word, at in (("above", above), ("below", below)) if at is not None
            ]
            ranking = order or ("lowest" if top else None)
            text = self._verdict(stage, members, picked, names, " and ".join(bounds), top, ranking)
            texts.append((not picked, text))
            rows += picked[:top]
            marked = picked[:top] if bounds or ranking else [min(members, key=self.value)]
            figures += [self._chart(stage, members, names, marked)] if len(members) > 1 else []
        details = [f"In all, {self.basis} yield is {self._overall()}. {self._other_basis()}"]
        details += (
            [self._spread(*stages[0], by[0])] if by in (["lot"], ["wafer"]) and stages[0][1][2:] else []
        )
        if self.mixed and "product" not in by and "lot" not in groups[0]:
            products = [row for row in self.yields(names, per_product=True) if self.value(row) is not None]
            details.append(self._per_product(products, names))
            rows += [] if (below, above, top) != (None, None, None) else products
        small = [self.name(row, names) for row in rows if row["dies"] < _FEW_DIES]
        caveats = (
            [f"Fewer than {_FEW_DIES} parts lie behind the yield of {listing(small, 4)}."] if small else []
        )
        summary = paragraphs(*(text for _, text in sorted(texts, key=lambda pair: pair[0])), *details)
        return Finding(summary=summary, rows=rows, figures=figures[:3], caveats=caveats)

    def _spread(self, stage: str, members: list[Row], kind: str) -> str:
        values = [self.value(row) for row in members]
        return (
            f"Over the {count(len(values), kind)}{f' at {stage_name(stage)}' if stage else ''}, "
            f"the mean yield is {percent(mean(values))}, the median {percent(median(values))} "
            f"and the standard deviation {stdev(values):.2f} points."
        )

    def _are_unrelated(self, by: list[Grouping]) -> bool:
        """Whether no product is at two stages, so that lots, wafers or files make one ranking."""
        if not self.mixed or by[0] not in ("lot", "wafer", "file", "product"):
            return False
        products = [row["product"] for row in self.yields([], per_product=True)]
        return len(set(products)) == len(products)

    def _verdict(
        self, stage: str, members: list[Row], picked: list[Row], by: list[str], bound: str, top: int | None,
        order: str | None,
    ) -> str:  # fmt: skip
        where = f"{self.subjects[stage]} at {stage_name(stage)}" if stage else self.subject
        kind = (
            groupings.noun(by[-1] if by[-1] == "wafer" else by[0])
            if len(by) == 1 or by[-1] == "wafer"
            else "group"
        )
        groups = count(len(members), kind, "slot parities" if by == ["slot_parity"] else "")
        shown = listing([self.named(row, by) for row in picked[:top]], 25 if bound or top else 12)
        low, high = min(members, key=self.value), max(members, key=self.value)
        among = f"For {where},"
        if where.startswith(f"{groups} at"):
            among = f"{where.removeprefix(groups)},"
        if len(members) == 1:
            alone = f"{self.name(low, by)} yields {percent(self.value(low))} of {self.dies(low)}"
            test = f", which is {'' if picked else 'not '}{bound}" if bound else ""
            return f"{alone} ({self.basis} yield){test}; it is the only {kind} for {where}."
        if bound and not picked:
            nearest = f"the lowest is {self.named(low, by)}" if "above" not in bound else ""
            nearest = nearest or f"the highest is {self.named(high, by)}"
            return f"{among} none of the {groups} has a {self.basis} yield {bound}; {nearest}."
        if bound:
            verb = "has" if len(picked) == 1 else "have"
            return f"{among} {len(picked):,} of {groups} {verb} a {self.basis} yield {bound}: {shown}."
        if order:
            best = picked[0]
            rest = listing([self.named(row, by) for row in picked[1 : top or 4]], 50)
            peers = where if where.startswith(groups) else f"{groups} for {where}"
            tied = [self.name(row, by) for row in picked[1:] if self.value(row) == self.value(best)]
            level = f", level with {listing(tied, 5)}" if tied else ""
            return (
                f"{self.name(best, by)} has the {order} {self.basis} yield of the {peers}: "
                f"{percent(self.value(best))} of {self.dies(best)}{level}. {f'Next: {rest}.' if rest else ''}"
            )
        lead = (
            f"{self.basis} yield of {where} runs from {percent(self.value(low))} for {self.name(low, by)} "
            f"to {percent(self.value(high))} for {self.name(high, by)}"
            + ("." if where.startswith(groups) else f", over {groups}.")
        )
        each = [
            f"{self.name(row, by)} yields {percent(self.value(row))} of {self.dies(row)}" for row in members
        ]
        if len(members) <= 8:
            return f"{lead} {paragraphs(listing(each))}."
        ranked = [self.named(row, by) for row in sorted(members, key=self.value)]
        return paragraphs(lead, f"From the lowest: {listing(ranked, 25)}.")

    def _by_stage(self, rows: list[Row]) -> list[tuple[str, list[Row]]]:
        known = [row for row in rows if self.value(row) is not None]
        stages = [
            (total["stage"], [row for row in known if row["stage"] == total["stage"]])
            for total in self.totals
        ]
        return [(stage, members) for stage, members in stages if members]

    def _overall(self) -> str:
        return listing(
            f"{percent(self.value(row))} of {self.dies(row)} at {stage_name(row['stage'])}"
            for row in self.totals
        )

    def _other_basis(self) -> str:
        rows = [row for row in self.totals if row["first_pass_dies"]]
        if all(row["yield_pct"] == row["first_pass_yield_pct"] for row in rows):
            return "First-pass and final yield are the same." if rows else ""
        label, prefix, when = (
            ("Final", "", "After") if self.prefix else ("First-pass", "first_pass_", "Before")
        )
        figures = listing(
            percent(row[f"{prefix}yield_pct"])
            + (f" at {stage_name(row['stage'])}" if len(rows) > 1 else f" ({row[f'{prefix}good']:,} passed)")
            for row in rows
        )
        return f"{when} retest, {label.lower()} yield is {figures}."

    def _per_product(self, rows: list[Row], by: list[str]) -> str:
        def cohort(row: Row) -> tuple[str, str]:
            return row["product"] or "no named product", stage_name(row["stage"])

        sentences = [
            f"{product} at {stage}: "
            + listing(
                self.named(row, by) if by else f"{percent(self.value(row))} of {self.dies(row)}"
                for row in group
            )
            for (product, stage), group in groupby(sorted(rows, key=cohort), cohort)
        ]
        return f"That pools {self.extent['products']} products. {'; '.join(sentences[:12])}."

    def _chart(self, stage: str, rows: list[Row], by: list[str], marked: list[Row]) -> Figure:
        shown = [name for name in by if name != "lot"] if by[-1] == "wafer" else by
        title = f"{self.basis.capitalize()} yield by {listing(map(groupings.noun, shown))}"
        labels, flagged = (
            [groupings.tick(row, by, self.extent["lots"]) for row in group] for group in (rows, marked)
        )
        return plots.run_chart(
            f"{title} at {stage_name(stage)}" if stage else title,
            labels, [self.value(row) for row in rows], "Yield (%)", set(flagged),
            joined=by[-1] in ("lot", "wafer", "day", "week", "month"),
        )  # fmt: skip
