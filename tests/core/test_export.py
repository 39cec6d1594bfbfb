import io

import pytest
from python_calamine import CalamineWorkbook

from fabsleuth.core.errors import UsageError
from fabsleuth.core.export import to_csv, to_xlsx

ROWS = [{"lot": "=1+1", "x": -3, "wafer": "03"}, {"lot": "{=A1}", "x": float("nan"), "bins": [7, 9]}]


def test_csv_holds_every_column_and_no_formula():
    assert to_csv(ROWS).decode("utf-8-sig") == 'lot,x,wafer,bins\r\n\'=1+1,-3,03,\r\n{=A1},,,"7, 9"\r\n'


def test_text_stays_text_in_a_workbook():
    sheet = CalamineWorkbook.from_filelike(io.BytesIO(to_xlsx(ROWS))).get_sheet_by_index(
        0, load_merged_cells=False
    )
    assert sheet.to_python() == [
        ["lot", "x", "wafer", "bins"],
        ["=1+1", -3, "03", ""],
        ["{=A1}", "", "", "7, 9"],
    ]


def test_a_workbook_never_cuts_text_short():
    with pytest.raises(UsageError, match="CSV"):
        to_xlsx([{"note": "x" * 40_000}])
