import numpy as np
import pytest
from scipy import stats

from fabsleuth.core.errors import CannotAnswer, UsageError
from tests.testdata.planted import bins_of, call, lead, run, write

A, B, C = np.random.default_rng(0).normal(size=(3, 200))
GOOD = [1] * 200


def cpk(values, limit):
    return abs(limit - values.mean()) / (3 * values.std(ddof=1))


def test_statistics_and_one_sided_cpk(lab):
    readings = {"TWO": (A, -6, 3), "LOW": (B, -9, None), "FREE": (C, None, None), "FLAT": ([0.1] * 200, 0, 1)}
    write(lab, "a", run("A", GOOD, readings=readings | {"PINS:P": (A, None, 12), "PINS:Q": (B, None, 15)}))
    row = call(lab, "test_stats", test="two").rows[0]
    expected = A.mean(), A.std(ddof=1), np.median(A), cpk(A, 3), 9 / (6 * A.std(ddof=1))
    assert [row[name] for name in ("mean", "std", "median", "cpk", "cp")] == pytest.approx(expected)
    ranked = call(lab, "test_stats").rows
    assert [(row["test"], row["pin"]) for row in ranked] == [
        ("TWO", None),
        ("LOW", None),
        ("PINS", "P"),
        ("PINS", "Q"),
    ]
    assert [row["cpk"] for row in ranked] == pytest.approx([cpk(A, 3), cpk(B, -9), cpk(A, 12), cpk(B, 15)])
    assert [row["test"] for row in call(lab, "test_stats", below=1.33).rows] == ["TWO"]
    assert [row["pin"] for row in call(lab, "test_stats", test="pins", pin="q").rows] == ["Q"]
    assert "no limits, so no Cpk" in lead(call(lab, "test_stats", test="FREE"))
    assert "values that never vary" in lead(call(lab, "test_stats", test="FLAT"))
    with pytest.raises(CannotAnswer, match="There is no test TWP"):
        call(lab, "test_stats", test="TWP")


def test_changing_limits(lab):
    own = np.arange(200.0)
    write(
        lab,
        "a",
        run(
            "A",
            GOOD,
            revision="1",
            readings={"T": (A, -9, 9), "OWN": (own + A, None, own + 6), "OLD": (A, 0, 9)},
        ),
    )
    write(
        lab,
        "b",
        run("B", GOOD, day=1, revision="2", readings={"T": (B, -9, 6), "OWN": (own + B, None, own + 6)}),
    )
    both = np.append(A, B)
    assert call(lab, "test_stats", test="T").rows[0]["cpk"] == pytest.approx(cpk(both, 6))
    assert call(lab, "test_stats", test="OWN").rows[0]["cpk"] == pytest.approx(cpk(both, 6))
    by_lot = call(lab, "test_stats", test="T", by="lot").rows
    assert [row["cpk"] for row in by_lot] == pytest.approx([min(cpk(A, 9), cpk(A, -9)), cpk(B, 6)])

    changes = call(lab, "limit_changes", revision="2")
    assert "T was tightened from revision 1 to 2, high limit from 9 V to 6 V" in lead(changes)
    assert [(row["test"], row["change"]) for row in changes.rows] == [("T", "tightened"), ("OLD", "removed")]
    assert "1 test with limits that change from part to part" in changes.caveats[0]


def test_statistics_across_temperatures(lab):
    write(
        lab,
        "a",
        *(run("A", GOOD, temperature=t, readings={"F": (A - t, None, None)}) for t in (-40.0, 125.0)),
    )
    finding = call(lab, "test_stats", test="F", by="temperature")
    assert {r["temperature"]: r["mean"] for r in finding.rows} == pytest.approx(
        {-40: A.mean() + 40, 125: A.mean() - 125}
    )
    assert "for 125 °C" in lead(finding)


def test_the_histogram_holds_every_near_reading_and_the_shape_is_named(lab):
    wild, two = np.append(A[1:], 1e9), np.append(A[:100] - 5, A[100:] + 5)
    write(
        lab,
        "a",
        run("A", GOOD, readings={"WILD": (wild, -4, 4), "TWO": (two, -9, 9), "SKEW": (np.exp(A), 0, 99)}),
    )
    finding = call(lab, "test_distribution", test="WILD")
    histogram = finding.figures[0].spec
    assert sum(bucket["results"] for bucket in histogram["data"]["values"]) == 199
    assert [line["at"] for line in histogram["layer"][1]["data"]["values"]] == [-4, 4]
    assert "roughly symmetric" in lead(finding)
    assert "more than one peak" in lead(call(lab, "test_distribution", test="TWO"))
    assert "long upper tail" in lead(call(lab, "test_distribution", test="SKEW"))


