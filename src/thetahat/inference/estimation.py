"""From a problem to the estimates that a fit reports: the chosen estimator, then sandwich errors, then `debias`."""

from dataclasses import replace

import numpy as np

from thetahat.estimators import predictions
from thetahat.estimators.registry import choose_estimator, maximum_likelihood
from thetahat.families.audit import audit, is_audited
from thetahat.families.parametric import Parametric
from thetahat.inference.debiasing import debiased
from thetahat.inference.robust import sandwich
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.models.specification import Specification
from thetahat.optimize import verdict
from thetahat.optimize.estimates import NO_ROWS, Estimates, Status

NO_PEAKS = "No value is above the threshold. Lower it."


def estimate(problem: Problem) -> Estimates:
    """Return the estimates of every group, with the covariance and the bias correction that the problem asks for."""
    spec, sample = problem.spec, problem.sample
    estimator = choose_estimator(spec)
    estimates = estimator.fit(problem)
    estimates.estimator = estimator.name

    if estimates.messages is not None and estimates.status.max() >= Status.NO_MAXIMUM:
        _refuse_bad_input(problem, estimates)
    if not is_audited(spec.family):
        _audit_family(problem, estimates)
    if spec.cov == "robust":
        estimates = _with_sandwich_errors(problem, estimates)
    if spec.debias:
        corrected = debiased(problem, estimates)
        estimates = replace(corrected, se=estimates.se, cov=estimates.cov) if spec.cov == "robust" else corrected
    if spec.selection.threshold is not None:
        estimates.mark(sample.rows.extremes[1] == 0, Status.NO_MAXIMUM, NO_PEAKS)
    if sample.keys is not None:
        estimates.mark(sample.rows.n == 0, Status.NO_MAXIMUM, NO_ROWS)
    return estimates


def require_audited(problem: Problem) -> None:
    """Check the formulas of a user's family, if no fit has done so yet, by a plain fit of a subsample."""
    spec = problem.spec
    if not is_audited(spec.family):
        fixed = {name: value for name, value in spec.fixed.items() if name in spec.family.params}
        estimate(Problem(Specification(spec.family, spec.selection, fixed=fixed), problem.sample.subsample))


def _audit_family(problem: Problem, estimates: Estimates) -> None:
    """Check that a user's family agrees with itself, at the first group that converged."""
    spec, sample = problem.spec, problem.sample
    has_converged = estimates.status == Status.CONVERGED
    if spec.formulas:  # a regression has no one distribution to check
        require_audited(problem)
    elif has_converged.any():
        group = int(has_converged.argmax())
        largest_known = {role: sample.rows.range_of(role)[1][group] for role in spec.family.known}
        fitted = predictions.distribution(problem, estimates, predictions.Conditions(group, largest_known))
        assert isinstance(fitted, Parametric)  # a group that converged has reached no limit
        audit(fitted, sample.typical.sketch.values[group])


def _with_sandwich_errors(problem: Problem, estimates: Estimates) -> Estimates:
    """Return the estimates with robust standard errors in the place of the model's."""
    if problem.spec.has_several_responses:
        from thetahat.inference.vector_sandwich import vector_sandwich

        robust = vector_sandwich(problem, maximum_likelihood(problem) if problem.spec.debias else estimates)
        return replace(estimates, se=robust.se, cov=robust.cov)
    if estimates.model is None:  # the sandwich needs the maximum's coordinates, which a closed form may not give
        searched = verdict.find_maximum(problem.model)
        estimates = replace(estimates, model=searched.model, points=searched.points)
    robust = sandwich(problem.model, estimates, is_sampled=problem.spec.selection.weighting == "sampling")
    if problem.spec.has_absolute_errors and estimates.uncorrected is not None:  # whose estimator corrects the bias
        robust.uncorrected = replace(estimates.uncorrected, se=robust.se, cov=robust.cov)
    return robust


def _refuse_bad_input(problem: Problem, estimates: Estimates) -> None:
    """Raise a `DataError` if the input is to blame for a failed fit. These checks are too slow to precede every fit."""
    if not problem.sample.source.is_in_memory:  # a stream's first pass has checked its rows
        return
    if problem.covariates is not None:
        problem.covariates.evaluator.check()
        if problem.covariates.predictors.curves:
            _refuse_impossible_start(problem, estimates)
    elif problem.spec.fixed and not problem.spec.selection.is_incomplete:
        _refuse_impossible_rows(problem, estimates)


def _refuse_impossible_start(problem: Problem, estimates: Estimates) -> None:
    """Refuse a nonlinear formula whose starting values put a parameter outside its range."""
    model = problem.model
    assert isinstance(model, RegressionModel)
    conditions, _ = predictions.own_rows(problem, slice(None))
    never_finite = np.isnan(estimates.loglik) | (estimates.loglik == -np.inf)
    if not (model.curves and (estimates.status > Status.BOUNDARY).all() and never_finite.all()):
        return
    first_start = model.values(model.starts(np.arange(len(model.n)))[0])
    coefficients = dict(zip(model.names, first_start.T, strict=True))
    params = model.parameters(coefficients, conditions.groups, model.covariates, conditions.rows)
    predictions.require_allowed(problem.spec.family, params, rows=True, when=" at the start")


def _refuse_impossible_rows(problem: Problem, estimates: Estimates) -> None:
    """Refuse the first row that the fixed parameters give no density, however widely the others spread it."""
    spec, model = problem.spec, estimates.model
    has_no_likelihood = estimates.loglik == -np.inf
    if model is None or not has_no_likelihood.any():
        return
    conditions, rows = predictions.own_rows(problem, slice(None))
    widest_start = model.restarts(np.arange(len(estimates.status)))[-1]
    values, _ = model.report(widest_start)
    params = dict(zip(spec.family.params, values[conditions.groups].T, strict=True))
    log_density = Parametric(spec.family, params | conditions.known).logpdf(rows["x"])
    is_impossible = np.isinf(log_density) & has_no_likelihood[conditions.groups]
    if is_impossible.any():
        row = int(is_impossible.argmax())
        held = ", ".join(f"{name} = {value:g}" for name, value in spec.fixed.items())
        requirement = f"possible under {spec.family.name} with {held}"
        raise problem.sample.responses[0].error(int(rows["row"][row]), rows["x"][row], requirement)
