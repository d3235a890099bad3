"""From a problem to the estimates of a mixture of multivariate normals or t's, with a verdict on each group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from thetahat.estimators.clusters import starts
from thetahat.estimators.clusters.ascent import Peak, converge
from thetahat.estimators.clusters.constrained import best_constrained
from thetahat.estimators.clusters.errors import KNOWN_MEMBERS, MixtureCovariance, MixtureErrors, has_joint_errors
from thetahat.estimators.clusters.expectation import Points
from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.runs import Runs
from thetahat.estimators.clusters.search import with_loose_df
from thetahat.estimators.clusters.selection import is_sound
from thetahat.estimators.clusters.solution import POWERS, Solution, in_order
from thetahat.estimators.clusters.sources import Group
from thetahat.estimators.direct.elliptical import ONTO_TIES, ROUGH, UNVERIFIED, groups_to_solve
from thetahat.estimators.direct.gaps import unseen_columns
from thetahat.estimators.direct.gaussian import TRY_A_STRUCTURE, singularity
from thetahat.estimators.direct.student import NORMAL_DF
from thetahat.families.mixtures.clusters.slots import ROLES, Role, Slot, slots_of
from thetahat.families.mixtures.collapse import too_many
from thetahat.families.structures.kinds import FULL
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.diagnosis import listed
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Floats, Label

NO_FIT_WITH_FIXED = (
    "With these fixed values, wherever the search starts, a component loses its weight or collapses on a few close or "
    "tied rows. Try fewer components."
)
FEW_COMPLETE_ROWS = (
    "A full covariance needs {needed} distinct rows that have all of the columns {titles}, and the data has {count}. "
    "So the likelihood grows without bound. " + TRY_A_STRUCTURE
)
MOST_PATTERNS = 20  # of gaps, that are looked at for a cause: those with the most columns


def fit_clusters(problem: Problem) -> Estimates:
    """Return each group's best maximum."""
    spec, sample = problem.spec, problem.sample
    slots = slots_of(spec.family.components, spec.structure, len(sample.labels))
    has_gaps = spec.selection.missing == "use"
    solutions = [
        _solve(Group.of(sample, number, has_gaps), spec, slots, sample.labels, problem.drawn_from)
        for number in groups_to_solve(sample.rows)
    ]

    params = {slot.title: np.array([solution.value(slot) for solution in solutions]) for slot in slots}
    is_usable = np.array([solution.peak is not None for solution in solutions])
    for title, value in spec.fixed.items():  # to the last digit, which the frame may have cost
        is_spare = np.isnan(params[title]).reshape(len(solutions), -1).any(axis=1)
        params[title][is_usable & ~is_spare] = value
    cov = MixtureCovariance(len(solutions), solutions, slots)
    unestimated = np.array([solution.unestimated for solution in solutions])
    return Estimates(
        status=np.array([solution.status for solution in solutions]),
        params=params,
        se=MixtureErrors(cov),
        cov=cov,
        loglik=np.array([solution.loglik for solution in solutions]),
        free=solutions[0].model.free_parameters(len(spec.family.shares)),
        messages=np.array([solution.message for solution in solutions], object),
        unestimated=unestimated if unestimated.any() else None,
    )


def _model(group: Group, spec: Specification, slots: list[Slot]) -> Model:
    """Return what the components are held to, with the fixed values in the group's frame."""
    components, frame = spec.family.components, group.frame
    assert components is not None
    fixed: dict[Role, Floats] = {}
    for role in set(ROLES.values()):
        own = [slot for slot in slots if slot.role == role]
        if any(slot.title in spec.fixed for slot in own):
            values = np.array([spec.fixed.get(slot.title, np.full(slot.shape, np.nan)) for slot in own], float)
            fixed[role] = values[:1] if role != "weights" and (values == values[0]).all() else values
    if "means" in fixed:
        fixed["means"] = (fixed["means"] - frame.origin) / frame.unit
    if "covs" in fixed:
        fixed["covs"] = fixed["covs"] / frame.unit / frame.unit
    shared = frozenset(ROLES[name] for name in components.shared)
    return Model(group.spreads, "df" in components.families[0].params, spec.structure or FULL, shared, fixed)


def _solve(
    group: Group,
    spec: Specification,
    slots: list[Slot],
    names: Sequence[Label],
    drawn_from: Mapping[str, Floats] | None,
) -> Solution:
    components, model = spec.family.components, _model(group, spec, slots)
    assert components is not None
    failed = Solution(model, group.frame, group.everything, Status.NO_MAXIMUM)
    if cause := _unseen(group, model, names):
        return replace(failed, status=Status.NOT_IDENTIFIED, message=cause)
    peak = None if drawn_from is None else _climbed_from(drawn_from, group, model, slots)
    peak = peak or best_constrained(group, model, len(components))
    if (peak is None or not peak.is_settled) and (cause := _too_few_complete_rows(group, model, names)):
        return replace(failed, message=cause, loglik=np.inf)
    if peak is None:
        is_held = not model.is_exchangeable
        cause = _singular_columns(group, model, names)
        loglik = np.nan if is_held and not cause else np.inf
        return replace(failed, message=cause or (NO_FIT_WITH_FIXED if is_held else ONTO_TIES), loglik=loglik)
    if not peak.is_settled:
        return replace(failed, status=Status.NOT_CONVERGED, message=UNVERIFIED)

    order = in_order(peak, components.exchangeable(spec.fixed))
    solution = replace(failed, peak=peak, order=order, loglik=loglik_of(group, peak), unestimated=_spared(model, peak))
    limits = _limits(solution, slots, names)
    if peak.run.size < len(components):
        limits.insert(0, too_many(len(components), peak.run.size))
    solution.status = Status.BOUNDARY if limits else Status.CONVERGED
    if not limits and not model.structure.is_maximum_likelihood:
        limits.append("The covariances are shrunk, by EM from a maximum of the likelihood.")
    if not has_joint_errors(model, peak.run.size):
        limits = [*(limits or ["The estimates have settled."]), KNOWN_MEMBERS]
    solution.message = " ".join(limits)
    return solution


