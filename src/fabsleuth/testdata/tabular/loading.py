"""Loads a file's tables, and replaces what they correct, in one transaction."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
import xxhash
from filelock import FileLock
from numpy.typing import NDArray

from fabsleuth.core.errors import InputError
from fabsleuth.core.finding import Row
from fabsleuth.core.loading import Loaded, LoadStatus
from fabsleuth.core.table import Table
from fabsleuth.core.wording import count, listing
from fabsleuth.lab import Lab
from fabsleuth.store.sources import add_source, file_digest, loaded_as, loaded_from, remove_source
from fabsleuth.store.tables.context import context_tables
from fabsleuth.store.tables.sources import sources
from fabsleuth.testdata.context import store
from fabsleuth.testdata.context.limits import Limits
from fabsleuth.testdata.tabular import publishing, reexports
from fabsleuth.testdata.tabular.kinds import kind_of
from fabsleuth.testdata.tabular.layout import Layout, lay_out
from fabsleuth.testdata.tabular.parts import Log, joined, read_log
from fabsleuth.testdata.tabular.publishing import PARTS, TESTS
from fabsleuth.testdata.tabular.records import describe, records

_KEPT_LOGS = (
    sa.select(sources.c.id, sources.c.path, sources.c.name, context_tables.c.names)
    .join_from(sources, context_tables)
    .where(context_tables.c.kind == PARTS)
    .order_by(sources.c.id)
)


def recognise(lab: Lab, table: Table) -> str | None:
    """The table's kind, or None. Raises InputError if it could be either of two."""
    return kind_of(table)


def load(lab: Lab, path: Path, tables: list[Table], kind: str) -> Loaded:
    """Load the tables as `kind`, but for sheets that plainly are of another kind or of none."""
    if not tables:
        raise InputError(f"{path.name} holds no table.")
    # Another mapping or setting makes other data of the same file.
    options = xxhash.xxh3_64_hexdigest(f"{kind} {tables[0].settings!r}".encode())
    digest = f"{file_digest(path)}-{options}"
    with lab.database.read() as connection:
        if name := _already_as(connection, path, digest, kind):
            return _outcome(path, kind, "unchanged", f"Already loaded as {name}.")

    notes: list[str] = []
    logs: list[Log] = []
    found: dict[str, list[pa.Table]] = defaultdict(list)
    for layout in _layouts(tables, kind, notes):
        layout.refuse_overflow()
        if layout.kind == "datalog":
            logs.append(read_log(layout, notes))
        else:
            found[layout.kind].append(records(layout, notes))
    context = {name: pa.concat_tables(parts) for name, parts in found.items()}
    if not logs and not context:
        return _outcome(path, kind, "skipped", "It has a header and no rows.")
    notes = [*(describe(name, table) for name, table in context.items()), *dict.fromkeys(notes)]
    if logs:
        with _turn(lab):
            loaded = _load_log(lab, path, digest, joined(logs), context, notes)
    else:
        loaded = _load_context(lab, path, kind, digest, context, notes)
    if "limits" in context and (judged := rejudge(lab)):
        message = f"{loaded.message} Applied to {count(judged, 'datalog')} loaded before."
        return loaded.model_copy(update={"message": message})
    return loaded


def rejudge(lab: Lab) -> int:
    """Write again each datalog whose limits have changed, and say how many there were."""
    with _turn(lab):
        limits, stale = Limits(lab), []
        with lab.database.read() as connection:
            for source_id, path, _, record in connection.execute(_KEPT_LOGS).all():
                mine = context_tables.c.source_id == source_id
                [tests] = store.stored_tables(connection, mine, context_tables.c.kind == TESTS)
                if (
                    publishing.digest_of(publishing.resolved(limits, tests, record["programs"]))
                    != record["limits"]
                ):
                    stale.append((source_id, Path(path), record))
        for done, (source_id, path, record) in enumerate(stale):
            lab.progress("Applying limits", done, len(stale))
            with lab.database.read() as connection:
                log = publishing.kept_log(connection, source_id)
            publishing.publish(lab, path, log, limits, record, _Succession([source_id], []))
    return len(stale)


def _turn(lab: Lab) -> FileLock:
    """Logs are compared with the loaded ones outside the database's lock, so one is written at a time."""
    return FileLock(lab.root / ".tables.lock")


class _Succession:
    """In the new source's transaction: it takes the place and the other sheets of older ones."""

    def __init__(self, older: Sequence[int], rows: list[Row]) -> None:
        self.older, self.rows = older, rows

    def __call__(self, connection: sa.Connection, source_id: int) -> None:
        if len(connection.scalars(sa.select(sources.c.id).where(sources.c.id.in_(self.older))).all()) < len(
            self.older
        ):
            raise InputError("Another process changed the files that this one replaces. Load it again.")
        sheets = context_tables.c.kind.in_(store.SCHEMAS.keys() - {row["kind"] for row in self.rows})
        connection.execute(
            context_tables.update().where(context_tables.c.source_id.in_(self.older), sheets),
            {"source_id": source_id},
        )
        for old in self.older:
            remove_source(connection, old)
        if self.rows:
            connection.execute(context_tables.insert().values(source_id=source_id), self.rows)


