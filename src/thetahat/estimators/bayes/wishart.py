"""The exact posterior of a multivariate normal's mean and covariance, from complete rows.

The normal-inverse-Wishart is conjugate (Gelman and others, Bayesian Data Analysis, section 3.6). Its kappa, mean and
scale combine with the data just as another sample's count, mean and scatter would, so they are held as `Moments`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.errors import DataError
from thetahat.estimators.bayes.posterior import (
    ByParameter,
    ParameterPosterior,
    PosteriorMoments,
    improper_unless,
)
from thetahat.estimators.direct.gaussian import singularity
from thetahat.estimators.vectors import require_fixed_shapes
from thetahat.families.calls import floats
from thetahat.families.catalog.multivariate_t import multivariate_t
from thetahat.families.joint import NormalInverseWishart
from thetahat.families.text import distribution_from
from thetahat.families.traits import Gaussian, Response
from thetahat.models.moments import Moments, moments
from thetahat.typing import Bools, Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ShownPriors
    from thetahat.estimators.predictions import Conditions
    from thetahat.families.family import Family
    from thetahat.families.multivariate import Multivariate
    from thetahat.models.problem import Problem

COV_DRAWS = 2**15  # for the quantiles of a covariance
MOST_KNOTS = 65  # correlations at which those are worked out; between them they are interpolated


def has_normal_rows(family: Family) -> bool:
    """Return whether the family is a normal distribution of vectors."""
    return family.response == Response.VECTOR and family.gaussian is Gaussian.VALUES


def has_joint_prior(problem: Problem) -> bool:
    """Return whether mean and cov are both free, under one prior: the normal-inverse-Wishart, or Jeffreys'."""
    spec = problem.spec
    is_for_each_parameter = isinstance(spec.prior, Mapping) or spec.prior == "flat"
    return has_normal_rows(spec.family) and not (spec.fixed or is_for_each_parameter)


def has_gaps(problem: Problem) -> bool:
    """Return whether any row has a missing cell."""
    rows = problem.sample.rows
    return problem.spec.selection.missing == "use" and not np.isfinite(moments(rows).scatter[rows.n > 0]).all()


def supports(problem: Problem) -> bool:
    """Return whether the rows are complete and the prior conjugate. With a fixed mean, only the default prior is."""
    spec = problem.spec
    has_known_mean = has_normal_rows(spec.family) and list(spec.fixed) == ["mean"]
    is_conjugate = has_joint_prior(problem) or (has_known_mean and spec.prior is None)
    return is_conjugate and not has_gaps(problem)


def joint_prior(problem: Problem) -> NormalInverseWishart | None:
    """Return the prior that the user gave, once it is checked. None stands for Jeffreys', |cov|^(−(p + 1)/2)."""
    given, p = problem.spec.prior, len(problem.sample.labels)
    prior = distribution_from(given) if isinstance(given, str) else given
    if prior is None:
        return None
    if isinstance(prior, NormalInverseWishart) and prior.centre.shape[-1] == p:
        if not problem.spec.formulas and (prior.centre.ndim > 1 or np.ndim(prior.kappa)):
            raise DataError("Without a formula, normal_inverse_wishart takes one mean for each column, and one kappa.")
        return prior
    raise DataError(f"The prior of a multivariate_normal must be a normal_inverse_wishart in {p} dimensions.")


def described(problem: Problem, prior: NormalInverseWishart | None) -> ShownPriors:
    """Return the prior as a printout shows it."""
    p = len(problem.sample.labels)
    return {"cov" if problem.spec.fixed else "mean and cov": prior or f"∝ |cov|^−{(p + 1) / 2:g}"}


def updated(prior: NormalInverseWishart | None, data: Moments) -> tuple[Moments, Floats]:
    """Return the posterior's kappa, mean and scale, and its degrees of freedom."""
    if prior is None:
        return data, data.n - 1
    as_data = Moments(floats([prior.kappa]), prior.centre[None], floats(prior.scale)[None])
    return as_data.merged(data), prior.df + data.n


