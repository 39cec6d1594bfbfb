import io
import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import docx
import numpy as np
import pytest
import tifffile
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st

from fabsleuth.cli.app import run as command
from fabsleuth.core.errors import CannotAnswer, UsageError
from fabsleuth.core.finding import Finding
from fabsleuth.core.run import Claim, Evidence, Run
from fabsleuth.reports import run_report
from fabsleuth.reports.document import Document, Picture, Section, Table, Text
from fabsleuth.reports.draft import table
from fabsleuth.reports.drafting import draft
from fabsleuth.reports.rendering import render
from fabsleuth.testdata.scope import Scope
from fabsleuth.workspace import Workspace
from tests.testdata.planted import call

MARKUP = "<script>alert(1)</script> ![x](http://h/x) {{ 7*7 }} & 开路"
IMAGES = "sem.tif;lost.png"
JOBS = f"""Job ID,Summary,Package,Findings,Mechanism,Root Cause,Corrective Action,Containment,Remark,Images
J1,{MARKUP},QFN,Ball lifted,Kirkendall voiding,Suspect bond recipe,TBD,Stock quarantined,Rush,{IMAGES}
J2,Open after reflow with a bulge,QFN,Delamination in SAM,Possibly popcorning,,,,,
"""


def blocks(document, title=None, kind=Text):
    sections = [section for section in document.sections if title is None or section.title.startswith(title)]
    return [block for section in sections for block in section.blocks if isinstance(block, kind)]


def words(document, title=None, role="body"):
    return " ".join(block.text for block in blocks(document, title) if block.role == role)


def word_text(content):
    file = docx.Document(io.BytesIO(content))
    cells = [cell.text for grid in file.tables for row in grid.rows for cell in row.cells]
    return "\n".join([paragraph.text for paragraph in file.paragraphs] + cells)


def evidence(lab, tool, **arguments):
    return Evidence(id="E1", tool=tool, arguments=arguments, finding=call(lab, tool, **arguments))


@pytest.fixture
def desk(tmp_path):
    files = tmp_path / "files"
    files.mkdir()
    (files / "jobs.csv").write_text(JOBS, "utf-8")
    tifffile.imwrite(files / "sem.tif", np.arange(64 * 64, dtype=np.uint16).reshape(64, 64))
    with Workspace(tmp_path / "workspace") as workspace:
        workspace.ingest(files)
        yield workspace


def test_the_8d_of_a_return_has_its_evidence_and_invents_no_action(sim_lab):
    truth = sim_lab.truth.customer_return
    document = draft(sim_lab.lab, "8d", truth.job, Scope()).document
    assert [section.title[:2] for section in document.sections[1:]] == [f"D{n}" for n in range(1, 9)]
    assert truth.test in words(document, "Summary")
    assert any(job in words(document, "D4") for job in truth.precedents)
    assert len(blocks(document, "D4", Picture)) == 2
    assert words(document, "D4", "hypothesis")
    for title in ("D1", "D5", "D6", "D7", "D8"):
        assert [block.role for block in blocks(document, title)] == ["gap"]
    assert blocks(document, "D3")[0].role == "gap"
    assert blocks(document, "D3", Table)[0].rows[0][0] == truth.lot
    cited = {block.cites for block in blocks(document, kind=Text | Picture)} - {""}
    assert cited == {reference.key for reference in document.references}


def test_records_are_used_placeholders_are_gaps_and_hedges_are_hypotheses(desk):
    document = draft(desk.lab, "8d", "j1", Scope()).document
    assert words(document, "D3") == "Stock quarantined"
    assert "Recorded mechanism: Kirkendall voiding" in words(document, "D4")
    assert words(document, "D4", "hypothesis") == "Suspect bond recipe"
    assert [block.role for block in blocks(document, "D5")] == ["gap"]
    assert words(document, "Also on record") == "Remark: Rush"
    assert [picture.caption for picture in blocks(document, kind=Picture)] == ["sem.tif"]
    assert "lost.png" in words(document, role="gap")
    assert "No test data is loaded" in words(document, role="note")
    hedged = draft(desk.lab, "fa", "J2", Scope()).document
    assert "Possibly popcorning" in words(hedged, role="hypothesis")
    assert "popcorn" not in words(hedged, "Summary").casefold()


def test_both_files_keep_text_as_text_and_the_page_loads_nothing(desk):
    found = desk.tool("draft_report", job="J1")
    word, page = (Path(artifact.path).read_bytes() for artifact in found.artifacts)
    assert MARKUP in word_text(word)
    assert len(docx.Document(io.BytesIO(word)).inline_shapes) == 1
    soup = BeautifulSoup(page, "html.parser")
    assert MARKUP in soup.get_text()
    assert not soup.select("script, link, iframe, object")
    assert [tag["src"][:11] for tag in soup.select("[src]")] == ["data:image/"]
    assert all(soup.find(id=link["href"][1:]) for link in soup.select("a"))
    assert len(found.rows) == len(soup.select(".gap, mark")) == word_text(word).count("To complete") - 1


@settings(max_examples=10)
@given(st.text(st.characters(), max_size=30))
def test_any_text_can_be_rendered(text):
    text += "\x00\x0b\ud800"
    content = [Text(text), Table([text], [[text]])]
    document = Document(text, text, {text: text}, [Section(text, content)])
    assert "Draft" in word_text(render(document, "docx"))
    assert len(BeautifulSoup(render(document, "html"), "html.parser").select("td")) == 1


