"""Writes and reads a fit's estimates, with their limits and their corrections for bias."""

from collections.abc import Iterator

import numpy as np

from thetahat.estimators.bayes.vector_draws import shapes_of
from thetahat.estimators.registry import choose_estimator
from thetahat.families.domains import FROM_ZERO, REAL_LINE, DomainKind, Range, is_covariance
from thetahat.families.family import Family
from thetahat.families.limits import Limit
from thetahat.families.traits import Response
from thetahat.families.vector import VectorFamily
from thetahat.models.coefficients import names_of
from thetahat.models.formulas.grouped import names_a_correlation, names_a_spread
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.optimize.covariance import Covariance, DenseCovariance
from thetahat.optimize.estimates import STATUSES, Bias, Estimates, ReachedLimit, Status
from thetahat.results.saving.clusters import read_clusters
from thetahat.results.saving.many_levels import read_covariance, write_root
from thetahat.results.saving.nodes import Fields, Json, Node, numbers, texts
from thetahat.results.saving.regressions import regression_of
from thetahat.results.saving.specifications import Families, read_priors, write_priors
from thetahat.typing import Floats, Ints

MOST_COV = {Response.NUMBER: 2**24, Response.VECTOR: 2**20, Response.LABELS: 2**20}  # cells; a larger one is left out
CORRELATIONS = Range(-1, 1, closed=(-1, 1))
STATUS_BY_NAME = {status.name.lower(): status for status in Status}


def write_estimates(estimates: Estimates, family: Family, pick: slice) -> Fields:
    """Return the estimates of the groups that are picked."""
    groups = np.arange(len(estimates.status))[pick]
    is_cov_small = len(groups) * _entry_count(estimates.params) ** 2 <= MOST_COV[family.response]
    root = estimates.cov.sparse_root()
    return _write_values(estimates, pick) | {
        **({} if root is None else {"cov_root": write_root(root)}),
        "se": {name: numbers(estimates.se[name][pick]) for name in estimates.params},
        "cov": numbers(estimates.cov(groups)) if is_cov_small and root is None else None,
        "loglik": numbers(estimates.loglik[pick]),
        "free": int(estimates.free),
        "unestimated": None if estimates.unestimated is None else numbers(estimates.unestimated[pick]),
        **({} if estimates.pair_share is None else {"pair_share": numbers(estimates.pair_share[pick])}),
        "messages": None if estimates.messages is None else texts(estimates.messages[pick]),
        "caveats": None if estimates.caveats is None else texts(estimates.caveats[pick]),
        "priors": None if estimates.priors is None else write_priors(estimates.priors),
        "plugged": None if estimates.uncorrected is None else _write_values(estimates.uncorrected, pick),
        "is_bias_first_order": estimates.bias is not None,
        "correction": _write_correction(estimates, pick),
    }


def _write_values(estimates: Estimates, pick: slice) -> Fields:
    """Return what a distribution needs: the status, the parameters, and the same for each limit that was reached."""
    limits = [
        {
            "family": limit.family.name,
            "groups": numbers(np.flatnonzero(is_reached[pick])),
            "estimates": _write_values(of_limit, pick),
            **({"without": sorted(limit.vanishing)} if limit.vanishing else {}),
        }
        for limit, is_reached, of_limit in estimates.limits
        if is_reached[pick].any()
    ]
    return {
        "status": texts(STATUSES[estimates.status[pick]]),
        "params": {name: numbers(values[pick]) for name, values in estimates.params.items()},
        "limits": limits,
    }


def _write_correction(estimates: Estimates, pick: slice) -> Json:
    """Return what a debiased quantile needs, in the solver's coordinates."""
    if estimates.bias is None or estimates.points is None:
        return None
    return {
        "point": numbers(estimates.points[pick]),
        "bias": numbers(estimates.bias.of_coordinates[pick]),
        "cov": numbers(estimates.bias.cov[pick]),
    }


