"""What one piece of evidence supports: its names, and each figure with the names that it belongs to."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fabsleuth.agent.literals import written_query
from fabsleuth.agent.quoting import CHECKED_ROWS
from fabsleuth.agent.verify.reading import NUMBERED, WORDS, Clause, Number, Reader, cue, numbered, sentences
from fabsleuth.core.finding import Row, is_number
from fabsleuth.core.run import Evidence

_NAME_COLUMN = re.compile(
    r"(^|_)(lot|wafer|test|name|id|job|tester|card|board|tool|chamber|parameter|product|revision|mechanism"
    r"|method|pattern|file|facility|group|cause|customer|package|zone|step)$"
)
_SHARE_COLUMN = re.compile(r"pct|percent|yield|rate|share|fraction|ratio")


@dataclass(frozen=True)
class Cell:
    """A figure in the evidence. `owners` are the names of its row or clause, `label` the words around it."""

    value: float
    owners: frozenset[str]
    label: str
    share: bool
    unit: str = ""
    column: str | None = None
    is_total: bool = False


def phrases(evidence: Sequence[Evidence]) -> set[str]:
    """The text cells that are names."""
    rows = (row for item in evidence for row in item.finding.rows[:CHECKED_ROWS])
    return {
        " ".join(value.split()).casefold()
        for row in rows
        for column, value in row.items()
        if isinstance(value, str) and _NAME_COLUMN.search(column) and re.search(r"[^\W\d]", value)
        if 2 < len(value) <= 80
    }


class Support:
    def __init__(self, evidence: Evidence, reader: Reader) -> None:
        finding = evidence.finding
        self.evidence = evidence
        self._reader = reader
        self.rows = [(self._row_names(row), row) for row in finding.rows[:CHECKED_ROWS]]
        prose = "\n".join([finding.summary, finding.scope, *finding.caveats, *finding.causes, *finding.steps])
        self.sentences = sentences(prose)
        passages = [source.passage for source in finding.sources]
        self.text = "\n".join(
            [prose, *passages, json.dumps([row for _, row in self.rows], ensure_ascii=False)]
        )

        in_rows = [names for names, _ in self.rows]
        everywhere = set.intersection(*in_rows) if in_rows else set()
        varying = set().union(*in_rows) - everywhere
        context = " ".join(
            [finding.scope, *(str(source) for source in finding.sources if source.kind != "sql")]
        )
        if len(self.rows) <= 1 and self.sentences:
            context += f" {self.sentences[0]}"
        # The names that the whole finding is about, which tie a figure to nothing in particular.
        self.subject = (everywhere | reader.names(context) | self._argument_names()) - varying
        self.names = self.subject | varying | reader.names("\n".join([prose, *passages]))
        self.cells = [
            *self._row_cells(),
            *self._prose_cells([*self.sentences, *sentences("\n".join(passages))]),
        ]

    def find(self, number: Number, owners: set[str], label: str) -> Cell | None:
        """The cell that a claimed figure repeats, if it has these names and means what `label` says."""
        if not owners <= self.names or re.search(r"(?i)\bnot $", number.before):
            return None
        owners = owners - self.subject
        for cell in self.cells:
            others = cell.owners - self.subject
            belongs = owners <= others if owners else not others
            if belongs and _equal(number, cell) and _same_measure(number, label, cell):
                return cell
        return None

    def pairs_up(self, names: set[str]) -> bool:
        """Whether names from different columns, such as a job and a mechanism, share a row."""
        columns: dict[str, set[str]] = {}
        for _, row in self.rows:
            for column, value in row.items():
                for name in self._cell_names(column, value) & names - self.subject:
                    columns.setdefault(name, set()).add(column)
        for name, own in columns.items():
            partners = {other for other in columns if not columns[other] & own}
            if partners and not any(name in in_row and partners & in_row for in_row, _ in self.rows):
                return any({name, *partners} <= self._reader.names(text) for text in self.sentences)
        return True

    def _argument_names(self) -> set[str]:
        """Names that a tool checked before it ran. Free text, which anyone can write, gives none."""
        free_text = ("query", "question", "findings", "expression")
        given = {k: v for k, v in self.evidence.arguments.items() if k not in free_text}
        names = {
            name
            for key, values in given.items()
            for value in (values if isinstance(values, list) else [values])
            for name in self._cell_names(key.removesuffix("s"), value)
        }
        if any(any(row.values()) for _, row in self.rows):
            equals = r"(?:\s*=|:|(?<!not)\s+in\s*[(\[](?=[^,]*?[)\]]))"
            conditions = re.findall(rf"(?i)(\w+){equals}\s*'?([^'\s)\]]+)", written_query(self.evidence))
            names |= {name for column, value in conditions for name in self._cell_names(column, value)}
        return names

    def _row_names(self, row: Row) -> set[str]:
        return {name for column, value in row.items() for name in self._cell_names(column, value)}

    def _cell_names(self, column: str, value: Any) -> set[str]:
        if isinstance(value, list):
            return {name for item in value for name in self._cell_names(column.removesuffix("s"), item)}
        if column == "temperature" and isinstance(value, int | float):
            value = f"{value:g} °C"
        kind = column.removesuffix("_key").rpartition("_")[2]
        names = self._reader.names(value) if isinstance(value, str) else set()
        if kind in NUMBERED and (index := re.search(r"(?:^-)?\d+$", str(value))):
            names.add(numbered(kind, index[0]))
        return names

    def _row_cells(self) -> Iterator[Cell]:
        is_formula = self.evidence.tool == "calculate" or bool(written_query(self.evidence))
        yield Cell(len(self.evidence.finding.rows), frozenset(), "", share=False)
        for names, row in self.rows:
            owners = frozenset(names)
            for column, value in row.items():
                if isinstance(value, str):
                    for number in self._reader.numbers(value):
                        yield Cell(number.value * number.scale, owners, "", number.percent)
                elif is_number(value):
                    computed = is_formula and isinstance(value, float)
                    share = computed or bool(_SHARE_COLUMN.search(column))
                    unit = str(row.get("unit") or column.rpartition("_")[2])
                    is_total = "good" in row and column.endswith("dies")
                    yield Cell(value, owners, column, share, unit, column, is_total)

    def _prose_cells(self, texts: list[str]) -> Iterator[Cell]:
        for sentence in texts:
            clauses = self._reader.clauses(sentence)
            for position, clause in enumerate(clauses):
                for number in clause.numbers:
                    options = possible_owners(clauses, position, number)
                    for owners in options if clause.names else options[-1:]:
                        label = f"{number.before} # {number.after}"
                        value, is_total = number.value * number.scale, _is_denominator(number)
                        yield Cell(value, frozenset(owners), label, number.percent, is_total=is_total)


def possible_owners(clauses: list[Clause], position: int, number: Number) -> list[set[str]]:
    """The names that a figure may belong to: its clause's, else those of the nearest clause that has any."""
    nearest_first = [*clauses[position::-1], *clauses[position + 1 :]]
    owners = next((clause.names for clause in nearest_first if clause.names), set())
    near = f"{number.before[-24:]} {number.after[:24]}"
    is_total = re.search(r"\b(of|among|across)( the| all)? $", number.before) or cue("whole").search(near)
    leads = not any(clause.names for clause in clauses[: position + 1])
    return [owners, set()] if owners and (is_total or leads) else [owners]


