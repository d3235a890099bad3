"""The exact posterior of a Gaussian's mean or linear coefficients, and of its one variance.

Under a normal-inverse-gamma prior or one of its limits, the variance is inverse gamma, and given it the coefficients
are normal (Gelman and others, Bayesian Data Analysis, chapter 14). A lognormal's posterior is that of its logarithms.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.estimators.bayes.conjugate import member
from thetahat.estimators.bayes.gaussian_table import tabulated
from thetahat.estimators.bayes.posterior import (
    IMPROPER,
    ByParameter,
    ParameterPosterior,
    PosteriorMoments,
    improper_unless,
    nan_where_faulty,
    ranked,
)
from thetahat.families import catalog, exact
from thetahat.families.log_student import LogStudent
from thetahat.families.parametric import Parametric
from thetahat.families.tail_bounds import gaussian_tail_bound
from thetahat.families.traits import Gaussian, Response
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.coefficients import leverages
from thetahat.models.objective import information
from thetahat.typing import Bools, Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ShownPriors
    from thetahat.estimators.bayes.priors import Prior
    from thetahat.estimators.predictions import Conditions
    from thetahat.families.distribution import Distribution
    from thetahat.models.formulas.design import Design
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification

FEWEST_OF_A_SIZE, NODES_A_CALL = 100, 8  # groups for a table, and its nodes whose draws stay in the cache
KNOWN_SD_DF = 1e30  # a known sd is the limit of infinitely many degrees of freedom


class _ConjugatePrior(NamedTuple):
    """variance ~ inverse_gamma(shape, scale), and given that, coefficients ~ normal(mean, variance / precision).

    A flat prior has a precision of 0, and a power of the variance has a scale of 0.
    """

    mean: Floats  # (k,)
    precision: Floats  # (k, k)
    shape: Numbers
    scale: Numbers


def is_gaussian(spec: Specification) -> bool:
    """Return whether complete rows, or their logarithms, follow a linear model with one variance."""
    has_gaussian_rows = spec.family.gaussian is not None and spec.family.response == Response.NUMBER
    return has_gaussian_rows and not spec.selection.is_incomplete and spec.is_linear


def supports(problem: Problem, prior: Prior) -> bool:
    """Return whether the model is linear and Gaussian, and the prior conjugate."""
    return is_gaussian(problem.spec) and _as_conjugate(problem, prior) is not None


def _as_conjugate(problem: Problem, prior: Prior) -> _ConjugatePrior | None:
    """Return the prior in the conjugate form, if it has one."""
    fixed = problem.spec.fixed
    mean_name, sd_name = problem.spec.family.params
    sd_place = len(problem.model.names) - 1
    k = 0 if mean_name in fixed else sd_place
    if prior.joint:
        return _ConjugatePrior(*prior.joint.for_size(k), prior.joint.shape, prior.joint.scale)

    # A normal prior of a coefficient does not scale with the variance, so it is conjugate only if that is known.
    means, sds = np.zeros(k), np.full(k, np.inf)
    for place in range(k):
        term = prior.on(place)
        if sd_name in fixed and term.family is catalog.named("normal"):
            means[place], sds[place] = term.parameters
        elif not term.is_power_law:
            return None
    precision = np.diag((fixed.get(sd_name, 1) / sds) ** 2)

    of_sd = prior.on(sd_place)
    if sd_name in fixed or of_sd.is_power_law:
        return _ConjugatePrior(means, precision, (of_sd.exponent - 1) * of_sd.power / 2, 0.0)
    if of_sd.family is catalog.named("inverse_gamma") and of_sd.power == 2:
        return _ConjugatePrior(means, precision, *of_sd.parameters)
    return None


class _Ridge(NamedTuple):
    """Least squares with the prior as a penalty, for each group, in the model's well-conditioned coordinates."""

    centre: Floats  # (groups, coefficients), fixed ones included
    gram: Floats  # (groups, k, k): XᵀX plus the prior's precision
    jacobian: Floats  # (groups, k, k): of the coefficients in the coordinates
    squares: Floats  # the least sum of squared residuals plus penalty
    constant: Floats  # the term of the log-likelihood that logged values or precision weights add
    is_determined: Bools


