"""The posterior with which a large softmax or ordinal regression predicts: a normal, which takes no sampling.

The log posterior is concave, so a normal is close to it. But where a label is rare it is skewed, and a normal about the
mode would give that label too much probability. So the centre of a softmax is moved to where the average gradient is
0, as it is under the posterior itself. This is the variational optimum among the normal's translations. The gaps
between an ordinal's cuts are skewed the other way, and are taken at the mode of their logarithms.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.bayes.weighted_draws import WeightedDraws
from thetahat.models.blockwise import additive
from thetahat.models.layout import each_block
from thetahat.models.objective import Packed, definite, gradient_of, information, packed
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Estimates, Status
from thetahat.optimize.newton import maximize

if TYPE_CHECKING:
    from thetahat.estimators.bayes.priors import Prior
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats, Ints

MOST_SAMPLED, MOST_SAMPLED_CELLS = 16, 1200  # parameters, and a group's rows times labels
MOST_UNDER_A_PRIOR = 60  # parameters; such a fit's intervals come from the draws too, and need their tails
PAIRS = 256  # of draws, on opposite sides of the centre
FEWEST_PAIRS, CENTRING_CELLS = 24, 2**19  # the gradient is averaged over as many as keep pairs × rows × labels to this
CLOSE = 0.05  # the average gradient at which the centre stays, in posterior standard deviations
MOST_STEPS = 12
BLOCK_CELLS = 2**20
NO_MODE = "The posterior has no mode under this prior. Give the coefficients a narrower one."


def is_needed(problem: Problem) -> bool:
    """Return whether this is a regression of labels that would be slow to sample."""
    levels = problem.spec.family.levels
    if levels is None or not problem.spec.formulas:
        return False
    model = problem.model
    if not isinstance(model, RegressionModel) or model.curves:
        return False
    if problem.spec.prior is not None:
        return model.size > MOST_UNDER_A_PRIOR
    return model.size > MOST_SAMPLED or problem.sample.rows.sizes.max() * len(levels) > MOST_SAMPLED_CELLS


def posterior(problem: Problem, prior: Prior, estimates: Estimates, groups: Ints) -> WeightedDraws:
    """Return draws from each group's normal. `prior` must be complete."""
    model = problem.model
    assert isinstance(model, RegressionModel)
    target = Penalised(model, prior, of_coordinates=True)
    groups = groups[model.n[groups] > 0]
    sums = partial(_with_logarithmic_gaps, target)
    runs = maximize(sums, _starts(model, estimates, groups), groups, model.n, model.reach, model.most_steps)
    modes = runs.highest(runs.value)

    found = WeightedDraws.empty(problem, {}, model.names, "normal approximation")
    for at, group in enumerate(groups.tolist()):
        if modes.is_peak[at]:
            points = _draws(target, modes.points[at], modes.sums[at], group)
            found.record_evenly(group, model.values(points))
        else:
            found.faults[group] = NO_MODE
    return found


def _starts(model: RegressionModel, estimates: Estimates, groups: Ints) -> Floats:
    """Return a start for each group, as (1, groups, columns): its estimate, if that is a peak."""
    starts = model.starts(groups)[:1].copy()
    if estimates.points is not None:
        is_peak = estimates.status[groups] == Status.CONVERGED
        starts[0, is_peak] = estimates.points[groups[is_peak]]
    return starts


def _cut_places(model: Likelihood) -> Ints:
    """Return the places of the free cuts among the coordinates. A softmax has none."""
    return model.offsets[np.isin(model.coordinates.free, model.family.cuts)]


def _with_logarithmic_gaps(target: Penalised, points: Floats, groups: Ints) -> Packed:
    """Return the log posterior density plus the logarithms of the gaps between cuts, with its derivatives."""
    differences = np.diff(np.eye(target.size)[_cut_places(target.model)], axis=0)  # (gaps, coordinates)
    gaps = points[:, : target.size] @ differences.T
    slopes = differences / gaps[..., None]
    log_gaps = np.log(gaps.clip(min=0)).sum(axis=1)
    return target.sums(points, groups) + packed(log_gaps, slopes.sum(axis=1), -slopes.mT @ slopes)


