import csv
from pathlib import Path

import numpy as np
import pytest

from fabsleuth.core.charts import to_svg
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.diagnosis.tracing.standing import standings
from fabsleuth.testdata.readings import read_die
from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.settings import AnalysisSettings
from fabsleuth.workspace import Workspace
from tests.testdata.planted import call, lead, run, write

SIZE = 400


def at(index):
    return {"x": index % 20, "y": index // 20}


def noise(seed, **planted):
    """Readings of mean 0 and sigma 1, with `d42=9` setting die 42 to 9."""
    values = np.random.default_rng(seed).normal(size=SIZE).clip(-2.5, 2.5)
    for name, value in planted.items():
        values[int(name[1:])] = value
    return values, -50, 50


def load(lab, name, text):
    path = lab.root.parent / name
    path.write_text(text)
    with Workspace(lab.root) as workspace:
        assert workspace.ingest(path).files[0].status == "added"


@pytest.mark.parametrize("way", ["job", "chip", "place", "assembly"])
def test_every_way_to_name_the_return_finds_its_outlier(sim_lab, way):
    truth = sim_lab.truth.customer_return
    final = next(lot.lot for lot in sim_lab.truth.final_lots.values() if lot.parent == truth.lot)
    given = {
        "job": {"job": truth.job.lower()},
        "chip": {"chip_id": truth.chip_id.lower()},
        "place": {"wafer": f"{truth.lot}/{truth.wafer}", "x": truth.x, "y": truth.y},
        "assembly": {"lot": final, "wafer": truth.wafer, "x": truth.x, "y": truth.y},
    }[way]
    found = call(sim_lab.lab, "trace_return", **given)
    first = found.rows[0]
    assert (first["lot"], first["x"], first["y"], first["test"]) == (truth.lot, truth.x, truth.y, truth.test)
    assert first["robust_sigmas"] == pytest.approx(11, abs=1.5)
    assert "was an outlier" in lead(found)
    assert f"{truth.chip_id} of lot {final} at final test" in found.summary
    assert found.figures[1].spec["layer"][1]["data"]["values"][0]["x"] == truth.x


def test_an_assembly_lot_alone_names_its_source_and_no_die(sim_lab):
    final = next(iter(sim_lab.truth.final_lots.values()))
    found = call(sim_lab.lab, "trace_return", lot=final.lot)
    assert "cannot be identified" in lead(found)
    assert not found.verdicts
    good = {row["lot"]: row["good"] for row in found.rows}
    assert good[final.parent] == sim_lab.truth.lots[final.parent].counts.final_good


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ({}, "Name the returned unit"),
        ({"lot": "Z999"}, "There is no lot Z999"),
        ({"chip_id": "nobody"}, "chip id"),
        ({"job": "FA-0"}, "There is no job"),
        ({"wafer": "1", "x": 11, "y": 9}, "Several dies match"),
    ],
)
def test_what_names_no_one_unit_is_refused(sim_lab, given, why):
    with pytest.raises(CannotAnswer, match=why):
        call(sim_lab.lab, "trace_return", **given)


def test_a_chip_id_that_contradicts_the_record_is_flagged(sim_lab):
    truth = sim_lab.truth.customer_return
    found = call(sim_lab.lab, "trace_return", chip_id=truth.chip_id, lot="A104", x=1, y=1)
    assert sum("check the record" in caveat for caveat in found.caveats) == 2


def test_a_far_reading_is_ordinary_where_many_long_tailed_tests_give_most_dies_one(lab):
    rng = np.random.default_rng(1)
    readings = {f"T{n}": (rng.standard_t(2, SIZE), -1e6, 1e6) for n in range(60)}
    write(lab, "a", run("L", [1] * SIZE, readings=readings))
    levels, beyond = [], 0
    for index in range(0, SIZE, 40):
        [record] = read_die(lab, Scope(), **at(index))
        [standing] = standings(record, AnalysisSettings())
        levels.append(standing.level)
        beyond += bool(standing.beyond_limits)
    assert beyond >= 5
    assert levels.count("ordinary") >= 9


def test_a_die_is_judged_against_its_lot_as_well_as_its_wafer(lab):
    wafers = [run("L", [1] * SIZE, wafer=str(n), readings={"IDD": noise(n)}) for n in range(4)]
    stray = run("L", [1] * 40, wafer="9", readings={"IDD": (noise(9, d7=0)[0][:40] + 20, -50, 50)})
    write(lab, "a", *wafers, stray)
    assert "unusual for its lot" in lead(call(lab, "trace_return", lot="L", wafer="9", **at(7)))
    ordinary = call(lab, "trace_return", lot="L", wafer="1", **at(7))
    assert "not an outlier in its wafer or lot" in lead(ordinary)
    assert [verdict.value for verdict in ordinary.verdicts] == ["healthy"]


def test_a_far_reading_that_many_dies_share_is_still_named(lab):
    leaky = noise(1, **{f"d{n}": 12 for n in range(0, SIZE, 12)})
    write(lab, "a", run("L", [1] * SIZE, readings={"IDD": leaky, "VREF": noise(2, d12=2.5)}))
    found = call(lab, "trace_return", lot="L", **at(12))
    assert "beyond part average limits on IDD" in lead(found)
    assert "would have flagged it" in found.summary


