"""The multivariate normal and t distributions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.families.calls import floats, public_call, sample_shape
from thetahat.families.multivariate import Multivariate
from thetahat.families.parametric import Parametric
from thetahat.families.registry import named
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr, symbol
from thetahat.kernels.kernel import kernel_of

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution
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
        stretch: A factor of each entry's scatter, which is kept apart so that many entries can share one matrix.
    """

    is_from_sample = False  # whether it is the predictive of a sample alone, under Jeffreys' prior
    shared_df: Floats | None = None  # that of rows drawn through `shared`, where it is not `df`

    def __init__(
        self,
        name: str,
        params: dict[str, Numbers],
        columns: Sequence[Label] | None,
        loc: Numbers,
        scatter: Numbers,
        df: Numbers = np.inf,
        stretch: Numbers = 1.0,
    ) -> None:
        self.loc = np.asarray(loc)
        self._matrix = np.asarray(scatter)
        self.df, self.stretch = floats(df), floats(stretch)
        self.shape = np.broadcast_shapes(
            self.loc.shape[:-1], self._matrix.shape[:-2], self.df.shape, self.stretch.shape
        )
        super().__init__(name, params, columns, self.loc.shape[-1])

    @property
    def scatter(self) -> Floats:
        """The scatter matrix of each entry, or one for all."""
        return _stretched(self._matrix, self.stretch)

    def root(self, seen: Bools | None = None) -> Floats:
        """Return the lower Cholesky factor of the scatter, `restricted` to the `seen` cells if those are given."""
        factors = np.where(True if seen is None else seen, np.sqrt(self.stretch)[..., None], 1)
        return self._root(seen) * factors[..., None]

    def _root(self, seen: Bools | None = None) -> Floats:
        """Return `root` before the stretch."""
        return _restricted_root(self._matrix, np.ones(self.width, bool) if seen is None else seen)

    def mahalanobis(self, x: Data) -> Mahalanobis:
        """Return the distance of each row from the centre."""
        rows = self.as_rows(x)
        seen = _seen_cells(rows)
        deviation = np.where(seen, rows - self.loc, 0)
        if seen.ndim > 1 and self._has_one_scatter:  # a filled gap adds nothing to the distance
            deviation, log_size = self._completed(deviation, seen)
            root = self._root()
        else:
            root = self._root(seen)
            log_size = _log_determinant(root)
        whitened = _times(np.linalg.inv(root), deviation)
        squared = np.where(np.isinf(rows).any(axis=-1), np.inf, np.einsum("...i,...i->...", whitened, whitened))
        cells = np.sum(~np.isnan(rows), axis=-1)
        return Mahalanobis(squared / self.stretch, cells, log_size + cells * np.log(self.stretch) / 2)

    @property
    def _has_one_scatter(self) -> bool:
        return self._matrix.ndim == 2 and bool(np.isfinite(self._matrix).all())

    def _completed(self, deviation: Floats, seen: Bools) -> tuple[Floats, Floats]:
        """Return deviations with their gaps filled, and the `log_size` of their seen cells, under one scatter."""
        from thetahat.families.completion import completed

        flat_seen = np.broadcast_to(seen, deviation.shape).reshape(-1, self.width)
        filled, log_size = completed(deviation.reshape(-1, self.width), flat_seen, self._matrix)
        return filled.reshape(deviation.shape), log_size.reshape(deviation.shape[:-1])

    def _regression(self, rows: Floats, kept: Ints | slice) -> tuple[Floats, Floats]:
        """Return the seen cells' whitened deviations (…, s), and their covariances (…, s, kept) with others.

        Only the s columns that some row has take part.
        """
        seen = _seen_cells(rows)
        used = np.flatnonzero(seen.reshape(-1, self.width).any(axis=0))
        seen, of_used = seen[..., used], self._matrix[..., used, :]
        whitening = np.linalg.inv(_restricted_root(of_used[..., used], seen))
        whitened = _times(whitening, np.where(seen, rows[..., used] - self.loc[..., used], 0))
        return whitened, whitening @ (of_used[..., kept] * seen[..., None])

    def filled(self, rows: Floats) -> Floats:
        seen = ~np.isnan(rows)
        if self._has_one_scatter:
            deviation, _ = self._completed(np.where(seen, rows - self.loc, 0), seen)
        else:
            whitened, covariances = self._regression(rows, slice(None))
            deviation = _times(covariances.mT, whitened)
        return np.where(seen, rows, self.loc + deviation)

    def conditional(self, rows: Floats, kept: Ints) -> Elliptical:
        """Return a normal's normal, or a t's t, whose scatter grows with the given cells' distance (Ding, 2016).

        The predictive of a sample alone gives the exact prediction of a regression on the given columns. Its degrees
        of freedom are the sample's, less one for each column that is given or kept.
        """
        whitened, covariances = self._regression(rows, kept)
        loc = self.loc[..., kept] + _times(covariances.mT, whitened)
        scatter = self._matrix[..., kept[:, None], kept] - covariances.mT @ covariances
        columns = [self.names[place] for place in kept]
        if not self.df.ndim and np.isinf(self.df):
            cov = _stretched(scatter, self.stretch)
            return Elliptical("multivariate_normal", {"mean": loc, "cov": cov}, columns, loc, cov)

        cells = np.sum(_seen_cells(rows), axis=-1)
        df = self.df + (self.width - cells - len(kept) if self.is_from_sample else cells)
        stretch = np.where(np.isinf(df), self.stretch, (self.df * self.stretch + np.vecdot(whitened, whitened)) / df)
        student = StretchedStudent(columns, loc, scatter, df, stretch)
        if self.is_from_sample:
            student.is_from_sample = True
            student.shared_df = (self.df if self.shared_df is None else self.shared_df) + cells
        return student

    def centre_and_spread(self) -> tuple[Floats, Floats]:
        return self.loc, self._matrix

    def univariate(self) -> Distribution:
        loc, scale = self.loc[..., 0][()], np.sqrt(self._matrix[..., 0, 0] * self.stretch)
        if np.isinf(self.df).all():
            return Parametric(named("normal"), {"mean": loc, "sd": scale})
        return Parametric(named("student_t"), {"df": np.minimum(self.df, NORMAL_DF), "loc": loc, "scale": scale})

    @public_call
    def logpdf(self, x: Data) -> Numbers:
        squared, cells, log_size = self.mahalanobis(x)
        if np.isinf(self.df).all():
            return -squared / 2 - cells * m.LOG_SQRT_2PI - log_size + np.zeros(self.df.shape)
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
        self.require_whole_rows()
        rng = np.random.default_rng(seed)
        if self.shared and not self.shared.is_direct:
            return self._with_own_df(self.shared.sample(sample_shape(size, ()), self.shape, rng))
        shape = sample_shape(size, self.shape)
        df = np.fmin(self.df, NORMAL_DF)
        standard = rng.standard_normal((*shape, self.width)) / np.sqrt(rng.chisquare(df, shape) / df)[..., None]
        return self.loc + _times(self._root(), standard) * np.sqrt(self.stretch)[..., None]

    def _with_own_df(self, rows: Floats) -> Floats:
        """Move rows of a t with `shared_df` along their rays from the centre, to the same quantile of ours."""
        if self.shared_df is None:
            return rows
        ratio = self.mahalanobis(rows).squared / self.df
        tail = scipy.special.betainc(self.shared_df / 2, self.width / 2, 1 / (1 + ratio))
        wanted = 1 / scipy.special.betaincinv(self.df / 2, self.width / 2, tail) - 1
        return self.loc + (rows - self.loc) * np.sqrt(wanted / ratio)[..., None]

    def mean(self) -> Floats:
        self.require_whole_rows()
        return np.where(self.df[..., None] > 1, self.loc, np.nan)

    @public_call
    def variance(self) -> Floats:
        factor = np.select([self.df > 2, self.df > 1], [1 / (1 - 2 / self.df), np.inf], np.nan)
        return factor[..., None, None] * np.broadcast_to(self.scatter, (*self.shape, self.width, self.width))

    def to_scipy(self) -> Any:
        if self.shape:
            raise DataError("SciPy, which also gives the cdf, takes one such distribution at a time. Take fits[key].")
        if np.isinf(self.df).all():
            return scipy.stats.multivariate_normal(self.loc, self.scatter)
        return scipy.stats.multivariate_t(self.loc, self.scatter, float(self.df))


