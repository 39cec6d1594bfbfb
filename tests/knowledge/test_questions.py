"""Whole questions, as people type them, put to the searches."""

import pytest

from fabsleuth.knowledge import documents

JOBS = """Job ID,Package,Summary,Mechanism,Root Cause
J-1,SOT-23,Gain drifts after humidity. Copper salts lie under the coating.,Corrosion,Flux left on the board
J-2,TO-247,Gate shorted after a surge. The short disappears on cooling.,Cracked gate runner,Clip misplaced
J-3,QFN-32,The lid was re-marked and shows strain lines.,Counterfeit,Bought on the open market
"""
FILES = {
    "WI_204.md": """# Oven work instruction
## Drying
Load the trays from the top. Boards are dried for 6 hours at 105 °C. Never dry a battery.
## Calibration
The thermocouples are checked every 3 months. Only the supervisor, Ana Silva, may approve an offset.
## Yield
A lot whose final yield is under 88 % goes to review.
""",
    "night.txt": "The chiller tripped while lot B412 was in the sorter. It ran again after 20 minutes.",
}


def leads(finding):
    return finding.rows and finding.rows[0]["strength"] == "close"


def test_a_request_is_no_part_of_the_description(call, load_jobs):
    load_jobs(JOBS)
    causes = {
        "Does gain drift with coper salts ring a bell? Give the job and its root cause.": "Flux left",
        "My boss is breathing down my neck today. Dig up old cases where a gate short vanished": "Clip mis",
        "what mechanism was recorded for the job in which the lid was remarked": "Counterfeit",
        "gain drifting after humidty": "Corrosion",
        "Has a relay with welded contacts come up? Give the job and its root cause.": None,
        "Yesterday we had a display that flickers. It is a QFN.": None,
        "stain on the lid": None,
    }
    for query, cause in causes.items():
        finding = call("search_cases", query=query)
        assert bool(leads(finding)) == bool(cause), query
        assert (cause or "no close precedent") in finding.conclusion
        assert len(query) <= 60 or query[:30] not in finding.summary
    assert "Read “humidty” as “humidity”." in call("search_cases", query="humidty").caveats

    partly = call("search_cases", query="gain drifts after humidity, with oscillation and hum").conclusion
    assert partly.startswith("There is no close precedent")
    assert "Corrosion" in partly
    assert "Flux left on the board" in partly


@pytest.fixture
def ask(lab, call, tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, "utf-8")
        documents.load(lab, tmp_path / name)
    return lambda query: call("search_documents", query=query)


def test_a_document_answers_in_the_sentence_that_has_the_answer(ask):
    answers = {
        "how long are the baords dried": "Boards are dried for 6 hours at 105 °C",
        "drying temperature in WI-204": "Boards are dried for 6 hours at 105 °C",
        "Sorry, who must sign off an offset?": "Only the supervisor, Ana Silva, may approve an offset",
        "thermocouple check interval in our oven procedure": "The thermocouples are checked every 3 months",
        "yield limit in the instruction, and what did B977 yield": (
            "A lot whose final yield is under 88 % goes to review"
        ),
    }
    for query, excerpt in answers.items():
        finding = ask(query)
        assert leads(finding), query
        assert finding.rows[0]["excerpt"] == excerpt
        assert excerpt in finding.conclusion
    assert "Oven work instruction" not in [row["passage"] for row in ask("oven instruction").rows]


def test_a_passage_that_only_shares_words_is_not_close(ask):
    for query in [
        "what is the final yield",
        "what did lot B412 yield",
        "how long did lot B412 take to test",
        "what does drying the boards cost",
        "drying temperature in WI-205",
        "how long are boards dried at Halden",
    ]:
        assert not leads(ask(query)), query
    partly = ask("drying time for boards in WI-205").conclusion
    assert "only in part" in partly
    assert "6 hours" in partly
