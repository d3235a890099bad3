"""The exact posterior of a Gaussian's mean or linear coefficients, and of its one variance.

A lognormal's is that of its logarithms.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from thetahat.estimators.bayes.conjugate import member
from thetahat.estimators.bayes.posterior import IMPROPER, ParameterPosterior
from thetahat.estimators.bayes.priors import Prior
from thetahat.estimators.predictions import Conditions
from thetahat.families import exact
from thetahat.families.catalog.lognormal import lognormal
from thetahat.families.log_student import LogStudent
from thetahat.families.parametric import Parametric
from thetahat.kernels.math import LOG_SQRT_2PI
from thetahat.models.objective import information
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification


def is_gaussian(spec: Specification) -> bool:
    """Whether complete rows, or their logarithms, follow a linear model with one variance."""
    is_log_normal = spec.family is lognormal and not spec.selection.is_incomplete
    return (spec.is_normal or is_log_normal) and spec.is_linear


def linear(problem: Problem, prior: Prior, shown: dict[str, Any]) -> ParameterPosterior | None:
    """If the prior is conjugate."""
    spec = problem.spec
    if not is_gaussian(spec):
        return None
    mean_name, sd_name = spec.family.params
    k = len(problem.model.names) - 1 - (mean_name in spec.fixed)
    if prior.joint:
        return Linear(problem, shown, *prior.joint.for_size(k), prior.joint.shape, prior.joint.scale)
    terms, spread = [prior.on(place) for place in range(k)], prior.on(len(problem.model.names) - 1)
    if not {term.kind for term in terms} <= ({"power", "normal"} if sd_name in spec.fixed else {"power"}):
        return None
    mean, sd = (
        np.array([[*term.distribution.params.values()] if term.distribution else [0, np.inf] for term in terms])
        .reshape(k, 2)
        .T
    )
    precision = np.diag((spec.fixed.get(sd_name, 1) / sd) ** 2)
    if sd_name in spec.fixed or spread.kind == "power":
        return Linear(problem, shown, mean, precision, (spread.exponent - 1) * spread.power / 2, 0.0)
    if spread.kind == "inverse_gamma" and spread.power == 2:
        return Linear(problem, shown, mean, precision, *spread.distribution.params.values())
    return None


class Linear(ParameterPosterior):
    """Given the variance, the coefficients are normal. It is worked out in the model's well-conditioned coordinates."""

    def __init__(
        self,
        problem: Problem,
        priors: dict[str, Any],
        mean: np.ndarray,
        precision: np.ndarray,
        shape: float,
        scale: float,
    ) -> None:
        model, k = problem.model, len(mean)
        self.problem, self.priors, self.names, n = problem, priors, model.names, model.n
        groups, known_sd = np.arange(len(n)), self._known_sd
        points = model.starts(groups)[0]
        (values, jacobian), sums = model.report(points), model.sums(points, groups)
        jacobian, variance = jacobian[:, :k, :k], values[:, -1] ** 2
        # The log-likelihood is constant − n·log(sd·√2π) − squares / (2·variance), where the constant comes from logged
        # values or precision weights. Its slope in log sd tells the two apart, and with a known sd nothing need.
        misfit = sums[:, 0] + n * (np.log(values[:, -1]) + LOG_SQRT_2PI)
        squares = 0 * n if known_sd else variance * (n + sums[:, 1 + k])
        constant = misfit + squares / (2 * variance)
        pull = (mean - values[:, :k]) @ precision
        gram = variance[:, None, None] * information(sums, model.size)[:, :k, :k] + jacobian.mT @ precision @ jacobian
        slope = variance[:, None] * sums[:, 1 : 1 + k] + (pull[:, None] @ jacobian)[:, 0]
        size = np.sqrt(gram.diagonal(axis1=1, axis2=2))
        is_determined = (
            np.linalg.eigvalsh(np.nan_to_num(gram / size[:, None] / size[..., None])).min(axis=1, initial=1) > 1e-12
        )
        gram[~is_determined] = np.eye(k)
        self.spread = jacobian @ np.linalg.inv(np.linalg.cholesky(gram)).mT  # a root of cov / variance
        step = np.linalg.solve(gram, slope[..., None])
        before = squares + np.vecdot(pull, mean - values[:, :k])
        squares = before - np.vecdot(slope, step[..., 0])
        if not known_sd:
            squares[squares < 1e-13 * (before + n * variance)] = 0
        a, b = shape + (n - k + np.count_nonzero(precision.diagonal())) / 2, scale + squares / 2
        is_spread = ((a > 0) & (b > 0)) | bool(known_sd)
        self.faults = np.where(
            is_determined, np.where(is_spread, "", IMPROPER.format(self.names[-1])), IMPROPER.format("the mean")
        ).astype(object)
        unknown = np.where(self.faults == "", 0, np.nan)
        self.centre = values[:, :-1] + unknown[:, None]
        self.centre[:, :k] += (jacobian @ step)[..., 0]
        # A known variance is the limit of infinitely many degrees of freedom.
        self.df = unknown + (1e30 if known_sd else 2 * a)
        self.scale = unknown + (known_sd or np.sqrt(b / a))

        volume = (np.linalg.slogdet(precision)[1] - np.linalg.slogdet(gram)[1]) / 2 + np.linalg.slogdet(jacobian)[1]
        if known_sd:
            rest = -n * np.log(known_sd) - squares / (2 * known_sd**2)
        else:
            rest = shape * np.log(scale) - a * np.log(b) + scipy.special.gammaln(a) - scipy.special.gammaln(shape)
        evidence = volume + rest + constant - n * LOG_SQRT_2PI + unknown
        self._evidence = np.where(np.isfinite(evidence), evidence, np.nan)

    @cached_property
    def log_evidence(self) -> np.ndarray:
        return self._evidence

    @property
    def only_parameter(self) -> str | None:  # type: ignore[override]
        free = [name for name in self.names if name not in self.problem.spec.fixed]
        return free[0] if len(free) == 1 and not self.problem.covariates else None

    @property
    def interval_draws(self) -> int:  # type: ignore[override]
        """In two dimensions, fewer of Sobol's points are as accurate."""
        return 2**12 if self._k <= 1 else ParameterPosterior.interval_draws

    @property
    def _known_sd(self) -> float | None:
        return self.problem.spec.fixed.get(self.names[-1])

    @property
    def _k(self) -> int:
        return self.spread.shape[1]

    def _named(self, coefficients: np.ndarray, sd: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, [*np.moveaxis(coefficients, -1, 0), sd], strict=True))

    def _widths(self) -> np.ndarray:
        """The scales of the coefficients' Student t."""
        widths = np.zeros(self.centre.shape)
        widths[:, : self._k] = np.linalg.norm(self.spread, axis=2)
        return widths * self.scale[:, None]

    def moments(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        df, is_known = self.df, bool(self._known_sd)
        square = np.where(df <= 2, np.inf, df / (df - 2))  # E variance, and E sd, over the scale's
        first = np.where(df <= 1, np.inf, np.sqrt(df / 2) / scipy.special.poch((df - 1) / 2, 0.5))
        spread = 0 * df if is_known else np.where(df <= 2, np.inf, np.sqrt(square - first**2))
        widths = self._widths()
        return (
            self._named(
                np.where((df <= 1)[:, None] & (widths > 0), np.nan, self.centre),
                self.scale * (1 if is_known else first),
            ),
            self._named(np.where(widths == 0, 0, widths * np.sqrt(square)[:, None]), self.scale * spread),
        )

    def draws(self, count: int, groups: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        chi_square = rng.chisquare(np.nan_to_num(self.df[groups], nan=1), (count, len(groups)))
        return self._drawn(groups, chi_square, rng.standard_normal((len(groups), self._k, count)))

    def even_draws(self, count: int, groups: np.ndarray) -> dict[str, np.ndarray]:
        cube = scipy.stats.qmc.Sobol(1 + self._k, rng=0).random(count).clip(1e-12, 1 - 1e-12)
        dfs, which = np.unique(self.df[groups], return_inverse=True)
        chi_square = np.where(self._known_sd is None, scipy.special.chdtri(np.minimum(dfs, 1e12), cube[:, :1]), dfs)
        return self._drawn(groups, chi_square[:, which], scipy.special.ndtri(cube[:, 1:].T))

    def _drawn(self, groups: np.ndarray, chi_square: np.ndarray, normal: np.ndarray) -> dict[str, np.ndarray]:
        """From χ² draws as (count, groups), and standard normal ones as (…, coefficients, count)."""
        count, sd = len(chi_square), self.scale[groups] * np.sqrt(self.df[groups] / chi_square)
        noise = self.spread[groups] @ normal
        coefficients = np.repeat(self.centre[None, groups], count, axis=0)
        coefficients[..., : self._k] += sd[..., None] * noise.transpose(2, 0, 1)
        return self._named(coefficients, sd)

    def quantile(self, name: str, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
        df, p = self.df[groups], p[:, None]
        if name == self.names[-1]:
            return self.scale[groups] * np.where(df > 1e20, 1 + 0 * p, np.sqrt(df / scipy.special.chdtri(df, p)))
        at = self.names.index(name)
        return self.centre[groups, at] + self._widths()[groups, at] * scipy.special.stdtrit(df, p)

    def mean_at(self, at: Conditions) -> tuple[np.ndarray, np.ndarray]:
        """The posterior centre of the mean at each entry, and its leverage: its variance over that of one row."""
        family, spread = self.problem.spec.family, self.spread
        if at.covariates is None:
            mean, leverage = self.centre[at.groups, 0], (spread**2).sum(axis=(1, 2))[at.groups]
        else:
            design, rows = at.covariates.designs[family.main], np.arange(len(at.covariates.evaluator.table))[at.rows]
            mean, leverage = design.times(self.centre, at.groups, rows) + np.zeros(len(rows)), np.empty(len(rows))
            for chunk in np.array_split(np.arange(len(rows)), 1 + len(rows) * self._k**2 // 2**22):
                columns = design.dense(rows[chunk]).T
                white = columns @ spread[0] if len(spread) == 1 else (columns[:, None] @ spread[at.groups[chunk]])[:, 0]
                leverage[chunk] = np.vecdot(white, white)
        return mean, leverage

    def function_quantiles(self, function: Callable, at: Conditions, p: np.ndarray) -> np.ndarray | None:
        """Exact, if the function depends only on the sd or on one quantile. They are then noncentral t's."""
        family = self.problem.spec.family
        if self.problem.spec.fixed:
            return None

        def of(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
            params = dict(zip(family.params, np.broadcast_arrays(mean, sd), strict=True))
            return function(Parametric(family, family.for_row(params, at.known)))

        (mean, leverage), scale = self.mean_at(at), self.scale[at.groups]
        return exact.of_gaussian(of, mean, scale, scale * np.sqrt(leverage), self.df[at.groups], p[:, None])

    def marginal(self, at: Conditions) -> Any:
        family, (mean, leverage) = self.problem.spec.family, self.mean_at(at)
        scale = self.scale[at.groups] * np.sqrt(1 / at.known.get("precision", 1.0) + leverage)
        if self._known_sd:
            return member(family.name, mean, scale)
        student = member("student_t", self.df[at.groups], mean, scale)
        return LogStudent(student) if family is lognormal else student
