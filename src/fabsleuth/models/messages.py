"""What is sent to a chat model and what comes back, with the sloppiness of real replies read past."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from fabsleuth.core.errors import Unavailable


class Refused(Unavailable):
    """The server is up but turned the request down, as for tools or a schema that it does not support."""


class TooLong(Refused):
    """The request is larger than the model's window."""


@dataclass(frozen=True)
class ToolOffer:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    """`arguments` is None where the model's JSON was broken."""

    name: str
    arguments: dict[str, Any] | None
    id: str = ""


@dataclass(frozen=True)
class Message:
    """An assistant's message may hold `calls`; a tool's message is the result of its one call."""

    role: Literal["user", "assistant", "tool"]
    text: str
    calls: list[ToolCall] = field(default_factory=list)
    cut_off: bool = False


def tokens(text: str) -> int:
    """A cautious estimate: ids and figures take about one token for three bytes."""
    return len(text.encode(errors="replace")) // 3 + 1


def without_thinking(text: str) -> str:
    return re.sub(r"\A.*</think>|<think>.*\Z", "", text, flags=re.DOTALL).strip()


def json_object(text: str) -> dict[str, Any] | None:
    """The JSON object that the text holds, inside a fence or prose too. None if it is broken or cut off."""
    start = text.find("{")
    if start < 0:
        return None
    try:
        found: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text, start)[0]
    except (ValueError, RecursionError):
        return None
    return found


def call_in_text(text: str) -> ToolCall | None:
    """A tool call written as plain text, in the forms that chat templates use."""
    found = json_object(text) or {}
    found = found["function"] if isinstance(found.get("function"), dict) else found
    name = found.get("tool") or found.get("name")
    arguments = found.get("arguments", found.get("parameters", {}))
    if isinstance(arguments, str):
        arguments = json_object(arguments)
    if not isinstance(name, str):
        return None
    return ToolCall(name, arguments if isinstance(arguments, dict) else None)
