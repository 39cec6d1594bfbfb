"""Matching a table's headers to the fields that a reader wants."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal

from pydantic import ConfigDict

from fabsleuth.core.errors import UsageError
from fabsleuth.core.settings import FILE_NAME, Section
from fabsleuth.core.wording import unknown

UsualNames = Mapping[str, Sequence[str]]

_BRACKETED = re.compile(r"(.*\S)\s*[(\[（]([^()\[\]（）]*)[)\]）]", re.DOTALL)


class ColumnSettings(Section):
    """`[columns]`: how to read doubtful cells. In `[columns.KIND]`, `field = "Header"` names a column."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, dict[str, str | list[str]]]

    decimal_mark: Literal[".", ","] | None = None
    day_first: bool | None = None
    pass_bins: list[int] = [1]

    def mapping(self, kind: str, fields: Iterable[str]) -> dict[str, list[str]]:
        """The lab's own headers for the fields of this kind of table."""
        given, known = self.__pydantic_extra__.get(kind, {}), list(fields)
        for field in given:
            if field not in known:
                raise UsageError(f"{FILE_NAME}, [columns.{kind}]: {unknown('field', field, known)}")
        return {field: [names] if isinstance(names, str) else names for field, names in given.items()}


@lru_cache(maxsize=1 << 16)
def header_key(header: str) -> str:
    """What "Lot ID", "lot_id" and "LotId" have in common. "#" counts as "no"."""
    return re.sub(
        r"[\W_]+", "", unicodedata.normalize("NFKC", header).casefold().lstrip("# ").replace("#", "no")
    )


def split_unit(header: str) -> tuple[str, str | None]:
    """ "Idd (mA)" → ("Idd", "mA"). Whether the bracket holds a unit is for the caller to judge."""
    match = _BRACKETED.fullmatch(header)
    return (match[1], match[2].strip()) if match else (header, None)


def match_headers(header: Sequence[str], usual: UsualNames, own: UsualNames | None = None) -> dict[str, int]:
    """The column of each field that has one.

    A column serves one field. The lab's `own` names come first; then a field's usual names, in order; then
    the same for headers without their closing bracket, as in "Time (UTC)".
    """
    whole, bare = (
        {key: column for column, key in reversed(list(enumerate(map(header_key, texts))))}
        for texts in (header, [split_unit(text)[0] for text in header])
    )
    found: dict[str, int] = {}
    for names, columns in [(own or {}, whole), (usual, whole), (usual, bare)]:
        ranked = [(rank, field, name) for field in names for rank, name in enumerate(names[field])]
        for _, field, name in sorted(ranked, key=lambda item: item[0]):
            column = columns.get(header_key(name))
            if column is not None and field not in found and column not in found.values():
                found[field] = column
    return found
