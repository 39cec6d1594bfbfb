"""Writes a datalog that a reader holds whole, as Arrow tables."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import pyarrow as pa

from fabsleuth.core.errors import InputError
from fabsleuth.core.loading import Loaded
from fabsleuth.core.unpack import Member
from fabsleuth.lab import Lab
from fabsleuth.store.fingerprint import Fingerprint
from fabsleuth.testdata.datalog import arrays, schema
from fabsleuth.testdata.datalog.parts import Parts, Setup
from fabsleuth.testdata.datalog.registry import TestIdentity
from fabsleuth.testdata.datalog.writer import DatalogWriter, OnRecord, sound_pieces

_BATCH_ROWS = 1 << 19


def write_datalog(
    lab: Lab,
    member: Member,
    kind: str,
    parts: pa.Table,
    tests: pa.Table,
    results: pa.Table,
    notes: Sequence[str] = (),
    on_record: OnRecord | None = None,
) -> Loaded:
    """Load a datalog. A column that a table lacks is NULL.

    Args:
        member: The content that was read. It decides whether the datalog is new, the same or grown.
        parts: In test order. Fields of `Setup`, columns of `schema.PART`, and `supersedes`.
        tests: `number`, `name`, `kind` (by default parametric) and `unit`.
        results: `part` and `test` (row numbers in those tables), and columns of `schema.RESULTS`.
        notes: Sentences for the outcome's message.
        on_record: Called with the new source's id, inside the transaction that makes the datalog count.
    """
    if not len(parts):
        raise InputError(f"{member.name} holds no parts.")
    identities = [
        TestIdentity(
            t.get("number"), t.get("name") or None, t.get("kind", "parametric"), t.get("unit") or None
        )
        for t in tests.to_pylist()
    ]
    with DatalogWriter(lab, member, kind) as writer:
        test_ids = writer.test_ids(identities)
        for start in range(0, len(results), _BATCH_ROWS):
            batch = results.slice(start, _BATCH_ROWS)
            given = {f.name: _column(batch, f.name, f.type) for f in schema.RESULTS}
            writer.add_results(
                batch["part"].to_numpy(),
                test_ids[batch["test"].to_numpy()],
                ~given["passed"].fill_null(True).to_numpy(zero_copy_only=False),
                pin=given["pin"].dictionary_encode(),
                occurrence=given["occurrence"].fill_null(1),
                passed=given["passed"],
                **{
                    n: arrays.finite(given[n].to_numpy(zero_copy_only=False))
                    for n in ("value", "low", "high")
                },
            )
        content = Fingerprint(sound_pieces(member))
        return writer.commit(_parts(parts), content, notes, damaged=False, on_record=on_record)


def _column(table: pa.Table, name: str, kind: pa.DataType) -> pa.Array:
    if name not in table.column_names:
        return pa.nulls(len(table), kind)
    return table[name].cast(kind).combine_chunks()


def _parts(table: pa.Table) -> Parts:
    names = [field.name for field in fields(Setup) if field.name in table.column_names]
    keys = list(zip(*(table[name].to_pylist() for name in names), strict=True)) or [()] * len(table)
    index = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return Parts(
        number=np.arange(len(table)),
        setups=[Setup(**dict(zip(names, key, strict=True))) for key in index],
        setup=np.array([index[key] for key in keys]),
        supersedes=arrays.numbers(_column(table, "supersedes", pa.int32()), 0),
        columns={field.name: _column(table, field.name, field.type) for field in schema.PART},
    )
