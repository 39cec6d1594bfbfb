"""The files that arrive in a folder. It is polled, since network shares send no reliable events."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import sqlalchemy as sa

from fabsleuth.core.finding import Row
from fabsleuth.lab import Lab
from fabsleuth.store.claims import Claims, Lost, key_of, path_text
from fabsleuth.store.database import Database
from fabsleuth.store.tables.inspections import watched_files

RETRY_SECONDS = 60
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart")

State = tuple[int, int]


class Arrivals:
    """A file is ready once its size and time have stood still for `settle` seconds, by our clock."""

    def __init__(self, lab: Lab, folder: Path, settle: float) -> None:
        self._lab, self._folder, self._settle = lab, folder, settle
        rows = lab.database.rows(sa.select(watched_files))
        self._done: dict[Path, State] = {Path(r["path"]): (r["size"], r["modified_ns"]) for r in rows}
        self._waiting: dict[Path, tuple[State, float]] = {}
        self._failed: dict[Path, tuple[State, int]] = {}

    @property
    def settling(self) -> bool:
        """Whether a file was seen that has not been tried as it now is."""
        return any(self._failed.get(path, (None,))[0] != state for path, (state, _) in self._waiting.items())

    def ready(self) -> list[Path]:
        """The new and changed files that are no longer being written, oldest first."""
        now, waiting = time.monotonic(), {}
        for path, state in self._states().items():
            if self._done.get(path) != state:
                before, due = self._waiting.get(path, (None, 0.0))
                waiting[path] = (state, due if before == state else now + self._settle)
        self._waiting = waiting
        return sorted(
            (path for path, (_, due) in waiting.items() if due <= now), key=lambda p: waiting[p][0][1]
        )

    def take(self, path: Path, work: Callable[[Lab], Row]) -> Row | None:
        """Work on a ready file, unless another watcher does or did. None means that there is no news."""
        claim = Claims(self._lab.database).take("arrival", key_of(path), {"paths": [path_text(path)]})
        if claim is None:
            return None
        with suppress(Lost), claim:
            state = self._waiting[path][0]
            record = sa.select(watched_files.c.size, watched_files.c.modified_ns).filter_by(path=str(path))
            result = None
            if [tuple(row.values()) for row in claim.database.rows(record)] != [state]:
                result = work(replace(self._lab, database=claim.database))
                if result["status"] == "failed":
                    return result if self._postpone(path) else None
                _record(claim.database, path, state)
            self._done[path] = self._waiting.pop(path)[0]
            self._failed.pop(path, None)
            return result
        return None

    def _postpone(self, path: Path) -> bool:
        """Retry ever more rarely, as the file may be locked or a service down. True the first time."""
        state = self._waiting[path][0]
        before, tries = self._failed.get(path, (None, 0))
        tries = tries if before == state else 0
        self._failed[path] = (state, tries + 1)
        self._waiting[path] = (state, time.monotonic() + RETRY_SECONDS * min(2**tries, 60))
        return tries == 0

    def _states(self) -> dict[Path, State]:
        states = {}
        for folder, subfolders, names in os.walk(self._folder):
            subfolders[:] = [n for n in subfolders if n[0] != "." and Path(folder, n) != self._lab.root]
            for name in names:
                if not name.startswith((".", "~$")) and not name.lower().endswith(_UNFINISHED):
                    try:
                        status = Path(folder, name).stat()
                    except OSError:
                        continue
                    states[Path(folder, name)] = (status.st_size, status.st_mtime_ns)
        return states


def _record(database: Database, path: Path, state: State) -> None:
    """Record the file as it was when it became ready, so that a later change brings it back."""
    with database.write() as connection:
        connection.execute(watched_files.delete().where(watched_files.c.path == str(path)))
        connection.execute(watched_files.insert().values(path=str(path), size=state[0], modified_ns=state[1]))
