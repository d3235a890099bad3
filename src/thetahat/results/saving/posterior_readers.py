"""Reads each kind of posterior that `posteriors` writes, and checks that its numbers are possible.

Each reader takes the node, the problem, and each group's fault. The numbers of a group with a fault are not checked.
"""

from collections.abc import Callable

import numpy as np

from thetahat.estimators.bayes.augmentation import AugmentedPosterior
from thetahat.estimators.bayes.conjugate import ScalarPosterior, member
from thetahat.estimators.bayes.linear import LinearPosterior, is_gaussian
from thetahat.estimators.bayes.pooled import PooledPosterior
from thetahat.estimators.bayes.posterior import ParameterPosterior
from thetahat.estimators.bayes.priors import Prior, Term
from thetahat.estimators.bayes.shares import DirichletPosterior
from thetahat.estimators.bayes.vector_draws import VectorDraws, owners, shaped
from thetahat.estimators.bayes.weighted_draws import Nodes, WeightedDraws
from thetahat.estimators.bayes.wishart import WishartPosterior
from thetahat.families.domains import is_covariance
from thetahat.families.parametric import Parametric
from thetahat.families.traits import Gaussian, Response
from thetahat.families.vector import VectorFamily
from thetahat.models.moments import Moments
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.results.saving import many_levels, regression_posteriors
from thetahat.results.saving.nodes import Node
from thetahat.results.saving.regressions import regression_of
from thetahat.results.saving.specifications import Families, read_family, read_priors
from thetahat.typing import Bools, Floats, Numbers, Objects

Reader = Callable[[Node, Problem, Objects], ParameterPosterior]

MOST_SAMPLED = 1000  # columns of a vector family, whose draws have their square
MOST_PRIOR_DRAWS = 4096  # of a pooled prior
POSITIVE_DEFINITE = "symmetric and positive definite"


def read_posterior(node: Node, problem: Problem, families: Families, with_priors: bool) -> ParameterPosterior:
    """Return what `write_posterior` wrote."""
    count = len(problem.sample.rows.n)
    faults = node["faults"].texts(count)
    readers = _readers_for(problem.spec)
    posterior = readers[node["kind"].text(readers)](node, problem, faults)
    if with_priors:
        posterior.priors = dict(read_priors(node["priors"], families))
        posterior.evidence = node["log_evidence"].numbers(count)
        posterior.terms = _read_scaled_priors(node["scaled_priors"], problem, families)
    pooled = node.optional("pooled")  # the first format has just the one prior
    return _read_pooled(pooled, posterior) if pooled else posterior


def _readers_for(spec: Specification) -> dict[str, Reader]:
    """Return the kinds of posterior that this model can have, each with its reader."""
    if spec.has_several_responses:
        return dict(regression_posteriors.READERS)
    family = spec.family
    readers: dict[str, Reader] = {}
    if family.conjugate is not None and not (spec.formulas or spec.fixed):
        readers["conjugate"] = _read_conjugate
    if family.response is Response.LABELS:
        readers["dirichlet"] = _read_dirichlet
    if family.response is Response.NUMBER and is_gaussian(spec):
        readers["linear"] = _read_linear
    if family.response is Response.NUMBER and spec.formulas:
        readers |= many_levels.readers_for(spec)
    if family.response is Response.VECTOR and family.gaussian is Gaussian.VALUES:
        readers["wishart"] = _read_wishart
        readers["augmented"] = _read_augmented
    if family.response is not Response.LABELS:
        readers["draws"] = _read_weighted_draws
    return readers


def _parameter_names(problem: Problem) -> list[str]:
    """Return the name of each column of a draw. The entries of a vector all have the vector's."""
    if problem.spec.family.response is Response.VECTOR:
        return owners(problem)
    return problem.model.names if problem.covariates else [*problem.spec.family.params]


