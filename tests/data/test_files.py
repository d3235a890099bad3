import datetime
import gzip
import io
import os
import signal
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import thetahat as th
from thetahat.data.files import open_file, text
from thetahat.errors import DataError
from thetahat.models.streaming import posing

NAN, INF = np.nan, np.inf
CLEAN = "site,flow\nOak Run,1204.5\nElm,7.125\nElm,38\n"
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture(params=["csv", "arrow"])
def read(request, tmp_path, monkeypatch):
    if request.param == "arrow":
        monkeypatch.setattr(text, "ARROW_BYTES", 0)

    def write_and_open(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_file(path, **options)

    return write_and_open


def labels(table, name):
    codes, levels = table.labels(name)
    return [levels[code] if code >= 0 else None for code in codes]


SPELLINGS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\n", 1).rstrip(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": '  site      flow\n"Oak Run"  1204.5 \n  Elm\t 7.125\n  Elm      38\n',
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "titles with commas": "Flows, peak\nOhio, USA\n" + SEMICOLONS.replace(".", ","),
    "quoted decimal commas": 'site,flow\nOak Run,"1204,5"\nElm,"7,125"\nElm,38\n',
    "thousands commas": CLEAN.replace("1204.5", '"1,204.5"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1204", "1.204"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1204", "1\u202f204"),
    "thousands apostrophes": SEMICOLONS.replace("1204", "1'204"),
    "title": "Peak flows\n\n" + CLEAN,
    "padded title": "Peak flows,\n" + CLEAN,
    "export details": "Source,gauges\nYear:,2024\n\n" + CLEAN,
    "details with numbers": "Export\nStation,12345\nYear,2024\n\n" + CLEAN,
    "a row of headings above the header": ",Before,After\n" + CLEAN.replace("\n", ",z\n"),
    "comments": "# made, by hand\n# 1,2\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,\n\u3000\n"),
    "padding": " Site , FLOW \n" + CLEAN[10:].replace(",", "\u00a0 , ").replace("\n", " \n"),
    "no-break space in a label": CLEAN.replace(" ", "\u00a0"),
    "padded quotes": 'flow, site\n1204.5, "Oak Run"\n7.125,  "Elm"\n38, "Elm" \n',
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "trailing commas in rows": "site,flow\n" + CLEAN[10:].replace("\n", ",\n"),
    "index column": ",site,flow\n0,Oak Run,1204.5\n1,Elm,7.125\n2,Elm,38\n",
    "other separators in cells": "site,flow,tags\nOak Run,1204.5,a;b\nElm,7.125,c;d\nElm,38,e;f\n",
    "wide": CLEAN.replace("\n", ",a,b,c,d,e,f,g,h\n\n"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_one_table(read, content):
    table = read(content)
    assert len(table) == 3
    assert_array_equal(table.numbers("flow"), [1204.5, 7.125, 38])
    assert labels(table, "site") == ["Oak Run", "Elm", "Elm"]
    assert table.is_numeric("flow")
    assert not table.is_numeric("site")


@pytest.mark.parametrize(
    ("content", "decimal", "columns"),
    [
        ("1.5\n\n2.5\n", None, {"column1": [1.5, 2.5]}),
        ("NA\n2.5\n", None, {"column1": [NAN, 2.5]}),
        ("Na\n2.5\n", None, {"Na": [2.5]}),
        ("peak flow\n1.234\n2.345\n", None, {"peak flow": [1.234, 2.345]}),
        ("x\n1,5\n2,25\n", None, {"x": [1.5, 2.25]}),
        ("x\n1,204.5\n2,000.5\n", None, {"x": [1204.5, 2000.5]}),
        ("1,5\n38\n2,25\n", None, {"column1": [1.5, 38, 2.25]}),
        ("1,5\n2,25\n", ",", {"column1": [1.5, 2.25]}),
        ("1,5\n2,25\n", ".", {"column1": [1, 2], "column2": [5, 25]}),
        ("1.5,\n2.5,3\n4.5,6\n", None, {"column1": [1.5, 2.5, 4.5], "column2": [NAN, 3, 6]}),
        ("1.5 2\n3.5 4\n", None, {"column1": [1.5, 3.5], "column2": [2, 4]}),
        ("Title\nx,y\n1,5\n2,25\n", None, {"x": [1, 2], "y": [5, 25]}),
        ("x,y\n1.234,1\n987,2\n", None, {"x": [1.234, 987], "y": [1, 2]}),
        ("x;y\n1.234;1,5\n987;2\n", None, {"x": [1234, 987], "y": [1.5, 2]}),
        ("x;\n1.234;\n987;\n", ",", {"x": [1234, 987]}),
        ("x;\n1.234;\n987;\n", ".", {"x": [1.234, 987]}),
        ("id,10\n1,2.5\n", None, {"id": [1], "10": [2.5]}),
        (",0\n0,2.5\n1,3.5\n", None, {"column1": [0, 1], "0": [2.5, 3.5]}),
        ("0,1,2\n" + "1.5,2,3\n" * 8, None, {"0": [1.5] * 8, "1": [2] * 8, "2": [3] * 8}),
        ("# t,a,b\n0,1,2\n" + "1.5,2,3\n" * 8, None, {"t": [0, *[1.5] * 8], "a": [1, *[2] * 8], "b": [2, *[3] * 8]}),
        (",0\n7,2.5\n1,3.5\n", None, {"column1": [7, 1], "0": [2.5, 3.5]}),
        ("0\n" + "1.5\n" * 8 + "0\n", None, {"column1": [0, *[1.5] * 8, 0]}),
        ("x\n0\n" + "1.5\n" * 8, None, {"x": [0, *[1.5] * 8]}),
        ("x\ty\n1.200\t0.5\n987\t2\n", None, {"x": [1.2, 987], "y": [0.5, 2]}),
        ("x\n1\n2\n3\n6\n", None, {"x": [1, 2, 3, 6]}),
        ("x\ntrue\nFALSE\nNA\n", None, {"x": [1, 0, NAN]}),
        ("x\ninf\n-Inf\n−2\n1e-3\nN/A\nNaN\nnull\n", None, {"x": [INF, -INF, -2, 0.001, NAN, NAN, NAN]}),
        ('"a""; --",b\'\n1.5,2\n', None, {'a"; --': [1.5], "b'": [2]}),
    ],
)
def test_columns(read, content, decimal, columns):
    table = read(content, decimal=decimal)
    assert table.names == list(columns)
    for name, values in columns.items():
        assert_array_equal(table.numbers(name), values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("site;flow\na;1.234\na;987\n", r"line 2: '1.234' may be 1234.*--decimal"),
        ("flow\n987\n1.234\n", r"line 3: '1.234' may be 1234.*--decimal"),
        ('site,flow\na,"1,234"\n', r"'1,234' may be 1234.*--decimal"),
        ("flow\trate\n1.200\t0,5\n13.000\t1,25\n", r"'1.200' may be 1200.*--decimal"),
        ('flow,rate\n1.200,"0,5"\n13.000,"1,25"\n', r"'1.200' may be 1200.*--decimal"),
        pytest.param("g\tflow\n" + "a\t1.100\n" * 600 + "a\t950\n", "'1.100' may be 1100", id="sorted thousands"),
        ("0\n" + "1.5\n" * 8, "data or a header as pandas"),
        ("0,1\n" + "1.5,2\n" * 8, "data or a header as pandas"),
        (",site,flow\nr1,Elm,<0.5\nr2,Elm,1.5\nr3,Oak,2.5\n", "line 2: '<0.5'"),
        (CLEAN + "\nMean,416.5\nSD,682.6\n", "Line 6 looks like a total row.*below it"),
        (CLEAN + "Sum,9\nNumber of rows,3\n", "Line 5 looks like a total row"),
        (CLEAN + "AVERAGE,9\nSTDEV.S,3\n", "Line 5 looks like a total row"),
        (CLEAN + "Min,7.125\nMax,1204.5\n95% CI,3\n", "Line 5 looks like a total row"),
        ("1,5\n2,25\n", "one number or several.*--decimal"),
        ("site;flow\na;1,5\na;2,5\na;3.5\n", r"line 4: '3.5'.*--decimal"),
        ("Title\n\n" + CLEAN + "\nElm,3.5 approx\n", r"'flow', line 8: '3.5 approx' must be a number"),
        ("site,flow\na,oops\nb,1\nc,2\n", "line 2: 'oops'"),
        (",flow\n0,oops\n1,1\n2,2\n", "line 2: 'oops'"),
        ('site,flow\n"a\nb",1\nc,1_0\n', "line 4: '1_0'"),
        (CLEAN + "Elm,true\n", "line 5: 'true'"),
        (CLEAN + "TOTAL:,1\n", "Line 5 looks like a total row"),
        (CLEAN + "Subtotal,1\nAsh,2\n", "Line 5 looks like a total row"),
        (CLEAN + "Mean,416.5\n,\n", "Line 5 looks like a total row"),
        (CLEAN + ",1249.625\n", "Line 5 looks like a total row"),
        (CLEAN + "Elm\n", "line 5 has 1"),
        (CLEAN + "Elm,1,5\n", "line 5 has 3"),
        ("site,flow\na,1,5\nb,2,5\n", "line 2 has 3"),
        pytest.param(CLEAN + "Elm,1\n" * 5000 + "Elm,1,,,5\n", "line 5005 has 5", id="late long row"),
        (CLEAN + '"Elm,1\nElm,2\n', "line 5"),
        ("flow,flow\n1.5,2\n", "2 columns are named 'flow'"),
        ("site,flwo\na,1\n", "Did you mean 'flwo'"),
        ("", "no rows"),
        ("site,flow\n", "no rows"),
        ("site,flow\nSüd,1\n".encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 junk", "Cannot read"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "Cannot read"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content).numbers("flow")


def test_bad_paths_and_options(tmp_path, read):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(DataError, match="Cannot read"):
            open_file(path)
    for option in ("encoding", "decimal"):
        with pytest.raises(DataError, match=f"--{option}"):
            read(CLEAN, **{option: "nonsense"})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding(read, encoding):
    assert labels(read("site,flow\nSüd,1\n".encode(encoding), encoding=encoding), "site") == ["Süd"]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1.5\n2.5\n")))
    assert_array_equal(open_file("-").numbers("column1"), [1.5, 2.5])


def test_labels_are_text_in_natural_order(read):
    table = read("g,y\nNA,1\n007,1\n7,1\n10,1\n1.1,1\n1.10,1\n,1\n 7 ,1\n")
    codes, levels = table.labels("g")
    assert list(levels) == ["1.1", "1.10", "007", "7", "10", "NA"]
    assert list(codes) == [5, 2, 3, 4, 0, 1, -1, 3]
    assert labels(table, "y") == ["1"] * 8
    assert labels(read("g,y\n,1\n,2\n"), "g") == [None, None]


def test_labels_that_resemble_totals_or_headers(read):
    assert len(read("rating,y\nAverage,1\nTotal Wine,5\nAverage,2\n")) == 3
    assert len(read("name,y\nAnn,1\nMax,5\nSD,2\nMax,2\nSE,3\n")) == 5
    assert len(read("land,y\nRU,1\nSD,5\nSE,2\n")) == 3
    assert read(",colour,town\nAnn,red,X\nBob,blue,Y\n").names == ["column1", "colour", "town"]
    assert len(read("a,b\nx,y\n\nz,w\n")) == 2
    assert read("site,2020,2021\na,1.5,2.5\n").names == ["site", "2020", "2021"]


def test_one_dirty_cell_leaves_a_column_numeric(read):
    assert read(CLEAN + "Elm,?\n").is_numeric("flow")


def test_late_rows_are_read_like_early_ones(read):
    table = read("g,y\n" + "a,3\n" * 30_000 + '\n"b\nc",2.6\nd,1\n')
    assert table.numbers("y")[-2] == 2.6
    assert labels(table, "g")[-2] == "b\nc"
    assert table.locate(30_001) == "line 30005"


def test_numbers_are_correctly_rounded(read):
    rng = np.random.default_rng(0)
    cells = [f"{value:.25e}" for value in rng.normal(size=2000) * 10.0 ** rng.integers(-300, 300, 2000)]
    assert_array_equal(read("\n".join(cells)).numbers("column1"), [float(cell) for cell in cells])


def test_parquet(tmp_path):
    day = datetime.date(2024, 1, 2)
    columns = {
        "Price": [Decimal("0.123456789012345678901"), None, Decimal(2)],
        "ok": [True, None, False],
        "id": [10, 2, None],
        "x": [1.5, NAN, 1.5],
        "site": ["b", None, "a"],
        "day": [day, None, day],
    }
    pq.write_table(pa.table(columns), tmp_path / "it's [a]*.parquet")
    pq.write_table(pa.table({"other": [1]}), tmp_path / "it's a.parquet")
    table = open_file(tmp_path / "it's [a]*.parquet")
    assert (table.names, len(table), table.find("price"), table.locate(2)) == (list(columns), 3, "Price", "row 3")
    assert_array_equal(table.numbers("price"), [0.123456789012345678901, NAN, 2])
    assert_array_equal(table.numbers("ok"), [1, NAN, 0])
    assert table.labels("id")[1].tolist() == [2, 10]
    assert labels(table, "x") == [1.5, None, 1.5]
    assert [name for name in columns if table.is_numeric(name)] == ["Price", "ok", "id", "x"]
    for name in ("ok", "id", "site", "day"):
        assert labels(table, name) == columns[name]
    for name, message in [("site", "'site', row 1: 'b' is not a number"), ("day", "'day' must hold numbers.*row 1")]:
        with pytest.raises(DataError, match=message):
            table.numbers(name)


def test_no_data_frame_library_is_imported(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)
    script = """
import sys
from thetahat.data.files import open_file
table = open_file("data.csv")
table.numbers("flow"), table.labels("site"), table.is_numeric("flow")
assert not {"pandas", "pyarrow", "polars", "rich"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
def test_an_interrupted_copy_leaves_no_files(tmp_path):
    script = "from thetahat.data.files import open_file; open_file('-')"
    options = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": {**os.environ, "TMPDIR": str(tmp_path)}}
    with subprocess.Popen([sys.executable, "-c", script], **options) as process:
        process.stdin.write(b"1.5\n" * 2**20)  # more than a pipe holds, so the copy is under way when this returns
        process.stdin.flush()
        assert list(tmp_path.iterdir())
        process.send_signal(signal.SIGINT)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("first", ["<0.5", "1.2.3", "3.5 approx"])
def test_a_spoilt_first_value_of_a_list_is_no_header(tmp_path, first):
    (path := tmp_path / "list.txt").write_text(f"{first}\n1.5\n2.5\n3\n")
    with pytest.raises(DataError, match="line 1"):
        open_file(path).numbers("column1")


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("pattern", ["rows", "row*"])
@pytest.mark.parametrize("most_cells", [10, 10**6], ids=["streamed", "whole"])
def test_an_index_is_no_data(tmp_path, monkeypatch, kind, pattern, most_cells):
    monkeypatch.setattr(posing, "MOST_CELLS", most_cells)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["x", "y"]).sort_values("y")
    getattr(frame, f"to_{kind}")(tmp_path / "rows")
    path = tmp_path / pattern
    assert th.fit(path, "multivariate_normal").labels == ["x", "y"]
    assert th.fit(path, formula="y ~ .").params == pytest.approx(th.fit(frame, formula="y ~ x").params)
    assert th.fit(path, y=open_file(path).indexes[0]).params["mean"] == pytest.approx(19.5)


def test_one_files_decimal_commas_put_anothers_points_in_doubt(tmp_path):
    (tmp_path / "1.tsv").write_text("site\tflow\na\t950,5\n")
    (tmp_path / "2.tsv").write_text("site\tflow\na\t1.300\n")
    with pytest.raises(DataError, match=r"'1\.300' may be 1300"):
        open_file(tmp_path / "*.tsv").numbers("flow")


def test_a_sheets_footer_is_no_data(tmp_path):
    pd.DataFrame({"id": [1, 2, "Average", "StDev"], "y": [2, 4, 3, 1.4]}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(DataError, match=r"Row 4 .* total row"):
        open_file(tmp_path / "a.xlsx").numbers("y")


@pytest.mark.parametrize("first", ["A,1\nA,2\n", "2024-01-01,1\n2024-01-02,2\n"])
def test_rows_of_data_are_not_taken_for_details(read, first):
    with pytest.raises(DataError, match="line 4: 'ND'"):
        read(first + "\nB,ND\nB,3\nB,4\n").numbers("column2")


def test_one_list_of_choices_is_no_decimal_comma(read):
    assert_array_equal(read('choice,y\n"1,3",1.234\n2,2.345\n4,3.456\n').numbers("y"), [1.234, 2.345, 3.456])


@pytest.mark.parametrize("most_cells", [1, 10**6], ids=["streamed", "whole"])
def test_files_that_spell_a_group_in_two_ways_are_refused(tmp_path, monkeypatch, most_cells):
    monkeypatch.setattr(posing, "MOST_CELLS", most_cells)
    (tmp_path / "1.csv").write_text("g,y\n1,2\n1,3\n")
    (tmp_path / "2.csv").write_text("g,y\n1.0,2\n1.0,3\n")
    with pytest.raises(DataError, match="may be one"):
        th.fit(tmp_path / "*.csv", y="y", by="g")
