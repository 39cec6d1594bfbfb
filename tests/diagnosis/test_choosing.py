import pytest

from fabsleuth.core.errors import CannotAnswer
from fabsleuth.core.tool import find_tool

METHODS = {
    "how do I find a 5 ohm short between VDD and VSS without opening the part": "Lock-in thermography",
    "the part is decapped and still leaks, how to find where": "Photon emission",
    "decapped, emission microscopy showed nothing, ohmic short. Which method locates it?": "OBIRCH",
    "I think the epoxy has come away from the paddle. How can I check?": "Scanning acoustic",
    "X-ray or SAM for delamination?": "Scanning acoustic",
    "how can I see if a bond wire is blown withot decapping": "X-ray inspection",
    "an open in the package routing, how do I tell how far in it is": "Time-domain",
    "delayered to metal 2, how do I see which contact is open": "Passive voltage contrast",
    "what is this speck on the pad made of": "Energy-dispersive",
    "how to identify an oily film on a connector": "Infrared spectroscopy",
    "how do I see which balls of a BGA are cracked, I can sacrifice the board": "Dye and pry",
    "how to see a cracked solder joint without destroying the board": "3D X-ray",
    "how do I check whether the seal of a ceramic package is still good": "Fine and gross leak",
}


@pytest.fixture
def call(lab):
    return lambda name, **arguments: find_tool(name).call(lab, arguments)


@pytest.mark.parametrize(("query", "method"), METHODS.items())
def test_the_method_leads(call, query, method):
    finding = call("choose_method", query=query)
    assert finding.rows[0]["method"].startswith(method)
    assert finding.summary.lower().startswith(f"use {method.lower()}")


def test_every_method_has_a_purpose_but_those_that_only_do_harm(base):
    used = {key for purpose in base.purposes.values() for key in purpose.methods}
    assert base.methods.keys() - used == {"force", "overdrive"}


def test_what_must_come_first_is_in_the_conclusion(call):
    finding = call("choose_method", query="how do I measure wire bond strength")
    assert "breaks the wire" in finding.conclusion
    order = ["visual", "X-ray", "acoustic", "decapsulation"]
    places = [finding.conclusion.index(name) for name in order]
    assert places[0] < places[-1] == max(places)


def test_a_wish_that_cannot_be_met_is_not_passed_over(call):
    finding = call("choose_method", query="how to measure die attach strength non-destructively")
    assert "may not leave the sample whole" in finding.conclusion


def test_a_method_that_the_lab_lacks_is_not_chosen(lab, call):
    (lab.root / "diagnosis").mkdir()
    (lab.root / "diagnosis" / "ours.toml").write_text("[methods.lit]\navailable = false\n")
    finding = call("choose_method", query="how to locate a short in an unopened part")
    assert finding.rows[0]["method"].startswith("Magnetic current")


def test_nothing_fits(call):
    with pytest.raises(CannotAnswer, match="no method for that"):
        call("choose_method", query="which method does finance use for depreciation")


@pytest.mark.parametrize(
    ("findings", "first"),
    [
        ("Pin 4 is open and X-ray is clean. How do I find how far in the break lies?", "Time-domain"),
        ("A leaky return, as received, nothing done. How do I find the leak?", "External visual"),
        ("We polished down to the contacts. How do we see which contact is open?", "Passive voltage"),
        ("Brown stain on a bond pad, the die is in the SEM. How to get its composition?", "Energy-disp"),
    ],
)
def test_a_plan_leads_with_the_method_asked_for_when_that_is_safe(call, findings, first):
    assert call("next_steps", findings=findings).steps[0].startswith(first)


def test_a_plan_never_hurries_a_method_that_needs_the_package_opened(call):
    steps = call("next_steps", findings="Unopened part. How do I measure the wire bond strength?").steps
    place = {name.split()[0]: at for at, name in enumerate(steps)}
    assert place["X-ray"] < place["Decapsulation"] < place["Wire"]
