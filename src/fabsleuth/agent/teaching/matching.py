"""Recognises a taught workflow's question in other words, from as little as one example.

The router needs dozens of examples a workflow. A taught one is instead compared with the question directly,
and must be about as close to it as any example of the workflows that the router would choose.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache

from fabsleuth.agent.teaching.likeness import stems, step_text, vectors, vocabulary
from fabsleuth.agent.workflows.workflow import Workflow
from fabsleuth.models.embedder import Embedder

# The share of an example's words, weighted by rarity, that a question must have.
COVERED = 0.5
CLOSE = 0.55
# The built-in workflows' many examples come this much closer to a question by chance.
ALLOWANCE = 0.03
_RIVAL_WORKFLOWS, _RIVAL_EXAMPLES = 2, 4


class Matcher:
    def __init__(self, workflows: Sequence[Workflow], embedder: Embedder | None) -> None:
        self._workflows = workflows
        self._taught = [flow for flow in workflows if flow.taught and all(step.tool for step in flow.steps)]
        self._vector = lru_cache(1024)(lambda text: vectors(embedder, [text])[0])

    def match(self, masked: str, ranked: Sequence[tuple[Workflow, float]]) -> Workflow | None:
        """The taught workflow that fits better than the router's, which `ranked` lists best first."""
        candidates = [
            (self._closeness(masked, example, " ".join([flow.thought, *map(step_text, flow.steps)])), flow)
            for flow in self._taught
            for example in flow.examples
            if self._share(example, masked) >= COVERED and not _opposed(masked, example)
        ]
        closeness, best = max(candidates, key=lambda pair: pair[0], default=(0.0, None))
        if closeness < CLOSE:
            return None
        rivals = [example for flow, _ in ranked[:_RIVAL_WORKFLOWS] for example in flow.examples]
        rivals.sort(key=lambda example: -self._share(example, masked) * self._share(masked, example))
        rival = max((self._closeness(masked, example, "") for example in rivals[:_RIVAL_EXAMPLES]), default=0)
        return best if closeness + ALLOWANCE >= rival else None

    def _closeness(self, masked: str, example: str, about: str) -> float:
        """From 0 to 1. A word of the question that only the steps or the thought have counts half."""
        explained = (self._share(masked, example) + self._share(masked, f"{example} {about}")) / 2
        meaning = float(self._vector(masked) @ self._vector(example))
        return (self._share(example, masked) + explained + meaning) / 3

    def _share(self, text: str, other: str) -> float:
        """How much of a text's words the other has."""
        weights = {stem: self._rarity.get(stem, self._rarity[""]) for stem in stems(text)}
        return sum(weights.get(stem, 0) for stem in set(stems(other))) / (sum(weights.values()) or 1)

    @cached_property
    def _rarity(self) -> dict[str, float]:
        """By stem, with "" for one that no built-in example has."""
        examples = [text for flow in self._workflows if not flow.taught for text in flow.examples]
        counts = Counter(stem for text in examples for stem in set(stems(text)))
        return {stem: math.log(len(examples) / (number + 5)) for stem, number in {**counts, "": 0}.items()}


def _opposed(masked: str, example: str) -> bool:
    """Whether the question asks the opposite in nearly the same words, as "passing" for "failing" does."""
    asked, taught = set(stems(masked)), set(stems(example))
    denial = set(stems(vocabulary()["denials"]))
    swaps = (set(stems(line)) for line in vocabulary()["opposites"].splitlines())
    return bool(asked & denial) != bool(taught & denial) or any(
        group & (asked - taught) and group & (taught - asked) for group in swaps
    )
