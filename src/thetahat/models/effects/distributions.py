"""The distributions of rows whose row coordinates are uncertain, as those of a new level are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from thetahat.families import cubature, label_predictive
from thetahat.families.interpolated import Interpolated
from thetahat.families.parametric import Parametric
from thetahat.families.predictive import CircularMixture, Predictive
from thetahat.typing import Bools, Floats, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.families.distribution import Distribution, Index
    from thetahat.models.coordinates import Coordinates

HALVES = (15, 31, 63, 127, 255, 511, 1023, 2047)  # nodes on each side of the centre, in ever finer rules
PROBED_ROWS = 6
PROBED_SCORES = (-2.9, -1.3, 0.4, 2.9)
FINE, ROUGH = 1e-7, 1e-3  # errors in a log density. The second is for a lattice, or for Student's tails.
LABEL_HALF = 512  # the same for labels, whose probabilities are smooth in every score
FURTHEST = 7.0  # the normal score of the last node
EDGE = 0.995  # the probability up to which a predictor has Student's quantiles; beyond it, its tail is normal


@dataclass(frozen=True, eq=False)
class RowFamily:
    """A family as a function of the q row coordinates, given all else that some rows bring. Arrays broadcast."""

    coordinates: Coordinates
    constants: list[Numbers]  # the rest of `coordinates.columns`
    columns: Mapping[str, Numbers]  # of the data, which curves and offsets read
    known: Mapping[str, Numbers]  # trials, exposure and precision

    def at(self, etas: Floats) -> Parametric:
        """Return the distributions at these row coordinates, which are (…, rows, q)."""
        family = self.coordinates.family
        params = self.coordinates.parameters([*np.moveaxis(etas, -1, 0), *self.constants], self.columns)
        return family.make(family.for_row(params, self.known) | dict(self.known))

    def picked(self, shape: tuple[int, ...], index: Index) -> RowFamily:
        """Return the family of some entries of an array of this shape."""

        def pick(values: Numbers) -> Numbers:
            return np.broadcast_to(values, shape)[index]

        columns = {name: pick(column) for name, column in self.columns.items()}
        known = {name: pick(column) for name, column in self.known.items()}
        return replace(self, constants=[*map(pick, self.constants)], columns=columns, known=known)

    def is_gaussian_in(self, variances: Floats) -> bool:
        """Return whether these variances, as (…, q), are all of a Gaussian's mean, which they leave Gaussian."""
        coordinates = self.coordinates
        centre = next(iter(coordinates.family.params))
        has_linear_mean = centre in coordinates.predictors and coordinates.links[centre] == "identity"
        if coordinates.family.gaussian is None or not has_linear_mean:
            return False
        return not np.any(np.delete(variances, coordinates.free.index(centre), axis=-1) > 0)


def with_new_levels(rows: RowFamily, etas: Floats, variances: Floats) -> Distribution:
    """Return the distributions whose row coordinates are normal and independent, with these means and variances."""
    if not np.any(variances > 0):
        return rows.at(etas)
    if rows.is_gaussian_in(variances):
        typical = rows.at(etas)
        (centre, mean), (spread, sd) = typical.params.items()
        return Parametric(typical.family, {centre: mean, spread: np.sqrt(np.square(sd) + variances.sum(axis=-1))})
    return averaged(Spreading(rows, etas, np.sqrt(variances)[..., None] * np.eye(etas.shape[-1])))


