"""The files inside a .gz, .bz2 or .zip, which are known by their content, whatever their names."""

import bz2
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from isal import igzip_lib

from fabsleuth.core.errors import InputError

SUFFIXES = (".gz", ".bz2", ".zip")
PIECE_BYTES = 1 << 20
MOST_LAYERS = 3

_GZIP, _BZIP2, _ZIP = b"\x1f\x8b\x08", b"BZh", b"PK\x03\x04"
_FAULTS: Any = (zipfile.BadZipFile, zlib.error, igzip_lib.IsalError, EOFError, NotImplementedError)
_OFFICE_PARTS = {"[Content_Types].xml", "mimetype"}


class CutOff(InputError):
    """Compressed data that stops early. All that was read before it is sound."""


@dataclass(frozen=True)
class Member:
    """One file's content.

    Attributes:
        path: The file on disk that holds it.
        name: That file's name, or "lots.zip/a.stdf" for a file in an archive.
        pieces: Reads the unpacked content from its start, a piece at a time.
        position: The stored bytes that `pieces` has read, and how many there are.
    """

    path: Path
    name: str
    pieces: Callable[[], Iterator[bytes]]
    position: Callable[[], tuple[int, int]] = lambda: (0, 0)

    @property
    def suffix(self) -> str:
        return own_suffix(self.name)

    def read(self, most: int) -> bytes:
        """The first `most` bytes, or all if there are fewer."""
        content = io.BytesIO()
        for piece in self.pieces():
            content.write(piece[: most - content.tell()])
            if content.tell() == most:
                break
        return content.getvalue()


def own_suffix(name: str) -> str:
    """The content's own extension: ".csv" for "a.CSV.gz"."""
    path = PurePosixPath(name.lower())
    while path.suffix in SUFFIXES:
        path = path.with_suffix("")
    return path.suffix


def members(path: Path) -> Iterator[Member]:
    """The file itself, or each file in it. An Office document is one file, although it is a zip."""
    with path.open("rb") as file:
        zipped = file.read(len(_ZIP)) == _ZIP
    if zipped:
        with _naming_faults(path.name), zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            if _OFFICE_PARTS.isdisjoint(archive.namelist()):
                for entry in entries:
                    if not entry.is_dir() and not _hidden(entry.filename):
                        name = f"{path.name}/{entry.filename}"
                        yield _member(path, name, partial(_open_entry, archive, entry, name), entry.file_size)
                return
    yield _member(path, path.name, lambda: path.open("rb"), path.stat().st_size)


def _hidden(name: str) -> bool:
    return PurePosixPath(name).name.startswith(".") or name.startswith("__MACOSX/")


def _open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str) -> IO[bytes]:
    if entry.flag_bits & 1:
        raise InputError(f"{name} is protected by a password. Unpack it first.")
    return archive.open(entry)


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise InputError(f"{name} cannot be unpacked: {error}. Copy or pack it again.") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}.") from None


def _member(path: Path, name: str, opener: Callable[[], IO[bytes]], size: int) -> Member:
    done = 0

    def stored(file: IO[bytes]) -> Iterator[bytes]:
        nonlocal done
        while piece := file.read(PIECE_BYTES):
            done = file.tell()
            yield piece

    def pieces() -> Iterator[bytes]:
        with _naming_faults(name), opener() as file:
            yield from _unpacked(stored(file), name, MOST_LAYERS)

    return Member(path, name, pieces, lambda: (min(done, size), size))


def _unpacked(pieces: Iterator[bytes], name: str, layers: int) -> Iterator[bytes]:
    first = next(pieces, b"")
    if layers and first.startswith(_GZIP):
        gzip = partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP)
        yield from _unpacked(_inflated(first, pieces, gzip, name), name, layers - 1)
    elif layers and first.startswith(_BZIP2) and first[4:7] in (b"1AY", b"\x17rE"):
        yield from _unpacked(_inflated(first, pieces, bz2.BZ2Decompressor, name), name, layers - 1)
    elif first:
        yield first
        yield from pieces


def _inflated(data: bytes, pieces: Iterator[bytes], start: Callable[[], Any], name: str) -> Iterator[bytes]:
    """Unlike `gzip.open`, this gives up every byte before a cut."""
    while data:
        inflater = start()
        while not inflater.eof:
            if piece := inflater.decompress(data, PIECE_BYTES):
                yield piece
            data = next(pieces, b"") if inflater.needs_input and not inflater.eof else b""
            if not (piece or data or inflater.eof) and inflater.needs_input:
                raise CutOff(f"{name} is cut off: its compressed data ends early.")
        # Parallel compressors join several streams, and tape tools pad the last with zeros.
        data = (inflater.unused_data + next(pieces, b"")).lstrip(b"\0")
