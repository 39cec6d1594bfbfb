"""The charts of yield and test statistics. Each takes plain numbers and bounds its own data."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fabsleuth.core.charts import ACCENT, ALERT, MUTED, chart
from fabsleuth.core.finding import Figure, Row

_MOST_BARS = 40
_MOST_POINTS = 1500
_FLAG_COLOUR = {"condition": {"test": "datum.flagged", "value": ALERT}, "value": ACCENT}

Lines = Mapping[str, float | None]


def _axis(field: str, title: str, zero: bool = False) -> dict[str, Any]:
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": {"zero": zero},
        "axis": {"format": "~g"},
    }


def _labels(title: str | None = None, **axis: Any) -> dict[str, Any]:
    return {"field": "label", "type": "nominal", "sort": None, "title": title, "axis": axis}


def _rules(lines: Lines, channel: str) -> list[dict[str, Any]]:
    """Labelled lines across a chart, such as limits."""
    values = [{"name": name, "at": at} for name, at in lines.items() if at is not None]
    common = {"data": {"values": values}}
    place = {channel: {"field": "at", "type": "quantitative"}}
    side = {"y": {"value": 0}} if channel == "x" else {"x": {"value": "width"}}
    text = {"dy": -7} if channel == "x" else {"align": "left", "dx": 4}
    rule = {"type": "rule", "color": ALERT, "strokeDash": [5, 3]}
    label = {"type": "text", "color": ALERT, **text}
    layers = [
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
    number = {"text": {"field": "value", "format": ",.3~r"}}
    layers = [
        {"mark": "bar", "encoding": place | {"color": _FLAG_COLOUR}},
        {"mark": {"type": "text", "align": "left", "dx": 4, "color": "gray"}, "encoding": place | number},
    ]
    return chart(title, rows, layer=layers + _rules(lines or {}, "x"), height={"step": 20})


def run_chart(
    title: str,
    labels: Sequence[str],
    values: Sequence[float | None],
    axis: str,
    flagged: Collection[str] = (),
    lines: Lines | None = None,
    fitted: Sequence[float] | None = None,
    joined: bool = True,
) -> Figure:
    """Values in order, with limits across them and a fitted line behind. The latest are kept."""
    rows = [
        {"label": label, "value": value, "flagged": label in flagged, "fitted": fit}
        for label, value, fit in zip(labels, values, fitted or [None] * len(labels), strict=True)
    ][-_MOST_POINTS:]
    shown = [row["label"] for row in rows[:: 1 + len(rows) // _MOST_BARS]]
    x = _labels(values=shown, labelAngle=0 if sum(map(len, shown)) < 60 else -45)
    place = {"x": x, "y": _axis("value", axis)}
    dots = {"type": "circle", "size": 55 if len(rows) < 100 else 18, "opacity": 1}
    layers = [{"mark": dots, "encoding": place | {"color": _FLAG_COLOUR, "tooltip": [x, place["y"]]}}]
    if joined:
        layers.insert(0, {"mark": {"type": "line", "color": MUTED, "strokeWidth": 1}, "encoding": place})
    if fitted:
        fit = {"type": "line", "color": "gray", "strokeWidth": 1.5}
        layers.insert(0, {"mark": fit, "encoding": {"x": x, "y": _axis("fitted", axis)}})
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
