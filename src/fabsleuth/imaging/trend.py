"""Stored inspections by lot, machine, product or day."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date
from typing import Literal

import numpy as np
import sqlalchemy as sa

from fabsleuth.core.charts import ACCENT, ALERT, chart
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Figure, Finding, Row, Verdict
from fabsleuth.core.wording import count, listing, percent, unknown
from fabsleuth.imaging.records import final_verdict, with_tickets
from fabsleuth.lab import Lab
from fabsleuth.store.tables.inspections import inspections

Grouping = Literal["lot", "machine", "product", "day"]

ALPHA = 0.01
LEAST_IMAGES = 5
_MOST_CHARTED = 60


def latest_inspections(lab: Lab, **ever: Sequence[str]) -> list[Row]:
    """Each image once, as it was last inspected, in the order taken. `ever` are labels that it once had."""
    case = inspections.c
    columns = (case.digest, case.page, case.lot, case.machine, case.product, case.taken_at, case.rule)
    query = sa.select(*columns, case.worst_pct, case.plausible, final_verdict).select_from(with_tickets)
    for label, names in ever.items():
        labelled = inspections.alias()
        query = query.where(case.digest.in_(sa.select(labelled.c.digest).where(labelled.c[label].in_(names))))
    latest: dict[tuple[str, int], Row] = {}
    for row in lab.database.rows(query.order_by(case.inspected_at, case.id)):
        earlier = latest.get((row["digest"], row["page"]), {})
        labels = {label: row[label] or earlier.get(label) for label in ("lot", "machine", "product")}
        latest[row["digest"], row["page"]] = row | labels | {"day": row["taken_at"].date()}
    return sorted(latest.values(), key=lambda row: row["taken_at"])


def labels(lab: Lab) -> dict[str, list[str]]:
    """The lots, machines and products that inspections name."""
    named = {}
    for label in ("lot", "machine", "product"):
        column = inspections.c[label]
        named[label] = [
            r[label] for r in lab.database.rows(sa.select(column).where(column.is_not(None)).distinct())
        ]
    return named


def trend(
    lab: Lab, by: Grouping, wanted: dict[str, Sequence[str]], since: date | None, until: date | None
) -> Finding:
    known, spelt = labels(lab), {}
    for label, names in wanted.items():
        for name in names:
            if name.casefold() not in map(str.casefold, known[label]):
                raise CannotAnswer(unknown(f"inspected {label}", name, known[label]))
        if names:
            spelt[label] = [name for name in known[label] if name.casefold() in map(str.casefold, names)]
    cases = [case for case in latest_inspections(lab, **spelt) if all(case[k] in spelt[k] for k in spelt)]
    cases = [case for case in cases if (since or date.min) <= case["day"] <= (until or date.max)]
    groups: dict[str, list[Row]] = defaultdict(list)
    for case in cases:
        if case[by]:
            groups[str(case[by]).casefold()].append(case)
    shares = {
        key: [case["worst_pct"] for case in group if case["plausible"]] for key, group in groups.items()
    }
    if not any(shares.values()):
        hint = (
            f" Give the {by} with `fabsleuth inspect --{by}`, or in the path." if cases and not groups else ""
        )
        raise CannotAnswer(f"No measured inspection in this scope has a {by}.{hint}")
    rows = [_row(by, group, shares[key]) for key, group in groups.items()]
    measured = [row for row in rows if row["mean_void_pct"] is not None]
    worst = max(measured, key=lambda row: row["mean_void_pct"])
    summary, verdicts = _conclusion(by, worst, rows, shares)
    caveats = []
    if unlabelled := sum(not case[by] for case in cases):
        caveats.append(f"Left out: {count(unlabelled, 'image')} with no {by}.")
    if implausible := sum(not case["plausible"] for group in groups.values() for case in group):
        caveats.append(f"The void shares leave out {count(implausible, 'image')} that could not be measured.")
    if len(rules := {case["rule"] for case in cases if case["plausible"]}) > 1:
        caveats.append(f"Images judged by different rules are mixed: {listing(sorted(rules))}.")
    filters = [f"{label} {listing(names)}" for label, names in wanted.items() if names]
    filters += [f"{word} {day}" for word, day in (("from", since), ("to", until)) if day]
    return Finding(
        summary=summary,
        rows=rows,
        figures=[_chart(by, measured)],
        verdicts=verdicts,
        caveats=caveats,
        scope=", ".join([*filters, "each image's worst region, dated by its file"]),
    )


def _row(by: Grouping, group: list[Row], shares: list[float]) -> Row:
    verdicts = Counter(case["final_verdict"] for case in group)
    return {
        by: str(group[0][by]),
        "images": len(group),
        "mean_void_pct": round(float(np.mean(shares)), 2) if shares else None,
        "max_void_pct": max(shares, default=None),
        "passed": verdicts["pass"],
        "failed": verdicts["fail"],
        "in_review": verdicts["review"],
        "first_taken": group[0]["day"],
    }


def _conclusion(
    by: Grouping, worst: Row, rows: list[Row], shares: dict[str, list[float]]
) -> tuple[str, list[Verdict]]:
    from scipy import stats

    subject = f"{by} {worst[by]}"
    own = shares[worst[by].casefold()]
    others = [share for key, group in shares.items() if key != worst[by].casefold() for share in group]
    level = f"{percent(worst['mean_void_pct'])} on average over {count(len(own), 'image')}"
    failed, waiting = (sum(row[column] for row in rows) for column in ("failed", "in_review"))
    outcome = f"Of {count(sum(row['images'] for row in rows), 'image')}, {failed:,} failed"
    outcome += f" and {waiting:,} still need review." if waiting else "."
    if not others:
        return f"Voids in {subject} take {level}. {outcome}", []
    summary = (
        f"Voiding is highest for {subject}: {level}, against {percent(float(np.mean(others)))} for the rest."
    )
    verdicts = []
    if min(len(own), len(others)) < LEAST_IMAGES:
        summary += " That is too few images to tell from chance."
    else:
        # The highest of many groups was picked after looking, hence Bonferroni's factor.
        chance = stats.mannwhitneyu(own, others, alternative="greater").pvalue * len(shares)
        verdicts = [Verdict(subject=subject, value="significant" if chance < ALPHA else "not significant")]
        summary += f" The difference is {verdicts[0].value}."
    means = [row["mean_void_pct"] for row in rows if row["mean_void_pct"] is not None]
    if by in ("lot", "day") and len(means) >= LEAST_IMAGES and len(set(means)) > 1:
        drift = stats.kendalltau(range(len(means)), means)
        course = (
            f"is {'rising' if drift.statistic > 0 else 'falling'}"
            if drift.pvalue < 0.05
            else "shows no steady trend"
        )
        summary += f" From {by} to {by} it {course}."
    return f"{summary}\n\n{outcome}", verdicts


def _chart(by: Grouping, rows: list[Row]) -> Figure:
    along = {"field": by, "type": "nominal", "sort": None, "title": by.capitalize()}
    height = {"type": "quantitative", "title": "Void share of the worst region (%)"}
    return chart(
        f"Voiding by {by}: mean (bar) and highest (tick)",
        rows[-_MOST_CHARTED:],
        width=560,
        layer=[
            {
                "mark": {"type": "bar", "color": ACCENT},
                "encoding": {"y": {"field": "mean_void_pct", **height}},
            },
            {
                "mark": {"type": "tick", "color": ALERT},
                "encoding": {"y": {"field": "max_void_pct", **height}},
            },
        ],
        encoding={"x": along},
    )
