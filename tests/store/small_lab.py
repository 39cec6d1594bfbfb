"""A small simulated lab with something of every kind. Running this stores it in today's workspace format:

python -m tests.store.small_lab
"""

import os
import sqlite3
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from fabsleuth import Workspace
from fabsleuth.imaging.viewing import latest_inspections
from fabsleuth.store.database import FORMAT_VERSION
from fabsleuth.store.ratings import Opinion
from fabsleuth.testdata.context.store import current
from fabsleuth.testdata.selection import everything
from tests.stdf_records import START, Records, cn

STORED = Path(__file__).with_name("workspaces")
# Where a stored workspace says that it and its files were.
MADE_IN = "/lab"
PASSWORD = "an old password"

SETTINGS = "# Ours.\n[agent]\nmax_steps = 7\n"
JOBS = """Job ID,Package,Lot,Summary,Mechanism
J-1,QFN,A1,Open pin after reflow with a lifted ball bond,Kirkendall voiding
J-2,BGA,B2,Short between supplies after humidity stress,Dendrite growth
"""
WORKFLOW = """
examples = "prepare the release packet for <lot>"
[[steps]]
tool = "yield_summary"
[[steps]]
tool = "bin_pareto"
"""
TABLES = {
    "bench.csv": "Lot,Wafer,X,Y,Hard Bin,IDD\n"
    "C3,1,1,1,1,0.5\nC3,1,1,2,1,0.75\nC3,1,1,3,4,2.5\nC3,1,1,4,1,0.25\n",
    "etest.csv": "Lot,Wafer,Site,VTH\nA1,1,1,0.5\nA1,1,2,0.75\n",
    "history.csv": "Lot,Step,Tool\nA1,Etch,ETCH-7\nB2,Etch,ETCH-9\n",
    "limits.csv": "Test,Low,High\nIDD,0,1\n",
}
r = Records()


def write_datalogs(folder):
    """Lot A1 passes 8 of 10 dies, and one more at its retest. Lot B2 passes 2 of 4."""
    (folder / "a1.stdf").write_bytes(r.wafer({(x, 1): 5 if x > 8 else 1 for x in range(1, 11)}, lot="A1"))
    (folder / "a1-retest.stdf").write_bytes(r.wafer({(9, 1): 1}, lot="A1", time=START + 86_400))
    note = r.record(50, 30, cn("needles cleaned"))
    (folder / "b2.stdf").write_bytes(
        r.wafer({(x, 1): 7 if x > 2 else 1 for x in range(1, 5)}, lot="B2") + note
    )


def write_tables(folder):
    for name, text in TABLES.items():
        (folder / name).write_text(text)


def write_jobs(folder):
    (folder / "jobs.csv").write_text(JOBS)
    (folder / "J-1.md").write_text(
        "# Report J-1\n\nThe section shows a purple intermetallic layer under the ball.\n"
    )


def write_image(path, void_radius=40):
    """A void of radius 40 is 12.6 % of the pad."""
    from tests.imaging import drawn

    drawn.save(path, drawn.radiograph(drawn.pad_mask((150, 150, void_radius))), quality=70)


def fill(workspace, files):
    files.mkdir(parents=True)
    for write in (write_datalogs, write_tables, write_jobs):
        write(files)
    write_image(files / "pad.jpg")
    assert {file.status for file in workspace.ingest(files).files} == {"added"}
    (workspace.lab.root / "fabsleuth.toml").write_text(SETTINGS)
    workspace.workflows.add(WORKFLOW, "release_packet", by="ana")
    workspace.request("inspect_image", image="pad.jpg")
    run = workspace.ask("What is the yield of lot A1?")
    workspace.ratings.add(run.id, Opinion(score=4, comment="Quick"))
    workspace.request("record_finding", job="J-2", finding="Copper tree between the pads", method="SEM")
    workspace.accounts.put("ana", "engineer", PASSWORD)


def check(workspace):
    """That all which `fill` put in is there."""

    def rows(query):
        return [tuple(row.values()) for row in everything(workspace.lab).rows(query)]

    assert len(workspace.sources()) == 10
    yields = (
        "SELECT lot, count(*), count(*) FILTER (is_final), count(*) FILTER (is_final AND passed) FROM parts"
    )
    assert rows(f"{yields} GROUP BY 1 ORDER BY 1") == [("A1", 11, 10, 9), ("B2", 4, 4, 2), ("C3", 4, 4, 3)]
    readings = "SELECT name, sum(value), count(*) FILTER (NOT passed) FROM results JOIN tests USING (test_id)"
    assert rows(f"{readings} GROUP BY 1 ORDER BY 1") == [("IDD", 4, 1), ("T", 35, 4)]
    assert rows("SELECT text FROM datalog_text") == [("needles cleaned",)]
    assert current(workspace.lab, "history")["tool"].to_pylist() == ["ETCH-7", "ETCH-9"]
    assert current(workspace.lab, "etest")["value"].to_pylist() == [0.5, 0.75]

    assert workspace.tool("search_cases", query="lifted bond").rows[0]["mechanism"] == "Kirkendall voiding"
    (passage,) = workspace.tool("search_documents", query="purple").rows
    assert (passage["file"], passage["job"]) == ("J-1.md", "J-1")
    (inspection,) = latest_inspections(workspace.lab, None, 9)
    assert (inspection["verdict"], round(inspection["void_pct"])) == ("pass", 13)
    assert Path(inspection["original"]).read_bytes().startswith(b"\xff\xd8")

    waiting, asked, inspected = (workspace.runs.get(run.id) for run in workspace.runs.recent())
    assert [ticket.id for ticket in workspace.reviews.tickets()] == [waiting.ticket]
    assert "90.0 %" in asked.answer and asked.evidence[0].tool == "yield_summary"
    names = [Path(artifact.path).name for artifact in inspected.evidence[0].finding.artifacts]
    assert len(names) == 3 and all((workspace.lab.artifacts.folder / name).is_file() for name in names)
    assert [(rating.score, rating.comment) for rating in workspace.ratings.recent()] == [(4, "Quick")]
    (lesson,) = workspace.workflows.all()
    assert (lesson.ref, lesson.confirmed_by, len(lesson.workflow.steps)) == ("release_packet", "ana", 2)
    assert workspace.accounts.with_password("ana", PASSWORD).role == "engineer"
    assert (workspace.lab.root / "fabsleuth.toml").read_text().startswith(SETTINGS)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def unpack(version, folder):
    with zipfile.ZipFile(STORED / f"format-{version}.zip") as archive:
        archive.extractall(folder)
    return folder


def store():
    os.environ["FABSLEUTH_SEARCH__EMBEDDER"] = "none"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        root = folder / "workspace"
        with Workspace(root) as workspace:
            fill(workspace, folder / "files")
        with closing(sqlite3.connect(root / "fabsleuth.db", isolation_level=None)) as database:
            columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
            for table, column in database.execute(columns).fetchall():
                update = (
                    f'UPDATE {table} SET "{column}" = replace("{column}", ?1, ?2) WHERE instr("{column}", ?1)'
                )
                database.execute(update, (str(folder), MADE_IN))
            database.execute("VACUUM")
        with zipfile.ZipFile(STORED / f"format-{FORMAT_VERSION}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(root.rglob("*")):
                if path.is_file() and (name := path.relative_to(root)).parts[0] not in ("logs", ".swept"):
                    assert str(folder).encode() not in path.read_bytes(), path
                    archive.write(path, name)


if __name__ == "__main__":
    store()
