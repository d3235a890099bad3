"""`Density`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from thetahat.errors import DataError
from thetahat.sklearn.densities import Densities
from thetahat.sklearn.inputs import TableEstimator

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.families.family import Family
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.typing import Data, Floats


class Density(DensityMixin, TableEstimator):
    """The distribution of whole rows. A column of labels is taken as independent of the others.

    Args:
        family: As for `th.fit`. It may be a mixture, or for a single column a family of one number.
        structure: As for `th.fit`. The default is "full", or for a Gaussian "shrunk" if that has no maximum.

    Attributes:
        fit_: The `Fit` of the numeric columns that vary.

    Example:
        >>> from thetahat.sklearn import Density
        >>> Density().fit([[1.0], [3.0]]).score_samples([[2.0]]).round(3).tolist()
        [-0.919]
    """

    def __init__(self, family: str | Family = "multivariate_normal", *, structure: str | None = None) -> None:
        self.family = family
        self.structure = structure

    def fit(self, X: Data, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the rows. A weight of 2 means that the row occurred twice, and y is not used."""
        rows = self._training(X, None, sample_weight)
        self._densities = Densities.of(rows, None, self.family, self.structure)
        self._first_row = {name: column[0] for name, column in rows.table.items()}
        self.fit_ = self._densities.fit
        return self

    def score_samples(self, X: Data) -> Floats:
        """Return each row's log density, at the estimates."""
        rows = self._new_rows(X)
        return self._densities.logpdf(rows, 1)[:, 0]

    def score(self, X: Data, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the rows' mean log density."""
        return float(
            np.average(self.score_samples(X), weights=None if sample_weight is None else np.array(sample_weight))
        )

    def predict_distribution(self) -> AnyDistribution:
        """Return the distribution of a new row's varying numbers, which allows for the uncertainty of the estimates."""
        check_is_fitted(self, "fit_")
        if self.fit_ is None:
            raise DataError("There is no distribution of numbers: no numeric column varies.")
        return self.fit_.predict()

    def sample(
        self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None
    ) -> Floats | pd.DataFrame:
        """Return new rows, drawn at the estimates: an array, or a data frame if there are columns of labels."""
        check_is_fitted(self, "fit_")
        rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
        rows = pd.DataFrame(self._first_row, index=range(n_samples))  # which is right for the constant columns
        if self.fit_ is not None:
            rows[self._densities.numeric] = np.reshape(self.fit_.distribution().sample(n_samples, rng), (n_samples, -1))
        for name, counts in self._levels.items():
            shares = np.exp(self._densities.log_shares[name][0, :-1])
            rows[name] = rng.choice(np.asarray(counts.index), n_samples, p=shares / shares.sum())
        return rows if self._levels else rows.to_numpy()
