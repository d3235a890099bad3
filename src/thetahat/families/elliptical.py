"""The multivariate normal and t distributions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families.calls import floats, public_call, sample_shape
from thetahat.families.multivariate import Multivariate
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr, symbol
from thetahat.kernels.kernel import kernel_of

if TYPE_CHECKING:
    from thetahat.typing import Bools, Data, Floats, Ints, Label, Numbers, Seed

NORMAL_DF = 1e100  # stands for an infinite df, in formulas that would give NaN


def radial(distance: Expr, df: Expr, width: Expr | float) -> Expr:
    """Return the log density of a standard multivariate t, at a squared distance from its centre."""
    return m.log_rising(df / 2, width / 2) - width * m.LOG_SQRT_2PI - (df + width) / 2 * m.log1p(distance / df)


def restricted(scatter: Floats, seen: Bools) -> Floats:
    """Return the matrix of the seen cells, with the identity in the others' rows and columns."""
    return np.where(seen[..., None] & seen[..., None, :], scatter, np.eye(scatter.shape[-1]))


class Mahalanobis(NamedTuple):
    """How far rows lie from the centre, over the cells that each of them has."""

    squared: Floats  # the squared Mahalanobis distance
    cells: Ints  # the number of cells that it is over
    log_size: Floats  # log |scatter|^½ for those cells


class Elliptical(Multivariate):
    """The multivariate t, and with an infinite `df` the normal. A row's missing cells are left out of its density.

    Attributes:
        loc: The centre, as (…, width).
        scatter: The scatter matrix, as (…, width, width). It is the normal's covariance.
        df: The degrees of freedom.
    """

    is_from_sample = False  # whether it is the predictive of a sample alone, under Jeffreys' prior

    def __init__(
        self,
        name: str,
        params: dict[str, Numbers],
        columns: Sequence[Label] | None,
        loc: Numbers,
        scatter: Numbers,
        df: Numbers = np.inf,
    ) -> None:
        self.loc = np.asarray(loc)
        self.scatter = np.asarray(scatter)
        self.df = floats(df)
        self.shape = np.broadcast_shapes(self.loc.shape[:-1], self.scatter.shape[:-2], self.df.shape)
        super().__init__(name, params, columns, self.loc.shape[-1])

    def root(self, seen: Bools | None = None) -> Floats:
        """Return the lower Cholesky factor of the scatter, `restricted` to the `seen` cells if those are given."""
        if seen is None:
            seen = np.ones(self.width, bool)
        is_usable = np.isfinite(self.scatter).all(axis=(-1, -2))  # groups without an estimate give NaN
        root = np.linalg.cholesky(restricted(self.scatter, seen & is_usable[..., None]))
        return np.where(is_usable[..., None, None], root, np.nan)

    def mahalanobis(self, x: Data) -> Mahalanobis:
        """Return the distance of each row from the centre."""
        rows = self.as_rows(x)
        seen = ~np.isnan(rows)
        deviation = np.where(seen, rows - self.loc, 0)
        if self.shape or seen.all():
            root = self.root(None if seen.all() else seen)
            whitened = np.einsum("...ij,...j->...i", np.linalg.inv(root), deviation, optimize=not self.shape)
            log_size = _log_determinant(root)
        else:
            whitened, log_size = self._whitened_by_pattern(deviation, seen)
        squared = np.where(np.isinf(rows).any(axis=-1), np.inf, np.einsum("...i,...i->...", whitened, whitened))
        return Mahalanobis(squared, np.sum(seen, axis=-1), log_size)

    def _whitened_by_pattern(self, deviation: Floats, seen: Bools) -> tuple[Floats, Floats]:
        """Return whitened rows and their `log_size`, with one factorisation for each pattern of missing cells."""
        patterns, pattern_of_row = np.unique(seen.reshape(-1, self.width), axis=0, return_inverse=True)
        pattern_of_row = pattern_of_row.reshape(seen.shape[:-1])
        roots = self.root(patterns)
        whitened = np.empty(seen.shape)
        for pattern, inverse in enumerate(np.linalg.inv(roots)):
            has_pattern = pattern_of_row == pattern
            whitened[has_pattern] = deviation[has_pattern] @ inverse.T
        return whitened, _log_determinant(roots)[pattern_of_row]

    @public_call
    def logpdf(self, x: Data) -> Numbers:
        squared, cells, log_size = self.mahalanobis(x)
        names = ("d", "v", "p")  # the distance, the df and the width
        density = kernel_of((radial(*map(symbol, names)),), names, ())
        return density(squared, np.minimum(self.df, NORMAL_DF), floats(cells))[0] - log_size

    @public_call
    def pvalue(self, x: Data) -> Numbers:
        """Return the probability of a row further from the centre, by Mahalanobis distance."""
        squared, cells, _ = self.mahalanobis(x)
        df = self.df
        if self.is_from_sample:  # Hotelling's test of the seen columns, which spend fewer degrees of freedom than all
            df = self.df + (self.width - cells)
            squared = squared * df / self.df
        if_normal = scipy.special.chdtrc(cells, squared)
        if_student = scipy.special.fdtrc(cells, df, squared / cells)
        return np.where(cells == 0, np.nan, np.where(np.isinf(self.df), if_normal, if_student))

    @public_call
    def sample(self, size: int | tuple[int, ...] = (), seed: Seed = None) -> Floats:
        rng = np.random.default_rng(seed)
        if self.shared and not self.shared.is_direct:
            return self.shared.sample(sample_shape(size, ()), self.shape, rng)
        shape = sample_shape(size, self.shape)
        df = np.fmin(self.df, NORMAL_DF)
        standard = rng.standard_normal((*shape, self.width)) / np.sqrt(rng.chisquare(df, shape) / df)[..., None]
        return self.loc + np.einsum("...ij,...j->...i", self.root(), standard, optimize=not self.shape)

    def mean(self) -> Floats:
        return np.where(self.df[..., None] > 1, self.loc, np.nan)

    @public_call
    def variance(self) -> Floats:
        factor = np.select([self.df > 2, self.df > 1], [1 / (1 - 2 / self.df), np.inf], np.nan)
        return factor[..., None, None] * self.scatter

    def to_scipy(self) -> Any:
        if self.shape:
            raise DataError("SciPy, which also gives the cdf, takes one such distribution at a time. Take fits[key].")
        if np.isinf(self.df).all():
            return scipy.stats.multivariate_normal(self.loc, self.scatter)
        return scipy.stats.multivariate_t(self.loc, self.scatter, float(self.df))


def _log_determinant(root: Floats) -> Floats:
    """Return the log determinant of each triangular matrix."""
    return np.log(root.diagonal(axis1=-1, axis2=-2)).sum(axis=-1)
