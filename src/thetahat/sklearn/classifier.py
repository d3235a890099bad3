"""`Classifier`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np
import scipy
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from thetahat.errors import DataError, unknown
from thetahat.families import catalog
from thetahat.sklearn.densities import Densities
from thetahat.sklearn.fitting import regression
from thetahat.sklearn.inputs import TableEstimator, require_target

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.families.multivariate import AnyDistribution
    from thetahat.models.specification import Prior, Texts
    from thetahat.results.fit import Fit, Fits
    from thetahat.typing import Data, Floats

FOREIGN_ARGUMENTS = {"softmax": ("structure",), "gaussian": ("formula", "prior")}  # by model
FEW_CLASSES = 10  # of which scikit-learn never warns that they may be a regression's values


class Classifier(ClassifierMixin, TableEstimator):
    """The probability of each class: by a softmax regression, or by Bayes' rule from a Gaussian for each class.

    Args:
        model: "softmax" or "gaussian".
        formula, prior: Of the softmax, as for `Regressor`.
        structure: Of the Gaussians, as for `Density`. "diagonal" gives naive Bayes.

    Attributes:
        classes_: The classes, sorted.
        fit_: The softmax's `Fit`, or the Gaussians' `Fits`.

    Example:
        >>> from thetahat.sklearn import Classifier
        >>> model = Classifier().fit([[0], [0], [0], [1], [1], [1]], [*"aababb"])
        >>> model.predict_proba([[1]]).round(3).tolist()
        [[0.333, 0.667]]
    """

    fit_: Fit | Fits | None

    def __init__(
        self,
        model: str = "softmax",
        *,
        formula: Texts | None = None,
        prior: Prior | None = None,
        structure: str | None = None,
    ) -> None:
        self.model = model
        self.formula = formula
        self.prior = prior
        self.structure = structure

    def fit(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the rows. A weight of 2 means that the row occurred twice."""
        self._check_arguments()
        require_target(self, y)
        rows = self._training(X, _labels(y), sample_weight)
        self.classes_, codes = np.unique(rows.y, return_inverse=True)
        if len(self.classes_) < 2:
            raise DataError("A classifier needs two classes or more, and y has one class.")

        if self.model == "softmax":
            self._densities = None
            self.fit_ = regression(rows, "categorical", self.formula, None, self.prior)
        else:
            self._densities = Densities.of(rows, codes, "multivariate_normal", self.structure)
            self._log_counts = np.log(np.bincount(codes, rows.weights))
            self.fit_ = self._densities.fit
        return self

    def predict(self, X: Data) -> np.ndarray:
        """Return each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Data) -> Floats:
        """Return the probabilities at the estimates, as (rows, classes)."""
        return self._probabilities(X, allows_for_errors=False)

    def predict_distribution(self, X: Data) -> AnyDistribution:
        """Return the distribution of each row's class, which allows for the uncertainty of the estimates."""
        probabilities = self._probabilities(X, allows_for_errors=True)
        return catalog.named("categorical").make({"p": probabilities}, self.classes_.tolist())

    def _probabilities(self, X: Data, allows_for_errors: bool) -> Floats:
        if getattr(self, "_densities", None) is None:
            rows = self._covariates(X)
            assert self.fit_ is not None
            distribution = self.fit_.predict(rows) if allows_for_errors else self.fit_.distribution(rows)
            return np.asarray(distribution.params["p"])
        assert self._densities is not None
        log_densities = self._densities.logpdf(self._new_rows(X), len(self.classes_), allows_for_errors)
        return scipy.special.softmax(log_densities + self._log_counts, axis=1)

    def _check_arguments(self) -> None:
        if not isinstance(self.model, str) or self.model not in FOREIGN_ARGUMENTS:
            raise unknown("model", self.model, FOREIGN_ARGUMENTS)
        for name in FOREIGN_ARGUMENTS[self.model]:
            if getattr(self, name) is not None:
                raise DataError(f'{name} has no meaning with model="{self.model}".')


def _labels(y: ArrayLike) -> np.ndarray:
    """Return y as one column of classes. A few small integers need none of scikit-learn's slow checks."""
    is_integers = type(y) is np.ndarray and y.dtype.kind in "iu" and y.ndim == 1 and y.size > 0
    if is_integers and int(np.max(y)) - int(np.min(y)) < FEW_CLASSES:
        return np.asarray(y)
    labels = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
    check_classification_targets(labels)
    return np.asarray(labels)
