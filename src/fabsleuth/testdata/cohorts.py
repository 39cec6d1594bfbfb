"""Cohorts: the parts of one product at one stage, which is as far as bins, limits and yields compare."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from fabsleuth.core import wording
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row, Verdict
from fabsleuth.testdata import groupings
from fabsleuth.testdata.scope import Scope

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fabsleuth.testdata.selection import Selection

T = TypeVar("T")
Rank = Callable[[Finding], float]

UNJUDGED = (
    "Yield is unknown for {}: the datalog does not say which parts passed. Load its limits, or a datalog "
    "with bins."
)
_MOST_ANALYSED, _MOST_TOLD, _MOST_DRAWN = 24, 6, 3
_EXTENTS = """
    SELECT product, stage, sum(firsts) AS firsts, sum(finals) AS finals, count(lot) AS lots,
           sum(wafers) AS wafers, min(lot) AS lot, min(wafer) AS wafer, bool_or(placed) AS placed,
           sum(unknown) AS unknown, sum(insertions) AS insertions, min(file) AS file, sum(files) AS files,
           array_agg(coalesce(lot, '')) FILTER (WHERE rescreens > 0 AND firsts > 0) AS rescreened_lots,
           bool_or(firsts > 0 AND rescreens NOT IN (0, first_fails)) AS partly_rescreened
    FROM (
        SELECT product, stage, lot, sum(firsts) AS firsts, sum(finals) AS finals, sum(rescreens) AS rescreens,
               sum(first_fails) AS first_fails, count(DISTINCT wafer_key) AS wafers, min(wafer) AS wafer,
               sum(placed) > 0 AS placed, sum(unknown) AS unknown, sum(insertions) AS insertions,
               min(file) AS file, count(DISTINCT file) AS files
        FROM (
            SELECT product, stage, lot, wafer_key, CASE WHEN lot IS NULL THEN file END AS file,
                   count_if(is_first) AS firsts, count_if(is_final) AS finals,
                   count_if(is_rescreen AND is_final) AS rescreens,
                   count_if(is_first AND NOT coalesce(passed, true)) AS first_fails, count(x) AS placed,
                   any_value(wafer) AS wafer, count(*) - count(passed) AS unknown, count(*) AS insertions
            FROM parts GROUP BY 1, 2, 3, 4, 5
        ) GROUP BY product, stage, lot
    ) GROUP BY product, stage ORDER BY firsts DESC, stage DESC, product
"""


@dataclass(frozen=True)
class Cohort:
    """SQL run through a cohort has two more tables: `cohort`, with all its insertions, and `counted`,
    with one insertion a die.

    Attributes:
        stage: None takes in every stage of the product, for comparing them.
        subject: What it holds, such as "lot A123 at sort".
        noun: "die" or "unit".
        first_pass: Whether `counted` holds first insertions rather than final ones.
        rescreened_lots: Lots whose failing parts, having no identity, were tested again as new parts.
        table: The selection's table that its parts are taken from.
    """

    selection: Selection
    product: str | None
    stage: str | None
    subject: str
    noun: str
    lots: int
    wafers: int
    first_pass: bool
    rescreened_lots: Sequence[str] = ()
    caveats: Sequence[str] = ()
    any_judged: bool = True
    only_judged: bool = False
    table: str = "parts"

    def judged(self) -> Cohort:
        """The parts that are known to have passed or failed."""
        if not self.any_judged:
            raise CannotAnswer(UNJUDGED.format(self.subject))
        return replace(self, only_judged=True)

    @property
    def basis(self) -> str:
        return "first-pass" if self.first_pass else "final"

    @property
    def columns(self) -> Row:
        return {"product": self.product, "stage": self.stage}

    def count(self, number: int) -> str:
        return wording.count(number, self.noun)

    def rows(self, sql: str, **params: Any) -> list[Row]:
        return self.selection.rows(self._whole(sql), **self._params(), **params)

    def arrays(self, sql: str, **params: Any) -> dict[str, NDArray[Any]]:
        return self.selection.arrays(self._whole(sql), **self._params(), **params)

    def results(self, tests: Collection[int] = ()) -> str:
        """The name of a table that has these tests' results, and is quicker to read than all of them."""
        return self.selection.results_at(self.product, self.stage, tests)

    def _params(self) -> Row:
        return self.columns | {"rescreened": list(self.rescreened_lots)}

    def _whole(self, sql: str) -> str:
        counted = "is_first" if self.first_pass else "is_final"
        if self.rescreened_lots and not self.first_pass:
            counted += " AND (passed OR NOT is_first OR NOT contains($rescreened, coalesce(lot, '')))"
        only = "AND stage = $stage" * bool(self.stage) + " AND passed IS NOT NULL" * self.only_judged
        if re.search(r"(FROM|JOIN) results\b", sql) and (own := self.results()) != "results":
            sql = with_tables(f"results AS NOT MATERIALIZED (SELECT * FROM {own})", sql)
        return with_tables(
            f"""cohort AS NOT MATERIALIZED (
                    SELECT * FROM {self.table} WHERE product IS NOT DISTINCT FROM $product {only}),
                counted AS NOT MATERIALIZED (SELECT * FROM cohort WHERE {counted})""",
            sql,
        )


def with_tables(tables: str, sql: str) -> str:
    """The query, with more common table expressions before any of its own."""
    own = sql.strip()
    return f"WITH {tables}, {own.removeprefix('WITH')}" if own.startswith("WITH") else f"WITH {tables} {own}"


