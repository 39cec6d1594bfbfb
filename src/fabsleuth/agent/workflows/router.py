"""Learns from the workflows' examples which one a question needs.

Kernel ridge regression on TF-IDF of words, word pairs, letter runs and concepts, and on sentence embeddings
where there is an embedder. It has a closed form, so it trains in seconds when a lab adds a workflow, and its
leave-one-out scores, also in closed form, calibrate the probabilities.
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

RIDGE = 0.25
EMBEDDING_WEIGHT = 0.8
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
        tokens,
        [f"{a} {b}" for a, b in pairwise(["^", *tokens])],
        [token[i : i + n] for token in padded for n in (3, 4, 5) for i in range(len(token) - n + 1)],
        [*concepts, *(f"{a} {b}" for a, b in combinations(sorted(set(concepts)), 2))],
    )
    return Counter(
        _BLOCKS * zlib.crc32(term.encode()) + block for block, terms in enumerate(blocks) for term in terms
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
        features = sparse.csr_array(
            (values.astype(np.float32), columns, starts), shape=(len(rows), len(terms))
        )
        dense = np.zeros((len(rows), 0), np.float32) if embeddings is None else EMBEDDING_WEIGHT * embeddings

        kernel = (features @ features.T).toarray() + dense @ dense.T + RIDGE * np.eye(len(rows), dtype="f4")
        targets = np.eye(max(labels) + 1)[list(labels)]
        inverse = linalg.inv(kernel, assume_a="pos")
        dual = inverse @ targets
        left_out = targets - dual / np.diag(inverse)[:, None]
        options = np.geomspace(2, 40, 30)
        losses = [-(special.log_softmax(option * left_out, axis=1) * targets).sum() for option in options]
        return cls(
            terms,
            rarity,
            (features.T @ dual).astype(np.float16),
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
    blocks = hashed % _BLOCKS
    norms = np.sqrt(np.bincount(blocks, values**2, minlength=_BLOCKS))
    values = values * _BLOCK_WEIGHTS[blocks] / norms[blocks]
    return columns[known], values[known]
