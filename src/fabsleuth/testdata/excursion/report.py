"""Explanations as a finding."""

import numpy as np

from fabsleuth.core import wording
from fabsleuth.core.finding import Figure, Finding, Row, Verdict
from fabsleuth.core.wording import listing, percent
from fabsleuth.lab import Lab
from fabsleuth.testdata import groupings, plots
from fabsleuth.testdata.cohorts import paragraphs, points, upper_first
from fabsleuth.testdata.commonality.baseline import Norm, baseline
from fabsleuth.testdata.commonality.population import Population
from fabsleuth.testdata.excursion.causes import Cause, Rank
from fabsleuth.testdata.excursion.explain import Explanation, Survey, explain
from fabsleuth.testdata.excursion.loss import Loss
from fabsleuth.testdata.settings import analysis_settings
from fabsleuth.testdata.stats.screening import Flags

_MOST_CAUSES = 4
_FEWEST_DIES = 30
_DESCRIPTIONS = ("pattern", "wafer", "shift", "defects")


def report(lab: Lab, survey: Survey, top: int) -> Finding:
    """Explain the rows if they are of one lot, and otherwise the `top` worst excursions among them."""
    population, asked, column = survey.population, survey.asked, survey.column
    if len(population.lots_of(asked)) == 1:
        return _finding(lab, explain(lab, population, asked, column), column)

    waiting, explained = list(survey.suspects), list[Explanation]()
    abnormal = np.logical_or.reduce([np.zeros_like(asked), *waiting])
    while waiting and len(explained) < top:
        explanation = explain(lab, population, waiting.pop(0), column)
        if explanation.causes:
            explained.append(explanation)
            waiting = [rows for rows in waiting if not (rows & explanation.covers).any()]
        else:
            abnormal &= ~explanation.loss.asked
    if explained:
        return _several(lab, explained, asked, abnormal, waiting, column)
    # A fault that every lot has, such as a bad site, makes none of them abnormal.
    lots = [asked & (population.codes == code) for code in np.unique(population.codes[asked])]
    lowest = max(lots, key=lambda rows: population.rate(population.rejects, rows))
    explanation = explain(lab, population, lowest, column)
    if explanation.causes:
        return _finding(lab, explanation, column)
    return _all_normal(lab, population, lots, column)


def _finding(lab: Lab, explanation: Explanation, column: int | None) -> Finding:
    loss, inquiry, causes = explanation.loss, explanation.inquiry, explanation.causes[:_MOST_CAUSES]
    population = loss.population
    others = loss.affected & ~population.whole_lots(loss.asked)
    ranked = [
        f"Cause {number} ({cause.grade}) is {cause.name}: {cause.evidence}. "
        f"{cause.detail} Next: {cause.check}"
        for number, cause in enumerate(causes, 1)
    ]
    summary = paragraphs(
        f"{_standing(explanation, column)} {_conclusion(loss, causes)}",
        _breakdown(loss) + (f" The same loss shows in {population.name(others)}." if others.any() else ""),
        *ranked,
        f"Checked: {'; '.join(inquiry.cleared)}." if inquiry.cleared else "",
    )
    standing = "abnormal" if loss.abnormal else "review" if causes else "healthy"
    judged = bool(causes) or _compared(loss)
    return Finding(
        summary=summary,
        rows=[_row(loss, column) | _cause_row(rank, cause) for rank, cause in enumerate(causes, 1)]
        or [_row(loss, column)],
        figures=[*_trend(loss), *inquiry.figures],
        caveats=[*_baseline_caveats(lab, loss), *inquiry.caveats],
        verdicts=[Verdict(subject=population.name(loss.asked), value=standing)] * judged,
        causes=[cause.name for cause in causes],
    )


def _several(
    lab: Lab,
    explained: list[Explanation],
    asked: Flags,
    abnormal: Flags,
    waiting: list[Flags],
    column: int | None,
) -> Finding:
    population = explained[0].loss.population
    findings = [_finding(lab, explanation, column) for explanation in explained]
    lead, _, detail = findings[0].summary.partition("\n\n")
    low, total = population.lots_of(abnormal), len(population.lots_of(asked))
    census = (
        f"{len(low)} of {wording.count(total, population.noun)} {_of_product(population)} "
        f"{'is' if len(low) == 1 else 'are'} abnormal: {listing(low, 12)}."
    )
    rest = [lot for rows in waiting for lot in population.lots_of(rows)]
    return Finding(
        summary=paragraphs(
            f"{census} {lead}",
            detail,
            *(finding.conclusion for finding in findings[1:]),
            f"Not yet explained: {listing(rest, 12)}. Name one to have it explained." if rest else "",
        ),
        rows=[row for finding in findings for row in finding.rows]
        + [_yields(population, rows) | {"abnormal": True} for rows in waiting],
        figures=findings[0].figures,
        caveats=list(dict.fromkeys(caveat for finding in findings for caveat in finding.caveats)),
        verdicts=[Verdict(subject=f"{population.noun} {lot}", value="abnormal") for lot in low],
        causes=list(dict.fromkeys(cause for finding in findings for cause in finding.causes[:1])),
    )


