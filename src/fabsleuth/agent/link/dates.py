"""Reads a question's time window."""

import calendar
import re
from datetime import date, timedelta

from fabsleuth.agent.link.text import COUNT, Reading, count_of

_MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august", "september"]
_MONTHS += ["october", "november", "december"]
_MONTH = "|".join([*_MONTHS, "sept", *(name[:3] for name in _MONTHS)])
_DAY = r"(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?"
_YEAR = r"(?:19|20)\d\d"
_DATE = "|".join(
    [
        rf"{_YEAR}[-/]\d\d?(?:[-/]\d\d?)?",
        rf"\d\d?[./]\d\d?[./]{_YEAR}",
        rf"(?:the )?{_DAY}(?: of|\.)?[ -](?:{_MONTH})(?:,?[ -]{_YEAR})?",
        rf"(?:{_MONTH})\.?(?: {_DAY}(?![\d%]))?(?:,? {_YEAR})?",
        rf"{_YEAR}[ -]?q[1-4]",
        rf"(?:h[12]|(?:the )?(?:first|second) half of) {_YEAR}",
        rf"(?:q[1-4]|(?:ww ?|work ?week |week )\d\d?)(?: (?:of )?{_YEAR})?",
        rf"{_YEAR}(?! ?(?:h|hrs?|hours|cycles|v|ppm|dies|parts|units)\b|[.,]\d)",
    ]
)
_AROUND = r"before (?:and|vs\.?|versus) after|before/after"
_STARTS = ("since", "starting from", "starting in", "starting", "between", "on or after")
_ENDS = ("until", "till", "up to", "through", "thru", "up to and including", "on or before")
_BEFORE = ("before", "prior to", "earlier than", "ahead of", "older than")
_AFTER = ("after", "later than", "newer than", "following")
# Only after these is "may" a month, or 2000 a year.
_SURE_LEADS = ("in", "since", "during", "from", "until", *_BEFORE, *_AFTER, "for", "of", "throughout", "year")
_LEAD = "|".join(
    [_AROUND, *_STARTS, *_ENDS, *_SURE_LEADS, "and", "to", "on", r"vs\.?", "versus", "with", "over"]
)
_PART = r"(?:early|late|mid|(?:\w+ (?:half|weeks?|days)|end|start|beginning|middle) of|h[12])[ -]"
_OF_JOBS = r"(?:jobs|cases|analyses|returns|fas|rmas)(?: [a-z]+)? "
_DAYS = {"day": 1, "week": 7, "month": 30.44, "quarter": 91.3, "year": 365.25}
Period = tuple[date, date]


def read_dates(reading: Reading, today: date) -> None:
    newest = reading.names.last_tested or today
    _read_relative(reading, today, newest)
    for found in reading.find(rf"(?:(?P<lead>{_LEAD}) )?(?P<date>{_DATE})"):
        lead, text = (found["lead"] or "").lower(), found["date"].lower()
        is_doubtful = text in ("may", "mar", "dec") or text.isdigit()
        lead = "in" if lead == "over" and text.isdigit() and "test" not in reading.slots else lead
        is_doubtful &= not (
            text.isdigit() and int(text) <= today.year and reading.before(found.start(), _OF_JOBS)
        )
        if is_doubtful and lead not in _SURE_LEADS and not (lead and "since" in reading.slots):
            continue
        lead = "since" if reading.after(found.end(), r" (?:onwards?|and later|or later|to date)") else lead
        if part := reading.before(found.start("date"), _PART):
            reading.unread.append(part[0] + found["date"])
        reading.take(found.span("date"), "date")
        try:
            _bound(reading, lead, *_period(text, newest))
        except ValueError as problem:
            message = f'"{found["date"]}" is not a clear date: {problem}. Write it as 2026-03-14.'
            reading.unknown["since"] = message


