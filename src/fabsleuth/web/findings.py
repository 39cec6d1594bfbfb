"""Findings for pages. Those of the test data are kept until a file is added or removed."""

import json
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from fabsleuth.core.finding import Finding
from fabsleuth.core.tool import find_tool
from fabsleuth.lab import Lab
from fabsleuth.store.tables.sources import sources
from fabsleuth.testdata.needs import TestData
from fabsleuth.workspace import Workspace

T = TypeVar("T")
MOST_KEPT = 256
# An X-ray line adds images all day, and they change no analysis of the test data.
_VERSION = sa.select(sa.func.count(), sa.func.max(sources.c.id)).where(sources.c.kind != "image")


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.value: Any = None


def _slots(_lab: Lab) -> Callable[[Hashable], _Slot]:
    return lru_cache(MOST_KEPT)(lambda key: _Slot())


def kept(lab: Lab, key: Hashable, work_out: Callable[[], T]) -> T:
    """`work_out()`, once for the files that are loaded now, however many ask for it at once."""
    (version,) = lab.database.rows(_VERSION)
    slot = lab.shared(_slots)((key, *version.values()))
    with slot.lock:
        if slot.value is None:
            slot.value = work_out()
        return cast(T, slot.value)


def finding_of(workspace: Workspace, name: str, /, **arguments: Any) -> Finding:
    tool = find_tool(name)
    if TestData not in tool.needs or tool.writes:
        return workspace.tool(name, **arguments)
    key = name, json.dumps(tool.validate(arguments).model_dump(mode="json"))
    return kept(workspace.lab, key, lambda: workspace.tool(name, **arguments))
