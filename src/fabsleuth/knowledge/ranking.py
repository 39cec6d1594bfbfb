"""Orders a pool of candidates by keywords, by meaning, and by what the best of them have in common."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fabsleuth.models.embedder import Vectors

Scores = NDArray[np.float32]

K1, B = 1.2, 0.75
# These were chosen on the odd-numbered queries of benchmarks/search_quality.py, and no others.
MEANING = 2.0
WORDS_IN_LIKENESS = 0.6
FEEDBACK, LEADERS, LEADER_SPREAD = 1.2, 5, 0.3
SMOOTHING, NEIGHBOURS = 0.45, 6
# Among fewer texts than this, a text's nearest neighbours are not near.
FEWEST_TO_SMOOTH = 50


def first_scores(
    texts: Sequence[Counter[str]], weights: Mapping[str, float], likeness: Scores | None
) -> Scores:
    """BM25 as a share of the best, plus the cosine with the query. `weights` include the terms' rarity."""
    counts = np.array([[text.get(term, 0) for term in weights] for text in texts], np.float32)
    lengths = np.array([text.total() for text in texts], np.float32)
    damping = K1 * (1 - B + B * lengths / max(lengths.mean(), 1))
    bm25 = counts / (counts + damping[:, np.newaxis]) @ np.array(list(weights.values()), np.float32)
    scores: Scores = bm25 / (bm25.max() or 1)
    return scores if likeness is None else scores + MEANING * likeness


def refine(
    scores: Scores, texts: Sequence[Counter[str]], vectors: Vectors | None, rarity: Callable[[str], float]
) -> Scores:
    """Raise the texts that resemble the leaders, then move each towards its nearest neighbours' score.

    These are pseudo-relevance feedback and score smoothing. Both rest on relevant texts resembling each
    other. `scores` must be in descending order.
    """
    if len(scores) < FEWEST_TO_SMOOTH:
        return scores
    likeness = _word_likeness(texts, rarity)
    if vectors is not None:
        likeness = WORDS_IN_LIKENESS * likeness + (1 - WORDS_IN_LIKENESS) * np.maximum(vectors @ vectors.T, 0)
    trust = np.exp((scores[:LEADERS] - scores[0]) / LEADER_SPREAD)
    scores = scores + FEEDBACK * (trust / trust.sum()) @ likeness[:LEADERS]

    np.fill_diagonal(likeness, 0)
    neighbours = np.argpartition(-likeness, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
    pull = np.take_along_axis(likeness, neighbours, axis=1) ** 2 + 1e-9
    around = (pull * scores[neighbours]).sum(axis=1) / pull.sum(axis=1)
    smoothed: Scores = (1 - SMOOTHING) * scores + SMOOTHING * around
    return smoothed


def _word_likeness(texts: Sequence[Counter[str]], rarity: Callable[[str], float]) -> Scores:
    """The cosine of each pair of texts' TF-IDF vectors."""
    columns: dict[str, int] = {}
    places = [columns.setdefault(term, len(columns)) for text in texts for term in text]
    rows = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    matrix = np.zeros((len(texts), len(columns)), np.float32)
    matrix[rows, places] = np.log1p([count for text in texts for count in text.values()])
    matrix *= np.array([rarity(term) for term in columns], np.float32)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-9
    return matrix @ matrix.T
