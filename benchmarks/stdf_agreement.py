"""Compares every part and result of STDF files (by default ../shared/data's) with stdf-convert's."""

import math
import pickle
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from stdf_inputs import REAL, peer_python, report

from fabsleuth import Workspace

DUMP = """
import pickle, sys, stdf_convert
fields = '''sequence_number HEAD_NUM SITE_NUM TEST_NUM TEST_FLG TEST_TXT RESULT RTN_RSLT OPT_FLAG LO_LIMIT
    HI_LIMIT PART_FLG HARD_BIN SOFT_BIN X_COORD Y_COORD'''.split()
records = []
for kind, table in stdf_convert.tables(sys.argv[1], ["PTR", "MPR", "FTR", "PRR"]).items():
    columns = (table[f].to_pylist() if f in table.column_names else [None] * len(table) for f in fields)
    records += [(*row, kind) for row in zip(*columns)]
pickle.dump(sorted(records), sys.stdout.buffer)
"""


def finite(value):
    return value if value is not None and math.isfinite(value) else None


def expected(path):
    """The peer's records, put together by the specification's rules."""
    dump = subprocess.run([peer_python(), "-c", DUMP, path], check=True, stdout=subprocess.PIPE).stdout
    parts, results, waiting, names, defaults = [], Counter(), defaultdict(list), {}, {}
    for _, head, site, number, flags, name, value, values, options, *rest, kind in pickle.loads(dump):
        low, high, part_flags, hard, soft, x, y = rest
        if kind == "PRR":
            place = (None if axis == -32768 else axis for axis in (x, y))
            parts.append((site, hard, None if soft == 65535 else soft, *place, not part_flags[0] & 0x08))
            results.update((len(parts), *result) for result in waiting.pop((head, site), []))
            continue
        name = (name or "").strip() or names.get((kind, number))
        names.setdefault((kind, number), name)
        given = options[0] if options and kind != "FTR" else 0x30
        default = defaults.get((kind, number, name), (None, None))
        low = None if given & 0x40 else default[0] if given & 0x10 else finite(low)
        high = None if given & 0x80 else default[1] if given & 0x20 else finite(high)
        defaults.setdefault((kind, number, name), (low, high))
        passed = None if flags[0] & 0x50 or kind == "MPR" else not flags[0] & 0x80
        for measured in values if kind == "MPR" else [value]:
            waiting[head, site].append(
                (number, name, None if flags[0] & 0x12 else finite(measured), low, high, passed)
            )
    return parts, results


def main():
    for path in map(Path, sys.argv[1:] or sorted(REAL.glob("*.std*"))):
        parts, results = expected(path)
        with tempfile.TemporaryDirectory() as folder:
            workspace = Workspace(folder)
            workspace.ingest(path)
            our_parts = workspace.sql(
                "SELECT site, hard_bin, soft_bin, x, y, passed FROM parts ORDER BY sequence"
            )
            our_results = workspace.sql(
                "SELECT sequence, number, name, value, low, high, if(kind = 'multi', NULL, r.passed) "
                "FROM results r JOIN tests USING (test_id) JOIN parts USING (part_id)"
            )
            workspace.close()
        same = [tuple(row.values()) for row in our_parts] == parts
        same &= Counter(tuple(row.values()) for row in our_results) == results
        report(path.name, f"{len(parts):,} parts, {results.total():,} results", "all equal", same)


if __name__ == "__main__":
    main()
