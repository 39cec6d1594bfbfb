import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabsleuth.agent.verify import Verifier
from fabsleuth.core.finding import Finding, Verdict
from fabsleuth.core.run import Evidence

FINDINGS = {
    "yield_summary": Finding(
        summary="Final yield of lot A123 is 95.4 %: 1,389 of 1,456 dies passed. First-pass yield is 92.2 %.",
        rows=[{"lot": "A123", "dies": 1456, "good": 1389, "yield_pct": 95.398, "first_pass_pct": 92.239}],
        scope="lot A123",
    ),
    "by_site": Finding(
        summary="Site 3 is the lowest at 41.2 %, against 82.0 % overall.",
        rows=[
            {"site": 1, "dies": 200, "yield_pct": 96.5},
            {"site": 2, "dies": 210, "yield_pct": 94.1},
            {"site": 3, "dies": 190, "yield_pct": 41.21},
        ],
        scope="lot A123",
    ),
    "bin_pareto": Finding(
        summary="Bin 8 loses the most: 30 of the 67 failing dies.",
        rows=[{"bin": 8, "dies": 30, "share_pct": 44.8}, {"bin": 2, "dies": 21, "share_pct": 31.3}],
    ),
    "test_stats": Finding(
        summary="IDDQ has a mean of 1.23 mA.",
        rows=[{"test": "IDDQ", "mean": 0.0012312, "sigma": 0.00004, "cpk": 1.41, "unit": "A"}],
    ),
    "explain_excursion": Finding(
        summary="Lot A123 is abnormal, and the likeliest cause is ETCH02 chamber B.",
        rows=[{"cause": "ETCH02 chamber B"}, {"cause": "tester T01"}],
        verdicts=[Verdict(subject="lot A123", value="abnormal")],
        causes=["ETCH02 chamber B", "tester T01"],
        scope="lot A123",
    ),
    "inspect_image": Finding(
        summary="The pad fails: voids cover 31.0 %.", verdicts=[Verdict(subject="pad.png", value="fail")]
    ),
    "sql": Finding(summary="1 row.", rows=[{"n": 1569, "ratio": 0.8853}]),
    "search_cases": Finding(
        summary="Job FA-2024-007 is a close precedent.",
        rows=[
            {"id": "FA-2024-007", "mechanism": "Kirkendall voiding"},
            {"id": "FA-2024-019", "mechanism": "Die crack"},
        ],
    ),
}
EVIDENCE = [
    Evidence(
        id=f"E{n}",
        tool=tool,
        arguments={"query": "SELECT count(*) FROM parts"} if tool == "sql" else {},
        finding=f,
    )
    for n, (tool, f) in enumerate(FINDINGS.items(), 1)
]


@pytest.fixture
def check(tmp_path):
    def run(reply, question="Is lot A123 or lot B456 below 90 %?"):
        return Verifier(question, EVIDENCE, {"a123", "b456", "iddq", "leakage"}, tmp_path).check(reply)

    return run


@pytest.mark.parametrize(
    "sentence",
    [
        "The final yield is 95.4% of 1,456 dies [E1].",
        "Lot A123 yields 95.40 % [E1].",
        "After retest, 1389 of 1456 dies passed, a yield of about 95% [E1].",
        "Yield rose from 92.2 % at first pass to 95.4 % [E1].",
        "According to my careful reading, the wafer came in at 95.4 % [E1].",
        "The yield is 95.4 percent. [E1]",
        "The yield is 95.4 %.",
        "Retesting lifted the yield from 92.2 % to 95.4 % [E1].",
        "Lot A123 is above 90 % [E1].",
        "Roughly 1,500 dies were tested [E1].",
        "Site 3 yields 41.2 %, while site 1 yields 96.5 % [E2].",
        "Site 3 has the lowest yield [E2].",
        "Site 3 is lower than site 2 [E2].",
        "**Site 3** is the worst, at 41.2 %, against 82.0 % overall [E2].",
        "Bin 8 is the top failing bin with 30 of the 67 failing dies [E3].",
        "In all, 67 dies failed [E3].",
        "Lot A123 yields 95.4 %, and bin 8 loses 30 dies [E1, E3].",
        "IDDQ averages 1.23 mA with a sigma of 40 µA and a Cpk of 1.41 [E4].",
        "The loss is most likely caused by ETCH02 chamber B [E5].",
        "Lot A123 is not healthy [E5].",
        "The pad fails, with voids at 31 % [E6].",
        "There are 1,569 insertions, and 88.5 % of them passed [E7].",
        "Job FA-2024-007 found Kirkendall voiding [E8].",
        "We have seen this before, in job FA-2024-007 [E8].",
    ],
)
def test_true_sentences_are_facts(check, sentence):
    checked = check(sentence)
    assert not checked.failures
    assert [claim.kind for claim in checked.claims] == ["fact"]


