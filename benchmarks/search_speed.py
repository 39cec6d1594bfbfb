"""The time of `search_cases` over 200,000 synthetic jobs, with common words among the queries.

Embedding them all would take about half an hour on two cores. So 2,000 are embedded, and each of the others
gets one of those vectors with noise added. Every query is embedded for real. The workspace is kept in the
temp folder: delete it to time the load again.
"""

import csv
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np

from fabsleuth import Workspace
from fabsleuth.knowledge import index, indexing
from fabsleuth.knowledge.entries import all_entries, batches, read_entries
from fabsleuth.knowledge.glossary import load_glossary
from fabsleuth.knowledge.vectors import embedded, store_vectors
from fabsleuth.models.embedder import load_embedder

JOBS, REAL_VECTORS, QUERIES, TARGET_MS = 200_000, 2_000, 300, 50
FOLDER = Path(tempfile.gettempdir()) / f"fabsleuth-search-speed-{indexing.TERMS_VERSION}"

PACKAGES = ["QFN-32", "QFN-48", "BGA-256", "LQFP-64", "SOIC-8", "TO-247", "WLCSP-36", "TSSOP-20"]
SYMPTOMS = ["leakage", "open", "short", "intermittent open", "high IDDQ", "no output", "offset drift"]
STRESSES = ["temperature cycling", "HAST", "HTOL", "reflow", "field use", "burn-in", "drop test"]
METHODS = ["X-ray", "SAM", "SEM", "Curve trace", "Cross-section", "Emission microscopy", "Visual inspection"]
PLACES = ["die pad", "lead frame", "ball bond", "gate oxide", "solder joint", "mold compound", "die corner"]
COMMON = ["failure", "unit failed", "pin", "failure after test", "unit shows failure on pin", "die", "found"]


class Writer:
    """Seeded FA prose: stock phrases that most jobs share, and a long tail of rarer words."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.defects = sorted(load_glossary(FOLDER).defects)
        letters = np.random.default_rng(0).choice(list("abcdefghilmnoprstu"), (30_000, 7))
        self.rare = ["".join(word) for word in letters]

    def pick(self, words: list[str]) -> str:
        return words[int(self.random.random() * len(words))]

    def tail(self, count: int) -> str:
        return " ".join(self.rare[rank % len(self.rare)] for rank in self.random.zipf(1.2, count).tolist())

    def job(self, number: int) -> list[object]:
        pick, defect = self.pick, self.pick(self.defects)
        summary = (
            f"Unit failed test with {pick(SYMPTOMS)} on pin {number % 64} after {pick(STRESSES)}. "
            f"Failure confirmed, {self.tail(8)}. {pick(METHODS)} shows no {pick(self.defects)}. "
            f"{pick(METHODS)} found {defect} at the {pick(PLACES)}, {self.tail(8)}."
        )
        opened = date(2010, 1, 1) + timedelta(days=number // 40)
        return [f"FA-{number:06d}", opened, pick(PACKAGES), f"L{number // 5:05d}", summary, defect]

    def query(self, number: int) -> str:
        pick = self.pick
        return [
            pick(COMMON),
            f"{pick(self.defects)} failure after {pick(STRESSES)}",
            f"have we seen {pick(SYMPTOMS)} on a unit with {pick(self.defects)} and no {pick(self.defects)}?",
            f"lot L{number * 37:05d} {pick(SYMPTOMS)}",
            str(self.job(number)[4]),
        ][number % 5]


def add_vectors(lab) -> None:
    """Embed some entries, and give each of the others one of those vectors with noise added."""
    embedder, random = load_embedder(lab.settings), np.random.default_rng(1)
    with lab.database.write() as connection:
        entries = np.setdiff1d(all_entries(connection), embedded(connection, embedder.name))
        real = embedder.embed([e.text for e in read_entries(connection, entries[:REAL_VECTORS].tolist())])
        for batch in batches(entries, index.EMBED_BATCH):
            vectors = real[random.integers(len(real), size=len(batch))]
            noise = random.standard_normal(vectors.shape, np.float32)
            store_vectors(connection, embedder.name, batch, vectors + 0.02 * noise)


def build() -> None:
    export, writer = FOLDER / "jobs.csv", Writer(1)
    FOLDER.mkdir(exist_ok=True)
    with export.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(["Job ID", "Opened", "Package", "Lot", "Summary", "Mechanism"])
        csv.writer(file).writerows(map(writer.job, range(JOBS)))
    start = time.perf_counter()
    with Workspace(FOLDER / "workspace", search={"embedder": "none"}) as workspace:
        print(workspace.ingest(export).files[0].message, end=" ")
    print(f"Searchable by keyword after {time.perf_counter() - start:.0f} s.")

    with Workspace(FOLDER / "workspace") as workspace:
        add_vectors(workspace.lab)
    (FOLDER / "built").touch()


def main() -> None:
    if not (FOLDER / "built").exists():
        build()
    with Workspace(FOLDER / "workspace") as workspace:
        index.refresh(workspace.lab)
    writer = Writer(2)
    queries = [writer.query(number) for number in range(QUERIES)]
    with Workspace(FOLDER / "workspace") as workspace:

        def timed(query: str, **filters: str) -> float:
            start = time.perf_counter()
            finding = workspace.tool("search_cases", query=query, limit=10, **filters)
            took = 1000 * (time.perf_counter() - start)
            assert len(finding.rows) == 10 and not any("keywords" in text for text in finding.caveats)
            return took

        print(f"First search of a process: {timed('die crack'):.0f} ms")
        filtered = [timed(query, package=writer.pick(PACKAGES)) for query in queries]
        times = [timed(query) for query in queries]
    for label, values in [("With a package filter", filtered), ("With no filter", times)]:
        print(f"{label}: median {np.median(values):.1f} ms, p95 {np.percentile(values, 95):.1f} ms")
    p95 = np.percentile(times, 95)
    verdict = "met" if p95 < TARGET_MS else "missed"
    print(f"p95 {p95:.1f} ms over {JOBS:,} jobs (most vectors synthetic); target {TARGET_MS} ms: {verdict}")


if __name__ == "__main__":
    main()
