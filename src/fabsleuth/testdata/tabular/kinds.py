"""Which kind of table this is, from its headers and cells."""

from fabsleuth.core.errors import InputError
from fabsleuth.core.table import Table
from fabsleuth.core.table_columns import header_key, split_unit
from fabsleuth.testdata.tabular.layout import Layout, lay_out
from fabsleuth.testdata.tabular.readings import is_measured
from fabsleuth.testdata.tabular.vocabulary import keys_of

LOT_CHAIN = ("fab_lot", "sort_lot", "assembly_lot", "test_lot")
_TOTALS = keys_of("totals")
_PLAIN_CHANGE_WORDS = ("change", "event", "effective")


def kind_of(table: Table) -> str | None:
    """The kind, or None if it is none of ours. Raises InputError if it could be either of two."""
    log = lay_out(table, "datalog")
    measured = _measures(log)
    totals = any(
        header_key(split_unit(log.table.header[column])[0]) in _TOTALS for column in log.spare_columns
    )
    binned, flagged = log.has_any("hard_bin", "soft_bin"), log.has_any("pass", "fail", "verdict")
    numbered = log.has_any("serial", "chip_id")
    by_site = log.has("lot", "wafer", "site") and not (binned or numbered or (flagged and log.has("x")))

    if binned and (
        numbered
        or log.has("x")
        or (not totals and log.has_any("lot", "wafer", "site"))
        or (measured and not totals)
    ):
        return "datalog"
    if numbered and (flagged or (measured and not _lists_chips(table))):
        return "datalog"
    if flagged and log.has("x"):
        return "datalog"
    if _lists_chips(table):
        return "chip_ids"
    family = lay_out(table, "genealogy")
    if family.has("parent", "child"):
        return "genealogy"
    if by_site and measured:
        return "etest"
    history = lay_out(table, "history")
    if history.has("lot", "step") and history.has_any("tool", "chamber"):
        if log.is_long:
            raise _doubt(table, "history", "etest", "it has steps and tools, but also parameters and values")
        return "history"
    if sum(map(family.has, LOT_CHAIN)) > 1:
        return "genealogy"
    if not log.is_long and not log.has("lot") and _lists_limits(lay_out(table, "limits")):
        return "limits"
    if measured and not totals and not binned:
        if log.has("x") and log.looks_like(log.fields["x"], r"^[+-]?\d+([.,]0+)?$"):
            if log.has("lot", "wafer"):
                raise _doubt(table, "datalog", "etest", "it has x and y, but no bin, part or site column")
            return "datalog"
        if log.has("lot", "wafer") or (log.has("lot", "site") and not flagged):
            return "etest"
        if flagged:
            return "datalog"
    return "changes" if _lists_changes(lay_out(table, "changes")) else None


def _measures(layout: Layout) -> bool:
    return layout.is_long or any(is_measured(layout, column) for column in layout.spare_columns)


def _lists_chips(table: Table) -> bool:
    chips = lay_out(table, "chip_ids")
    placed = chips.has("chip_id", "lot") and chips.has_any("wafer", "x", "later_lot")
    return placed and not any(is_measured(chips, column) for column in chips.spare_columns)


def _lists_changes(layout: Layout) -> bool:
    if not layout.has("time", "description"):
        return False
    headers = " ".join(layout.table.header).casefold()
    return layout.has_any("area", "tool") or any(word in headers for word in _PLAIN_CHANGE_WORDS)


def _lists_limits(layout: Layout) -> bool:
    """Beside a mean, "Min" and "Max" are a test's extremes and not its limits."""
    keys = [header_key(text) for text in layout.table.header]
    bounds = {keys[layout.fields[field]] for field in ("low", "high") if layout.has(field)}
    statistics = keys_of("statistics") - {"target", "nominal", "typ"}
    extremes = bounds <= statistics and bool(statistics.intersection(keys) - bounds)
    return layout.has_any("parameter", "number") and bool(bounds) and not extremes


def _doubt(table: Table, one: str, other: str, why: str) -> InputError:
    return InputError(f"{table.name} could be {one} or {other}: {why}. Give --kind {one} or --kind {other}.")