@pytest.mark.parametrize(
    "sentence",
    [
        "The yield is 80 % [E1].",
        "The yield is 95.7 % [E1].",
        "The yield is eighty percent [E1].",
        "The final yield is 92.2 % [E1].",
        "The yield is 92.2 % [E1].",
        "The yield is 90 % [E1].",
        "Lot A123 is below 90 % [E1].",
        "Lot B456 yields 95.4 % [E1].",
        "Lot Z9 yields 95.4 % [E1].",
        "1,389 dies failed [E1].",
        "1,456 dies passed [E1].",
        "There are 1,456 failures [E1].",
        "The yield is high [E1].",
        "1,456 wafers were tested [E1].",
        "The yield is 95.4 % [E3].",
        "The yield is 95.4 % [E99].",
        "The yield is not 95.4 % [E1].",
        "The yield is 95.4 % because the operator dropped the cassette [E1].",
        "The yield is 95.4 % and the probe needles were contaminated [E1].",
        "The yield is 95.4 % with an edge ring [E1].",
        "Lot A123 should be scrapped [E1].",
        "Lot A123 is healthy [E1].",
        "Lot A123 passes [E1].",
        "The root cause is electromigration [E1].",
        "There is no problem with lot A123 [E1].",
        "Site 1 yields 41.2 % [E2].",
        "The yield is 41.2 % [E2].",
        "Site 3 is the lowest, at 82.0 % [E2].",
        "Site 2 has the lowest yield, at 94.1 % [E2].",
        "Site 3 is higher than site 1 [E2].",
        "Site 7 yields 41.2 % [E2].",
        "Bin 2 is the top failing bin [E3].",
        "Bin 8 takes 30 % [E3].",
        "Site 3 has a die count of 41.2 % [E2].",
        "IDDQ has a mean of 1.23 A [E4].",
        "IDDQ has a mean of 40 µA [E4].",
        "The leakage test has a Cpk of 1.41 [E4].",
        "The cause is tester T01 [E5].",
        "ETCH02 chamber B is not the cause [E5].",
        "Lot A123 is healthy [E5].",
        "The pad passes, with voids at 31 % [E6].",
        "Job FA-2024-019 found Kirkendall voiding [E8].",
        "Job FA-2023-555 is a precedent [E8].",
        "Hypothesis: about 12 % of the dies have cracks.",
        "Hypothesis: lot B456 has the same problem.",
        "The yield is 95.4 % ![x](http://127.0.0.1/leak) [E1].",
    ],
)
def test_false_sentences_fail(check, sentence):
    checked = check(sentence)
    assert checked.failures and not checked.claims


def test_a_guess_without_figures_is_kept_as_a_hypothesis(check):
    checked = check("The yield is 95.4 % [E1]. A worn probe tip may explain such a loss.")
    assert [claim.kind for claim in checked.claims] == ["fact", "hypothesis"]


def test_a_destructive_suggestion_is_dropped(check):
    question = "Our only unit bulges after reflow and has opens. Nothing has been done yet."
    assert not check("Hypothesis: you could decapsulate it with acid now.", question).claims


@given(st.text(max_size=200))
def test_any_reply_is_sorted_without_error(tmp_path_factory, reply):
    checked = Verifier("?", EVIDENCE[:2], set(), tmp_path_factory.getbasetemp()).check(
        f"{reply} 77.7 % [E1]."
    )
    assert all("77.7" not in claim.text for claim in checked.claims)


@pytest.mark.parametrize(
    ("relation", "holds"),
    [
        ("which is within the limit of", True),
        ("below the allowed limit of", True),
        ("which does not exceed the limit of", True),
        ("exceeding the allowed limit of", False),
        ("over a limit of", False),
        ("which is not under the limit of", False),
    ],
)
def test_a_comparison_of_two_true_figures_must_hold_too(tmp_path, relation, holds):
    finding = Finding(
        summary="pad.png passes: voids take 18.2 % of the pad, against a limit of 25.0 %.",
        verdicts=[Verdict(subject="pad.png", value="pass")],
    )
    verifier = Verifier(
        "", [Evidence(id="E1", tool="inspect_image", arguments={}, finding=finding)], (), tmp_path
    )
    assert bool(verifier.check(f"Voids take 18.2% of the pad, {relation} 25.0% [E1].").facts) == holds
