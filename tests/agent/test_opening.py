import csv
import os

import pytest

from fabsleuth.agent import answering
from fabsleuth.agent.workflows import library as libraries
from fabsleuth.agent.workflows.library import BUILT_IN, Library, library
from fabsleuth.core.tool import find_tool
from fabsleuth.core.wording import percent
from fabsleuth.workspace import Workspace

FINDINGS = (
    "RMA 88213, lot K77X2: pin 14 of a QFN-48 is open after 2000 cycles at -55/150C. "
    "C-SAM shows delamination over the leads, X-ray is clean."
)


def calls(run):
    return [(item.tool, item.arguments) for item in run.evidence]


def conclusion(run):
    return run.answer.partition("\n\n")[0]


@pytest.fixture(scope="module")
def two_products(tmp_path_factory):
    """Unrelated datalogs: 3 of 4 dies pass at sort, and 1 of 4 units at final test."""
    folder = tmp_path_factory.mktemp("two")
    sort = [f"S1,ALPHA,1,{x},1,{1 + (x == 0)},{value}" for x, value in enumerate([1, 2, 3, 10])]
    final = [f"F1,BETA,{n},{1 + (n > 1)},{n}" for n in range(1, 5)]
    (folder / "sort.csv").write_text("\n".join(["Lot,Product,Wafer,X,Y,Hard Bin,Gain", *sort]))
    (folder / "final.csv").write_text("\n".join(["Lot,Product,Part ID,Hard Bin,Noise", *final]))
    with Workspace(folder / "workspace") as workspace:
        workspace.ingest(folder / "sort.csv", folder / "final.csv")
        yield workspace


def test_every_built_in_step_names_a_tool_and_its_arguments(lab):
    workflows = library(lab).workflows.values()
    for step in (step for workflow in workflows for step in workflow.steps):
        tool = find_tool(step.tool)
        assert {tool.argument_named(name) for name in step.arguments} <= tool.arguments.model_fields.keys()
    examples = [example.casefold() for workflow in workflows for example in workflow.examples]
    assert len(set(examples)) == len(examples)


def test_findings_reach_diagnosis_in_an_empty_workspace(lab):
    run = answering.ask(lab, FINDINGS)
    assert calls(run) == [(tool, {"findings": FINDINGS}) for tool in ("diagnose", "next_steps")]
    assert run.intent == "root_cause" and "delamination" in conclusion(run)


def test_a_next_step_is_planned_on_what_was_described_before(lab):
    first = answering.ask(lab, FINDINGS)
    tool, arguments = calls(answering.ask(lab, "Can I decapsulate it?", conversation=first.conversation))[0]
    assert tool == "next_steps" and arguments["findings"].startswith(FINDINGS)


@pytest.mark.parametrize("retrieval", [True, False])
def test_documents_are_read_unless_switched_off(ask, retrieval):
    run = ask("Have we seen gate oxide breakdown before?", retrieval=retrieval)
    assert [tool for tool, _ in calls(run)] == ["search_cases", "search_documents"][: 1 + retrieval]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("yield of A102 and A104", [("yield_summary", {"by": ["lot"], "lots": ["A102", "A104"]})]),
        ("How many dies are in bin 4 and bin 8?", [("bin_pareto", {"bin": 4}), ("bin_pareto", {"bin": 8})]),
        (
            "A102: yield, bin pareto and test time",
            [(tool, {"lots": ["A102"]}) for tool in ("yield_summary", "bin_pareto", "test_time")],
        ),
        (
            "If I move the VOH low limit to 2.5 V, how much yield do I lose?",
            [("limit_what_if", {"test": "VOH", "low": 2.5})],
        ),
        ("Is there a site problem in A102?", [("compare_groups", {"by": "site", "lots": ["A102"]})]),
        ("How many QFN jobs had corrosion?", [("count_jobs", {"packages": ["QFN"], "query": "corrosion"})]),
    ],
)
def test_a_question_becomes_these_calls(ask, question, expected):
    assert calls(ask(question)) == expected


def test_a_relative_change_starts_from_the_present_limit(ask):
    row = ask("What if we relax the VOH low limit by 10 % on A102?").evidence[0].finding.rows[0]
    assert (row["new_low"], row["new_high"]) == (pytest.approx(0.9 * row["old_low"]), None)


def test_a_new_limit_of_no_side_replaces_the_nearer_one(ask):
    row = ask("What if the VREF limit were 5 V on A102?").evidence[0].finding.rows[0]
    assert (row["new_low"], row["new_high"]) == (None, 5)


def test_a_bare_why_asks_for_the_cause(ask):
    first = ask("What is the yield of A102?")
    assert calls(ask("why?", conversation=first.conversation)) == [("explain_excursion", {"lots": ["A102"]})]


def test_a_follow_up_exports_the_last_table(ask, small_lab):
    first = ask("yield by wafer for A102")
    saved = ask("export that as csv", conversation=first.conversation).evidence[-1].finding.artifacts[0]
    with (small_lab[0].lab.root / saved.path).open(encoding="utf-8-sig") as file:
        assert [row["wafer"] for row in csv.DictReader(file)] == ["A102-W01", "A102-W02", "A102-W03"]


