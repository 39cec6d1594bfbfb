"""What a run is made with, and how the workspace differs from that now."""

from collections.abc import Iterator
from functools import cache
from importlib import metadata

import sqlalchemy as sa

from fabsleuth.core import versions
from fabsleuth.core.run import FilesOfKind, Provenance
from fabsleuth.core.settings import Section
from fabsleuth.core.wording import count, listing
from fabsleuth.lab import Lab
from fabsleuth.monitoring.redaction import shown_settings
from fabsleuth.store.tables.sources import sources

MOST_NAMED = 5
# These cannot change what a tool finds.
_NO_BEARING = {"agent", "monitoring", "prices", "model_key"}


@cache
def _version() -> str:
    return metadata.version("fabsleuth")


def provenance(lab: Lab, agent: Section) -> Provenance:
    by_kind = sa.select(
        sources.c.kind, sa.func.count().label("files"), sa.func.max(sources.c.id).label("newest")
    ).group_by(sources.c.kind)
    return Provenance(
        version=_version(),
        prompts=versions.labels(lab.root, "agent"),
        settings=shown_settings(lab.settings) | {"agent": agent.model_dump(mode="json")},
        sources={row["kind"]: FilesOfKind(**row) for row in lab.database.rows(by_kind)},
    )


def changes_since(lab: Lab, then: Provenance) -> list[str]:
    """In sentences: the files that came and went, and the settings and version that differ."""
    changes = list(_file_changes(lab, then.sources))
    old = then.flat_settings()
    new = Provenance(version=_version(), settings=shown_settings(lab.settings)).flat_settings()
    changes += [
        f"The setting {name} was {old.get(name, 'not given')} and is {new.get(name, 'not given')}."
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name) and name.partition(".")[0] not in _NO_BEARING
    ]
    if then.version != _version():
        changes.append(f"fabsleuth was {then.version} and is {_version()}.")
    return changes


def _file_changes(lab: Lab, then: dict[str, FilesOfKind]) -> Iterator[str]:
    now: dict[str, list[tuple[int, str]]] = {kind: [] for kind in then}
    query = sa.select(sources.c.kind, sources.c.id, sources.c.name).order_by(sources.c.id)
    for row in lab.database.rows(query):
        now.setdefault(row["kind"], []).append((row["id"], row["name"]))
    for kind, files in sorted(now.items()):
        before = then.get(kind, FilesOfKind(files=0, newest=0))
        added = [name for source_id, name in files if source_id > before.newest]
        if added:
            yield f"Loaded since: {count(len(added), f'{kind} file')} ({listing(added, MOST_NAMED)})."
        if (gone := before.files - (len(files) - len(added))) > 0:
            yield f"Removed or replaced since: {count(gone, f'{kind} file')}."
