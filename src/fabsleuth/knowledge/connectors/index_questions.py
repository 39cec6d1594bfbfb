"""A question put to the job index in Query DSL that a model writes."""

import json
from datetime import date
from typing import Any

from fabsleuth.core.errors import CannotAnswer, Unavailable, UsageError
from fabsleuth.core.finding import Finding, Row, Source
from fabsleuth.core.wording import count, listing
from fabsleuth.knowledge.connectors import dsl
from fabsleuth.knowledge.connectors.client import Rejected
from fabsleuth.knowledge.connectors.dsl import Aggregation, Checked
from fabsleuth.knowledge.connectors.index_fields import KEYWORD
from fabsleuth.knowledge.connectors.job_index import JobIndex, Json, Reply
from fabsleuth.knowledge.job_wording import job_columns, job_line, shorten
from fabsleuth.lab import Lab
from fabsleuth.models.chat import Chat
from fabsleuth.models.messages import Message, json_object, tokens
from fabsleuth.models.prompts import prompt

REPAIRS = 2
MOST_ROWS = 500
_FEW_VALUES, _SHOWN_VALUES, _SAMPLED_FIELDS = 200, 12, 30
_TOLD = 12
_OBJECT = {"type": "object", "additionalProperties": True}
_SCHEMA = {
    "type": "object",
    "properties": {
        "query": _OBJECT,
        "aggs": _OBJECT,
        "sort": {"type": "array", "items": _OBJECT},
        "size": {"type": "integer"},
        "cannot": {"type": "boolean"},
    },
}


