"""A screen of e-test against a response, as a finding."""

import numpy as np

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding, Row, Verdict
from fabsleuth.core.wording import count, listing
from fabsleuth.lab import Lab
from fabsleuth.testdata import context, plots
from fabsleuth.testdata.cohorts import paragraphs, upper_first
from fabsleuth.testdata.etest.medians import by_group
from fabsleuth.testdata.etest.responses import Response
from fabsleuth.testdata.etest.screen import Coincidence, Screen, screen_etest
from fabsleuth.testdata.settings import analysis_settings
from fabsleuth.testdata.stats.screening import Association, screen_numbers

_FEW_LOTS = 10
_IN_STEP_WITH_TIME = 0.6


def relate(lab: Lab, response: Response, parameter: str | None, top: int) -> Finding:
    cohort, settings = response.cohort, analysis_settings(lab)
    values = [np.nan if row["value"] is None else row["value"] for row in response.rows]
    screen = screen_etest(lab, response.lots, response.wafer_keys, values, parameter)
    matched = screen.matched
    if not matched:
        raise CannotAnswer(
            f"No e-test is loaded for {cohort.subject}. E-test covers lots "
            f"{listing(context.names(lab, 'etest').lots, 4)}; if those are the fab lots, load the genealogy."
        )
    lots = len({screen.fab_lots[row] for row in matched})
    size = f"{count(len(matched), 'wafer')} of {count(lots, 'lot')}" if cohort.wafers else count(lots, "lot")
    if not screen.associations:
        raise CannotAnswer(
            "A correlation needs values that vary over at least 5 lots, or 5 wafers of a lot. For "
            f"{cohort.subject} there is e-test of {size}."
        )
    real = [found for found in screen.associations if found.q < settings.significance]
    best, screened = screen.associations[0], count(len(screen.associations), "e-test parameter")
    columns = [screen.column(found.name) for found in screen.associations]
    shifts = screen.coincidences(columns, settings.hold_sigmas)
    together, shared = _coincidences(screen, response, shifts), bool(shifts) and len(shifts[0].lots) > 1
    if real:
        others = f" So {'does' if len(real) == 2 else 'do'} {listing([r.name for r in real[1:]], 4)}." * (
            len(real) > 1
        )
        lead = f"{best.name} goes with {response.name} in {cohort.subject} ({_strength(best)}).{others}"
        lead += f" {_effect(screen, response, best)} {together}"
    elif shared:
        best = screen.associations[columns.index(shifts[0].column)]
        lead = (
            f"{together} No ordinary lot has that shift in {best.name}. Ranks over "
            f"{cohort.subject} cannot confirm a shift in so few ({_strength(best)})."
        )
    else:
        none = f"None of the {screened} goes" if len(screen.associations) > 1 else f"{best.name} does not go"
        closest = f"; the closest is {best.name}" * (len(screen.associations) > 1)
        lead = f"{none} with {response.name} in {cohort.subject} beyond chance{closest} ({_strength(best)})."
        lead += f" {together}"
    caveats = _caveats(screen, response, real, lots)
    column, unit = screen.column(best.name), screen.medians.parameters[screen.column(best.name)]["unit"]
    drawn = [row for row in matched if np.isfinite(screen.values[row, column])]
    axes = (
        best.name + f" ({unit})" * bool(unit),
        upper_first(response.name.removeprefix("the ")) + f" ({response.unit})" * bool(response.unit),
    )
    title = f"{upper_first(response.name)} against {best.name}, {cohort.subject}"
    return Finding(
        summary=paragraphs(
            lead,
            f"Wafer medians of {screened} were screened on ranks over {size}, between and within lots, at "
            f"a false discovery rate of {100 * settings.significance:g} %.",
        ),
        rows=[_row(screen, found, found in real) | cohort.columns for found in screen.associations[:top]],
        figures=[
            plots.scatter(title, screen.values[drawn, column].tolist(), screen.response[drawn].tolist(), axes)
        ],
        verdicts=[
            Verdict(
                subject=f"{found.name} in {cohort.subject}",
                value="significant" if real else "not significant",
            )
            for found in real[:top] or [best]
        ],
        caveats=caveats,
    )