def _ridge(problem: Problem, prior: _ConjugatePrior, is_sd_known: bool) -> _Ridge:
    """Solve the penalised least squares by one Newton step from the model's start, which is exact for a quadratic."""
    model, k = problem.model, len(prior.mean)
    n, groups = model.n, np.arange(len(model.n))
    start = model.starts(groups)[0]
    values, jacobian = model.report(start)
    jacobian = jacobian[:, :k, :k]
    variance = values[:, -1] ** 2
    sums = model.sums(start, groups)

    # The log-likelihood is constant − n·log(sd·√2π) − squares / (2·variance). Its slope in log sd tells the constant
    # from the squares, and with a known sd nothing need tell them apart.
    misfit = sums[:, 0] + n * (np.log(values[:, -1]) + LOG_SQRT_2PI)
    residual_squares = np.zeros(len(n)) if is_sd_known else variance * (n + sums[:, 1 + k])
    constant = misfit + residual_squares / (2 * variance)

    to_prior_mean = prior.mean - values[:, :k]
    prior_slope = to_prior_mean @ prior.precision
    slope = variance[:, None] * sums[:, 1 : 1 + k] + (prior_slope[:, None] @ jacobian)[:, 0]
    data_gram = variance[:, None, None] * information(sums, model.size)[:, :k, :k]
    gram = data_gram + jacobian.mT @ prior.precision @ jacobian

    lengths = np.sqrt(gram.diagonal(axis1=1, axis2=2))
    correlations = np.nan_to_num(gram / lengths[:, None] / lengths[..., None])
    is_determined = np.linalg.eigvalsh(correlations).min(axis=1, initial=1) > 1e-12
    gram[~is_determined] = np.eye(k)

    step = np.linalg.solve(gram, slope[..., None])
    centre = values[:, :-1].copy()
    centre[:, :k] += (jacobian @ step)[..., 0]
    squares_at_start = residual_squares + np.vecdot(prior_slope, to_prior_mean)
    squares = squares_at_start - np.vecdot(slope, step[..., 0])
    if not is_sd_known:
        is_rounding = squares < 1e-13 * (squares_at_start + n * variance)
        squares[is_rounding] = 0
    return _Ridge(centre, gram, jacobian, squares, constant, is_determined)


def posterior(problem: Problem, prior: Prior, shown: ShownPriors) -> LinearPosterior:
    """Return the posterior of a problem that this module `supports`."""
    conjugate = _as_conjugate(problem, prior)
    assert conjugate is not None
    names, n = problem.model.names, problem.model.n
    known_sd = problem.spec.fixed.get(names[-1])
    ridge = _ridge(problem, conjugate, bool(known_sd))

    # The variance's inverse gamma. Each coefficient with a flat prior uses up a row.
    spare_rows = n - len(conjugate.mean) + np.count_nonzero(conjugate.precision.diagonal())
    shape = conjugate.shape + spare_rows / 2
    scale = conjugate.scale + ridge.squares / 2
    faults = improper_unless(((shape > 0) & (scale > 0)) | bool(known_sd), names[-1])
    faults[~ridge.is_determined] = IMPROPER.format("the mean")
    blank = nan_where_faulty(faults)

    log_det_ratio = np.linalg.slogdet(conjugate.precision)[1] - np.linalg.slogdet(ridge.gram)[1]
    of_coefficients = log_det_ratio / 2 + np.linalg.slogdet(ridge.jacobian)[1]
    if known_sd:
        of_variance = -n * np.log(known_sd) - ridge.squares / (2 * known_sd**2)
    else:
        powers = conjugate.shape * np.log(conjugate.scale) - shape * np.log(scale)
        of_variance = powers + scipy.special.gammaln(shape) - scipy.special.gammaln(conjugate.shape)
    evidence = of_coefficients + of_variance + ridge.constant - n * LOG_SQRT_2PI + blank

    return LinearPosterior(
        problem,
        faults,
        names,
        centre=ridge.centre + blank[:, None],
        spread=ridge.jacobian @ np.linalg.inv(np.linalg.cholesky(ridge.gram)).mT,
        df=blank + (KNOWN_SD_DF if known_sd else 2 * shape),
        scale=blank + (known_sd or np.sqrt(scale / shape)),
        priors=shown,
        evidence=np.where(np.isfinite(evidence), evidence, np.nan),
        terms=prior,
    )