@pytest.mark.parametrize("later", [np.nan, 0.0])
def test_what_if_by_hand(lab, later):
    voh = [2.30, np.float32(2.35), 2.38, 2.39, 2.41, 2.5, 2.6, 2.6]
    readings = {"VOH": (voh, 2.4, None), "NEXT": ([later, later, later, 7, 0, 0, 0, 0], None, 1)}
    write(lab, "a", run("A", bins_of(8, b2=4), readings=readings))
    opened = call(lab, "limit_what_if", test="VOH", low=2.35)
    row = opened.rows[0]
    assert (row["cleared"], row["gained"], row["lost"], row["change_points"]) == (3, 2, 0, 25)
    assert ("upper bound" in lead(opened)) == row["upper_bound"] == np.isnan(later)
    assert "lose 2 dies (25.0 points)" in lead(call(lab, "limit_what_if", test="VOH", high=2.55))
    assert "Check the units" in lead(call(lab, "limit_what_if", test="VOH", low=2350))
    with pytest.raises(UsageError):
        call(lab, "limit_what_if", test="VOH")


def test_correlation_agrees_with_scipy(lab):
    close, tied = np.exp(A + 0.3 * B), (C - 0.5 * A).round()
    readings = {name: (values, None, None) for name, values in {"A": A, "CLOSE": close, "TIED": tied}.items()}
    failing = C > 0.8
    write(lab, "a", run("A", (1 + failing).tolist(), readings=readings))
    pair = call(lab, "test_correlation", test="A", other_test="CLOSE").rows[0]
    assert (pair["pearson"], pair["spearman"]) == pytest.approx(
        (stats.pearsonr(A, close)[0], stats.spearmanr(A, close)[0])
    )
    partners = {row["test"]: row["spearman"] for row in call(lab, "test_correlation", test="A").rows}
    assert partners == pytest.approx({"CLOSE": pair["spearman"], "TIED": stats.spearmanr(A, tied)[0]})

    (found,) = call(lab, "test_correlation").rows
    expected = stats.mannwhitneyu(tied[failing], tied[~failing], use_continuity=False)
    assert (found["test"], found["p"]) == ("TIED", pytest.approx(expected.pvalue, rel=1e-6, abs=0))
    assert found["auc"] == pytest.approx(expected.statistic / failing.sum() / (~failing).sum())


def test_variance_goes_to_the_planted_level_despite_an_outlier(lab):
    site = np.arange(200) % 2
    readings = [{"T": (np.append(A[1:], 1e6) + 10 * site, None, None)}, {"T": (B + 10 * site, None, None)}]
    write(
        lab, "a", *(run("A", GOOD, wafer=str(n), site=site, readings=own) for n, own in enumerate(readings))
    )
    finding = call(lab, "variance_components", test="T")
    sigmas = {row["component"]: row["sigma"] for row in finding.rows}
    assert sigmas == pytest.approx(
        {"site to site": 50**0.5, "within wafer": 1, "wafer to wafer": 0}, abs=0.15
    )
    assert "cannot show lot to lot" in finding.summary


def test_variance_of_an_etest_parameter(sim_lab):
    (lot,) = sim_lab.truth.with_cause("etest_shift")
    finding = call(sim_lab.lab, "variance_components", test=lot.cause.name, product=lot.product)
    assert (finding.rows[0]["component"], finding.rows[0]["parameter"]) == ("lot to lot", lot.cause.name)


def test_a_dies_reading_in_robust_sigmas(lab):
    values = np.append(8.0, A[1:])
    write(lab, "a", *(run("A", GOOD, wafer=w, readings={"T": (values, -9, 9)}) for w in "12"))
    finding = call(lab, "die_readings", wafer="2", x=0, y=0, site=None)
    assert finding.rows[0]["robust_sigmas"] == pytest.approx(
        (8 - np.median(values)) * 1.35 / stats.iqr(values)
    )
    assert "looks odd for its wafer" in lead(finding)
    with pytest.raises(CannotAnswer, match="Several dies match"):
        call(lab, "die_readings", x=0, y=0)
    with pytest.raises(CannotAnswer, match="x runs from 0 to 19"):
        call(lab, "die_readings", wafer="2", x=50, y=0)


def test_a_return_is_found_by_its_chip_id(sim_lab):
    returned = sim_lab.truth.customer_return
    first = call(sim_lab.lab, "die_readings", chip_id=returned.chip_id.lower()).rows[0]
    assert (first["test"], first["x"], first["y"], first["outlier"]) == (
        returned.test,
        returned.x,
        returned.y,
        True,
    )
