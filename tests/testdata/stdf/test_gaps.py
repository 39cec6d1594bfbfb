"""What a gap in a file costs, and copies of one file that differ by damage."""

import random

import pytest

from fabsleuth.core.errors import InputError
from tests.stdf_records import Records, load, query

r = Records()
SITES, TESTS, TOUCHDOWNS = 2, 10, 8
PARTS = SITES * TOUCHDOWNS
GARBAGE = b"\xff" * 4 + random.Random(0).randbytes(5000)


def touchdown(first, counted=True):
    """Records whose values give their part's serial. They end in zeros, as many testers' do."""
    parts = [(site, first + site) for site in range(SITES)]
    records = [r.pir(site) for site, _ in parts]
    for test in range(TESTS):
        records += [r.ptr(test, n, f"test {test}", (0, 99), unit="", site=site) for site, n in parts]
    tests = TESTS * counted
    return records + [r.prr(xy=(n % PARTS, 1), site=site, serial=str(n), tests=tests) for site, n in parts]


def wafer(name="1", first=0, counted=True):
    body = [record for n in range(0, PARTS, SITES) for record in touchdown(first + n, counted)]
    return [r.wir(name), *body, r.wrr(name)]


def datalog(counted=True):
    summary = r.record(1, 30, r.pack("BBI", 255, 0, PARTS)) * counted
    return [r.start(), *wafer(counted=counted), summary, r.mrr()]


RECORDS = datalog()
WHOLE = b"".join(RECORDS)
CYCLE = len(touchdown(0))
# A result of part 6, which is in test with part 7.
MIDDLE = 2 + 3 * CYCLE + SITES + 4


def with_gap(gap, at=MIDDLE, resume=None, records=RECORDS):
    return b"".join([*records[:at], gap, *records[resume or at :]])


def missing(lab, parts=PARTS):
    """The serials not loaded, after checking that each part is there once, with just its own results."""
    rows = query(
        lab,
        "SELECT serial::INT, count(test_id), count(*) FILTER (value = serial::INT), min(lot) "
        "FROM parts FULL JOIN results USING (part_id) GROUP BY 1",
    )
    assert {row[1:] for row in rows} == {(TESTS, TESTS, "L1")}
    return sorted(set(range(parts)) - {row[0] for row in rows})


@pytest.mark.parametrize("at", [1, 2, 3, MIDDLE, 1 + CYCLE])
@pytest.mark.parametrize("gap", [bytes(1), bytes(3), bytes(4097), GARBAGE[:37]], ids=len)
def test_bytes_between_records_cost_nothing_even_with_no_counts(lab, at, gap):
    loaded = load(lab, with_gap(gap, at, records=datalog(counted=False)))
    assert loaded.status == "salvaged"
    assert missing(lab) == []


@pytest.mark.parametrize(("counted", "lost"), [(True, []), (False, [6, 7])])
def test_a_gap_with_room_for_a_touchdown_needs_the_summary(lab, counted, lost):
    load(lab, with_gap(GARBAGE, records=datalog(counted)))
    assert missing(lab) == lost


@pytest.mark.parametrize("gap", [GARBAGE[:901], bytes(901)], ids=["garbage", "zeros"])
def test_a_gap_that_hides_exactly_one_touchdown_mixes_no_parts(lab, gap):
    loaded = load(lab, with_gap(gap, resume=MIDDLE + CYCLE))
    assert "Lost: 4 of the 16 parts" in loaded.message
    assert missing(lab) == [6, 7, 8, 9]


def test_damage_inside_a_result_costs_only_its_own_part(lab):
    record = RECORDS[MIDDLE]
    loaded = load(lab, with_gap(record[:13] + GARBAGE[:37] + record[13:], resume=MIDDLE + 1))
    assert "Lost: 1 of the 16 parts" in loaded.message
    assert missing(lab) == [6]


def test_a_gap_that_hides_the_change_of_wafer(lab):
    first, second = wafer("1"), wafer("2", PARTS)
    load(lab, r.file(*first[:-1], GARBAGE[:60], *second[1:]))
    assert missing(lab, 2 * PARTS) == []
    assert query(lab, "SELECT wafer, countif(is_first) FROM parts GROUP BY 1 ORDER BY 1") == [
        ("1", PARTS),
        ("2", PARTS),
    ]


@pytest.mark.parametrize("damaged", [with_gap(GARBAGE, resume=MIDDLE + 30), with_gap(bytes(77), 2)], ids=len)
def test_a_repaired_copy_replaces_the_damaged_one_and_not_the_reverse(lab, damaged):
    load(lab, damaged, "damaged.stdf")
    repaired = load(lab, WHOLE, "repaired.stdf")
    assert (repaired.status, "It replaces damaged.stdf" in repaired.message) == ("replaced", True)
    assert load(lab, damaged, "damaged.stdf").status == "unchanged"
    assert missing(lab) == []


def test_a_retest_of_a_damaged_wafer_is_no_copy(lab):
    load(lab, with_gap(bytes(77)))
    again = b"".join(record.replace(r.pack("f", 99), r.pack("f", 98)) for record in wafer())
    assert load(lab, r.file(again, time=1_800_000_000), "retest.stdf").status == "added"
    assert query(lab, "SELECT count(*) FROM parts") == [2 * PARTS]


def test_zeros_over_tests_that_share_a_number_are_not_taken_for_padding(lab):
    records = [old[:4] + bytes(4) + old[8:] if old[2:3] == b"\x0f" else old for old in datalog(counted=False)]
    wiped = records[MIDDLE][:12].ljust(len(b"".join(records[MIDDLE : MIDDLE + 3])), b"\0")
    load(lab, with_gap(wiped, resume=MIDDLE + 3, records=records))
    assert missing(lab) == [6, 7]


def test_a_count_that_was_never_right_proves_nothing(lab):
    results = [r.ptr(test, 0, f"test {test}", (0, 99)) for test in range(TESTS)]
    results[4] = results[4][:13] + GARBAGE[:37] + results[4][13:]
    summary = r.record(1, 30, r.pack("BBI", 255, 0, 1))
    with pytest.raises(InputError, match="no whole part"):
        load(lab, r.file(r.part(*results, tests=TESTS - 1), summary))