def _climbed_from(params: Mapping[str, Floats], group: Group, model: Model, slots: list[Slot]) -> Peak | None:
    """Return the maximum near these parameters, or None if they have a spare component or lead to no sound one."""
    frame, size = group.frame, sum(slot.role == "weights" for slot in slots)
    values: dict[str, Floats] = {"df": np.full((1, size), np.inf)}
    for role in {slot.role for slot in slots}:
        own = np.array([params[slot.title] for slot in slots if slot.role == role])
        own = own - frame.origin if role == "means" else own
        values[role] = own.repeat(size // len(own), axis=0)[None] / np.float64(frame.unit) ** POWERS.get(role, 0)
    if not values["weights"].all():
        return None
    weights, means, covs, df = (values.pop(role) for role in ("weights", "means", "covs", "df"))
    run = with_loose_df(model, Runs.of(weights, means, covs, df, values))
    peak = converge(group.everything, model, run, ROUGH / np.sqrt(group.n))
    return peak if is_sound(group.everything, model, peak) else None


def loglik_of(group: Group, peak: Peak) -> float:
    """Return the log-likelihood in the data's units."""
    if group.frame.unit == 1:
        return peak.loglik
    return float(peak.loglik - group.everything.total(_weight_of_cells) * np.log(group.frame.unit))


def _weight_of_cells(points: Points) -> float:
    return float((points.cells * points.weights).sum())


def _spared(model: Model, peak: Peak) -> float:
    """Return how many of the covariances' nominal parameters shrinkage has spared."""
    if model.structure.is_maximum_likelihood:
        return 0.0
    _, scatters = model.scatters(peak.run, peak.sums)
    fitted = model.covariances(scatters, peak.sums.n, peak.sums.distinct, 0.0, {})
    return float(np.sum(model.matrix_parameters - np.asarray(fitted.free)))


def _limits(solution: Solution, slots: list[Slot], names: Sequence[Label]) -> list[str]:
    """Return a sentence on the df that are best at infinity, and one on the noise variances that are best at 0."""
    known = [(slot, solution.in_frame(slot)) for slot in slots if solution.has(slot)]
    endless = [slot.title for slot, value in known if slot.role == "df" and value >= NORMAL_DF]
    noiseless = [
        f"{slot.title}[{names[column]}]"
        for slot, value in known
        if slot.role == "noise" and slot.shape
        for column in np.flatnonzero(value == 0).tolist()
    ]
    sentences = []
    if endless:
        sentences.append(f"The likelihood is highest as {', '.join(endless)} → ∞, where the t is a normal.")
    if noiseless:
        sentences.append(f"The likelihood is highest with {', '.join(noiseless)} at 0.")
    return sentences


def _unseen(group: Group, model: Model, names: Sequence[Label]) -> str:
    """Return which column, or pair of columns that needs a covariance, is never observed. Nothing if there is none."""
    if not group.frame.has_gaps or _rows_with_both(group.pool).all():
        return ""
    rows_with_both = group.everything.total(_rows_with_both)
    needs_pairs = model.structure.has_any_correlations and not model.is_held("covs", 1).all()
    is_enough = rows_with_both.all() if needs_pairs else rows_with_both.diagonal().all()
    return "" if is_enough else unseen_columns(rows_with_both, names)


def _rows_with_both(points: Points) -> Floats:
    return (points.seen * points.weights) @ points.seen.T


def _too_few_complete_rows(group: Group, model: Model, names: Sequence[Label]) -> str:
    """Return why gaps leave the likelihood without a bound, if they do.

    A free covariance can flatten onto a plane through the rows that have all of some columns. Their densities then
    grow without bound, and those of the other rows stay finite.
    """
    if not group.frame.has_gaps or model.structure != FULL or not model.fixed.keys().isdisjoint(("means", "covs")):
        return ""
    patterns = np.unique(group.pool.seen.T, axis=0)
    for columns in patterns[np.argsort(-patterns.sum(axis=1), kind="stable")[:MOST_PATTERNS]]:
        count, needed = group.everything.total(partial(_rows_with_all, columns)), columns.sum() + 1
        if count < needed:
            titles = listed([repr(names[at]) for at in np.flatnonzero(columns).tolist()])
            return FEW_COMPLETE_ROWS.format(titles=titles, count=count, needed=needed)
    return ""


def _rows_with_all(columns: Bools, points: Points) -> int:
    return int(np.count_nonzero(points.seen[columns].all(axis=0)))


def _singular_columns(group: Group, model: Model, names: Sequence[Label]) -> str:
    """Return which columns are constant or linearly dependent in all the rows, if any are."""
    x = starts.filled(group.pool)
    deviations = x - np.average(x, axis=1, weights=group.pool.weights)[:, None]
    scatter = deviations * group.pool.weights @ deviations.T
    if not model.structure.has_any_correlations:
        scatter = np.diag(scatter.diagonal())
    return str(singularity(scatter[None], names)[1][0])
