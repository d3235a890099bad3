"""What a mixture's components are held to, and the M step that honours it (Meng and Rubin, 1993)."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from thetahat.estimators.clusters.expectation import Sums
from thetahat.estimators.clusters.runs import Runs
from thetahat.estimators.direct.student import NORMAL_DF
from thetahat.families.mixtures.clusters.slots import Role
from thetahat.families.structures.base import Structure, Structured, diagonal_matrix
from thetahat.families.structures.kinds import FULL, Factors
from thetahat.typing import Bools, Floats

FIRST_DF = 10.0
NARROWEST = 1e-13  # an sd, as a share of the numbers that it is the spread of
LEAST_DF = 0.1  # below it a t is a spike on one row, whose likelihood has no bound
LEAST_HASTY_NOISE = 1e-3  # as a share of the variance
FEWEST_ROWS = 0.01  # a component with fewer has vanished


@dataclass(frozen=True, eq=False)
class Model:
    """The form of a mixture, apart from its number of components.

    Attributes:
        spreads: (p,): the typical spread of each column, beside which a component can be called singular.
        has_df: Whether the components are t's.
        structure: That of each covariance.
        shared: The parameters that have one value in all the components.
        fixed: Values that are held. Their first axis has one entry for all the components, or else one for each, which
            is NaN where that component's value is free.
        is_hasty: Whether an M step may stop short of the best factor model, as is enough while starts are compared.
    """

    spreads: Floats
    has_df: bool = False
    structure: Structure = FULL
    shared: frozenset[Role] = frozenset()
    fixed: dict[Role, Floats] = field(default_factory=dict)
    is_hasty: bool = False

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.spreads)

    @property
    def first_df(self) -> float:
        """The df that a start has."""
        return FIRST_DF if self.has_df else np.inf

    @property
    def matrix_parameters(self) -> int:
        """The number of parameters in one covariance."""
        return self.structure.degrees_of_freedom(self.width)

    @property
    def needed(self) -> int:
        """How many rows one component can match exactly."""
        if self.structure == FULL:
            return self.width + 1
        return self.structure.factors + 2

    @property
    def parameters_of_a_component(self) -> int:
        """How many parameters one more component brings, apart from its weight."""
        counts: dict[Role, int] = {"means": self.width, "covs": self.matrix_parameters, "df": int(self.has_df)}
        return sum(count for role, count in counts.items() if role not in self.shared)

    @property
    def is_exchangeable(self) -> bool:
        """Whether all the components are held alike, so that the model has a meaning for any number of them."""
        return all(len(values) == 1 for values in self.fixed.values())

    def exchangeable(self) -> Model:
        """Return the model without the fixed values that tell one component from another."""
        return replace(self, fixed={role: values for role, values in self.fixed.items() if len(values) == 1})

    def hasty(self) -> Model:
        """Return the model for the first steps from many starts."""
        return replace(self, is_hasty=True)

    def is_held(self, role: Role, size: int) -> Bools:
        """Return which of `size` components have this parameter fixed."""
        if role not in self.fixed:
            return np.zeros(size, bool)
        values = self.fixed[role]
        return np.broadcast_to(~np.isnan(values.reshape(len(values), -1)[:, 0]), size)

    def can_collapse(self, size: int) -> Bools:
        """Return which components have a covariance that is theirs alone, and free."""
        return ~self.is_held("covs", size) & ("covs" not in self.shared)

    def free_parameters(self, size: int) -> int:
        """Return the number of parameters of a mixture of `size` components."""
        counts: dict[Role, int] = {"means": self.width, "covs": self.matrix_parameters, "df": int(self.has_df)}
        total = max(int(np.count_nonzero(~self.is_held("weights", size))) - 1, 0)
        for role, count in counts.items():
            free = int(np.count_nonzero(~self.is_held(role, size)))
            total += count * (min(free, 1) if role in self.shared else free)
        return total

    # The M step.

    def maximized(self, runs: Runs, sums: Sums, smoothing: float = 0.0) -> Runs:
        """Return the runs after one M step.

        With `smoothing`, each covariance is drawn towards their average as if by that many rows. A start is then less
        apt to cling to the rows that it happened to begin with.
        """
        means, scatters = self.scatters(runs, sums)
        fitted = self.covariances(scatters, sums.n, sums.distinct, smoothing, runs.extras)
        new = Runs.of(self._weights(sums.n), means, fitted.cov, self._df(runs, sums), fitted.extras)

        sds = new.roots.diagonal(axis1=2, axis2=3)
        is_sound = (sds > NARROWEST * (self.spreads + abs(means))).all(axis=2) & (sums.distinct > FEWEST_ROWS)
        is_sound &= (new.df > LEAST_DF) | self.is_held("df", new.size)
        new.is_alive &= runs.is_alive & is_sound.all(axis=1)
        return new

    def scatters(self, runs: Runs, sums: Sums) -> tuple[Floats, Floats]:
        """Return the means after an M step, and each component's weighted sum of squares about its own."""
        mass, first = sums.moments[..., :1, :1], sums.moments[..., 1:, :1]
        shift = first / mass
        centres = runs.means + (runs.roots @ shift)[..., 0]
        scatters = runs.roots @ (sums.moments[..., 1:, 1:] - first * shift.mT) @ runs.roots.mT

        means = self._means(runs, centres, mass)
        if means is not centres:
            offsets = (centres - means)[..., None]
            scatters += mass * offsets * offsets.mT
        return means, scatters

    def held(self, runs: Runs) -> Runs:
        """Return the runs with the fixed values in their places."""
        means, covs, df = (self._holding(role, getattr(runs, role)) for role in ("means", "covs", "df"))
        return Runs.of(self._weights(runs.weights), means, covs, df, runs.extras)

    def covariances(
        self, scatters: Floats, n: Floats, distinct: Floats, smoothing: float, extras: dict[str, Floats]
    ) -> Structured:
        """Return the covariances (runs, k, p, p) that suit these scatters. `extras` are those of the step before."""
        size = n.shape[1]
        if "covs" in self.shared:
            total = n.sum(axis=1, keepdims=True)
            pooled = scatters.sum(axis=1, keepdims=True) / total[..., None, None]
            fitted = self._structured(pooled, total, size, {name: each[:, :1] for name, each in extras.items()})
            extras = {name: np.repeat(each, size, axis=1) for name, each in fitted.extras.items()}
            fitted = Structured(np.repeat(fitted.cov, size, axis=1), fitted.free, extras)
        else:
            mean_squares = scatters / n[..., None, None]
            if smoothing:
                pooled = scatters.sum(axis=1, keepdims=True) / n.sum(axis=1)[:, None, None, None]
                mean_squares += (pooled - mean_squares) * (smoothing / (distinct + smoothing))[..., None, None]
            fitted = self._structured(mean_squares, n, 1, extras)
        fitted.cov = self._holding("covs", fitted.cov)
        return fitted

    def _structured(self, mean_squares: Floats, n: Floats, means: int, extras: dict[str, Floats]) -> Structured:
        dof = n if "means" in self.fixed else n - means
        if not self.structure.is_maximum_likelihood:  # so that it may as well be unbiased, as a single normal's is
            mean_squares = mean_squares * (n / np.maximum(dof, n / 2))[..., None, None]
        if self.is_hasty and isinstance(self.structure, Factors):
            return _towards_factors(mean_squares, self.structure.factors, extras.get("noise"))
        start = Structured(mean_squares, 0, extras) if extras else None
        return self.structure.fit((mean_squares + mean_squares.mT) / 2, dof, start)

    def _weights(self, n: Floats) -> Floats:
        if "weights" not in self.fixed:
            return n / n.sum(axis=1, keepdims=True)
        held = self.fixed["weights"]
        free = np.where(np.isnan(held), n, 0)
        return self._holding("weights", (1 - np.nansum(held)) * free / free.sum(axis=1, keepdims=True))

    def _means(self, runs: Runs, centres: Floats, mass: Floats) -> Floats:
        """Return the means. A shared one weighs each component's centre by its precision."""
        if "means" not in self.shared:
            return self._holding("means", centres)
        whitening = np.linalg.inv(runs.roots)
        precisions = np.nan_to_num(mass) * whitening.mT @ whitening
        total = precisions.sum(axis=1)
        scale = total.diagonal(axis1=1, axis2=2)[..., None] ** -0.5
        pull = (precisions @ (centres - centres[:, :1])[..., None]).sum(axis=1)
        inverse = np.linalg.pinv(np.nan_to_num(scale * total * scale.mT), rcond=1e-15, hermitian=True)
        common = centres[:, 0] + (scale * (inverse @ (scale * pull)))[..., 0]
        return self._holding("means", np.repeat(common[:, None], runs.size, axis=1))

    def _df(self, runs: Runs, sums: Sums) -> Floats:
        """Return the df after one step of Newton's method in their logarithms, which is at most 1 long."""
        if not self.has_df:
            return runs.df
        df, slope, curvature = runs.df, sums.df_slope, sums.df_curvature
        if "df" in self.shared:
            df = np.exp(np.log(df).mean(axis=1, keepdims=True)) + 0 * df
            slope, curvature = slope.sum(axis=1, keepdims=True), curvature.sum(axis=1, keepdims=True)
        step = np.nan_to_num(slope / np.maximum(-curvature, abs(slope)))
        return self._holding("df", np.minimum(df * np.exp(step), NORMAL_DF))

    def _holding(self, role: Role, values: Floats) -> Floats:
        """Return values (runs, k, …) with the fixed ones in their places."""
        held = self.fixed.get(role)
        return values if held is None else np.where(np.isnan(held), values, held)


def _towards_factors(mean_squares: Floats, rank: int, noise: Floats | None) -> Structured:
    """Take the best loadings for these noise variances, and then the noise that they leave. A start takes two."""
    variances = mean_squares.diagonal(axis1=-2, axis2=-1)
    if noise is None:
        noise = _towards_factors(mean_squares, rank, variances / 2).extras["noise"]
    sds = np.sqrt(np.maximum(noise, LEAST_HASTY_NOISE * variances))[..., None]
    sizes, axes = np.linalg.eigh(np.nan_to_num(mean_squares / sds / sds.mT, posinf=0, neginf=0))
    loadings = sds * (axes * np.sqrt(np.maximum(sizes - 1, 0))[..., None, :])[..., : -rank - 1 : -1]
    noise = np.maximum(variances - (loadings**2).sum(axis=-1), LEAST_HASTY_NOISE * variances)
    return Structured(loadings @ loadings.mT + diagonal_matrix(noise), 0, {"loadings": loadings, "noise": noise})
