"""Cases for `fabsleuth eval`, and their objective scoring."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from fabsleuth.agent.verify.reading import without_citations
from fabsleuth.core.errors import InputError
from fabsleuth.core.run import Run
from fabsleuth.core.tool import describe_invalid
from fabsleuth.workspace import Workspace

Outcome = Literal["right", "wrong", "declined"]


class Case(BaseModel):
    """A question and what a right answer holds. Other keys, such as an id, are passed over.

    Attributes:
        expect: Texts that must all stand in the answer. "a|b" takes either.
        forbid: Texts that must not stand in its first paragraph.
        gold: An answer in prose. Without `expect`, its figures and identifiers are expected.
        answerable: False where the right answer is that the data cannot tell.
        tools: The answer must rest on one of these.
        after: Earlier questions of the same conversation.
    """

    question: str = Field(min_length=1)
    expect: list[str] = []
    forbid: list[str] = []
    gold: str | None = None
    answerable: bool = True
    tools: list[str] = []
    after: list[str] = []

    @field_validator("expect", "forbid", "tools", "after", mode="before")
    @classmethod
    def _as_texts(cls, value: object) -> list[str]:
        return [str(item) for item in value] if isinstance(value, list) else [str(value)]


class Scored(BaseModel):
    """`declined` is a refusal of an answerable question: no help, but no harm."""

    question: str
    passed: bool
    outcome: Outcome
    reason: str
    answer: str
    run: str
    seconds: float


class Scores(BaseModel):
    cases: list[Scored]
    right: int
    wrong: int
    declined: int


def read_cases(path: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").split("\n"), 1):
        if not line.strip():
            continue
        try:
            case = Case.model_validate(json.loads(line))
        except ValidationError as error:
            raise InputError(f"{path.name}, line {number}: {describe_invalid(error)}") from None
        except ValueError as error:
            raise InputError(f"{path.name}, line {number}: not JSON ({error}).") from None
        if case.answerable and not (case.expect or case.gold or case.tools):
            raise InputError(
                f"{path.name}, line {number}: a case needs expect, gold, tools or answerable: false."
            )
        cases.append(case)
    if not cases:
        raise InputError(f"{path.name} holds no cases.")
    return cases


def evaluate(
    workspace: Workspace,
    cases: Sequence[Case],
    planner: str | None = None,
    progress: Callable[[str, float, float], None] = lambda what, done, total: None,
) -> Scores:
    scored = []
    for done, case in enumerate(cases):
        progress("Cases", done, len(cases))
        conversation = None
        for question in [*case.after, case.question]:
            run = workspace.ask(question, planner=planner, conversation=conversation)
            conversation = run.conversation
        scored.append(score(case, run))
    counts = Counter(item.outcome for item in scored)
    return Scores(cases=scored, right=counts["right"], wrong=counts["wrong"], declined=counts["declined"])


def score(case: Case, run: Run) -> Scored:
    refused = run.status in ("cannot_answer", "failed")
    answer = re.sub(r"\\(\W)", r"\1", without_citations(run.answer))
    expected = case.expect or re.findall(r"[\w.,-]*\d(?:[\w.,-]*\w)?", case.gold or "") or [case.gold or ""]
    faults = [f'lacks "{text}"' for text in expected if text and not holds(answer, text)]
    faults += [f'says "{text}"' for text in case.forbid if holds(answer.partition("\n\n")[0], text)]
    if case.tools and not {item.tool for item in run.evidence} & set(case.tools):
        faults.append(f"did not use {' or '.join(case.tools)}")
    # The expected figure may stand in the evidence shown below a refusal, which is still no answer.
    if refused and case.answerable and run.evidence and not faults:
        faults.append("said that it could not answer")
    if not case.answerable and not refused:
        faults.append("answered what the data cannot")
    outcome: Outcome = "right" if not faults else "declined" if refused else "wrong"
    return Scored(
        question=case.question,
        passed=not faults,
        outcome=outcome,
        reason="; ".join(faults),
        answer=run.answer,
        run=run.id,
        seconds=run.usage.seconds,
    )


def holds(answer: str, expected: str) -> bool:
    """In any letter case or digit grouping. "5.4" is not found in "95.4", nor "bin 1" in "bin 12"."""

    def folded(text: str) -> str:
        return re.sub(r"(?<=\d),(?=\d{3})|(?<=\d) (?=%)", "", " ".join(text.casefold().split()))

    return any(
        re.search(rf"(?<!\d)(?<!\d\.){re.escape(folded(option))}(?!(?<=\d)\.?\d)", folded(answer))
        for option in expected.split("|")
    )
