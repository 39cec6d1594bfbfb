"""Learns from the workflows' examples which one a question needs.

Kernel ridge regression on TF-IDF of words, word pairs and letter runs, and on sentence embeddings where
there is an embedder. It has a closed form, so it trains in a moment when a lab adds a workflow, and its
leave-one-out scores, also in closed form, calibrate the probabilities.
"""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

RIDGE = 0.25
EMBEDDING_WEIGHT = 0.8
_BLOCK_WEIGHTS = np.array([1.0, 0.7, 0.9])
Floats = NDArray[np.floating[Any]]


def words(masked: str) -> list[str]:
    return re.findall(r"<\w+>|[^\W\d_]+|\d+|%", re.sub(r"\d+(?:[.,]\d+)*", "0", masked.casefold()))


def readable(masked: str) -> str:
    """The masked question as a sentence, for the embedder."""
    return re.sub(r"<(\w+)>", lambda found: "last month" if found[1] == "date" else f"{found[1]} X", masked)


def _terms(masked: str) -> Counter[int]:
    """Hashed terms. The remainder by 3 tells words, pairs and letter runs apart."""
    tokens = words(masked)
    padded = [f" {token} " for token in tokens if token[0] != "<"]
    blocks = (
        tokens,
        [f"{a} {b}" for a, b in pairwise(["^", *tokens])],
        [token[i : i + n] for token in padded for n in (3, 4, 5) for i in range(len(token) - n + 1)],
    )
    return Counter(
        3 * zlib.crc32(term.encode()) + block for block, terms in enumerate(blocks) for term in terms
    )


@dataclass(frozen=True)
class Router:
    terms: NDArray[np.int64]
    rarity: Floats
    term_weights: Floats
    embedding_weights: Floats
    sharpness: Floats

    @classmethod
    def train(cls, examples: Sequence[str], labels: Sequence[int], embeddings: Floats | None) -> "Router":
        from scipy import linalg, sparse, special

        counted = [_terms(example) for example in examples]
        terms, frequency = np.unique([term for counts in counted for term in counts], return_counts=True)
        rarity = np.log((1 + len(examples)) / (1 + frequency)) + 1
        rows = [_weigh(counts, terms, rarity) for counts in counted]
        starts = np.cumsum([0, *(len(columns) for columns, _ in rows)])
        columns, values = (np.concatenate(part) for part in zip(*rows, strict=True))
        features = sparse.csr_array((values, columns, starts), shape=(len(rows), len(terms)))
        dense = (
            np.zeros((len(rows), 0)) if embeddings is None else EMBEDDING_WEIGHT * embeddings.astype(float)
        )

        kernel = (features @ features.T).toarray() + dense @ dense.T + RIDGE * np.eye(len(rows))
        targets = np.eye(max(labels) + 1)[list(labels)]
        inverse = linalg.inv(kernel, assume_a="pos")
        dual = inverse @ targets
        left_out = targets - dual / np.diag(inverse)[:, None]
        options = np.geomspace(2, 40, 30)
        losses = [-(special.log_softmax(option * left_out, axis=1) * targets).sum() for option in options]
        return cls(
            terms,
            rarity,
            (features.T @ dual).astype(np.float32),
            (EMBEDDING_WEIGHT * dense.T @ dual).astype(np.float32),
            np.array(options[np.argmin(losses)]),
        )

    def probabilities(self, masked: str, embedding: Floats | None) -> Floats:
        columns, values = _weigh(_terms(masked), self.terms, self.rarity)
        scores = values @ self.term_weights[columns]
        if embedding is not None:
            scores = scores + embedding @ self.embedding_weights
        odds = np.exp(self.sharpness * (scores - scores.max()))
        chances: Floats = odds / odds.sum()
        return chances


def _weigh(counts: Counter[int], terms: NDArray[np.int64], rarity: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Columns and values. Unknown terms count in the norm, so strange words lower the confidence."""
    hashed = np.array(list(counts), dtype=np.int64)
    columns = np.searchsorted(terms, hashed).clip(max=len(terms) - 1)
    known = terms[columns] == hashed
    values = (1 + np.log(list(counts.values()))) * np.where(known, rarity[columns], rarity.max())
    blocks = hashed % 3
    norms = np.sqrt(np.bincount(blocks, values**2, minlength=3))
    values = values * _BLOCK_WEIGHTS[blocks] / norms[blocks]
    return columns[known], values[known]
