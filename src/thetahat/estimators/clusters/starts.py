"""Starts for a search: random ones, and those that split or merge the components of a maximum (Ueda et al., 2000).

None depends on the units of any column.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thetahat.estimators.clusters.expectation import Points
from thetahat.estimators.clusters.model import Model
from thetahat.estimators.clusters.runs import Runs
from thetahat.typing import Bools, Floats, Ints

LLOYD_ROUNDS = 3
SEED_TRIALS = 3  # rows that are drawn for each centre, of which the best is kept
SMOOTHING = (1.0, 0.5, 0.2)  # in the first steps of EM from a start, as multiples of the rows that a component needs
CLIPPED = (0.02, 0.98)  # quantiles of each column
SPLIT_STEPS = 5
HEAVIEST_START_DF = 30.0


def from_members(
    model: Model, x: Floats, weights: Floats, members: Floats | Bools, smoothing: float = SMOOTHING[0]
) -> Runs:
    """Return the runs whose components have these members (runs, k, rows) among complete rows x (p, rows)."""
    weighted = members * weights
    n = weighted.sum(axis=2) + 1e-12 * weights.sum()
    means = weighted @ x.T / n[..., None]
    scatters = np.empty((*means.shape, len(x)))
    for run in range(len(members)):
        deviations = x - means[run, :, :, None]
        scatters[run] = deviations * weighted[run, :, None] @ deviations.mT
    fitted = model.hasty().covariances(scatters, n, members.sum(axis=2), smoothing * model.needed, {})
    return Runs.of(n / n.sum(axis=1, keepdims=True), means, fitted.cov, np.full(n.shape, model.first_df), fitted.extras)


def filled(points: Points) -> Floats:
    """Return the rows with each gap at its column's median, which is the origin."""
    return np.nan_to_num(points.x) if points.has_gaps else points.x


def whole(model: Model, points: Points) -> Runs:
    """Return a start with one component."""
    return from_members(model, filled(points), points.weights, np.ones((1, 1, len(points))))


def scattered(
    model: Model, points: Points, size: int, count: int, rng: np.random.Generator, smoothing: float = SMOOTHING[0]
) -> Runs:
    """Return `count` starts with `size` components, from greedy k-means++ (Arthur and Vassilvitskii, 2007).

    They differ in more than their seeds: some measure distance after whitening, or with the tails clipped, so that
    a far outlier does not take a centre. The later ones stop at once.
    """
    x, weights = filled(points), points.weights / points.weights.sum()
    scaled = _standardized(x, weights)
    variances, axes = np.linalg.eigh(scaled * weights @ scaled.T)
    whitened = (axes / np.sqrt(np.maximum(variances, 1e-12))).T @ scaled
    labels = np.empty((count, len(points)), int)
    numbers = np.arange(count)
    is_whitened, is_clipped = numbers % 4 == 3, numbers % 8 == 4
    clipped = _standardized(x.clip(*np.quantile(x, CLIPPED, axis=1, keepdims=True)), weights) if is_clipped.any() else x
    for y, is_own in ((scaled, ~is_whitened & ~is_clipped), (whitened, is_whitened), (clipped, is_clipped)):
        if len(own := numbers[is_own]):
            labels[own] = _k_means(y, weights, size, own < 6, rng)
    return from_members(model, x, points.weights, labels[:, None] == np.arange(size)[:, None], smoothing)


def _standardized(x: Floats, weights: Floats) -> Floats:
    centred = x - (x @ weights)[:, None]
    return np.asarray(centred / np.maximum(np.sqrt(centred**2 @ weights), 1e-300)[:, None])


def _k_means(y: Floats, weights: Floats, size: int, is_careful: Bools, rng: np.random.Generator) -> Ints:
    """Return each row's cluster in each start, as (starts, rows). Only the careful starts are greedy, and iterate."""
    count, squares = len(is_careful), (y * y).sum(axis=0)
    starts = np.arange(count)
    centres = np.empty((count, size, len(y)))
    nearest = np.full((count, 1, len(weights)), 4 * squares.max() + 1)
    for j in range(size):
        odds = np.cumsum(nearest[:, 0] * weights, axis=1)
        targets = rng.random((count, SEED_TRIALS)) * odds[:, -1:]
        drawn = np.array([np.searchsorted(own, target) for own, target in zip(odds, targets, strict=True)])
        trials = np.clip(squares[drawn][..., None] - 2 * y.T[drawn] @ y + squares, 0, nearest)
        best = np.where(is_careful, (trials @ weights).argmin(axis=1), 0)
        centres[:, j], nearest = y.T[drawn[starts, best]], trials[starts, best][:, None]

    for _ in range(LLOYD_ROUNDS):
        labels = (y.T @ centres.mT - (centres**2).sum(axis=2)[:, None] / 2).argmax(axis=2)
        members = (labels[:, None] == np.arange(size)[:, None]) * weights
        n = members.sum(axis=2)[..., None]
        centres = np.where((n > 0) & is_careful[:, None, None], members @ y.T / np.maximum(n, 1e-300), centres)
    return labels


