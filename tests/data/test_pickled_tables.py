"""Tables, open files and a formula's values can be copied, and sent to another process."""

import copy
import gc
import gzip
import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import thetahat as th
from thetahat.data.columns import Reference
from thetahat.data.memory import as_table
from thetahat.errors import RowsNeeded
from thetahat.models.formulas.predictors import predictors

COLUMNS = {"x": [1.5, 2.5, 4.0, 8.0, 9.5, 12.0], "g": ["a", "é", "a", "c", "é", "c"]}
TEXT = pd.DataFrame(COLUMNS).to_csv(index=False)
WRITERS = {
    "plain.csv": lambda path: path.write_text(TEXT, "utf-8"),
    "packed.csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "typed.parquet": lambda path: pd.DataFrame(COLUMNS).to_parquet(path),
    "sheet.xlsx": lambda path: pd.DataFrame(COLUMNS).to_excel(path, index=False),
}


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def assert_has_the_columns(table):
    codes, levels = table.labels("g")
    assert table.numbers("x").tolist() == COLUMNS["x"]
    assert levels[codes].tolist() == COLUMNS["g"]


@pytest.mark.parametrize("twin_of", [round_trip, copy.deepcopy])
@pytest.mark.parametrize("library", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_column_in_memory(library, twin_of):
    table = as_table(library(COLUMNS))
    assert_has_the_columns(table)
    assert_has_the_columns(twin_of(Reference(table, "x")).table)


@pytest.mark.parametrize("twin_of", [round_trip, copy.deepcopy])
@pytest.mark.parametrize("name", WRITERS)
def test_a_twin_of_an_open_file_outlives_it(name, twin_of, tmp_path):
    WRITERS[name](tmp_path / name)
    table = th.open_file(tmp_path / name)
    assert_has_the_columns(table)
    twin = twin_of(table)
    del table
    gc.collect()
    assert_has_the_columns(twin)


def test_a_packed_file_is_unpacked_again_once_the_process_that_opened_it_has_ended(tmp_path):
    path = tmp_path / "packed.csv.gz"
    path.write_bytes(gzip.compress(TEXT.encode("utf-16")))
    script = (
        "import pickle, sys, thetahat as th;"
        "pickle.dump(th.open_file(sys.argv[1], encoding='utf-16'), sys.stdout.buffer)"
    )
    pickled = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True).stdout
    first, second = pickle.loads(pickled), pickle.loads(pickled)
    assert_has_the_columns(first)
    assert_has_the_columns(second)
    assert first.source.path == second.source.path

    path.write_bytes(gzip.compress(b"x\n1\n"))
    with pytest.raises(th.DataError, match="has changed since it was opened"):
        pickle.loads(pickled).numbers("x")


def test_standard_input_says_when_its_rows_are_gone(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    table = th.open_file("-")
    pickled = pickle.dumps(table)
    assert_has_the_columns(pickle.loads(pickled))
    del table
    gc.collect()
    with pytest.raises(RowsNeeded, match="The rows of standard input are gone"):
        pickle.loads(pickled).numbers("x")


@pytest.mark.parametrize("twin_of", [round_trip, copy.deepcopy])
def test_formulas_keep_what_they_have_learnt(twin_of):
    table, new_rows = as_table(COLUMNS), as_table({"x": [3.0], "g": ["c"]})
    formulas = {"mean": "~ bs(x, df=4) + C(g, contr.sum):scale(x)", "sd": "~ a * lgamma(x)"}
    covariates = predictors(formulas, ["a"], table, ()).on(table)
    twin = twin_of(covariates)
    rows = np.arange(len(table))
    np.testing.assert_array_equal(twin.designs["mean"].dense(rows), covariates.designs["mean"].dense(rows))
    ours, theirs = (each.predictors.on(new_rows).designs["mean"].dense(rows[:1]) for each in (covariates, twin))
    np.testing.assert_array_equal(ours, theirs)
    assert twin.predictors.curves["sd"] is covariates.predictors.curves["sd"]


def test_a_table_that_has_been_read_leaves_its_unused_columns_behind():
    table = as_table(COLUMNS)
    table.numbers("x")
    assert round_trip(table).names == ["x", "g"]
    table.is_read = True
    assert round_trip(round_trip(table)).names == ["x"]