def _all_normal(lab: Lab, population: Population, lots: list[Flags], column: int | None) -> Finding:
    rows = [_yields(population, rows) | {"abnormal": False} for rows in lots]
    yields = [row["yield_pct"] for row in rows]
    norms = baseline(population)
    where = "" if column is None else f" in {population.bin_label(column)}"
    summary = (
        f"Nothing stands out{where} among {wording.count(len(lots), population.noun)} "
        f"{_of_product(population)}: they yield {percent(min(yields))} to {percent(max(yields))}, and none "
        f"is far enough below the usual {percent(100 - norms.final.percent)}, in all or in any bin, to count."
    )
    caveats = ["A loss that all loaded lots share is not an excursion; a Pareto or stacked map shows it."]
    return Finding(
        summary=summary,
        rows=rows,
        figures=[_lot_chart(population, np.zeros_like(lots[0]), norms.first.percent)],
        caveats=caveats + _few_lots(lab, population, norms.first.usual),
        verdicts=[Verdict(subject=population.name(rows), value="healthy") for rows in lots],
    )


def _of_product(population: Population) -> str:
    product, stage = population.cohort.product, groupings.stage_name(population.cohort.stage or "")
    return f"of {product} at {stage}" if product else f"at {stage}"


def _standing(explanation: Explanation, column: int | None) -> str:
    """One sentence on how far the suspects are from normal, and in what."""
    loss = explanation.loss
    population, norms, asked = loss.population, loss.baseline, loss.asked
    recovered = loss.abnormal and norms.final.excess(asked) < norms.first.excess(asked) / 2
    norm = norms.bins[column] if column is not None else norms.first if recovered else norms.final

    def figure(lost: float) -> str:
        return percent(100 - lost if column is None else lost)

    own, plural = population.rate(norm.counts, asked), population.name(asked).startswith("wafers")
    if column is not None:
        level = f"{'have' if plural else 'has'} {figure(own)} in {population.bin_label(column)}"
    else:
        level = f"{'yield' if plural else 'yields'} {figure(own)}"
        if recovered:
            level += f" on first pass ({figure(population.rate(population.rejects, asked))} after retest)"
    text = f"{population.name(asked)} {level}"

    if not _compared(loss):
        text += _lost_to(loss, column).replace(", ", ", with its loss ", 1)
        text += f". No other lot {_of_product(population)} is loaded to compare it with"
        if population.dies.sum() < _FEWEST_DIES:
            text += f", and {population.cohort.count(int(population.dies.sum()))} cannot show a cause"
        elif not explanation.causes:
            text += ", and within it nothing stands out"
        return upper_first(f"{text}.")
    peers = wording.count(len(np.unique(norms.groups[norm.usual])), f"normal {norms.unit}")
    text += f" against {figure(norm.percent)} for {peers} "
    text += "of the lot" if norms.unit == "wafer" else _of_product(population)
    if not loss.abnormal:
        score = norm.scores(norm.counts[asked].sum(), population.dies[asked].sum(), int(asked.sum()))
        standing = (
            "on the low side but short of an excursion" if score > 2 else "no worse than the usual spread"
        )
        lead = "Nothing stands out" + ("" if column is None else " in this bin")
        return upper_first(f"{'' if explanation.causes else f'{lead}: '}{text}, which is {standing}.")
    if own > norm.percent:
        text += f", a loss of {points(own - norm.percent)}"
    if (loss.hit != asked).any():
        text += f", on {population.name_wafers(loss.hit)} ({figure(population.rate(norm.counts, loss.hit))})"
    return upper_first(f"{text}{_lost_to(loss, column)}.")


def _compared(loss: Loss) -> bool:
    """Whether there was anything outside the suspects to judge them by."""
    return loss.abnormal or not loss.asked.all()


def _lost_to(loss: Loss, column: int | None) -> str:
    test = f" from {loss.one_test['label']}" if loss.one_test else ""
    if column is not None:
        return f", mostly{test}" if test else ""
    if loss.one_bin is not None:
        return f", mostly in {loss.population.bin_label(loss.one_bin)}{test}"
    lead = [loss.population.bin_label(index) for index in loss.columns[:2] if loss.bin_excess[index] > 0]
    return f", led by {listing(lead)}" if lead else ""