@dataclass(frozen=True, eq=False)
class Spreading:
    """Row coordinates that are `centres` + `roots`·z for a standard normal z, with the heavier tails of Student's t.

    The t's own tails would leave a count without a mean, so it is followed only up to the probability `EDGE`.
    """

    rows: RowFamily
    centres: Floats  # (…, q)
    roots: Floats  # (…, q, q), lower triangular
    log_stretch: Numbers = 0.0  # (…, q): the logarithm of Student's quantile at `EDGE` over the normal's

    def at_scores(self, scores: Floats) -> Parametric:
        """Return the distributions at normal scores, which are (…, q)."""
        stretches = np.moveaxis(np.broadcast_to(self.log_stretch, self.centres.shape), -1, 0)
        return self.at_stretched(dict(enumerate(map(_stretched, np.moveaxis(scores, -1, 0), stretches))))

    def at_stretched(self, scores: Mapping[int, Floats]) -> Parametric:
        """Return the distributions at scores that have their heavier tails, by place. Any others are 0."""
        shape = np.broadcast_shapes(self.centres.shape[:-1], *map(np.shape, scores.values()))
        etas = np.empty((self.centres.shape[-1], *shape))
        for a in range(len(etas)):
            etas[a] = self.centres[..., a]
            for b in (b for b in scores if b <= a):
                etas[a] += self.roots[..., a, b] * scores[b]
        return self.rows.at(np.moveaxis(etas, 0, -1))

    @property
    def is_uncertain(self) -> Bools:
        """For each score, whether any entry depends on it."""
        return np.asarray(np.nan_to_num(self.roots).reshape(-1, self.centres.shape[-1]).any(axis=0))

    @property
    def is_rough(self) -> bool:
        """Whether its rule is a lattice, or follows Student's tails."""
        return bool(self.is_uncertain.sum() > 1 or np.any(self.log_stretch))

    def picked(self, index: Index) -> Spreading:
        """Return the same for some entries."""
        *shape, q = self.centres.shape
        entries = np.arange(np.prod(shape, dtype=int)).reshape(shape)[index]
        centres = self.centres.reshape(-1, q)[entries]
        roots = np.broadcast_to(self.roots, (*shape, q, q)).reshape(-1, q, q)[entries]
        log_stretch = np.broadcast_to(self.log_stretch, (*shape, q)).reshape(-1, q)[entries]
        return Spreading(self.rows.picked(tuple(shape), index), centres, roots, log_stretch)


def _stretched(scores: Floats, log_stretch: Floats) -> Floats:
    """Return normal scores with Student's tails. To first order in 1/df, the stretch's logarithm goes as 1 + z²."""
    if not np.any(log_stretch):
        return scores
    shares = np.minimum((1 + scores**2) / (1 + scipy.special.ndtri(EDGE) ** 2), 1)
    return scores * np.exp(shares * log_stretch)


def log_stretch_of(df: Floats) -> Floats:
    """Return the `log_stretch` of a `Spreading` with these degrees of freedom."""
    return np.asarray(np.log(scipy.special.stdtrit(df, EDGE) / scipy.special.ndtri(EDGE)))


class Rule(NamedTuple):
    """A rule for averaging over q standard normal scores."""

    scores: Floats  # (nodes, q)
    log_weights: Floats


class _OverSpreading(Predictive):
    """The average of a family over a `Spreading`. Its `params` are those at the centre: of a typical level."""

    spreading: Spreading
    _rule: Rule

    def __getitem__(self, index: Index) -> Distribution:
        return _with_rule(self.spreading.picked(index), self._rule)

    def __repr__(self) -> str:
        return f"{self.spreading.rows.coordinates.family.name}, averaged over its uncertain linear predictors"


class Averaged(_OverSpreading):
    """Such an average at all the nodes of a rule."""

    def __init__(self, spreading: Spreading, rule: Rule) -> None:
        self.spreading, self._rule = spreading, rule
        super().__init__(self._at_nodes, len(rule.scores), spreading.centres.shape[:-1], self._log_weights_at)
        self.params = spreading.rows.at(spreading.centres).params

    def _at_nodes(self, numbers: Ints) -> Parametric:
        return self.spreading.at_scores(self._rule.scores[numbers])

    def _log_weights_at(self, numbers: Ints) -> Floats:
        return self._rule.log_weights[numbers]


class AveragedAngle(Averaged, CircularMixture):
    """The same for an angle."""


class AveragedFromFew(_OverSpreading, Interpolated):
    """The same from a few points, wherever they do as well as the rule's many nodes."""

    def __init__(self, spreading: Spreading, rule: Rule) -> None:
        self.spreading, self._rule = spreading, rule
        shape = spreading.centres.shape[:-1]
        entries = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        super().__init__(_Nodes(spreading.picked(np.ones(shape, bool)), rule), entries)
        self.params = spreading.rows.at(spreading.centres).params


class _Nodes:
    """A rule's nodes as the `Draws` of a flat spreading. The coordinates are the stretched scores that matter."""

    def __init__(self, spreading: Spreading, rule: Rule) -> None:
        self._spreading, self._rule = spreading, rule
        self._places = np.flatnonzero(rule.scores.any(axis=0)).tolist()
        self.count, self.dimension = len(rule.scores), len(self._places)

    def components(self, entries: Ints, numbers: Ints) -> Parametric:
        return self._spreading.picked(entries).at_scores(self._rule.scores[numbers])

    def log_weights(self, entries: Ints, numbers: Ints) -> Floats:
        return self._rule.log_weights[numbers]

    def sets_of(self, entries: Ints) -> Ints:
        return entries

    def coordinates(self, sets: Ints) -> tuple[list[Floats], Floats]:
        stretches, scores = np.asarray(self._spreading.log_stretch)[sets], self._rule.scores.T
        shape = (len(sets), self.count)
        stretched = [np.broadcast_to(_stretched(scores[b], stretches[:, [b]]), shape) for b in self._places]
        return stretched, np.exp(self._rule.log_weights)[None]

    def at(self, entries: Ints, coordinates: Sequence[Floats]) -> Parametric:
        return self._spreading.picked(entries).at_stretched(dict(zip(self._places, coordinates, strict=True)))


