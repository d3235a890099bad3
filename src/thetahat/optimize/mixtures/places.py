"""Where each component of a mixture lies in a model's points, and the moves that follow from that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.mixtures.components import WEIGHT
from thetahat.families.mixtures.order import order_of
from thetahat.models.component_terms import log_total
from thetahat.models.layout import each_block
from thetahat.models.objective import gradient_of, information, packed, value_of
from thetahat.models.terms import COVARIATE

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood
    from thetahat.models.objective import Packed
    from thetahat.typing import Bools, Floats, Ints

VANISHED = 1e5  # the fall in a component's log odds that takes it out of the likelihood


class Places:
    """The columns of a point that belong to each component.

    Attributes:
        components: Of the model's family.
        columns: For each component, the columns of its own free parameters and of their frames, by a name without its
            number, such as "eta mean" or "unit mean".
        shared: The columns of the shared parameters.
        weighted: The components whose weights can move. The last is the reference, which has no coordinate.
        sets: The components that could swap places. They agree in their fixed values, formulas and any `priors`.
    """

    def __init__(self, model: Likelihood, priors: Mapping[str, object] | None = None) -> None:
        assert model.family.components is not None
        self.components = components = model.family.components
        self.size = model.size
        coordinates = model.coordinates
        ends = [*model.offsets.tolist(), *range(model.size, model.size + len(coordinates.columns) + 1)]

        self.columns: list[dict[str, Ints]] = [{} for _ in range(len(components))]
        shared, odds = [np.zeros(0, int)], []
        for at, symbol in enumerate(coordinates.columns):
            kind, _, title = symbol.partition(" ")
            name, owner = components.owner(title)
            span = np.arange(ends[at], ends[at + 1])
            if title in model.fixed:
                continue
            if owner is not None and name == WEIGHT:
                odds.append(span)
            elif owner is not None:
                self.columns[owner][f"{kind} {name}"] = span
            elif title in components.shared and kind in ("eta", "held"):
                shared.append(span)
        self.shared = np.concatenate(shared)
        self._odds = np.array(odds, int).reshape(len(odds), len(odds[0]) if odds else 1)  # (weights, terms)
        self.weighted = [j for j, name in enumerate(components.weights) if name not in model.fixed] if odds else []

        formulas = {name: (model.links[name], basis.design.names) for name, basis in model.bases.items()}
        formulas = {name: formula for name, formula in formulas.items() if name not in components.weights}
        curves = {name: id(curve) for name, curve in model.curves.items()}  # equal formulas are one object
        self.sets = components.exchangeable({**model.fixed, **formulas, **curves, **(priors or {})})

    def own(self, component: int) -> Ints:
        """Return all the columns of a component, other than its weight's."""
        return np.concatenate([np.zeros(0, int), *self.columns[component].values()])

    def free(self, component: int) -> Ints:
        """Return those of them that are coordinates."""
        own = self.own(component)
        return own[own < self.size]

    # Weights.

    def log_odds(self, points: Floats) -> Floats:
        """Return the coordinates of the `weighted` components, as (points, weighted, terms). The first is the level."""
        odds = points[:, self._odds]
        return np.concatenate([odds, np.zeros((len(points), 1, odds.shape[2]))], axis=1)

    def set_log_odds(self, points: Floats, odds: Floats) -> None:
        """Write the like of `log_odds` into the points."""
        points[:, self._odds] = odds[:, :-1] - odds[:, -1:]

    def set_weights(self, points: Floats, weights: Floats) -> None:
        """Give the points weights in these proportions, which are (points, components)."""
        if self.weighted:
            odds = 0 * self.log_odds(points)
            odds[..., 0] = np.log(weights[:, self.weighted])
            self.set_log_odds(points, odds)

    def set_weight(self, points: Floats, component: int, weight: Floats) -> None:
        """Give one component this weight, and keep the proportions of the others."""
        if component in self.weighted:
            odds, at = self.log_odds(points), self.weighted.index(component)
            others = np.delete(odds, at, axis=1)
            odds[:, at] = others.mean(axis=1)
            odds[:, at, 0] = log_total(others[..., 0].T) + np.log(weight / (1 - weight))
            self.set_log_odds(points, odds)

    def split_weight(self, points: Floats, giver: int, taker: int) -> Floats:
        """Give `taker` half the weight of `giver`, in the place of its own. Returns roughly what the giver had."""
        if not {giver, taker} <= set(self.weighted):
            return np.full(len(points), 1 / len(self.components))
        odds = self.log_odds(points)
        first, second = self.weighted.index(giver), self.weighted.index(taker)
        odds[:, first, 0] -= np.log(2)
        odds[:, second] = odds[:, first]
        self.set_log_odds(points, odds)
        return 2 * np.exp(odds[:, first, 0] - log_total(odds[..., 0].T))

    # Leaving a component out.

    def without(self, points: Floats, dropped: Ints) -> Floats:
        """Return the points with no weight left for each one's `dropped` component."""
        odds, points = self.log_odds(points), points.copy()
        odds[..., 0] -= VANISHED * np.equal.outer(dropped, self.weighted)
        self.set_log_odds(points, odds)
        return points

    def held_still(self, sums: Packed, dropped: Ints) -> Packed:
        """Return sums at points `without` a component, changed so that its coordinates are at a peak and stay."""
        is_idle = np.zeros((len(self.components), self.size), bool)
        for at, j in enumerate(self.weighted):
            is_idle[j, self.free(j)] = True
            is_idle[j, self._odds[min(at, len(self._odds) - 1)]] = True  # without the reference, another one serves
        is_moving: Bools = ~is_idle[dropped]
        hessian = np.where(is_moving[:, None] & is_moving[..., None], -information(sums, self.size), -np.eye(self.size))
        return packed(value_of(sums), np.where(is_moving, gradient_of(sums, self.size), 0), hessian)

    # The order.

    def permuted(self, points: Floats, order: Ints) -> Floats:
        """Return the points with component order[p, j] of point p in the place j. Only those of one set may swap."""
        moved, each = points.copy(), np.arange(len(points))[:, None]
        columns = [self.own(j) for j in range(len(self.components))]
        for members in self.sets:
            table = np.array([columns[j] for j in members])
            moved[:, table] = points[:, table][each, np.searchsorted(members, order[:, members])]
        if self.weighted:
            places = np.searchsorted(self.weighted, order[:, self.weighted])
            self.set_log_odds(moved, self.log_odds(points)[each, places])
        return moved

    def order(self, model: Likelihood, points: Floats, groups: Ints) -> Ints:
        """Return the order of each point's components. A regression's is taken at the means of its covariates."""
        return self._order_at(model, *_at_means(model, points, groups))

    def order_of_draws(self, model: Likelihood, points: Floats, group: int) -> Ints:
        """Return `order` for many points of one group. The means are linear in a point, so few need the rows."""
        width = points.shape[1]
        of_axes, columns = _at_means(model, np.eye(width), np.full(width, group))
        return self._order_at(model, points @ of_axes, {name: means[:1] for name, means in columns.items()})

    def _order_at(self, model: Likelihood, at: Floats, columns: dict[str, Floats]) -> Ints:
        known = {name: np.ceil(columns[name]) for name in model.family.known}
        return order_of(self.components, self.sets, model.coordinates.parameters(list(at.T), columns) | known)


def _at_means(model: Likelihood, points: Floats, groups: Ints) -> tuple[Floats, dict[str, Floats]]:
    """Return the means over each point's rows of the coordinates' columns, and of the data's that parameters use."""
    rows, coordinates = model.sample.typical, model.coordinates
    names = [name for name in model.column_names(rows) if name in model.family.known or name.startswith(COVARIATE)]
    if not (names or coordinates.is_regression):
        return model.at_level(points), {}
    totals = np.zeros((len(points), len(coordinates.columns) + len(names)))
    weights = rows.weights
    for block in each_block(rows, groups, 2**15):
        of_rows, data = model.at_rows(rows, block, points)
        values = np.column_stack([of_rows, *(data[name] for name in names)])
        totals[block.problems] += block.sum(values * weights[block.rows, None])
    at, means = np.hsplit(totals / rows.n[groups, None], [len(coordinates.columns)])
    return at, dict(zip(names, means.T, strict=True))
