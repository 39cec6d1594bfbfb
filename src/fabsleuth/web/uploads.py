"""Uploaded files. Each lies in a folder named for its content, so none overwrites another."""

import hashlib
import re
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from fabsleuth.core.errors import UsageError
from fabsleuth.lab import AccessSettings, Lab
from fabsleuth.store.artifacts import partial_beside

FOLDER = "uploads"
_LONGEST_NAME_BYTES = 150
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d) *(\.|$)")


def safe_name(name: str) -> str:
    """The last part of a name, valid on every system. A long one keeps its end, with the suffix."""
    name = re.sub(r"[^\w .,+#=()-]", "_", re.split(r"[/\\]", name)[-1])
    name = name.encode()[-_LONGEST_NAME_BYTES:].decode(errors="ignore").strip(". ") or "file"
    return f"_{name}" if _WINDOWS_DEVICE.match(name) else name


async def receive(lab: Lab, name: str, chunks: AsyncIterator[bytes]) -> str:
    """Store a file as it arrives, and return its path within the workspace."""
    folder, digest = lab.root / FOLDER, hashlib.sha256()
    partial = partial_beside(folder / safe_name(name))
    try:
        async with await anyio.open_file(partial, "wb") as file:
            async for chunk in chunks:
                digest.update(chunk)
                await file.write(chunk)
        path = folder / digest.hexdigest()[:12] / safe_name(name)
        path.parent.mkdir(exist_ok=True)
        if not path.exists():
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path.relative_to(lab.root).as_posix()


def loadable(lab: Lab, name: str) -> Path:
    """An upload, or a path under `[access] folders`. Never the workspace's own database or settings."""
    if "\0" in name:
        raise UsageError("A path cannot hold a null character.")
    path = (lab.root / name).resolve()
    folders = [Path(FOLDER), *lab.settings.section("access", AccessSettings).folders]
    allowed = any(path.is_relative_to((lab.root / folder).resolve()) for folder in folders)
    if not allowed or (path.parent == lab.root and path.is_file()):
        raise UsageError(f"{name} is not an upload, and is outside the folders under [access].")
    return lab.file(path)
