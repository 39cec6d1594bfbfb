"""Sends each file to its reader, chosen by its content."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fabsleuth.core.errors import FabsleuthError, InputError, Unavailable, UsageError
from fabsleuth.core.loading import Loaded
from fabsleuth.lab import Lab
from fabsleuth.store import disk, leftovers
from fabsleuth.store.claims import Claims, path_text, text_path

TABLE_KINDS = ("jobs", "datalog", "limits", "etest", "history", "changes", "genealogy", "chip_ids")
KINDS = (*TABLE_KINDS, "document")
MOST_FOLDER_DEPTH = 100


def ingest(lab: Lab, paths: Sequence[Path], kind: str | None = None) -> list[Loaded]:
    """Load files and folders, after any process that loads the same. One bad file never stops the rest."""
    if kind is not None and kind not in KINDS:
        raise UsageError(f"There is no kind {kind}. Kinds: {', '.join(KINDS)}.")
    paths = [Path(os.path.realpath(path.expanduser())) for path in paths]
    return Claims(lab.database).once(
        "load",
        {"paths": list(map(path_text, paths)), "kind": kind},
        lambda database: _load_all(replace(lab, database=database), paths, kind),
        lambda: lab.progress("Waiting for another process that loads the same", 0, 1),
    )


def carry_on(lab: Lab, details: dict[str, Any]) -> list[Loaded]:
    """Finish the load whose claim has these details."""
    return _load_all(lab, list(map(text_path, details["paths"])), details["kind"])


def _load_all(lab: Lab, paths: Sequence[Path], kind: str | None) -> list[Loaded]:
    found = list(dict.fromkeys(file for path in paths for file in _files(path, lab.root)))
    from fabsleuth.testdata.stdf.workers import load_many

    paths = [file for file in found if isinstance(file, Path)]
    outcomes = {} if kind else load_many(lab, paths)
    for path in paths:
        if path not in outcomes:
            lab.progress("Files", len(outcomes), len(found))
            outcomes[path] = _load_or_explain(lab, path, kind)
    results = [file if isinstance(file, Loaded) else outcomes[file] for file in found]
    lab.progress("Files", len(found), len(found))
    try:
        settle(lab, {result.kind for result in results})
    except (Unavailable, OSError) as error:
        cause = disk.explained(error, lab.root) or error
        message = f"What was loaded is stored, but not yet all searchable. {cause}"
        results.append(Loaded(path=str(lab.root), kind="unknown", status="failed", message=message))
    return results


def settle(lab: Lab, kinds: set[str]) -> None:
    """Bring the warehouse's folder and the search index in line with the database."""
    if kinds & {"datalog", "limits", "etest"}:
        from fabsleuth.testdata import tabular

        tabular.rejudge(lab)
    if kinds & {"stdf", "atdf", "datalog", "limits"}:
        from fabsleuth.testdata import warehouse

        warehouse.sweep(lab)
    if kinds - {"stdf", "atdf", "image", "unknown"}:
        from fabsleuth.knowledge import index

        index.refresh(lab)
    leftovers.sweep(lab.root, lab.database)


def _files(path: Path, workspace: Path) -> Iterator[Path | Loaded]:
    """The files under a path, without hidden ones, Office's lock files and the workspace's own."""
    if not path.is_dir():
        yield path
        return
    unreadable: list[OSError] = []
    for folder, subfolders, names in os.walk(path, onerror=unreadable.append):
        here = Path(folder)
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and here / name != workspace)
        if subfolders and len(here.relative_to(path).parts) >= MOST_FOLDER_DEPTH:
            subfolders.clear()
            yield _skipped(
                here, f"Its folders are over {MOST_FOLDER_DEPTH} deep, the limit. Load them by name."
            )
        for link in (here / name for name in subfolders if (here / name).is_symlink()):
            yield _skipped(link, "A link to a folder is not followed. Load it by name.")
        yield from (here / name for name in sorted(names) if not name.startswith((".", "~$")))
    for error in unreadable:
        yield Loaded(path=str(error.filename), kind="unknown", status="failed", message=str(error.strerror))


def _load_or_explain(lab: Lab, path: Path, kind: str | None) -> Loaded:
    try:
        return _load(lab, path, kind)
    except FabsleuthError as error:
        message = str(error)
    except OSError as error:
        message = str(disk.explained(error, lab.root) or f"{path.name}: {error.strerror or error}")
    except MemoryError:
        message = f"{path.name} needs more memory than is free. Split it, or close other programs."
    except Exception as error:
        lab.monitor.failure("ingest", error)
        message = f"{path.name} could not be read: {type(error).__name__}: {error}"
    return Loaded(path=str(path), kind=kind or "unknown", status="failed", message=message)


def _load(lab: Lab, path: Path, kind: str | None) -> Loaded:
    if not path.is_file():
        raise InputError(
            f"{path} is not a file, or a link to one." if os.path.lexists(path) else f"{path} does not exist."
        )
    if path.stat().st_size == 0:
        return _skipped(path, "The file is empty.")
    if kind is None and (loaded := _load_tester_file(lab, path)):
        return loaded

    from fabsleuth.core.table import TABLE_SUFFIXES
    from fabsleuth.knowledge import documents

    suffix = path.suffix.lower()
    is_document = suffix in documents.SUFFIXES
    is_table = suffix == ".zip" or any(part.lower() in TABLE_SUFFIXES for part in path.suffixes[-2:])
    if kind in TABLE_KINDS or (kind is None and is_table):
        if loaded := _load_table(lab, path, kind, or_document=is_document):
            return loaded
        if not is_document:
            return _skipped(path, "Its columns fit no known kind of table. Give --kind, or map its columns.")
    if kind == "document" or is_document:
        return documents.load(lab, path)

    from fabsleuth.imaging import library

    if suffix in library.SUFFIXES:
        return library.load(lab, path)
    return _skipped(path, "Not a tester file, table, document or image.")


def _load_tester_file(lab: Lab, path: Path) -> Loaded | None:
    from fabsleuth.testdata import stdf

    if loaded := stdf.load(lab, path):
        return loaded
    from fabsleuth.testdata import atdf

    return atdf.load(lab, path)


def _load_table(lab: Lab, path: Path, kind: str | None, or_document: bool) -> Loaded | None:
    from fabsleuth.core.table import read_tables
    from fabsleuth.knowledge import job_import
    from fabsleuth.testdata import tabular

    if kind in (None, "jobs") and (unchanged := job_import.already_loaded(lab, path)):
        return unchanged
    try:
        tables = read_tables(path, lab.settings)
    except InputError:
        if or_document and kind is None:
            return None
        raise
    for table in tables:
        kind = kind or ("jobs" if job_import.recognise(lab, table) else tabular.recognise(lab, table))
    if kind == "jobs":
        return job_import.load(lab, path, tables)
    return tabular.load(lab, path, tables, kind) if kind else None


def _skipped(path: Path, message: str) -> Loaded:
    return Loaded(path=str(path), kind="unknown", status="skipped", message=message)
