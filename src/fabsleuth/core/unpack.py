"""The files inside a .gz, .bz2 or .zip, which are known by their content, whatever their names."""

import bz2
import copy
import errno
import io
import lzma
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
MOST_ENTRIES = 100_000
# Datalogs pack 3 to 50 times. Up to `ANY_ARCHIVE_BYTES`, a file may be packed as tightly as it likes.
MOST_EXPANSION = 500
ANY_ARCHIVE_BYTES = 250_000_000

_GZIP, _BZIP2, _ZIP = b"\x1f\x8b\x08", b"BZh", b"PK\x03\x04"
_FAULTS: Any = (
    zipfile.BadZipFile,
    zlib.error,
    igzip_lib.IsalError,
    lzma.LZMAError,
    EOFError,
    NotImplementedError,
    UnicodeDecodeError,
)
_HEADER_BYTES = 64
_USUAL_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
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
    size = path.stat().st_size
    if zipped:
        with naming_faults(path.name), zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            if _OFFICE_PARTS.isdisjoint(archive.namelist()):
                _check_archive(archive, size, path.name)
                for entry in entries:
                    if not entry.filename.endswith("/") and not _hidden(entry.filename):
                        name, most = f"{path.name}/{entry.filename}", entry.compress_size * _expansion(size)
                        opener = partial(_open_entry, archive, entry, name)
                        yield _member(path, name, opener, entry.file_size, most)
                return
    yield _member(path, path.name, lambda: path.open("rb"), size, size * _expansion(size))


def check_office_file(archive: zipfile.ZipFile, size: int, name: str) -> None:
    """Refuse one that is past the limits, or packed in a way that Office never does."""
    _check_archive(archive, size, name)
    if any(entry.flag_bits & 1 or entry.compress_type not in _USUAL_METHODS for entry in archive.infolist()):
        raise _damaged(name, NotImplementedError())


def _check_archive(archive: zipfile.ZipFile, size: int, name: str) -> None:
    """Refuse a zip of `size` bytes whose own list of entries is past the limits."""
    if len(entries := archive.infolist()) > MOST_ENTRIES:
        raise InputError(
            f"{name} holds {len(entries):,} files; the limit is {MOST_ENTRIES:,}. Unpack it first."
        )
    if sum(entry.file_size for entry in entries) > size * _expansion(size):
        raise _too_tight(name)


def _expansion(size: int) -> float:
    return max(MOST_EXPANSION, ANY_ARCHIVE_BYTES / max(size, 1))


def _too_tight(name: str) -> InputError:
    return InputError(
        f"{name} unpacks to over {MOST_EXPANSION} times its size and {ANY_ARCHIVE_BYTES // 10**6} MB, "
        "which is the limit. If you trust it, unpack it yourself."
    )


def _hidden(name: str) -> bool:
    return PurePosixPath(name).name.startswith(".") or name.startswith("__MACOSX/")


def _open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str) -> IO[bytes]:
    if entry.flag_bits & 1:
        raise InputError(f"{name} is protected by a password. Unpack it first.")
    # zipfile inflates all that it has read at once, unless the method is deflate.
    if entry.compress_type == zipfile.ZIP_BZIP2:
        entry = copy.copy(entry)
        entry.compress_type, entry.file_size = zipfile.ZIP_STORED, entry.compress_size
        del entry.CRC
    file = archive.open(entry)
    return file if entry.compress_type in _USUAL_METHODS else io.BufferedReader(_Sips(file))


class _Sips(io.RawIOBase):
    """Reads a file a little at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        sip = self._file.read(min(len(buffer), 4096))
        buffer[: len(sip)] = sip
        return len(sip)

    def close(self) -> None:
        self._file.close()
        super().close()


@contextmanager
def naming_faults(name: str) -> Iterator[None]:
    """Turns what goes wrong in unpacking into a message about the file."""
    try:
        yield
    except _FAULTS as error:
        raise _damaged(name, error) from None
    except OSError as error:
        # bz2 reports damage as an OSError with no number, and zipfile seeks to wherever damage points.
        if error.errno in (None, errno.EINVAL):
            raise _damaged(name, error) from None
        raise InputError(f"{name} cannot be read: {error.strerror}.") from None


def _damaged(name: str, error: Exception) -> InputError:
    is_method = isinstance(error, NotImplementedError)
    cause = "its kind of packing is not supported" if is_method else "it is damaged or cut off"
    return InputError(f"{name} cannot be unpacked: {cause}. Copy or pack it again.")


def _member(path: Path, name: str, opener: Callable[[], IO[bytes]], size: int, most: float) -> Member:
    """`most` is what its `size` stored bytes may unpack to."""
    done = 0

    def stored(file: IO[bytes]) -> Iterator[bytes]:
        nonlocal done
        done = 0
        while piece := file.read(PIECE_BYTES):
            done += len(piece)
            yield piece

    def pieces() -> Iterator[bytes]:
        with naming_faults(name), opener() as file:
            unpacked = 0
            for piece in _unpacked(stored(file), name, MOST_LAYERS):
                unpacked += len(piece)
                # In step with the bytes read, so that the refusal comes early. A plain file may be growing.
                allowed = min(most, max(ANY_ARCHIVE_BYTES, most * done / max(size, 1)))
                if unpacked > max(done, allowed):
                    raise _too_tight(name)
                yield piece

    return Member(path, name, pieces, lambda: (min(done, size), size))


def _unpacked(pieces: Iterator[bytes], name: str, layers: int) -> Iterator[bytes]:
    first = next(pieces, b"")
    is_bzip2 = first.startswith(_BZIP2) and first[4:7] in (b"1AY", b"\x17rE")
    if not layers and (is_bzip2 or first.startswith(_GZIP)):
        raise InputError(
            f"{name} is packed more than {MOST_LAYERS} times over, which is the limit. Unpack it."
        )
    if first.startswith(_GZIP):
        gzip = partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP)
        yield from _unpacked(_inflated(first, pieces, gzip, name), name, layers - 1)
    elif is_bzip2:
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
        data = inflater.unused_data.lstrip(b"\0")
        if len(data) < _HEADER_BYTES:
            data = (data + next(pieces, b"")).lstrip(b"\0")
