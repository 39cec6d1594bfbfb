"""A model call as OpenTelemetry's semantic conventions for generative AI describe it."""

from typing import Any
from urllib.parse import urlsplit

from fabsleuth.models.endpoint import Endpoint
from fabsleuth.models.messages import Message
from fabsleuth.monitoring.monitor import said
from fabsleuth.monitoring.usage import Spent


def model_attributes(endpoint: Endpoint) -> dict[str, Any]:
    provider = "azure.ai.openai" if endpoint.provider == "azure" else endpoint.provider
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": endpoint.name}


def server_attributes(endpoint: Endpoint) -> dict[str, Any]:
    try:
        url = urlsplit(endpoint.url or "")
        port = url.port or (443 if url.scheme == "https" else 80)
    except ValueError:
        return {}
    return {"server.address": url.hostname, "server.port": port} if url.hostname else {}


def usage_attributes(spent: Spent) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": spent.input_tokens,
        "gen_ai.usage.cache_read.input_tokens": spent.cached_tokens or None,
        "gen_ai.usage.output_tokens": spent.output_tokens,
    }


def message_content(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        response = {"type": "tool_call_response", "id": message.calls[0].id, "response": message.text}
        return {"role": "tool", "parts": [response]}
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.calls
    ]
    text = said(message.role, message.text)["parts"] if message.text else []
    return {"role": message.role, "parts": [*text, *calls]}
