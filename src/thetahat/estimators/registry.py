"""Chooses the estimator for a problem."""

from dataclasses import replace

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.estimators.direct import gaussian
from thetahat.families.audit import audit, is_audited
from thetahat.families.parametric import Parametric
from thetahat.families.vector import VectorFamily
from thetahat.inference import bias, firth
from thetahat.inference.robust import sandwich
from thetahat.models.problem import Problem
from thetahat.models.regression import FIRTH
from thetahat.models.specification import Specification
from thetahat.optimize import verdict
from thetahat.optimize.estimates import NO_ROWS, Estimates, Status


def estimate(problem: Problem) -> Estimates:
    spec, sample = problem.spec, problem.sample
    result = _maximum(problem)
    if result.messages is not None and result.status.max() >= Status.NO_MAXIMUM:
        _refuse_bad_rows(problem, result)
    if spec.formulas:
        require_audited(problem)
    elif not is_audited(spec.family) and (result.status == Status.CONVERGED).any():
        group = int(np.argmax(result.status == Status.CONVERGED))
        known = {role: sample.rows.range_of(role)[1][group] for role in spec.family.known}
        fitted = predictions.distribution(problem, result, predictions.Conditions(group, known))
        audit(fitted, sample.typical.sketch.values[group])
    if spec.cov == "robust":
        searched = result if result.model else _with_points(problem, result)
        result = sandwich(problem.model, searched, spec.selection.weighting == "sampling")
    if spec.debias:
        corrected = _debiased(problem, result)
        result = replace(corrected, se=result.se, cov=result.cov) if spec.cov == "robust" else corrected
    if sample.keys is not None:
        result.mark(sample.rows.n == 0, Status.NO_MAXIMUM, NO_ROWS)
    return result


def require_audited(problem: Problem) -> None:
    """A user's formulas are checked at a plain fit, so other verbs make one first."""
    spec = problem.spec
    if not is_audited(spec.family):
        fixed = {name: value for name, value in spec.fixed.items() if name in spec.family.params}
        estimate(Problem(Specification(spec.family, spec.selection, fixed=fixed), problem.sample.subsample))


def with_prior(problem: Problem) -> Problem:
    """With a pooled prior learnt, so that it is like any other."""
    if not (isinstance(problem.spec.prior, str) and problem.spec.prior == "pooled"):
        return problem
    from thetahat.estimators.bayes.pooling import pooled

    return problem.with_changes(prior=pooled(problem))


def _mode(problem: Problem) -> Estimates:
    from thetahat.estimators.bayes import choice, defaults, mode, priors

    if problem.spec.family.response != "number":
        return choice.mode_of_vectors(problem)
    prior = priors.given_prior(problem.spec.prior, problem.model)
    result = _maximum(problem.with_changes(prior=None)) if prior.is_flat else mode.maximise(problem.model, prior)
    result.priors = defaults.described(prior, problem.model.names, None)
    return result


def _with_points(problem: Problem, result: Estimates) -> Estimates:
    """The Gaussian's closed form has no use for coordinates of its own."""
    searched = verdict.estimate(problem.model)
    return replace(result, model=searched.model, points=searched.points)


def _debiased(problem: Problem, result: Estimates) -> Estimates:
    spec, family = problem.spec, problem.spec.family
    if isinstance(family, VectorFamily):
        return _debiased_vectors(problem, result)
    if is_gaussian(problem):  # whose variance is corrected already
        return result if spec.is_linear else bias.corrected(problem.model, result, only=[*result.params][:-1])
    if spec.formulas and family.name in FIRTH:
        return firth.firth(problem.model, result)
    if family.unbiased and not (spec.selection.is_incomplete or spec.formulas):
        return bias.exactly(result, family.unbiased, problem.sample.rows.n, spec.fixed)
    if problem.model.nonsmooth:
        raise DataError(f"debias needs a regular likelihood, or for {family.name} complete data.")
    return bias.corrected(problem.model, result)


