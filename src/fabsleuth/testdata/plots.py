"""The charts of yield and test statistics. Each takes plain numbers and bounds its own data."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fabsleuth.core.charts import ACCENT, ALERT, MUTED, chart
from fabsleuth.core.finding import Figure, Row

_MOST_BARS = 40
_MOST_POINTS = 1500
_FLAG_COLOUR = {"condition": {"test": "datum.flagged", "value": ALERT}, "value": ACCENT}

# Readings are in base units, so the very small and the very large take an SI prefix.
_NUMBER = "format({0}, {0} != 0 && (abs({0}) < 0.001 || abs({0}) >= 1e6) ? '.5~s' : ',.6~r')"

Lines = Mapping[str, float | None]


def _axis(field: str, title: str, zero: bool = False) -> dict[str, Any]:
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": {"zero": True} if zero else {"zero": False, "padding": 8},
        "axis": {"labelExpr": _NUMBER.format("datum.value")},
    }


def _labels(title: str | None = None, **axis: Any) -> dict[str, Any]:
    return {"field": "label", "type": "nominal", "sort": None, "title": title, "axis": axis}


def _rules(lines: Lines, channel: str) -> list[dict[str, Any]]:
    """Labelled lines across a chart, such as limits."""
    values: list[Row] = [{"name": name, "at": at} for name, at in lines.items() if at is not None]
    # The highest line's label sits over it and the others' under, so that close ones do not collide.
    for value in values:
        value["highest"] = value["at"] == max(at for at in lines.values() if at is not None)
    common: Row = {"data": {"values": values}}
    place = {channel: {"field": "at", "type": "quantitative"}}
    side = {"y": {"value": 0}} if channel == "x" else {"x": {"value": "width"}}
    text = {"dy": -7, "align": {"expr": "datum.highest ? 'left' : 'right'"}}
    if channel == "y":
        text = {"align": "left", "dx": 4, "baseline": {"expr": "datum.highest ? 'bottom' : 'top'"}}
    rule = {"type": "rule", "color": ALERT, "strokeDash": [5, 3]}
    label = {"type": "text", "color": ALERT, **text}
    layers: list[Row] = [
        {**common, "mark": rule, "encoding": place},
        {**common, "mark": label, "encoding": place | side | {"text": {"field": "name"}}},
    ]
    return layers if values else []


def bars(
    title: str,
    values: Sequence[tuple[str, float | None]],
    axis: str,
    flagged: Collection[str] = (),
    lines: Lines | None = None,
) -> Figure:
    """Horizontal bars in the order given, each with its value."""
    rows = [
        {"label": label, "value": value, "flagged": label in flagged} for label, value in values[:_MOST_BARS]
    ]
    place = {"y": _labels(), "x": _axis("value", axis, zero=True)}
    number = {"x": _axis("end", axis, zero=True), "text": {"field": "text"}}
    layers = [
        {"mark": "bar", "encoding": place | {"color": _FLAG_COLOUR}},
        {"mark": {"type": "text", "align": "left", "dx": 4, "color": "gray"}, "encoding": place | number},
    ]
    texts = [
        {"calculate": "max(datum.value, 0)", "as": "end"},
        {"calculate": "format(datum.value, abs(datum.value) < 100 ? '.3~r' : ',.0f')", "as": "text"},
    ]
    return chart(title, rows, transform=texts, layer=layers + _rules(lines or {}, "x"), height={"step": 20})


def run_chart(
    title: str,
    labels: Sequence[str],
    values: Sequence[float | None],
    axis: str,
    flagged: Collection[str] = (),
    lines: Lines | None = None,
    fitted: Sequence[float] | None = None,
    joined: bool = True,
    control: tuple[Sequence[float | None], Sequence[float | None]] | None = None,
) -> Figure:
    """The latest values in order, with `lines` across them, and a fitted line and control limits behind."""
    behind = ({"fitted": fitted} if fitted else {}) | dict(
        zip(("lower", "upper"), control or (), strict=False)
    )
    rows = [
        {"label": label, "value": values[index], "flagged": label in flagged}
        | {name: line[index] for name, line in behind.items()}
        for index, label in enumerate(labels)
    ][-_MOST_POINTS:]
    shown = list(labels[-_MOST_POINTS:][:: 1 + len(rows) // _MOST_BARS])
    x = _labels(values=shown, labelAngle=0 if sum(map(len, shown)) < 60 else -45)
    place = {"x": x, "y": _axis("value", axis)}
    dots = {"type": "circle", "size": 55 if len(rows) < 100 else 18, "opacity": 1}
    layers = [{"mark": dots, "encoding": place | {"color": _FLAG_COLOUR, "tooltip": [x, place["y"]]}}]
    if joined:
        layers.insert(0, {"mark": {"type": "line", "color": MUTED, "strokeWidth": 1}, "encoding": place})
    for name in behind:
        style = {"color": "gray"} if name == "fitted" else {"color": ALERT, "strokeDash": [5, 3]}
        mark = {"type": "line", "interpolate": "step", "strokeWidth": 1.2, **style}
        layers.insert(0, {"mark": mark, "encoding": {"x": x, "y": _axis(name, axis)}})
    return chart(title, rows, layer=layers + _rules(lines or {}, "y"), width=560)


def strips(title: str, values: Mapping[str, Sequence[float]], axis: str, flagged: Collection[str]) -> Figure:
    """A row of dots for each group, with its mean."""
    groups = list(values.items())[:_MOST_BARS]
    rows = [
        {"label": label, "value": value, "flagged": label in flagged}
        for label, members in groups
        for value in members[:: 1 + len(members) * len(groups) // _MOST_POINTS]
    ]
    place = {"y": _labels(), "x": _axis("value", axis)}
    mean = place | {"x": place["x"] | {"aggregate": "mean"}}
    layers = [
        {"mark": {"type": "circle", "size": 50, "opacity": 0.5}, "encoding": place | {"color": _FLAG_COLOUR}},
        {"mark": {"type": "tick", "color": "gray", "thickness": 2}, "encoding": mean},
    ]
    return chart(title, rows, layer=layers, height={"step": 32})


def histogram(title: str, buckets: Sequence[Row], axis: str, lines: Lines) -> Figure:
    """Buckets have `start`, `end` and `results`."""
    place = {
        "x": _axis("start", axis),
        "x2": {"field": "end"},
        "y": _axis("results", "Results", zero=True),
        "y2": {"datum": 0},
    }
    return chart(title, buckets, layer=[{"mark": "rect", "encoding": place}, *_rules(lines, "x")])


def boxes(title: str, groups: Sequence[Row], axis: str, lines: Lines) -> Figure:
    """Groups have `label`, `p1`, `q1`, `median`, `q3` and `p99`."""
    y = {"y": _labels()}
    layers = [
        {"mark": "rule", "encoding": y | {"x": _axis("p1", axis), "x2": {"field": "p99"}}},
        {
            "mark": {"type": "bar", "size": 14},
            "encoding": y | {"x": _axis("q1", axis), "x2": {"field": "q3"}},
        },
        {
            "mark": {"type": "tick", "color": "black", "size": 18},
            "encoding": y | {"x": _axis("median", axis)},
        },
    ]
    fields = ("label", "p1", "q1", "median", "q3", "p99")
    rows = [{field: group[field] for field in fields} for group in groups[:_MOST_BARS]]
    return chart(title, rows, layer=layers + _rules(lines, "x"), height={"step": 26})


def scatter(
    title: str, xs: Sequence[float], ys: Sequence[float], axes: tuple[str, str], lines: Lines | None = None
) -> Figure:
    """Points, evenly thinned. `lines` cross the x axis."""
    rows = [{"x": x, "y": y} for x, y in zip(xs, ys, strict=True)][:: 1 + len(xs) // _MOST_POINTS]
    dots = {
        "mark": {"type": "circle", "size": 18, "opacity": 0.6},
        "encoding": {"x": _axis("x", axes[0]), "y": _axis("y", axes[1])},
    }
    return chart(title, rows, layer=[dots, *_rules(lines or {}, "x")])
