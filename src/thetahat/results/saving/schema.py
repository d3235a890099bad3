"""A whole result as the content of a file, and back. docs/saving.md lists the fields."""

from typing import Any

import numpy as np

from thetahat.errors import DataError, RowsNeeded
from thetahat.models.problem import by_name
from thetahat.models.streaming.digest import digest_of, problem_from
from thetahat.results import fit as results
from thetahat.results import posterior as posteriors
from thetahat.results.saving import loaded, regressions, squares
from thetahat.results.saving import posteriors as beliefs
from thetahat.results.saving.digests import read_digest, write_digest
from thetahat.results.saving.estimates import read_estimates, write_estimates
from thetahat.results.saving.intervals import read_intervals, write_intervals
from thetahat.results.saving.nodes import Node, numbers
from thetahat.results.saving.specifications import Families, read_request, write_request

KINDS = ("fit", "fits", "posterior", "posteriors")


def content_of(result: Any) -> dict[str, Any]:
    if not isinstance(result, results._Result | posteriors._Result):
        raise DataError(f"Fits and posteriors can be saved, but not a {type(result).__name__}.")
    problem, index, is_fit = result.problem, result.group_index, isinstance(result, results._Result)
    is_one = isinstance(index, int)
    pick = slice(index, index + 1) if isinstance(index, int) and problem.sample.keys is not None else slice(None)
    result.require_unchanged()
    is_corrected = isinstance(result, results._Result) and result.estimates.bias is not None
    content = {
        "kind": ("fit" if is_fit else "posterior") + "s" * (not is_one),
        "request": write_request(problem.spec, by_name(problem)),
        "data": write_digest(digest_of(problem), pick),
        "regression": regressions.write_regression(problem, is_corrected),
        "triangle": _write_factor(problem, pick),
    }
    if isinstance(result, posteriors._Result):
        return content | {"posterior": beliefs.write_belief(result.parameter_posterior, pick, True)}
    parameter_posterior, family = beliefs.of_fit(result, pick), problem.spec.family
    return content | {
        "estimates": write_estimates(result.estimates, family, pick),
        "maximum": write_estimates(result.intervals.fitted, family, pick) if result.debiased else None,
        "squares": _write_squares(result, pick),
        "intervals": write_intervals(result.intervals, index) if isinstance(index, int) else None,
        "posterior": parameter_posterior
        if isinstance(parameter_posterior, str)
        else beliefs.write_belief(parameter_posterior, pick, False),
    }


def _write_factor(problem: Any, pick: slice) -> Any:
    if isinstance(problem, loaded.Saved):
        factor = problem.factor
    else:
        factor = problem.total(squares.factor_of) if squares.are_kept(problem) else None
    return factor and numbers(factor.r[(pick, *np.triu_indices(factor.r.shape[1]))])


def _read_factor(node: Node, problem: loaded.Saved) -> squares.Factor:
    node.require(squares.are_kept(problem), "null")
    n, width = problem.sample.rows.n, len(squares.design_of(problem).names) + 2
    entries = node.numbers(len(n), width * (width + 1) // 2)
    node.require(
        np.isfinite(entries).all() and np.allclose(entries[:, 0] ** 2, n, 1e-6, 0), "of as many rows as the facts"
    )
    r = np.zeros((len(n), width, width))
    r[(slice(None), *np.triu_indices(width))] = entries
    return squares.Factor(r)


def _write_squares(fit: Any, pick: slice) -> dict[str, Any] | None:
    try:
        return (
            {"mse": numbers(fit._squares[0][pick]), "r2": numbers(fit._squares[1][pick])} if fit.has_squares else None
        )
    except RowsNeeded:
        return None


def result_of(node: Node, families: Families) -> Any:
    kind, spec = node["kind"].text(KINDS), read_request(node["request"], families)
    digest = read_digest(node["data"], spec)
    problem = loaded.Saved(spec, problem_from(digest, spec).sample)
    count, is_one = len(problem.sample.rows.n), not kind.endswith("s")
    node["kind"].require(count == 1 if is_one else digest.keys is not None, "that of the groups")
    if spec.formulas:
        problem.covariates = regressions.read_covariates(node["regression"], spec)
        is_corrected = kind.startswith("fit") and node["estimates"]["is_bias_first_order"].flag()
        bases = regressions.read_bases(node["regression"], problem.covariates) if is_corrected else {}
        problem.model = regressions.outlined(problem, bases)
    else:
        node["regression"].require(not node["regression"], "null without a formula")
    problem.factor = _read_factor(node["triangle"], problem) if node["triangle"] else None
    parameter_posterior = node["posterior"]
    if kind.startswith("posterior"):
        return loaded.posterior_of(problem, beliefs.read_belief(parameter_posterior, problem, families, True), is_one)
    problem.parameter_posterior = (
        parameter_posterior.raw
        if isinstance(parameter_posterior.raw, str)
        else beliefs.read_belief(parameter_posterior, problem, families, False)
    )
    problem.maximum = read_estimates(node["maximum"], problem, families) if spec.debias else None
    if node["squares"]:
        problem.squares = node["squares"]["mse"].numbers(count), node["squares"]["r2"].numbers(count)
    estimates = read_estimates(node["estimates"], problem, families)
    if intervals := node.optional("intervals"):
        intervals.require(is_one, "null for groups")
        problem.intervals = read_intervals(intervals, len(estimates.params))
    return loaded.fit_of(problem, estimates, is_one)