def test_a_logged_test_time_makes_no_outlier(lab):
    write(lab, "a", run("L", [1] * SIZE, readings={"IDD": noise(1, d5=0), "Testtime-Scan": noise(2, d5=30)}))
    assert "not an outlier" in lead(call(lab, "trace_return", lot="L", **at(5)))


def test_a_reject_a_bad_neighbourhood_and_missing_readings_are_each_told(lab):
    bins = np.ones(SIZE, int)
    bins[[21, 22, 23, 41, 43]] = 7
    write(lab, "a", run("L", bins.tolist()))
    assert "failed in bin 7, so it should not have been shipped" in lead(
        call(lab, "trace_return", lot="L", **at(22))
    )
    good = call(lab, "trace_return", lot="L", **at(42))
    assert "cannot be told: the datalog holds no readings" in lead(good)
    assert "8 tested neighbours, 5 failed" in good.summary
    assert "bad neighbourhood" in good.summary
    assert all("<svg" in to_svg(figure) for figure in good.figures)


def test_a_part_id_never_joins_units_of_different_lots(lab):
    serials = [str(n) for n in range(40)]
    write(lab, "a", run("A", [1] * 40, serial=serials))
    write(lab, "b", run("B", [1] * 40, wafer=None, serial=serials))
    with pytest.raises(CannotAnswer, match="only a count"):
        call(lab, "trace_return", chip_id="7")
    assert {row["lot"] for row in call(lab, "trace_return", chip_id="7", lot="B").rows} == {"B"}


def test_lots_at_risk_are_relatives_and_lots_with_good_dies_out_on_the_same_side(lab):
    bins = [1] * SIZE
    write(lab, "a", run("A", bins, readings={"IDD": noise(1, d5=12, d6=9)}))
    write(lab, "b", run("B", [1, 4, *bins[2:]], readings={"IDD": noise(2, d1=60, d2=8, d3=15, d4=-15)}))
    write(lab, "c", run("C", bins, readings={"IDD": noise(3)}))
    write(lab, "d", run("D", bins, product="Q", readings={"IDD": noise(4, d1=20)}))
    load(
        lab,
        "family.csv",
        "Parent Lot,Child Lot,Type\nFAB,A,split\nFAB,A2,split\nA,P1,assembly\nB,P2,assembly\n",
    )
    found = call(lab, "lots_at_risk", lot="A", **at(5))
    rows = {row["lot"]: row for row in found.rows}
    counts = {lot: row["dies_with_signature"] for lot, row in rows.items()}
    assert counts == {"A": 1, "B": 2, "FAB": None, "A2": None, "P1": None}
    assert (rows["B"]["good_dies"], rows["B"]["later_lots"]) == (SIZE - 1, "P2")
    assert lead(found).startswith("3 other good parts")
    dies = csv.DictReader(Path(found.artifacts[0].path).read_text("utf-8-sig").splitlines())
    assert [(die["lot"], die["x"]) for die in dies] == [("B", "3"), ("A", "6"), ("B", "2")]
    either_side = call(lab, "lots_at_risk", lot="P1", test="idd")
    assert {row["lot"]: row["dies_with_signature"] for row in either_side.rows}["B"] == 3


def test_a_job_with_several_samples_traces_those_it_can(lab):
    write(lab, "a", run("A", [1] * SIZE, readings={"IDD": noise(1, d5=12, d6=0)}))
    rows = "J1,Leaks,S1,A,1,5,0\nJ1,Leaks,S2,A,1,6,0\nJ1,Leaks,S3,OLD,1,6,0\n"
    load(lab, "jobs.csv", f"Job ID,Summary,Sample,Lot,Wafer,X,Y\n{rows}")
    found = call(lab, "trace_return", job="J1")
    assert "2 could be identified; 1 stood out" in lead(found)
    assert "S3" in found.caveats[0]


def test_dies_for_fa_come_from_the_cluster_with_good_references(lab):
    cluster = [20 * y + x for y in range(6, 12) for x in range(6, 12)]
    bins = np.ones(SIZE, int)
    bins[[*cluster, 0, 399]], bins[[50, 350]] = 7, 3
    values = noise(1)[0] + 60 * (bins == 7)
    polled = np.full(SIZE, 99.0), 0, 1
    write(lab, "a", run("L", bins.tolist(), readings={"POLL": polled, "VMIN": (values, -50, 50)}))
    found = call(lab, "dies_for_fa", top=4)
    dies = {
        role: [20 * r["y"] + r["x"] for r in found.rows if r["role"] == role]
        for role in ("reject", "reference")
    }
    assert len(set(dies["reject"])) == len(set(dies["reference"])) == 4
    assert set(dies["reject"]) <= set(cluster)
    assert all(bins[die] == 1 for die in dies["reference"])
    for reject, reference in zip(found.rows[::2], found.rows[1::2], strict=True):
        assert "fails VMIN" in reject["why"]
        assert max(abs(reject[axis] - reference[axis]) for axis in "xy") <= 5
    assert "in clusters" in found.summary
    assert len(call(lab, "dies_for_fa", bin=3).rows) == 4
    with pytest.raises(CannotAnswer, match="reject"):
        call(lab, "dies_for_fa", bin=1)


def test_a_bin_that_follows_one_site_is_retested_before_fa(sim_lab):
    lot = sim_lab.truth.with_cause("site")[0]
    assert f"were on {lot.cause.name}" in lead(call(sim_lab.lab, "dies_for_fa", lots=lot.lot))
