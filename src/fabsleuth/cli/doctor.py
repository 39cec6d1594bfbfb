"""Checking that everything which is configured works."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import typer

from fabsleuth.cli.common import JsonOption, WorkspaceOption, open_workspace, print_json, say
from fabsleuth.core.errors import FabsleuthError

if TYPE_CHECKING:
    from fabsleuth.knowledge.connectors.health import Health
    from fabsleuth.lab import Lab

MODEL_SECONDS = 60
_COLOURS = {"ok": "green", "off": None, "failed": "red"}


def doctor(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Check the workspace, its database, the models, the embedder and every connector. Exits 1 on a fault."""
    from fabsleuth.knowledge.connectors.health import check_all

    with open_workspace(workspace) as opened:
        lab = opened.lab
        connectors = [_row(health) for health in check_all(lab)]
        rows = [
            _checked("workspace", partial(_workspace, lab)),
            _checked("database", lab.database.check),
            *_trino(lab),
            _checked("work", partial(_work, lab)),
            *_models(lab),
            _embedder(lab),
            *connectors,
        ]
    failed = any(row["state"] == "failed" for row in rows)
    if as_json:
        print_json({"ok": not failed, "checks": rows})
    else:
        width = max(len(row["name"]) for row in rows)
        for row in rows:
            say(f"{row['state']:6}  {row['name']:{width}}  {row['detail']}", fg=_COLOURS[row["state"]])
    if failed:
        raise typer.Exit(1)


def _row(health: Health) -> dict[str, str]:
    return {"name": health.name, "state": "ok" if health.working else "failed", "detail": health.detail}


def _checked(name: str, check: Callable[[], str]) -> dict[str, str]:
    try:
        return {"name": name, "state": "ok", "detail": check()}
    except (FabsleuthError, OSError) as error:
        return {"name": name, "state": "failed", "detail": str(error)}


def _workspace(lab: Lab) -> str:
    import sqlalchemy as sa

    from fabsleuth.core.wording import count
    from fabsleuth.store.tables.sources import sources

    tempfile.TemporaryFile(dir=lab.root).close()
    with lab.database.read() as connection:
        files = connection.scalar(sa.select(sa.func.count()).select_from(sources)) or 0
    return (
        f"{lab.root}: {count(files, 'file')} loaded, {shutil.disk_usage(lab.root).free / 1e9:,.1f} GB free."
    )


def _trino(lab: Lab) -> Iterator[dict[str, str]]:
    if lab.settings.trino:
        from fabsleuth.testdata import on_trino

        yield _checked("trino", partial(on_trino.check, lab))


def _work(lab: Lab) -> str:
    from fabsleuth.core.wording import count
    from fabsleuth.store.claims import Claims

    held = Claims(lab.database).listed()
    detail = f"{count(len(held), 'piece')} of work under way."
    if abandoned := sum(claim["abandoned"] for claim in held):
        detail += f" {abandoned:,} lost their process: `fabsleuth worker --once` takes them over."
    return detail


def _models(lab: Lab) -> Iterator[dict[str, str]]:
    """One short call to each model that any role uses."""
    from fabsleuth.models.endpoint import endpoint_for

    roles: dict[tuple[str | None, ...], str] = {}
    for role in dict.fromkeys(["default", *lab.settings.roles]):
        if endpoint := endpoint_for(lab.settings, role):
            roles.setdefault((str(endpoint), endpoint.url, endpoint.key), role)
    if not roles:
        yield {"name": "model", "state": "off", "detail": "None is configured, so workflows answer."}
    for role in roles.values():
        yield _checked("model" if role == "default" else f"model for {role}", partial(_greet, lab, role))


def _greet(lab: Lab, role: str) -> str:
    from fabsleuth.models.messages import Message

    started = time.monotonic()
    chat = replace(lab, deadline=started + MODEL_SECONDS).chat(role)
    assert chat is not None
    chat.send("Reply with one word.", [Message("user", "Ready?")])
    return f"{chat.endpoint} answered in {time.monotonic() - started:.1f} s."


def _embedder(lab: Lab) -> dict[str, str]:
    """The default one needs a download, so an offline machine lacks it without any fault."""
    from fabsleuth.models.embedder import SearchSettings, load_embedder

    row = _checked("embedder", lambda: f"{load_embedder(lab.settings).name} is loaded.")
    chosen = lab.settings.section("search", SearchSettings)
    optional = chosen.embedder.casefold() == "none" or not chosen.model_fields_set
    if row["state"] == "failed" and optional:
        return row | {"state": "off", "detail": f"Search matches keywords only. {row['detail']}"}
    return row
