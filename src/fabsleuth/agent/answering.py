"""The path of a question: link, opening, planner, verify, and the stored run."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any, TypeVar

from fabsleuth.agent.answer import escape, write_answer, write_proposal
from fabsleuth.agent.executor import AgentSettings, Call, Executor, State
from fabsleuth.agent.link import link
from fabsleuth.agent.opening import Opening, open_question
from fabsleuth.agent.planners import PLANNERS
from fabsleuth.core.errors import FabsleuthError, Unavailable, UsageError
from fabsleuth.core.run import Claim, Run, Step
from fabsleuth.core.tool import find_tool
from fabsleuth.lab import Lab
from fabsleuth.models.endpoint import endpoint_for
from fabsleuth.monitoring.redaction import without_secrets
from fabsleuth.store import claims
from fabsleuth.store.database import now
from fabsleuth.store.reviews import NeedsReview
from fabsleuth.store.runs import Runs, Unstored

LONGEST_QUESTION = 4000
_ONE_CALL = "call"
CANCELLED = "The run was cancelled."

T = TypeVar("T")


def ask(
    lab: Lab,
    question: str,
    planner: str | None = None,
    conversation: str | None = None,
    on_step: Callable[[Step], None] | None = None,
    on_start: Callable[[Run], None] | None = None,
    workflow: str = "",
    by: str | None = None,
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

    def work(lab: Lab) -> Run:
        executor = Executor(lab, run, State(settings=settings.model_dump(mode="json")), on_step)
        previous = (runs.get(earlier[0].id), State(**runs.state(earlier[0].id)).linked) if earlier else None
        executor.state.linked = link(executor.lab, question, previous)
        executor.state.linked.repeats = workflow or executor.state.linked.repeats
        executor.save()
        if on_start:
            on_start(run.model_copy(deep=True))
        return _carry_out(executor)

    return _holding(lab, _claim(lab, run, by), work)


def cancel(lab: Lab, run_id: str) -> Run:
    """End a run at once. In whichever process works on it, the call under way is its last."""
    runs = Runs(lab.database)
    runs.end(run_id, CANCELLED)
    return runs.get(run_id)


def request_call(lab: Lab, name: str, arguments: dict[str, Any]) -> Run:
    """A run of one call, which an outside agent has chosen."""
    call = Call(
        tool=name,
        arguments=find_tool(name).validate(arguments).model_dump(mode="json", exclude_defaults=True),
    )
    run = _new_run(str(call), _ONE_CALL, "none")

    def work(lab: Lab) -> Run:
        executor = Executor(lab, run, State(waiting=call))
        executor.save()
        return _carry_out(executor)

    return _holding(lab, _claim(lab, run, None), work)


def resume_decided(lab: Lab) -> list[Run]:
    """Finish the suspended runs whose tickets are decided. Finished calls are not made again."""
    finished = []
    while claim := Runs(lab.database).claim_decided():
        finished.append(carry_on(lab, claim))
    return list(filter(None, finished))


def carry_on(lab: Lab, claim: claims.Claim) -> Run | None:
    """Finish a claimed run from its stored evidence. None means that it died before anything was stored."""

    def work(lab: Lab) -> Run | None:
        runs = Runs(lab.database)
        if claim.tries > claims.MOST_TRIES:
            runs.end(claim.key, f"The run failed: {claims.MOST_TRIES} processes died while working on it.")
        run = runs.find(claim.key)
        if run is None or run.status != "running":
            return run
        state = State(**runs.state(run.id))
        # The question's own limits and switches hold, such as a dry run's.
        known = {name: value for name, value in state.settings.items() if name in AgentSettings.model_fields}
        try:
            executor = Executor(replace(lab, settings=lab.settings.override(agent=known)), run, state)
            model = str(endpoint_for(lab.settings, "planner") or "none")
        except UsageError as error:
            # Left running, it would be taken up again for ever.
            runs.end(run.id, f"The run failed: {error}")
            raise
        if claim.tries > 1:
            executor.lab.notice("The process that began this run stopped, and another one finished it.")
        if run.planner not in ("playbook", _ONE_CALL) and model not in (run.model, "none"):
            executor.lab.notice(f"The run began with the model {run.model}, and went on with {model}.")
        return _carry_out(executor)

    return _holding(lab, claim, work)


def _claim(lab: Lab, run: Run, by: str | None) -> claims.Claim:
    with lab.database.write() as connection:
        return claims.Claims(lab.database).seize(connection, "run", run.id, {"by": by})


def _holding(lab: Lab, claim: claims.Claim, work: Callable[[Lab], T]) -> T | Run:
    """Work under a run's claim. If the run is cancelled or taken over, the result is the stored one."""
    try:
        with claim:
            return work(replace(lab, database=claim.database))
    except Unstored as error:
        raise Unavailable(f"{error} Run {claim.key} is left for a server or a worker to carry on.") from None
    except claims.Lost as lost:
        if lost.claim is not claim:
            raise
    while (run := Runs(lab.database).get(claim.key)).status == "running":
        held = claims.Claims(lab.database).held("run", claim.key)
        if held and held["abandoned"]:
            break
        time.sleep(claims.POLL_SECONDS)
    return run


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
    with executor.under_way():
        _answer(executor)
    return executor.run


def _answer(executor: Executor) -> None:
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
        run.answer = (
            f"{escape(waiting.finding.summary)}\n\nDecide with `fabsleuth review resolve {run.ticket}`."
        )
    except claims.Interrupted:
        # It failed here, but the stored run is no longer this process's to change.
        run.status = "failed"
        raise
    except BaseException as error:
        run.status = "failed"
        reason = without_secrets(str(error), executor.lab.settings)
        run.answer = f"The run failed: {reason or type(error).__name__}"
        executor.save()
        raise
    executor.save()


def _finish_waiting_call(executor: Executor) -> None:
    if call := executor.state.waiting:
        try:
            executor.call(call.tool, call.arguments)
        except FabsleuthError as error:
            executor.lab.notice(str(error))
        executor.state.waiting = None


def _plan(executor: Executor, opening: Opening) -> list[Claim]:
    name = executor.run.planner
    if name == "playbook" or opening.final:
        return []
    chat = executor.lab.chat("planner")
    if chat is None:
        executor.lab.notice(f"The {name} planner needs a model and none is set, so the playbook answered.")
        return []
    try:
        with executor.agent(name):
            worded: list[Claim] = import_module(f"fabsleuth.agent.planners.{name}").plan(
                executor, opening, chat
            )
    except Unavailable as error:
        executor.lab.notice(str(error))
        return []
    return worded
