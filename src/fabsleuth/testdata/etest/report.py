"""One product's e-test, as a finding."""

from functools import partial

import numpy as np

from fabsleuth.core.finding import Figure, Finding, Row, Verdict
from fabsleuth.core.wording import count, listing
from fabsleuth.testdata import plots
from fabsleuth.testdata.cohorts import paragraphs
from fabsleuth.testdata.etest.summary import FEWEST_OTHER_LOTS, Group
from fabsleuth.testdata.settings import AnalysisSettings
from fabsleuth.testdata.stats.series import FEWEST_POINTS
from fabsleuth.testdata.trends import Trend

_MOST_WAFER_ROWS = 2000


def report(group: Group, columns: list[int], settings: AnalysisSettings, top: int) -> Finding:
    """`columns` are the parameters to report on, each with a value on some judged wafer."""
    medians, subject = group.medians, _subject(group)
    sigmas, bound = group.sigmas[:, columns], group.outlier_sigmas(len(columns), settings)
    outlier, beyond = np.abs(sigmas) > bound, medians.beyond[np.ix_(group.judged, columns)]
    flagged = outlier | (beyond > 0)
    one = len(columns) == 1
    shown = np.argwhere(np.isfinite(medians.values[np.ix_(group.judged, columns)]) if one else flagged)
    cells = sorted(map(tuple, shown), key=lambda at: (not flagged[at], -abs(np.nan_to_num(sigmas[at]))))
    wafers = [_wafer_row(group, group.judged[at[0]], columns[at[1]], sigmas[at], outlier[at]) for at in cells]
    trends = group.trends(columns, settings.significance)
    moved = {column: trend for column, trend in trends.items() if trend.moving}
    levels = [
        _level_row(group, column, int(outlier[:, at].sum()), column in moved)
        for at, column in enumerate(columns)
    ]

    odd = [row for row in wafers if row["outlier"] or row["sites_out"]]
    limited = any(row["low"] is not None or row["high"] is not None for row in levels)
    judgeable = np.isfinite(sigmas).any()
    checks = ["an outlier"] * bool(judgeable) + ["outside its limits"] * limited
    standing_out = _standing_out(group, odd, top)
    if standing_out:
        verdict = f"{'; '.join(standing_out[:2])}."
    else:
        verdict = f"No wafer is {listing(checks, joiner='or')}." * bool(checks)
    # Of a few lots, the movement is that of all the product's lots, so it is not the conclusion.
    leading = int(len(group.lots(group.judged)) >= FEWEST_POINTS)
    if one:
        opening = _level(group, levels[0], columns[0], subject)
    else:
        size = f"{count(len(columns), 'parameter')} on {count(len(group.judged), 'wafer')}"
        state = (
            "stands out"
            if odd
            else "has moved"
            if moved and leading
            else "is normal"
            if judgeable
            else "is loaded"
        )
        opening = f"The e-test of {subject} {state} ({size})."
    told = [
        trend.conclusion(f"The lot median of {medians.names[column]}", partial(medians.say, column))
        for column, trend in (trends if one else moved).items()
    ]
    if group.dated and not told:
        told = ["No parameter drifts or steps beyond noise from lot to lot."]
    lead = [opening, verdict, *told[:leading]]
    detail = [f"Also: {'; '.join(standing_out[2:])}."] * (len(standing_out) > 2) + told[leading:top]
    if judgeable and not outlier.any():
        row, at = np.unravel_index(np.nanargmax(np.abs(sigmas)), sigmas.shape)
        furthest = _wafer_row(group, group.judged[row], columns[at], sigmas[row, at], False)
        detail.append(
            f"The furthest from usual is {furthest['parameter']} on {_where([furthest])}, at "
            f"{furthest['sigmas']:+.1f} robust sigmas; an outlier is beyond {bound:.1f}."
        )

    caveats = ["No e-test limits are loaded for these parameters."] * (not limited)
    caveats += [f"Outliers were not judged: that takes {FEWEST_OTHER_LOTS} lots whose values vary."] * (
        not judgeable
    )
    caveats += [f"Movement over time was not judged: that takes {FEWEST_POINTS} dated lots."] * (
        not group.dated
    )
    drawn = medians.names.index(odd[0]["parameter"]) if odd else next(iter(moved), columns[0])
    return Finding(
        summary=paragraphs(" ".join(lead), " ".join(detail)),
        rows=[row | {"product": group.product} for row in [*wafers[:_MOST_WAFER_ROWS], *levels]],
        figures=[_chart(group, drawn, trends.get(drawn), odd)],
        verdicts=[Verdict(subject=f"e-test of {subject}", value="abnormal" if odd else "healthy")]
        * bool(checks)
        + [
            Verdict(
                subject=f"drift in e-test of {subject}", value="significant" if moved else "not significant"
            )
        ]
        * group.dated,
        caveats=caveats,
    )


def _subject(group: Group) -> str:
    lots = group.lots(group.judged)
    if len(group.judged) == 1:
        return _where([{"lot": lots[0], "wafer": group.medians.wafers[group.judged[0]]["wafer_key"]}])
    return (
        f"lot {lots[0]}"
        if len(lots) == 1
        else count(len(lots), "lot") + f" of {group.product}" * bool(group.product)
    )


