"""Chooses what a report is about, and drafts it."""

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.tool import all_tools
from fabsleuth.knowledge.jobs import find_job
from fabsleuth.lab import Lab
from fabsleuth.reports import failures
from fabsleuth.reports.document import Kind
from fabsleuth.reports.draft import Draft
from fabsleuth.reports.yields import yield_report
from fabsleuth.testdata.scope import Scope

_ABOUT_A_FAILURE = {"diagnose", "next_steps", "search_cases", "trace_return", "lots_at_risk", "inspect_image"}


def draft(lab: Lab, kind: Kind | None, job_id: str | None, scope: Scope) -> Draft:
    """With no job or scope given, the run's evidence says which they are, and which kind fits."""
    named = {str(item.arguments["job"]) for item in lab.evidence if item.arguments.get("job")}
    if job_id is None and len(named) == 1 and scope == Scope():
        job_id = named.pop()
    job = find_job(lab, job_id) if job_id else None
    of_failure = scope == Scope() and any(item.tool in _ABOUT_A_FAILURE for item in lab.evidence)
    kind = kind or ("fa" if job or of_failure else "yield")
    if kind != "yield":
        return (failures.fa_report if kind == "fa" else failures.eight_d)(lab, job, scope)
    if job and scope == Scope():
        if not job.all_lots:
            raise CannotAnswer(f"Job {job.id} records no lot to report the yield of.")
        scope = Scope(lots=job.all_lots)
    return yield_report(lab, scope if scope != Scope() else _scope_of_run(lab))


def _scope_of_run(lab: Lab) -> Scope:
    """That of the first step that had one."""
    for item in lab.evidence:
        declared = all_tools().get(item.tool)
        given = {name: value for name, value in item.arguments.items() if name in Scope.model_fields}
        if given and declared and Scope in declared.groups.values():
            return Scope(**given)
    return Scope()
