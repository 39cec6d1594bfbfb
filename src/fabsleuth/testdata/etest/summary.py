"""E-test on its own: levels, wafers beyond limits, outliers and movement over time."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import sqlalchemy as sa

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.lab import Lab
from fabsleuth.store.tables.warehouse import setups
from fabsleuth.testdata import context
from fabsleuth.testdata.etest.medians import Medians, by_group, column_medians, earliest, robust_sigmas
from fabsleuth.testdata.names import lot_key, same_wafers, wafer_key
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import AnalysisSettings
from fabsleuth.testdata.stats import series
from fabsleuth.testdata.stats.screening import Floats, benjamini_hochberg
from fabsleuth.testdata.trends import Trend

_OWN_FIELDS = {"lots", "wafers", "products", "since", "until", "last_lots"}
FEWEST_OTHER_LOTS = 4


@dataclass(frozen=True)
class Group:
    """One product's wafers, as rows of `medians`. Those in scope are `judged` against the `reference`."""

    medians: Medians
    product: str | None
    rows: list[int]
    judged: list[int]
    reference: list[int]
    tested_at: dict[str, datetime | None]

    def lots(self, rows: list[int]) -> list[str]:
        return list(dict.fromkeys(self.medians.wafers[row]["lot"] for row in rows))

    @property
    def sigmas(self) -> Floats:
        """For the judged wafers. The spread of a few lots says too little of how lots differ."""
        values = self.medians.values
        lots = len(self.lots(self.reference))
        known = lots >= FEWEST_OTHER_LOTS or (lots == 1 and len(self.reference) > 2 * FEWEST_OTHER_LOTS)
        return robust_sigmas(values[self.judged], values[self.reference]) * (1 if known else np.nan)

    def outlier_sigmas(self, parameters: int, settings: AnalysisSettings) -> float:
        """Student's bound for this many looks, with the lots as its degrees of freedom.

        It lies between the lab's limits for holding a lot and for part average testing.
        """
        from scipy.special import stdtrit

        lots = len(self.lots(self.reference))
        freedom = (lots if lots > 1 else len(self.reference)) - 1
        # Two tails, and a margin of four, as a robust sigma is less certain than Student assumes.
        bound = -stdtrit(max(freedom, 1), settings.significance / (8 * parameters * len(self.judged)))
        return float(min(max(bound, settings.hold_sigmas), settings.pat_sigmas))

    def usual(self) -> Floats:
        return column_medians(self.medians.values[self.reference])

    def trends(self, columns: list[int], alpha: float) -> dict[int, Trend]:
        """Lot medians in time order: of the judged lots if they are enough, else of all. Empty if undated."""
        rows = self.judged if len(self.lots(self.judged)) >= series.FEWEST_POINTS else self.rows
        wafers = [self.medians.wafers[row] for row in rows]
        measured = all(wafer["time"] for wafer in wafers)
        times: dict[str, list[datetime | None]] = defaultdict(list)
        for wafer in wafers:
            times[wafer["lot"]].append(wafer["time"] if measured else self.tested_at[wafer["lot"]])
        lots, levels = by_group(
            self.medians.values[np.ix_(rows, columns)], [wafer["lot"] for wafer in wafers]
        )
        dated = sorted((when, index) for index, lot in enumerate(lots) if (when := earliest(times[lot])))
        if len({when for when, _ in dated}) < series.FEWEST_POINTS:
            return {}
        ordered = levels[[index for _, index in dated]]
        # A lot that lacks a parameter takes its median, which argues for no movement.
        filled = np.nan_to_num(np.where(np.isnan(ordered), column_medians(ordered), ordered))
        q = benjamini_hochberg(series.order_scores(filled))
        trends = {}
        for at, column in enumerate(columns):
            points = [
                {"lot": lots[index], "tested_at": when, "median": levels[index, at]}
                for when, index in dated
                if np.isfinite(levels[index, at])
            ]
            if len(points) >= series.FEWEST_POINTS and (len(columns) == 1 or q[at] < alpha):
                trends[column] = Trend.of("lot", points, "median", alpha)
        return trends

    @property
    def dated(self) -> bool:
        times = {
            self.medians.wafers[row]["time"] or self.tested_at[self.medians.wafers[row]["lot"]]
            for row in self.rows
        }
        return min(len(times - {None}), len(self.lots(self.rows))) >= series.FEWEST_POINTS


def groups(lab: Lab, medians: Medians, scope: Scope) -> list[Group]:
    """The products that have a wafer in scope, largest first. Their targets differ, so they never mix."""
    tested = _tested(lab, {wafer["lot"] for wafer in medians.wafers})
    times = {lot: found["tested_at"] for lot, found in tested.items()}
    products = [wafer["product"] or tested[wafer["lot"]]["product"] for wafer in medians.wafers]
    if len(named := set(products) - {None}) == 1:
        products = [*named] * len(products)
    judged = _in_scope(lab, medians, scope, products, times)
    found = []
    for product in dict.fromkeys(products[row] for row in judged):
        rows = [row for row, name in enumerate(products) if name == product]
        mine = [row for row in judged if products[row] == product]
        own_lots = {medians.wafers[row]["lot"] for row in mine}
        others = [row for row in rows if medians.wafers[row]["lot"] not in own_lots]
        enough = len({medians.wafers[row]["lot"] for row in others}) >= max(
            FEWEST_OTHER_LOTS, 2 * len(own_lots)
        )
        found.append(Group(medians, product, rows, mine, others if enough else rows, times))
    return sorted(found, key=lambda group: -len(group.judged))


