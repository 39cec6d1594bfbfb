"""Throw-away workspaces, so that an evaluation leaves no run, ticket, draft or memory in the lab's own."""

import copy
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from fabsleuth.core import versions
from fabsleuth.core.settings import Settings
from fabsleuth.knowledge import indexing
from fabsleuth.lab import AccessSettings, Lab
from fabsleuth.store import backup, leftovers
from fabsleuth.store.tables.inspections import inspections
from fabsleuth.store.tables.workflows import lessons
from fabsleuth.workspace import Workspace

# What steers the agent, and what else a lab writes beside its data.
_STEERING = (f"{versions.FOLDER}/*", "workflows/*.toml", "roles.toml")
_VOCABULARY = ("*.toml", "*.md", "diagnosis/*.toml")
_SERVERS = ("database", "trino")
_ABOUT_THE_DATA = ("columns", "testdata", "graph", "connectors", "imaging", "access")
_PATH_KEYS = {"embedder", "file", "ca_file", "model"}


@contextmanager
def copy_of(workspace: Workspace, within: Path) -> Iterator[Workspace]:
    """The whole lab as it is now, on SQLite and DuckDB. Test data and images are linked, not copied."""
    lab = workspace.lab
    with _folder(within) as root:
        with leftovers.files_lock(lab.root):
            for name in backup.snapshot(lab.database, root):
                _link(lab.root / name, root / name)
        _copy_files(lab.root, root, (*_STEERING, *_VOCABULARY))
        index = indexing.index_folder(lab)
        with indexing.locked(index / "keywords.lock", wait=-1):
            for keywords in index.glob("keywords-*"):
                shutil.copytree(keywords, root / "index" / keywords.name)
        settings = _moved(lab.settings, root, _SERVERS)
        folders = [
            str(lab.root / path) for path in [*settings.section("access", AccessSettings).folders, Path()]
        ]
        with _opened(workspace, settings.override(access={"folders": folders})) as opened:
            yield opened


@contextmanager
def empty_like(workspace: Workspace, within: Path) -> Iterator[Workspace]:
    """The lab's models, agent settings, prompts and workflows, with none of its data or connectors."""
    with _folder(within) as root:
        _copy_files(workspace.lab.root, root, _STEERING)
        with _opened(workspace, _moved(workspace.lab.settings, root, _SERVERS + _ABOUT_THE_DATA)) as opened:
            yield opened


def forget(copied: Workspace) -> None:
    """Take out of a copy what the lab has taught, and the voids that its reviews have decided."""
    for file in (copied.lab.root / "workflows").glob("*.toml"):
        file.unlink()
    with copied.lab.database.write() as connection:
        connection.execute(sa.delete(lessons))
        connection.execute(inspections.update().values(forgotten=True))


def _opened(like: Workspace, settings: Settings) -> Workspace:
    opened = copy.copy(like)
    opened.lab = Lab.open(settings)
    opened.lab.monitor.evaluate_for(like.lab.monitor)
    return opened


@contextmanager
def _folder(within: Path) -> Iterator[Path]:
    within.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=within, ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def _copy_files(source: Path, target: Path, patterns: tuple[str, ...]) -> None:
    for file in (file for pattern in patterns for file in source.glob(pattern)):
        if file.is_file() and not file.name.startswith(".") and file.name != "fabsleuth.toml":
            copied = target / file.relative_to(source)
            copied.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copied)


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        # The output folder may be on another disk.
        shutil.copyfile(source, target)


def _moved(settings: Settings, root: Path, without: tuple[str, ...]) -> Settings:
    """The settings for another folder, where a relative path still leads to the lab's own file."""

    def anchored(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: anchored(name, item) for name, item in value.items()}
        is_path = key in _PATH_KEYS and isinstance(value, str) and (settings.workspace / value).exists()
        return str(settings.workspace / value) if is_path else value

    tables = {name: anchored(name, value) for name, value in settings if isinstance(value, dict)}
    tables["search"].pop("index_folder", None)
    return settings.model_copy(update=tables | {name: {} for name in without} | {"workspace": root})
