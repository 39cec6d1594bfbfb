import math
from datetime import datetime

import pytest

from fabsleuth.core.errors import InputError
from fabsleuth.testdata.stdf import layout, machine_code
from tests.stdf_records import Records, cn, load, query, results

r = Records()


@pytest.mark.parametrize("order", "<>")
def test_a_plain_file_in_either_byte_order(lab, order):
    w = Records(order)
    equipment = bytes([1, 0, 1, 0]) + b"".join(map(cn, ["", "H1", "", "PC7", "", "LB2"]))
    content = w.file(
        w.record(1, 80, equipment),
        w.wir("L1-W03"),
        w.part(w.ptr(7, 0.25, "VDD  ", (0.125, 0.5), " V "), xy=(-3, 4), serial="1"),
        w.part(w.ptr(7, 0.75, flags=0x80), w.record(50, 30, cn(b"at 25 \xb0C\n")), bin=7, xy=(5, 6)),
        w.wrr(),
        w.hbr(7, "site name", head=1),
        w.hbr(7, "Leakage"),
        w.hbr(7, "µA".encode(), sub=50),
        code="cp2",
        celsius=b"125\xb0C",
    )
    loaded = load(lab, content, "any.name")
    assert (loaded.status, loaded.message) == ("added", "Lot L1: 1 wafer, 2 parts and 2 results.")
    assert results(
        lab, "number, name, unit, value, low, high, r.passed, x, y, hard_bin_name, soft_bin_name"
    ) == [
        (7, "VDD", "V", 0.25, 0.125, 0.5, True, -3, 4, None, None),
        (7, "VDD", "V", 0.75, 0.125, 0.5, False, 5, 6, "Leakage", "µA"),
    ]
    headers = "wafer_key, stage, temperature, mode, handler, probe_card, load_board, tested_at, test_time"
    assert query(lab, f"SELECT DISTINCT {headers} FROM parts") == [
        (
            "3",
            "sort CP2 125C",
            125,
            "production",
            "H1",
            "PC7",
            "LB2",
            datetime(2023, 11, 14, 22, 13, 20),
            0.25,
        )
    ]
    assert query(lab, "SELECT text FROM datalog_text") == ["at 25 °C"]


def test_one_number_with_many_names_and_a_test_that_runs_twice(lab):
    first = [r.ptr(1, 1, "A", (0, 2)), r.ptr(1, 2, "B", (1, 3), "A"), r.ptr(1, 3, "A"), r.ptr(2, 4, "A")]
    load(lab, r.file(r.part(*first), r.part(r.ptr(1, 5, "B"), r.ptr(1, 6, "C"))))
    assert results(lab, "number, name, occurrence, value, high, unit") == [
        (1, "A", 1, 1, 2, "V"),
        (1, "A", 2, 3, 2, "V"),
        (1, "B", 1, 2, 3, "A"),
        (2, "A", 1, 4, None, None),
        (1, "B", 1, 5, 3, "A"),
        (1, "C", 1, 6, None, None),
    ]


def test_names_only_in_the_first_part_follow_its_order(lab):
    named = [r.ptr(0, i, name, (0, 10 + i)) for i, name in enumerate("ABC")]
    load(lab, r.file(r.part(*named), r.part(*(r.ptr(0, 5 + i) for i in range(3)))))
    assert results(lab, "name, value, high")[3:] == [("A", 5, 10), ("B", 6, 11), ("C", 7, 12)]


def test_a_new_name_takes_its_numbers_default_limits(lab):
    load(lab, r.file(r.part(r.ptr(1, 1, "VOH s0", (0, 2)), r.ptr(1, 1, "VOH s1"))))
    assert results(lab, "high, unit") == [(2, "V"), (2, "V")]


def test_names_from_summary_records_give_the_same_test_in_all_files(lab):
    load(lab, r.file(r.part(r.ptr(1, 1, "VDD"))))
    load(lab, r.file(r.part(r.ptr(1, 2, flags=0x80), r.ptr(2, 3), bin=2), r.tsr(1, "VDD"), lot="L2"), "b")
    load(lab, r.file(r.part(r.ptr(1, 4)), r.tsr(1, "IDD", " "), lot="L3"), "c")
    assert results(lab, "name, value") == [("VDD", 1), ("VDD", 2), (None, 3), ("IDD", 4)]
    assert query(lab, "SELECT count(*) FROM tests") == [3]
    assert query(lab, "SELECT name FROM failures JOIN tests USING (test_id)") == ["VDD"]