def _draws(target: Penalised, peak: Floats, sums: Packed, group: int) -> Floats:
    """Return one group's points, from its mode and the derivatives there."""
    size, cuts = target.size, _cut_places(target.model)
    root = np.linalg.cholesky(np.linalg.inv(definite(information(sums[None], size), 0)[0]))
    errors = np.zeros((PAIRS, len(peak)))
    errors[:, :size] = _standard_normals(size) @ root.T
    centre = peak.copy()
    if not target.model.family.cuts:
        cells = int(target.sample.rows.sizes[group]) * len(target.model.offsets)
        pairs = max(FEWEST_PAIRS, CENTRING_CELLS // cells)
        centre[:size] += _shift(target, peak, root, errors[:pairs], group)
    points = centre + np.vstack([errors, -errors])
    points[:, cuts] = np.sort(points[:, cuts], axis=1)
    return points


def _standard_normals(size: int) -> Floats:
    """Return (PAIRS, size) of them. Sobol's sequence spreads them evenly, and so too the first few."""
    return scipy.special.ndtri(scipy.stats.qmc.Sobol(size, rng=0).random(PAIRS).clip(1e-12, 1 - 1e-12))


def _shift(target: Penalised, peak: Floats, root: Floats, errors: Floats, group: int) -> Floats:
    """Return the move from the mode that maximises the average log posterior over the points centre ± `errors`.

    The prior is taken as its quadratic at the mode, which the default is. The search is in units of `root`.
    """
    model, size, groups = target.model, target.size, np.array([group])
    assert isinstance(model, RegressionModel)
    of_prior = target.sums(peak[None], groups) - model.sums(peak[None], groups)
    prior_slope = gradient_of(of_prior, size)[0] @ root
    prior_curvature = root.T @ information(of_prior, size)[0] @ root
    about_peak = peak + np.vstack([errors, -errors])

    def loss_and_gradient(step: Floats) -> tuple[float, Floats]:
        points = about_peak.copy()
        points[:, :size] += root @ step
        average = _average_loglik(model, points, group)
        value = average[0] + step @ (prior_slope - prior_curvature @ step / 2)
        return -value, -(average[1:] @ root + prior_slope - prior_curvature @ step)

    options = {"gtol": CLOSE, "ftol": 0, "maxiter": MOST_STEPS}
    best = scipy.optimize.minimize(loss_and_gradient, np.zeros(size), jac=True, method="L-BFGS-B", options=options)
    return root @ best.x


@additive
def _average_loglik(model: RegressionModel, points: Floats, group: int) -> Floats:
    """Return the log-likelihood and then its gradient, averaged over the points."""
    count, q = len(points), len(model.offsets)
    constants = model.at_level(points).take(model.steady, axis=1)
    spans = [model.layout.span(a) for a in range(q)]
    block_length = 1 + BLOCK_CELLS // (q * max(count, model.size))
    total = np.zeros(1 + model.size)
    for part in model.parts:
        kernel = model.row_kernel(part.rows, model.row_jet(part)[: 1 + q])
        for block in each_block(part.rows, np.array([group]), block_length):
            jacobian = model.jacobian(block)
            designs = [jacobian[:, a, span] for a, span in enumerate(spans)]
            etas = [(points[:, spans[a]] @ designs[a].T).ravel() for a in model.varying]
            repeated = [np.tile(column, count) for column in model.columns_at(part.rows, block)]
            ends = block.length * np.arange(1, count + 1)
            jets = kernel.values([*etas, *repeated], constants, ends, job=int(part.rows.sizes[group]))
            values, *scores = jets.reshape(1 + q, count, -1).mean(axis=1)
            total += np.hstack([values.sum(), *map(np.matmul, scores, designs)])
    return total
