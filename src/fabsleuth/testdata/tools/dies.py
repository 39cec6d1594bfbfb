"""One die's readings."""

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row, Verdict
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import count, listing, quantity
from fabsleuth.lab import Lab
from fabsleuth.testdata import plots
from fabsleuth.testdata.bins import bin_label, test_label
from fabsleuth.testdata.cohorts import paragraphs, signed
from fabsleuth.testdata.needs import TestData
from fabsleuth.testdata.parametric import columns_of, describe_limits
from fabsleuth.testdata.readings import DieReadings, read_die
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings

_MOST_ROWS = 500


@tool(needs=[TestData])
def die_readings(
    lab: Lab,
    scope: Scope,
    x: int | None = None,
    y: int | None = None,
    chip_id: str | None = None,
    test: str | None = None,
    first_pass: bool = False,
) -> Finding:
    """Give one die's bin and readings, and say whether any looks odd against its limits or its wafer.

    Args:
        x: The die's column on the wafer in scope.
        y: Its row.
        chip_id: Its chip id (ECID) or part id, instead of x and y.
        test: State this test's reading first.
        first_pass: Read its first insertion, before any retest.
    """
    selection, bound = select(lab, scope), analysis_settings(lab).pat_sigmas
    wanted = [columns_of(row) for row in selection.find_tests(test)] if test else []
    dies = read_die(lab, scope, x, y, chip_id, first_pass)
    texts, rows, figures, verdicts = [], [], [], []
    for die in dies:
        readings = [
            r for r in die.readings if not wanted or {column: r[column] for column in wanted[0]} in wanted
        ]
        if wanted and readings:
            texts.append(f"On {die.name}, {listing(map(_tell, readings), 6)}.")
        texts += _describe(die, bound) if readings or not wanted else []
        place = {column: die.part[column] for column in ("lot", "wafer", "stage", "x", "y")}
        rows += [row | place for row in readings[:_MOST_ROWS]]
        judged = sorted(
            (r for r in readings if r["robust_sigmas"] is not None), key=lambda r: -abs(r["robust_sigmas"])
        )
        if judged:
            bars = [(test_label(row), row["robust_sigmas"]) for row in judged[:12]]
            odd = {test_label(row) for row in judged if row["outlier"] or row["passed"] is False}
            figures.append(
                plots.bars(f"Furthest readings of {die.name}", bars, "Robust sigmas from the median", odd)
            )
        verdicts.append(Verdict(subject=die.name, value="pass" if die.part["passed"] else "fail"))
    if not texts:
        raise CannotAnswer(
            f"There is no result for {test} on {dies[0].name}; testing may have stopped before it."
        )
    caveats = [f"Only the {_MOST_ROWS} most unusual readings are in the rows."] * any(
        len(d.readings) > _MOST_ROWS for d in dies
    )
    finding = Finding(
        summary=paragraphs(*texts), rows=rows, figures=figures, verdicts=verdicts, caveats=caveats
    )
    return signed(selection, finding, "first insertion" if first_pass else "final insertion")


def _tell(row: Row) -> str:
    if row["value"] is None:
        return (
            f"{test_label(row)} "
            f"{'failed' if row['passed'] is False else 'passed' if row['passed'] else 'has no value'}"
        )
    text = f"{test_label(row)} read {quantity(row['value'], row['unit'])} against {describe_limits(row)}"
    if (sigmas := row["robust_sigmas"]) is not None:
        side = "above" if sigmas >= 0 else "below"
        text += (
            f", {abs(sigmas):,.1f} robust sigmas {side} the median of {quantity(row['median'], row['unit'])}"
        )
    return text


def _describe(die: DieReadings, bound: float) -> list[str]:
    def outcome(part: Row) -> str:
        label = bin_label({"bin": part["hard_bin"], "bin_name": part["hard_bin_name"]})
        return ("passed" if part["passed"] else "failed") + (
            "" if part["hard_bin"] is None else f" in {label}"
        )

    peers = "wafer" if die.part["wafer"] else "lot"
    failing = [row for row in die.readings if row["passed"] is False]
    judged = [row for row in die.readings if row["robust_sigmas"] is not None and row["passed"] is not False]
    odd = [row for row in judged if row["outlier"]]
    lead = f"{die.name} {outcome(die.part)}"
    if failing:
        lead += f", with {count(len(failing), 'failing result')}: {'; '.join(map(_tell, failing[:3]))}."
    elif odd:
        lead += f", but it looks odd for its {peers}: {'; '.join(map(_tell, odd[:3]))}."
    elif judged:
        lead += (
            f", and none of its {len(judged):,} comparable readings is over "
            f"{bound:g} robust sigmas from its {peers}'s median."
        )
    elif die.readings:
        lead += (
            f", with {count(len(die.readings), 'result')}; its {peers} "
            "has too few readings to compare them with."
        )
    else:
        lead += ", and the datalog holds no readings for it."
    if len(die.insertions) > 1:
        lead += (
            f" It was tested {len(die.insertions)} times: it {', then '.join(map(outcome, die.insertions))}."
        )
    rest = judged[0 if failing else len(odd[:3]) :][:3]
    detail = (
        f"Its furthest {'other ' if odd or failing else ''}readings: {'; '.join(map(_tell, rest))}."
        if rest
        else ""
    )
    if odd:
        detail += (
            f" {count(len(odd), 'passing reading')} lie{'s' * (len(odd) == 1)} beyond part average limits, "
            "which a long-tailed test can reach by nature."
        )
    return [lead, detail]