def is_proper(problem: Problem, scale: Floats, df: Floats) -> Bools:
    """Return for each group whether the inverse Wishart with this scale and these degrees of freedom exists."""
    labels = problem.sample.labels
    is_singular = singularity(scale, labels)[0]
    return (df > len(labels) - 1) & ~is_singular


def posterior(problem: Problem) -> WishartPosterior:
    """Return the posterior of a problem that this module `supports`."""
    spec, prior = problem.spec, joint_prior(problem)
    n, mean, scatter = moments(problem.sample.rows)
    data = Moments(n, np.nan_to_num(mean), np.nan_to_num(scatter))  # a group without rows has NaN
    if spec.fixed:
        require_fixed_shapes(problem)
        known = floats(spec.fixed["mean"])  # as if from endless rows
        combined = Moments(np.full(len(n), np.inf), np.tile(known, (len(n), 1)), data.about(known))
        df = n
    else:
        combined, df = updated(prior, data)
    exists = is_proper(problem, combined.scatter, df)
    df = np.where(exists, df, np.nan)

    evidence = None
    if prior is not None:
        before = log_normaliser(floats(prior.kappa), prior.df, floats(prior.scale))
        after = log_normaliser(combined.n, df, combined.scatter)
        evidence = after - before - n * mean.shape[1] / 2 * np.log(np.pi)
    faults = improper_unless(exists, "cov")
    return WishartPosterior(problem, faults, combined, df, priors=described(problem, prior), evidence=evidence)


def log_normaliser(kappa: Numbers, df: Numbers, scale: Floats) -> Floats:
    """Return the log of a normal-inverse-Wishart's normalising constant, less terms that the evidence simplifies."""
    p = scale.shape[-1]
    log_gammas = scipy.special.gammaln((np.asarray(df)[..., None] - np.arange(p)) / 2).sum(axis=-1)
    return log_gammas - df / 2 * np.linalg.slogdet(scale)[1] - p / 2 * np.log(kappa)


