"""A traced return and its exposure, worded for the engineer."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.export import to_csv
from fabsleuth.core.finding import Figure, Finding, Row, Source, Verdict
from fabsleuth.core.wording import count, listing, percent, quantity
from fabsleuth.diagnosis.tracing.exposure import Exposure
from fabsleuth.diagnosis.tracing.origin import at_sort
from fabsleuth.diagnosis.tracing.standing import TIMERS, Standing, telling_failures
from fabsleuth.diagnosis.tracing.surroundings import among_peers, neighbourhood
from fabsleuth.diagnosis.tracing.trace import Judged, Trace, Unit
from fabsleuth.knowledge.job_wording import describe_sample
from fabsleuth.lab import Lab
from fabsleuth.testdata import context, groupings
from fabsleuth.testdata.bins import bin_label, test_label
from fabsleuth.testdata.cohorts import cohorts, paragraphs, upper_first
from fabsleuth.testdata.outliers.part_average import FEWEST_PEERS, screen
from fabsleuth.testdata.parametric import describe_limits
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.settings import analysis_settings

_MOST_READINGS, _MOST_DRAWN, _MOST_SOURCE_LOTS = 25, 3, 4
_BAD_NEIGHBOURS = 3
_READING = ("test", "number", "pin", "value", "unit", "low", "high", "median", "robust_sigmas")
_NOT_PROOF = "A reading that stands out is a lead, not the cause: check that the test bears on the failure."
_NOT_SHIPMENTS = "Shipments and stock are not in the data: the counts are of parts that passed test."


@dataclass
class _Account:
    lead: str
    details: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)


def traced(lab: Lab, trace: Trace) -> Finding:
    accounts = [_die(lab, trace, unit) if unit.stages else _lot_only(lab, unit) for unit in trace.units]
    texts = [text for account in accounts for text in (account.lead, *account.details)]
    known = [unit for unit in trace.units if unit.stages]
    odd = [unit for unit in known if any(stage.stands_out for stage in unit.stages)]
    if len(accounts) > 1:
        rejects = sum(any(not stage.record.part["passed"] for stage in unit.stages) for unit in known)
        failed = f", and {rejects} had failed a test stage" if rejects else ""
        found = f"{len(known)} could be identified; {len(odd)} stood out at test{failed}"
        texts.insert(0, f"Of the {len(accounts)} traced, {found if known else 'no die is known'}.")
        if odd:
            texts[0] += f" {accounts[trace.units.index(odd[0])].lead}"
    verdicts = [
        Verdict(subject=stage.record.name, value="abnormal" if stage.stands_out else "healthy")
        for unit in known
        for stage in unit.stages
        if stage.standing and stage.record.part["passed"]
    ]
    return Finding(
        summary=paragraphs(*texts, " ".join(_at_risk(trace))),
        rows=[row for account in accounts for row in account.rows],
        figures=[figure for account in accounts[:_MOST_DRAWN] for figure in account.figures],
        sources=_sources(lab, trace, [source for account in accounts for source in account.sources]),
        scope=_scope(trace),
        caveats=trace.caveats + [_NOT_PROOF] * bool(odd),
        verdicts=verdicts,
    )


def at_risk(lab: Lab, trace: Trace) -> Finding:
    found = trace.exposure
    texts = [" ".join(_at_risk(trace))]
    if found.dies:
        worst = [f"{_place(die)} ({die['robust_sigmas']:+.1f} robust sigmas)" for die in found.dies[:5]]
        texts.append(f"The furthest out: {'; '.join(worst)}.")
    caveats = [*trace.caveats, _NOT_SHIPMENTS] + [_NOT_PROOF] * bool(found.signatures)
    if not context.sources(lab, "genealogy"):
        caveats.append("No lot genealogy is loaded, so lots that were split or merged may be missing.")
    dies = [{name: value for name, value in die.items() if name != "part_id"} for die in found.dies]
    own = [source for unit in trace.units for s in unit.stages for source in s.record.selection.sources()]
    return Finding(
        summary=paragraphs(*texts),
        rows=found.lots,
        artifacts=[lab.artifacts.save("dies-at-risk.csv", to_csv(dies), label="Dies at risk")]
        if dies
        else [],
        sources=_sources(lab, trace, own + found.sources),
        scope=_scope(trace),
        caveats=caveats,
    )


def _scope(trace: Trace) -> str:
    samples = "; ".join(describe_sample(unit.origin.sample) for unit in trace.units)
    return f"job {trace.job.id}: {samples}" if trace.job else samples


def _sources(lab: Lab, trace: Trace, files: list[Source]) -> list[Source]:
    job = [Source(kind="job", ref=trace.job.id)] if trace.job else []
    return list({str(s): s for s in job + files + context.sources(lab, "genealogy", "chip_ids")}.values())


def _place(die: Row) -> str:
    unit = f"unit {die['chip_id'] or die['serial'] or 'with no id'}"
    what = unit if die["x"] is None else f"x {die['x']}, y {die['y']}"
    return f"{what} of {groupings.name(die, ['wafer' if die['wafer'] else 'lot'])}"


def _die(lab: Lab, trace: Trace, unit: Unit) -> _Account:
    """The stage that tells most leads: one that it failed, else one where it stood out, else the first."""
    main = min(unit.stages, key=lambda stage: (bool(stage.record.part["passed"]), not stage.stands_out))
    name = unit.origin.sample.name
    verdict, *detail = _stage(main)
    account = _Account(f"Sample {name}: {verdict}" if name else upper_first(verdict), [" ".join(detail)])
    if main.standing:
        account.figures.append(among_peers(main.record, main.standing))
    placed = next((s.record for s in unit.stages if s.record.part["x"] is not None), None)
    if placed:
        with suppress(CannotAnswer):
            around = neighbourhood(lab, placed)
            bad = around.failing >= _BAD_NEIGHBOURS and around.chance < analysis_settings(lab).significance
            remark = "more than chance gives, so it lay in a bad neighbourhood" if bad else "nothing unusual"
            account.details.append(
                f"Of its {count(around.tested, 'tested neighbour')}, {around.failing or 'none'} failed, on a "
                f"wafer where {percent(around.wafer_fail_pct)} of dies fail: {remark}."
            )
            account.figures.append(around.figure)
    account.details += [" ".join(_stage(stage, brief=True)) for stage in unit.stages if stage is not main]
    sorts = [at_sort(stage.record) for stage in unit.stages]
    if all(sorts) or not any(sorts):
        other = "final test" if sorts[0] else "wafer sort"
        why = (
            "No record at {} could be matched to it."
            if trace.lineage.both_stages
            else "No {} data is loaded."
        )
        account.details.append(why.format(other))
    for stage in unit.stages:
        account.rows += _rows(stage)
        account.sources += stage.record.selection.sources()
    return account


def _stage(judged: Judged, brief: bool = False) -> list[str]:
    """The verdict on a die at one stage, then the detail."""
    record, standing = judged.record, judged.standing
    part, name = record.part, upper_first(record.name)
    noun = "die" if at_sort(record) else "unit"
    outcomes = [_outcome(insertion) for insertion in record.insertions]
    retests = f"It was tested {len(outcomes)} times: it {', then '.join(outcomes)}." * (len(outcomes) > 1)
    failing = telling_failures(record)
    failed = listing((_reading(row) for row in failing), 3)
    if part["passed"] is False:
        return [
            f"{name} {outcomes[-1]}, so it should not have been shipped. Check the unit's identity and the "
            "map's orientation first, then how rejects are kept out.",
            f"Its failing results: {failed}." if failing else "",
            retests,
        ]
    if failing:
        retests += f" It was not rejected, although the datalog flags as failing: {failed}."
    if standing is None:
        why = (
            f"no test of it varies among {FEWEST_PEERS} or more good {noun}s"
            if record.readings
            else "the datalog holds no readings for it"
        )
        return [f"{name} {outcomes[-1]}. Whether it was an outlier cannot be told: {why}.", retests]
    reading = _reading(standing.furthest, standing.peers)
    verdict = {
        "outlier": f"but it was an outlier in its {standing.peers}: {reading}",
        "unusual": f"but it was unusual for its {standing.peers}, short of a clear outlier: {reading}",
        "ordinary": f"and it was not an outlier in its {' or '.join(s.peers for s in judged.standings)}",
    }
    if flagged := [test_label(row) for row in standing.beyond_limits]:
        verdict["ordinary"] += (
            " once all its tests are allowed for, though it is "
            f"beyond part average limits on {listing(flagged, 2)}"
        )
    lead = f"{name} {outcomes[-1]}, {verdict[standing.level]}."
    if brief:
        return [lead, retests]
    shares = [
        f"{f'{s.as_far:,}' if s.as_far else 'none'} of the {s.others:,} in its {s.peers}"
        for s in judged.standings
    ]
    detail = [
        f"Its furthest reading: {reading}." if standing.level == "ordinary" else "",
        f"Taking all {count(len(standing.readings), 'reading')} together, other good {noun}s that lie as far "
        f"out on some test: {listing(shares)}.",
        _screening(standing),
    ]
    return [lead, *detail, retests]


def _screening(standing: Standing) -> str:
    screen = f"part average testing per {standing.peers}"
    if not standing.beyond_limits:
        return f"Its readings are inside the limits of {screen}, so that screen would have passed it."
    beyond = (f"{test_label(row)} at {row['robust_sigmas']:+,.1f} σ" for row in standing.beyond_limits)
    text = upper_first(f"{screen} would have flagged it, on {listing(beyond, 4)}.")
    if standing.level == "ordinary":
        text += " Such readings are common here, so they are a lead only if the test bears on the failure."
    return text


def _outcome(part: Row) -> str:
    label = bin_label({"bin": part["hard_bin"], "bin_name": part["hard_bin_name"]})
    verb = {True: "passed", False: "failed", None: "was tested"}[part["passed"]]
    return verb if part["hard_bin"] is None else f"{verb} in {label}"


def _reading(row: Row, peers: str = "") -> str:
    if row["value"] is None:
        return test_label(row)
    text = f"{test_label(row)} read {quantity(row['value'], row['unit'])} against {describe_limits(row)}"
    if peers:
        side = "above" if row["robust_sigmas"] > 0 else "below"
        median = quantity(row["median"], row["unit"])
        text += f", {abs(row['robust_sigmas']):,.1f} robust sigmas {side} the {peers}'s median of {median}"
    return text


def _rows(judged: Judged) -> list[Row]:
    part, standing = judged.record.part, judged.standing
    place = {column: part[column] for column in ("lot", "wafer", "x", "y", "stage", "hard_bin")}
    readings = standing.readings if standing and part["passed"] is not False else judged.record.readings
    return [
        place | {name: row[name] for name in _READING} | {"stands_out": judged.stands_out and not rank}
        for rank, row in enumerate(readings[:_MOST_READINGS])
    ] or [place]


def _lot_only(lab: Lab, unit: Unit) -> _Account:
    """With no die known: how the material that it came from tested, and the outliers among it."""
    origin = unit.origin
    account = _Account(
        f"The unit from lot {origin.sample.lot} cannot be identified, so whether it was an outlier is not "
        f"known. {origin.doubt}"
    )
    for source in origin.sources[:_MOST_SOURCE_LOTS]:
        wafers = [origin.sample.wafer] if origin.sample.wafer else sorted(source.wafers or [])
        selection = select(lab, Scope(lots=[source.lot]))
        with suppress(CannotAnswer):
            selection = select(lab, Scope(lots=[source.lot], wafers=wafers))
        account.sources += selection.sources()
        for cohort in cohorts(selection):
            counts = "SELECT count(*) AS dies, count(*) FILTER (WHERE passed) AS good FROM counted"
            row: Row = {"lot": source.lot} | cohort.columns | cohort.rows(counts)[0]
            link = "It came from " if source.distance else "It was one of "
            text = f"{link}{cohort.subject}, where {row['good']:,} of {cohort.count(row['dies'])} passed."
            with suppress(CannotAnswer):
                outliers = [d for d in screen(lab, cohort).dies if not re.search(TIMERS, d["test"].lower())]
                row["outliers"] = len(outliers)
                text += f" Part average testing flags {len(outliers) or 'none'} of the good ones"
                for die in outliers[:1]:
                    text += f", the furthest being {_place(die)} on {test_label(die)}"
                text += "."
            account.details.append(text)
            account.rows.append(row)
    if len(origin.sources) > _MOST_SOURCE_LOTS:
        rest = origin.sources[_MOST_SOURCE_LOTS:]
        account.details.append(f"It may also have come from {listing((r.lot for r in rest), 8, 'or')}.")
    return account


def _at_risk(trace: Trace) -> list[str]:
    found = trace.exposure
    related = [
        f"lot {row['lot']}"
        + ("" if row["good_dies"] is None else f" ({count(row['good_dies'], 'good part')})")
        for row in found.related
    ]
    by_history = f"At risk by shared history: {listing(related)}." if related else ""
    if found.signatures:
        return [_alike(found), by_history] if found.dies else [by_history, _alike(found)]
    if any(unit.stages for unit in trace.units):
        return [by_history, "The unit shows no signature at test by which to single out other dies."]
    return [by_history, "Without the die, there is no signature by which to single out other dies."]


def _alike(found: Exposure) -> str:
    signature = listing(found.signatures, 3, "or")
    product = found.signatures[0].product
    among = f" of {product}" if product else ""
    if not found.dies:
        return f"No other good part{among} in the loaded data has the same signature: {signature}."
    per_lot = [row for row in found.lots if any(die["lot"] == row["lot"] for die in found.dies)]
    per_lot.sort(key=lambda row: -row["dies_with_signature"])
    lots = listing((f"{row['dies_with_signature']:,} in lot {row['lot']}" for row in per_lot), 6)
    verb = "has" if len(found.dies) == 1 else "have"
    text = f"{count(len(found.dies), 'other good part')}{among} {verb} the same signature"
    text += f" ({signature}){f': {lots}' if lots else ''}."
    if tested := [die for die in found.dies if die["passed_final"] is not None]:
        passed = sum(die["passed_final"] for die in tested)
        text += f" Of the {len(tested):,} matched at final test, {passed:,} passed it."
    return text
