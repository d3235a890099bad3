"""The categorical: each label's share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.data.rows import Rows
from thetahat.optimize.estimates import Estimates, Status


def counts_of(rows: Rows, levels: int) -> np.ndarray:
    cells = rows.owners * levels + rows["x"].astype(np.intp)
    return np.bincount(cells, rows.columns.get("w"), len(rows.n) * levels).reshape(-1, levels)


def categorical(rows: Rows, levels: int, fixed: Mapping[str, Any]) -> Estimates:
    counts, n = counts_of(rows, levels), rows.n[:, None]
    p, free = 0 * n + fixed["p"] if fixed else counts / n, not fixed
    result = Estimates(
        np.zeros(len(n), int),
        {"p": p},
        {"p": free * np.sqrt(p * (1 - p) / n)},
        lambda groups: free * (p / n)[groups, :, None] * (np.eye(levels) - p[groups, None]),
        np.where(counts > 0, counts * np.log(p), 0).sum(axis=1),
        free * (levels - 1),
    )
    result.mark(free & (p == 0).any(axis=1), Status.BOUNDARY, "Some labels never occur, so their probability is 0.")
    return result
