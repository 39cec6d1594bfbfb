"""An index's fields, from its live mapping."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

TEXT = frozenset({"text", "match_only_text"})
KEYWORD = frozenset({"keyword", "constant_keyword", "wildcard"})
NUMBER = frozenset(
    {"long", "integer", "short", "byte", "unsigned_long", "double", "float", "half_float", "scaled_float"}
)
DATE = frozenset({"date", "date_nanos"})
_USABLE = TEXT | KEYWORD | NUMBER | DATE | {"boolean", "nested", "object"}


@dataclass(frozen=True)
class IndexField:
    """
    Attributes:
        name: Its dotted path.
        nested: The path of the nested field that it lies in, or "".
        copy_of: For a multi-field such as "title.keyword", the field that holds its value.
    """

    name: str
    type: str
    nested: str = ""
    copy_of: str = ""
    searchable: bool = True


def read_mapping(reply: dict[str, Any]) -> dict[str, IndexField]:
    """The fields of all the indexes in a reply of `_mapping`, without vectors, blobs and the like."""
    found = (field for index in reply.values() for field in _fields(index["mappings"], "", ""))
    return {field.name: field for field in found if field.type in _USABLE}


def _fields(parent: dict[str, Any], prefix: str, nested: str) -> Iterator[IndexField]:
    for key, spec in parent.get("properties", {}).items():
        name, kind = prefix + key, spec.get("type", "object")
        yield IndexField(name, kind, nested, searchable=spec.get("index", True))
        for suffix, copy in spec.get("fields", {}).items():
            yield IndexField(f"{name}.{suffix}", copy["type"], nested, name, copy.get("index", True))
        yield from _fields(spec, f"{name}.", name if kind == "nested" else nested)


def exact_form(fields: dict[str, IndexField], name: str) -> str | None:
    """The keyword field that holds this field's whole value."""
    forms = (field for field in fields.values() if name in (field.name, field.copy_of))
    return next((field.name for field in forms if field.type in KEYWORD and field.searchable), None)
