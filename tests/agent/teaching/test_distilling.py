import json
import random
import subprocess
import sys

from fabsleuth.agent.teaching.lessons import Lesson, Lessons
from fabsleuth.agent.teaching.workflows import Workflows
from fabsleuth.agent.workflows.workflow import Workflow, WorkflowStep
from tests.standin import ModelServer, Status

VERBS = ["Calculate", "Compute", "Compare", "Flag", "Identify", "Plot", "Chart", "Export", "Fetch", "Email"]
OBJECTS = [
    "yield",
    "bin losses",
    "test drift",
    "outlier dies",
    "wafer maps",
    "void share",
    "Cpk",
    "retest rate",
]
TAILS = ["for lot A{}", "by wafer", "for test IDD{} by week", "above a threshold of {}", "across testers"]


def store(lab, team, *steps):
    steps = [WorkflowStep(task=step) if isinstance(step, str) else step for step in steps]
    workflow = Workflow(name="w", examples=[], steps=steps)
    Lessons(lab).save(Lesson(question="?", team=team, workflow=workflow))


def generate(lab, number, seed, objects):
    pick = random.Random(seed)
    for _ in range(number):
        tasks = [
            f"{pick.choice(VERBS)} the {pick.choice(objects)} {pick.choice(TAILS).format(pick.randrange(99))}"
            for _ in range(4)
        ]
        store(lab, pick.choice(["Yield", "Quality", "FA"]), *tasks)


def test_more_workflows_change_no_signature_and_the_stubs_are_sound(lab, tmp_path):
    generate(lab, 80, 1, OBJECTS)
    store(lab, 'Q"""\\', 'Plot class """ \\N import os', "Calculate 良率", "Export rows")
    first = Workflows(lab).distill()
    mine = first.folder / "lab_tools" / f"{first.functions[0].name}.py"
    mine.write_text(
        filled := mine.read_text().replace("raise NotImplementedError", 'return Finding(summary="")')
    )
    generate(lab, 40, 2, [*OBJECTS, "chamber effect"])
    second = Workflows(lab).distill()

    assert {one.signature for one in first.functions} < {one.signature for one in second.functions}
    assert (second.steps, second.steps_added) == (483, 160)
    assert second.functions_added == len(second.functions) - len(first.functions)
    # Only the new object needs functions: one for each of the six overall actions that is not Data.
    assert second.functions_added <= 6 and second.functions_per_step < first.functions_per_step
    assert mine.read_text() == filled and Workflows(lab).distill().functions_added == 0

    names = ", ".join(one.name for one in second.functions)
    program = f"from lab_tools import {names}; from fabsleuth.core.tool import all_tools as a\n"
    program += "for t in list(a().values()): t.arguments.model_json_schema()"
    subprocess.run([sys.executable, "-W", "error", "-c", program], cwd=first.folder, check=True)
    # Following the imports would check the whole product again, which takes half a minute.
    shallow = ["--follow-imports=skip", "--allow-untyped-decorators"]
    checker = [sys.executable, "-m", "mypy", "--strict", *shallow, "lab_tools"]
    checked = subprocess.run(checker, cwd=first.folder, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_functions_are_ranked_traced_and_marked(lab):
    served = WorkflowStep(task="Rank the losses for lot A1", tool="bin_pareto")
    store(lab, "Yield", "Fetch the datalogs", "Compute the escape rate by wafer", served)
    store(lab, "FA", "Calculate escape rates for lot A2")
    api = Workflows(lab).distill()
    wanted, other = api.functions
    assert wanted.signature == (
        "calculate_escape_rate(lab: Lab, "
        "lots: list[str] | None = None, wafers: list[str] | None = None) -> Finding"
    )
    assert [(use.workflow, use.step) for use in wanted.uses] == [("1", 2), ("2", 1)]
    assert (wanted.teams, wanted.served_by, other.served_by) == (["FA", "Yield"], None, "bin_pareto")
    for file in ("README.md", "lab_tools/calculate_escape_rate.py"):
        assert "Workflow 2, step 1 (FA): Calculate escape rates" in (api.folder / file).read_text("utf-8")


def test_a_model_works_in_batches_and_cannot_change_a_function(lab):
    def reply(body):
        size = body["response_format"]["json_schema"]["schema"]["properties"]["steps"]["maxItems"]
        if "overall action" in body["messages"][0]["content"]:
            reading = {"overall_action": "plot", "action": "chart", "object": "yield", "attributes": []}
            return {"steps": [reading | {"kind": "Output"}] * size}
        parameters = [{"name": "class", "type": "int"}, {"name": f"p{len(server.requests)}", "type": "str"}]
        return {"steps": [{"name": "Plot Yield()", "purpose": "Plot it.", "parameters": parameters}] * size}

    with ModelServer(reply) as server:
        lab.settings = lab.settings.override(**server.settings, roles={"default": {"window": 4096}})
        store(lab, "", *(f"Chart yield {n}" for n in range(20)))
        (function,) = Workflows(lab).distill().functions
        assert len(server.requests) == 6 and "Existing: plot_yield(" in json.dumps(server.requests[-1])
        store(lab, "", "Draw the yield")
        (again,) = Workflows(lab).distill().functions
        assert again.signature == function.signature and len(again.uses) == 21
        assert function.signature.startswith("plot_yield(lab: Lab, the_class: int | None = None, p4: str")

        server.script = [Status(401)]
        store(lab, "", "Email the owner")
        assert Workflows(lab).distill().functions_added == 1 and "by clustering" in lab.notices[0]
