"""Which chat model a role uses, and how to reach it."""

import os
from dataclasses import dataclass, field

from pydantic import Field

from fabsleuth.core.errors import UsageError
from fabsleuth.core.settings import Section, Settings
from fabsleuth.monitoring.prices import Price, prices

PROVIDERS = ("ollama", "openai", "azure", "anthropic")
OLLAMA_URL = "http://127.0.0.1:11434/v1"


class Role(Section):
    """`[roles.NAME]`. What a role leaves out comes from `[roles.default]`, then from the main model.

    Attributes:
        key_variable: The environment variable that holds the key.
        window: The tokens that the server accepts. Ollama cuts a longer prompt silently.
        timeout: Seconds for one call, its retries included.
    """

    model: str | None = None
    url: str | None = None
    key_variable: str | None = None
    window: int | None = Field(None, ge=1024)
    timeout: float = Field(90, gt=0)


@dataclass(frozen=True)
class Endpoint:
    provider: str
    name: str
    url: str | None
    window: int
    timeout: float
    price: Price | None
    key: str | None = field(repr=False)

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"


def endpoint_for(settings: Settings, role: str) -> Endpoint | None:
    """The role's model, or None if it has none."""
    roles = settings.sections("roles", Role)
    own = roles.get("default", Role()).model_copy(
        update=roles.get(role, Role()).model_dump(exclude_unset=True)
    )
    model = own.model or settings.model
    if model.lower() == "none":
        return None
    provider, _, name = model.partition(":")
    if provider not in PROVIDERS or not name:
        raise UsageError(
            f'The model "{model}" is not "none" or PROVIDER:NAME. Providers: {", ".join(PROVIDERS)}. '
            "Use openai for vLLM, llama.cpp and any other chat-completions server."
        )
    # The main key goes only to the main server.
    main_server = own.url is None and (settings.model == "none" or settings.model.startswith(f"{provider}:"))
    url = settings.model_url if main_server else own.url
    main_key = settings.model_key.get_secret_value() if main_server and settings.model_key else None
    return Endpoint(
        provider=provider,
        name=name,
        url=url or (OLLAMA_URL if provider == "ollama" else None),
        window=own.window or (4096 if provider == "ollama" else 32768),
        timeout=own.timeout,
        price=prices(settings).get(model.lower()),
        key=os.environ.get(own.key_variable) if own.key_variable else main_key,
    )