def _equal(number: Number, cell: Cell) -> bool:
    if number.percent and (
        not cell.share or re.search(r"(?i)\b(count|number of \w+)( \w+)? $", number.before)
    ):
        return False
    scale = 1.0 if number.unit and number.unit == cell.unit.replace("u", "µ") else number.scale
    values = [cell.value]
    if number.percent and cell.column and "pct" not in cell.column and 0 <= cell.value <= 1:
        values.append(100 * cell.value)
    # "100 %" says that nothing failed, which 99.6 % does not.
    slack = 0 if number.percent and number.value in (0, 100) else number.slack
    return any(
        abs(number.value * scale - (value if number.value < 0 else abs(value))) <= slack * scale
        for value in values
    )


def _measures(family: str, label: str) -> set[str]:
    return {kind for kind, words in WORDS["measures"][family].items() if cue(words).search(label)}


def _is_denominator(number: Number) -> bool:
    """As the second figure in "1,389 of 1,456 dies passed", which counts the failing dies too."""
    is_qualified = _measures("outcome", " ".join(number.after.split()[:1]))
    return bool(re.search(r"(#|\bof( the)?|/) ?$", number.before)) and not number.percent and not is_qualified


def _same_measure(number: Number, label: str, cell: Cell) -> bool:
    if (
        cell.is_total
        and not _is_denominator(number)
        and _measures("outcome", " ".join(number.after.split()[:2]))
    ):
        return False
    for family in WORDS["measures"]:
        claimed, found = _measures(family, label), _measures(family, cell.label)
        if family == "thing":
            counted = cell.label if cell.column else cell.label.partition(" # ")[2][:16]
            claimed = set() if number.percent else _measures(family, number.after[:16])
            found = _measures(family, counted)
        if family == "attempt" and not claimed and "yield" in label and not number.before.endswith("from "):
            claimed = {"final"}
        if claimed and found and not claimed & found:
            return False
    return True
