"""Families whose parameters are vectors and matrices. They are fitted in matrix form, not from a traced formula."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import scipy

from thetahat.errors import DataError, unknown
from thetahat.families.distribution import Distribution, draws, floats, public_call
from thetahat.families.domains import ABOVE_ZERO, REAL_LINE, Domain, Range
from thetahat.families.family import Family, bind, built_in
from thetahat.families.labelled import are_names, arranged, entries_of, labels_of
from thetahat.families.sharing import SharedParameters
from thetahat.families.traits import Response
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr, symbol
from thetahat.kernels.kernel import kernel_of

Made = TypeVar("Made", covariant=True, bound="Distribution | Multivariate")


class VectorFamily(Family, Generic[Made]):
    """A family whose parameters are vectors and matrices."""

    def __init__(self, name: str, params: dict[str, Domain], support: Range, make: Callable[..., Made], **facts: Any):
        self._make = make
        super().__init__(name, params, support, _no_formula, **{"response": Response.VECTOR, **facts})

    def make(self, params: Mapping[str, Any], labels: Any = None) -> Made:  # type: ignore[override]
        return self._make(params, labels)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return built_in, (self.name,)

    def __call__(self, *args: Any, **kwargs: Any) -> Made:  # type: ignore[override]
        given = bind(self.name, list(self.params), args, kwargs)
        labels = next(filter(None, map(labels_of, given.values())), None)
        values = {name: self.checked(name, value) for name, value in given.items()}
        values = {name: self.arranged(name, value, labels_of(given[name]), labels) for name, value in values.items()}
        if len({np.shape(value)[-1] for name, value in values.items() if self.params[name] != "positive"}) > 1:
            raise DataError(f"The parameters of {self.name} differ in their number of dimensions")
        return self.make(values, labels)

    def checked(self, name: str, value: Any) -> Any:
        kind, value = self.params[name], entries_of(value)
        requirement, holds = _KINDS[kind]
        if not holds(value):
            raise DataError(f"{name} of {self.name} must be {requirement}")
        return value if value.ndim else float(value)

    def arranged(self, name: str, value: Any, labels: Any, wanted: Any) -> Any:
        """A parameter's entries in the order of the `wanted` labels."""
        axes = {"positive": 0, "covariance": 2}.get(self.params[name], 1)
        return arranged(value, labels, wanted, name, axes) if axes else value

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.params)})"


def _no_formula(*arguments: Expr) -> Expr:
    raise TypeError("A family of vectors or labels has no traced formula.")


def is_covariance(matrix: np.ndarray) -> bool:
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not np.isfinite(matrix).all():
        return False
    try:
        root = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    sd = np.linalg.norm(root, axis=-1)
    return bool(np.all(abs(matrix - matrix.mT) <= 1e-10 * sd[..., None] * sd[..., None, :]))


_KINDS: dict[str, tuple[str, Callable[[np.ndarray], Any]]] = {
    "positive": (str(ABOVE_ZERO), lambda v: ABOVE_ZERO.contains(v).all()),
    "vector": ("a vector of finite numbers", lambda v: v.ndim and REAL_LINE.contains(v).all()),
    "positive vector": ("a vector of positive numbers", lambda v: v.ndim and ABOVE_ZERO.contains(v).all()),
    "shares": ("probabilities that sum to 1", lambda v: v.ndim and (v >= 0).all() and np.allclose(v.sum(axis=-1), 1)),
    "covariance": ("a symmetric, positive definite matrix", is_covariance),
}


class Multivariate:
    """A distribution of rows. They may be arrays, or tables with the columns that it was fitted to."""

    shape: tuple[int, ...]
    groups: Mapping[Hashable, np.ndarray] = {}  # the keys, if there is one distribution for each group
    shared: SharedParameters | None = None  # in a predictive whose entries depend on the same uncertain parameters

    def __init__(self, name: str, params: dict[str, Any], columns: Sequence[Hashable] | None, width: int) -> None:
        self.name, self.params, self.columns, self.width = name, params, columns, width

    @property
    def family(self) -> Any:
        return built_in(self.name)

    def as_rows(self, x: Any) -> np.ndarray:
        names = getattr(x, "column_names", getattr(x, "columns", None))
        if (names := labels_of(x) if names is None else list(names)) is not None:
            has_ours = self.columns is not None and {*self.columns} <= {*names}
            is_row = getattr(x, "ndim", 2) == 1
            is_text = isinstance((self.columns or [0])[0], str) and not is_row
            by_name = has_ours or (are_names(self.columns) and (is_text or are_names(names)))
            for name in (wanted := self.columns or () if by_name else names):
                if name not in names:
                    raise unknown("column", name, names)
            self._require_same_groups(x, names)
            x = np.stack([floats(x[name]) for name in wanted], axis=-1)
        x = floats(x)
        if x.shape[-1:] != (self.width,):
            raise DataError(f"The rows have the shape {x.shape}; each must have {self.width} values")
        return x

    def _require_same_groups(self, x: Any, names: list[Any]) -> None:
        for name, keys in self.groups.items():
            if name in names and [*map(str, np.ravel(x[name]).tolist())] != [*map(str, keys.tolist())]:
                raise DataError(
                    f"These distributions go by group, and the rows' {name!r} does not list the groups in their order. "
                    "For each row's own, pass the rows to predict or distribution too."
                )

    _rows = as_rows
    _width = property(lambda self: self.width)

    def logpdf(self, x: Any) -> Any:
        raise NotImplementedError

    @public_call
    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def _no_order(self, *args: Any, **kwargs: Any) -> Any:
        raise DataError(f"Rows have no order, so {self.name} has no quantiles or one-sided tails. Use `pvalue`.")

    quantile = sf = given = _no_order

    def cdf(self, x: Any) -> Any:
        """The probability that every value is at or below x's, by SciPy's numerical integration."""
        frozen = self.to_scipy()
        return frozen.cdf(self.as_rows(x)) if hasattr(frozen, "cdf") else self._no_order()

    def to_scipy(self) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = (f"{name}={np.array2string(floats(v), precision=6, threshold=16)}" for name, v in self.params.items())
        return f"{self.name}({', '.join(shown)})".replace("\n", "")


