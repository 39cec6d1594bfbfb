"""Learns from the workflows' examples which one a question needs.

Multinomial logistic regression on words, word pairs, letter runs and concepts, and on sentence embeddings
where there is an embedder. It trains in seconds, so a lab's own workflows count like the built-in ones.
"""

import re
import tomllib
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PENALTY = 0.03
EMBEDDING_WEIGHT = 1.5
_ITERATIONS = 60
# A bound on the curvature of the loss in the scores.
_CURVATURE = 0.3
CONCEPTS = Path(__file__).with_name("concepts.toml")
# Words, pairs, letter runs, and concepts alone and in pairs.
_BLOCK_WEIGHTS = np.array([0.8, 0.6, 0.8, 0.9])
_BLOCKS = len(_BLOCK_WEIGHTS)
Floats = NDArray[np.floating[Any]]


def recipe() -> bytes:
    """All that a trained router depends on, beside its examples and embedder."""
    return Path(__file__).read_bytes() + CONCEPTS.read_bytes()


def words(masked: str) -> list[str]:
    return re.findall(r"<\w+>|[^\W\d_]+|\d+|%", re.sub(r"\d+(?:[.,]\d+)*", "0", masked.casefold()))


def readable(masked: str) -> str:
    """The masked question as a sentence, for the embedder."""
    return re.sub(r"<(\w+)>", lambda found: "last month" if found[1] == "date" else f"{found[1]} X", masked)


@cache
def _concepts() -> dict[str, str]:
    groups = tomllib.loads(CONCEPTS.read_text("utf-8"))
    return {word: concept for concept, members in groups.items() for word in members.split()}


@lru_cache(maxsize=20_000)
def _concept(token: str) -> str | None:
    known = _concepts()
    stems = (f"{token[:length]}*" for length in range(len(token), 2, -1))
    return next((known[form] for form in (token, token.removesuffix("s"), *stems) if form in known), None)


def _terms(masked: str) -> Counter[int]:
    """Hashed terms. The remainder tells the blocks apart."""
    tokens = words(masked)
    padded = [f" {token} " for token in tokens if token[0] != "<"]
    concepts = [concept for token in tokens if (concept := _concept(token))]
    blocks = (
        [*tokens, f"{len(tokens).bit_length()} bits long"],
        [f"{a} {b}" for a, b in pairwise(["^", *tokens])],
        [token[i : i + n] for token in padded for n in (3, 4, 5) for i in range(len(token) - n + 1)],
        [*concepts, *(f"{a} {b}" for a, b in combinations(sorted(set(concepts)), 2))],
    )
    return Counter(
        _BLOCKS * zlib.crc32(term.encode()) + block for block, terms in enumerate(blocks) for term in terms
    )


@dataclass(frozen=True)
class Router:
    """`terms` is sorted. Weights have a row for each term or dimension, and a column for each class."""

    terms: NDArray[np.int64]
    term_weights: Floats
    embedding_weights: Floats

    @classmethod
    def train(cls, examples: Sequence[str], labels: Sequence[int], embeddings: Floats | None) -> "Router":
        from scipy import sparse

        counted = [_terms(example) for example in examples]
        terms = np.unique([term for counts in counted for term in counts])
        rows = [_weigh(counts, terms) for counts in counted]
        starts = np.cumsum([0, *(len(columns) for columns, _ in rows)])
        columns, values = (np.concatenate(part) for part in zip(*rows, strict=True))
        features = sparse.csr_array((values.astype("f4"), columns, starts), shape=(len(rows), len(terms)))
        dense = np.zeros((len(rows), 0), "f4") if embeddings is None else EMBEDDING_WEIGHT * embeddings
        kernel = (features @ features.T).toarray() + dense @ dense.T
        dual = _fit(kernel, np.eye(max(labels) + 1, dtype="f4")[list(labels)])
        return cls(terms, (features.T @ dual).astype(np.float16), EMBEDDING_WEIGHT * dense.T @ dual)

    def probabilities(self, masked: str, embedding: Floats | None) -> Floats:
        columns, values = _weigh(_terms(masked), self.terms)
        scores = values @ self.term_weights[columns]
        return _softmax(scores if embedding is None else scores + embedding @ self.embedding_weights)


def _fit(kernel: Floats, targets: Floats) -> Floats:
    """Each example's weight in each class, by Böhning's bound on the Hessian with Nesterov's momentum."""
    from scipy import linalg

    inverse = linalg.inv(_CURVATURE * kernel + PENALTY * np.eye(len(kernel), dtype="f4"), assume_a="pos")
    # The weights, and the scores that they give, which then need no second product with the kernel.
    state = ahead = np.zeros((2, *targets.shape), "f4")
    for iteration in range(_ITERATIONS):
        gradient = _softmax(ahead[1]) - targets + PENALTY * ahead[0]
        step = inverse @ gradient
        moved = ahead - np.stack([step, (gradient - PENALTY * step) / _CURVATURE])
        state, ahead = moved, moved + iteration / (iteration + 3) * (moved - state)
    weights: Floats = state[0]
    return weights


def _softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    chances: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return chances


def _weigh(counts: Counter[int], terms: NDArray[np.int64]) -> tuple[NDArray[np.intp], Floats]:
    """Columns and values. Unknown terms count in the norm, so strange words lower the confidence."""
    hashed = np.array(list(counts), dtype=np.int64)
    columns = np.searchsorted(terms, hashed).clip(max=len(terms) - 1)
    known = terms[columns] == hashed
    values = 1 + np.log(list(counts.values()))
    blocks = hashed % _BLOCKS
    norms = np.sqrt(np.bincount(blocks, values**2, minlength=_BLOCKS))
    values = values * _BLOCK_WEIGHTS[blocks] / norms[blocks]
    return columns[known], values[known]
