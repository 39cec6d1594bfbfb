"""Puts a backup's state in place of a workspace's, in one transaction, while others have it open."""

import filecmp
import json
import os
import re
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import sqlalchemy as sa

from fabsleuth.core import settings
from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.store import backup, disk, leftovers, sqlite
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.backup import Backup, Progress
from fabsleuth.store.backup_archive import new_archive, unpack
from fabsleuth.store.copying import copy_tables
from fabsleuth.store.database import Database, all_tables, holds_data, workspace_format
from fabsleuth.store.restores import announce_restore
from fabsleuth.store.tables.claims import claims
from fabsleuth.store.tables.reviews import tickets
from fabsleuth.store.tables.runs import run_steps, runs
from fabsleuth.store.tables.sources import sources

# Of the files that a backup lacks, only these go. The rest may be the lab's only copies, and do no harm.
_STEERS_ANSWERS = re.compile(r".*\.toml|prompts/.*|scope\.md")


def restore(root: Path, database: Database, path: Path, replace: bool, progress: Progress) -> Backup:
    """Nothing changes until the whole backup is verified, and what it replaces is backed up first."""
    path = path.expanduser().resolve()
    with disk.explaining(root), backup.staging(root) as scratch:
        staged = scratch / "restored"
        staged.mkdir()
        progress("Verifying", 0, 1)
        contents = unpack(path, staged, backup.belongs)
        if sqlite.FILE_NAME not in contents.files:
            raise InputError(f"{path.name} holds no database.")
        # Opening it brings an older format up to date.
        with closing(Database(staged)) as restored:
            with restored.write() as connection:
                named = leftovers.named_files(connection)
                relocate(connection, contents.folder, f"{root}{os.sep}")
            if lost := sorted(named - contents.files.keys()):
                raise InputError(f"{path.name} lacks {lost[0]}. Nothing was restored.")
            replaced = _Swap(root, database, staged, named, progress).carry_out(restored, replace)
    size = path.stat().st_size / 1e6
    made = contents.model_dump(include={"made_at", "format"})
    return Backup(path=path, files=len(contents.files), megabytes=size, replaced=replaced, **made)


def relocate(connection: sa.Connection, old: str, new: str) -> None:
    """In an embedded database, point the paths of artifacts and uploads into another folder."""

    def moved(text: str, before: str, after: str) -> str:
        return re.sub(rf"(?:(?<=\\n)|(?<![\w./\\-])){re.escape(before)}", lambda _: after, text)

    connection.connection.create_function("moved", 3, moved)
    in_json = [json.dumps(folder, ensure_ascii=False)[1:-1] for folder in (old, new)]
    for column in (c for table in (sources, tickets, runs, run_steps) for c in table.c if old != new):
        if isinstance(column.type, sa.Text | sa.JSON):
            before, after = in_json if isinstance(column.type, sa.JSON) else (old, new)
            update = column.table.update().where(sa.func.instr(column, before) > 0)
            connection.execute(update.values({column: sa.func.moved(column, before, after)}))


class _Swap:
    def __init__(
        self, root: Path, database: Database, staged: Path, named: set[str], progress: Progress
    ) -> None:
        self._root, self._database, self._staged, self._progress = root, database, staged, progress
        ours, theirs = (folder / settings.FILE_NAME for folder in (root, staged))
        local, wanted = (file.read_bytes() if file.exists() else b"" for file in (ours, theirs))
        if merged := backup.with_servers_of(local, wanted):
            theirs.write_bytes(merged)
        self._named, self._own = named, backup.own_files(staged)
        self._changed = {name for name in named | self._own if not _same(root / name, staged / name)}
        self._overwritten = {name for name in self._changed & self._own if (root / name).exists()}
        if not backup.with_servers_of(b"", local).strip():
            self._overwritten.discard(settings.FILE_NAME)

    def carry_out(self, restored: Database, replace: bool) -> Path | None:
        """Returns the backup of what was there, if anything was."""
        root, scratch = self._root, self._staged.parent
        for name in self._changed & self._named:
            disk.flush(self._staged / name)
        with ExitStack() as keeping:
            with self._database.read() as live:
                occupied, present = self._is_occupied(live, replace), leftovers.named_files(live)
            kept = backup.dated(root / backup.FOLDER, "before-restore") if occupied else None
            if kept:
                archive = keeping.enter_context(new_archive(kept, root))
                backup.add_files(archive, root, present, scratch, self._progress)
            with self._database.write() as live:
                self._is_occupied(live, replace and occupied)
                present = leftovers.named_files(live)
                # What was written up to this lock is kept too.
                if kept:
                    backup.add_files(
                        archive, root, backup.snapshot(self._database, scratch), scratch, self._progress
                    )
                    archive.add(sqlite.FILE_NAME, scratch / sqlite.FILE_NAME)
                    keeping.close()
                # Another workspace's files are named as ours, which must stop counting before they change.
                if clashing := present & self._changed:
                    live.execute(claims.delete())
                    live.execute(sources.delete())
                else:
                    self._exchange(live, restored)
        if clashing:
            with self._database.write() as live:
                self._exchange(live, restored)
        announce_restore(root)
        self._place({name for name in self._changed & self._own if not name.startswith("artifacts/")})
        if kept:
            for name in backup.own_files(root) & archive.contents.files.keys() - self._own:
                if _STEERS_ANSWERS.fullmatch(name):
                    (root / name).unlink(missing_ok=True)
        return kept

    def _is_occupied(self, live: sa.Connection, may_be: bool) -> bool:
        occupied = bool(self._overwritten) or holds_data(live)
        if occupied and not may_be:
            raise UsageError(
                f"{self._root} holds data. Restore into a new folder with --workspace, or give --replace, "
                "which backs up what is there first."
            )
        return occupied

    def _exchange(self, live: sa.Connection, restored: Database) -> None:
        self._progress("Restoring", 0, 1)
        # With its claim gone, work that is under way elsewhere can write no more.
        for table in reversed(all_tables()):
            if table is not workspace_format:
                live.execute(table.delete())
        with restored.read() as source:
            copy_tables(source, live)
        for name in self._changed & self._named:
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._staged / name, self._root / name)
        for folder in {(self._root / name).parent for name in self._changed & self._named}:
            disk.flush(folder)
        self._place({name for name in self._changed & self._own if name.startswith("artifacts/")})
        shutil.rmtree(self._root / "warehouse" / "trino", ignore_errors=True)
        # Once under the lock for writers, and again after the commit for readers.
        announce_restore(self._root)

    def _place(self, names: set[str]) -> None:
        for name in names:
            with whole_file(self._root / name) as partial:
                shutil.move(self._staged / name, partial)
                # Settings that hold keys must stay as private as they were.
                if (self._root / name).is_file():
                    shutil.copymode(self._root / name, partial)


def _same(ours: Path, theirs: Path) -> bool:
    return ours.is_file() and filecmp.cmp(ours, theirs, shallow=False)
