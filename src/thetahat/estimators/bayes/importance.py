"""Adaptive importance sampling with quasi-random points, from a Student t at each mode."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

DF = 8.0
ENOUGH, HOPELESS = 4000, 400  # effective draws
LARGEST_SHAPE = 0.7  # Pareto k̂, above which weights cannot be trusted
PILOT, DEFAULT_INTERVALS, MOST = 2**11, 2**13, 2**18
ROUNDS, PARTS = 16, 6
FINE, ROUGH = 0.03, 0.25  # relative errors of a moment; between them its tail decides
TAIL_PROBES = (1e-2, 1e-4, 1e-7)  # tail probabilities: a power is measured between two, and moments end at the last
TAIL_MARGIN = 0.25  # by which that power must exceed a moment's order
HEAVY = 0.8  # Pareto k̂ of a moment's terms: from 1 it does not exist, and k̂ errs low
GOOD = 0.3  # the share of draws that are effective
CHECKED, HARMLESS = 22, 0.005  # draws, and an error in their log weights: a third of what 4,000 draws leave in doubt


class Weighted(NamedTuple):
    points: np.ndarray
    weights: np.ndarray  # which sum to 1
    log_mass: float
    ess: float
    pareto_k: float
    log_densities: np.ndarray  # the posterior's, up to a constant
    log_proposal: np.ndarray
    centres: np.ndarray  # of the proposal's Student t's, which have equal shares
    roots: np.ndarray
    has_far_tails: bool = False

    @property
    def is_reliable(self) -> bool:
        return self.ess >= ENOUGH and self.pareto_k < LARGEST_SHAPE


@lru_cache(maxsize=32)
def standard_points(k: int, count: int, seed: int) -> np.ndarray:
    """Points of a standard multivariate t, as columns: NumPy is slow along short rows."""
    cube = scipy.stats.qmc.Sobol(k + 1, rng=seed).random(count).clip(1e-12, 1 - 1e-12)
    return (scipy.special.ndtri(cube[:, 1:]) / np.sqrt(scipy.special.chdtri(DF, cube[:, :1]) / DF)).T.copy()


def log_student(points: np.ndarray, centre: np.ndarray, root: np.ndarray) -> np.ndarray:
    k, white = len(centre), np.linalg.inv(root) @ (points - centre).T
    constant = scipy.special.gammaln((DF + k) / 2) - scipy.special.gammaln(DF / 2) - k / 2 * np.log(DF * np.pi)
    return constant - np.log(root.diagonal()).sum() - (DF + k) / 2 * np.log1p((white * white).sum(axis=0) / DF)


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def sample(
    height: Callable[[np.ndarray], np.ndarray],
    centres: np.ndarray,
    covs: np.ndarray,
    seed: int,
    least: float = 0.0,
    extend: Callable[[Weighted], Weighted] | None = None,
) -> Weighted:
    """The last and best attempt, reliable or not. It gives up on a share of effective draws below `least`.

    `extend` adds draws in the tails to a full attempt, which may be all that it lacks to be reliable.
    """
    k, roots, rng = centres.shape[1], np.linalg.cholesky(covs), np.random.default_rng(seed)
    total, best, stalls, is_final = max(PILOT, 100 * k), 0.0, 0, False
    for attempt in range(ROUNDS):
        standard = standard_points(k, 2 ** int(np.ceil(np.log2(total / len(centres)))), seed + attempt % 2)
        points = np.hstack(centres[..., None] + roots @ standard).T
        each = np.array([log_student(points, centre, root) for centre, root in zip(centres, roots, strict=True)])
        proposal = (top := each.max(axis=0)) + np.log(np.exp(each - top).mean(axis=0)) if len(each) > 1 else each[0]
        log_densities = height(points)
        log_weights, source = log_densities - proposal, (log_densities, proposal, centres, roots)
        if log_weights.max() == -np.inf:
            roots, found = roots / 10, Weighted(points, np.zeros(len(points)), np.nan, 0.0, np.inf, *source)
            continue
        weights = normalised(log_weights)
        log_mass = log_weights.max() - np.log(weights.max() * len(points))
        found = Weighted(points, weights, log_mass, worst_ess(points, weights), pareto_shape(weights), *source)
        if is_final and extend and found.ess > ENOUGH / 2 and (longer := extend(found)).is_reliable:
            return longer
        # Draws far out with too much weight have found a region that the proposal misses, such as a plateau.
        may_add = k <= 8 and len(centres) < 3 * PARTS and attempt < ROUNDS - 3
        if is_final and (found.is_reliable or (total >= MOST and not may_add)):
            break
        if (efficiency := max(found.ess, 1e-3) / len(points)) < least:
            break
        best, stalls = max(best, efficiency), stalls + (efficiency < 1.3 * best)
        if efficiency < 0.6:
            try:
                centres, roots = _adapted(points, log_weights, each - proposal, centres, roots)
            except np.linalg.LinAlgError:  # the weight has run off to where floats end
                break
        if is_final and may_add and (found.pareto_k >= LARGEST_SHAPE or total >= MOST):
            centres = np.vstack([centres, points[np.argsort(-log_weights)[:2]]])
            roots, total, stalls, is_final = np.vstack([roots, 2 * roots[[0, 0]]]), 4 * PILOT, -1, False
        elif (stalls or attempt > 2) and efficiency < GOOD and len(centres) < PARTS and k <= 8:  # curved: use several
            centres = np.vstack([centres, points[rng.choice(len(points), PARTS, p=normalised(0.7 * log_weights))]])
            roots, total, stalls, is_final = np.vstack([1.5 * roots, 0.7 * roots[[0] * PARTS]]), 4 * PILOT, -2, False
        elif is_final or efficiency > GOOD or stalls > 1 or attempt >= ROUNDS - 4:
            if is_final and efficiency * MOST < HOPELESS:
                break
            wanted = ENOUGH * (0.75 if extend and not is_final else 1.3)
            total, is_final = min(MOST, max(DEFAULT_INTERVALS, wanted / efficiency, 2 * total * is_final)), True
    return found


def _adapted(
    points: np.ndarray, log_weights: np.ndarray, log_shares: np.ndarray, centres: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Moves each t to the moments of its share. Where a few points have all the weight, it is first spread out."""
    centres, roots, k = centres.copy(), roots.copy(), points.shape[1]
    for at, log_share in enumerate(log_shares):
        for temper in 0.6 ** np.arange(40):
            weights = normalised(temper * log_weights + log_share)
            if weights @ weights < 1 / (20 * k + 50):
                break
        centres[at] = weights @ points
        white = np.linalg.inv(roots[at]) @ (points - centres[at]).T
        trust = 1 / (1 + 2 * k * (weights @ weights))
        cov = trust * (white * weights) @ white.T + (1 - trust + 1e-9) * np.eye(k)
        roots[at] = roots[at] @ np.linalg.cholesky(cov)
    return centres, roots


