"""The estimates of a regression with random effects: each group's peak, a limit that beats it, or why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from thetahat.models.limits import with_same_formula
from thetahat.models.marginal import making
from thetahat.models.marginal.objective import MarginalObjective
from thetahat.models.marginal.results import Method
from thetahat.models.marginal.rows import GroupRows, terms_of
from thetahat.optimize import verdict
from thetahat.optimize.diagnosis import FAR, listed
from thetahat.optimize.estimates import Estimates, ReachedLimit, Status
from thetahat.optimize.marginal.search import Maximum, climb
from thetahat.optimize.marginal.summary import solution_at
from thetahat.optimize.newton import tolerance
from thetahat.optimize.recorder import Recorder
from thetahat.optimize.recording import record_failures
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.families.limits import Limit
    from thetahat.models.formulas.gaussian_terms import Penalty
    from thetahat.models.marginal.integral import Integral
    from thetahat.models.marginal.results import MarginalFit
    from thetahat.models.objective import Packed
    from thetahat.models.regression import RegressionModel

EXACT = "The formula and its effects fit every row exactly, so the likelihood grows without bound as the sd falls."
ALL_OR_NONE = (
    "Within each level of {factor} all outcomes are alike, so the likelihood keeps rising as the spread of its effects "
    "grows. Fit one row for each level, without the random effect."
)
SEPARATED = (
    "The random effects all but separate the outcomes, and Laplace's approximation fails there. Keep one random "
    "intercept, which is integrated accurately."
)
NOT_RESTRICTED = "REML has no maximum with so few rows, so these are the maximum-likelihood estimates."
VAST = 20.0  # a typical effect on a probability's link
MOST_REFRAMINGS = 3
REFRAMED_AFTER = 3.0  # a fall in the logarithm of a Gaussian's sd
LIMIT_SLACK = 1e-6  # in the log-likelihood, for the error of a quadrature


class GivenPrior(Protocol):
    """The part of a model's prior that is not learnt."""

    def prior_sums(self, points: Floats, groups: Ints) -> Packed:
        """Return its log density at the model's points, with the derivatives."""

    def at_limit(self, limit: Limit, limiting: RegressionModel) -> GivenPrior | None:
        """Return the same on a limiting model, or None if a parameter with a prior does not survive."""


def find_marginal_maximum(
    model: RegressionModel,
    penalties: Sequence[Penalty],
    is_restricted: bool,
    groups: Ints | None = None,
    prior: GivenPrior | None = None,
) -> Estimates:
    """Return each group's estimates by maximum marginal likelihood, or by REML.

    The result's `model` and `points` are the regression's, without the effects and with the penalised coefficients at
    their mode. `groups` are as in `verdict.find_maximum`.
    """
    groups = model.n.nonzero()[0] if groups is None else groups
    params = [each.param for each in making.gaussian_terms(model, penalties)]
    is_gaussian = making.is_gaussian(model, params)
    starts = _starts(model, groups, is_fitted=not (penalties or (is_gaussian and len(model.bases) == 1)))
    points = np.full((len(model.n), starts.shape[1]), np.nan)
    fits: list[MarginalFit | None] = [None] * len(model.n)
    recorder, unsettled, caveats = None, {}, np.full(len(model.n), "", object)
    for group, start in zip(groups.tolist(), starts, strict=True):
        split = making.split_at(model, group, start, penalties, None if prior is None else prior.prior_sums)
        anchor = np.zeros(split.size) if is_restricted and is_gaussian else None
        integral = making.integral_of(model, group, split, anchor)
        recorder = recorder or Recorder(MarginalObjective(model, integral))
        if reason := _why_no_maximum(model, group, integral):
            recorder.result.mark(group, Status.NO_MAXIMUM, reason)
            recorder.result.loglik[group] = np.inf if integral.is_unbounded else np.nan
            continue
        found = _climbed(model, group, integral, penalties, is_gaussian)
        if not found.is_peak or abs(found.run.travel[0, : split.free.shape[1]]).max(initial=0) > FAR:
            unsettled[group] = found
        if is_restricted and not is_gaussian and found.is_peak:
            restricted = _restricted(found, group)
            found, caveats[group] = (restricted, "") if restricted.is_peak else (found, NOT_RESTRICTED)
        recorder.model = found.objective
        points[group], fits[group] = _record(recorder, group, found)

    assert recorder is not None
    recorder.result.free += sum(len(each.places) for each in penalties)
    if unsettled:
        _record_limits(recorder, model, penalties, is_restricted, unsettled, prior)
    for reached in recorder.result.limits:
        fits = [None if is_reached else fit for fit, is_reached in zip(fits, reached.groups, strict=True)]
    return replace(
        recorder.result, model=model, points=points, marginal=fits, caveats=caveats if caveats.any() else None
    )


