"""Questions on a real Trino over 20,000 small datalogs. Run `python -m benchmarks.trino_files [FILES]`."""

import sys
import tempfile
import time
from pathlib import Path

from fabsleuth import Workspace
from fabsleuth.core.tool import find_tool
from tests.stdf_records import Records
from tests.testdata.on_trino.engines import nearly, on
from tests.trino_server import running_trino

QUESTIONS = [
    ("yield_summary", {}),
    ("test_stats", {"lots": ["L7"], "test": "T"}),
    ("sql", {"query": "SELECT count(*), median(value) FROM results"}),
]


def main(files):
    with tempfile.TemporaryDirectory() as name, running_trino(Path(name, "trino")) as url:
        records, folder = Records(), Path(name, "files")
        folder.mkdir()
        for number in range(files):
            dies = {(x, 1): 1 + (number + x) % 5 // 4 for x in range(4)}
            content = records.wafer(dies, str(1 + number % 25), lot=f"L{number // 25}")
            (folder / f"{number}.stdf").write_bytes(content)
        with Workspace(Path(name, "lab"), trino={"url": url}, sql={"seconds": 900}) as workspace:
            workspace.ingest(folder)
            for tool, arguments in QUESTIONS:
                start, cpu = time.monotonic(), time.process_time()
                found = find_tool(tool).call(workspace.lab, arguments)
                took = f"{time.monotonic() - start:.1f} s ({time.process_time() - cpu:.1f} s of CPU here)"
                expected = find_tool(tool).call(on(workspace.lab, None), arguments)
                same = found.model_dump() == nearly(expected.model_dump()) and not workspace.lab.notices
                print(
                    f"{files:,} files, {tool}: {took}; DuckDB's finding: {'met' if same else 'missed'}",
                    flush=True,
                )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)
