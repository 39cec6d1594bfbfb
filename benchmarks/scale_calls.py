"""What `scale.py` times: every tool in the registry, every command, some questions, pages and changes."""

import json
import shutil
from typing import NamedTuple

import scale_labs
import scale_records
import typer.main
from scale_labs import FILES, HOME

from fabsleuth.cli.app import app

LOT, TEST, JOB, IMAGE = "A106", "TPD", "FA-000123", "part-7.png"
FINDINGS = "Leakage after temperature cycling. SAM shows delamination at the die pad."
NEW = HOME / "new"


class Call(NamedTuple):
    """`method` is one of `Workspace`, "page" or "command". The work of a `whole` call grows with the lab."""

    label: str
    method: str
    words: tuple = ()
    arguments: dict = {}
    whole: bool = False
    repeatable: bool = True


# Values for the arguments of these names, where a tool requires them or they narrow it to one thing.
_REQUIRED = {
    "test": TEST,
    "query": "die crack after reflow",
    "expression": "1 + 1",
    "method": "decapsulation",
}
_NARROWING = {"job": scale_records.RETURN, "image": IMAGE, "findings": FINDINGS}
_OWN = {
    "add_sample": {"job": JOB, "sample": "S1"},
    "compare_groups": {"by": "site"},
    "count_readings": {"above": 0},
    "limit_what_if": {"widen_pct": 10},
    "describe_mechanism": {"query": "ESD"},
    "die_readings": {"wafers": ["1"], "x": 17, "y": 17},
    "failure_modes": {"query": "QFN"},
    "get_job": {"job": JOB},
    "open_job": {"summary": "Lifted bond after reflow"},
    "record_finding": {"job": JOB, "method": "X-ray", "finding": "No voids"},
    "similar_wafers": {"wafers": ["1"]},
    "sql": {"query": f"SELECT wafer, avg(passed::int) FROM parts WHERE lot = '{LOT}' GROUP BY 1"},
    "test_correlation": {"test": TEST},
    "wafer_map": {"wafers": ["1"]},
}
# Precedents are looked for among all jobs, and a wafer's or a return's signature in all lots.
_WHOLE = {"search_cases", "similar_jobs", "count_jobs", "loaded_data", "known_defects", "void_trend"}
_WHOLE |= {"diagnose", "next_steps", "abductive_reasoning", "practical_reasoning", "sign_off"}
_WHOLE |= {"similar_wafers", "lots_at_risk", "trace_return", "draft_report"}
_VARIANTS = [
    ("search_cases", "a package", {"query": "die crack after reflow", "packages": ["QFN-48"]}, True),
    ("search_cases", "one lot", {"query": "leakage", "lots": ["L00024"]}, False),
    ("compare_groups", "one lot against the rest", {"lots": [LOT]}, False),
    ("draft_report", "one lot", {"lots": [LOT]}, False),
    ("count_jobs", "by words", {"query": "delamination", "by": "year"}, True),
    ("get_job", "an unknown job", {"job": "FA-00x123"}, False),
    ("void_trend", "one lot", {"lots": ["X003"]}, False),
    ("inspect_image", "all, inspected before", {}, True),
    ("test_stats", "one test, all lots", {"test": TEST}, True),
    ("sql", "all results", {"query": "SELECT test_id, avg(value) FROM results GROUP BY 1"}, True),
]
_QUESTIONS = [
    (f"What is the yield of lot {LOT}?", False),
    (f"What is the Cpk of {TEST} in lot {LOT}?", False),
    (f"Why is lot {LOT} low?", False),
    ("What is the yield of lot Z999?", False),
    (f"What did job {JOB} find?", False),
    (f"Does {IMAGE} pass?", False),
    ("Have we seen lifted ball bonds before?", True),
    ("Which lot has the lowest yield?", True),
]
_PAGES = ["/", "/yield", f"/lot?lot={LOT}", f"/jobs/{JOB}", "/jobs", "/inspections", "/review", "/data"]
_WHOLE_COMMANDS = {"doctor", "memory", "review list", "sources list"}
_NOT_TIMED = {
    "they run until stopped, and are timed as REST and MCP": ["serve", "mcp"],
    "they copy or move a whole lab, or build one": ["backup", "restore", "move", "demo"],
    "they change accounts, and read none of the lab's data": [
        f"users {name}" for name in ("add", "token", "revoke", "remove")
    ],
    "it is timed through Python": ["sources remove"],
    "they need a model, or something that a person made or left waiting": [
        *(f"prompts {name}" for name in ("add", "diff", "activate", "rollback")),
        *(f"workflows {name}" for name in ("edit", "confirm", "reject", "import", "bootstrap", "distill")),
        *(f"workflows {name}" for name in ("show", "draft", "run", "export", "compare")),
        *("runs cancel", "review resolve"),
    ],
}


