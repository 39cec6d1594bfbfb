"""Checks Query DSL that a model wrote, and says in plain words what it asks.

One pass does both, so nothing is sent that has not been described. Whatever is not named here is refused:
scripts, look-ups into other indexes, query strings, runtime fields and the rest.
"""

import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from fabsleuth.core.errors import UsageError
from fabsleuth.core.wording import listing, unknown
from fabsleuth.knowledge.connectors.index_fields import DATE, KEYWORD, NUMBER, TEXT, IndexField, exact_form

Json = dict[str, Any]

MOST_CHARACTERS = 6_000
MOST_DEPTH = 6
MOST_HITS, USUAL_HITS = 50, 10
MOST_GROUPS, MOST_AGGREGATIONS, MOST_LEVELS = 50, 6, 2
METRICS = {
    "avg": "mean",
    "min": "lowest",
    "max": "highest",
    "sum": "sum of",
    "cardinality": "distinct values of",
    "value_count": "values of",
}
PERIODS = {
    "year": "yyyy",
    "quarter": "yyyy-MM",
    "month": "yyyy-MM",
    "week": "yyyy-MM-dd",
    "day": "yyyy-MM-dd",
}
_BOUNDS = {"gte": "at least", "gt": "above", "lte": "at most", "lt": "below"}
_DATE_BOUNDS = {"gte": "on or after", "gt": "after", "lte": "on or before", "lt": "before"}


@dataclass
class Aggregation:
    """`label` names its column. One that groups has buckets, and any other has a value."""

    name: str
    kind: str
    label: str
    inner: list["Aggregation"]

    @property
    def groups(self) -> bool:
        return self.kind not in METRICS


@dataclass
class Checked:
    """
    Attributes:
        condition: Which jobs it selects, or "" for all.
        order: How it sorts them, or "".
        matches_words: Whether it looks for words in free text.
    """

    body: Json
    condition: str
    order: str
    aggregations: list[Aggregation]
    matches_words: bool


def check(body: Any, fields: dict[str, IndexField], values: Mapping[str, list[str]]) -> Checked:
    """Raises UsageError with what to mend. `values` has every value of the keyword fields that have few."""
    if len(json.dumps(body)) > MOST_CHARACTERS:
        raise UsageError(f"The query is over {MOST_CHARACTERS:,} characters.")
    body = _options("The request", body, {"query", "aggs", "aggregations", "sort", "size", "_source"})
    checker = _Checker(fields, values)
    query = body.get("query") or {"match_all": {}}
    condition = checker.clause(query, "", 1)
    sent, aggregations = checker.aggregations(body.get("aggs") or body.get("aggregations") or {}, "", 1)
    sort, order = checker.sort(body.get("sort") or [])
    size = 0 if sent else _bounded(body.get("size", USUAL_HITS), MOST_HITS)
    request = {"query": query, "size": size} | {k: v for k, v in (("aggs", sent), ("sort", sort)) if v}
    return Checked(request, _bare(condition), order, aggregations, checker.matches_words)


