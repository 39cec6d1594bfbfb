"""`code`: the model writes Python over the tools, which is type-checked and run in the Monty sandbox."""

import ast
import re
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel, Field
from pydantic_monty import Monty, MontyError, ResourceLimits

from fabsleuth.agent.executor import Call, Executor
from fabsleuth.agent.literals import gives_advice, is_neutral
from fabsleuth.agent.opening import Opening
from fabsleuth.agent.planners import offers
from fabsleuth.agent.planners.conclusion import conclude
from fabsleuth.agent.planners.proposal import propose
from fabsleuth.core.errors import FabsleuthError, UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.run import Claim
from fabsleuth.core.tool import Tool
from fabsleuth.core.wording import listing
from fabsleuth.models.chat import Chat
from fabsleuth.models.prompts import prompt
from fabsleuth.store.reviews import NeedsReview

MOST_CALLS = 40
# Monty counts only its own time, so the tools' is bounded by the run's deadline.
LIMITS = ResourceLimits(max_feed_duration_secs=5, max_memory=200 << 20, max_total_sleep_secs=0)
_PRELUDE = """
from typing import Any, Literal, TypedDict
class Finding(TypedDict):
    summary: str
    rows: list[dict[str, Any]]
"""


class Program(BaseModel):
    code: str = Field(max_length=4000)

    def __str__(self) -> str:
        return self.code


def plan(executor: Executor, opening: Opening, chat: Chat) -> list[Claim]:
    tools = offers.working_tools(executor, opening.shortlist)
    shortlist = offers.shortlist(tools, chat)
    listed = offers.signatures(executor, shortlist, narrow=offers.is_small(chat))
    instructions = prompt(executor.lab.root, "code", tools=listed)
    stubs = _PRELUDE + offers.signatures(executor, tools, everything=True)
    with Monty(request_timeout=30) as pool:

        def check(program: Program) -> None:
            # The whole text is type-checked before its first line runs, and that line stops it.
            try:
                with pool.checkout(
                    type_check=True, type_check_stubs=stubs, type_check_format="concise"
                ) as session:
                    session.feed_run(f"assert int('0'), 'checked'\n{program.code}")
            except MontyError as error:
                if not str(error).startswith("AssertionError: checked"):
                    raise UsageError(str(error)[:600]) from None

        schema = _calls_only(shortlist) if offers.is_small(chat) else None
        program = propose(executor, chat, instructions, opening.task, Program, check, schema)
        if executor.settings.dry_run:
            return []
        _run(executor, pool, program.code, tools)
    return conclude(executor, chat, opening)


def _calls_only(tools: Sequence[Tool]) -> dict[str, Any]:
    """A small model writes its own definitions of the tools, unless it is held to one or two calls."""
    value = "('[^'\"\\\\]{1,80}'|[0-9.]{1,8}|True)"
    argument = f"[a-z_]{{1,16}}=({value}|\\[{value}(, {value}){{0,3}}\\])"
    call = f"({'|'.join(tool.name for tool in tools)})\\(({argument}(, {argument}){{0,3}})?\\)"
    code = {"type": "string", "pattern": f"^{call}(; {call})?$"}
    return {"type": "object", "properties": {"code": code}, "required": ["code"]}


def _run(executor: Executor, pool: Monty, code: str, tools: Sequence[Tool]) -> None:
    """A resumed run starts the program again, and its finished calls return their stored evidence."""
    calls: list[str] = []
    waiting: list[NeedsReview] = []

    def host(name: str) -> Callable[..., dict[str, Any]]:
        def call(**arguments: Any) -> dict[str, Any]:
            calls.append(name)
            if waiting or len(calls) > MOST_CALLS or executor.limit_reached():
                raise RuntimeError(
                    f"the limit of {executor.limit_reached() or f'{MOST_CALLS} calls'} is reached"
                )
            try:
                finding = executor.call(name, arguments, by_model=True).finding
            except NeedsReview as review:
                waiting.append(review)
                raise RuntimeError("a person must decide") from None
            except FabsleuthError as error:
                raise ValueError(str(error)) from None
            return {"summary": finding.summary, "rows": finding.rows}

        return call

    result = None
    try:
        with pool.checkout(limits=LIMITS | {"max_suspensions": 4 * MOST_CALLS}) as session:
            lookup = {tool.name: host(tool.name) for tool in tools}
            result = session.feed_run(code, external_lookup=lookup, print_callback=lambda stream, text: None)
    except MontyError as error:
        if not waiting:
            executor.lab.notice(f"The program stopped early: {str(error).partition(':')[0]}.")
    if waiting:
        raise waiting[0]
    if calls and isinstance(result, dict) and not _has_typed_figures(code):
        _keep_result(executor, code, result)


def _keep_result(executor: Executor, code: str, result: dict[Any, Any]) -> None:
    """Only numbers are kept, under plain labels: any text in the result could be the model's own."""
    row = {
        name: value
        for name, value in list(result.items())[:20]
        if re.fullmatch(r"[A-Za-z_]{1,40}", str(name)) and type(value) in (int, float)
        if not gives_advice(name)
    }
    if row:
        figures = listing((f"{name.replace('_', ' ')} = {value:,.6g}" for name, value in row.items()), 20)
        finding = Finding(summary=f"Computed from the evidence above: {figures}.", rows=[row])
        executor.add_evidence(Call(tool="calculate", arguments={"expression": code}), finding)


def _has_typed_figures(code: str) -> bool:
    """Whether a constant could reach the result, rather than pick data as a bound, index or argument."""

    def visit(node: ast.AST) -> bool:
        match node:
            case ast.Compare():
                return False
            case ast.Subscript(value=value):
                return visit(value)
            case ast.Call(func=func, args=arguments) if getattr(func, "id", "") != "dict":
                return any(map(visit, [func, *arguments]))
            case ast.Dict(values=values):
                typed = (value.value for value in values if isinstance(value, ast.Constant))
                return any(not isinstance(value, str) for value in typed) or any(map(visit, values))
            case ast.Constant(value=int() | float() as number):
                return not is_neutral(number)
            case ast.Constant(value=str() as text):
                return bool(re.fullmatch(r"[-+\d\s.e]*\d[\d\s.e]*", text))
        return any(map(visit, ast.iter_child_nodes(node)))

    return visit(ast.parse(code))
