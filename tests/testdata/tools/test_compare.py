import numpy as np
import pytest
from scipy import stats

from fabsleuth.core.errors import CannotAnswer
from tests.testdata.planted import bins_of, call, lead, run, write


def write_lots(lab, fails, **columns):
    """Lots of 400 dies, on testers T1 and T2 in turn unless `columns` say otherwise."""
    columns = {"tester": ["T1", "T2"] * len(fails)} | columns
    lots = [
        run(f"L{n}", bins_of(400, b2=count), day=n, **{name: own[n] for name, own in columns.items()})
        for n, count in enumerate(fails)
    ]
    write(lab, "a", *lots)


def test_the_lot_is_the_unit_not_the_die(lab):
    fails = [20, 100, 90, 30, 40, 120, 60, 70]
    write_lots(lab, fails)
    assert stats.fisher_exact([[210, 1390], [320, 1280]]).pvalue < 1e-6
    finding = call(lab, "compare_groups", testers=["T1", "T2"])
    assert finding.rows[0]["p"] == pytest.approx(
        stats.ttest_ind(fails[::2], fails[1::2], equal_var=False).pvalue
    )
    assert "80.0 % for tester T2 against 86.9 % for tester T1" in lead(finding)
    assert [verdict.value for verdict in finding.verdicts] == ["not significant"]


def test_a_real_gap_has_its_bin_and_its_confounder(lab):
    write_lots(lab, [20, 80, 24, 84, 18, 78], probe_card=["C1", "C2"] * 3)
    finding = call(lab, "compare_groups", tester="T2")
    assert finding.verdicts[0].value == "significant"
    assert "confounded with probe card (C2 against C1)" in lead(finding)
    assert next(r["gap_points"] for r in finding.rows if r["kind"] == "bin") == pytest.approx(15)


def test_a_revision_is_confounded_with_time_and_dates_split_the_same(lab):
    write_lots(lab, [20, 24, 18, 80, 84, 78], revision="BBBCCC")
    assert "confounded with time" in lead(call(lab, "compare_groups", by="revision"))
    dated = call(lab, "compare_groups", split_date="2026-03-05")
    assert "15.0 points lower" in lead(dated)
    assert "program revision (C against B)" in lead(dated)
    picked = call(lab, "compare_groups", below=90)
    assert "low-yield lots (L4, L3 and L5)" in lead(picked)
    assert picked.verdicts == []


def test_one_lot_a_tester_proves_nothing(lab):
    write_lots(lab, [20, 120])
    finding = call(lab, "compare_groups", by="tester")
    assert "cannot say whether that is real" in lead(finding)
    assert finding.verdicts == []


def test_a_tester_is_not_blamed_for_one_wild_lot(lab):
    write_lots(lab, [20, 24, 18, 22, 19, 21, 150, 23, 140], tester=["T1"] * 6 + ["T2", "T2", "T3"])
    assert call(lab, "compare_groups", testers=["T1", "T2"]).verdicts[0].value == "not significant"
    assert call(lab, "compare_groups", testers=["T1", "T3"]).verdicts == []
    assert call(lab, "compare_groups", lot="L8").verdicts[0].value == "significant"


def test_one_stray_die_is_no_difference(lab):
    write_lots(lab, [0, 0, 0, 0, 0, 1])
    assert call(lab, "compare_groups", lot="L5").verdicts[0].value == "not significant"


def test_products_are_not_compared_with_each_other(lab):
    write_lots(lab, [20, 120, 22, 118], product="PQPQ")
    finding = call(lab, "compare_groups", by="tester")
    assert "share no product and stage" in lead(finding)
    assert finding.verdicts == []
    with pytest.raises(CannotAnswer, match="Say what to compare"):
        call(lab, "compare_groups")