def _conclusion(loss: Loss, causes: list[Cause]) -> str:
    if not causes:
        return ""
    top, *others = causes
    if not loss.abnormal:
        return f"What stands out is {top.name}: {top.evidence}."
    if top.kind in _DESCRIPTIONS:
        text = f"The loss looks like {top.name}: {top.evidence}."
    elif top.grade == "possible":
        text = f"The best lead, which could be chance, is {top.name}: {top.evidence}."
    else:
        text = f"The likeliest cause is {top.name}: {top.evidence}."
    signs = [
        cause.name for cause in others if cause.grade != "possible" and cause.kind not in ("shift", "wafer")
    ]
    leads = [cause.name for cause in others if cause.grade == "possible" and cause.rank < Rank.SHIFT]
    if signs:
        text += f" The evidence also shows {listing(signs[:2])}."
    elif leads and top.kind in _DESCRIPTIONS:
        text += f" Its source may be {listing(leads[:2], joiner='or')}, though that could be chance."
    return text


def _breakdown(loss: Loss) -> str:
    population, hit = loss.population, loss.hit
    order = [
        index
        for index in np.argsort(-loss.bin_excess)[:4]
        if loss.bin_excess[index] > loss.bin_excess.max() / 10
    ]
    compared = _compared(loss)

    def rates(own: float, usual: float) -> str:
        return percent(own) + (f" against {percent(usual)}" if compared else "")

    def of_bin(norm: Norm) -> str:
        return rates(population.rate(norm.counts, hit), norm.percent)

    by_bin = [f"{population.bin_label(index)} {of_bin(loss.baseline.bins[index])}" for index in order]
    by_test = [f"{test['label']} {rates(test['fail_pct'], test['normal_pct'])}" for test in loss.tests]
    text = f"First-pass loss of {population.name(hit)} by bin: {'; '.join(by_bin)}." if by_bin else ""
    return text + (f" By test: {'; '.join(by_test)}." if by_test else "")


def _yields(population: Population, rows: Flags) -> Row:
    whole = rows.sum() == population.whole_lots(rows).sum()
    return population.cohort.columns | {
        population.noun: population.lots[rows][0] or None,
        "wafer": population.wafers[rows][0] if rows.sum() == 1 and not whole else None,
        "yield_pct": 100 - population.rate(population.rejects, rows),
        "first_pass_yield_pct": 100 - population.rate(population.fails.sum(axis=1), rows),
    }


def _row(loss: Loss, column: int | None) -> Row:
    population, lead = loss.population, column if column is not None else loss.one_bin
    return _yields(population, loss.asked) | {
        "baseline_yield_pct": 100 - loss.baseline.final.percent if _compared(loss) else None,
        "abnormal": loss.abnormal if _compared(loss) else None,
        "wafers_hit": [key for key in population.wafers[loss.hit] if key] if loss.abnormal else [],
        "bin": None if lead is None else population.bins[lead],
        "test": loss.one_test and (loss.one_test["name"] or str(loss.one_test["number"])),
    }


def _cause_row(rank: int, cause: Cause) -> Row:
    described = {"cause": cause.name, "kind": cause.kind, "confidence": cause.grade}
    return {"rank": rank} | described | {"evidence": cause.evidence, "next_check": cause.check}


def _trend(loss: Loss) -> list[Figure]:
    population = loss.population
    if loss.baseline.unit != "wafer":
        flagged = loss.affected & loss.abnormal
        return [_lot_chart(population, flagged, loss.baseline.first.percent)] * bool(loss.baseline.unit)
    labels = np.array([str(wafer) for wafer in population.wafers])
    yields = 100 - 100 * loss.baseline.first.counts / population.dies
    low, lines = labels[loss.hit & loss.abnormal].tolist(), {"normal": 100 - loss.baseline.first.percent}
    title = "First-pass yield by wafer"
    return [plots.run_chart(title, labels.tolist(), yields.tolist(), "Yield (%)", low, lines)]


def _lot_chart(population: Population, flagged: Flags, usual: float) -> Figure:
    fails, dies = (
        np.bincount(population.codes, values) for values in (population.fails.sum(axis=1), population.dies)
    )
    title = f"First-pass yield by {population.noun} {_of_product(population)}"
    yields, low = (100 - 100 * fails / dies).tolist(), population.lots_of(flagged)
    return plots.run_chart(title, population.lot_names, yields, "Yield (%)", low, {"normal": 100 - usual})


def _baseline_caveats(lab: Lab, loss: Loss) -> list[str]:
    population, unit = loss.population, loss.baseline.unit
    if unit != population.noun:
        used = "The lot's own wafers are the baseline" if unit else "Only evidence from within it was used"
        return [
            f"Only one lot {_of_product(population)} is loaded. {used}; "
            "load normal lots to see a loss that all of it shares."
        ]
    caveats = _few_lots(lab, population, loss.norm.usual)
    if loss.abnormal and loss.tests:
        caveats.append(
            "Where testing stops at the first fail, later tests see fewer dies, so their loss is understated."
        )
    return caveats


def _few_lots(lab: Lab, population: Population, usual: Flags) -> list[str]:
    lots = len(population.lots_of(usual))
    few = lots < analysis_settings(lab).baseline_lots
    return [
        f"The baseline is only {wording.count(lots, population.noun)}, so its spread is partly assumed."
    ] * few
