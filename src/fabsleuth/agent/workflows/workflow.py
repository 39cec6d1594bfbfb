"""The one format of built-in and lab-confirmed workflows."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

Intent = Literal[
    "root_cause", "failure_modes", "similar_jobs", "information", "test_data", "image", "unclear"
]


class WorkflowStep(BaseModel):
    """A tool call. Every linked slot that the tool has an argument for is passed to it.

    Attributes:
        tool: None marks a gap: a step that no tool covers.
        arguments: Values that linked slots outrank. "$question" is the question's text, "$lots" a slot, and
            "$1.lot" the column `lot` of step 1's rows.
        when: The step runs only if one of these slots is linked.
        unless: The step is left out if one of these slots is linked.
        ignore: Slots that this step is not given.
        optional: Whether the answer stands without it, where its data is not loaded.
    """

    model_config = ConfigDict(extra="forbid")

    tool: str | None = None
    task: str = ""
    description: str = ""
    arguments: dict[str, Any] = {}
    when: list[str] = []
    unless: list[str] = []
    ignore: list[str] = []
    optional: bool = False


class Workflow(BaseModel):
    """
    Attributes:
        thought: Why these steps answer such a question.
        examples: Questions with names masked, as `<lot>` or `<test>`. The router learns from them.
        free_text: Whether the question is a description, to be taken whole rather than as names and conditions.
        refusal: For questions that fabsleuth cannot answer: what to say.
    """

    model_config = ConfigDict(extra="forbid")

    name: str
    intent: Intent = "test_data"
    thought: str = ""
    steps: list[WorkflowStep] = []
    examples: list[str]
    free_text: bool = False
    refusal: str | None = None

    @field_validator("examples", mode="before")
    @classmethod
    def _one_a_line(cls, examples: Any) -> Any:
        return (
            [line.strip() for line in examples.splitlines() if line.strip()]
            if isinstance(examples, str)
            else examples
        )
