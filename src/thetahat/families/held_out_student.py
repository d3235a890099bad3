"""The predictive of a structured fit: a multivariate t, with the p-values of `structures.held_out`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families.calls import public_call
from thetahat.families.elliptical import Elliptical, StretchedStudent
from thetahat.families.structures.held_out import SPARE_ROWS, HeldOut

if TYPE_CHECKING:
    from thetahat.typing import Data, Floats, Ints, Label, Numbers

SMOOTHED_SHARE = 0.25  # of the columns, over which the distance that a cell adds is averaged


class HeldOutStudent(Elliptical):
    """A multivariate t whose `pvalue` comes from held-out rows.

    Args:
        params: Its df, loc and scatter.
        columns: The names of the columns.
        samples: The samples that its entries were fitted to, or None for one without an estimate.
        places: The position in `samples` of each entry's.
        tail_df: The degrees of freedom of the rows themselves, for each entry: infinite if they are Gaussian.
    """

    def __init__(
        self,
        params: dict[str, Numbers],
        columns: Sequence[Label],
        samples: Sequence[HeldOut | None],
        places: Ints,
        tail_df: Numbers,
    ) -> None:
        super().__init__("multivariate_t", params, columns, params["loc"], params["scatter"], params["df"])
        self.samples, self.places, self.tail_df = samples, places, tail_df

    def conditional(self, rows: Floats, kept: Ints) -> Elliptical:
        """Return a t that is as wide as held-out rows call for. A marginal keeps their laws for its p-values."""
        student = super().conditional(rows, kept)
        if not np.isnan(rows).all():
            return self._widened(student, rows)
        return HeldOutStudent(student.params, student.names, self.samples, self.places, self.tail_df)

    def _widened(self, student: Elliptical, rows: Floats) -> Elliptical:
        """Return a t's own conditional with the variance of held-out rows, which includes the error of its slopes.

        Cells that follow c others add to a held-out row's distance what they would have as a distance, given those.
        """
        scale, df = self._laws
        total = np.pad(np.arange(1, scale.shape[1] + 1) * scale * df / (df - 2), [(0, 0), (1, 0)])  # by number of cells
        squared, given, _ = self.mahalanobis(rows)
        window = max(student.width, int(np.ceil(SMOOTHED_SHARE * scale.shape[1])))
        last = np.minimum(given + (student.width + window) // 2, scale.shape[1]).clip(min=window)
        variance = (total[self.places, last] - total[self.places, last - window]) / window

        relative = np.where(given > 0, squared / total[self.places, given], 0)  # about 1 in an ordinary row
        leverage = (self.df + given * relative) / (self.df + given)
        own_df = np.minimum(df[self.places, student.width - 1], df[self.places, last - 1])
        stretch = self.stretch * leverage * variance * (own_df - 2) / own_df
        new_df = 1 / (1 / own_df + 1 / (self.tail_df + given))
        is_known = np.isfinite(variance)  # with too few rows for folds, the t's own conditional has to do
        new_df, stretch = np.where(is_known, new_df, student.df), np.where(is_known, stretch, student.stretch)
        return StretchedStudent(student.names, *student.centre_and_spread(), new_df, stretch)

    @property
    def _laws(self) -> Floats:
        """The scales and degrees of freedom of the samples' laws, as (2, samples, cells)."""
        laws = [None if each is None else np.array(each.law) for each in self.samples]
        unknown = np.full_like(next((law for law in laws if law is not None), np.empty((2, self.width))), np.nan)
        return np.stack([unknown if law is None else law for law in laws], axis=1)

    @public_call
    def pvalue(self, x: Data) -> Numbers:
        """Return the probability of a new row further from the centre, by Mahalanobis distance."""
        laws = self._laws
        if not self.shape and np.isnan(laws).all():
            raise DataError(f"P-values under a structure need {SPARE_ROWS + 1} rows, and one more for each factor.")
        squared, cells, _ = self.mahalanobis(x)
        scale, df = laws[:, self.places, cells - 1]
        tail = scipy.special.fdtrc(cells, 1 / (1 / df + 1 / self.tail_df), squared / (cells * scale))
        return np.where(cells == 0, np.nan, tail)
