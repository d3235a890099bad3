"""Writes and reads what a fit by marginal likelihood learnt: its effects, and what their errors come from."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.with_effects import branch_of
from thetahat.inference.effects.degrees import VarianceEstimates
from thetahat.inference.effects.uncertainty import Uncertainty
from thetahat.models.effects.rows import Summary
from thetahat.models.marginal.results import JointPrecision, LevelEffects, MarginalFit, Method
from thetahat.results.saving.nodes import Fields, Json, Node, numbers

if TYPE_CHECKING:
    from collections.abc import Mapping

    from thetahat.models.problem import Problem
    from thetahat.optimize.estimates import Estimates


def write_uncertainties(uncertainties: Mapping[int, Uncertainty], groups: range) -> Json:
    """Return an entry for each group, which is null if it has no estimates. A refit that was not needed is null too."""
    return [_write_group(uncertainties[group]) if group in uncertainties else None for group in groups]


def _write_group(uncertainty: Uncertainty) -> Fields:
    own, variances = uncertainty.own, uncertainty.variances
    refits = {"restricted": uncertainty.restricted, "adjusted": uncertainty.adjusted}
    return {
        "reported": _write_summary(own),
        **{name: None if summary is own else _write_summary(summary) for name, summary in refits.items()},
        "variances": {name: numbers(array) for name, array in vars(variances).items()},
    }


def _write_summary(summary: Summary) -> Fields:
    fit = summary.fit
    return {
        "values": numbers(summary.values),
        "cov": numbers(summary.cov),
        "method": str(fit.method),
        "nodes": int(fit.nodes),
        "is_restricted": bool(fit.is_restricted),
        "criterion": numbers(fit.criterion),
        "conditional_loglik": numbers(fit.conditional_loglik),
        "edf": numbers(fit.edf),
        "prior_scales": None if fit.prior_scales is None else numbers(fit.prior_scales),
        "effects": {
            str(at): {name: numbers(array) for name, array in vars(term).items()} for at, term in enumerate(fit.effects)
        },
        "precision": None
        if fit.precision is None
        else {name: numbers(array) for name, array in fit.precision._asdict().items()},
    }


def read_uncertainties(node: Node, problem: Problem, estimates: Estimates) -> dict[int, Uncertainty]:
    """Return what `write_uncertainties` wrote, and give the estimates and those of their limits their `marginal`."""
    count = len(estimates.status)
    estimates.marginal = [None] * count
    found = {}
    for group, each in enumerate(node.entries(count)):
        branch = branch_of(estimates, group)
        each.require(bool(each) == (branch is not None), "null just where a group has no estimates")
        if branch is None:
            continue
        names = [*branch.estimates.params]
        uncertainty = found[group] = Uncertainty(problem, branch, group)
        own = uncertainty.own = _read_summary(each["reported"], names, problem)
        uncertainty.restricted = _read_summary(each["restricted"], names, problem) if each["restricted"] else own
        uncertainty.adjusted = _read_summary(each["adjusted"], names, problem) if each["adjusted"] else own
        uncertainty.variances = _read_variances(each["variances"], len(names))
        branch.estimates.marginal = branch.estimates.marginal or [None] * count
        branch.estimates.marginal[group] = own.fit
    return found


def _read_summary(node: Node, names: list[str], problem: Problem) -> Summary:
    assert problem.covariates is not None
    m, terms, penalties = len(names), problem.covariates.grouped, len(problem.penalty_names)
    effects = []
    for term, each in zip(terms, node["effects"].fields(map(str, range(len(terms)))).values(), strict=True):
        levels, q = term.count, len(term.effects)
        shapes = {"modes": (levels, q), "covariances": (levels, q, q), "slopes": (levels, q, m), "root": (q, q)}
        effects.append(LevelEffects(**{name: each[name].finite(*shape) for name, shape in shapes.items()}))
    node["precision"].require(bool(node["precision"]) or len(terms) < 2, "given for several terms")
    fit = MarginalFit(
        method=Method(node["method"].text([*Method])),
        nodes=node["nodes"].count(),
        is_restricted=node["is_restricted"].flag(),
        criterion=float(node["criterion"].numbers()),
        conditional_loglik=float(node["conditional_loglik"].numbers()),
        edf=node["edf"].numbers(len(terms) + penalties),
        prior_scales=node["prior_scales"].numbers(penalties) if node.optional("prior_scales") else None,
        effects=tuple(effects),
        precision=_read_precision(node["precision"], sum(each.modes.size for each in effects))
        if node["precision"]
        else None,
    )
    return Summary(names, node["values"].numbers(m), node["cov"].finite(m, m), fit)


def _read_precision(node: Node, size: int) -> JointPrecision:
    values = node["values"].finite(None)
    rows, columns = (node[name].counts(len(values), size - 1) for name in ("rows", "columns"))
    node.require(np.bincount(rows[rows == columns], values[rows == columns], size) > 0, "positive definite")
    return JointPrecision(rows, columns, values)


def _read_variances(node: Node, m: int) -> VarianceEstimates:
    root, step = node["root"].finite(m, None), node["step"].finite(None)
    d, r = len(step), root.shape[1]
    node["step"].require(d > 0, "at least one number")
    pulls, cov, cov_inside = (
        node["pulls"].finite(d - 1, r, r),
        node["cov"].finite(d, d),
        node["cov_inside"].finite(d, d),
    )
    return VarianceEstimates(root, pulls, cov, cov_inside, step)