def _debiased_vectors(problem: Problem, result: Estimates) -> Estimates:
    from thetahat.estimators.direct.vectors import BIASES

    family, n = problem.spec.family, problem.sample.rows.n
    if family.name not in BIASES:
        return result
    params = {name: value.copy() for name, value in result.params.items()}
    caveats = np.where(result.status == Status.CONVERGED, bias.TOO_FEW, bias.AT_A_LIMIT).astype(object)
    for group in np.flatnonzero((result.status == Status.CONVERGED) & (n > 0)):
        own = {name: value[group] for name, value in result.params.items()}
        shifts = {name: each / n[group] for name, each in BIASES[family.name](own, problem.spec.fixed).items()}
        if all(
            np.all(abs(shift) <= np.fmin(bias.LARGEST * result.se[name][group], bias.MOST_OF_THE_WAY * abs(own[name])))
            for name, shift in shifts.items()
        ):
            caveats[group] = ""
            for name, shift in shifts.items():
                params[name][group] -= shift
    return replace(result, params=params, uncorrected=result, caveats=caveats)


def is_gaussian(problem: Problem) -> bool:
    """Whether the estimates are means and squares: a Gaussian of complete data, with one variance."""
    spec = problem.spec
    if not spec.is_normal or spec.prior is not None:
        return False
    return not spec.formulas or ([*spec.formulas] == ["mean"] and not spec.fixed)


def _maximum(problem: Problem) -> Estimates:
    spec, sample = problem.spec, problem.sample
    if spec.prior is not None:
        return _mode(with_prior(problem))
    if is_gaussian(problem) and sample.is_absent and not (spec.formulas or sample.rows.statistics):
        sample = problem.whole.sample  # its squares left the floats, or its gaps have too many patterns
    if isinstance(spec.family, VectorFamily):
        from thetahat.estimators.direct import vectors

        return vectors.estimate(
            spec.family,
            sample,
            spec.fixed,
            spec.debias,
            gaps=spec.selection.missing == "use",
        )
    if not is_gaussian(problem):
        return verdict.estimate(problem.model)
    if spec.formulas:
        from thetahat.estimators.direct import least_squares

        return least_squares.estimate(problem.model, spec.debias)
    return gaussian.normal(sample, spec.fixed, spec.debias)


def _refuse_bad_rows(problem: Problem, result: Estimates) -> None:
    """Input that could only be recognised by the fit's failing on it."""
    spec, sample = problem.spec, problem.sample
    if sample.elsewhere:  # whose first pass has checked them
        return
    if problem.covariates is not None:
        problem.covariates.evaluator.check()
        model, (at, _) = problem.model, predictions.own_rows(problem, slice(None))
        if model.curves and (result.status > Status.BOUNDARY).all() and np.isnan(result.loglik + np.inf).all():
            starts = model.values(model.starts(np.arange(len(model.n)))[0])
            predictions.require_allowed(
                spec.family,
                model.parameters(dict(zip(model.names, starts.T, strict=True)), at.groups, at.covariates, at.rows),
                True,
                " at the start",
            )
    elif spec.fixed and result.model and not spec.selection.is_incomplete and (result.loglik == -np.inf).any():
        at, rows = predictions.own_rows(problem, slice(None))
        widest = result.model.report(result.model.restarts(np.arange(len(result.status)))[-1])[0]
        distribution = Parametric(
            spec.family, dict(zip(spec.family.params, widest[at.groups].T, strict=True)) | at.known
        )
        if (impossible := np.isinf(distribution.logpdf(rows["x"])) & (result.loglik[at.groups] == -np.inf)).any():
            row, held = (
                int(impossible.argmax()),
                ", ".join(f"{name} = {value:g}" for name, value in spec.fixed.items()),
            )
            raise sample.responses[0].error(
                int(at.rows[row]), rows["x"][row], f"possible under {spec.family.name} with {held}"
            )
