import json

import pytest

from fabsleuth.cli.app import run as command
from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.core.wording import percent
from fabsleuth.knowledge.jobs import job_count
from fabsleuth.workspace import Workspace
from tests.standin import ModelServer

QUESTION = "Prepare the release packet for lot A102"
THOUGHT = {"thought": "Give the yield and count the rejects."}
REJECTS = "SELECT count(*) AS rejects FROM parts WHERE lot = 'A102' AND is_final AND NOT passed"


def step(task, tool=None, **arguments):
    return {"task": task, "description": "", "call": tool and {"tool": tool, "arguments": arguments}}


YIELD = step("Get the yield", "yield_summary", lots=["A102"])
COUNT = step("Count the rejects", "query_data", question="How many dies of A102 failed in the end?")
SIGN = step("Sign the certificate")


def model(*workflows, query=REJECTS, answer=""):
    """Answers by what the request asks for, whatever the order."""
    waiting = list(workflows)

    def reply(body):
        asked = body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
        if "steps" in asked:
            return {"steps": waiting.pop(0) if len(waiting) > 1 else waiting[0]}
        return THOUGHT if "thought" in asked else {"query": query} if "query" in asked else answer

    return ModelServer(reply)


def prompts(server, kind):
    return [
        json.dumps(body["messages"])
        for body in server.requests
        if f'"{kind}"' in json.dumps(body.get("response_format"))
    ]


def rejects(workspace, lot):
    return workspace.sql(REJECTS.replace("A102", lot))[0]["rejects"]


def test_a_workflow_confirmed_for_one_lot_answers_another_with_no_model(school, with_model, small_lab):
    with model([YIELD, COUNT]) as server:
        first = with_model(server, teaching={"team": "Quality"}).ask(QUESTION, planner="workflow")
    assert (
        f"rejects = {rejects(school, 'A102')}" in first.answer and "A model wrote the query" in first.answer
    )
    (draft,) = school.workflows.all()
    assert (draft.question, draft.team, draft.workflow.thought) == (QUESTION, "Quality", THOUGHT["thought"])
    assert "sql" not in [item.tool for item in school.ask("I need the release package of a105").evidence]

    confirmed = school.workflows.confirm(draft.ref)
    assert confirmed.ref == "release_packet" and "lot IN ($lots)" in confirmed.toml
    run = school.ask("I need the release package of a105")
    conclusion = run.answer.partition("\n\n")[0]
    assert (run.status, run.usage.model_calls) == ("answered", 0) and "A102" not in run.model_dump_json()
    assert percent(small_lab[1].lots["A105"].counts.yield_pct) in conclusion
    assert f"rejects = {rejects(school, 'A105')}" in conclusion
    assert [item.tool for item in school.ask("What is the yield of lot A105?").evidence] == ["yield_summary"]
    for question in ("release packet for lot Z999", "Prepare the release packet"):
        refused = school.ask(question)
        assert (refused.status, refused.evidence) == ("cannot_answer", [])

    with model([SIGN]) as server:
        with_model(server).ask("release packet for lot A104", planner="workflow")
    assert not prompts(server, "steps")


def test_gaps_are_shown_and_stay_out_of_the_playbook(school, with_model):
    with model([YIELD, COUNT, SIGN], query="DELETE FROM parts") as server:
        run = with_model(server).ask(QUESTION, planner="workflow")
    assert "No tool covers: Count the rejects; Sign the certificate." in run.answer
    assert not school.workflows.confirm(1).in_playbook
    assert "No tool covers" not in school.ask(QUESTION).answer
    by_name = school.workflows.run("release_packet", "lot A104")
    assert by_name.evidence[0].arguments == {"lots": ["A104"]} and "Sign the certificate" in by_name.answer


@pytest.mark.parametrize(("thoughts", "setting", "calls"), [("aa", 9, 2), ("abc", 3, 3), ("a", 0, 0)])
def test_thinking_stops_when_it_settles_or_at_its_cap(with_model, thoughts, setting, calls):
    texts = {
        "a": "Search past jobs for cracks",
        "b": "Measure voids in the X-ray",
        "c": "Trend the test drift",
    }
    with ModelServer(*({"thought": texts[key]} for key in thoughts[:calls]), {"steps": [YIELD]}) as server:
        (draft,) = with_model(server, teaching={"thoughts": setting}).workflows.draft(QUESTION)
    assert len(server.requests) == calls + 1
    assert draft.workflow.thought == (texts[thoughts[-1]] if calls else "")


def test_variants_differ_and_drafting_runs_nothing(school, with_model):
    with model([YIELD], [YIELD], [YIELD, SIGN]) as server:
        drafts = with_model(server).workflows.draft(QUESTION, variants=3, team="Yield")
    assert [len(draft.workflow.steps) for draft in drafts] == [1, 2]
    assert "another approach than: Get the yield" in prompts(server, "steps")[1]
    assert {draft.team for draft in drafts} == {"Yield"}
    assert QUESTION not in [run.question for run in school.runs.recent(5)]


def test_a_small_model_gets_short_bounded_requests(with_model):
    with model([YIELD, COUNT]) as server:
        with_model(server, roles={"default": {"window": 4096}}).ask(QUESTION, planner="workflow")
    assert len(server.requests) <= 5
    assert max(len(json.dumps(body["messages"])) for body in server.requests) < 3000

    def unbounded(node):
        if isinstance(node, dict):
            loose_text = node.get("type") == "string" and not node.keys() & {"enum", "maxLength"}
            loose_list = node.get("type") == "array" and "maxItems" not in node
            return loose_text or loose_list or any(map(unbounded, node.values()))
        return isinstance(node, list) and any(map(unbounded, node))

    assert not unbounded([body.get("response_format") for body in server.requests])


