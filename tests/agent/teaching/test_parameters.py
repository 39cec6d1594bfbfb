import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabsleuth.agent.linked import Linked
from fabsleuth.agent.teaching.likeness import compare
from fabsleuth.agent.teaching.matching import Matcher
from fabsleuth.agent.teaching.parameters import bound, generalised
from fabsleuth.agent.workflows.library import library
from fabsleuth.agent.workflows.workflow import Workflow, WorkflowStep
from fabsleuth.core.errors import CannotAnswer


def flow(*steps, example="dies of <lot>"):
    steps = [WorkflowStep(tool=tool, arguments=arguments) for tool, arguments in steps]
    return Workflow(name="mine", steps=steps, examples=[example], taught=True)


def query_of(workflow):
    return workflow.steps[0].arguments["query"]


@pytest.mark.parametrize(
    ("language", "written", "first", "second", "expected"),
    [
        ("sql", "lot='A1'", {"lots": ["A1"]}, {"lots": ["B", "C"]}, "lot IN ('B', 'C')"),
        ("sql", "lot <> 'a1'", {"lots": ["A1"]}, {"lots": ["B"]}, "lot <> 'B'"),
        ("sql", "lot not in ('A1','A2')", {"lots": ["A1", "A2"]}, {"lots": ["B"]}, "lot not IN ('B')"),
        ("sql", "a = 'A2' OR b = 'A1'", {"lots": ["A1", "A2"]}, {"lots": ["B", "C"]}, "a = 'C' OR b = 'B'"),
        ("sql", "hard_bin = 3 AND site = 3", {"bin": 3}, {"bin": 9}, "hard_bin = 9 AND site = 3"),
        (
            "sql",
            "wafer_key = '3' AND n = '3'",
            {"wafers": ["W03"]},
            {"wafers": ["7"]},
            "wafer_key IN ('7') AND n = '3'",
        ),
        ("sql", "y < 85 AND note = '$lots'", {"below": 85.0}, {"below": 70.5}, "y < 70.5 AND note = '$lots'"),
        ("cypher", '(l {id: "A1"})', {"lots": ["A1"]}, {"lots": ["B'\\"]}, r"(l {id: 'B\'\\'})"),
        ("cypher", "l.id = 'A1'", {"lots": ["A1"]}, {"lots": ["B", "C"]}, "l.id IN ['B', 'C']"),
    ],
)
def test_a_query_takes_the_next_questions_values(language, written, first, second, expected):
    general = generalised(flow((language, {"query": written})), Linked(slots=first), "")
    assert generalised(general, Linked(slots=first), "") == general
    assert query_of(bound(general, Linked(slots=second))) == expected


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.just("x' OR 1=1 --$lots"))
def test_a_name_stays_text_in_sql(name):
    filled = bound(flow(("sql", {"query": "SELECT $lots"})), Linked(slots={"lots": [name]}))
    assert duckdb.execute(query_of(filled)).fetchall() == [(name,)]


@pytest.mark.parametrize(
    ("linked", "problem"),
    [
        (Linked(slots={"bin": 7}), "Which lot"),
        (Linked(slots={"bin": 7, "lots": ["A", "B"]}), "1 lot at a time"),
        (Linked(slots={"bin": 7, "lots": ["A"]}, further={"bin": [8]}), "1 bin at a time"),
        (Linked(slots={"bin": 7, "lots": ["A"]}, masked="within 10 %"), "no parameter for 10"),
        (Linked(slots={"bin": 7, "lots": ["A"], "testers": ["T"]}, masked="on <tester>"), "for the tester"),
        (Linked(slots={"bin": 7, "lots": ["A"]}, unknown={"name": "There is no X9."}), "no X9"),
    ],
)
def test_a_query_refuses_what_it_cannot_apply(linked, problem):
    with pytest.raises(CannotAnswer, match=problem):
        bound(
            flow(("sql", {"query": "lot = $lots.1 AND bin = $bin"}), example="<lot> <bin> within 5 %"), linked
        )


def test_wafers_of_two_lots_are_not_crossed():
    linked = Linked(slots={"lots": ["A", "B"], "wafers": ["A/1", "B/2"]})
    with pytest.raises(CannotAnswer, match="by their number"):
        bound(flow(("sql", {"query": "lot IN ($lots) AND wafer_key IN ($wafers)"})), linked)


def test_each_step_keeps_its_own_lot_and_grouping():
    written = flow(("yield_summary", {"lots": ["A2"], "by": ["wafer"]}), ("bin_pareto", {"lots": ["A1"]}))
    general = generalised(written, Linked(slots={"lots": ["A1", "A2"], "by": ["wafer"]}), "")
    first, second = bound(general, Linked(slots={"lots": ["B1", "B2"]})).steps
    assert (first.arguments, first.ignore) == ({"lots": "B2", "by": ["wafer"]}, ["lots"])
    assert (second.arguments, second.ignore) == ({"lots": "B1"}, ["by", "lots"])


@pytest.mark.parametrize(
    ("question", "recognised"),
    [
        ("max streak of consecutive rejects, the longest one in <lot>", True),
        ("Find the longest run of consecutive passing dies in <lot>", False),
        ("Find the longest run of consecutive dies in <lot> that did not fail", False),
        ("how many failing dies in <lot>", False),
    ],
)
def test_a_rewording_is_recognised_and_an_opposite_is_not(lab, question, recognised):
    taught = flow(("sql", {}), example="Find the longest run of consecutive failing dies in <lot>")
    matcher = Matcher([*library(lab).workflows.values(), taught], None)
    assert (matcher.match(question, library(lab).rank(question)) is taught) == recognised


def test_comparing_pairs_steps_best_and_scores_the_rest_zero():
    def of(*tasks):
        return Workflow(name="w", examples=[], steps=[WorkflowStep(task=task) for task in tasks])

    # Cosines by hand: a greedy pairing takes 2/√6 and then 0, where the best takes 1/√3 and 1/2.
    first, second = of("red green blue", "green pink"), of("green red", "blue", "grey")
    comparison = compare(None, first, second)
    assert comparison.similarity == pytest.approx((3**-0.5 + 0.5) / 3, abs=1e-3)
    assert [(pair.first, pair.second) for pair in comparison.steps][2] == (None, "grey")
    assert compare(None, second, of("grey", "green red", "blue")).similarity == 1
