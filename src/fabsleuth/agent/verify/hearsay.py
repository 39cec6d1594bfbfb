"""Tells what code computed from what somebody wrote: a document, a job's field, a name, or the model itself.

Anyone can write "lot X yields 99.9 %" into any of those, so they support only statements about what they say.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fabsleuth.agent.literals import written_query
from fabsleuth.agent.quoting import CHECKED_ROWS, changed
from fabsleuth.agent.verify.judgements import stated_verdicts
from fabsleuth.agent.verify.reading import cue, sentences
from fabsleuth.core.run import Evidence
from fabsleuth.core.tool import all_tools
from fabsleuth.core.wording import QUOTATION, as_name, quoted, reads_as_statement

_WHOSE = {"file": "file", "url": "url", "id": "job"}
_BLANK = "“…”"


class Statement(NamedTuple):
    """A sentence that somebody wrote. `origin` is such as "job FA-7", and `name` "FA-7"."""

    origin: str
    name: str
    text: str


def is_result(text: str) -> bool:
    """Whether it speaks of test results or of what to do with a lot, which only code can support."""
    return bool(cue("result").search(text) or cue("disposition").search(text))


def without_echoes(evidence: Evidence) -> Evidence:
    """Without the model's own words, which a tool repeats as the query it was given or as a hypothesis."""
    finding = evidence.finding
    rows = [{key: value for key, value in row.items() if not _is_models(key, value)} for row in finding.rows]
    own = [value for row in finding.rows for key, value in row.items() if _is_models(key, value)]
    starts = [
        quoted(text).rstrip(" .。”")[:60] for text in [*_texts(evidence.arguments), *own] if text.strip()
    ]

    def blank(text: str) -> str:
        return QUOTATION.sub(lambda found: _BLANK if found[0].startswith(tuple(starts)) else found[0], text)

    return _reworded(evidence, blank, rows=rows)


def computed(evidence: Evidence) -> Evidence:
    """With only what code worked out, and the plain names that it is about."""
    finding = evidence.finding
    rows = (
        [changed(row, lambda text: _BLANK if reads_as_statement(text) else text) for row in finding.rows]
        if retrieves(evidence)
        else finding.rows
    )
    sources = [
        source.model_copy(update={"passage": "", "location": ""}) if source.passage else source
        for source in finding.sources
    ]

    def blank(found: re.Match[str]) -> str:
        """An analysis quotes an entry of the change log as its result, and "new resist" claims nothing."""
        claims = is_result(found[0]) or stated_verdicts(found[0]) or re.search(r"(?<![\w-])\d", found[0])
        return _BLANK if claims or _kinds(evidence) else found[0]

    return _reworded(evidence, lambda text: QUOTATION.sub(blank, text), rows=rows, sources=sources)


def statements(evidence: Evidence) -> Iterator[Statement]:
    """What `computed` leaves out, with whose words it is. The better attributed come first."""
    finding = evidence.finding
    for source in finding.sources:
        yield from _said(source.kind, source.ref, source.passage)
    first = next(((s.kind, s.ref) for s in finding.sources if s.kind in _kinds(evidence)), ("", ""))
    for row in finding.rows[:CHECKED_ROWS] if retrieves(evidence) else []:
        whose = next(((kind, str(row[key])) for key, kind in _WHOSE.items() if row.get(key)), first)
        yield from _said(*whose, "\n".join(filter(reads_as_statement, _texts(row))))
    for quotation in QUOTATION.findall("\n".join([finding.summary, *finding.caveats])):
        yield from _said(*first, quotation[1:-1])


def _said(kind: str, name: str, text: str) -> Iterator[Statement]:
    origin = {"job": f"job {as_name(name)}", "file": as_name(name), "url": "a retrieved page"}
    for sentence in sentences(text):
        yield Statement(origin.get(kind, "text in the lab's files"), name, sentence.rstrip("."))


def retrieves(evidence: Evidence) -> bool:
    """Whether any text in its rows may be somebody's. Other tools' rows also hold sentences of their own."""
    tool = all_tools().get(evidence.tool)
    is_knowledge = tool is None or tool.function.__module__.startswith("fabsleuth.knowledge")
    return is_knowledge or bool(written_query(evidence))


def _kinds(evidence: Evidence) -> set[str]:
    """The kinds of source whose words it may hold. An analysis names datalogs, and quotes none of them."""
    if retrieves(evidence):
        return {"file", "job", "url"}
    return {"job" for source in evidence.finding.sources if source.kind == "job"}


def _is_models(column: str, value: Any) -> bool:
    return column.startswith("model_") and isinstance(value, str)


def _reworded(evidence: Evidence, change: Callable[[str], str], **fields: list[Any]) -> Evidence:
    prose = changed(evidence.finding.model_dump(include={"summary", "scope", "caveats", "causes"}), change)
    return evidence.model_copy(update={"finding": evidence.finding.model_copy(update=prose | fields)})


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
