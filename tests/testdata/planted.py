"""Small datalogs with known contents, written straight to a workspace."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from fabsleuth.core.tool import find_tool
from fabsleuth.core.unpack import Member
from fabsleuth.testdata.datalog.whole import write_datalog

START = datetime(2026, 3, 2, 8)


def call(lab, name, **arguments):
    return find_tool(name).call(lab, arguments)


def lead(finding):
    return finding.summary.partition("\n\n")[0]


def run(lot, bins, day=0, wafer="1", product="P", readings=None, **columns):
    """One wafer's parts (a lot's, with `wafer` None). Bin 1 passes.

    `readings` maps a test to (values, low, high); NaN was not run. A column is one value, or one a part.
    """
    size = len(bins)
    parts = {"lot": lot, "wafer": wafer, "product": product, "tested_at": START + timedelta(days=day)}
    parts |= {"x": np.arange(size) % 20, "y": np.arange(size) // 20} if wafer else {}
    parts |= {"hard_bin": bins, "passed": np.array(bins) == 1, **columns}
    listed = {name: np.broadcast_to(np.array(v, dtype=object), size).tolist() for name, v in parts.items()}
    return [dict(zip(listed, row, strict=True)) for row in zip(*listed.values(), strict=True)], readings or {}


def write(lab, name, *runs):
    parts, tests, results = [], {}, []
    for own, readings in runs:
        for test, (values, low, high) in readings.items():
            test, _, pin = test.partition(":")
            lows, highs = (np.broadcast_to(np.array(side, dtype=object), len(own)) for side in (low, high))
            results += [
                {"part": len(parts) + index, "test": tests.setdefault(test, len(tests)), "pin": pin or None}
                | {"value": float(value), "low": least, "high": most}
                | {"passed": bool((least is None or value >= least) and (most is None or value <= most))}
                for index, (value, least, most) in enumerate(zip(values, lows, highs, strict=True))
                if not np.isnan(value)
            ]
        parts += own
    listed = pa.Table.from_pylist([{"name": test, "unit": "V"} for test in tests])
    logged = pa.Table.from_pylist(sorted(results, key=lambda row: row["part"]))
    member = Member(Path(name), name, lambda: iter([name.encode()]))
    write_datalog(lab, member, "datalog", pa.Table.from_pylist(parts), listed, logged)


def bins_of(size, **counts):
    """`bins_of(100, b7=3)` has three dies in bin 7 and the rest in bin 1."""
    failing = [int(name[1:]) for name, count in counts.items() for _ in range(count)]
    return failing + [1] * (size - len(failing))