def _strength(found: Association) -> str:
    over = (
        f"over {count(found.n, 'lot')}"
        if found.unit == "between lots"
        else f"within lots, over {count(found.n, 'wafer')}"
    )
    return f"rank correlation {found.rho:.2f} {over}, " + (
        "q < 0.001" if found.q < 0.001 else f"q = {found.q:.2g}"
    )


def _row(screen: Screen, found: Association, significant: bool) -> Row:
    return {
        "parameter": found.name,
        "rho": found.rho,
        "of": "distance from the median" if found.name in screen.two_sided else "value",
        "compared": found.unit,
        "n": found.n,
        "p": found.p,
        "q": found.q,
        "significant": significant,
    }


def _effect(screen: Screen, response: Response, found: Association) -> str:
    """The response in the parameter's lowest, middle and highest third."""
    column = screen.column(found.name)
    pairs = np.column_stack([screen.values[:, column], screen.response])
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    if found.unit == "within lots":
        # Lots differ for other reasons too, so each is first moved to the common level.
        known = np.isfinite(screen.values[:, column] + screen.response)
        labels = [lot for lot, keep in zip(screen.fab_lots, known, strict=True) if keep]
        lots, levels = by_group(pairs, labels)
        pairs = pairs - levels[[lots.index(lot) for lot in labels]] + np.median(pairs, axis=0)
    # The median of a yes or no says nothing of how often.
    middle = np.mean if len(np.unique(screen.response)) <= 2 else np.median
    thirds = np.array_split(pairs[np.argsort(pairs[:, 0])], 3)
    low, mid, high = (
        f"{response.say(float(middle(third[:, 1])))} at "
        f"{screen.medians.say(column, float(np.median(third[:, 0])))}"
        for third in thirds
    )
    shape = (
        "on both sides of its centre"
        if found.name in screen.two_sided
        else "from its lowest third to its highest"
    )
    return f"It moves {shape}: {low}, {mid} and {high}."


def _coincidences(screen: Screen, response: Response, found: list[Coincidence]) -> str:
    by_lots: dict[tuple[str, ...], list[Coincidence]] = {}
    for item in found:
        by_lots.setdefault(tuple(item.lots), []).append(item)
    told = []
    for lots, items in list(by_lots.items())[:2]:
        who = f"Lots {listing(lots, 5)} stand" if len(lots) > 1 else f"Lot {lots[0]} alone stands"
        level = " against ".join(map(response.say, items[0].responses))
        readings = [
            f"{screen.medians.names[item.column]} "
            f"({' against '.join(screen.medians.say(item.column, value) for value in item.values)})"
            for item in items
        ]
        told.append(
            f"{who} out both in {response.name} ({level}) and in {listing(readings, 3)}: a lead to follow."
        )
    return " ".join(told)


def _caveats(screen: Screen, response: Response, real: list[Association], lots: int) -> list[str]:
    caveats = []
    if missing := sorted(set(response.lots) - {response.lots[row] for row in screen.matched}):
        caveats.append(f"No e-test is loaded for {count(len(missing), 'lot')}: {listing(missing, 5)}.")
    if screen.by_lot and response.cohort.wafers:
        caveats.append(
            f"No wafer id agrees with e-test's in {listing(screen.by_lot, 5)}, so the lot's median was used."
        )
    if not real:
        return caveats + [
            f"With {count(lots, 'lot')}, only a very strong relation between lots could show."
        ] * (lots < _FEW_LOTS)
    best = real[0]
    if twins := screen.twins(best.name, [found.name for found in real]):
        caveats.append(
            f"{best.name} is confounded with {listing(twins, 4)}: they move together, so the data "
            "cannot part them."
        )
    times = [row["tested_at"].toordinal() if row["tested_at"] else np.nan for row in response.rows]
    series = {"parameter": screen.values[:, screen.column(best.name)], "response": screen.response}
    drifting = [found for found in screen_numbers(times, series) if abs(found.rho) > _IN_STEP_WITH_TIME]
    if best.unit == "between lots" and len(drifting) == 2:
        caveats.append(
            f"Both {best.name} and {response.name} move with time, so anything else that "
            "changed then is confounded with it."
        )
    return [*caveats, "A correlation does not prove a cause: confirm it with a split lot."]
