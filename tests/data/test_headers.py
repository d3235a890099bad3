"""What stands above the data: prose, rows of units, and R's short headers."""

import openpyxl
import pytest

import thetahat as th

TABLE = "site,flow\nElm,1.5\nOak,2.5\nAsh,5\n"


@pytest.fixture
def read(tmp_path):
    def write_and_open(content, **options):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return th.open_file(tmp_path / "data", **options)

    return write_and_open


@pytest.fixture
def sheet(tmp_path):
    def write_and_open(rows, formats=(), **options):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cell, number_format in formats:
            book.active[cell].number_format = number_format
        book.save(tmp_path / "book.xlsx")
        return th.open_file(tmp_path / "book.xlsx", **options)

    return write_and_open


@pytest.mark.parametrize(
    "content",
    [
        '"site" "flow"\n"1" "Elm" 1.5\n"2" "Oak" 2.5\n"3" "Ash" 5\n',
        '"site","flow"\n"a","Elm",1.5\n"b","Oak",2.5\n"c","Ash",5\n',
        '"flow"\n"1" 1.5\n"2" 2.5\n"3" 5\n',
        "site\tflow\nr1\tElm\t1.5\nr2\tOak\t2.5\nr3\tAsh\t5\n",
        "  site flow\n1  Elm  1.5\n2  Oak  2.5\n7  Ash  5.0\n",
        TABLE.replace("flow\n", "flow\n,m3/s\n"),
        TABLE.replace("flow\n", "flow\n[-],[m³ s⁻¹]\n"),
        TABLE.replace("flow\n", "flow\nunits,cfs\n"),
        TABLE.replace("flow\n", "flow\n5s,14n\n").replace(",", "\t"),
        TABLE.replace("flow\n", "flow\n----,----\n").replace(",", "  "),
        "t,T,flow\ns,K,m3/s\n1,280,1.5\n2,281,2.5\n3,279,5\n",
        "Report\n(2024)\n" + TABLE,
        "flow\n(l/min)\n1.5\n2.5\n5\n",
        "site,flow\nElm,$1.5\n\nOak,$2.5\nAsh,$5\n",
    ],
)
def test_other_headers(read, content):
    assert read(content).numbers("flow").tolist() == [1.5, 2.5, 5]


def test_row_names_are_no_covariate(read):
    table = read('"x" "y"\n"1" 1 2\n"2" 2 5\n"3" 4 6\n"4" 3 1\n')
    assert list(th.fit(table, formula="y ~ .").params) == ["mean:Intercept", "mean:x", "sd"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace("flow\n", "flow\nYew,m\n"), "line 2: 'm'"),
        ("flow\n(blank)\n1.5\n2.5\n", "line 2"),
        ("site flow\nOak Run 1.5\nElm Creek 2.5\n", "line 2 has 3"),
    ],
)
def test_spoilt_rows_are_no_headers(read, content, message):
    with pytest.raises(th.DataError, match=message):
        read(content).numbers("flow")


def test_formatted_numbers_in_the_first_row(read):
    assert read("site,5%,95%\nElm,1.5,2.5\n").names == ["site", "5%", "95%"]
    assert read("site,<65,>=65\nElm,10,20\n").names == ["site", "<65", ">=65"]
    assert read("site,(1)\nElm,1.5\n").names == ["site", "(1)"]
    for content in ("<0.5\n1.5\n", "Elm,$5,3%\nOak,$6,4%\n", "<0.5,<1\n1.5,2\n"):
        assert len(read(content)) == 2


@pytest.mark.parametrize(
    "above",
    [
        "Flows of the river, as measured by the county, in spring.\nAsk Ann, Bob, or Cy.\n",
        "[Station]\nid,name,height\n12,Elm,300\n\n[Data]\n",
        "A line of prose\n" * 8,
        "station,height\n12,300\n\n",
    ],
)
def test_text_above_the_table_names_the_lines_to_skip(read, above):
    skip = above.count("\n")
    with pytest.raises(th.DataError, match=f"begin on line {skip + 1}: use --skip {skip},"):
        read(above + TABLE).numbers("flow")
    assert read(above + TABLE, skip=skip).numbers("flow").tolist() == [1.5, 2.5, 5]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_skipped_lines_still_count(read, end):
    content = b'\xe9 "' + end.encode() * 600 + (TABLE + "Yew,oops\n").replace("\n", end).encode()
    with pytest.raises(th.DataError, match="line 605: 'oops'"):
        read(content, skip=600).numbers("flow")


@pytest.mark.parametrize(("skip", "message"), [(-1, "--skip"), (1.5, "--skip"), (9, "no rows")])
def test_bad_skips(read, skip, message):
    with pytest.raises(th.DataError, match=message):
        read(TABLE, skip=skip)


def test_a_sheets_sections_and_units(sheet):
    rows = [["id", "height"], [12, 300], [], ["site", "flow"], [None, "m3/s"], ["Elm", 1.5], ["Oak", 2.5]]
    with pytest.raises(th.DataError, match="begin on row 4: use --skip 3,"):
        sheet(rows).numbers("flow")
    assert sheet(rows, skip=3).numbers("flow").tolist() == [1.5, 2.5]


def test_formulas_without_a_saved_result(sheet):
    for rows in ([["y"], [1], ["=A2*2"], [4]], [["y"], [], ["=1+1"]]):
        with pytest.raises(th.DataError, match=r"Cell A3 .* without a saved result"):
            th.fit(sheet(rows), missing="drop")
    table = sheet([["y", "g"], [1, "=A2"], [3, "=A3"]])
    assert th.fit(table, y="y").params["mean"] == 2
    with pytest.raises(th.DataError, match="Cell B2"):
        th.fit(table, y="y", by="g", missing="drop")


def test_a_huge_duration_is_named(sheet):
    with pytest.raises(th.DataError, match="too large for its format"):
        sheet([["y", "time"], [1, 1e12], [2, 1]], [("B2", "[h]:mm:ss")])