class Splits(NamedTuple):
    """Ways to split one component of a run in two, from the best down."""

    runs: Runs  # in each, the halves are the split component and a new last one
    components: Ints  # that were split
    gains: Floats  # in the log-likelihood of that component's rows


def splits(model: Model, points: Points, run: Runs, extra: int, rng: np.random.Generator) -> Splits | None:
    """Return the best splits of each component of a lone run, or None if none has the rows for one.

    Each row is drawn into one component, and each component's rows are cut in several ways, `extra` of them at random.
    A few steps of EM on those rows alone then show which cuts gain most.
    """
    labels, x = _drawn_components(points, run, rng)
    order = np.argsort(labels, kind="stable")
    bounds = np.searchsorted(labels[order], np.arange(run.size + 1))
    points, x = points.take(order), x[:, order]
    local = replace(model.hasty(), fixed={role: values for role, values in model.fixed.items() if role != "weights"})
    pooled = np.tensordot(run.weights[0], run.covs[0], 1)

    halves, owners = [], []
    for j in np.flatnonzero(np.diff(bounds) > 2 * model.needed).tolist():
        own = slice(bounds[j], bounds[j + 1])
        cuts = _cuts(x[:, own], points.weights[own], run.means[0, j], run.roots[0, j], pooled, extra, rng)
        cuts = np.vstack([np.arange(own.stop - own.start) < 0, cuts])  # the first stands for no split
        members = np.stack([~cuts, cuts], axis=1).astype(float)
        members[0] = 0.5
        halves.append(from_members(local, x[:, own], points.weights[own], members))
        owners += [j] * len(cuts)
    if not halves:
        return None

    pairs, components = Runs.joined(halves), np.array(owners)
    pairs.df = (
        np.minimum(run.df[0, components, None], HEAVIEST_START_DF if model.has_df else np.inf) + 0 * pairs.weights
    )
    spans = np.column_stack([bounds[components], bounds[components + 1]])
    for step in range(SPLIT_STEPS):
        smoothing = model.needed * SMOOTHING[min(step, len(SMOOTHING) - 1)]
        sums = points.sums(pairs, spans)
        pairs = local.maximized(pairs, sums, smoothing)
    unsplit = np.searchsorted(components, components)
    gains = sums.loglik - sums.loglik[unsplit]
    is_usable = pairs.is_alive & (unsplit != np.arange(len(pairs))) & np.isfinite(gains)
    is_usable &= (sums.distinct > model.needed).all(axis=1) | ~model.can_collapse(1)
    ranked = np.flatnonzero(is_usable)[np.argsort(-gains[is_usable], kind="stable")]
    ranked = _varied(ranked, components, np.sort(pairs.weights, axis=1)[:, 0], gains)
    if not len(ranked):
        return None
    return Splits(_with_halves(run, pairs.take(ranked), components[ranked]), components[ranked], gains[ranked])


def _varied(ranked: Ints, components: Ints, shares: Floats, gains: Floats) -> Ints:
    """Return the ranked splits without those that are nearly a better one, and with each component's best first."""
    own, share, gain = components[ranked], shares[ranked], gains[ranked]
    is_sibling = np.tril(own[:, None] == own, -1)
    is_alike = (abs(np.log(share[:, None] / share)) < 0.15) & (abs(gain[:, None] - gain) < 1 + 0.05 * abs(gain))
    is_new = ~(is_sibling & is_alike).any(axis=1)
    better_siblings = (is_sibling & is_new).sum(axis=1)
    worth = np.maximum(gain, 0.1) / (1 + better_siblings)
    return ranked[is_new][np.argsort(-worth[is_new], kind="stable")]


