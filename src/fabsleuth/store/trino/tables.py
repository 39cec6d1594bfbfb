"""Shows Trino exactly the files that count.

A Hive table is every file in a folder, and Trino opens even those that a filter on "$path" excludes once
the list is long. So each set of files gets a folder of hard links, named by its content, which never
changes. Half-written and replaced files are in none, and no cache of listings can be stale.
"""

from __future__ import annotations

import math
import os
import shutil
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from fabsleuth.core.errors import Unavailable
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.trino.server import Failed, TrinoSettings, stream
from fabsleuth.store.warehouse import Folder, literal

Columns = Mapping[str, str]


def columns_of(relation: Any) -> Columns:
    """A DuckDB relation's column names and types."""
    return dict(zip(relation.columns, map(str, relation.types), strict=True))


def quoted(name: str) -> str:
    from sqlglot import exp

    return exp.to_identifier(name, quoted=True).sql("trino")


def view_name(table: str) -> str:
    """What a table is called in Trino's query, where no name of the query's own can hide it."""
    return f'"view of {table}"'


class Table(NamedTuple):
    name: str
    create: str


class Tables:
    """One workspace's schema in Trino."""

    def __init__(self, settings: TrinoSettings, workspace: Path) -> None:
        self.settings = settings
        self._folder = Folder(workspace)
        links = self._folder.links
        # A random name tells this workspace from an earlier one at the same path.
        self.root = min(links.glob("*/"), default=links / uuid.uuid4().hex[:12])
        self.root.mkdir(parents=True, exist_ok=True)
        seen_as = (settings.workspace or workspace.as_posix()).strip("/")
        self._location = f"file:///{seen_as}/{self.root.relative_to(workspace).as_posix()}"
        self._schema = (
            f"{quoted(settings.catalog)}.fabsleuth_{xxhash.xxh3_64_hexdigest(self._location.encode())}"
        )

    def table(self, kind: str, content: bytes, columns: Columns, fill: Callable[[Path], None]) -> Table:
        """The table that `content` identifies. If it is new, `fill` puts its files in a folder."""
        from sqlglot import exp

        types = {name: exp.DataType.build(text, "duckdb").sql("trino") for name, text in columns.items()}
        listed = ", ".join(f"{quoted(name)} {text}" for name, text in types.items())
        listed = listed.replace(" TIMESTAMP", " TIMESTAMP(6)")
        name = f"{kind}_{xxhash.xxh3_128_hexdigest(listed.encode() + content)}"
        try:
            os.utime(self.root / name)
        except FileNotFoundError:
            self._folder.sweep_links()
            self._build(self.root / name, fill)
        place = f"format = 'PARQUET', external_location = {literal(f'{self._location}/{name}')}"
        name = f"{self._schema}.{name}"
        return Table(name, f"CREATE TABLE IF NOT EXISTS {name} ({listed}) WITH ({place})")

    def _build(self, folder: Path, fill: Callable[[Path], None]) -> None:
        draft = folder.with_name(f"draft-{uuid.uuid4().hex}")
        try:
            draft.mkdir(parents=True)
            fill(draft)
            draft.rename(folder)
        except OSError as error:
            # Another process may have built the same one meanwhile.
            if not folder.is_dir():
                raise Unavailable(f"The files for Trino cannot be linked into {self.root}: {error}") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def stream(
        self, sql: str, used: Sequence[Table], seconds: float = math.inf
    ) -> Generator[list[Any], None, None]:
        """A query's rows. The tables that it uses are declared if Trino lacks them."""
        try:
            yield from stream(self.settings, sql, seconds)
        except Failed as error:
            if error.code not in ("TABLE_NOT_FOUND", "SCHEMA_NOT_FOUND"):
                raise
            self._declare(used)
            yield from stream(self.settings, sql, seconds)

    def _declare(self, used: Sequence[Table]) -> None:
        def run(statement: str) -> list[list[Any]]:
            try:
                return list(stream(self.settings, statement))
            except Failed as error:
                if error.code.endswith("ALREADY_EXISTS"):
                    return []
                raise Unavailable(
                    f"{error}. It needs the workspace's folder at the path in [trino] workspace (by default, "
                    "this machine's path), and a Hive catalog set up as the manual's page on Trino says."
                ) from None

        run(f"CREATE SCHEMA IF NOT EXISTS {self._schema}")
        known = {name for (name,) in run(f"SHOW TABLES FROM {self._schema}")}
        for table in used:
            if table.name.rpartition(".")[2] not in known:
                run(table.create)
        # A few at a time, so that no question waits for a day's worth.
        for name in [name for name in known if not (self.root / name).exists()][: 2 * len(used)]:
            with suppress(Unavailable):
                run(f"DROP TABLE IF EXISTS {self._schema}.{quoted(name)}")


def link(files: Iterable[Path], folder: Path) -> None:
    for path in files:
        _make_readable(path)
        os.link(path, folder / path.name)


def write(relation: Any, folder: Path) -> None:
    """Store a DuckDB relation's rows."""
    with whole_file(folder / "rows.parquet") as path:
        relation.write_parquet(str(path))


def _make_readable(path: Path) -> None:
    """Rewrite a file, with the same rows, if it has the one encoding of ours that Trino 434 lacks."""
    import pyarrow.parquet as pq

    footer = pq.read_metadata(path)
    columns = range(footer.num_columns if footer.num_row_groups else 0)
    if not any("BYTE_STREAM_SPLIT" in footer.row_group(0).column(at).encodings for at in columns):
        return
    options = {"compression": "zstd", "compression_level": 1, "use_dictionary": ["pin", "low", "high"]}
    with (
        whole_file(path) as draft,
        closing(pq.ParquetFile(path)) as old,
        pq.ParquetWriter(draft, old.schema_arrow, store_schema=False, **options) as new,
    ):
        for group in range(old.num_row_groups):
            new.write_table(old.read_row_group(group))