def test_sites_are_paired_by_wafer(lab):
    first, second = [2, 30, 11, 45, 20, 6], [5, 34, 14, 47, 24, 9]
    wafers = enumerate(zip(first, second, strict=True))
    site = [1] * 100 + [2] * 100
    write(
        lab,
        "a",
        *(run("A", bins_of(100, b2=a) + bins_of(100, b2=b), wafer=str(n), site=site) for n, (a, b) in wafers),
    )
    row = call(lab, "compare_groups", by="site").rows[0]
    assert (row["site"], row["p"]) == (2, pytest.approx(stats.ttest_rel(first, second).pvalue))


def test_a_site_fault_in_one_lot_of_many_is_found(sim_lab):
    (lot,) = sim_lab.truth.with_cause("site")
    finding = call(sim_lab.lab, "compare_groups", by="site", stage="sort")
    assert f"In lot {lot.lot}, {lot.cause.name} did stand out" in lead(finding)


def test_a_bin_can_differ_where_total_yield_is_too_noisy_to(lab):
    fails = [20, 90, 40, 120, 60, 30, 75, 50]
    write(
        lab,
        "a",
        *(run(f"L{n}", bins_of(400, b2=f, b7=1 + n % 2 + 40 * (n == 2))) for n, f in enumerate(fails)),
    )
    finding = call(lab, "compare_groups", lot="L2")
    assert "one bin differs by more than noise: bin 7" in lead(finding)
    assert [verdict.value for verdict in finding.verdicts] == ["significant"]


def test_odd_slots_and_a_shifted_test(sim_lab):
    (odd,), (shifted,) = (sim_lab.truth.with_cause(kind) for kind in ("odd_slots", "etest_shift"))
    finding = call(sim_lab.lab, "compare_groups", by="slot_parity", lot=odd.lot)
    assert (finding.rows[0]["group"], finding.verdicts[0].value) == ("the odd slots", "significant")
    rows = call(sim_lab.lab, "compare_groups", lot=shifted.lot).rows
    assert next(row["test"] for row in rows if row["kind"] == "shift") == shifted.cause.test
    of_test = call(sim_lab.lab, "compare_groups", lot=shifted.lot, test=shifted.cause.test)
    assert of_test.verdicts[0].value == "significant"


def test_a_bin_is_rated_among_the_dies_that_reached_its_test(lab):
    def wafer(n, early):
        late = (200 - early) // 10
        first = [9] * early + [0] * (200 - early)
        second = [np.nan] * early + [9] * late + [0] * (200 - early - late)
        readings = {"EARLY": (first, None, 1), "LATE": (second, None, 1)}
        return run(f"L{n}", bins_of(200, b2=early, b9=late), tester="XY"[not early], readings=readings)

    write(lab, "a", *(wafer(n, early) for n, early in enumerate([100, 0] * 3)))
    finding = call(lab, "compare_groups", by="tester", bin=9)
    assert [row["rate_pct"] for row in finding.rows] == pytest.approx([10, 10])
    assert "5.0 % for tester X and 10.0 % for tester Y" in finding.summary
    assert finding.verdicts[0].value == "not significant"


def test_a_golden_wafer_is_compared_die_by_die(lab):
    values = np.random.default_rng(0).normal(size=100)
    write(lab, "a", run("G", bins_of(100, b2=10), tester="T1", readings={"V": (values, None, None)}))
    again = [1, 3, *bins_of(98, b2=16)]
    write(lab, "b", run("G", again, day=1, tester="T2", readings={"V": (values + 0.25, None, None)}))
    finding = call(lab, "compare_groups", by="tester")
    row, test = finding.rows
    assert (row["agreement_pct"], row["same_bin_pct"]) == (91, 90)
    assert row["p"] == pytest.approx(stats.binomtest(8, 9).pvalue)
    assert (test["r"], test["offset"]) == pytest.approx((1, 0.25))


def test_a_retest_of_rejects_is_no_golden_wafer(lab):
    write(lab, "a", run("G", bins_of(100, b2=60), tester="T1"))
    write(lab, "b", run("G", bins_of(60, b2=30), day=1, tester="T2"))
    assert "agree" not in call(lab, "compare_groups", by="tester").summary
