import json
from datetime import date

import pytest
import sqlalchemy as sa
import xlsxwriter

from fabsleuth.core.errors import CannotAnswer, InputError, UsageError
from fabsleuth.core.table import read_tables
from fabsleuth.knowledge import job_import
from fabsleuth.knowledge.jobs import Image, Sample, Step, find_job, job_count, known_ids
from fabsleuth.store.sources import remove_source
from fabsleuth.store.tables.sources import sources


@pytest.mark.parametrize(
    ("header", "is_jobs"),
    [
        ("Job ID,Package,Summary", True),
        ("job_id,summary", True),
        ("FA No.,Whatever", True),
        ("ID,Customer,Description", True),
        ("Auftragsnummer,Fehlerbeschreibung", True),
        ("ID,Description", False),
        ("Job,Lot,Hard Bin", False),
        ("Job ID,Lot,Step,Tool", False),
        ("Lot,Wafer,Site,VTH", False),
    ],
)
def test_recognise(lab, tmp_path, header, is_jobs):
    path = tmp_path / "table.csv"
    path.write_text(f"{header}\n{','.join(['a1'] * len(header.split(',')))}\n")
    assert job_import.recognise(lab, read_tables(path)[0]) == is_jobs


def test_shortened_headers(lab, load_jobs):
    load_jobs(
        "FAR #,Rcvd,Cust.,Lot / date code,Cust. complaint,Techniques used,Fail mech.,RC (final),CA\n"
        "FAR-1,2026-02-17,Halden,7Q1904,No output,EMMI,Stringer,Worn ring,Shorter interval\n"
    )
    job = find_job(lab, "FAR-1")
    assert (job.opened, job.customer, job.lots) == (date(2026, 2, 17), "Halden", ["7Q1904"])
    assert (job.summary, job.steps[0].method, job.mechanism) == ("No output", "EMMI", "Stringer")
    assert (job.root_cause, job.corrective_action, job.extra) == ("Worn ring", "Shorter interval", {})


def test_usual_and_unknown_columns(lab, load_jobs, call):
    load_jobs(
        "FA No.,Date Received,Part Number,Lot,Description,Failure Mechanism,Supplier,Closed\n"
        'FA-7,2024-03-05,X100,"A1, A2",Pin 3 open,EOS,Zorblatt,TBD\n'
    )
    job = find_job(lab, "fa 7")
    assert (job.id, job.opened, job.product, job.lots) == ("FA-7", date(2024, 3, 5), "X100", ["A1", "A2"])
    assert (job.summary, job.mechanism) == ("Pin 3 open", "EOS")
    assert job.extra == {"Supplier": "Zorblatt", "Closed": "TBD"}
    assert call("search_cases", query="zorblatt").rows[0]["id"] == "FA-7"
    assert known_ids(lab, ["fa_7", "FA-8"]) == {"fa_7": "FA-7"}
    with pytest.raises(CannotAnswer, match="Nearest: FA-7"):
        find_job(lab, "FA-70")


def test_columns_mapped_in_the_settings(lab, load_jobs):
    (lab.root / "fabsleuth.toml").write_text('[columns.jobs]\nid = "Akte"\nsummary = "Was"\n')
    load_jobs("Akte,Was\nK-1,Riss\n")
    assert find_job(lab, "K-1").summary == "Riss"


def test_rows_of_one_job_are_its_samples_and_steps(lab, load_jobs, tmp_path):
    loaded = load_jobs(
        "Job ID,Summary,Sample,Wafer,X,Y,Method,Finding,Images\n"
        "J1,Leaky,U1,3,0,-2,X-ray,no voids,a.png\n"
        "J1,Leaky,U1,3,0,−2,SAM,delamination,\n"
        ",,U2,,,,SAM,clean,\n"
        ",An orphan,,,,,,,\n"
        "Total,,,,,,,,\n"
    )
    job = find_job(lab, "J1")
    assert job.summary == "Leaky"
    assert job.samples == [Sample(name="U1", wafer="3", x=0, y=-2), Sample(name="U2")]
    assert [(str(step), step.sample) for step in job.steps] == [
        ("X-ray: no voids", "U1"),
        ("SAM: delamination", "U1"),
        ("SAM: clean", "U2"),
    ]
    assert job.images == [Image(path=str(tmp_path / "a.png"))]
    assert (loaded.status, loaded.message) == ("salvaged", "1 job. Left out for lack of a job id: row 5.")


