"""One spelling for the names that testers and people write in several ways."""

import re
from collections import Counter
from collections.abc import Collection

_WAFER_NUMBER = re.compile(r"(?:WAFER|WFR|WF|W|SLOT)?[\s_#.-]*0*(\d+)(?:\.0+)?")
_NUMBER_IN_SCRIBE = re.compile(r"[-_. W](\d\d?)(?:-?[A-H][0-7])?$")
_TEMPERATURE = re.compile(r"([+-]?\d+(?:[.,]\d*)?)\s*(?:°|º|DEG(?:REES?)?\.?)?\s*([CFK]?)")


def lot_key(lot: str) -> str:
    return lot.strip().upper()


def wafer_key(text: str, lot: str | None = None) -> str:
    """ "03", "3", "W03" and "LOT-W03" all give "3". Any other id, such as a scribe, stays whole."""
    name = str(text).strip().upper()
    prefix = lot_key(lot or "")
    # A split lot such as A123.1 keeps the wafers A123-01, A123-02, ... of its parent.
    for start in (prefix, prefix.partition(".")[0]):
        if start and name.startswith(start):
            rest = name[len(start) :]
            # In lot 1, wafer 12 is not wafer 2.
            if rest.isdigit() and start.isdigit() and len(name) <= 3:
                continue
            if match := _WAFER_NUMBER.fullmatch(rest.lstrip(" _-./:#")):
                return match[1]
    match = _WAFER_NUMBER.fullmatch(name)
    return match[1] if match else name


def wafer_number(key: str) -> str:
    """ "Q4RA40-18" and, with its two check characters, "Q4RA40-18C5" give "18". Other keys stay whole."""
    match = _NUMBER_IN_SCRIBE.search(key)
    return str(int(match[1])) if match else key


def same_wafers(keys: Collection[str], others: Collection[str]) -> dict[str, str]:
    """For two lists of one lot's wafers: which of `others` each key is, where one is a scribe id and the
    other its number. Two scribes that end in one number, as in a merged lot, match nothing.
    """
    ours, theirs = (Counter(map(wafer_number, set(names))) for names in (keys, others))
    other_of = {wafer_number(other): other for other in others}
    return {
        key: other_of[number]
        for key in keys
        if ours[number := wafer_number(key)] == theirs[number] == 1 and number in (key, other_of[number])
    }


def celsius(text: str | float | None) -> float | None:
    """ "25", "25.0C", "+25 °C" and "77F" all give 25. A word such as "HOT" gives None."""
    match = _TEMPERATURE.fullmatch(str(text).strip().upper())
    if not match:
        return None
    degrees = float(match[1].replace(",", "."))
    return round({"F": (degrees - 32) / 1.8, "K": degrees - 273.15}.get(match[2], degrees), 1) + 0.0


def stage_name(on_wafer: bool, test_code: str | None, temperature: str | float | None) -> str:
    """ "sort" or "final", then the test code and temperature if there are any: "sort CP2 125C"."""
    kind = "sort" if on_wafer else "final"
    code = (test_code or "").strip().upper()
    degrees = celsius(temperature)
    condition = str(temperature or "").strip().upper() if degrees is None else f"{degrees:g}C"
    return " ".join(word for word in (kind, code, condition) if word and word != kind.upper())