@dataclass(eq=False)
class LinearPosterior(ParameterPosterior):
    """sd = scale·√(df / χ²(df)), and given that, the k free coefficients are centre + sd·spread·z for normal z."""

    names: list[str]  # the coefficients', and then the sd's
    centre: Floats  # (groups, coefficients)
    spread: Floats  # (groups, k, k); k is 0 if the mean is fixed
    df: Floats
    scale: Floats

    @property
    def only_parameter(self) -> str | None:
        free = [name for name in self.names if name not in self.problem.spec.fixed]
        return free[0] if len(free) == 1 and not self.problem.covariates else None

    @property
    def interval_draws(self) -> int:
        return 2**12 if self._k <= 1 else super().interval_draws  # Sobol's points are more accurate in two dimensions

    @property
    def _is_sd_known(self) -> bool:
        return self.names[-1] in self.problem.spec.fixed

    @property
    def _k(self) -> int:
        return self.spread.shape[1]

    @property
    def _noises(self) -> int:
        """The length of z."""
        return self._k

    def _lengths(self) -> Floats:
        return np.linalg.norm(self.spread, axis=2)

    def _spread_times(self, groups: Ints, normal: Floats) -> Floats:
        return self.spread[groups] @ normal

    def _leverages(self, design: Design, groups: int | Ints, rows: Ints) -> Floats:
        return leverages(design, self.spread, groups, rows)

    def _by_parameter(self, coefficients: Floats, sd: Floats) -> ByParameter:
        return dict(zip(self.names, [*np.moveaxis(coefficients, -1, 0), sd], strict=True))

    def _student_scales(self) -> Floats:
        """Return the scale of each coefficient's marginal Student t, which is 0 for a fixed one."""
        norms = np.zeros(self.centre.shape)
        norms[:, : self._k] = self._lengths()
        return norms * self.scale[:, None]

    def moments(self) -> PosteriorMoments:
        df, scales = self.df, self._student_scales()
        second_moment = np.where(df <= 2, np.inf, df / (df - 2))  # of sd / scale
        if self._is_sd_known:
            mean_of_sd, sd_of_sd = self.scale.copy(), self.scale * (0 * df)
        else:
            first_moment = np.where(df <= 1, np.inf, np.sqrt(df / 2) / scipy.special.poch((df - 1) / 2, 0.5))
            mean_of_sd = self.scale * first_moment
            sd_of_sd = self.scale * np.where(df <= 2, np.inf, np.sqrt(second_moment - first_moment**2))
        has_no_mean = (df <= 1)[:, None] & (scales > 0)
        means = np.where(has_no_mean, np.nan, self.centre)
        sds = np.where(scales == 0, 0, scales * np.sqrt(second_moment)[:, None])
        return PosteriorMoments(self._by_parameter(means, mean_of_sd), self._by_parameter(sds, sd_of_sd))

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        chi_square = rng.chisquare(np.nan_to_num(self.df[groups], nan=1), (count, len(groups)))
        return self._from_standard(groups, chi_square, rng.standard_normal((len(groups), self._noises, count)))

    def even_draws(self, count: int, groups: Ints) -> ByParameter:
        distinct_df, positions = np.unique(self.df[groups], return_inverse=True)
        if self._is_sd_known:
            chi_square = np.tile(distinct_df, (count, 1))
        else:
            chi_square = np.column_stack([_even_chi_squares(self._noises, count, df) for df in distinct_df.tolist()])
        return self._from_standard(groups, chi_square.take(positions, axis=1), _even_points(self._noises, count)[1])

    def _from_standard(self, groups: Ints, chi_square: Floats, normal: Floats) -> ByParameter:
        """Return draws, given χ² draws as (count, groups) and standard normal ones as (…, k, count)."""
        sd = self.scale[groups] * np.sqrt(self.df[groups] / chi_square)
        noise = self._spread_times(groups, normal)
        coefficients = np.repeat(self.centre[None, groups], len(chi_square), axis=0)
        coefficients[..., : self._k] += sd[..., None] * noise.transpose(2, 0, 1)
        return self._by_parameter(coefficients, sd)

    def quantile(self, name: str, p: Floats, groups: Ints) -> Floats:
        df, p = self.df[groups], p[:, None]
        if name == self.names[-1]:
            is_known = df > 1e20
            return self.scale[groups] * np.where(is_known, 1.0, np.sqrt(df / scipy.special.chdtri(df, p)))
        place = self.names.index(name)
        return self.centre[groups, place] + self._student_scales()[groups, place] * scipy.special.stdtrit(df, p)

    def mean_at(self, at: Conditions) -> tuple[Floats, Floats]:
        """Return the posterior centre of each entry's mean, and its leverage: its variance over that of one row."""
        if at.covariates is None:
            return self.centre[at.groups, 0], (self.spread**2).sum(axis=(1, 2))[at.groups]
        design = at.covariates.designs[self.problem.spec.family.main]
        rows = np.arange(len(at.covariates.evaluator.table))[at.rows]
        mean = design.times(self.centre, at.groups, rows) + np.zeros(len(rows))
        if design.offset is not None:
            mean += design.offset[rows]
        return mean, self._leverages(design, at.groups, rows)

    def function_quantiles(
        self, function: Callable[[Distribution], Numbers], at: Conditions, p: Floats
    ) -> Floats | None:
        """Return exact quantiles if the function depends only on the sd, on one quantile, or on one tail."""
        family = self.problem.spec.family
        if self.problem.spec.fixed:
            return None

        def of_mean_and_sd(mean: Numbers, sd: Numbers) -> Floats:
            params = dict(zip(family.params, np.broadcast_arrays(mean, sd), strict=True))
            return np.asarray(function(Parametric(family, family.for_row(params, at.known))))

        mean, leverage = self.mean_at(at)
        scale = self.scale[at.groups]
        summary = mean, scale, scale * np.sqrt(leverage), self.df[at.groups], p[:, None]
        bounds = exact.gaussian_function_bound(of_mean_and_sd, *summary)
        return gaussian_tail_bound(of_mean_and_sd, *summary) if bounds is None else bounds

    def interpolated_quantiles(self, function: Callable[[Distribution], Numbers], at: Conditions, p: Floats) -> Floats:
        ends = super().interpolated_quantiles(function, at, p)
        if self.problem.spec.fixed or at.known or self._noises != 1:
            return ends
        centres, leverages = self.mean_at(at)
        kinds = self.df[at.groups] + 1j * leverages.astype(np.float32)  # which rounding does not tell apart
        distinct, counts = np.unique(kinds, return_counts=True)
        for kind in distinct[(counts >= FEWEST_OF_A_SIZE) & np.isfinite(distinct)].tolist():
            own, df, leverage = kinds == kind, kind.real, kind.imag
            drawn = partial(self._drawn_quantiles, function, p, leverage, df)
            ends[:, own] = tabulated(drawn, centres[own], self.scale[at.groups][own], leverage, df)
        return ends

    def _drawn_quantiles(
        self,
        function: Callable[[Distribution], Numbers],
        p: Floats,
        leverage: float,
        df: float,
        centres: Floats,
        scales: Floats,
    ) -> Floats:
        """Return a function's quantiles over the `even_draws` of groups that had these centres and scales."""
        family, count = self.problem.spec.family, self.interval_draws
        ratios = np.sqrt(df / _even_chi_squares(1, count, df))
        errors = np.sqrt(leverage) * ratios * _even_points(1, count)[1][0]
        ends = np.empty((len(p), len(centres)))
        for first in range(0, len(centres), NODES_A_CALL):
            some = slice(first, first + NODES_A_CALL)
            means, sds = centres[some, None] + scales[some, None] * errors, scales[some, None] * ratios
            values = function(Parametric(family, dict(zip(family.params, (means.ravel(), sds.ravel()), strict=True))))
            ends[:, some] = ranked(np.array(values, float).reshape(-1, count), p)
        return ends

    def marginal(self, at: Conditions) -> Distribution:
        family = self.problem.spec.family
        mean, leverage = self.mean_at(at)
        scale = self.scale[at.groups] * np.sqrt(1 / at.known.get("precision", 1.0) + leverage)
        if self._is_sd_known:
            return member(family.name, mean, scale)
        student = member("student_t", self.df[at.groups], mean, scale)
        return LogStudent(student) if family.gaussian is Gaussian.LOGS else student


@lru_cache(maxsize=2)
def _even_points(noises: int, count: int) -> tuple[Floats, Floats]:
    """Return Sobol points as uniforms for the sd, and as standard normals that are (noises, count)."""
    uniform = scipy.stats.qmc.Sobol(1 + noises, rng=0).random(count).clip(1e-12, 1 - 1e-12)
    return uniform[:, 0].copy(), scipy.special.ndtri(uniform[:, 1:].T)


@lru_cache(maxsize=128)
def _even_chi_squares(noises: int, count: int, df: float) -> Floats:
    return scipy.special.chdtri(np.minimum(df, 1e12), _even_points(noises, count)[0])
