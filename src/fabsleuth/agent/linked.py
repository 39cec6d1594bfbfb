"""What a question names, in the form that tools take."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

# A question of this many words is a description, whose numbers and codes are not filters.
_NARRATIVE_WORDS = 14


class Linked(BaseModel):
    """The reading of one question.

    Attributes:
        slots: Tool arguments by their usual names, such as `lots`, `test`, `by` and `below`.
        further: For slots that hold one value, the others that the question names.
        hints: Values for a step that asks for them by name, such as `$compared`.
        unknown: For each slot that names something that does not exist, the message to give. Under `name`
            stands a name of no known kind.
        carried: The slots that come from an earlier turn.
        recalled: The test, bin, job or die of the turn before, for a workflow that cannot do without one.
        unread: Conditions in the question that no slot holds.
        notes: Assumptions that the answer should state.
        masked: The question with each name replaced by its kind, for the router.
        prose: The same with the tests left as words, as a description of a failure has them.
        paths: The files that the question names, which the run may read.
        earlier: The previous question and its conclusion, for a model.
        described: What "this" means in a question about a failure: the description or test before.
        workflow: The workflow that answered.
        repeats: The earlier workflow that a follow-up such as "and lot B?" asks for again.
    """

    slots: dict[str, Any] = {}
    further: dict[str, list[Any]] = {}
    hints: dict[str, Any] = {}
    unknown: dict[str, str] = {}
    carried: list[str] = []
    recalled: dict[str, Any] = {}
    unread: list[str] = []
    notes: list[str] = []
    masked: str = ""
    prose: str = ""
    paths: tuple[Path, ...] = ()
    earlier: str = ""
    described: str = ""
    workflow: str | None = None
    repeats: str = ""

    @property
    def stated(self) -> set[str]:
        """The slots and hints that the question speaks of, whether or not their names exist."""
        return {*self.slots, *self.hints, *self.unknown}

    @property
    def is_narrative(self) -> bool:
        return len(self.masked.split()) >= _NARRATIVE_WORDS