def averaged(spreading: Spreading) -> Distribution:
    """Return the distribution of a value whose row coordinates are spread like this."""
    family, shape = spreading.rows.coordinates.family, spreading.centres.shape[:-1]
    if family.levels is not None:
        scores, log_weights = _rule(LABEL_HALF, (True,) * spreading.centres.shape[-1], 0)
        return label_predictive.averaged(
            lambda at: spreading.at_scores(scores[at]), len(scores), shape, log_weights.take
        )
    return _with_rule(spreading, _sufficient_rule(spreading))


def _with_rule(spreading: Spreading, rule: Rule) -> Distribution:
    if spreading.rows.coordinates.family.support.circular:
        return AveragedAngle(spreading, rule)
    has_grids = cubature.degrees_for(int(rule.scores.any(axis=0).sum()))
    if has_grids and spreading.is_rough:
        return AveragedFromFew(spreading, rule)
    return Averaged(spreading, rule)


def _sufficient_rule(spreading: Spreading) -> Rule:
    """Return the first rule that the next agrees with, at the most testing rows. A narrow family needs a fine one."""
    coordinates, q = spreading.rows.coordinates, spreading.centres.shape[-1]
    is_uncertain = spreading.is_uncertain
    leading = int(np.argmax(is_uncertain * (1 + np.isin(coordinates.free, coordinates.predictors))))
    rules = (_rule(half, tuple(np.ravel(is_uncertain).tolist()), leading) for half in HALVES)
    rule = next(rules)
    if not spreading.centres.size:
        return rule
    allowed = ROUGH if spreading.is_rough else FINE
    most = len(HALVES) - 2 * (is_uncertain.sum() > 1)  # a lattice gains too slowly to be worth the finest rules

    some = spreading.picked(_testing_entries(spreading, leading))
    probes = some.at_scores(np.outer(PROBED_SCORES, np.eye(q)[leading])[:, None]).inverse_cdf(np.array(0.6))
    densities = Averaged(some, rule).log_density(probes)
    for finer in islice(rules, most - 1):
        finer_densities = Averaged(some, finer).log_density(probes)
        if not np.any(abs(finer_densities - densities) > allowed):
            break
        rule, densities = finer, finer_densities
    return rule


def _testing_entries(spreading: Spreading, leading: int) -> tuple[Ints, ...]:
    """Return the index of a few entries: some evenly spaced, and those with an extreme centre, spread or exposure."""
    shape = spreading.centres.shape[:-1]
    traits = [*np.moveaxis(spreading.centres, -1, 0), spreading.roots[..., leading, leading]]
    traits += [np.asarray(column) for column in spreading.rows.known.values()]
    places = np.linspace(0, np.prod(shape) - 1, PROBED_ROWS).astype(int).tolist()
    for trait in traits:
        values = np.broadcast_to(trait, shape)
        places += [np.nan_to_num(sign * values, nan=-np.inf).argmax() for sign in (1, -1)]
    return np.unravel_index(np.unique(places), shape)


@cache
def _rule(half: int, is_uncertain: tuple[bool, ...], leading: int) -> Rule:
    """Return a rule with 2·half + 1 nodes.

    The `leading` score has the trapezoid rule, whose even spacing suits a family that is narrow beside it. The others
    follow a Kronecker lattice, and are scaled to a variance of exactly 1.
    """
    steps = np.arange(-half, half + 1)
    grid = FURTHEST * steps / half
    log_weights = scipy.special.log_softmax(-(grid**2) / 2)
    scores = np.zeros((len(steps), len(is_uncertain)))
    scores[:, leading] = grid
    others = [place for place, uncertain in enumerate(is_uncertain) if uncertain and place != leading]
    for order, place in enumerate(others, 1):
        metallic_ratio = (order + np.sqrt(order**2 + 4)) / 2 if order < 4 else np.cbrt(order + 0.5)
        lattice = scipy.special.ndtri((0.5 + steps * metallic_ratio) % 1)
        scores[:, place] = lattice / np.sqrt(np.exp(log_weights) @ lattice**2)
    return Rule(scores, log_weights)