def answer(lab: Lab, chat: Chat, question: str) -> Finding:
    index = JobIndex(lab)
    common, complete = _values(index)
    fields = _field_list(index, common, chat.endpoint.window // 3)
    instructions = prompt(lab.root, "index_query", fields=fields, today=date.today())
    history, problem = [Message("user", question[:2000])], ""
    for _ in range(1 + REPAIRS):
        said = chat.send_for_json(instructions, history, _SCHEMA).text
        body = json_object(said)
        if body and body.pop("cannot", False):
            raise CannotAnswer(problem or "The model found no way to ask the job index this.")
        try:
            if not body:
                raise UsageError("That is not a search request as a JSON object.")
            checked = dsl.check(body, index.fields, complete)
            reply = index.search(checked.body)
        except UsageError as error:
            problem = str(error)
        except Rejected as error:
            if error.status not in (400, 500):
                raise
            problem = f"The server refused it: {error.reason}."
        else:
            return _finding(index, checked, reply)
        history += [Message("assistant", said[:4000]), Message("user", f"{problem} Send it again, mended.")]
    raise Unavailable(f"The model wrote no usable query for the job index in {1 + REPAIRS} tries. {problem}")


def _values(index: JobIndex) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The commonest values of the keyword fields, and all the values of those that have few."""
    free_text = {index.columns.get(key) for key in ("id", "title", "summary", "finding")}
    fields = [
        field
        for field in index.fields.values()
        if field.type in KEYWORD and not field.nested and (field.copy_of or field.name) not in free_text
    ]
    fields.sort(key=lambda field: (field.copy_of or field.name) not in index.columns.values())
    names = [field.name for field in fields[:_SAMPLED_FIELDS]]
    asked = {str(at): {"terms": {"field": name, "size": _FEW_VALUES}} for at, name in enumerate(names)}
    try:
        found = index.search({"size": 0, "aggs": asked}).aggregations
    except Rejected:
        return {}, {}
    groups = {names[int(at)]: result for at, result in found.items()}
    common = {name: [str(group["key"]) for group in result["buckets"]] for name, result in groups.items()}
    return common, {
        name: common[name] for name, result in groups.items() if not result["sum_other_doc_count"]
    }


def _field_list(index: JobIndex, values: dict[str, list[str]], most_tokens: int) -> str:
    """A line a field, with as many values as fit. Fields with a note or a known meaning come first."""
    notes, meant = index.settings.notes, set(index.columns.values())
    fields = [field for field in index.fields.values() if field.type != "object"]
    fields.sort(key=lambda field: (field.copy_of or field.nested or field.name) not in {*notes, *meant})
    for shown in (_SHOWN_VALUES, 4, 0):
        lines = []
        for field in fields:
            kind = field.type + (f", in nested {field.nested}" if field.nested else "")
            seen = [value for value in values.get(field.name, []) if len(value) <= 60][:shown]
            details = [
                notes.get(field.name, ""),
                f"Values: {json.dumps(seen, ensure_ascii=False)}" * bool(seen),
            ]
            lines.append(" ".join(filter(None, [f"{field.name} ({kind})", *details])))
        if tokens("\n".join(lines)) <= most_tokens:
            break
    while tokens("\n".join(lines)) > most_tokens:
        lines.pop()
    return "\n".join(lines)


def _finding(index: JobIndex, checked: Checked, reply: Reply) -> Finding:
    where = f"where {checked.condition}" if checked.condition else "in all"
    paragraphs = [f"The job index has {count(reply.total, 'job')} {where}."]
    caveats = ["A model wrote this query. Check that its description is what you meant."]
    if checked.matches_words:
        caveats.append(
            'The index matches words as they stand: "no voids" holds "voids", and synonyms are missed.'
        )
    sources = [Source(kind="sql", ref=json.dumps(checked.body, ensure_ascii=False), location=index.name)]
    rows = _rows(checked.aggregations, reply.aggregations, "jobs", caveats) if reply.total else []
    if rows:
        told = [_told(row) for row in rows[:_TOLD]] + [f"and {len(rows) - _TOLD:,} more"] * (
            len(rows) > _TOLD
        )
        paragraphs[0] += f" Among them: {'; '.join(told)}."
    if len(rows) > MOST_ROWS:
        caveats.append(f"Only the first {MOST_ROWS} of {len(rows):,} rows are listed.")
    if jobs := index.jobs(reply.hits):
        some = (
            f"The first {len(jobs)}" if len(jobs) < reply.total else "It is" if len(jobs) == 1 else "They are"
        )
        order = f", {checked.order}" if checked.order and len(jobs) > 1 else ""
        paragraphs[0] += f" {some}{order}: {listing([job.id for job in jobs], _TOLD)}."
        paragraphs += [job_line(job) for job in jobs[:5]]
        sources += [Source(kind="job", ref=job.id, location=index.name) for job in jobs]
        rows = [job_columns(job) for job in jobs]
        sorted_by = [name for sort in checked.body.get("sort", []) for name in sort]
        for row, job in zip(rows, jobs, strict=True):
            row |= {name: job.extra[name] for name in sorted_by if name in job.extra}
    return Finding(
        summary="\n\n".join(paragraphs),
        rows=rows[:MOST_ROWS] or [{"jobs": reply.total}],
        sources=sources,
        scope=f"{index.name}, {checked.condition or 'all jobs'}",
        caveats=list(dict.fromkeys(caveats)),
    )


def _rows(aggregations: list[Aggregation], results: Json, counted: str, caveats: list[str]) -> list[Row]:
    """A row for each innermost group. Columns are named by code, as a model's names could mislead."""
    metrics: Row = {}
    rows: list[Row] = []
    for item in aggregations:
        result = results[item.name]
        if not item.groups:
            metrics[item.label] = result.get("value_as_string", result["value"])
            if item.kind == "cardinality":
                caveats.append("The server estimates a large count of distinct values.")
        elif item.kind == "nested":
            entries = f"entries of {item.label}"
            rows += _rows(item.inner, result, entries, caveats) or [{entries: result["doc_count"]}]
        else:
            if others := result.get("sum_other_doc_count"):
                caveats.append(f"Groups by {item.label} that are not listed hold {others:,} more {counted}.")
            for group in result["buckets"]:
                key = {item.label: group.get("key_as_string", group["key"])}
                inner = _rows(item.inner, group, counted, caveats) or [{}]
                rows += [key | {counted: group["doc_count"]} | row for row in inner]
    return [metrics] * bool(metrics) + rows


def _told(row: Row) -> str:
    return ", ".join(
        count(value, "job") if name == "jobs" else f"{name} {_cell(value)}" for name, value in row.items()
    )


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:,.6g}"
    return "not recorded" if value is None else shorten(str(value), 80)
