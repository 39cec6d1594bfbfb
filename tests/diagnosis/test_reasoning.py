import pytest

from fabsleuth.core.errors import CannotAnswer, Unavailable
from fabsleuth.core.finding import Finding
from fabsleuth.core.run import Evidence
from fabsleuth.core.tool import find_tool
from tests.standin import ModelServer

FINDINGS = "QFN opens after reflow at 260 C and the package bulges. Haven't opened it yet."


def call(lab, name, reply, **diagnosis):
    with ModelServer(reply) as server:
        lab.settings = lab.settings.override(**server.settings, diagnosis=diagnosis)
        return find_tool(name).call(lab, {"findings": FINDINGS}), server.requests[0]["messages"]


def guess(hypothesis, reason="It fits.", rating=5):
    return {"hypothesis": hypothesis, "reason": reason, "rating": rating}


@pytest.mark.parametrize("name", ["abductive_reasoning", "practical_reasoning"])
def test_not_offered_without_a_model(lab, name):
    with pytest.raises(CannotAnswer, match="needs a model"):
        find_tool(name).call(lab, {"findings": FINDINGS})


def test_hypotheses_are_labelled_and_lose_what_was_invented(lab):
    lab.evidence.append(
        Evidence(id="E1", tool="sql", arguments={}, finding=Finding(summary="Lot A7 is late."))
    )
    guesses = [
        guess("Tin pest", "Decap the part to see.", 2),
        guess("Popcorning", "It followed 260 C reflow. Job FA-0042 showed it in 80 % of units.", 9),
        guess("The same as in lot B9"),
    ]
    found, messages = call(lab, "abductive_reasoning", {"hypotheses": guesses})
    assert [tuple(row.values()) for row in found.rows] == [
        ("Popcorning", 9, "It followed 260 C reflow", 1),
        ("Tin pest", 2, "", None),
    ]
    assert "The model's hypothesis, rated 9 of 10: “Popcorning." in found.summary
    assert "model" not in found.summary.partition("\n\n")[0]
    assert (found.causes, found.steps) == ([], [])
    assert "Lot A7 is late." in messages[1]["content"]
    assert "Candidate: Popcorn cracking" in messages[1]["content"]
    assert "capacitor" not in messages[1]["content"]


def test_a_rating_off_the_scale_is_not_accepted(lab):
    with pytest.raises(Unavailable):
        call(lab, "abductive_reasoning", {"hypotheses": [guess("Popcorning", rating=11)]})


def test_actions_pass_the_safety_check(lab):
    actions = ["Decap the part", "Run C-SAM", "Hit it with a mallet", "X-ray all 500 units"]
    reply = {"actions": [{"action": action, "consequence": "It shows more."} for action in actions]}
    found, _ = call(lab, "practical_reasoning", reply)
    assert [row["model_action"] for row in found.rows] == ["Run C-SAM"]
    assert "Refused, of the model's suggestions: Decapsulation must not be done now" in found.summary
    assert "mallet" not in found.summary
    assert found.steps == []


def test_the_prompt_variant_is_a_setting(lab):
    reply = {"actions": [{"action": "X-ray", "consequence": "Shows the wires."}]}
    _, simple = call(lab, "practical_reasoning", reply)
    _, explanatory = call(lab, "practical_reasoning", reply, practical_prompt="explanatory")
    assert "reasoning practically" in explanatory[0]["content"]
    assert "reasoning practically" not in simple[0]["content"]
