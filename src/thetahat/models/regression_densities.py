"""A regression's log-likelihood as samplers ask for it: of one group, very often, and without a Hessian.

For that it pays to write the design out, which `RegressionModel.sums` never does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.kernels import threads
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
    jacobian = model.jacobian(block)
    spans = [model.layout.span(a) for a in model.varying]
    designs = [jacobian[:, a, span].T.copy() for a, span in zip(model.varying, spans, strict=True)]
    repeated = [np.tile(column.astype(float), points_a_call) for column in model.columns_at(rows, block)]
    job = length * len(points)

    def work(some: slice) -> None:
        etas = [(points[some, span] @ design).ravel() for span, design in zip(spans, designs, strict=True)]
        begins = length * np.arange(some.stop - some.start)
        total[some] += kernel.sums([*etas, *repeated], constants[some], begins, begins + length, job=job)[:, 0]

    threads.share(work, len(points), 5e-9 * job, most=points_a_call)


class _WrittenBlock(NamedTuple):
    """All that a block of rows needs, apart from the point."""

    kernel: Kernel  # of each row's value and gradient in its q row coordinates
    design: Floats  # (q·rows, size): from a point's coordinates to all the row coordinates
    columns: list[np.ndarray]


class WrittenOut:
    """One group's log-likelihood and gradient at one point at a time, with the design prepared beforehand."""

    def __init__(self, model: RegressionModel, group: int) -> None:
        self._model = model
        self._blocks = []
        for part in model.parts:
            kernel = model.row_kernel(part.rows, model.row_jet(part)[: 1 + len(model.offsets)])
            for block in each_block(part.rows, np.array([group]), ROWS_FOR_ONE_POINT):
                design = model.jacobian(block).swapaxes(0, 1).reshape(-1, model.size)
                self._blocks.append(_WrittenBlock(kernel, design, model.columns_at(part.rows, block)))

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        model = self._model
        constants = model.at_level(point)[0, model.steady]
        value, gradient = 0.0, np.zeros(model.size)
        for kernel, design, columns in self._blocks:
            etas = (design @ point[0, : model.size]).reshape(len(model.offsets), -1)
            jets = kernel.values([*etas[model.varying], *columns], constants)
            value += jets[0].sum()
            gradient += jets[1:].ravel() @ design
        return value, gradient
