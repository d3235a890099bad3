"""A posterior without a closed form: importance sampling from its modes, and NUTS where that fails its checks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.data.progress import tracked
from thetahat.estimators.bayes import far_tails, importance, nuts
from thetahat.estimators.bayes.mode import rounded
from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.bayes.posterior import IMPROPER
from thetahat.estimators.bayes.priors import Prior
from thetahat.estimators.bayes.weighted_draws import WeightedDraws
from thetahat.models.objective import definite, information
from thetahat.models.problem import Problem
from thetahat.optimize.diagnosis import listed
from thetahat.optimize.edges import moved_inside
from thetahat.optimize.newton import Runs
from thetahat.optimize.search import search
from thetahat.optimize.step import ESCAPED, FLAT, PEAK
from thetahat.optimize.surrogate import Surrogate

NEGLIGIBLE = 12.0  # the log mass by which a mode may trail the best
MANY_GROUPS, KEPT_OF_EACH = 200, 4096
FEW_ROWS, MOST_EXTENDED = 40, 20  # spare rows for each of the family's parameters, and coordinates: see `_has_few_rows`
MOST_IN_VAIN = 5  # groups in a row; a run of NUTS that fails takes a minute
UNSAMPLED = "importance sampling failed its checks"
BROADEST = 0.05  # the least curvature that a first proposal assumes


class Draws(NamedTuple):
    """One group's, at the free coordinates."""

    points: np.ndarray
    weights: np.ndarray
    ess: float
    log_mass: float
    log_densities: np.ndarray
    has_far_tails: bool
    method: str
    constants: np.ndarray  # a whole point, which has the coordinates that do not vary
    extended: Callable[[], "Draws"] | None = None  # with draws in the far tails, if it lacks them and can have them


class Start(NamedTuple):
    """For NUTS, where importance sampling has failed."""

    point: np.ndarray
    cov: np.ndarray


def weighted_draws(
    problem: Problem,
    model: Any,
    prior: Prior,
    shown: dict[str, Any],
    rng: np.random.Generator,
    groups: Any,
    may_walk: bool,
) -> WeightedDraws:
    count, target, seed = len(model.n), Penalised(model, prior, of_coordinates=True), int(rng.integers(2**31))
    found = WeightedDraws.empty(problem, shown, model.names)
    methods: dict[str, None] = {}
    smooth: Any = Penalised(model, rounded(prior), of_coordinates=True)

    def record(group: int, draws: Draws) -> None:
        def values_at(free: np.ndarray) -> np.ndarray:
            return target.drawn_values(group, _whole(free, draws.constants))

        found.record(group, draws, values_at, not prior.improper)
        if np.isnan(found.sds[group]).any() and draws.extended:  # the far tails tell whether the moments exist
            draws = draws.extended()
            found.record(group, draws, values_at, not prior.improper)
        found.plan_nodes(group, draws, KEPT_OF_EACH if count > MANY_GROUPS else None)
        methods[draws.method] = None

    unsampled: dict[int, Start] = {}
    for batch, runs in search(smooth, np.intersect1d(np.arange(count)[groups], np.flatnonzero(model.n))):
        runs = moved_inside(smooth, runs, batch)
        for at, group in enumerate(batch.tolist()):
            match _sampled(target, runs.pick(slice(None), at), group, seed):
                case Draws() as draws:
                    record(group, draws)
                case Start() as start:
                    unsampled[group] = start
                case fault:
                    found.faults[group] = fault
    in_vain = 0
    for group, start in tracked(unsampled.items(), len(unsampled), "Sampling groups by NUTS"):
        if may_walk and in_vain < MOST_IN_VAIN:
            free, size, fault = nuts.sample(target, *start, group, seed)
            in_vain = in_vain + 1 if fault else 0
        else:
            fault = UNSAMPLED + f", and NUTS was given up after failing in {in_vain} other groups" * may_walk
            found.needs_nuts = True
        if fault:
            found.faults[group] = _unverified(target, fault)
        else:
            weights, log_densities = (
                np.full(len(free), 1 / len(free)),
                target.log_densities(_whole(free, start.point), group),
            )
            record(group, Draws(free, weights, size, np.nan, log_densities, False, "NUTS", start.point))
    found.method = ", ".join(methods)
    return found


