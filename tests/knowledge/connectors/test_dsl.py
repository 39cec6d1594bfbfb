from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabsleuth.core.errors import CannotAnswer, Unavailable, UsageError
from fabsleuth.knowledge.connectors.dsl import check
from fabsleuth.knowledge.connectors.index_fields import read_mapping
from tests.knowledge.connectors.indexed_jobs import DOCUMENTS, FIELDS, MAPPING
from tests.knowledge.connectors.systems import Answer, call, configure, elasticsearch
from tests.standin import ModelServer

INDEX = read_mapping({"jobs": {"mappings": MAPPING}})
EOS = {"term": {"mechanism": "EOS"}}
SCRIPT = {"source": "1"}


def checked(**body):
    return check(body, INDEX, {"mechanism": ["EOS", "Corrosion"]})


def ask(lab, *replies):
    with ModelServer(*replies) as model:
        lab.settings = lab.settings.override(**model.settings)
        return call(lab, "query_job_index", question="How many?"), model.requests


@pytest.mark.parametrize(
    "body",
    [
        {"query": {"script": {"script": SCRIPT}}},
        {"query": {"bool": {"must_not": [{"function_score": {"script_score": SCRIPT}}]}}},
        {"query": {"terms": {"lot": {"index": "other", "id": "1", "path": "lot"}}}},
        {"query": {"more_like_this": {"like": [{"_index": "other", "_id": "1"}]}}},
        {"query": {"wrapper": {"query": "e30="}}},
        {"query": {"query_string": {"query": "*"}}},
        {"query": {"term": {"_index": "other"}}},
        {"query": {"match": {"thumbnail": "x"}}},
        {"aggs": {"a": {"terms": {"field": "lot", "script": SCRIPT}}}},
        {"aggs": {"a": {"top_hits": {}}}},
        {"aggs": {"a": {"date_histogram": {"field": "opened", "calendar_interval": "minute"}}}},
        {"aggs": {str(n): {"avg": {"field": "hours"}} for n in range(7)}},
        {"aggs": {"a": {"terms": {"field": "lot"}, "aggs": {"b": {"terms": {"field": "lot"}, "aggs": {"c": {"terms": {"field": "lot"}}}}}}}},  # noqa: E501
        {"sort": [{"_script": {"script": SCRIPT}}]},
        {"script_fields": {"a": {"script": SCRIPT}}},
        {"runtime_mappings": {"a": {"type": "lookup"}}},
        {"from": 10_000},
        {"query": {"range": {"hours": {"lt": float("inf")}}}},
    ],
)  # fmt: skip
def test_what_is_not_allowed_is_refused(body):
    with pytest.raises(UsageError):
        checked(**body)


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ({"term": {"summary": "Crack"}}, "Use summary.keyword"),
        ({"match": {"steps.finding": "crack"}}, 'inside "nested" with path steps'),
        ({"term": {"mechanism": "eos"}}, "Nearest: EOS"),
        ({"match": {"mechanisms": "EOS"}}, "Nearest: mechanism"),
    ],
)
def test_a_query_that_would_silently_find_nothing_is_sent_back(query, advice):
    with pytest.raises(UsageError, match=advice):
        checked(query=query)


def test_sizes_are_bounded():
    assert checked(size=10_000).body["size"] == 50
    assert (
        checked(aggs={"a": {"terms": {"field": "lot", "size": 9999}}}).body["aggs"]["a"]["terms"]["size"]
        == 50
    )


def test_the_description_keeps_the_logic():
    should = [{"match": {"summary": "open short"}}, {"prefix": {"device.pkg": "QFN"}}]
    parts = {"filter": {"range": {"opened": {"gte": "2024-01-01"}}}, "should": should, "must_not": [EOS]}
    result = checked(query={"bool": parts})
    assert result.condition == (
        'opened is on or after 2024-01-01 and (summary holds any of the words "open short" or '
        'device.pkg begins with "QFN") and not (mechanism is "EOS")'
    )
    sent = result.body["query"]["bool"]
    assert sent["minimum_should_match"] == 1
    assert sent["should"][1] == {"prefix": {"device.pkg": {"value": "QFN", "case_insensitive": True}}}


