"""`thetahat predict --impute`: a file's rows with their gaps filled, a block at a time."""

from collections.abc import Hashable, Iterator
from typing import cast

import numpy as np

from thetahat.cli.scores import Scorer, with_rows
from thetahat.cli.sharing import Estimated
from thetahat.data.files import FileTable
from thetahat.data.table import Copyable, Table
from thetahat.report.tables import Columns
from thetahat.results import imputing


class Imputer:
    """Fills a file. Columns that are not the model's pass through, and with `keeps_types` keep their Arrow types."""

    def __init__(self, result: Estimated, table: FileTable, keeps_types: bool) -> None:
        imputing.require_vectors(result.problem)
        self._result, self._table, self._keeps_types = result, table, keeps_types
        self._names = imputing.response_names(result.problem, table)
        self._scorer = Scorer(result, table, [], "predict")
        self._filled = self._left = 0

    def blocks(self) -> Iterator[Columns]:
        """Yield all the file's columns for each block."""
        for block in with_rows(self._table.stream(self._table.names)):
            yield self._columns(block)

    @property
    def notes(self) -> list[str]:
        """How many gaps the blocks so far have had."""
        notes = [f"{self._filled:,} gap(s) now hold their conditional means."]
        if self._left:
            notes.append(f"{self._left:,} gap(s) remain, in rows that lack a covariate, a group or an estimate.")
        return notes

    def _columns(self, block: Table) -> Columns:
        values = np.column_stack([block.numbers(name) for name in self._names]).astype(float)
        gaps = int(np.isnan(values).sum())
        usable, rows = self._scorer.usable(block)
        if len(usable):
            values[usable] = imputing.imputed(self._result, rows).values
        left = int(np.isnan(values).sum())
        self._filled += gaps - left
        self._left += left
        filled = dict(zip(self._names, values.T, strict=True))
        return {str(name): filled[name] if name in filled else self._as_stored(block, name) for name in block.names}

    def _as_stored(self, block: Table, name: Hashable) -> np.ndarray:
        cells = cast(Copyable, block).stored(name)
        if self._keeps_types or isinstance(cells, np.ndarray):
            return cells
        return np.fromiter(cells.to_pylist(), object, len(cells))  # NumPy would turn integers with gaps into floats
