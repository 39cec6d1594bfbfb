"""Lists, adds, activates and rolls back the versions of prompts and of `[agent]`."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template

from filelock import FileLock
from pydantic import RootModel, ValidationError

from fabsleuth.agent.executor import AgentSettings
from fabsleuth.agent.planners import PLANNERS
from fabsleuth.core import versions
from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.core.finding import Row
from fabsleuth.core.tool import describe_invalid
from fabsleuth.core.versions import AGENT, BUILT_IN, Activation, History, Version
from fabsleuth.core.wording import listing, unknown
from fabsleuth.evaluation.cases import read_text
from fabsleuth.models.prompts import built_in
from fabsleuth.store.artifacts import whole_file
from fabsleuth.store.database import now

LONGEST = 100_000


def known_versions(root: Path, name: str) -> list[str]:
    """The built-in ones, and then the lab's own, which are numbered apart so that no release collides."""
    return [*_shipped(name), *_history(root, name).versions]


def active_version(root: Path, name: str) -> str:
    return named(root, name, _history(root, name).active)


def named(root: Path, name: str, version: str) -> str:
    """The version that a person means, where "builtin" is the newest built-in one."""
    known, version = known_versions(root, name), version.strip().lower()
    if version == BUILT_IN:
        return _shipped(name)[-1]
    if version not in known:
        raise UsageError(f"{name} has no version {version}. It has {listing(known, most=len(known))}.")
    return version


def text_of(root: Path, name: str, version: str) -> str:
    version = named(root, name, version)
    if added := _history(root, name).versions.get(version):
        return versions.own_text(root, name, version, added)
    return "" if name == AGENT else built_in()[name][version].read_text("utf-8")


def listed(root: Path) -> list[Row]:
    """A row for each version. `basis` is the comparison on which it became active."""
    rows = []
    for prompt in [AGENT, *sorted(built_in())]:
        history, active = _history(root, prompt), active_version(root, prompt)
        for version in known_versions(root, prompt):
            added = history.versions.get(version)
            try:
                label = versions.label(version, text_of(root, prompt, version))
            except UsageError:
                label = ""
            is_active = version == active
            rows.append(
                {"name": prompt, "version": version, "active": is_active, "intact": bool(label)}
                | {"digest": label.partition(" ")[2]}
                | {"added_at": added.added_at if added else None, "note": added.note if added else ""}
                | {"basis": history.activations[-1].basis if is_active and history.activations else ""}
            )
    return rows


def diff(root: Path, name: str, old: str | None = None, new: str | None = None) -> str:
    """By default from the active version to the newest or, if that is the active one, from the one before."""
    known = known_versions(root, name)
    new = named(root, name, new or known[-1])
    old = named(root, name, old) if old else active_version(root, name)
    old = known[max(0, known.index(new) - 1)] if old == new else old
    before, after = (text_of(root, name, version).splitlines() for version in (old, new))
    return "\n".join(difflib.unified_diff(before, after, f"{name} {old}", f"{name} {new}", lineterm=""))


def add(root: Path, name: str, file: Path, note: str = "") -> tuple[str, list[str]]:
    """The new version, which is not active, and warnings. The same text again gives the same version."""
    _shipped(name)
    text = _read(file)
    warnings = _check_agent(file, text) if name == AGENT else _check_prompt(root, name, text)
    with _changing(root, name) as history:
        digest = versions.digest(text)
        same = (version for version, added in history.versions.items() if added.digest == digest)
        version = next(same, f"lab{len(history.versions) + 1}")
        with whole_file(versions.path(root, name, version)) as partial:
            partial.write_text(text, "utf-8")
        history.versions.setdefault(version, Version(digest=digest, added_at=now(), note=note))
    return version, warnings


def switch(root: Path, name: str, version: str, basis: str, replacing: str | None = None) -> None:
    """Make a version active, provided that `replacing`, if it is given, still is."""
    text_of(root, name, version)
    with _changing(root, name) as history:
        if replacing and (active := named(root, name, history.active)) != replacing:
            raise UsageError(f"{name} {active} was activated meanwhile. Run this again to compare with it.")
        # Recorded as the built-in one, so that a release's newer prompt takes over.
        recorded = BUILT_IN if version == _shipped(name)[-1] else version
        history.activations.append(Activation(version=recorded, at=now(), basis=basis))


def roll_back(root: Path, name: str) -> str:
    """Go back to the version that was active before, and return it."""
    _shipped(name)
    with _changing(root, name) as history:
        if not history.activations:
            raise UsageError(f"No version of {name} has been activated, so there is nothing to roll back.")
        history.activations.pop()
    return named(root, name, history.active)


def _shipped(name: str) -> list[str]:
    if name != AGENT and name not in built_in():
        raise UsageError(unknown("prompt", name, [AGENT, *built_in()]))
    return [BUILT_IN] if name == AGENT else list(built_in()[name])


def _history(root: Path, name: str) -> History:
    return versions.read_ledger(root).get(name, History())


@contextmanager
def _changing(root: Path, name: str) -> Iterator[History]:
    with FileLock(root / ".prompts.lock"):
        ledger = versions.read_ledger(root)
        yield ledger.setdefault(name, History())
        with whole_file(root / versions.FOLDER / versions.LEDGER) as partial:
            partial.write_text(RootModel[dict[str, History]](ledger).model_dump_json(indent=1), "utf-8")


def _read(file: Path) -> str:
    text = read_text(file)
    if not 0 < len(text.strip()) <= LONGEST:
        raise InputError(f"{file} has {len(text.strip()):,} characters, and a version has 1 to {LONGEST:,}.")
    return f"{text.strip()}\n"


def _check_prompt(root: Path, name: str, text: str) -> list[str]:
    filled, held = (set(Template(body).get_identifiers()) for body in (text_of(root, name, BUILT_IN), text))
    lost = [f"It lacks ${key}, so the model will not be shown that." for key in sorted(filled - held)]
    return lost + [f"Nothing fills ${key}, so it is sent as it stands." for key in sorted(held - filled)]


def _check_agent(file: Path, text: str) -> list[str]:
    try:
        planner = AgentSettings.model_validate(versions.agent_table(text)).planner
    except ValidationError as error:
        raise InputError(f"{file}: {describe_invalid(error)}") from None
    except ValueError as error:
        raise InputError(f"{file} is not valid TOML: {error}") from None
    if planner not in (None, *PLANNERS):
        raise InputError(f"{file}: {unknown('planner', str(planner), PLANNERS)}")
    return []
