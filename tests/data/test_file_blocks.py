"""A file read in blocks is the file read whole."""

import gc
import gzip
import os
import pickle
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from thetahat.data import table as tables
from thetahat.data.files import open_file, text, written
from thetahat.errors import DataError

ROWS = 1000
SITES = [f"s{row % 7}" for row in range(ROWS)]
FLOWS = np.arange(ROWS) % 89 + 0.25
BODY = "site,flow\n" + "".join(f"{site},{flow}\n" for site, flow in zip(SITES, FLOWS, strict=True))


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """Small blocks, and a temporary folder that can be watched."""
    monkeypatch.setattr(tables, "BLOCK_CELLS", 200)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    (tmp_path / "temporary").mkdir()
    return tmp_path / "temporary"


@pytest.fixture(params=["csv", "arrow"])
def read(request, tmp_path, monkeypatch):
    if request.param == "arrow":
        monkeypatch.setattr(text, "ARROW_BYTES", 0)

    def write_and_open(content, **options):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return open_file(tmp_path / "data", **options)

    return write_and_open


def gathered(loaders):
    def load_one(load):
        block = load()
        codes, levels = block.labels("site")
        assert len(codes) == len(block)
        return [levels[code] if code >= 0 else None for code in codes], block.numbers("flow")

    with ThreadPoolExecutor(2) as pool:
        sites, flows = zip(*pool.map(load_one, loaders), strict=True)
    return [site for part in sites for site in part], np.concatenate(flows).tolist()


def streamed(file):
    return gathered(file.blocks(["site", "flow"]))


