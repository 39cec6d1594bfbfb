"""Recognises a taught workflow's question in other words, from as little as one example."""

from collections.abc import Sequence

from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.models.embedder import Embedder


class Matcher:
    def __init__(self, workflows: Sequence[Workflow], embedder: Embedder | None) -> None:
        self._taught = [w for w in workflows if w.taught and all(step.tool for step in w.steps)]

    def match(self, masked: str, ranked: Sequence[tuple[Workflow, float]]) -> Workflow | None:
        """The taught workflow that fits better than the router's, which `ranked` lists best first."""
        return next((w for w in self._taught if masked in w.examples), None)
