"""`Study`: the table of a simulation study."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.families.multivariate import AnyDistribution
from thetahat.report.page import Grid, Page, number
from thetahat.report.tables import Columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

StudyRow = dict[str, Any]  # numbers, and the names of the quantity and the estimator
GAPS = {
    "failed": "the samples had no finite estimate, and are left out.",
    "uncorrected": 'the estimates could not be corrected for bias, and count as "debiased" unchanged.',
    "no_interval": "the intervals that were sought could not be found, and are left out of the coverage.",
}


@dataclass(repr=False)
class Study:
    """A row for each sample size, quantity and estimator. Columns that end in `_se` are Monte Carlo errors."""

    distribution: AnyDistribution
    repeats: int
    level: float
    rows: list[StudyRow]
    intervals: int = 0  # how many samples of each size got them
    remarks: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        """What the table leaves out. The shares of each row are its `failed`, `uncorrected` and `no_interval`."""
        notes = [*self.remarks]
        for column, what in GAPS.items():
            if shares := [row[column] for row in self.rows if row[column] > 0]:
                notes.append(f"Up to {100 * max(shares):.3g}% of {what}")
        return notes

    def columns(self) -> Columns:
        """Return the table as plain columns."""
        return {name: [row[name] for row in self.rows] for name in self.rows[0]}

    def to_frame(self) -> DataFrame:
        """Return the table with every column, as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.columns())

    def plot(self) -> Figure:
        """Draw bias, error and coverage against the sample size, as a Matplotlib figure."""
        from thetahat.report.plots.study import study_figure

        return study_figure(self.rows, self.level, repr(self.distribution))

    def page(self) -> Page:
        """Return the printout."""

        def cell(row: StudyRow, name: str) -> str:
            error = f" ± {number(row[f'{name}_se'], 2)}" if f"{name}_se" in row else ""
            return "" if np.isnan(row[name]) else number(row[name], 4) + error

        shown = ["truth", "bias", "bias_theory", "variance", "variance_theory", "rmse", "coverage"]
        cells = [
            [row["quantity"], row["estimator"], row["n"], *(cell(row, name) for name in shown)] for row in self.rows
        ]
        header = ["quantity", "estimator", "n", *(name.rpartition("_")[2] for name in shown)]
        legend = "± is the Monte Carlo error. Theory is to order 1/n, or for a Gaussian exact."
        if self.intervals:
            legend += (
                f" Coverage is of the {100 * self.level:g}% intervals of {self.intervals:,} samples,"
                " which debias leaves alone."
            )
        notes = [legend, *self.notes]
        return Page(
            f"Study of {self.distribution!r}", f"{self.repeats:,} samples of each size", [Grid(header, cells, 2)], notes
        )

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()
