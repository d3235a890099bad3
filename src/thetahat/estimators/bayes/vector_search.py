"""The mode and the sampled posterior of a family of vectors under a prior that is not conjugate, a group at a time."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes import importance
from thetahat.estimators.bayes.mode import as_of_posterior
from thetahat.estimators.bayes.numerical import UNSAMPLED
from thetahat.estimators.bayes.posterior import IMPROPER
from thetahat.estimators.bayes.sampler_starts import distinct_modes
from thetahat.estimators.bayes.vector_draws import VectorDraws, owners, shapes_of
from thetahat.estimators.bayes.vector_model import Params, VectorModel
from thetahat.estimators.bayes.vector_priors import VectorPrior, vector_prior
from thetahat.estimators.direct.elliptical import Solution, estimates_from
from thetahat.estimators.direct.student import ENDLESS_DF, FIRST_DF, NORMAL_LIMIT
from thetahat.families.domains import DomainKind
from thetahat.models.problem import Problem
from thetahat.optimize.estimates import NO_ROWS, Estimates, Status
from thetahat.optimize.newton import maximize
from thetahat.optimize.search import tolerance
from thetahat.optimize.verdict import find_maximum
from thetahat.typing import Floats, Ints

MOST_PARAMETERS = 66  # a multivariate t in 10 dimensions
MOST_ROWS = 100_000  # in a group, where every draw meets every row
LARGEST_GUESSED_DF = 30.0
NEARLY_NORMAL_DF = 1e4
ONLY_GROUP = np.zeros(1, int)  # of a VectorModel
ROUGHLY = 1e-3  # how near a peak a sampler need start
DISTANT_PEAK = (
    "The prior's centre is thousands of the data's spreads away, and the peak that it may make there cannot be "
    "verified. Check the prior's units, or widen it."
)
UNVERIFIED = "The search stopped before it could verify a mode. Try th.posterior, or a prior without bounds."


def search_mode(problem: Problem, maximum_likelihood: Callable[[Problem], Estimates]) -> Estimates:
    """Return each group's mode. `loglik` is the likelihood's alone, and errors come from the posterior's curvature."""
    spec, prior = problem.spec, _affordable_prior(problem, with_defaults=False)
    guesses = _guesses(problem, prior, maximum_likelihood(problem))
    solutions = [_mode_of_group(problem, group, prior, guess) for group, guess in enumerate(guesses)]
    estimates = estimates_from(solutions, [*spec.family.params], spec.fixed)
    estimates.priors = dict(prior.shown)
    return estimates


def weighted_draws(
    problem: Problem, maximum_likelihood: Callable[[Problem], Estimates], rng: np.random.Generator, groups: Ints | slice
) -> VectorDraws:
    """Return the posterior of the given groups, by importance sampling from its modes."""
    prior, sizes = _affordable_prior(problem, with_defaults=True), problem.sample.rows.sizes
    if "df" in prior.improper:
        raise DataError(IMPROPER.format("df"))
    if "df" in problem.spec.family.params and sizes.max() > MOST_ROWS:
        raise DataError(
            f"The posterior of multivariate_t is not available for more than {MOST_ROWS:,} rows. With so many, a fit's "
            "distribution() and standard errors say nearly the same."
        )
    posterior = VectorDraws.empty(problem, prior.shown, owners(problem), "importance sampling")
    seed = int(rng.integers(2**31))
    guesses = list(_guesses(problem, prior, maximum_likelihood(problem)))
    for group in np.arange(len(sizes))[groups].tolist():
        guess = guesses[group]
        if isinstance(guess, str):
            posterior.faults[group] = guess
            continue
        model = VectorModel(problem, group, prior, guess, problem.spec.fixed, of_coordinates=True)
        if model.has_distant_peak():
            posterior.faults[group] = DISTANT_PEAK
        else:
            _sample_group(posterior, group, model, seed)
    return posterior


def _affordable_prior(problem: Problem, with_defaults: bool) -> VectorPrior:
    """Return the prior, unless there are too many free numbers to take differences in."""
    width = len(problem.sample.labels)
    prior = vector_prior(problem.spec, width, with_defaults)
    count = sum(domain.free_entries(width) for domain in prior.domains.values())
    if count > MOST_PARAMETERS:
        raise DataError(
            f"With these arguments a prior or posterior of {problem.spec.family.name} is not available for more than "
            f"{MOST_PARAMETERS} free numbers, and here there are {count:,}. Use a fit without a prior."
        )
    return prior


def _guesses(problem: Problem, prior: VectorPrior, plain: Estimates) -> Iterator[Params | str]:
    """Yield for each group the `plain` maximum of the likelihood, or else a neutral guess, or why there is neither."""
    neutral = _neutral_guess(problem, prior)
    for group, n in enumerate(problem.sample.rows.n):
        if not n:
            yield NO_ROWS
        elif plain.status[group] <= Status.BOUNDARY:
            guess = {name: value[group] for name, value in plain.params.items()}
            if "df" in guess:
                guess["df"] = np.minimum(guess["df"], LARGEST_GUESSED_DF)
            yield guess
        elif neutral is not None:
            yield neutral
        else:
            assert plain.messages is not None
            yield f"{plain.messages[group]} Or give a normal_inverse_wishart prior."


