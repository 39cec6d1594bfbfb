"""How a process that has a workspace open learns that a backup was restored into it."""

import uuid
from pathlib import Path

from fabsleuth.store.artifacts import whole_file

FILE_NAME = ".restored"


def last_restore(root: Path) -> bytes:
    """Changes with every restore, after which nothing that was read from the workspace may be kept."""
    try:
        return (root / FILE_NAME).read_bytes()
    except FileNotFoundError:
        return b""


def announce_restore(root: Path) -> None:
    with whole_file(root / FILE_NAME) as partial:
        partial.write_text(uuid.uuid4().hex)
