"""The look that all charts share, and their rendering."""

from collections.abc import Iterable
from typing import Any

from fabsleuth.core.finding import Figure, Row, plain

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000"]
ACCENT, ALERT, MUTED = "#0072B2", "#D55E00", "#B8C0C8"


def chart(title: str, rows: Iterable[Row], **spec: Any) -> Figure:
    """A figure from rows and the rest of a Vega-Lite specification (`mark`, `encoding`, `layer`)."""
    config = {
        "range": {"category": PALETTE},
        "mark": {"color": ACCENT},
        "view": {"stroke": None, "continuousWidth": 560, "continuousHeight": 280},
        "axis": {"gridOpacity": 0.4, "labelLimit": 240},
        "title": {"anchor": "start"},
    }
    whole = {"title": title, "data": {"values": list(rows)}, "config": config, **spec}
    return Figure(title=title, spec=plain(whole))


def to_png(figure: Figure, scale: float = 1.5) -> bytes:
    import vl_convert

    return vl_convert.vegalite_to_png(figure.spec, scale=scale, allowed_base_urls=[])


def to_svg(figure: Figure) -> str:
    import vl_convert

    return vl_convert.vegalite_to_svg(figure.spec, allowed_base_urls=[])
