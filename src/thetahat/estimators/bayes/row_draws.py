"""Weighted draws of the parameters as a predictive's entries see them: as a few unbounded coordinates each."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families import cubature, label_predictive
from thetahat.families.interpolated import Interpolated, all_draws
from thetahat.families.predictive import CircularMixture
from thetahat.kernels.expr import symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.models.links import Link, link_for
from thetahat.models.regression import RegressionModel

if TYPE_CHECKING:
    from thetahat.estimators.predictions import Conditions
    from thetahat.families.distribution import Distribution
    from thetahat.families.family import Family
    from thetahat.models.formulas.design import Design
    from thetahat.models.problem import Problem
    from thetahat.typing import Floats, Ints, Numbers


def mixture(
    problem: Problem, values: Mapping[str, Floats], weights: Floats, positions: Ints, at: Conditions, tries_rules: bool
) -> Distribution:
    """Return each entry's predictive.

    `values` and `weights` are (draws, groups), and `positions` has the place of each entry's group along that axis.
    """
    family = problem.spec.family
    draws: _EntryDraws
    if at.covariates is None:
        draws = _PlainDraws(family, values, weights, positions, at)
    else:
        assert isinstance(problem.model, RegressionModel)
        draws = _RegressionDraws(problem.model, values, weights, positions, at)
    entries = np.arange(np.prod(draws.shape, dtype=int)).reshape(draws.shape)
    if family.levels is not None:
        return label_predictive.averaged(
            lambda numbers: draws.components(entries, numbers),
            draws.count,
            draws.shape,
            lambda numbers: draws.log_weights(entries, numbers),
        )
    if family.support.circular:
        return all_draws(draws, entries, CircularMixture)
    is_mixture = bool(family.shares)  # which must predict alike with and without a spare component
    if tries_rules and not is_mixture and cubature.degrees_for(draws.dimension):
        return Interpolated(draws, entries)
    return all_draws(draws, entries)


class _EntryDraws(ABC):
    """What the `Draws` of every model have in common. Entries are numbered along the flattened `shape`.

    `steady` has the coordinates that are the same throughout a group, as (draws, groups). Those that no draw changes
    are set aside, and the others come first in `coordinates`.
    """

    def __init__(
        self, family: Family, steady: Mapping[str, Floats], weights: Floats, positions: Ints, at: Conditions
    ) -> None:
        self.shape = np.broadcast_shapes(positions.shape, *map(np.shape, at.known.values()))
        self.count = len(weights)
        self._family = family
        self._weights = weights.T.copy()
        self._positions = self._flat(positions)
        self._known = {role: self._flat(column) for role, column in at.known.items()}
        self._uncertain = {name: each.T.copy() for name, each in steady.items() if np.any(abs(each - each[0]) > 0)}
        self._constant = {name: each[0] for name, each in steady.items() if name not in self._uncertain}
        self.dimension = len(self._uncertain)

    def _flat(self, values: Numbers | Ints) -> np.ndarray:
        return np.broadcast_to(values, self.shape).ravel()

    def _groups_of(self, entries: Ints) -> Ints:
        """Return the positions of the entries' groups, with axes of length 1 if they all have the same."""
        return _one_if_same(self._positions[entries])

    def log_weights(self, entries: Ints, numbers: Ints) -> Floats:
        return np.log(self._weights[self._groups_of(entries), numbers])

    def _made(self, params: Mapping[str, Numbers], entries: Ints) -> Distribution:
        known = {role: column[entries] for role, column in self._known.items()}
        return self._family.make(self._family.for_row(params, known) | known)

    @abstractmethod
    def components(self, entries: Ints, numbers: Ints) -> Distribution: ...

    @abstractmethod
    def sets_of(self, entries: Ints) -> Ints: ...

    @abstractmethod
    def coordinates(self, sets: Ints) -> tuple[list[Floats], Floats]: ...

    @abstractmethod
    def at(self, entries: Ints, coordinates: Sequence[Floats]) -> Distribution: ...


class _PlainDraws(_EntryDraws):
    """Without covariates a set is a group. Its coordinates are the linked parameters."""

    def __init__(
        self, family: Family, values: Mapping[str, Floats], weights: Floats, positions: Ints, at: Conditions
    ) -> None:
        self._values = {name: values[name] for name in family.params}
        steady = {name: _link(family, name).forward(each) for name, each in self._values.items()}
        super().__init__(family, {name: np.asarray(each) for name, each in steady.items()}, weights, positions, at)

    def components(self, entries: Ints, numbers: Ints) -> Distribution:
        groups = self._groups_of(entries)
        return self._made({name: each[numbers, groups] for name, each in self._values.items()}, entries)

    def sets_of(self, entries: Ints) -> Ints:
        return self._positions[entries]

    def coordinates(self, sets: Ints) -> tuple[list[Floats], Floats]:
        return [each[sets] for each in self._uncertain.values()], self._weights[sets]

    def at(self, entries: Ints, coordinates: Sequence[Floats]) -> Distribution:
        family, groups = self._family, self._groups_of(entries)
        params = {name: self._values[name][0, groups] for name in self._constant}
        for name, coordinate in zip(self._uncertain, coordinates, strict=True):
            inverse = kernel_of((_link(family, name).inverse(symbol("eta")),), ("eta",), ())
            params[name] = inverse(coordinate)[0]
        return self._made(params, entries)


