from datetime import date

import pytest

from fabsleuth.core.errors import CannotAnswer, Unavailable, UsageError
from fabsleuth.knowledge.jobs import find_job, known_ids
from fabsleuth.workspace import Workspace
from tests.knowledge.connectors.indexed_jobs import DOCUMENTS, MAPPING, fill
from tests.knowledge.connectors.systems import Answer, call, configure, elasticsearch

EXPORT = """Job ID,Package,Summary,Mechanism
L-100,SOIC-8,Delamination at the lead tips,Delamination
FA-2024-001,QFN-32,Delamination after reflow,
"""


def close(finding):
    return sorted(row["id"] for row in finding.rows if row["strength"] == "close")


def load_export(lab, tmp_path):
    (tmp_path / "jobs.csv").write_text(EXPORT)
    with Workspace(lab.root) as workspace:
        workspace.ingest(tmp_path / "jobs.csv")


@pytest.mark.parametrize("spelling", ["FA-2024-002", "fa2024_002"])
def test_a_job_is_read_without_the_indexs_metadata(indexed, spelling):
    assert call(indexed, "get_job", job=spelling).rows == [
        {
            "id": "FA-2024-002",
            "summary": "Leakage after HAST",
            "customer": "Borealis",
            "package": "QFN-48",
            "lots": ["K277A"],
            "mechanism": "Corrosion",
            "opened": "2024-02-20",
            "steps": [{"method": "SAM", "finding": "No delamination"}],
            "hours": "20",
        }
    ]


def test_ids_that_the_index_lacks(indexed):
    assert known_ids(indexed, ["fa-2024-003", "FA-2024-00", "K277A"]) == {"fa-2024-003": "FA-2024-003"}
    with pytest.raises(CannotAnswer, match="no job FA-2024-9 in the job index"):
        find_job(indexed, "FA-2024-9")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("Have we seen delamination?", ["FA-2024-001"]),
        ("cracked die", ["FA-2024-005"]),
        ("kirkendall voids", ["FA-2024-004"]),
        ("lot k377a", ["FA-2024-003"]),
        ("electrical overstress in a BGA", ["FA-2024-003", "FA-2024-005"]),
        ('tin whiskers" OR *:* /[a', []),
    ],
)
def test_plain_search_knows_negation_synonyms_and_ids(indexed, query, expected):
    assert close(call(indexed, "search_job_index", query=query)) == expected


def test_search_cases_is_one_search_of_both(indexed, tmp_path):
    assert close(call(indexed, "search_cases", query="delamination")) == ["FA-2024-001"]
    load_export(indexed, tmp_path)
    assert close(call(indexed, "search_cases", query="delamination")) == ["FA-2024-001", "L-100"]
    only_indexed = call(indexed, "search_cases", query="lifted ball bond")
    assert only_indexed.summary.startswith("1 past job closely matches “lifted ball bond”: FA-2024-004.")
    assert only_indexed.caveats == []
    assert close(call(indexed, "search_cases", query="EOS", package="BGA", since="2025-01-01")) == [
        "FA-2024-005"
    ]
    assert close(call(indexed, "search_cases", query="delamination", package="SOIC")) == ["L-100"]
    assert "not the job index" in call(indexed, "count_jobs").caveats[0]


def test_loaded_and_recorded_facts_join_the_indexs(indexed, tmp_path):
    load_export(indexed, tmp_path)
    job = find_job(indexed, "FA-2024-001")
    assert (job.summary, job.mechanism) == ("Delamination after reflow", "Popcorn cracking")
    call(indexed, "record_finding", job="FA-2024-002", method="SAM", finding="Second scan is clean")
    assert [step.finding for step in find_job(indexed, "FA-2024-002").steps] == [
        "No delamination",
        "Second scan is clean",
    ]


def test_diagnose_reads_a_job_that_only_the_index_has(indexed):
    assert "EOS" in call(indexed, "diagnose", job="FA-2024-003").rows[0]["mechanism"]


def test_a_dead_index_is_a_notice_and_never_means_no_such_job(lab, system, tmp_path):
    server = system(Answer(503, headers={"Retry-After": 600}))
    load_export(lab, tmp_path)
    configure(lab, "job_index", url=server.url, index="jobs")
    found = call(lab, "search_cases", query="delamination")
    assert close(found) == ["FA-2024-001", "L-100"]
    assert found.caveats == ["The job index was not searched, only the loaded jobs."]
    assert find_job(lab, "L-100").package == "SOIC-8"
    with pytest.raises(Unavailable, match="HTTP 503"):
        find_job(lab, "FA-2024-003")
    assert sum("job index" in notice for notice in lab.notices) == len(server.requests) == 1


def test_a_wrong_index_or_field_is_named(indexed):
    given = indexed.settings.connectors["job_index"]
    configure(indexed, "job_index", **given | {"index": "other"})
    with pytest.raises(Unavailable, match=r"no such index \[other\]"):
        call(indexed, "search_job_index", query="crack")
    configure(indexed, "job_index", **given | {"fields": {"package": "device.pgk"}})
    with pytest.raises(UsageError, match=r"Nearest: device\.pkg"):
        call(indexed, "search_job_index", query="crack")


def test_a_partial_result_is_not_used(lab, system):
    whole = elasticsearch(MAPPING, DOCUMENTS)
    server = system(whole, lambda request: whole(request) | {"_shards": {"total": 2, "failed": 1}})
    configure(lab, "job_index", url=server.url, index="jobs")
    with pytest.raises(Unavailable, match="only a part"):
        call(lab, "search_job_index", query="crack")


def test_a_date_kept_as_text_that_cannot_be_read_loses_no_job(lab, system):
    mapping = {"properties": {name: {"type": "text"} for name in ("job", "summary", "opened")}}
    server = system(elasticsearch(mapping, [{"job": "J1", "summary": "Crack", "opened": "week 7"}]))
    configure(lab, "job_index", url=server.url, index="jobs")
    assert find_job(lab, "j1").extra == {"opened text": "week 7"}


@pytest.mark.server
def test_an_index_keyed_by_document_id_with_its_own_date_format(lab, opensearch):
    mapping = {"properties": {"created": {"type": "date", "format": "dd.MM.yyyy||epoch_second"}}}
    documents = [{"text": "Riss im Gehäuse", "created": "03.04.2024"}, {"text": "芯片开裂", "created": 86400}]
    fill(opensearch, "plain", mapping, documents, ids=["RMA-7", "RMA-8"])
    configure(lab, "job_index", url=opensearch, index="pla*")
    assert [find_job(lab, name).opened for name in ("rma7", "RMA-8")] == [date(2024, 4, 3), date(1970, 1, 2)]
    assert close(call(lab, "search_job_index", query="开裂")) == ["RMA-7", "RMA-8"]


@pytest.mark.server
def test_one_precedent_among_many_denials_in_a_wide_index(lab, opensearch):
    wide = {f"note_{number}": "checked" for number in range(80)}
    documents = [{"job_id": f"J{n}", "summary": "SAM: no delamination", **wide} for n in range(600)]
    documents.append({"job_id": "J999", "summary": "After a long stress the SAM shows some delamination"})
    fill(opensearch, "wide", {}, documents)
    configure(lab, "job_index", url=opensearch, index="wide")
    found = call(lab, "search_job_index", query="delamination")
    assert close(found) == ["J999"]
    assert "only the 200 best were read" in found.caveats[0]
    wordy = (
        "delamination crack void corrosion leakage short open EOS ESD whisker dendrite after HAST in a QFN"
    )
    assert call(lab, "search_job_index", query=wordy).rows[0]["id"] == "J999"
