"""Workbooks, patterns and folders."""

import datetime
import gzip
import io
import pickle
import sys

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from thetahat.data import table as tables
from thetahat.data.files import open_file
from thetahat.errors import DataError

HEADER, ROWS = ["site", "flow"], [["Oak Run", 1204.5], ["Elm", 7.125], ["Elm", 38]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def labels(table, name):
    codes, levels = table.labels(name)
    return [levels[code] if code >= 0 else None for code in codes]


def assert_clean(table):
    assert_array_equal(table.numbers("flow"), [1204.5, 7.125, 38])
    assert labels(table, "site") == ["Oak Run", "Elm", "Elm"]
    assert (len(table), table.is_numeric("flow"), table.is_numeric("site")) == (3, True, False)
    blocks = [pickle.loads(pickle.dumps(load))() for load in table.blocks(["site", "flow"])]
    assert_array_equal(np.concatenate([block.numbers("flow") for block in blocks]), [1204.5, 7.125, 38])
    assert [site for block in blocks for site in labels(block, "site")] == ["Oak Run", "Elm", "Elm"]
    assert all(block.names == table.names and block.is_numeric("FLOW") for block in blocks)


def workbook(sheets, path="book.xlsx", change=lambda book: None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in (sheets if isinstance(sheets, dict) else {"Data": sheets}).items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(path)
    return path


SHEETS = {
    "clean": [HEADER, *ROWS],
    "titles": [["Peak flows"], ["Year:", 2024], [], HEADER, *ROWS],
    "title just above": [["Peak flows"], HEADER, *ROWS],
    "empty rows": [[], HEADER, [], ROWS[0], [" ", None], *ROWS[1:], [], [""]],
    "away from the corner": [[], [None, None, "Peak flows"], *([None, None, *row] for row in [HEADER, *ROWS])],
    "numbers as text": [[" Site ", "FLOW"], ["Oak Run ", "1,204.5"], ["Elm", 7.125], ["Elm", " 38"]],
    "decimal commas as text": [HEADER, ["Oak Run", "1.204,5"], ["Elm", 7.125], ["Elm", "38"]],
    "errors in a column not in use": [[*HEADER, "ratio"], *([*row, "#DIV/0!"] for row in ROWS)],
}


@pytest.mark.parametrize("rows", SHEETS.values(), ids=SHEETS)
def test_sheets_of_one_table(rows, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_CELLS", 4)
    assert_clean(open_file(workbook(rows)))


def test_merged_labels():
    assert_clean(open_file(workbook([HEADER, *ROWS], change=lambda book: book["Data"].merge_cells("A3:A4"))))


def test_cells_of_every_type():
    day, noon = datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 12)
    rows = [["id", "day", "ok", "x"], ["007", day, True, 1.234], [7, noon, False, 987], ["7", None, None, "#N/A"]]
    table = open_file(workbook(rows), decimal=",")
    assert labels(table, "id") == ["007", "7", "7"]
    assert labels(table, "day") == ["2024-01-02", "2024-01-02 12:00:00", None]
    assert_array_equal(table.numbers("ok"), [1, 0, np.nan])
    assert_array_equal(table.numbers("x"), [1.234, 987, np.nan])
    assert not table.is_numeric("day")
    assert open_file(workbook([[None, 1.5], [None, 2.5]])).numbers("column2").tolist() == [1.5, 2.5]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["Elm", "#DIV/0!"], "'flow', row 6 of sheet 'Data': '#DIV/0!'"),
        (["Elm", datetime.date(2024, 3, 1)], "row 6 of sheet 'Data': '2024-03-01'"),
        (["Elm", "3.5 approx"], "row 6 of sheet 'Data': '3.5 approx'"),
        (["Elm", "1,234"], "'1,234' may be 1234.*--decimal"),
        (["Total", 1], "Row 6 of sheet 'Data' looks like a total"),
        (["Average", 1], "Row 6 of sheet 'Data' looks like a total"),
        ([None, 1249.625], "Row 6 of sheet 'Data' looks like a total"),
    ],
)
def test_refusals_in_a_sheet(row, message):
    with pytest.raises(DataError, match=message):
        open_file(workbook([[], HEADER, *ROWS, row])).numbers("flow")


