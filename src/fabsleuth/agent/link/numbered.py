"""Reads wafers, sites, bins, tests and pins by their numbers, and a die by its place or id."""

import re

from fabsleuth.agent.link.text import AFTER_LABEL, AND, CODE, READ, Reading

_NUMBER = r"w?\d{1,10}(?!\.\d|\s*%|\w)"
_LONGEST_RANGE = 100


def read_numbered(reading: Reading) -> None:
    _read_die(reading)
    labels = reading.words.labels
    for slot in ("wafers", "sites", "bin", "test"):
        label = f"(?:{labels[slot]}|w)" if slot == "wafers" else labels[slot]
        more = rf"(?:\s*-\s*|{AND}|\s+(?:through|thru)\s+|\s*(?:–|\.\.)\s*)(?:{label}{AFTER_LABEL})?{_NUMBER}"
        # "Bin 7 %" asks for the share of bin 7.
        first = rf"(?:{_NUMBER}|\d{{1,5}}(?= %))" if slot == "bin" else _NUMBER
        for found in reading.find(rf"({label}){AFTER_LABEL}{first}(?:{more})*"):
            _link_list(reading, slot, found)
    for found in reading.find(r"(?:t|#)(\d{2,10})"):
        if int(found[1]) in reading.names.test_numbers:
            _link_tests(reading, [int(found[1])], found)
    # The wafer of "A123-07" or "A123/7".
    if "lots" in reading.slots and (
        wafer := re.search(rf"(?<={READ})(?:[-/]| ?#)(\d\d?)(?![\w%]|\.\d)", reading.rest)
    ):
        reading.link("wafers", [str(int(wafer[1]))], wafer.span())
    pin = reading.first(rf"pin{AFTER_LABEL}(?<=\W)({CODE})") if "test" in reading.slots else None
    if pin and (not reading.is_ordinary(pin[1]) or pin[1].isupper()):
        reading.put("pin", pin[1])
        reading.take(pin.span(1))


def _read_die(reading: Reading) -> None:
    place = r"x\s*[=:]?\s*(-?\d+)\s*[,/;]?\s*(?:and\s+)?y\s*[=:]?\s*(-?\d+)"
    pair = r"(?:(?:die|at|x[,/]?\s?y|coordinates?|position)\s*=?\s*\(?|\()\s*(-?\d+)\s*[,/]\s*(-?\d+)"
    pattern = rf"(?i)(?<!\w)(?:die\s+(?:at\s+)?)?(?:{place}|{pair}(?![\d/]|\s?°?C\b)\s*\)?)"
    if found := re.search(pattern, reading.rest):
        x, y = (int(group) for group in found.groups() if group is not None)
        reading.slots |= {"x": x, "y": y}
        reading.take(found.span(), "die")


def read_chip_id(reading: Reading) -> None:
    """This comes before the names, because a chip id often holds its lot's."""
    label = reading.words.labels["chip_id"]
    if found := reading.first(rf"{label}{AFTER_LABEL}(?:is )?(?=[\w.-]*\d)({CODE})"):
        reading.link("chip_id", [found[1]], found.span())


def _link_list(reading: Reading, slot: str, found: re.Match[str]) -> None:
    numbers = _numbers(found[0], may_range=found[1].lower().endswith("s") and slot != "test")
    if slot == "test":
        _link_tests(reading, numbers, found)
    else:
        reading.link(slot, [str(n) if slot == "wafers" else n for n in numbers], found.span())


def _numbers(text: str, may_range: bool) -> list[int]:
    numbers: list[int] = []
    for found in re.finditer(r"(?i)([-–]\s*w?|\.\.\s*w?|(?:to|through|thru)\s+w?)?(\d+)", text):
        number = int(found[2])
        is_range = found[1] and numbers and (may_range or not found[1].lower().startswith("to"))
        if is_range and 0 < number - numbers[-1] < _LONGEST_RANGE:
            numbers += range(numbers[-1] + 1, number + 1)
        else:
            numbers.append(number)
    return numbers


def _link_tests(reading: Reading, numbers: list[int], found: re.Match[str]) -> None:
    """In "test 100 to 5 mA", the second number is no test."""
    known, span = reading.names.test_numbers, found.span()
    is_list = found[1].lower().endswith("s") or not reading.words.holds("limit", reading.question)
    if len(numbers) > 1 and not (is_list and (None in known or set(numbers) <= known.keys())):
        numbers, span = numbers[:1], (span[0], span[0] + len(re.findall(r"\D+\d+", found[0])[0]))
    # "IDDQ (test 1040)" is one test.
    if known.get(numbers[0], set()) & set(reading.named.get("test", [])):
        reading.take(span, "")
        return
    tests = [str(n) if n in known else ending_in(reading, "test", str(n)) or str(n) for n in numbers]
    reading.link("test", tests, span)


def ending_in(reading: Reading, slot: str, ending: str) -> str | None:
    """The one name that is some letters and then this: "tester 2" is T02, and "test house B" is OSAT-B."""
    start = r"\D*0*" if ending.isdigit() else r".*[\W_]"
    pattern = re.compile(start + re.escape(ending.lstrip("0") or "0"), re.IGNORECASE)
    fitting = [name for name in reading.names.of(slot) if pattern.fullmatch(name)]
    return fitting[0] if len(fitting) == 1 else None
