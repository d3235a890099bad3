"""Targets of shrinkage that are built from the clearly correlated pairs: a forest of them, or their blocks."""

import numpy as np
import scipy

from thetahat.typing import Bools, Floats, Ints, Numbers

FALSE_PAIRS = 1.0  # that chance alone is expected to put in a forest
FALSE_LINKS = 0.1  # between blocks, where one does more harm
LARGEST_SQUARE = 1 - 1e-10  # of a correlation in a forest


def forest_precision(correlation: Floats, dof: Numbers) -> Floats:
    """Return the inverse correlations of each sample's best forest (Chow and Liu, 1968), as (samples, p, p)."""
    count, width, _ = correlation.shape
    squares = correlation**2
    is_significant = _are_significant(squares, dof, FALSE_PAIRS)
    precision = np.tile(np.eye(width), (count, 1, 1))
    if not is_significant.any():
        return precision

    parents = _heaviest_tree(np.where(is_significant, squares, 0))
    sample, child = np.nonzero(np.take_along_axis(is_significant, parents[..., None], axis=2)[..., 0])
    parent = parents[sample, child]
    r = correlation[sample, child, parent]
    precision[sample, child, parent] = precision[sample, parent, child] = -r / (1 - r**2)
    for end in (child, parent):
        np.add.at(precision, (sample, end, end), r**2 / (1 - r**2))
    return precision


def block_precision(correlation: Floats, dof: Numbers) -> Floats:
    """Return the inverse correlations of independent blocks, each of the columns that clear correlations connect.

    A block with most of the columns, or with too few rows, is no simpler than the sample. Its columns stay apart.
    """
    count, width, _ = correlation.shape
    identity = np.tile(np.eye(width), (count, 1, 1))
    sample, first, second = np.nonzero(_are_significant(correlation**2, dof, FALSE_LINKS))
    if not len(sample):
        return identity
    links = (sample * width + first, sample * width + second)  # all the samples make one graph
    graph = scipy.sparse.csr_array((np.ones(len(sample)), links), shape=(count * width, count * width))
    blocks = scipy.sparse.csgraph.connected_components(graph, directed=False)[1].reshape(count, width)
    sizes = np.bincount(blocks.ravel())[blocks]
    is_small = sizes <= np.minimum(width, np.reshape(dof, (-1, 1))) / 2
    if not (is_small & (sizes > 2)).any():  # a forest holds pairs as well
        return identity

    is_kept = (blocks[:, None] == blocks[..., None]) & is_small[:, None]
    least_variance = 1 - LARGEST_SQUARE  # of a column given the others, below which the block is singular
    precision = np.linalg.inv(np.where(is_kept, correlation, identity) + least_variance / 100 * identity)
    is_regular = abs(precision).max(axis=(1, 2), keepdims=True) < 1 / least_variance
    return np.where(is_regular, precision, identity)


def _are_significant(squares: Floats, dof: Numbers, false_pairs: float) -> Bools:
    """Return which squared correlations (samples, p, p) are so large that chance gives only `false_pairs` of them."""
    width = squares.shape[-1]
    level = min(false_pairs / (width * (width - 1) / 2), 0.01)
    least_square = 1 - scipy.special.betaincinv((np.reshape(dof, (-1, 1, 1)) - 1) / 2, 1 / 2, level)
    return np.asarray((squares > least_square) & (squares < LARGEST_SQUARE))


def _heaviest_tree(weights: Floats) -> Ints:
    """Return each node's parent (samples, p) in the spanning trees of most weight, by Prim's method.

    The first node is its own parent.
    """
    count, width, _ = weights.shape
    samples, newest = np.arange(count), np.zeros(count, np.intp)
    parents = np.zeros((count, width), np.intp)
    best_link = np.zeros((count, width))  # from each node to the tree so far, and −1 once it is in the tree
    for _ in range(width - 1):
        best_link[samples, newest] = -1
        links = weights[samples, newest]
        is_better = (links > best_link) & (best_link >= 0)
        np.copyto(best_link, links, where=is_better)
        np.copyto(parents, newest[:, None], where=is_better)
        newest = best_link.argmax(axis=1)
    return parents
