"""The outlines of the FA report and the 8D."""

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.knowledge.jobs import Job
from fabsleuth.lab import Lab
from fabsleuth.reports.dossier import Dossier
from fabsleuth.reports.draft import Draft
from fabsleuth.testdata.scope import Scope


def fa_report(lab: Lab, job: Job | None, scope: Scope) -> Draft:
    draft, case = _begin(lab, "Failure analysis report", job, scope)
    draft.section("Summary")
    case.summary()
    draft.section("Problem and samples")
    case.problem()
    case.samples()
    draft.section("Analysis and findings")
    case.findings()
    draft.section("The unit's test history")
    case.test_data()
    draft.section("Similar past jobs")
    case.precedents()
    draft.section("Mechanism and root cause")
    case.mechanism()
    case.entry("root_cause", "Recorded root cause")
    case.next_steps()
    draft.section("Material at risk")
    case.risk()
    draft.section("Corrective action and approval")
    case.entry("corrective_action")
    case.entry("approval", "Approval")
    case.appendices()
    return draft


def eight_d(lab: Lab, job: Job | None, scope: Scope) -> Draft:
    draft, case = _begin(lab, "8D report", job, scope)
    draft.section("Summary")
    case.summary()
    draft.section("D1 Team")
    case.entry("team")
    draft.section("D2 Problem description")
    case.problem()
    case.samples()
    draft.section("D3 Containment")
    case.entry("containment")
    draft.heading("Material at risk")
    case.risk()
    draft.section("D4 Root cause")
    draft.heading("Analysis and findings")
    case.findings()
    draft.heading("The unit's test history")
    case.test_data()
    draft.heading("Similar past jobs")
    case.precedents()
    draft.heading("Failure mechanism")
    case.mechanism()
    case.next_steps()
    draft.heading("Cause of occurrence")
    case.entry("root_cause")
    draft.heading("Cause of escape")
    case.escape()
    for title, entry in (
        ("D5 Permanent corrective actions", "corrective_action"),
        ("D6 Implementation and validation", "validation"),
        ("D7 Prevention of recurrence", "prevention"),
        ("D8 Closure", "approval"),
    ):
        draft.section(title)
        case.entry(entry)
    case.appendices()
    return draft


def _begin(lab: Lab, title: str, job: Job | None, scope: Scope) -> tuple[Draft, Dossier]:
    subject = " · ".join(filter(None, [job.product, job.customer])) if job else ""
    draft = Draft(lab, f"{title} {job.id}" if job else title, subject)
    case = Dossier(draft, job, scope)
    if not job and not draft.used:
        raise CannotAnswer("There is nothing to report on. Name a job, or ask about the failure first.")
    draft.document.facts = case.facts()
    return draft, case
