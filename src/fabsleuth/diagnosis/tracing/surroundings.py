"""A die among its neighbours and its peers, as counts and charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

import numpy as np

from fabsleuth.core.charts import ALERT, chart
from fabsleuth.core.finding import Figure, Row
from fabsleuth.diagnosis.tracing.standing import Standing
from fabsleuth.lab import Lab
from fabsleuth.testdata import plots
from fabsleuth.testdata.bins import test_label
from fabsleuth.testdata.cohorts import cohorts
from fabsleuth.testdata.readings import DieReadings
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.spatial.maps import WaferMap
from fabsleuth.testdata.spatial.study import Study, study

_BUCKETS = 50


@dataclass(frozen=True)
class Neighbourhood:
    """`chance` is that of so many failing neighbours, if the wafer's failures fell at random."""

    tested: int
    failing: int
    wafer_fail_pct: float
    chance: float
    figure: Figure


def neighbourhood(lab: Lab, record: DieReadings) -> Neighbourhood:
    """Raises CannotAnswer if the die's wafer cannot be mapped."""
    part = record.part
    lots, wafers = ([part[name]] if part[name] else [] for name in ("lot", "wafer"))
    own = {column: part[column] for column in ("product", "stage")}
    selection = select(lab, Scope(lots=lots, wafers=wafers, stage=part["stage"]))
    found = study(next(cohort for cohort in cohorts(selection) if cohort.columns == own))
    wafer = max(found.maps, key=lambda wafer: part["part_id"] in wafer.part_id)
    die = np.argmax((wafer.x == part["x"]) & (wafer.y == part["y"]))
    tested, failing = (int(counts[die]) for counts in wafer.neighbours())
    rate = float(wafer.failed.mean())
    chance = sum(comb(tested, k) * rate**k * (1 - rate) ** (tested - k) for k in range(failing, tested + 1))
    mark = {"x": part["x"], "y": part["y"], "mark": "Returned die"}
    figure = marked_map(found, wafer, [mark], f"the returned die at x {part['x']}, y {part['y']}")
    return Neighbourhood(tested, failing, 100 * rate, chance, figure)


def marked_map(found: Study, wafer: WaferMap, marks: Sequence[Row], note: str) -> Figure:
    """The wafer's bin map with a symbol on each of `marks`, which have `x`, `y` and the legend's `mark`."""
    plain = found.gallery([wafer], [note])
    spec = dict(plain.spec)
    dies = {key: spec.pop(key) for key in ("transform", "mark", "encoding")}
    kinds = list(dict.fromkeys(mark["mark"] for mark in marks))
    scale = {"domain": kinds, "range": ["circle", "diamond"]}
    encoding = {axis: dies["encoding"][axis] | {"field": axis} for axis in ("x", "y")}
    encoding["shape"] = {"field": "mark", "type": "nominal", "title": None, "scale": scale}
    size = max(160, 2.2 * (spec["width"] / (np.ptp(wafer.x) + 1)) ** 2)
    symbol = {"type": "point", "size": float(min(size, 1200)), "color": "black", "opacity": 1}
    symbols = {"data": {"values": list(marks)}, "mark": symbol, "encoding": encoding}
    return Figure(title=plain.title, spec=spec | {"layer": [dies, symbols]})


def among_peers(record: DieReadings, standing: Standing) -> Figure:
    """The good dies' readings on the test where this one is furthest out, with this one marked."""
    reading = standing.furthest
    same_wafer = "AND wafer_key = $wafer_key" if standing.peers == "wafer" else ""
    values = record.selection.arrays(
        f"""SELECT CAST(value AS DOUBLE) AS value FROM results r JOIN parts p ON p.part_id = r.part_id
            WHERE test_id = $test_id AND coalesce(CAST(pin AS VARCHAR), '') = $pin
              AND occurrence = $occurrence AND value IS NOT NULL
              AND is_final AND p.passed AND stage = $stage {same_wafer}""",
        **(record.part | reading | {"pin": reading["pin"] or ""}),
    )["value"]
    counts, edges = np.histogram(values, _BUCKETS)
    buckets = [
        {"start": start, "end": end, "results": dies}
        for start, end, dies in zip(edges, edges[1:], counts, strict=False)
    ]
    # A limit far from all readings would squeeze them into one bar.
    reach = 2 * np.ptp(values)
    near = {
        name: reading[side]
        for name, side in (("Low limit", "low"), ("High limit", "high"))
        if reading[side] is not None and values.min() - reach < reading[side] < values.max() + reach
    }
    unit = f" ({reading['unit']})" if reading["unit"] else ""
    title = f"{test_label(reading)} of {record.name}, among the good parts of its {standing.peers}"
    plain = plots.histogram(title, buckets, f"{reading['test']}{unit}", near)
    place = {"x": {"field": "at", "type": "quantitative"}}
    own: Row = {"data": {"values": [{"at": reading["value"]}]}}
    label = {"type": "text", "text": "Returned unit", "color": ALERT, "fontWeight": "bold", "dy": -8}
    line = {"type": "rule", "color": ALERT, "strokeWidth": 2, "y": 90}
    marks = [
        own | {"mark": line, "encoding": place | {"y2": {"value": "height"}}},
        own | {"mark": label | {"y": 90}, "encoding": place},
    ]
    return chart(title, buckets, layer=plain.spec["layer"] + marks, height=220)
