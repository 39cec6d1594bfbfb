"""Looking up, counting and recording FA jobs."""

from datetime import date
from typing import Literal

import sqlalchemy as sa

from fabsleuth.core import charts
from fabsleuth.core.errors import UsageError
from fabsleuth.core.finding import Finding, Source
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import as_name, count, listing, percent, quoted
from fabsleuth.knowledge.filters import JobFilters
from fabsleuth.knowledge.ids import id_key
from fabsleuth.knowledge.job_wording import (
    describe_job,
    describe_sample,
    job_row,
    shorten,
    slips_read,
    there_are,
)
from fabsleuth.knowledge.jobs import Job, Sample, Step, find_job
from fabsleuth.knowledge.needs import AnyJobs, Jobs, loaded_only
from fabsleuth.lab import Lab
from fabsleuth.store.tables.documents import passages
from fabsleuth.store.tables.sources import sources

Grouping = Literal[
    "mechanism", "package", "product", "customer", "root_cause", "failure_mode", "status",
    "year", "quarter", "month",
]  # fmt: skip

_TOLD = 12


@tool(needs=[AnyJobs])
def get_job(lab: Lab, job: str) -> Finding:
    """Show one FA job by its id: the complaint, samples, steps, findings, mechanism and root cause.

    Args:
        job: The job's id.
    """
    found = find_job(lab, job)
    tied = sa.select(sources.c.name).join(passages).where(passages.c.job == id_key(found.id)).distinct()
    documents = sorted(row["name"] for row in lab.database.rows(tied))
    return Finding(
        summary=describe_job(found)
        + (f"\n\nDocuments: {listing(map(as_name, documents))}." if documents else ""),
        rows=[job_row(found) | ({"documents": documents} if documents else {})],
        sources=[_cite(found), *(Source(kind="file", ref=name) for name in documents)],
    )


@tool(needs=[Jobs])
def count_jobs(
    lab: Lab, filters: JobFilters, by: Grouping = "mechanism", query: str = "", top: int = 20
) -> Finding:
    """Count FA jobs by mechanism, package, product, customer, root cause or period.

    Args:
        by: What to count by.
        query: Count only the jobs that report all of these words, such as "delamination".
        top: How many groups to list. Periods are all listed.
    """
    from fabsleuth.knowledge import job_counts

    if top < 1:
        raise UsageError("top must be at least 1.")
    total, groups, unrecorded, scope, unmatched, slips = job_counts.count_jobs(lab, by, query, filters)
    scope = ", ".join(filter(None, [f"reporting {quoted(query)}" if query.strip() else "", scope]))
    label, in_time = by.replace("_", " "), by in job_counts.PERIODS
    rows = [{by: name, "jobs": jobs, "share_pct": 100 * jobs / total} for name, jobs in groups]
    rows = rows if in_time else rows[:top]
    paragraphs = [there_are(total, scope) + "."]
    paragraphs[0] += f" {slips_read(slips)}" if slips else ""
    if unmatched:
        missing = listing([f'"{word}"' for word in unmatched], joiner="or")
        paragraphs[0] += f" A job must hold every word of the query, and none holds {missing}."
    if groups:
        paragraphs[0] += _leaders(groups, total, f"{'busiest' if in_time else 'commonest'} {label}")
    if len(groups) > 1:
        told = groups[-_TOLD:] if in_time else groups[: min(top, _TOLD)]
        shares = "; ".join(f"{as_name(shorten(name, 100))}, {_share(jobs, total)}" for name, jobs in told)
        unsaid = f"; and {len(groups) - len(told):,} {'earlier' if in_time else 'more'}"
        paragraphs.append(f"By {label}: {shares}{unsaid if len(groups) > len(told) else ''}.")
    if unrecorded:
        paragraphs[-1] += f" No {'date' if in_time else label} is recorded for {count(unrecorded, 'job')}."

    names = {"field": by, "type": "ordinal", "sort": None, "title": None}
    amounts = {"field": "jobs", "type": "quantitative", "title": "Jobs", "axis": {"tickMinStep": 1}}
    layout = {"x": names, "y": amounts} if in_time else {"y": names, "x": amounts}
    figure = charts.chart(
        f"Jobs by {label}", rows[-60:] if in_time else rows[:60], mark="bar", encoding=layout
    )
    return Finding(
        summary="\n\n".join(paragraphs),
        rows=rows,
        figures=[figure] if len(rows) > 1 else [],
        scope=scope or "all jobs",
        caveats=loaded_only(lab),
    )