def _neutral_guess(problem: Problem, prior: VectorPrior) -> Params | None:
    """Return a guess that owes nothing to the data. A location and a matrix can only get theirs from a joint prior."""
    by_kind = {DomainKind.SCALAR: np.array(FIRST_DF), DomainKind.POSITIVE_VECTOR: np.ones(len(problem.sample.labels))}
    if (joint := prior.joint) is not None:
        by_kind[DomainKind.VECTOR] = np.asarray(joint.mean, float)
        by_kind[DomainKind.COVARIANCE] = np.divide(joint.scale, joint.df)
    domains = problem.spec.family.params
    if any(domain.kind not in by_kind for domain in domains.values()):
        return None
    return {name: by_kind[domain.kind] for name, domain in domains.items()}


def _mode_of_group(problem: Problem, group: int, prior: VectorPrior, guess: Params | str) -> Solution:
    """Return one group's mode, or why it has none."""
    fixed = problem.spec.fixed
    unknown = [np.full(shape, np.nan) for shape in shapes_of(problem).values()]
    if isinstance(guess, str):
        return Solution(unknown, status=Status.NO_MAXIMUM, message=guess)
    model = VectorModel(problem, group, prior, guess, fixed, of_coordinates=False)
    if model.has_distant_peak():
        return Solution(unknown, status=Status.NOT_CONVERGED, message=DISTANT_PEAK)
    found = find_maximum(model)
    best_start = model.log_densities(model.starts(ONLY_GROUP)[:, 0]).max()

    is_normal = False
    if "df" in prior.improper:  # then nothing keeps df from its limit
        normal_model = VectorModel(problem, group, prior, guess, fixed | {"df": ENDLESS_DF}, of_coordinates=False)
        limit = find_maximum(normal_model)
        if _peak_density(limit) > _peak_density(found) and _rises_to_the_limit(model, normal_model, limit):
            is_normal, model, found = True, normal_model, limit

    status = Status(found.status[0])
    is_lesser_peak = -np.inf < _peak_density(found) < best_start - 100 * tolerance(model.n, best_start)[0]
    if status == Status.NOT_CONVERGED or is_lesser_peak:
        return Solution(unknown, status=Status.NOT_CONVERGED, message=UNVERIFIED)
    if status != Status.CONVERGED:
        assert found.messages is not None
        return Solution(unknown, status=status, message=as_of_posterior(found.messages[0]))

    assert found.points is not None
    params = [value[0] for value in model.params(found.points).values()]
    information = partial(np.copy, _information_of_all(problem, model, found.cov(0)))
    solution = Solution(params, model.loglik(found.points)[0], information)
    if is_normal:
        solution.params[0] = np.array(np.inf)
        solution.status, solution.message = Status.BOUNDARY, as_of_posterior(NORMAL_LIMIT)
    return solution


def _information_of_all(problem: Problem, model: VectorModel, cov: Floats) -> Floats:
    """Return the inverse of the free parameters' covariance, with rows and columns of 0 for the fixed ones."""
    domains = problem.spec.family.params
    counts = [domain.free_entries(model.width) for domain in domains.values()]
    is_free = np.repeat([name in model.free_domains for name in domains], counts)
    information = np.zeros((len(is_free), len(is_free)))
    information[np.ix_(is_free, is_free)] = np.linalg.inv(cov)
    return information


def _peak_density(found: Estimates) -> float:
    return found.loglik[0] if found.status[0] == Status.CONVERGED else -np.inf


def _rises_to_the_limit(student: VectorModel, normal: VectorModel, limit: Estimates) -> bool:
    """Return whether the normal's mode has a higher density than the same point with a large but finite df."""
    assert limit.points is not None
    log_df_ratio = np.log([NEARLY_NORMAL_DF / student.guess["df"]])
    nearly_normal = np.column_stack([log_df_ratio, limit.points])
    return bool(student.log_densities(nearly_normal)[0] < normal.log_densities(limit.points)[0])


def _sample_group(posterior: VectorDraws, group: int, model: VectorModel, seed: int) -> None:
    """Record one group's weighted draws, or that they failed their checks."""
    runs = maximize(model.sums, model.starts(ONLY_GROUP), ONLY_GROUP, model.n, model.reach, precision=ROUGHLY)
    runs = runs.pick(slice(None), 0)
    if runs.value.max() > runs.value[runs.is_peak].max(initial=-np.inf) + 1:  # the mass is where no run could settle
        runs = runs.pick(~runs.is_peak)
    drawn = importance.sample(model.log_densities, *distinct_modes(runs.pick(slice(None), None), model.size)[0], seed)
    if drawn.is_reliable:
        values = model.values(drawn.points)[None]
        posterior.record(np.array([group]), drawn.pick(None), values, is_proper=not model.prior.improper)
    else:
        advice = "Try narrower priors, or more rows."
        posterior.faults[group] = f"The posterior could not be verified: {UNSAMPLED}. {advice}"
        posterior.needs_nuts = True
