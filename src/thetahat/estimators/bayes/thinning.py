"""Choosing a few weighted draws to stand for many. Arrays are (groups, draws).

Ranks come from histograms, which take a fraction of the time of a sort.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thetahat.typing import Floats, Ints

DEEPEST = 1e-10  # depth, beyond which few draws are spent; see `far_tails`
TAIL_SHARE = 0.06  # draws for each factor of e in depth, relative to those of the bulk
STRIPS = 32
BINS = 2048
BINS_A_NAT = 16  # of the log density


def depths(log_densities: Floats, weights: Floats) -> Floats:
    """Return for each draw the total weight of those whose density is about as low, or lower."""
    highest = log_densities.max(axis=1, keepdims=True)
    return _weight_up_to(BINS - 1 - BINS_A_NAT * (highest - log_densities), weights)


def _weight_up_to(places: Floats, weights: Floats) -> Floats:
    """Return for each draw the total weight in its bin and the earlier ones. `places` run from 0 to `BINS`."""
    bins = places.clip(0, BINS - 1).astype(np.intp)
    bins += BINS * np.arange(len(bins))[:, None]
    totals = np.bincount(bins.ravel(), weights.ravel(), BINS * len(bins)).reshape(-1, BINS)
    return totals.cumsum(axis=1).take(bins)


def _in_bins(coordinate: Floats, weights: Floats) -> Floats:
    """Return a coordinate squeezed into the range of the bins, most of which go to the bulk of its weight."""
    offsets = coordinate - np.vecdot(coordinate, weights)[:, None]
    distances = abs(offsets)
    distances += 2 * np.vecdot(distances, weights)[:, None] + 1e-300
    offsets /= distances
    offsets += 1
    offsets *= (BINS - 1) / 2
    return offsets


class Choice(NamedTuple):
    """How many draws to keep at most, and whether deep ones are kept more often than their weight warrants."""

    size: int
    favours_tails: bool


def thinned(
    first: Floats, last: Floats, weights: Floats, log_densities: Floats, choices: list[Choice]
) -> Iterator[list[tuple[Ints, Floats]]]:
    """Yield for each choice every group's positions of the draws that are kept, and their new weights.

    The choice is systematic along strips of the `first` and `last` coordinates, which are mostly the level and the
    spread. The first choice lays out the strips.
    """
    order = None
    for count, favours_tails in choices:
        priorities = (
            weights * (1 + TAIL_SHARE / (depths(log_densities, weights) + DEEPEST)) if favours_tails else weights
        )
        chances = _chances(priorities, count)
        if order is None:
            order = _along_strips(first, last, chances / chances.sum(axis=1, keepdims=True))
        kept_so_far = chances.take(order).cumsum(axis=1)
        kept_so_far += 0.5
        np.floor(kept_so_far, out=kept_so_far)
        is_kept = np.empty(order.shape, bool)
        is_kept[:, 0], is_kept[:, 1:] = kept_so_far[:, 0] > 0, kept_so_far[:, 1:] > kept_so_far[:, :-1]

        kept = order.take(np.flatnonzero(is_kept))
        limits = np.cumsum(np.count_nonzero(is_kept, axis=1))[:-1]
        positions = np.split(kept % order.shape[1], limits)
        new_weights = np.split(weights.take(kept) / chances.take(kept), limits)
        yield [(own, own_weights / own_weights.sum()) for own, own_weights in zip(positions, new_weights, strict=True)]


def _chances(priorities: Floats, count: int) -> Floats:
    """Return each draw's chance to be among `count`. A draw is kept at most once, which frees places for the others."""
    chances = priorities * (count / priorities.sum(axis=1, keepdims=True))
    for _ in range(3):
        if chances.max() <= 1:
            break
        certain = np.count_nonzero(chances >= 1, axis=1)
        np.minimum(chances, 1, out=chances)
        of_the_others = np.maximum(chances.sum(axis=1) - certain, 1e-9)
        chances *= np.maximum((count - certain) / of_the_others, 1)[:, None]
    return np.minimum(chances, 1, out=chances)


def _along_strips(first: Floats, last: Floats, shares: Floats) -> Ints:
    """Return each group's draws in order, as positions in the flattened arrays. Strips have equal `shares`."""
    strips = (_weight_up_to(_in_bins(last, shares), shares) * (STRIPS - 1e-6)).astype(np.uint16)
    levels = _in_bins(first, shares).astype(np.uint16)
    levels ^= (strips & 1) * np.uint16(BINS - 1)  # to and fro, so that neighbours stay near
    order = np.argsort(strips * np.uint16(BINS) + levels, axis=1, kind="stable")  # which is by radix for 16 bits
    order += order.shape[1] * np.arange(len(order))[:, None]
    return order
