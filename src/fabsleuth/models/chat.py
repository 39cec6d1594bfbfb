"""A chat model behind one small interface. This is the only module that imports pydantic-ai.

Requests go through its `direct` API, which has no banner, version check or spans of its own.
"""

import json
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import httpx2
from anyio.from_thread import start_blocking_portal
from pydantic import BaseModel, ValidationError
from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from fabsleuth.core.errors import FabsleuthError, Unavailable
from fabsleuth.core.run import Step, stopped_at, under_way
from fabsleuth.core.tool import describe_invalid
from fabsleuth.models.conventions import (
    message_content,
    model_attributes,
    server_attributes,
    usage_attributes,
)
from fabsleuth.models.endpoint import Endpoint
from fabsleuth.models.messages import (
    Message,
    Refused,
    ToolCall,
    ToolOffer,
    TooLong,
    json_object,
    without_thinking,
)
from fabsleuth.monitoring.monitor import Monitor, Span, said
from fabsleuth.monitoring.redaction import HIDDEN, bare_urls
from fabsleuth.monitoring.usage import Spent

Shape = TypeVar("Shape", bound=BaseModel)

# The providers' clients retry 408, 409, 429, 5xx and lost connections with backoff, honouring Retry-After.
RETRIES = 3
LONGEST_BOUND = 1000
LONGEST_REPLY = 4096


@dataclass
class Chat:
    endpoint: Endpoint
    role: str
    record: Callable[[Step], None]
    deadline: float
    limit_reached: Callable[[], str | None]
    monitor: Monitor

    def send(
        self,
        instructions: str,
        history: Sequence[Message],
        *,
        tools: Sequence[ToolOffer] = (),
        schema: dict[str, Any] | None = None,
        max_tokens: int | None = None,
    ) -> Message:
        """One call, recorded as a step. Raises `Unavailable` however it fails, and past the run's budget."""
        if limit := self.limit_reached():
            raise Unavailable(stopped_at(limit))
        max_tokens = min(max_tokens or LONGEST_REPLY, self.endpoint.window // 4)
        # The client's import takes half a second, which is no part of the model's time.
        import_module(
            f"pydantic_ai.models.{'anthropic' if self.endpoint.provider == 'anthropic' else 'openai'}"
        )
        with self._recorded(history[-1].text) as (span, step, spent):
            span.set(
                {"gen_ai.request.max_tokens": max_tokens, "gen_ai.output.type": "json" if schema else "text"}
            )
            span.content("gen_ai.system_instructions", said("system", instructions)["parts"])
            span.content("gen_ai.input.messages", [message_content(message) for message in history])
            try:
                with start_blocking_portal() as portal:
                    response = portal.call(self._request, instructions, history, tools, schema, max_tokens)
                reply = _reply(response)
            except Exception as error:
                span.set({"error.type": str(getattr(error, "status_code", None) or type(error).__name__)})
                failure = self._explain(error)
                if not isinstance(failure, Refused) and time.monotonic() < self.deadline:
                    step.details["outage"] = True
                step.error = str(failure)
                raise failure from None
            step.details |= {"reply": reply.text, "calls": [asdict(call) for call in reply.calls]}
            used, reason = response.usage, response.finish_reason or "stop"
            spent.input_tokens, spent.output_tokens = used.input_tokens, used.output_tokens
            spent.cached_tokens = used.cache_read_tokens
            span.set(
                {
                    "gen_ai.response.id": response.provider_response_id,
                    "gen_ai.response.model": response.model_name,
                    "gen_ai.response.finish_reasons": [reason],
                }
            )
            span.content("gen_ai.output.messages", [message_content(reply) | {"finish_reason": reason}])
            return reply

    def send_for_json(
        self,
        instructions: str,
        history: Sequence[Message],
        schema: dict[str, Any],
        max_tokens: int | None = None,
    ) -> Message:
        """A call whose reply follows the schema: by the server's grammar, or on request where it has none."""
        try:
            return self.send(instructions, history, schema=_for_a_grammar(schema), max_tokens=max_tokens)
        except TooLong:
            raise
        except Refused:
            return self.send(
                f"{instructions}\n\nReply with JSON of this schema: {json.dumps(schema)}",
                history,
                max_tokens=max_tokens,
            )

    def ask(
        self,
        instructions: str,
        prompt: str,
        shape: type[Shape],
        *,
        check: Callable[[Shape], None] = lambda reply: None,
        schema: dict[str, Any] | None = None,
        max_tokens: int | None = None,
    ) -> Shape:
        """A typed reply. One that does not fit, or for which `check` raises, goes back to the model once.

        Args:
            schema: A narrower schema than the shape's own, to hold the model to.
        """
        history = [Message("user", prompt)]
        for _ in range(2):
            reply = self.send_for_json(instructions, history, schema or shape.model_json_schema(), max_tokens)
            try:
                typed = shape.model_validate(json_object(reply.text))
                check(typed)
            except ValidationError as error:
                problem = f"That is not the JSON asked for ({describe_invalid(error)})."
            except FabsleuthError as error:
                problem = str(error)
            else:
                return typed
            history += [
                Message("assistant", reply.text[:4000]),
                Message("user", f"{problem} Send it again, mended."),
            ]
        raise Unavailable(f"The model {self.endpoint} sent no usable reply in two tries.")

    @contextmanager
    def _recorded(self, sent: str) -> Iterator[tuple[Span, Step, Spent]]:
        """A call's span, its step in the run, and its row for `fabsleuth usage`."""
        endpoint, started = self.endpoint, time.monotonic()
        step = Step(kind="model", title=f"{endpoint} as {self.role}", details={"sent": sent})
        spent = Spent("model", self.role, model=str(endpoint))
        attributes = model_attributes(endpoint) | server_attributes(endpoint) | {"fabsleuth.role": self.role}
        if (run := under_way.get()) and run.provenance:
            run.provenance.models[self.role] = str(endpoint)
        try:
            with self.monitor.span("chat", endpoint.name, attributes) as span:
                yield span, step, spent
                step.input_tokens, step.output_tokens = spent.input_tokens, spent.output_tokens
                if endpoint.price:
                    step.cost = endpoint.price.of(
                        spent.input_tokens, spent.cached_tokens, spent.output_tokens
                    )
                span.set(usage_attributes(spent) | {"fabsleuth.cost": step.cost})
        finally:
            step.seconds = spent.seconds = time.monotonic() - started
            spent.failed = step.error is not None
            self.monitor.count(spent)
            self.record(step)

    async def _request(
        self,
        instructions: str,
        history: Sequence[Message],
        tools: Sequence[ToolOffer],
        schema: dict[str, Any] | None,
        max_tokens: int,
    ) -> messages.ModelResponse:
        seconds = min(self.endpoint.timeout, self.deadline - time.monotonic())
        if seconds <= 0:
            raise TimeoutError("the run's time is used up")
        parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.parameters,
                    strict=False,
                )
                for tool in tools
            ],
            output_mode="native" if schema else "text",
            output_object=OutputObjectDefinition(schema, name="reply", strict=False) if schema else None,
        )
        settings = ModelSettings(
            max_tokens=max_tokens,
            request_timeout=seconds,
            max_retries=RETRIES,
        )
        # Hosted reasoning models reject a temperature.
        if self.endpoint.url and self.endpoint.provider in ("ollama", "openai"):
            settings["temperature"] = 0
        async with httpx2.AsyncClient(verify=_trust(), timeout=httpx2.Timeout(seconds, connect=5)) as client:
            model, sent = _model(self.endpoint, client), _history(instructions, history)
            return await model_request(
                model, sent, model_settings=settings, model_request_parameters=parameters, instrument=False
            )

    def _explain(self, error: Exception) -> Unavailable:
        status, body = getattr(error, "status_code", None), getattr(error, "body", None)
        told = f"HTTP {status}, {body.get('message', body)}" if isinstance(body, dict) else str(error)
        told = told.replace(self.endpoint.key, HIDDEN) if self.endpoint.key else told
        detail = " ".join(bare_urls(told).split())[:300] or type(error).__name__
        text = f"The model {self.endpoint} failed: {detail}"
        if isinstance(error, exceptions.ModelContextWindowExceededError):
            return TooLong(text)
        # llama.cpp answers 500 where it was started without support for tools.
        unsupported = isinstance(error, exceptions.ModelFeatureUnsupportedError)
        if unsupported or status in (400, 422, 501) or (status == 500 and "tool" in detail):
            return Refused(text)
        return Unavailable(text)


