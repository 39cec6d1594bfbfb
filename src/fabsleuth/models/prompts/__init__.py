"""Prompts are files named NAME.vN.md. The highest version counts, here or in the workspace's `prompts`."""

from pathlib import Path
from string import Template


def newest(root: Path, name: str) -> Path:
    folders = (root / "prompts", Path(__file__).parent)
    versions = [file for folder in folders for file in folder.glob(f"{name}.v*.md") if _version(file)]
    return max(versions, key=_version)


def prompt(root: Path, name: str, /, **values: object) -> str:
    """The prompt's text with its `$placeholders` filled."""
    return Template(newest(root, name).read_text("utf-8")).safe_substitute(values).strip()


def _version(file: Path) -> int:
    number = file.stem.rpartition(".v")[2]
    return int(number) if number.isdecimal() else 0