@dataclass
class _Checker:
    fields: dict[str, IndexField]
    values: Mapping[str, list[str]]
    matches_words: bool = False
    labels: list[str] = field(default_factory=list)

    def clause(self, clause: Any, nested: str, depth: int) -> str:
        """The condition in words, in brackets if it has parts. "" holds for every job."""
        readers: dict[str, Callable[[str, Any, str, int], str]] = {
            "match_all": self._all,
            "bool": self._bool,
            "nested": self._nested,
            "exists": self._exists,
            "range": self._range,
            "multi_match": self._multi_match,
            **dict.fromkeys(("match", "match_phrase"), self._match),
            **dict.fromkeys(("term", "terms", "prefix", "wildcard"), self._exact),
        }
        kind, spec = _only("A query clause", clause)
        if kind not in readers:
            raise UsageError(f'The clause "{kind}" is not allowed. Use {listing(readers, 20, "or")}.')
        if depth > MOST_DEPTH:
            raise UsageError(f"The query is over {MOST_DEPTH} clauses deep.")
        return readers[kind](kind, spec, nested, depth)

    def _all(self, kind: str, spec: Any, nested: str, depth: int) -> str:
        _options(kind, spec, ())
        return ""

    def _bool(self, kind: str, spec: Any, nested: str, depth: int) -> str:
        spec = _options(kind, spec, {"must", "filter", "should", "must_not", "minimum_should_match"})
        must, filters, should, must_not = (
            [self.clause(inner, nested, depth + 1) for inner in _list(spec.get(part, []))]
            for part in ("must", "filter", "should", "must_not")
        )
        # Beside "must" or "filter", "should" would only rank, and a count would silently ignore it.
        if should and str(spec.setdefault("minimum_should_match", 1)) != "1":
            raise UsageError("minimum_should_match must be 1.")
        if not should:
            spec.pop("minimum_should_match", None)
        either = _joined(should, "or") if all(should) else ""
        denied = [f"not ({_bare(text) or 'any job'})" for text in must_not]
        return _joined([text for text in (*must, *filters, either, *denied) if text], "and")

    def _nested(self, kind: str, spec: Any, nested: str, depth: int) -> str:
        spec = _options(kind, spec, {"path", "query", "score_mode"})
        path = self._field(spec.get("path"), nested, {"nested"}, "a nested field").name
        inner = self.clause(spec.get("query"), path, depth + 1)
        return f"one of the {path} is such that ({_bare(inner)})" if inner else f"there are {path}"

    def _exists(self, kind: str, spec: Any, nested: str, depth: int) -> str:
        return f"{_label(self._field(_options(kind, spec, {'field'}).get('field'), nested))} is recorded"

    def _range(self, kind: str, spec: Any, nested: str, depth: int) -> str:
        name, bounds = _only(kind, spec)
        target = self._field(name, nested, NUMBER | DATE, "a number or a date")
        bounds = _options(kind, bounds, {*_BOUNDS, "format"})
        words = _DATE_BOUNDS if target.type in DATE else _BOUNDS
        limits = [f"{words[key]} {_scalar(value)}" for key, value in bounds.items() if key in words]
        if not limits:
            raise UsageError("A range needs gte, gt, lte or lt.")
        return f"{_label(target)} is {' and '.join(limits)}"

    def _match(self, kind: str, spec: Any, nested: str, depth: int) -> str:
        name, given = _only(kind, spec)
        given = _options(kind, given, {"query", "operator"}) if isinstance(given, dict) else {"query": given}
        target = self._field(name, nested)
        if target.type not in TEXT:
            return f"{_label(target)} is {self._known(target, given.get('query'))}"
        return f"{_label(target)} {self._holds(given, kind == 'match_phrase')}"

    def _multi_match(self, kind: str, spec: Any, nested: str, depth: int) -> str:
        spec = _options(kind, spec, {"query", "fields", "operator", "type"})
        if not spec.get("fields") or spec.get("type") not in (None, "best_fields", "phrase"):
            raise UsageError('multi_match needs "fields", and its type is best_fields or phrase.')
        names = [str(name).partition("^")[0] for name in _list(spec["fields"])]
        labels = [_label(self._field(name, nested, TEXT, "a text field")) for name in names]
        return f"{listing(labels, 30, 'or')} {self._holds(spec, spec.get('type') == 'phrase')}"

    def _holds(self, given: Json, phrase: bool) -> str:
        self.matches_words = True
        text = _scalar(given.get("query"))
        if phrase or not any(gap in text for gap in " -/"):
            return f'holds "{text}"'
        return (
            f'holds {"all" if str(given.get("operator")).lower() == "and" else "any"} of the words "{text}"'
        )

    def _exact(self, kind: str, spec: Any, nested: str, depth: int) -> str:
        name, given = _only(kind, spec)
        target = self._whole(name, nested, "Use match")
        if kind == "terms":
            if not isinstance(given, list) or not given:
                raise UsageError("terms takes a list of values. It may not look them up elsewhere.")
            return f"{_label(target)} is {listing([self._known(target, v) for v in given], 1000, 'or')}"
        given = (
            _options(kind, given, {"value", "case_insensitive"})
            if isinstance(given, dict)
            else {"value": given}
        )
        value = given.get("value")
        if kind == "term":
            return f"{_label(target)} is {self._known(target, value, given.get('case_insensitive'))}"
        spec[name] = {"value": value, "case_insensitive": True}
        return f'{_label(target)} {"begins with" if kind == "prefix" else "is like"} "{_scalar(value)}"'

    def _known(self, target: IndexField, value: Any, any_case: Any = False) -> str:
        """A value that no job has would count as a confident zero."""
        text, known = _scalar(value), self.values.get(target.name)
        fold = str.casefold if any_case else str
        if known and fold(text) not in map(fold, known):
            raise UsageError(unknown(f"job with {_label(target)}", f'"{text}"', known))
        return f'"{text}"' if target.type in KEYWORD else text

    def _whole(self, name: Any, nested: str, otherwise: str) -> IndexField:
        target = self._field(name, nested)
        if target.type in TEXT:
            exact = exact_form(self.fields, target.name)
            raise UsageError(f"{name} is split into words. {f'Use {exact}' if exact else otherwise}.")
        return target

    def _field(self, name: Any, nested: str, types: Collection[str] = (), what: str = "") -> IndexField:
        if not isinstance(name, str) or name not in self.fields:
            raise UsageError(unknown("field", str(name), list(self.fields)))
        target = self.fields[name]
        if target.nested != nested:
            where = f'inside "nested" with path {target.nested}' if target.nested else 'outside "nested"'
            raise UsageError(f"{name} can only be used {where}.")
        if target.type not in types if types else target.type in ("object", "nested"):
            raise UsageError(
                f"{name} is of type {target.type}, and this needs {what or 'a field inside it'}."
            )
        return target

    def aggregations(self, given: Any, nested: str, level: int) -> tuple[Json, list[Aggregation]]:
        """The aggregations as they are sent, and as they are read back."""
        if not isinstance(given, dict):
            raise UsageError("aggs must be a JSON object.")
        sent, found = {}, []
        for name, spec in given.items():
            spec = dict(spec) if isinstance(spec, dict) else {}
            below = spec.pop("aggs", None) or spec.pop("aggregations", None) or {}
            kind, options = _only(f"The aggregation {name}", spec)
            options, label = self._aggregation(kind, options, nested)
            self.labels.append(label)
            deeper = level + (kind != "nested")
            if len(self.labels) > MOST_AGGREGATIONS or (kind not in METRICS and level > MOST_LEVELS):
                raise UsageError(
                    f"Use at most {MOST_AGGREGATIONS} aggregations, in {MOST_LEVELS} levels of groups."
                )
            inner_sent, inner = self.aggregations(below, label if kind == "nested" else nested, deeper)
            sent[name] = {kind: options} | ({"aggs": inner_sent} if inner_sent else {})
            found.append(Aggregation(name, kind, label, inner))
        return sent, found

    def _aggregation(self, kind: str, options: Any, nested: str) -> tuple[Json, str]:
        if kind == "nested":
            path = _options(kind, options, {"path"}).get("path")
            return options, self._field(path, nested, {"nested"}, "a nested field").name
        if kind == "terms":
            options = _options(kind, options, {"field", "size", "order"})
            label = _label(self._whole(options.get("field"), nested, "It cannot be grouped by"))
            # Shards each report their own top groups, so a small size can miscount.
            size = {"size": max(1, _bounded(options.get("size", 20), MOST_GROUPS)), "shard_size": 1000}
            return options | size, label
        if kind == "date_histogram":
            options = _options(kind, options, {"field", "calendar_interval", "format"})
            label = _label(self._field(options.get("field"), nested, DATE, "a date"))
            if (period := str(options.get("calendar_interval"))) not in PERIODS:
                raise UsageError(f"calendar_interval must be {listing(PERIODS, joiner='or')}.")
            return options | {"format": PERIODS[period], "min_doc_count": 1}, f"{period} of {label}"
        if kind not in METRICS:
            allowed = listing(["terms", "date_histogram", "nested", *METRICS], 20, "or")
            raise UsageError(f'The aggregation "{kind}" is not allowed. Use {allowed}.')
        name = _options(kind, options, {"field"}).get("field")
        if kind in ("cardinality", "value_count"):
            target = self._whole(name, nested, "It cannot be counted")
        else:
            target = self._field(name, nested, NUMBER if kind == "sum" else NUMBER | DATE, "a number")
        dated = {"format": "yyyy-MM-dd"} if target.type in DATE and kind in ("avg", "min", "max") else {}
        return options | dated, f"{METRICS[kind]} {_label(target)}"

    def sort(self, given: Any) -> tuple[list[Json], str]:
        sent, described = [], []
        for item in _list(given):
            name, how = (item, "asc") if isinstance(item, str) else _only("A sort", item)
            order = _options("sort", how, {"order"}).get("order") if isinstance(how, dict) else how
            if order not in ("asc", "desc"):
                raise UsageError('A sort\'s order is "asc" or "desc".')
            if name != "_score":
                label = _label(self._whole(name, "", "It cannot be sorted by"))
                sent.append({name: order})
                described.append(f"{'highest' if order == 'desc' else 'lowest'} {label} first")
        return sent, ", then ".join(described)


