"""An evaluation as one HTML page, which runs no script and loads nothing."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fabsleuth.core.charts import ACCENT, chart, to_svg
from fabsleuth.core.finding import Figure
from fabsleuth.core.wording import count
from fabsleuth.evaluation.blame import COMPONENTS
from fabsleuth.evaluation.results import PASS_MARK, Result
from fabsleuth.evaluation.scoring import conclusion, plain_text
from fabsleuth.evaluation.statistics import Arm, agreement, summarise
from fabsleuth.reports.document import Block, Document, Picture, Section, Table, Text
from fabsleuth.reports.rendering import write

MOST_MISSES = 100
_ARM = {"field": "arm", "type": "nominal", "sort": None, "title": None, "axis": {"labelLimit": 320}}


def write_report(
    rows: Sequence[Result], path: Path, facts: Mapping[str, str] = {}, notes: Sequence[str] = ()
) -> None:
    """`facts` head the page: the cases, the model, the hardware. `notes` say what limits the figures."""
    arms = summarise(rows)
    sections = [
        Section("Right answers", [*(Text(note, "note") for note in notes), *_accuracy(arms)]),
        Section("By category", _categories(arms)),
        Section("Time, tokens and cost", _spending(arms)),
        Section("Where the misses arose", _components(arms)),
        Section("The judge", _judge(rows)),
        Section("Misses and unsupported figures", _misses(rows)),
    ]
    size = f"{count(len({row.case for row in rows}), 'case')} in {count(len(arms), 'arm')}"
    document = Document("Evaluation", size, dict(facts), [s for s in sections if s.blocks], draft=False)
    write(document, path, overwrite=True)


def _accuracy(arms: list[Arm]) -> list[Block]:
    scale = {"type": "quantitative", "scale": {"domain": [0, 100]}, "title": "Right answers, %"}
    figure = chart(
        "Right answers, with 95 % Wilson intervals",
        [arm.model_dump(include={"arm", "right_pct", "low_pct", "high_pct"}) for arm in arms],
        encoding={"y": _ARM},
        height={"step": 26},
        layer=[
            {"mark": "rule", "encoding": {"x": scale | {"field": "low_pct"}, "x2": {"field": "high_pct"}}},
            {
                "mark": {"type": "circle", "size": 90, "opacity": 1},
                "encoding": {"x": scale | {"field": "right_pct"}},
            },
        ],
    )
    table = _table(
        ["Arm", "Right (95 % interval)", "Right", "Wrong", "Declined", "Anywhere", "Unsupported"],
        [[a.arm, a, f"{a.right} of {a.cases}", a.wrong, a.declined, a.anywhere, a.unsupported] for a in arms],
        "Declined: no answer to an answerable question. Anywhere: right if the whole answer counts, and not "
        "just its conclusion. Unsupported: answers with a figure that no tool gave.",
    )
    blocks: list[Block] = [_picture(figure), table]
    if changes := [[a.arm, a.change.gained, a.change.lost, f"{a.change.p:.2g}"] for a in arms if a.change]:
        note = "On the cases that both arms answered. p is from McNemar's exact test, for each arm alone."
        blocks.append(_table([f"Against {arms[0].arm}", "Cases gained", "Cases lost", "p"], changes, note))
    return blocks + [
        Text(f"{arm.arm}: left out {count(arm.outages, 'run')} that an outage spoilt.", "note")
        for arm in arms
        if arm.outages
    ]


def _categories(arms: list[Arm]) -> list[Block]:
    cells = [
        {
            "arm": arm.arm,
            "category": name,
            "said": f"{own.right}/{own.cases}",
            "span": f"{own.low_pct:.0f}–{own.high_pct:.0f} %",
        }
        | {"right_pct": own.right_pct}
        for arm in arms
        for name, own in arm.categories.items()
    ]
    if not cells:
        return []
    shade = {"field": "right_pct", "type": "quantitative", "legend": None}
    ink = {"condition": {"test": "datum.right_pct > 65", "value": "white"}, "value": "black"}
    columns = {"field": "category", "title": None, "axis": {"orient": "top", "labelAngle": 0}}
    figure = chart(
        "Right answers in each category, with 95 % intervals",
        cells,
        encoding={"y": _ARM, "x": columns},
        width={"step": 86},
        height={"step": 38},
        layer=[
            {
                "mark": {"type": "rect", "stroke": "white"},
                "encoding": {"color": shade | {"scale": {"domain": [0, 100], "range": ["#f2f5f7", ACCENT]}}},
            },
            {
                "mark": {"type": "text", "dy": -6, "fontWeight": "bold"},
                "encoding": {"text": {"field": "said"}, "color": ink},
            },
            {
                "mark": {"type": "text", "dy": 8, "fontSize": 9},
                "encoding": {"text": {"field": "span"}, "color": ink},
            },
        ],
    )
    return [_picture(figure)]


def _spending(arms: list[Arm]) -> list[Block]:
    table = _table(
        ["Arm", "Median s", "Total s", "Median model calls", "Tokens in", "Tokens out", "Cost"],
        [
            [
                *(arm.arm, f"{arm.median_seconds:.2f}", f"{arm.seconds:,.1f}", f"{arm.median_model_calls:g}"),
                *(
                    f"{arm.input_tokens:,}",
                    f"{arm.output_tokens:,}",
                    "–" if arm.cost is None else f"{arm.cost:.4g}",
                ),
            ]
            for arm in arms
        ],
        "The cost is that of the models that have a price in [prices]. The judge's calls are not counted.",
    )
    if len(arms) == 1:
        return [table]
    means = [
        {"arm": a.arm, "Seconds": a.seconds / a.cases, "Tokens": (a.input_tokens + a.output_tokens) / a.cases}
        for a in arms
        if a.cases
    ]
    panels = [
        {"mark": "bar", "width": 240, "encoding": {"y": side, "x": {"field": field, "type": "quantitative"}}}
        for field, side in (("Seconds", _ARM), ("Tokens", _ARM | {"axis": None}))
    ]
    return [_picture(chart("Mean time and tokens for a question", means, hconcat=panels)), table]


def _components(arms: list[Arm]) -> list[Block]:
    misses = [
        {"arm": a.arm, "component": name, "misses": n} for a in arms for name, n in a.components.items()
    ]
    if not misses:
        return []
    figure = chart(
        "Misses, by the first component that went astray",
        misses,
        mark="bar",
        height={"step": 26},
        encoding={
            "y": _ARM,
            "x": {"field": "misses", "type": "quantitative", "title": "Misses", "axis": {"tickMinStep": 1}},
            "color": {"field": "component", "title": None, "scale": {"domain": COMPONENTS}},
        },
    )
    table = _table(
        ["Arm", *map(str.capitalize, COMPONENTS)],
        [[arm.arm, *(arm.components.get(name, 0) for name in COMPONENTS)] for arm in arms],
        "Link: a name or condition was misread. Routing: the right tool was not called. Tool, retrieval: its "
        "result lacks the answer. Wording: the result has it, and the conclusion does not.",
    )
    return [_picture(figure), table]


def _judge(rows: Sequence[Result]) -> list[Block]:
    judged = [row for row in rows if row.judge]
    if not judged:
        return []
    decided = sum(not row.objective for row in judged)
    text = (
        f"It graded {count(len(judged), 'answer')}, and decided the {decided} that have no objective score."
    )
    if agreed := agreement(rows):
        strength = "undefined" if agreed.kappa is None else f"{agreed.kappa:.2f}"
        text += (
            f" With {PASS_MARK} or more as a pass, it agrees with {agreed.agreed_pct:.1f} % of "
            f"{count(agreed.judged, 'objective score')}, and Cohen's kappa is {strength}."
        )
    grades = [
        [arm, *(sum((row.arm, row.judge) == (arm, grade) for row in judged) for grade in range(1, 6))]
        for arm in dict.fromkeys(row.arm for row in judged)
    ]
    return [Text(text), _table(["Arm", "Grade 1", "2", "3", "4", "5"], grades)]


def _misses(rows: Sequence[Result]) -> list[Block]:
    faulty = [row for row in rows if not row.outage and (row.unsupported or not row.passed)]
    blocks: list[Block] = []
    for row in sorted(faulty, key=lambda row: row.outcome != "wrong")[:MOST_MISSES]:
        about = " · ".join(filter(None, [row.outcome.capitalize(), row.component, row.arm, row.id]))
        invented = f"unsupported: {', '.join(row.unsupported)}" if row.unsupported else ""
        blocks += [
            Text(row.question, "heading"),
            Text(conclusion(plain_text(row.answer))),
            Text(
                "\n".join([f"{about}: {'; '.join(filter(None, [row.reason, invented]))}", *row.steps[:6]]),
                "note",
            ),
        ]
    more = len(faulty) - MOST_MISSES
    return blocks + ([Text(f"{more:,} more are in runs.csv.", "note")] if more > 0 else [])


def _table(headers: list[str], rows: Sequence[Sequence[object]], note: str = "") -> Table:
    return Table(
        headers, [[str(cell) for cell in row] for row in rows], frozenset(range(1, len(headers))), note
    )


def _picture(figure: Figure) -> Picture:
    untitled = Figure(
        title=figure.title, spec={key: part for key, part in figure.spec.items() if key != "title"}
    )
    return Picture(to_svg(untitled).encode(), "image/svg+xml", 1.0, figure.title)
