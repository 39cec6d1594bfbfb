"""Streams a datalog into Parquet files, then makes them count in one transaction."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa
import xxhash
from numpy.typing import NDArray

from fabsleuth.core.errors import InputError
from fabsleuth.core.loading import Loaded, LoadStatus
from fabsleuth.core.unpack import CutOff, Member
from fabsleuth.core.wording import count, listing
from fabsleuth.lab import Lab
from fabsleuth.store import fingerprint
from fabsleuth.store.fingerprint import Fingerprint, Relative
from fabsleuth.store.sources import add_source, remove_source
from fabsleuth.store.tables.sources import sources
from fabsleuth.store.tables.warehouse import datalog_lists, datalogs, setups
from fabsleuth.store.warehouse import Folder
from fabsleuth.testdata.datalog import arrays, copies, schema
from fabsleuth.testdata.datalog.files import RESULTS, DatalogFiles
from fabsleuth.testdata.datalog.parts import Parts, describe, manifest_rows, parts_tables
from fabsleuth.testdata.datalog.registry import Registry, TestIdentity

OnRecord = Callable[[sa.Connection, int], None]

_COMPARED = ["serial", "x", "y", "site", "hard_bin", "soft_bin", "test_time", "failed_tests"]
_BATCHES_IN_FLIGHT = 2
_RESULTS_WORTH_A_THREAD = 100_000


def sound_pieces(member: Member) -> Iterator[bytes]:
    """The content, up to the cut if its compressed data stops early."""
    with suppress(CutOff):
        yield from member.pieces()


def already_loaded(lab: Lab, member: Member, kind: str, head: bytes) -> Loaded | None:
    """The outcome for content that is loaded already, found without parsing it."""
    with lab.database.read() as connection:
        relatives = fingerprint.relatives(connection, head[: fingerprint.HEAD_BYTES])
    digest = Fingerprint(sound_pieces(member)).digest if relatives else None
    same = next((other for other in relatives if other.digest == digest), None)
    return _unchanged(member, kind, same) if same else None


def _unchanged(member: Member, kind: str, other: Relative | copies.Suspect, relation: str = "as") -> Loaded:
    message = f"Already loaded {relation} {other.name}."
    return Loaded(path=str(member.path), kind=kind, status="unchanged", message=message)


class DatalogWriter:
    """Takes results and text in batches, then the parts. Nothing counts until `commit`."""

    def __init__(self, lab: Lab, member: Member, kind: str) -> None:
        self.lab, self.member, self.kind = lab, member, kind
        self._folder = Folder(lab.root)
        self._thread = ThreadPoolExecutor(1)
        self._writes: deque[Future[None]] = deque()
        self._failures = [np.zeros((2, 0), np.int32)]
        self._tests: set[int] = set()
        self._results = 0
        self._committed = False

    def __enter__(self) -> Self:
        with self.lab.database.write() as connection:
            # Ids never come back, so this takes one and leaves nothing for a crash to strand.
            self.id: int = connection.execute(_RESERVE).scalar_one()
            connection.execute(_RELEASE, {"datalog": self.id})
            self._registry = self.lab.shared(_registry)
        self._files = DatalogFiles(self._folder, self.id, bool(self.lab.settings.trino.get("url")))
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)
        if not self._files.published:
            self._files.discard()
        elif not self._committed:
            # An interrupt can land just after the commit, and then the files count.
            with self.lab.database.write() as connection:
                if connection.scalar(sa.select(datalogs.c.id).where(datalogs.c.id == self.id)) is None:
                    self._files.discard()

    def progress(self) -> None:
        done, size = self.member.position()
        if done < size:
            self.lab.progress(self.member.name, done, size)

    def test_ids(self, tests: Sequence[TestIdentity]) -> NDArray[np.int32]:
        ids = self._registry.ids(tests)
        self._tests.update(ids)
        return np.array(ids, np.int32)

    def add_results(
        self, part: NDArray[Any], test_id: NDArray[Any], failed: NDArray[np.bool_], **columns: pa.Array
    ) -> None:
        """Write results by part number and test id. `columns` are the rest of `schema.RESULTS`."""
        rows = np.flatnonzero(failed)
        self._failures.append(np.array([part[rows], test_id[rows]], np.int32))
        self._results += len(part)
        part_id = np.add(part, self.id * schema.PART_IDS_PER_DATALOG, dtype=np.int64)
        if columns["pin"] is None:
            columns["pin"] = pa.nulls(len(part), RESULTS.field("pin").type)
        columns |= {"part_id": arrays.column(part_id), "test_id": arrays.column(test_id)}
        batch = pa.RecordBatch.from_arrays([columns[name] for name in RESULTS.names], schema=RESULTS)
        if self._results < _RESULTS_WORTH_A_THREAD:
            self._files.writer("results").write_batch(batch)
        else:
            self._wait(_BATCHES_IN_FLIGHT - 1)
            self._writes.append(self._thread.submit(self._files.writer("results").write_batch, batch))

    def add_text(self, lines: Sequence[str]) -> None:
        if lines:
            self._files.writer("text", schema.TEXT).write_table(
                pa.table([[self.member.name] * len(lines), lines], schema=schema.TEXT)
            )

    def rename_tests(self, renamed: Mapping[int, int]) -> None:
        """Give other ids to tests whose results are written, as when their names come last."""
        self._tests.difference_update(renamed)
        self._tests.update(renamed.values())
        new_id = np.arange(max([*renamed, *self._tests]) + 1, dtype=np.int32)
        new_id[list(renamed)] = list(renamed.values())
        for failures in self._failures:
            failures[1] = new_id[failures[1]]
        self._wait(0)
        self._files.renumber_tests(new_id)

    def commit(
        self,
        parts: Parts,
        content: Fingerprint,
        notes: Sequence[str],
        damaged: bool,
        on_record: OnRecord | None = None,
    ) -> Loaded:
        """Make the datalog count, unless it is part of one that does. It replaces those it grew from.

        Of two copies that differ by damage, the one with more parts counts, or else the sound one.
        """
        if parts.number.max() >= schema.PART_IDS_PER_DATALOG:
            raise InputError(f"{self.member.name} has over {schema.PART_IDS_PER_DATALOG:,} parts. Split it.")
        described = [
            describe(setup, self.member.name, content.digest, self.kind != "datalog")
            for setup in parts.setups
        ]
        for table in parts_tables(parts, described, self.id, self._failed_tests(parts.number)):
            self._files.writer("parts", table.schema).write_table(table)
        rows = manifest_rows(parts, described, self.id)
        lists: dict[str, list[Any]] = {
            "tests": sorted(self._tests),
            "bins": parts.bins(),
            "sites": parts.sites(),
        }
        self._wait(0)
        self._files.finish()
        has_gaps = any(note.startswith(copies.DAMAGED) for note in notes)
        starts: dict[int, bool] = {}
        surplus: dict[int, int | None] = {}
        while True:
            with self.lab.database.write() as connection:
                self._registry.check_current()
                relatives = fingerprint.relatives(connection, content.head)
                grown = [other for other in relatives if starts.get(other.datalog_id)]
                if whole := next((other for other in grown if other.size >= content.size), None):
                    relation = "as" if whole.size == content.size else "as the start of"
                    return _unchanged(self.member, self.kind, whole, relation)
                suspects = copies.suspects(connection, rows, has_gaps)
                suspects = [other for other in suspects if not starts.get(other.datalog_id)]
                # Comparing reads files, which is too slow to do while holding the lock.
                new_relatives = [other for other in relatives if other.datalog_id not in starts]
                new_suspects = [other for other in suspects if other.datalog_id not in surplus]
                if not new_relatives and not new_suspects:
                    poorer = [other for other in suspects if surplus[other.datalog_id] is not None]
                    for copy in poorer:
                        if (surplus[copy.datalog_id] or 0, copy.damaged) <= (0, has_gaps):
                            return _unchanged(self.member, self.kind, copy, "from another copy,")
                    sentences = [self._summary(rows), *notes]
                    sentences += [f"It replaces {other.name}, from which it grew." for other in grown]
                    sentences += [f"It replaces {other.name}, a poorer copy of it." for other in poorer]
                    message = " ".join(sentences)
                    for replaced in {other.source_id for other in grown} | {o.source_id for o in poorer}:
                        remove_source(connection, replaced)
                    source_id = self._record(connection, content, rows, lists, message)
                    if on_record:
                        on_record(connection, source_id)
                    self._files.publish()
                    break
            starts |= {
                other.datalog_id: self._one_starts_the_other(other, content) for other in new_relatives
            }
            if not new_relatives:
                surplus |= copies.surpluses(
                    self._folder, self._files.paths, copies.is_headless(rows), new_suspects
                )
        self._committed = True
        status: LoadStatus = "replaced" if grown or poorer else "salvaged" if damaged else "added"
        return Loaded(path=str(self.member.path), kind=self.kind, status=status, message=message)

    def _wait(self, most: int) -> None:
        while len(self._writes) > most:
            self._writes.popleft().result()

    def _failed_tests(self, number: NDArray[Any]) -> pa.Array:
        """For each part, the tests that it failed, in the order in which it first failed them."""
        part, test = np.concatenate(self._failures, axis=1)
        row_of = np.zeros(number.max() + 1, np.int64)
        row_of[number] = np.arange(len(number))
        row = row_of[part]
        _, first = np.unique(row << 32 | test, return_index=True)
        first = first[np.lexsort((first, row[first]))]
        offsets = np.searchsorted(row[first], np.arange(len(number) + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(arrays.column(offsets), arrays.column(test[first]))

    def _one_starts_the_other(self, other: Relative, content: Fingerprint) -> bool:
        if not other.agrees_with(content):
            return False
        if other.size == content.size:
            return other.digest == content.digest
        if other.size < content.size:
            start = Fingerprint()
            for piece in sound_pieces(self.member):
                start.update(piece[: other.size - start.size])
                if start.size == other.size:
                    break
            return start.digest == other.digest
        # The longer file may be gone, so past the last whole block only the parts can be compared.
        paths = self._files.paths["parts"], self._folder.path("parts", other.datalog_id)
        ours, theirs = map(_compared_parts, paths)
        return bool(ours.equals(theirs.slice(0, len(ours))))

    def _record(
        self,
        connection: sa.Connection,
        content: Fingerprint,
        rows: Sequence[Mapping[str, Any]],
        lists: Mapping[str, Sequence[Any]],
        message: str,
    ) -> int:
        source_id = add_source(connection, self.member.path, self.kind, content.digest, message)
        if self.member.name != self.member.path.name:
            connection.execute(sources.update().where(sources.c.id == source_id), {"name": self.member.name})
        texts = {name: json.dumps(items, separators=(",", ":")) for name, items in lists.items()}
        digests = {name: xxhash.xxh3_128_hexdigest(text.encode()) for name, text in texts.items()}
        stored = set(connection.scalars(_STORED_LISTS, digests))
        if new := {digests[name]: text for name, text in texts.items() if digests[name] not in stored}:
            connection.execute(datalog_lists.insert(), [{"digest": d, "items": t} for d, t in new.items()])
        values = {"id": self.id, "source_id": source_id, "name": self.member.name}
        connection.execute(datalogs.insert(), values | {"has_text": "text" in self._files.paths} | digests)
        connection.execute(setups.insert(), list(rows))
        fingerprint.record(connection, self.id, content)
        return source_id

    def _summary(self, rows: Sequence[Mapping[str, Any]]) -> str:
        lots = list(dict.fromkeys(row["lot"] for row in rows if row["lot"]))
        wafers = {(row["lot_key"], row["wafer_key"]) for row in rows if row["wafer"]}
        subject = f"Lot{'s' * (len(lots) > 1)} {listing(lots, 3)}" if lots else "No lot id"
        counts = [count(sum(row["parts"] for row in rows), "part"), count(self._results, "result")]
        return f"{subject}: {listing([count(len(wafers), 'wafer')] * bool(wafers) + counts)}."


def _registry(lab: Lab) -> Registry:
    """Kept apart from the readers', which a restore under way could fill with the tests of before."""
    return Registry(lab)


def _compared_parts(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(_COMPARED)


_RESERVE = datalogs.insert().values(name="").returning(datalogs.c.id)
_RELEASE = datalogs.delete().where(datalogs.c.id == sa.bindparam("datalog"))
_STORED_LISTS = sa.select(datalog_lists.c.digest).where(
    sa.or_(*(datalog_lists.c.digest == sa.bindparam(name) for name in ("tests", "bins", "sites")))
)
