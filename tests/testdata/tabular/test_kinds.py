import pytest

from fabsleuth.core.errors import InputError
from fabsleuth.core.settings import Settings
from fabsleuth.core.table import read_tables
from fabsleuth.testdata.tabular.kinds import kind_of


def kind(tmp_path, text, **columns):
    (tmp_path / "t.csv").write_text(text.replace(" / ", "\n"), "utf-8")
    return kind_of(read_tables(tmp_path / "t.csv", Settings(columns=columns))[0])


@pytest.mark.parametrize(
    ("expected", "text"),
    [
        ("etest", "Lot,Wafer,Site,VTH / A,1,1,0.4"),
        ("etest", "LOT_ID,WAFER_ID,SITE,X,Y,VTH / A,1,1,3,4,0.4"),
        ("etest", "Lot,Wafer,Site,VTH,Result / A,1,1,0.4,PASS"),
        ("etest", "Lot,Wafer,Site,Parameter,Value,LSL,USL / A,1,1,VTH,0.4,0,1"),
        ("etest", "Lot,Wafer,VTH / A,1,0.4"),
        ("etest", "Lot: A / Wafer,Site,VTH / 1,1,0.4"),
        ("datalog", "Lot,Wafer,Site,Bin,VTH / A,1,1,1,0.4"),
        ("datalog", "Lot,Wafer,Site,Part ID,VTH / A,1,1,1,0.4"),
        ("datalog", "X,Y,Bin / 1,1,1"),
        ("datalog", "Serial,Test,Result / 1,VDD,0.4"),
        ("datalog", "time,fail,f0 / 2008-07-19 11:55:00,0,3030.93"),
        ("datalog", "Lot,Step,Tester,ECID,Bin / A,FT,T1,AB12,1"),
        ("limits", "Test Name,Low Limit,High Limit,Units / VDD,1,2,V"),
        ("limits", "Parameter,Min,Typ,Max / VDD,1,1.5,2"),
        ("history", "Lot,Step,Tool / A,ETCH,E1"),
        ("history", "Lot ID,Wafer,Operation,Equipment,Track In,Qty / A,1,100,E1,2024-01-01,25"),
        ("changes", "Date,Change / 2024-01-01,New resist"),
        ("changes", "Date,Area,Description / 2024-01-01,Litho,New resist"),
        ("genealogy", "Parent Lot,Child Lot / A,A.1"),
        ("genealogy", "Lot,Parent / A.1,A"),
        ("genealogy", "Fab Lot,Assembly Lot,Test Lot,Qty / A,B,C,100"),
        ("genealogy", "Lot,Assembly Lot / A,B"),
        ("chip_ids", "ECID,Lot,Wafer,X,Y / AB12,A,1,3,4"),
        ("chip_ids", "Chip ID,Fab Lot,Wafer,X,Y,Test Lot / AB12,A,1,3,4,F"),
        (None, "Lot,Wafer,Bin,Count / A,1,7,120"),
        (None, "Lot,Wafer,Yield (%) / A,1,95.4"),
        (None, "Test,Min,Max,Mean / VDD,1,2,1.5"),
        (None, "Date,Description,Amount / 2024-01-01,Lunch,12"),
        (None, "Name,Status,Age / Ann,open,41"),
        (None, "x,y,z / 0.5,0.25,3.5"),
        (None, "Just a line of prose, with a comma. / And another."),
    ],
)
def test_plain_headers_need_no_flag(tmp_path, expected, text):
    assert kind(tmp_path, text) == expected


def test_doubt_is_named_and_a_kind_or_a_mapping_settles_it(tmp_path, desk):
    text = "Lot,Wafer,X,Y,VTH\nA,1,3,4,0.4"
    with pytest.raises(InputError, match="could be datalog or etest"):
        kind(tmp_path, text)
    assert desk.load(text, kind="etest").message == "E-test: 1 parameter on 1 wafer of 1 lot."
    assert desk.load(text, kind="datalog").status == "replaced"
    assert [source["kind"] for source in desk.workspace.sources()] == ["datalog"]
    assert "no step column" in desk.load("Lot,Tool\nA,E1", kind="history").message

    german = "Los,Schritt,Anlage / A,ETCH,E1"
    assert kind(tmp_path, german) is None
    assert kind(tmp_path, german, history={"lot": "Los", "step": "Schritt", "tool": "Anlage"}) == "history"
