"""The private DuckDB database behind an open file. Its relation `cells` has columns c0, c1, ..., never user names."""

import glob
import shutil
import tempfile
import unicodedata
import weakref
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from thetahat.data.spelling import level_order
from thetahat.errors import DataError, unknown


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted_path(path: Path) -> str:
    return quoted(glob.escape(str(path)))


def tidy(text: str) -> str:
    """Text without its padding, with plain spaces and composed accents: what looks the same is the same."""
    return unicodedata.normalize("NFC", text.strip().replace("\u00a0", " "))


def position(name: Hashable, names: list[Hashable]) -> int:
    """Which column the user means: the one with that exact name, or else in another letter case."""
    for spell in (str, lambda each: tidy(str(each)).casefold()):
        matches = [index for index, each in enumerate(names) if spell(each) == spell(name)]
        if len(matches) > 1:
            raise DataError(f"{len(matches)} columns are named {name!r}. Give each its own name.")
        if matches:
            return matches[0]
    raise unknown("column", name, names)


class Database:
    def __init__(self, title: str) -> None:
        import duckdb

        self.title = title
        self.folder = Path(tempfile.mkdtemp(prefix="thetahat-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        self._connection = duckdb.connect(config={**offline, "temp_directory": str(self.folder / "spill")})
        self.run("SET enable_progress_bar = false")
        # Sharing subexpressions would run the slow fallbacks of CASE and coalesce on every cell.
        self.run("SET disabled_optimizers = 'common_subexpressions'")

    def run(self, query: str) -> list[np.ndarray]:
        """The columns of a query's result, masked where NULL."""
        import duckdb

        try:
            return list(self._connection.execute(query).fetchnumpy().values())
        except (duckdb.Error, UnicodeError) as error:
            raise DataError(f"Cannot read {self.title}: {str(error).splitlines()[0]}") from error

    def column(self, expression: str, clauses: str = "") -> np.ndarray:
        return self.run(f"SELECT {expression} FROM cells {clauses}")[0]

    def text_labels(self, column: str, clauses: str = "") -> tuple[np.ndarray, np.ndarray]:
        """Codes and sorted levels. An enum does the coding, so only distinct values become Python strings."""
        text = f"coalesce({column}::VARCHAR, '')"
        self.run(f"CREATE OR REPLACE TYPE spelling AS ENUM (SELECT DISTINCT {text} FROM cells {clauses})")
        spellings = [tidy(each) for each in self.run("SELECT unnest(enum_range(NULL::spelling))::VARCHAR")[0]]
        levels = level_order(set(spellings) - {""})
        code_of = {level: code for code, level in enumerate(levels)}
        codes = np.array([code_of.get(each, -1) for each in spellings], dtype=np.intp)
        return codes[self.column(f"enum_code({text}::spelling)", clauses)], np.array(levels, dtype=object)
