import subprocess
import sys

import numpy as np
import pytest

from fabsleuth.core.errors import CannotAnswer
from tests.testdata.planted import bins_of, call, lead, run, write


def test_yield_by_lot_equals_what_the_simulator_counted(sim_lab):
    lab, truth, _ = sim_lab
    lots = truth.lots | truth.final_lots
    rows = call(lab, "yield_summary", by="lot").rows
    found = {r["lot"]: (r["dies"], r["first_pass_good"], r["good"]) for r in rows}
    assert found == {
        n: (lot.counts.units, lot.counts.first_good, lot.counts.final_good) for n, lot in lots.items()
    }


def test_stages_are_never_pooled_and_each_product_is_given(lab):
    sort = run("A", bins_of(100, b2=10)), run("B", bins_of(100, b2=30), product="Q")
    write(lab, "a", *sort, run("F", bins_of(50, b2=1), wafer=None))
    finding = call(lab, "yield_summary")
    assert "80.0 % of 200 dies at sort and 98.0 % of 50 units at final test" in lead(finding)
    assert "Q at sort: 70.0 %" in finding.summary
    assert "the lowest is lot B (70.0 %) and the highest is lot A (90.0 %)" in finding.summary


def test_thresholds_and_ranking(lab):
    write(
        lab,
        "a",
        *(run("A", bins_of(100, b2=n), wafer=str(w)) for w, n in [(1, 5), (2, 20), (3, 10), (4, 12)]),
    )
    below = call(lab, "yield_summary", below=90)
    assert [row["wafer"] for row in below.rows] == ["2", "4"]
    assert "2 of 4 wafers have a final yield below 90 %: wafer 2 (80.0 %) and wafer 4 (88.0 %)" in lead(below)
    assert "none of the 4 wafers" in lead(call(lab, "yield_summary", below=80))
    assert [row["wafer"] for row in call(lab, "yield_summary", top=2, order="highest").rows] == ["1", "3"]
    parity = call(lab, "yield_summary", by="slot_parity").rows
    assert {row["slot_parity"]: row["yield_pct"] for row in parity} == {"odd": 92.5, "even": 84}


def test_a_retest_elsewhere_hides_neither_the_site_nor_the_day(lab):
    write(lab, "first", run("A", bins_of(40, b2=10), site=[2] * 20 + [1] * 20))
    write(lab, "again", run("A", bins_of(10, b3=2), day=1, wafer="01", site=1))
    total = call(lab, "yield_summary").rows[0]
    assert (total["yield_pct"], total["first_pass_yield_pct"]) == (95, 75)
    assert {r["site"]: (r["good"], r["dies"]) for r in call(lab, "yield_summary", by="site").rows} == {
        1: (28, 30),
        2: (10, 20),
    }
    for by in ("day", "wafer"):
        assert [row["yield_pct"] for row in call(lab, "yield_summary", by=by).rows] == [95]
    assert [(r["bin"], r["dies"]) for r in call(lab, "bin_pareto").rows] == [(3, 2)]
    assert [(r["bin"], r["dies"]) for r in call(lab, "bin_pareto", first_pass=True).rows] == [(2, 10)]

    recovery = call(lab, "retest_recovery")
    assert "recovered 8 of the 10" in lead(recovery)
    assert "site 2 with 8" in lead(recovery)
    moves = {(r["bin"], r["to_bin"]): r["dies"] for r in recovery.rows if r["kind"] == "transition"}
    assert moves == {(2, 1): 8, (2, 3): 2}


def test_a_rescreen_uses_the_formula_and_replaces_the_first_fails(lab):
    write(lab, "first", run("F", bins_of(100, b2=8, b3=2), wafer=None))
    write(lab, "again", run("F", bins_of(10, b3=2, b2=1), wafer=None, day=1, retest=1))
    finding = call(lab, "yield_summary")
    assert "97.0 %: 97 of 100 units" in lead(finding)
    assert "(first-pass good + rescreen good) / first-pass quantity" in finding.summary
    assert [(r["bin"], r["rate_pct"]) for r in call(lab, "bin_pareto").rows] == [(3, 2), (2, 1)]
    assert "recovered 7 of the 10" in lead(call(lab, "retest_recovery"))


def test_a_partial_rescreen_falls_back_to_first_pass_bins(lab):
    write(lab, "first", run("F", bins_of(100, b2=8, b3=2), wafer=None))
    write(lab, "again", run("F", bins_of(4, b2=1), wafer=None, day=1, retest=1))
    finding = call(lab, "bin_pareto")
    assert [(row["bin"], row["dies"]) for row in finding.rows] == [(2, 8), (3, 2)]
    assert "first insertions were used" in finding.caveats[0]


@pytest.mark.parametrize("name", ["yield_summary", "bin_pareto", "test_pareto", "retest_recovery"])
def test_unknown_results_are_not_a_yield_of_zero(lab, name):
    write(lab, "a", run("A", [None] * 5, passed=None))
    with pytest.raises(CannotAnswer, match="Yield is unknown"):
        call(lab, name)


def test_bins_equal_what_the_simulator_counted(sim_lab):
    lab, truth, _ = sim_lab
    for lot in (truth.with_cause("contact")[0], *truth.final_lots.values()):
        rows = call(lab, "bin_pareto", lot=lot.lot, top=50).rows
        assert {r["bin"]: r["dies"] for r in rows} == {
            b: n for b, n in lot.counts.hard_bins.items() if b != 1
        }


