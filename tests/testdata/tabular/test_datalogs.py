import re

import pytest

from fabsleuth.testdata.units import base_unit

EXPECTED = [
    ("1", "IDD", 0.0015, None, 0.002, "A", True),
    ("1", "VDD", 1.0, 0.9, 1.1, "V", True),
    ("2", "IDD", 0.0025, None, 0.002, "A", False),
]
BARE = "Lot,Part ID,IDD,VDD\nA,1,1.5,1.0\nA,2,2.5,n/a\n"
LIMITS = "Test,Low,High,Unit\nidd,,2,mA\nVDD,0.9,1.1,V\n"
SHAPES = {
    "rows under the header": "Lot,Part ID,Bin,IDD,VDD\nUnit,,,mA,V\nLSL,,,,0.9\nUSL,,,2,1.1\n"
    "A,1,1,1.5,1\nA,2,7,2.5,\nMean,,,2,1\n",
    "rows above the header": "Lot:,A\nTester = T1\n\n,Test Name,IDD,VDD\n,Units,mA,V\n,Low Limit,,0.9\n"
    ",High Limit,2,1.1\nSerial,Pass/Fail,,\n1,P,1.5,1\n2,F,2.5\n",
    "units in headers": "lot;dut;IDD (mA);VDD [V]\nMin;;;0,9\nMax;;2000 uA;1,1\nA;1;1,5;1,0\nA;2;2,5;-\n",
    "units in cells": "Lot,Part,IDD,VDD\nLSL,,,900mV\nUSL,,0.002 A,1.1V\nA,1,1.5 mA,1 V\nA,2,2500 uA,\n",
    "long": "Lot,Part ID,Bin,Test Name,Result,Low Limit,High Limit,Units\nA,1,1,IDD,1.5,,2,mA\n"
    "A,1,1,VDD,1,0.9,1.1,V\nA,2,7,IDD,2.5,,,\n",
    "long by test": "Lot,SN,Parameter,Value,LSL,USL,Result\nA,1,IDD (mA),1.5,,2,Pass\n"
    "A,2,IDD (mA),2.5,,2,Fail\nA,1,VDD (V),1,0.9,1.1,Pass\n",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_datalog(desk, shape):
    loaded = desk.load(SHAPES[shape])
    assert (loaded.kind, loaded.status) == ("datalog", "added"), loaded.message
    assert desk.results() == EXPECTED
    assert desk.rows("SELECT lot, passed FROM parts ORDER BY part_id") == [("A", True), ("A", False)]


@pytest.mark.parametrize("order", [(BARE, LIMITS), (LIMITS, BARE)])
def test_limits_may_come_before_or_after_and_go_again(desk, order):
    for text in order:
        assert desk.load(text, "limits.csv" if text is LIMITS else "log.csv").status == "added"
    assert desk.results() == EXPECTED
    assert desk.rows("SELECT passed FROM parts ORDER BY part_id") == [(True,), (False,)]
    assert desk.load(BARE, "log.csv").status == "unchanged"
    desk.workspace.remove_sources("limits.csv")
    assert desk.rows("SELECT count(passed), count(*) FROM parts") == [(0, 2)]
    assert desk.rows("SELECT max(value), count(high) FROM results") == [(2.5, 0)]


def test_limits_of_another_product_do_not_apply(desk):
    desk.load("Product,Test,High\nP1,IDD,1\nP2,IDD,3\n", "limits.csv")
    desk.load("Product,Lot,Part,IDD\nP1,A,1,2\nP2,B,1,2\nP3,C,1,2\n")
    assert desk.rows("SELECT passed FROM parts ORDER BY lot") == [(False,), (True,), (None,)]


def test_a_workbook_holds_data_limits_and_notes(desk):
    loaded = desk.load_sheets(
        Notes=[["Read me"]],
        Limits=[["Test", "Low", "High", "Unit"], ["IDD", None, 2, "mA"], ["VDD", 0.9, 1.1, "V"]],
        Data=[["Lot", "Part ID", "IDD", "VDD"], ["A", 1.0, 1.5, 1], ["A", 2.0, 2.5]],
    )
    assert loaded.kind == "datalog" and "Notes" in loaded.message
    assert desk.results() == EXPECTED


def dies(*rows):
    return "Lot,Wafer,X,Y,Bin,IDD\n" + "".join(f"A,1,{x},1,{bin},{value}\n" for x, bin, value in rows)


FIRST = [(1, 1, 1.01), (2, 1, 1.02), (3, 7, 9.03), (4, 1, 1.04)]
COUNTS = "SELECT count(*), count(*) FILTER (is_final), count(*) FILTER (is_final AND passed) FROM parts"


@pytest.mark.parametrize(
    ("name", "rows", "status", "counts"),
    [
        ("copy.csv", FIRST[::-1], "unchanged", (4, 4, 3)),
        ("longer.csv", [*FIRST, (5, 1, 1.05)], "replaced", (5, 5, 4)),
        ("window.csv", [*FIRST[2:], (5, 1, 1.05)], "replaced", (5, 5, 4)),
        ("corrected.csv", [*FIRST[:3], (4, 7, 9.04)], "replaced", (4, 4, 2)),
        ("table.csv", [(x, 1, value * 2) for x, _, value in FIRST], "replaced", (4, 4, 4)),
        ("retest.csv", [(3, 1, 1.13)], "added", (5, 4, 4)),
        ("whole retest.csv", [(x, 1, value + 0.1) for x, _, value in FIRST], "added", (8, 4, 4)),
    ],
)
def test_an_export_is_counted_once_and_a_retest_is_a_retest(desk, name, rows, status, counts):
    desk.load(dies(*FIRST), "a.csv" if name != "table.csv" else name)
    assert desk.load(dies(*rows), name).status == status
    assert desk.rows(COUNTS) == [counts]
    assert {file.status for file in desk.workspace.ingest(desk.folder).files} == {"unchanged"}


def test_retests_in_one_file_are_merged_and_restarted_counts_are_not(desk):
    desk.load("Lot,Serial,Test,Value,Bin\nA,1,T1,1,1\nA,1,T1,1,1\nA,2,T1,9,7\nA,2,T1,1,1\nA,2,T2,1,1\n")
    assert desk.rows(COUNTS) == [(3, 2, 2)]
    assert desk.rows("SELECT max(occurrence) FROM results") == [(2,)]
    desk.load("Lot,Part ID,Bin\nB,1,1\nB,2,1\nB,1,1\nB,2,7\n", "restart.csv")
    assert desk.rows(f"{COUNTS} WHERE lot = 'B'") == [(4, 4, 3)]


def test_stage_time_and_functional_columns(desk):
    desk.load(
        "Lot,Wafer,X,Y,Stage,Temp,Date,Time,Test Time (ms),Site,SBin,SCAN,Comment\n"
        "A,A-W03,1,2,FT,125,13.02.2024,8:05,250,S2,Bin 7,FAIL,hm\n"
        "A,03,1,2,Wafer Sort,25,12.02.2024,9:00,500,1,1,PASS,\n"
    )
    assert desk.rows(
        "SELECT wafer_key, stage, tested_at::TEXT, test_time, site, hard_bin FROM parts ORDER BY 3"
    ) == [
        ("3", "sort 25C", "2024-02-12 09:00:00", 0.5, 1, 1),
        ("3", "final FT 125C", "2024-02-13 08:05:00", 0.25, 2, 7),
    ]
    assert desk.rows("SELECT name, kind FROM tests") == [("SCAN", "functional")]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("Part,Bin,VDD\n1,1,1.0\n2,1,1.1\n3,1,oops\n", 'row 4: "oops" under VDD is not a number'),
        ("Part,Bin,VDD\n1,1.5,1.0\n", "under Bin is not a whole number"),
        ("Lot,Part,Bin\nA,1,1\n,2,1\n", "row 3: the cell under Lot needs a value"),
        ("Part,Pass/Fail,VDD\n1,-1,1.0\n2,1,1.0\n", 'set pass = "Pass/Fail"'),
        ("Part,Bin,VDD\nLSL,,2\nUSL,,1\n1,1,1.5\n", "low limit of VDD is above"),
        ("ECID,Bin\n1.23457E+17,1\n", "has lost digits"),
        ("Test,Low,High\nVDD,1,2\nVDD,1,3\n", "row 3: .* has other limits in row 2"),
        ("Part,Bin,VDD\n1,1,1,5\n2,1,2\n3,1,2\n", "row 2"),
    ],
)
def test_bad_input_is_named_and_nothing_is_loaded(desk, text, problem):
    loaded = desk.load(text)
    assert loaded.status == "failed" and re.search(problem, loaded.message), loaded.message
    assert desk.workspace.sources() == []


def test_prefixes():
    units = ["mA", "MA", "µV", "kOhm", "Mohm", "mOhm", "MOHM", "mhz", "NS", "fF", "Pa", "nm", "uA/um", "%"]
    assert [base_unit(unit)[0] for unit in units] == [-3, -3, -6, 3, 6, -3, 0, 6, -9, -15, 0, 0, 0, 0]


def test_secom(desk, shared_data):
    [loaded] = desk.workspace.ingest(shared_data / "secom" / "secom.csv.gz").files
    assert (loaded.kind, loaded.status) == ("datalog", "added")
    assert desk.rows("SELECT count(*), count(*) FILTER (NOT passed), count(tested_at) FROM parts") == [
        (1567, 104, 1567)
    ]
    assert desk.rows("SELECT count(*) FROM tests") == [(431,)]
