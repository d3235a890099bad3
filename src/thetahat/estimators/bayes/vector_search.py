"""The mode and the sampled posterior of a family of rows, one group at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes import importance
from thetahat.estimators.bayes.numerical import UNSAMPLED, modes
from thetahat.estimators.bayes.posterior import IMPROPER
from thetahat.estimators.bayes.vector_draws import VectorDraws, owners, shapes_of
from thetahat.estimators.bayes.vector_model import Params, VectorModel, entries
from thetahat.estimators.bayes.vector_priors import VectorPrior, vector_prior
from thetahat.estimators.direct.elliptical import Solution, estimates_from
from thetahat.estimators.direct.student import NORMAL_LIMIT
from thetahat.models.problem import Problem
from thetahat.optimize import verdict
from thetahat.optimize.estimates import NO_ROWS, Estimates, Status
from thetahat.optimize.newton import maximize
from thetahat.optimize.search import tolerance
from thetahat.optimize.step import PEAK

MOST_PARAMETERS = 66  # a multivariate t in 10 dimensions
MOST_ROWS = 100_000  # in a group, where every draw meets every row
LARGEST_DF, ENDLESS_DF = 30.0, 1e100  # to start from; and that stands for the normal
ONLY = np.zeros(1, int)  # the groups of a VectorModel
ROUGHLY = 1e-3  # how near a peak a sampler need start
TORN = (
    "The prior's centre is thousands of the data's spreads away, and the peak that it may make there cannot be "
    "verified. Check the prior's units, or widen it."
)
UNVERIFIED = "The search stopped before it could verify a mode. Try th.posterior, or a prior without bounds."


def _prior(problem: Problem, with_defaults: bool) -> VectorPrior:
    width = len(problem.sample.labels)
    prior = vector_prior(problem.spec, width, with_defaults)
    if (count := sum(entries(kind, width) for kind in prior.kinds.values())) > MOST_PARAMETERS:
        raise DataError(
            f"With these arguments a prior or posterior of {problem.spec.family.name} is not available for more than "
            f"{MOST_PARAMETERS} free numbers, and here there are {count:,}. Use a fit without a prior."
        )
    return prior


def _guesses(problem: Problem, prior: VectorPrior, maximum_likelihood: Any) -> Iterator[Params | str]:
    """For each group the likelihood's maximum, or else the prior's centre, or else why there is no guess."""
    spec, joint = problem.spec, prior.joint
    plain = maximum_likelihood(problem)
    spare: dict[str, Any] = {"positive": 5.0, "positive vector": np.ones(len(problem.sample.labels))}
    spare |= {"vector": joint.mean, "covariance": np.divide(joint.scale, joint.df)} if joint else {}
    for group, n in enumerate(problem.sample.rows.n):
        if not n:
            yield NO_ROWS
        elif plain.status[group] <= Status.BOUNDARY:
            guess = {name: value[group] for name, value in plain.params.items()}
            yield guess | ({"df": np.minimum(guess["df"], LARGEST_DF)} if "df" in guess else {})
        elif spare.keys() >= {*spec.family.params.values()}:
            yield {name: np.asarray(spare[kind], float) for name, kind in spec.family.params.items()}
        else:
            yield f"{plain.messages[group]} Or give a normal_inverse_wishart prior."  # type: ignore[index]


def search_mode(problem: Problem, maximum_likelihood: Any) -> Estimates:
    """`loglik` is the likelihood's alone, and errors come from the curvature of the log posterior."""
    spec, prior = problem.spec, _prior(problem, with_defaults=False)
    solutions = [
        _mode(problem, group, prior, guess) for group, guess in enumerate(_guesses(problem, prior, maximum_likelihood))
    ]
    result = estimates_from(solutions, [*spec.family.params], spec.fixed)
    result.priors = prior.each
    return result


