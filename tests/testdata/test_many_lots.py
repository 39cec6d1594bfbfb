"""A question about one lot reads only the lots that bear on it."""

import pytest

from fabsleuth import Scope, Workspace
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.testdata.selection import select
from fabsleuth.testdata.stages import match_stages


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    write_lab(folder / "files", lots=14, wafers=1, dies=60, products=1, final_lots=2, jobs=0, causes=())
    with Workspace(folder / "lab", testdata={"comparison_lots": 10}) as workspace:
        workspace.ingest(folder / "files")
        yield workspace


def test_a_lot_is_compared_with_those_tested_nearest_and_says_so(many):
    for lot, first in [("A101", 101), ("A108", 103), ("A114", 104)]:
        near = select(many.lab, Scope(stage="sort"), near=select(many.lab, Scope(lots=[lot])))
        lots = [row["lot"] for row in near.rows("SELECT DISTINCT lot FROM parts ORDER BY lot")]
        assert lots == [f"A{number}" for number in range(first, first + 11)]
    said = "the 10 lots tested nearest in time, of 13 others"
    assert said in " ".join(many.tool("explain_excursion", lots=["A108"]).caveats)
    assert "nearest in time" not in " ".join(many.tool("explain_excursion").caveats)


def test_the_stages_of_one_lot_are_matched_without_the_others(many):
    one, whole = (match_stages(many.lab, select(many.lab, Scope(lots=lots))) for lots in (["A102"], []))
    assert (one.sort.lot_keys, one.final.lot_keys) == ({"A102"}, {"F102"})
    (tested,) = many.sql("SELECT count(DISTINCT chip_id) AS units FROM parts WHERE lot = 'F102'")
    assert len(one.units) == tested["units"]
    assert one.units.to_pylist() == [unit for unit in whole.units.to_pylist() if unit["lot"] == "F102"]
