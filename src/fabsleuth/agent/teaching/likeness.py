"""How alike texts are, and how alike two workflows are."""

import re
import tomllib
import zlib
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fabsleuth.agent.workflows.workflow import Workflow, WorkflowStep
from fabsleuth.models.embedder import Embedder

_BUCKETS = 4096


class StepMatch(BaseModel):
    """A pair of steps. One that has no partner stands beside None, and scores 0."""

    first: str | None
    second: str | None
    similarity: float


class Comparison(BaseModel):
    similarity: float
    steps: list[StepMatch]


@cache
def vocabulary() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("words.toml").read_text("utf-8"))


def content_words(text: str) -> list[str]:
    """The words that carry meaning, masks such as `<lot>` among them."""
    empty = _empty_words()
    return [word for word in re.findall(r"<\w+>|[^\W\d_]{2,}", text.casefold()) if word not in empty]


@lru_cache(maxsize=8192)
def stems(text: str) -> tuple[str, ...]:
    """Content words without their endings, and synonyms as one."""
    same = _synonyms()
    return tuple(same.get(stem, stem) for stem in _stemmed(content_words(text)))


def vectors(embedder: Embedder | None, texts: Sequence[str]) -> NDArray[np.float32]:
    """A unit vector for each text: its embedding, or with no embedder its hashed stems."""
    if embedder:
        return embedder.embed([re.sub(r"<(\w+)>", r"\1", text) for text in texts])
    counts = np.zeros((len(texts), _BUCKETS), np.float32)
    for row, text in zip(counts, texts, strict=True):
        row[[zlib.crc32(stem.encode()) % _BUCKETS for stem in stems(text) or [text]]] = 1
        row /= np.linalg.norm(row)
    return counts


def nearest(embedder: Embedder | None, text: str, others: Sequence[str]) -> list[int]:
    """The places of `others`, the most like `text` first."""
    embedded = vectors(embedder, [text, *others])
    return [int(place) for place in np.argsort(-(embedded[1:] @ embedded[0]), kind="stable")]


def step_text(step: WorkflowStep) -> str:
    return ": ".join(filter(None, [step.task, step.description])) or (step.tool or "").replace("_", " ")


def compare(embedder: Embedder | None, first: Workflow, second: Workflow) -> Comparison:
    """Pair the steps one to one (Hungarian method), and average over the longer workflow's steps."""
    from scipy.optimize import linear_sum_assignment

    left, right = ([step_text(step) for step in workflow.steps] for workflow in (first, second))
    size = max(len(left), len(right))
    scores = np.zeros((size, size))
    scores[: len(left), : len(right)] = (vectors(embedder, left) @ vectors(embedder, right).T).clip(0, 1)
    pairs = [
        StepMatch(
            first=left[row] if row < len(left) else None,
            second=right[column] if column < len(right) else None,
            similarity=round(scores[row, column], 4),
        )
        for row, column in zip(*linear_sum_assignment(scores, maximize=True), strict=True)
    ]
    return Comparison(
        similarity=round(sum(p.similarity for p in pairs) / size, 4) if size else 1, steps=pairs
    )


@cache
def _empty_words() -> frozenset[str]:
    return frozenset(vocabulary()["empty"].split())


@cache
def _synonyms() -> dict[str, str]:
    groups = [_stemmed(line.split()) for line in vocabulary()["synonyms"].splitlines()]
    return {stem: group[0] for group in groups for stem in group}


def _stemmed(words: list[str]) -> list[str]:
    from Stemmer import Stemmer

    stemmed: list[str] = Stemmer("english").stemWords(words)
    return stemmed
