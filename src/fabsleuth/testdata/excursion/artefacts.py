"""Losses that testing itself makes: a bad site, poor contact, a changed limit."""

from collections import Counter

import numpy as np

from fabsleuth.core import wording
from fabsleuth.core.finding import Row
from fabsleuth.testdata import plots
from fabsleuth.testdata.commonality.baseline import angle
from fabsleuth.testdata.excursion.causes import Cause, Inquiry, Rank
from fabsleuth.testdata.excursion.loss import MOST, Loss

_SITE_SIGMAS, _SITE_RATIO = 4.0, 1.8
_FEWEST_RECOVERED = 8
_SHIFT_SIGMAS = 0.75


def check_sites(loss: Loss, inquiry: Inquiry) -> None:
    """Whether up to half of the sites hold the loss. They share each wafer, so dies are the unit here."""
    sites = loss.cohort.rows(
        f"""SELECT site, count(*) AS dies, count(*) FILTER (WHERE {loss.failing}) AS lost
            FROM counted p WHERE site IS NOT NULL AND {loss.within("hit")}
            GROUP BY 1 ORDER BY lost / dies DESC""",
        hit=loss.keys(loss.hit),
    )
    if len(sites) < 2:
        return
    dies, lost = (np.array([site[name] for site in sites], dtype=float) for name in ("dies", "lost"))
    half = len(sites) // 2
    inside, failed = dies.cumsum()[:half], lost.cumsum()[:half]
    outside, rest = dies.sum() - inside, lost.sum() - failed
    sigmas = (angle(failed, inside) - angle(rest, outside)) / np.sqrt(0.25 / inside + 0.25 / outside)
    cut = int(sigmas.argmax())
    high, low = failed[cut] / inside[cut], rest[cut] / outside[cut]
    excess = inside[cut] * (high - low)
    needed = loss.excess / 2 if loss.abnormal else dies.sum() * loss.baseline.material / 100
    if sigmas[cut] < _SITE_SIGMAS or excess < needed or high < _SITE_RATIO * low:
        inquiry.cleared.append("no test site holds the loss")
        return

    bad = sorted(site["site"] for site in sites[: cut + 1])
    name = f"{'site' if len(bad) == 1 else 'sites'} {wording.listing(bad)}"
    hardware = _usual(loss, "probe_card", "probe card") or _usual(loss, "load_board", "load board")
    contact = "needles" if loss.cohort.noun == "die" else "socket"
    inquiry.causes.append(
        Cause(
            Rank.SITE,
            "strong",
            "site",
            f"test {name}" + (f" of {hardware}" if hardware else ""),
            f"{wording.percent(100 * high)} of the {loss.cohort.noun}s on {name} are lost this way, against "
            f"{wording.percent(100 * low)} on the other sites",
            f"Retest the rejects of {name} on another site, then inspect its {contact} and tester channels.",
        )
    )
    rates = [(f"site {site['site']}", 100 * site["lost"] / site["dies"]) for site in sites]
    flagged = [f"site {site}" for site in bad]
    inquiry.figures.append(plots.bars("Loss by test site", rates, "First-pass loss (%)", flagged))


def check_retests(loss: Loss, inquiry: Inquiry) -> None:
    population, baseline, hit = loss.population, loss.baseline, loss.hit
    failed, rejected = population.fails[hit].sum(), population.rejects[hit].sum()
    first, final = (
        (baseline.first.excess(hit), baseline.final.excess(hit)) if loss.abnormal else (failed, rejected)
    )
    recovered, retests = int(failed - rejected), int(population.retests[hit].sum())
    count = loss.cohort.count
    enough = loss.abnormal or recovered >= population.dies[hit].sum() * baseline.material / 100
    if recovered >= _FEWEST_RECOVERED and first - final >= max(first, loss.excess) / 2 > 0 and enough:
        hardware = _usual(loss, "probe_card", "probe card") or _usual(loss, "load_board", "load board")
        cause = Cause(
            Rank.RETEST,
            "strong" if loss.abnormal else "likely",
            "contact",
            "poor contact or an unrepeatable test" + (f" on {hardware}" if hardware else ""),
            f"retest recovered {recovered:,} of the {count(int(failed))} that failed first "
            f"({wording.percent(100 * recovered / failed)})",
            "Clean and inspect the probes or sockets, and check overdrive and the test's repeatability.",
        )
        inquiry.causes.append(cause)
    elif loss.abnormal and not retests and first < final / 2:
        usual = wording.percent(baseline.first.percent - baseline.final.percent)
        evidence = f"nothing was retested, while retest usually recovers {usual} of all {loss.cohort.noun}s"
        check = "Retest the rejects, or load the retest's datalog."
        inquiry.causes.append(Cause(Rank.RETEST, "likely", "no_retest", "a missing retest", evidence, check))
    elif retests >= failed / 2 > 0:
        inquiry.cleared.append(f"retest recovered {recovered:,} of {count(int(failed))}")
    elif loss.abnormal:
        inquiry.caveats.append("Most rejects were not retested, so recovery on retest could not be judged.")


