"""The parts of a result as the content of a file, and back. docs/saved-format.md lists the fields."""

from typing import NamedTuple

import numpy as np

from thetahat.estimators.bayes.posterior import ParameterPosterior
from thetahat.inference.error_check import Shortfall
from thetahat.models.binding import bound
from thetahat.models.coefficients import design_of
from thetahat.models.digesting import digest_of, sample_from
from thetahat.models.problem import Problem, by_name
from thetahat.optimize.estimates import Estimates
from thetahat.results import squares
from thetahat.results.kept import Kept, KeptBounds, Parts, RecomputedCovariance
from thetahat.results.outline import outlined
from thetahat.results.saving import regressions
from thetahat.results.saving.digests import read_digest, read_levels, write_digest
from thetahat.results.saving.effects import read_uncertainties, write_uncertainties
from thetahat.results.saving.estimates import read_estimates, write_estimates
from thetahat.results.saving.nodes import Fields, Json, Node, numbers, texts
from thetahat.results.saving.posterior_readers import read_posterior
from thetahat.results.saving.posteriors import write_posterior
from thetahat.results.saving.specifications import Families, read_specification, write_specification
from thetahat.typing import Floats


class Kind(NamedTuple):
    """Which of the four results a file holds."""

    is_fit: bool
    is_one: bool


KINDS = {
    "fit": Kind(is_fit=True, is_one=True),
    "fits": Kind(is_fit=True, is_one=False),
    "posterior": Kind(is_fit=False, is_one=True),
    "posteriors": Kind(is_fit=False, is_one=False),
}
KIND_NAMES = {kind: name for name, kind in KINDS.items()}


def write_result(parts: Parts) -> Fields:
    """Return the content of a file. One group of many is written by itself: `pick` chooses it from each array."""
    problem, answer, group_index, kept = parts
    pick = slice(None)
    if isinstance(group_index, int) and problem.sample.keys is not None:
        pick = slice(group_index, group_index + 1)
    is_corrected = isinstance(answer, Estimates) and answer.bias is not None
    content: Fields = {
        "kind": KIND_NAMES[Kind(is_fit=isinstance(answer, Estimates), is_one=isinstance(group_index, int))],
        "request": write_specification(problem.spec.as_asked, by_name(problem)),
        "data": write_digest(digest_of(problem), pick),
        "regression": regressions.write_regression(problem, with_bases=is_corrected),
        "triangle": None if kept.factor is None else _write_factor(kept.factor, pick),
    }
    if not isinstance(answer, Estimates):
        return content | {"posterior": write_posterior(answer, pick, with_priors=True)}

    family = problem.spec.family
    content["estimates"] = write_estimates(answer, family, pick)
    content["maximum"] = None if kept.maximum is None else write_estimates(kept.maximum, family, pick)
    content["squares"] = None
    if kept.squares is not None:
        mse, r2 = kept.squares
        content["squares"] = {"mse": numbers(mse[pick]), "r2": numbers(r2[pick])}
    content["intervals"] = None if kept.intervals is None else _write_intervals(kept.intervals)
    if kept.widths is not None:
        content["widths"] = [numbers(each[pick]) for each in kept.widths]
    if kept.shortfall is not None:
        content["shortfall"] = {"name": kept.shortfall.name, "ratio": numbers(np.array([kept.shortfall.ratio]))}
    if kept.uncertainties is not None:
        content["learnt_prior"] = write_uncertainties(kept.uncertainties, range(len(answer.status))[pick])
    if isinstance(kept.posterior, ParameterPosterior):
        return content | {"posterior": write_posterior(kept.posterior, pick, with_priors=False)}
    return content | {"posterior": kept.posterior}


