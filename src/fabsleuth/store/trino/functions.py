"""DuckDB's expressions in Trino's dialect, with DuckDB's meaning.

sqlglot writes whatever looks alike, and some of it gives other values: `IS NOT TRUE` loses NULL, and
`arg_max` keeps it. So only what is listed here is translated, and a test compares each on both engines.
"""

from collections.abc import Callable
from typing import Any

from sqlglot import exp


class Untranslatable(Exception):
    """Names what Trino has no equal of."""


_SAME = (
    *(exp.Select, exp.From, exp.Where, exp.Group, exp.Rollup, exp.Having, exp.Order, exp.Ordered, exp.Limit),
    *(exp.Offset, exp.With, exp.CTE, exp.Subquery, exp.Union, exp.Intersect, exp.Except, exp.Join),
    *(exp.Table, exp.TableAlias, exp.Alias, exp.Column, exp.Identifier, exp.Star, exp.Distinct, exp.Var),
    *(exp.Paren, exp.Null, exp.Boolean, exp.DataType, exp.Array, exp.Bracket, exp.Case, exp.If, exp.Coalesce),
    *(exp.Nullif, exp.And, exp.Or, exp.Not, exp.Exists, exp.In, exp.Between, exp.Like, exp.ILike, exp.Escape),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ),
    *(exp.Add, exp.Mul, exp.Neg, exp.Mod, exp.Abs, exp.Floor, exp.Ceil, exp.Round, exp.Sqrt, exp.Ln, exp.Exp),
    *(exp.Pow, exp.Sinh, exp.Lower, exp.Upper, exp.DPipe, exp.StartsWith, exp.Year, exp.Month, exp.Day),
    *(exp.Count, exp.Sum, exp.Min, exp.Max, exp.Avg, exp.LogicalAnd, exp.LogicalOr, exp.ArrayAgg, exp.Corr),
    *(exp.Stddev, exp.StddevSamp, exp.StddevPop, exp.Variance, exp.VariancePop, exp.TimeToUnix, exp.Sub),
    *(exp.Window, exp.WindowSpec, exp.RowNumber, exp.Rank, exp.DenseRank, exp.Lag, exp.Lead, exp.Ntile),
    *(exp.FirstValue, exp.LastValue),
)
_OF_VALUES = (exp.Median, exp.PercentileCont, exp.PercentileDisc, exp.Mode)
_TEXT, _WHOLE = exp.DataType.TEXT_TYPES, exp.DataType.INTEGER_TYPES
_TIMES = (exp.DType.TIMESTAMP, exp.DType.TIMESTAMPNTZ)


def _sql(node: exp.Expr) -> str:
    return node.sql("trino")


def _refuse(node: exp.Expr) -> Untranslatable:
    return Untranslatable(node.name if isinstance(node, exp.Anonymous) else node.key)


def _number(node: exp.Literal) -> str | None:
    # Trino takes 0.5 for a decimal, and rounds a mean of those to one place.
    return None if node.is_string or node.is_int or "e" in node.name.lower() else f"{node.name}e0"


def _is(node: exp.Is) -> str | None:
    if isinstance(node.expression, exp.Null):
        return None
    return f"(({_sql(node.this)}) IS NOT DISTINCT FROM {_sql(node.expression)})"


def _divide(node: exp.Div) -> str:
    return f"(CAST({_sql(node.this)} AS DOUBLE) / {_sql(node.expression)})"


def _divide_whole(node: exp.IntDiv) -> str:
    if not (node.this.is_type(*_WHOLE) and node.expression.is_type(*_WHOLE)):
        raise _refuse(node)
    return f"({_sql(node.this)} / {_sql(node.expression)})"


def _extreme(node: exp.Greatest | exp.Least) -> str | None:
    if len(node.expressions) != 1:
        return None
    both = f"{_sql(node.this)}, {_sql(node.expressions[0])}"
    return f"coalesce({node.key}({both}), {both})"