def _entry_count(params: dict[str, Floats]) -> int:
    """Return how many numbers one group's parameters have. A square matrix counts by its lower triangle."""
    shapes = [values.shape[1:] for values in params.values()]
    return sum(shape[0] * (shape[0] + 1) // 2 if _is_square(shape) else int(np.prod(shape)) for shape in shapes)


def _is_square(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and shape[0] == shape[1]


def read_estimates(node: Node, problem: Problem, families: Families, spare_cov: Covariance) -> Estimates:
    """Return what `write_estimates` wrote. `spare_cov` stands in for a covariance that was left out."""
    family = problem.spec.family
    regression = regression_of(problem)
    estimates = _read_values(node, problem, family, regression)
    count, size = len(estimates.status), _entry_count(estimates.params)

    errors = node["se"].fields(estimates.params)
    estimates.se = {name: each.numbers(*estimates.params[name].shape) for name, each in errors.items()}
    node["se"].require(not any((each < 0).any() for each in estimates.se.values()), "at least 0")
    estimates.cov = DenseCovariance(node["cov"].numbers(count, size, size)) if node["cov"] else spare_cov
    if node.optional("cov_root"):
        estimates.cov = read_covariance(node["cov_root"], estimates)
    estimates.loglik = node["loglik"].numbers(count)
    estimates.free = node["free"].count(size)
    if node.optional("unestimated"):
        unestimated = estimates.unestimated = node["unestimated"].numbers(count)
        is_outside = (unestimated < 0) | (unestimated > estimates.free)
        node["unestimated"].require(~is_outside, f"from 0 to {estimates.free}")
    if node.optional("pair_share"):
        share = estimates.pair_share = node["pair_share"].numbers(count)
        node["pair_share"].require(~((share < 0) | (share > 1)), "from 0 to 1")
    estimates.messages = node["messages"].texts(count) if node["messages"] else None
    estimates.caveats = node["caveats"].texts(count) if node["caveats"] else None
    estimates.priors = dict(read_priors(node["priors"], families)) if node["priors"] else None
    estimates.uncorrected = _read_values(node["plugged"], problem, family, regression) if node["plugged"] else None
    estimates.estimator = choose_estimator(problem.spec).name  # which follows from the specification
    _read_correction(node, problem, estimates)
    return estimates


def _read_correction(node: Node, problem: Problem, estimates: Estimates) -> None:
    """Give the estimates their `bias` and `points`. The rest of `Bias` is needed only while fitting."""
    unsaved, correction = np.empty(0), node["correction"]
    if node["is_bias_first_order"].flag():
        estimates.bias = Bias(unsaved, unsaved, unsaved, unsaved.astype(object))
    if not correction:
        return
    if estimates.bias is None or problem.spec.family.response is not Response.NUMBER:
        raise correction.error("null")
    count, size, coordinates = len(estimates.status), problem.model.size, problem.model.coordinates
    held = len(coordinates.columns) - len(coordinates.free)
    estimates.points = correction["point"].numbers(count, size + held)
    estimates.bias = estimates.bias._replace(
        of_coordinates=correction["bias"].numbers(count, size), cov=correction["cov"].numbers(count, size, size)
    )


def _read_values(node: Node, problem: Problem, family: Family, regression: RegressionModel | None) -> Estimates:
    """Return what `_write_values` wrote. `family` and `regression` are the problem's own, or those of a limit."""
    count = len(problem.sample.rows.n)
    status_names = node["status"].texts(count).tolist()
    node["status"].require({*status_names} <= STATUS_BY_NAME.keys(), f"among {', '.join(STATUS_BY_NAME)}")
    status = np.array([STATUS_BY_NAME[name] for name in status_names])

    if problem.spec.has_clusters:
        return Estimates.of_values(status, read_clusters(node["params"], problem, status))
    params = {}
    ranges = _ranges(node["params"], regression) if regression else {}
    names = [*(ranges or family.params)]
    coefficients = names_of(problem) if problem.spec.has_several_responses else []
    if coefficients:
        names = [*coefficients, *(name for name in names if name != "mean")]
    structure, extras = problem.spec.structure, {}
    if structure is not None and family.is_elliptical:
        extras = structure.extra_shapes(len(problem.sample.labels))
    for place, (name, each) in enumerate(node["params"].fields([*names, *extras]).items()):
        if name in extras:
            params[name] = each.numbers(count, *extras[name])
            usable = params[name][status <= Status.BOUNDARY]
            allowed = FROM_ZERO if name == "noise" else REAL_LINE
            each.require(allowed.contains(usable), str(allowed))
        elif place < len(coefficients):
            params[name] = each.numbers(count)
            _check_numbers(each, params[name], REAL_LINE, status)
        elif isinstance(family, VectorFamily):
            params[name] = each.numbers(count, *shapes_of(problem)[name])
            _check_vectors(each, family, name, params[name][status <= Status.BOUNDARY])
        else:
            params[name] = each.numbers(count)
            allowed = ranges[name] if regression else family.params[name].range
            _check_numbers(each, params[name], allowed, status)
    estimates = Estimates.of_values(status, params, regression)

    for each in node["limits"].entries():
        limit, of_limit = _find_limit(each, family, regression)
        is_reached = np.isin(np.arange(count), each["groups"].counts(None, count - 1))
        values = _read_values(each["estimates"], problem, limit.family, of_limit)
        estimates.limits.append(ReachedLimit(limit, is_reached, values))
    return estimates


def _ranges(node: Node, regression: RegressionModel) -> dict[str, Range]:
    """Return the range of each parameter that a regression's file must have, with any spreads where it has them."""
    own = dict(zip(regression.names, regression.ranges, strict=True))
    written = [*node.fields()]
    spreads = [name for name in written if is_spread(name, regression)]
    needed = {name.partition(":")[2] for term in regression.covariates.grouped for name in term.names}
    node.require(needed <= {name.partition(":")[2] for name in spreads}, "with all spreads")  # a limit renames "loc:"
    if [name for name in written if name not in spreads] != regression.names:
        return own
    return {name: own.get(name, CORRELATIONS if names_a_correlation(name) else FROM_ZERO) for name in written}


def is_spread(name: str, regression: RegressionModel) -> bool:
    """Return whether a name is that of a learnt prior's standard deviation or correlation."""
    return name not in regression.names and names_a_spread(name)


def _find_limit(node: Node, family: Family, regression: RegressionModel | None) -> tuple[Limit, RegressionModel | None]:
    """Return the limit that the file names, with its own regression."""
    name, names = node["family"].text(), [*node["estimates"]["params"].fields()]
    without = {each.text() for each in node["without"].entries()} if node.optional("without") else set()
    for limit, of_limit in _limits(family, regression):
        if (
            limit.family.name == name
            and limit.vanishing == without
            and (of_limit is None or of_limit.names == [name for name in names if not is_spread(name, of_limit)])
        ):
            return limit, of_limit
    raise node["family"].error(f"a limit of {family.name}")


def _limits(family: Family, regression: RegressionModel | None) -> Iterator[tuple[Limit, RegressionModel | None]]:
    if regression:
        yield from regression.limits()
    elif not isinstance(family, VectorFamily):
        yield Limit(family), None  # a closed end of a range is a limit within the family
        yield from ((limit, None) for limit in family.limits)


def _check_numbers(node: Node, values: Floats, allowed: Range, status: Ints) -> None:
    """Require a converged estimate to be inside its range. At a boundary it may be an end of it, or unknown."""
    is_inside = allowed.contains(values) | (allowed.circular & np.isfinite(values))
    is_beyond = (values < allowed.low) | (values > allowed.high)
    has_failed = status > Status.BOUNDARY
    node.require(np.where(status == Status.CONVERGED, is_inside, ~is_beyond | has_failed), str(allowed))


def _check_vectors(node: Node, family: VectorFamily, name: str, values: Floats) -> None:
    kind = family.params[name].kind
    if kind is DomainKind.COVARIANCE:
        node.require(is_covariance(values), "symmetric and positive definite")
    elif kind is DomainKind.SCALAR:  # the multivariate t's df, whose limit is infinite
        node.require(values > 0, "positive")
    else:
        family.checked(name, values)
