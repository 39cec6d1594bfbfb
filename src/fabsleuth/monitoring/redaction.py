"""Keeping keys and passwords out of what is recorded."""

import os
import re
from collections.abc import Iterator
from typing import Any

from fabsleuth.core.finding import plain
from fabsleuth.core.settings import Settings

HIDDEN = "…"
_SECRET_NAME = re.compile(r"(key|password|passwd|token|secret|authorization)$", re.IGNORECASE)
# A password may hold any character, "/" and "@" among them, so all up to the last "@" goes.
_URL_USER = re.compile(r"(?<=://)\S{0,500}@")
_URL_QUERY = re.compile(r"(://[^\s?]{0,2000}\?)[^\s\"'\\]*")
_SHORTEST_SECRET = 4


def shown_settings(settings: Settings) -> dict[str, Any]:
    """The settings that were given, without their secrets."""
    fields = type(settings).model_fields
    given = {name: value for name, value in settings if name != "workspace" and value != fields[name].default}
    shown: dict[str, Any] = _shown("", plain(given))
    return shown


def without_secrets(text: str, settings: Settings) -> str:
    for secret in sorted(_secrets("", dict(settings)), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    return bare_urls(text)


def _shown(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shown(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shown(name, item) for item in value]
    if _SECRET_NAME.search(name):
        return HIDDEN
    if not isinstance(value, str):
        return value
    # Such a setting is one URL, so a space does not end its password.
    return bare_urls(value.strip().replace(" ", "%20") if name.endswith("url") else value)


def bare_urls(text: str) -> str:
    return _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_USER.sub(f"{HIDDEN}@", text))


def _secrets(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets(key, item)
    elif hasattr(value, "get_secret_value"):
        yield value.get_secret_value()
    elif isinstance(value, str) and name.endswith("_variable"):
        yield os.environ.get(value, "")
    elif isinstance(value, str) and _SECRET_NAME.search(name):
        yield value
