from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fabsleuth.core.errors import CannotAnswer, UsageError

JOBS = """Job ID,Date,Customer,Product,Package,Lot,Summary,Mechanism,Wire sweep
J-1,2024-01-10,Acme GmbH,TPS5433,QFN-48,A1234.1,Open after reflow. Die pad delaminated.,Delamination,no
J-2,2024-02-11,Acme GmbH,TPS5433,VQFN32,A1235,Open after reflow. No delamination or voids. Lifted ball.,,yes
J-3,2024-07-12,Borealis,TPS5434,BGA-256,B7700,Input shorted; electrostatic discharge at the clamp.,ESD,no
J-4,2025-01-13,Borealis,LM900,SOIC-8,B7701,Bonddrahtabriss nach Temperaturwechsel. Kalte Lötstellen.,,
J-5,2025-01-14,Cobalt,LM900,SOIC-8,B7702,客户退回样品，超声扫描发现芯片表面分层，未见空洞。,,
J-6,2025-02-15,Cobalt,LM900,TO-247,B7703,Gate leakage after handling at the tester.,Electrostatic discharge,
J-7,,Cobalt,LM900,TO-247,B7704,Failed burn-in with electromigration in metal 2.,,
"""


@pytest.fixture(autouse=True)
def _jobs(load_jobs):
    load_jobs(JOBS)


def close(finding):
    return sorted(row["id"] for row in finding.rows if row["strength"] == "close")


CLOSE = {
    "Have we seen delamination before?": ["J-1", "J-5"],
    "delamination in a QFN package": ["J-1"],
    "delamination in a BGA": [],
    "delamination in lot Z9999": ["J-1", "J-5"],
    "delam": ["J-1", "J-5"],
    "delamnation": ["J-1", "J-5"],
    "no delamination": ["J-2"],
    "open after reflow without delamination": ["J-2"],
    "voids": [],
    "ESD": ["J-3", "J-6"],
    "bond lift": ["J-2"],
    "wire sweep": ["J-2"],
    "lot a1234": ["J-1"],
    "A1235": ["J-2"],
    "lot A1236": [],
    "TPS5434": ["J-3"],
    "J-6": ["J-6"],
    "Drahtabriss": ["J-4"],
    "Bonddraht": ["J-4"],
    "Die Lötstellen": ["J-4"],
    "Loetstelle": ["J-4"],
    "temperature cycling": ["J-4"],
    "分层": ["J-1", "J-5"],
    "有没有芯片表面分层的案例": ["J-5"],
    "空洞": [],
    "burnt": [],
    "tin whiskers on a QFN after reflow": [],
}


@pytest.mark.parametrize("embedding", [False, True])
def test_close_matches(call, request, embedding):
    if embedding:
        request.getfixturevalue("word_counter")
    assert {query: close(call("search_cases", query=query)) for query in CLOSE} == CLOSE


def test_no_close_precedent_names_no_weak_job(call, word_counter):
    finding = call("search_cases", query="tin whiskers on a QFN", limit=3)
    assert finding.summary == "There is no close precedent for “tin whiskers on a QFN”."
    assert [row["strength"] for row in finding.rows] == ["weak"] * 3
    assert finding.sources == []
    assert finding.caveats == ["No job or document reports: whiskers."]


def test_a_denial_is_neither_embedded_nor_listed(call, word_counter):
    finding = call("search_cases", query="delamination")
    assert "J-2" not in [row["id"] for row in finding.rows]
    assert "delamination" not in next(text for text in word_counter.texts if "Lifted ball" in text)


def test_a_limit_does_not_understate_the_precedents(call):
    assert call("search_cases", query="ESD", limit=1).summary.startswith("More than 1 past job")


def test_without_an_embedder_it_says_so(lab, call):
    call("search_cases", query="open")
    assert lab.notices[0].startswith("Search matches keywords only.")


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"package": "qfn"}, ["J-1", "J-2"]),
        ({"package": "QFN48"}, ["J-1"]),
        ({"product": "tps5433"}, ["J-1", "J-2"]),
        ({"customer": "acme"}, ["J-1", "J-2"]),
        ({"mechanism": "esd"}, ["J-3", "J-6"]),
        ({"lots": ["b7700", "B7701"]}, ["J-3", "J-4"]),
        ({"since": "2024-02-11", "until": "2024-07-12"}, ["J-2", "J-3"]),
    ],
)
def test_filters(call, word_counter, filters, expected):
    for query in ("failure", ""):
        assert sorted(row["id"] for row in call("search_cases", query=query, **filters).rows) == expected


@pytest.mark.parametrize("filters", [{"package": "QFN-64"}, {"lot": "B77"}, {"product": "TPS5435"}])
def test_an_unknown_filter_never_widens(call, filters):
    with pytest.raises(CannotAnswer, match="There is no job with"):
        call("count_jobs", **filters)


def test_similar_jobs_leaves_out_the_job_itself(call):
    assert [row["id"] for row in call("similar_jobs", job="j-6").rows] == ["J-3"]


def test_counts(call):
    by_mechanism = call("count_jobs")
    assert [(row["jobs"], round(row["share_pct"], 1)) for row in by_mechanism.rows] == [(2, 28.6), (1, 14.3)]
    assert "No mechanism is recorded for 4 jobs." in by_mechanism.summary
    quarters = [(row["quarter"], row["jobs"]) for row in call("count_jobs", by="quarter").rows]
    assert quarters == [("2024-Q1", 2), ("2024-Q2", 0), ("2024-Q3", 1), ("2024-Q4", 0), ("2025-Q1", 3)]
    packages = call("count_jobs", by="package", query="delamination").rows
    with mock.patch("fabsleuth.knowledge.job_counts._MOST_LOOKED_UP", 0):
        assert call("count_jobs", by="package", query="delamination").rows == packages
    assert [(row["package"], row["jobs"]) for row in packages] == [("QFN-48", 1), ("SOIC-8", 1)]
    assert call("count_jobs", query="How many jobs had ESD?").summary.startswith("There are 2 jobs")
    assert call("count_jobs", query="ESD lately").summary.endswith('none holds "lately".')


def test_a_question_that_describes_nothing_is_not_answered_with_no(call):
    with pytest.raises(CannotAnswer, match="names no symptom"):
        call("search_cases", query="Have we seen this before?")


def test_the_workspace_glossary_extends_the_built_in_one(lab, call):
    assert close(call("search_cases", query="zap")) == []
    (lab.root / "glossary.toml").write_text('[defects]\nESD = ["zap"]\n')
    assert close(call("search_cases", query="zapped")) == ["J-3", "J-6"]
    (lab.root / "glossary.toml").write_text('ESD = ["zap"]\n')
    with pytest.raises(UsageError, match=r"glossary\.toml"):
        call("search_cases", query="zap")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(max_size=30) | st.text('ano-"*:()#§! 分无1.', max_size=12))
def test_any_query_is_only_text(call, query):
    try:
        assert len(call("search_cases", query=query, limit=3).rows) <= 3
        assert call("count_jobs", query=query).summary.startswith("There ")
    except (UsageError, CannotAnswer) as error:
        assert "Say what to look for" in str(error)


def test_a_count_says_which_word_it_mended(call):
    assert "Read “delamiation” as “delamination”." in call("count_jobs", query="delamiation").summary
