"""Turns a query in DuckDB's dialect into one for Trino. `functions` has the rules for expressions."""

import json
from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import traverse_scope

from fabsleuth.store.trino.functions import Untranslatable, rewrite
from fabsleuth.store.trino.tables import Columns, view_name

_MOST_LISTED = 1000
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.Between, exp.In)
_KEY_TYPES = exp.DataType.TEXT_TYPES | exp.DataType.INTEGER_TYPES


def with_views(views: Mapping[str, str], sql: str) -> str:
    tables = ", ".join(f"{view_name(name)} AS ({definition})" for name, definition in views.items())
    return (
        f"WITH {tables}, {sql.removeprefix('WITH ')}" if sql.startswith("WITH ") else f"WITH {tables} {sql}"
    )


def parse(sql: str) -> exp.Expr:
    try:
        return sqlglot.parse_one(sql, read="duckdb")
    except (SqlglotError, RecursionError):
        raise Untranslatable("its syntax") from None


def bind(tree: exp.Expr, params: Mapping[str, Any], table_of: Callable[[dict[str, Any]], str]) -> None:
    """Write the parameters in as constants. Long lists become tables, which `table_of` makes and names."""

    def listed(node: exp.Expr) -> Any:
        return params[next(node.find_all(exp.Placeholder)).name]

    for select in list(tree.find_all(exp.Select)):
        columns = [column.unalias() for column in select.expressions]
        if select.args.get("from_") or not all(isinstance(column, exp.Explode) for column in columns):
            continue
        member = select.parent and select.parent.parent
        if isinstance(member, exp.In) and len(values := listed(select)) <= _MOST_LISTED:
            member.replace(_among(member.this, values))
        else:
            table = table_of({column.alias or "item": listed(column) for column in select.expressions})
            select.select("*", append=False, copy=False).from_(table, copy=False)
    for contains in list(tree.find_all(exp.Contains)):
        if isinstance(contains.this, exp.Placeholder):
            contains.replace(_among(contains.expression, listed(contains.this)))
    for placeholder in list(tree.find_all(exp.Placeholder)):
        placeholder.replace(_constant(params[placeholder.name]))


def _among(value: exp.Expr, values: Any) -> exp.Expr:
    if not len(values):
        return exp.false()
    return exp.paren(
        exp.In(this=exp.paren(value), expressions=[_constant(item) for item in values]), copy=False
    )


def _constant(value: Any) -> exp.Expr:
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return exp.cast(exp.Literal.string(json.dumps(value)), "double")
    if isinstance(value, date):
        return exp.cast(
            exp.Literal.string(str(value)), "timestamp" if isinstance(value, datetime) else "date"
        )
    return exp.convert(value)


def translate(tree: exp.Expr, tables: Mapping[str, Columns], careful: bool = False) -> tuple[str, set[str]]:
    """Trino's SQL, and the tables that it reads, for `with_views`. Raises Untranslatable.

    Args:
        careful: For a query that no test has compared: refuse it wherever the engines might differ.
    """
    schema: dict[str, Any] = dict(tables)
    try:
        if careful:
            _refuse_unclear_names(tree, {name for columns in tables.values() for name in columns})
        for table in tree.find_all(exp.Table):
            if table.db.lower() == "main":
                table.set("db", None)
        tree = annotate_types(qualify(tree, dialect="duckdb", schema=schema), schema, dialect="duckdb")
        used = _rename_tables(tree, tables)
        for table_of_its_own in tree.find_all(exp.CTE):
            table_of_its_own.set("materialized", None)
        for comparison in list(tree.find_all(*_COMPARISONS)):
            _type_constants(comparison)
        for same in list(tree.find_all(exp.NullSafeEQ)):
            _join_by_hash(same)
        for number, select in enumerate(reversed(list(tree.find_all(exp.Select)))):
            _group_by_all(select)
            _unnest(select, f"unnested {number}")
            _qualify(select)
        rewrite(tree, careful)
        return tree.sql("trino", comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE), used
    except (SqlglotError, RecursionError) as error:
        raise Untranslatable("its structure") from error


def _refuse_unclear_names(tree: exp.Expr, columns: set[str]) -> None:
    """Within an expression, a name that is both a result's and a column's means the other one in Trino."""
    for select in tree.find_all(exp.Select):
        inner = {alias.alias.lower() for alias in tree.find_all(exp.Alias) if alias.parent is not select}
        renamed = {c.alias.lower() for c in select.expressions if c.alias != c.unalias().name} & (
            columns | inner
        )
        for clause in filter(None, map(select.args.get, ("order", "having", "qualify"))):
            for column in clause.find_all(exp.Column):
                alone = isinstance(column.parent, exp.Ordered) and column.parent.parent is clause
                if not column.table and not alone and column.name.lower() in renamed:
                    raise Untranslatable(f"{column.name} as the name of both a column and a result")


