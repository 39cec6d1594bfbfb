import shutil
from collections import Counter

import numpy as np
import pytest
import sqlalchemy as sa
from filelock import FileLock

from fabsleuth.core.errors import Unavailable
from fabsleuth.knowledge import documents, index, indexing, job_listing, ranking, vectors
from fabsleuth.knowledge.entries import all_entries, job_entry
from fabsleuth.knowledge.filters import JobFilters
from fabsleuth.knowledge.jobs import Job, read_jobs, record_row
from fabsleuth.knowledge.keywords import KeywordIndex
from fabsleuth.knowledge.search import search_jobs
from fabsleuth.lab import Lab
from fabsleuth.store.source_list import list_sources, remove_named
from fabsleuth.store.tables.documents import passages
from fabsleuth.store.tables.jobs import job_records


def export(numbers):
    rows = [
        f"J{n},{'TO-247' if n % 2 else 'SOIC-8'},leakage on pin {n} marker{chr(97 + n % 26)}" for n in numbers
    ]
    return "\n".join(["Job ID,Package,Summary", *rows])


def found(lab, query, **options):
    return [hit.job.id for hit in search_jobs(lab, query, **options).hits]


def test_another_process_searches_while_embedding_and_a_kill_loses_one_batch(
    lab, second_lab, load_jobs, word_counter, monkeypatch
):
    load_jobs(export(range(10)))
    monkeypatch.setattr(index, "EMBED_BATCH", 4)

    def interrupt(what, done, total):
        if (what, done) == ("Embedding", 4):
            assert found(second_lab, "markerh")[0] == "J7"
            assert "only keywords find 6 of" in second_lab.notices[0]
            raise KeyboardInterrupt

    lab.progress = interrupt
    with pytest.raises(KeyboardInterrupt):
        index.refresh(lab)
    word_counter.texts.clear()
    index.refresh(second_lab)
    assert len(word_counter.texts) == 6


def test_only_changed_jobs_are_embedded_again_and_the_index_is_rebuilt_without_embedding(
    lab, second_lab, load_jobs, word_counter
):
    load_jobs(export(range(5)))
    index.refresh(lab)
    load_jobs(export(range(5)).replace("markerb", "corroded"))
    shutil.rmtree(lab.root / "index")
    index.refresh(lab)
    assert len(word_counter.texts) == 6
    assert found(second_lab, "corrosion")[0] == "J1"
    with lab.database.read() as connection:
        assert sorted(vectors.embedded(connection, word_counter.name)) == list(all_entries(connection))


def test_a_search_does_not_wait_for_another_writer(lab, load_jobs, monkeypatch):
    load_jobs(export([1]))
    index.refresh(lab)
    load_jobs(export([2]), "more.csv")
    monkeypatch.setattr(index, "SEARCH_WAIT_SECONDS", 0)
    with FileLock(lab.root / "index" / "keywords.lock"):
        assert found(lab, "leakage") == ["J1"]
    assert any("still indexing" in notice for notice in lab.notices)
    assert sorted(found(lab, "leakage")) == ["J1", "J2"]


def test_a_damaged_index_says_how_to_rebuild_it(lab, second_lab, load_jobs):
    load_jobs(export([1]))
    index.refresh(lab)
    next((lab.root / "index").glob("*/meta.json")).write_text("{")
    with pytest.raises(Unavailable, match="Delete"):
        found(second_lab, "leakage")
    shutil.rmtree(lab.root / "index")
    assert found(second_lab, "leakage") == ["J1"]


def test_a_broad_filter_finds_jobs_that_rank_low_overall(lab, load_jobs):
    short = "\n".join(f"S{n},BGA,leakage" for n in range(1500))
    load_jobs(f"{export(range(1000))}\n{short}")
    hits = found(lab, "leakage", filters=JobFilters(packages=["TO-247"]))
    assert len(hits) == 10
    assert all(int(name[1:]) % 2 for name in hits)


