"""One die's readings, each against its limits and against the other dies of its wafer."""

import math
from dataclasses import dataclass

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.lab import Lab
from fabsleuth.testdata import groupings
from fabsleuth.testdata.bins import TEST_COLUMNS
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import Selection, select
from fabsleuth.testdata.settings import AnalysisSettings, analysis_settings

FEWEST_PEERS = 20
_PART = """part_id, unit_id, product, lot, wafer, wafer_key, stage, x, y, chip_id, serial, site, hard_bin,
           soft_bin,
           hard_bin_name, passed, is_first, is_final, tested_at, tester"""


@dataclass(frozen=True)
class DieReadings:
    """A die at one stage.

    Attributes:
        part: The insertion that was read, with the columns of `parts`.
        insertions: All the die's insertions at this stage, in order.
        readings: One row a result, with `test`, `number`, `pin`, `value`, `unit`, `low`, `high`, `passed`,
            and, where its wafer (or lot, if it has no wafer) has enough spread to tell, `median`,
            `robust_sigmas` (signed), `percentile` and `outlier` (beyond part average testing limits). Failing
            results come first, then the furthest from the median.
    """

    part: Row
    insertions: list[Row]
    readings: list[Row]
    selection: Selection

    @property
    def name(self) -> str:
        part = self.part
        what = (
            f"die x {part['x']}, y {part['y']}" if part["x"] is not None
            else f"unit {part['chip_id'] or part['serial'] or ''}".strip()
        )  # fmt: skip
        where = (
            groupings.name(part, ["wafer" if part["wafer"] else "lot"])
            if part["wafer"] or part["lot"]
            else ""
        )
        return f"{what}{f' of {where}' if where else ''} at {groupings.stage_name(part['stage'])}"


def read_die(
    lab: Lab, scope: Scope, x: int | None = None, y: int | None = None, chip_id: str | None = None,
    first_pass: bool = False,
) -> list[DieReadings]:  # fmt: skip
    """The die at `x`, `y` of the one wafer in scope, or with this chip id or part id, at each stage.

    Raises CannotAnswer if there is no such die, or if several wafers or lots have one.
    """
    if (x is None) != (y is None):
        raise CannotAnswer("A die needs both its x and its y.")
    selection = select(lab, scope)
    parts = _by_id(lab, selection, chip_id) if chip_id else _by_place(selection, x, y)
    units: dict[int, list[Row]] = {}
    for part in parts:
        units.setdefault(part["unit_id"], []).append(part)
    stages = [own[0]["stage"] for own in units.values()]
    places = {(own[0]["lot"], own[0]["wafer_key"]) for own in units.values()}
    if len(set(stages)) < len(stages) or (not chip_id and len(places) > 1):
        where = dict.fromkeys(
            groupings.name(own[0], ["wafer" if own[0]["wafer"] else "lot"]) for own in units.values()
        )
        raise CannotAnswer(
            f"Several dies match, in {wording.listing(where, 5)}. Name one lot, wafer or file."
        )
    settings, found = analysis_settings(lab), []
    for insertions in units.values():
        part = insertions[0 if first_pass else -1]
        # Peers are the whole wafer, whatever else the scope leaves out.
        own = select(lab, Scope(lots=[part["lot"]] if part["lot"] else [], modes=scope.modes))
        found.append(DieReadings(part, insertions, _readings(own, part, settings), own))
    return found


def _matching(selection: Selection, condition: str, **params: object) -> list[Row]:
    query = f"SELECT {_PART} FROM parts WHERE {condition} ORDER BY insertion, tested_at LIMIT 2000"
    return selection.rows(query, **params)


def _by_place(selection: Selection, x: int | None, y: int | None) -> list[Row]:
    extent = selection.rows("""SELECT min(x) AS left_, max(x) AS right_, min(y) AS bottom, max(y) AS top,
                                      count(DISTINCT unit_id) AS units FROM parts""")[0]
    if x is None:
        if extent["units"] > 1:
            raise CannotAnswer("Name the die by its x and y, with its lot and wafer, or by its chip id.")
        return _matching(selection, "true")
    if parts := _matching(selection, "x = $x AND y = $y", x=x, y=y):
        return parts
    reach = "x runs from {left_} to {right_} and y from {bottom} to {top}".format(**extent)
    raise CannotAnswer(
        f"There is no die at x {x}, y {y} in {selection.describe()}: "
        f"{'its parts have no coordinates' if extent['left_'] is None else reach}."
    )


def _by_id(lab: Lab, selection: Selection, chip_id: str) -> list[Row]:
    from fabsleuth.testdata import context

    wanted = chip_id.strip()
    condition, params = "upper(chip_id) = upper($id)", {"id": wanted}
    for place in context.chip_ids(lab, [wanted]).to_pylist()[:1]:
        condition += " OR upper(lot) = upper($lot) AND wafer_key = $wafer_key AND x = $x AND y = $y"
        params |= {column: place[column] for column in ("lot", "wafer_key", "x", "y")}
    if parts := _matching(selection, condition, **params) or _matching(selection, "serial = $id", id=wanted):
        return parts
    raise CannotAnswer(f"No part in {selection.describe()} has the chip id or part id {wanted}.")


def _readings(selection: Selection, part: Row, settings: AnalysisSettings) -> list[Row]:
    same = " AND ".join(
        f"p.{column} IS NOT DISTINCT FROM ${column}" for column in ("product", "lot", "wafer_key", "stage")
    )
    rows = selection.rows(
        f"""WITH own AS (SELECT * FROM results WHERE part_id = $part_id),
            spreads AS (
                SELECT r.test_id, r.pin, r.occurrence, count(*) AS peers,
                       quantile_cont(r.value, [0.25, 0.5, 0.75]) AS quartiles,
                       100 * avg(CASE WHEN r.value < own.value THEN 1 WHEN r.value = own.value THEN 0.5
                       ELSE 0 END) AS percentile
                FROM results r JOIN parts p ON p.part_id = r.part_id
                JOIN own ON (own.test_id, own.pin, own.occurrence)
                IS NOT DISTINCT FROM (r.test_id, r.pin, r.occurrence)
                WHERE {same} AND p.is_final AND r.value IS NOT NULL GROUP BY r.test_id, r.pin, r.occurrence)
            SELECT {TEST_COLUMNS}, own.pin, own.value, t.unit, own.low, own.high, own.passed, peers,
                   quartiles, percentile
            FROM own JOIN tests t ON t.test_id = own.test_id
            LEFT JOIN spreads s ON (own.test_id, own.pin, own.occurrence)
            IS NOT DISTINCT FROM (s.test_id, s.pin, s.occurrence)
            ORDER BY t.number, t.name, own.pin, own.occurrence""",
        **part,
    )
    for row in rows:
        q1, row["median"], q3 = row.pop("quartiles") or [math.nan] * 3
        judged = row["value"] is not None and (row["peers"] or 0) >= FEWEST_PEERS and q3 > q1
        row["robust_sigmas"] = (
            (row["value"] - row["median"]) * settings.pat_iqr_per_sigma / (q3 - q1) if judged else None
        )
        row["median"] = row["median"] if row["peers"] else None
        row["percentile"] = row["percentile"] if judged else None
        row["outlier"] = abs(row["robust_sigmas"]) > settings.pat_sigmas if judged else None
    return sorted(rows, key=lambda row: (row["passed"] is not False, -abs(row["robust_sigmas"] or 0)))
