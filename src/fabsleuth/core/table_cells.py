"""Numbers and times, as people and spreadsheets spell them in cells."""

import re
import warnings
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser as date_parser

NO_TEXT = pa.scalar(None, pa.string())
_MISSING = pa.array(
    [
        *("n/a", "n.a.", "na", "nan", "nat", "null", "none", "nil", "-", "--", "---", "–", "—", ".", "?"),
        *("\\n", "<na>", "#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!"),
    ]
)

# Whole numbers may be grouped in threes, or the Indian way.
_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d{{2,3}})*{0}\d{{3}}"
_NUMBER = r"^[+-]?(?:(?:\d+|" + _GROUPED + r")(?:{1}\d*)?|{1}\d+)(?:[eE][+-]?\d+)?$"
_WITH_MARK = {".": _NUMBER.format(",", r"\."), ",": _NUMBER.format(r"\.", ",")}

_NUMERIC_DATE = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(?:\d{4}|\d{2})(?!\d)")
_SMALL_IN_EXPONENT = r"\d(?:\.\d+)?E\+0[0-3]"
_NARROW = {0xA0: 0x20} | {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_EXCEL_EPOCH = datetime(1899, 12, 30)


class BadCell(Exception):
    """The cell at `index` cannot be read. `problem` completes a sentence about it."""

    def __init__(self, index: int, problem: str) -> None:
        self.index, self.problem = index, problem


def without_missing(cells: pa.Array) -> pa.Array:
    """Nulls in place of "n/a" and its like."""
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), _MISSING), NO_TEXT, cells)


def parse_ids(cells: pa.Array) -> pa.Array:
    """Names without what a spreadsheet adds to them."""
    cells = _narrow(cells)
    if pc.any(pc.match_substring_regex(cells, f"^{_SMALL_IN_EXPONENT}$")).as_py():
        texts = cells.to_pylist()
        cells = pa.array([f"{float(t):g}" if re.fullmatch(_SMALL_IN_EXPONENT, t) else t for t in texts])
    plain = pc.replace_substring_regex(cells, r"""^(?:(-?\d+)[.,]0+|'(\d+)|="(.*)")$""", r"\1\2\3")
    return without_missing(plain)


def _narrow(cells: pa.Array) -> pa.Array:
    """With ASCII for the full-width forms that East Asian keyboards type, and for no-break spaces."""
    if not pc.any(pc.match_substring_regex(cells, r"[\x{a0}\x{ff01}-\x{ff5e}]")).as_py():
        return cells
    return pa.array([text and text.translate(_NARROW) for text in cells.to_pylist()], pa.string())


def decimal_mark(cells: pa.Array) -> str | None:
    """The mark that most of the telling cells have: "1,5" tells, "1,234" does not."""
    return _mark(*_readable(_plain_signs(cells)))


def parse_numbers(cells: pa.Array, table_mark: Callable[[], str | None]) -> pa.Array:
    """The cells as float64. `table_mark` is asked only when the column itself leaves the mark open."""
    try:
        values = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        pass
    else:
        if table_mark() != "," or decimal_mark(cells) == ".":
            return values

    cells = _plain_signs(without_missing(_narrow(cells)))
    by_point, by_comma = _readable(cells)
    unbounded = pc.match_substring_regex(cells, r"^[+-]?(inf|infinity|nan)$", ignore_case=True)
    if (bad := pc.index(pc.or_(pc.or_(by_point, by_comma), unbounded), False).as_py()) >= 0:
        raise BadCell(bad, "is not a number")
    mark = _mark(by_point, by_comma) or table_mark()
    if mark is None and (open_to_both := pc.index(pc.match_substring(cells, ","), True).as_py()) >= 0:
        raise BadCell(
            open_to_both,
            'may have a decimal comma or a thousands separator. Set decimal_mark = "," or "." under '
            "[columns] in fabsleuth.toml",
        )
    with_comma = by_comma if mark == "," else pc.and_not(by_comma, by_point)
    swapped = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    return pc.if_else(with_comma, swapped, pc.replace_substring(cells, ",", "")).cast(pa.float64())


def _plain_signs(cells: pa.Array) -> pa.Array:
    """Without the typographer's minus, the accountant's brackets, and spaces between thousands."""
    if not pc.any(pc.match_substring_regex(cells, r"[^\d.,eE+-]|-$")).as_py():
        return cells
    for pattern, replacement in [
        (r"[−–]", "-"),
        (r"^'", ""),
        (r"[ '’\x{a0}\x{2009}\x{202f}](\d{3})", r"\1"),
        (r"^\(([\d.,]+)\)$", r"-\1"),
        (r"^([\d.,]+)-$", r"-\1"),
    ]:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _readable(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    return pc.match_substring_regex(cells, _WITH_MARK["."]), pc.match_substring_regex(cells, _WITH_MARK[","])


def _mark(by_point: pa.Array, by_comma: pa.Array) -> str | None:
    points = pc.and_not(by_point, by_comma).true_count
    commas = pc.and_not(by_comma, by_point).true_count
    return None if points == commas == 0 else "," if commas > points else "."


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """What the first telling date says: 13/02/2024 and 01.02.2024 tell, 01/02/2024 does not."""
    dotted = None
    for text in texts:
        if match := _NUMERIC_DATE.match(text):
            first, second = int(match[1]), int(match[3])
            if (first > 12) != (second > 12):
                return first > 12
            dotted = dotted or match[2] == "." or None
    return dotted


def parse_times(cells: pa.Array, table_day_first: Callable[[], bool | None]) -> pa.Array:
    """The cells as timestamps. Those with a zone become UTC; the others stay as written."""
    cells = without_missing(cells)
    try:
        return cells.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        pass
    coded = cells.dictionary_encode()
    texts = coded.dictionary.to_pylist()
    day_first = day_comes_first(texts)
    if day_first is None:
        day_first = table_day_first()
    times = []
    with warnings.catch_warnings(action="ignore", category=date_parser.UnknownTimezoneWarning):
        for text in texts:
            try:
                times.append(_time(text, day_first))
            except BadCell as error:
                raise BadCell(pc.index(cells, text).as_py(), error.problem) from None
    return pa.array(times, pa.timestamp("us")).take(coded.indices)


def _time(text: str, day_first: bool | None) -> datetime:
    if re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text):
        return _EXCEL_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    if re.fullmatch(r"\d{9}|1\d{9}|1\d{12}", text):
        return datetime(1970, 1, 1) + timedelta(seconds=int(text[:10]))
    text = re.sub(r"^(\d{4})[年년] ?(\d+)[月월] ?(\d+)[日일]", r"\1-\2-\3 ", text)
    numeric = _NUMERIC_DATE.match(text)
    if numeric and day_first is None and int(numeric[1]) != int(numeric[3]):
        raise BadCell(
            0,
            "may have the day or the month first, and no other date settles it. Set day_first = true or "
            "false under [columns] in fabsleuth.toml",
        )
    try:
        # A part of the date that is missing would be filled in from the default.
        time, again = (
            date_parser.parse(text, default=default, dayfirst=bool(numeric and day_first))
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except (ValueError, OverflowError):
        raise BadCell(0, "is not a date") from None
    if time != again:
        raise BadCell(0, "is not a whole date")
    if numeric and time.day != int(numeric[1 if day_first else 3]):
        raise BadCell(0, "has its day and month in another order than the other dates")
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
