"""A model's own reasoning about a failure."""

from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import Need, tool
from fabsleuth.lab import Lab
from fabsleuth.models.endpoint import endpoint_for

ROLE = "reasoner"
Reasoner = Need(
    lambda lab: endpoint_for(lab.settings, ROLE) is not None,
    "This needs a model. Set FABSLEUTH_MODEL, or use diagnose and next_steps, which need none.",
)


@tool(needs=[Reasoner])
def abductive_reasoning(lab: Lab, findings: str = "", job: str | None = None) -> Finding:
    """Have the model propose and rate up to three hypotheses for a failure, beyond the knowledge base's.

    Args:
        findings: In free text: the part, how it fails, the stress, and what was and was not seen.
        job: A job whose recorded findings to read too.
    """
    from fabsleuth.diagnosis import reasoning
    from fabsleuth.diagnosis.case import open_case

    chat = lab.chat(ROLE)
    assert chat is not None
    return reasoning.abduce(lab, chat, open_case(lab, findings, job))


@tool(needs=[Reasoner])
def practical_reasoning(lab: Lab, findings: str = "", job: str | None = None) -> Finding:
    """Have the model propose up to five actions with their consequences, checked for harm to the evidence.

    Args:
        findings: In free text: the part, how it fails, what has been done to it and what that showed.
        job: A job whose recorded findings and steps to read too.
    """
    from fabsleuth.diagnosis import reasoning
    from fabsleuth.diagnosis.case import open_case

    chat = lab.chat(ROLE)
    assert chat is not None
    return reasoning.weigh(lab, chat, open_case(lab, findings, job))