def _leaders(groups: list[tuple[str, int]], total: int, title: str) -> str:
    most = max(jobs for _, jobs in groups)
    names = [as_name(shorten(name, 100)) for name, jobs in groups if jobs == most]
    if len(names) == 1:
        return f" The {title} is {names[0]}, with {_share(most, total)}."
    return f" {listing(names, 4)} tie as the {title}, each with {_share(most, total)}."


def _share(jobs: int, total: int) -> str:
    return f"{count(jobs, 'job')} ({percent(100 * jobs / total)})"


@tool(writes=True)
def open_job(
    lab: Lab,
    summary: str,
    job: str = "",
    product: str = "",
    package: str = "",
    customer: str = "",
    lots: list[str] | None = None,
    failure_mode: str = "",
    point_of_failure: str = "",
    stress: str = "",
) -> Finding:
    """Open a new FA job.

    Args:
        summary: What failed, and how.
        job: The id to give it. By default it gets the next free one.
        point_of_failure: Where it failed, such as "field" or "final test".
        stress: The stress that it failed after.
    """
    from fabsleuth.knowledge import job_recording

    if not summary.strip():
        raise UsageError("A job needs a summary of what failed.")
    new = Job(
        id=job.strip(),
        summary=summary,
        product=product,
        package=package,
        customer=customer,
        lots=lots or [],
        failure_mode=failure_mode,
        point_of_failure=point_of_failure,
        stress=stress,
    )
    opened = job_recording.open_job(lab, new)
    return _recorded(opened, f"Opened job {opened.id}: {shorten(summary, 300)}.")


@tool(needs=[AnyJobs], writes=True)
def add_sample(
    lab: Lab,
    job: str,
    sample: str,
    lot: str = "",
    wafer: str = "",
    x: int | None = None,
    y: int | None = None,
    chip_id: str = "",
    note: str = "",
) -> Finding:
    """Add a sample to an FA job, or add to what is known of one.

    Args:
        job: The job's id.
        sample: The sample's name or serial number.
        x: The die's column on its wafer.
        y: The die's row on its wafer.
    """
    from fabsleuth.knowledge import job_recording

    if not id_key(sample):
        raise UsageError("A sample needs a name or a serial number.")
    added = Sample(name=sample.strip(), lot=lot, wafer=wafer, x=x, y=y, chip_id=chip_id, note=note)
    changed = job_recording.add_to_job(lab, Job(id=job, samples=[added]))
    return _recorded(changed, f"Recorded sample {describe_sample(added)} in job {changed.id}.")


@tool(needs=[AnyJobs], writes=True)
def record_finding(
    lab: Lab,
    job: str,
    finding: str = "",
    method: str = "",
    sample: str = "",
    mechanism: str = "",
    root_cause: str = "",
    status: str = "",
) -> Finding:
    """Record a step and its finding in an FA job, or the job's mechanism, root cause or status.

    Args:
        job: The job's id.
        finding: What was seen, or was not.
        method: The method that was applied, such as "X-ray".
        sample: The sample that it was applied to. A new name adds a sample.
    """
    from fabsleuth.knowledge import job_recording

    step = Step(method=method.strip(), finding=finding.strip(), sample=sample.strip(), date=date.today())
    conclusions = {"mechanism": mechanism.strip(), "root_cause": root_cause.strip(), "status": status.strip()}
    told = [str(step), *(f"{name.replace('_', ' ')}: {text}" for name, text in conclusions.items() if text)]
    if not any(told):
        raise UsageError(
            "There is nothing to record. Give a finding, method, mechanism, root cause or status."
        )
    addition = Job(
        id=job, steps=[step] if str(step) else [], samples=[Sample(name=step.sample)] if step.sample else []
    )
    changed = job_recording.add_to_job(lab, addition.model_copy(update=conclusions))
    return _recorded(changed, f"Recorded in job {changed.id}: {shorten('; '.join(filter(None, told)), 500)}.")


def _recorded(job: Job, summary: str) -> Finding:
    return Finding(summary=summary, rows=[job_row(job)], sources=[_cite(job)])


def _cite(job: Job) -> Source:
    return Source(kind="job", ref=job.id, location=", ".join(job.sources))