def _rename_tables(tree: exp.Expr, tables: Mapping[str, Columns]) -> set[str]:
    used = set()
    for scope in traverse_scope(tree):
        for source in scope.sources.values():
            if isinstance(source, exp.Table) and not isinstance(source.this, exp.Var):
                if source.db or source.name not in tables:
                    raise Untranslatable("a table that is not test data")
                used.add(source.name)
                source.set("this", exp.Var(this=view_name(source.name)))
    for join in tree.find_all(exp.Join):
        if join.method or join.kind not in ("", "INNER", "OUTER", "CROSS"):
            raise Untranslatable("this kind of join")
    if any(tables_of_its_own.args.get("recursive") for tables_of_its_own in tree.find_all(exp.With)):
        raise Untranslatable("WITH RECURSIVE")
    if any(
        node.args.get("by_name") or node.args.get("on") for node in tree.find_all(exp.Union, exp.Distinct)
    ):
        raise Untranslatable("BY NAME or DISTINCT ON")
    return used


def _type_constants(comparison: exp.Expr) -> None:
    """DuckDB reads '2026-03-01' or '3' as the type that it is compared with."""
    other = comparison.this.type
    if other and other.is_type(*exp.DataType.NUMERIC_TYPES, *exp.DataType.TEMPORAL_TYPES):
        for side in list(comparison.iter_expressions()):
            if side.is_string:
                side.replace(exp.Cast(this=side.copy(), to=other.copy()))


def _join_by_hash(same: exp.NullSafeEQ) -> None:
    """Trino compares every pair of rows for IS NOT DISTINCT FROM, unless an equality comes with it."""
    if not isinstance(same.find_ancestor(exp.Join, exp.Select), exp.Join):
        return
    sides = [side.expressions if isinstance(side, exp.Tuple) else [side] for side in (same.left, same.right)]
    terms: list[exp.Expr] = []
    for pair in zip(*sides, strict=True):
        terms.append(exp.NullSafeEQ(this=pair[0].copy(), expression=pair[1].copy()))
        if all(side.is_type(*_KEY_TYPES) for side in pair):
            empty = "" if pair[0].is_type(*exp.DataType.TEXT_TYPES) else 0
            left, right = (exp.Coalesce(this=side.copy(), expressions=[exp.convert(empty)]) for side in pair)
            terms.append(left.eq(right))
    same.replace(exp.paren(exp.and_(*terms)))


def _group_by_all(select: exp.Select) -> None:
    group = select.args.get("group")
    if group and group.args.get("all"):
        # The one function that sqlglot does not know, and that is translated, is the aggregate histogram.
        computed = (exp.AggFunc, exp.Anonymous, exp.Window)
        plain = [at for at, column in enumerate(select.expressions, 1) if not column.find(*computed)]
        select.set("group", exp.Group(expressions=[exp.convert(at) for at in plain]) if plain else None)


def _unnest(select: exp.Select, name: str) -> None:
    """`SELECT unnest(list)` is a join in Trino."""
    found = [column.this for column in select.expressions if isinstance(column.this, exp.Explode)]
    if len(found) != 1 or not isinstance(found[0].this, exp.Column):
        return
    if not any(column.find(exp.Window, exp.AggFunc) for column in select.expressions):
        source = exp.Var(this=f'UNNEST({found[0].this.sql("trino")}) AS "{name}"(item)')
        select.append("joins", exp.Join(this=source, kind="CROSS"))
        found[0].replace(exp.column("item", name, quoted=True))


def _qualify(select: exp.Select) -> None:
    """QUALIFY becomes a filter around the query, which then sorts and limits."""
    clause = select.args.get("qualify")
    if not clause:
        return
    outside = {
        name: select.args.pop(name, None) for name in ("with_", "distinct", "order", "limit", "offset")
    }
    del select.args["qualify"]
    inner = exp.Select(**select.args)
    names = [column.alias_or_name for column in inner.expressions]
    inner.append("expressions", exp.alias_(clause.this, "row kept", quoted=True))
    for at, key in enumerate(outside["order"].expressions if outside["order"] else []):
        if not (isinstance(key.this, exp.Column) and not key.this.table):
            inner.append("expressions", exp.alias_(key.this, f"sort key {at}", quoted=True))
            key.set("this", exp.column(f"sort key {at}", quoted=True))
    select.args.clear()
    select.set("expressions", [exp.column(name, quoted=True) for name in names])
    select.set("from_", exp.From(this=exp.Subquery(this=inner)))
    select.set("where", exp.Where(this=exp.column("row kept", quoted=True)))
    for name, part in outside.items():
        select.set(name, part)
