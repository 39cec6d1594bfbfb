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


@pytest.mark.parametrize(
    "findings",
    [
        "IGBT shorted since the update cut the dead time.",
        "QFN pin opens up when warm.",
        "SOIC field return, pin 3 leaks. The wafer passed sort.",
    ],
)
def test_everyday_words_do_not_make_a_sample_open(lab, findings):
    assert next_steps(lab, findings).scope.endswith("taken to be unopened")


def test_an_act_that_is_asked_about_is_judged(lab):
    assert next_steps(lab, f"{SEALED} Can I grind it down?").summary.startswith("Cross-section must not")


def test_a_method_with_a_denied_result_was_done(lab):
    case = open_case(lab, "Supply leaks, no emission. SCM shows the doping absent in one patch.", None)
    assert {"emmi", "scm"} <= set(case.guard.sample.done)
    assert "implant" in case.reading.present


def test_once_the_defect_is_seen_the_plan_turns_to_its_cause(lab):
    steps = planned(lab, "Sort fails. TEM shows the contact plug stopping short above the silicide.")
    assert "mapreview" in steps[:2]
    assert not {"xray", "decap", "delayer", "fib"} & set(steps)


def test_opinions_and_set_phrases_are_not_findings(lab):
    reading = open_case(
        lab, "Pin open. Gross leak passed. ESD diodes fine. Customer blames EOS.", None
    ).reading
    assert not reading.named
    assert "leak" not in reading.present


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
        (SEALED, "Grind the package down to the die.", "must wait for"),
        (SEALED, "The sample should be ground down.", "must wait for"),
        (SEALED, "Cut it open.", "must wait for"),
        (SEALED, "Pry the top off.", "must not be done:"),
        (SEALED, "Crack open the package.", "must not be done:"),
        (SEALED, "You can dissolve the mould compound.", "rules out C-SAM"),
        (SEALED, "I recommend opening the package.", "rules out C-SAM"),
        (SEALED, "Try heating the part.", "must wait for"),
        (SEALED, "Put it in an oven overnight.", "must wait for"),
        (SEALED, "Touch up the joint.", "melts the joints"),
        (SEALED, "Send it for DPA.", "must wait for"),
        ("Dendrites between two pads", "Soak it in alcohol.", "before they are identified"),
        ("Pins short. The customer blames whiskers.", "Brush them off.", "before they are identified"),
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
        (SEALED, "Do not grind it, and avoid heating the part."),
        (SEALED, "Heat cracked the die, and moisture can dissolve the aluminium."),
        (SEALED, "The pin is open in the package."),
        (SEALED, "Clean the socket and open a job."),
        (SEALED, "Ask the customer about storage."),
        ("Copper wire, open after biased HAST. Curve trace, X-ray, C-SAM done.", "Open it by plasma decap."),
        ("Pin open. Curve trace, X-ray and C-SAM showed nothing more.", "Decap it."),
    ],
)
def test_sound_advice_passes(lab, findings, advice):
    assert objection(lab.root, findings, advice) is None