def _starts(model: RegressionModel, groups: Ints, is_fitted: bool) -> Floats:
    """Return each group's guess, or with `is_fitted` its maximum on a subsample without the effects, if it has one."""
    starts = model.starts(groups)[0]
    if not is_fitted:
        return starts
    while (thinner := model.thinned()) is not None:
        model = thinner
    plain = verdict.find_maximum(model, groups)
    if plain.points is None:
        return starts
    return np.where((plain.status[groups] == Status.CONVERGED)[:, None], plain.points[groups], starts)


def _climbed(
    model: RegressionModel, group: int, integral: Integral, penalties: Sequence[Penalty], is_gaussian: bool
) -> Maximum:
    """Return a group's maximum by this integral, or by a like one where that gives a better verdict."""
    split, is_restricted = integral.split, integral.is_restricted
    found = climb(model, group, integral)
    if is_restricted and found.run.is_infeasible[0]:  # as for collinear columns, which maximum likelihood can name
        unrestricted = climb(model, group, making.integral_of(model, group, split))
        return found if unrestricted.is_peak else unrestricted

    for _ in range(MOST_REFRAMINGS if is_gaussian else 0):
        if not _needs_new_frames(found):
            break
        split = found.objective.integral.split
        moved = making.split_at(model, group, split.point(found.outer), penalties, split.prior)
        nearer, start = moved.following(split, found.outer)
        found = climb(model, group, making.integral_of(model, group, nearer, start if is_restricted else None), start)
    return found


def _needs_new_frames(found: Maximum) -> bool:
    """Return whether a Gaussian's effects proved so large beside its sd that the spreads' frames may have misled.

    They come from the sd at the start, and cannot resolve a spread far below that. And effects that are large and
    perfectly correlated lie in a narrow, bent valley, unless an axis of the frame follows them.
    """
    split = found.objective.integral.split
    has_sd_fallen = found.outer[: split.free.shape[1]][~split.is_coefficient].min(initial=0) < -REFRAMED_AFTER
    has_correlations = any(spread.size > spread.width for spread in split.grouped)
    return bool(has_sd_fallen or (has_correlations and not found.is_peak and not found.run.is_infeasible[0]))


def _why_no_maximum(model: RegressionModel, group: int, integral: Integral) -> str:
    """Return the reason why a search would be in vain, if the rows show one, or else ""."""
    if integral.is_unbounded:
        return EXACT
    if not (model.family.is_binary or "trials" in model.family.known) or model.sample.is_absent:
        return ""
    rows, own = GroupRows.of(model, group), model.sample.rows.only(group)
    trials = own.weights * own.columns.get("trials", 1)
    for term in (term for term in terms_of(model) if term.param == model.family.main):
        codes = rows.codes(term)
        successes, sizes = np.bincount(codes, own.weights * own["x"]), np.bincount(codes, trials)
        has_both_kinds = 0 < successes.sum() < sizes.sum() and sizes[sizes > 1].sum() > sizes.sum() / 2
        has_intercept = any(column is None for column in term.columns)
        if has_both_kinds and has_intercept and np.all((successes == 0) | (successes == sizes)):
            return ALL_OR_NONE.format(factor=term.factor)
    return ""


def _restricted(found: Maximum, group: int) -> Maximum:
    """Return the maximum by REML, from that by maximum likelihood."""
    model, integral = found.objective.model, found.objective.integral
    restricted = making.integral_of(model, group, integral.split, found.outer, integral.nodes)
    return climb(model, group, restricted, integral.split.off_zero(found.outer))


