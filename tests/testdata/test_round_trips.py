"""What is written comes back, in every format, and retests merge as a plain dictionary would have it."""

import csv
import io
import json
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.workspace import Workspace
from tests.past_limits import workbook
from tests.stdf_records import START, Records

TESTS = {"IDD": (-1.0, 2.5), "V°(a,b)": (0.0, 1024.0)}
PLACE = st.tuples(st.integers(-3, 3), st.integers(1, 2))
VALUES = st.tuples(*[st.floats(-(2.0**40), 2.0**40, width=32)] * len(TESTS))
DIES = st.dictionaries(PLACE, st.tuples(st.integers(1, 32767), VALUES), min_size=1, max_size=8)
_lots = (f"L{number}" for number in count())


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """Loads files of one lot, and gives the rows of a query on that lot."""
    folder = tmp_path_factory.mktemp("trips")

    def load(lot, files, query):
        for name, content in files:
            (folder / name).write_bytes(content)
            assert workspace.ingest(folder / name).files[0].status == "added"
        return [tuple(row.values()) for row in select(workspace.lab, Scope(lots=[lot])).rows(query)]

    with Workspace(folder / "workspace") as workspace:
        yield load


def passes(name, value):
    return TESTS[name][0] <= value <= TESTS[name][1]


def as_stdf(lot, dies, order):
    w, parts = Records(order), []
    for xy, (bin, values) in dies.items():
        results = (
            w.ptr(number, value, name, TESTS[name], flags=0 if passes(name, value) else 0x80)
            for number, (name, value) in enumerate(zip(TESTS, values, strict=True))
        )
        parts.append(w.part(*results, bin=bin, xy=xy))
    return w.file(w.wir("1"), *parts, w.wrr("1"), lot=lot)


def as_atdf(lot, dies):
    lines = ["FAR:A|4|2|S", f"MIR:{lot}|P1", "WIR:1|||1"]
    for (x, y), (bin, values) in dies.items():
        lines.append("PIR:1|0")
        for number, ((name, (low, high)), value) in enumerate(zip(TESTS.items(), values, strict=True)):
            lines.append(f"PTR:{number}|1|0|{value!r}|{'FP'[passes(name, value)]}||{name}|||V|{low}|{high}")
        lines.append(f"PRR:1|0||2|{'FP'[bin == 1]}|{bin}|{bin}|{x}|{y}")
    return "\n".join([*lines, "WRR:1", "MRR:", ""]).encode()


def as_rows(lot, dies):
    rows = [["Lot", "Wafer", "X", "Y", "Bin", "Test Name", "Value", "Low Limit", "High Limit"]]
    for xy, (bin, values) in dies.items():
        rows += [
            [lot, 1, *xy, bin, name, value, *TESTS[name]] for name, value in zip(TESTS, values, strict=True)
        ]
    return rows


def as_csv(lot, dies):
    csv.writer(text := io.StringIO()).writerows(as_rows(lot, dies))
    return text.getvalue().encode("utf-16")


def as_json_lines(lot, dies):
    header, *rows = as_rows(lot, dies)
    return "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows).encode()


WRITERS = {
    "little.stdf": lambda lot, dies: as_stdf(lot, dies, "<"),
    "big.stdf": lambda lot, dies: as_stdf(lot, dies, ">"),
    "a.atd": as_atdf,
    "a.csv": as_csv,
    "a.jsonl": as_json_lines,
    "a.xlsx": lambda lot, dies: workbook(
        *(
            (down, across, cell)
            for down, row in enumerate(as_rows(lot, dies))
            for across, cell in enumerate(row)
        )
    ),
}


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=3)
@given(DIES)
def test_a_datalog_comes_back_as_it_was_written(loaded, name, dies):
    lot = next(_lots)
    found = loaded(
        lot,
        [(lot + name, WRITERS[name](lot, dies))],
        "SELECT x, y, hard_bin, name, value, low, high, results.passed "
        "FROM parts JOIN results USING (part_id) JOIN tests USING (test_id) ORDER BY x, y, name",
    )
    assert found == [
        (*xy, bin, test, pytest.approx(value, rel=1e-15, abs=0), *TESTS[test], passes(test, value))
        for xy, (bin, values) in sorted(dies.items())
        for test, value in zip(TESTS, values, strict=True)
    ]


PROBES = st.lists(st.tuples(PLACE, st.sampled_from([1, 5, 7])), min_size=1, max_size=10)


@settings(max_examples=8)
@given(st.lists(PROBES, min_size=2, max_size=3).flatmap(lambda runs: st.permutations(list(enumerate(runs)))))
def test_retests_merge_by_test_time_in_any_order_of_loading(loaded, runs):
    lot, r, bins = next(_lots), Records(), {}
    for _, probes in sorted(runs):
        for xy, bin in probes:
            bins.setdefault(xy, []).append(bin)
    files = [
        (
            f"{lot}-{9 - turn}",
            r.file(r.wir("1"), *(r.part(bin=b, xy=xy) for xy, b in probes), lot=lot, time=START + turn),
        )
        for turn, probes in runs
    ]
    query = "SELECT x, y, insertion, hard_bin, is_first, is_final FROM parts ORDER BY 1, 2, 3"
    assert loaded(lot, files, query) == [
        (*xy, nth, bin, nth == 1, nth == len(history))
        for xy, history in sorted(bins.items())
        for nth, bin in enumerate(history, 1)
    ]
