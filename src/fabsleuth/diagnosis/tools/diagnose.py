"""What the failure is likely to be, what to do next, and the sign-off of a destructive step."""

import hashlib

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.core.wording import unknown
from fabsleuth.diagnosis.entries import names
from fabsleuth.lab import Lab
from fabsleuth.store.reviews import NeedsReview


@tool()
def diagnose(lab: Lab, findings: str = "", job: str | None = None) -> Finding:
    """Rank the failure mechanisms that could explain a failed part's findings, with the evidence for each.

    Args:
        findings: In free text: the part, how it fails, the stress, and what was and was not seen.
        job: A job whose recorded findings to read too.
    """
    from fabsleuth.diagnosis import history, results
    from fabsleuth.diagnosis.case import open_case

    case = open_case(lab, findings, job)
    similar = history.similar_jobs(lab, case.base, case.reading.text, job or "") if case.hypotheses else {}
    return results.diagnosis(case, similar)


@tool()
def next_steps(lab: Lab, findings: str = "", job: str | None = None) -> Finding:
    """Plan the next analysis methods for a failed part, in an order that destroys no evidence.

    Args:
        findings: In free text: the part, how it fails, what has been done to it and what that showed.
        job: A job whose recorded findings and steps to read too.
    """
    from fabsleuth.diagnosis import results
    from fabsleuth.diagnosis.case import open_case

    return results.next_steps(open_case(lab, findings, job))


@tool()
def choose_method(lab: Lab, query: str) -> Finding:
    """Name the analysis method that finds, shows or measures something, and what must come before it.

    Args:
        query: What is to be found, with any conditions: the sample's state, what was tried, non-destructive.
    """
    from fabsleuth.diagnosis.advice import method_advice
    from fabsleuth.diagnosis.case import open_case

    return method_advice(open_case(lab, query, None))


@tool()
def sign_off(lab: Lab, method: str, findings: str = "", job: str | None = None) -> Finding:
    """Ask a person to approve a destructive step on a sample, and report the decision.

    Args:
        method: The step, such as "decap" or "cross-section".
        findings: The sample, and what has been done to it and found.
        job: The job that the sample belongs to.
    """
    from fabsleuth.diagnosis import results
    from fabsleuth.diagnosis.case import open_case
    from fabsleuth.diagnosis.sample import recommended

    case = open_case(lab, findings, job)
    named = case.base.methods_in(method) or [case.base.methods[key] for key in recommended(case.base, method)]
    if not named:
        raise CannotAnswer(unknown("method", method, [m.short_name for m in case.base.methods.values()]))
    harmful = [m for m in named if m.harm != "none" or case.guard.objection(m)]
    if not harmful:
        return Finding(summary=f"No sign-off is needed for {names(named)}, which leaves the sample whole.")
    subject = names(harmful) + (f" on job {case.job.id}" if case.job else "")
    objection = case.guard.first_objection(m.id for m in named)
    harms = "; ".join(results.harms(case, m) for m in harmful)
    reason = objection or f"Nothing that it would rule out is still to be done. Take care: {harms}."
    # An approval holds for these findings only: new ones need a new decision.
    key = "destructive:" + hashlib.sha256(f"{subject}\n{case.reading.text}".encode()).hexdigest()
    details = {"methods": [m.name for m in harmful], "findings": case.reading.text, "objection": objection}
    ticket = lab.reviews.open("destructive", key, f"Sign-off for {subject}", reason, details)
    if ticket.decision is None:
        raise NeedsReview(ticket)
    verb = "approved" if ticket.decision == "approve" else "rejected"
    note = f" Their note: {ticket.note}" if ticket.note else ""
    row = ticket.model_dump(include={"decision", "decided_by", "decided_at", "note"})
    return Finding(
        summary=f"{ticket.decided_by} {verb} {subject} (ticket {ticket.id}).{note}\n\n{ticket.reason}",
        rows=[{"ticket": ticket.id, "method": m.name, **row} for m in harmful],
    )
