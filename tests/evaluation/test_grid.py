import json
import re

import pytest

from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.evaluation.cases import Case
from fabsleuth.evaluation.experiment import evaluate
from fabsleuth.evaluation.grid import variants
from fabsleuth.evaluation.rated import add_low_rated
from fabsleuth.evaluation.runner import asking, run_cases
from fabsleuth.models.prompts import built_in
from fabsleuth.store.ratings import Opinion
from tests.standin import Call, ModelServer, Status

SHOW = {"question": "Show job FA-102", "expect": ["cracked die"]}
SEEN = {"question": "Have we seen a lifted ball bond after bake before?", "expect": ["FA-101"]}
FINDINGS = {"findings": "Lifted ball bond after bake"}


def sent_by_arm(small, plan, folder, planner, reply="Done."):
    """What each arm of the grid sent to the model, as one text."""
    sent = {}
    with ModelServer(reply) as server:

        def progress(arm, done, total):
            if done == total:
                bodies = [
                    {key: body.get(key) for key in ("model", "messages", "tools")} for body in server.requests
                ]
                sent[arm.partition("=")[2]] = json.dumps(bodies)
                server.requests.clear()

        evaluate(small.using(**server.settings, agent={"planner": planner}), plan, folder, progress)
    return sent


@pytest.mark.parametrize(
    ("axis", "planner", "sign"),
    [
        ("model=openai:one,openai:two", "react", '"model": "one"'),
        ("planner=replan,react", "react", "replan"),
        ("opening", "react", "FA-101"),
        ("few_shot", "replan", "replan_examples"),
        ("intent", "react", "intent_similar_jobs"),
        ("retrieval_tool", "react", '"name": "search_documents"'),
        ("retrieval_opening", "react", "plating bath"),
        ("thought", "workflow", "workflow_thought"),
    ],
)
def test_each_axis_changes_what_is_sent(small, plan_of, tmp_path, axis, planner, sign):
    if sign in built_in():
        sign = json.dumps(built_in()[sign]["v1"].read_text("utf-8")[:40])[1:-1]
    first, second = sent_by_arm(small, plan_of(SEEN, vary=[axis]), tmp_path / "out", planner).values()
    assert sign in first
    assert sign not in second


@pytest.mark.parametrize("kind", ["abductive", "practical"])
def test_reasoning_is_off_simple_or_explanatory(small, plan_of, tmp_path, kind):
    def reply(body):
        is_first = body.get("tools") and len(body["messages"]) == 2
        return Call(f"{kind}_reasoning", FINDINGS) if is_first else "Done."

    done = {}
    with ModelServer(reply) as server:
        plan = plan_of(SEEN, vary=[kind])
        for row in evaluate(small.using(**server.settings), plan, tmp_path / "out").cases:
            done[row.arm] = [name for name in row.prompts if name.startswith(kind)]
    assert done == {f"{kind}=off": []} | {f"{kind}={v}": [f"{kind}_{v}"] for v in ("simple", "explanatory")}


def test_memory_is_earlier_turns_and_taught_workflows(small, plan_of, tmp_path):
    (small.lab.root / "workflows").mkdir()
    (small.lab.root / "workflows" / "packet.toml").write_text(
        'intent = "similar_jobs"\ntaught = true\nexamples = ["prepare the monday packet"]\n'
        '[[steps]]\ntool = "get_job"\narguments = { job = "FA-102" }\n'
    )
    follow_up = {"after": [SHOW["question"]], "question": "What was its root cause?", "tools": ["get_job"]}
    plan = plan_of(follow_up, SHOW | {"question": "prepare the monday packet"}, vary=["memory"])
    rows = evaluate(small, plan, tmp_path / "out").cases
    assert ['get_job(job="FA-102")' in " ".join(row.steps) for row in rows] == [True, True, False, False]
    assert (small.lab.root / "workflows" / "packet.toml").exists()


