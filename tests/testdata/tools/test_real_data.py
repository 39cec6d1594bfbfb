"""The yield tools on real testers' files and on SECOM."""

import csv
import gzip

import numpy as np
import pytest
from scipy import stats

from fabsleuth import Workspace
from fabsleuth.core.charts import to_svg
from fabsleuth.core.errors import CannotAnswer
from tests.testdata.planted import call, lead

A530, SECOM = "a530-2d8e71.stdf.bz2", "secom.csv.gz"
TESTS = {
    A530: "1190",
    "catalyst-c9b24f.stdf.gz": "222",
    "93000-soc-9b7785.stdf": "IDD",
    "d-10-7f5d48.stdf": "62002",
    SECOM: "f59",
}
PLAIN = [
    "yield_summary", "bin_pareto", "test_pareto", "test_stats", "lot_details", "yield_trend", "yield_limits",
    "test_time", "retest_recovery", "die_readings", "limit_changes",
]  # fmt: skip
OF_A_TEST = ["test_stats", "test_distribution", "test_drift", "variance_components"]


@pytest.fixture(scope="module")
def real(shared_data, tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("real")) as workspace:
        workspace.ingest(*(shared_data / ("secom" if name == SECOM else "stdf") / name for name in TESTS))
        yield workspace.lab


def test_the_a530_wafer(real):
    assert "95.4 %: 1,389 of 1,456 dies" in lead(call(real, "yield_summary", file=A530))
    assert sum(row["dies"] for row in call(real, "bin_pareto", file=A530).rows) == 1456 - 1389


@pytest.mark.parametrize("file", TESTS)
def test_every_tool_answers_or_says_why_not(real, file):
    calls = [(name, {}) for name in PLAIN] + [(name, {"test": TESTS[file]}) for name in OF_A_TEST]
    calls += [("limit_what_if", {"test": TESTS[file], "low": 0}), ("compare_groups", {"by": "wafer"})]
    answered = set()
    for name, arguments in calls:
        try:
            text = call(real, name, file=file, **arguments).summary
            answered.add(name)
        except CannotAnswer as error:
            text = str(error)
        assert not {"nan", "inf"} & set(text.split())
        assert "None" not in text.replace("None of", "")
    assert answered >= {"yield_summary", "lot_details", "test_stats", "test_distribution", "limit_what_if"}


def test_secom_sensors_against_failing_agree_with_scipy(real, shared_data):
    with gzip.open(shared_data / "secom" / SECOM, "rt") as file:
        rows = [row for row in csv.DictReader(file) if row["f59"]]
    values, failed = (
        np.array([float(row["f59"]) for row in rows]),
        np.array([row["fail"] == "1" for row in rows]),
    )
    best = call(real, "test_correlation", file=SECOM).rows[0]
    expected = stats.mannwhitneyu(values[failed], values[~failed], use_continuity=False).pvalue
    assert (best["test"], best["p"]) == ("f59", pytest.approx(expected, rel=1e-6, abs=0))


def test_charts_render(sim_lab):
    lot = sim_lab.truth.with_cause("site")[0]
    findings = [
        call(sim_lab.lab, "test_distribution", test=lot.cause.test, lot=lot.lot),
        call(sim_lab.lab, "yield_trend", lot=lot.lot),
        call(sim_lab.lab, "compare_groups", by="site", lot=lot.lot),
    ]
    for figure in (figure for finding in findings for figure in finding.figures):
        assert figure.title in to_svg(figure)
