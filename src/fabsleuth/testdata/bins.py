"""What fails: dies by bin, and by the tests that they fail."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Row
from fabsleuth.testdata.cohorts import Cohort
from fabsleuth.testdata.groupings import Keys, in_order
from fabsleuth.testdata.selection import FAILING_PARTS

BinKind = Literal["hard", "soft"]

# A gap under this share of the widest is not worth naming.
_LEAST_GAP = 0.05


def bin_label(row: Row, kind: BinKind = "hard") -> str:
    """ "bin 7 (LEAKAGE)", from a row's `bin` and `bin_name`."""
    if row["bin"] is None:
        return "no bin"
    name = f" ({row['bin_name']})" if row.get("bin_name") not in (None, "", str(row["bin"])) else ""
    return f"{'soft ' if kind == 'soft' else ''}bin {row['bin']}{name}"


def test_label(row: Row) -> str:
    """ "IDDQ (test 1200)", from a row's `test`, `number` and any `pin`."""
    number = f"test {row['number']}"
    name = number if row["test"] in (None, str(row["number"])) else row["test"]
    name += "" if name == number or row["number"] is None else f" ({number})"
    return f"{name} on pin {row['pin']}" if row.get("pin") not in (None, "") else name


TEST_COLUMNS = "coalesce(nullif(t.name, ''), CAST(t.number AS VARCHAR)) AS test, t.number"


def bin_counts(cohort: Cohort, kind: BinKind) -> list[Row]:
    """Every bin's dies, and how many of them failed, the greatest loss first."""
    return cohort.rows(f"""
        SELECT {kind}_bin AS bin, max({kind}_bin_name) AS bin_name, count(*) AS dies,
               count(*) FILTER (WHERE NOT passed) AS failed
        FROM counted GROUP BY 1 ORDER BY failed DESC, dies DESC, bin
    """)


def find_bin(cohort: Cohort, number: int, kind: BinKind | None) -> tuple[Row, BinKind]:
    """The bin of this number: a hard one unless only a soft one has it, or `kind` says which."""
    kinds: tuple[BinKind, ...] = (kind,) if kind else ("hard", "soft")
    known: list[int] = []
    for option in kinds:
        rows = cohort.rows(f"""
            SELECT {option}_bin AS bin, max({option}_bin_name) AS bin_name, bool_and(passed) AS good
            FROM cohort WHERE {option}_bin IS NOT NULL GROUP BY 1 ORDER BY 1
        """)
        if found := [row for row in rows if row["bin"] == number]:
            return found[0], option
        known = known or [row["bin"] for row in rows]
    others = f"Its {kinds[0]} bins are {wording.listing(known, 20)}." if known else "It has no bins."
    raise CannotAnswer(
        f"No {cohort.noun} of {cohort.subject} is in {kind or ''} bin {number}. {others}".replace("  ", " ")
    )


def bin_rates(cohort: Cohort, kind: BinKind, by: Sequence[str]) -> list[Row]:
    """For each group in order: its `dies`, and in `bins` the dies in each failing bin."""
    keys = Keys(by)
    cells = cohort.rows(
        f"""SELECT {keys.select}, {"wafer_key" if "wafer" in by else "NULL"} AS wafer_key,
                   min(tested_at) AS tested_at, CASE WHEN NOT passed THEN {kind}_bin END AS bin,
                   count(*) AS dies
            FROM counted GROUP BY {keys.group}, bin"""
    )
    merged: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for cell in cells:
        merged[keys.of(cell | {"wafer": cell["wafer_key"]})].append(cell)
    groups = [
        {column: members[0][column] for column in keys.columns}
        | {
            "tested_at": min((cell["tested_at"] for cell in members if cell["tested_at"]), default=None),
            "dies": sum(cell["dies"] for cell in members),
            "bins": {cell["bin"]: cell["dies"] for cell in members if cell["bin"] is not None},
        }
        for members in merged.values()
    ]
    return in_order(groups, by)


def one_bin_rates(cohort: Cohort, kind: BinKind, by: Sequence[str], number: int) -> list[Row]:
    """For each group in order, the `dies` in one bin out of those `tested`."""
    keys = Keys(by)
    rows = cohort.rows(
        f"""SELECT {keys.select}, min(tested_at) AS tested_at,
                   count(*) FILTER (WHERE {kind}_bin = $bin) AS dies,
                   count(*) AS tested FROM counted GROUP BY {keys.group}""",
        bin=number,
    )
    return in_order(
        (row | {"bin": number, "rate_pct": 100 * row["dies"] / row["tested"]} for row in rows), by
    )