SPELLINGS = {
    "clean": BODY,
    "title": "\ufeffFlows\n\n" + BODY,
    "crlf": BODY.replace("\n", "\r\n"),
    "cr": BODY.replace("\n", "\r"),
    "gzip": gzip.compress(BODY.encode(), mtime=0),
    "decimal commas": BODY.replace(",", ";").replace(".", ","),
    "aligned": BODY.replace(",", "   "),
    "padded": BODY.replace(",", " , "),
    "quoted": '"' + BODY.replace(",", '","').replace("\n", '"\n"')[:-1],
    "empty rows": BODY.replace("s3", ",\n\n  \ns3") + ",\n" * 5000,
    "trailing commas": BODY.replace("5\n", "5,,\n"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_text_blocks(read, content):
    file = read(content)
    loaders = file.blocks(["site", "FLOW"])
    assert len(loaders) > 5
    assert ROWS < file.cells(["site", "flow"]) < 4 * ROWS
    assert gathered(loaders) == gathered(loaders) == (SITES, FLOWS.tolist())
    assert (len(file), file.numbers("flow").tolist()) == (ROWS, FLOWS.tolist())
    block = loaders[-1]()
    assert (block.names, block.find("Flow"), block.is_numeric("flow")) == (["site", "flow"], "flow", True)
    assert block.locate(len(block) - 1) == file.locate(ROWS - 1)


@pytest.mark.parametrize("label", ['"a\nb,1\n""c"""', '  "a\nb"', '5" pipe', 'a "b', '"' + "long\n" * 60 + '"'])
def test_quotation_marks_do_not_confuse_the_cuts(read, label):
    sites, flows = streamed(read(BODY.replace("s3", label)))
    assert (len(set(sites)), flows) == (7, FLOWS.tolist())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("s1,3.5 approx", "'flow', line 1002: '3.5 approx'"),
        ("s1,nan(1)", "line 1002: 'nan"),
        ("s1,0x10", "line 1002: '0x10'"),
        ('s1,"3,5"', "line 1002: '3,5'.*--decimal"),
        ("s1", "line 1002 has 1"),
        ("s1,1,5", "line 1002 has 3"),
        ("Subtotal,1", "Line 1002 looks like a total"),
        ('"s1,1', "line 1002 is not closed"),
        ('"s1,1\n"s2,2', "line 1002 is not closed"),
        ("s\udcfcd,1", "--encoding"),
    ],
)
@pytest.mark.parametrize("after", ["", BODY[10:]], ids=["last", "amid"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_refusals_name_the_line_in_the_whole_file(read, row, after, message, line_end):
    with pytest.raises(DataError, match=message):
        streamed(read(f"{BODY}{row}\n{after}".replace("\n", line_end).encode(errors="surrogateescape")))


@pytest.mark.parametrize("row", ["Mean,44.5", f",{FLOWS.sum()}", f"All,{FLOWS.sum()}"])
@pytest.mark.parametrize("small_bytes", [0, 2**24])
def test_closing_totals(read, monkeypatch, row, small_bytes):
    monkeypatch.setattr(written, "SMALL_BYTES", small_bytes)
    with pytest.raises(DataError, match="Line 1002 looks like a total"):
        streamed(read(BODY + row + "\n,\n" * 500))


def test_a_last_label_that_another_block_has_is_data(read):
    assert streamed(read(BODY.replace("s0", "Mean", 1) + "Mean,1\n"))[0].count("Mean") == 2


def test_what_a_column_holds_is_settled_for_the_whole_file(read):
    whole_numbers = "site;flow\n" + "a;3\n" * ROWS
    assert streamed(read(whole_numbers + "a;1.234\n" + "a;3\n" * ROWS + "a;2,5\n"))[1][ROWS] == 1234
    with pytest.raises(DataError, match=r"line 1002: '1.234' may be 1234"):
        streamed(read(whole_numbers + "a;1.234\n"))
    first = read("site,flow\n" + "a,\n" * ROWS + "a,2.5\n").blocks(["flow"])[0]()
    assert first.is_numeric("flow")
    assert np.isnan(first.numbers("flow")).all()


def test_levels_are_ordered_as_in_the_whole_file(read):
    file = read("site,flow\n" + "".join(f"{site},1\n" for site in [*range(ROWS, 0, -1), "007", "NA"]))
    blocks = [load() for load in file.blocks(["site"])]
    union = np.concatenate([block.labels("site")[1] for block in blocks])
    assert_array_equal(file.ordered("site", union), file.labels("site")[1], strict=True)
    assert list(file.labels("site")[1][5:9]) == ["6", "007", "7", "8"]
    assert blocks[0].numbers("site")[0] == ROWS


def test_later_passes_do_not_parse(read, monkeypatch):
    loaders = read(BODY).blocks(["site", "flow"])
    first = gathered(loaders)
    monkeypatch.delattr(text.TextFile, "_bytes")
    assert gathered(loaders) == first


def write_parquet(path, group_rows, **columns):
    pq.write_table(pa.table(columns or {"site": SITES, "flow": FLOWS}), path, row_group_size=group_rows)
    return open_file(path)


@pytest.fixture(params=["text", "small groups", "huge groups"])
def file(request, tmp_path):
    if request.param == "text":
        (tmp_path / "data").write_text(BODY)
        return open_file(tmp_path / "data")
    return write_parquet(tmp_path / "data", 30 if request.param == "small groups" else 450)


def test_loaders_travel_and_need_no_cache(file, temporary):
    loaders = [pickle.loads(pickle.dumps(load)) for load in file.blocks(["site", "flow"])]
    assert gathered(loaders) == (SITES, FLOWS.tolist())
    assert max(len(load()) for load in loaders) < 160
    assert len(pickle.dumps(loaders[0])) < 3000
    assert loaders[3]().locate(1) == file.locate(sum(len(load()) for load in loaders[:3]) + 1)
    shutil.rmtree(temporary)
    assert gathered(loaders) == (SITES, FLOWS.tolist())


def test_a_changed_file_is_refused(file, tmp_path):
    loaders = file.blocks(["site", "flow"])
    gathered(loaders)
    os.utime(tmp_path / "data", (1, 1))
    with pytest.raises(DataError, match="changed since it was opened"):
        loaders[0]()


def test_temporary_files(tmp_path, temporary):
    (tmp_path / "data").write_text(BODY)
    file = open_file(tmp_path / "data")
    file.numbers("flow")
    assert not list(temporary.iterdir())
    streamed(file)
    assert list(temporary.iterdir())
    del file
    gc.collect()
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["b", None, "a", " a"] * 250).dictionary_encode(),
        pa.array([10, None, 2, 3] * 250, pa.int16()),
        pa.array([True, None, False, True] * 250),
        pa.array([1.5, np.nan, 0.1, None] * 250, pa.float32()),
        pa.array([10, None, 2, 3] * 250, pa.date32()),
        pa.array([10, None, 2, 3] * 250, pa.timestamp("ms", "UTC")),
        pa.nulls(1000),
    ],
    ids=lambda column: str(column.type),
)
@pytest.mark.parametrize("group_rows", [70, 1000])
def test_parquet_levels(tmp_path, column, group_rows):
    file = write_parquet(tmp_path / "data", group_rows, site=column, flow=FLOWS)
    codes, levels = file.labels("site")
    sites = streamed(file)[0]
    assert sites == [levels[code] if code >= 0 else None for code in codes]
    assert sites[1] is None
    assert_array_equal(file.ordered("site", np.array(list(set(sites) - {None}), dtype=object)), levels, strict=True)


def test_parquet_without_rows(tmp_path):
    file = write_parquet(tmp_path / "data", None, site=pa.array([], pa.string()), flow=np.empty(0))
    assert streamed(file) == ([], [])
    assert (len(file), len(file.numbers("flow")), len(file.labels("site")[0])) == (0, 0, 0)


PIECES = [*'12.,,"\n\n \t\r-+e_\u00a0', "s1,1.5\n", "\ns2,", "NA", "nan", "inf", "Total", "\ufeff", '""', "\0"]


@settings(max_examples=100, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_both_parsers_agree(tmp_path, monkeypatch, junk):
    (tmp_path / "data").write_bytes((BODY + junk + "\ns1,1\n").encode())
    outcomes = []
    for arrow_bytes in (0, 2**30):
        monkeypatch.setattr(text, "ARROW_BYTES", arrow_bytes)
        try:
            outcomes.append(repr(gathered(open_file(tmp_path / "data").blocks(["site", "flow"])[-2:])))
        except DataError as error:
            outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]
