"""The Gaussian whose only direct links are a forest of clearly correlated pairs (Chow and Liu, 1968)."""

import numpy as np
import scipy

from thetahat.typing import Floats, Ints, Numbers

FALSE_PAIRS = 1.0  # that chance alone is expected to put in a forest
LARGEST_SQUARE = 1 - 1e-10  # of a correlation in a forest


def forest_precision(correlation: Floats, dof: Numbers) -> Floats:
    """Return the inverse correlations of each sample's best forest. The matrices are (samples, p, p)."""
    count, width, _ = correlation.shape
    level = min(FALSE_PAIRS / (width * (width - 1) / 2), 0.01)
    least_square = 1 - scipy.special.betaincinv((np.reshape(dof, (-1, 1, 1)) - 1) / 2, 1 / 2, level)
    squares = correlation**2
    is_significant = (squares > least_square) & (squares < LARGEST_SQUARE)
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
