"""The outcome of loading one file."""

from typing import Literal

from pydantic import BaseModel

LoadStatus = Literal["added", "unchanged", "replaced", "salvaged", "skipped", "failed"]


class Loaded(BaseModel, frozen=True):
    path: str
    kind: str
    status: LoadStatus
    message: str = ""


class LoadReport(BaseModel):
    files: list[Loaded]
    notices: list[str] = []
