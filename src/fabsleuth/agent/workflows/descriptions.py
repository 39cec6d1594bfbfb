"""Takes a question as the description of a failure, whose codes and numbers are no names or filters."""

from fabsleuth.agent.linked import Linked
from fabsleuth.agent.workflows.workflow import Workflow

ABOUT_A_FAILURE = ("root_cause", "similar_jobs")


def describes_nothing(linked: Linked) -> bool:
    telling = {"topic", "job", "mechanisms", "packages", "customers", "lots", "products", "bin"}
    return not (linked.described or linked.stated & telling)


def as_description(workflow: Workflow, text: str, linked: Linked) -> tuple[str, Linked]:
    """The text and slots for the workflow. `linked` is left with what the next turn should inherit."""
    topic = linked.hints.get("topic", "").split()
    if "outside_job" in linked.hints and len(topic) > 1:
        # "RMA 4711: pin open after reflow" needs no record of that job.
        linked.slots.pop("job", None)
    linked.unknown = {
        slot: message for slot, message in linked.unknown.items() if slot not in ("name", "test")
    }

    # What was done to the sample decides which steps are safe, so a plan never goes without it.
    goes_on = "goes_on" in linked.hints or workflow.first_tool(linked.stated) in (
        "next_steps",
        "choose_method",
    )
    earlier = linked.described if goes_on else ""
    if workflow.intent == "similar_jobs" and not linked.is_narrative:
        for words in linked.hints.get("filters", []):
            text = " ".join(text.replace(words, "").split())
        text = text if topic or not earlier else ""
    linked.described = earlier if text in earlier else f"{earlier} {text}".strip()

    if linked.is_narrative:
        return linked.described, Linked(slots={"job": linked.slots["job"]} if "job" in linked.slots else {})
    return linked.described, linked
