"""The fitted distributions of a model with random effects. A new level's are averaged over the effects it may have."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.families.patchwork import Patchwork
from thetahat.models.effects.distributions import RowFamily, with_new_levels
from thetahat.models.effects.rows import RowEffects
from thetahat.models.formulas.grouped import names_a_spread
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Ints

if TYPE_CHECKING:
    from thetahat.estimators.predictions import Conditions
    from thetahat.families.distribution import Distribution
    from thetahat.families.limits import Limit
    from thetahat.models.marginal.results import MarginalFit

CELLS = 2**22  # rows × row coordinates × parameters at a time


class Branch(NamedTuple):
    """The estimates of the family itself, or of one of its limits, with the groups that they stand for."""

    estimates: Estimates
    groups: Bools
    limits: tuple[Limit, ...] = ()  # that lead to it from the family

    def name_of(self, name: str) -> str:
        """Return what it calls one of the family's parameters, as a normal calls a t's "loc:x" "mean:x", or else ""."""
        param, _, rest = name.partition(":")
        owners = {self.model.formula_of(own): own for own in self.model.bases}
        if names_a_spread(name) and param in owners:
            return f"{owners[param]}:{rest}"
        for limit in self.limits:
            fate = limit.params.get(name)
            name = fate if isinstance(fate, str) else ""
        return name

    @property
    def model(self) -> RegressionModel:
        assert isinstance(self.estimates.model, RegressionModel)
        return self.estimates.model

    def fit(self, group: int) -> MarginalFit:
        """Return what was learnt in one of its groups."""
        assert self.estimates.marginal is not None
        found = self.estimates.marginal[group]
        assert found is not None
        return found


def branches(estimates: Estimates, groups: Bools | None = None, path: tuple[Limit, ...] = ()) -> list[Branch]:
    """Return the family's own branch and those of the limits that were reached. A failed group is in none."""
    remaining = estimates.status <= Status.BOUNDARY if groups is None else groups
    of_limits = []
    for limit, is_reached, of_limit in estimates.limits:
        of_limits += branches(of_limit, remaining & is_reached, (*path, limit))
        remaining = remaining & ~is_reached
    return [Branch(estimates, remaining, path), *of_limits]


def branch_of(estimates: Estimates, group: int) -> Branch | None:
    """Return the branch that a group is in, or None if it has no estimates."""
    return next((branch for branch in branches(estimates) if branch.groups[group]), None)


def has_same_rows(estimates: Estimates, group: int) -> bool:
    """Return whether a group's rows still have the log-likelihood that they had with their effects at the modes."""
    from thetahat.models.marginal.rows import GroupRows, terms_of

    branch = branch_of(estimates, group)
    if branch is None or branch.estimates.points is None:
        return True
    model, fit, point = branch.model, branch.fit(group), branch.estimates.points[group]
    rows = GroupRows.of(model, group)
    etas = rows.times(point)
    assert fit.optimum is not None
    for term, effects, spread in zip(terms_of(model), fit.effects, fit.optimum.split.grouped, strict=True):
        columns = rows.effect_columns(term, np.eye(spread.width) / spread.unit)
        etas[rows.coordinate_of(term.param)] += np.vecdot(columns.T, effects.modes[rows.codes(term)])
    now = rows.packed(etas, point)[0].sum()
    return bool(abs(now - fit.conditional_loglik) <= 1e-4 + 1e-7 * abs(fit.conditional_loglik))


class Entries:
    """Some rows under one branch.

    Attributes:
        fixed: Their row coordinates without any effect, as (rows, q), which are NaN in other branches' groups.
        family: Their distributions, given their row coordinates.
    """

    def __init__(self, branch: Branch, at: Conditions) -> None:
        assert at.covariates is not None
        self.branch, self.covariates = branch, at.covariates
        self.rows = np.atleast_1d(np.arange(len(at.covariates.evaluator.table))[at.rows])
        self.groups = np.broadcast_to(at.groups, len(self.rows))
        model, q = branch.model, len(branch.model.coordinates.free)
        params = {name: np.where(branch.groups, values, np.nan) for name, values in branch.estimates.params.items()}
        columns = model.row_coordinates(params, self.groups, at.covariates, self.rows)
        self.fixed = np.column_stack(columns[:q])
        data = {name: column[self.rows] for name, column in at.covariates.columns.items()}
        self.family = RowFamily(model.coordinates, columns[q:], data, at.known)

    def parts(self) -> Iterator[tuple[int, Ints]]:
        """Yield each of the branch's groups with the places of its entries, in pieces that fit in memory."""
        order = np.argsort(self.groups, kind="stable")
        most = max(1, CELLS // (self.fixed.shape[1] * len(self.branch.estimates.params)))
        for own in np.split(order, 1 + np.flatnonzero(np.diff(self.groups[order]))):
            group = int(self.groups[own[0]])
            if self.branch.groups[group]:
                yield from ((group, own[first : first + most]) for first in range(0, len(own), most))

    def effects(self, fit: MarginalFit, places: Ints | slice) -> RowEffects:
        """Return the effects of one group's fit at some entries."""
        return RowEffects(self.branch.model, self.covariates, self.rows[places], fit)


def across_branches(estimates: Estimates, at: Conditions, make: Callable[[Entries], Distribution]) -> Distribution:
    """Return each entry's distribution, as `make` gives it for the branch that the entry's group is in."""
    own, *of_limits = branches(estimates)
    reached = [branch for branch in of_limits if branch.groups[at.groups].any()]
    if not reached:
        return make(Entries(own, at))
    if reached[0].groups[at.groups].all():
        return make(Entries(reached[0], at))
    options = [make(Entries(branch, at)) for branch in (own, *reached)]
    choice = np.argmax([branch.groups[at.groups] for branch in (own, *reached)], axis=0)
    return Patchwork(options[0].params, options, choice)


def fitted_distribution(estimates: Estimates, at: Conditions) -> Distribution:
    """Return the distributions with the parameters at their estimates, and the known levels' effects at their modes."""
    return across_branches(estimates, at, _fitted)


def _fitted(entries: Entries) -> Distribution:
    etas, variances = entries.fixed.copy(), np.zeros(entries.fixed.shape)
    for group, places in entries.parts():
        effects = entries.effects(entries.branch.fit(group), places)
        etas[places] += effects.modes()
        variances[places] = effects.new_variances()
    return with_new_levels(entries.family, etas, variances)


def with_drawn_effects(estimates: Estimates, at: Conditions, rng: np.random.Generator) -> Distribution:
    """Return the fitted rows' distributions under one draw of the effects, given the data.

    The modes follow the rows' noise, which makes residuals too small. About a draw they have the distribution that
    they would have about the true effects (Waagepetersen, 2006).
    """

    def drawn(entries: Entries) -> Distribution:
        etas = entries.fixed.copy()
        for group in dict(entries.parts()):
            places = np.flatnonzero(entries.groups == group)
            effects = entries.effects(entries.branch.fit(group), places)
            etas[places] += effects.modes() + effects.known_deviations(1, rng)[0]
        return entries.family.at(etas)

    return across_branches(estimates, at, drawn)


def redrawn(estimates: Estimates, at: Conditions, count: int, rng: np.random.Generator) -> Distribution:
    """Return one group's distributions under `count` fresh draws of every level's effects, as (count, rows)."""
    group = int(np.ravel(at.groups)[0])
    branch = branch_of(estimates, group)
    assert branch is not None
    entries = Entries(branch, at)
    effects = entries.effects(branch.fit(group), slice(None))
    return entries.family.at(entries.fixed + effects.prior_deviations(count, rng, with_known=True))
