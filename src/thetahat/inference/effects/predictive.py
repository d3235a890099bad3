"""The distribution of a new value from a fit by marginal likelihood.

A row's few row coordinates are about normal: about their estimates, with the variance of the coefficients, of a known
level's effects, and of a new level's. Since those variances are estimated, the tails are Student's.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators.bayes.conjugate import member
from thetahat.estimators.with_effects import Entries, across_branches
from thetahat.families.log_student import LogStudent
from thetahat.families.parametric import Parametric
from thetahat.families.sharing import SharedParameters
from thetahat.families.traits import Gaussian
from thetahat.inference.intervals.wald import NORMAL_DF
from thetahat.models.effects.distributions import Spreading, averaged, log_stretch_of
from thetahat.models.effects.precision import square_root, triangular_root
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from collections.abc import Callable

    from thetahat.estimators.predictions import Conditions
    from thetahat.families.distribution import Distribution
    from thetahat.inference.effects.uncertainty import UncertainRows, Uncertainty
    from thetahat.models.regression import RegressionModel
    from thetahat.optimize.estimates import Estimates


def predictive(estimates: Estimates, uncertainty_of: Callable[[int], Uncertainty], at: Conditions) -> Distribution:
    """Return each entry's predictive. Its `sample` draws the rows together, with the effects that they share."""
    marginal = across_branches(estimates, at, lambda entries: _Rows(entries, uncertainty_of).marginal())
    marginal.shared = SharedParameters(partial(_drawn, estimates, uncertainty_of, at), len(estimates.params))
    return marginal


def _drawn(
    estimates: Estimates,
    uncertainty_of: Callable[[int], Uncertainty],
    at: Conditions,
    count: int,
    shape: tuple[int, ...],
    rng: np.random.Generator,
) -> Distribution:
    return across_branches(estimates, at, lambda entries: _Rows(entries, uncertainty_of).drawn(count, rng))


class _Rows:
    """The moments of some rows' row coordinates, and the degrees of freedom of their variances."""

    def __init__(self, entries: Entries, uncertainty_of: Callable[[int], Uncertainty]) -> None:
        self._entries, self._uncertainty_of = entries, uncertainty_of
        count, q = entries.fixed.shape
        self._centres, self._covariances = entries.fixed.copy(), np.zeros((count, q, q))
        self._df = np.full((count, q), NORMAL_DF)
        self._is_student = _has_student_predictive(entries.branch.model)

        for group, places in entries.parts():
            uncertainty = uncertainty_of(group)
            rows = uncertainty.at(entries, places, is_prediction=True)
            own = rows.jacobian @ rows.cov @ rows.jacobian.mT + rows.effects.known_covariances()
            self._centres[places] = rows.centres
            self._covariances[places] = own + (rows.new_variances + rows.offsets**2)[..., None] * np.eye(q)
            self._df[places] = self._degrees(places, rows).clip(
                1 if self._is_student else uncertainty.level_df, NORMAL_DF
            )

    def _degrees(self, places: Ints, rows: UncertainRows) -> Floats:
        """Return Satterthwaite's degrees of freedom: for a Gaussian of a new value, and otherwise of each predictor."""
        variances, slopes = np.diagonal(self._covariances[places], axis1=1, axis2=2), rows.new_variance_slopes
        if self._is_student:
            _, sd = self._entries.family.picked(self._df.shape[:1], places).at(rows.centres).arguments.values()
            log_sd_slopes = rows.jacobian[:, 1:].sum(axis=1, keepdims=True)  # which are 0 if the sd is fixed
            variances = rows.new_variances[:, :1] + np.square(sd)[:, None]
            slopes = slopes[:, :1] + 2 * np.square(sd)[:, None, None] * log_sd_slopes
        their_variances = np.vecdot(slopes @ rows.cov, slopes)
        return np.divide(
            2 * variances**2, their_variances, out=np.full(variances.shape, np.inf), where=their_variances > 0
        )

    def marginal(self) -> Distribution:
        """Return each row's predictive distribution."""
        if not self._is_student:
            return averaged(self._spreading())
        typical = self._entries.family.at(self._centres)
        mean, sd = typical.arguments.values()
        student = member("student_t", self._df[:, 0], mean, np.sqrt(sd**2 + self._covariances[:, 0, 0]))
        return LogStudent(student) if typical.family.gaussian is Gaussian.LOGS else student

    def _spreading(self) -> Spreading:
        roots = triangular_root(self._covariances)
        return Spreading(self._entries.family, self._centres, roots, log_stretch_of(self._df))

    def drawn(self, count: int, rng: np.random.Generator) -> Distribution:
        """Return the rows' distributions under `count` joint draws of all that is uncertain, as (count, rows)."""
        entries = self._entries
        deviations, shares = np.zeros((count, *self._centres.shape)), np.full((count, len(self._centres)), 0.5)
        for group in dict(entries.parts()):
            places = np.flatnonzero(entries.groups == group)
            rows = self._uncertainty_of(group).at(entries, places, is_prediction=True)
            errors = rng.standard_normal((count, len(rows.cov))) @ square_root(rows.cov).T
            own = np.tensordot(errors, rows.jacobian, (1, 2)) + rng.standard_normal((count, 1, 1)) * rows.offsets
            own += rows.effects.known_deviations(count, rng) + rows.effects.prior_deviations(count, rng)
            deviations[:, places], shares[:, places] = own, rng.random((count, 1))
        if not self._is_student:
            spreading = self._spreading()
            return spreading.at_scores(np.einsum("rab,crb->cra", np.linalg.pinv(spreading.roots), deviations))
        typical = entries.family.at(self._centres)
        (centre, mean), (spread, sd) = typical.arguments.items()
        scales = np.sqrt(self._df[:, 0] / scipy.special.chdtri(self._df[:, 0], shares))
        return Parametric(typical.family, {centre: mean + scales * deviations[..., 0], spread: scales * sd})


def _has_student_predictive(model: RegressionModel) -> bool:
    """Return whether the values or their logarithms are Gaussian, with a linear mean and one sd."""
    centre = next(iter(model.family.params))
    return model.family.gaussian is not None and model.links == {centre: "identity"} and not model.curves