def _drawn_components(points: Points, run: Runs, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Draw each row's component by its memberships. Return those, and the rows with their gaps filled by them."""
    labels, rows = [], []
    for chunk in points.chunks(run.means.size):
        expected = chunk.expected(run)
        below = np.cumsum(expected.shares[0, :-1], axis=0) < rng.random(len(chunk))
        own = below.sum(axis=0)
        labels.append(own)
        if chunk.gaps:
            z = expected.z[0, own, :, np.arange(len(chunk))]
            rows.append((run.means[0, own] + np.einsum("iab,ib->ia", run.roots[0, own], z)).T)
        else:
            rows.append(chunk.x)
    return np.concatenate(labels), np.hstack(rows)


def _cuts(
    x: Floats, weights: Floats, mean: Floats, root: Floats, pooled: Floats, extra: int, rng: np.random.Generator
) -> Bools:
    """Return ways to part one component's rows (p, rows) in two, as (cuts, rows)."""
    whitening = np.linalg.inv(root)
    z = whitening @ (x - mean[:, None])
    squares = (z * z).sum(axis=0)
    farthest = z[:, squares.argmax()]
    cuts = [squares < np.median(squares), farthest @ z > squares.max() / 2]  # a core, and a far clump

    # Two clusters make a component long, skewed, or flat along the line between them (Peña and Prieto, 2001).
    directions = [z @ (weights * squares)]
    if len(x) > 1:
        sds = np.linalg.norm(root, axis=1)
        by_kurtosis = np.linalg.eigh(z * (weights * squares) @ z.T).eigenvectors
        beside_others = np.linalg.eigh(whitening @ pooled @ whitening.T).eigenvectors
        by_correlation = np.linalg.eigh((root.T / sds**2) @ root).eigenvectors
        directions += [by_kurtosis[:, 0], by_kurtosis[:, -1], beside_others[:, 0], by_correlation[:, -1]]
    cuts += list(_two_means(np.array(directions) @ z, weights))

    # The neighbours of a random row, from a few of them up to half.
    centres = z[:, rng.integers(len(weights), size=extra)]
    distances = squares - 2 * centres.T @ z
    fewest = min(len(x) + 2, len(weights) // 2)
    counts = (fewest * (len(weights) / 2 / fewest) ** rng.random(extra) ** 0.5).astype(int)
    cuts += list(distances <= np.sort(distances, axis=1)[np.arange(extra), counts - 1, None])
    return np.array(cuts)


def _two_means(values: Floats, weights: Floats) -> Bools:
    """Cut each row of `values` where the sum of squares between its two sides is greatest (Otsu, 1979)."""
    order = np.argsort(values, axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    shares = weights[order] / weights.sum()
    below = np.cumsum(shares, axis=1)[:, :-1]
    pull = np.cumsum(shares * (ordered - (shares * ordered).sum(axis=1, keepdims=True)), axis=1)[:, :-1]
    best = np.nan_to_num(pull**2 / (below * (1 - below))).argmax(axis=1)
    return np.asarray(values > ordered[np.arange(len(values)), best, None])


def _with_halves(run: Runs, pairs: Runs, components: Ints) -> Runs:
    """Return the run with each of these components in turn replaced by a pair."""
    count, size = len(pairs), run.size
    places = np.arange(count)[:, None], np.column_stack([components, np.full(count, size)])
    grown = run.take([0] * count).components([*range(size), 0])
    grown.weights[:, :size] = run.weights
    grown.weights[places] = pairs.weights * run.weights[0, components, None]
    for name in ("means", "covs", "df", "roots"):
        getattr(grown, name)[places] = getattr(pairs, name)
    for name, values in grown.extras.items():
        values[places] = pairs.extras[name]
    return grown


class Merges(NamedTuple):
    """Ways to merge two components of a run, from the least harmful up."""

    runs: Runs
    losses: Floats  # in the log-likelihood, if no row belongs to both. Overlap makes the true loss greater.


def merges(run: Runs, n: float, count: int, spared: tuple[int, int] | None = None) -> Merges:
    """Return the `count` best merges of a lone run on rows of total weight n, apart from that of the pair `spared`."""
    first, second = np.triu_indices(run.size, 1)
    if spared is not None:
        is_kept = (first != spared[0]) | (second != spared[1])
        first, second = first[is_kept], second[is_kept]
    pairs = np.column_stack([first, second])
    weights = run.weights[0, pairs]
    totals = weights.sum(axis=1)
    shares = weights / totals[:, None]
    means = np.einsum("ij,ija->ia", shares, run.means[0, pairs])
    offsets = run.means[0, pairs] - means[:, None]
    covs = np.einsum("ij,ijab->iab", shares, run.covs[0, pairs] + offsets[..., None] * offsets[..., None, :])
    merged = Runs.of(totals[None], means[None], covs[None], run.df[:, pairs].min(axis=2))
    widening = merged.log_sizes()[0, :, None] - run.log_sizes()[0, pairs]
    losses = n * (weights * (widening + np.log(shares))).sum(axis=1)

    best = np.argsort(losses, kind="stable")[:count]
    smaller = []
    for pair in best.tolist():
        own = run.components(np.delete(np.arange(run.size), second[pair]))
        own.weights = np.delete(run.weights, second[pair], axis=1)
        for name in ("weights", "means", "covs", "df", "roots"):
            getattr(own, name)[0, first[pair]] = getattr(merged, name)[0, pair]
        smaller.append(own)
    return Merges(Runs.joined(smaller), losses[best])