def worst_ess(points: np.ndarray, weights: np.ndarray) -> float:
    squares = (points - weights @ points) ** 2
    return float(min(1 / (weights @ weights), np.nan_to_num((weights @ squares) / (weights**2 @ squares)).min()))


def agree(rough: Callable, exact: Callable, drawn: Weighted) -> bool:
    """Whether two log densities do, at draws spread evenly over the weight from its middle to its fringe."""
    white = np.linalg.qr(drawn.points - drawn.weights @ drawn.points).Q
    order = np.argsort(np.vecdot(white, white))
    shares = np.append((np.arange(CHECKED) + 0.5) / CHECKED, [0.995, 0.999])
    points = drawn.points[order[np.searchsorted(np.cumsum(drawn.weights[order]), shares)]]
    return bool(np.sqrt(np.mean((rough(points) - exact(points)) ** 2)) < HARMLESS)


def moments(values: np.ndarray, weights: np.ndarray, has_far_tails: bool) -> tuple[float, float]:
    """One parameter's mean and sd. NaN where the tail is too heavy for it to exist, or for the draws to settle it."""
    centre = np.median(values[:: 1 + len(values) // 1024])  # not the mean, which one draw can carry off
    offsets = values - centre
    largest = abs(offsets).max()
    if largest == 0:
        return centre, 0.0
    power = None
    if has_far_tails:
        power, largest = _tail(abs(offsets), weights)
        offsets = offsets.clip(-largest, largest)  # what lies beyond is a matter of the seed
    has_mean, has_sd = (_is_settled(weights * abs(offsets / largest) ** order, order, power) for order in (1, 2))
    shift = weights @ offsets
    sd = largest * np.sqrt(weights @ ((offsets - shift) / largest) ** 2)
    return centre + shift if has_mean else np.nan, sd if has_mean and has_sd else np.nan


def _tail(gaps: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the power of a gap by which the probability of a larger one falls, and the gap at the last probe.

    Moments of an order below that power exist.
    """
    order = np.argsort(-gaps)
    log_beyond = np.log(np.cumsum(weights[order]) - weights[order] / 2)
    probes = np.log(TAIL_PROBES)
    log_gaps = np.interp(probes, log_beyond, np.log(gaps[order] + 1e-300))
    return float((probes[0] - probes[1]) / (log_gaps[1] - log_gaps[0])), float(np.exp(log_gaps[2]))


def _is_settled(terms: np.ndarray, order: int, tail_power: float | None) -> bool:
    """Whether the sum of a moment's terms can be trusted. The tail's power is known where draws reach far."""
    error = np.linalg.norm(terms) / terms.sum()
    if tail_power is None:
        return bool(error <= FINE or (error <= ROUGH and pareto_shape(terms) < HEAVY))
    return bool(error <= FINE or (error <= ROUGH and tail_power > order + TAIL_MARGIN))


def pareto_shape(weights: np.ndarray) -> float:
    """Of the largest weights, by Zhang and Stephens' (2009) estimate for the generalised Pareto."""
    count = int(3 * np.sqrt(len(weights)))
    tail = np.sort(np.partition(weights, -count - 1)[-count - 1 :])
    excess = tail[1:] - tail[0]
    if tail[-1] < 4 * tail[-20]:  # a bounded tail, on which the estimate is erratic: Hill's, from the very top, is not
        return float(np.log(tail[-19:] / tail[-20]).mean())
    if not excess[count // 4] > 0:
        return np.inf
    grid = 1 / excess[-1] + (1 - np.sqrt(40 / (np.arange(40) + 0.5))) / (3 * excess[count // 4])
    shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
    best = normalised(count * (np.log(-grid / shapes) - shapes - 1)) @ grid
    return float(np.log1p(-best * excess).mean())
