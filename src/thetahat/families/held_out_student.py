"""The predictive of a structured fit: a multivariate t, with the p-values of `structures.held_out`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families.calls import public_call
from thetahat.families.elliptical import Elliptical
from thetahat.families.structures.held_out import SPARE_ROWS, HeldOut

if TYPE_CHECKING:
    from thetahat.typing import Data, Floats, Ints, Label, Numbers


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
        """Return a t's own conditional. A marginal keeps the held-out laws, which serve any number of cells."""
        student = super().conditional(rows, kept)
        if rows.ndim > 1 or not np.isnan(rows).all():
            return student
        return HeldOutStudent(student.params, student.names, self.samples, self.places, self.tail_df)

    @public_call
    def pvalue(self, x: Data) -> Numbers:
        """Return the probability of a new row further from the centre, by Mahalanobis distance."""
        unknown = np.full((2, self.width), np.nan)
        laws = np.array([unknown if each is None else np.array(each.law)[:, : self.width] for each in self.samples])
        if not self.shape and np.isnan(laws).all():
            raise DataError(f"P-values under a structure need {SPARE_ROWS + 1} rows, and one more for each factor.")
        squared, cells, _ = self.mahalanobis(x)
        scale, df = laws[self.places, 0, cells - 1], laws[self.places, 1, cells - 1]
        tail = scipy.special.fdtrc(cells, 1 / (1 / df + 1 / self.tail_df), squared / (cells * scale))
        return np.where(cells == 0, np.nan, tail)
