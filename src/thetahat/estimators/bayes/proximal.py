"""The mode under priors with kinks or bounds, by the proximal Newton method (Lee, Sun and Saunders, 2014).

A Laplace prior has a kink at its centre, and a uniform or truncated one has bounds. Each step approximates the rest
of the log posterior by a quadratic on the parameters' own scale, and maximizes that under the kinks and bounds.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thetahat.estimators.bayes import descent
from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.bayes.priors import Prior, Term
from thetahat.kernels import jit
from thetahat.models.likelihood import Likelihood
from thetahat.models.objective import Packed, definite, gradient_of, information
from thetahat.optimize.estimates import Status
from thetahat.optimize.recorder import Recorder
from thetahat.typing import Bools, Floats

MOST_STEPS, MOST_SWEEPS, MOST_HALVINGS = 200, 3000, 40
SETTLED = 1e-9  # a step, in units of what one row tells
LEAST_GAIN = 1e-26  # at which coordinate descent stops
SHORT_REACH = 1e3  # coordinates with less are logarithms or logits, in which a step of more than 1 is rash
UNVERIFIED = "The search stopped before it could verify a mode. Try narrower priors."

_sweep = jit.loop(descent.sweep, "wf1 wf1 f2 f2 i0 f0")


def sweeper(count: int) -> Callable[..., None]:
    """Return `descent.sweep` for so many coordinates: compiled or not, by the work that is expected."""
    return _sweep(30 * count**2, 2e-4 * count)


class Constraints(NamedTuple):
    """For each free parameter, the penalty strength·|value − kink| and the bounds on its value."""

    kink: Floats
    strength: Floats
    low: Floats
    high: Floats

    @property
    def binds(self) -> Bools:
        """Which parameters have a kink or a bound."""
        return (self.strength > 0) | np.isfinite(self.low) | np.isfinite(self.high)


class _Iterate(NamedTuple):
    """One point of a group's search."""

    point: Floats
    log_density: float
    smooth_sums: Packed  # of the log density without its kinks
    values: Floats  # the reported parameters
    jacobian: Floats


def has_kink(term: Term) -> bool:
    """Return whether the term is a Laplace prior on the parameter itself, which makes an L1 penalty."""
    return term.base is not None and term.base.family.is_l1_penalty and term.power == 1


def without_kinks(prior: Prior) -> Prior:
    """Return the prior without its L1 penalties."""
    return replace(prior, terms=[term for term in prior.terms if not has_kink(term)])


def constraints_of(prior: Prior, count: int) -> Constraints:
    """Return the kinks and bounds of all `count` reported parameters."""
    kink, strength = np.zeros((2, count))
    for term in filter(has_kink, prior.terms):
        loc, scale = term.parameters
        kink[term.places], strength[term.places] = loc, 1 / scale
    return Constraints(kink, strength, *prior.bounds(count))


def record_mode(recorder: Recorder, model: Likelihood, prior: Prior, start: Floats, group: int) -> None:
    """Search for one group's mode from the point `start`, and record it with its status.

    A parameter that a kink or a bound holds has no standard error. The others' errors take it as fixed.
    """
    free, k, groups = np.array(prior.free), model.size, np.array([group])
    constraints = Constraints(*(each[free] for each in constraints_of(prior, len(model.names))))
    smooth = Penalised(model, without_kinks(prior))

    def evaluate(point: Floats) -> _Iterate:
        (values,), (jacobian,) = model.report(point[None])
        sums = smooth.sums(point[None], groups)[0]
        penalty = constraints.strength @ abs(values[free] - constraints.kink)
        return _Iterate(point, sums[0] - penalty, sums, values, jacobian)

    current, is_settled = evaluate(start), False
    for _ in range(MOST_STEPS):
        values = current.values[free]
        to_coordinates = np.linalg.inv(current.jacobian[free])
        slope = gradient_of(current.smooth_sums, k) @ to_coordinates
        curvature = to_coordinates.T @ information(current.smooth_sums, k) @ to_coordinates
        scale = np.sqrt(abs(curvature.diagonal())) + 1e-150
        curvature = definite((curvature / scale / scale[:, None])[None], 1e-13)[0] * scale * scale[:, None]
        best = _maximize_quadratic(values, slope, curvature, constraints)
        if is_settled := bool(abs((best - values) * scale).max() < SETTLED * np.sqrt(model.n[group])):
            break

        # Backtrack until the density rises. From outside the bounds, any step towards them is taken.
        step = to_coordinates @ (best - values)
        is_outside = np.any((values < constraints.low) | (values > constraints.high))
        least = current.log_density - 1e-12 * abs(current.log_density)
        longest = max(1, abs(step[model.reach < SHORT_REACH]).max(initial=0))
        for length in 0.5 ** np.arange(MOST_HALVINGS) / longest:
            trial = evaluate(np.append(current.point[:k] + length * step, current.point[k:]))
            if np.isfinite(trial.smooth_sums).all() and (is_outside or trial.log_density >= least):
                current = trial
                break

    on_bound = (best == constraints.low) | (best == constraints.high)
    on_kink = (best == constraints.kink) & (constraints.strength > 0)
    is_moving = ~(on_bound | on_kink)
    cov = np.zeros((k, k))
    cov[np.ix_(is_moving, is_moving)] = np.linalg.inv(curvature[np.ix_(is_moving, is_moving)])
    reported = current.values
    reported[free] = best if is_settled else np.nan
    recorder.record(groups, current.point[None], reported[None], np.eye(len(reported))[None][..., free], cov[None])
    recorder.se[group, free[~is_moving] if is_settled else free] = np.nan

    if not is_settled:
        recorder.result.mark(group, Status.NOT_CONVERGED, UNVERIFIED)
    elif on_bound.any():
        held = ", ".join(model.names[place] for place in free[on_bound])
        recorder.result.mark(group, Status.BOUNDARY, f"The mode has {held} at an end of its prior.")
    else:
        recorder.result.mark(group, Status.CONVERGED, "")


def _maximize_quadratic(x: Floats, slope: Floats, curvature: Floats, constraints: Constraints) -> Floats:
    """Return the best point, under the constraints, of the quadratic that has this slope and curvature at `x`.

    The unconstrained parameters are eliminated first, by a Schur complement. That does for coordinate descent what
    centring the covariates does.
    """
    bound, loose = constraints.binds, ~constraints.binds
    system = np.column_stack([slope, curvature[:, bound]])
    eliminated = np.linalg.solve(curvature[np.ix_(loose, loose)], system[loose])
    reduced = system[bound] - curvature[np.ix_(bound, loose)] @ eliminated

    moved, count = x[bound], int(bound.sum())
    sweep = sweeper(count)
    sweep(
        moved,
        reduced[:, 0].copy(),
        reduced[:, 1:].copy(),
        np.array(constraints)[:, bound].copy(),
        MOST_SWEEPS,
        LEAST_GAIN,
    )
    best = np.empty_like(x)
    best[bound] = moved
    best[loose] = x[loose] + eliminated[:, 0] - eliminated[:, 1:] @ (moved - x[bound])
    return best
