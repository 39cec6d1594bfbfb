"""What a question names, in the form that tools take."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel


class Linked(BaseModel):
    """The reading of one question.

    Attributes:
        slots: Tool arguments by their usual names, such as `lots`, `test`, `by` and `below`.
        unknown: For each slot that names something that does not exist, the message to give.
        carried: The slots that come from an earlier turn.
        unread: Conditions in the question that no slot holds.
        notes: Assumptions that the answer should state.
        masked: The question with each name replaced by its kind, for the router.
        paths: The files that the question names, which the run may read.
        earlier: The previous question and its conclusion, for a model.
        workflow: The workflow that answered.
        repeats: The earlier workflow that a follow-up such as "and lot B?" asks for again.
    """

    slots: dict[str, Any] = {}
    unknown: dict[str, str] = {}
    carried: list[str] = []
    unread: list[str] = []
    notes: list[str] = []
    masked: str = ""
    paths: tuple[Path, ...] = ()
    earlier: str = ""
    workflow: str | None = None
    repeats: str = ""
