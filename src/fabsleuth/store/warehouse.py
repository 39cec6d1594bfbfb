"""The warehouse's folder of immutable Parquet files, and the engine that queries them."""

from __future__ import annotations

import shutil
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb

_LINKS_KEPT_SECONDS = 3600


class Folder:
    """`warehouse/TABLE/KEY.parquet`. Only the files that the manifest names count."""

    def __init__(self, workspace: Path) -> None:
        self.root = workspace / "warehouse"
        self.links = self.root / "trino"
        # DuckDB takes every path as a pattern.
        self.pattern = "".join(f"[{c}]" if c in "[*?" else c for c in self.root.as_posix())

    def path(self, table: str, key: object) -> Path:
        return self.root / table / f"{key}.parquet"

    def scan(self, table: str, keys: Iterable[object]) -> str:
        """SQL that reads these files."""
        files = ", ".join(literal(f"{self.pattern}/{table}/{key}.parquet") for key in keys)
        return f"read_parquet([{files}], hive_partitioning = false)"

    def sweep_links(self) -> None:
        """Delete the folders for Trino that no query has used lately, with their hold on removed files."""
        for folder in list(self.links.glob("*/*")):
            with suppress(OSError):
                if folder.stat().st_mtime < time.time() - _LINKS_KEPT_SECONDS:
                    # Renamed first, since a query must never find half of its files.
                    shutil.rmtree(folder.rename(folder.with_name(f"draft-{uuid.uuid4().hex}")))


def literal(text: str) -> str:
    """Text as an SQL constant, for a view's definition, which cannot take parameters."""
    return "'" + text.replace("\0", "").replace("'", "''") + "'"


def connect(**settings: str) -> duckdb.DuckDBPyConnection:
    """An engine in memory that never downloads an extension or reads a Python variable."""
    import duckdb

    closed = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
    connection = duckdb.connect(config={**dict.fromkeys(closed, "false"), **settings})
    connection.execute("SET enable_progress_bar = false")
    # The system caches local files already, and a second copy slows a scan of many by a third.
    connection.execute("SET enable_external_file_cache = false")
    return connection
