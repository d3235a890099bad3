"""What robust errors need of a Laplace regression, so that they hold for any noise whose median is 0.

The estimates' error depends on how densely the residuals lie about 0, which the Laplace takes from its scale. Here
a Gaussian kernel measures it instead (Powell, 1991). The kernel covers a number of rows that grows as n^⅔, the rate
that suits an interval (Hall and Sheather, 1988), so a wild value does not widen it.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative, jet
from thetahat.kernels.expr import symbol
from thetahat.models import terms
from thetahat.models.blockwise import additive
from thetahat.models.objective import Packed, information, value_of

if TYPE_CHECKING:
    from thetahat.kernels.expr import Expr
    from thetahat.models.absolute import AbsoluteErrorModel
    from thetahat.models.coordinates import Coordinates
    from thetahat.models.likelihood import Likelihood
    from thetahat.typing import Floats, Ints

COVERED = 1.2  # times n^⅔
MOST_STEPS, CLOSE = 30, 0.02  # in the search for the kernel's width, and the share by which it may miss its rows
WIDEST = 3.0  # scales, beyond which the search stops, as where most rows are on the line
ON_THE_LINE = 1e-3  # of the width: the fit passes through such rows by design, so they say nothing of the density


def curvature(model: AbsoluteErrorModel, points: Floats, groups: Ints) -> Floats:
    """Return minus the Hessian that the log-likelihood has on average, as (groups, k, k).

    A few rows cannot show their own density, so each row's is drawn towards the average of all.
    """
    wanted, widths = _rows_covered(model)[groups], np.ones(len(model.n))
    widths[groups] = wanted / model.n[groups] / np.sqrt(np.pi / 2)  # in scales: right for many rows of Laplace noise
    spare = _spare_rows(model) / model.n
    for _ in range(MOST_STEPS):
        own = _kernel_sums(model, points, groups, widths, np.zeros(len(widths)), spare)
        covered = value_of(own)
        is_off = (abs(covered - wanted) > CLOSE * wanted) & (widths[groups] < WIDEST)
        if not is_off.any():
            break
        widths[groups] *= np.where(is_off, wanted / covered.clip(wanted / 10), 1)
    average = _kernel_sums(model, points, groups, widths, _rows_covered(model) / model.n, spare)
    own_share = (wanted / (wanted + model.size))[:, None]
    blend = own_share * own + (1 - own_share) * average
    return information(blend, model.size)


def degrees_of_freedom(model: Likelihood) -> Floats:
    """Return each group's for Student's t. The density rests on the rows that the kernel covers."""
    return 1 + _rows_covered(model)


def _rows_covered(model: Likelihood) -> Floats:
    spare = _spare_rows(model)
    return np.minimum(COVERED * spare ** (2 / 3), spare / 2)


def _spare_rows(model: Likelihood) -> Floats:
    """Return about how many rows of each group the fit does not pass through."""
    return np.maximum(model.n - model.size + 1, 1)


@additive
def _kernel_sums(
    model: AbsoluteErrorModel, points: Floats, groups: Ints, widths: Floats, heights: Floats, spare: Floats
) -> Packed:
    """Return the sum of the kernel's heights, and the Hessian with the kinks spread over it.

    The last three are by group. A height above 0 takes the place of every row's own, and `spare` is the share of rows
    that the fit does not pass through.
    """
    rows = model.parts[0].rows
    by_group = {"width": widths, "height": heights, "spare": spare}
    rows = rows.replacing(**{name: values[rows.owners] for name, values in by_group.items()})
    return model.summed(rows, _kernel_jet(model.coordinates, model.column_names(rows)), points, groups)


@cache
def _kernel_jet(coordinates: Coordinates, columns: tuple[str, ...]) -> tuple[Expr, ...]:
    (loc, scale), etas, width = coordinates.params, coordinates.etas, symbol("width")
    z = (terms.X - loc) / (scale * width)
    own_height = m.where(abs(z) > ON_THE_LINE, m.exp(-z * z / 2), 0)
    height = m.where(symbol("height") > 0, symbol("height"), own_height)
    kink = 2 * height / (symbol("spare") * width * np.sqrt(2 * np.pi))  # the slope of |z| jumps by 2
    slopes = [derivative(loc, eta) / scale for eta in etas]
    of_kinks = [kink * a * b for i, a in enumerate(slopes) for b in slopes[: i + 1]]

    _, *derivatives = jet(coordinates.log_probability("exact", columns), etas)
    gradient, between_kinks = derivatives[: len(etas)], derivatives[len(etas) :]
    hessian = [smooth - sharp for smooth, sharp in zip(between_kinks, of_kinks, strict=True)]
    return terms.weighted([height, *gradient, *hessian], columns)
