"""Posterior quantiles of any function of a Gaussian's mean and sd, for very many groups, by interpolation among them.

Groups of one size have posteriors that differ only in their centre and scale, and the quantiles change smoothly with
those two. So that plane is cut into cells, and the quantiles are drawn at just three by three nodes of each. Nodes are
at most one posterior sd apart, so that no feature of the function can hide between them. A cell whose nodes are not
nearly linear is split, for as long as it has enough groups to be worth that.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from thetahat.typing import Bools, Floats

FEWEST_IN_A_CELL = 20  # groups, for its nine nodes
MOST_SPLITS = 6
MOST_BEND = 0.02  # of a middle node from its neighbours' line, in interval widths. Parabolas take up most of it
NODES = np.array([0.0, 0.5, 1.0])

# From centres and scales, as (nodes,), to the two quantiles, as (2, nodes).
Drawn: TypeAlias = Callable[[Floats, Floats], Floats]


def tabulated(drawn: Drawn, centres: Floats, scales: Floats, leverage: float, df: float) -> Floats:
    """Return the quantiles of groups of one size, as (2, groups). Those outside the table are drawn singly."""
    ends = np.full((2, len(centres)), np.nan)
    left = np.flatnonzero(np.isfinite(centres + np.log(scales)))
    for splits in range(MOST_SPLITS):
        height = 2 / np.sqrt(2 * df) / 2**splits  # in the log of the scale
        rows, ups = np.divmod(np.log(scales[left]) / height, 1)
        widths = 2 * np.sqrt(leverage) * np.exp(rows * height) / 2**splits
        columns, acrosses = np.divmod(centres[left] / widths, 1)
        _, firsts, cells, counts = np.unique(rows + 1j * columns, True, True, True)
        is_full = counts >= FEWEST_IN_A_CELL
        if not is_full.any():
            break

        firsts = firsts[is_full, None, None]
        node_centres = (columns[firsts] + NODES) * widths[firsts]
        node_scales = np.exp((rows[firsts] + NODES[:, None]) * height)
        at_nodes = np.full((2, len(counts), 3, 3), np.nan)
        found = drawn(*(each.ravel() for each in np.broadcast_arrays(node_centres, node_scales)))
        at_nodes[:, is_full] = found.reshape(2, -1, 3, 3)

        is_done = _is_nearly_linear(at_nodes)[cells]
        along_rows = np.vecdot(at_nodes[:, cells[is_done]], _parabolas(acrosses[is_done])[:, None])
        own = np.vecdot(along_rows, _parabolas(ups[is_done]))
        least, most = (extreme(at_nodes, axis=(2, 3))[:, cells[is_done]] for extreme in (np.min, np.max))
        ends[:, left[is_done]] = own.clip(least, most)  # so that a probability stays one
        left = left[is_full[cells] & ~is_done]
    is_outside = np.isnan(ends[0])
    ends[:, is_outside] = drawn(centres[is_outside], scales[is_outside])
    return ends


def _is_nearly_linear(at_nodes: Floats) -> Bools:
    """Return for each cell whether both ends bend little, beside the interval's width and beside their own size.

    The second keeps the digits of an end near 0, as of a small probability. `at_nodes` is (2, cells, 3, 3).
    """
    bends = np.maximum(*(abs(np.diff(at_nodes, 2, axis)).max(axis=(2, 3)) for axis in (2, 3))) / 2
    narrowest = (at_nodes[1] - at_nodes[0]).min(axis=(1, 2))
    has_one_sign = (at_nodes >= 0).all(axis=(0, 2, 3)) | (at_nodes <= 0).all(axis=(0, 2, 3))
    sizes = np.where(has_one_sign, abs(at_nodes).min(axis=(2, 3)), np.inf)
    return np.asarray((bends <= MOST_BEND * np.minimum(narrowest, 2 * sizes)).all(axis=0))


def _parabolas(shares: Floats) -> Floats:
    """Return Lagrange's weights of the three `NODES`, as (shares, 3)."""
    return np.column_stack([(1 - shares) * (1 - 2 * shares), 4 * shares * (1 - shares), shares * (2 * shares - 1)])
