from datetime import datetime

import pytest
import xlsxwriter

from fabsleuth.core.errors import UsageError
from fabsleuth.testdata import context
from tests.testdata.tabular.desk import tuples

ETEST = "lot wafer_key site parameter value low high unit"


@pytest.mark.parametrize(
    "text",
    [
        "Lot,Wafer,Site,VTH (mV)\nLSL,,,400\nUSL,,,500\nA1,03,1,450\nA1,A1-W04,01,n/a\nA1,W4,2,455\n",
        "Lot,Wafer,Site,VTH\n,-,-,[V]\nLSL,,,.4\nUSL,,,.5\nＡ1,3,1,０.45\nA1,4E+00,2,0.455\nEnd of report\n",
        "PCM report\n\nLOT;WAFER;SITE;PARAMETER;VALUE;UNIT;LSL;USL\nA1;3,0;1;VTH;0,45;V;0,4;0,5\n;;;\n"
        "a1;4;Site 2;vth;455;mV;400;500\n",
    ],
)
def test_etest_wide_or_long(desk, text):
    assert desk.load(text).kind == "etest"
    assert tuples(context.etest(desk.lab), ETEST) == [
        ("A1", "3", "1", "VTH", 0.45, 0.4, 0.5, "V"),
        ("A1", "4", "2", "VTH", 0.455, 0.4, 0.5, "V"),
    ]


def test_merged_cells_count_in_each_row(desk):
    with xlsxwriter.Workbook(desk.folder / "m.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Lot", "Wafer", "Site", "VTH"])
        sheet.merge_range(1, 0, 2, 0, "A1")
        sheet.write_row(1, 1, [1, 1, 0.4])
        sheet.write_row(2, 1, [2, 1, 0.5])
    desk.load((desk.folder / "m.xlsx").read_bytes(), "m.xlsx")
    assert tuples(context.etest(desk.lab), "lot value") == [("A1", 0.4), ("A1", 0.5)]


def test_later_files_correct_earlier_ones_and_nothing_counts_twice(desk):
    def load(rows, name):
        return desk.load(f"Lot,Wafer,Site,VTH\n{rows}".replace(" ", "\n"), name).status

    def values():
        return sorted(tuples(context.etest(desk.lab), "lot value"))

    assert load("A,1,1,1", "pcm.csv") == "added"
    assert load("A,1,1,1", "copy.csv") == "unchanged"
    assert load("A,1,1,2 B,1,1,3", "pcm.csv") == "replaced"
    assert load("C,1,1,4", "pcm.csv") == "added"
    assert load("b,01,1,5", "fix.csv") == "added"
    assert values() == [("A", 2), ("B", 5), ("C", 4)]
    desk.workspace.remove_sources("FIX.csv")
    assert values() == [("A", 2), ("B", 3), ("C", 4)]
    desk.load("Parameter,LSL,USL,Unit\nvth,1,3,mV", "limits.csv")
    assert tuples(context.etest(desk.lab, ["a"]), "value high unit") == [(0.002, 0.003, "V")]
    with pytest.raises(UsageError, match=r"Nearest: pcm\.csv"):
        desk.workspace.remove_sources("limits.csv", "pcn.csv")
    assert len(desk.workspace.sources()) == 3


def test_a_child_has_its_parents_records_up_to_the_split(desk):
    desk.load('Parent,Child,Type,Wafers,Date\nA,A.1,Split,"2-3",2024-01-05\nA.1,A,Merge,,\n', "splits.csv")
    desk.load("Fab Lot,Assembly Lot,Test Lot\nA.1,S1,F1\n", "chain.csv")
    desk.load("Lot,Wafer,Site,VTH\nA,1,1,1\nA,2,1,2\nA,3,1,3\nA.1,3,1,30\n", "pcm.csv")
    desk.load(
        "Lot,Step,Tool,Time\nA,OXIDE,F1,2024-01-05 08:00\nA,ETCH,E1,2024-01-07\nA,CMP,C1,2024-01-09\n"
        "A.1,ETCH,E2,2024-01-08\n",
        "history.csv",
    )
    assert sorted(tuples(context.etest(desk.lab, ["f1"]), "lot wafer_key value recorded_lot")) == [
        ("f1", "2", 2, "A"),
        ("f1", "3", 30, "A.1"),
    ]
    assert sorted(tuples(context.history(desk.lab, ["F1"]), "step tool")) == [("ETCH", "E2"), ("OXIDE", "F1")]
    assert context.names(desk.lab).steps == ["OXIDE", "ETCH", "CMP"]


def test_changes_and_chip_ids(desk):
    desk.load("When,Tool,Change\n13/02/2024,E1,New ring\n01/02/2024,,Rev C\n", "changes.csv")
    assert tuples(context.changes(desk.lab), "time tool") == [
        (datetime(2024, 2, 1), None),
        (datetime(2024, 2, 13), "E1"),
    ]
    desk.load("ECID,Lot,Wafer,X,Y,Test Lot\nab12,A,A-07,-3,4,F\n0099,A,8,1,1,F\n", "chips.csv")
    found = context.chip_ids(desk.lab, ["AB12", "99"])
    assert tuples(found, "lot wafer_key x y later_lot") == [("A", "7", -3, 4, "F")]
