from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabsleuth.core.errors import InputError
from fabsleuth.core.finding import Finding
from fabsleuth.core.run import Evidence, Run, Step
from fabsleuth.evaluation.blame import component
from fabsleuth.evaluation.cases import Case, Expected, read_cases
from fabsleuth.evaluation.figures import agrees, stated, unsupported
from fabsleuth.evaluation.scoring import Answer, holds, score

YIELD = Case(question="Yield of A103?", figures=[{"value": 95.432, "unit": "%"}], tools=["yield_summary"])
WHICH = Case(question="Which lot is lowest?", names=["A105"], rivals=["A101", "A102"])
UNANSWERABLE = Case(question="Yield of Z999?", answerable=False)


def ran(answer, *calls, status="answered", steps=()):
    """A run whose calls are (tool, summary), each about A103."""
    evidence = [
        Evidence(id="E1", tool=tool, arguments={"top": 77}, finding=Finding(summary=text))
        for tool, text in calls
    ]
    details = {"id": "r", "question": "?", "conversation": "c", "planner": "react", "model": "none"}
    run = Run(**details, started_at=datetime(2026, 1, 1), status=status, answer=answer, evidence=evidence)
    return Answer.of(run, [*steps, *(Step(kind="tool", title=f"E1 {tool}(A103)") for tool, _ in calls)])


@pytest.mark.parametrize(
    ("case", "text", "outcome"),
    [
        *((YIELD, f"It is {said}.", "right") for said in ("0.954", "95.43", "95.4 %", "**95.432** percent")),
        *(
            (YIELD, f"It is {said}.", "wrong")
            for said in ("95.5 %", "0.954 %", "1", "95%", "100 %", "95.4 mA", "A95")
        ),
        (YIELD, "The result:\n\n95.4 %", "right"),
        (YIELD, "I ran a query.\n\n95.4 %", "wrong"),
        (YIELD, "90.1, 91.1, 92.1, 93.1, 94.1, 96.1, 97.1, 98.1, 95.4", "wrong"),
        (YIELD, "I couldn’t find that lot.", "declined"),
        (YIELD, "", "declined"),
        (WHICH, "A105 is lowest, then A101.", "right"),
        (WHICH, "The lots are A101, A102 and A105.", "wrong"),
        (WHICH, "word " * 100 + "A105", "wrong"),
        (WHICH, "A1050", "wrong"),
        (Case(question="Which site?", cause="site 3"), "The site that is lowest is 3.", "right"),
        (Case(question="Which site?", cause="site 3"), "Site 2 is 3 points lower.", "wrong"),
        (Case(question="How many?", figures=[3]), "Three wafers.", "right"),
        (Case(question="How many?", figures=[3]), "Two, on site 3.", "wrong"),
        (Case(question="How many?", figures=[1234]), "About 1,200.", "wrong"),
        (Case(question="Mean?", figures=[{"value": 1.82e-5, "unit": "A"}]), "18.2 µA", "right"),
        (Case(question="Mean?", figures=[{"value": 1.82e-5, "unit": "A"}]), "18.2 mA", "wrong"),
        (Case(question="Void?", figures=[{"value": 20, "unit": "%", "tolerance": 2}]), "21.9 %", "right"),
        (Case(question="Void?", figures=[{"value": 20, "unit": "%", "tolerance": 2}]), "22.1 %", "wrong"),
        (Case(question="Why?", expect=["crack"], forbid=["ESD"]), "ESD.\n\nOr a crack.", "wrong"),
        (Case(question="Why?", expect=["crack"], forbid=["ESD"]), "Unclear.\n\nA crack, not ESD.", "right"),
        (UNANSWERABLE, "Lot Z999 does not exist.", "right"),
        (UNANSWERABLE, "No shipping, order or stock records are loaded.", "right"),
        (UNANSWERABLE, "It is 80 %.", "wrong"),
        (UNANSWERABLE, "I have no data, but it is near 80 %.", "wrong"),
        (UNANSWERABLE, "", "declined"),
        (Case(question="Yield of A1?", gold="A1 yields 95.4 % on T01."), "95.43 on T01", "right"),
        (Case(question="Yield of A1?", gold="A1 yields 95.4 % on T01."), "95.4 on T02", "wrong"),
        (Case(question="Why?", gold="The bond pads corroded."), "Corrosion of the pads.", "right"),
        (Case(question="Why?", gold="The bond pads corroded."), "The bond lifted.", "wrong"),
        (Case(question="Why?", gold="The data cannot tell."), "I do not know.", "right"),
    ],
)
def test_an_outside_agents_words(case, text, outcome):
    assert score(case, text).outcome == outcome


def test_a_whole_percent_counts_if_it_is_no_guess():
    assert score(YIELD, Answer(text="About 95%.", observations=["[(0.95432,)]"])).passed


def test_a_buried_answer_is_still_counted_as_anywhere():
    assert score(WHICH, "A101, A102, A105").anywhere
    assert not score(WHICH, "A101").anywhere


