"""What one group's random effects add to the q row coordinates of some rows, and how sure that is.

A row's level is *known* if the group had rows in it. Any other level is *new*: its effects have their prior.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.models.effects.precision import drawn_effects
from thetahat.models.marginal import joint
from thetahat.typing import Bools, Floats, Ints

if TYPE_CHECKING:
    from thetahat.models.formulas.grouped import Grouped
    from thetahat.models.formulas.predictors import Covariates
    from thetahat.models.marginal.results import LevelEffects, MarginalFit
    from thetahat.models.regression import RegressionModel

STEP = 1e-4  # in standard errors, over which a parameter's coordinate is differenced


class Summary(NamedTuple):
    """One group's m reported parameters and its effects, at one value of the spreads."""

    names: list[str]
    values: Floats  # (m,)
    cov: Floats  # (m, m), with 0 for what is fixed or on a boundary
    fit: MarginalFit

    def places(self, names: list[str] | tuple[str, ...]) -> Ints:
        """Return the positions of some parameters."""
        position = {name: at for at, name in enumerate(self.names)}
        return np.array([position[name] for name in names], int)


class TermRows(NamedTuple):
    """One grouped term at the rows."""

    term: Grouped
    spread_names: list[str]  # as the fit has them: in a limit, another parameter takes over the formula
    effects: LevelEffects
    coordinate: int  # the place of its parameter among the row coordinates
    codes: Ints  # (rows,), with 0 for a new level
    is_known: Bools  # (rows,)
    known: Floats  # (rows, effects): its columns, with 0 in the rows of new levels
    new: Floats  # the same, with 0 in the rows of known levels


def seen_levels(effects: LevelEffects) -> Bools:
    """Return the levels that the data says something of. Under a spread of 0 none is, and then it does not matter."""
    return np.asarray(effects.modes.any(axis=1) | effects.slopes.any(axis=(1, 2)))


