"""The rows of an evaluation, one for each run, and the folder that keeps them as they finish."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fabsleuth.core.export import to_csv
from fabsleuth.evaluation.cases import Case
from fabsleuth.evaluation.scoring import Outcome

# The lowest of the judge's grades that is a pass.
PASS_MARK = 4


class Result(BaseModel):
    """One case, answered in one arm: a configuration, or another agent.

    Attributes:
        component: Where a miss is traced to.
        outage: What was down. Such a row is left out of every figure.
        judge: The judge's 1 to 5, where the case has a gold answer.
        steps: How the question was read and routed, and the tool calls.
        prompts: The version of each prompt that the run used.
        case: A digest of the case, so that one that is edited is run again.
    """

    arm: str
    id: str
    category: str
    question: str
    passed: bool
    outcome: Outcome
    reason: str
    component: str
    anywhere: bool
    objective: bool
    unsupported: list[str]
    judge: int | None = None
    judge_reason: str = ""
    outage: str
    seconds: float
    model_calls: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    steps: list[str]
    prompts: dict[str, str]
    answer: str
    run: str
    case: str


def digest(case: Case) -> str:
    return hashlib.sha256(case.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:12]


class Journal:
    """`runs.jsonl` is the record, and `runs.csv` the same rows for a spreadsheet."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._record, self._table = folder / "runs.jsonl", folder / "runs.csv"

    def read(self) -> list[Result]:
        """The latest row of each arm and case."""
        latest = {}
        for line in self._record.read_bytes().splitlines() if self._record.exists() else []:
            # A stop may have cut a row short, and then its case is run again.
            with contextlib.suppress(ValidationError):
                row = Result.model_validate_json(line)
                latest[row.arm, row.case] = row
        return list(latest.values())

    def append(self, row: Result) -> None:
        with self._record.open("ab") as file:
            file.write(b"\n" + row.model_dump_json().encode())
        table = to_csv([row.model_dump()])
        # Excel locks a file that it has open. `tidy` writes the rows that this misses.
        with contextlib.suppress(PermissionError), self._table.open("ab") as file:
            file.write(table.partition(b"\r\n")[2] if file.tell() else table)

    def tidy(self, rows: Sequence[Result]) -> None:
        """Leave just these rows in the table."""
        self._table.write_bytes(to_csv([row.model_dump() for row in rows]))
