"""Prompts are files named NAME.vN.md. The newest counts, unless the lab has activated another version."""

from functools import cache
from pathlib import Path
from string import Template

from fabsleuth.core import versions
from fabsleuth.core.run import note_prompt


@cache
def built_in() -> dict[str, dict[str, Path]]:
    """The package's versions of each prompt, oldest first."""
    found: dict[str, dict[str, Path]] = {}
    for file in sorted(Path(__file__).parent.glob("*.v*.md"), key=lambda file: (len(file.name), file.name)):
        name, _, version = file.stem.rpartition(".")
        found.setdefault(name, {})[version] = file
    return found


def prompt(root: Path, name: str, /, **values: object) -> str:
    """The active version's text, with its `$placeholders` filled. A run under way records the version."""
    version, text = versions.active(root, name) or _shipped(root, name)
    note_prompt(name, versions.label(version, text))
    return Template(text).safe_substitute(values).strip()


def _shipped(root: Path, name: str) -> tuple[str, str]:
    shipped, history = built_in()[name], versions.read_ledger(root).get(name)
    version = history.active if history and history.active in shipped else list(shipped)[-1]
    return version, shipped[version].read_text("utf-8")
