"""A workspace, and files typed into a folder beside it."""

import pytest
import xlsxwriter

from fabsleuth.testdata.scope import Scope
from fabsleuth.testdata.selection import select
from fabsleuth.workspace import Workspace


class Desk:
    def __init__(self, folder, workspace):
        self.folder, self.workspace, self.lab = folder, workspace, workspace.lab
        self.tool = workspace.tool

    def load(self, text, name="table.csv", kind=None):
        (self.folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        [loaded] = self.workspace.ingest(self.folder / name, kind=kind).files
        return loaded

    def load_sheets(self, name="book.xlsx", **sheets):
        with xlsxwriter.Workbook(self.folder / name) as book:
            for title, rows in sheets.items():
                sheet = book.add_worksheet(title)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
        return self.load((self.folder / name).read_bytes(), name)

    def rows(self, sql):
        return [tuple(row.values()) for row in select(self.lab, Scope()).rows(sql)]

    def results(self):
        return self.rows("""
            SELECT serial, name, value, low, high, unit, results.passed
            FROM results JOIN parts USING (part_id) JOIN tests USING (test_id)
            ORDER BY part_id, name, occurrence""")


@pytest.fixture
def desk(tmp_path):
    with Workspace(tmp_path / "workspace") as workspace:
        yield Desk(tmp_path, workspace)


def tuples(table, columns):
    return [tuple(row.values()) for row in table.select(columns.split()).to_pylist()]