def cohorts(selection: Selection, first_pass: bool = False, unsaid: str | None = None) -> list[Cohort]:
    """The selection's cohorts, largest first. Their subjects leave out the scope's field `unsaid`."""
    scope = selection.scope.model_copy(update={unsaid: []}) if unsaid else selection.scope
    extents = selection.rows(_EXTENTS)
    several = len({extent["product"] for extent in extents}) > 1
    found = []
    for extent in extents:
        first, caveats = first_pass, []
        if extent["partly_rescreened"] and not first:
            first = True
            caveats.append(
                "The rescreened parts have no identity and do not match the first-pass fails one for one, "
                "so first insertions were used."
            )
        elif not extent["firsts" if first else "finals"]:
            first = not first
            caveats.append(f"The scope holds only {'first' if first else 'final'} insertions.")
        subject = f"{describe(extent, scope, several)} at {groupings.stage_name(extent['stage'])}"
        noun = "die" if extent["wafers"] or extent["placed"] else "unit"
        found.append(
            Cohort(
                selection, extent["product"], extent["stage"], subject, noun, extent["lots"],
                int(extent["wafers"]), first, extent["rescreened_lots"] or (), caveats,
                extent["unknown"] < extent["insertions"],
            )
        )  # fmt: skip
    return found


def describe(extent: Row, scope: Scope, name_product: bool = False) -> str:
    """ "lot A123 on site 3", from a row with the numbers of `lots` and `wafers` and one name of each."""
    if extent["wafers"] == 1 and scope.wafers:
        what = groupings.name(extent, ["wafer"])
    elif extent["lots"] == 1:
        what = f"lot {extent['lot']}"
        what = f"{extent['wafers']} wafers of {what}" if scope.wafers else what
    elif not extent["lots"]:
        what = f"file {extent['file']}" if extent.get("files") == 1 else "the data"
    else:
        what = wording.count(extent["lots"], "lot")
        what = f"{extent['wafers']} wafers of {what}" if scope.wafers else what
    if extent["product"] and (name_product or extent["lots"] != 1):
        what += f" of {extent['product']}"
    named = [
        wording.listing([groupings.phrase(grouping, value) for value in getattr(scope, field)], 4, "or")
        for grouping, field in groupings.SCOPE_FIELDS.items()
        if grouping not in ("lot", "wafer", "product", "file") and getattr(scope, field)
    ]
    named += [f"{word} {day}" for word, day in (("from", scope.since), ("to", scope.until)) if day]
    return f"{what} ({', '.join(named)})" if named else what


def upper_first(text: str) -> str:
    """The text with a capital, unless it starts with a name such as "f59"."""
    return text[:1].upper() + text[1:] if re.match(r"[a-z-]+(?![\w-])", text) else text


def paragraphs(*texts: str) -> str:
    return "\n\n".join(upper_first(re.sub(" +", " ", text).strip()) for text in texts if text.strip())


def chance(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def points(gap: float) -> str:
    """The size of a gap between two percentages."""
    return wording.percent(abs(gap)).replace("%", "points")


def significance(subject: str, real: bool) -> Verdict:
    return Verdict(subject=subject, value="significant" if real else "not significant")


def signed(selection: Selection, finding: Finding, basis: str = "") -> Finding:
    """The finding with how the request was read and the files that it rests on."""
    scope = ", ".join(filter(None, [selection.describe(), basis]))
    return finding.model_copy(update={"scope": scope, "sources": selection.sources()})


def _unremarkable(finding: Finding) -> float:
    return not any(verdict.value in ("significant", "abnormal", "fail") for verdict in finding.verdicts)


def each(
    items: Sequence[T],
    analyse: Callable[[T], Finding],
    cohort_of: Callable[[T], Cohort],
    basis: str = "",
    rank: Rank | None = None,
) -> Finding:
    """Analyse each item apart and join the findings, leading with one in which something stands out.

    An item that cannot be analysed becomes a caveat, unless none can. With `rank`, the lowest leads.
    """
    found: list[Finding] = []
    refusals: list[str] = []
    subjects = set()
    for item in items[:_MOST_ANALYSED]:
        try:
            finding = analyse(item)
        except CannotAnswer as error:
            refusals.append(str(error))
        else:
            finding.caveats += cohort_of(item).caveats
            found.append(finding)
            subjects.add(cohort_of(item).subject)
    if not found:
        raise CannotAnswer(refusals[0])
    found.sort(key=rank or _unremarkable)
    caveats = [caveat for finding in found[:_MOST_TOLD] for caveat in finding.caveats] + refusals[:_MOST_TOLD]
    if len(found) > _MOST_TOLD:
        caveats.append(f"{len(found) - _MOST_TOLD} more products or stages are only in the rows.")
    if len(items) > _MOST_ANALYSED:
        caveats.append(f"{len(items) - _MOST_ANALYSED} smaller products or stages were left out: name one.")
    summary = paragraphs(*(finding.summary for finding in found[:_MOST_TOLD]))
    if len(subjects) > 1 and not rank:
        # Whoever reads only the conclusion must not take one product's result for all.
        conclusion, _, detail = summary.partition("\n\n")
        summary = paragraphs(f"{conclusion} The other products or stages are given apart, below.", detail)
    joined = Finding(
        summary=summary,
        rows=[row for finding in found for row in finding.rows],
        figures=[figure for finding in found[:_MOST_DRAWN] for figure in finding.figures],
        verdicts=[verdict for finding in found for verdict in finding.verdicts],
        caveats=list(dict.fromkeys(caveats)),
    )
    first = cohort_of(items[0])
    return signed(first.selection, joined, basis or f"{first.basis} insertions")


def each_cohort(
    selection: Selection,
    analyse: Callable[[Cohort], Finding],
    first_pass: bool = False,
    basis: str = "",
    rank: Rank | None = None,
) -> Finding:
    return each(cohorts(selection, first_pass), analyse, lambda cohort: cohort, basis, rank)
