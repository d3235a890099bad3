"""The intervals of contrasts: of the coefficients of one fit, and of a quantity in several groups."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.inference.effects.uncertainty import multipliers, pvalues_of
from thetahat.inference.intervals import Interval, Question, closed_forms, tail_shares
from thetahat.inference.intervals.contrasts import Contrasts, checked_weights
from thetahat.inference.intervals.estimands import Estimand, exponentiated
from thetahat.inference.intervals.interval import with_open_ends, without_open_ends
from thetahat.inference.intervals.wald import Pivot
from thetahat.models import coefficients
from thetahat.results.estimands import CHANGED, OfFit, require_robust_rows

if TYPE_CHECKING:
    from thetahat.inference.effects.degrees import Reference
    from thetahat.inference.effects.intervals import MarginalIntervals
    from thetahat.report.protocols import Quantity
    from thetahat.results.fit import Fit, Fits
    from thetahat.typing import Data, Floats, Label, Numbers


def of_coefficients(
    fit: Fit, weights: Mapping[str, float], level: float, side: str, exponentiate: bool, method: str | None
) -> Interval[float]:
    """Return the interval of `Fit.contrast`."""
    given = checked_weights(weights, '{"mean:b": 1, "mean:a": -1}')
    _require_coefficients(fit, [*given])
    fit.require_estimates()
    if method is None:
        require_robust_rows(fit)
    if fit.family.components is not None and fit.status != "converged":
        raise DataError("A mixture with a spare component has no contrasts. Fit it with fewer components.")
    question = Contrasts.of(fit.group_index, [*given], np.array([[*given.values()]]))
    contrast = _CoefficientContrast(fit, question, side, method)
    (low, high), name = contrast.bounds(tail_shares(level, side))
    interval = Interval(float(low), float(high), name, contrast)
    return exponentiated(interval) if exponentiate else interval


def _require_coefficients(fit: Fit, names: list[str]) -> None:
    if not fit.spec.formulas:
        known = []
    elif fit.spec.has_several_responses:
        known = [*coefficients.places_of(fit.problem)]
    else:
        question = Question(np.zeros(len(fit.params), int), [*fit.params])
        known = np.array(question.names)[question.are_coefficients(fit.problem.model)].tolist()
    for name in names:
        if name in fit.params and name not in known:
            raise DataError(
                f"contrast is for the coefficients of a formula, and {name} is not one. Give interval a function of "
                f'the distribution, such as lambda d: d.params["{name}"].'
            )
        if name not in known:
            raise unknown("coefficient", name, known)


@dataclass
class _CoefficientContrast(Estimand):
    """One contrast, answered by the method that its fit has for a coefficient."""

    fit: Fit
    question: Contrasts
    side: str
    method: str | None

    def bounds(self, p: Floats) -> tuple[Floats, str]:
        """Return the two ends that the truth is below with the probabilities `p`, and the method's name."""
        fit, closed = self.fit, without_open_ends(p)
        has_one_method = fit.has_credible_intervals or fit.estimates.marginal or fit.spec.has_several_responses
        if not has_one_method:
            interval = fit.intervals.answer(self.question, p, self.method)
            return np.ravel(interval), interval.method
        if self.method == "wald":
            ends, name = Pivot(np.array(self.estimate()), np.array(self.se())).bounds(closed), "wald"
        elif self.method is not None:
            raise DataError('A contrast in this model has only its default interval and "wald". Leave method out.')
        elif fit.has_credible_intervals:
            ends, name = np.quantile(self._draws(), closed), f"posterior ({fit.parameter_posterior.method})"
        elif fit.spec.has_several_responses:
            ends, name = self._pivot_of_responses().bounds(closed), "Student's t"
        else:
            estimates, references = self._references()
            ends, name = np.ravel(estimates + multipliers(references, closed[:, None])), "Satterthwaite t"
        return with_open_ends(ends, p), name

    def ends(self, level: float) -> tuple[float, float]:
        (low, high), _ = self.bounds(tail_shares(level, "both"))
        return low, high

    def estimate(self) -> float:
        return self.question.value(self.fit.problem, self.fit.estimates).item()

    def se(self) -> float:
        return self.question.errors(self.fit.estimates).item()

    def pvalue(self, value: Numbers) -> Numbers:
        fit = self.fit
        is_usual = self.side == "both" and self.method is None and np.ndim(value) == 0 and value == 0
        if not is_usual or fit.has_credible_intervals or fit.spec.has_several_responses:
            return super().pvalue(value)
        return (pvalues_of(*self._references()) if fit.estimates.marginal else fit.intervals.pvalues(self.question))[0]

    def _draws(self) -> Floats:
        posterior = self.fit.parameter_posterior
        draws = posterior.even_draws(posterior.interval_draws, self.question.groups)
        return np.column_stack([draws[name] for name in self.question.summed]) @ self.question.weights[0]

    def _pivot_of_responses(self) -> Pivot:
        """Return the pivot with the least certain of its coefficients' widths, which for complete rows are equal."""
        places = coefficients.places_of(self.fit.problem)
        terms, responses = np.transpose([places[name] for name in self.question.summed])
        widening, df = (each[self.fit.group_index, terms, responses] for each in self.fit.intervals.responses.widths)
        error = self.question.errors(self.fit.intervals.fitted)[0]
        return Pivot(np.array(self.estimate()), error * widening.max(), df.min())

    def _references(self) -> tuple[Floats, tuple[Reference, ...]]:
        """Return the restricted estimate under a learnt prior, and what it is judged by."""
        uncertainty = cast("MarginalIntervals", self.fit.intervals).uncertainty(self.fit.group_index)
        summary = uncertainty.restricted
        gradients = np.zeros((1, len(summary.names)))
        gradients[:, uncertainty.places(self.question.summed)] = self.question.weights
        variances = np.vecdot(gradients @ summary.cov, gradients)
        return gradients @ summary.values, uncertainty.variances.references(gradients, variances)