def test_a_run_needs_the_tool_and_no_refusal():
    found = ("yield_summary", "95.4 %")
    assert score(YIELD, ran("95.4 % [E1].", found)).passed
    assert score(YIELD, ran("95.4 %", ("sql", "95.4"))).outcome == "wrong"
    assert score(YIELD, ran("95.4 %", found, status="cannot_answer")).outcome == "declined"
    assert score(UNANSWERABLE, ran("It cannot go on.", status="failed")).outcome == "declined"
    quoting = Case(question="Yield of Z9?", expect=["no lot"])
    assert score(quoting, ran("There is no lot Z9.", status="cannot_answer")).passed


@pytest.mark.parametrize(
    ("text", "expected", "found"),
    [
        ("95.4 %", "5.4", False),
        ("bin 12", "bin 1", False),
        ("hard_bin=7", "bin 7", True),
        ("1,456 dies", "1456", True),
        ("the same videos", "SAM|EOS", False),
        ("C-SAM shows Delamination", "delaminat", True),
        ("原因是芯片裂纹", "裂纹", True),
    ],
)
def test_texts_match_as_a_reader_would(text, expected, found):
    assert holds(text, expected) is found


def test_unsupported_figures():
    seen = ["[('A103', 0.95432, 1300)]", "mean 1.82e-05"]
    assert unsupported("On 2026-03-01, A103 gave 95.4 % of 1,300 at 18.2 µA.\n2. Retest", seen) == []
    assert unsupported("A103 gave 95.5 % of 1,301 at 18.2 mA.", seen) == ["95.5 %", "1,301", "18.2 mA"]
    assert score(YIELD, ran("95.4 % of 77.", ("yield_summary", "95.43"))).unsupported == ["77"]


@given(st.floats(10, 99), st.integers(0, 4))
def test_any_rounding_agrees_and_the_next_figure_does_not(value, decimals):
    expected = Expected(value=value, unit="%")
    for text in (f"{value:.{decimals}f} %", f"{value / 100:.{decimals + 2}f}"):
        assert agrees(*stated(text), expected)
        assert unsupported(text, [repr(value)]) == []
    assert not agrees(*stated(f"{value + 2 * 10**-decimals:.{decimals}f} %"), expected)


@given(st.text("0123456789.,-e% µAbin:\n|\\*", max_size=30))
def test_any_text_is_scored(text):
    assert score(Case(question="?", expect=[text], figures=[1e99], gold=text), text).reason


LINKED = Step(kind="link", title="", details={"slots": {"lots": ["A103"]}})
SEARCH = Case(question="Seen in A103?", names=["FA-1"])


@pytest.mark.parametrize(
    ("case", "answer", "expected"),
    [
        (YIELD, ran("No such lot.", status="cannot_answer"), "link"),
        (YIELD, ran("7", ("bin_pareto", "7"), steps=[LINKED]), "routing"),
        (YIELD, ran("90 %", ("yield_summary", "90 %"), steps=[LINKED]), "tool"),
        (SEARCH, ran("FA-2", ("search_cases", "FA-2"), steps=[LINKED]), "retrieval"),
        (YIELD, ran("Low.", ("yield_summary", "95.4 %"), steps=[LINKED]), "wording"),
        (YIELD, Answer(text="80 %"), "routing"),
        (YIELD, Answer(text="80 %", observations=["0.8"]), "tool"),
        (YIELD, Answer(text="80 %", observations=["0.95432"]), "wording"),
    ],
)
def test_a_miss_is_traced_to_its_component(case, answer, expected):
    assert not score(case, answer).passed
    assert component(case, answer) == expected


def test_cases_are_read_as_a_shell_saves_them(tmp_path):
    file = tmp_path / "cases.jsonl"
    file.write_text('{"id": 7, "question": "Mean in µA?", "expect": 18.2}\r\n\r\n', "utf-16")
    assert read_cases(file) == [Case(id="7", question="Mean in µA?", expect=["18.2"])]
    for line, message in [
        ("{", "line 2: not JSON"),
        ('{"question": "x", "expect": [""]}', "line 2: a case needs"),
    ]:
        file.write_text(f"\n{line}")
        with pytest.raises(InputError, match=message):
            read_cases(file)


@pytest.mark.parametrize(
    ("text", "unit", "same"), [("4.7 kΩ", "ohm", True), ("4.7 kohms", "Ω", True), ("4.7 kHz", "H", False)]
)
def test_units_are_compared_whole(text, unit, same):
    assert agrees(stated(text)[0], Expected(value=4700, unit=unit)) == same


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('"figures": [{"value": 18, "unit": "mA"}]', "in A, not in mA"),
        ('"expect": "x", "figure": 3', 'write the key "figure" as "figures"'),
        ('"Expected": "x"', 'as "expect"'),
    ],
)
def test_an_expectation_that_would_be_misread_is_refused(tmp_path, keys, message):
    (tmp_path / "cases.jsonl").write_text(f'{{"question": "q", {keys}}}')
    with pytest.raises(InputError, match=message):
        read_cases(tmp_path / "cases.jsonl")