def test_the_shortlist_of_signs_finds_the_nearest_vectors(lab, monkeypatch):
    monkeypatch.setattr(vectors, "SHORTLIST", 300)
    random = np.random.default_rng(0)
    stored = (1 + random.normal(size=(3000, 16)) @ random.normal(size=(16, 384)) / 8).astype(np.float32)
    stored /= np.linalg.norm(stored, axis=1, keepdims=True)
    numbers = random.permutation(3000)
    with lab.database.write() as connection:
        vectors.store_vectors(connection, "test", numbers.tolist(), stored)
        loaded = vectors.VectorIndex(connection, "test", lab.root / "packs")
    nearest = loaded.nearest(stored[0], loaded.places(np.arange(3000)), 20)
    assert set(numbers[np.argsort(-stored @ stored[0])[:10]]) <= set(nearest)


def test_two_hosts_indexes_follow_any_changes_and_end_as_a_rebuilt_one(
    lab, load_jobs, word_counter, tmp_path
):
    hosts = [lab, Lab.open(lab.settings.override(search={"index_folder": tmp_path / "other-host"}))]
    random = np.random.default_rng(3)

    def load_export(word):
        load_jobs(
            export(random.choice(6, 3, replace=False)).replace("leakage", word), f"{random.integers(2)}.csv"
        )

    def load_report(word):
        (path := tmp_path / f"report{random.integers(2)}.md").write_text(f"Job J1 shows {word}.")
        documents.load(lab, path)

    def record(word):
        with lab.database.write() as connection:
            connection.execute(
                job_records.insert(), record_row(Job(id=f"J{random.integers(8)}", stress=word))
            )

    def remove(_):
        if loaded := list_sources(lab.database):
            remove_named(lab.database, [str(random.choice([row["id"] for row in loaded]))])

    for _ in range(30):
        random.choice([load_export, load_report, record, record, remove])(
            random.choice(["leakage", "corrosion"])
        )
        host = hosts[random.integers(2)]
        index.refresh(host)
        current = index.snapshot(host)
        with lab.database.read() as connection:
            merged = read_jobs(connection, list(connection.scalars(sa.select(job_records.c.job))))
            expected = [job_entry(job).number for job in merged.values()]
            expected = sorted([*expected, *connection.scalars(sa.select(passages.c.entry))])
            assert set(vectors.embedded(connection, word_counter.name)) >= set(expected)
        assert sorted(current.keywords.entries()) == list(current.entries) == expected
    hosts[1].close()
    assert list((tmp_path / "other-host").glob("keywords-*/meta.json"))


def test_adding_a_job_reads_no_other(lab, load_jobs, call, word_counter, monkeypatch):
    load_jobs(export(range(30)))
    index.refresh(lab)
    for whole_scan in [(job_listing, "relist"), (indexing, "listed_now"), (KeywordIndex, "entries")]:
        monkeypatch.setattr(*whole_scan, None)
    call("open_job", job="NEW-1", summary="tin whiskers")
    call("record_finding", job="J3", finding="dendrites")
    assert (found(lab, "whiskers")[0], found(lab, "dendrites")[0]) == ("NEW-1", "J3")


def test_packed_vectors_give_the_same_hits_and_a_lost_pack_is_no_loss(
    lab, second_lab, load_jobs, call, word_counter, monkeypatch
):
    def hits(where):
        return [(hit.job.id, round(hit.score, 4)) for hit in search_jobs(where, "markerh pin 7").hits]

    load_jobs(export(range(30)))
    monkeypatch.setattr(vectors, "MOST_LOOSE", 10)
    index.refresh(lab)
    call("open_job", job="NEW-1", summary="markerh pin 7")
    (pack,) = lab.root.glob("index/vectors-*/*")
    packed = hits(lab)
    assert {name for name, _ in packed[:2]} == {"NEW-1", "J7"}
    monkeypatch.setattr(vectors, "MOST_LOOSE", 1000)
    lab.shared(index._Open).close()
    (pack / "vectors.npy").write_bytes(b"")
    assert hits(second_lab) == packed
    assert not lab.notices + second_lab.notices


def test_bm25_by_hand():
    # Lengths 2 and 6 against a mean of 4: 1 / (1 + 1.2 × 0.625) and 2 / (2 + 1.2 × 1.375).
    scores = ranking.first_scores([Counter(a=1, b=1), Counter(a=2, b=4)], {"a": 1.0}, None)
    assert scores == pytest.approx([1, (2 / 3.65) / (1 / 1.75)])
