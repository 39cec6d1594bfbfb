"""Deletes what dead processes left behind, and the files that the database no longer names."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock

from fabsleuth.store.artifacts import is_partial
from fabsleuth.store.database import Database
from fabsleuth.store.tables.inspections import images
from fabsleuth.store.tables.warehouse import datalogs, setups

# Another process may still be writing a file that the database lacks, or reading one that it dropped.
GRACE_SECONDS = 3600
STAGING = ".staging"
_LAST_SWEEP = ".swept"
_NAMED_BY_DATABASE = re.compile(
    r"warehouse/(parts|results|text|packs)/[^/]+\.parquet|images/[0-9a-f]{32}\.\w+"
)
_WRITTEN_TO = ("api", "artifacts", "backups", "images", "index", "uploads", "warehouse", "workflows")


def files_lock(root: Path, wait: float = -1) -> FileLock:
    """While it is held, no other process deletes or restores a file of the workspace."""
    return FileLock(root / ".files.lock", timeout=wait)


def named_files(connection: sa.Connection) -> set[str]:
    """The Parquet files and images that count, as paths within the workspace."""
    names = {f"images/{name}" for name in connection.scalars(sa.select(images.c.stored_as))}
    packs = sa.select(setups.c.pack).where(setups.c.pack.is_not(None)).distinct()
    names |= {f"warehouse/packs/{pack}.parquet" for pack in connection.scalars(packs)}
    loaded = sa.select(datalogs.c.id, datalogs.c.has_text).where(datalogs.c.source_id.is_not(None))
    for datalog, has_text in connection.execute(loaded):
        names |= {
            f"warehouse/{table}/{datalog}.parquet" for table in ("parts", "results", *["text"] * has_text)
        }
    return names


def needs_a_name(name: str) -> bool:
    """Whether a file counts only if it is among `named_files`."""
    return bool(_NAMED_BY_DATABASE.fullmatch(name))


def files_under(root: Path, folder: str) -> Iterator[str]:
    def unlisted(error: OSError) -> None:
        if isinstance(error, PermissionError):
            raise error

    for here, _, names in os.walk(root / folder, onerror=unlisted):
        prefix = Path(here).relative_to(root).as_posix()
        yield from (f"{prefix}/{name}" for name in names)


def sweep(root: Path, database: Database) -> None:
    """At most once in the time of grace. A whole file goes when two sweeps in a row find it unnamed."""
    last = root / _LAST_SWEEP
    if last.exists() and last.stat().st_mtime > time.time() - GRACE_SECONDS:
        return
    # Timeout is an OSError. A full disk must not make a load fail here.
    with suppress(OSError), files_lock(root, wait=0):
        present = [name for folder in _WRITTEN_TO for name in files_under(root, folder)]
        with database.read() as connection:
            unnamed = set(filter(needs_a_name, present)) - named_files(connection)
        earlier = set(last.read_text("utf-8", "replace").splitlines()) if last.exists() else set()
        unfinished = [name for name in present if is_partial(name) or name.startswith("warehouse/spill-")]
        for name in (*unfinished, *(unnamed & earlier)):
            _delete_if_stale(root / name)
        shutil.rmtree(root / STAGING, ignore_errors=True)
        last.write_text("\n".join(unnamed), "utf-8")


def sweep_partials(folder: Path) -> None:
    for path in folder.glob(".*.part"):
        if is_partial(path.name):
            _delete_if_stale(path)


def _delete_if_stale(path: Path) -> None:
    with suppress(OSError):
        # A copied image carries its original's time of modification.
        status = path.stat()
        if max(status.st_mtime, status.st_ctime) < time.time() - GRACE_SECONDS:
            path.unlink()