def _tested(lab: Lab, lots: set[str]) -> dict[str, Row]:
    """The product and first test of each lot, or else of the nearest lot made from it."""
    from fabsleuth.testdata.context.lineage import Family

    first = sa.func.min(setups.c.first_tested).label("tested_at")
    query = sa.select(setups.c.lot_key, sa.func.min(setups.c.product).label("product"), first)
    known, family = (
        {row["lot_key"]: row for row in lab.database.rows(query.group_by(setups.c.lot_key))},
        Family(lab),
    )
    found = {}
    for lot in lots:
        keys = map(lot_key, [lot, *(relative.lot for relative in family.descendants(lot))])
        found[lot] = next((known[key] for key in keys if key in known), {"product": None, "tested_at": None})
    return found


def _in_scope(
    lab: Lab, medians: Medians, scope: Scope, products: list[str | None], times: dict[str, datetime | None]
) -> list[int]:
    """Lots, wafers, products and dates need no test data; a tester or card does."""
    wafers, rows = medians.wafers, list(range(len(medians.wafers)))
    lots = [*scope.lots, *(text.rpartition("/")[0] for text in scope.wafers if "/" in text)]
    if lots:
        places = _recorded(lab, lots, strict=True)
        rows = [row for row in rows if (wafers[row]["lot"], wafers[row]["wafer_key"]) in places]
    if scope.model_dump(exclude=_OWN_FIELDS, exclude_defaults=True):
        tested = select(lab, scope.model_copy(update={"lots": [], "wafers": [], "last_lots": None}))
        places = _recorded(
            lab, [row["lot"] for row in tested.rows("SELECT DISTINCT lot FROM parts")], strict=False
        )
        rows = [row for row in rows if (wafers[row]["lot"], wafers[row]["wafer_key"]) in places]
    if scope.wafers:
        rows = sorted({row for text in scope.wafers for row in _wafer_rows(lab, medians, rows, text)})
    if scope.products:
        known = {name.casefold(): name for name in products if name}
        for name in scope.products:
            if name.casefold() not in known:
                raise CannotAnswer(wording.unknown("product in e-test", name, list(known.values())))
        rows = [row for row in rows if (products[row] or "").casefold() in map(str.casefold, scope.products)]
    if scope.since or scope.until or scope.last_lots:
        when = {row: time for row in rows if (time := times[wafers[row]["lot"]] or wafers[row]["time"])}
        if not when:
            raise CannotAnswer(
                "The e-test has no dates, and its lots have no dated test data to take them from."
            )
        rows = [
            row
            for row, time in when.items()
            if (scope.since or time.date()) <= time.date() <= (scope.until or time.date())
        ]
        newest = list(
            dict.fromkeys(wafers[row]["lot"] for row in sorted(rows, key=when.__getitem__, reverse=True))
        )
        rows = [row for row in rows if wafers[row]["lot"] in newest[: scope.last_lots]]
    if not rows:
        raise CannotAnswer("No e-test matches that scope.")
    return rows


def _recorded(lab: Lab, lots: list[str], strict: bool) -> set[tuple[str, str | None]]:
    """Where the e-test of these lots was recorded."""
    from fabsleuth.testdata.context import lineage, scribes

    places = (
        lineage.inherited(lab, "etest", lots).group_by(["lot", "recorded_lot", "wafer_key"]).aggregate([])
    )
    rows = places.to_pylist()
    covered = {row["lot"] for row in rows}
    if strict and (missing := next((lot for lot in lots if lot not in covered), None)):
        nearest = wording.listing(wording.nearest(missing, context.names(lab, "etest").lots))
        raise CannotAnswer(
            f"No e-test is loaded for lot {missing}, or for a lot that it came from. Nearest: {nearest}."
        )
    recorded = scribes.as_tested(lab, places.drop_columns("lot").rename_columns({"recorded_lot": "lot"}))
    return {(row["lot"], row["wafer_key"]) for row in recorded.to_pylist()}


def _wafer_rows(lab: Lab, medians: Medians, rows: list[int], text: str) -> list[int]:
    lot, _, name = text.rpartition("/")
    lots = {recorded for recorded, _ in _recorded(lab, [lot], strict=True)} if lot else None
    candidates = [
        (row, medians.wafers[row]) for row in rows if lots is None or medians.wafers[row]["lot"] in lots
    ]
    found = [
        row
        for row, wafer in candidates
        if same_wafers([wafer["wafer_key"] or ""], [wafer_key(name, lot or wafer["lot"])])
    ]
    if not found:
        known = sorted({wafer["wafer_key"] or "" for _, wafer in candidates})
        raise CannotAnswer(wording.unknown("e-test for wafer", text, known))
    return found
