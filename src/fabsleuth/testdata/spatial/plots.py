"""Wafer maps as charts, with square dies, y running down, and colours that all readers can tell apart."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fabsleuth.core.charts import PALETTE, chart
from fabsleuth.core.finding import Figure, Row
from fabsleuth.testdata.spatial.maps import Floats, Integers, WaferMap, joined, stack

PASS, OTHER = "Pass", "Failed, other"
_GREYS = {PASS: "#DDE2E7", OTHER: "#6B7580"}
_COLOURS = [PALETTE[index] for index in (5, 0, 7, 1, 2, 3, 4)]
_MOST_MARKS = 16_000
MOST_WAFERS = 25
_SIDE, _SMALL_SIDE = 440, 130


def label_maps(
    title: str, maps: Sequence[WaferMap], labels: Sequence[NDArray[Any]], captions: Sequence[str] = ()
) -> Figure:
    """Each die coloured by its label: one map, or a gallery of as many of the first as there is room for."""
    maps, labels = list(maps[:MOST_WAFERS]), labels[:MOST_WAFERS]
    counts = Counter(np.concatenate([each[each != PASS] for each in labels]).tolist())
    named = [name for name, _ in counts.most_common() if name != OTHER][: len(_COLOURS)]
    colours = {PASS: _GREYS[PASS], **dict(zip(named, _COLOURS, strict=False))}
    if len(counts) > len(named):
        colours[OTHER] = _GREYS[OTHER]
    single = len(maps) == 1
    rows: list[Row] = []
    room = max(_MOST_MARKS // len(maps), 2000)
    for number, (wafer, label) in enumerate(zip(maps, labels, strict=True)):
        shown = np.where(np.isin(label, list(colours)), label, OTHER)
        step = 1
        while len(runs := _runs(wafer, shown, step, merge=not single or len(shown) > 6000)) > room:
            step += 1
        if len(rows) + len(runs) > _MOST_MARKS:
            maps = maps[:number]
            break
        caption = (captions[number] if captions else wafer.label) + (f" (1 die in {step**2})" * (step > 1))
        rows += runs if single else [run | {"wafer": caption} for run in runs]
        title += f" (1 die in {step**2})" * (single and step > 1)
    colour = {
        "field": "label",
        "type": "nominal",
        "title": None,
        "scale": {"domain": list(colours), "range": list(colours.values())},
        "legend": {"symbolType": "square", "labelLimit": 260},
    }
    spec = _dies(joined(maps, "x"), joined(maps, "y"), colour, _SIDE if single else _SMALL_SIDE)
    if not single:
        facet: Row = {"field": "wafer", "type": "nominal", "title": None, "columns": 5, "spacing": 8}
        facet["sort"] = list(dict.fromkeys(row["wafer"] for row in rows))
        spec["encoding"]["facet"] = facet | {"header": {"labelPadding": 2}}
        title += f" (the first {len(maps)})" * (len(maps) < len(captions))
    return chart(title, rows, **spec)


def value_map(
    title: str, x: Integers, y: Integers, values: Floats, legend: str, share: bool = False
) -> Figure:
    """The mean value at each place. A share's colours start at 0; others span the 1st to 99th percentile."""
    step = 1
    while len((cells := stack(x // step * step, y // step * step, values))[0]) > _MOST_MARKS:
        step += 1
    left, top, total, dies = cells
    means = total / dies
    ends = [0, max(means.max(), 1)] if share else np.percentile(means, [1, 99])
    rows = [
        {"x": column, "y": row, "w": step, "h": step, "value": float(f"{mean:.6g}")}
        for column, row, mean in zip(left.tolist(), top.tolist(), means.tolist(), strict=True)
    ]
    colour = {
        "field": "value",
        "type": "quantitative",
        "title": legend,
        "scale": {"scheme": "orangered" if share else "viridis", "domain": list(ends), "clamp": True},
        "legend": {"type": "gradient", "format": ".5~g", "titleLimit": 260},
    }
    title += f" (means of {step} × {step} dies)" * (step > 1)
    return chart(
        title,
        rows,
        **_dies(np.append(left, left.max() + step - 1), np.append(top, top.max() + step - 1), colour, _SIDE),
    )


def bin_labels(wafer: WaferMap, bins: Integers, names: Mapping[int, str]) -> NDArray[Any]:
    """The bin's name for each die under study."""
    numbers, index = np.unique(bins, return_inverse=True)
    named = np.array([names.get(number, OTHER) for number in numbers.tolist()])[index]
    return np.where(wafer.failed, named, np.where(wafer.passed, PASS, OTHER))


def _runs(wafer: WaferMap, labels: NDArray[Any], step: int, merge: bool) -> list[Row]:
    """A rectangle for every `step`-th die each way, or for each run of them with one label along a row."""
    kept = np.flatnonzero(((wafer.x - wafer.x[0]) % step == 0) & ((wafer.y - wafer.y[0]) % step == 0))
    kept = kept[np.lexsort((wafer.x[kept], wafer.y[kept]))]
    x, y, labels = wafer.x[kept], wafer.y[kept], labels[kept]
    goes_on = (np.diff(x) == step) & (np.diff(y) == 0) & (labels[1:] == labels[:-1]) & merge
    starts = np.flatnonzero(np.append(True, ~goes_on))
    widths = np.diff(starts, append=len(x)) * step
    columns = (column.tolist() for column in (x[starts], y[starts], widths, labels[starts]))
    return [
        dict(zip(("x", "y", "w", "label"), run, strict=True), h=step) for run in zip(*columns, strict=True)
    ]


def _dies(x: Integers, y: Integers, colour: Row, side: int) -> dict[str, Any]:
    across, down = int(np.ptp(x)) + 1, int(np.ptp(y)) + 1
    pitch = min(40, side / max(across, down))
    # Whole pixels leave no seams between dies.
    pitch = round(pitch) if pitch >= 1.5 else pitch

    def axis(field: str, title: str, values: Integers) -> Row:
        ends = [values.min() - 0.5, values.max() + 0.5]
        scale = {"domain": ends, "nice": False, "zero": False, "reverse": title == "y"}
        ticks = {"grid": False, "domain": False, "tickMinStep": 1, "format": "d"} if side == _SIDE else None
        return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": ticks}

    edges = {"x0": "x - 0.5", "x1": "x + datum.w - 0.5", "y0": "y - 0.5", "y1": "y + datum.h - 0.5"}
    outline = {"stroke": "white", "strokeWidth": 0.5} if pitch >= 5 and side == _SIDE else {}
    # Without an outline, each die is stroked in its own colour to close the gaps that smoothing leaves.
    stroke = {} if outline else {"stroke": colour | {"legend": None}}
    return {
        "width": across * pitch,
        "height": down * pitch,
        "transform": [{"calculate": f"datum.{edge}", "as": name} for name, edge in edges.items()],
        "mark": {"type": "rect", "strokeWidth": 0.4, **outline},
        "encoding": {
            "x": axis("x0", "x", x),
            "x2": {"field": "x1"},
            "y": axis("y0", "y", y),
            "y2": {"field": "y1"},
            "fill": colour,
            **stroke,
            "tooltip": [{"field": "x"}, {"field": "y"}, {"field": colour["field"]}],
        },
    }