def test_a_change_of_unit_is_another_test_but_a_missing_unit_is_not(lab):
    for lot, unit in enumerate(["", "A", "a", "mA"]):
        load(lab, r.file(r.part(r.ptr(1, 1, "IDD", (0, 2), unit)), lot=str(lot)), f"{lot}.stdf")
    assert results(lab, "unit") == ["A", "A", "A", "mA"]


def test_limits_by_opt_flag(lab):
    cases = {0x0E: (3, 4), 0x1E: (1, 4), 0x2E: (3, 2), 0x4E: (None, 4), 0x8E: (3, None), 0xFE: (None, None)}
    later = [r.part(r.ptr(1, 0, limits=(3, 4), options=options)) for options in cases]
    infinite = r.part(r.ptr(1, 0, limits=(-math.inf, math.nan)))
    load(lab, r.file(r.part(r.ptr(1, 0, "T", (1, 2))), *later, infinite, r.part(r.ptr(1, 0))))
    assert results(lab, "low, high") == [(1, 2), *cases.values(), (None, None), (1, 2)]


def test_defaults_given_before_the_first_part(lab):
    loaded = load(lab, r.file(r.ptr(1, 0, "T", (1, 2), flags=0x10), r.part(r.ptr(1, 1.5))))
    assert results(lab, "name, value, low, high") == [("T", 1.5, 1, 2)]
    assert "Left out" not in loaded.message


def test_values_and_verdicts_by_test_flag(lab):
    cases = [
        (0, 1),
        (0x80, 1),
        (0x02, 1),
        (0x82, 1),
        (0x10, 1),
        (0x40, 1),
        (0x01, 1),
        (0x80, math.nan),
        (0, math.inf),
    ]
    load(lab, r.file(*(r.part(r.ptr(1, value, "T", flags=flags)) for flags, value in cases)))
    assert results(lab, "value") == [1, 1, None, None, None, 1, 1, None, None]
    assert results(lab, "r.passed") == [True, False, True, False, None, None, True, False, True]


def test_multiple_results_by_pin(lab):
    first = r.mpr(1, [1, 9, 2], "LEAK", (0, 2), pins=[5, 6, 7], flags=0x80, parm=0xC0)
    parts = [
        r.part(first),
        r.part(r.mpr(1, [1, 1, 2], flags=0x80)),
        r.part(r.mpr(1, [1, 1, 1], flags=0x80, states=3)),
        r.part(r.mpr(1, [3], "LEAK", (0, 5), pins=[6])),
        r.part(r.mpr(1, [1, 1])),
        r.part(r.mpr(1, [], flags=0x80)),
    ]
    load(lab, r.file(r.pmr(5, "ch1", "A0"), r.pmr(6, "A1"), *parts))
    assert results(lab, "sequence, pin, value, high, r.passed") == [
        *[(1, "7", 2, 2, True), (1, "A0", 1, 2, True), (1, "A1", 9, 2, False)],
        *[(2, "7", 2, 2, False), (2, "A0", 1, 2, True), (2, "A1", 1, 2, True)],
        *[(3, "7", 1, 2, False), (3, "A0", 1, 2, False), (3, "A1", 1, 2, False)],
        *[(4, "A1", 3, 5, True), (5, "#1", 1, 2, True), (5, "#2", 1, 2, True), (6, None, None, 2, False)],
    ]
    assert query(lab, "SELECT kind, unit FROM tests") == [("multi", "A")]


def test_functional_results(lab):
    cut_short = r.record(15, 20, r.pack("IBBB", 1, 1, 0, 0))
    load(
        lab,
        r.file(r.part(r.ftr(1, "SCAN", 0x80, returned=3, programmed=5, failing_bits=9)), r.part(cut_short)),
    )
    expected = [("SCAN", "functional", None, False), ("SCAN", "functional", None, True)]
    assert results(lab, "name, kind, value, r.passed") == expected


def test_records_that_end_early_or_run_past_their_fields(lab):
    overlong = r.record(15, 10, r.ptr(1, 1, "T", (0, 2))[4:] + bytes(3) + b"\xff" * 40)
    no_value = r.record(15, 10, r.pack("IBBBB", 1, 1, 0, 0x80, 0))
    bare_prr = r.record(5, 20, r.pack("BBBHH", 1, 0, 8, 1, 9))
    load(lab, r.file(r.part(overlong), r.pir(), no_value, bare_prr))
    assert results(lab, "value, high, hard_bin, soft_bin, x") == [
        (1, 2, 1, 1, None),
        (None, 2, 9, None, None),
    ]


