"""The headers and words of `headers.toml`."""

import tomllib
from importlib import resources

from fabsleuth.core.table_columns import header_key

_FILE = tomllib.loads((resources.files(__package__) / "headers.toml").read_text("utf-8"))

FIELDS: dict[str, list[str]] = _FILE["fields"]
KINDS: dict[str, dict[str, list[str]]] = {
    kind: {field: FIELDS[field] for field in fields} for kind, fields in _FILE["kinds"].items()
}
WORDS: dict[str, list[str]] = _FILE["words"]


def field_of(fields: list[str]) -> dict[str, str]:
    """Header key → field, for these fields."""
    return {header_key(name): field for field in reversed(fields) for name in FIELDS[field]}


def keys_of(words: str) -> frozenset[str]:
    return frozenset(map(header_key, WORDS[words]))
