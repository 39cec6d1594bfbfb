"""The record of one question: what was done, what was found and what was answered."""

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


class Usage(BaseModel):
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0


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