@dataclass(eq=False)
class RowEffects:
    """The effects of a `fit` at the `rows` of the covariates' table."""

    model: RegressionModel
    covariates: Covariates
    rows: Ints
    fit: MarginalFit

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, and of row coordinates."""
        return len(self.rows), len(self.model.coordinates.free)

    @cached_property
    def terms(self) -> list[TermRows]:
        """Each grouped term at these rows."""
        owners = {self.model.formula_of(name): name for name in self.model.bases}
        found = []
        for term, effects in zip(self.covariates.grouped, self.fit.effects, strict=True):
            codes, columns = term.codes[self.rows], term.dense(self.rows)
            is_known = np.append(seen_levels(effects), False)[np.minimum(codes, term.count)]
            coordinate = self.model.coordinates.free.index(owners[term.param])
            known, new = columns * is_known[:, None], columns * ~is_known[:, None]
            names = [owners[term.param] + name.removeprefix(term.param) for name in term.names]
            found.append(TermRows(term, names, effects, coordinate, codes * is_known, is_known, known, new))
        return found

    @property
    def has_known_level(self) -> bool:
        """Whether any row is in a level that was fitted."""
        return any(each.is_known.any() for each in self.terms)

    def modes(self) -> Floats:
        """Return what the known levels' effects add, as (rows, q)."""
        total = np.zeros(self.shape)
        for each in self.terms:
            total[:, each.coordinate] += np.vecdot(each.known, each.effects.modes[each.codes])
        return total

    def new_variances(self) -> Floats:
        """Return the variance that the new levels' effects add, as (rows, q)."""
        total = np.zeros(self.shape)
        for each in self.terms:
            total[:, each.coordinate] += np.square(each.new @ each.effects.root).sum(axis=1)
        return total

    def known_covariances(self) -> Floats:
        """Return the covariance of the known levels' part, given the parameters, as (rows, q, q)."""
        count, q = self.shape
        if not self.has_known_level:
            return np.zeros((count, q, q))
        blocks = [np.eye(q)[each.coordinate][:, None] * each.known[:, None] for each in self.terms]
        columns = np.concatenate(blocks, axis=2)
        codes = np.array([np.where(each.is_known, each.codes, -1) for each in self.terms])
        return np.asarray(columns @ joint.effect_covariances(self.fit, codes) @ columns.mT)

    def jacobian(self, summary: Summary) -> Floats:
        """Return the row coordinates' slopes in the parameters, with the known effects following, as (rows, q, m)."""
        model = self.model
        slopes = np.zeros((*self.shape, len(summary.names)))
        for a, name in enumerate(model.coordinates.free):
            if name in model.bases:
                design = self.covariates.designs[model.formula_of(name)]
                slopes[:, a, summary.places(model.titles(name))] = design.dense(self.rows).T
            else:
                slopes[:, a] = coordinate_slopes(
                    model, name, summary.names, summary.values, summary.cov.diagonal() ** 0.5
                )
        for each in self.terms:
            slopes[:, each.coordinate] += np.einsum("re,rem->rm", each.known, each.effects.slopes[each.codes])
        return slopes

    def new_variance_slopes(self, summary: Summary) -> Floats:
        """Return the slopes of `new_variances` in the parameters, as (rows, q, m)."""
        slopes = np.zeros((*self.shape, len(summary.names)))
        for each in self.terms:
            places = summary.places(each.spread_names)
            for place, matrix in zip(
                places, _covariance_slopes(summary.values[places], each.new.shape[1]), strict=True
            ):
                slopes[:, each.coordinate, place] = np.vecdot(each.new @ matrix, each.new)
        return slopes

    def fixed_part(self, summary: Summary) -> Floats:
        """Return the row coordinates without any effect or offset, as (rows, q)."""
        params = dict(zip(summary.names, summary.values[:, None], strict=True))
        columns = self.model.row_coordinates(params, 0, self.covariates, self.rows)[: self.shape[1]]
        return np.column_stack([np.broadcast_to(column, len(self.rows)) for column in columns])

    def known_deviations(self, count: int, rng: np.random.Generator) -> Floats:
        """Return joint draws of the known levels' part about its mean, given the parameters, as (count, rows, q)."""
        total = np.zeros((count, *self.shape))
        if not self.has_known_level:
            return total
        drawn = drawn_effects(self.fit, [each.codes for each in self.terms], count, rng)
        for each, effects in zip(self.terms, drawn, strict=True):
            total[..., each.coordinate] += np.vecdot(each.known, effects)
        return total

    def prior_deviations(self, count: int, rng: np.random.Generator, with_known: bool = False) -> Floats:
        """Return draws of the new levels' part, or of all as if new, as (count, rows, q). A level's rows share them."""
        total = np.zeros((count, *self.shape))
        for each in self.terms:
            levels, places = np.unique(each.term.codes[self.rows], return_inverse=True)
            standard = rng.standard_normal((count, len(levels), each.new.shape[1]))
            columns = each.new + each.known if with_known else each.new
            total[..., each.coordinate] += np.vecdot(columns @ each.effects.root, standard[:, places])
        return total


def coordinate_slopes(model: RegressionModel, name: str, names: list[str], values: Floats, errors: Floats) -> Floats:
    """Return the slopes, as (m,), of the coordinate of a parameter without a formula. It may depend on others too."""
    plain = [each for each in model.coordinates.domains if each not in model.bases]
    places = np.array([names.index(each) for each in plain])
    steps = STEP * errors[places]
    moved = values[places] + np.vstack([np.diag(steps), -np.diag(steps)])
    frames = dict.fromkeys(model.coordinates.framed, (0.0, 1.0))
    ahead, behind = np.split(model.coordinates.coordinate(name, dict(zip(plain, moved.T, strict=True)), frames), 2)
    slopes = np.zeros(len(names))
    slopes[places[steps > 0]] = (ahead - behind)[steps > 0] / (2 * steps[steps > 0])
    return slopes


def _covariance_slopes(spreads: Floats, q: int) -> Iterator[Floats]:
    """Yield the slope of a q × q covariance matrix in each of its standard deviations, and then its correlations."""
    sds, unit = spreads[:q], np.eye(q)
    pairs = list(combinations(range(q), 2))[: len(spreads) - q]
    correlations = unit.copy()
    for (i, j), correlation in zip(pairs, np.nan_to_num(spreads[q:]), strict=True):
        correlations[i, j] = correlations[j, i] = correlation
    for i in range(q):
        half = np.outer(unit[i], correlations[i] * sds)
        yield half + half.T
    for i, j in pairs:
        half = np.outer(unit[i], unit[j]) * sds[i] * sds[j]
        yield half + half.T
