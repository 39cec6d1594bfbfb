"""The figures that a text states, and whether they agree with others.

It shares no code with `agent.verify`, so that it can catch what that lets through.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

from fabsleuth.core.wording import PREFIXES
from fabsleuth.evaluation.cases import Expected

_SPELT = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d{1,2}(?!\d))?"
_UNITS = r"V|A|s|Hz|[Oo]hms?|Ω|F|W|H|m"
_FIGURE = re.compile(
    rf"""(?P<name>\d{{4}}-\d\d(?:-\d\d)?(?:[T\ ]\d\d:\d\d(?::[\d.]+)?)?\b
      | (?m:^\ *\d{{1,2}}[.)]\ )
      | \b(?:bin|site|wafer|slot|step|page|slide|test)\ \#?\d+\b(?!\.\d|\ ?%)
      | \b[^\W\d]\w*(?:[-./]?\d\w*)+)
    | (?<![\w.])(?P<digits>-?{_DIGITS})
      (?:\ ?(?P<percent>%|per\ ?cent\b)|\ ?(?-i:(?P<prefix>[GMkmµunpf])?(?P<unit>{_UNITS}))\b
      |[x×Cσ]?(?!\w|\.\d))
    | \b(?P<spelt>{"|".join(_SPELT)})\b""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Stated:
    """A figure in base units. `slack` is half its last digit, and `digits` counts the significant ones."""

    text: str
    value: float
    slack: float
    digits: int
    unit: str = ""
    scale: float = 1.0


def stated(text: str) -> list[Stated]:
    """In order. The digits of a name, a date or a list's numbering are no figure."""
    found = []
    for match in _FIGURE.finditer(text.replace("−", "-").replace("μ", "µ")):
        if match["spelt"]:
            found.append(Stated(match[0], _SPELT.index(match[0].lower()), 0, 0))
        elif match["digits"]:
            written = match["digits"].lower().replace(",", "")
            mantissa, _, exponent = written.partition("e")
            scale = 10.0 ** PREFIXES[(match["prefix"] or "").replace("u", "µ")]
            last = 10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2]))
            digits = len(mantissa.replace(".", "").lstrip("-0"))
            unit = "%" if match["percent"] else match["unit"] or ""
            found.append(Stated(match[0], float(written) * scale, 0.5001 * last * scale, digits, unit, scale))
    return found


def agrees(figure: Stated, expected: Expected) -> bool:
    """Whether it is the expected value, rounded to two significant digits or more. 0.954 is 95.4 %."""
    if figure.unit and expected.unit and _unit(figure.unit) != _unit(expected.unit):
        return False
    if figure.unit == "%" and not expected.unit and float(expected.value).is_integer():
        return False
    scales = (1, 100) if expected.unit == "%" and not figure.unit else (1,)
    # One digit is enough where it is all that the product's own tenths of a percent hold, as in 0.4 %.
    precise = figure.digits > 1 or (figure.unit == "%" and figure.slack < 0.1)
    slack = figure.slack if precise else 0
    allowed = expected.tolerance + 1e-9 * abs(expected.value)
    return any(abs(figure.value * scale - expected.value) <= slack * scale + allowed for scale in scales)


def _unit(written: str) -> str:
    return re.sub("ohms?", "ω", written.casefold())


def unsupported(answer: str, seen: Iterable[str]) -> list[str]:
    """The answer's figures that are no rounding of a number in anything that was seen."""
    text = "\n".join(seen)
    numbers = {abs(figure.value) for figure in stated(text)}
    # A row that is printed as "95,120" or "(95, 120)" may be one number or two.
    for pattern in (_DIGITS, r"\d+(?:\.\d+)?"):
        numbers |= {float(digits.replace(",", "")) for digits in re.findall(pattern, text)}
    known = sorted(numbers)

    def is_known(value: float, slack: float) -> bool:
        at = bisect_left(known, value - slack)
        return at < len(known) and known[at] <= value + slack

    def is_supported(figure: Stated) -> bool:
        # A share is a fraction or a percentage, and a table may hold a figure with its prefix elsewhere.
        scales = {1.0, 1 / figure.scale, 0.01 if figure.unit == "%" else 1.0}
        scales |= {100.0} if not figure.unit and abs(figure.value) < 1 else set()
        return any(is_known(abs(figure.value) * scale, figure.slack * scale) for scale in scales)

    in_digits = (figure for figure in stated(answer) if figure.slack)
    return list(dict.fromkeys(figure.text for figure in in_digits if not is_supported(figure)))
