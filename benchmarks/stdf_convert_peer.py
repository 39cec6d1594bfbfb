"""The peer's side of ingest.py: stdf-convert to Parquet, with part ids and only the columns that we keep.

It joins no retests, fills in no default limits and checks no duplicates, so it does less than we do.
"""

import sys
import time
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import stdf_convert

KEPT = {
    "PTR": ["TEST_NUM", "TEST_FLG", "RESULT", "TEST_TXT", "LO_LIMIT", "HI_LIMIT", "UNITS"],
    "FTR": ["TEST_NUM", "TEST_FLG", "TEST_TXT"],
    "PRR": ["SITE_NUM", "PART_FLG", "HARD_BIN", "SOFT_BIN", "X_COORD", "Y_COORD", "TEST_T", "PART_ID"],
}


def _keys(rows):
    return rows["SITE_NUM"].to_numpy().astype(np.int64) << 40 | rows["sequence_number"].to_numpy().astype(
        np.int64
    )


def convert(source, stem):
    """A result's part is the next PRR of its site. A first pass finds the PRRs, so results can stream."""
    parts = stdf_convert.tables(source, ["PRR"])["PRR"]
    closings = np.sort(_keys(parts))
    writers = {}
    for kind, rows in chain([("PRR", parts)], stdf_convert.batches(source, ["PTR", "FTR"])):
        table = rows.select(KEPT[kind]).append_column(
            "part_id", pa.array(np.searchsorted(closings, _keys(rows)))
        )
        if kind not in writers:
            writers[kind] = pq.ParquetWriter(f"{stem}-{kind}.parquet", table.schema)
        writers[kind].write(table)
    for writer in writers.values():
        writer.close()


if __name__ == "__main__":
    started = time.perf_counter()
    for number, path in enumerate(sys.argv[2:]):
        convert(path, f"{sys.argv[1]}/{number}")
    print(time.perf_counter() - started)
