"""Drives the compiled loop over a file, and hands what it finds to the warehouse."""

from collections import defaultdict
from contextlib import closing
from typing import Any

import numpy as np

from fabsleuth.core.errors import InputError
from fabsleuth.core.loading import Loaded
from fabsleuth.core.unpack import Member
from fabsleuth.core.wording import count, listing
from fabsleuth.lab import Lab
from fabsleuth.store.fingerprint import HEAD_BYTES
from fabsleuth.testdata.datalog import arrays
from fabsleuth.testdata.datalog.copies import DAMAGED
from fabsleuth.testdata.datalog.registry import TestIdentity
from fabsleuth.testdata.datalog.writer import DatalogWriter
from fabsleuth.testdata.stdf import layout, records
from fabsleuth.testdata.stdf.headers import Headers
from fabsleuth.testdata.stdf.records import DTR, FTR, MPR, PIR, PMR, PRR, PTR, STR, TSR, Order
from fabsleuth.testdata.stdf.stream import Gap, Stream

MOST_TESTS = 500_000
MOST_TESTS_BY_SITES = 16_000_000
MOST_WAITING_RESULTS = 8_000_000
MOST_GAPS = 10_000
DISK_BLOCK_BYTES = 512

_TEXT_BATCH = 50_000
_KINDS = {PTR & 0xFF: "parametric", MPR & 0xFF: "multi", FTR & 0xFF: "functional"}
_TSR_KINDS = {"P": "parametric", "M": "multi", "F": "functional"}


def read(lab: Lab, member: Member, kind: str, order: Order) -> Loaded:
    with DatalogWriter(lab, member, kind) as writer, closing(Stream(member.pieces(), order)) as stream:
        reader = _Reader(writer, stream, order)
        reader.run()
        damage = reader.damage()
        if len(reader.headers) > reader.refuted:
            parts = reader.headers.parts()
            if reader.refuted:
                parts = parts.where(reader.arrays.fates[parts.number] == layout.KEPT)
            return writer.commit(parts, reader.stream.content, [*damage, *reader.notes()], bool(damage))
    if damage:
        raise InputError(f"{member.name} holds no whole part. {' '.join(damage)}")
    return Loaded(path=str(member.path), kind=kind, status="skipped", message="It holds no parts (no PRR).")


