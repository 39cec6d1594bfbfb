import csv
import gzip
import io
from datetime import datetime

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from fabsleuth.core.errors import InputError, UsageError
from fabsleuth.core.settings import Settings
from fabsleuth.core.table import read_tables
from tests.past_limits import with_part

MERGE = b'</sheetData><mergeCells><mergeCell ref="Z1:Z99"/></mergeCells>'
CLEAN = "Lot,Wafer,Temp (°C),When\nA1,3,1234.5,2024-02-01\nA2,4,-0.25,2024-02-13\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, name="pcm.csv", **columns):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        [table] = read_tables(folder / name, Settings(columns=columns))
        return table

    return read


def workbook():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Empty")
        sheet = book.add_worksheet("PCM")
        sheet.write_row(0, 0, ["Weekly report"])
        sheet.write_row(2, 0, ["Lot", "Wafer", "Temp (°C)", "When"])
        sheet.write_row(3, 0, ["A1", 3.0, 1234.5, datetime(2024, 2, 1)])
        sheet.write_row(4, 0, ["A2", 4.0, -0.25, datetime(2024, 2, 13)])
    return file.getvalue()


SAVED = {
    "clean.csv": CLEAN,
    "cp1252.csv": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf16.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "mac.csv": CLEAN.replace("\n", "\r").encode("utf-8-sig"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "german.csv": "sep=;\nLot;Wafer;Temp (°C);When\nA1;3,0;1.234,5;01.02.2024\nA2;4,0;-0,25;13.02.2024",
    "titled.csv": 'Report, week 7\nBy:,me,On:\n\nLot,Wafer,Temp (°C),When\n A1 ,3,"1,234.5",2/1/24\n,,,\n'
    "Lot,Wafer,Temp (°C),When\nA2,4,−0.25,2/13/24\n\n",
    "serial.csv": "Lot|Wafer|Temp (°C)|When\nA1|3|1 234.5|45323\nA2|4|(0.25)|13 Feb 2024\n",
    "book.xlsx": workbook(),
    "lines.jsonl": '{"Lot":"A1","Wafer":3.0,"Temp (°C)":1234.5,"When":"2024-02-01T01:00:00+01:00"}\n\n'
    '{"When":"20240213","Lot":"A2","Wafer":4,"Temp (°C)":-0.25}\n',
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_table(read, name):
    table = read(SAVED[name], name)
    assert table.header == ["Lot", "Wafer", "Temp (°C)", "When"]
    assert table.text("Lot").to_pylist() == ["A1", "A2"]
    assert table.ids("Wafer").to_pylist() == ["3", "4"]
    assert table.numbers(2).to_pylist() == [1234.5, -0.25]
    assert table.times("When").to_pylist() == [datetime(2024, 2, 1), datetime(2024, 2, 13)]


def test_an_error_names_the_file_row_and_column(read):
    table = read('Title\n\nLot,Note,VTH_N\nA,"two\nlines",n/a\nB\nC,,n/a?\n')
    assert table.above == [["Title", "", ""]]
    with pytest.raises(InputError, match=r'pcm.csv, row 6: "n/a\?" under VTH_N is not a number'):
        table.numbers("VTH_N")
    assert table.take([0, 1]).numbers("VTH_N").to_pylist() == [None, None]


def test_a_doubtful_number_is_settled_by_the_table_or_a_setting_and_never_guessed(read):
    assert read("a;b\n1,234;0,5\n").numbers("a").to_pylist() == [1.234]
    assert read("a;b\n1.234;0,5\n").numbers("a").to_pylist() == [1234]
    assert read("a;b\n1,234;0.5\n").numbers("a").to_pylist() == [1234]
    assert read("a;b\n1,234;5\n", decimal_mark=",").numbers("a").to_pylist() == [1.234]
    with pytest.raises(InputError, match=r"row 2.*decimal comma or a thousands separator"):
        read("a;b\n1,234;5\n").numbers("a")


def test_a_doubtful_date_is_settled_by_the_table_or_a_setting_and_never_guessed(read):
    assert read("a,b\n01/02/2024,13/02/2024\n").times("a").to_pylist() == [datetime(2024, 2, 1)]
    table = read("a,b\n01/02/2024 3:04 PM,x\n", day_first=False)
    assert table.times("a").to_pylist() == [datetime(2024, 1, 2, 15, 4)]
    for cells, problem in [
        ("01/02/2024", "day or the month first"),
        ("13/02/2024,x\n02/14/2024", "another order"),
        ("11:30", "not a whole date"),
        ("soon", "not a date"),
    ]:
        with pytest.raises(InputError, match=problem):
            read(f"a,b\n{cells},x\n").times("a")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('a,b\n1,2\n3,"open\n5,6\n', "row 3: a quote opens"),
        ('a,b\n"open,2\n5,6\n', "row 2: a quote opens"),
        (b"\x89PNG\0\0\0", "neither text nor a workbook"),
        (workbook()[:900], "pcm.csv"),
        ('{"a": 1}\n[2]\n', "line 2"),
    ],
    ids=range(5),
)
def test_a_broken_file_is_refused(read, content, problem):
    with pytest.raises(InputError, match=problem):
        read(content)


def test_headers_match_usual_names_and_the_labs_own(read):
    usual = {"lot": ["lot id", "lot"], "wafer": ["wafer no"], "time": ["time"], "tool": ["tool"]}
    content = "LOT,Lot_ID,Wafer #,Time (UTC),Anlage\n1,2,3,4,5\n"
    assert read(content).match("history", usual) == {"lot": 1, "wafer": 2, "time": 3}
    own = {"tool": "anlage", "lot": ["Los", "LOT"]}
    assert read(content, history=own).match("history", usual) == {"lot": 0, "wafer": 2, "time": 3, "tool": 4}
    with pytest.raises(UsageError, match="no field tol"):
        read(content, history={"tol": "Anlage"}).match("history", usual)


CELL = st.text('ab1 ,;\t"\n°', max_size=8).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELL, CELL, CELL), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_is_read_back(read, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "note", "more"), *rows])
    assert list(read(text.getvalue()).rows()) == rows


def test_half_a_surrogate_pair_in_json_is_replaced(read):
    table = read('{"note\\udc00": "cut \\ud83d", "whole": "\\ud83d\\ude00"}', "a.jsonl")
    assert (table.header, list(table.rows())) == (["note\ufffd", "whole"], [("cut \ufffd", "\U0001f600")])


def test_a_merge_that_starts_outside_the_cells(read):
    book = with_part(workbook(), "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b"</sheetData>", MERGE))
    assert len(read(book, "a.xlsx")) == len(read(workbook(), "a.xlsx"))
