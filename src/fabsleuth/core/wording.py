"""Numbers and lists as findings and errors write them."""

import math
import re
from collections.abc import Iterable, Sequence

PREFIXES = {"T": 12, "G": 9, "M": 6, "k": 3, "": 0, "m": -3, "µ": -6, "n": -9, "p": -12, "f": -15}
_SCALED_UNITS = {"v", "a", "s", "hz", "ohm", "ohms", "ω", "f", "h", "w"}
QUOTATION = re.compile(r"“[^“”\n]*”")
_CONTROLS = r"\x00-\x1f\x7f-\x9f"
_STATEMENT = re.compile(
    rf"(?:(?<=\S)\s+\S+){{4}}|[.!?]\s|[。“”{_CONTROLS}]|\d\s*%|\[E\d|[\W_](?:yield|ship|scrap|releas)|\b(?:ship|scrap)[\W_]",
    re.IGNORECASE,
)


def percent(value: float) -> str:
    """95.4 → "95.4 %". Decimals are added where one would round to 0 or 100."""
    decimals = 1
    while decimals < 6 and round(value, decimals) in (0, 100) and value not in (0, 100):
        decimals += 1
    return f"{value:.{decimals}f} %"


def count(number: int, noun: str, plural: str = "") -> str:
    """(1456, "die") → "1,456 dies"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def quantity(value: float, unit: str | None = None) -> str:
    """(0.00123, "A") → "1.23 mA". Only electrical base units take a prefix."""
    prefix = ""
    if unit and unit.lower() in _SCALED_UNITS and value and math.isfinite(value):
        power = min(12, max(-15, 3 * math.floor(math.log10(abs(value)) / 3)))
        prefix = next(name for name, exponent in PREFIXES.items() if exponent == power)
        value /= 10.0**power
    return f"{value:.4g} {prefix}{unit or ''}".rstrip()


def listing(items: Iterable[object], most: int = 8, joiner: str = "and") -> str:
    """ "a, b and c", or "a, b and 7 more" past `most` items."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return f"{', '.join(words[:-1])} {joiner} {words[-1]}" if len(words) > 1 else "".join(words)


def quoted(text: str) -> str:
    """Words that are not the product's own. An answer never splits a quotation, or takes one for a result."""
    line = " ".join(re.sub(f"[{_CONTROLS}]", " ", text).split())
    return "“" + re.sub(r"\[(E\d+)\]", r"\1", re.sub("[“”]", '"', line)) + "”"


def reads_as_statement(name: str) -> bool:
    """Whether a name or a field, which anyone can write, could pass for a part of the sentence around it."""
    return bool(_STATEMENT.search(name))


def as_name(name: str) -> str:
    return quoted(name) if reads_as_statement(name) else name


def nearest(name: str, known: Sequence[str], most: int = 3) -> list[str]:
    """The known names most like `name`, in any letter case."""
    from rapidfuzz import fuzz, process

    matches = process.extract(name, known, scorer=fuzz.ratio, processor=str.casefold, limit=most)
    # Among serial names, two swapped digits score no better than dozens of others.
    key = name.casefold()
    swaps = {key[:at] + key[at + 1] + key[at] + key[at + 2 :] for at in range(min(len(key) - 1, 64))}
    swapped = [other for other in known if len(other) == len(name) and other.casefold() in swaps]
    return list(dict.fromkeys([*swapped, *(match for match, _, _ in matches)]))[:most]


def unknown(noun: str, name: str, known: Sequence[str]) -> str:
    """The message for a name that does not exist, with the nearest that do."""
    close = nearest(name, known)
    hint = f"Nearest: {', '.join(map(as_name, close))}." if close else f"No {noun} is known here."
    return f"There is no {noun} {as_name(name)}. {hint}"
