import pytest

from fabsleuth import Workspace
from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.testdata.names import wafer_key

MAP_TOOLS = [
    "wafer_map",
    "wafer_patterns",
    "spatial_analysis",
    "similar_wafers",
    "bad_neighbourhood",
    "ink_list",
]


def wafers(rows):
    return {(row["lot"], int(wafer_key(row["wafer"], row["lot"]))) for row in rows}


def hit(lots):
    return {(lot.lot, number) for lot in lots for number in lot.cause.wafers}


def test_maps_count_each_die_once(sim_lab):
    (lot,) = sim_lab.truth.with_cause("contact")
    for first_pass, share in ((False, "yield_pct"), (True, "first_pass_pct")):
        found = sim_lab.workspace.tool("wafer_map", lots=lot.lot, stage="sort", first_pass=first_pass)
        expected = [getattr(counts, share) for counts in lot.wafers.values()]
        assert [row["yield_pct"] for row in found.rows] == pytest.approx(expected)


def test_a_stacked_map_of_one_bin(sim_lab):
    (lot,) = sim_lab.truth.with_cause("centre")
    found = sim_lab.workspace.tool("wafer_map", lots=lot.lot, stage="sort", bin=lot.cause.hard_bin)
    lost = sum(cell["value"] for cell in found.figures[0].spec["data"]["values"]) * len(lot.wafers) / 100
    assert lost == pytest.approx(lot.counts.hard_bins[lot.cause.hard_bin], abs=0.01)
    with pytest.raises(CannotAnswer, match="bin 77"):
        sim_lab.workspace.tool("wafer_map", lots=lot.lot, bin=77)


def test_the_returned_die_shows_on_its_tests_map_and_as_an_outlier(sim_lab):
    die = sim_lab.truth.customer_return
    scope = {"wafers": f"{die.lot}/{die.wafer}", "test": die.test}
    cells = sim_lab.workspace.tool("wafer_map", **scope).figures[0].spec["data"]["values"]
    assert len(cells) > 400
    outlier = sim_lab.workspace.tool("part_average_test", **scope).rows[0]
    assert (outlier["x"], outlier["y"]) == (die.x, die.y)
    (value,) = (cell["value"] for cell in cells if (cell["x"], cell["y"]) == (die.x, die.y))
    assert value == pytest.approx(outlier["value"], rel=1e-5)


def test_a_wafer_number_alone_is_not_stacked_over_lots(sim_lab):
    with pytest.raises(CannotAnswer, match="of which lot"):
        sim_lab.workspace.tool("wafer_map", wafers="3")


@pytest.mark.parametrize(("kind", "pattern"), [("centre", "Center"), ("scratch", "Scratch")])
def test_the_wafers_with_a_pattern_are_the_planted_ones(sim_lab, kind, pattern):
    found = sim_lab.workspace.tool("wafer_patterns", pattern=pattern)
    assert wafers(found.rows) == hit(sim_lab.truth.with_cause(kind))


@pytest.mark.parametrize(("cause", "kind"), [("site", "site"), ("reticle", "reticle"), ("chamber", "zone")])
def test_spatial_analysis_finds_the_planted_kind(sim_lab, cause, kind):
    lot = sim_lab.truth.with_cause(cause)[0]
    rows = sim_lab.workspace.tool("spatial_analysis", lots=lot.lot).rows
    assert [row["kind"] for row in rows if row["stands_out"]] == [kind]
    if cause == "site":
        assert rows[0]["region"] == lot.cause.name


def test_retests_make_no_effect_of_order(sim_lab):
    (lot,) = sim_lab.truth.with_cause("contact")
    rows = sim_lab.workspace.tool("spatial_analysis", lots=lot.lot, first_pass=False).rows
    assert [row["significant"] for row in rows if row["kind"] == "order"] == [False] * 8


@pytest.mark.parametrize("by", ["map", "bins"])
def test_similar_wafers_are_those_of_the_same_chamber(sim_lab, by):
    first, *others = sim_lab.truth.with_cause("chamber")
    assert wafers(sim_lab.workspace.tool("similar_wafers", lots=first.lot, by=by).rows) == hit(others)


def test_a_cause_is_a_low_yield_cluster(sim_lab):
    lots = sim_lab.truth.with_cause("chamber")
    rows = sim_lab.workspace.tool("wafer_clusters", products=lots[0].product, stage="sort").rows
    groups = [wafers(row for row in rows if row["group"] == one["group"]) for one in rows if one["low_yield"]]
    assert hit(lots) in groups


@pytest.mark.parametrize("name", MAP_TOOLS)
def test_final_test_has_no_map(sim_lab, name):
    with pytest.raises(CannotAnswer, match="no x/y"):
        sim_lab.workspace.tool(name, stage="final")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("wafer_map", {"test": "IDDQ", "bin": 4}),
        ("spatial_analysis", {"shot_width": 3}),
        ("wafer_clusters", {"bin": 4}),
        ("bad_neighbourhood", {"neighbours": 9}),
    ],
)
def test_arguments_that_make_no_sense_are_refused(sim_lab, name, arguments):
    with pytest.raises(UsageError):
        sim_lab.workspace.tool(name, **arguments)


def test_real_wafers(shared_data, tmp_path):
    with Workspace(tmp_path) as workspace:
        workspace.ingest(
            *(shared_data / "stdf" / name for name in ("a530-2d8e71.stdf.bz2", "catalyst-c9b24f.stdf.gz"))
        )
        assert "1,456 dies and a final yield of 95.4 %" in workspace.tool("wafer_map", lots="GAL-LOT").summary
        assert len(workspace.tool("wafer_patterns").rows) == 4
        assert workspace.tool("spatial_analysis", lots="TEST").rows[0]["region"] == "edge"
        assert workspace.tool("ink_list", lots="GAL-LOT").artifacts