class _RegressionDraws(_EntryDraws):
    """In a regression each entry is a set. Its coordinates are the model's row coordinates, with predictors last."""

    def __init__(
        self, model: RegressionModel, values: Mapping[str, Floats], weights: Floats, positions: Ints, at: Conditions
    ) -> None:
        covariates = at.covariates
        assert covariates is not None
        self._coordinates, self._columns = model.coordinates, covariates.columns
        self._predictors: dict[str, tuple[Design, Floats]] = {}  # with the coefficients, as (groups, draws, terms)
        for column, name in zip(model.coordinates.columns, model.coordinates.free, strict=False):
            if name in model.bases:
                coefficients = np.array([values[title] for title in model.titles(name)]).T.copy()
                self._predictors[column] = covariates.designs[model.formula_of(name)], coefficients

        flat = {name: each.ravel() for name, each in values.items()}
        of_first_row = model.row_coordinates(flat, np.arange(weights.size).reshape(weights.shape), covariates, 0)
        steady = {
            column: np.broadcast_to(each, weights.shape)
            for column, each in zip(model.coordinates.columns, of_first_row, strict=True)
            if column not in self._predictors
        }
        super().__init__(model.family, steady, weights, positions, at)
        self.dimension += len(self._predictors)
        self._rows = self._flat(np.arange(len(covariates.evaluator.table))[at.rows])

    def components(self, entries: Ints, numbers: Ints) -> Distribution:
        groups = self._groups_of(entries)
        steady = [each[groups, numbers] for each in self._uncertain.values()]
        if entries.ndim == 1 and numbers.shape[-1] == 1 < numbers.size:  # every entry under each of the draws
            shape = (*numbers.shape[:-1], len(entries))
            predictors = [each.T.reshape(shape) for each in self._predictors_of(entries, numbers.ravel())]
        else:
            predictors = self._paired_predictors(entries, numbers)
        return self.at(entries, steady + predictors)

    def _paired_predictors(self, entries: Ints, numbers: Ints) -> list[Floats]:
        """Return the linear predictors of entries and draws that broadcast."""
        places, rows = self._groups_of(entries) * self.count + numbers, self._rows[entries]
        shape = np.broadcast_shapes(places.shape, rows.shape)
        return [
            np.broadcast_to(design.times(coefficients.reshape(-1, coefficients.shape[-1]), places, rows), shape)
            for design, coefficients in self._predictors.values()
        ]

    def _predictors_of(self, entries: Ints, numbers: Ints | slice) -> list[Floats]:
        """Return the linear predictors as (entries, draws), by one matrix product for each group."""
        groups, rows = self._positions[entries], self._rows[entries]
        found = []
        for design, coefficients in self._predictors.values():
            written = design.dense(rows).T
            if np.all(groups == groups[0]):
                found.append(written @ coefficients[groups[0], numbers].T)
                continue
            predictor = np.empty((len(rows), len(coefficients[0, numbers])))
            for group in np.unique(groups):
                predictor[groups == group] = written[groups == group] @ coefficients[group, numbers].T
            found.append(predictor)
        return found

    def sets_of(self, entries: Ints) -> Ints:
        return entries

    def coordinates(self, sets: Ints) -> tuple[list[Floats], Floats]:
        groups = self._groups_of(sets)
        steady = [each[groups] for each in self._uncertain.values()]
        return steady + self._predictors_of(sets, slice(None)), self._weights[groups]

    def at(self, entries: Ints, coordinates: Sequence[Floats]) -> Distribution:
        groups, rows = self._groups_of(entries), self._rows[entries]
        by_column = {column: each[groups] for column, each in self._constant.items()}
        by_column |= dict(zip([*self._uncertain, *self._predictors], coordinates, strict=True))
        data = {name: column[rows] for name, column in self._columns.items()}
        params = self._coordinates.parameters([by_column[column] for column in self._coordinates.columns], data)
        return self._made(params, entries)


def _link(family: Family, name: str) -> Link:
    domain = family.params[name]
    return link_for(domain.link, domain.range)


def _one_if_same(groups: Ints) -> Ints:
    groups = np.asarray(groups)
    first = groups.ravel()[:1]
    return first.reshape((1,) * groups.ndim) if groups.size and np.all(groups == first) else groups
