"""Tells a datalog that was exported again, perhaps longer or corrected, from a retest of the same parts."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from fabsleuth.testdata.context.groups import codes, turns
from fabsleuth.testdata.names import lot_key, wafer_key
from fabsleuth.testdata.tabular.parts import Log


@dataclass(frozen=True)
class Overlap:
    """The rows of a new log and of an old one that are the same insertions."""

    new: NDArray[np.intp]
    old: NDArray[np.intp]
    changed: int


def places(parts: pa.Table) -> tuple[list[str], NDArray[np.int64]]:
    """The lots and wafers in a log, in one spelling, and each part's."""
    code, first = codes(parts["lot"], parts["wafer"])
    rows = parts.select(["lot", "wafer"]).take(first).to_pylist()
    return [f"{lot_key(row['lot'] or '')}/{wafer_key(row['wafer'] or '', row['lot'])}" for row in rows], code


def overlap(new: Log, old: Log, same_file: bool) -> Overlap | None:
    """None if the new log is of other parts, or tests the same ones again.

    A retest has other times and never repeats its readings exactly. So the logs are exports of the same
    insertions if their parts have the same times, if most readings are the same, or if the new one is the
    same file with all that the old one had.
    """
    both = pa.concat_tables([new.parts, old.parts])
    names, place = places(both)
    columns = both.select(["stage", "x", "y", "serial", "chip_id", "tested_at"]).columns
    code = codes(pa.array(names).take(place), *columns)[0]
    ours, theirs = (part * len(both) + turns(part) - 1 for part in np.split(code, [len(new.parts)]))
    _, new_rows, old_rows = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
    if not len(new_rows):
        return None
    equal = _readings(new)[new_rows] == _readings(old)[old_rows]
    for name in ("hard_bin", "soft_bin", "passed"):
        a, b = (log.parts[name].cast(pa.int32()).fill_null(-1).to_numpy() for log in (new, old))
        equal &= a[new_rows] == b[old_rows]

    shared = new.parts.take(new_rows)
    has_lot, times = not shared["lot"].null_count, shared["tested_at"]
    clocked = pc.any(pc.not_equal(times, pc.floor_temporal(times, unit="day"))).as_py()
    timed = clocked and (has_lot or len(times.unique()) > 1)
    measured = len(new.results["value"].drop_null()[:1000].unique()) > 2
    one_holds_other = len(new_rows) == min(len(new.parts), len(old.parts))
    alike = (
        equal.mean() >= 0.5
        if measured
        else equal.all() and one_holds_other and (same_file or _failures(shared))
    )
    if timed or alike or (same_file and has_lot and len(old_rows) == len(old.parts)):
        return Overlap(new_rows, old_rows, int((~equal).sum()))
    return None


def _failures(parts: pa.Table) -> bool:
    """Whether some parts pass and some fail, so that two logs cannot agree by chance."""
    return len(parts["passed"].unique()) > 1


def _readings(log: Log) -> NDArray[np.uint64]:
    """A digest of each part's readings, whatever their order."""
    names = [f"{test['name'] or test['number']}".casefold() for test in log.tests.to_pylist()]
    seeds = np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in names], np.uint64)
    bits = log.results["value"].fill_null(0.0).to_numpy().view(np.uint64)
    mixed = (bits ^ (bits >> np.uint64(32)) ^ seeds[log.results["test"].to_numpy()]) * np.uint64(
        0x9E3779B97F4A7C15
    )
    digests = np.zeros(len(log.parts), np.uint64)
    np.add.at(digests, log.results["row"].to_numpy(), mixed ^ (mixed >> np.uint64(29)))
    return digests