def test_a_step_cannot_smuggle_in_a_query_or_a_figure(with_model):
    forged = step("Count", "sql", query="SELECT 12.3 AS yield_pct FROM parts")
    with model([forged], answer="It yields 12.3 % [E1].") as server:
        run = with_model(server).ask(QUESTION, planner="workflow")
    assert "12.3" not in run.answer and "sql" not in [item.tool for item in run.evidence]


def test_bootstrap_grows_examples_one_at_a_time(school, with_model):
    (school.lab.root / "scope.md").write_text("We test pressure sensors at 150 °C.", "utf-16")
    questions = [QUESTION, "Top bins of A103?", "top bins of a103?", "Yield and maps of A104"]
    with ModelServer(*({"questions": [question]} for question in questions)) as server:
        proposed = with_model(server).workflows.propose(1)
    assert [lesson.level for lesson in proposed] == ["simple", "moderate", "multi-goal"]
    assert "pressure sensors" in prompts(server, "questions")[0]
    school.workflows.reject(proposed[1].ref)
    with model([step("Weigh the packet", "yield_summary")]) as server:
        accepted = [with_model(server).workflows.accept(lesson.ref) for lesson in proposed[::2]]
    first, second = prompts(server, "steps")
    assert "Weigh the packet" not in first and "Weigh the packet" in second
    assert school.workflows.all() == accepted[::-1] and not any(lesson.in_playbook for lesson in accepted)


def test_export_edit_and_import_keep_the_workflow(school, with_model, tmp_path, capsys):
    with model([YIELD, COUNT]) as server:
        (draft,) = with_model(server).workflows.draft(QUESTION)
    file, here = tmp_path / "My Packet.toml", ["-w", str(school.lab.root)]
    assert command(["workflows", "export", draft.ref, str(file), *here]) == 0
    file.write_text(file.read_text().replace("AND NOT passed", "AND passed"), "utf-8-sig", newline="\r\n")
    assert command(["workflows", "edit", draft.ref, str(file), *here]) == 0
    assert command(["workflows", "confirm", draft.ref, "--name", "packet", *here]) == 0
    capsys.readouterr()
    assert command(["workflows", "run", "packet", "lot A104", "--json", *here]) == 0
    assert json.loads(capsys.readouterr().out)["evidence"][1]["arguments"]["query"].endswith(
        "lot IN ('A104') AND is_final AND passed"
    )
    with Workspace(tmp_path / "other") as other:
        exported = school.workflows.get("packet")
        assert other.workflows.add(exported.toml, "ignored").workflow == exported.workflow
        with pytest.raises(UsageError, match="already a workflow packet"):
            other.workflows.add(exported.toml, "ignored")
    school.workflows.reject("packet")
    assert "sql" not in [item.tool for item in school.ask(QUESTION).evidence]


def text_of(tool, arguments, name="mine"):
    return f'name = "{name}"\nexamples = ["{QUESTION}"]\n[[steps]]\ntool = "{tool}"\narguments = {arguments}'


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (text_of("yield_sumary", "{}"), "Step 1: There is no tool yield_sumary"),
        (text_of("yield_summary", "{top = 'many'}"), "Step 1: yield_summary: top"),
        (text_of("bin_pareto", "{lots = '$1.lot'}"), "earlier step"),
        (text_of("sql", '{query = "SELECT 95.5 AS y FROM parts"}'), "constant 95.5"),
        (text_of("sql", "{query = \"SELECT x FROM parts WHERE lot LIKE 'A102%'\"}"), "holds A102"),
        (text_of("yield_summary", "{}", "../../escape"), "cannot name a workflow"),
        (text_of("yield_summary", "{}", "yield"), "already a workflow"),
        ("steps = [", "not valid TOML"),
        ("examples = []", "has an example"),
    ],
)
def test_an_unsound_workflow_is_refused_with_the_reason(school, text, problem):
    with pytest.raises((UsageError, InputError), match=problem):
        school.workflows.add(text, "mine")
    assert school.workflows.all() == []


def test_a_taught_write_still_waits_for_a_person(school):
    jobs = job_count(school.lab)
    school.workflows.add(text_of("open_job", "{summary = 'Audit sample'}"), "mine")
    run = school.ask("release packet for lot A104")
    assert (run.status, job_count(school.lab)) == ("needs_review", jobs)
    school.resolve(run.ticket, "approve")
    assert job_count(school.lab) == jobs + 1


def test_a_resumed_run_carries_out_the_same_draft(school, with_model):
    with model([step("Record it", "open_job", summary="Audit sample")]) as server:
        viewed = with_model(server)
        (resumed,) = viewed.resolve(viewed.ask(QUESTION, planner="workflow").ticket, "approve")
    assert resumed.evidence[-1].tool == "open_job"
    assert len(prompts(server, "steps")) == len(school.workflows.all()) == 1


def test_a_file_written_by_hand_is_edited_in_place(school):
    folder = school.lab.root / "workflows"
    folder.mkdir()
    (folder / "By Hand.toml").write_text("taught = true\n" + text_of("yield_summary", "{}"))
    school.workflows.edit("mine", text_of("bin_pareto", "{}"))
    assert [file.name for file in folder.iterdir()] == ["By Hand.toml"]
    assert [item.tool for item in school.ask(QUESTION).evidence] == ["bin_pareto"]
    school.workflows.reject("mine")
    assert list(folder.iterdir()) == [] and "bin_pareto" in school.workflows.all("rejected")[0].toml
