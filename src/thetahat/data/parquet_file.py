"""A Parquet file as a Table."""

import re
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from thetahat.data.database import Database, position, quoted_path
from thetahat.errors import DataError

NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)")
TEMPORAL = re.compile(r"DATE|TIMESTAMP[\w ]*")


class ParquetFile:
    def __init__(self, database: Database, path: Path) -> None:
        source = f"read_parquet({quoted_path(path)}, hive_partitioning = false)"
        names, self._types, *_ = database.run(f"DESCRIBE FROM {source}")
        self.names: list[Hashable] = list(names)
        columns = ", ".join(f"c{index}" for index in range(len(names)))
        database.run(f"CREATE VIEW cells({columns}) AS FROM {source}")
        self._database = database
        self._length = int(database.column("count(*)")[0])

    def __len__(self) -> int:
        return self._length

    def find(self, name: Hashable) -> Hashable:
        return self.names[position(name, self.names)]

    def numbers(self, name: Hashable) -> np.ndarray:
        column, kind = self._column(name)
        if kind != "BOOLEAN" and not NUMERIC.fullmatch(kind):
            cells = self._database.column(f"{column}::VARCHAR", "LIMIT 1000")
            for row in np.flatnonzero(~np.ma.getmaskarray(cells))[:1]:
                kind += f" ({self.locate(row)} is {cells[row]!r})"
            raise DataError(f"Column {self.find(name)!r} must hold numbers, but its type is {kind}.")
        # Through text, a decimal is rounded once.
        exact = f"{column}::VARCHAR" if kind.startswith("DECIMAL") else column
        return self._database.column(f"coalesce({exact}::DOUBLE, 'NaN'::DOUBLE)")

    def labels(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        column, kind = self._column(name)
        if not (kind == "BOOLEAN" or NUMERIC.fullmatch(kind) or TEMPORAL.fullmatch(kind)):
            return self._database.text_labels(column)
        cells = self._database.column(column)
        values = np.ma.getdata(cells)
        present = ~np.ma.getmaskarray(cells) & ~np.isnan(values)
        codes = np.full(len(values), -1, dtype=np.intp)
        levels, codes[present] = np.unique(values[present], return_inverse=True)
        return codes, levels.astype("datetime64[D]") if kind == "DATE" else levels

    def is_numeric(self, name: Hashable) -> bool:
        kind = self._column(name)[1]
        return kind == "BOOLEAN" or bool(NUMERIC.fullmatch(kind))

    def locate(self, row: int) -> str:
        return f"row {row + 1}"

    def _column(self, name: Hashable) -> tuple[str, str]:
        index = position(name, self.names)
        return f"c{index}", self._types[index]
