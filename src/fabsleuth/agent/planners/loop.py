"""The thought, action, observation loop, by native tool calls or else by schema-constrained JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fabsleuth.agent.executor import Executor
from fabsleuth.agent.planners import offers
from fabsleuth.agent.planners.observations import SMALLEST, briefing, clip, observation
from fabsleuth.core.errors import FabsleuthError
from fabsleuth.core.run import Evidence
from fabsleuth.core.tool import Tool
from fabsleuth.models.chat import Chat
from fabsleuth.models.messages import Message, Refused, ToolCall, TooLong, call_in_text, json_object, tokens
from fabsleuth.models.prompts import prompt

MOST_TURNS = 12
MOST_CALLS_A_TURN = 8
MOST_WASTED_TURNS = 3
# Observations past this add cost and little else, however large the window.
MOST_OBSERVATION_TOKENS = 2500


@dataclass
class Observed:
    """What came of one call: evidence, or a message such as an error."""

    call: ToolCall
    result: Evidence | str
    first_row: int = 0
    progress: bool = False

    def text(self, allowance: int) -> str:
        if isinstance(self.result, str):
            return clip(self.result, max(allowance, 150))
        return observation(self.result, allowance, self.first_row)


@dataclass
class Loop:
    """Lets a model call tools for one task. It starts from the run's evidence, so a resumed run goes on.

    Attributes:
        task: What to find out. It is never trimmed.
        tools: The tools on offer, the likeliest first.
        role: Further instructions, such as a specialist's brief.
        settled: Whether the evidence is known to cover the task. A model with no native calls then spends
            no turn on choosing a tool.
    """

    executor: Executor
    chat: Chat
    task: str
    tools: list[Tool]
    role: str = ""
    settled: bool = False
    _turns: list[tuple[Message, list[Observed]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._known = list(self.executor.run.evidence)
        self._once = False
        self._window = self.chat.endpoint.window
        self._without_tools = self.executor.lab.shared(_servers_without_tools)

    def gather(self, most_turns: int) -> None:
        """Collect evidence for a part of the question. A model with no native calls makes one call."""
        self._once = True
        self.run(most_turns)

    def run(self, most_turns: int = MOST_TURNS) -> str | None:
        """The model's answer, or None if it stopped without one."""
        wasted = 0
        while wasted < MOST_WASTED_TURNS and len(self._turns) != most_turns:
            if self.executor.limit_reached():
                break
            reply = self._think()
            if not reply.calls:
                return whole_sentences(reply) or None
            observed = [self._act(call) for call in reply.calls]
            self._turns.append((reply, observed))
            if not any(item.progress for item in observed):
                # A model held to a grammar that repeats itself once will do so again.
                again = any(earlier.calls == reply.calls for earlier, _ in self._turns[:-1])
                wasted += (
                    MOST_WASTED_TURNS if not self._native and (again or self.executor.run.evidence) else 1
                )
        return None

    @property
    def _native(self) -> bool:
        return self.chat.endpoint not in self._without_tools

    def _think(self) -> Message:
        try:
            return self._native_turn() if self._native else self._json_turn()
        except TooLong:
            if self._window <= 2048:
                raise
            self._window //= 2
            return self._think()

    def _native_turn(self) -> Message:
        root = self.executor.lab.root
        instructions = f"{prompt(root, 'react')}\n{self.role}".strip()
        offered = offers.native_offers(self.executor, self.tools, self._window * 2 // 5)
        history = self._history(self._room(instructions) - offers.size(offered))
        try:
            reply = self.chat.send(instructions, history, tools=offered)
        except TooLong:
            raise
        except Refused:
            self._without_tools.add(self.chat.endpoint)
            return self._json_turn()
        written = None if reply.calls else call_in_text(reply.text)
        if written:
            return Message(
                "assistant", "", [ToolCall(written.name, written.arguments, f"text{len(self._turns)}")]
            )
        if not reply.calls and not self.executor.run.evidence and not self._turns:
            # Some servers drop the tools without a word, and their model then answers from nothing.
            self._without_tools = {self.chat.endpoint}
            return self._json_turn()
        return Message("assistant", reply.text, reply.calls[:MOST_CALLS_A_TURN], reply.cut_off)

    def _json_turn(self) -> Message:
        if self.settled or (self._once and len(self.executor.run.evidence) > len(self._known)):
            return Message("assistant", "")
        evidence = self.executor.run.evidence
        tried = {item.call.name for _, observed in self._turns for item in observed}
        tools = offers.shortlist(self.tools, self.chat, len(tried))[: offers.MOST_IN_A_GRAMMAR]
        schema, listed = offers.call_schema(self.executor, tools), offers.headlines(tools)
        if evidence:
            schema["anyOf"].insert(0, offers.action("finish", offers.NO_ARGUMENTS))
            listed = f"- finish: The evidence already answers the question.\n{listed}"
        instructions = f"{prompt(self.executor.lab.root, 'action', tools=listed)}\n{self.role}".strip()
        problems = [
            f"{item.call.name} gave: {item.text(SMALLEST)}"
            for _, observed in self._turns
            for item in observed
            if isinstance(item.result, str)
        ]
        text = situation(self.executor, self.chat, self.task, problems[-2:])
        reply = self.chat.send_for_json(instructions, [Message("user", text)], schema)
        call = reply.calls[0] if reply.calls else call_in_text(reply.text)
        if call is None:
            is_prose = json_object(reply.text) is None and "{" not in reply.text
            return reply if is_prose else Message("assistant", "", [ToolCall("", None)])
        return Message("assistant", "", [] if call.name == "finish" else [call])

    def _room(self, instructions: str) -> int:
        """The tokens left for evidence, with a quarter of the window kept for the reply."""
        return max(SMALLEST, self._window * 3 // 4 - tokens(instructions) - tokens(self.task))

    def _history(self, room: int) -> list[Message]:
        turns = self._turns[-max(1, room // (4 * SMALLEST)) :]
        count = len(self._known) + sum(len(observed) for _, observed in turns)
        each = max(SMALLEST, min(MOST_OBSERVATION_TOKENS, (room - SMALLEST * len(turns)) // max(1, count)))
        found = briefing(self._known, each * len(self._known)) if self._known else ""
        history = [Message("user", f"{found}\nQuestion: {self.task}".strip())]
        for reply, observed in turns:
            history.append(Message("assistant", clip(reply.text, SMALLEST), reply.calls))
            history += [Message("tool", item.text(each), [item.call]) for item in observed]
        return history

    def _act(self, call: ToolCall) -> Observed:
        evidence = self.executor.run.evidence
        if call.arguments is None:
            return Observed(call, "That was not valid JSON. Send the call again.")
        if call.name == "recall":
            return self._recall(call, call.arguments, evidence)
        if call.name == "more_tools":
            names = str(call.arguments.get("names"))
            self.tools = sorted(self.tools, key=lambda tool: f"'{tool.name}'" not in names)
            return Observed(call, "Those tools are now on offer.")
        if call.name not in {tool.name for tool in self.tools}:
            return Observed(call, f"There is no tool {call.name} that you can use.")
        before = len(evidence)
        try:
            result = self.executor.call(call.name, call.arguments, by_model=True)
        except FabsleuthError as error:
            return Observed(call, str(error))
        if len(evidence) == before:
            seen = observation(result, 150)
            return Observed(call, f"That call was already made. Its result is {result.id}:\n{seen}")
        self.executor.state.deliberate += [result.id] if self._native else []
        return Observed(call, result, progress=True)

    def _recall(self, call: ToolCall, arguments: dict[str, Any], evidence: Sequence[Evidence]) -> Observed:
        wanted = next((item for item in evidence if item.id == arguments.get("id")), None)
        if wanted is None:
            return Observed(call, f"There is no evidence {arguments.get('id')}.")
        first_row = arguments.get("first_row")
        again = any(item.call.arguments == arguments for _, observed in self._turns for item in observed)
        return Observed(
            call, wanted, max(0, first_row) if isinstance(first_row, int) else 0, progress=not again
        )


def situation(executor: Executor, chat: Chat, task: str, done: Sequence[str] = ()) -> str:
    """The evidence, what has been done, and the question, for a prompt that stands alone."""
    evidence, window = executor.run.evidence, chat.endpoint.window
    # A small window goes with a slow model, which gains by a short prompt.
    allowance = min(window // 2 - tokens(task), len(evidence) * min(MOST_OBSERVATION_TOKENS, window // 16))
    found = [briefing(evidence, allowance)] if evidence else []
    so_far = ["So far:", *(f"- {clip(line, SMALLEST)}" for line in done[-15:])] if done else []
    return "\n".join([*found, *so_far, f"Question: {task}"])


def whole_sentences(reply: Message) -> str:
    """The reply's text without a sentence that was cut off, whose last figure may be incomplete."""
    return reply.text.rpartition(". ")[0] if reply.cut_off else reply.text


def _servers_without_tools(_lab: object) -> set[object]:
    return set()