def test_a_return_runs_through_to_a_report(ask, small_lab):
    job = small_lab[1].customer_return.job
    run = ask(f"Return {job}: check its sort data, look for earlier cases and write the 8D")
    assert [tool for tool, _ in calls(run)] == ["trace_return", "similar_jobs", "diagnose", "draft_report"]


@pytest.mark.parametrize(
    "question",
    [
        "yield by customer",
        "yield of the good lots",
        "yield of the corner lots",
        "worst wafer of each lot",
        "yield of A102 with site 3 left out",
        "yield of A102 after burn-in",
        "yield of A102 on the left half",
        "yield of lots with more than 5 wafers",
        "Which tests failed on part 5 of A102?",
    ],
)
def test_a_figure_is_not_given_as_if_a_dropped_condition_held(ask, question):
    run = ask(question)
    assert run.status == "cannot_answer" and "cannot apply" in conclusion(run)


@pytest.mark.parametrize(
    "question",
    ["mean IDDQ of the passing dies in A102", "mean IDDQ in bin 4", "99th percentile of IDDQ in A102"],
)
def test_a_statistic_is_not_given_in_place_of_another(ask, question):
    run = ask(question)
    assert run.status == "cannot_answer" and "test_stats" in dict(calls(run))


def test_an_analysis_that_is_named_is_not_dropped(ask):
    tools = dict(calls(ask("latest lot: yield, top bin, test time")))
    assert tools.keys() == {"yield_summary", "bin_pareto", "test_time"}


def test_what_follows_a_choice_of_lot_is_about_that_lot(ask, small_lab):
    best = max(small_lab[1].lots.values(), key=lambda lot: lot.counts.yield_pct).lot
    assert calls(ask("take the highest-yield lot and report mean FMAX"))[-1][1]["lots"] == [best]


def test_a_part_that_is_not_answered_is_said_first(ask):
    run = ask("Give the yield of A102, then show the histogram of VREF_X")
    assert (
        run.status == "cannot_answer" and "VREF_X" in conclusion(run) and "yield_summary" in dict(calls(run))
    )


def test_dates_after_a_comma_are_no_second_request(ask):
    ((tool, arguments),) = calls(ask("SYN100 yield, January 2020 through June 2030"))
    assert (tool, str(arguments["until"])) == ("yield_summary", "2030-06-30")


def test_that_bin_is_the_one_just_found(ask):
    run = ask("What is the top bin of A102, and how does that bin trend?")
    assert dict(calls(run))["yield_trend"]["bin"] == run.evidence[0].finding.rows[0]["bin"]


def test_the_tests_are_named(two_products):
    assert "Tests: Gain and Noise" in conclusion(two_products.ask("What tests are loaded?"))


def test_the_statistic_asked_for_is_in_the_conclusion(two_products):
    assert "median is 2.5" in conclusion(two_products.ask("What is the median gain?"))


@pytest.mark.parametrize(("bound", "dies"), [("above 2", 2), ("< 2", 1), ("between 1.5 and 9", 2)])
def test_readings_beyond_a_value_are_counted(two_products, bound, dies):
    row = two_products.ask(f"How many dies have a gain {bound}?").evidence[0].finding.rows[0]
    assert (row["dies"], row["measured"]) == (dies, 4)


def test_the_spread_of_wafer_yields(ask, small_lab):
    yields = [counts.yield_pct for counts in small_lab[1].lots["A102"].wafers.values()]
    assert f"median {percent(sorted(yields)[1])}" in conclusion(
        ask("What is the median wafer yield of A102?")
    )


def test_unrelated_lots_make_one_ranking(two_products):
    answer = conclusion(two_products.ask("Which lot has the lowest yield?"))
    assert "F1" in answer and percent(25) in answer


def test_an_embedder_that_cannot_be_loaded_leaves_a_notice(tmp_path, monkeypatch):
    monkeypatch.setenv("FABSLEUTH_SEARCH__EMBEDDER", str(tmp_path))
    with Workspace(tmp_path / "workspace") as workspace:
        run = workspace.ask("What is electromigration?")
    assert run.status == "answered" and "by their words alone" in run.notices[0]


def test_old_and_damaged_routers_do_not_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(libraries.platformdirs, "user_cache_path", lambda _name: tmp_path)
    for number in range(20):
        (tmp_path / f"router-{number}.npz").touch()
        os.utime(tmp_path / f"router-{number}.npz", (number, number))
    files = (BUILT_IN / "yield.toml", BUILT_IN / "bins.toml")
    for _ in range(2):
        assert Library(files, None).rank("bin pareto of <lot>")[0][0].name == "bins"
        kept = sorted(tmp_path.glob("router-*.npz"), key=os.path.getmtime)
        assert len(kept) == 7
        kept[-1].write_bytes(b"PK\x03\x04 cut short")