def _read_conjugate(node: Node, problem: Problem, faults: Objects) -> ScalarPosterior:
    first = node["first"].finite(among=faults == "", above=0)
    second = node["second"].finite(among=faults == "", above=0)
    partner = problem.spec.family.conjugate
    assert partner is not None
    return ScalarPosterior(problem, faults, member(partner, first, second))


def _read_dirichlet(node: Node, problem: Problem, faults: Objects) -> DirichletPosterior:
    every_group = np.ones(len(faults), bool)
    return DirichletPosterior(
        problem, faults, node["alpha"].finite(len(problem.sample.labels), among=every_group, above=0)
    )


def _read_linear(node: Node, problem: Problem, faults: Objects) -> LinearPosterior:
    is_usable, names = faults == "", _parameter_names(problem)
    coefficients = len(names) - 1  # the last name is the sd
    free = coefficients - 1 if problem.spec.family.main in problem.spec.fixed else coefficients
    return LinearPosterior(
        problem,
        faults,
        names=names,
        centre=node["centre"].finite(coefficients, among=is_usable),
        spread=node["spread"].finite(free, free, among=is_usable),
        df=np.where(is_usable, node["df"].finite(among=is_usable, above=0), np.nan),
        scale=node["scale"].finite(among=is_usable, above=0),
    )


def _read_wishart(node: Node, problem: Problem, faults: Objects) -> WishartPosterior:
    is_usable, width = faults == "", len(problem.sample.labels)
    is_mean_known = "mean" in problem.spec.fixed
    kappa = np.full(len(faults), np.inf) if is_mean_known else node["kappa"].finite(among=is_usable, above=0)
    mean = node["mean"].finite(width, among=is_usable)
    scale = node["scale"].finite(width, width, among=is_usable)
    node["scale"].require(is_covariance(scale[is_usable]), POSITIVE_DEFINITE)
    df = np.where(is_usable, node["df"].finite(among=is_usable, above=width - 1), np.nan)
    return WishartPosterior(problem, faults, Moments(kappa, mean, scale), df)


def _read_augmented(node: Node, problem: Problem, faults: Objects) -> AugmentedPosterior:
    count, width = len(faults), len(problem.sample.labels)
    means = node["mean_draws"].numbers(None, count, width)
    covs = node["cov_draws"].numbers(len(means), count, width, width)
    node["cov_draws"].require(len(covs) and is_covariance(covs[:, faults == ""]), POSITIVE_DEFINITE)
    closed = _read_wishart(node, problem, faults)
    return AugmentedPosterior(problem, faults, closed.posterior, closed.df, means, covs, node["ess"].numbers(count))


def _read_weighted_draws(node: Node, problem: Problem, faults: Objects) -> WeightedDraws:
    node["mean"].require(len(problem.sample.labels) <= MOST_SAMPLED, f"of at most {MOST_SAMPLED:,} columns")
    names, count = _parameter_names(problem), len(faults)
    draws = _read_draws(node, problem, faults == "")
    nodes = node.optional("nodes")  # the first format has none
    kind = VectorDraws if problem.spec.family.response is Response.VECTOR else WeightedDraws
    return kind(
        problem,
        faults,
        names=names,
        values=[each.values for each in draws],
        weights=[each.weights for each in draws],
        sizes=node["ess"].numbers(count),
        means=node["mean"].numbers(count, len(names)),
        sds=node["sd"].numbers(count, len(names)),
        method=node["method"].text(),
        node_sets=[*_read_draws(nodes, problem, faults == "")] if nodes else None,
    )


