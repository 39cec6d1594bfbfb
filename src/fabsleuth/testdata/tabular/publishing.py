"""Judges a table's datalog by its limits and writes it to the warehouse.

The log is also kept as its table stated it, to be judged again when a file of limits comes or goes.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
import xxhash
from numpy.typing import NDArray

from fabsleuth.core.finding import Row
from fabsleuth.core.loading import Loaded
from fabsleuth.core.unpack import Member
from fabsleuth.core.wording import count
from fabsleuth.lab import Lab
from fabsleuth.store.tables.context import context_tables
from fabsleuth.testdata.context import store
from fabsleuth.testdata.context.groups import codes, turns
from fabsleuth.testdata.context.limits import Limits, Resolved
from fabsleuth.testdata.datalog.identity import SAME_SERIAL
from fabsleuth.testdata.datalog.whole import write_datalog
from fabsleuth.testdata.tabular.parts import Log
from fabsleuth.testdata.tabular.reexports import places
from fabsleuth.testdata.units import scaled

PARTS, TESTS, RESULTS = "datalog parts", "datalog tests", "datalog results"

# A reading that equals a limit in another unit may differ from it by a rounding.
_ROUNDING = 1e-12
_SHARE_OF_REJECTS = 0.8


def kept_log(connection: sa.Connection, source_id: int) -> Log:
    mine = context_tables.c.source_id == source_id
    return Log(*store.stored_tables(connection, mine, context_tables.c.kind.in_([PARTS, TESTS, RESULTS])))


def resolved(limits: Limits, tests: pa.Table, programs: Sequence[Sequence[str | None]]) -> list[Resolved]:
    """Every test under the first (product, revision), then under the second, and so on."""
    rows = tests.to_pylist()
    return [limits.resolve(test, product, revision) for product, revision in programs for test in rows]


def digest_of(judged_by: list[Resolved]) -> str:
    return xxhash.xxh3_64_hexdigest(repr(judged_by).encode())


def publish(
    lab: Lab,
    path: Path,
    log: Log,
    limits: Limits,
    record: Row,
    on_record: Callable[[sa.Connection, int], None],
) -> Loaded:
    """Write the log. `record` holds its `digest` and its `notes`, and is kept with it."""
    program, first = codes(log.parts["product"], log.parts["revision"])
    programs = [
        list(row.values()) for row in log.parts.select(["product", "revision"]).take(first).to_pylist()
    ]
    judged_by = resolved(limits, log.tests, programs)
    tests, results = _judged(log, judged_by, program)
    notes = list(record["notes"])
    passed = _verdicts(log.parts["passed"], results, notes)
    parts = log.parts.set_column(log.parts.column_names.index("passed"), "passed", passed)
    parts = parts.append_column("supersedes", pa.array(_retested_serials(parts) * SAME_SERIAL, pa.int32()))

    record = record | {"places": places(log.parts)[0], "programs": programs, "limits": digest_of(judged_by)}
    kept = [
        store.stored_row(PARTS, log.parts, record),
        store.stored_row(TESTS, log.tests, {}),
        store.stored_row(RESULTS, log.results, {}),
    ]

    def keep(connection: sa.Connection, source_id: int) -> None:
        connection.execute(context_tables.insert().values(source_id=source_id), kept)
        on_record(connection, source_id)

    # The writer compares bytes, and `reexports` has compared the rows; so it is shown only a digest.
    content = xxhash.xxh3_128_digest(f"{record['digest']} {record['limits']}".encode())
    member = Member(path, path.name, lambda: iter([content]))
    return write_datalog(lab, member, "datalog", parts, tests, results, notes, on_record=keep)


def _judged(log: Log, judged_by: list[Resolved], program: NDArray[np.int64]) -> tuple[pa.Table, pa.Table]:
    part, stated = log.results["row"].to_numpy(), log.results["test"].to_numpy()
    entry = program[part] * len(log.tests) + stated if program.any() else stated
    power, low, high = (
        np.array([getattr(r, name) for r in judged_by], float) for name in ("power", "low", "high")
    )
    value = log.results["value"].to_numpy()
    value = scaled(value, power[entry]) if power.any() else value
    with np.errstate(invalid="ignore"):
        least, most = low - abs(low) * _ROUNDING, high + abs(high) * _ROUNDING
    unknown = np.isnan(value) | (np.isnan(low) & np.isnan(high))[entry]
    within = pa.array(~((value < least[entry]) | (value > most[entry])), mask=unknown)

    used = np.flatnonzero(np.bincount(entry, minlength=len(judged_by)))
    units = pa.array([judged_by[index].unit for index in used], pa.string())
    tests = (
        log.tests.select(["number", "name", "kind"])
        .take(used % max(len(log.tests), 1))
        .append_column("unit", units)
    )
    identity, first = codes(*tests.columns)
    test_of = np.zeros(len(judged_by), np.int32)
    test_of[used] = identity
    test = test_of[entry]
    # The warehouse holds a part's results together, in the order in which they ran.
    order = np.argsort(part, kind="stable")
    pair = part[order].astype(np.int64) * len(first) + test[order]
    results = {
        "part": part,
        "test": test,
        "value": value,
        "low": low[entry],
        "high": high[entry],
        "passed": pc.coalesce(log.results["passed"], within),
    }
    occurrence = np.ones(len(pair), np.int32) if (np.diff(pair) > 0).all() else turns(pair)
    return tests.take(first), pa.table(results).take(order).append_column("occurrence", pa.array(occurrence))


def _verdicts(stated: pa.ChunkedArray, results: pa.Table, notes: list[str]) -> pa.ChunkedArray:
    """A part with no bin or verdict of its own passes if it has judged results and none fails."""
    if not stated.null_count:
        return stated
    judged = results.select(["part", "passed"]).drop_null()
    part, size = judged["part"].to_numpy(), len(stated)
    failures = np.bincount(part, ~judged["passed"].to_numpy(), size)
    passed = pc.coalesce(stated, pa.array(failures == 0, mask=np.bincount(part, minlength=size) == 0))
    if passed.null_count < stated.null_count:
        notes.append(f"{count(stated.null_count - passed.null_count, 'part')} judged by their results alone.")
    if passed.null_count:
        notes.append(
            f"No bin, verdict or limits for {count(passed.null_count, 'part')}, so no yield: load the limits."
        )
    return passed


def _retested_serials(parts: pa.Table) -> NDArray[np.bool_]:
    """A serial that comes again is a retest if mostly rejects come again. Otherwise the count restarted."""
    unit = codes(*parts.select(["lot", "wafer", "stage", "serial"]).columns)[0]
    known = parts["serial"].is_valid().to_numpy() & parts["x"].is_null().to_numpy()
    again: NDArray[np.bool_] = known & (turns(unit) > 1)
    came_back = np.isin(unit, unit[again]) & ~again
    rejected = ~parts["passed"].fill_null(True).to_numpy()
    return again & bool(again.any() and rejected[came_back].mean() >= _SHARE_OF_REJECTS)
