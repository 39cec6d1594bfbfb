import pytest

from tests.stdf_records import Records, load, query

r = Records()


def wafer(lot, offset=0.0, measured=True):
    parts = (
        r.part(r.ptr(1, offset + x, "T", (0, 99)) if measured else r.ftr(1, "F"), xy=(x, 1), serial=str(x))
        for x in range(1, 41)
    )
    return r.file(r.wir(f"{lot}-W01", time=1_700_000_100), *parts, r.wrr(), lot=lot, code="WS2")


def headless(content, lost):
    return content[:6] + bytes(lost) + content[6 + lost :]


@pytest.mark.parametrize("lost", [len(r.start(code="WS2")) - 6, 300])
@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_that_lost_its_mir_is_not_counted_twice(lab, lost, order):
    load(lab, wafer("L2", offset=0.5), "other.stdf")
    copies = [(wafer("L1"), "sound.stdf"), (headless(wafer("L1"), lost), "damaged.stdf")][::order]
    assert [load(lab, *copy).status for copy in copies][1] == ("unchanged" if order == 1 else "replaced")
    assert query(lab, "SELECT lot, count(*) FROM parts GROUP BY 1 ORDER BY 1") == [("L1", 40), ("L2", 40)]


def test_a_copy_with_its_lot_outranks_a_slightly_longer_one_without(lab):
    load(lab, headless(wafer("L1"), 200), "damaged.stdf")
    assert load(lab, wafer("L1")[:-700], "cut.stdf").status == "replaced"
    assert query(lab, "SELECT DISTINCT lot FROM parts") == ["L1"]


@pytest.mark.parametrize("other", [{"offset": 0.5}, {"measured": False}])
def test_another_wafer_that_lost_its_mir_is_kept(lab, other):
    """Without readings, two wafers that pass everywhere look the same."""
    load(lab, wafer("L1", measured=other.get("measured", True)))
    assert load(lab, headless(wafer("L2", **other), 300), "b.stdf").status == "salvaged"
    assert query(lab, "SELECT count(DISTINCT file) FROM parts") == [2]
