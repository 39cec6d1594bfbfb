"""The tool declaration, from which the agents, the CLI and the docs' reference all derive."""

from __future__ import annotations

import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module, metadata
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.wording import nearest, unknown

ToolFunction = TypeVar("ToolFunction", bound=Callable[..., Finding])


@dataclass(frozen=True)
class Need:
    """Something a tool cannot work without: `met(lab)` is a quick check, `missing` says what to do."""

    met: Callable[[Any], bool]
    missing: str


class ArgumentGroup(BaseModel):
    """Arguments that several tools share. Callers give its fields flat, beside the tool's own."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)


@dataclass(frozen=True)
class Offer:
    """A tool as callers see it. `arguments` is a JSON Schema, and `missing` says why it cannot work here."""

    name: str
    description: str
    arguments: dict[str, Any]
    writes: bool
    missing: str | None


@dataclass(frozen=True)
class Tool:
    """A typed function `(lab, **arguments) -> Finding` with a docstring."""

    function: Callable[..., Finding]
    needs: Sequence[Need] = ()
    writes: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def description(self) -> str:
        """The docstring without its `Args:` section."""
        return (inspect.getdoc(self.function) or "").partition("\nArgs:")[0].strip()

    @property
    def headline(self) -> str:
        return " ".join(self.description.partition("\n\n")[0].split())

    @cached_property
    def _parameters(self) -> dict[str, tuple[Any, Any]]:
        hints = get_type_hints(self.function, include_extras=True)
        _lab, *parameters = inspect.signature(self.function).parameters.values()
        return {p.name: (hints[p.name], ... if p.default is p.empty else p.default) for p in parameters}

    @cached_property
    def groups(self) -> dict[str, type[ArgumentGroup]]:
        return {
            name: hint
            for name, (hint, _) in self._parameters.items()
            if inspect.isclass(hint) and get_origin(hint) is None and issubclass(hint, ArgumentGroup)
        }

    @cached_property
    def arguments(self) -> type[BaseModel]:
        """The flat arguments as a pydantic model, the tool's own first."""
        section = (inspect.getdoc(self.function) or "").partition("\nArgs:")[2]
        described = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {5,}.*)*)", section, re.MULTILINE))
        fields: dict[str, Any] = {
            name: (hint, Field(default, description=" ".join(described.get(name, "").split()) or None))
            for name, (hint, default) in self._parameters.items()
            if name not in self.groups
        }
        for group in self.groups.values():
            fields |= {name: (field.annotation, field) for name, field in group.model_fields.items()}
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        return create_model(self.name, __config__=config, **fields)

    def argument_named(self, key: str) -> str:
        """The argument that `key` means: `lot` may stand for `lots`."""
        fields = self.arguments.model_fields
        name = key if key in fields else f"{key}s"
        if name not in fields:
            hint = f" Nearest: {', '.join(nearest(key, list(fields)))}." if fields else ""
            raise UsageError(f"{self.name} has no argument {key}.{hint}")
        return name

    def argument_notes(self) -> dict[str, str]:
        """Each argument's description, with its choices and its default."""
        notes = {}
        for name, field in self.arguments.model_fields.items():
            words = [field.description]
            if options := choices(field.annotation):
                words.append(f"One of: {', '.join(map(str, options))}.")
            if field.is_required():
                words.append("Required.")
            elif field.default not in (None, [], (), "") and field.default is not False:
                words.append(f"Default: {field.default}.")
            notes[name] = " ".join(filter(None, words))
        return notes

    def validate(self, given: Mapping[str, Any]) -> BaseModel:
        """Check arguments. One value may stand for a list, and None for "not given"."""
        values = {}
        for key, value in given.items():
            name = self.argument_named(key)
            if takes_list(self.arguments.model_fields[name].annotation) and isinstance(
                value, str | int | float
            ):
                value = [value]
            if value is not None:
                values[name] = value
        try:
            return self.arguments.model_validate(values)
        except ValidationError as error:
            raise UsageError(f"{self.name}: {describe_invalid(error)}") from None

    def missing(self, lab: Any) -> str | None:
        """Why the tool cannot work in this lab, if it cannot."""
        return next((need.missing for need in self.needs if not need.met(lab)), None)

    def offer(self, lab: Any) -> Offer:
        schema = self.arguments.model_json_schema()
        return Offer(self.name, self.description, schema, self.writes, self.missing(lab))

    def call(self, lab: Any, given: Mapping[str, Any]) -> Finding:
        finding: Finding = lab.monitor.tool(self, given, lambda: self._call(lab, given))
        return finding

    def _call(self, lab: Any, given: Mapping[str, Any]) -> Finding:
        values = dict(self.validate(given))
        if reason := self.missing(lab):
            raise CannotAnswer(reason)
        for name, group in self.groups.items():
            values[name] = group(**{field: values.pop(field) for field in group.model_fields})
        return self.function(lab, **values)


def takes_list(annotation: Any) -> bool:
    options = (annotation, *get_args(annotation))
    return any(get_origin(option) in (list, tuple, Sequence) for option in options)


def choices(annotation: Any) -> list[Any]:
    """The values of every `Literal` inside a type."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return list(dict.fromkeys(value for inner in get_args(annotation) for value in choices(inner)))


def describe_invalid(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())


_declared: dict[str, Tool] = {}


def tool(*, needs: Sequence[Need] = (), writes: bool = False) -> Callable[[ToolFunction], ToolFunction]:
    """Declare a tool. It stays a plain function, so other tools can call it.

    Args:
        needs: What must be loaded or configured for the tool to be offered.
        writes: Whether it changes the lab's records, so that an agent's call waits for a person.
    """

    def declare(function: ToolFunction) -> ToolFunction:
        _declared[function.__name__] = Tool(function, tuple(needs), writes)
        return function

    return declare


@cache
def all_tools() -> Mapping[str, Tool]:
    """Every tool of every package that has a `fabsleuth.tools` entry point."""
    for entry in metadata.entry_points(group="fabsleuth.tools"):
        module = entry.load()
        for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
            import_module(f"{module.__name__}.{child.name}")
    return _declared


def find_tool(name: str) -> Tool:
    tools = all_tools()
    if name not in tools:
        raise UsageError(unknown("tool", name, list(tools)))
    return tools[name]
