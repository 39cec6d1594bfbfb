"""Prefixed units, such as mA, as a factor and a base unit."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

_BASES = {"v": "V", "a": "A", "s": "s", "sec": "s", "hz": "Hz", "f": "F", "h": "H", "w": "W"}
_BASES |= dict.fromkeys(["ohm", "ohms", "ω"], "ohm")
# Case is kept only for m, and "μ" is what casefold makes of the micro sign.
_POWERS = {"g": 9, "meg": 6, "k": 3, "": 0, "m": -3, "u": -6, "μ": -6, "n": -9, "p": -12, "f": -15}
_PREFIXED = re.compile(f"({'|'.join(_POWERS)})({'|'.join(_BASES)})")
_OTHERS = re.compile(
    r"%|°.?|deg ?[cf]?|[ck]|db[a-z]*|lsbs?|pp[mb]|[nuμmc]?m[2²]?|å|[kmg]?pa|m?torr|sccm|rpm"
    r"|codes?|counts?|bits?"
    r"|[a-zμω]+[·.-](?:[uμc]?m|sq)[2²]?"
)


@lru_cache(maxsize=4096)
def base_unit(unit: str | None) -> tuple[int, str | None]:
    """ "mA" → (-3, "A"): the power of ten and the base unit. Any other unit stays as written.

    In a test lab "MV" and "MA" can only be milli, and "mhz" only mega. "MOHM" can be either, so it stays.
    """
    match = _PREFIXED.fullmatch(unit.casefold()) if unit else None
    if not unit or not match or unit in ("Pa", "pH", "MOHM", "MOHMS"):
        return 0, unit or None
    prefix, base = match[1], _BASES[match[2]]
    mega = prefix == "m" and (base == "Hz" or (base == "ohm" and unit[0] == "M"))
    return 6 if mega else _POWERS[prefix], base


def is_unit(text: str) -> bool:
    """Whether bracketed text is a unit, as in "Rs (ohm/sq)", or part of a name, as in "Idd (standby)"."""
    first = text.casefold().partition("/")[0].strip()
    return bool(_PREFIXED.fullmatch(first) or _OTHERS.fullmatch(first))


def scaled(values: Any, power: Any) -> Any:
    """`values` × 10 ** `power`. Dividing by 1000 rounds once, where multiplying by 0.001 rounds twice."""
    return values * 10.0 ** np.maximum(power, 0) / 10.0 ** np.maximum(-power, 0)