def of_groups(
    fits: Fits, weights: Mapping[Label, float], of: Quantity, level: float, side: str, rows: Data, ratio: bool
) -> Interval:
    """Return the interval of `Fits.contrast`."""
    given = checked_weights(weights, '{"b": 1, "a": -1}')
    if fits.spec.selection.cluster is not None or fits.spec.prior == "pooled":
        what = 'prior="pooled"' if fits.spec.selection.cluster is None else "cluster"
        raise DataError(
            f"A contrast of groups takes them as independent, which with {what} they may not be. "
            "Fit them with one formula, such as y ~ C(group), and contrast its coefficients."
        )
    if callable(of) and rows is None and fits.spec.formulas:
        raise DataError("Each group has its own rows. Pass the rows at which the groups are to be compared.")
    for key in given:
        if key not in fits:
            raise unknown("group", key, fits.keys()[:1000])
        fits[key].require_supremum()
    parts = [OfFit(of, level, "both", rows, fits[key], None) for key in given]
    is_mean = fits.intervals.is_gaussian_exact and of in fits.params and of != [*fits.family.params][-1]
    kind = _Welch if is_mean and not ratio else _GroupContrast
    contrast = kind(parts, np.array([*given.values()]), side, ratio)

    p = tail_shares(level, side)
    ends = with_open_ends(np.array(contrast.ends(1 - 2 * max(p[0], 1 - p[1]))), p, 0 if ratio else -np.inf)
    low, high = ends if ends.ndim > 1 else ends.tolist()
    return Interval(low, high, contrast.method, contrast)


