"""A regression's log-likelihood as samplers ask for it: of one group, very often, and without a Hessian.

For that it pays to write the design out, which `RegressionModel.sums` never does.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from thetahat.kernels import threads
from thetahat.kernels.expr import ZERO, rewrite, symbol
from thetahat.kernels.kernel import Kernel
from thetahat.kernels.many_points import compiled_for
from thetahat.kernels.pieces import Linear, Piece
from thetahat.models.layout import Block, each_block
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.data.rows import Rows
    from thetahat.models.regression import RegressionModel

ROWS_FOR_MANY_POINTS, ROWS_FOR_ONE_POINT = 4096, 2**14  # in a block
MANY_GROUPS, MANY_PREDICTORS, FEW_TERMS, MOST_SPELT_OUT = 16, 4, 16, 400  # see `_is_worth_spelling_out`
MOST_TERMS = 2**16  # rows times points, in one call of a kernel


def at_many_points(model: RegressionModel, points: Floats, groups: Ints) -> Floats:
    """Return the log-likelihood at equally many points of each group in turn."""
    total, each = np.zeros(len(points)), len(points) // len(groups)
    for part in model.parts:
        kernel = model.row_kernel(part.rows, model.row_jet(part)[:1])
        if _is_worth_spelling_out(model) and _add_across_points(total, model, kernel, part.rows, groups, points):
            continue
        for at in range(len(groups)):
            own = slice(at * each, (at + 1) * each)
            for block in each_block(part.rows, groups[at : at + 1], ROWS_FOR_MANY_POINTS):
                _add_block(total[own], model, kernel, part.rows, block, points[own])
    return total


def _is_worth_spelling_out(model: RegressionModel) -> bool:
    """Return whether to compile a kernel for these numbers of terms, since there are many small matrix products."""
    are_many = len(model.n) >= MANY_GROUPS or len(model.varying) >= MANY_PREDICTORS
    return are_many and np.diff(model.layout.offsets).max() <= FEW_TERMS and model.size <= MOST_SPELT_OUT


def _add_across_points(
    total: Floats, model: RegressionModel, kernel: Kernel, rows: Rows, groups: Ints, points: Floats
) -> bool:
    """Add the rows' terms to `total`, by a kernel that works out the linear predictors too, if that is compiled."""
    each, spans = len(points) // len(groups), [model.layout.span(a) for a in model.varying]
    designs = _first_with_the_same_design(model)
    widths = tuple(span.stop - span.start for span in spans)
    loop = compiled_for(_spelt_out(kernel, widths, designs), each * int(rows.sizes[groups].sum()))
    if loop is None:
        return False
    constants = np.vstack([*(points.T[span] for span in spans), model.at_level(points).T[model.steady]])
    for block in each_block(rows, groups, ROWS_FOR_MANY_POINTS):
        linear = linear_parts(model, block)
        columns = [*(column for at in sorted(set(designs)) for column in linear[at].design)]
        own = constants.reshape(len(constants), -1, each).take(block.problems, axis=1).reshape(len(constants), -1)
        sums = loop(columns + model.columns_at(rows, block), own, block.ends)
        total.reshape(-1, each)[block.problems] += sums.reshape(-1, each)
    return True


@cache
def _spelt_out(kernel: Kernel, widths: tuple[int, ...], designs: tuple[int, ...]) -> Kernel:
    """Return the kernel with each linear predictor as a sum: of its design's columns times constant coordinates."""
    columns, constants, absorbing = kernel.signature
    sums, terms, coordinates = {}, [], []
    for name, width, design in zip(columns, widths, designs, strict=False):
        own_terms = [f"term {j} of design {design}" for j in range(width)]
        own_coordinates = [f"coordinate {j} of {name}" for j in range(width)]
        sums[symbol(name)] = sum((symbol(a) * symbol(b) for a, b in zip(own_terms, own_coordinates, strict=True)), ZERO)
        terms += own_terms
        coordinates += own_coordinates
    outputs = rewrite(kernel.outputs, lambda node, _: sums.get(node))
    return Kernel(outputs, [*dict.fromkeys(terms), *columns[len(widths) :]], [*coordinates, *constants], absorbing)


def _add_block(total: Floats, model: RegressionModel, kernel: Kernel, rows: Rows, block: Block, points: Floats) -> None:
    """Add one block's terms to `total`. Its linear predictors for many points are one matrix product.

    The kernel sees the rows repeated, with one segment for each point.
    """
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
    """Return how each linear predictor follows from the coordinates. Equal designs are one array."""
    firsts, table_rows = _first_with_the_same_design(model), np.r_[block.table_rows]
    bases = [model.bases[model.coordinates.free[a]] for a in model.varying]
    designs = {at: np.ascontiguousarray(bases[at].expanded(table_rows).T) for at in set(firsts)}
    return [Linear(model.layout.span(a), designs[first]) for a, first in zip(model.varying, firsts, strict=True)]


def _first_with_the_same_design(model: RegressionModel) -> tuple[int, ...]:
    """Return for each linear predictor the first of its run of equal designs. The labels of a softmax have one."""
    firsts: list[int] = []
    for at, a in enumerate(model.varying):
        firsts.append(firsts[-1] if model.layout.is_repeat[a] else at)
    return tuple(firsts)