def tool_calls(workspace, left_out):
    """A call of each tool on one thing and, where it takes test data's scope, another on all lots."""
    mask = workspace.tool("segment_image", image=IMAGE).rows[0]["mask"]
    for tool in workspace.tools():
        fields = tool.arguments.model_fields
        required = [name for name, field in fields.items() if field.is_required()]
        arguments = {name: value for name, value in _NARROWING.items() if name in fields}
        arguments.pop("job" if "findings" in fields or tool.name == "open_job" else "", None)
        arguments |= {name: value for name, value in (_REQUIRED | {"mask": mask}).items() if name in required}
        arguments |= {"query": _REQUIRED["query"]} if tool.name == "search_cases" else {}
        arguments |= _OWN.get(tool.name, {})
        if tool.missing(workspace.lab):
            left_out[tool.name] = "they need a connector or a model"
        elif any(name not in arguments for name in required):
            left_out[tool.name] = "their arguments are missing from scale_calls.py"
        elif ("testers" in fields and "job" not in fields) or tool.name == "lot_history":
            one = arguments | {"lots": ["A102" if tool.name == "sort_vs_final" else LOT]}
            yield Call(f"{tool.name}, one lot", "tool", (tool.name,), one, tool.name in _WHOLE)
            if "wafers" not in arguments:
                yield Call(f"{tool.name}, all lots", "tool", (tool.name,), arguments, whole=True)
        else:
            yield Call(tool.name, "tool", (tool.name,), arguments, tool.name in _WHOLE)
    for name, variant, arguments, whole in _VARIANTS:
        yield Call(f"{name}, {variant}", "tool", (name,), arguments, whole)


def question_calls():
    return [Call(f'ask "{question}"', "ask", (question,), whole=whole) for question, whole in _QUESTIONS]


def page_calls():
    return [Call(f"page {path}", "page", (path,)) for path in _PAGES]


def command_calls(workspace, left_out):
    question = _QUESTIONS[0][0]
    run = workspace.ask(question).id
    (cases := HOME / "cases.jsonl").write_text(json.dumps({"question": question, "expect": [LOT]}), "utf-8")
    plain = ["tool", "doctor", "usage", "memory", "runs resume"]
    plain += [f"{group} list" for group in ("prompts", "sources", "users", "workflows", "runs", "review")]
    known = {name: [] for name in plain} | {
        "ask": [question],
        "eval": [cases, "--out", NEW / "scores"],
        "ingest": [FILES / "datalogs"],
        "inspect": [IMAGE],
        "prompts show": ["react"],
        "report": ["--lot", LOT, "--out", NEW, "--force"],
        "review show": [1],
        "runs replay": [run],
        "runs show": [run],
        "sql": [_OWN["sql"]["query"]],
        "watch": [FILES / "jobs" / "0", "--once", "--settle", 0],
        "worker": ["--once"],
    }
    reasons = {name: reason for reason, names in _NOT_TIMED.items() for name in names}

    def leaves(group, *path):
        for name, command in group.commands.items():
            yield from (
                leaves(command, *path, name) if hasattr(command, "commands") else [" ".join([*path, name])]
            )

    for name in leaves(typer.main.get_command(app)):
        if name in known:
            words = (*name.split(), *map(str, known[name]))
            yield Call(f"fabsleuth {name}", "command", words, whole=name in _WHOLE_COMMANDS)
        else:
            left_out[name] = reasons.get(name, "their arguments are missing from scale_calls.py")


def change_calls(lab):
    """Loading again what is loaded, and adding one thing, asking about it and removing it."""
    shutil.rmtree(NEW, ignore_errors=True)
    scale_labs.copier().write(NEW, scale_labs.COPIES["large"])
    datalog = min(NEW.glob("*sort*.stdf"))
    (export := NEW / "one-job.csv").write_text("Job ID,Package,Summary\nNEW-1,QFN-48,Tin whiskers\n", "utf-8")
    (report := NEW / "one-report.md").write_text("Job NEW-1 found tin whiskers between two leads.", "utf-8")
    scale_records.write_images(NEW / "images", scale_labs.COPIES["large"])
    image = min((NEW / "images").rglob("*.png"))

    def once(label, method, *words, whole=False):
        return Call(label, method, tuple(map(str, words)), whole=whole, repeatable=False)

    yield once("ingest 207 unchanged test files", "ingest", FILES / "datalogs")
    for kind in ("jobs", "images"):
        folders = [FILES / kind / str(copy) for copy in range(scale_labs.COPIES[lab])]
        yield once(f"ingest all {kind}, unchanged", "ingest", *folders, whole=True)
    for name, path in {"datalog": datalog, "job": export, "report": report, "image": image}.items():
        yield once(f"ingest one new {name}", "ingest", path)
        yield once(f"ask a yield after a new {name}", "ask", _QUESTIONS[0][0])
        if path in (export, report):
            yield once(f"ask for precedents after a new {name}", "ask", _QUESTIONS[-2][0], whole=True)
        yield once(f"remove one {name}", "remove_sources", path)
