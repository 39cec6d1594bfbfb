"""Every tool on test data gives the same finding on Trino as on DuckDB."""

import shutil

import pytest

from fabsleuth.core.tool import all_tools, find_tool
from fabsleuth.evaluation.simulator import write_lab
from fabsleuth.workspace import Workspace
from tests.stdf_records import START, Records
from tests.testdata.on_trino.engines import nearly, on

ONE = {"lots": ["A109"]}
CALLS = [
    ("bad_neighbourhood", ONE),
    ("bin_pareto", {"by": "lot"}),
    ("bin_pareto", {"stage": "final", "bin_kind": "soft"}),
    ("commonality", {}),
    ("compare_groups", {**ONE, "by": "site"}),
    ("compare_groups", {"by": "tester", "test": "IDDQ", "stage": "sort"}),
    ("compare_groups", {"lots": ["R'1"], "by": "tester"}),
    ("count_readings", {"test": "IDDQ", "above": 1e-5}),
    ("die_readings", {"lots": ["R'1"], "x": 1, "y": 1}),
    ("dies_for_fa", ONE),
    ("etest_correlation", {"test": "FMAX"}),
    ("etest_summary", ONE),
    ("explain_excursion", {}),
    ("ink_list", {**ONE, "test": "IDDQ", "limits": "static"}),
    ("limit_changes", {}),
    ("limit_what_if", {**ONE, "test": "IDDQ", "widen_pct": 10}),
    ("lot_details", {"lots": ["F101"]}),
    ("lot_history", ONE),
    ("lots_at_risk", {"job": None}),
    ("part_average_test", {**ONE, "skewed": True}),
    ("retest_recovery", {}),
    ("similar_wafers", {"wafers": ["A109/1"]}),
    ("sort_vs_final", {}),
    ("spatial_analysis", ONE),
    (
        "sql",
        {"query": "SELECT lot, median(value) FROM results JOIN parts USING (part_id) GROUP BY 1 ORDER BY 1"},
    ),
    ("test_correlation", {**ONE, "test": "FMAX"}),
    ("test_correlation", {**ONE, "test": "FMAX", "other_test": "TPD"}),
    ("test_correlation", ONE),
    ("test_distribution", {**ONE, "test": "VREF", "by": "site"}),
    ("test_drift", {"test": "VREF", "by": "week", "stage": "sort"}),
    ("test_drift", {"stage": "sort"}),
    ("test_pareto", {"by": "wafer", **ONE}),
    ("test_pareto", {"last_lots": 3}),
    ("test_stats", {}),
    ("test_stats", {"test": "IDDQ", "by": "lot", "sites": [1], "since": "2026-04-15"}),
    ("test_time", {"by": "tester"}),
    ("trace_return", {"job": None}),
    ("variance_components", {"test": "VREF", "stage": "sort"}),
    ("wafer_clusters", {"last_lots": 4}),
    ("wafer_map", {"wafers": ["A109/2"], "test": "VREF"}),
    ("wafer_patterns", ONE),
    ("yield_limits", {}),
    ("yield_summary", {"by": ["lot", "wafer"]}),
    ("yield_summary", {"by": ["temperature", "month", "slot_parity"], "first_pass": True}),
    ("yield_summary", {"files": ["first.stdf"]}),
    ("yield_trend", {}),
]


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    """Packed and loose lots, a lot retested after it was packed, a replaced file, and stray files."""
    folder = tmp_path_factory.mktemp("parity")
    causes = ["site", "edge_ring", "limit_change"]
    truth = write_lab(
        folder / "files", 5, lots=16, wafers=3, dies=150, products=1, final_lots=2, causes=causes
    )
    r, dies = Records(), {(x, y): 1 + 4 * ((x * y) % 7 == 1) for x in range(8) for y in range(8)}
    first = r.wafer(dies, lot="R'1", tester="T1")
    with Workspace(folder / "lab") as workspace:

        def load(path, content, status):
            path.write_bytes(content)
            assert [file.status for file in workspace.ingest(path).files] == [status]

        load(truth.folder / "first.stdf", first[: len(first) // 2], "salvaged")
        workspace.ingest(truth.folder / "sort", truth.folder / "final", *truth.folder.glob("*.csv"))
        load(truth.folder / "first.stdf", first, "replaced")
        again = r.wafer(dies | {(1, 1): 1, (2, 2): 6}, lot="R'1", tester="T2", time=START + 600)
        load(folder / "again.stdf", again, "added")
        for table in ("parts", "results", "packs"):
            stored = workspace.lab.root / "warehouse" / table
            shutil.copy(max(stored.glob("*.parquet")), stored / "1999.parquet")
            (stored / "1998.parquet").write_bytes(b"PAR1 and then the power failed")
        yield workspace.lab, truth


def test_every_tool_on_test_data_is_called():
    modules = ("fabsleuth.testdata.", "fabsleuth.diagnosis.tools.tracing")
    tools = {name for name, tool in all_tools().items() if tool.function.__module__.startswith(modules)}
    assert tools == {name for name, _ in CALLS}


@pytest.mark.server
@pytest.mark.parametrize(("name", "arguments"), CALLS)
def test_the_finding_is_duckdbs(messy, trino, name, arguments):
    lab, truth = messy
    arguments = {"job": truth.customer_return.job} if "job" in arguments else arguments
    remote = on(lab, trino)
    found, expected = (find_tool(name).call(each, arguments) for each in (remote, on(lab, None)))
    assert found.summary == expected.summary
    assert found.rows == nearly(expected.rows)
    assert found.model_dump() == nearly(expected.model_dump())
    assert remote.notices == []
