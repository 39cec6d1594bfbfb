"""Workbooks as grids of text."""

import io
import re
import zipfile
from collections.abc import Iterator

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, PasswordError

from fabsleuth.core.errors import InputError
from fabsleuth.core.table_formats import MAX_BYTES, Grid, cell_text, check_size, from_rows
from fabsleuth.core.unpack import PIECE_BYTES, check_office_file, naming_faults

# Of cells that hold something. One that is only formatted closes itself, and costs nothing.
_FAR_ROW = re.compile(rb' r="[A-Z]{1,3}(\d{4,10})"[^<>/]*>')
_FAR_COLUMN = re.compile(rb' r="([A-Z]{2,3})\d+"[^<>/]*>')
_SHARED = re.compile(rb't="s"[^>]*>\s*<(?:\w+:)?v>(\d{1,10})<')


def workbook_grids(data: bytes, name: str) -> Iterator[tuple[str, Grid]]:
    """A cell merged down several rows, as a lot over its wafers often is, counts in each of them."""
    knows_merges = b"opendocument" not in data[:100]
    characters = _checked_size(data, name) if data.startswith(b"PK") else len(data)
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            for title in book.sheet_names:
                sheet = book.get_sheet_by_name(title, load_merged_cells=knows_merges)
                last_row, last_column = sheet.end or (0, 0)
                check_size(last_row + 1, last_column + 1, name, characters)
                yield title, from_rows(_rows(sheet, knows_merges))
    except PasswordError:
        raise InputError(f"{name} is protected by a password. Save a copy without one.") from None
    except BaseException as error:
        # A panic in Rust comes as an exception that no module exports, and that is no `Exception`.
        if not isinstance(error, CalamineError | OSError) and type(error).__name__ != "PanicException":
            raise
        raise InputError(f"{name} cannot be read as a workbook: {error}") from None


def _rows(sheet: CalamineSheet, knows_merges: bool) -> list[list[str]]:
    rows = [
        [] if row.count("") == len(row) else [cell_text(cell) for cell in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, left), (bottom, _) in (knows_merges and sheet.merged_cell_ranges) or []:
        # A row that is otherwise empty is only the lower part of a tall row.
        for row in filter(any, rows[top + 1 : bottom + 1]):
            if left < len(rows[top]):
                row[left] = rows[top][left]
    return rows


def _checked_size(data: bytes, name: str) -> int:
    """The bytes that a zipped workbook unpacks to.

    Calamine makes every cell up to the farthest, and copies a shared text into each cell that uses it, before
    it can be asked how large a sheet is. So a few kilobytes could take all the memory there is.
    """
    with naming_faults(name), zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_office_file(archive, len(data), name)
        size = repeated = sum(entry.file_size for entry in archive.infolist())
        if size <= MAX_BYTES:
            texts = (piece for part in _parts(archive, "sharedstrings.xml") for piece in part)
            lengths = [len(text) for piece in texts for text in re.split(rb"<(?:\w+:)?si>", piece)[1:]]
            # Only long texts can add much to what the cells' own markup takes.
            is_wordy = max(lengths, default=0) > 500
            for part in _parts(archive, "worksheets/"):
                rows, columns = 0, 26
                for piece in part:
                    rows = max(rows, *map(int, set(_FAR_ROW.findall(piece))), 0)
                    columns = max(columns, *map(_column, set(_FAR_COLUMN.findall(piece))), 0)
                    used = map(int, _SHARED.findall(piece)) if is_wordy else ()
                    repeated += sum(lengths[index] for index in used if index < len(lengths))
                check_size(rows, columns, name, size)
    if repeated > MAX_BYTES:
        raise InputError(f"{name} unpacks to over the limit of {MAX_BYTES / 1e9} GB for a table. Split it.")
    return size


def _parts(archive: zipfile.ZipFile, kind: str) -> Iterator[Iterator[bytes]]:
    """The XML parts of a kind, each in pieces that end with a whole row or text."""

    def pieces(name: str) -> Iterator[bytes]:
        with archive.open(name) as file:
            rest = b""
            while piece := file.read(max(PIECE_BYTES, len(rest))):
                rest += piece
                cut = max(rest.rfind(b"</row>"), rest.rfind(b"</si>"), 0)
                yield rest[:cut]
                rest = rest[cut:]
            yield rest

    return (pieces(name) for name in archive.namelist() if kind in name.lower() and name.endswith(".xml"))


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
