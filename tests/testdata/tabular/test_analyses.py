"""The tools that join tables to test data, on planted relations."""

import numpy as np
import pytest
from scipy import stats

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.testdata import context
from fabsleuth.testdata.etest.medians import column_quantiles


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def load_lots(desk, fails, parameters):
    """One wafer of 100 dies a lot. E-test is under the fab lots, whose children are sorted."""
    lots = range(len(fails))
    dies = [(f"S{n}", "W01", d % 10, d // 10, 7 if d < fails[n] else 1) for n in lots for d in range(100)]
    desk.load(table("Lot,Wafer,X,Y,Bin", dies), "sort.csv")
    sites = [
        (f"F{n}", 1, 1, f"2024-01-{n + 1:02}", *(values[n] for values in parameters.values())) for n in lots
    ]
    desk.load(table(f"Lot,Wafer,Site,Date,{','.join(parameters)}", sites), "pcm.csv")
    desk.load(table("Parent,Child", [(f"F{n}", f"S{n}") for n in lots]), "family.csv")


def test_a_planted_relation_is_found_with_its_twin_and_a_wild_value_makes_none(desk):
    rng = np.random.default_rng(1)
    vth = rng.normal(size=24)
    fails = np.round(20 + 6 * vth + rng.normal(size=24))
    wild = np.where(fails == fails.max(), 1e6, rng.normal(size=24))
    load_lots(
        desk, fails, {"WILD": wild, "VTH": vth, "IDSAT": rng.normal(-vth, 0.4), "RS": rng.normal(size=24)}
    )
    finding = desk.tool("etest_correlation")
    assert [row["parameter"] for row in finding.rows if row["significant"]] == ["VTH", "IDSAT"]
    assert finding.rows[0]["rho"] == pytest.approx(stats.spearmanr(vth, 100 - fails).statistic)
    assert any("VTH is confounded with IDSAT" in caveat for caveat in finding.caveats)
    assert desk.tool("etest_correlation", bin=7, parameter="vth").rows[0]["rho"] == pytest.approx(
        -finding.rows[0]["rho"]
    )
    with pytest.raises(CannotAnswer, match="no e-test parameter VHT"):
        desk.tool("etest_correlation", parameter="VHT")
    with pytest.raises(CannotAnswer, match="at least 5 lots"):
        desk.tool("etest_correlation", lots=["S1", "S2"])


def test_a_process_window_a_step_and_a_limit_are_found(desk):
    rng = np.random.default_rng(2)
    cd = rng.permutation(np.linspace(-1, 1, 24))
    load_lots(desk, np.round(40 * cd**2), {"CD": cd, "RS": rng.normal(10, 0.1, 24) + (np.arange(24) >= 14)})
    best = desk.tool("etest_correlation").rows[0]
    assert (best["parameter"], best["of"], best["significant"]) == ("CD", "distance from the median", True)

    desk.load("Parameter,USL\nCD,0.95", "limits.csv")
    finding = desk.tool("etest_summary")
    assert "RS stepped up" in finding.summary and "at lot F14" in finding.summary
    assert [(row["lot"], row["parameter"]) for row in finding.rows if "lot" in row] == [
        (f"F{cd.argmax()}", "CD")
    ]
    assert desk.tool("etest_summary", lots="S3", parameter="cd").rows[0]["median"] == cd[3]
    with pytest.raises(CannotAnswer, match="No e-test is loaded for lot F99"):
        desk.tool("etest_summary", lots="F99")


def test_a_shift_that_several_low_lots_share_leads_the_answer(desk):
    rng = np.random.default_rng(3)
    fails = np.array([2, 4, 3, 24, 2, 3, 12, 2, 23, 4, 3, 25, 4, 2])
    # Among the ordinary lots VTN has the opposite order, so ranks see nothing.
    vtn = np.where(fails > 20, 570, 620 + fails.clip(max=4)) + rng.normal(0, 0.3, 14)
    load_lots(desk, fails, {"TOX": rng.normal(125, 1, 14), "VTN": vtn})
    finding = desk.tool("etest_correlation")
    assert finding.summary.startswith("Lots F3, F8 and F11 stand out both in final yield (76.0 % against 97")
    assert "in VTN (5" in finding.summary and "TOX" not in finding.summary
    assert not any(row["significant"] for row in finding.rows)


def test_a_parameter_has_the_mean_and_deviation_of_its_sites(desk):
    sites = [("A", 1, 1, 1.0), ("A", 1, 2, 2.0), ("A", 1, 3, 9.0), ("A", 2, 1, 4.0), ("B", 1, 1, 50.0)]
    desk.load(table("Lot,Wafer,Site,VTN", sites))
    finding = desk.tool("etest_summary", lots="A", parameter="VTN")
    assert "4 sites have a mean of 4 and" in finding.summary
    assert finding.rows[-1]["std"] == pytest.approx(np.std([1, 2, 9, 4], ddof=1))


def test_quantiles_agree_with_numpy():
    values = np.random.default_rng(0).normal(size=(9, 4))
    values[[0, 1, 2, 5], [0, 0, 1, 2]] = np.nan
    assert column_quantiles(values, 0.25) == pytest.approx(np.nanquantile(values, 0.25, axis=0))


def test_the_simulated_shift_is_named_and_healthy_lots_are_not(sim_lab):
    [lot] = sim_lab.truth.with_cause("etest_shift")
    tool = sim_lab.workspace.tool
    assert {(row["lot"], row["parameter"]) for row in tool("etest_summary").rows if "lot" in row} == {
        (lot.lot, lot.cause.name)
    }
    assert lot.cause.name in tool("etest_correlation", lots=lot.lot).summary.partition("\n")[0]
    assert tool("etest_summary", lots=sim_lab.truth.healthy[0].lot).verdicts[0].value == "healthy"
    assert (
        tool("etest_correlation", test=lot.cause.test, products=lot.product, stage="sort").rows[0][
            "parameter"
        ]
        == lot.cause.name
    )
    assert (
        "excess loss at the edge" in tool("etest_correlation", pattern="edge", products=lot.product).summary
    )


def test_a_numbered_step_is_found_by_its_name_or_its_number(desk):
    desk.load(
        "LOTID,OPER,OPER_DESC,EQP_ID\nA,210,Clean,W1\nA,2100,Poly etch,E3\nA,2200,Clean,W2\n"
        "A,SORT,Probe,T1\nA,9000,,X1\nB,2100,,E7\n"
    )
    steps = [row["step"] for row in desk.tool("lot_history", lots="A").rows]
    assert steps == ["210 Clean", "2100 Poly etch", "2200 Clean", "SORT", "9000"]
    for step, tools in [("etch", ["E3", "E7"]), ("2100", ["E3", "E7"]), ("210", ["W1"])]:
        assert [row["tool"] for row in desk.tool("lot_history", lots=["A", "B"], step=step).rows] == tools


def test_lot_history(desk):
    desk.load(
        "Lot,Wafer,Step,Tool,Time\nA,1-2,ETCH,E1,2024-01-10\nA,3,ETCH,E12,2024-01-10\nB,,ETCH,E1,2024-03-01\n"
    )
    desk.load("Parent,Child,Type\nA,F,assembly\n", "family.csv")
    desk.load(
        "Date,Tool,Change\n2024-01-08,E1,New ring\n2024-01-09,E9,Other tool\n2024-02-01,E1,Later\n", "log.csv"
    )
    assert desk.tool("lot_history", lots="f").summary == (
        "Lot F, as lot A, ran ETCH on E1 (wafers 1 and 2) and E12 (wafer 3), 2024-01-10. "
        "Lot F came from lot A (assembly).\n\n"
        "Changes on its route in the 14 days before it came: 2024-01-08, E1, New ring."
    )
    assert [row["lot"] for row in desk.tool("lot_history", tool="e1").rows] == ["A", "B"]
    assert [row["description"] for row in desk.tool("lot_history", since="2024-01-10").rows] == ["Later"]
    with pytest.raises(CannotAnswer, match="no lot C"):
        desk.tool("lot_history", lots="C")


def test_sort_against_final(desk):
    rng = np.random.default_rng(3)
    iddq, noise = rng.normal(10, 1, (2, 200))
    iddq[0] = 10
    later = iddq + rng.normal(0.5, 0.3, 200)
    escapes = iddq > np.sort(iddq)[-21]

    dies = [("A", 1 + d % 2, d // 20, d // 2 % 10, 7 if d == 0 else 1, iddq[d], noise[d]) for d in range(200)]
    desk.load(table("Lot,Wafer,X,Y,Bin,IDDQ,VOH", dies), "sort.csv")
    with pytest.raises(CannotAnswer, match="No final test data"):
        desk.tool("sort_vs_final")
    units = [("F", f"id{d}", 5 if escapes[d] else 1, later[d]) for d in rng.permutation(200)]
    desk.load(table("Lot,ECID,Bin,IDDQ", units), "final.csv")
    with pytest.raises(CannotAnswer, match="can be linked"):
        desk.tool("sort_vs_final")

    desk.load("Parent,Child\nA,F", "family.csv")
    summary = desk.tool("sort_vs_final", lots="A").summary
    assert "90.0 % at final test, after 99.5 % at sort as lot A" in summary and "cannot be matched" in summary

    desk.load(
        table("Chip ID,Lot,Wafer,X,Y", [(f"ID{d}", *die[:4]) for d, die in enumerate(dies)]), "chips.csv"
    )
    finding = desk.tool("sort_vs_final")
    assert (
        "Of 199 matched units that passed sort, 20 failed final test (10.1 %), most in bin 5."
        in finding.summary
    )
    assert "1 unit had failed sort" in finding.summary
    assert [row["test"] for row in finding.rows if "escapes_median" in row] == ["IDDQ"]
    [agreement] = [row for row in finding.rows if "rho" in row]
    assert agreement["rho"] == pytest.approx(stats.spearmanr(iddq, later).statistic)
    assert agreement["median_shift"] == pytest.approx(np.median(later - iddq))


def test_scribe_ids_join_wafer_numbers_unless_two_end_alike(desk):
    scribes = ["Q4RA40-18", "Q4RA40-07C5", "Q4RA40-03", "Q9ZZ11-03"]
    desk.load(table("Lot,Wafer,X,Y,Bin", [("S1", scribe, 1, 1, 1) for scribe in scribes]), "sort.csv")
    desk.load(table("Lot,Wafer,Site,VTH", [("F1", n, 1, n) for n in (18, 7, 3)]), "pcm.csv", "etest")
    desk.load("Parent,Child\nF1,S1", "family.csv")
    rows = context.etest(desk.lab, ["S1"]).to_pylist()
    assert {row["wafer_key"]: row["value"] for row in rows} == {"Q4RA40-18": 18, "Q4RA40-07C5": 7, "3": 3}
    for name in ("18", "Q4RA40-18"):
        assert "18" in desk.tool("etest_summary", lots=["S1"], wafers=[name], parameter="VTH").summary
