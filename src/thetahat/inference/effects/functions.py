"""Intervals for a function of the distribution at some rows, from a fit by marginal likelihood.

A row's distribution is fixed by its *state*: its q row coordinates, and the variance that new levels add to each. The
delta method finds the way in which the state's errors change the function most. The interval's ends are the function's
values some standard errors along that way, so they stay in its range, and those of a monotone function of one linear
predictor are the function of that predictor's ends.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators.predictions import in_data_units
from thetahat.estimators.with_effects import Entries, branches
from thetahat.inference import entrywise
from thetahat.inference.effects.uncertainty import FEWEST_LEVEL_DF, multipliers
from thetahat.models.effects.distributions import RowFamily, with_new_levels
from thetahat.models.effects.precision import square_root
from thetahat.typing import Floats

if TYPE_CHECKING:
    from collections.abc import Callable

    from thetahat.inference.effects.uncertainty import Uncertainty
    from thetahat.inference.intervals.questions import Question
    from thetahat.optimize.estimates import Estimates

SMALL_STEP, LARGE_STEP = 1e-3, 2.0  # in standard errors; the second is for a function that moves in jumps
JOINT_DRAWS = 1000  # of the known levels' effects, for a function that combines rows


@dataclass
class _States:
    """Some rows' states, as (rows, 2q), and independent errors of one standard deviation, as (errors, rows, 2q)."""

    family: RowFamily
    centres: Floats
    errors: Floats
    level_df: Floats  # (rows, 1): about how many levels tell of the new levels' variance

    def moved(self, moves: Floats) -> tuple[Floats, Floats]:
        """Return the row coordinates and the new levels' variances after these moves, which are linear to first order.

        A variance moves as its estimate's χ² law has it, by Wilson and Hilferty's cube root. If it is uncertain beyond
        that law, it is the difference of a larger variance that follows the law, and of the rows' own noise. The
        coefficients' errors grow with it, which gives a quantile about the bounds of the noncentral t.
        """
        q = self.centres.shape[1] // 2
        variances = self.centres[:, q:]
        errors = np.sqrt(np.square(self.errors[..., q:]).sum(axis=0))
        totals = np.maximum(variances, errors * np.sqrt(self.level_df / 2))
        shares = np.divide(moves[..., q:], totals, out=np.zeros(moves[..., q:].shape), where=totals > 0)
        growth = np.maximum(1 - shares / 3, 0.1) ** -3 - 1
        return self.centres[:, :q] + moves[..., :q] * np.sqrt(1 + growth), np.maximum(variances + totals * growth, 0)


def function_bounds(
    estimates: Estimates, uncertainty_of: Callable[[int], Uncertainty], question: Question, p: Floats, is_wald: bool
) -> Floats:
    """Return the values that each quantity is below with the probabilities `p`, a column. Wald's take no t."""
    bounds = np.full((len(p), len(question.groups)), np.nan)
    for branch in branches(estimates):
        if branch.groups[question.groups].any():
            found = _of_entries(Entries(branch, question.conditions), uncertainty_of, question, p, is_wald)
            bounds = np.where(branch.groups[question.groups], found, bounds)
    return bounds


def _of_entries(
    entries: Entries, uncertainty_of: Callable[[int], Uncertainty], question: Question, p: Floats, is_wald: bool
) -> Floats:
    states, to_gradients = _states(entries, uncertainty_of, bool(question.joined_rows))

    def values_after(moves: Floats) -> Floats:
        assert question.function is not None
        distribution = in_data_units(with_new_levels(states.family, *states.moved(moves)), question.conditions.known)
        if question.joined_rows:
            return entrywise.row_by_row(question.function, distribution)
        return np.asarray(question.function(distribution), float)

    def slopes_over(step: float) -> Floats:
        is_error = np.nan_to_num(states.errors).any(axis=(1, 2))
        slopes = np.zeros((len(states.errors), len(question.groups)))
        if is_error.any():
            moves = step * states.errors[is_error]
            slopes[is_error] = (values_after(moves) - values_after(-moves)) / (2 * step)
        return slopes

    slopes = slopes_over(SMALL_STEP)
    is_flat = ~slopes.any(axis=0)
    if is_flat.any() and states.family.coordinates.family.support.whole:
        slopes = np.where(is_flat, slopes_over(LARGE_STEP), slopes)
    errors = np.linalg.norm(slopes, axis=0)
    weights = slopes / np.where(errors > 0, errors, 1)

    distances = np.full((len(p), len(errors)), np.nan)
    for group, to_gradient in to_gradients.items():
        own = question.groups == group
        gradients = weights[: len(to_gradient), own].T @ to_gradient
        references = uncertainty_of(group).variances.references(gradients, np.ones(len(gradients)))
        distances[:, own] = scipy.special.ndtri(p) if is_wald else multipliers(references, p)

    if len(errors) == len(entries.rows) and not question.joined_rows:
        return values_after(distances[..., None] * np.einsum("er,ers->rs", weights, states.errors))
    ways = np.tensordot(weights.T, states.errors, 1)  # each quantity has its own
    return values_after(distances[..., None, None] * ways).diagonal(axis1=1, axis2=2).copy()


def _states(
    entries: Entries, uncertainty_of: Callable[[int], Uncertainty], is_joint: bool
) -> tuple[_States, dict[int, Floats]]:
    """Return the entries' states, and for each group what takes slopes along its first m errors to a gradient."""
    count, q = entries.fixed.shape
    m = len(entries.branch.estimates.params)
    centres, level_df = np.full((count, 2 * q), np.nan), np.full((count, 1), FEWEST_LEVEL_DF)
    of_parameters, of_effects = np.zeros((m, count, 2 * q)), np.zeros((q + 1, count, 2 * q))
    to_gradients = {}
    for group in dict(entries.parts()):
        places, uncertainty = np.flatnonzero(entries.groups == group), uncertainty_of(group)
        rows = uncertainty.at(entries, places)
        root = square_root(rows.cov)
        to_gradients[group] = _inverse_of_root(root)
        centres[places] = np.hstack([rows.centres, rows.new_variances])
        level_df[places] = uncertainty.level_df
        jacobian = np.concatenate([rows.jacobian, rows.new_variance_slopes], axis=1)
        of_parameters[:, places] = np.moveaxis(jacobian @ root, 2, 0)
        of_effects[0, places, :q] = rows.offsets
        of_effects[1:, places, :q] = np.moveaxis(square_root(rows.effects.known_covariances()), 2, 0)
        if is_joint and rows.effects.has_known_level:
            joint = _joint_errors(rows.effects.known_deviations(JOINT_DRAWS, np.random.default_rng(0)))
            of_effects = np.concatenate([of_effects[:1], np.concatenate([joint, 0 * joint], axis=2)])
    return _States(entries.family, centres, np.concatenate([of_parameters, of_effects]), level_df), to_gradients


def _joint_errors(draws: Floats) -> Floats:
    """Return as few independent errors as have the covariance of these draws, which are (draws, rows, q)."""
    _, lengths, axes = np.linalg.svd(draws.reshape(len(draws), -1), full_matrices=False)
    errors = lengths[:, None] * axes / np.sqrt(len(draws))
    return np.asarray(errors[lengths > 1e-9 * lengths[0]].reshape(-1, *draws.shape[1:]))


def _inverse_of_root(root: Floats) -> Floats:
    """Return the pseudo-inverse of a covariance matrix's square root, whatever the units of its parameters."""
    sizes = np.linalg.norm(root, axis=1)
    sizes[sizes == 0] = 1
    return np.asarray(np.linalg.pinv(root / sizes[:, None], 1e-7) / sizes)
