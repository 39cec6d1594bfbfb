from contextlib import contextmanager

import pytest

from fabsleuth.core.charts import to_svg
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.wording import percent
from fabsleuth.evaluation.simulator import DEFAULT_CAUSES, write_lab
from fabsleuth.workspace import Workspace


def conclusion(finding):
    return finding.summary.partition("\n\n")[0]


@contextmanager
def small_lab(folder, **shape):
    shape = {"wafers": 2, "dies": 200, "products": 1, "final_lots": 0, "jobs": 0, "loss": 0.18} | shape
    truth = write_lab(folder / "files", **shape)
    with Workspace(folder / "workspace") as workspace:
        workspace.ingest(truth.folder)
        yield workspace, truth


@pytest.mark.parametrize("kind", DEFAULT_CAUSES)
def test_the_planted_cause_leads(sim_lab, kind):
    lot = sim_lab.truth.with_cause(kind)[0]
    finding = sim_lab.workspace.tool("explain_excursion", lot=lot.lot)
    assert lot.cause.name in finding.causes[0]
    for fact in (lot.cause.name, lot.cause.test, f"bin {lot.cause.hard_bin}", percent(lot.counts.yield_pct)):
        assert fact in conclusion(finding)
    assert finding.rows[0]["wafers_hit"] == [str(wafer) for wafer in lot.cause.wafers]
    assert [verdict.value for verdict in finding.verdicts] == ["abnormal"]


@pytest.mark.parametrize("kind", ["tester", "probe_card", "tool", "process_change", "random_defects"])
def test_the_planted_cause_leads_in_a_small_lab(tmp_path, kind):
    with small_lab(tmp_path, lots=12, causes=[kind]) as (workspace, truth):
        lot = truth.with_cause(kind)[0]
        assert lot.cause.name in workspace.tool("explain_excursion", lot=lot.lot).causes[0]


def test_nothing_stands_out_in_healthy_lots(sim_lab):
    for lot in sim_lab.truth.healthy[::3]:
        finding = sim_lab.workspace.tool("explain_excursion", lot=lot.lot)
        assert finding.summary.startswith("Nothing stands out")
        assert (finding.causes, finding.verdicts[0].value) == ([], "healthy")


def test_the_baseline_is_the_products_healthy_lots(sim_lab):
    (lot,) = sim_lab.truth.with_cause("site")
    peers = [other.counts for other in sim_lab.truth.healthy if other.product == lot.product]
    expected = 100 * sum(peer.final_good for peer in peers) / sum(peer.units for peer in peers)
    row = sim_lab.workspace.tool("explain_excursion", lot=lot.lot).rows[0]
    assert row["baseline_yield_pct"] == pytest.approx(expected)


def test_with_nothing_named_the_worst_lot_leads_and_all_are_found(sim_lab):
    finding = sim_lab.workspace.tool("explain_excursion", top=1)
    worst = min(sim_lab.truth.lots.values(), key=lambda lot: lot.counts.yield_pct)
    assert f"Lot {worst.lot} yields" in conclusion(finding)
    abnormal = {verdict.subject for verdict in finding.verdicts if verdict.value == "abnormal"}
    assert abnormal == {f"lot {lot.lot}" for lot in sim_lab.truth.lots.values() if lot.cause}


def test_a_good_wafer_and_a_quiet_bin_of_a_bad_lot_are_not_blamed(sim_lab):
    (lot,) = sim_lab.truth.with_cause("odd_slots")
    for asked in ({"wafer": "2"}, {"bin": 4}):
        assert sim_lab.workspace.tool("explain_excursion", lot=lot.lot, **asked).causes == []


def test_the_passing_bin_has_no_loss(sim_lab):
    with pytest.raises(CannotAnswer, match="Bin 1 holds no first-pass failures"):
        sim_lab.workspace.tool("explain_excursion", lot=sim_lab.truth.healthy[0].lot, bin=1)


@pytest.mark.parametrize(
    ("kind", "wafers"), [("site", 1), ("edge_ring", 1), ("contact", 1), ("single_wafer", 4)]
)
def test_one_lot_alone_is_explained_from_within(tmp_path, kind, wafers):
    with small_lab(tmp_path, lots=1, wafers=wafers, dies=400, causes=[kind]) as (workspace, truth):
        finding = workspace.tool("explain_excursion")
    assert truth.with_cause(kind)[0].cause.name in finding.causes[0]
    assert any("Only one lot" in caveat for caveat in finding.caveats)


def test_missing_fab_data_is_said(tmp_path):
    truth = write_lab(
        tmp_path / "files",
        lots=6,
        wafers=1,
        products=1,
        final_lots=0,
        jobs=0,
        causes=["etest_shift"],
        loss=0.2,
    )
    with Workspace(tmp_path / "workspace") as workspace:
        workspace.ingest(truth.folder / "sort")
        finding = workspace.tool("explain_excursion")
    assert truth.with_cause("etest_shift")[0].cause.test in conclusion(finding)
    assert "No e-test data" in " ".join(finding.caveats)
    assert "No fab history" in " ".join(finding.caveats)


def test_the_charts_draw(sim_lab):
    finding = sim_lab.workspace.tool("explain_excursion", lot=sim_lab.truth.with_cause("chamber")[0].lot)
    assert [to_svg(figure).startswith("<svg") for figure in finding.figures] == [True] * 3


def test_a_real_wafer_alone_gets_no_verdict(shared_data, tmp_path):
    with Workspace(tmp_path) as workspace:
        workspace.ingest(shared_data / "stdf" / "a530-2d8e71.stdf.bz2")
        finding = workspace.tool("explain_excursion")
    assert "95.4 %" in conclusion(finding)
    assert "No other lot" in conclusion(finding)
    assert finding.verdicts == []


def test_a_site_that_repeats_like_a_shot_is_not_taken_for_the_reticle(tmp_path):
    with small_lab(tmp_path, seed=1, lots=4, dies=120, causes=["site"], loss=0.14) as (workspace, truth):
        (lot,) = truth.with_cause("site")
        finding = workspace.tool("explain_excursion", lot=lot.lot)
    assert lot.cause.name in finding.causes[0]
    assert "the probe card and the reticle cannot be separated" in finding.summary
