"""The report of one run: its question, its answer and each piece of evidence."""

from fabsleuth.core.run import Run
from fabsleuth.lab import Lab
from fabsleuth.reports.document import Document, Text
from fabsleuth.reports.draft import Draft

_UNFINISHED = {
    "running": "The run has not finished.",
    "needs_review": "The run waits for a person's decision.",
    "failed": "The run failed, so its answer may be incomplete.",
}


def run_document(lab: Lab, run: Run) -> Document:
    draft = Draft(lab, f"Investigation report {run.id}", "")
    draft.document.facts = {
        "Asked": f"{run.started_at:%Y-%m-%d %H:%M %Z}".strip(),
        "Status": run.status.replace("_", " "),
        "Planner": run.planner,
        "Model": run.model,
    }
    for item in run.evidence:
        draft.cite_evidence(item, item.id)
    draft.section("Question")
    draft.add(Text(run.question))
    draft.section("Answer")
    hypotheses = [claim.text for claim in run.claims if claim.kind == "hypothesis"]
    # The last paragraph holds any hypotheses.
    for text in run.plain_answer.split("\n\n")[: -1 if hypotheses else None]:
        if text.strip():
            draft.add(Text(text))
    if hypotheses:
        draft.add(Text(f"The model's own, not from the lab's data: {' '.join(hypotheses)}", "hypothesis"))
    if run.status in _UNFINISHED:
        draft.gap(_UNFINISHED[run.status])
    draft.note(run.notices)
    answered = " ".join(claim.text for claim in run.claims)
    for item in run.evidence:
        draft.section(f"{item.id} {item.tool.replace('_', ' ').capitalize()}")
        draft.lead(item, "hypothesis" if item.finding.causes else "body")
        draft.finding(item, part=slice(1, None), omit=lambda text: " ".join(text.split()) in answered)
    return draft.document