@pytest.mark.parametrize("announced", [True, False])
def test_heads_and_sites_interleave_with_or_without_pirs(lab, announced):
    places = [(head, site) for head in (1, 2) for site in range(8)]
    touchdown = [r.pir(site, head) for head, site in places] * announced
    touchdown += [
        r.ptr(t, head * 10 + site, "T", site=site, head=head) for t in (1, 2) for head, site in places
    ]
    touchdown += [r.prr(site=site, head=head) for head, site in reversed(places)]
    load(lab, r.file(*touchdown * 2))
    assert results(lab, "value - head * 10 - site, occurrence") == [(0, 1)] * 64


def test_parts_that_never_close_are_left_out(lab):
    never = [r.pir(), r.ptr(1, 9, "T", flags=0x80), r.pir(1), r.ptr(1, 9, "T", site=1)]
    loaded = load(lab, r.file(*never, r.part(r.ptr(1, 1, "T")), r.ptr(1, 9, "T", site=2)))
    assert loaded.status == "added"
    assert "2 parts that no PRR closes. Left out: 1 result outside any part" in loaded.message
    assert query(lab, "SELECT value FROM results") == [1]


def test_batches_and_growing_tables_lose_nothing(lab, monkeypatch):
    monkeypatch.setattr(layout, "BATCH_ROWS", 1)
    names = [r.ptr(number % 7, number, f"T{number}") for number in range(3000)]
    wide = r.mpr(9, range(9000), "WIDE")
    load(lab, r.file(r.pir(5), r.ptr(1, 1, "T1", site=5), *[r.part(*names, wide)] * 9, r.prr(site=5)))
    totals = "SELECT count(DISTINCT test_id), count(*), sum(value), max(occurrence) FROM results"
    assert query(lab, totals) == [(3001, 9 * 12000 + 1, 9 * (sum(range(3000)) + sum(range(9000))) + 1, 1)]


def test_a_part_with_no_verdict_takes_its_bins(lab):
    parts = [r.part(bin=bin, flags=0x10) for bin in (1, 2, 3, 4)]
    loaded = load(lab, r.file(*parts, r.hbr(2, "", "P"), r.hbr(3, "", "P", sub=50)))
    assert query(lab, "SELECT passed FROM parts ORDER BY sequence") == [True, True, True, False]
    assert "no pass or fail for 2 parts" in loaded.message


def test_wafer_ids_from_either_record_and_by_head(lab):
    only_wrr = [r.part(), r.wrr("01"), r.part(), r.wrr("02")]
    two_heads = [r.wir("03"), r.wir("", head=2), r.part(head=2), r.part(), r.wrr(), r.wrr("04", head=2)]
    load(lab, r.file(*only_wrr, *two_heads, r.wir("05"), r.part(head=0), r.wir("06"), r.part()))
    assert query(lab, "SELECT wafer FROM parts ORDER BY sequence") == ["01", "02", "04", "03", "05", "06"]


def test_files_joined_end_to_end_keep_their_own_lots_and_limits(lab):
    files = [
        r.file(r.part(r.ptr(1, 1, "T", (0, high))), r.part(r.ptr(1, 1)), lot=f"L{high}") for high in (2, 3)
    ]
    load(lab, b"".join(files))
    assert results(lab, "lot, high") == [("L2", 2), ("L2", 2), ("L3", 3), ("L3", 3)]


def test_2007_and_vendor_records_are_passed_over(lab):
    extras = [r.record(0, 30, cn("V4-2007")), r.record(0, 30, b"\2" + cn("V4-2007") + cn("Scan:2007.1"))]
    extras += [r.record(1, 90, bytes(30)), r.record(20, 10, cn("no EPS")), r.record(180, 1, b"vendor")]
    inside = [r.record(15, 30, bytes(60)), r.record(181, 7), r.record(220, 3, bytes(900)), r.ptr(1, 1, "T")]
    loaded = load(lab, r.file(*extras, *[r.part(*inside)] * 3))
    assert (loaded.status, results(lab, "value")) == ("added", [1, 1, 1])
    assert "3 scan test records" in loaded.message


def test_what_is_not_stdf_v4(lab):
    assert load(lab, b"Lot,Wafer\n", "a.csv") is None
    with pytest.raises(InputError, match="does not start with STDF records"):
        load(lab, bytes(range(256)) * 9)
    assert load(lab, r.file()).status == "skipped"
    with pytest.raises(InputError, match="version 3"):
        load(lab, b"\2\0\0\x0a\2\3" + r.mrr())


def test_the_kernel_runs_from_stored_machine_code():
    assert hasattr(machine_code.compiled_scan(), "engine")
