"""From a problem with smooths, or a learnt ridge or lasso, to the estimates of all its groups."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.bayes.penalised import Penalised
from thetahat.estimators.bayes.priors import Prior
from thetahat.estimators.given_priors import prior_given_in_full, shown
from thetahat.estimators.shrinkage.roles import roles_of
from thetahat.estimators.shrinkage.search import Found, Search
from thetahat.models import penalties
from thetahat.models.limits import with_same_formula
from thetahat.models.marginal.results import MarginalFit, Method
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Estimates, ReachedLimit, Status
from thetahat.optimize.recorder import Recorder
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.penalties import ShrunkTerm
    from thetahat.models.problem import Problem

AS_GOOD = 1.0  # how far a limit's log-likelihood less its edf may lie below that of a search which ran towards it


def fit_shrunk(problem: Problem, groups: Ints | None = None) -> Estimates:
    """Return the estimates of some `groups`, or of all. `loglik` is the rows' own, and the edf count as parameters."""
    model = problem.model
    assert isinstance(model, RegressionModel)
    prior = prior_given_in_full(problem)
    estimates, _ = _fitted(model, problem.shrunk_terms, prior, model.n.nonzero()[0] if groups is None else groups)
    estimates.priors = shown(prior, model.names)
    return estimates


def _fitted(model: RegressionModel, terms: list[ShrunkTerm], prior: Prior, groups: Ints) -> tuple[Estimates, Floats]:
    """Return the estimates of some groups, and for all groups the log-likelihood less the edf."""
    is_lasso = terms[0].kind == penalties.LASSO
    search = Search(roles_of(model, terms), prior, is_lasso, prior.is_flat and _is_least_squares(model))
    recorder, scores = Recorder(model), np.full(len(model.n), -np.inf)
    recorder.result.marginal = [None] * len(model.n)
    for group, found in _searched(search, model, groups).items():
        scores[group] = found.score if found.edf is None else found.loglik - found.edf.sum()
        _record(recorder, group, found, terms, search)
    failed = groups[recorder.result.status[groups] > Status.BOUNDARY]
    if len(failed):
        _record_limits(recorder, terms, prior, failed, scores)
    return recorder.result, scores


def _is_least_squares(model: RegressionModel) -> bool:
    """Return whether complete values, or their logarithms, are Gaussian with a linear mean and one unknown sd."""
    is_linear = model.links == {model.family.main: "identity"} and not (model.curves or model.fixed)
    return model.family.gaussian is not None and model.sample.is_complete and is_linear


def _searched(search: Search, model: RegressionModel, groups: Ints) -> dict[int, Found]:
    """Search each group. The small groups of a large file are searched where their rows lie."""
    some = model.starts(groups)
    starts = np.full((len(some), len(model.n), some.shape[2]), np.nan)
    starts[:, groups] = some
    found: dict[int, Found] = {}
    apart = model.apart(groups)
    if apart is not None and apart.any():
        for part in model.where_they_lie(partial(search.in_part, starts=starts), groups[apart]):
            found |= part
        groups = groups[~apart]
    return found | {group: search.run(model, group, starts[:, group]) for group in groups.tolist()}


def _record(recorder: Recorder, group: int, found: Found, terms: list[ShrunkTerm], search: Search) -> None:
    result, model = recorder.result, recorder.model
    result.mark(group, found.status, found.message)
    if found.cov is None:
        return
    assert found.edf is not None and found.prior_scales is not None and result.marginal is not None
    assert isinstance(model, RegressionModel)
    values, jacobian = model.report(found.point[None])
    recorder.record(np.array([group]), found.point[None], values, jacobian, found.cov[None])
    result.loglik[group] = found.loglik
    result.discount(group, max(len(search.roles.penalised) - found.edf.sum(), 0))

    owners = search.roles.owners
    edf = (found.edf / np.bincount(owners))[owners]  # terms that share a strength share its edf
    has_prior = np.array([len(term.penalised) > 0 for term in terms])
    units = np.array([model.unit_of(term.param, found.point) for term in terms])
    result.marginal[group] = MarginalFit(
        method=Method.EXACT if search.is_gaussian else Method.LAPLACE,
        nodes=1,
        is_restricted=not search.is_lasso,
        criterion=np.nan,
        conditional_loglik=found.loglik,
        edf=edf[has_prior],
        prior_scales=(units * found.prior_scales[owners])[has_prior],
        for_predictions=None if found.for_predictions is None else _reported(model, *found.for_predictions),
    )


def _reported(model: RegressionModel, point: Floats, cov: Floats) -> tuple[Floats, Floats]:
    (values,), (jacobian,) = model.report(point[None])
    return values, jacobian @ cov @ jacobian.T


def _record_limits(recorder: Recorder, terms: list[ShrunkTerm], prior: Prior, groups: Ints, scores: Floats) -> None:
    """Fit each limiting family to the groups without a maximum, and record those in which one is as good."""
    model = recorder.model
    assert isinstance(model, RegressionModel)
    for limit, limiting in model.limits():
        renamed = with_same_formula(model, limiting)
        moved = Penalised(model, prior).at_limit(limit, limiting)
        if moved is None or not len(groups) or any(term.param not in renamed for term in terms):
            continue
        own = [term._replace(param=renamed[term.param]) for term in terms]
        theirs, their_scores = _fitted(limiting, own, moved.prior, groups)
        is_usable = theirs.status[groups] <= Status.BOUNDARY
        wins = is_usable & (scores[groups] > -np.inf) & (their_scores[groups] >= scores[groups] - AS_GOOD)
        won, groups = groups[wins], groups[~wins]
        if len(won):
            recorder.boundary(won, limit, theirs)
            assert theirs.unestimated is not None
            recorder.result.discount(won, theirs.unestimated[won])
            recorder.result.limits.append(ReachedLimit(limit, np.isin(np.arange(len(scores)), won), theirs))
            scores[won] = their_scores[won]
