"""The path of a question: link, opening, planner, verify, and the stored run."""

import secrets
from collections.abc import Callable
from importlib import import_module
from typing import Any

from fabsleuth.agent.answer import write_answer, write_proposal
from fabsleuth.agent.executor import AgentSettings, Call, Executor, State
from fabsleuth.agent.link import link
from fabsleuth.agent.opening import Opening, open_question
from fabsleuth.agent.planners import PLANNERS
from fabsleuth.core.errors import FabsleuthError, Unavailable, UsageError
from fabsleuth.core.run import Claim, Run, Step
from fabsleuth.core.tool import find_tool
from fabsleuth.lab import Lab
from fabsleuth.models.endpoint import endpoint_for
from fabsleuth.store.database import now
from fabsleuth.store.reviews import NeedsReview
from fabsleuth.store.runs import Runs

LONGEST_QUESTION = 4000
_ONE_CALL = "call"
CANCELLED = "The run was cancelled."


class _Cancelled(BaseException):
    """Not an Exception, so that no planner or tool takes it for a failure to recover from."""


def ask(
    lab: Lab,
    question: str,
    planner: str | None = None,
    conversation: str | None = None,
    on_step: Callable[[Step], None] | None = None,
    on_start: Callable[[Run], None] | None = None,
    workflow: str = "",
) -> Run:
    """Answer a question, by the workflow that fits it or else by the one named."""
    question = question.strip()
    if not 0 < len(question) <= LONGEST_QUESTION:
        raise UsageError(f"A question has 1 to {LONGEST_QUESTION:,} characters; this has {len(question):,}.")
    endpoint = endpoint_for(lab.settings, "planner")
    settings = lab.settings.section("agent", AgentSettings)
    planner = planner or settings.planner or ("react" if endpoint else "playbook")
    if planner not in PLANNERS:
        raise UsageError(f"There is no planner {planner}. Planners: {', '.join(PLANNERS)}.")
    if settings.dry_run and not (endpoint and planner in ("plan", "code")):
        raise UsageError("A dry run needs a model, and the planner plan or code.")

    runs = Runs(lab.database)
    earlier = runs.recent(1, conversation) if conversation else []
    run = _new_run(question, planner, str(endpoint or "none"), conversation)

    def after(step: Step) -> None:
        if run.id in lab.shared(_cancelled):
            raise _Cancelled
        if on_step:
            on_step(step)

    executor = Executor(lab, run, State(settings=settings.model_dump(mode="json")), after)
    previous = (runs.get(earlier[0].id), State(**runs.state(earlier[0].id)).linked) if earlier else None
    executor.state.linked = link(executor.lab, question, previous)
    executor.state.linked.repeats = workflow or executor.state.linked.repeats
    executor.save()
    if on_start:
        on_start(run.model_copy(deep=True))
    return _carry_out(executor)


def cancel(lab: Lab, run_id: str) -> Run:
    """End a run at once. If this process is working on it, the call under way is its last."""
    runs = Runs(lab.database)
    run = runs.get(run_id)
    if run.status == "running":
        lab.shared(_cancelled).add(run_id)
        run.status, run.answer = "failed", CANCELLED
        runs.save(run, runs.state(run_id))
    return run


def _cancelled(_lab: Lab) -> set[str]:
    return set()


def request_call(lab: Lab, name: str, arguments: dict[str, Any]) -> Run:
    """A run of one call, which an outside agent has chosen."""
    call = Call(
        tool=name,
        arguments=find_tool(name).validate(arguments).model_dump(mode="json", exclude_defaults=True),
    )
    executor = Executor(lab, _new_run(str(call), _ONE_CALL, "none"), State(waiting=call))
    executor.save()
    return _carry_out(executor)


def resume_decided(lab: Lab) -> list[Run]:
    """Finish the suspended runs whose tickets are decided. Finished calls are not made again."""
    runs, finished = Runs(lab.database), []
    while run_id := runs.claim_decided():
        finished.append(_carry_out(Executor(lab, runs.get(run_id), State(**runs.state(run_id)))))
    return finished


def _new_run(question: str, planner: str, model: str, conversation: str | None = None) -> Run:
    run_id = secrets.token_hex(6)
    conversation = conversation or run_id
    return Run(
        id=run_id,
        question=question,
        conversation=conversation,
        started_at=now(),
        planner=planner,
        model=model,
    )


def _carry_out(executor: Executor) -> Run:
    run = executor.run
    run.status, run.ticket = "running", None
    # Whatever a planner does, it reads no file but the workspace's and those that the user named.
    executor.lab.readable = executor.state.linked.paths
    try:
        _finish_waiting_call(executor)
        opening = (
            Opening("", "unclear", [], final=True) if run.planner == _ONE_CALL else open_question(executor)
        )
        run.intent = opening.intent
        worded = _plan(executor, opening)
        if executor.settings.dry_run:
            write_proposal(executor)
        else:
            write_answer(executor, opening, worded)
    except NeedsReview as waiting:
        run.status, run.ticket = "needs_review", waiting.ticket.id
        run.answer = f"{waiting.finding.summary}\n\nDecide with `fabsleuth review resolve {run.ticket}`."
    except _Cancelled:
        run.status, run.answer = "failed", CANCELLED
    except BaseException as error:
        run.status = "failed"
        run.answer = f"The run failed: {str(error) or type(error).__name__}"
        raise
    finally:
        executor.save()
    return run


def _finish_waiting_call(executor: Executor) -> None:
    if call := executor.state.waiting:
        executor.state.waiting = None
        try:
            executor.call(call.tool, call.arguments)
        except FabsleuthError as error:
            executor.lab.notice(str(error))


def _plan(executor: Executor, opening: Opening) -> list[Claim]:
    name = executor.run.planner
    if name == "playbook" or opening.final:
        return []
    chat = executor.lab.chat("planner")
    if chat is None:
        executor.lab.notice(f"The {name} planner needs a model and none is set, so the playbook answered.")
        return []
    try:
        claims: list[Claim] = import_module(f"fabsleuth.agent.planners.{name}").plan(executor, opening, chat)
    except Unavailable as error:
        executor.lab.notice(str(error))
        return []
    return claims