def _layouts(tables: list[Table], kind: str, notes: list[str]) -> list[Layout]:
    kinds: list[str | None] = [kind]
    if len(tables) > 1:
        kinds = [_plain_kind(table, kind) for table in tables]
        if kind not in kinds:
            # The user named the kind: it is for the sheets that have the most of its columns.
            fits = [len(lay_out(table, kind).fields) for table in tables]
            kinds = [kind if fit == max(fits) else other for fit, other in zip(fits, kinds, strict=True)]
    if unknown := [
        table.sheet or table.file for table, found in zip(tables, kinds, strict=True) if not found
    ]:
        notes.append(f"Left out, as no known kind of test data: {listing(unknown)}.")
    layouts = (lay_out(table, found) for table, found in zip(tables, kinds, strict=True) if found)
    return [layout for layout in layouts if len(layout.table)]


def _plain_kind(table: Table, in_doubt: str) -> str | None:
    try:
        return kind_of(table)
    except InputError:
        return in_doubt


def _already_as(connection: sa.Connection, path: Path, digest: str, kind: str) -> str | None:
    for _, other_path, name, record in connection.execute(_KEPT_LOGS):
        # A file that goes back to an earlier content is a correction; an old copy elsewhere is not.
        if digest == record["digest"] or (digest in record["corrected"] and other_path != str(path)):
            return str(name)
    return loaded_as(connection, digest, kind)


def _read_otherwise(connection: sa.Connection, digest: str) -> list[int]:
    """The sources that are this very file, read as another kind or with other settings."""
    content = digest.partition("-")[0]
    logs = [row.id for row in connection.execute(_KEPT_LOGS) if row.names["digest"].startswith(content)]
    others = sa.select(sources.c.id).where(sources.c.digest.startswith(f"{content}-"))
    return [*logs, *connection.scalars(others)]


def _load_context(
    lab: Lab, path: Path, kind: str, digest: str, context: dict[str, pa.Table], notes: list[str]
) -> Loaded:
    rows = [store.stored_row(name, table) for name, table in context.items()]
    with lab.database.write() as connection:
        if name := loaded_as(connection, digest, kind):
            return _outcome(path, kind, "unchanged", f"Already loaded as {name}.")
        older = set(_read_otherwise(connection, digest))
        versions = connection.scalars(loaded_from(path, kind))
        for version in set(versions) - older:
            query = sa.select(context_tables.c.kind).where(context_tables.c.source_id == version)
            kinds = connection.scalars(query.order_by(context_tables.c.id)).all()
            held = zip(
                kinds, store.stored_tables(connection, context_tables.c.source_id == version), strict=True
            )
            if all(name in context and store.covers(name, context[name], table) for name, table in held):
                older.add(version)
            else:
                notes.append("What only an earlier version of the file had stays loaded.")
        for old in older:
            remove_source(connection, old)
        message = " ".join(dict.fromkeys(notes))
        source_id = add_source(connection, path, kind, digest, message)
        connection.execute(context_tables.insert().values(source_id=source_id), rows)
    return _outcome(path, kind, "replaced" if older else "added", message)


def _load_log(
    lab: Lab, path: Path, digest: str, log: Log, context: dict[str, pa.Table], notes: list[str]
) -> Loaded:
    places, corrected, news = set(reexports.places(log.parts)[0]), [], []
    with lab.database.read() as connection:
        if name := _already_as(connection, path, digest, "datalog"):
            return _outcome(path, "datalog", "unchanged", f"Already loaded as {name}.")
        older = _read_otherwise(connection, digest)
        for source_id, other_path, name, record in connection.execute(_KEPT_LOGS).all():
            if source_id in older or places.isdisjoint(record["places"]):
                continue
            old, same_file = publishing.kept_log(connection, source_id), other_path == str(path)
            if not (shared := reexports.overlap(log, old, same_file)):
                continue
            adds_nothing = len(shared.new) == len(log.parts) and not shared.changed and not context
            if adds_nothing and not older and _rows(log.tests) <= _rows(old.tests) and not same_file:
                return _outcome(path, "datalog", "unchanged", f"Its parts are already loaded from {name}.")
            rest = np.setdiff1d(np.arange(len(old.parts)), shared.old)
            log = _merged(log, old, shared, rest)
            older.append(source_id)
            corrected += [*record["corrected"], record["digest"]]
            kept = f", and takes over {len(rest):,} that only that had" if len(rest) else ""
            news.append(f"It replaces {name}, with {count(shared.changed, 'part')} changed{kept}.")
    rows = [store.stored_row(name, table) for name, table in context.items()]
    record = {"digest": digest, "notes": notes + news, "corrected": corrected}
    loaded = publishing.publish(
        lab, path, log, Limits(lab, context.get("limits")), record, _Succession(older, rows)
    )
    return loaded.model_copy(update={"status": "replaced"}) if older and loaded.status == "added" else loaded


def _merged(new: Log, old: Log, shared: reexports.Overlap, rest: NDArray[np.intp]) -> Log:
    """The old log's other parts stay before or after the new one's, since order tells retests."""
    if not len(rest):
        return new
    before = rest < shared.old.min()
    return joined([old.take(rest[before]), new, old.take(rest[~before])])


def _rows(table: pa.Table) -> set[tuple[object, ...]]:
    return {tuple(row.values()) for row in table.to_pylist()}


def _outcome(path: Path, kind: str, status: LoadStatus, message: str) -> Loaded:
    return Loaded(path=str(path), kind=kind, status=status, message=message)
