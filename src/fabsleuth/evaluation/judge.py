"""A model's grade of an answer against the gold one. It decides only what code cannot."""

from pydantic import BaseModel, Field

from fabsleuth.core.errors import Unavailable
from fabsleuth.evaluation.cases import Case
from fabsleuth.evaluation.results import PASS_MARK, Result
from fabsleuth.evaluation.runner import MOST_OUTAGES, Judge
from fabsleuth.evaluation.scoring import plain_text
from fabsleuth.lab import Lab
from fabsleuth.models.prompts import prompt

ROLE = "judge"


class Grade(BaseModel):
    reason: str = Field(max_length=400)
    score: int = Field(ge=1, le=5, json_schema_extra={"enum": [1, 2, 3, 4, 5]})


def judge_of(lab: Lab) -> Judge | None:
    """None if the role has no model."""
    chat, failures = lab.chat(ROLE), 0
    if chat is None:
        return None

    def judge(case: Case, row: Result) -> Result:
        nonlocal failures
        if failures >= MOST_OUTAGES:
            return row
        parts = {"question": case.question, "gold": case.gold or "", "answer": plain_text(row.answer)}
        # A token is three characters or more, so the three parts take at most half the window.
        most = chat.endpoint.window // 2
        text = "\n".join(f"<{tag}>{part[:most].replace('<', '‹')}</{tag}>" for tag, part in parts.items())
        try:
            grade = chat.ask(prompt(lab.root, ROLE), text, Grade)
        except Unavailable as error:
            failures += 1
            lab.notice(f"Some answers were not judged. {error}")
            return row
        failures = 0
        return row.model_copy(
            update={"judge": grade.score, "judge_reason": grade.reason} | _decided(row, grade)
        )

    return judge


def _decided(row: Result, grade: Grade) -> dict[str, object]:
    passed = grade.score >= PASS_MARK
    if row.objective or passed == row.passed:
        return {}
    return {
        "passed": passed,
        "anywhere": passed,
        "outcome": "right" if passed else "wrong",
        "reason": "" if passed else f"the judge gave {grade.score}: {grade.reason}",
        "component": "" if passed else "wording",
    }