def test_one_bin_soft_bins_and_a_bin_that_is_not_there(lab):
    soft = [41] * 3 + [42] * 2 + [1] * 45
    write(lab, "a", run("A", bins_of(50, b4=5), soft_bin=soft, hard_bin_name=["IDD"] * 5 + ["PASS"] * 45))
    write(lab, "b", run("B", bins_of(50, b9=1), soft_bin=1))
    assert "Bin 4 (IDD) holds 5 of 50 dies (10.0 %)" in lead(call(lab, "bin_pareto", lot="A", bin=4))
    assert "Soft bin 42 holds 2 of 50" in lead(call(lab, "bin_pareto", lot="A", bin=42))
    assert "holds 0 of 50" in lead(call(lab, "bin_pareto", lot="A", bin=9))
    assert [row["bin"] for row in call(lab, "bin_pareto", lot="A", bin_kind="soft").rows] == [41, 42]
    with pytest.raises(CannotAnswer, match="in bin 77"):
        call(lab, "bin_pareto", bin=77)


def test_the_extreme_over_all_products_leads(lab):
    large = run("A", bins_of(90, b8=3), test_time=1.0, readings={"T": (np.arange(90), None, 900)})
    small = run("B", bins_of(20, b8=5), product="Q", test_time=2.0, readings={"T": (np.arange(20), None, 20)})
    write(lab, "a", large, small)
    assert "highest for lot B" in lead(call(lab, "bin_pareto", bin=8, by="lot"))
    assert "lot B" in lead(call(lab, "test_stats"))
    assert "lot B" in lead(call(lab, "test_time", by="lot"))


def test_the_test_pareto_counts_dies_not_pins(lab):
    high = np.array([9, 9, 9, 0, 0, 0])
    readings = {"LEAK:A": (high, None, 1), "LEAK:B": (high, None, 1), "IDD": ([9, 0, 0, 9, 0, 0], None, 1)}
    write(lab, "a", run("A", [2, 2, 2, 3, 4, 1], readings=readings))
    finding = call(lab, "test_pareto")
    assert [(r["test"], r["dies"], r["only_fail"]) for r in finding.rows] == [("LEAK", 3, 2), ("IDD", 2, 1)]
    assert "no failing test for 1 of them" in finding.summary
    assert [row["test"] for row in call(lab, "test_pareto", bin=3).rows] == ["IDD"]
    assert call(lab, "test_pareto", test="idd").rows[0]["dies"] == 2


@pytest.mark.parametrize(("by", "groups"), [("site", [1, 2]), ("wafer", ["1", "2"])])
def test_failing_tests_by_group(lab, by, groups):
    first = {"LEAK": ([9, 0, 0, 0], None, 1), "IDD": ([0, 9, 9, 0], None, 1)}
    second = {"LEAK": ([9, 9], None, 1), "IDD": ([0, 0], None, 1)}
    one, two = (
        run("A", [2, 3, 3, 1], readings=first, site=1),
        run("A", [2, 2], 0, "2", readings=second, site=2),
    )
    write(lab, "a", one, two)
    rows = call(lab, "test_pareto", test="leak", by=by).rows
    assert [(r[by], r["dies"], r["rate_pct"]) for r in rows] == [(groups[1], 2, 100), (groups[0], 1, 25)]
    rows = call(lab, "test_pareto", by=by, top=1).rows
    assert [(r[by], r["test"], r["dies"]) for r in rows] == [(groups[0], "IDD", 2), (groups[1], "LEAK", 2)]


def test_a_conclusion_tells_of_ties_fail_rates_and_other_products(lab):
    write(lab, "a", run("A", bins_of(10, b2=2)), run("B", bins_of(10, b3=2), product="Q"))
    assert "2 failed (20.0 %)" in lead(call(lab, "yield_summary", lots=["A"]))
    assert "level with lot" in lead(call(lab, "yield_summary", by="lot", top=1))
    assert "other products or stages" in lead(call(lab, "bin_pareto"))
    assert "other products" not in call(lab, "bin_pareto", lots=["A"]).summary


def test_lot_details_and_throughput(lab):
    setup = {"tester": "T7", "probe_card": "PC2", "program": "JOB", "revision": "C"}
    write(lab, "a", run("A", bins_of(8, b2=2), site=[1, 2, 3, 4] * 2, test_time=[1.0, 3.0] * 4, **setup))
    details = lead(call(lab, "lot_details"))
    assert "tester T7, probe card PC2, program JOB and revision C, on 2026-03-02" in details
    assert "8 dies on 1 wafer" in details
    speed = call(lab, "test_time").rows[0]
    assert (speed["mean_s"], speed["uph"]) == (2, 4 * 3600 / 2)


def test_the_simple_tools_do_not_import_scipy(sim_lab):
    script = f"""
import sys
from fabsleuth import Workspace
with Workspace({str(sim_lab.lab.root)!r}) as workspace:
    for name in ("yield_summary", "bin_pareto", "test_pareto", "test_stats", "lot_details", "test_time"):
        workspace.tool(name, last_lots=1)
print("scipy" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
