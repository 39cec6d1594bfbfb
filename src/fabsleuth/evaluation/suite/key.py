"""The right answers, from the simulator's truth or from plain SQL, never from a tool under test.

In a template, `$name` is a known name, and `{method arguments conditions}` calls a method of `Key`, such as
`{bins 3 lot=$a}`. Braces nest. In any text, "a|b" takes either.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from string import Template
from typing import Any

from fabsleuth.core.finding import Row
from fabsleuth.core.wording import listing, percent, quantity
from fabsleuth.evaluation.cases import Expected
from fabsleuth.evaluation.simulator import Truth

FINAL = "100.0 * count(*) FILTER (is_final AND passed) / count(*) FILTER (is_first)"
FIRST = "100.0 * count(*) FILTER (is_first AND passed) / count(*) FILTER (is_first)"
READINGS = "parts JOIN results r USING (part_id) JOIN tests t USING (test_id)"
_CALL = re.compile(r"\{([^{}]*)\}")
# Covers the population's standard deviation in place of the sample's.
_RELATIVE_TOLERANCE = 0.001


class Figure(str):
    """A number's text, which keeps its exact value."""

    expected: Expected

    def __new__(cls, value: float, unit: str = "", tolerance: float = 0) -> "Figure":
        plain = str(value) if isinstance(value, int) else f"{value:.2f}"
        self = super().__new__(
            cls, percent(value) if unit == "%" else quantity(value, unit) if unit else plain
        )
        self.expected = Expected(value=value, unit=unit, tolerance=tolerance)
        return self


def planted_names(truth: Truth) -> dict[str, str]:
    """A cause's kind is the last lot that has it, and `ft` is a final-test lot."""
    found: dict[str, object] = {}
    for lot in truth.lots.values():
        if cause := lot.cause:
            found[cause.kind] = lot.lot
            facts = {"cause": cause.name, "test": cause.test, "bin": cause.hard_bin}
            facts |= {"wafer": cause.wafers[0], "product": lot.product}
            found |= {f"{cause.kind}_{name}": value for name, value in facts.items()}
    final = next(iter(truth.final_lots.values()))
    found |= {"ft": final.lot, "ft_parent": final.parent}
    if returned := truth.customer_return:
        found |= {f"return_{name}": value for name, value in vars(returned).items()}
        found["return_precedents"] = "|".join(returned.precedents)
    return {name: str(value) for name, value in found.items()}


