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
        arguments: Values that linked slots outrank. "$question" is the question's text, "$lots" a slot or
            hint, and "$1.lot" the column `lot` of step 1's rows.
        when: The step runs only if one of these slots or hints is linked.
        unless: The step is left out if one of these is linked.
        ignore: Slots that this step is not given.
        optional: Whether the answer stands without it, where its data is not loaded.
        leads: Whether its conclusion joins the first step's in the answer's first paragraph.
        stands_in: Whether a good match of its own answers where a needed step could not.
        retrieval: Whether it is background reading, which `[agent] retrieval = false` leaves out.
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
    leads: bool = False
    stands_in: bool = False
    retrieval: bool = False

    def applies(self, stated: set[str]) -> bool:
        return (not self.when or not stated.isdisjoint(self.when)) and stated.isdisjoint(self.unless)


class Workflow(BaseModel):
    """
    Attributes:
        thought: Why these steps answer such a question.
        examples: Questions with names masked, as `<lot>` or `<test>`. The router learns from them.
        free_text: Whether the question is a description, to be taken whole and not as names and conditions.
        whole: Whether its steps cover every part of a question, which is then not split into goals.
        exact: Whether the answer is a figure that a condition left out would make wrong.
        requires: Slots without which the question is incomplete.
        shares: Slots that it takes from any part of a question with several goals.
        cannot: By a hint or slot, what the workflow cannot do. The answer then starts with it.
        taught: Confirmed by the lab from few examples: recognised by its nearest example, not by the router.
        refusal: For questions that fabsleuth cannot answer: what to say.
    """

    model_config = ConfigDict(extra="forbid")

    name: str
    intent: Intent = "test_data"
    thought: str = ""
    steps: list[WorkflowStep] = []
    examples: list[str]
    free_text: bool = False
    whole: bool = False
    exact: bool = False
    requires: list[str] = []
    shares: list[str] = []
    cannot: dict[str, str] = {}
    taught: bool = False
    refusal: str | None = None

    def first_tool(self, stated: set[str]) -> str | None:
        return next((step.tool for step in self.steps if step.applies(stated)), None)

    @field_validator("examples", mode="before")
    @classmethod
    def _one_a_line(cls, examples: Any) -> Any:
        return (
            [line.strip() for line in examples.splitlines() if line.strip()]
            if isinstance(examples, str)
            else examples
        )