def _cast(node: exp.Cast) -> str:
    value, to, source = _sql(node.this), node.to, node.this
    cast = "TRY_CAST" if isinstance(node, exp.TryCast) else "CAST"
    if to.is_type(*_TIMES):
        return f"{cast}({value} AS TIMESTAMP(6))"
    if to.is_type(*_TEXT) and source.is_type(exp.DType.DOUBLE):
        # Java writes numbers as DuckDB does only within this range.
        plain = f"{value} = 0 OR abs({value}) BETWEEN 1e-3 AND 9999999"
        other = "fail('a very large or small number as text')"
        return f"CASE WHEN {plain} THEN format('%s', {value}) WHEN {value} IS NOT NULL THEN {other} END"
    if to.is_type(*_TEXT) and source.is_type(*_TEXT, *_WHOLE, exp.DType.DATE, exp.DType.BOOLEAN):
        return f"CAST({value} AS VARCHAR)"
    if to.is_type(exp.DType.INT, exp.DType.BIGINT):
        if source.is_type(*_TEXT):
            value = f"{cast}({value} AS DOUBLE)"
        elif not source.is_type(*_WHOLE, exp.DType.BOOLEAN) and not source.meta.get("decimal"):
            # DuckDB rounds a double's half to even.
            value = f"IF(abs(({value}) % 1) = 5e-1, 2 * round(({value}) / 2), {value})"
    elif not to.is_type(exp.DType.DOUBLE, exp.DType.FLOAT, exp.DType.DATE):
        raise Untranslatable(f"a cast to {to.sql('duckdb')}")
    return f"{cast}({value} AS {_sql(to)})"


def _length(node: exp.Length) -> str:
    return f"{'cardinality' if node.this.is_type(exp.DType.ARRAY) else 'length'}({_sql(node.this)})"


def _contains(node: exp.Contains | exp.ArrayContains) -> str:
    whole, part = _sql(node.this), _sql(node.expression)
    if node.this.is_type(*_TEXT):
        return f"(strpos({whole}, {part}) > 0)"
    return f"IF({whole} IS NOT NULL AND ({part}) IS NOT NULL, coalesce(contains({whole}, {part}), false))"


def _substring(node: exp.Substring) -> None:
    bounds = [bound for name in ("start", "length") if (bound := node.args.get(name))]
    if not all(isinstance(bound, exp.Literal) and bound.is_int and int(bound.name) > 0 for bound in bounds):
        raise _refuse(node)


def _truncate(node: exp.TimestampTrunc | exp.DateTrunc) -> str:
    return (
        f"date_trunc({_sql(exp.Literal.string(node.text('unit')))}, CAST({_sql(node.this)} AS TIMESTAMP(6)))"
    )


def _matches(node: exp.RegexpLike) -> None:
    if node.args.get("flag") or node.args.get("full_match") or "[:" in node.expression.name:
        raise _refuse(node)


def _at_extreme(node: exp.ArgMax | exp.ArgMin) -> str:
    if node.args.get("count"):
        raise _refuse(node)
    value, order = _sql(node.this), _sql(node.expression)
    if not node.args.get("include_nulls"):
        order = f"IF(({value}) IS NOT NULL, {order})"
    return f"{'max_by' if isinstance(node, exp.ArgMax) else 'min_by'}({value}, {order})"


def _any_value(node: exp.IgnoreNulls) -> str:
    if not node.this.meta.get("any"):
        raise _refuse(node)
    return _sql(node.this)


def _tuple(node: exp.Tuple) -> None:
    if not isinstance(node.parent, exp.Distinct | exp.NullSafeEQ):
        raise _refuse(node)


def _anonymous(node: exp.Anonymous) -> None:
    if node.name.lower() != "histogram" or len(node.expressions) != 1:
        raise _refuse(node)