def _for_a_grammar(schema: Any) -> Any:
    """Without long bounds on length, which a grammar spells out and which crash Ollama's runner."""
    if isinstance(schema, list):
        return [_for_a_grammar(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if not (key == "maxLength" and value > LONGEST_BOUND)}
    return {key: _for_a_grammar(value) for key, value in kept.items()}


@cache
def _trust() -> ssl.SSLContext:
    """Reading the system's certificates was most of what a call cost on this side."""
    return httpx2.create_ssl_context()


def _model(endpoint: Endpoint, client: httpx2.AsyncClient) -> Model:
    if endpoint.provider == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AnthropicProvider(api_key=endpoint.key, base_url=endpoint.url, http_client=client)
        return AnthropicModel(endpoint.name, provider=anthropic)

    from pydantic_ai.models.ollama import OllamaModel
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.azure import AzureProvider
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    if endpoint.provider == "ollama":
        return OllamaModel(
            endpoint.name, provider=OllamaProvider(endpoint.url, endpoint.key, http_client=client)
        )
    if endpoint.provider == "azure":
        azure = AzureProvider(azure_endpoint=endpoint.url, api_key=endpoint.key, http_client=client)
        return OpenAIChatModel(endpoint.name, provider=azure)
    if endpoint.url:
        server = OpenAICompatibleProvider(
            "server", base_url=endpoint.url, api_key=endpoint.key, http_client=client
        )
        return OpenAIChatModel(endpoint.name, provider=server)
    return OpenAIChatModel(endpoint.name, provider=OpenAIProvider(api_key=endpoint.key, http_client=client))


def _history(instructions: str, history: Sequence[Message]) -> list[messages.ModelMessage]:
    sent: list[messages.ModelMessage] = [messages.ModelRequest([messages.SystemPromptPart(instructions)])]
    for message in history:
        if message.role == "assistant":
            calls = [
                messages.ToolCallPart(call.name, call.arguments or {}, call.id) for call in message.calls
            ]
            text = [messages.TextPart(message.text)] if message.text else []
            sent.append(messages.ModelResponse([*text, *calls]))
        elif message.role == "tool":
            (call,) = message.calls
            sent.append(messages.ModelRequest([messages.ToolReturnPart(call.name, message.text, call.id)]))
        else:
            sent.append(messages.ModelRequest([messages.UserPromptPart(message.text)]))
    return sent


def _reply(response: messages.ModelResponse) -> Message:
    calls = [
        ToolCall(
            part.tool_name,
            json_object(part.args or "{}") if isinstance(part.args, str) else part.args or {},
            part.tool_call_id,
        )
        for part in response.tool_calls
    ]
    text = without_thinking(response.text or "")
    return Message("assistant", text, calls, cut_off=response.finish_reason == "length")