def _where(rows: list[Row]) -> str:
    """Wafers of one lot."""
    wafers = sorted((row["wafer"] for row in rows if row["wafer"]), key=lambda name: (len(name), name))
    named = (
        f"wafer{'s' * (len(wafers) > 1)} {listing(wafers)}"
        if len(wafers) < 4
        else count(len(wafers), "wafer")
    )
    return f"{named} of " * bool(wafers) + f"lot {rows[0]['lot']}"


def _wafer_row(group: Group, row: int, column: int, sigmas: float, outlier: bool) -> Row:
    medians = group.medians
    return {
        "lot": medians.wafers[row]["lot"],
        "wafer": medians.wafers[row]["wafer_key"],
        "parameter": medians.names[column],
        "median": float(medians.values[row, column]),
        "unit": medians.parameters[column]["unit"],
        "sigmas": float(sigmas),
        "outlier": bool(outlier),
        "sites": int(medians.sites[row, column]),
        "sites_out": int(medians.beyond[row, column]),
    }


def _level_row(group: Group, column: int, outliers: int, moved: bool) -> Row:
    medians = group.medians
    rows = [row for row in group.judged if np.isfinite(medians.values[row, column])]
    values, low, high = (
        medians.values[rows, column],
        medians.low[rows[-1], column],
        medians.high[rows[-1], column],
    )
    mean, sigma = medians.moments(rows, column)
    return {
        "parameter": medians.names[column],
        "median": float(np.median(values)),
        "mean": mean,
        "std": sigma,
        "unit": medians.parameters[column]["unit"],
        "sites": int(medians.sites[rows, column].sum()),
        "sites_out": int(medians.beyond[rows, column].sum()),
        "wafers": len(rows),
        "lowest_wafer": float(values.min()),
        "highest_wafer": float(values.max()),
        "low": None if np.isnan(low) else float(low),
        "high": None if np.isnan(high) else float(high),
        "outlier_wafers": outliers,
        "moved": moved,
    }


def _level(group: Group, level: Row, column: int, subject: str) -> str:
    say = partial(group.medians.say, column)
    text = f"At e-test, {level['parameter']} in {subject} has a median of {say(level['median'])}"
    if level["wafers"] > 1:
        text += f", from {say(level['lowest_wafer'])} to {say(level['highest_wafer'])} "
        text += f" over {level['wafers']:,} wafers"
    if len(group.reference) < len(group.rows) and np.isfinite(usual := group.usual()[column]):
        text += f", against {say(usual)} in {len(group.lots(group.reference)):,} other lots"
    limits = [f"{end} limit {say(level[end])}" for end in ("low", "high") if level[end] is not None]
    text += f" ({listing(limits)})" * bool(limits)
    if level["std"] is not None:
        text += f". Its {level['sites']:,} sites have a mean of {say(level['mean'])} and a standard"
        text += f" deviation of {say(level['std'])}"
    return f"{text}."


def _standing_out(group: Group, odd: list[Row], top: int) -> list[str]:
    """A clause for each parameter and lot, the furthest first."""
    clusters: dict[tuple[str, str], list[Row]] = {}
    for row in odd:
        clusters.setdefault((row["parameter"], row["lot"]), []).append(row)
    names, usual, clauses = group.medians.names, group.usual(), []
    for (name, _), rows in list(clusters.items())[:top]:
        column, far = names.index(name), [row for row in rows if row["outlier"]]
        out = f"outside its limits at {count(sum(row['sites_out'] for row in rows), 'site')}"
        if not far:
            clauses.append(f"{name} is {out} on {_where(rows)}")
            continue
        value, sigmas = (float(np.median([row[key] for row in far])) for key in ("median", "sigmas"))
        say = partial(group.medians.say, column)
        clauses.append(
            f"{name} is {'high' if sigmas > 0 else 'low'} on {_where(far)} ({say(value)} against a usual "
            f"{say(usual[column])}, {sigmas:+.1f} robust sigmas)"
            + f", and {out}"
            * any(row["sites_out"] for row in rows)
        )
    return clauses + [f"{len(clusters) - top:,} more are in the rows"] * (len(clusters) > top)


def _chart(group: Group, column: int, trend: Trend | None, odd: list[Row]) -> Figure:
    medians = group.medians
    name, unit = medians.names[column], medians.parameters[column]["unit"]
    axis, of = name + f" ({unit})" * bool(unit), f" of {group.product}" * bool(group.product)
    if trend and trend.moving and not odd:
        return trend.chart(f"Lot medians of {name}{of} at e-test", axis)
    rows = [row for row in group.rows if np.isfinite(medians.values[row, column])]
    times = {row: medians.wafers[row]["time"] or group.tested_at[medians.wafers[row]["lot"]] for row in rows}
    rows.sort(key=lambda row: str(times[row]))
    labels = [
        "/".join(filter(None, [medians.wafers[row]["lot"], medians.wafers[row]["wafer_key"]])) for row in rows
    ]
    flagged = {"/".join(filter(None, [row["lot"], row["wafer"]])) for row in odd if row["parameter"] == name}
    ends = {"Low limit": medians.low[rows[-1], column], "High limit": medians.high[rows[-1], column]}
    lines = {label: float(at) for label, at in ends.items() if np.isfinite(at)}
    values = medians.values[rows, column].tolist()
    return plots.run_chart(
        f"Wafer medians of {name}{of} at e-test", labels, values, axis, flagged, lines, joined=False
    )