def _whole(free: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Points with these free coordinates, and the constants of another."""
    points = np.empty((len(like), len(free)))  # by columns, which is how formulas read them
    points[: free.shape[1]], points[free.shape[1] :] = free.T, like[free.shape[1] :, None]
    return points.T


def _sampled(target: Penalised, runs: Runs, group: int, seed: int) -> Draws | Start | str:
    """One group's draws, where NUTS should start, or why there is no posterior."""
    best = runs.pick(int(runs.value.argmax()))
    if best.value == -np.inf:
        return "No parameter values were found that both the prior and the data allow."
    target.peaks[group] = best.points
    (centres, covs), whole = modes(runs, target.size), partial(_whole, like=best.points)
    low, high = target.prior.bounds(len(target.names))
    if np.isfinite(low - high).any() or np.any(low > [each.low for each in target.ranges]):
        centres, covs = _into_bounds(target, whole, centres, covs, low, high)
    if loose := _loose(target, whole, runs, centres[0], covs[0], group):
        return IMPROPER.format(listed(loose))

    def exact(free: np.ndarray) -> np.ndarray:
        return target.log_densities(whole(free), group)

    def as_draws(drawn: importance.Weighted) -> Draws:
        fields = drawn.points, drawn.weights, drawn.ess, drawn.log_mass, drawn.log_densities, drawn.has_far_tails
        return Draws(*fields, "importance sampling", best.points)

    if drawn := _from_subsample(target, whole, exact, centres, covs, group, seed):
        return as_draws(drawn)
    extend = partial(far_tails.extended, log_density=exact, seed=seed)
    drawn = importance.sample(exact, centres, covs, seed, extend=extend if _has_few_rows(target, group) else None)
    if drawn.is_reliable:
        may_extend = not drawn.has_far_tails and target.size <= MOST_EXTENDED
        return as_draws(drawn)._replace(extended=(lambda: as_draws(extend(drawn))) if may_extend else None)
    is_outside = drawn.ess and target.log_densities(whole(centres[:1]), group)[0] == -np.inf
    return Start(whole(drawn.points[[drawn.weights.argmax()]] if is_outside else centres[:1])[0], covs[0])


def _has_few_rows(target: Penalised, group: int) -> bool:
    """Whether a new value's far tails depend on parameters that ordinary draws do not reach.

    Rows that are censored on one side are not counted, since a thousand survivors say little of a Weibull's shape.
    """
    parts = [part.rows for part in target.sample.parts if part.sign > 0 and part.kind in ("exact", "between")]
    spare = sum(rows.n[group] for rows in parts) - target.size
    return bool(spare <= FEW_ROWS * len(target.coordinates.free) and target.size <= MOST_EXTENDED)


def _from_subsample(
    target: Penalised, whole: Callable, exact: Callable, centres: np.ndarray, covs: np.ndarray, group: int, seed: int
) -> importance.Weighted | None:
    """Draws for many rows at the cost of a few, if they pass a check on all the rows."""
    if len(centres) > 1 or not (near := Surrogate.at(target, whole(centres).copy(), np.array([group]))):
        return None

    def rough(free: np.ndarray) -> np.ndarray:
        return near.thin.log_densities(points := whole(free), group) + near.gap(points, 0)[0]

    drawn = importance.sample(rough, centres, covs, seed, least=0.05)  # far out, the quadratic runs away
    return drawn if drawn.is_reliable and importance.agree(rough, exact, drawn) else None


def _unverified(target: Penalised, fault: str) -> str:
    improper = listed([target.names[at] for at in target.prior.improper])
    advice = f"It may be improper: give {improper} a proper prior" if improper else "Try narrower priors"
    return f"The posterior could not be verified: {fault}. {advice}."


def modes(runs: Runs, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct peaks that have any mass, heaviest first. A kink or a bound can leave no peak; then the highest
    run."""
    peaks = runs.pick(runs.state == PEAK) if (runs.state == PEAK).any() else runs.pick([runs.value.argmax()])
    curvatures = definite(information(peaks.sums, k), np.where(peaks.state == PEAK, 0, BROADEST))
    masses, kept = peaks.value - np.linalg.slogdet(curvatures)[1] / 2, list[int]()
    for at in np.argsort(-masses):
        gaps = (peaks.points[kept] - peaks.points[at])[:, :k]
        if masses[at] > masses.max() - NEGLIGIBLE and np.all(np.vecdot(gaps @ curvatures[at], gaps) > 0.25):
            kept.append(at)
    return peaks.points[kept, :k], definite(np.linalg.inv(curvatures[kept]), 0)


def _into_bounds(
    target: Penalised, whole: Any, centres: np.ndarray, covs: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The search ignores a prior's bounds. Each that a mode breaks, or that is narrow, is taken for an observation."""
    centre, precision = centres[0].copy(), np.linalg.inv(covs[0])
    for _ in range(60):
        (values,), (jacobian,) = target.report(whole(centre[None]))
        sd = np.sqrt(np.vecdot(jacobian @ covs[0], jacobian))
        beyond = np.maximum(np.maximum(low - values, values - high), 0)
        width = np.minimum((high - low) / 3, np.where(beyond > 0, sd, np.inf))
        if not beyond.any():
            break
        rows = (jacobian / width[:, None])[beyond > 0]
        wanted = ((values.clip(low + width / 10, high - width / 10) - values) / width)[beyond > 0]
        step = covs[0] @ rows.T @ np.linalg.pinv(rows @ covs[0] @ rows.T) @ wanted
        centre += step / max(1, abs(step[target.reach < 1e3]).max(initial=0))
    rows = np.nan_to_num(jacobian / width[:, None])
    if np.array_equal(centre, centres[0]) and len(centres) > 1:
        return centres, covs
    return centre[None], np.linalg.inv(precision + rows.T @ rows)[None]


def _loose(target: Penalised, whole: Any, runs: Runs, centre: np.ndarray, cov: np.ndarray, group: int) -> list[str]:
    """The parameters under an improper prior along which the posterior does not fall away."""
    improper, k = target.prior.improper, target.size
    if not improper:
        return []
    jacobian = target.report(whole(centre[None]))[1][0][improper]
    rays = np.vstack([jacobian != 0, jacobian @ cov * jacobian.any(axis=0)])  # alone, and with their like following
    rays = np.vstack([rays, -rays]) / abs(np.vstack([rays, rays])).max(axis=1, keepdims=True)
    distance = np.where((rays != 0) @ (target.reach < 1e3), 80, 1e3 * np.sqrt(cov.diagonal().max()) + 80)[:, None]
    near, far = target.log_densities(whole(centre + np.vstack([distance * rays, 2 * distance * rays])), group).reshape(
        2, -1
    )
    top = target.log_densities(whole(centre[None]), group)[0]
    is_loose = (
        ((far > near - 0.5) & (far > top - np.tile(np.repeat([1e4, 20], len(improper)), 2))).reshape(4, -1).any(axis=0)
    )
    if not (runs.state == PEAK).any() and (best := runs.pick(int(runs.value.argmax()))).state in (FLAT, ESCAPED):
        travel = (best.points - best.origins)[:k]
        is_loose |= (abs(jacobian) > 0) @ (abs(travel) > 6)
    return [target.names[at] for at, loose in zip(improper, is_loose, strict=True) if loose]
