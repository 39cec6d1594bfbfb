import bz2
import gzip
import random
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fabsleuth.core import unpack
from fabsleuth.core.errors import InputError
from fabsleuth.lab import Lab
from fabsleuth.testdata import stdf
from tests.stdf_records import Records, load, query

r = Records()
PARTS, TESTS = 60, 30


def build(w, parts=PARTS, lot="L1"):
    """A file whose values give their part's serial, and the offset at which each part starts."""
    content, starts = w.start(lot) + w.wir("1"), []
    for n in range(parts):
        starts.append(len(content))
        tests = [w.ptr(t, n, f"test {t}", (0, 99)) for t in range(TESTS)]
        content += w.part(*tests, xy=(n, 1), serial=str(n), tests=TESTS)
    return content + w.wrr() + w.mrr(), [*starts, len(content)]


WHOLE, STARTS = build(r)


def whole_parts(lab):
    """The serials loaded, after checking that each has all its own results and no others."""
    rows = query(
        lab,
        "SELECT serial::INT, count(test_id), count(*) FILTER (value = serial::INT) "
        "FROM parts FULL JOIN results USING (part_id) GROUP BY 1 ORDER BY 1",
    )
    assert {row[1:] for row in rows} == {(TESTS, TESTS)}
    return [row[0] for row in rows]


@pytest.mark.parametrize(("past", "where"), [(2, "at byte 0"), (6, "at byte 6"), (20, "at byte 6")])
def test_a_cut_file_gives_up_its_whole_parts(lab, past, where):
    loaded = load(lab, WHOLE[: STARTS[40] + past])
    assert loaded.status == "salvaged"
    assert f"at byte {STARTS[40] + int(where[-1]):,}" in loaded.message
    assert whole_parts(lab) == list(range(40))


def test_a_cut_before_any_part_fails_and_leaves_nothing(lab):
    with pytest.raises(InputError, match="no whole part"):
        load(lab, WHOLE[: STARTS[0] + 50])
    assert not list((lab.root / "warehouse").glob("*/*"))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("past", "size"), [(0, 4096), (6, 4096), (0, 77), (0, 3_000_000)])
def test_zeros_between_records_cost_nothing(lab, order, past, size):
    content, starts = build(Records(order))
    at = starts[20] + past
    loaded = load(lab, content[:at] + bytes(size) + content[at:])
    assert loaded.status == "salvaged"
    assert f"{size:,} zero bytes at byte {at:,}" in loaded.message
    assert whole_parts(lab) == list(range(PARTS))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("seed", range(6))
def test_overwritten_or_inserted_bytes_cost_only_the_parts_they_touch(lab, order, seed, monkeypatch):
    monkeypatch.setattr(unpack, "PIECE_BYTES", 1000)
    content, starts = build(Records(order))
    rng = random.Random(seed)
    at = rng.randrange(starts[5], starts[50])
    damage = bytes(4096) if seed % 2 else rng.randbytes(3000)
    end = at + len(damage) * (seed < 4)
    assert load(lab, content[:at] + damage + content[end:]).status == "salvaged"
    assert whole_parts(lab) == [n for n in range(PARTS) if starts[n + 1] <= at or starts[n] >= end]


def test_zeros_that_hide_the_end_of_one_part_and_the_start_of_the_next(lab):
    at, end = STARTS[10] + 6, STARTS[12] - len(r.prr(serial="11"))
    load(lab, WHOLE[:at] + bytes(4096) + WHOLE[end:])
    assert whole_parts(lab) == [n for n in range(PARTS) if n not in (10, 11)]


@pytest.mark.parametrize("order", "<>")
def test_a_file_whose_start_is_lost(lab, order):
    content, starts = build(Records(order))
    loaded = load(lab, bytes(4096) + content[4096:])
    assert (loaded.status, "at byte 0" in loaded.message) == ("salvaged", True)
    assert whole_parts(lab) == [n for n in range(PARTS) if starts[n] >= 4096]


def test_garbage_that_looks_like_one_long_record_hides_nothing(lab):
    false_header = r.pack("HBB", STARTS[40] - STARTS[10], 50, 10)
    load(lab, WHOLE[: STARTS[10]] + b"\xff" * 9 + false_header + WHOLE[STARTS[10] :])
    assert whole_parts(lab) == list(range(PARTS))


