"""Finds the conditions of a question that no step applied."""

from fabsleuth.agent.linked import Linked
from fabsleuth.agent.literals import QUERY_TOOLS
from fabsleuth.agent.workflows.running import Outcome
from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.core.wording import listing
from fabsleuth.testdata.scope import Scope

# Slots that change what an answer means, so the user is told when no step took them.
_MATERIAL = {*Scope.model_fields, "test", "bin", "pin", "by", "below", "above", "first_pass", "sigma", "step"}
_MATERIAL |= {"customers", "packages", "low", "high", "to", "widen", "widen_pct", "x", "y", "chip_id", "tool"}
NARROWING = {*Scope.model_fields, "test", "bin", "first_pass"} - {"stage"}


def say_what_is_left_out(notes: list[str], ran: list[Workflow], linked: Linked, outcome: Outcome) -> None:
    """As the outcome's refusal where that makes the result misleading, and else as a note."""
    workflow = ran[0]
    unapplied = (linked.slots.keys() & _MATERIAL) - outcome.applied - {*linked.carried}
    left = [described(slot, linked.slots[slot]) for slot in sorted(unapplied)]
    notes += [note for note in linked.notes if note not in notes]
    unread = list(linked.unread)
    if workflow.exact:
        unread += left + (linked.hints.get("leftovers", []) if workflow.intent == "test_data" else [])
        # A pattern or a description picks lots that no scope holds.
        picks = (linked.hints.get("vague_scope"), linked.slots.get("pattern"))
        unread += [text for text in picks if text and not {"below", "above"} & linked.slots.keys()]
    else:
        # An analysis of other dies than those asked for is as misleading as a wrong count.
        unread += [described(slot, linked.slots[slot]) for slot in sorted(unapplied & NARROWING)]
    if any(step.tool in QUERY_TOOLS for step in workflow.steps):
        # A confirmed query may hold the very condition that no slot does.
        left, unread = [*left, *unread], []
    if beyond := [text for flow in ran for name, text in flow.cannot.items() if name in linked.stated]:
        outcome.refusal = beyond[0]
    elif unread:
        quoted = listing(f'"{condition}"' for condition in unread)
        outcome.refusal = f"This analysis cannot apply {quoted}, so what follows leaves that out."
    elif left:
        notes.append(f"Not applied: {'; '.join(left)}.")


def described(slot: str, value: object) -> str:
    return f"{slot.replace('_', ' ')} {listing(value) if isinstance(value, list) else value}"