@dataclass(frozen=True)
class Key:
    """Fills templates. Each public method below `prose` gives a list of texts about the dies in `where`."""

    sql: Callable[[str], list[Row]]
    truth: Truth
    names: Mapping[str, str]
    where: str = "true"

    def texts(self, template: str) -> list[str]:
        """What an answer must hold: several texts if the template is one call that gives several."""
        if template.startswith("$") and template[1:] in self.names:
            return [self.names[template[1:]]]
        text = Template(template).substitute(self.names)
        while _CALL.search(text):
            if whole := _CALL.fullmatch(text):
                return [_with_wafer_spellings(answer) for answer in self._call(whole)]
            text = _CALL.sub(lambda call: ",".join(map(_usual, self._call(call))), text)
        return [_with_wafer_spellings(text)]

    def prose(self, template: str) -> str:
        """A sentence, with the first spelling of each name."""
        text = Template(template).substitute({name: _usual(value) for name, value in self.names.items()})
        while _CALL.search(text):
            text = _CALL.sub(lambda call: listing(map(_usual, self._call(call))), text)
        return text

    def final(self, by: str = "'all'") -> list[str]:
        return [Figure(value, "%") for _, value in self._yields(by)]

    def first(self, by: str = "'all'") -> list[str]:
        return [Figure(value, "%") for _, value in self._yields(by, FIRST)]

    def worst(self, by: str, top: str) -> list[str]:
        return _with_ties(self._yields(by))[: int(top)]

    def lowest(self, by: str, top: str) -> list[str]:
        return self.final(by)[: int(top)]

    def best(self, by: str, top: str) -> list[str]:
        return _with_ties(self._yields(by))[-int(top) :]

    def highest(self, by: str, top: str) -> list[str]:
        return self.final(by)[-int(top) :]

    def cut(self, by: str, top: str) -> list[str]:
        """A round threshold that at least `top` groups are under."""
        return [str(math.floor(2 * self._yields(by)[int(top) - 1][1] + 1.1) / 2).removesuffix(".0")]

    def under(self, by: str, top: str) -> list[str]:
        cut = float(self.cut(by, top)[0])
        return [name for name, value in self._yields(by) if value < cut]

    def last(self, top: str) -> list[str]:
        return [lot for lot, _ in self._rows("lot, min(tested_at)", "GROUP BY 1 ORDER BY 2")[-int(top) :]]

    def values(self, column: str) -> list[str]:
        return [str(value) for (value,) in self._rows(f"DISTINCT {column}", "ORDER BY 1")]

    def good(self) -> list[str]:
        return [Figure(self._one("count(*)", "AND is_final AND passed"))]

    def recovered(self) -> list[str]:
        return [Figure(self._one("count(*) FILTER (is_final) - count(*) FILTER (is_first)", "AND passed"))]

    def rate(self, number: str) -> list[str]:
        return [Figure(self._one(f"100.0 * avg((hard_bin = {number})::INT)", "AND is_final"), "%")]

    def bins(self, top: str, column: str = "hard_bin") -> list[str]:
        return self._top(f"'bin ' || {column}", top, "AND is_final AND NOT passed")

    def stat(self, function: str, test: str) -> list[str]:
        value, unit = self._reading(f"{function}(value), min(unit)", test)
        return [Figure(value, unit, abs(value) * _RELATIVE_TOLERANCE)]

    def cpk(self, test: str) -> list[str]:
        margin = "least(min(high) - avg(value), avg(value) - max(low))"
        (value,) = self._reading(f"{margin} / 3 / stddev(value)", test)
        return [Figure(value, "", abs(value) * _RELATIVE_TOLERANCE)]

    def lost(self, test: str, low: str, high: str) -> list[str]:
        return [
            Figure(
                *self._reading("count(*)", test, f"AND parts.passed AND value NOT BETWEEN {low} AND {high}")
            )
        ]

    def hit(self, kind: str) -> list[str]:
        return [lot.lot for lot in self.truth.lots.values() if lot.cause and lot.cause.kind == kind]

    def also_hit(self, lot: str) -> list[str]:
        cause = self.truth.lots[lot].cause
        return [other for other in self.hit(cause.kind) if other != lot] if cause else []

    def fab_tool(self, lot: str, step: str) -> list[str]:
        return [self.truth.lots[lot].fab_tools[step]]

    def jobs(self, column: str, word: str) -> list[str]:
        return [Figure(len(self._jobs(column, word)))]

    def job_ids(self, column: str, word: str) -> list[str]:
        return ["|".join(job["Job ID"] for job in self._jobs(column, word))]

    def mechanisms(self, column: str, word: str, top: str = "99") -> list[str]:
        """Those of some jobs, commonest first. An abbreviation in brackets is another spelling."""
        counts = Counter(job["Mechanism"] for job in self._jobs(column, word)).most_common()
        return [re.sub(r" \((\w+)\)", r"|\1", name) for name in _with_ties(counts)[: int(top)]]

    def _call(self, call: re.Match[str]) -> list[str]:
        method, *words = call[1].split()
        conditions = [word for word in words if re.search("[=<]", word)]
        tests = [] if any(text.startswith("lot=F") for text in conditions) else ["wafer IS NOT NULL"]
        for column, sign, values in (re.split("(>=|<>|<|=)", text) for text in conditions):
            quoted = ", ".join(f"'{value}'" for value in values.split(","))
            tests.append(f"{column} {'IN' if sign == '=' else sign} ({quoted})")
        narrowed = replace(self, where=" AND ".join(tests))
        return list(getattr(narrowed, method)(*(word for word in words if word not in conditions)))

    def _jobs(self, column: str, word: str) -> list[dict[str, str]]:
        return [job for job in self.truth.jobs if word in job[column]]

    def _rows(self, columns: str, rest: str = "", source: str = "parts") -> list[tuple[Any, ...]]:
        rows = self.sql(f"SELECT {columns} FROM {source} WHERE {self.where} {rest}")
        return [tuple(row.values()) for row in rows]

    def _one(self, column: str, rest: str = "") -> Any:
        return self._rows(column, rest)[0][0]

    def _reading(self, columns: str, test: str, rest: str = "") -> tuple[Any, ...]:
        return self._rows(columns, f"AND is_final AND t.name = '{test}' {rest}", READINGS)[0]

    def _yields(self, by: str, formula: str = FINAL) -> list[tuple[Any, ...]]:
        return self._rows(f"{by}, {formula}", "GROUP BY 1 ORDER BY 2, 1")

    def _top(self, label: str, top: str, rest: str = "", source: str = "parts") -> list[str]:
        """The largest counts, each with any of the names that tie for it."""
        rows = self._rows(f"{label}, count(*)", f"{rest} GROUP BY 1 ORDER BY 2 DESC, 1", source)
        tied = dict(zip((count for _, count in rows[: int(top)]), _with_ties(rows), strict=False))
        return [*tied.values(), *map(Figure, tied)]


def _with_ties(rows: list[tuple[Any, ...]]) -> list[str]:
    """Each row's name, or that of any row with the same value."""
    return [
        "|".join(dict.fromkeys([str(name), *(str(other) for other, same in rows if same == value)]))
        for name, value in rows
    ]


def _usual(text: str) -> str:
    return text.partition("|")[0]


def _with_wafer_spellings(text: str) -> str:
    wafer = r"(\w+)-(W0?(\d+))"
    if not all(re.fullmatch(wafer, option) for option in text.split("|")):
        return text
    return re.sub(wafer, r"\g<0>|\1/\3|wafer \3|\2", text)