def radial(distance: Expr, df: Expr, width: Any) -> Expr:
    """The log density of a standard multivariate t, at a squared distance from its centre."""
    return m.log_rising(df / 2, width / 2) - width * m.LOG_SQRT_2PI - (df + width) / 2 * m.log1p(distance / df)


def restricted(scatter: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The matrix of the seen cells, with the identity in the others' rows and columns."""
    return np.where(seen[..., None] & seen[..., None, :], scatter, np.eye(scatter.shape[-1]))


class Elliptical(Multivariate):
    """The multivariate t, and with an infinite `df` the normal. A row's missing cells are left out of its density."""

    is_from_sample = False  # whether it is the predictive of a sample alone, under Jeffreys' prior

    def __init__(self, name: str, params: dict[str, Any], columns: Any, loc: Any, scatter: Any, df: Any = np.inf):
        super().__init__(name, params, columns, loc.shape[-1])
        self.loc, self.scatter, self.df = loc, scatter, floats(df)
        self.shape = np.broadcast_shapes(loc.shape[:-1], scatter.shape[:-2], self.df.shape)

    def root(self, seen: np.ndarray) -> np.ndarray:
        usable = np.isfinite(self.scatter).all(axis=(-1, -2))  # groups without an estimate give NaN
        root = np.linalg.cholesky(restricted(self.scatter, seen & usable[..., None]))
        return np.where(usable[..., None, None], root, np.nan)

    _root = root
    _loc = property(lambda self: self.loc)
    _scatter = property(lambda self: self.scatter)
    _df = property(lambda self: self.df)

    def mahalanobis(self, x: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The squared Mahalanobis distance, the number of cells that it is over, and log |scatter|^½ for those."""
        x = self.as_rows(x)
        seen = ~np.isnan(x)
        deviation = np.where(seen, x - self.loc, 0)
        if self.shape or seen.all():
            root = self.root(np.ones(self.width, bool) if seen.all() else seen)
            white = np.einsum("...ij,...j->...i", np.linalg.inv(root), deviation, optimize=not self.shape)
            log_size = np.log(root.diagonal(axis1=-1, axis2=-2)).sum(axis=-1)
        else:
            patterns, which = np.unique(seen.reshape(-1, self.width), axis=0, return_inverse=True)
            root, which = self.root(patterns), which.reshape(seen.shape[:-1])
            log_size, white = np.log(root.diagonal(axis1=-1, axis2=-2)).sum(axis=-1)[which], np.empty(seen.shape)
            for pattern, inverse in enumerate(np.linalg.inv(root)):
                white[which == pattern] = deviation[which == pattern] @ inverse.T
        distance = np.where(np.isinf(x).any(axis=-1), np.inf, np.einsum("...i,...i->...", white, white))
        return distance, seen.sum(axis=-1), log_size

    @public_call
    def logpdf(self, x: Any) -> Any:
        distance, width, log_size = self.mahalanobis(x)
        density = kernel_of((radial(*map(symbol, "dvp")),), tuple("dvp"), ())
        return density(distance, np.minimum(self.df, 1e100), floats(width))[0] - log_size

    @public_call
    def pvalue(self, x: Any) -> Any:
        """The probability of a row further from the centre, by Mahalanobis distance."""
        distance, width, _ = self.mahalanobis(x)
        df = self.df
        if self.is_from_sample:  # Hotelling's test of the seen columns, which spend fewer degrees of freedom than all
            df = self.df + (self.width - width)
            distance = distance * df / self.df
        normal, t = scipy.special.chdtrc(width, distance), scipy.special.fdtrc(width, df, distance / width)
        return np.where(width == 0, np.nan, np.where(np.isinf(self.df), normal, t))

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Any = None) -> Any:
        rng = np.random.default_rng(seed)
        if self.shared and not self.shared.is_direct:
            return self.shared.sample(draws(size, ()), self.shape, rng)
        size, df = draws(size, self.shape), np.fmin(self.df, 1e100)
        white = rng.standard_normal((*size, self.width)) / np.sqrt(rng.chisquare(df, size) / df)[..., None]
        root = self.root(np.ones(self.width, bool))
        return self.loc + np.einsum("...ij,...j->...i", root, white, optimize=not self.shape)

    def mean(self) -> np.ndarray:
        return np.where(self.df[..., None] > 1, self.loc, np.nan)

    @public_call
    def variance(self) -> np.ndarray:
        """The covariance matrix."""
        factor = np.where(self.df > 2, 1 / (1 - 2 / self.df), np.where(self.df > 1, np.inf, np.nan))
        return factor[..., None, None] * self.scatter

    def to_scipy(self) -> Any:
        if self.shape:
            raise DataError("SciPy, which also gives the cdf, takes one such distribution at a time. Take fits[key].")
        if np.isinf(self.df).all():
            return scipy.stats.multivariate_normal(self.loc, self.scatter)
        return scipy.stats.multivariate_t(self.loc, self.scatter, float(self.df))


AnyDistribution: TypeAlias = Distribution | Multivariate
