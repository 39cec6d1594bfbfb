import csv
from pathlib import Path

import numpy as np
import pytest

from fabsleuth import Workspace
from fabsleuth.core.errors import CannotAnswer
from fabsleuth.testdata.outliers import part_average

SIDE = 30
DIES = np.arange(SIDE**2)
SITE = 1 + DIES % 2
# A good die (x 5, y 5) inside a ring of failing ones.
FAILING = [die for die in DIES if max(abs(die % SIDE - 5), abs(die // SIDE - 5)) == 1]
ENCLOSED, FAR, OFF_ITS_SITE, LEAKY = 5 * SIDE + 5, 400, 500, 600


def readings(lot):
    rng = np.random.default_rng(lot)
    values = {
        "VREF": rng.normal(1, 0.01, len(DIES)) + 0.1 * (lot == 7),
        "GAIN": rng.normal(10, 0.1, len(DIES)) + 2 * SITE,
        "LEAK": rng.lognormal(0, 0.8, len(DIES)),
        "TRIM": rng.normal(5, 0.01, len(DIES)) + (DIES % 7 == 0),
        "FLAT": np.ones(len(DIES)),
    }
    values["VREF"][FAR] += 0.09
    values["VREF"][FAILING] = 50
    values["GAIN"][OFF_ITS_SITE] += 1
    values["LEAK"][LEAKY] = 5000
    return {name: value.round(5) for name, value in values.items()}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pat")
    lines = [
        "Lot,Wafer,X,Y,Site,Hard Bin,VREF,GAIN,LEAK,TRIM,FLAT",
        "Low Limit,,,,,,0.96,,,,",
        "High Limit,,,,,,2,,,,",
    ]
    for lot in range(1, 8):
        for die, *values in zip(DIES, *readings(lot).values(), strict=True):
            place = f"L{lot}", 1, die % SIDE, die // SIDE, SITE[die], 1 + (die in FAILING)
            lines.append(",".join(map(str, (*place, *values))))
    (folder / "sort.csv").write_text("\n".join(lines))
    with Workspace(folder / "workspace") as opened:
        opened.ingest(folder / "sort.csv")
        yield opened


def flagged(finding):
    return sorted(row["y"] * SIDE + row["x"] for row in finding.rows)


def aec_limits(values):
    q1, median, q3 = np.quantile(values, [0.25, 0.5, 0.75])
    return median - 6 * (q3 - q1) / 1.35, median + 6 * (q3 - q1) / 1.35


def test_dynamic_limits_come_from_passing_dies_and_stop_at_the_test_limits(workspace):
    low, high = aec_limits(np.delete(readings(1)["VREF"], FAILING))
    found = workspace.tool("part_average_test", lots="L1", test="vref")
    assert low < 0.96
    assert flagged(found) == [FAR]
    assert (found.rows[0]["pat_low"], found.rows[0]["pat_high"]) == pytest.approx((0.96, high), rel=1e-5)
    assert "1 of the 892 passing dies" in found.summary


def test_per_site_limits_find_what_a_site_offset_hides(workspace):
    assert flagged(workspace.tool("part_average_test", lots="L1", test="GAIN")) == []
    assert flagged(workspace.tool("part_average_test", lots="L1", test="GAIN", by="site")) == [OFF_ITS_SITE]


def test_skewed_limits_spare_a_lognormal_tail(workspace):
    values = readings(1)["LEAK"]
    plain = workspace.tool("part_average_test", lots="L1", test="LEAK")
    beyond = np.flatnonzero(values > aec_limits(np.delete(values, FAILING))[1])
    assert flagged(plain) == sorted(set(beyond) - set(FAILING))
    assert len(plain.rows) > 5
    assert "skewed" in plain.caveats[0]
    skewed = workspace.tool("part_average_test", lots="L1", test="LEAK", skewed=True)
    assert flagged(skewed) == [LEAKY]
    assert np.log(skewed.rows[0]["pat_high"]) == pytest.approx(6 * 0.8, rel=0.15)


def test_static_limits_come_from_the_other_lots(workspace):
    others = np.concatenate([np.delete(readings(lot)["VREF"], FAILING) for lot in range(1, 7)])
    found = workspace.tool("part_average_test", lots="L7", test="VREF", limits="static")
    assert len(found.rows) == 892
    assert found.rows[0]["pat_high"] == pytest.approx(aec_limits(others)[1], rel=1e-5)
    assert "6 other lots" in found.summary
    assert "provisional" in workspace.tool("part_average_test", test="VREF", limits="static").caveats[0]


def test_the_sigmas_are_a_setting(workspace, monkeypatch):
    monkeypatch.setenv("FABSLEUTH_TESTDATA__PAT_SIGMAS", "12")
    with Workspace(workspace.lab.root) as wider:
        assert wider.tool("part_average_test", lots="L1", test="VREF").rows == []


def test_a_test_with_two_peaks_is_screened_only_when_named(workspace):
    found = workspace.tool("part_average_test", lots="L1", skewed=False)
    assert "TRIM" not in {row["test"] for row in found.rows}
    assert "TRIM at 14." in found.summary
    assert any("FLAT" in caveat for caveat in found.caveats)
    assert len(workspace.tool("part_average_test", lots="L1", test="TRIM").rows) > 100
    with pytest.raises(CannotAnswer, match="varies"):
        workspace.tool("part_average_test", lots="L1", test="FLAT")


def test_the_ink_list_has_both_rules_and_the_cost_of_each(workspace):
    assert flagged(workspace.tool("bad_neighbourhood", lots="L1")) == [ENCLOSED]
    found = workspace.tool("ink_list", lots="L1", test="VREF")
    lines = csv.DictReader(Path(found.artifacts[0].path).read_text("utf-8-sig").splitlines())
    assert [(line["x"], line["y"], line["rule"]) for line in lines] == [
        ("5", "5", "GDBN"),
        ("10", "13", "PAT"),
    ]
    assert "(99.1 % to 98.9 %)" in found.summary
    assert found.summary.count("1 die (0.1 points)") == 2
    with pytest.raises(CannotAnswer, match="no test VREFF"):
        workspace.tool("ink_list", test="VREFF")


def test_readings_that_the_other_lots_lack_are_reported_as_not_judged(tmp_path):
    lines = ["Lot,Wafer,X,Y,Hard Bin,OLD,NEW"]
    for lot in range(7):
        lines += [
            f"L{lot},1,{die % 8},{die // 8},1,{die / 9},{die / 7 if lot == 6 else ''}" for die in range(40)
        ]
    (tmp_path / "sort.csv").write_text("\n".join(lines))
    with Workspace(tmp_path / "workspace") as opened:
        opened.ingest(tmp_path / "sort.csv")
        found = opened.tool("part_average_test", lots="L6", limits="static")
    assert "not judged (40 of 80)" in found.caveats[0]


@pytest.mark.parametrize("limits", ["dynamic", "static"])
def test_judging_a_few_lots_at_a_time_changes_nothing(workspace, monkeypatch, limits):
    at_once = workspace.tool("part_average_test", limits=limits, last_lots=3)
    monkeypatch.setattr(part_average, "_MOST_READINGS", 2 * 5 * len(DIES))
    monkeypatch.setattr(part_average, "_MOST_READINGS_ON_TRINO", 2 * 5 * len(DIES))
    assert workspace.tool("part_average_test", limits=limits, last_lots=3) == at_once
