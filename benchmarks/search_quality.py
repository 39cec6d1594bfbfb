"""nDCG@10 of `search_cases` on the Cranfield collection, beside stemmed BM25 in the same run.

The ranking's weights were chosen on the odd-numbered queries. The even-numbered ones give the figure.
"""

import csv
import json
import math
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import Stemmer

from fabsleuth import Workspace
from fabsleuth.knowledge.words import word_lists

DATA = Path(__file__).parents[2] / "shared" / "data" / "cranfield"
TARGET_PCT = 12

Ranker = Callable[[str], list[str]]


def bm25(texts: dict[str, str], k1: float, b: float = 0.75) -> Ranker:
    """Okapi BM25 with Snowball stems and the product's own stop words."""
    stemmer, stop = Stemmer.Stemmer("english"), set(word_lists()["stop"].split())

    def stems(text: str) -> list[str]:
        return stemmer.stemWords([word for word in re.findall(r"\w+", text.lower()) if word not in stop])

    counts = {name: Counter(stems(text)) for name, text in texts.items()}
    holding = Counter(stem for counted in counts.values() for stem in counted)
    mean_length = sum(counted.total() for counted in counts.values()) / len(counts)
    damping = {name: k1 * (1 - b + b * counted.total() / mean_length) for name, counted in counts.items()}

    def rank(query: str) -> list[str]:
        scores: Counter[str] = Counter()
        for stem in stems(query):
            rarity = math.log(1 + (len(counts) - holding[stem] + 0.5) / (holding[stem] + 0.5))
            for name, counted in counts.items():
                if stem in counted:
                    scores[name] += rarity * counted[stem] / (counted[stem] + damping[name])
        return [name for name, _ in scores.most_common(10)]

    return rank


def ndcg(ranked: list[str], relevant: list[str]) -> float:
    gains = [1 / math.log2(place + 2) for place in range(10)]
    found = sum(gain for gain, name in zip(gains, ranked, strict=False) if name in relevant)
    return found / sum(gains[: len(relevant)])


def main() -> None:
    if not DATA.is_dir():
        sys.exit("This benchmark needs ../shared/data/cranfield.")
    with (DATA / "cases.csv").open(encoding="utf-8", newline="") as file:
        texts = {row["job_id"]: row["summary"] for row in csv.DictReader(file)}
    queries = [json.loads(line) for line in (DATA / "queries.jsonl").read_text("utf-8").splitlines()]

    with tempfile.TemporaryDirectory() as folder, Workspace(folder) as workspace:
        for notice in workspace.ingest(DATA / "cases.csv").notices:
            print(notice)
        rankers: dict[str, Ranker] = {f"BM25, k1 = {k1}": bm25(texts, k1) for k1 in (1.2, 1.5, 2.0)}
        rankers["search_cases"] = lambda query: [
            row["id"] for row in workspace.tool("search_cases", query=query, limit=10).rows
        ]
        scores = {
            name: [ndcg(rank(query["query"]), query["relevant"]) for query in queries]
            for name, rank in rankers.items()
        }

    for label, part in [("tuned on", slice(0, None, 2)), ("held out", slice(1, None, 2))]:
        means = {name: sum(values[part]) / len(values[part]) for name, values in scores.items()}
        print(f"{label}, {len(queries[part])} queries:", "; ".join(f"{n} {m:.3f}" for n, m in means.items()))
        gain = 100 * (means.pop("search_cases") / max(means.values()) - 1)
        print(f"  {gain:+.1f} % over the best BM25")
    print(f"Held out: {gain:+.1f} %; target +{TARGET_PCT} %: {'met' if gain >= TARGET_PCT else 'missed'}")


if __name__ == "__main__":
    main()
