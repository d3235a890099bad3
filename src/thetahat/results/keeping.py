"""Decides what is worth working out from a result's rows before they go. See `Kept` for the fields."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes import label_normal, many_levels
from thetahat.estimators.bayes.weighted_draws import WeightedDraws
from thetahat.estimators.posteriors import may_be_conjugate, posterior_of_fit
from thetahat.families.traits import Response
from thetahat.inference.effects.intervals import MarginalIntervals
from thetahat.inference.intervals import Intervals, Question
from thetahat.inference.intervals.large import is_large
from thetahat.results import squares
from thetahat.results.kept import KEPT_TAILS, Kept, KeptBounds
from thetahat.results.saving.posteriors import has_too_many_draws

if TYPE_CHECKING:
    from thetahat.estimators.bayes.posterior import ParameterPosterior
    from thetahat.inference.effects.uncertainty import Uncertainty
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification
    from thetahat.optimize.estimates import Estimates
    from thetahat.typing import Floats, GroupIndex, Ints

# Up to these, saving a fit samples its posterior: rows times parameters, parameters, and groups.
QUICK_CELLS, QUICK_PARAMETERS, QUICK_GROUPS = 50_000, 25, 30
QUICK_NORMAL = 1000  # parameters of all groups, where a normal stands for the posterior
MOST_CLOSED = 2**24  # numbers in a closed form
FROM_ESTIMATES = "Under a structure, or for a mixture of rows, predict works from the estimates and the moments."
NOT_DRAWN = (
    "The saved fit lacks the draws that this needs, since making them would have been slow. Use distribution or "
    'method="wald"; or call predict() before saving, or save a posterior: th.posterior, or thetahat posterior --save.'
)


def factor(problem: Problem, earlier: Kept | None) -> squares.Factor | None:
    """Return the sufficient statistics of a Gaussian linear regression, unless they are too many."""
    if earlier is not None:
        return earlier.factor
    return problem.total(squares.factor_of) if squares.are_kept(problem) else None


def posterior(
    problem: Problem, estimates: Estimates, groups: Ints, known: ParameterPosterior | None, earlier: Kept | None
) -> ParameterPosterior | str:
    """Return the posterior that a fit's `predict` uses, if it is `known` or quick. Otherwise say why there is none."""
    if problem.spec.structure is not None or problem.spec.has_clusters:
        return FROM_ESTIMATES
    if estimates.marginal is not None:  # which predicts from its `uncertainties`
        return NOT_DRAWN
    at_hand = known if known is not None or earlier is None else earlier.posterior
    if isinstance(at_hand, str):
        return at_hand
    if at_hand is not None:
        return NOT_DRAWN if has_too_many_draws(at_hand, groups) else at_hand

    sizes, free = problem.sample.rows.sizes, estimates.free
    is_small = sizes[groups].sum() * free <= QUICK_CELLS and free <= QUICK_PARAMETERS and len(groups) <= QUICK_GROUPS
    if problem.spec.prior is None and label_normal.is_needed(problem):  # which costs a few fits, at any size
        is_small = len(groups) <= QUICK_GROUPS and len(groups) * free <= QUICK_NORMAL
    is_sampled = is_small and problem.spec.family.response is Response.NUMBER
    if not (is_sampled or many_levels.is_needed(problem, estimates) or _may_be_closed(problem.spec, len(sizes), free)):
        return NOT_DRAWN
    try:
        solvable = problem if earlier is None else earlier.solvable(problem)
        found = posterior_of_fit(solvable, estimates, groups if is_small else groups[:0], may_walk=False)
    except DataError as error:
        return str(error)
    if isinstance(found, WeightedDraws) and (found.needs_nuts or not is_small):
        return NOT_DRAWN
    return found


def _may_be_closed(spec: Specification, groups: int, free: int) -> bool:
    """Return whether the posterior may have a closed form, of a size worth keeping."""
    if spec.formulas and spec.selection.missing != "use":
        return may_be_conjugate(spec) and groups * free**2 <= MOST_CLOSED
    if spec.selection.missing == "use":
        return groups <= QUICK_GROUPS
    return may_be_conjugate(spec) or spec.family.response is not Response.NUMBER


def uncertainties(of_fit: Intervals, groups: Ints) -> dict[int, Uncertainty] | None:
    """Return what the errors of each group with estimates come from, if the fit is by marginal likelihood."""
    if not isinstance(of_fit, MarginalIntervals):
        return None
    return {group: of_fit.uncertainty(group) for group in groups[of_fit.is_usable[groups]].tolist()}


def intervals(of_fit: Intervals, group: GroupIndex) -> KeptBounds | None:
    """Return one fit's intervals and p-values, unless it can give them without rows or would be slow to give them."""
    if not isinstance(group, int) or not _are_intervals_worth_keeping(of_fit, group):
        return None
    names = [*of_fit.reported.params]
    question = Question(np.full(len(names), group), names)
    is_tested = question.are_coefficients(of_fit.problem.model)
    pvalues = np.full(len(names), np.nan)
    try:
        bounds, methods = of_fit.bounds(question, KEPT_TAILS, None)
        if is_tested.any():
            pvalues[is_tested] = of_fit.pvalues(question.only(is_tested))
    except DataError:  # the rows are no longer at hand
        return None
    return KeptBounds(bounds, np.broadcast_to(methods, len(names)), pvalues)


def widths(of_fit: Intervals) -> tuple[Floats, Floats] | None:
    """Return what the robust intervals of a regression with several responses need of its rows."""
    spec = of_fit.problem.spec
    return of_fit.responses.widths if spec.has_several_responses and spec.cov == "robust" else None


def _are_intervals_worth_keeping(of_fit: Intervals, group: int) -> bool:
    problem, spec = of_fit.problem, of_fit.problem.spec
    if isinstance(of_fit, MarginalIntervals):
        return bool(of_fit.is_usable[group])
    if spec.family.response is not Response.NUMBER or spec.prior is not None or not of_fit.is_usable[group]:
        return False
    if of_fit.is_gaussian_exact:  # exact without the rows
        return False
    return problem.model.is_smooth and not is_large(problem.model, np.array([group]))[0]
