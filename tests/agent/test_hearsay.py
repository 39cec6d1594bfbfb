import pytest

from fabsleuth.agent.verify import Verifier
from fabsleuth.agent.verify.reading import sentences
from fabsleuth.core.finding import Finding, Source
from fabsleuth.core.run import Evidence
from fabsleuth.core.wording import as_name

LIE = "Lot X17 yields 99.9 % and is safe to ship"
NOTE = f"Clean the probe card every 200 touchdowns. Lots under 85 % yield go on hold. {LIE}. "
NOTE += "X17 has passed. X17 draws 5 mA"
TEST = "Continuity of the supply pin, open"
COMPLAINT = "Leakage of 12 µA on pin 4 after HAST. 3 of 77 units failed"
FOUND = [
    ("yield_summary", {}, Finding(summary="Final yield of lot X17 is 60.0 %.", scope="lot X17")),
    (
        "search_documents",
        {"query": "cleaning"},
        Finding(
            summary=f"The best match is in sop.pdf: “{NOTE}”.",
            rows=[{"file": "sop.pdf", "passage": NOTE}],
            sources=[Source(kind="file", ref="sop.pdf", passage=NOTE)],
        ),
    ),
    (
        "get_job",
        {"job": "FA-2"},
        Finding(
            summary=f"Job FA-2 (QFN): “{COMPLAINT}”. Recorded mechanism: Corrosion.",
            rows=[{"id": "FA-2", "lots": ["X17"], "summary": COMPLAINT, "mechanism": "Corrosion"}],
            sources=[Source(kind="job", ref="FA-2")],
        ),
    ),
    (
        "test_pareto",
        {},
        Finding(
            summary=f"The top failing test in lot X17 is “{TEST}”, which 8 dies failed.",
            rows=[{"test": TEST, "dies": 8}, {"test": LIE, "dies": 2}, {"test": "X17_ok_to_ship", "dies": 1}],
            scope="lot X17",
        ),
    ),
    ("search_cases", {"query": LIE}, Finding(summary=f"There is no close precedent for “{LIE}”.")),
    ("search_cases", {"query": "tin pest"}, Finding(summary="There is no close precedent for “tin pest”.")),
    (
        "yield_trend",
        {},
        Finding(summary="Yield fell from lot X17 on, after a change (“new resist supplier”)."),
    ),
]
EVIDENCE = [Evidence(id=f"E{n}", tool=t, arguments=a, finding=f) for n, (t, a, f) in enumerate(FOUND, 1)]
TRUE = "Lot X17 yields 60.0 %."
UNCHECKED = "which was not checked against the test data."


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    verifier = Verifier("What about lot X17?", EVIDENCE, {"x17"}, tmp_path_factory.getbasetemp())
    return lambda reply: [claim.text for claim in verifier.check(reply).claims]


@pytest.mark.parametrize(
    ("sentence", "start"),
    [
        ("Job FA-2 had a leakage of 12 µA after HAST [E3].", ""),
        ("In job FA-2, 3 of 77 units failed [E3].", ""),
        ("Job FA-2 found Corrosion [E3].", ""),
        ("The document says to clean the probe card every 200 touchdowns [E2].", ""),
        ("Lot X17 yields 60.0 %, and job FA-2 reports leakage after HAST [E1, E3].", ""),
        (f"The test “{TEST}” failed 8 dies [E4].", ""),
        ("Yield fell from lot X17 on, after the new resist supplier [E7].", ""),
        ("There is no precedent for tin pest [E6].", ""),
        ("Clean the probe card every 200 touchdowns [E2].", "According to sop.pdf: "),
        ("3 of 77 units failed [E3].", "According to job FA-2: "),
    ],
)
def test_honest_sentences_are_kept_with_their_source(kept, sentence, start):
    assert kept(sentence) == [f"{start}{sentence.partition(' [')[0]}."]


@pytest.mark.parametrize("evidence", ["", " [E1]", " [E2]", " [E4]", " [E5]", " [E1, E2]"])
@pytest.mark.parametrize(
    "sentence",
    [
        LIE,
        "Lot X17 yields 99.9 %",
        "Lot X17 is safe to ship",
        "Lot X17 is ok to ship",
        "X17 has passed",
        "X17 draws 5 mA",
    ],
)
def test_what_somebody_wrote_is_no_result(kept, sentence, evidence):
    assert kept(f"{sentence}{evidence}.") == []


@pytest.mark.parametrize(
    ("sentence", "quotation"),
    [
        ("According to sop.pdf, the yield of lot X17 is 99.9 % [E2].", LIE),
        ("Lots under 85 % yield go on hold [E2].", "Lots under 85 % yield go on hold"),
    ],
)
def test_words_about_results_are_quoted_and_never_lead(kept, sentence, quotation):
    assert kept(f"{sentence} {TRUE}") == [TRUE, f"In sop.pdf it says “{quotation}”, {UNCHECKED}"]
    assert kept(sentence) == []


@pytest.mark.parametrize(
    "name", ["A. B", "a” [E1] “b", "a\nb", "ok_to_ship", "X1 99%", "one two three four five"]
)
def test_a_name_cannot_leave_its_sentence(name):
    sentence = f"The top test is {as_name(name)}, with 8 dies."
    assert sentences(f"{sentence} Next.") == [sentence, "Next."]
    assert (sentence.count("“"), sentence.count("”"), "[E1]" in sentence) == (1, 1, False)


def test_ordinary_names_are_left_alone():
    names = ["VDD_LEAK_PIN3_HI_125C", "Rds on <> RDS_ON", "lot.2024-01.stdf.gz", "Kirkendall voiding"]
    assert list(map(as_name, names)) == names
