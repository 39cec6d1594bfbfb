"""Where the variation of a test or an e-test parameter comes from."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing, percent, quantity
from fabsleuth.lab import Lab
from fabsleuth.testdata import context, plots
from fabsleuth.testdata.cohorts import Cohort, cohorts, each, paragraphs, upper_first
from fabsleuth.testdata.etest import wafer_medians
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.parametric import Measured, all_measured, each_measured
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import Selection, select
from fabsleuth.testdata.settings import AnalysisSettings, analysis_settings
from fabsleuth.testdata.stats.variance import components

_LEVELS = ("lot", "wafer", "site")
_FEW = 5


@tool(needs=[TestData])
def variance_components(
    lab: Lab, scope: Scope, test: str, pin: str | None = None, first_pass: bool = False
) -> Finding:
    """Split the variance of a test or an e-test parameter into its lot, wafer, site and within-wafer parts.

    Args:
        test: The test's name or number, or an e-test parameter.
        pin: One pin of a multi-pin test.
        first_pass: Use first insertions, before any retest.
    """
    selection, settings = select(lab, scope), analysis_settings(lab)
    try:
        found = all_measured(selection, test, first_pass, pin)
    except CannotAnswer:
        if parameters := _etest_parameters(lab, selection, test):
            finding = each(parameters, lambda item: _of_etest(*item), lambda item: item[0], "e-test")
            return finding.model_copy(update={"sources": context.sources(lab, "etest")})
        raise
    return each_measured(found, lambda measured: _of_test(measured, settings))


def _of_test(measured: Measured, settings: AnalysisSettings) -> Finding:
    # Outliers are judged in their own wafer and site, so a shifted lot or site stays in.
    cells = measured.arrays(
        """WITH spreads AS (
               SELECT lot, wafer_key, site, count(*) AS size, quantile_cont(value, [0.25, 0.5, 0.75]) AS q
               FROM readings GROUP BY 1, 2, 3)
           SELECT coalesce(r.lot, '') AS lot, coalesce(r.lot, '') || '/' || coalesce(r.wafer_key, '') AS
           wafer,
                  coalesce(r.site, -1) AS site, count(*) AS kept, max(size) AS size, avg(value) AS mean,
                  CASE WHEN min(value) < max(value) THEN var_pop(value) * count(*) ELSE 0 END AS squares
           FROM readings r JOIN spreads s
               ON (r.lot, r.wafer_key, r.site) IS NOT DISTINCT FROM (s.lot, s.wafer_key, s.site)
           WHERE q[1] = q[3] OR size < 20 OR abs(value - q[2]) <= $reach * (q[3] - q[1])
           GROUP BY 1, 2, 3""",
        reach=settings.pat_sigmas / settings.pat_iqr_per_sigma,
    )
    within = "within wafer" if measured.cohort.wafers else "within lot"
    finding = _split(measured.label, measured.cohort, measured.columns, cells, within)
    finding.caveats += measured.pooling
    if dropped := int((cells["size"] - cells["kept"]).sum()):
        finding.caveats.append(
            f"Left out: {count(dropped, 'outlier')} beyond {settings.pat_sigmas:g} robust sigmas."
        )
    return finding


def _etest_parameters(lab: Lab, selection: Selection, text: str) -> list[tuple[Cohort, Row, list[Row]]]:
    """For each product, the e-test parameters of this name and their readings on the wafers in scope."""
    import pyarrow.compute as pc

    found = []
    largest = {cohort.product: cohort for cohort in reversed(cohorts(selection))}
    for cohort in reversed(largest.values()):
        wafers = cohort.rows("SELECT DISTINCT lot, wafer_key FROM cohort WHERE lot IS NOT NULL")
        table = context.etest(lab, {row["lot"] for row in wafers})
        if selection.scope.wafers:
            table = table.filter(pc.field("wafer_key").isin([row["wafer_key"] for row in wafers]))
        medians = wafer_medians(table)
        try:
            matches = [medians.parameters[index] for index in medians.find(text)]
        except CannotAnswer:
            continue
        for match in matches:
            rows = table.filter(pc.field("parameter") == match["parameter"]).to_pylist()
            found.append((cohort, match, [row for row in rows if row["unit"] == match["unit"]]))
    return found


def _of_etest(cohort: Cohort, parameter: Row, rows: list[Row]) -> Finding:
    cells = {
        "lot": np.array([row["lot"] for row in rows]),
        "wafer": np.array([f"{row['lot']}/{row['wafer_key']}" for row in rows]),
        "site": np.array([str(row["site"]) for row in rows]),
        "mean": np.array([row["value"] for row in rows]),
        "kept": np.ones(len(rows)),
        "squares": np.zeros(len(rows)),
    }
    finding = _split(f"e-test parameter {parameter['parameter']}", cohort, parameter, cells, "within wafer")
    finding.caveats.append(
        "At e-test, a site is a place on the wafer, so its share is the pattern that wafers have in common."
    )
    return finding


def _split(
    label: str, cohort: Cohort, columns: Row, cells: Mapping[str, NDArray[Any]], within: str
) -> Finding:
    def say(value: float) -> str:
        return quantity(value, columns["unit"])

    subject = f"{label} in {cohort.subject}"
    if np.allclose(cells["mean"], cells["mean"][0], rtol=1e-12, atol=0) and not cells["squares"].any():
        raise CannotAnswer(
            f"{upper_first(subject)} always reads {say(cells['mean'][0])}: it has no variance."
        )
    codes = {level: np.unique(cells[level], return_inverse=True)[1] for level in _LEVELS}
    found = components(cells["kept"].astype(float), cells["mean"], cells["squares"], *codes.values())
    names = {level: f"{level} to {level}" for level in _LEVELS} | {"within": within}
    known = {level: value for level, value in found.items() if value is not None}
    if len(known) < 2 or not (total := sum(known.values())):
        raise CannotAnswer(
            f"The variance of {subject} cannot be split: that takes several lots, wafers or sites."
        )
    rows: list[Row] = [
        columns
        | {"component": names[level], "variance": value, "sigma": math.sqrt(value)}
        | {"share_pct": 100 * value / total, **cohort.columns}
        for level, value in sorted(known.items(), key=lambda item: -item[1])
    ]
    sizes = {level: int(own.max()) + 1 for level, own in codes.items() if level in known}
    shares = listing(f"{percent(row['share_pct'])} {row['component']}" for row in rows)
    sigmas = listing(f"{say(row['sigma'])} {row['component']}" for row in rows)
    layout = listing(count(size, level) for level, size in sizes.items())
    detail = (
        f"Sigma is {say(math.sqrt(total))} in all: {sigmas}. "
        f"That is from {count(int(cells['kept'].sum()), 'result')} on {layout}."
    )
    if absent := [names[level] for level in _LEVELS if level not in known]:
        detail += f" The data cannot show {listing(absent, joiner='or')} variation."
    few = [f"{level}s" for level in ("lot", "wafer") if sizes.get(level, _FEW) < _FEW]
    bars = [(row["component"], row["share_pct"]) for row in rows]
    return Finding(
        summary=paragraphs(f"The variance of {subject} is {shares}.", detail),
        rows=rows,
        figures=[plots.bars(f"Variance of {subject}", bars, "Share (%)")],
        caveats=[f"With so few {listing(few)}, their share is rough."] if few else [],
    )
