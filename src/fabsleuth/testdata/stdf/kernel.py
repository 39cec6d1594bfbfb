"""The compiled loop over a buffer of records. It decodes results itself, and marks the rest for Python.

Every read is checked against the record's end and every write against its array's size, since compiled
code has no bounds checks of its own. Test 0 and site 0 are unused, so that zero means "none".
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from fabsleuth.testdata.stdf.layout import (
    BUCKETS,
    DOUBTED,
    DROPPED,
    KEPT,
    MARK,
    NEEDS_DATA,
    NEEDS_ROOM,
    NEW_TEST,
    NEW_UNIT,
    NO_PIN,
    SITE,
    SIZES,
    STATE,
    SUSPECT,
    TEST,
    TYPE,
)
from fabsleuth.testdata.stdf.records import FTR, MIR, MPR, PIR, PRR, PTR

# TEST_FLG
_INVALID, _NOT_EXECUTED, _NO_VERDICT, _FAILED = 0x02, 0x10, 0x40, 0x80
# PARM_FLG
_LOW_PASSES, _HIGH_PASSES = 0x40, 0x80
# OPT_FLAG
_DEFAULT_LOW, _DEFAULT_HIGH, _NO_LOW, _NO_HIGH = 0x10, 0x20, 0x40, 0x80

_MIXER = 0x2545F4914F6CDD1D


def _loader(stored: Any, result: Any) -> Any:
    """A compiled `(data, at, big_endian)` that reads one unaligned number in one instruction."""

    def typed(_context: Any, data: Any, at: Any, big: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array = context.make_array(signature.args[0])(context, builder, arguments[0])
            if context.enable_boundscheck:
                # Numba checks only its own indexing, and the fuzzer must see these reads too.
                for offset in (0, stored.bitwidth // 8 - 1):
                    byte = builder.add(arguments[1], arguments[1].type(offset))
                    cgutils.do_boundscheck(context, builder, byte, array.nitems)
            bits = context.get_value_type(types.Integer.from_bitwidth(stored.bitwidth))
            raw = builder.load(
                builder.bitcast(builder.gep(array.data, [arguments[1]]), bits.as_pointer()), align=1
            )
            value = builder.select(arguments[2], builder.bswap(raw), raw)
            return context.cast(
                builder, builder.bitcast(value, context.get_value_type(stored)), stored, result
            )

        return result(data, types.int64, types.boolean), emit

    return intrinsic(typed)


_u2 = _loader(types.uint16, types.int64)
_u4 = _loader(types.uint32, types.int64)
_i8 = _loader(types.int64, types.int64)
_r4 = _loader(types.float32, types.float64)


def scan(  # type: ignore[no-untyped-def]
    sizes_,
    data_,
    types_,
    state_,
    site_of_,
    sites_,
    buckets_,
    tests_,
    runs_,
    pins_,
    fates_,
    integers_,
    reals_,
    marks_,
):
    """Read on from `state.at` until more data, more room or a judgement on damage is needed.

    A record is taken only if a plausible header follows it. The arguments are the addresses of the
    arrays in `layout.Arrays`.
    """
    sizes = carray(sizes_, 1, SIZES)[0]
    size, big, last = sizes.data, sizes.big_endian, sizes.last
    data = carray(data_, size, np.uint8)
    record_types = carray(types_, 1 << 16, TYPE)
    state = carray(state_, 1, STATE)[0]
    site_of = carray(site_of_, 1 << 16, np.int32)
    sites = carray(sites_, sizes.sites, SITE)
    buckets = carray(buckets_, (2, BUCKETS), np.int32)
    tests = carray(tests_, sizes.tests, TEST)
    runs = carray(runs_, (sizes.tests, sizes.sites, 2), np.int32)
    pins = carray(pins_, sizes.pins, np.int32)
    fates = carray(fates_, sizes.fates, np.int8)
    integers = carray(integers_, (5, sizes.rows), np.int32)
    reals = carray(reals_, (3, sizes.rows), np.float64)
    marks = carray(marks_, sizes.marks, MARK)
    while True:
        at = state.at
        if at + 4 > size:
            return NEEDS_DATA
        body = at + 4
        end = body + _u2(data, at, big)
        code = _u2(data, at + 2, True)
        if end > size or (end + 4 > size and not last):
            return NEEDS_DATA
        if end + 4 <= size:
            following = record_types[_u2(data, end + 2, True)]
            if not following.least <= _u2(data, end, big) < following.beyond:
                return SUSPECT
        if (
            state.marks + 3 > len(marks)
            or state.tests + 1 >= len(tests)
            or state.sites + 1 >= len(sites)
            or state.parts >= len(fates)
        ):
            return NEEDS_ROOM

        is_result = (code == PTR or code == MPR or code == FTR) and body + 7 <= end  # noqa: SIM109
        if not is_result and not ((code == PIR or code == PRR) and body < end):  # noqa: SIM109
            if code == MIR:
                # Files can be joined end to end, and each has its own default limits.
                state.lots += 1
            if record_types[code].marked:
                mark = marks[state.marks]
                mark.code, mark.start, mark.end = code, body, end
                state.marks += 1
            state.at = end
            continue

        values = indexes = 0
        if is_result and code == MPR and body + 12 <= end:
            indexes, values = _u2(data, body + 8, big), _u2(data, body + 10, big)
        if state.rows + values + 1 > sizes.rows or state.pins + indexes > len(pins):
            return NEEDS_ROOM
        state.at = end

        address = body + 4 if is_result else body
        head_and_site = _u2(data, address, True) if address + 2 <= end else data[address] * 256 + 1
        if site_of[head_and_site] == 0:
            state.sites += 1
            site_of[head_and_site] = state.sites
        slot = site_of[head_and_site]
        site = sites[slot]

        if code == PIR:
            if site.open:
                fates[site.part] = DROPPED
                state.unclosed += site.announced
                state.strays += 0 if site.announced or site.broken else site.executed
            site.open = site.broken = site.doubted = False
        if not site.open:
            site.open, site.announced, site.padded = True, code == PIR, False
            site.part, site.records, site.executed, site.test = state.parts, 0, 0, 0
            state.parts += 1
        if code == PRR:
            counted = body + 5 <= end and _u2(data, body + 3, big) == site.records
            proven, disproven = counted and state.counts_hold >= 0, not counted and state.counts_hold > 0
            if (site.broken and not proven) or (site.padded and disproven):
                fates[site.part] = DROPPED
                state.broken += 1
            else:
                fates[site.part] = DOUBTED if site.doubted else KEPT
                state.counts_hold = 1 if counted else -1
                mark = marks[state.marks]
                mark.code, mark.start, mark.end, mark.number = code, body, end, site.part
                state.marks += 1
            site.open = site.broken = site.doubted = False
        if not is_result:
            continue

        # Find the test's name, which comes after fields of varying length.
        flags = data[body + 6]
        first_value = body + 8
        name = body + 12
        if code == MPR:
            first_value = body + 12 + (indexes + 1) // 2
            name = first_value + 4 * values
        elif code == FTR:
            name = end
            if body + 38 <= end:
                returned, programmed = _u2(data, body + 34, big), _u2(data, body + 36, big)
                name = body + 38 + 2 * (returned + programmed) + (returned + 1) // 2 + (programmed + 1) // 2
                name += 2 + (_u2(data, name, big) + 7) // 8 if name + 2 <= end else 2
                for _ in range(3):
                    name += 1 + data[name] if name < end else 0
        alarm = min(name + 1 + data[name], end) if name < end else end
        name, name_end = min(name + 1, end), alarm
        while name < name_end and data[name_end - 1] <= 32:
            name_end -= 1
        while name < name_end and data[name] == 32:
            name += 1

        number = _u4(data, body, big)
        family_key = (state.lots << 40) + ((code & 0xFF) << 32) + number
        key = family_key * _MIXER + name_end - name
        for position in range(name, name_end, 8):
            # The last word ends where the name does, and the bytes before its own are shifted out.
            short = max(position + 8 - name_end, 0)
            key = (key ^ (_i8(data, position - short, False) >> 8 * short)) * _MIXER
            key ^= key >> 29

        test_index = 0
        bucket = (key * _MIXER >> 40) & (BUCKETS - 1)
        if name < name_end:
            test_index = buckets[0, bucket]
            while test_index and tests[test_index].key != key:
                test_index = tests[test_index].next_named
        if not test_index:
            family_bucket = (family_key * _MIXER >> 40) & (BUCKETS - 1)
            eldest = buckets[1, family_bucket]
            while eldest and tests[eldest].family_key != family_key:
                eldest = tests[eldest].next_family
            if eldest and name == name_end:
                # With no name, the tests that share a number are taken to run in the order first seen.
                before = tests[site.test]
                test_index = before.sibling if before.eldest == eldest and before.sibling else eldest
                while tests[test_index].sibling and runs[test_index, slot, 0] == site.part + 1:
                    test_index = tests[test_index].sibling
            else:
                state.tests += 1
                test_index = state.tests
                test = tests[test_index]
                test.key, test.family_key, test.next_named = key, family_key, buckets[0, bucket]
                buckets[0, bucket] = test_index
                test.low = test.high = np.nan
                if eldest:
                    tests[tests[eldest].youngest].sibling = test_index
                else:
                    eldest = test_index
                    test.next_family = buckets[1, family_bucket]
                    buckets[1, family_bucket] = test_index
                test.eldest = eldest
                tests[eldest].youngest = test_index
                mark = marks[state.marks]
                mark.code, mark.start, mark.end, mark.number = NEW_TEST, name, name_end, test_index
                state.marks += 1
        test = tests[test_index]
        site.test = test_index
        site.records += 1
        site.executed += not flags & _NOT_EXECUTED
        if runs[test_index, slot, 0] != site.part + 1:
            runs[test_index, slot, 0] = site.part + 1
            runs[test_index, slot, 1] = 0
        runs[test_index, slot, 1] += 1

        # The first record that has the optional fields sets the test's defaults. Until then it has those
        # of its number, unless the tests under that number are known to have their own.
        options = alarm + 1 + data[alarm] if alarm < end and code != FTR else end
        defaults = test
        if not test.has_defaults:
            if (
                options < end
                and data[options] & (_DEFAULT_LOW | _DEFAULT_HIGH) != _DEFAULT_LOW | _DEFAULT_HIGH
            ):
                tests[test.eldest].differ |= test.eldest != test_index
            elif not tests[test.eldest].differ:
                defaults = tests[test.eldest]
                test.unit_of = test.eldest
        low, high = defaults.low, defaults.high
        pin_list = pin_count = 0
        if options < end:
            given = data[options]
            if given & _NO_LOW:
                low = np.nan
            elif not given & _DEFAULT_LOW and options + 8 <= end:
                low = _r4(data, options + 4, big)
            if given & _NO_HIGH:
                high = np.nan
            elif not given & _DEFAULT_HIGH and options + 12 <= end:
                high = _r4(data, options + 8, big)
            if not test.has_defaults and options + 8 <= end:
                test.has_defaults, test.low, test.high = True, low, high
            unit = options + 12
            if code == MPR:
                pin_list = options + 20
                unit = pin_list + 2 * indexes
                pin_count = indexes if unit <= end else 0
            if not test.has_unit and unit + 1 < end and data[unit]:
                test.has_unit = True
                mark = marks[state.marks]
                mark.code, mark.number = NEW_UNIT, test_index
                mark.start, mark.end = unit + 1, min(unit + 1 + data[unit], end)
                state.marks += 1
            if pin_count and not test.pin_count:
                test.first_pin, test.pin_count = state.pins, pin_count
                for index in range(pin_count):
                    pins[state.pins + index] = _u2(data, pin_list + 2 * index, big)
                state.pins += pin_count

        verdict = -1 if flags & (_NOT_EXECUTED | _NO_VERDICT) else 0 if flags & _FAILED else 1
        measured = code != FTR and not flags & (_INVALID | _NOT_EXECUTED)
        # An MPR that fails and has no values still needs a row to fail in.
        rows = 1 if code != MPR or (values == 0 and verdict == 0) else values
        first_row = state.rows
        state.rows += rows
        for index in range(rows):
            row = first_row + index
            pin = NO_PIN
            if values:
                pinned = test if test.pin_count else defaults
                if pin_count == values:
                    pin = _u2(data, pin_list + 2 * index, big)
                elif pin_count == 0 and pinned.pin_count == values:
                    pin = pins[pinned.first_pin + index]
                else:
                    pin = NO_PIN - 1 - index
            integers[0, row] = site.part
            integers[1, row] = test_index
            integers[2, row] = pin
            integers[3, row] = runs[test_index, slot, 1]
            integers[4, row] = verdict
            position = first_value + 4 * index
            present = measured and position + 4 <= end and (code == PTR or values > 0)
            reals[0, row] = _r4(data, position, big) if present else np.nan
            reals[1, row] = low
            reals[2, row] = high

        # An MPR has one verdict. If some pins are outside the limits, the failure is theirs alone.
        if verdict == 0 and rows > 1:
            equal_passes = data[body + 7]
            culprits = 0
            for row in range(first_row, first_row + rows):
                value = reals[0, row]
                inside = np.isfinite(value) and not (value < low or value > high)
                barred = (value == low and not equal_passes & _LOW_PASSES) or (
                    value == high and not equal_passes & _HIGH_PASSES
                )
                integers[4, row] = inside and not barred
                culprits += barred or not inside
            if culprits == 0:
                for row in range(first_row, first_row + rows):
                    integers[4, row] = 0