def _options(what: str, given: Any, allowed: Collection[str]) -> Json:
    if not isinstance(given, dict):
        raise UsageError(f"{what} must be a JSON object.")
    if others := [key for key in given if key not in allowed]:
        raise UsageError(
            f'{what} may not have "{others[0]}". It takes {listing(sorted(allowed)) or "nothing"}.'
        )
    return given


def _only(what: str, given: Any) -> tuple[str, Any]:
    if not isinstance(given, dict) or len(given) != 1:
        raise UsageError(f"{what} must be a JSON object with exactly one key.")
    return next(iter(given.items()))


def _scalar(value: Any) -> str:
    if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
        raise UsageError("A value must be a text or a number.")
    return json.dumps(value) if isinstance(value, bool) else str(value)


def _bounded(size: Any, most: int) -> int:
    if not isinstance(size, int) or size < 0:
        raise UsageError("size must be a whole number, 0 or more.")
    return min(int(size), most)


def _list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def _label(target: IndexField) -> str:
    return target.copy_of or target.name


def _joined(parts: list[str], joiner: str) -> str:
    return f"({f' {joiner} '.join(parts)})" if len(parts) > 1 else "".join(parts)


def _bare(text: str) -> str:
    """Only `_joined` makes a condition that begins with a bracket."""
    return text[1:-1] if text.startswith("(") else text
