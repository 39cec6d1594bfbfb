"""Findings and runs as MCP results, cut to a size that an assistant's window can take."""

import base64
import io
import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

from mcp import types

from fabsleuth.agent.answer import escape
from fabsleuth.core.charts import to_png
from fabsleuth.core.finding import Finding
from fabsleuth.core.run import Run

MOST_CHARACTERS = 24_000
MOST_SOURCES = 20
MOST_IMAGES = 3
LONGEST_SIDE = 1200


def of_finding(finding: Finding) -> types.CallToolResult:
    structured = _bounded(finding, MOST_CHARACTERS).model_dump(mode="json")
    # Clients that read no structured content get the same as text.
    return _result(json.dumps(structured, ensure_ascii=False), structured, [finding])


def of_run(run: Run) -> types.CallToolResult:
    each = MOST_CHARACTERS // max(1, len(run.evidence))
    evidence = [item.model_copy(update={"finding": _bounded(item.finding, each)}) for item in run.evidence]
    structured = run.model_copy(update={"evidence": evidence}).model_dump(mode="json")
    return _result(
        "\n\n".join([run.answer, *map(escape, run.notices)]),
        structured,
        [item.finding for item in run.evidence],
    )


def _result(text: str, structured: dict[str, object], findings: Sequence[Finding]) -> types.CallToolResult:
    images = [
        types.ImageContent(data=base64.b64encode(png).decode(), mime_type="image/png")
        for png in islice(_pictures(findings), MOST_IMAGES)
    ]
    return types.CallToolResult(
        content=[types.TextContent(text=text), *images], structured_content=structured
    )


def _bounded(finding: Finding, characters: int) -> Finding:
    """Without the charts' data, which goes as images, and with the rows that fit."""
    sizes = accumulate(len(json.dumps(row)) for row in finding.rows)
    kept = next((count for count, size in enumerate(sizes) if size > characters), len(finding.rows))
    cut = [
        f"Only the first {kept:,} of {len(finding.rows):,} rows are shown. Ask more narrowly for the rest."
    ]
    return finding.model_copy(
        update={
            "summary": finding.summary[:characters],
            "rows": finding.rows[:kept],
            "figures": [figure.model_copy(update={"spec": {}}) for figure in finding.figures],
            "sources": finding.sources[:MOST_SOURCES],
            "caveats": finding.caveats + (cut if kept < len(finding.rows) else []),
        }
    )


def _pictures(findings: Sequence[Finding]) -> Iterator[bytes]:
    from PIL import Image

    for finding in findings:
        yield from (to_png(figure, scale=1) for figure in finding.figures)
        for artifact in finding.artifacts:
            if artifact.kind == "image" and artifact.path.endswith((".png", ".jpg")):
                with Image.open(artifact.path) as image, io.BytesIO() as small:
                    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
                    image.save(small, "PNG")
                    yield small.getvalue()