@dataclass
class _GroupContrast(Estimand):
    """A weighted sum of one quantity in independent groups, or if it `is_ratio` the product of their powers.

    Each group's own interval tells how uncertain it is to either side, and the squares of those distances add up. That
    is the method of variance estimates recovery (Newcombe, 1998; Zou and Donner, 2008).
    """

    parts: list[OfFit]
    weights: Floats
    side: str
    is_ratio: bool
    method = "MOVER"

    def __post_init__(self) -> None:
        self._estimates = np.array([part.estimate() for part in self.parts], float)
        self._column = self.weights.reshape(-1, *[1] * (self._estimates.ndim - 1))
        if self.is_ratio and np.any(self._estimates < 0):
            raise DataError("A ratio is for a quantity that is positive, and its estimate is negative in a group.")

    def ends(self, level: float) -> tuple[Numbers, Numbers]:
        own = np.stack([np.array(part.ends(level), float) for part in self.parts], axis=1)
        if self.is_ratio and len(self.parts) == 2 and self.weights.sum() == 0:
            return self._ends_of_quotient(own)
        centres = self._column * self._scaled(self._estimates)
        lows, highs = np.sort(self._column * self._scaled(own), axis=0)
        low = centres.sum(axis=0) - np.linalg.norm(centres - lows, axis=0)
        high = centres.sum(axis=0) + np.linalg.norm(highs - centres, axis=0)
        ends = np.array([np.fmax(low, -np.inf), np.fmin(high, np.inf)])  # an end that is unknown excludes nothing
        low, high = np.exp(ends) if self.is_ratio else ends
        return low, high

    def estimate(self) -> Numbers:
        total = np.sum(self._column * self._scaled(self._estimates), axis=0)
        return np.exp(total) if self.is_ratio else total

    def se(self) -> Numbers:
        slopes = self._column * (self.estimate() / self._estimates if self.is_ratio else 1)
        return np.linalg.norm(slopes * np.array([part.se() for part in self.parts]), axis=0)

    def require_unchanged(self, interval: Interval) -> None:
        estimates = np.array([part.estimate() for part in self.parts])
        if not np.array_equal(estimates, self._estimates, equal_nan=True):
            raise DataError(CHANGED)

    def _ends_of_quotient(self, own: Floats) -> tuple[Numbers, Numbers]:
        """Return the r at which the interval of top − r·bottom ends at 0 (Donner and Zou, 2012).

        Unlike logarithms, this holds where an estimate is 0, and it agrees with the test of the difference.
        """
        order = np.argsort(-self.weights)
        (top, bottom), (lows, highs) = self._estimates[order], own[:, order].clip(0)
        low = _least_quotient(top, lows[0], bottom, highs[1])
        high = 1 / _least_quotient(bottom, lows[1], top, highs[0])
        return low ** self.weights.max(), high ** self.weights.max()

    def _scaled(self, values: Floats) -> Floats:
        return np.log(values.clip(0)) if self.is_ratio else values


def _least_quotient(top: Floats, top_low: Floats, bottom: Floats, bottom_high: Floats) -> Floats:
    """Return the least r for which (top − r·bottom)² = (top − top_low)² + r²·(bottom_high − bottom)²."""
    constant, square = top_low * (2 * top - top_low), bottom_high * (2 * bottom - bottom_high)
    root = np.sqrt(np.maximum((top * bottom) ** 2 - constant * square, 0))
    return np.where(top_low == 0, 0, constant / (top * bottom + root))


class _Welch(_GroupContrast):
    """A contrast of Gaussian means or coefficients, for which Welch's (1947) degrees of freedom are nearly exact."""

    method = "Welch"

    def ends(self, level: float) -> tuple[Numbers, Numbers]:
        fit = self.parts[0].fit
        groups = np.array([part.fit.group_index for part in self.parts])
        question = Question(groups, [str(self.parts[0].of)] * len(groups))
        own = closed_forms.student(fit.problem, fit.intervals.fitted, question)
        variances = (self.weights * own.error) ** 2
        df = variances.sum() ** 2 / np.sum(variances**2 / own.df)
        low, high = Pivot(self.weights @ own.estimate, np.sqrt(variances.sum()), df).bounds(tail_shares(level, "both"))
        return low, high
