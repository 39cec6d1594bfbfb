"""A backup's file: a zip of a workspace's files, and a list of them with their checksums."""

import hashlib
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from fabsleuth.core.errors import InputError, Unavailable
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.database import FORMAT_VERSION, now, refuse_newer

CONTENTS = "fabsleuth-backup.json"
_PACKED_ALREADY = (".parquet", ".jpg", ".jpeg", ".png", ".gz", ".bz2", ".zip", ".docx", ".xlsx")
_LONGEST_CONTENTS = 1 << 28


class Entry(BaseModel):
    sha256: str
    modified_ns: int


class _Format(BaseModel):
    """All that a later version promises to keep."""

    format: int


class Contents(_Format):
    """`folder` is where the workspace lay, ending in its system's separator."""

    made_at: datetime
    folder: str
    files: dict[str, Entry] = {}


class ArchiveWriter:
    def __init__(self, archive: zipfile.ZipFile, contents: Contents) -> None:
        self._archive, self.contents = archive, contents

    def add(self, name: str, path: Path) -> None:
        if re.search("[\ud800-\udfff]", name):
            raise InputError(f"{name!a} cannot be backed up, since its name is not Unicode. Rename it.")
        member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
        member.compress_type = zipfile.ZIP_STORED if name.endswith(_PACKED_ALREADY) else zipfile.ZIP_DEFLATED
        with path.open("rb") as source, self._archive.open(member, "w", force_zip64=True) as target:
            modified = os.fstat(source.fileno()).st_mtime_ns
            self.contents.files[name] = Entry(sha256=_copy(source, target), modified_ns=modified)


@contextmanager
def new_archive(path: Path, root: Path) -> Iterator[ArchiveWriter]:
    """It takes its name when whole. Only its owner may read it, since keys and accounts are in it."""
    contents = Contents(format=FORMAT_VERSION, made_at=now(), folder=f"{root}{os.sep}")
    with whole_file(path) as partial:
        partial.touch(0o600)
        with zipfile.ZipFile(partial, "w") as archive:
            yield ArchiveWriter(archive, contents)
            archive.writestr(CONTENTS, contents.model_dump_json(), zipfile.ZIP_DEFLATED)


def unpack(path: Path, folder: Path, belongs: Callable[[str], bool]) -> Contents:
    """Unpack a backup into an empty folder, and check each file's name and checksum."""
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    try:
        with zipfile.ZipFile(path) as archive:
            contents = _contents(archive, path)
            for name in (*archive.namelist(), *contents.files):
                if name != CONTENTS and not (_stays_inside(name) and belongs(name)):
                    raise InputError(f"{path.name} holds {name!r}, which has no place in a workspace.")
            needed = sum(archive.getinfo(name).file_size for name in contents.files)
            if needed > (free := shutil.disk_usage(folder).free):
                raise Unavailable(
                    f"{path.name} unpacks to {needed / 1e6:,.1f} MB, and the workspace's disk is too "
                    f"full for that: {free / 1e6:,.1f} MB are free."
                )
            for name, entry in contents.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(name) as source, (folder / name).open("wb") as target:
                    if _copy(source, target) != entry.sha256:
                        raise zipfile.BadZipFile(f"{name} does not match its checksum")
                os.utime(folder / name, ns=(entry.modified_ns, entry.modified_ns))
            return contents
    # The last three are how zipfile meets a damaged header.
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as error:
        reason = "its list of files is unreadable" if isinstance(error, ValidationError) else error
        raise InputError(f"{path.name} is damaged or is no backup: {reason}. Nothing was restored.") from None


def _contents(archive: zipfile.ZipFile, path: Path) -> Contents:
    if CONTENTS not in archive.namelist():
        raise InputError(f"{path.name} was not made by `fabsleuth backup`.")
    with archive.open(CONTENTS) as file:
        text = file.read(_LONGEST_CONTENTS)
    refuse_newer(path.name, _Format.model_validate_json(text).format)
    return Contents.model_validate_json(text)


def _stays_inside(name: str) -> bool:
    parts = name.replace("\\", "/").split("/")
    return not any(part in ("", ".", "..") or Path(part).drive for part in parts)


def _copy(source: IO[bytes], target: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := source.read(1 << 20):
        digest.update(block)
        target.write(block)
    return digest.hexdigest()
