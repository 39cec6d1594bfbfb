from itertools import permutations

import pytest

from fabsleuth.store.sources import remove_source
from fabsleuth.testdata import warehouse
from tests.stdf_records import START, Records, load, query

r = Records()
LATER = START + 60


def counts(lab):
    """Units, first-pass good and final good."""
    good = "count(*) FILTER (is_first AND passed), count(*) FILTER (is_final AND passed)"
    return query(lab, f"SELECT count(*) FILTER (is_first), {good} FROM parts")[0]


def final_test(bins, xy=(-32768, -32768), **mir):
    return r.file(*(r.part(bin=bin, xy=xy, serial=str(n)) for n, bin in enumerate(bins)), **mir)


@pytest.mark.parametrize("order", list(permutations(range(3)))[::2])
def test_wafer_retests_merge_in_any_order_of_loading(lab, order):
    files = [
        r.wafer({(0, 0): 1, (0, 1): 5, (0, 2): 5, (0, 3): 1}, "L1-W03"),
        r.wafer({(0, 1): 6, (0, 2): 1}, "3", lot="l1", time=LATER, tester="T2"),
        r.wafer({(0, 1): 7}, "W03", time=LATER, retest="2"),
    ]
    for index in order:
        load(lab, files[index], f"{9 - index}.stdf")
    assert counts(lab) == (4, 2, 3)
    history = "SELECT hard_bin, insertion, is_final FROM parts WHERE y = 1 ORDER BY insertion"
    assert query(lab, history) == [(5, 1, False), (6, 2, False), (7, 3, True)]
    assert query(lab, "SELECT count(DISTINCT unit_id) FROM parts") == [4]


@pytest.mark.parametrize(
    "other", [{"wafer": "2"}, {"lot": "L2"}, {"product": "P2"}, {"code": "CP2"}, {"celsius": "125"}]
)
def test_another_wafer_lot_product_or_stage_is_no_retest(lab, other):
    load(lab, r.wafer({(1, 1): 5}))
    load(lab, r.wafer({(1, 1): 1}, time=LATER, **other), "b")
    assert counts(lab) == (2, 1, 1)


@pytest.mark.parametrize("unnamed", [{"lot": ""}, {"wafer": ""}])
def test_files_without_a_lot_or_wafer_id_stay_apart(lab, unnamed):
    load(lab, r.wafer({(1, 1): 5}, **unnamed))
    load(lab, r.wafer({(1, 1): 1}, time=LATER, **unnamed), "b")
    assert counts(lab) == (2, 1, 1)


@pytest.mark.parametrize("xy", [(-32768, -32768), (0, 0), (-1, -1), (1, 1)])
def test_final_test_parts_with_false_coordinates_or_repeated_ids_never_merge(lab, xy):
    load(lab, final_test([1, 1, 5], xy))
    load(lab, final_test([1, 5], xy, time=LATER), "b")
    assert counts(lab) == (5, 3, 3)
    assert query(lab, "SELECT bool_and(is_final AND NOT has_identity) FROM parts") == [True]


def test_socket_positions_and_an_unconnected_prober_identify_nothing(lab):
    load(lab, r.file(*(r.part(site=n % 2, xy=(n % 2, 7)) for n in range(4))))
    load(lab, r.file(r.wir("1"), *[r.part(xy=(0, 0))] * 6, lot="L2"), "b")
    assert counts(lab) == (10, 10, 10)


def test_die_coordinates_without_a_wafer_merge_only_with_a_marked_retest(lab):
    first = [r.part(bin=5, xy=(1, 1)), r.part(bin=5, xy=(1, 2)), r.part(xy=(1, 3)), r.part(xy=(1, 1))]
    load(lab, r.file(*first))
    load(lab, r.file(r.part(xy=(1, 2)), time=LATER, retest="Y"), "b")
    assert (counts(lab), query(lab, "SELECT count(*) FROM parts WHERE is_final")) == ((3, 1, 3), [3])
    load(lab, r.file(*first, time=START + 1), "another wafer")
    assert counts(lab) == (6, 2, 5)


def test_a_retest_flagged_by_part_id(lab):
    retests = [r.part(bin=6, serial="1", flags=0x09), r.part(serial="1", flags=0x01)]
    load(lab, r.file(r.part(bin=5, serial="1"), r.part(bin=5, serial="2"), *retests))
    assert counts(lab) == (2, 0, 1)
    assert query(lab, "SELECT insertion FROM parts ORDER BY sequence") == [1, 1, 2, 3]


def test_labelled_chip_ids_merge_but_unread_ones_do_not(lab):
    notes = ["ECID=AB12", "ECID=0000", "ECID=0000", "12:00:01"]
    load(lab, r.file(*(r.part(bin=5, note=note) for note in notes)))
    load(lab, r.file(r.part(note="chip_id: ab12"), r.part(note="12:00:01"), time=LATER), "b")
    assert counts(lab) == (5, 1, 2)


def test_rescreens_add_their_good_parts_to_the_first_pass_quantity(lab):
    load(lab, final_test([1, 5], time=LATER + 1, retest="2"), "c")
    assert counts(lab) == (2, 1, 1)
    load(lab, final_test([1, 5, 5], time=LATER, retest="Y"), "b")
    load(lab, final_test([1] * 7 + [5] * 3))
    assert counts(lab) == (10, 7, 9)
    assert query(lab, "SELECT insertion FROM parts WHERE is_rescreen ORDER BY 1") == [2, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("first", "second", "rdr"), [("1", "2", b""), (" ", " ", r.record(1, 70, r.pack("HH", 1, 5)))]
)
def test_other_marks_of_a_rescreen(lab, first, second, rdr):
    load(lab, final_test([1, 5, 5], retest=first))
    load(lab, r.file(rdr, r.part(), time=LATER, retest=second), "b")
    assert counts(lab) == (3, 1, 2)


def test_a_rerun_of_the_whole_lot_cannot_lift_yield_past_all(lab):
    load(lab, final_test([1, 1, 1, 5]))
    load(lab, final_test([1, 1, 1, 1], time=LATER, retest="Y"), "b")
    assert counts(lab) == (8, 7, 7)


def test_a_pack_serves_a_lot_only_until_its_files_change(lab, monkeypatch):
    monkeypatch.setattr(warehouse, "MOST_LOOSE_FILES", 0)
    for lot in ("L1", "L'2"):
        load(lab, r.wafer({(1, 1): 5, (1, 2): 1}, lot=lot), lot)
    loose = query(lab, "SELECT * FROM parts ORDER BY part_id")
    warehouse.sweep(lab)
    assert query(lab, "SELECT * FROM parts ORDER BY part_id") == loose
    load(lab, r.wafer({(1, 1): 1}, time=LATER), "retest")
    assert counts(lab) == (4, 2, 3)
    warehouse.sweep(lab)
    assert counts(lab) == (4, 2, 3)
    with lab.database.write() as connection:
        remove_source(connection, 3)
    assert counts(lab) == (4, 2, 2)
    warehouse.sweep(lab)
    assert query(lab, "SELECT count(*) FROM failures") == [2]
