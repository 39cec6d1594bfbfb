import gzip
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabsleuth.core.errors import InputError
from fabsleuth.core.unpack import Member
from fabsleuth.testdata.atdf import as_stdf
from tests.testdata.tabular.desk import desk  # noqa: F401

LOG = """FAR:A|4|2|U
MIR:L1|P100|prog|T7|J750|8:00:00 23-JUL-2024|8:14:59 23-JUL-2024|Ann|P|1||CP1||C
 ||||||85
SDR:1|1|1,2|||cantilever|PC9
PMR:3||ch3||VDD
PMR:4||ch4||GND
WIR:1|8:23:02 23-JUL-2024||L1-W03
PIR:1|1
PIR:1|2
PTR:10|1|1|250|P||IDD|||mA||500
PTR:10|1|2|750|F|H|ID
 D
MPR:20|1|1||500,-250|P||CONT|||mV|-500|1000||||3,4
FTR:30|1|1|P||pattern|||||||||||||||SCAN
PRR:1|2|2|1|F|7|70|5|-2|||120
PRR:1|1|1|3|P|1|1|4|-2|||250
PIR:1|
PTR:10|1|255|125|P||IDD
PTR:11|1|0||||SKIPPED
PRR:1|255|3|2|P|1|1|5|-2|C||100
WRR:1|9:00:00 23-JUL-2024|3|L1-W03
HBR:||7|1|F|LEAKAGE
DTR:a|b
MRR:9:00:00 23-JUL-2024
"""
RESULTS = [
    ("1", "CONT", -0.25, -0.5, 1.0, "V", True),
    ("1", "CONT", 0.5, -0.5, 1.0, "V", True),
    ("1", "IDD", 0.25, None, 0.5, "A", True),
    ("1", "SCAN", None, None, None, None, True),
    ("2", "IDD", 0.75, None, 0.5, "A", False),
    ("3", "IDD", 0.125, None, 0.5, "A", True),
    ("3", "SKIPPED", None, None, None, None, None),
]


@pytest.mark.parametrize(
    "content",
    [
        LOG,
        LOG.replace("|", "~").replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(LOG.rstrip().encode("utf-8-sig")),
    ],
    ids=["plain", "windows", "packed"],
)
def test_a_log_gives_the_values_written_in_it(desk, content):  # noqa: F811
    loaded = desk.load(content, "log.txt")
    assert (loaded.kind, loaded.status) == ("atdf", "added"), loaded.message
    assert sorted(desk.results(), key=lambda row: (*row[:2], row[2] or 0)) == RESULTS
    assert desk.rows(
        """SELECT lot, wafer_key, stage, tester, probe_card, revision, tested_at::TEXT, x, y, site, soft_bin,
                  hard_bin_name, test_time, is_final FROM parts WHERE serial = '2'"""
    ) == [
        (
            "L1",
            "3",
            "sort CP1 85C",
            "T7",
            "PC9",
            "C",
            "2024-07-23 08:23:02",
            5,
            -2,
            2,
            70,
            "LEAKAGE",
            0.12,
            False,
        )
    ]
    assert desk.rows("SELECT pin FROM results WHERE pin IS NOT NULL ORDER BY value") == [("GND",), ("VDD",)]


def test_scaled_values_are_left_alone(desk):  # noqa: F811
    desk.load(LOG.replace("|2|U", "|2|S").replace("mA", "A"), "log.atdf")
    assert desk.rows(
        "SELECT max(value), max(high) FROM results JOIN tests USING (test_id) WHERE number = 10"
    ) == [(750, 500)]


def test_a_cut_file_keeps_its_whole_parts_and_then_grows(desk):  # noqa: F811
    assert desk.load(LOG[: LOG.index("|5|-2|C")], "log.atdf").status == "salvaged"
    assert desk.rows("SELECT count(*) FROM parts") == [(2,)]
    assert desk.load(LOG, "log.atdf").status == "replaced"
    assert desk.load(LOG, "copy.atdf").status == "unchanged"


def test_a_bad_record_is_named(desk):  # noqa: F811
    loaded = desk.load(LOG.replace("|750|", "|7,5|"), "log.atdf")
    assert loaded.status == "failed" and "line 11" in loaded.message


def test_the_specifications_examples(desk, shared_data):  # noqa: F811
    desk.workspace.ingest(shared_data / "stdf" / "spec-sample.atdf")
    assert desk.rows("SELECT lot, product, serial, soft_bin, x, y, passed, test_time FROM parts") == [
        ("A3002B", "80386", "13", 17, -2, 7, False, 0.644)
    ]


@given(st.integers(10, len(LOG)), st.integers(0, 9), st.text("|,:-9e\n PTR", max_size=12))
def test_damage_gives_a_clear_error_or_none(at, lost, added):
    content = (LOG[:at] + added + LOG[at + lost :]).encode()
    with suppress(InputError):
        assert b"".join(as_stdf(Member(Path("x"), "x", lambda: iter([content])))).startswith(b"\2\0\0\n\2\4")
