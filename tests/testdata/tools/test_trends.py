from dataclasses import replace

import numpy as np
import pytest

from fabsleuth.core.errors import CannotAnswer
from tests.testdata.planted import bins_of, call, lead, run, write

FAILS = [10, 12, 9, 11, 13, 10, 8, 12, 11, 10]


def write_lots(lab, fails, extra=None):
    extra = extra or [0] * len(fails)
    lots = enumerate(zip(fails, extra, strict=True))
    write(
        lab, "a", *(run(f"L{n}", bins_of(200, b2=a, b7=b), day=n, revision="AB"[b > 0]) for n, (a, b) in lots)
    )


def test_noise_is_called_noise_and_one_bad_lot_is_out_of_control(lab):
    write_lots(lab, FAILS, [0] * 9 + [60])
    finding = call(lab, "yield_trend")
    assert "no drift or step" in lead(finding)
    assert [row["lot"] for row in finding.rows if row.get("out_of_control")] == ["L9"]
    assert finding.verdicts[0].value == "not significant"


def test_a_step_has_its_date_its_bin_and_what_changed(lab):
    write_lots(lab, FAILS, [0] * 6 + [30] * 4)
    finding = call(lab, "yield_trend")
    assert "stepped down from 94.8 % to 79.8 % at lot L6, tested on 2026-03-08" in lead(finding)
    assert "bin 7, from 0.0 % to 15.0 %" in finding.summary
    assert "program revision (from A to B)" in finding.summary
    assert "stepped up" in lead(call(lab, "yield_trend", bin=7))
    assert "cannot show a trend" in lead(call(lab, "yield_trend", last_lots=3))
    with pytest.raises(CannotAnswer, match="A trend needs several"):
        call(lab, "yield_trend", lot="L1")


def test_many_wafers_of_noisy_lots_make_no_trend(lab):
    lots = enumerate([10, 30, 14, 22, 34])
    write(
        lab, "a", *(run(f"L{n}", bins_of(50, b2=f), day=n, wafer=str(w)) for n, f in lots for w in range(8))
    )
    finding = call(lab, "yield_trend", by="wafer")
    assert finding.verdicts[0].value == "not significant"
    assert not any(row.get("change_point") for row in finding.rows)


def test_a_dated_change_near_the_step_is_named(sim_lab):
    lot = sim_lab.truth.with_cause("limit_change")[0]
    finding = call(sim_lab.lab, "yield_trend", product=lot.product, stage="sort", bin=lot.cause.hard_bin)
    assert f"at lot {lot.lot}" in lead(finding)
    assert f"{lot.cause.test} high limit tightened" in finding.summary


def test_drift_of_one_test_and_the_screen_of_all(lab):
    rng = np.random.default_rng(0)

    def readings(n):
        levels = {"STEP": 5 * (n >= 7), "SLOPE": 0.5 * n, "STILL": 0}
        return {name: (rng.normal(level, 1, 60), None, None) for name, level in levels.items()}

    write(lab, "a", *(run(f"L{n}", [1] * 60, day=n, readings=readings(n)) for n in range(10)))
    assert "at lot L7, tested on 2026-03-09" in lead(call(lab, "test_drift", test="STEP"))
    assert "is drifting up" in lead(call(lab, "test_drift", test="SLOPE"))
    assert {row["test"]: row["kind"] for row in call(lab, "test_drift").rows} == {
        "STEP": "step",
        "SLOPE": "drift",
    }
    assert "no drift or step" in lead(call(lab, "test_drift", test="STILL", lot="L0"))


def test_yield_limits_leave_out_the_judged_lot(lab):
    write_lots(lab, FAILS, [0] * 9 + [30])
    others = 100 - np.array(FAILS[:9]) / 2
    finding = call(lab, "yield_limits", lot="L9")
    row = next(row for row in finding.rows if row["measure"] == "yield")
    assert [row["limit_1_pct"], row["limit_2_pct"]] == pytest.approx(
        others.mean() - np.array([3, 4]) * others.std(ddof=1)
    )
    assert "must go on hold" in lead(finding)
    assert "bin 7 is 15.0 %" in lead(finding)
    assert "need not go on hold" in lead(call(lab, "yield_limits", lot="L2"))
    assert [v.subject for v in call(lab, "yield_limits").verdicts if v.value != "pass"] == ["lot L9"]
    assert "must go on hold" in lead(call(lab, "yield_limits", last_lots=1))

    wide = replace(lab, settings=lab.settings.override(testdata={"review_sigmas": 2, "hold_sigmas": 50}))
    row = next(row for row in call(wide, "yield_limits", lot="L9").rows if row["measure"] == "yield")
    assert (row["limit_1_pct"], row["standing"]) == (
        pytest.approx(others.mean() - 2 * others.std(ddof=1)),
        "past limit 1",
    )


def test_yield_limits_need_six_other_lots_in_the_window(lab):
    write_lots(lab, FAILS)
    assert "From 6 other lots" in call(lab, "yield_limits", lot="L0", since="2026-03-06").summary
    with pytest.raises(CannotAnswer, match=r"at least 6 lots.*there are 5"):
        call(lab, "yield_limits", lot="L0", since="2026-03-07")


@pytest.mark.parametrize(
    ("extra", "words"), [([0] * 9 + [1], "only marginally"), ([0] * 8 + [90, 40], "should be reviewed")]
)
def test_a_stray_die_or_a_masked_lot_is_for_review(lab, extra, words):
    write_lots(lab, FAILS, extra)
    finding = call(lab, "yield_limits", lot="L9")
    assert (finding.verdicts[0].value, words in lead(finding)) == ("review", True)