_WORDS = st.sampled_from(
    "query aggs sort size bool must should nested path term terms match range gte field avg "  # noqa: SIM905
    "multi_match fields exists date_histogram order lot steps hours summary script".split()
)
_JSON = st.recursive(
    st.none() | st.integers() | _WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(_WORDS, inner, max_size=2),
)


@given(st.sampled_from(["query", "aggs", "sort"]), _WORDS, _JSON)
def test_any_json_is_checked_or_refused(part, kind, value):
    with suppress(UsageError):
        assert "'script': {" not in str(checked(**{part: {kind: value}}).body.get("query"))


def test_the_model_gets_the_mapping_the_notes_and_two_repairs(lab, system):
    works = elasticsearch(MAPPING, DOCUMENTS)
    error = {"error": {"root_cause": [{"type": "parse_exception", "reason": "failed to parse date [soon]"}]}}
    server = system(lambda request: Answer(400, error) if "soon" in str(request.body) else works(request))
    configure(lab, "job_index", url=server.url, index="jobs", notes={"hours": "Hours of stress."})
    bad = [{"query": {"script": {"script": SCRIPT}}}, {"query": {"range": {"opened": {"gte": "soon"}}}}]
    finding, requests = ask(lab, *bad, {"query": {"match_all": {}}, "size": 0})
    assert finding.summary == "The job index has 5 jobs in all."
    instructions, *_, repair = (message["content"] for message in requests[-1]["messages"])
    assert "hours (float) Hours of stress." in instructions
    assert "failed to parse date [soon]" in repair
    assert "script" not in str([request.body for request in server.requests])
    with pytest.raises(Unavailable, match="no usable query for the job index in 3 tries"):
        ask(lab, *bad, "no idea", {"size": 0})


@pytest.fixture
def real(lab, opensearch):
    configure(lab, "job_index", url=opensearch, index="jobs", fields=FIELDS)
    return lab


@pytest.mark.server
def test_jobs_are_filtered_and_sorted_after_a_real_error(real):
    bad = {"query": {"range": {"opened": {"gte": "last spring"}}}}
    finding, requests = ask(real, bad, {"query": EOS, "sort": [{"hours": "desc"}]})
    assert "failed to parse date field [last spring]" in requests[1]["messages"][-1]["content"]
    assert '"QFN-32"' in requests[0]["messages"][0]["content"]
    assert finding.summary.startswith(
        'The job index has 2 jobs where mechanism is "EOS". They are, highest hours first: '
        "FA-2024-005 and FA-2024-003."
    )
    assert [row["hours"] for row in finding.rows] == ["50", "30"]


@pytest.mark.server
@pytest.mark.parametrize(
    ("aggs", "rows"),
    [
        (
            {"a": {"terms": {"field": "customer.name.keyword"}, "aggs": {"b": {"avg": {"field": "hours"}}}}},
            [{"customer.name": "Acme Motors", "jobs": 3, "mean hours": 30}, {"customer.name": "Borealis", "jobs": 2, "mean hours": 30}],  # noqa: E501
        ),
        (
            {"a": {"date_histogram": {"field": "opened", "calendar_interval": "year"}}},
            [{"year of opened": "2024", "jobs": 3}, {"year of opened": "2025", "jobs": 2}],
        ),
        (
            {"a": {"nested": {"path": "steps"}, "aggs": {"b": {"terms": {"field": "steps.method", "size": 1}}}}},  # noqa: E501
            [{"steps.method": "SAM", "entries of steps": 2}],
        ),
        (
            {"a": {"max": {"field": "opened"}}, "b": {"sum": {"field": "hours"}}},
            [{"highest opened": "2025-05-05", "sum of hours": 150}],
        ),
    ],
)  # fmt: skip
def test_aggregations_become_rows(real, aggs, rows):
    assert ask(real, {"aggs": aggs})[0].rows == rows


@pytest.mark.server
def test_a_value_that_no_job_has_is_not_counted_as_zero(real):
    with pytest.raises(CannotAnswer, match=r'no job with device\.pkg "QFN"\. Nearest: QFN-32'):
        ask(real, {"query": {"term": {"device.pkg": "QFN"}}}, {"cannot": True})
