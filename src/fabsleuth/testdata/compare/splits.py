"""Which groups a comparison is between, and what else differs between them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.testdata import groupings
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.compare.contrasts import Split
from fabsleuth.testdata.groupings import SCOPE_FIELDS, Keys
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.yields import yields

Shares = dict[object, float]
Labels = dict[str, str]

SETUP = ("revision", "program", "tester", "probe_card", "load_board", "handler", "facility", "mode")
# No real group has a name with a space at its end.
NAMED, REST = "named ", "rest "
# Sides with no more than this share of their parts in common on a factor cannot be told apart from it.
_MOST_OVERLAP = 0.15


def implied_grouping(scope: Scope) -> str:
    """What the scope names several of, else the finest thing that it names one of."""
    named = {by: len(getattr(scope, field)) for by, field in SCOPE_FIELDS.items()}
    several = [by for by, size in named.items() if size > 1]
    single = [by for by, size in named.items() if size == 1 and by != "product"]
    if not several + single:
        raise CannotAnswer(
            "Say what to compare: lots, wafers, sites, testers, cards, revisions, dates or yield."
        )
    return (several + single)[0]


def _key(by: str) -> str:
    if by == "wafer":
        return "coalesce(lot, '') || '/' || wafer_key"
    return f"CAST({groupings.expression(by)} AS VARCHAR)"


def by_grouping(cohort: Cohort, by: str) -> tuple[Split, Labels]:
    keys = Keys([by])
    rows = cohort.rows(f"""SELECT {_key(by)} AS name, {keys.select}, min(tested_at) AS tested_at
                           FROM cohort GROUP BY name, {keys.group}""")
    groupings.require_recorded(rows, [by])
    labels = {row["name"]: groupings.name(row, [by]) for row in groupings.in_order(rows, [by]) if row["name"]}
    return Split(by, _key(by)), labels


def against_rest(named: Cohort, by: str) -> tuple[Split, Labels]:
    """The groups of `named` as one, against all others."""
    own = by_grouping(named, by)[1]
    sql = f"CASE contains($named, {_key(by)}) WHEN true THEN '{NAMED}' WHEN false THEN '{REST}' END"
    others = "the rest" if by == "slot_parity" else f"the other {groupings.noun(by)}s"
    return Split(by, sql, {"named": list(own)}), {NAMED: wording.listing(own.values(), 3), REST: others}


def by_date(day: date) -> tuple[Split, Labels]:
    sql = f"CASE CAST(tested_at AS DATE) >= $day WHEN true THEN 'after' WHEN false THEN '{REST}' END"
    return Split("date", sql, {"day": day}), {"after": f"the time from {day} on", REST: "the time before"}


def by_yield(cohort: Cohort, below: float | None) -> tuple[Split, Labels]:
    """The lowest third of lots (or wafers) against the highest, or those under a yield against the others."""
    unit = "lot" if cohort.lots >= 4 or cohort.wafers < 2 else "wafer"
    column = "first_pass_yield_pct" if cohort.first_pass else "yield_pct"
    rows = [row for row in yields(cohort, [unit]) if row[unit] is not None and row[column] is not None]
    rows.sort(key=lambda row: row[column])
    third = max(1, len(rows) // 3)
    low = rows[:third] if below is None else [row for row in rows if row[column] < below]
    high = rows[-third:] if below is None else rows[len(low) :]
    if not low or not high or low[0][column] == high[-1][column]:
        raise CannotAnswer(
            f"The {unit}s of {cohort.subject} do not fall into a low-yield and a high-yield group."
        )
    keys = {label: key for key, label in by_grouping(cohort, unit)[1].items()}
    names = [[groupings.name(row, [unit]) for row in side] for side in (low, high)]
    sql = (
        f"CASE WHEN contains($lows, {_key(unit)}) THEN 'low' WHEN "
        f"contains($highs, {_key(unit)}) THEN '{REST}' END"
    )
    params = {"lows": [keys[name] for name in names[0]], "highs": [keys[name] for name in names[1]]}
    listed = wording.listing([name.removeprefix(f"{unit} ") for name in names[0]], 5)
    labels = {
        "low": f"the low-yield {unit}s ({listed})",
        REST: f"the {wording.count(len(high), f'high-yield {unit}')}",
    }
    return Split("yield", sql, params), labels


def across_stages(found: Sequence[Cohort]) -> list[Cohort]:
    """One cohort a product, with all its stages."""
    largest = {cohort.product: cohort for cohort in reversed(found)}
    return [
        replace(cohort, stage=None, subject=cohort.subject.rpartition(" at ")[0])
        for cohort in largest.values()
    ]


def other_differences(
    cohort: Cohort, side: str, columns: Sequence[str], params: Row
) -> dict[str, tuple[str, str]]:
    """The columns whose values on side 0 are hardly ever those on side 1, with each side's own values."""
    cells = cohort.rows(
        f"SELECT {side} AS side, {', '.join(columns)}, count(*) AS dies FROM counted GROUP BY ALL", **params
    )
    sides = [[cell for cell in cells if cell["side"] == index] for index in (0, 1)]
    totals = [sum(cell["dies"] for cell in own) for own in sides]
    found = {}
    for column in columns if all(totals) else ():
        first: Shares = {}
        second: Shares = {}
        for shares, own, total in zip((first, second), sides, totals, strict=True):
            for cell in own:
                shares[cell[column]] = shares.get(cell[column], 0) + cell["dies"] / total
        if sum(min(share, second.get(value, 0)) for value, share in first.items()) <= _MOST_OVERLAP:
            found[column] = (_own_values(first, second), _own_values(second, first))
    return found


def _own_values(shares: Shares, other: Shares) -> str:
    own = ("none" if value is None else str(value) for value in shares if shares[value] > other.get(value, 0))
    mostly = any(0 < shares[value] <= other.get(value, 0) for value in shares)
    return "mostly " * mostly + wording.listing(sorted(own), 3, "or")


def apart_in_time(cohort: Cohort, side: str, params: Row) -> bool:
    """Whether nearly all of one side was tested before nearly all of the other."""
    spans = cohort.rows(
        f"""SELECT quantile_disc(tested_at, 0.05) AS early, quantile_disc(tested_at, 0.95) AS late
            FROM (SELECT tested_at, {side} AS side FROM counted)
            WHERE side IS NOT NULL AND tested_at IS NOT NULL
            GROUP BY side ORDER BY early""",
        **params,
    )
    return len(spans) == 2 and bool(spans[0]["late"] < spans[1]["early"])
