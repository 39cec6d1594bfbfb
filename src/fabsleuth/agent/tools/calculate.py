"""Arithmetic over evidence cells, so that no figure comes from a model's own head."""

import ast
import math
import operator
import re
import statistics
from collections.abc import Callable

from fabsleuth.agent.literals import is_neutral
from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Finding, is_number
from fabsleuth.core.tool import tool
from fabsleuth.lab import Lab

LONGEST = 500
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
}
_OF_MANY: dict[str, Callable[[list[float]], float]] = {
    "sum": sum,
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "count": len,
}
_OF_ONE: dict[str, Callable[[float], float]] = {"abs": abs, "sqrt": math.sqrt}


@tool()
def calculate(lab: Lab, expression: str) -> Finding:
    """Do arithmetic on cells of earlier evidence.

    Args:
        expression: Such as `E1.yield_pct[0] - E2.yield_pct[0]` or `sum(E1.dies)`. Rows count from 0.
            Functions: sum, min, max, mean, median, count, abs, sqrt.
    """
    if len(expression) > LONGEST:
        raise UsageError(f"An expression has at most {LONGEST} characters.")
    calculation = _Calculation(lab)
    try:
        value = calculation.number(ast.parse(expression.strip(), mode="eval").body)
    except (SyntaxError, ArithmeticError, ValueError) as error:
        raise UsageError(f"{expression} cannot be calculated: {error}.") from None
    if lab.question and not calculation.used:
        raise UsageError("The expression uses no evidence. Name its cells, as E1.yield_pct[0].")
    inputs = list(dict.fromkeys(calculation.inputs))
    return Finding(
        summary=f"{expression.strip()} is {value:,.6g}.",
        rows=[{"value": value, "from": inputs}],
    )


class _Calculation:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.used = False
        self.inputs: list[str] = []

    def number(self, node: ast.expr) -> float:
        match node:
            case ast.Constant(value=int() | float() as value):
                return self._literal(float(value))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.number(left), self.number(right))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.number(operand))
            case ast.Call(ast.Name(name), [argument], []) if name in _OF_ONE:
                return _OF_ONE[name](self.number(argument))
            case ast.Call(ast.Name(name), arguments, []) if name in _OF_MANY:
                return _OF_MANY[name]([value for argument in arguments for value in self._numbers(argument)])
            case ast.Attribute() | ast.Subscript():
                values = self._numbers(node)
                if len(values) == 1:
                    return values[0]
                raise UsageError(f"{ast.unparse(node)} has {len(values)} numbers. Pick a row, as [0].")
        raise UsageError(f"{ast.unparse(node)} is not arithmetic on evidence cells.")

    def _numbers(self, node: ast.expr) -> list[float]:
        match node:
            case ast.Attribute(ast.Name(name), column):
                return self._cells(name, column, slice(None))
            case ast.Subscript(ast.Attribute(ast.Name(name), column), index):
                row = int(ast.literal_eval(index))
                return self._cells(name, column, slice(row, row + 1 or None))
            case ast.Attribute() | ast.Subscript():
                raise UsageError(f"{ast.unparse(node)} is not a cell. Write E1.column[row].")
        return [self.number(node)]

    def _cells(self, name: str, column: str, rows: slice) -> list[float]:
        evidence = next((item for item in self._lab.evidence if item.id == name), None)
        if evidence is None:
            raise UsageError(f"There is no evidence {name}.")
        chosen = [row for row in evidence.finding.rows[rows] if is_number(row.get(column))]
        if not chosen:
            raise UsageError(f"{name} has no number in column {column} there.")
        self.used = True
        # The result belongs to the names of the rows that it was made from.
        self.inputs += [
            f"{key} {row[key]}"
            for row in chosen[:20]
            for key in row
            if re.fullmatch(_NAMING, key) and row[key] is not None
        ]
        return [float(row[column]) for row in chosen]

    def _literal(self, value: float) -> float:
        """Within a run, a typed number must come from the evidence or the question."""
        if not self._lab.question or is_neutral(value):
            return value
        slack = 0.5001 * 10.0 ** -len(f"{value:.10g}".partition(".")[2])
        cells = (cell for item in self._lab.evidence for row in item.finding.rows for cell in row.values())
        if any(is_number(cell) and abs(cell - value) <= slack for cell in cells):
            self.used = True
        elif value not in map(float, re.findall(r"\d+(?:\.\d+)?", self._lab.question.replace(",", ""))):
            raise UsageError(f"{value:g} is in neither the evidence nor the question.")
        return value


_NAMING = r"lot|wafer|site|bin|test|tester|probe_card|product|revision"