def check_readings(loss: Loss, inquiry: Inquiry) -> None:
    """Compare the failing tests' limits and distributions with those of normal lots."""
    if not loss.tests or not loss.reference.any() or not loss.abnormal:
        return
    readings = _readings(loss)
    tightened = [test for test in loss.tests if readings.get(test["test_id"], {}).get("within_old")]
    saved = sum(readings[test["test_id"]]["within_old"] for test in tightened)
    lead = loss.tests[0]
    reading = readings.get(lead["test_id"])
    if saved >= loss.excess / 2:
        worst = max(tightened, key=lambda test: readings[test["test_id"]]["within_old"])
        inquiry.causes.append(_limit_change(loss, worst, readings[worst["test_id"]]))
    elif reading and not reading["normal_results"] and reading["normal_datalogged"] and loss.one_test:
        revision = _usual(loss, "revision", "program revision")
        name = f"the new test {lead['label']}" + (f" in {revision}" if revision else "")
        evidence = f"it fails {wording.percent(lead['fail_pct'])}, and the normal lots did not run it"
        check = "Review the test's limits against its characterisation."
        inquiry.causes.append(Cause(Rank.LIMITS, "likely", "program", name, evidence, check, shared=True))
    elif reading and reading["median"] is not None and reading["normal_median"] is not None:
        inquiry.cleared.append("no limit change accounts for it")
        if shift := _shift(loss, lead, reading):
            inquiry.causes.append(shift)


def _readings(loss: Loss) -> dict[int, Row]:
    """For each failing test, its most failing pin in the hit rows beside the same pin in normal rows."""
    ids = ", ".join(str(test["test_id"]) for test in loss.tests)
    rows = loss.cohort.rows(
        f"""WITH readings AS MATERIALIZED (
                SELECT r.*, coalesce(pin, '') AS place, {loss.within("hit")} AS hit
                FROM results r JOIN counted p USING (part_id)
                WHERE test_id IN ({ids}) AND {loss.within("both")}
            ), normal AS (
                SELECT test_id, place, count(*) AS normal_results, min(low) AS old_low, max(high) AS old_high,
                       median(value) AS normal_median,
                       quantile_cont(value, 0.75) - quantile_cont(value, 0.25) AS normal_iqr
                FROM readings WHERE NOT hit GROUP BY 1, 2
            )
            SELECT test_id, any_value(normal_results) AS normal_results, any_value(old_low) AS old_low,
                   any_value(old_high) AS old_high, any_value(normal_median) AS normal_median,
                   any_value(normal_iqr) AS normal_iqr, median(value) AS median,
                   max(low) AS low, min(high) AS high,
                   count(DISTINCT part_id) FILTER (WHERE NOT passed) AS failed,
                   count(DISTINCT part_id) FILTER (
                       WHERE NOT passed AND normal_results > 0 AND (value < low OR value > high)
                         AND NOT coalesce(value < old_low OR value > old_high, false)) AS within_old,
                   count(*) FILTER (WHERE value > high) >= count(*) FILTER (WHERE value < low) AS fails_high
            FROM readings LEFT JOIN normal USING (test_id, place)
            WHERE hit GROUP BY test_id, place ORDER BY failed""",
        hit=loss.keys(loss.hit),
        both=loss.keys(loss.hit | loss.reference),
    )
    new = any(not row["normal_results"] for row in rows) and _is_datalogged(loss)
    return {row["test_id"]: row | {"normal_datalogged": new} for row in rows}


def _is_datalogged(loss: Loss) -> bool:
    """Whether the normal lots log passing results, so that a test with none was not run."""
    query = f"""SELECT 1 FROM results r JOIN counted p USING (part_id)
                WHERE r.passed AND {loss.within("normal")} LIMIT 1"""
    return bool(loss.cohort.rows(query, normal=loss.keys(loss.reference)))


def _limit_change(loss: Loss, test: Row, reading: Row) -> Cause:
    side = "high" if reading["fails_high"] else "low"
    old, new = (
        "none" if reading[key] is None else wording.quantity(reading[key], test["unit"])
        for key in (f"old_{side}", side)
    )
    revision = _usual(loss, "revision", "program revision")
    return Cause(
        Rank.LIMITS,
        "strong",
        "limit_change",
        f"a limit change on {test['label']}" + (f" in {revision}" if revision else ""),
        f"its {side} limit is {new} against {old} in normal lots, and {reading['within_old']:,} of its "
        f"{reading['failed']:,} fails lie within the wider limit",
        "Check that the limit change was intended and approved, before rescreening to the old limit.",
        "The gain from the old limit is an upper bound where testing stops at the first fail.",
        shared=True,
    )


def _shift(loss: Loss, test: Row, reading: Row) -> Cause | None:
    """The whole distribution has moved towards the limit, which defects do not do."""
    moved = (reading["median"] - reading["normal_median"]) * (1 if reading["fails_high"] else -1)
    sigma = reading["normal_iqr"] / 1.35
    if not sigma or moved < _SHIFT_SIGMAS * sigma or test["excess"] < MOST / 2 * loss.excess:
        return None
    now, usual = (wording.quantity(reading[key], test["unit"]) for key in ("median", "normal_median"))
    return Cause(
        Rank.SHIFT,
        "likely",
        "shift",
        f"a parametric shift in {test['label']}",
        f"its median moved from {usual} to {now}, by {moved / sigma:.1f} σ",
        f"Measure a few rejects away from {_usual(loss, 'tester', 'tester') or 'this tester'}, "
        "to tell a shift in the silicon from an offset in the test cell.",
    )


def _usual(loss: Loss, column: str, noun: str) -> str:
    """ "probe card PC-1", if the hit rows all ran on one."""
    values = Counter(loss.population.cell[column][loss.hit])
    return f"{noun} {next(iter(values))}" if len(values) == 1 and all(values) else ""
