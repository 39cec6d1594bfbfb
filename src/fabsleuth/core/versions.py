"""The lab's versions of prompts and of `[agent]`: files in `prompts/`, and a ledger of the active ones."""

import hashlib
import tomllib
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, RootModel, ValidationError

from fabsleuth.core.errors import UsageError

FOLDER, LEDGER = "prompts", "versions.json"
AGENT = "agent"
# What holds when none of the lab's versions is active: the package's newest prompt, or fabsleuth.toml alone.
BUILT_IN = "builtin"


class Version(BaseModel, defer_build=True):
    digest: str
    added_at: datetime
    note: str = ""


class Activation(BaseModel, defer_build=True):
    version: str
    at: datetime
    basis: str


class History(BaseModel, defer_build=True):
    """The last of `activations` holds, and a rollback takes it off."""

    versions: dict[str, Version] = {}
    activations: list[Activation] = []

    @property
    def active(self) -> str:
        return self.activations[-1].version if self.activations else BUILT_IN


def read_ledger(root: Path) -> dict[str, History]:
    file = root / FOLDER / LEDGER
    try:
        return (
            RootModel[dict[str, History]].model_validate_json(file.read_bytes()).root if file.exists() else {}
        )
    except ValidationError:
        raise UsageError(
            f"{file} is damaged. Restore it, or delete it to use the built-in prompts."
        ) from None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def label(version: str, text: str) -> str:
    """As a run records it. The digest tells apart the built-in prompts of two releases."""
    return f"{version} {digest(text)[:8]}"


def path(root: Path, name: str, version: str) -> Path:
    return root / FOLDER / f"{name}.{version}.{'toml' if name == AGENT else 'md'}"


def own_text(root: Path, name: str, version: str, added: Version) -> str:
    """The text of one of the lab's versions, which must be as it was added, line ends aside."""
    file = path(root, name, version)
    text = file.read_text("utf-8-sig", "replace") if file.is_file() else None
    if text is None or digest(text) != added.digest:
        raise UsageError(
            f"{file} was {'deleted' if text is None else 'edited'}, and a version never changes. "
            f"Put it back, or run `fabsleuth prompts rollback {name}` and add a new version."
        )
    return text


def active(root: Path, name: str) -> tuple[str, str] | None:
    """The lab's active version and its text, or None where a built-in one holds."""
    history = read_ledger(root).get(name)
    if history is None or history.active not in history.versions:
        return None
    return history.active, own_text(root, name, history.active, history.versions[history.active])


def labels(root: Path, name: str) -> dict[str, str]:
    return {name: label(*own)} if (own := active(root, name)) else {}


def agent_table(text: str) -> dict[str, Any]:
    """The keys of a version of `[agent]`, whose header may be left out."""
    table = tomllib.loads(text)
    inner = table.get(AGENT)
    return inner if len(table) == 1 and isinstance(inner, dict) else table
