"""Surviving a power cut, and saying so when the disk is full."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fabsleuth.core.errors import Unavailable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def flush(path: Path) -> None:
    """Return when a file's content, or a folder's list of names, is on the disk."""
    # Windows flushes only what is open for writing, and journals a folder's names by itself.
    if os.name == "nt" and path.is_dir():
        return
    handle = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def explained(error: BaseException, root: Path) -> Unavailable | None:
    """What to tell the user, if the error means that the disk failed the workspace in `root`."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL or (isinstance(error, OSError) and error.errno in _NO_ROOM):
        problem = f"The disk that holds {root} is full."
    elif code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
        problem = f"The database in {root} cannot be written: its disk is full, read-only or failing."
    elif code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return Unavailable(
            f"The database in {root} is damaged. `fabsleuth restore` a backup into a new folder."
        )
    else:
        return None
    return Unavailable(f"{problem} What was stored is intact. Make room, and run this again.")


@contextmanager
def explaining(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if clear := explained(error, place):
            raise clear from error
        raise