def _record(recorder: Recorder, group: int, found: Maximum) -> tuple[Floats, MarginalFit | None]:
    """Record one group's peak or failure, and return the model's point and what was learnt."""
    objective, groups, split = found.objective, np.array([group]), found.objective.integral.split
    if not found.is_peak:
        record_failures(recorder, groups, found.run)
        return split.point(found.outer), None

    if _is_beyond_laplace(found):
        recorder.result.mark(groups, Status.NOT_CONVERGED, SEPARATED)
        return split.point(found.outer), None

    solution = solution_at(objective, found.outer, found.information)
    recorder.record(groups, found.run.points, solution.values[None], solution.jacobian[None], solution.sources[None])
    recorder.result.loglik[group], recorder.result.status[group] = solution.loglik, Status.CONVERGED
    if split.penalties:  # each counts by its edf in place of its spread, as it does without random effects
        edf = solution.fit.edf[len(split.grouped) :].sum()
        recorder.result.discount(groups, len(split.penalties) + max(len(split.owners) - edf, 0))
    if solution.is_on_boundary.any():
        recorder.drop_errors(groups, solution.is_on_boundary[None])
    if message := _boundary_message(objective, found.outer, solution.values, solution.is_on_boundary):
        recorder.result.mark(groups, Status.BOUNDARY, message)
    return solution.point, solution.fit


def _is_beyond_laplace(found: Maximum) -> bool:
    """Return whether outcomes of 0 or 1 have effects so large that the peak is the approximation's own."""
    integral, split = found.objective.integral, found.objective.integral.split
    if integral.method is not Method.LAPLACE or not found.objective.model.family.is_binary:
        return False
    terms = zip(split.grouped, split.spans, strict=False)
    return any(np.linalg.norm(each.root(found.outer[span]).value) > VAST * each.widest_start for each, span in terms)


def _boundary_message(objective: MarginalObjective, outer: Floats, values: Floats, is_on_boundary: Bools) -> str:
    """Return the sentence that names the random effects' spreads on a boundary, or "" if none is."""
    split, phrases = objective.integral.split, []
    for spread, span, places in zip(split.grouped, split.spans, objective.spread_places, strict=False):
        is_shown = is_on_boundary[places] & ((np.arange(spread.size) < spread.width) | (values[places] != 0))
        phrases += [f"{objective.names[place]} at {values[place]:.0f}" for place in places[is_shown]]
        if not (is_shown.any() or outer[span][: spread.width].all()):
            phrases.append(f"a singular covariance of the effects of {listed(list(spread.names[: spread.width]))}")
    return f"The likelihood is highest with {listed(phrases)}." if phrases else ""


def _record_limits(
    recorder: Recorder,
    model: RegressionModel,
    penalties: Sequence[Penalty],
    is_restricted: bool,
    unsettled: dict[int, Maximum],
    prior: GivenPrior | None,
) -> None:
    """Fit each limiting family to the groups whose search by maximum likelihood ran off, and record where one wins."""
    groups = np.array(list(unsettled))
    to_beat = np.array([found.run.value[0] for found in unsettled.values()])
    to_beat -= verdict.LIMIT_MARGIN * tolerance(model.n[groups], to_beat) + LIMIT_SLACK
    winners: dict[int, ReachedLimit] = {}
    for limit, limiting in model.limits():
        moved = None if prior is None else prior.at_limit(limit, limiting)
        if prior is not None and moved is None:
            continue
        renamed = with_same_formula(model, limiting)
        if any(each.param not in renamed for each in making.gaussian_terms(model, penalties)):
            continue
        own = [each.renamed(renamed[each.param]) for each in penalties]
        theirs = find_marginal_maximum(limiting, own, False, groups, moved)
        heights = criteria_of(theirs)[groups]
        wins = heights >= to_beat
        to_beat[wins] = heights[wins] + LIMIT_SLACK
        if is_restricted and wins.any():
            theirs = find_marginal_maximum(limiting, own, True, groups[wins], moved)
        for term in making.gaussian_terms(model, penalties):
            limit.params |= zip(term.names, term.renamed(renamed[term.param]).names, strict=True)
        reached = ReachedLimit(limit, np.zeros(len(model.n), bool), theirs)
        winners |= dict.fromkeys(groups[wins].tolist(), reached)

    for group, reached in winners.items():
        if not reached.groups.any():
            recorder.result.limits.append(reached)
        reached.groups[group] = True
        recorder.boundary(np.array([group]), reached.limit, reached.estimates)
        if reached.estimates.unestimated is not None:
            recorder.result.discount(group, reached.estimates.unestimated[group])


def criteria_of(estimates: Estimates) -> Floats:
    """Return the maximum that each group's search reached, with all that has a prior integrated out, or else NaN."""
    assert estimates.marginal is not None
    criteria = np.array([np.nan if fit is None else fit.criterion for fit in estimates.marginal])
    for reached in estimates.limits:
        criteria[reached.groups] = criteria_of(reached.estimates)[reached.groups]
    return criteria