def _read_draws(node: Node, problem: Problem, is_usable: Bools) -> list[Nodes]:
    """Return each group's draws with their weights."""
    weights = node["weights"].numbers(None)
    counts = node["counts"].counts(len(is_usable), len(weights))
    node["counts"].require(counts.all() and counts.sum() == len(weights), "those of the weights")
    draws = node["draws"].numbers(len(weights), len(_parameter_names(problem)))
    starts = np.cumsum(counts) - counts
    totals = np.add.reduceat(weights, starts)
    are_shares = (weights >= 0).all() and np.all(abs(totals[is_usable] - 1) < 1e-9)
    node["weights"].require(are_shares, "shares that add up to 1")
    _check_draws(node["draws"], problem, draws[np.repeat(is_usable, counts)])
    return [Nodes(*own) for own in zip(np.split(draws, starts[1:]), np.split(weights, starts[1:]), strict=True)]


def _check_draws(node: Node, problem: Problem, draws: Floats) -> None:
    """Require each parameter of (draws, parameters) to be in its range."""
    family = problem.spec.family
    if isinstance(family, VectorFamily):
        for name, values in shaped(problem, draws).items():
            family.checked(name, values)
        return
    regression = regression_of(problem)
    ranges = regression.ranges if regression else [domain.range for domain in family.params.values()]
    for name, allowed, column in zip(_parameter_names(problem), ranges, draws.T, strict=True):
        is_inside = (column >= allowed.low) & (column <= allowed.high)
        node.require(np.isfinite(column) if allowed.circular else is_inside, f"{allowed} for {name}")


def _read_pooled(node: Node, summary: ParameterPosterior) -> PooledPosterior:
    """Return a posterior that averages over draws of a learnt prior. `summary` is that under the best single prior."""
    problem = summary.problem
    node.require(problem.spec.prior == "pooled" and summary.method == "exact", 'that of prior="pooled"')
    if isinstance(summary, ScalarPosterior):
        size = 2  # the parameters of a beta or a gamma
    else:
        size = 1 if problem.spec.family.response is Response.NUMBER else len(problem.sample.labels)
    has_moments = isinstance(summary, LinearPosterior | WishartPosterior)
    shapes: dict[str, tuple[int, ...]] = {"counts": (size,)}
    if has_moments:
        shapes = {"n": (), "mean": (size,), "scatter": (size, size), "df": ()}

    first = next(iter(shapes))
    draw_count = len(node["prior_draws"][first].numbers(None, *shapes[first]))
    node["prior_draws"].require(0 < draw_count <= MOST_PRIOR_DRAWS, f"1 to {MOST_PRIOR_DRAWS:,} draws")
    every_draw, every_group = np.ones(draw_count, bool), np.ones(len(summary.faults), bool)
    draws, statistics = {}, {}
    for name, shape in shapes.items():
        lowest = {"mean": -np.inf, "scatter": -np.inf, "df": size - 1}.get(name, 0)
        draws[name] = node["prior_draws"][name].finite(*shape, among=every_draw, above=lowest)
        statistics[name] = node["statistics"][name].finite(*shape, among=every_group)
        node["statistics"][name].require(statistics[name] >= min(lowest, 0), "at least 0")
    if has_moments:
        updated = draws["scatter"][0] + statistics["scatter"]
        node.require(is_covariance(draws["scatter"]) and is_covariance(updated), POSITIVE_DEFINITE)
    return PooledPosterior(summary, draws, statistics, node["learnt_from"].count(2**53), float(node["ess"].numbers()))


def _read_scaled_priors(node: Node, problem: Problem, families: Families) -> Prior:
    """Return the default priors as the first data scaled them."""

    def one_or_by_group(each: Node) -> Numbers:
        return each.numbers(len(problem.sample.rows.n)) if each.array().ndim else float(each.array())

    terms = []
    for each in node.entries():
        family = read_family(each["family"], families)
        each["family"].require(family.response is Response.NUMBER and not family.known, "a continuous family")
        params = {name: one_or_by_group(values) for name, values in each["params"].fields(family.params).items()}
        place = each["place"].count(len(_parameter_names(problem)) - 1)
        terms.append(Term([place], Parametric(family, params), origin=one_or_by_group(each["origin"]), is_default=True))
    return Prior(terms)
