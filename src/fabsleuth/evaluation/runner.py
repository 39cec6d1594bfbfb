"""Puts cases to agents, scores the answers, and carries on where an earlier try stopped."""

import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from fabsleuth.core.errors import FabsleuthError, Unavailable
from fabsleuth.evaluation.blame import component, outage
from fabsleuth.evaluation.cases import Case
from fabsleuth.evaluation.results import Journal, Result, digest
from fabsleuth.evaluation.scoring import Answer, score
from fabsleuth.workspace import Workspace

Agent = Callable[[Case], Answer]
Judge = Callable[[Case, Result], Result]
Progress = Callable[[str, float, float], None]

# An arm is left for the next try after this many spoilt runs in a row, and not made to wait out every case.
MOST_OUTAGES = 3


def asking(workspace: Workspace, planner: str | None = None) -> Agent:
    """fabsleuth as an agent. Its runs are stored in this workspace."""

    def answer(case: Case) -> Answer:
        conversation, down = None, ""
        for question in [*case.after, case.question]:
            try:
                run = workspace.ask(question, planner=planner, conversation=conversation)
            except FabsleuthError:
                raise
            except Exception as error:
                # One crash is a miss, and must not end hours of other cases.
                return Answer(text=f"The run failed: {type(error).__name__}: {error}", failed=True)
            conversation, steps = run.conversation, workspace.runs.steps(run.id)
            down = down or outage(workspace.lab.root, run, steps)
        return Answer.of(run, steps).model_copy(update={"outage": down})

    return answer


def run_cases(
    cases: Sequence[Case],
    arms: Mapping[str, Agent],
    folder: Path | None = None,
    judge: Judge | None = None,
    progress: Progress = lambda what, done, total: None,
) -> list[Result]:
    """A row for each arm and case. Rows that `folder` holds are not made again, unless they were spoilt.

    An agent tells of an outage by raising `Unavailable`, or in its answer.
    """
    journal = Journal(folder) if folder else None
    rows = {(row.arm, row.case): row for row in journal.read()} if journal else {}
    keyed = [(digest(case), case) for case in cases]

    def keep(row: Result) -> None:
        if journal and rows.get((row.arm, row.case)) != row:
            journal.append(row)
        rows[row.arm, row.case] = row

    for arm, agent in arms.items():
        spoilt = 0
        # The second pass takes up what an outage spoilt in the first.
        for done, (key, case) in [*enumerate(keyed)] * 2:
            row = rows.get((arm, key))
            if (row is None or row.outage) and spoilt < MOST_OUTAGES:
                progress(arm, done, len(keyed))
                keep(row := _run(arm, case, agent))
                spoilt = spoilt + 1 if row.outage else 0
            if judge and case.gold and row and not row.outage and row.judge is None:
                keep(judge(case, row))
        progress(arm, len(keyed), len(keyed))
    if journal:
        current = {key for key, _ in keyed}
        journal.tidy([row for row in rows.values() if row.case in current])
    return [rows[arm, key] for arm in arms for key, _ in keyed if (arm, key) in rows]


def _run(arm: str, case: Case, agent: Agent) -> Result:
    started = time.monotonic()
    try:
        answer = agent(case)
    except Unavailable as error:
        answer = Answer(text="", outage=str(error))
    usage = answer.usage.model_dump() | {
        "seconds": answer.usage.seconds or round(time.monotonic() - started, 3)
    }
    scored = score(case, answer)
    return Result(
        arm=arm,
        id=case.id,
        category=case.category,
        question=case.question,
        passed=scored.passed and not answer.outage,
        component="" if scored.passed or answer.outage else component(case, answer),
        outage=answer.outage,
        steps=[
            textwrap.shorten(f"{step.title}: {step.error}" if step.error else step.title, 300)
            for step in answer.steps
            if step.kind in ("link", "route", "plan", "tool")
        ],
        prompts=answer.run.provenance.prompts if answer.run and answer.run.provenance else {},
        answer=answer.text,
        run=answer.run.id if answer.run else "",
        case=digest(case),
        **scored.model_dump(),
        **usage,
    )
