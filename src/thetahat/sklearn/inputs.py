"""From scikit-learn's X, y and sample_weight to the table that `th.fit` takes, with scikit-learn's own checks."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard

import narwhals as nw
import numpy as np
import pandas as pd
import scipy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data

from thetahat.errors import DataError, FitWarning

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from sklearn.utils import Tags

    from thetahat.typing import Data, Floats

Table: TypeAlias = dict[str, np.ndarray | pd.Categorical]  # floats, or labels
TRANSPOSED_CELLS = 2**15  # at a time, so that they stay in the cache


class Training(NamedTuple):
    """The rows that have a weight above 0. They are copies, since a fit refers to its data."""

    table: Table
    y: np.ndarray
    weights: Floats | None


class TableEstimator(BaseEstimator):
    """An estimator of dense or sparse arrays, and of tables that may have columns of labels."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training(self, X: Data, y: np.ndarray | None, sample_weight: ArrayLike | None) -> Training:
        """Return the rows to fit, and learn their columns' names and labels."""
        table = self._table(X, is_new=False)
        count = len(next(iter(table.values())))
        y = np.zeros(count) if y is None else y.copy()
        weights = None if sample_weight is None else _weights(sample_weight, count)
        if len(y) != count:
            check_consistent_length(range(count), y)
        if weights is not None and not weights.all():
            is_kept = weights > 0
            table, y, weights = {name: each[is_kept] for name, each in table.items()}, y[is_kept], weights[is_kept]
        table |= {name: each.remove_unused_categories() for name, each in labelled(table).items()}
        self._levels = {name: each.value_counts() for name, each in labelled(table).items()}
        return Training(table, y, weights)

    def _new_rows(self, X: Data) -> Table:
        """Return rows to predict, with the levels that were fitted. A label that was not among them is NaN."""
        if not hasattr(self, "fit_"):
            check_is_fitted(self, "fit_")
        table = self._table(X, is_new=True)
        if changed := labelled(table).keys() ^ self._levels.keys():
            raise DataError(f"Column {min(changed)!r} must hold what it held in fit: numbers, or labels.")
        return table | {
            name: each.set_categories([*self._levels[name].index]) for name, each in labelled(table).items()
        }

    def _covariates(self, X: Data) -> Table:
        """Return `_new_rows` for a regression, where the commonest label stands in for a new one.

        A random effect needs no stand-in: a row without its label is in a new level.
        """
        table = self._new_rows(X)
        covariates = self.fit_.problem.covariates
        groupings = covariates.predictors.grouping_names if covariates else []
        for name, labels in labelled(table).items():
            if name not in groupings and labels.isna().any():
                commonest = self._levels[name].idxmax()
                message = f"Column {name!r} has labels that were not fitted. They are taken as {commonest!r}."
                warnings.warn(message, FitWarning, stacklevel=3)
                table[name] = labels.fillna(commonest)
        return table

    def _table(self, X: Data, is_new: bool) -> Table:
        least_rows = 1 if is_new else 2
        if is_plain(X, 2) and len(X) >= least_rows and self._takes_unnamed(X.shape[1], is_new):
            self.n_features_in_ = X.shape[1]
            return dict(zip(self._names, _columns_of(X), strict=True))
        frame = _frame_with_labels(X)
        if frame is None:
            X = validate_data(
                self, X, reset=not is_new, accept_sparse="csc", dtype=float, ensure_min_samples=least_rows
            )
            return dict(zip(self._names, _columns_of(X), strict=True))
        validate_data(self, X, reset=not is_new, skip_check_array=True)
        return {name: _column(name, each) for name, each in zip(self._names, frame.iter_columns(), strict=True)}

    def _takes_unnamed(self, width: int, is_new: bool) -> bool:
        """Return whether scikit-learn would have nothing to say of so many columns without names, nor to forget."""
        return not hasattr(self, "feature_names_in_") and (not is_new or width == self.n_features_in_)

    @property
    def _names(self) -> list[str]:
        return [*getattr(self, "feature_names_in_", (f"x{at}" for at in range(self.n_features_in_)))]


def is_plain(values: object, ndim: int) -> TypeGuard[np.ndarray]:
    """Return whether this is an array of finite floats, which scikit-learn's slow checks would leave as it is."""
    if type(values) is not np.ndarray or values.dtype != np.float64 or values.ndim != ndim or not values.size:
        return False
    return bool(np.isfinite(values).all())


def labelled(table: Table) -> dict[str, pd.Categorical]:
    """Return the columns of labels."""
    return {name: each for name, each in table.items() if isinstance(each, pd.Categorical)}


def varying(table: Table) -> Table:
    """Return the columns that are not constant."""
    return {name: each for name, each in table.items() if (each != each[0]).any()}


def require_target(estimator: BaseEstimator, y: ArrayLike | None) -> None:
    """Refuse a missing y in the words that scikit-learn's tools look for."""
    if y is None:
        raise DataError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")


def _frame_with_labels(X: Data) -> nw.DataFrame | None:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) and any(map(_is_of_labels, frame.schema.values())) else None


def _is_of_labels(dtype: nw.dtypes.DType) -> bool:
    return dtype in (nw.String, nw.Categorical, nw.Enum)


def _column(name: str, values: nw.Series) -> np.ndarray | pd.Categorical:
    if not _is_of_labels(values.dtype):
        return check_array(values.to_numpy(), ensure_2d=False, dtype=float, copy=True, input_name=name)
    if values.null_count():
        raise DataError(f"Column {name!r} has missing labels. Fill them first, as SimpleImputer does.")
    native = values.to_native()
    return pd.Categorical(native if isinstance(native, pd.Series) else values.to_numpy()).copy()


def _columns_of(X: Floats | scipy.sparse.csc_array) -> Floats:
    """Return a copy as (columns, rows), in which each column is contiguous."""
    if not isinstance(X, np.ndarray):
        return X.toarray(order="F").T
    if X.flags.f_contiguous:
        return X.T.copy()
    columns, step = np.empty(X.shape[::-1]), max(TRANSPOSED_CELLS // X.shape[1], 64)
    for first in range(0, len(X), step):
        columns[:, first : first + step] = X[first : first + step].T
    return columns


def _weights(sample_weight: ArrayLike, count: int) -> Floats:
    given = np.full(count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=float, copy=True, input_name="sample_weight")
    if weights.shape != (count,):
        raise DataError(f"sample_weight has the shape {weights.shape}, and X has {count} rows.")
    if weights.min() < 0 or not weights.any():
        raise DataError("No sample weight may be negative, and they may not all be zero.")
    return weights
