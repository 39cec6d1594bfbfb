"""Reads STDF V4 and V4-2007 into the warehouse."""

from collections.abc import Callable
from pathlib import Path

from fabsleuth.core.errors import InputError
from fabsleuth.core.loading import Loaded, LoadStatus
from fabsleuth.core.unpack import PIECE_BYTES, CutOff, Member, members
from fabsleuth.lab import Lab
from fabsleuth.store.fingerprint import HEAD_BYTES
from fabsleuth.testdata.stdf.records import byte_order
from fabsleuth.testdata.stdf.stream import order_past_damage

SUFFIXES = (".stdf", ".std")
_GRAVEST_FIRST: list[LoadStatus] = ["failed", "salvaged", "replaced", "added", "unchanged", "skipped"]


def load_member(lab: Lab, member: Member, kind: str = "stdf") -> Loaded | None:
    """Load one content, and record it as of this kind. None means that it is not STDF."""
    head = b""
    try:
        for piece in member.pieces():
            head += piece[:HEAD_BYTES]
            if len(head) >= HEAD_BYTES:
                break
    except CutOff:
        if byte_order(head) is None:
            raise
    order = byte_order(head)
    if order and head[5] != 4:
        raise InputError(f"{member.name} is STDF version {head[5]}. Only V4 and V4-2007 can be read.")
    if order is None:
        is_atdf = b"FAR:" in head.replace(b"\0", b"")
        if member.suffix not in SUFFIXES or is_atdf:
            return None
        order = order_past_damage(member.read(PIECE_BYTES))
        if order is None:
            raise InputError(f"{member.name} is named as STDF, but does not start with STDF records.")

    from fabsleuth.testdata.datalog.writer import already_loaded

    if unchanged := already_loaded(lab, member, kind, head):
        return unchanged

    from fabsleuth.testdata.stdf.reader import read

    return read(lab, member, kind, order)


def load(
    lab: Lab, path: Path, load_one: Callable[[Lab, Member], Loaded | None] = load_member
) -> Loaded | None:
    """Load a file, or each file in a zip. None means that `load_one` recognises nothing in it."""
    outcomes: dict[str, Loaded | None] = {}
    for member in members(path):
        try:
            outcomes[member.name] = load_one(lab, member)
        except InputError as error:
            if member.name == path.name:
                raise
            outcomes[member.name] = Loaded(path=str(path), kind="stdf", status="failed", message=str(error))
    loaded = {name.partition("/")[2]: outcome for name, outcome in outcomes.items() if outcome}
    if len(outcomes) == 1 or not loaded:
        return next(iter(loaded.values()), None)
    lines = [f"{name}: {outcome.status}. {outcome.message}" for name, outcome in loaded.items()]
    lines += [
        f"{name.partition('/')[2]}: skipped. Unpack it to load it."
        for name, got in outcomes.items()
        if not got
    ]
    status = min((outcome.status for outcome in loaded.values()), key=_GRAVEST_FIRST.index)
    kind = next((outcome.kind for outcome in loaded.values() if outcome.status != "failed"), "stdf")
    return Loaded(path=str(path), kind=kind, status=status, message=" ".join(lines))
