"""A datalog's Parquet files. They have hidden names until the transaction that makes them count."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fabsleuth.store import disk
from fabsleuth.store.artifacts import partial_beside
from fabsleuth.store.warehouse import Folder
from fabsleuth.testdata.datalog import arrays, schema

RESULTS = schema.RESULTS.set(2, pa.field("pin", pa.dictionary(pa.int32(), pa.string())))

_PARQUET: dict[str, dict[str, Any]] = {
    "parts": {"compression": "snappy", "write_statistics": False},
    "text": {"compression": "zstd"},
    # Snappy packs the columns that repeat five times as fast as zstd, which pays only on the values.
    "results": {
        "compression": dict.fromkeys(schema.RESULTS.names, "snappy") | {"value": "zstd"},
        "compression_level": {"value": 1},
        "use_dictionary": ["pin"],
        "column_encoding": {"value": "BYTE_STREAM_SPLIT"},
        "write_statistics": ["part_id"],
        "write_batch_size": 1 << 15,
    },
}


class DatalogFiles:
    """`paths` says where each table's file is now."""

    def __init__(self, folder: Folder, datalog_id: int, for_trino: bool) -> None:
        self.paths: dict[str, Path] = {}
        self.published = False
        self._folder, self._id = folder, datalog_id
        # Trino cannot read byte-stream-split.
        self._options = {"column_encoding": None} if for_trino else {}
        self._writers: dict[str, pq.ParquetWriter] = {}

    def writer(self, table: str, columns: pa.Schema = RESULTS) -> pq.ParquetWriter:
        if table not in self._writers:
            path = self.paths[table] = partial_beside(self._folder.path(table, self._id))
            options = _PARQUET[table] | self._options
            self._writers[table] = pq.ParquetWriter(path, columns, store_schema=False, **options)
        return self._writers[table]

    def renumber_tests(self, new_id: NDArray[np.int32]) -> None:
        self.writer("results").close()
        del self._writers["results"]
        draft = self.paths["results"]
        try:
            with pq.ParquetFile(draft, read_dictionary=["pin"]) as written:
                for group in range(written.num_row_groups):
                    table = written.read_row_group(group)
                    ids = arrays.column(new_id[table["test_id"].to_numpy()])
                    self.writer("results").write_table(table.set_column(1, RESULTS.field(1), ids))
        finally:
            draft.unlink()

    def finish(self) -> None:
        """Close the files and see them onto the disk, which is too slow to do under the database's lock."""
        self.writer("results")
        for writer in self._writers.values():
            writer.close()
        for path in self.paths.values():
            disk.flush(path)

    def publish(self) -> None:
        self.published = True
        for table, path in self.paths.items():
            self.paths[table] = path.replace(self._folder.path(table, self._id))
        for path in self.paths.values():
            disk.flush(path.parent)

    def discard(self) -> None:
        for writer in self._writers.values():
            with suppress(OSError):
                writer.close()
        for path in self.paths.values():
            path.unlink(missing_ok=True)
