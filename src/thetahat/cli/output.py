"""Results as JSON and as files."""

import csv
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from thetahat.errors import DataError

SUFFIXES = {"output": (".csv", ".parquet"), "plot": (".png", ".svg", ".pdf"), "report": (".html", ".htm")}
FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r")


def strict_json(value: Any) -> str:
    """Numbers that JSON lacks become the strings "inf", "-inf" and "nan"."""

    def plain(value: Any) -> Any:
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)
        if isinstance(value, dict):
            return {str(key): plain(each) for key, each in value.items()}
        if isinstance(value, np.ndarray | np.generic):
            return plain(value.tolist())
        return [plain(each) for each in value] if isinstance(value, list | tuple) else value

    return json.dumps(plain(value), allow_nan=False, default=str)


def check_targets(source: str, **targets: Path | None) -> None:
    """Before the work, so that none is wasted."""
    for flag, target in targets.items():
        if target is None:
            continue
        if target.suffix.lower() not in SUFFIXES[flag]:
            raise DataError(f"--{flag} is {str(target)!r}; it must end in {' or '.join(SUFFIXES[flag])}.")
        if target.exists() and os.path.exists(source) and target.samefile(source):
            raise DataError(f"--{flag} would overwrite the data in {source}.")
        if not target.parent.is_dir():
            raise DataError(f"Cannot write {target}: the folder {target.parent} does not exist.")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A scratch file that takes the target's place only once it is whole."""
    scratch = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        scratch.touch()
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise DataError(f"Cannot write {target}: {error.strerror}.") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_table(columns: dict[Any, Any], target: Path) -> None:
    with replacing(target) as scratch:
        if target.suffix.lower() == ".parquet":
            import duckdb
            import pandas as pd

            with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
                database.from_df(pd.DataFrame(columns)).write_parquet(str(scratch))
            return
        with scratch.open("w", newline="", encoding="utf-8") as stream:
            cells = ([name, *np.asarray(values).tolist()] for name, values in columns.items())
            csv.writer(stream).writerows(zip(*(map(_inert, column) for column in cells), strict=True))


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(cell, str) and cell.startswith(FORMULA_SIGNS) and not cell[1:].replace(".", "", 1).isdigit():
        return f"'{cell}"
    return cell


def record(result: Any, own: dict[str, Any]) -> dict[str, Any]:
    """What --json prints. With groups, `own` has an entry for each."""
    shared = {"family": result.family.name, "dropped": result.dropped}
    shared |= {} if result.family.response == "number" else {"labels": result.labels}
    if not hasattr(result, "keys"):
        return own | {"message": result.message} | shared

    def picked(values: Any, at: int) -> Any:
        return {name: each[at] for name, each in values.items()} if isinstance(values, dict) else values[at]

    groups = [
        {"key": key, **{name: picked(values, at) for name, values in own.items()}, "message": fit.message}
        for at, (key, fit) in enumerate(result.items())
    ]
    return {"groups": groups} | shared
