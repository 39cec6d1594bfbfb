"""Copies one state of a workspace into one file, while other processes go on using it."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path

import tomlkit
from pydantic import BaseModel

from fabsleuth.core import settings
from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.store import disk, leftovers, sqlite
from fabsleuth.store.backup_archive import ArchiveWriter, new_archive
from fabsleuth.store.copying import copy_tables
from fabsleuth.store.database import Database, holds_data, now

FOLDER = "backups"
Progress = Callable[[str, float, float], None]

# Hidden files, what is rebuilt on demand, and what ties this one folder to a database.
_LEFT_OUT = re.compile(
    rf"(.*/)?\..*|({FOLDER}|connectors|index|logs|warehouse)(/.*)?"
    r"|(fabsleuth\.db|fabsleuth-backup\.json|postgresql\.)[^/]*|[^/]*\.lock"
)
# A restored copy that kept these would work on the original's servers.
_SERVER_SETTINGS = ("database", "trino")


class Backup(BaseModel):
    """`made_at` is in UTC. `replaced` is the backup of what a restore replaced."""

    path: Path
    made_at: datetime
    format: int
    files: int
    megabytes: float
    replaced: Path | None = None


def back_up(root: Path, database: Database, destination: Path | None, progress: Progress) -> Backup:
    """`destination` is a new file or an existing folder; by default the workspace's own `backups`."""
    path = destination.expanduser().resolve() if destination else root / FOLDER
    if path.is_relative_to(root) and not path.is_relative_to(root / FOLDER):
        raise UsageError(
            f"{path} is inside the workspace. Choose a place outside it, or its folder {FOLDER}."
        )
    with disk.explaining(path), staging(root) as scratch:
        if path.is_dir() or path == root / FOLDER:
            path = dated(path, "fabsleuth")
        elif path.exists():
            raise UsageError(f"{path} exists. Give a new name, or a folder.")
        leftovers.sweep_partials(path.parent)
        with new_archive(path, root) as archive:
            with database.read() as connection:
                # A scheduled backup of a mistyped folder must not look like a success.
                if not holds_data(connection) and not own_files(root):
                    raise UsageError(f"{root} is empty. Name the workspace with --workspace.")
            named = snapshot(database, scratch)
            if lost := sorted(name for name in named if not (root / name).is_file()):
                raise InputError(
                    f"{root} has lost {lost[0]}. Restore an earlier backup, or remove its source."
                )
            add_files(archive, root, named, scratch, progress)
            archive.add(sqlite.FILE_NAME, scratch / sqlite.FILE_NAME)
    contents = archive.contents
    size = path.stat().st_size / 1e6
    return Backup(
        path=path, made_at=contents.made_at, format=contents.format, files=len(contents.files), megabytes=size
    )


@contextmanager
def staging(root: Path) -> Iterator[Path]:
    """An empty folder on the workspace's disk. Meanwhile no sweep, backup or restore runs elsewhere."""
    scratch = root / leftovers.STAGING
    with leftovers.files_lock(root):
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            scratch.mkdir(0o700)
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def dated(folder: Path, stem: str) -> Path:
    stem = f"{stem}-{now():%Y%m%d-%H%M%S}"
    taken = len(list(folder.glob(f"{stem}*.zip")))
    return folder / f"{stem}{f'_{taken + 1}' if taken else ''}.zip"


def snapshot(database: Database, folder: Path) -> set[str]:
    """Copy one state of the database into an embedded one there, and return the files that it names."""
    if not database.shared:
        # Several times as fast as copying rows. It is a transaction of its own.
        with database.read() as connection:
            connection.exec_driver_sql("COMMIT")
            connection.exec_driver_sql("VACUUM INTO ?", (str(folder / sqlite.FILE_NAME),))
    with closing(Database(folder)) as copy:
        if database.shared:
            with database.read() as source, copy.write() as target:
                copy_tables(source, target)
        with copy.read() as connection:
            # Closing would do this too, but keeps silent if the disk is full.
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
            return leftovers.named_files(connection)


def add_files(archive: ArchiveWriter, root: Path, named: set[str], scratch: Path, progress: Progress) -> None:
    """Add those of the named files and the lab's own that exist and are not in the archive yet."""
    names = sorted((named | own_files(root)) - archive.contents.files.keys())
    for done, name in enumerate(names):
        progress("Backing up", done, len(names))
        with suppress(FileNotFoundError):
            path = root / name
            if name == settings.FILE_NAME:
                path = scratch / name
                path.write_bytes(with_servers_of(b"", (root / name).read_bytes()))
            archive.add(name, path)


def belongs(name: str) -> bool:
    """Whether a backup can hold a file of this name."""
    return name == sqlite.FILE_NAME or leftovers.needs_a_name(name) or not _LEFT_OUT.fullmatch(name)


def own_files(root: Path) -> set[str]:
    """Settings, prompts, workflows, artifacts, uploads and whatever else the lab keeps in the folder."""
    tops = [path.name for path in root.iterdir() if not _LEFT_OUT.fullmatch(path.name)]
    names = {*tops, *(name for top in tops for name in leftovers.files_under(root, top))}
    return {
        name
        for name in names
        if not _LEFT_OUT.fullmatch(name) and not leftovers.needs_a_name(name) and (root / name).is_file()
    }


def with_servers_of(local: bytes, other: bytes) -> bytes:
    """The settings file `other`, but with the database, Trino and index of `local`. Comments are kept."""
    servers, merged = (tomlkit.parse(text.decode("utf-8-sig")) for text in (local, other))
    for name in _SERVER_SETTINGS:
        merged.pop(name, None)
        if name in servers:
            merged[name] = servers[name]
    if "index_folder" in merged.get("search", {}):
        del merged["search"]["index_folder"]
    if "index_folder" in servers.get("search", {}):
        merged.setdefault("search", {})["index_folder"] = servers["search"]["index_folder"]
    return tomlkit.dumps(merged).encode()
