"""The distilled API: its functions, the demand for each, and the files that describe them."""

import json
import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, computed_field

from fabsleuth.agent.answer import escape
from fabsleuth.agent.teaching.lessons import Lessons
from fabsleuth.agent.teaching.likeness import step_text
from fabsleuth.core.wording import count, listing
from fabsleuth.lab import Lab
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.tables.workflows import api_functions, api_steps, distillations

Kind = Literal["Analysis", "Output", "Data"]
Type = Literal["str", "int", "float", "bool", "date", "list[str]", "list[int]"]
MOST_TRACED = 20
_IN_A_STUB = {"lab", "tool", "date", "str", "int", "float", "bool", "list"}


class Parameter(BaseModel):
    name: str
    type: Type


class Specification(BaseModel):
    """Once stored it never changes. `like` is the text that later steps are compared with."""

    name: str
    kind: Kind
    action: str
    purpose: str
    parameters: list[Parameter]
    like: str
    near_tool: str | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def signature(self) -> str:
        parameters = "".join(f", {p.name}: {p.type} | None = None" for p in self.parameters)
        return f"{self.name}(lab: Lab{parameters}) -> Finding"


class Use(BaseModel):
    """A step of a stored workflow."""

    workflow: str
    step: int
    text: str
    team: str
    tool: str | None
    arguments: list[str]


class Function(Specification):
    """`served_by` is the tool that most of its steps call, or else one whose description is close."""

    uses: list[Use]
    teams: list[str]
    served_by: str | None


class Api(BaseModel):
    """The functions, the most wanted first, and what the last distillation added."""

    functions: list[Function]
    folder: Path
    steps: int = 0
    steps_added: int = 0
    functions_added: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def functions_per_step(self) -> float:
        return round(self.functions_added / self.steps_added, 3) if self.steps_added else 0.0

    @property
    def growth(self) -> str:
        return (
            f"{count(len(self.functions), 'function')} for {count(self.steps, 'step')}. The last run added "
            f"{count(self.functions_added, 'function')} for {count(self.steps_added, 'new step')}: "
            f"{self.functions_per_step:g} a step."
        )


def uses(lab: Lab) -> Iterator[Use]:
    for lesson in Lessons(lab).all():
        if lesson.status != "rejected":
            for number, step in enumerate(lesson.workflow.steps, 1):
                text = " ".join(step_text(step).split())[:300]
                yield Use(
                    workflow=lesson.ref,
                    step=number,
                    text=text,
                    team=lesson.team,
                    tool=step.tool,
                    arguments=[*step.arguments],
                )


def specifications(lab: Lab) -> list[Specification]:
    rows = lab.database.rows(sa.select(api_functions.c.specification).order_by(api_functions.c.name))
    return [Specification(**row["specification"]) for row in rows]


def current(lab: Lab) -> Api:
    assigned = {row["text"]: row["function"] for row in lab.database.rows(sa.select(api_steps))}
    demand: dict[str | None, list[Use]] = {}
    for use in uses(lab):
        demand.setdefault(assigned.get(use.text), []).append(use)
    functions = []
    for specification in specifications(lab):
        wanted = demand.get(specification.name, [])
        [(tool, _)] = Counter(use.tool for use in wanted).most_common(1) or [(None, 0)]
        functions.append(
            Function(
                **dict(specification),
                uses=wanted,
                teams=sorted({use.team for use in wanted} - {""}),
                served_by=tool or specification.near_tool,
            )
        )
    functions.sort(key=lambda function: (-len(function.uses), -len(function.teams)))
    latest = lab.database.rows(sa.select(distillations).order_by(distillations.c.id.desc()).limit(1))
    return Api(functions=functions, folder=lab.root / "api", **next(iter(latest), {}))


def write_files(lab: Lab, api: Api) -> None:
    """Write the reference and the stubs. A stub that the lab has changed is left alone."""
    _write(api.folder / "README.md", _markdown(api))
    written = {row["name"]: row["stub"] for row in lab.database.rows(sa.select(api_functions))}
    with lab.database.write() as connection:
        for function in api.functions:
            path, text = api.folder / "lab_tools" / f"{function.name}.py", _stub(function)
            if not path.exists() or path.read_bytes() == (written[function.name] or "").encode():
                _write(path, text)
                connection.execute(api_functions.update().filter_by(name=function.name).values(stub=text))
    package = api.folder / "lab_tools" / "__init__.py"
    package.parent.mkdir(exist_ok=True)
    package.touch()


def identifier(text: str, taken: Collection[str]) -> str:
    """A Python name made from anyone's text, which none of `taken` has."""
    name = "_".join(re.findall(r"[a-z][a-z0-9]*", text.casefold()))[:48].rstrip("_") or "value"
    if keyword.iskeyword(name) or name in _IN_A_STUB or name.startswith("model_") or hasattr(BaseModel, name):
        name = f"the_{name}"
    options = [name, *(f"{name}_{n}" for n in range(2, len(taken) + 3))]
    return next(option for option in options if option not in taken)


def _markdown(api: Api) -> str:
    lines = ["# Functions that the lab's workflows need", "", api.growth, ""]
    for rank, function in enumerate(api.functions, 1):
        served = f"Served by `{function.served_by}`." if function.served_by else "**No tool serves it.**"
        lines += [f"## {rank}. {function.name}", "", f"    {function.signature}", ""]
        lines += [f"{function.kind}. {escape(function.purpose)} {served} {escape(_demand(function))}", ""]
        lines += [*(f"- {escape(line)}" for line in _trace(function)), ""]
    return "\n".join(lines)


def _stub(function: Function) -> str:
    served = [f"The tool {function.served_by} already serves this."] if function.served_by else []
    about = [function.purpose, "", *served, _demand(function), *(f"- {line}" for line in _trace(function))]
    # Steps are anyone's text, and must not end the docstring.
    docstring = "".join(f"    {json.dumps(line, ensure_ascii=False)[1:-1]}".rstrip() + "\n" for line in about)
    dated = any(parameter.type == "date" for parameter in function.parameters)
    return ("from datetime import date\n\n" if dated else "") + (
        "from fabsleuth.core.finding import Finding\n"
        "from fabsleuth.core.tool import tool\n"
        "from fabsleuth.lab import Lab\n\n\n"
        f'@tool()\ndef {function.signature}:\n    """{docstring.lstrip()}    """\n'
        "    raise NotImplementedError\n"
    )


def _demand(function: Function) -> str:
    teams = f", for {listing(function.teams)}" if function.teams else ""
    return f"Needed by {count(len(function.uses), 'step')}{teams}."


def _trace(function: Function) -> list[str]:
    lines = [
        f"Workflow {use.workflow}, step {use.step}{f' ({use.team})' if use.team else ''}: {use.text}"
        for use in function.uses
    ]
    rest = [line.partition(":")[0] for line in lines[MOST_TRACED:]]
    return lines[:MOST_TRACED] + (["; ".join(rest)] if rest else [])


def _write(path: Path, text: str) -> None:
    with whole_file(path) as partial:
        partial.write_bytes(text.encode())