class _Reader:
    def __init__(self, writer: DatalogWriter, stream: Stream, order: Order) -> None:
        self.writer, self.stream, self.order = writer, stream, order
        self.arrays = layout.Arrays()
        self.state = self.arrays.state
        self.headers = Headers(order)
        self.gaps: list[Gap] = []
        self.cut_at: int | None = None
        self.refuted = 0
        self.judged = 0
        self.scan_records = 0
        self.names = [""]
        self.units: dict[int, str] = {}
        self.tests: list[TestIdentity] = []
        self.test_ids = np.zeros(1, np.int32)
        self.summary_names: list[bytes] = []
        self.pins: dict[int, str] = {}
        self.text: list[str] = []

    def run(self) -> None:
        stream, state = self.stream, self.state
        stream.advance(0, HEAD_BYTES)
        if records.byte_order(stream.data) is None:
            gap, state["at"] = stream.skip_gap(0)
            self._note(gap, "broken", "doubted")
        while True:
            reason = self.arrays.scan(stream.data, self.order == ">", stream.last)
            self._take_marks(stream.data)
            if reason == layout.NEEDS_ROOM:
                self._make_room()
            elif reason == layout.SUSPECT:
                self._judge()
            elif not stream.last:
                stream.advance(int(state["at"]))
                state["at"] = 0
                self.writer.progress()
            elif not self._skip_overlong():
                break
        self._settle_fates()
        while state["rows"]:
            self._write_results()
        self._register_tests()
        self._name_the_nameless()
        self.writer.add_text(self.text)

    def _settle_fates(self) -> None:
        """Keep the doubted parts if no PRR is hidden, since then no result can be another part's."""
        fates, counted = self.arrays.fates, self.headers.counted
        seen = len(self.headers) + self.state["broken"]
        if seen == counted if counted else all(gap.zeros for gap in self.gaps):
            fates[fates == layout.DOUBTED] = layout.KEPT
        self.refuted = int(np.count_nonzero(fates == layout.DOUBTED))
        fates[fates != layout.KEPT] = layout.DROPPED

    def _take_marks(self, data: bytes) -> None:
        for code, start, end, number in self.arrays.marks[: self.state["marks"]].tolist():
            body = data[start:end]
            if code == PRR:
                self.headers.add_part(number, body)
            elif code == layout.NEW_TEST:
                self.names.append(records.text(body))
            elif code == layout.NEW_UNIT:
                self.units[number] = records.text(body)
            elif code == DTR:
                if line := records.text(body[1 : 1 + body[0]] if body else b""):
                    self.text.append(line)
            elif code == TSR:
                self.summary_names.append(body)
            elif code == STR:
                self.scan_records += 1
            elif code == PMR:
                pin = records.decode(code, body, self.order)
                if name := pin["logical"] or pin["channel"] or pin["physical"]:
                    self.pins.setdefault(pin["index"], name)
            else:
                self.headers.add(code, records.decode(code, body, self.order))
        self.state["marks"] = 0
        if len(self.text) >= _TEXT_BATCH:
            self.writer.add_text(self.text)
            self.text = []

    def _make_room(self) -> None:
        name = self.writer.member.name
        if self.state["tests"] > MOST_TESTS or self.arrays.cells() > MOST_TESTS_BY_SITES:
            raise InputError(
                f"{name} has over {self.state['tests'] - 1:,} distinct tests on {self.state['sites']:,} "
                "sites, which is too many. Do its test names hold values or serial numbers?"
            )
        self.arrays.grow()
        if self.state["rows"] + records.LONGEST_RECORD >= self.arrays.integers.shape[1]:
            if self.state["rows"] > MOST_WAITING_RESULTS and self.arrays.waiting() > MOST_WAITING_RESULTS:
                raise InputError(f"{name} has over {MOST_WAITING_RESULTS:,} results that no PRR closes.")
            self._write_results()

    def _register_tests(self) -> None:
        known = len(self.test_ids)
        found = self.arrays.tests[known : len(self.names)]
        # A test has its number's unit only if no other test under that number has one of its own.
        lenders = np.where(self.arrays.tests["differ"][found["unit_of"]], 0, found["unit_of"])
        new = zip(found["family_key"].tolist(), lenders.tolist(), strict=True)
        tests = [
            TestIdentity(
                number=key & 0xFFFFFFFF,
                name=self.names[index] or None,
                kind=_KINDS[key >> 32 & 0xFF],
                unit=self.units.get(index) or self.units.get(unit_of) or None,
            )
            for index, (key, unit_of) in enumerate(new, known)
        ]
        if tests:
            self.tests += tests
            self.test_ids = np.concatenate([self.test_ids, self.writer.test_ids(tests)])

    def _write_results(self) -> None:
        (part, test, pin, occurrence, verdict), (value, low, high) = self.arrays.take_results()
        if not len(part):
            return
        self._register_tests()
        self.writer.add_results(
            part,
            self.test_ids.take(test),
            verdict == 0,
            pin=self._pin_names(pin),
            occurrence=arrays.column(occurrence),
            value=arrays.finite(value),
            low=arrays.finite(low),
            high=arrays.finite(high),
            passed=arrays.column(verdict == 1, verdict >= 0),
        )

    def _pin_names(self, pin: Any) -> Any:
        """A pin by its PMR's name, else its PMR index, else its position as "#1"."""
        lowest, highest = int(pin.min()), int(pin.max())
        if lowest == highest == layout.NO_PIN:
            return None
        names: list[str | None] = [None] * (highest - lowest + 1)
        for index in (np.flatnonzero(np.bincount(pin - lowest)) + lowest).tolist():
            if index != layout.NO_PIN:
                label = str(index) if index >= 0 else f"#{layout.NO_PIN - index}"
                names[index - lowest] = self.pins.get(index, label)
        return arrays.chosen(names, pin - lowest)

    def _name_the_nameless(self) -> None:
        """Give a test with no name the only name that its number has in other results, or else in TSRs."""
        nameless = {int(self.test_ids[i]): test for i, test in enumerate(self.tests, 1) if not test.name}
        if not nameless:
            return
        in_results, in_summaries = defaultdict(set), defaultdict(set)
        for test in self.tests:
            if test.name:
                in_results[test.number, test.kind].add(test.name)
        for body in dict.fromkeys(self.summary_names):
            summary = records.decode(TSR, body, self.order)
            if summary["name"]:
                in_summaries[summary["number"], _TSR_KINDS.get(summary["kind"], "")].add(summary["name"])
        named = {}
        for test_id, test in nameless.items():
            key = (test.number, test.kind)
            any_kind = {name for kind in ("", *_KINDS.values()) for name in in_summaries[test.number, kind]}
            names = in_results[key] or in_summaries[key] or any_kind
            if len(names) == 1:
                named[test_id] = test._replace(name=next(iter(names)))
        if named:
            new_ids = self.writer.test_ids(list(named.values()))
            self.writer.rename_tests(dict(zip(named, new_ids.tolist(), strict=True)))

    def _judge(self) -> None:
        """Deal with a record that no plausible header follows: it may be damaged itself."""
        stream = self.stream
        self.judged += 1
        if self.judged > MOST_GAPS:
            name = self.writer.member.name
            raise InputError(f"{name} is damaged in over {MOST_GAPS:,} places, the limit. Copy it again.")
        self.state["at"] = at = stream.look_ahead(int(self.state["at"]))
        _, end = stream.header(at)
        if vendor_types := stream.vendor_types(end):
            self.arrays.skip_types(vendor_types)
            return
        record, start = stream.data[at:end], stream.offset + at
        zeros_follow = not any(stream.data[end : end + 2])
        gap, resume = stream.skip_gap(end)
        effects = self._effects(record, gap, resume, zeros_follow)
        if effects is None:
            gap = Gap(start, gap.size + len(record), zeros=False, at_end=gap.at_end)
            effects, record = ["broken", "doubted"], b""
            # An untried NUM_TEST may run short by just the record that is lost here.
            self.state["counts_hold"] = self.state["counts_hold"] or -1
        self._scan_alone(record)
        if not (self.headers.closed and (gap.zeros or gap.at_end)):
            self._note(gap, *effects)
        self.state["at"] = resume

    def _effects(self, record: bytes, gap: Gap, resume: int, zeros_follow: bool) -> list[str] | None:
        """What a gap means for the parts in test, or None if it may have begun inside the record."""
        code = int.from_bytes(record[2:4])
        # Zeros that overwrote records would seldom both start and end on their boundaries.
        between = gap.zeros and not gap.at_end
        if (gap.zeros and record[-1]) or (between and gap.size % DISK_BLOCK_BYTES == 0):
            return ["padded"]
        twins = {} if gap.at_end else self.stream.twins(record, resume)
        ending = record[4:] if code == PIR else records.constant_end(record, self.order)
        if not (
            self.headers.closed
            or (between and (twins or code < PIR or (self._open_parts() == 1 and code != PRR)))
            or (len(ending) > 1 and any(twin.endswith(ending) for twin in twins.values()))
            or records.reads_well(record, self.order, zeros_follow)
        ):
            return None
        # The gap between two records that follow each other elsewhere hides nothing, or whole touchdowns.
        before = gap.start - len(record) - self.stream.offset
        touchdown = min((at - resume if at >= resume else before - at for at in twins), default=0)
        return ["padded" if twins else "broken", *["doubted"] * (gap.size * 2 > touchdown)]

    def _scan_alone(self, record: bytes) -> None:
        self.state["at"] = 0
        while self.arrays.scan(record, self.order == ">", True) == layout.NEEDS_ROOM:
            self._make_room()
        self._take_marks(record)

    def _note(self, gap: Gap, *effects: str) -> None:
        """`effects` are the flags of `layout.SITE` that the gap sets on the parts in test."""
        self.gaps.append(gap)
        if "broken" in effects or not gap.zeros:
            self.headers.add_gap()
        for flag in () if gap.at_end else effects:
            self.arrays.sites[flag] = True

    def _skip_overlong(self) -> bool:
        """At the end of the data, skip a header that claims more than is left, if records follow it."""
        stream, at = self.stream, int(self.state["at"])
        if at == len(stream.data):
            return False
        gap, resume = stream.skip_gap(at + 1)
        if gap.at_end:
            self.cut_at = None if self.headers.closed else gap.start - 1
            return False
        self._note(Gap(gap.start - 1, gap.size + 1, zeros=False, at_end=False), "broken", "doubted")
        self.state["at"] = resume
        return True

    def _open_parts(self) -> int:
        sites = self.arrays.sites
        return int((sites["open"] & (sites["announced"] | (sites["executed"] > 0))).sum())

    def damage(self) -> list[str]:
        """Sentences on where the file is damaged and what that cost, or none if it is sound."""
        sentences = []
        if self.gaps:
            places = (
                f"{count(gap.size, 'zero byte' if gap.zeros else 'unreadable byte')} at byte {gap.start:,}"
                for gap in self.gaps
            )
            sentences.append(f"{DAMAGED} skipped {listing(places, 4)}.")
        unfinished = not self.headers.closed and self._open_parts()
        if self.cut_at is not None:
            sentences.append(f"Cut off in a record that starts at byte {self.cut_at:,}.")
        elif self.stream.cut_off or (unfinished and not any(gap.at_end for gap in self.gaps)):
            sentences.append(f"Cut off at byte {self.stream.content.size:,}.")
        if not sentences:
            return []
        missing = self.headers.counted - len(self.headers) + self.refuted
        touched = int(self.state["broken"] + self.state["unclosed"]) + self._open_parts() + self.refuted
        if self.headers.counted and missing >= touched:
            counted = (
                f"{missing:,} of the {count(self.headers.counted, 'part')} that the file's summary counts"
            )
            lost = [counted] * bool(missing)
        else:
            lost = [count(touched, "unfinished part")] * bool(touched)
            if touched or not all(gap.zeros for gap in self.gaps):
                lost += ["any parts wholly inside the damage"] * bool(self.gaps)
        if not self.headers.closed:
            lost.append("the rest of the file, where bin names are")
        return [*sentences, f"Lost: {listing(lost)}." if lost else "No part is known to be lost."]

    def notes(self) -> list[str]:
        notes = list(self.headers.notes)
        if not self.damage():
            sites = self.arrays.sites[self.arrays.sites["open"]]
            if unclosed := int(self.state["unclosed"] + sites["announced"].sum()):
                notes.append(f"Left out: {count(unclosed, 'part')} that no PRR closes.")
            if strays := int(self.state["strays"] + sites["executed"][~sites["announced"]].sum()):
                notes.append(f"Left out: {count(strays, 'result')} outside any part.")
            if not self.headers.closed:
                notes.append("It has no closing MRR, so the tester may still be writing it.")
        if self.scan_records:
            notes.append(f"Not read: {count(self.scan_records, 'scan test record')} (STR).")
        return notes
