"""A regression's log-likelihood as samplers ask for it: of one group, very often, and without a Hessian.

For that it pays to write the design out, which `RegressionModel.sums` never does.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from thetahat.kernels import threads
from thetahat.kernels.pieces import Linear, Piece
from thetahat.models.layout import Block, each_block
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.kernels.kernel import Kernel
    from thetahat.models.regression import RegressionModel

ROWS_FOR_MANY_POINTS, ROWS_FOR_ONE_POINT = 4096, 2**14  # in a block
MOST_TERMS = 2**16  # rows times points, in one call of a kernel


def at_many_points(model: RegressionModel, points: Floats, group: int) -> Floats:
    """Return the log-likelihood at each point. A block's linear predictors for many points are one matrix product."""
    total = np.zeros(len(points))
    for part in model.parts:
        kernel = model.row_kernel(part.rows, model.row_jet(part)[:1])
        for block in each_block(part.rows, np.array([group]), ROWS_FOR_MANY_POINTS):
            _add_block(total, model, kernel, part.rows, block, points)
    return total


def _add_block(total: Floats, model: RegressionModel, kernel: Kernel, rows: Rows, block: Block, points: Floats) -> None:
    """Add one block's terms to `total`. The kernel sees the rows repeated, with one segment for each point."""
    length = block.length
    points_a_call = max(1, MOST_TERMS // length)
    constants = model.at_level(points).take(model.steady, axis=1)
    linear = linear_parts(model, block)
    repeated = [np.tile(column.astype(float), points_a_call) for column in model.columns_at(rows, block)]
    job = length * len(points)

    def work(some: slice) -> None:
        etas = [(points[some, span] @ design).ravel() for span, design in linear]
        begins = length * np.arange(some.stop - some.start)
        total[some] += kernel.sums([*etas, *repeated], constants[some], begins, begins + length, job=job)[:, 0]

    threads.share(work, len(points), 5e-9 * job, most=points_a_call)


def pieces(model: RegressionModel, group: int, constants: Floats) -> Iterator[Piece]:
    """Yield a piece for each block of one group's rows."""
    steady = [a for a in model.steady if a < len(model.offsets)]
    for part in model.parts:
        value, *slopes = model.row_jet(part)
        kernel = model.row_kernel(part.rows, (value, *(slopes[a] for a in [*model.varying, *steady])))
        for block in each_block(part.rows, np.array([group]), ROWS_FOR_ONE_POINT):
            columns = np.vstack([np.zeros((len(model.varying), block.length)), *model.columns_at(part.rows, block)])
            yield Piece(kernel, columns, linear_parts(model, block), model.offsets[steady], constants)


def linear_parts(model: RegressionModel, block: Block) -> list[Linear]:
    """Return how each linear predictor follows from the coordinates. Equal designs, as of labels, are one array."""
    parts: list[Linear] = []
    for a in model.varying:
        design = model.bases[model.coordinates.free[a]].expanded(np.r_[block.table_rows]).T
        is_repeat = parts and np.array_equal(design, parts[-1].design)
        parts.append(Linear(model.layout.span(a), parts[-1].design if is_repeat else np.ascontiguousarray(design)))
    return parts
