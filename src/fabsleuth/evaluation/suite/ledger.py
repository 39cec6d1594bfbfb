"""The simulator's own record of wafer sort, so that no right answer depends on the readers under test."""

import duckdb
import numpy as np
import pyarrow as pa

from fabsleuth.core.finding import Row
from fabsleuth.evaluation.simulator.plan import LotPlan
from fabsleuth.evaluation.simulator.products import Measurement
from fabsleuth.evaluation.simulator.testing import Insertions, Integers, program_of


class Ledger:
    """Give `add` to the simulator, then query `parts`, `tests` and `results` as in a workspace."""

    def __init__(self) -> None:
        self._tests: list[Measurement] = []
        self._parts: list[pa.Table] = []
        self._results: list[pa.Table] = []
        self._connection: duckdb.DuckDBPyConnection | None = None

    def add(self, lot: LotPlan, wafer: int, passes: list[Insertions]) -> None:
        self._tests = lot.product.tests
        labels = {
            "lot": lot.name,
            "product": lot.product.name,
            "wafer": f"{lot.name}-W{wafer:02d}",
            "wafer_key": str(wafer),
            "tester": lot.equipment["tester"],
            "probe_card": lot.equipment["probe_card"],
            "tested_at": lot.tested_at,
        }
        for retest, parts in enumerate(passes):
            size = len(parts.units)
            ids = sum(map(len, self._parts)) + np.arange(size)
            columns = {
                "part_id": ids,
                "hard_bin": parts.hard_bin,
                "passed": parts.stop < 0,
                "is_first": np.full(size, not retest),
                "is_final": bool(retest) | ~np.isin(parts.units, passes[-1].units),
            }
            self._parts.append(
                pa.table(columns | {name: pa.repeat(value, size) for name, value in labels.items()})
            )
            self._results.append(_results(lot, parts, ids))

    def sql(self, query: str) -> list[Row]:
        if self._connection is None:
            self._connection = duckdb.connect()
            named = [
                {"test_id": n, "name": test.name, "unit": test.unit} for n, test in enumerate(self._tests)
            ]
            self._connection.from_arrow(pa.Table.from_pylist(named)).create("tests")
            self._connection.from_arrow(pa.concat_tables(self._parts).combine_chunks()).create("parts")
            self._connection.from_arrow(pa.concat_tables(self._results).combine_chunks()).create("results")
        cursor = self._connection.execute(query)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def _results(lot: LotPlan, parts: Insertions, ids: Integers) -> pa.Table:
    """The tests that ran before each part stopped, as the 32-bit floats that a datalog holds."""
    program = program_of(lot)
    ran = np.where(parts.stop < 0, len(program), parts.stop + 1)
    part, test = np.nonzero(np.arange(len(program)) < ran[:, None])
    values = np.stack([one.reading(z) for one, z in zip(program, parts.z.T, strict=True)], 1)
    limits = np.array([one.reading(np.array([one.low, one.high], dtype=float)) for one in program])
    numbers = {"value": values[part, test], "low": limits[test, 0], "high": limits[test, 1]}
    return pa.table(
        {"part_id": ids[part], "test_id": test, "passed": test != parts.stop[part]}
        | {name: pa.array(column.astype("f4"), from_pandas=True) for name, column in numbers.items()}
    )