def read_result(node: Node, families: Families) -> Parts:
    """Return the parts of the result that a file's content describes."""
    kind = KINDS[node["kind"].text(KINDS)]
    problem = _read_problem(node, kind, families)
    group_index = 0 if kind.is_one else slice(None)
    factor = _read_factor(node["triangle"], problem) if node["triangle"] else None
    if not kind.is_fit:
        answer = read_posterior(node["posterior"], problem, families, with_priors=True)
        answer.fingerprint = problem.totals()
        return Parts(problem, answer, group_index, Kept(factor))

    posterior: ParameterPosterior | str
    if isinstance(node["posterior"].raw, str):
        posterior = node["posterior"].text()
    else:
        posterior = read_posterior(node["posterior"], problem, families, with_priors=False)
    spare_cov = RecomputedCovariance(problem, Kept(factor))
    maximum = read_estimates(node["maximum"], problem, families, spare_cov) if problem.spec.debias else None
    mse_and_r2 = None
    if node["squares"]:
        shape = (len(problem.sample.rows.n), *[len(problem.sample.labels)] * problem.spec.has_several_responses)
        mse_and_r2 = node["squares"]["mse"].numbers(*shape), node["squares"]["r2"].numbers(*shape)
    estimates = read_estimates(node["estimates"], problem, families, spare_cov)
    intervals = None
    if node.optional("intervals"):
        node["intervals"].require(kind.is_one, "null for groups")
        intervals = _read_intervals(node["intervals"], len(estimates.params))
    widths = _read_widths(node["widths"], problem) if node.optional("widths") else None
    uncertainties = None
    if problem.spec.has_grouped_terms or node.optional("learnt_prior"):
        node["learnt_prior"].require(problem.covariates is not None, "null without a formula")
        uncertainties = read_uncertainties(node["learnt_prior"], problem, estimates)
    shortfall = None
    if node.optional("shortfall"):
        shortfall = Shortfall(node["shortfall"]["name"].text(), float(node["shortfall"]["ratio"].numbers(1)[0]))
    kept = Kept(factor, posterior, maximum, mse_and_r2, intervals, widths, uncertainties, shortfall)
    return Parts(problem, estimates, group_index, kept)


def _read_problem(node: Node, kind: Kind, families: Families) -> Problem:
    """Return the specification with summaries in place of its rows."""
    spec = read_specification(node["request"], families)
    if spec.awaits_labels:
        spec = bound(spec, read_levels(node["data"]["levels"]).tolist())
    digest = read_digest(node["data"], spec)
    problem = Problem(spec, sample_from(digest, spec))
    has_right_groups = len(problem.sample.rows.n) == 1 if kind.is_one else digest.keys is not None
    node["kind"].require(has_right_groups, "that of the groups")
    if not spec.formulas:
        node["regression"].require(not node["regression"], "null without a formula")
        return problem
    problem.covariates = regressions.read_covariates(node["regression"], spec)
    if spec.has_several_responses:
        return problem
    is_corrected = kind.is_fit and node["estimates"]["is_bias_first_order"].flag()
    bases = regressions.read_bases(node["regression"], problem.covariates) if is_corrected else {}
    problem.model = outlined(problem, bases)
    return problem


def _write_factor(factor: squares.Factor, pick: slice) -> Json:
    """Return each group's upper triangle, row by row."""
    rows, columns = np.triu_indices(factor.r.shape[1])
    return numbers(factor.r[pick, rows, columns])


def _read_factor(node: Node, problem: Problem) -> squares.Factor:
    node.require(squares.are_kept(problem), "null")
    n = problem.sample.rows.n
    width = squares.width_of(problem)
    entries = node.numbers(len(n), width * (width + 1) // 2)
    # The first column of the factored matrix is √w, so the first entry's square is the total weight.
    is_consistent = np.isfinite(entries).all() and np.allclose(entries[:, 0] ** 2, n, rtol=1e-6, atol=0)
    node.require(is_consistent, "of as many rows as the facts")
    r = np.zeros((len(n), width, width))
    rows, columns = np.triu_indices(width)
    r[:, rows, columns] = entries
    return squares.Factor(r)


def _write_intervals(kept: KeptBounds) -> Fields:
    return {"bounds": numbers(kept.bounds), "methods": texts(kept.methods), "pvalues": numbers(kept.pvalues)}


def _read_intervals(node: Node, parameters: int) -> KeptBounds:
    pvalues = node["pvalues"].numbers(parameters)
    node["pvalues"].require(~((pvalues < 0) | (pvalues > 1)), "probabilities")
    return KeptBounds(node["bounds"].numbers(2, parameters), node["methods"].texts(parameters), pvalues)


def _read_widths(node: Node, problem: Problem) -> tuple[Floats, Floats]:
    node.require(problem.spec.has_several_responses and len(node.entries()) == 2, "null, or two arrays")
    shape = len(problem.sample.rows.n), len(design_of(problem).names) + 1, len(problem.sample.labels)
    widening, df = (each.numbers(*shape) for each in node.entries())
    node.require(~((widening < 0) | (df <= 0)), "positive")
    return widening, df
