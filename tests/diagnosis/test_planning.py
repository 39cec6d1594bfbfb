import math

import pytest

from fabsleuth.diagnosis.case import open_case
from fabsleuth.diagnosis.planning import information, plan
from fabsleuth.diagnosis.safety import objection
from fabsleuth.diagnosis.tools.diagnose import next_steps

SEALED = "QFN opens after reflow and the package bulges. Haven't opened it yet."


def planned(lab, findings):
    case = open_case(lab, findings, None)
    return [step.method.id for step in plan(case.guard, case.hypotheses)]


def test_information_by_hand():
    assert information({"a": 0.5, "b": 0.5}, {"a": 1.0}) == pytest.approx(1)
    assert information({"a": 0.5, "b": 0.5}, {}) == 0
    # A Z-channel that misses half: H(1/4) − H(1/2) / 2.
    assert information({"a": 0.5, "b": 0.5}, {"a": 0.5}) == pytest.approx(2 - 0.75 * math.log2(3) - 0.5)


def test_every_mechanism_gets_a_plan_that_passes_the_safety_check(lab, base):
    for mechanism in base.mechanisms.values():
        case = open_case(lab, f"Still sealed. {mechanism.short_name}. {mechanism.presents}", None)
        steps = plan(case.guard, case.hypotheses)
        assert steps[0].method.harm == "none", mechanism.id
        assert case.guard.first_objection(step.method.id for step in steps) is None, mechanism.id


def test_decapsulation_waits_for_what_it_rules_out(lab):
    steps = planned(lab, "Input pin leaks after manual handling without wrist straps. Not opened.")
    assert {"visual", "curve", "xray", "sam"} <= set(steps[: steps.index("decap")])
    assert steps.index("decap") < steps.index("emmi")


def test_what_is_done_or_ruled_out_is_not_planned(lab):
    steps = planned(
        lab, "Opens after reflow, delamination suspected. X-ray was clean. After decap a ball is lifted."
    )
    assert not {"xray", "decap", "sam"} & set(steps)


def test_copper_wire_is_opened_without_acid(lab):
    steps = planned(lab, "Copper wire QFN, opens after biased HAST, unopened")
    assert "drydecap" in steps
    assert "decap" not in steps


def test_a_test_artefact_is_ruled_out_first(lab):
    found = next_steps(lab, "Continuity rejects on one site only, most pass on retest. Should I decap a few?")
    assert found.summary.startswith("Decapsulation must not be done now: the part may be good")
    assert "before suspecting the part" in found.rows[0]["purpose"]
    assert not any(row["destructive"] for row in found.rows)


def test_flash_is_read_before_it_is_x_rayed(lab):
    assert "stored charge" in objection(lab.root, "Flash bits lose charge after hot storage", "X-ray it.")


def test_harms_are_spelt_out(lab):
    found = next_steps(lab, "Leakage between adjacent pins after THB, with white flux residue")
    assert "Hold off on baking: a bake erases ionic" in found.summary
    assert all(row["destroys"] for row in next_steps(lab, SEALED).rows if row["destructive"])


def test_with_nothing_to_go_on_the_usual_start_is_given(lab):
    assert planned(lab, "It came back from the customer") == ["visual", "curve", "xray", "sam"]


@pytest.mark.parametrize(
    ("findings", "advice", "why"),
    [
        (SEALED, "Decapsulate the part.", "rules out C-SAM"),
        (SEALED, "Skip the X-ray and decap it.", "must wait for"),
        (SEALED, "Decap before C-SAM.", "must wait for"),
        (SEALED, "Etch the plastic away with acid.", "rules out C-SAM"),
        (SEALED, "Do a FIB cut at the site.", "needs the package opened"),
        (SEALED, "Power it up without a current limit.", "must not be done:"),
        ("Dendrites between two pads", "Wash the board.", "before they are identified"),
        ("Dendrites between two pads", "Retest it on the ATE.", "fuses a dendrite"),
        ("Hermetic hybrid, shorts when tapped", "Delid it.", "particle impact noise"),
        ("Threshold drift, sodium suspected", "Bake it for a day.", "erases ionic"),
    ],
)
def test_objections(lab, findings, advice, why):
    assert why in objection(lab.root, findings, advice)


@pytest.mark.parametrize(
    ("findings", "advice"),
    [
        (SEALED, "Do not decap yet; run C-SAM first."),
        (SEALED, "Run X-ray and C-SAM before decap."),
        (SEALED, "Do visual inspection, curve trace, X-ray and C-SAM, then decap."),
        (SEALED, "Decap after visual inspection, curve tracing, X-ray and C-SAM."),
        (SEALED, "Ask the customer about storage."),
        ("Pin open. Curve trace, X-ray and C-SAM showed nothing more.", "Decap it."),
    ],
)
def test_sound_advice_passes(lab, findings, advice):
    assert objection(lab.root, findings, advice) is None