def _of_values(node: Any) -> str | None:
    """An exact quantile, or the mode. Trino's own percentile is an estimate, so the values are sorted."""
    if isinstance(node.parent, exp.Filter):
        return None
    filtered = isinstance(node, exp.Filter)
    function, only = (node.this, f" AND ({_sql(node.expression.this)})") if filtered else (node, "")
    if not isinstance(function, _OF_VALUES):
        return None
    if isinstance(node.parent, exp.Window) and node.arg_key == "this":
        raise Untranslatable(f"{function.key} over a window")
    # `mode(x ORDER BY x)` takes the least of equally common values, as the mode here always does.
    argument = function.this
    if isinstance(argument, exp.Order) and _sql(argument.expressions[0]) == _sql(argument.this):
        argument = argument.this
    value = _sql(argument)
    kept = f"FILTER (WHERE ({value}) IS NOT NULL{only})"
    if isinstance(function, exp.Mode):
        return f"array_min(transform(map_entries(histogram({value}) {kept}), e -> ROW(-e[2], e[1])))[2]"
    if isinstance(function, exp.PercentileDisc):
        place, quantile = (
            "greatest(1, cardinality(s) - floor(cardinality(s) * (1 - q)))",
            "s[CAST(p AS BIGINT)]",
        )
    else:
        value, place = f"({value}) * 1e0", "q * (cardinality(s) - 1)"
        low, high = (f"s[CAST({side}(p) AS BIGINT) + 1]" for side in ("floor", "ceil"))
        quantile = f"IF(p = floor(p), {low}, {low} * (1 - (p - floor(p))) + {high} * (p - floor(p)))"
    wanted = function.expression
    several = isinstance(wanted, exp.Array)
    shares = _sql(wanted) if several else f"ARRAY[{_sql(wanted) if wanted else '5e-1'}]"
    each = f"transform(transform({shares}, q -> {place}), p -> {quantile})"
    every = f"transform(ARRAY[array_sort(array_agg({value}) {kept})], s -> IF(s IS NOT NULL, {each}))[1]"
    return every if several else f"{every}[1]"


_RULES: dict[type[exp.Expr], Callable[[Any], str | None]] = {
    **dict.fromkeys(_SAME, lambda node: None),
    **dict.fromkeys((*_OF_VALUES, exp.Filter), _of_values),
    **dict.fromkeys((exp.Greatest, exp.Least), _extreme),
    **dict.fromkeys((exp.Cast, exp.TryCast), _cast),
    **dict.fromkeys((exp.Contains, exp.ArrayContains), _contains),
    **dict.fromkeys((exp.ArgMax, exp.ArgMin), _at_extreme),
    exp.Literal: _number,
    exp.Is: _is,
    exp.Tuple: _tuple,
    exp.Div: _divide,
    exp.IntDiv: _divide_whole,
    exp.Length: _length,
    exp.Substring: _substring,
    **dict.fromkeys((exp.TimestampTrunc, exp.DateTrunc), _truncate),
    exp.RegexpLike: _matches,
    exp.Anonymous: _anonymous,
    exp.IgnoreNulls: _any_value,
    exp.AnyValue: lambda node: f"min({_sql(node.this)})",
    # DuckDB's count_if is NULL, not 0, where it has no value to count.
    exp.CountIf: lambda node: f"sum(CAST({_sql(node.this)} AS INTEGER))",
}


def _divide_carefully(node: Any) -> str:
    both = f"{_sql(node.this)} = 0 AND {_sql(node.expression)} = 0"
    return f"IF({both}, fail('0 / 0, which the engines compare differently'), {_divide(node)})"


def rewrite(tree: exp.Expr, careful: bool) -> None:
    """Replace, from the leaves up, each expression of a typed tree that Trino would take differently.

    Args:
        careful: Make the query fail where it would give NaN, which is above all numbers only in DuckDB.
    """
    rules = _RULES | {exp.Div: _divide_carefully} if careful else _RULES
    for node in reversed(list(tree.bfs())):
        if type(node) not in rules:
            raise _refuse(node)
        if isinstance(node, exp.Sub) and node.this.is_type(*_TIMES, exp.DType.DATE):
            raise Untranslatable("a difference of times")
        if (text := rules[type(node)](node)) is not None:
            written = exp.Var(this=text)
            written.type = node.type
            written.meta.update(any=isinstance(node, exp.AnyValue), decimal=isinstance(node, exp.Literal))
            node.replace(written)
