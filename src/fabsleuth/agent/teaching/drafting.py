"""Has a model think about a question and write its workflow, guided by the lab's nearest examples."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from fabsleuth.agent.data.writer import write_query
from fabsleuth.agent.executor import Call, Executor, State
from fabsleuth.agent.link import link
from fabsleuth.agent.literals import DATA_AGENT, QUERY_TOOLS, refuse_unasked_record
from fabsleuth.agent.opening import likely_tools
from fabsleuth.agent.planners import offers
from fabsleuth.agent.planners.observations import clip
from fabsleuth.agent.teaching.confirming import name_for
from fabsleuth.agent.teaching.lessons import Lesson, Lessons, TeachingSettings, own_team
from fabsleuth.agent.teaching.likeness import nearest, vectors
from fabsleuth.agent.teaching.parameters import generalised, refuse_unknown_names
from fabsleuth.agent.workflows.goals import intent_of
from fabsleuth.agent.workflows.library import library
from fabsleuth.agent.workflows.running import check_steps
from fabsleuth.agent.workflows.workflow import Workflow, WorkflowStep
from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.run import Run, Step
from fabsleuth.core.table import decode
from fabsleuth.core.tool import Tool
from fabsleuth.core.wording import listing
from fabsleuth.lab import Lab
from fabsleuth.models.chat import Chat
from fabsleuth.models.prompts import prompt
from fabsleuth.store.database import now
from fabsleuth.testdata.catalogue import catalogue

EXAMPLES = 4
SETTLED = 0.9
MOST_VARIANTS = 5
LONGEST_QUESTION = 1000
# Queries are the data agent's to write, and a calculation cites evidence by its number in one run.
_NOT_FOR_STEPS = {*QUERY_TOOLS, "calculate", DATA_AGENT}


class Thought(BaseModel):
    thought: str = Field(min_length=1, max_length=300)


class DraftStep(BaseModel):
    task: str = Field(min_length=1, max_length=200)
    description: str = Field("", max_length=600)
    call: Call | None = None


class Draft(BaseModel):
    steps: list[DraftStep] = Field(min_length=1, max_length=12)

    def as_steps(self) -> list[WorkflowStep]:
        return [
            WorkflowStep(task=step.task, description=step.description, **dict(step.call or {}))
            for step in self.steps
        ]


@dataclass
class Drafter:
    """Writes workflows for the question of an executor's run, each unlike those before."""

    executor: Executor
    chat: Chat
    task: str
    _written: list[Workflow] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._lab, self._linked = self.executor.lab, self.executor.state.linked
        self._small = offers.is_small(self.chat)
        self._library = library(self._lab)
        self._ranked = self._library.rank(self._linked.masked)
        self._scope = clip(lab_scope(self._lab), self.chat.endpoint.window // 16)
        self._taught = [
            lesson.workflow
            for lesson in Lessons(self._lab).all()
            if lesson.status in ("confirmed", "example")
        ]
        self._thought, self._examples = self._think()

    def write(self) -> Workflow:
        tools = self._tools()
        listed = offers.headlines(tools) if self._small else offers.signatures(self.executor, tools)
        lines = [self._shown(self._examples, steps=True), f"Question: {self.task}"]
        lines += [f"Thought: {self._thought}"] if self._thought else []
        lines += [f"Take another approach than: {self._steps(earlier)}" for earlier in self._written]
        offered = {tool.name for tool in tools}

        def check(draft: Draft) -> None:
            if barred := [
                s.call.tool for s in draft.steps if s.call and s.call.tool in _NOT_FOR_STEPS - offered
            ]:
                raise UsageError(f"{barred[0]} cannot be a step. For a query, use {DATA_AGENT}.")
            check_steps(self._lab, draft.as_steps())
            for call in filter(None, (step.call for step in draft.steps)):
                refuse_unasked_record(call.tool, call.arguments, self.executor.run.question)

        instructions = prompt(self._lab.root, "workflow", scope=self._scope, tools=listed)
        draft = self.chat.ask(instructions, "\n".join(lines), Draft, check=check, schema=self._schema(tools))
        workflow = Workflow(
            name=name_for(self._linked.masked),
            intent="test_data" if (intent := intent_of(self._ranked)) == "unclear" else intent,
            thought=self._thought,
            steps=[self._with_query(step) for step in draft.as_steps()],
            examples=[self._linked.masked],
            taught=True,
        )
        self._written.append(generalised(workflow, self._linked, self.executor.run.question))
        return self._written[-1]

    def _think(self) -> tuple[str, list[Workflow]]:
        """Think and retrieve in turn, until the thought settles or retrieves the same examples again."""
        most = self._lab.settings.section("teaching", TeachingSettings).thoughts
        instructions = prompt(self._lab.root, "workflow_thought", scope=self._scope)
        thought, examples = "", self._retrieve(self._linked.masked, by_thought=False)
        for _ in range((2 if self._small else 4) if most is None else most):
            asked = f"{self._shown(examples, steps=False)}\nQuestion: {self.task}"
            earlier, thought = thought, self.chat.ask(instructions, asked, Thought).thought
            self._lab.record(Step(kind="plan", title=f"Thought: {thought}"))
            shown, examples = examples, self._retrieve(thought, by_thought=True)
            first, second = vectors(self._library.embedder, [earlier, thought])
            if (earlier and first @ second > SETTLED) or {w.name for w in shown} == {
                w.name for w in examples
            }:
                break
        return thought, examples

    def _retrieve(self, text: str, by_thought: bool) -> list[Workflow]:
        """The lab's own nearest examples. Built-in workflows make up the number."""
        keys = [(by_thought and flow.thought) or " ".join(flow.examples[:1]) for flow in self._taught]
        own = [self._taught[n] for n in nearest(self._library.embedder, text, keys)[:EXAMPLES]]
        ranked = self._library.rank(text) if by_thought else self._ranked
        built_in = (flow for flow, _ in ranked if flow.steps and flow not in own)
        return [*own, *built_in][:EXAMPLES]

    def _shown(self, examples: Sequence[Workflow], steps: bool) -> str:
        most = 50 if self._small else 300
        return "\n".join(
            f"Example: {clip(' '.join(flow.examples[:1]), most)}\n"
            + (f"Steps: {self._steps(flow)}" if steps else f"Thought: {clip(flow.thought, most)}")
            for flow in reversed(examples)
        )

    def _steps(self, workflow: Workflow) -> str:
        def shown(step: WorkflowStep) -> str:
            tool = DATA_AGENT if step.tool in QUERY_TOOLS else step.tool
            plain = self._small or tool in (None, DATA_AGENT)
            call = tool if plain else Call(tool=str(tool), arguments=step.arguments)
            return f"{step.task} ({call or 'null'})".strip()

        needed = (step for step in workflow.steps if not (step.optional or step.stands_in or step.retrieval))
        return clip("; ".join(dict.fromkeys(map(shown, needed))), 80 if self._small else 600)

    def _tools(self) -> list[Tool]:
        likely = likely_tools(self._lab, self._linked)
        taught = [
            step.tool for flow in self._examples[:1] for step in flow.steps if flow.taught and step.tool
        ]
        first = [*(item.tool for item in self.executor.run.evidence), *likely[:2], *taught[:2], *likely]
        working = offers.working_tools(self.executor, first)
        tools = offers.shortlist([t for t in working if t.name not in _NOT_FOR_STEPS], self.chat, 1)
        return tools + [tool for tool in working if tool.name == DATA_AGENT]

    def _schema(self, tools: list[Tool]) -> dict[str, Any]:
        call = offers.call_schema(self.executor, tools, narrow=self._small)
        properties = {
            "task": {"type": "string", "minLength": 1, "maxLength": 60},
            "description": {"type": "string", "maxLength": 120 if self._small else 400},
            "call": {"anyOf": [*call.get("anyOf", [call]), {"type": "null"}]},
        }
        if self._small:
            # A small model leaves every step a gap if it may, and words a step better once it has the call.
            properties = {"call": call} | {name: properties[name] for name in ("task", "description")}
        step = {"type": "object", "properties": properties, "required": [*properties]}
        steps = {"type": "array", "items": step, "minItems": 1, "maxItems": 2 if self._small else 12}
        return {"type": "object", "properties": {"steps": steps}, "required": ["steps"]}

    def _with_query(self, step: WorkflowStep) -> WorkflowStep:
        """A Data step with its query written, so that it needs no model again. With no query it is a gap."""
        if step.tool != DATA_AGENT:
            return step
        wanted = str(step.arguments.get("question", "")).strip()
        question = (
            self.task if wanted in (self.task, "") or wanted[0] == "$" else f"{wanted} (for: {self.task})"
        )
        try:
            if limit := self.executor.limit_reached():
                raise CannotAnswer(f"The limit of {limit} was reached.")
            written = write_query(self._lab, question, self._linked)
        except CannotAnswer as error:
            self._lab.notice(f'No query for "{step.task}". {error}')
            return step.model_copy(update={"tool": None, "arguments": {}})
        return step.model_copy(update={"tool": written.language, "arguments": {"query": written.query}})


def drafter_for(lab: Lab, question: str) -> Drafter:
    """A drafter for a question that is not being answered, so that no run is stored."""
    if not 0 < len(question) <= LONGEST_QUESTION:
        raise UsageError(f"A workflow's question has 1 to {LONGEST_QUESTION:,} characters.")
    chat = planner_model(lab)
    run = Run(id="", question=question, conversation="", started_at=now(), planner="workflow", model="")
    executor = Executor(lab, run, State(linked=link(lab, question)))
    executor.lab = lab
    refuse_unknown_names(executor.state.linked)
    return Drafter(executor, chat, question)


def variants(lab: Lab, question: str, number: int, team: str | None) -> list[Lesson]:
    """Store up to `number` different workflows for a question."""
    if not 1 <= number <= MOST_VARIANTS:
        raise UsageError(f"Ask for 1 to {MOST_VARIANTS} variants.")
    drafter, stored = drafter_for(lab, question.strip()), list[Lesson]()
    for _ in range(number):
        workflow = drafter.write()
        if all(_calls(workflow) != _calls(earlier.workflow) for earlier in stored):
            stored.append(store_draft(lab, question.strip(), workflow, team))
    return stored


def store_draft(lab: Lab, question: str, workflow: Workflow, team: str | None = None) -> Lesson:
    return Lessons(lab).save(Lesson(question=question, team=team or own_team(lab), workflow=workflow))


def planner_model(lab: Lab) -> Chat:
    chat = lab.chat("planner")
    if chat is None:
        raise UsageError("Writing workflows needs a model. Set FABSLEUTH_MODEL, or write one and import it.")
    return chat


def lab_scope(lab: Lab) -> str:
    """The workspace's `scope.md`, or without one a line about what is loaded."""
    file = lab.root / "scope.md"
    if file.is_file():
        return " ".join(decode(file.read_bytes()).split())
    products = listing(catalogue(lab).products, 4) or "chips"
    return f"Yield and failure analysis of {products}, from test data, FA jobs and images."


def _calls(workflow: Workflow) -> list[object]:
    return [(step.tool, step.arguments) if step.tool else step.task for step in workflow.steps]
