"""Starting values for one component of a mixture: its family's own guess from a few of the rows.

The rows are a *window* of neighbouring values, or in a regression also a handful that are drawn at random.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data.sample import Sample
from thetahat.models.plain import PlainModel
from thetahat.models.regression import RegressionModel
from thetahat.optimize.mixtures.pool import row_logliks, sort_key
from thetahat.optimize.newton import maximize

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood
    from thetahat.optimize.mixtures.places import Places
    from thetahat.typing import Floats, Ints, Numbers

SUBSET = 16  # rows that stand for a window, at least
WINDOW_SHARES = (0.35, 0.15, 0.06, 0.02)  # of the rows
END_SIZES = (3, 5, 10, 24)  # rows
DENSE_SIZES = np.array([4, 5, 7, 10, 14, 20, 30, 45])  # rows
WORST_SHARES = (1.0, 0.5, 0.2, 0.05)  # of the rows, from which a regression's handfuls are drawn
EACH = 8  # subsets of each kind
GLM_STEPS = 6


class Subsets(NamedTuple):
    """Sets of rows, along any leading axes."""

    rows: Ints  # (…, length): places among the sample's typical rows, which may repeat
    shares: Floats  # (…): the share of its group's weight that each stands for


class Seeds:
    """Picks subsets of a pool's rows, and turns them into components. `groups` may repeat in every method."""

    def __init__(self, model: Likelihood, places: Places) -> None:
        self.model, self.places = model, places
        self.rows = rows = model.sample.typical
        key = sort_key(rows)
        self.order = np.lexsort((key, rows.owners))
        self.key = key[self.order]
        self._passed = np.append(0, np.cumsum(rows.weights[self.order] / np.repeat(rows.n, rows.sizes)))
        self.needed = max(len(places.free(j)) for j in range(len(places.components)))
        self.length = max(SUBSET, 2 * self.needed)

    # Subsets.

    def windows(self, groups: Ints, first: Ints, last: Ints) -> Subsets:
        """Return the sorted rows first:last of each group, which are (groups, …)."""
        shape = (-1,) + (1,) * (first.ndim - 1)
        start, size = self.rows.starts[groups].reshape(shape), self.rows.sizes[groups].reshape(shape)
        least = 1 if self.model.family.support.whole else 2  # rows
        first = np.clip(first, 0, np.maximum(size - least, 0))
        last = np.minimum(np.maximum(last, first + least), size)
        low, high = self._passed[start + first], self._passed[start + last]
        wanted = low[..., None] + (high - low)[..., None] * (np.arange(self.length) + 0.5) / self.length
        at = np.searchsorted(self._passed, wanted) - 1
        return Subsets(self.order[at.clip((start + first)[..., None], (start + last - 1)[..., None])], high - low)

    def ranks(self, groups: Ints, shares: Floats) -> Ints:
        """Return how many sorted rows of each group hold these shares of its weight, which are (groups, …)."""
        start = self.rows.starts[groups].reshape((-1,) + (1,) * (shares.ndim - 1))
        return np.searchsorted(self._passed, self._passed[start] + shares - 1e-9) - start

    def widest_gaps(self, groups: Ints, count: int) -> Ints:
        """Return the ranks of the rows that follow each group's widest gaps, the widest first, as (groups, count)."""
        gaps = np.diff(self.key, prepend=0)
        gaps[self.rows.starts[:-1][self.rows.sizes > 0]] = -np.inf
        widest = np.lexsort((-gaps, self.rows.owners))
        start, size = self.rows.starts[groups, None], self.rows.sizes[groups, None]
        return widest[start + np.minimum(np.arange(count), size - 1)] - start

    def partitions(self, groups: Ints, count: int, rng: np.random.Generator) -> Subsets:
        """Return `count` ways to cut each group into a window for every component, as (groups, count, components).

        The first has equal weights, the second cuts at the widest gaps, and the others are random.
        """
        k = len(self.places.components)
        shares = np.cumsum(rng.dirichlet(np.full(k, 2.0), count), axis=1)[:, :-1]
        shares[0] = np.arange(1, k) / k
        cuts = self.ranks(groups, np.broadcast_to(shares, (len(groups), *shares.shape)))
        cuts[:, 1] = np.sort(self.widest_gaps(groups, k - 1), axis=1)
        ends = np.broadcast_to(self.rows.sizes[groups, None, None], (len(groups), count, 1))
        return self.windows(groups, np.concatenate([0 * ends, cuts], axis=2), np.concatenate([cuts, ends], axis=2))

    def candidates(self, groups: Ints, points: Floats, rng: np.random.Generator) -> Subsets:
        """Return where a component might be added to each point, as (groups, kinds, `EACH`)."""
        size = self.rows.sizes[groups, None]
        firsts, lasts = [], []
        for share in WINDOW_SHARES:
            width = np.maximum(np.round(share * size), 3).astype(int)
            firsts.append(np.round((np.arange(EACH) + rng.random()) / EACH * (size - width)).astype(int))
            lasts.append(firsts[-1] + width)
        counts = np.array(END_SIZES) + 0 * size
        firsts.append(np.hstack([0 * counts, size - counts]))
        lasts.append(np.hstack([counts, size + 0 * counts]))
        cuts = np.sort(self.widest_gaps(groups, EACH - 1), axis=1)
        firsts.append(np.hstack([0 * size, cuts]))
        lasts.append(np.hstack([cuts, size]))
        if self.model.family.support.whole:  # a component may have only zeros
            firsts.append(np.zeros_like(firsts[-1]))
            lasts.append(firsts[-1] + 1)
        elif not self.model.bases:
            firsts.append(self._densest(groups, points))
            lasts.append(firsts[-1] + DENSE_SIZES)
        windows = self.windows(groups, np.stack(firsts, axis=1), np.stack(lasts, axis=1))
        if self.model.family.support.whole:
            windows.shares[:, -1] *= 0.5 ** np.arange(EACH)
        if not self.model.bases:
            return windows
        handfuls = self._handfuls(groups, points, rng)
        return Subsets(*(np.concatenate(both, axis=1) for both in zip(windows, handfuls, strict=True)))

    def _densest(self, groups: Ints, points: Floats) -> Ints:
        """Return where the window of each of `DENSE_SIZES` begins that most exceeds what each point expects there.

        The measure is Kulldorff's (1997) scan statistic. It finds a narrow component that stands on a wide one.
        """
        sizes, starts = self.rows.sizes[groups], self.rows.starts[groups]
        begins = np.cumsum(sizes) - sizes
        shift = np.repeat(starts - begins, sizes)
        first = np.arange(sizes.sum()) + shift  # among all the sorted rows
        last = np.minimum(first + DENSE_SIZES[:, None] - 1, np.repeat(starts + sizes - 1, sizes))
        logliks = row_logliks(self.model, self.rows, points, groups)
        expected = (self.key[last] - self.key[first]) * np.exp(logliks[self.order[(first + last) // 2] - shift])
        seen = self._passed[last] - self._passed[first]
        excess = np.where((seen > expected) & (expected > 0), seen * np.log(seen / expected) - seen + expected, 0)
        is_highest = excess == np.repeat(np.maximum.reduceat(excess, begins, axis=1), sizes, axis=1)
        return np.maximum.reduceat(np.where(is_highest, first, 0), begins, axis=1).T - starts[:, None]

    def _handfuls(self, groups: Ints, points: Floats, rng: np.random.Generator) -> Subsets:
        """Return a few rows at a time from those that each point fits worst, as in RANSAC, and the very worst."""
        sizes = self.rows.sizes[groups]
        begins = np.cumsum(sizes) - sizes
        logliks = row_logliks(self.model, self.rows, points, groups)
        worst_first = np.lexsort((logliks, np.repeat(np.arange(len(groups)), sizes)))
        worst_first += np.repeat(self.rows.starts[groups] - begins, sizes)

        shares = np.repeat(WORST_SHARES, 2)[:, None, None]
        drawn = rng.random((len(shares), EACH, self.needed + 1))[..., np.arange(self.length) % (self.needed + 1)]
        ranks = drawn * np.maximum(shares * sizes[:, None, None, None], self.length)
        counts = (self.needed + 1) * 1.6 ** np.arange(EACH)
        very_worst = counts[:, None] * np.arange(self.length) / self.length + 0 * ranks[:, :1]
        ranks = np.minimum(np.concatenate([ranks, very_worst], axis=1).astype(int), sizes[:, None, None, None] - 1)
        weights = np.broadcast_to(shares[..., 0] / 2, ranks[:, :-1, :, 0].shape)
        of_worst = counts / np.maximum(self.rows.n, self.rows.sizes)[groups, None, None]
        return Subsets(worst_first[begins[:, None, None, None] + ranks], np.concatenate([weights, of_worst], axis=1))

    # Components.

    def seeded(self, points: Floats, component: int, subsets: Ints) -> Floats:
        """Return the points with a component, and the shared parameters, guessed from one subset (length,) each."""
        model, components = self.model, self.places.components
        coordinates, points = model.coordinates, points.copy()
        guessed = self._guessed(component, subsets)
        constants = dict(zip(coordinates.columns[len(coordinates.free) :], points[:, model.size :].T, strict=True))
        frames = {name: (constants[f"origin {name}"], constants[f"unit {name}"]) for name in coordinates.framed}
        for name, values in guessed.items():
            title = components.title(name, component)
            if title in coordinates.free:
                first = model.offsets[coordinates.free.index(title)]
                if basis := model.bases.get(title):
                    origin, unit = frames.get(title, (0.0, 1.0))
                    levels = np.isin(np.arange(basis.size), basis.design.unity)[:, None]
                    found = np.linalg.solve(basis.to_coefficients, (values.T - levels * origin) / unit).T
                else:
                    found = coordinates.working(title, values, frames)[:, None]
            elif title in coordinates.held and title not in model.fixed:
                first, found = model.size + coordinates.held.index(title), values[:, None]
            else:
                continue
            span = points[:, first : first + found.shape[1]]
            span[:] = np.where(np.isfinite(found), found, span)
        return points

    def _guessed(self, component: int, subsets: Ints) -> dict[str, Floats]:
        """Return the component's parameters for each subset: (subsets,), or (subsets, terms) for a linear formula."""
        model, components = self.model, self.places.components
        family = components.families[component]
        titles = {name: components.title(name, component) for name in family.params | family.working}
        fixed: dict[str, Numbers] = {
            name: float(np.mean(model.fixed[title])) for name, title in titles.items() if title in model.fixed
        }
        bases = {name: model.bases[title] for name, title in titles.items() if title in model.bases}

        each = np.arange(len(subsets))
        rows = self.rows.take(subsets.ravel(), subsets.shape[1] * np.arange(len(subsets) + 1)).replacing(w=None)
        unused = {"trials"} - set(family.known)
        sample = Sample(rows.replacing(**dict.fromkeys(unused)), family.support, is_checked=True)
        if not bases:
            plain = PlainModel(family, sample, fixed, with_terms=False)
            own = dict(zip(family.params, plain.values(plain.starts(each)[0]).T, strict=True))
            return own | (
                dict(zip(family.form.params, family.form.from_own(**own), strict=True)) if family.form else {}
            )

        assert isinstance(model, RegressionModel)
        links = {name: model.links[titles[name]] for name in bases}
        regression = RegressionModel(family, sample, model.covariates, fixed, {}, links, bases, {})
        starts = regression.starts(each)[:1]
        if family.support.whole or family.support.high < np.inf:  # for which least squares finds no slopes
            starts = maximize(regression.sums, starts, each, regression.n, regression.reach, GLM_STEPS).points
        values = dict(zip(regression.names, regression.values(starts[0]).T, strict=True))
        linear = {name: np.column_stack([values[title] for title in regression.titles(name)]) for name in bases}
        return linear | {name: values[name] for name in titles if name in values}
