"""How the log determinant of the coefficients' information changes with a formula's coordinates, row by row.

It is what REML adds to the score of a dispersion (Smyth and Verbyla, 1999). A row that draws the fitted mean towards
itself leaves too small a residual, and without an allowance for that, a smooth sd would dive to 0 at any lone row.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.kernels.kernel import kernel_of
from thetahat.models.blockwise import over_rows
from thetahat.models.layout import each_block
from thetahat.models.objective import information
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.regression import RegressionModel

BLOCK_CELLS = 2**18
DIFFERENCE = 1e-6  # in a row coordinate, over which a row's information is differenced


@over_rows
def leverage_pull(model: RegressionModel, point: Floats, group: int, cov: Floats, params: tuple[str, ...]) -> Floats:
    """Return the gradient, in the formulas of `params`, of minus half the log determinant of some information.

    `cov` is the inverse of that information, with 0 for the coordinates that it leaves out.
    """
    coordinates, pull = model.coordinates, np.zeros(model.size)
    q = len(coordinates.free)
    for part in model.parts:
        names = (*coordinates.columns, *model.column_names(part.rows))
        kernel = kernel_of(model.row_jet(part), names, (), coordinates.absorbing)
        for block in each_block(part.rows, np.array([group]), 64 + BLOCK_CELLS // (q * model.size)):
            at, data = model.at_rows(part.rows, block, point[None])
            jacobian = model.jacobian(block)
            row_cov = (jacobian.reshape(-1, model.size) @ cov).reshape(jacobian.shape) @ jacobian.mT
            jets = kernel.values([*at.T, *data.values()], np.empty(0))
            for a in map(coordinates.free.index, params):
                moved = at + DIFFERENCE * (np.arange(at.shape[1]) == a)
                change = information((kernel.values([*moved.T, *data.values()], np.empty(0)) - jets).T, q)
                pull -= np.einsum("rab,rab->r", row_cov, change) @ jacobian[:, a] / (2 * DIFFERENCE)
    return pull