def test_with_no_job_the_report_builds_on_the_run(desk):
    question = "A QFN is open after reflow and its underside bulges."
    lab = replace(desk.lab, question=question, evidence=[evidence(desk.lab, "diagnose", findings=question)])
    document = draft(lab, None, None, Scope()).document
    assert document.title == "Failure analysis report"
    assert question in words(document, "Problem")
    assert "popcorn" in words(document, "Mechanism", "hypothesis").casefold()
    assert set(document.facts.values()) == {None}
    with pytest.raises(CannotAnswer, match="nothing to report"):
        draft(desk.lab, "8d", None, Scope())


def test_evidence_on_another_job_stays_out(desk):
    lab = replace(desk.lab, evidence=[evidence(desk.lab, "diagnose", job="J2")])
    assert "popcorn" not in words(draft(lab, "fa", "J1", Scope()).document, role="hypothesis").casefold()
    assert draft(lab, None, None, Scope()).document.title.endswith("J2")


def test_a_diagnosis_that_the_run_made_of_the_job_is_the_only_one_reported(desk):
    made = evidence(desk.lab, "diagnose", job="J2", findings="Package crack after reflow")
    drafted = draft(replace(desk.lab, evidence=[made]), "fa", "J2", Scope())
    assert [item for item in drafted.used if item.tool == "diagnose"] == [made]
    assert not blocks(drafted.document, "Further evidence")


def test_one_lot_gets_a_hold_note_only_if_it_is_past_its_limits(sim_lab):
    bad, good = sim_lab.truth.with_cause("site")[0], sim_lab.truth.healthy[-1]
    note = draft(sim_lab.lab, None, None, Scope(lots=[bad.lot.lower()])).document
    assert note.title == f"Hold note: lot {bad.lot}"
    assert f"{bad.counts.yield_pct:.1f} %" in words(note, "Summary")
    assert bad.cause.name in words(note, "Summary", "hypothesis")
    assert "disposition" in words(note, role="gap")
    report = draft(sim_lab.lab, "yield", None, Scope(lots=[good.lot])).document
    assert report.title == f"Lot report: lot {good.lot}"
    assert "disposition" not in words(report, role="gap")


def test_a_yield_report_covers_trend_movers_holds_and_cpk(sim_lab):
    bad = sim_lab.truth.with_cause("site")[0]
    document = draft(sim_lab.lab, "yield", None, Scope(products=[bad.product], stage="sort")).document
    assert bad.lot in words(document, "Summary").partition("must go on hold")[2]
    assert "bin movers" in words(document, "Trend")
    assert blocks(document, "Trend", Picture)
    assert blocks(document, "Lots to put on hold", Table)[0].rows[0][0] == bad.lot
    [weak] = blocks(document, "Tests with a Cpk below", Table)
    assert all(float(row[weak.headers.index("Cpk")]) <= 1.33 for row in weak.rows)


def test_a_run_report_has_its_answer_evidence_and_labelled_hypotheses(lab):
    finding = Finding(summary="Lot A* yields 90.0 %.", rows=[{"lot": "A*", "yield_pct": 90.0}])
    stored = Run(
        id="r1", question=MARKUP, conversation="c", started_at=datetime(2026, 1, 1), planner="react",
        model="m", status="answered",
        answer="Lot A\\* yields 90.0 % [E1].\n\n*The model's hypothesis:* Maybe etch.",
        claims=[Claim(text="Maybe etch.", kind="hypothesis")],
        evidence=[Evidence(id="E1", tool="yield_summary", arguments={}, finding=finding)],
    )  # fmt: skip
    soup = BeautifulSoup(run_report(lab, stored, "html"), "html.parser")
    assert [tag.text for tag in soup.select("td")] == ["A*", "90.0 %"]
    assert "Maybe etch." in soup.select_one(".hypothesis").text
    text = word_text(run_report(lab, stored, "docx"))
    assert "Lot A* yields 90.0\u00a0% [E1]." in text
    assert text.count("Maybe etch") == 1
    with pytest.raises(UsageError):
        run_report(lab, stored, "pdf")


def test_a_wide_table_keeps_the_columns_that_vary():
    rows = [{f"c{n}": "same" for n in range(9)} | {"value": value, "unit": "A"} for value in (2e-6, 0.003)]
    shown = table(rows)
    assert (shown.headers, shown.rows) == (["Value"], [["2 µA"], ["3 mA"]])
    assert "c8 same" in shown.note


def test_the_command_never_overwrites_a_draft_unasked(desk, tmp_path, capsys):
    def report(*more):
        code = command(["report", "-w", str(desk.lab.root), "--json", *map(str, more)])
        return code, json.loads(capsys.readouterr().out)

    code, printed = report("--job", "J1", "--kind", "8d", "--out", tmp_path / "out")
    assert (code, sorted(Path(name).suffix for name in printed["files"])) == (0, [".docx", ".html"])
    edited = tmp_path / "mine.docx"
    edited.write_text("completed by hand")
    assert report("--job", "J1", "--out", edited)[0] == 2
    assert edited.read_text() == "completed by hand"
    assert report("--job", "J1", "--out", edited, "--force")[0] == 0
    assert "Kirkendall" in word_text(edited.read_bytes())
    assert report("--job", "J1", "--out", tmp_path / "x.pdf")[0] == 2
    assert report("--job", "J9", "--out", tmp_path)[0] == 1
    stored = desk.ask("Show job J2")
    assert report("--run", stored.id, "--out", tmp_path / "run.html")[1]["title"].endswith(stored.id)