def draw_mean_and_root(
    parameters: Moments, df: Floats, size: tuple[int, ...], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draw means as (*size, p) and square roots of covariances as (*size, p, p) from a normal-inverse-Wishart.

    By Bartlett's decomposition, a Wishart's triangular factor has normals below its diagonal and χ's on it.
    """
    kappa, centre, scale = parameters
    p = centre.shape[-1]
    below_diagonal = np.tril(rng.standard_normal((*size, p, p)), -1)
    diagonal = np.sqrt(rng.chisquare(df[..., None] - np.arange(p), (*size, p)))
    bartlett = below_diagonal + np.eye(p) * diagonal[..., None]
    root = np.linalg.cholesky(scale) @ np.linalg.inv(bartlett).mT
    noise = (root @ rng.standard_normal((*size, p, 1)))[..., 0]
    return centre + noise / np.sqrt(kappa)[..., None], root


def _cov_quantiles(scale: Floats, df: Floats, p: Floats) -> Floats:
    """Return the quantiles of each entry of inverse Wishart matrices, as (probabilities, groups, columns, columns).

    `df` is that of a variance, which is its scale over a χ². In units of the scale's diagonal, an entry with the
    correlation r there is (r + t·√((1 − r²) / (df + 1))) / χ², where t has df + 1. So entries and groups share draws.
    """
    sd = np.sqrt(scale.diagonal(axis1=1, axis2=2))
    units = sd[:, None] * sd[..., None]
    angles = np.arcsin((scale / units).clip(-1, 1))  # so that r is a sine, and √(1 − r²) a cosine
    quantiles = np.full((len(p), *scale.shape), np.nan)
    for shared_df in np.unique(df[~np.isnan(df)]):
        has_it = df == shared_df
        rng = np.random.default_rng(0)
        chi_square = rng.chisquare(shared_df, COV_DRAWS)
        student = rng.standard_t(shared_df + 1, COV_DRAWS)
        knots = np.unique(angles[has_it])
        if len(knots) > MOST_KNOTS:
            knots = np.linspace(knots[0], knots[-1], MOST_KNOTS)
        entries = (np.sin(knots)[:, None] + np.cos(knots)[:, None] * student / np.sqrt(shared_df + 1)) / chi_square
        quantiles[:, has_it] = [np.interp(angles[has_it], knots, each) for each in np.quantile(entries, p, axis=1)]
    columns = np.arange(scale.shape[1])
    quantiles[..., columns, columns] = 1 / scipy.special.chdtri(df, p[:, None])[..., None]  # which are exact
    return quantiles * units


@dataclass(eq=False)
class WishartPosterior(ParameterPosterior):
    """cov ~ inverse Wishart(df, scale), and given that, mean ~ normal(centre, cov / kappa)."""

    posterior: Moments  # kappa, the centre and the scale; kappa is infinite if the mean is fixed
    df: Floats  # NaN in a group with a fault

    def _marginal_df(self, groups: Ints | int | slice) -> Floats:
        """Return the degrees of freedom that are left for one column."""
        return self.df[groups] - self.posterior.mean.shape[-1] + 1

    def student_of_mean(self, groups: Ints | slice = slice(None)) -> tuple[Floats, Floats, Floats]:
        """Return the degrees of freedom, location and scale of the Student t of each entry of the mean."""
        kappa, centre, scale = (each[groups] for each in self.posterior)
        df = self._marginal_df(groups)[:, None]
        return df, centre, np.sqrt(scale.diagonal(axis1=1, axis2=2) / kappa[:, None] / df)

    def moments(self) -> PosteriorMoments:
        kappa, centre, scale = self.posterior
        spare = (self.df - centre.shape[1])[:, None, None]
        blank = 0 * spare[:, 0]  # NaN in a group with a fault
        expected_cov = scale / np.maximum(spare - 1, 0)
        variance_of_mean = expected_cov.diagonal(axis1=1, axis2=2) / kappa[:, None]
        sd_of_mean = np.sqrt(np.where(np.isinf(kappa[:, None]), blank, variance_of_mean))

        diagonal = scale.diagonal(axis1=1, axis2=2)
        numerator = (spare + 1) * scale**2 + (spare - 1) * diagonal[:, None] * diagonal[..., None]
        variance_of_cov = numerator / (spare * (spare - 1) ** 2 * (spare - 3))
        sd_of_cov = np.where(spare <= 3, np.inf, np.sqrt(variance_of_cov))
        return PosteriorMoments({"mean": centre + blank, "cov": expected_cov}, {"mean": sd_of_mean, "cov": sd_of_cov})

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        kappa, centre, scale = (each[groups] for each in self.posterior)
        df, p = self.df[groups], centre.shape[1]
        # A group with a fault draws from a stand-in, and its draws are then blanked.
        scale = np.where(np.isnan(df)[:, None, None], np.eye(p), scale)
        size = (count, len(groups))
        mean, root = draw_mean_and_root(Moments(kappa, centre, scale), np.nan_to_num(df, nan=p), size, rng)
        blank = 0 * df[:, None]
        return {"mean": mean + blank, "cov": root @ root.mT + blank[..., None]}

    def quantile(self, name: str, p: Floats, groups: Ints) -> Floats:
        if name == "cov":
            return _cov_quantiles(self.posterior.scatter[groups], self._marginal_df(groups), p)
        df, centre, scale = self.student_of_mean(groups)
        return centre + scipy.special.stdtrit(df, p[:, None, None]) * scale

    def marginal(self, at: Conditions) -> Multivariate:
        kappa, centre, scale = (each[at.groups] for each in self.posterior)
        df = self._marginal_df(at.groups)
        widening = np.asarray((1 + 1 / kappa) / df)
        params = {"df": df[()], "loc": centre, "scatter": scale * widening[..., None, None]}
        student = multivariate_t.make(params, self.problem.sample.labels)
        student.is_from_sample = self.problem.spec.prior is None
        return student