def _mode(problem: Problem, group: int, prior: VectorPrior, guess: Params | str) -> Solution:
    fixed, unknown = problem.spec.fixed, [np.full(shape, np.nan) for shape in shapes_of(problem).values()]
    if isinstance(guess, str):
        return Solution(unknown, status=Status.NO_MAXIMUM, message=guess)
    if (model := VectorModel(problem, group, prior, guess, fixed, False)).is_torn():
        return Solution(unknown, status=Status.NOT_CONVERGED, message=TORN)
    found = verdict.find_maximum(model)
    start_height, is_normal = model.log_densities(model.starts(ONLY)[:, 0]).max(), False
    if "df" in prior.improper:
        limit = verdict.find_maximum(
            normal := VectorModel(problem, group, prior, guess, fixed | {"df": ENDLESS_DF}, False)
        )
        is_normal = _height(limit) > _height(found) and _levels_off(normal, limit.points, model)
        found, model = (limit, normal) if is_normal else (found, model)
    is_lesser_peak = -np.inf < _height(found) < start_height - 100 * tolerance(model.n, start_height)[0]
    if found.status[0] == Status.NOT_CONVERGED or is_lesser_peak:
        return Solution(unknown, status=Status.NOT_CONVERGED, message=UNVERIFIED)
    if found.status[0] != Status.CONVERGED:
        message = found.messages[0].replace("The likelihood", "The posterior density")  # type: ignore[index]
        return Solution(unknown, status=found.status[0], message=message)
    points: Any = found.points
    kinds = problem.spec.family.params
    is_free = np.repeat(
        [name in model.kinds for name in kinds], [entries(kind, model.width) for kind in kinds.values()]
    )
    curvature = np.zeros((len(is_free),) * 2)
    curvature[np.ix_(is_free, is_free)] = np.linalg.inv(found.cov(0))
    solution = Solution([value[0] for value in model.params(points).values()], model.loglik(points)[0], curvature.copy)
    if is_normal:
        solution.params[0], solution.status = np.inf, Status.BOUNDARY
        solution.message = NORMAL_LIMIT.replace("The likelihood", "The posterior density")
    return solution


def _height(found: Estimates) -> float:
    return found.loglik[0] if found.status[0] == Status.CONVERGED else -np.inf


def _levels_off(normal: VectorModel, points: Any, model: VectorModel) -> bool:
    """Whether the density rises towards the normal's as df does."""
    nearly = np.column_stack([np.log([1e4 / model.first["df"]]), points])
    return bool(model.log_densities(nearly)[0] < normal.log_densities(points)[0])


def weighted_draws(problem: Problem, maximum_likelihood: Any, rng: np.random.Generator, groups: Any) -> VectorDraws:
    """Only the `groups` are sampled."""
    prior, sizes = _prior(problem, with_defaults=True), problem.sample.rows.sizes
    if "df" in prior.improper:
        raise DataError(IMPROPER.format("df"))
    if "df" in problem.spec.family.params and sizes.max() > MOST_ROWS:
        raise DataError(
            f"The posterior of multivariate_t is not available for more than {MOST_ROWS:,} rows. With so many, a fit's "
            "distribution() and standard errors say nearly the same."
        )
    found, seed = (
        VectorDraws.empty(problem, prior.each, owners(problem), "importance sampling"),
        int(rng.integers(2**31)),
    )
    guesses = [*_guesses(problem, prior, maximum_likelihood)]
    for group in np.arange(len(sizes))[groups].tolist():
        if isinstance(guess := guesses[group], str):
            found.faults[group] = guess
        elif (model := VectorModel(problem, group, prior, guess, problem.spec.fixed, True)).is_torn():
            found.faults[group] = TORN
        else:
            _sample(found, group, model, seed)
    return found


def _sample(found: VectorDraws, group: int, model: VectorModel, seed: int) -> None:
    runs = maximize(model.sums, model.starts(ONLY), ONLY, model.n, model.reach, precision=ROUGHLY).pick(slice(None), 0)
    if runs.value.max() > runs.value[runs.state == PEAK].max(initial=-np.inf) + 1:  # higher than any peak
        runs = runs.pick(runs.state != PEAK)
    drawn = importance.sample(model.log_densities, *modes(runs, model.size), seed)
    if drawn.is_reliable:
        found.record(group, drawn, model.values, not model.prior.improper)
    else:
        found.faults[group] = f"The posterior could not be verified: {UNSAMPLED}. Try narrower priors, or more rows."
