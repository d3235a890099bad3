"""A fit's estimates, with their limits and their corrections for bias."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from thetahat.estimators.bayes.vector_draws import shapes_of
from thetahat.families.family import Limit
from thetahat.families.vector import VectorFamily, is_covariance
from thetahat.inference.bias import Bias
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import STATUSES, Estimates, Status
from thetahat.results.saving.nodes import Node, numbers, texts
from thetahat.results.saving.specifications import Families, read_priors, write_priors

MOST_COV = {"number": 2**24, "vector": 2**20, "labels": 2**20}  # cells; a larger `cov` is left out


def write_estimates(estimates: Estimates, family: Any, pick: slice) -> dict[str, Any]:
    groups, bias, points = np.arange(len(estimates.status))[pick], estimates.bias, estimates.points
    is_small = len(groups) * _entries(estimates.params) ** 2 <= MOST_COV[family.response]
    correction = None
    if bias is not None and points is not None:
        parts = {"point": points, "bias": bias.of_coordinates, "cov": bias.cov}
        correction = {name: numbers(each[pick]) for name, each in parts.items()}
    return _write_point(estimates, pick) | {
        "se": {name: numbers(estimates.se[name][pick]) for name in estimates.params},
        "cov": numbers(estimates.cov(groups)) if is_small else None,
        "loglik": numbers(estimates.loglik[pick]),
        "free": int(estimates.free),
        "unestimated": None if estimates.unestimated is None else numbers(estimates.unestimated[pick]),
        "messages": None if estimates.messages is None else texts(estimates.messages[pick]),
        "caveats": None if estimates.caveats is None else texts(estimates.caveats[pick]),
        "priors": None if estimates.priors is None else write_priors(estimates.priors),
        "plugged": estimates.uncorrected and _write_point(estimates.uncorrected, pick),
        "is_bias_first_order": bias is not None,
        "correction": correction,
    }


def _write_point(estimates: Estimates, pick: slice) -> dict[str, Any]:
    """What a distribution needs."""
    limits = [
        {
            "family": limit.family.name,
            "groups": numbers(np.flatnonzero(reached[pick])),
            "estimates": _write_point(theirs, pick),
        }
        for limit, reached, theirs in estimates.limits
        if reached[pick].any()
    ]
    return {
        "status": texts(STATUSES[estimates.status[pick]]),
        "params": {name: numbers(values[pick]) for name, values in estimates.params.items()},
        "limits": limits,
    }


def _entries(params: dict[str, np.ndarray]) -> int:
    """A matrix counts by its lower triangle."""
    shapes = [values.shape[1:] for values in params.values()]
    return sum(shape[0] * (shape[0] + 1) // 2 if len(shape) == 2 else int(np.prod(shape)) for shape in shapes)


def read_estimates(node: Node, problem: Any, families: Families) -> Estimates:
    family, model = problem.spec.family, problem.model if problem.covariates else None
    found, count = _read_point(node, problem, family, model), len(problem.sample.rows.n)
    errors = node["se"].fields(found.params)
    found.se = {name: each.numbers(*found.params[name].shape) for name, each in errors.items()}
    node["se"].require(not any((each < 0).any() for each in found.se.values()), "at least 0")
    size = _entries(found.params)
    found.cov = node["cov"].numbers(count, size, size).__getitem__ if node["cov"] else problem.cov_again
    found.loglik, found.free = node["loglik"].numbers(count), node["free"].count(size)
    if unestimated := node.optional("unestimated"):
        found.unestimated = unestimated.numbers(count)
        unestimated.require(~((found.unestimated < 0) | (found.unestimated > found.free)), f"from 0 to {found.free}")
    found.messages, found.caveats = (
        node[name].texts(count) if node[name] else None for name in ("messages", "caveats")
    )
    found.priors = read_priors(node["priors"], families) if node["priors"] else None
    found.uncorrected = _read_point(node["plugged"], problem, family, model) if node["plugged"] else None
    if node["is_bias_first_order"].flag():
        found.bias = Bias(*[np.empty(0)] * 4)
    if correction := node["correction"]:
        correction.require(found.bias is not None and family.response == "number", "null")
        k, coordinates = problem.model.size, problem.model.coordinates
        found.points = correction["point"].numbers(count, k + len(coordinates.columns) - len(coordinates.free))
        found.bias = found.bias._replace(
            of_coordinates=correction["bias"].numbers(count, k), cov=correction["cov"].numbers(count, k, k)
        )
    return found


def _read_point(node: Node, problem: Problem, family: Any, model: RegressionModel | None) -> Estimates:
    count, codes = len(problem.sample.rows.n), {name: code for code, name in enumerate(STATUSES.tolist())}
    status = np.array([codes.get(name, -1) for name in node["status"].texts(count).tolist()])
    node["status"].require(status >= 0, f"among {', '.join(codes)}")
    params = {}
    for at, (name, each) in enumerate(node["params"].fields(model.names if model else family.params).items()):
        if isinstance(family, VectorFamily):
            params[name] = each.numbers(count, *shapes_of(problem)[name])
            _check_vectors(each, family, name, params[name], status)
        else:
            params[name] = each.numbers(count)
            require_within(each, params[name], model.ranges[at] if model else family.params[name].range, status)
    found = Estimates(status, params, {}, np.zeros, np.empty(0), 0, model=model)
    for each in node["limits"].entries():
        name, names = each["family"].text(), [*each["estimates"]["params"].fields()]
        matches = (
            (limit, theirs)
            for limit, theirs in _limits(family, model)
            if limit.family.name == name and (theirs is None or theirs.names == names)
        )
        if (match := next(matches, None)) is None:
            raise each["family"].error(f"a limit of {family.name}")
        limit, theirs = match
        reached = np.isin(np.arange(count), each["groups"].counts(None, count - 1))
        found.limits.append((limit, reached, _read_point(each["estimates"], problem, limit.family, theirs)))
    return found


def _limits(family: Any, model: RegressionModel | None) -> Iterator[tuple[Any, RegressionModel | None]]:
    if model:
        yield from model.limits()
    elif not isinstance(family, VectorFamily):  # a closed end of a range is a limit within the family
        yield from ((limit, None) for limit in (Limit(family), *family.limits))


def require_within(node: Node, values: np.ndarray, allowed: Any, status: Any) -> None:
    """At a boundary a value may be an end of its range, or unknown."""
    is_near = ~((values < allowed.low) | (values > allowed.high))
    is_inside = allowed.contains(values) | (allowed.circular & np.isfinite(values))
    node.require(np.where(status == Status.CONVERGED, is_inside, is_near | (status > Status.BOUNDARY)), str(allowed))


def _check_vectors(node: Node, family: VectorFamily, name: str, values: np.ndarray, status: np.ndarray) -> None:
    if family.params[name] == "covariance":
        node.require(is_covariance(values[status <= Status.BOUNDARY]), "symmetric and positive definite")
    elif family.params[name] == "positive":  # the multivariate t's df, whose limit is infinite
        node.require(values[status <= Status.BOUNDARY] > 0, "positive")
    else:
        family.checked(name, values[status <= Status.BOUNDARY])