def bin_gaps(cohort: Cohort, kind: BinKind, side: str, **params: Any) -> list[Row]:
    """Each failing bin's `rates` on sides 0 and 1, as the SQL `side` assigns parts, the widest gap first."""
    hits = f"SELECT side, {kind}_bin AS bin, max({kind}_bin_name) OVER (PARTITION BY {kind}_bin) AS bin_name"
    return _gaps(
        cohort,
        side,
        f"{hits} FROM sided WHERE NOT passed AND {kind}_bin IS NOT NULL",
        "bin, bin_name",
        params,
    )


def test_gaps(cohort: Cohort, side: str, **params: Any) -> list[Row]:
    """The same for each test's rate of rejecting parts."""
    hits = f"""SELECT DISTINCT side, part_id, test_id, {TEST_COLUMNS}
               FROM failures JOIN sided USING (part_id) JOIN tests t USING (test_id) WHERE NOT passed"""
    return _gaps(cohort, side, hits, "test, number", params)


def _gaps(cohort: Cohort, side: str, hits: str, names: str, params: Row) -> list[Row]:
    rates = ", ".join(
        f"100.0 * count(*) FILTER (WHERE side = {n}) / (SELECT "
        f"nullif(count(*), 0) FROM sided WHERE side = {n})"
        for n in (0, 1)
    )
    rows = cohort.rows(
        f"""WITH sided AS NOT MATERIALIZED (SELECT *, {side} AS side FROM counted)
            SELECT {names}, [{rates}] AS rates FROM ({hits}) GROUP BY {names} ORDER BY {names}""",
        **params,
    )
    differing = [row for row in rows if None not in row["rates"] and row["rates"][0] != row["rates"][1]]
    gaps = sorted(
        ((abs(row["rates"][0] - row["rates"][1]), row) for row in differing), key=lambda gap: -gap[0]
    )
    return [row for gap, row in gaps if gap >= _LEAST_GAP * gaps[0][0]]


def failing_tests_by(cohort: Cohort, kind: BinKind, only: int | None, by: str) -> list[Row]:
    """For each group in order: the dies `tested`, and in `tests` those that fail each test, most first."""
    keys = Keys([by])
    key = "wafer_key" if by == "wafer" else "NULL"
    cells = replace(cohort, table=FAILING_PARTS).rows(
        f"""WITH fails AS (
                SELECT *, unnest(failed_tests) AS test_id
                FROM counted {"" if only is None else f"WHERE {kind}_bin = $bin"}
            )
            SELECT {keys.select}, {key} AS wafer_key, test_id, count(*) AS dies
            FROM fails GROUP BY {keys.group}, test_id ORDER BY dies DESC, test_id""",
        bin=only,
    )
    tests: dict[tuple[Any, ...], dict[int, int]] = defaultdict(dict)
    for cell in cells:
        tests[keys.of(cell | {"wafer": cell["wafer_key"]})][cell["test_id"]] = cell["dies"]
    groups = cohort.rows(
        f"""SELECT {keys.select}, {key} AS wafer_key, min(tested_at) AS tested_at, count(*) AS tested
            FROM counted GROUP BY {keys.group}"""
    )
    return in_order(
        (group | {"tests": tests[keys.of(group | {"wafer": group["wafer_key"]})]} for group in groups), [by]
    )


def failing_tests(cohort: Cohort, kind: BinKind = "hard", only: int | None = None) -> list[Row]:
    """The dies that fail each test, most first, in all bins or in one.

    `only_fail` counts the dies that fail no other test, `binned_good` those that were still binned good, and
    `explained` (the same in every row) the rejected dies with any failing test in the datalog.
    """
    return replace(cohort, table=FAILING_PARTS).rows(
        f"""WITH failing AS (
                SELECT failed_tests, passed AS good, {kind}_bin AS bin
                FROM counted {"" if only is None else f"WHERE {kind}_bin = $bin"}
            ),
            fails AS (
                SELECT unnest(failed_tests) AS test_id, len(failed_tests) AS tests_failed, good, bin
                FROM failing
            )
            SELECT t.test_id, {TEST_COLUMNS}, count(*) AS dies,
                   count(*) FILTER (WHERE tests_failed = 1) AS only_fail,
                   count(*) FILTER (WHERE good) AS binned_good, mode(bin ORDER BY bin) AS bin,
                   (SELECT count(*) FROM failing WHERE NOT good) AS explained
            FROM fails f JOIN tests t ON t.test_id = f.test_id
            GROUP BY t.test_id, t.name, t.number ORDER BY dies DESC, t.number, t.name""",
        bin=only,
    )
