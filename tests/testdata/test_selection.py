import pyarrow as pa
import pytest

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.settings import Settings
from fabsleuth.core.unpack import Member
from fabsleuth.lab import Lab
from fabsleuth.testdata import needs
from fabsleuth.testdata.catalogue import catalogue
from fabsleuth.testdata.datalog.whole import write_datalog
from fabsleuth.testdata.names import celsius, wafer_key
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from tests.stdf_records import START, Records, load, results

r = Records()
DAY = 86_400


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    lab = Lab.open(Settings.load(tmp_path_factory.mktemp("selection") / "lab [1] it's"))
    load(lab, r.wafer({(0, 1): 1, (0, 2): 5}, "B2-W01", lot="B2"), "b1.stdf")
    load(lab, r.wafer({(0, 1): 1}, "B2-W03", lot="B2", celsius="25"), "b3.stdf")
    load(lab, r.wafer({(0, 2): 1}, "B2-W01", lot="B2", mode="E", time=START + 60), "eng.stdf")
    load(lab, r.wafer({(0, 1): 1, (0, 2): 1, (0, 3): 5}, "Q4RA-03C5", lot="A1", time=START + DAY), "a.stdf")
    tests = [r.ptr(10, 1, name, site=2) for name in ("IDD <> vdd", "IDD_STBY")] + [r.ptr(11, 1, "10", site=2)]
    load(
        lab,
        r.file(r.part(*tests, site=2), r.hbr(1, "Good"), lot="F9", tester="T2", time=START + 2 * DAY),
        "f",
    )
    yield lab
    lab.close()


@pytest.mark.parametrize(
    ("scope", "parts", "described"),
    [
        ({}, 8, "all loaded test data"),
        ({"lots": ["b2"]}, 4, "lot B2"),
        ({"lots": ["b2"], "wafers": ["1"]}, 3, "lot B2, wafer B2-W01"),
        ({"wafers": ["b2-w03"]}, 1, "wafer B2-W03"),
        ({"wafers": ["a1/3", "B2/W03"]}, 4, "wafers A1/Q4RA-03C5 and B2/B2-W03"),
        ({"wafers": ["3"]}, 4, "wafer 3"),
        ({"stage": "Sort"}, 7, "all lots at sort"),
        ({"stage": "sort 25c"}, 1, "all lots at sort 25C"),
        ({"stage": "FT"}, 1, "all lots at final"),
        ({"testers": ["t2"], "sites": [2]}, 1, "tester T2, site 2"),
        ({"temperatures": [25]}, 1, "all lots at 25 °C"),
        ({"files": ["A.STDF"]}, 3, "file a.stdf"),
        ({"since": "2023-11-15", "until": "2023-11-15"}, 3, "all lots from 2023-11-15 until 2023-11-15"),
        ({"last_lots": 1, "stage": "sort"}, 3, "the last lot at sort"),
    ],
)
def test_scopes(loaded, scope, parts, described):
    selection = select(loaded, Scope(**scope))
    counts = "SELECT (SELECT count(*) FROM parts) AS parts, count(DISTINCT part_id) AS tested FROM results"
    assert selection.rows(counts) == [{"parts": parts, "tested": parts}]
    assert selection.describe() == described


@pytest.mark.parametrize(
    ("scope", "message"),
    [
        ({"lots": ["B22"]}, "There is no lot B22. Nearest: B2"),
        ({"lots": ["B2"], "wafers": ["2"]}, "There is no wafer 2 in lot B2"),
        ({"wafers": ["Z1/1"]}, "There is no lot Z1"),
        ({"sites": [9]}, "There is no site 9"),
        ({"stage": "burn-in"}, "There is no stage burn-in"),
        ({"lots": ["A1"], "stage": "final"}, "No test data matches lot A1 at final"),
        ({"lots": ["A1"], "sites": [2]}, "No test data matches lot A1, site 2"),
        ({"lots": ["x' OR '1'='1"]}, "There is no lot"),
    ],
)
def test_a_scope_never_widens(loaded, scope, message):
    with pytest.raises(CannotAnswer, match=message):
        select(loaded, Scope(**scope))


def test_an_engineering_run_out_of_scope_supersedes_nothing(loaded):
    final = "SELECT hard_bin FROM parts WHERE is_final AND y = $y"
    assert select(loaded, Scope(lots=["B2"])).rows(final, y=2, unused=1) == [{"hard_bin": 1}]
    assert select(loaded, Scope(lots=["B2"], modes=["production"])).rows(final, y=2) == [{"hard_bin": 5}]


def test_find_tests(loaded):
    selection = select(loaded, Scope(lots=["F9"]))
    expected = {"idd_stby": "IDD_STBY", "IDD": "IDD <> vdd", "10": "10", "11": "10", "stby": "IDD_STBY"}
    for text, name in expected.items():
        assert [test["name"] for test in selection.find_tests(text)] == [name]
    for text in ("T", "ID", "1", ""):
        with pytest.raises(CannotAnswer, match="There is no test"):
            selection.find_tests(text)


def test_catalogue(loaded):
    known = catalogue(loaded)
    assert known.wafers == {"B2": ["B2-W01", "B2-W03"], "A1": ["Q4RA-03C5"], "F9": []}
    assert (known.lots, known.sites, known.bins) == (["B2", "A1", "F9"], [0, 2], [(1, "Good"), (5, None)])
    assert known.tests[0] == (1, "T", "V")


def test_an_empty_workspace_and_then_a_datalog_from_another_reader(lab):
    assert not needs.TestData.met(lab)
    assert catalogue(lab).lots == []
    with pytest.raises(CannotAnswer, match="No test data is loaded"):
        select(lab, Scope())
    member = Member(lab.root / "a.csv", "a.csv", lambda: iter([b"content"]))
    parts = pa.table({"lot": ["L1", "L2"], "wafer": ["01", None], "passed": [True, False]})
    values = pa.table({"part": [0, 1], "test": [0, 0], "value": [0.1, float("nan")], "passed": [True, False]})
    arguments = (lab, member, "datalog", parts, pa.table({"name": ["VDD"]}), values)
    assert [write_datalog(*arguments).status for _ in range(2)] == ["added", "unchanged"]
    assert results(lab, "stage, name, value, r.passed") == [
        ("sort", "VDD", 0.1, True),
        ("final", "VDD", None, False),
    ]
    assert catalogue(lab).lots == ["L1", "L2"]


def test_names():
    assert {wafer_key(text, "LOT.1") for text in ("03", "3", "w03", "LOT-W03", "lot.1_03", "Wafer 3")} == {
        "3"
    }
    assert [wafer_key("12", "1"), wafer_key("Q4RA40-18", "840138")] == ["12", "Q4RA40-18"]
    assert [celsius(text) for text in ("25", "+25.0 °C", "77F", "-40c", "HOT", None)] == [
        25,
        25,
        25,
        -40,
        None,
        None,
    ]


def test_a_stages_results_come_from_its_own_files(loaded):
    selection = select(loaded, Scope())
    [final] = selection.rows("SELECT product, stage FROM parts WHERE lot = 'F9'")
    ids = [test["test_id"] for test in selection.find_tests(11)]
    counts = [
        selection.rows(f"SELECT count(*) AS n FROM {selection.results_at(**final, tests=tests)}")[0]["n"]
        for tests in ((), ids)
    ]
    assert counts == ([10, 10] if selection.trino else [3, 1])
