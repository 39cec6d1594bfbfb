"""The one way that planners call tools: validated, timed out, numbered and stored as it happens."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from fabsleuth.agent.linked import Linked
from fabsleuth.agent.literals import refuse_invented_values, refuse_unasked_record
from fabsleuth.agent.provenance import provenance
from fabsleuth.agent.quoting import with_names_quoted
from fabsleuth.core.errors import CannotAnswer, FabsleuthError, Unavailable, UsageError
from fabsleuth.core.finding import Finding, plain
from fabsleuth.core.run import Evidence, Run, Step, stopped_at, under_way
from fabsleuth.core.settings import Section
from fabsleuth.core.tool import Tool, find_tool
from fabsleuth.lab import Lab
from fabsleuth.models.conventions import model_attributes
from fabsleuth.models.endpoint import endpoint_for
from fabsleuth.monitoring.monitor import Span, said
from fabsleuth.monitoring.redaction import without_secrets
from fabsleuth.monitoring.usage import Spent
from fabsleuth.store.reviews import NeedsReview
from fabsleuth.store.runs import Runs, Unstored


class AgentSettings(Section):
    """`[agent]`. The limits hold for one question."""

    planner: str | None = None
    opening: bool = True
    retrieval: bool = True
    intent: bool = True
    without_tools: list[str] = []
    dry_run: bool = False
    few_shot: bool = False
    team_order: list[str] = []
    rounds: int = Field(6, ge=1)
    max_steps: int = Field(60, ge=1)
    max_seconds: float = Field(300, gt=0)
    max_tokens: int = Field(200_000, ge=1)
    max_cost: float | None = Field(None, gt=0)
    tool_seconds: float = Field(120, gt=0)


class _Broken(Unavailable):
    """The tool itself failed or was late, and not a service behind it."""


class Call(BaseModel):
    tool: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        given = ", ".join(
            f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in self.arguments.items()
        )
        return f"{self.tool}({given})"


class State(BaseModel):
    """What is stored with a run beside its record.

    Attributes:
        waiting: The call at which the run was suspended.
        deliberate: The evidence that a model asked for by native calls, having seen the opening's.
        begun: The tickets of the approved writes that were started.
        planner: Whatever a planner needs to carry on in another process.
        settings: `[agent]` as it was for this question.
    """

    linked: Linked = Linked()
    waiting: Call | None = None
    deliberate: list[str] = []
    begun: list[int] = []
    planner: dict[str, Any] = {}
    settings: dict[str, Any] = {}


class Executor:
    """Carries out one run."""

    def __init__(
        self, lab: Lab, run: Run, state: State, on_step: Callable[[Step], None] | None = None
    ) -> None:
        self.run = run
        self.state = state
        self.settings = lab.settings.section("agent", AgentSettings)
        self.runs = Runs(lab.database)
        self._on_step = on_step
        self._started = time.monotonic() - run.usage.seconds
        run.provenance = run.provenance or provenance(lab, self.settings)
        self.lab = replace(
            lab,
            question=run.question,
            evidence=run.evidence,
            notices=run.notices,
            record=self.record,
            limit_reached=self.limit_reached,
            deadline=self._started + self.settings.max_seconds,
        )

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """The work on the run in this process, until it ends or waits for a person."""
        run, monitor = self.run, self.lab.monitor
        attributes = {"gen_ai.workflow.name": run.planner}
        token = under_way.set(run)
        try:
            with monitor.span("invoke_workflow", run.planner, attributes) as span:
                span.content("gen_ai.input.messages", [said("user", run.question)])
                yield
                answer = said("assistant", run.answer) | {"finish_reason": "stop"}
                span.content("gen_ai.output.messages", [answer])
                span.set({"fabsleuth.status": run.status, "fabsleuth.cost": run.usage.cost})
        finally:
            under_way.reset(token)
            if run.status != "needs_review":
                monitor.count(Spent("run", run.planner, run.usage.seconds, run.status == "failed"))

    def agent(self, name: str) -> AbstractContextManager[Span]:
        """The work of a planner, or of a member of its team."""
        roles = self.lab.settings.roles
        endpoint = endpoint_for(self.lab.settings, name if name in roles else "planner")
        attributes = {"gen_ai.agent.name": name}
        return self.lab.monitor.span(
            "invoke_agent", name, attributes | (model_attributes(endpoint) if endpoint else {})
        )

    def call(self, name: str, arguments: Mapping[str, Any], *, by_model: bool = False) -> Evidence:
        """Run a tool, or return the evidence of the same call made earlier.

        Raises:
            FabsleuthError: The call was wrong or failed. It is in the trace, and the run can go on.
            NeedsReview: The run must be suspended until a person decides.
        """
        call = Call(tool=name, arguments=plain(arguments))
        started = time.monotonic()
        try:
            if by_model and name in self.settings.without_tools:
                raise UsageError(f"There is no tool {name} that you can use.")
            declared = find_tool(name)
            call.arguments = declared.validate(arguments).model_dump(mode="json", exclude_defaults=True)
            if earlier := self.earlier(call):
                return earlier
            if by_model:
                refuse_invented_values(call.tool, call.arguments)
                refuse_unasked_record(call.tool, call.arguments, self.run.question)
            with self._counted(call):
                finding = self._approved(declared, call) if declared.writes else self._in_time(declared, call)
        except NeedsReview as waiting:
            self.state.waiting = call
            self.record(Step(kind="review", title=str(waiting), details=call.model_dump()))
            raise
        except FabsleuthError as error:
            if isinstance(error, Unavailable):
                self.lab.notice(str(error))
            outage = isinstance(error, Unavailable) and not isinstance(error, _Broken) and not self._limit()
            details, seconds = {"outage": True} if outage else {}, time.monotonic() - started
            self.record(
                Step(kind="tool", title=str(call), details=details, error=str(error), seconds=seconds)
            )
            raise
        return self.add_evidence(call, finding, time.monotonic() - started)

    def add_evidence(self, call: Call, finding: Finding, seconds: float = 0.0) -> Evidence:
        finding = with_names_quoted(self.lab, finding)
        evidence = Evidence(id=f"E{len(self.run.evidence) + 1}", **call.model_dump(), finding=finding)
        self.run.evidence.append(evidence)
        self.record(Step(kind="tool", title=f"{evidence.id} {call}", seconds=seconds), evidence)
        return evidence

    def earlier(self, call: Call) -> Evidence | None:
        same = (
            item for item in self.run.evidence if (item.tool, item.arguments) == (call.tool, call.arguments)
        )
        return next(same, None)

    def record(self, step: Step, evidence: Evidence | None = None) -> None:
        usage = self.run.usage
        usage.seconds = round(time.monotonic() - self._started, 3)
        usage.model_calls += step.kind == "model" and step.error is None
        usage.tool_calls += step.kind == "tool"
        usage.input_tokens += step.input_tokens
        usage.output_tokens += step.output_tokens
        if step.cost is not None:
            usage.cost = round((usage.cost or 0) + step.cost, 9)
        elif step.kind == "model" and step.error is None and self.settings.max_cost:
            self.lab.notice(
                "A model that was called has no price in [prices], so max_cost does not count it."
            )
        self.runs.add_step(self.run, step, evidence)
        if self._on_step:
            self._on_step(step)

    def limit_reached(self) -> str | None:
        """The limit that the run has reached, in words. Reaching one leaves a notice."""
        if limit := self._limit():
            self.lab.notice(stopped_at(limit))
        return limit

    def _limit(self) -> str | None:
        usage, limits = self.run.usage, self.settings
        if time.monotonic() >= self.lab.deadline:
            return f"{limits.max_seconds:g} seconds"
        if usage.input_tokens + usage.output_tokens >= limits.max_tokens:
            return f"{limits.max_tokens:,} tokens"
        if limits.max_cost and (usage.cost or 0) >= limits.max_cost:
            return f"{limits.max_cost:g} in cost"
        return f"{limits.max_steps} steps" if usage.model_calls >= limits.max_steps else None

    def save(self) -> None:
        self.run.usage.seconds = round(time.monotonic() - self._started, 3)
        self.runs.save(self.run, self.state.model_dump(mode="json"))

    @contextmanager
    def _counted(self, call: Call) -> Iterator[None]:
        spent, started = Spent("tool", call.tool), time.monotonic()
        try:
            yield
        except FabsleuthError as error:
            spent.failed = not isinstance(error, CannotAnswer)
            raise
        finally:
            spent.seconds = time.monotonic() - started
            self.lab.monitor.count(spent)

    def _approved(self, declared: Tool, call: Call) -> Finding:
        """A tool that writes waits for a person, and is then never abandoned half-way."""
        reason = f'An agent wants to change the lab\'s records, for the question "{self.run.question}".'
        details = call.model_dump() | {"run": self.run.id}
        ticket = self.lab.reviews.open("write", f"{self.run.id} {call}", str(call), reason, details)
        if ticket.decision is None:
            raise NeedsReview(ticket)
        if ticket.decision == "reject":
            note = f" {ticket.note}" if ticket.note else ""
            return Finding(summary=f"{ticket.decided_by} declined {call.tool}, so nothing was changed.{note}")
        return self._written_once(declared, call, ticket.id)

    def _written_once(self, declared: Tool, call: Call, ticket: int) -> Finding:
        """Our tools make their change in their first transaction. A plug-in's may write anywhere."""
        atomic, reached = declared.function.__module__.startswith("fabsleuth."), False
        if ticket in self.state.begun:
            doubt = "it was interrupted, so it is not done again. Check whether its change is on record."
            return Finding(
                summary=f"{call.tool} was approved, and {'its change is on record.' if atomic else doubt}"
            )

        def note(connection: sa.Connection) -> None:
            nonlocal reached
            reached = True
            self.runs.store_state(connection, self.run.id, self.state.model_dump(mode="json"))

        self.state.begun.append(ticket)
        if not atomic:
            self.save()
        try:
            return self._guarded(declared, call, replace(self.lab, database=self.lab.database.guarded(note)))
        except FabsleuthError as error:
            if atomic and isinstance(error, _Broken):
                # If the crash undid the change, whoever carried the run on would only crash again.
                reached = ticket in self.runs.state(self.run.id).get("begun", [])
            if atomic and reached and isinstance(error, Unavailable):
                # Whoever carries the run on reads from the stored state whether the change was made.
                raise Unstored(str(error)) from error
            # A refusal changed nothing.
            if (atomic and not reached) or isinstance(error, UsageError | CannotAnswer):
                self.state.begun.remove(ticket)
            raise

    def _in_time(self, declared: Tool, call: Call) -> Finding:
        # A thread cannot be stopped, so a late tool is left behind and its result is never used.
        result: Future[Finding] = Future()

        def work() -> None:
            try:
                result.set_result(self._guarded(declared, call, self.lab))
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
        try:
            return result.result(self.settings.tool_seconds)
        except TimeoutError:
            raise _Broken(f"The tool {call.tool} took over {self.settings.tool_seconds:g} s.") from None

    def _guarded(self, declared: Tool, call: Call, lab: Lab) -> Finding:
        try:
            return declared.call(lab, call.arguments)
        except (FabsleuthError, NeedsReview):
            raise
        except Exception as error:
            reason = without_secrets(f"{type(error).__name__}: {error}", self.lab.settings)
            raise _Broken(f"The tool {call.tool} failed: {reason}") from error