def _bound(reading: Reading, lead: str, first: date, last: date) -> None:
    """Set the window by a period and the word before it. A comparison divides at `split_date`."""
    slots = reading.slots
    slots.setdefault("split_date", first)
    if re.fullmatch(_AROUND, lead):
        return
    if lead in _STARTS or (lead == "from" and first == last):
        slots["since"] = first
    elif lead in _AFTER:
        slots["since"] = last + timedelta(1)
    elif lead in _BEFORE:
        slots["until"] = first - timedelta(1)
    elif lead in _ENDS:
        slots["until"] = last
    elif "since" in slots:
        reading.hints["two_periods"] = True
        gap = max(first - slots.get("until", first), slots["since"] - last)
        if gap > timedelta(1) and "until" in slots:
            # One window cannot hold May and July without June.
            reading.unread.append("two periods with time between them")
        slots["split_date"] = max(first, slots["since"])
        slots |= {"since": min(first, slots["since"]), "until": max(last, slots.get("until", last))}
    else:
        slots |= {"since": first, "until": last}


def _read_relative(reading: Reading, today: date, newest: date) -> None:
    which = r"(?P<which>last|past|previous|this|current)"
    span = rf"{which}\s+(?:(?P<count>{COUNT})\s+)?(?P<unit>{'|'.join(_DAYS)})s?"
    periods = []
    for found in reading.find(rf"{span}|today|yesterday|ytd|year to date"):
        if (found[0].lower().endswith("s") and not found["count"]) or reading.is_aside(
            found.start(), r"(?:I|My)\b"
        ):
            continue
        period = _relative(found, today)
        if period[0] > newest:
            period = _relative(found, newest)
            reading.notes.append(f'No test data is that recent, so "{found[0]}" counts back from {newest}.')
        periods.append((period[0], today) if reading.before(found.start(), "since ") else period)
        reading.take(found.span(), "date")
    if len(periods) > 1:
        reading.hints["two_periods"] = True
    if periods:
        starts = [first for first, _ in periods]
        reading.slots |= {
            "since": min(starts),
            "until": max(last for _, last in periods),
            "split_date": max(starts),
        }


def _relative(found: re.Match[str], today: date) -> Period:
    if not found["unit"]:
        day = today - timedelta(found[0].lower() == "yesterday")
        return (day, day) if found[0].lower().endswith("day") else (today.replace(month=1, day=1), today)
    unit, which = found["unit"].lower(), found["which"].lower()
    if found["count"] or which == "past" or re.search(r"(?i)\bthe $", found.string[: found.start()]):
        days = min(round(count_of(found["count"] or "1") * _DAYS[unit]), today.toordinal() - 1)
        return today - timedelta(days - 1), today
    if which in ("this", "current"):
        return _start(unit, today), today
    end = _start(unit, today) - timedelta(1)
    return _start(unit, end), end


def _start(unit: str, day: date) -> date:
    if unit in ("day", "week"):
        return day - timedelta(day.weekday() if unit == "week" else 0)
    months = {"month": 1, "quarter": 3, "year": 12}[unit]
    return day.replace(month=(day.month - 1) // months * months + 1, day=1)


def _period(text: str, newest: date) -> Period:
    """A date without a year is the latest one that is not after the newest data."""
    if year := re.search(_YEAR, text):
        return _in_year(text.replace(year[0], " "), int(year[0]), year_first=year.start() == 0)
    period = _in_year(text, newest.year)
    return period if period[0] <= newest else _in_year(text, newest.year - 1)


def _in_year(text: str, year: int, year_first: bool = False) -> Period:
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    if re.search(r"\bh[12]|half", text):
        first = 7 if re.search("h2|second", text) else 1
        return date(year, first, 1), _month(year, first + 5)[1]
    if "q" in text:
        return date(year, 3 * numbers[0] - 2, 1), _month(year, 3 * numbers[0])[1]
    if text.startswith("w"):
        return date.fromisocalendar(year, numbers[0], 1), date.fromisocalendar(year, numbers[0], 7)
    if named := re.search(_MONTH, text):
        numbers.insert(0, [name[:3] for name in _MONTHS].index(named[0][:3]) + 1)
    elif len(numbers) == 2 and not year_first:
        if "/" in text and max(numbers) <= 12 and numbers[0] != numbers[1]:
            raise ValueError("either number could be the month")
        numbers = numbers if numbers[1] > 12 else numbers[::-1]
    if len(numbers) == 2:
        return date(year, *numbers), date(year, *numbers)
    return _month(year, numbers[0]) if numbers else (date(year, 1, 1), date(year, 12, 31))


def _month(year: int, month: int) -> Period:
    return date(year, month, 1), date(year, month, calendar.monthrange(year, month)[1])