def test_choosing_a_sheet(folder):
    path = workbook({"Notes": [["Read me"]], "Empty": [], "Flows": [HEADER, *ROWS], "1": [["x"], [1.5]]})
    for sheet in ("Flows", "flows", "3", 3):
        assert_clean(open_file(path, sheet=sheet))
    assert open_file(path, sheet="1").names == ["x"]
    for sheet, message in [
        (None, "'Notes', 'Flows', '1'.*--sheet"),
        ("Flow", "'Flows'"),
        (0, "--sheet"),
        (2, "no rows"),
    ]:
        with pytest.raises(DataError, match=message):
            open_file(path, sheet=sheet)
    sheets = {"Empty": [], "Flows": [HEADER, *ROWS], "Lists": [["a"], ["b"]]}
    assert_clean(open_file(workbook(sheets, change=lambda book: setattr(book["Lists"], "sheet_state", "hidden"))))
    (folder / "a.csv").write_text("1\n2\n")
    with pytest.raises(DataError, match="--sheet is for workbooks"):
        open_file("a.csv", sheet=1)


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", ["workbook", "parquet", "text"])
def test_gzip_and_standard_input(folder, monkeypatch, kind, pack):
    workbook([HEADER, *ROWS], "workbook")
    write_parquet(folder / "parquet", **dict(zip(HEADER, zip(*ROWS, strict=True), strict=True)))
    (folder / "text").write_text("".join(f"{site};{flow}\n" for site, flow in [HEADER, *ROWS]), "utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pack((folder / kind).read_bytes()))))
    assert_clean(open_file("-", encoding="utf-16"))


def test_a_pattern_matches_columns_by_name(folder):
    (folder / "day1").write_bytes(gzip.compress(b"Title\n\nsite;flow\nOak Run;1204,5\n"))
    (folder / "day2").write_text("site,flow\n")
    workbook([["FLOW", "note", "Site"], [7.125, "dry", "Elm"]], "day3")
    write_parquet(folder / "day10", flow=[38], site=["Elm"])
    table = open_file("day*")
    assert_clean(table)
    assert table.names == ["site", "flow", "note"]
    assert [table.locate(row) for row in (0, 2)] == ["line 4 of day1", "row 1 of day10"]
    with pytest.raises(DataError, match="day1 has no column 'note'"):
        table.labels("note")


def test_errors_name_the_file(folder):
    (folder / "a.csv").write_text("flow\n1.5\n")
    (folder / "b.csv").write_text("flow\n1.5\noops\n")
    with pytest.raises(DataError, match=r"line 3 of b.csv: 'oops'"):
        open_file("*.csv").numbers("flow")
    with pytest.raises(DataError, match=r"line 3 of b.csv: 'oops'"):
        open_file("*.csv").blocks(["flow"])[1]().numbers("flow")
    with pytest.raises(DataError, match=r"No file matches \*.tsv"):
        open_file("*.tsv")
    (folder / "[ab].csv").write_text("other\n1\n")
    assert open_file("[ab].csv").names == ["other"]


def test_labels_of_several_types(folder):
    write_parquet(folder / "a", id=pa.array([10, 2], pa.int8()))
    write_parquet(folder / "b", id=[2.0, 300.5])
    write_parquet(folder / "c", id=pa.nulls(1))
    assert labels(open_file("[abc]"), "id") == [10, 2, 2, 300.5, None]
    write_parquet(folder / "d", id=["2"])
    with pytest.raises(DataError, match="numbers in a but text in d"):
        open_file("?").labels("id")


def test_a_folder_of_parts(folder):
    write_parquet(folder / "[data]/day=1/site=Oak%20Run/part.0.parquet", flow=[1204.5])
    write_parquet(folder / "[data]/day=2/site=Elm/000", flow=[7.125, 38])
    write_parquet(folder / "[data]/_temporary/part.0.parquet", flow=[0.0])
    write_parquet(folder / "[data]/_metadata", flow=[0.0])
    (folder / "[data]/README").write_text("Flows")
    assert_clean(open_file("[data]"))
