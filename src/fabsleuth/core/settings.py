"""Settings: flags first, then the environment, then the workspace's `fabsleuth.toml`."""

from __future__ import annotations

import contextlib
import json
import os
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from fabsleuth.core import versions
from fabsleuth.core.errors import UsageError
from fabsleuth.core.tool import describe_invalid

FILE_NAME = "fabsleuth.toml"


class Section(BaseModel):
    """A table of `fabsleuth.toml`, declared beside the code that reads it."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


SectionT = TypeVar("SectionT", bound=Section)


class Settings(BaseSettings):
    """A key of a table is set in the environment as `FABSLEUTH_TABLE__KEY`."""

    model_config = SettingsConfigDict(
        env_prefix="FABSLEUTH_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid"
    )

    workspace: Path = Path("fabsleuth-workspace")
    model: str = "none"
    model_url: str | None = None
    model_key: SecretStr | None = None

    database: dict[str, Any] = Field({}, repr=False)
    agent: dict[str, Any] = {}
    roles: dict[str, Any] = {}
    columns: dict[str, Any] = {}
    testdata: dict[str, Any] = {}
    sql: dict[str, Any] = {}
    trino: dict[str, Any] = {}
    graph: dict[str, Any] = {}
    teaching: dict[str, Any] = {}
    search: dict[str, Any] = {}
    connectors: dict[str, Any] = {}
    diagnosis: dict[str, Any] = {}
    imaging: dict[str, Any] = {}
    access: dict[str, Any] = {}
    monitoring: dict[str, Any] = {}
    prices: dict[str, Any] = {}

    # The keys of `[agent]` that a flag or the environment gave, which outrank its active version.
    _given: frozenset[str] = frozenset()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # `load` passes the file's values as the initial ones, and the environment outranks them.
        return env_settings, init_settings

    @classmethod
    def load(cls, workspace: str | os.PathLike[str] | None = None, **flags: Any) -> Settings:
        root = Path(workspace or os.environ.get("FABSLEUTH_WORKSPACE") or "fabsleuth-workspace")
        file = root.expanduser().resolve() / FILE_NAME
        try:
            stored = tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
            settings = cls(**stored)
            settings._given = frozenset(cls().agent if "agent" in stored else settings.agent)
        except ValidationError as error:
            raise UsageError(f"{file}: {describe_invalid(error)}") from None
        except ValueError as error:
            raise UsageError(f"{file}: {error}") from None
        return settings.override(workspace=file.parent, **flags)

    def override(self, **flags: Any) -> Settings:
        """A copy with these values, where None means "not given" and a table is merged."""
        given = {
            name: getattr(self, name) | value if isinstance(value, dict) else value
            for name, value in flags.items()
            if value is not None
        }
        if isinstance(given.get("model_key"), str):
            given["model_key"] = SecretStr(given["model_key"])
        changed = self.model_copy(update=given)
        changed._given |= frozenset(flags.get("agent") or ())
        return changed

    def section(self, name: str, shape: type[SectionT]) -> SectionT:
        table = getattr(self, name)
        # Read each time, so that an activation or a rollback reaches the processes that are running.
        if name == versions.AGENT and (own := versions.active(self.workspace, name)):
            table = table | versions.agent_table(own[1]) | {key: table[key] for key in self._given}
        try:
            return shape.model_validate({key: _listed(value) for key, value in table.items()})
        except ValidationError as error:
            raise UsageError(f"{FILE_NAME}, [{name}]: {describe_invalid(error)}") from None

    def sections(self, name: str, shape: type[SectionT]) -> dict[str, SectionT]:
        """The tables `[name.KEY]`, whose keys the lab chooses."""
        found = {}
        for key, table in getattr(self, name).items():
            try:
                found[key] = shape.model_validate(table)
            except ValidationError as error:
                raise UsageError(f'{FILE_NAME}, [{name}."{key}"]: {describe_invalid(error)}') from None
        return found


def _listed(value: Any) -> Any:
    """The environment holds only text, so a list is written there as JSON."""
    with contextlib.suppress(ValueError):
        return json.loads(value) if isinstance(value, str) and value.startswith("[") else value
    return value