def test_nested_json_lines(lab, load_jobs):
    record = {
        "job_id": 4711,
        "lots": ["A1", "B2"],
        "samples": [{"id": "U1", "lot": "A1", "wafer": 3, "x": 1, "y": 2, "condition": "burnt"}],
        "steps": [{"name": "SAM", "result": "void", "date": "2024-01-02"}, "Decap was refused"],
        "images": [{"url": "https://fa.example/1.png", "labels": ["void", "pad"]}],
    }
    load_jobs(json.dumps(record), "jobs.jsonl")
    job = find_job(lab, "4711")
    assert job.lots == ["A1", "B2"]
    assert job.samples == [Sample(name="U1", lot="A1", wafer="3", x=1, y=2, note="condition: burnt")]
    assert job.steps == [
        Step(method="SAM", finding="void", date=date(2024, 1, 2)),
        Step(finding="Decap was refused"),
    ]
    assert job.images == [Image(path="https://fa.example/1.png", label="void; pad")]


def test_sheets_of_a_workbook_add_up(lab, tmp_path):
    path = tmp_path / "jobs.xlsx"
    sheets = {
        "Jobs": [["Job ID", "Summary"], [17, "Open"]],
        "Steps": [["Job ID", "Method"], [17, "TDR"]],
        "Lists": [["Colour"], ["red"]],
    }
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    assert job_import.load(lab, path, read_tables(path)).message == "1 job. Sheets that hold no jobs: Lists."
    assert (find_job(lab, "17").summary, find_job(lab, "17").steps) == ("Open", [Step(method="TDR")])


def test_a_bad_date_names_its_row_and_loads_nothing(lab, load_jobs):
    with pytest.raises(InputError, match="row 3"):
        load_jobs("Job ID,Date\nJ1,2024-01-01\nJ2,2024-13-45\n")
    assert job_count(lab) == 0


def test_the_same_path_replaces_itself_and_keeps_older_jobs(lab, load_jobs):
    first = "Job ID,Summary,Mechanism\nJ1,Open,EOS\nJ2,Short,\n"
    assert load_jobs(first).status == "added"
    assert load_jobs(first, "copy.csv").status == "unchanged"
    assert load_jobs("Job ID,Summary,Mechanism\nJ1,Open,\n").status == "replaced"
    assert (find_job(lab, "J1").mechanism, find_job(lab, "J2").summary) == ("", "Short")
    assert load_jobs(first).status == "replaced"
    assert find_job(lab, "J1").mechanism == "EOS"


def test_people_outrank_exports_and_removal_takes_back_only_one_export(lab, load_jobs, call):
    load_jobs("Job ID,Summary,Status,Method,Finding\nJ1,Open pin,open,SAM,unclear\n")
    call("record_finding", job="j1", method="SAM", finding="popcorn", sample="U1", mechanism="Popcorning")
    load_jobs("Job ID,Status,Mechanism,Method,Finding\nJ1,closed,EOS,SAM,whisker\nJ2,open,,,\n", "later.csv")
    job = find_job(lab, "J1")
    assert (job.summary, job.status, job.mechanism) == ("Open pin", "closed", "Popcorning")
    assert [step.finding for step in job.steps] == ["whisker", "popcorn"]
    assert call("search_cases", query="whisker").rows[0]["strength"] == "close"

    with lab.database.write() as connection:
        remove_source(
            connection, connection.scalar(sa.select(sources.c.id).where(sources.c.name == "later.csv"))
        )
    assert [step.finding for step in find_job(lab, "J1").steps] == ["unclear", "popcorn"]
    assert call("search_cases", query="whisker").rows == []
    assert call("count_jobs", by="status").rows == [{"status": "open", "jobs": 1, "share_pct": 100}]


def test_open_a_job_and_record_its_samples(lab, call):
    first, second = (
        call("open_job", summary=text, lot="A123").rows[0]["id"] for text in ("Dendrites", "Open")
    )
    assert (first, second) == (f"FS-{date.today().year}-0001", f"FS-{date.today().year}-0002")
    call("add_sample", job=first, sample="U1", wafer="3", x=0)
    call("add_sample", job=first, sample="u1", y=7)
    assert find_job(lab, first).samples == [Sample(name="u1", wafer="3", x=0, y=7)]
    assert call("search_cases", query="ECM").rows[0]["id"] == first
    assert "Samples: u1 (wafer 3, x 0, y 7)." in call("get_job", job=first).summary
    with pytest.raises(UsageError, match="already exists"):
        call("open_job", summary="Again", job=first.lower())
    with pytest.raises(CannotAnswer, match="no job"):
        call("record_finding", job="J9", finding="void")
    with pytest.raises(UsageError, match="nothing to record"):
        call("record_finding", job=first)