def test_padding_after_the_end_is_no_damage(lab):
    assert load(lab, WHOLE + bytes(5000)).status == "added"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(6, STARTS[3]), st.binary(max_size=40), st.integers(0, 40)), max_size=8))
def test_any_edit_loads_or_is_refused(lab, edits):
    content = bytearray(WHOLE[: STARTS[3]])
    for at, new, old in edits:
        content[at : at + old] = new
    with suppress(InputError):
        assert load(lab, bytes(content)).status in ("added", "salvaged", "replaced", "unchanged", "skipped")


def test_a_cut_gzip_gives_up_all_that_it_holds(lab):
    packed = gzip.compress(WHOLE)[:-900]
    size = len(zlib.decompressobj(31).decompress(packed))
    assert load(lab, packed).status == "salvaged"
    assert whole_parts(lab) == [n for n in range(PARTS) if STARTS[n + 1] <= size]


def test_a_gzip_with_a_wrong_checksum_is_refused(lab):
    with pytest.raises(InputError, match="cannot be unpacked"):
        load(lab, gzip.compress(WHOLE)[:-8] + bytes(8))


def test_the_same_content_in_any_wrapping_is_unchanged(lab):
    load(lab, WHOLE)
    for content in (WHOLE, gzip.compress(WHOLE), bz2.compress(WHOLE)):
        loaded = load(lab, content, "renamed.dat")
        assert (loaded.status, loaded.message) == ("unchanged", "Already loaded as a.stdf.")


@pytest.mark.parametrize("cut", [STARTS[1] + 9, STARTS[55], len(WHOLE) - 1])
def test_a_grown_file_replaces_its_start_and_not_the_reverse(lab, cut):
    load(lab, WHOLE[:cut])
    assert load(lab, gzip.compress(WHOLE), "later.gz").status == "replaced"
    (lab.root.parent / "later.gz").unlink()
    assert load(lab, WHOLE[:cut]).status == "unchanged"
    assert whole_parts(lab) == list(range(PARTS))


def test_a_very_short_file_can_grow_too(lab):
    content = r.start() + r.part(serial="1")
    load(lab, content)
    assert load(lab, content + r.part(serial="2")).status == "replaced"
    assert load(lab, content).status == "unchanged"


def test_files_that_only_start_alike_both_count(lab):
    load(lab, WHOLE)
    assert load(lab, WHOLE[: STARTS[2]] + r.part(bin=5, xy=(9, 9)), "shorter").status == "added"
    assert load(lab, WHOLE[: STARTS[59]] + r.part(xy=(8, 8)) * 90, "longer").status == "added"


def test_each_file_of_a_zip(lab, tmp_path):
    with zipfile.ZipFile(tmp_path / "lots.zip", "w") as archive:
        archive.writestr("in/a.stdf", WHOLE)
        archive.writestr("b.std.gz", gzip.compress(build(r, 2, "L2")[0]))
        archive.writestr("notes.txt", "hello")
    loaded = stdf.load(lab, tmp_path / "lots.zip")
    assert loaded.status == "added"
    assert "notes.txt: skipped" in loaded.message
    assert query(lab, "SELECT DISTINCT file FROM parts ORDER BY 1") == [
        "lots.zip/b.std.gz",
        "lots.zip/in/a.stdf",
    ]
    assert load(lab, WHOLE).status == "unchanged"


def test_loads_at_once_leave_the_longest_alone(lab):
    def load_apart(cut):
        other = Lab.open(lab.settings)
        load(other, WHOLE[:cut], f"{cut}.stdf")
        other.close()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(load_apart, [STARTS[9], len(WHOLE), STARTS[30], len(WHOLE) + 1]))
    assert whole_parts(lab) == list(range(PARTS))


def test_an_interrupted_load_leaves_the_earlier_file(lab, monkeypatch):
    def interrupt(what, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    load(lab, WHOLE[: STARTS[5]])
    monkeypatch.setattr(unpack, "PIECE_BYTES", 5000)
    with pytest.raises(KeyboardInterrupt):
        load(replace(lab, progress=interrupt), WHOLE)
    assert whole_parts(lab) == list(range(5))
