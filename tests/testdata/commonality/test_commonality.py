import pytest

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.workspace import Workspace


@pytest.fixture(scope="module")
def without_history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("testers")
    shape = {"lots": 14, "wafers": 2, "dies": 150, "products": 1, "final_lots": 0, "jobs": 0}
    truth = write_lab(folder / "files", 3, causes=["tester"], loss=0.2, **shape)
    with Workspace(folder / "workspace") as workspace:
        workspace.ingest(truth.folder / "sort")
        yield workspace, truth


@pytest.mark.parametrize("asked", [{}, {"bin": 8}, {"step": "etch", "factor": "chamber"}])
def test_the_chamber_is_found_among_other_excursions(sim_lab, asked):
    lots = sim_lab.truth.with_cause("chamber")
    finding = sim_lab.workspace.tool("commonality", product=lots[0].product, stage="sort", **asked)
    assert finding.causes == ["ETCH02 chamber B at POLY_ETCH"]
    assert finding.rows[0]["low_lots"] == [lot.lot for lot in lots]


def test_the_low_wafers_of_one_lot_share_their_slots(sim_lab):
    (lot,) = sim_lab.truth.with_cause("odd_slots")
    finding = sim_lab.workspace.tool("commonality", lot=lot.lot, factor="slot")
    assert "the odd slots: 3 of the 3 wafers" in finding.summary


def test_confounded_factors_are_named(sim_lab):
    lots = [lot.lot for lot in sim_lab.truth.with_cause("limit_change")]
    finding = sim_lab.workspace.tool("commonality", lots=lots)
    assert "confounded with program revision C" in finding.summary.partition("\n")[0]


def test_a_tester_is_found_and_the_missing_history_is_said(without_history):
    workspace, truth = without_history
    finding = workspace.tool("commonality")
    assert finding.rows[0]["level"] == truth.with_cause("tester")[0].cause.name
    assert any("No fab history" in caveat for caveat in finding.caveats)


def test_chambers_cannot_be_compared_without_history(without_history):
    with pytest.raises(CannotAnswer, match="No fab history is loaded"):
        without_history[0].tool("commonality", factor="chamber")


def test_an_unknown_step_is_refused(sim_lab):
    with pytest.raises(CannotAnswer, match=r"There is no step POLY_ECH\. Nearest: POLY_ETCH"):
        sim_lab.workspace.tool("commonality", step="POLY_ECH")