def test_what_gives_the_answer_away_is_hidden_from_that_case_alone(small, plan_of, tmp_path):
    (tmp_path / "faq.md").write_text(f"{SEEN['question']} Yes,  in the Zanzibar affair.")
    small.ingest(tmp_path / "faq.md")
    leak = SEEN | {"expect": ["Zanzibar"]}
    cases = [leak, leak | {"gold": "Yes, in the Zanzibar affair."}, SEEN | {"hide": "fa-101"}, SEEN]
    cases += [SEEN | {"expect": ["plating bath"], "hide": hide} for hide in (["NOTE.md"], [])]
    rows = evaluate(small, plan_of(*cases), tmp_path / "out").cases
    assert [row.passed for row in rows] == [True, False, False, True, False, True]
    assert len(small.sources()) == 3
    assert small.tool("search_cases", query="lifted ball bond").rows[0]["id"] == "FA-101"
    with pytest.raises(InputError, match=r"Nearest: note\.md"):
        evaluate(small, plan_of(SEEN | {"hide": ["notes.md"]}), tmp_path / "other")


def test_the_lab_is_left_as_it_was(either_database, small, plan_of, tmp_path):
    assert small.lab.root == either_database
    small = small.using(search={"index_folder": str(tmp_path / "index")})
    small.tool("search_cases", query="bond")

    def files():
        found = (path for top in (small.lab.root, tmp_path / "index") for path in top.rglob("*"))
        return {
            path: path.read_bytes()
            for path in found
            if path.is_file() and not re.search(r"fabsleuth\.db|\.log$", path.name)
        }

    small.lab.root.joinpath(".files.lock").touch()
    before = files()
    writing = {"question": "Open a job for a QFN that fails open after reflow", "tools": ["open_job"]}
    done = evaluate(small, plan_of(writing, SEEN | {"hide": ["note.md"]}), tmp_path / "out")
    assert [row.passed for row in done.cases] == [True, True]
    assert (small.runs.recent(), small.reviews.tickets(), files()) == ([], [], before)
    assert not (tmp_path / "out" / ".scratch").exists()


def test_a_model_that_is_down_spoils_the_run_although_the_tools_answer(small, plan_of, tmp_path):
    plan = plan_of(SHOW)
    with ModelServer(Status(503)) as server:
        spoilt = evaluate(small.using(**server.settings), plan, tmp_path / "out")
    assert (spoilt.unfinished, spoilt.arms[0].cases) == (1, 0)
    assert "--out" in spoilt.shortfalls(None, None)[0]
    with ModelServer("Done.") as server:
        mended = evaluate(small.using(**server.settings), plan, tmp_path / "out")
        assert (mended.unfinished, mended.arms[0].right, mended.shortfalls(100, 0)) == (0, 1, [])
        with pytest.raises(UsageError, match="differ in their settings"):
            evaluate(small.using(**server.settings, agent={"intent": False}), plan, tmp_path / "out")


def test_a_search_without_its_job_index_is_spoilt(small, plan_of, tmp_path):
    with ModelServer() as closed:
        index = {"url": closed.url, "index": "jobs", "timeout": 0.1}
    (row,) = evaluate(small.using(connectors={"job_index": index}), plan_of(SEEN), tmp_path / "out").cases
    assert (row.passed, "job index" in row.outage) == (False, True)


def test_a_crash_is_a_miss_and_the_rest_goes_on(small, monkeypatch):
    monkeypatch.setattr(small, "ask", lambda *arguments, **options: 1 / 0)
    rows = run_cases([Case(question="?", answerable=False), Case(**SHOW)], {"a": asking(small)})
    assert [(row.outcome, "ZeroDivisionError" in row.answer) for row in rows] == [("declined", True)] * 2


def test_a_grid_is_every_combination(lab):
    arms, notes = variants(lab.settings, ["memory", "Few-Shot= OFF"])
    assert [arm.name for arm in arms] == ["memory=on, few_shot=off", "memory=off, few_shot=off"]
    assert notes == ["few_shot changes nothing without a model and the planner replan."]
    for vary in (["memry"], ["intent=no"], ["model"], ["model=x"], ["memory"] * 2, ["prompt.react=lab9"]):
        with pytest.raises(UsageError):
            variants(lab.settings, vary)


def test_low_rated_runs_become_cases_once(small, tmp_path):
    first = small.ask(SHOW["question"])
    second = small.ask("What was found in that job?", conversation=first.conversation)
    small.ratings.add(first.id, Opinion(score=4))
    small.ratings.add(second.id, Opinion(score=1, comment="Wrong job"))
    file = tmp_path / "cases.jsonl"
    file.write_text(json.dumps(SEEN))
    assert [len(add_low_rated(small, file)) for _ in range(2)] == [1, 0]
    kept, added = map(json.loads, file.read_text().splitlines())
    assert (kept, added["after"], added["comment"]) == (SEEN, [SHOW["question"]], "Wrong job")