class StretchedStudent(Elliptical):
    """A multivariate t whose entries have multiples of one matrix. Only `params` and `scatter` write them all out."""

    def __init__(
        self, columns: Sequence[Label] | None, loc: Floats, matrix: Floats, df: Numbers, stretch: Numbers
    ) -> None:
        super().__init__("multivariate_t", {}, columns, loc, matrix, df, stretch)
        del self.params

    @cached_property
    def params(self) -> dict[str, Numbers]:  # type: ignore[override]
        """The parameters, by name."""
        return {"df": self.df[()], "loc": self.loc, "scatter": self.scatter}


def _restricted_root(matrices: Floats, seen: Bools) -> Floats:
    """Return the lower Cholesky factors of the `restricted` matrices. Groups without an estimate give NaN."""
    is_usable = np.asarray(np.isfinite(matrices).all(axis=(-1, -2)))
    root = np.linalg.cholesky(restricted(matrices, seen & is_usable[..., None]))
    return np.where(is_usable[..., None, None], root, np.nan)


def _stretched(matrices: Floats, factors: Floats) -> Floats:
    return matrices if not factors.ndim and factors == 1 else matrices * factors[..., None, None]


def _seen_cells(rows: Floats) -> Bools:
    """Return which cells are not NaN, as (…, width), or as (width,) if all the rows have the same."""
    seen = ~np.isnan(rows)
    flat = seen.reshape(-1, rows.shape[-1])
    return flat[0] if len(flat) and (flat == flat[0]).all() else seen


def _times(matrices: np.ndarray, vectors: Floats) -> Floats:
    """Return each matrix times its vector. One matrix for all the vectors is a single product."""
    return vectors @ matrices.T if matrices.ndim == 2 else np.einsum("...ij,...j->...i", matrices, vectors)


def _log_determinant(root: Floats) -> Floats:
    """Return the log determinant of each triangular matrix."""
    return np.log(root.diagonal(axis1=-1, axis2=-2)).sum(axis=-1)
