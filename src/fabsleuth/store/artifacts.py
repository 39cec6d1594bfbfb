"""Files that tools make: overlays, masks, exports and reports."""

import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from fabsleuth.core.finding import Artifact
from fabsleuth.store import disk


def partial_beside(path: Path) -> Path:
    """A hidden name under which to write what will be `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex}.part")


def is_partial(name: str) -> bool:
    return bool(re.fullmatch(r"\.[0-9a-f]{32}\.part", name.rpartition("/")[2]))


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A temporary path that takes the name `path` once it is on the disk, so nobody sees half a file."""
    partial = partial_beside(path)
    try:
        yield partial
        disk.flush(partial)
        partial.replace(path)
        disk.flush(path.parent)
    finally:
        partial.unlink(missing_ok=True)


class Artifacts:
    """A folder of immutable files, each named for its content."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(
        self, name: str, content: bytes, kind: Literal["image", "mask", "file"] = "file", label: str = ""
    ) -> Artifact:
        stem, _, suffix = re.sub(r"[^\w.-]+", "-", name).rpartition(".")
        path = self.folder / f"{stem[:60]}-{hashlib.sha256(content).hexdigest()[:12]}.{suffix}"
        if not path.exists():
            with whole_file(path) as partial:
                partial.write_bytes(content)
        return Artifact(kind=kind, path=str(path), label=label or name)
