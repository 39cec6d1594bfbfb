"""Two processes load the same files in other orders, while a third reads and a fourth backs up."""

from functools import partial

from fabsleuth import Workspace
from fabsleuth.testdata.selection import everything
from tests.store import crashes, holdings, scenarios

_COUNTS = """
    SELECT file, count(DISTINCT part_id) AS parts, count(test_id) AS results
    FROM parts LEFT JOIN results USING (part_id) GROUP BY 1"""


def _load(root, paths):
    with Workspace(root) as workspace:
        return [(file.path, file.status, file.message) for file in workspace.ingest(*paths).files]


def _read(root, done):
    seen = set()
    with Workspace(root) as workspace:
        while True:
            last = done.exists()
            seen |= {tuple(row.values()) for row in everything(workspace.lab).rows(_COUNTS)}
            holdings.answers(workspace)
            if last:
                return seen


def _back_up(root, done):
    made = []
    with Workspace(root) as workspace:
        while not made or not done.exists():
            if workspace.sources():
                made.append(workspace.backup().path)
    return made


def race(folder, rng, lots):
    files, root, done = folder / "files", folder / "workspace", folder / "done"
    files.mkdir(parents=True)
    for lot in range(lots):
        (files / f"{lot}.stdf").write_bytes(scenarios.wafer(f"L{lot}", 10 + lot, tests=5 + lot))
    for write in (scenarios.tables, scenarios.jobs, scenarios.documents):
        write(None, files)
    paths = sorted(files.iterdir())
    loaders = [crashes.start(partial(_load, root, rng.sample(paths, len(paths)))) for _ in range(2)]
    others = [crashes.start(partial(watch, root, done)) for watch in (_read, _back_up)]
    try:
        outcomes = [file for loader in loaders for file in crashes.outcome(*loader)]
    finally:
        done.touch()
        seen, backups = (crashes.outcome(*other) for other in others)

    assert {status for _, status, _ in outcomes} <= {"added", "unchanged"}, outcomes
    assert sorted(path for path, status, _ in outcomes if status == "added") == sorted(map(str, paths))
    with Workspace(folder / "clean") as clean, Workspace(root) as raced:
        clean.ingest(files)
        whole = holdings.by_file(clean)
        assert holdings.by_file(raced) == whole
        assert holdings.answers(raced) == holdings.answers(clean)
        assert seen == {tuple(row.values()) for row in everything(clean.lab).rows(_COUNTS)}
    with Workspace(folder / "restored") as restored:
        restored.restore(backups[len(backups) // 2])
        assert holdings.by_file(restored).items() <= whole.items()
