"""`Regressor`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array, column_or_1d

from thetahat.sklearn.fitting import regression
from thetahat.sklearn.inputs import TableEstimator, is_plain, require_target

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.families.family import Family
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.models.specification import Prior, Texts
    from thetahat.typing import Data, Floats


class Regressor(RegressorMixin, TableEstimator):
    """A regression of any family, which predicts a mean or a whole distribution.

    Args:
        family, link: As for `th.fit`.
        formula: A formula's right side, or a dict of them by parameter. The default is every column that varies. An
            array's columns are named x0, x1 and so on.
        prior: As for `th.fit`. The default is none, or "ridge" if the likelihood has no maximum.

    Attributes:
        fit_: The `Fit`.

    Example:
        >>> from thetahat.sklearn import Regressor
        >>> model = Regressor("poisson").fit([[0], [0], [1], [1]], [1, 3, 5, 7])
        >>> model.predict([[1]]).round(3).tolist()
        [6.0]
    """

    def __init__(
        self,
        family: str | Family = "normal",
        *,
        formula: Texts | None = None,
        link: Texts | None = None,
        prior: Prior | None = None,
    ) -> None:
        self.family = family
        self.formula = formula
        self.link = link
        self.prior = prior

    def fit(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the rows. A weight of 2 means that the row occurred twice."""
        require_target(self, y)
        if not is_plain(y, 1):
            y = column_or_1d(check_array(y, ensure_2d=False, dtype=float, input_name="y"), warn=True)
        rows = self._training(X, np.asarray(y), sample_weight)
        self.fit_ = regression(rows, self.family, self.formula, self.link, self.prior)
        return self

    def predict(self, X: Data) -> Floats:
        """Return each row's mean, at the estimates."""
        rows = self._covariates(X)
        return np.asarray(self.fit_.distribution(rows).mean())

    def predict_distribution(self, X: Data) -> AnyDistribution:
        """Return the distribution of each row's y, which allows for the uncertainty of the estimates."""
        rows = self._covariates(X)
        return self.fit_.predict(rows)
