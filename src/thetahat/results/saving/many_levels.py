"""Writes and reads the covariance of a fit with very many levels, as a sparse root that grows in proportion to them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

from thetahat.optimize.many_levels import RootCovariance
from thetahat.results.saving.nodes import Fields, Node, numbers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from thetahat.optimize.estimates import Estimates


def write_root(root: csr_array) -> Fields:
    """Return the entries that are not 0."""
    entries = root.tocoo()
    return {"rows": numbers(entries.row), "columns": numbers(entries.col), "values": numbers(entries.data)}


def read_root(node: Node, estimates: Estimates) -> RootCovariance:
    """Return the covariance whose root `write_root` wrote, given estimates that have their errors."""
    node.require(len(estimates.status) == 1, "left out for groups")
    size, values = len(estimates.params), node["values"].numbers(None)
    rows, columns = (node[name].counts(len(values), size - 1) for name in ("rows", "columns"))
    is_known = np.isfinite([errors[0] for errors in estimates.se.values()])
    node["values"].require(np.isfinite(values[is_known[rows]]), "finite")
    return RootCovariance(
        1, scipy.sparse.csr_array((values, (rows, columns)), (size, columns.max(initial=0) + 1)), is_known
    )
