"""Chooses the estimator for a problem."""

import numpy as np

from thetahat import predictions
from thetahat.direct import gaussian
from thetahat.errors import DataError
from thetahat.families.audit import audit
from thetahat.families.parametric import Parametric
from thetahat.families.vector import VectorFamily
from thetahat.problem import Problem
from thetahat.solve import verdict
from thetahat.solve.estimates import CONVERGED, NO_MAXIMUM, NO_ROWS, Estimates


def estimate(problem: Problem) -> Estimates:
    asked, sample = problem.asked, problem.sample
    result = _maximum(problem)
    if result.messages is not None and result.status.max() >= NO_MAXIMUM:
        _refuse_bad_rows(problem, result)
    if not asked.family.is_builtin and not asked.formulas and (result.status == CONVERGED).any():
        group = int(np.argmax(result.status == CONVERGED))
        known = {role: sample.rows[role][sample.rows.starts[group]] for role in asked.family.known}
        fitted = predictions.distribution(problem, result, predictions.Place(group, known))
        audit(fitted, sample.typical.sketch.values[group])
    if asked.debias and not is_gaussian(problem):
        from thetahat.inference import firth

        if not asked.formulas or asked.family.name not in firth.FAMILIES:
            raise DataError(
                "debias is for Gaussian fits of complete data, and Bernoulli, binomial and Poisson regression."
            )
        result = firth.firth(problem.model, result)
    if asked.cov == "robust":
        from thetahat.inference.robust import sandwich

        result = sandwich(problem.model, result)
    if sample.keys is not None:
        result.mark(sample.rows.n == 0, NO_MAXIMUM, NO_ROWS)
    return result


def is_gaussian(problem: Problem) -> bool:
    """Whether the estimates are means and squares: a Gaussian of complete data, with one variance."""
    asked = problem.asked
    if asked.family.name not in ("normal", "multivariate_normal") or asked.selection.is_incomplete:
        return False
    return not asked.formulas or ([*asked.formulas] == ["mean"] and not asked.fixed)


def _maximum(problem: Problem) -> Estimates:
    asked, sample = problem.asked, problem.sample
    if isinstance(asked.family, VectorFamily):
        from thetahat.direct import vectors

        return vectors.estimate(asked.family, sample, asked.fixed, asked.debias, gaps=asked.selection.missing == "use")
    if not is_gaussian(problem):
        return verdict.estimate(problem.model)
    if asked.formulas:
        from thetahat.direct import least_squares

        return least_squares.estimate(problem.model, asked.debias)
    return gaussian.normal(sample, asked.fixed, asked.debias)


def _refuse_bad_rows(problem: Problem, result: Estimates) -> None:
    """Input that could only be recognised by the fit's failing on it."""
    asked, sample = problem.asked, problem.sample
    if problem.covariates is not None:
        problem.covariates.evaluator.check()
    elif asked.fixed and result.model and not asked.selection.is_incomplete and (result.loglik == -np.inf).any():
        at, rows = predictions.own_rows(problem, slice(None))
        widest = result.model.report(result.model.restarts(np.arange(len(result.status)))[-1])[0]
        distribution = Parametric(
            asked.family, dict(zip(asked.family.params, widest[at.groups].T, strict=True)) | at.known
        )
        if (impossible := (distribution.logpdf(rows["x"]) == -np.inf) & (result.loglik[at.groups] == -np.inf)).any():
            row, held = (
                int(impossible.argmax()),
                ", ".join(f"{name} = {value:g}" for name, value in asked.fixed.items()),
            )
            raise sample.responses[0].error(
                int(at.rows[row]), rows["x"][row], f"possible under {asked.family.name} with {held}"
            )
