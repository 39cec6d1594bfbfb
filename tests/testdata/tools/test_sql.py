from dataclasses import replace

import pytest

from fabsleuth.core.errors import UsageError
from fabsleuth.core.settings import Settings
from fabsleuth.lab import Lab
from fabsleuth.testdata.tools import sql
from tests.stdf_records import Records, load


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    lab = Lab.open(Settings.load(tmp_path_factory.mktemp("sql") / "lab [1] it's"))
    load(lab, Records().wafer({(0, 1): 1, (0, 2): 5}))
    yield lab
    lab.close()


def test_a_join_of_the_tables(loaded):
    query = """WITH bad AS (SELECT * FROM results WHERE NOT passed)
        SELECT name, value, parts.passed, bad.passed, tested_at FROM bad JOIN tests USING (test_id)
        JOIN main.PARTS USING (part_id);"""
    finding = sql.sql(loaded, query)
    row = {"name": "T", "value": 5, "passed": False, "passed_1": False, "tested_at": "2023-11-14T22:13:20"}
    assert finding.rows == [row]
    assert finding.summary.startswith("The query gives name = T, value = 5,")


def test_an_empty_workspace_has_empty_tables(lab):
    tables = [
        "parts",
        "failures",
        "tests",
        "results",
        "datalog_text",
        "etest",
        "history",
        "changes",
        "genealogy",
    ]
    total = " + ".join(f"(SELECT count(*) FROM {table})" for table in tables)
    assert sql.query_rows(lab, f"SELECT {total} AS n") == [{"n": 0}]


def test_a_cut_is_stated_or_refused(loaded, monkeypatch):
    finding = sql.sql(loaded, "FROM range(25000)")
    assert len(finding.rows) == sql.FINDING_ROWS
    assert "Only the first 1,000 rows" in finding.summary
    assert len(sql.query_rows(loaded, "FROM range(25000)")) == 25_000
    monkeypatch.setattr(sql, "WHOLE_ROWS", 10)
    with pytest.raises(UsageError, match="over 10 rows"):
        sql.query_rows(loaded, "FROM range(11)")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT 1; SELECT 2", "Only one SELECT"),
        ("EXPLAIN ANALYZE COPY (SELECT 1) TO '{target}'", "Only one SELECT"),
        ("WITH c AS (COPY parts TO '{target}') SELECT 1", "Only one SELECT"),
        ("ATTACH '{target}'", "Only one SELECT"),
        ("SELECT (SELECT content FROM read_text('{target}'))", r"read_text\(\) is not allowed"),
        ("FROM '{target}'", "There is no table"),
        ("FROM (WITH \"{target}\" AS (SELECT 1) SELECT 1), '{target}'", "There is no table"),
        ("SELEC 1", "cannot be parsed"),
        ("SELECT yield FROM parts", "yield"),
        ("SELECT repeat('x', 5000000)", "over 4 MB"),
    ],
)
def test_refusals(loaded, query, message):
    target = next((loaded.root / "warehouse" / "parts").iterdir())
    before = target.read_bytes()
    with pytest.raises(UsageError, match=message):
        sql.sql(loaded, query.format(target=str(target).replace("'", "''")))
    assert target.read_bytes() == before


@pytest.mark.parametrize(
    ("limit", "query", "message"),
    [
        ({"seconds": 0.3}, "SELECT sum(hash(range)) FROM range(1000000000000)", "0.3 s"),
        (
            {"memory_megabytes": 100},
            "SELECT max(repeat('x', 200000 + range::INT)) FROM range(9999)",
            "100 MB",
        ),
    ],
)
def test_a_runaway_query_is_stopped(loaded, limit, query, message):
    with pytest.raises(UsageError, match=message):
        sql.sql(replace(loaded, settings=loaded.settings.override(sql=limit)), query)
