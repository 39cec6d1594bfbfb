"""Job, lot and part numbers, however they are spelled."""

import re
import unicodedata

_RUN = re.compile(r"\d+|[^\W\d_]+")
_QUANTITY = re.compile(
    r"\d+(?:[.,/-]\d+)?-?"
    r"(?:[pnuμmkg]?(?:v|a|w|m|s|f|hz|ohms?|ω|pa|g)|c|k|x|h|hrs?|cyc\w*|st|nd|rd|th|ppm|mils?|pcs|pin|bit|lead)"
)
_DATE = re.compile(r"(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d")


def fold(text: str) -> str:
    """Text without the differences of letter case, width and dash."""
    if not text.isascii():
        text = re.sub("[‐‑–−]", "-", unicodedata.normalize("NFKC", text))
    return text.casefold()


def id_key(name: str) -> str:
    """One spelling for an id: "FA-2024_017" and "fa2024 017" give "fa-2024-017"."""
    return "-".join(_RUN.findall(fold(name)))


def is_identifier(token: str) -> bool:
    """Whether a folded token reads as a lot, part or job number, and not as a quantity or a date."""
    digits = sum(map(str.isdigit, token))
    if not digits or _QUANTITY.fullmatch(token) or _DATE.fullmatch(token):
        return False
    return len(token) >= 4 if any(map(str.isalpha, token)) else digits >= 5
