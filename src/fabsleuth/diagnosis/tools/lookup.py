"""General knowledge of mechanisms and methods."""

from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import tool
from fabsleuth.lab import Lab


@tool()
def describe_mechanism(lab: Lab, query: str) -> Finding:
    """Explain a failure mechanism or an analysis method from the knowledge base.

    Args:
        query: Its name or a question about it, such as "what does OBIRCH show?".
    """
    from fabsleuth.diagnosis import knowledge_base, lookup

    return lookup.describe(knowledge_base.load(lab.root), query)


@tool()
def failure_modes(lab: Lab, query: str) -> Finding:
    """List the failure mechanisms and modes to expect for a kind of package, part or stress.

    Args:
        query: The package, part or stress, such as "QFN in temperature cycling".
    """
    from fabsleuth.diagnosis import knowledge_base, lookup

    return lookup.expected(knowledge_base.load(lab.root), query)
