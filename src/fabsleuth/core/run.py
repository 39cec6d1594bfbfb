"""The record of one question: what was done, what was found and what was answered."""

import re
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from fabsleuth.core.finding import Finding

Status = Literal["running", "answered", "cannot_answer", "needs_review", "failed"]


class Evidence(BaseModel):
    """One tool call and what it found. Answers cite it by `id`, as `[E1]`."""

    id: str
    tool: str
    arguments: dict[str, Any]
    finding: Finding


class Claim(BaseModel):
    """A sentence of the answer. A hypothesis is the model's own, and is labelled so."""

    text: str
    kind: Literal["fact", "hypothesis"] = "fact"
    evidence: list[str] = []


class Step(BaseModel):
    """One thing that happened in a run, stored as it happened."""

    kind: Literal["link", "route", "plan", "tool", "stage", "model", "verify", "review"]
    title: str
    details: dict[str, Any] = {}
    error: str | None = None
    seconds: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


class Usage(BaseModel):
    """`cost` is that of the calls to models that have a price, and None if there were none."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    seconds: float = 0.0


class FilesOfKind(BaseModel):
    """Ids only rise, so these two numbers tell later what came and what went."""

    files: int
    newest: int


class Provenance(BaseModel):
    """What a run was made with. It holds no secret.

    Attributes:
        models: The model of each role that was called.
        prompts: The version of each prompt that was used.
        settings: Those that were given, by flag, environment or file, with every key of `[agent]`.
        sources: What was loaded when the run began, by kind.
    """

    version: str
    models: dict[str, str] = {}
    prompts: dict[str, str] = {}
    settings: dict[str, Any] = {}
    sources: dict[str, FilesOfKind] = {}

    def flat_settings(self) -> dict[str, Any]:
        """By dotted names, such as `agent.rounds`."""
        return dict(_flat(self.settings, ""))


def _flat(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


class Run(BaseModel):
    """A question and its answer. `status` is `running` only while the answer is being worked out."""

    id: str
    question: str
    conversation: str
    started_at: datetime
    planner: str
    model: str
    intent: str = "unclear"
    status: Status = "running"
    answer: str = ""
    claims: list[Claim] = []
    evidence: list[Evidence] = []
    notices: list[str] = []
    usage: Usage = Usage()
    ticket: int | None = None
    provenance: Provenance | None = None

    @property
    def plain_answer(self) -> str:
        """Without Markdown's escapes, which are all the markup that an answer has."""
        return unescaped(self.answer)


def unescaped(markdown: str) -> str:
    return re.sub(r"\\(\W)", r"\1", markdown)


def stopped_at(limit: str) -> str:
    return f"The run stopped at its limit of {limit}."


under_way: ContextVar[Run | None] = ContextVar("run", default=None)


def note_prompt(name: str, version: str) -> None:
    """Record that the run under way, if there is one, used this version of a prompt."""
    if (run := under_way.get()) and run.provenance:
        run.provenance.prompts[name] = version
