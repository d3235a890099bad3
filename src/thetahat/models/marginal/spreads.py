"""The coordinates in which the covariance matrix of a term's effects is solved for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.kernels.lazy import cached_property
from thetahat.typing import Floats, Ints


class MatrixJet(NamedTuple):
    """A q × q matrix with its derivatives in m coordinates."""

    value: Floats  # (q, q)
    slopes: Floats  # (m, q, q)
    curvatures: Floats  # (m, m, q, q)


@dataclass(frozen=True, eq=False)
class Spread:
    """The covariance of q effects, which are `frame`·L·u for a standard normal u and a lower triangular L.

    The first q coordinates t give the diagonal of L as sinh(t), and the others its lower entries, in units of their
    row's cosh(t). So a large spread is searched on a logarithmic scale, and yet a spread of 0 or a correlation of ±1
    is the ordinary point t = 0, about which the likelihood is even. A penalty's σ is the case q = 1.
    """

    param: str
    names: tuple[str, ...]  # the standard deviations, and then any correlations
    frame: Floats  # (q, q): such that L = 1 is about as wide as what the data says of one level's effects
    unit: float  # of the parameter's row coordinate: the effects are reported times this
    widest_start: float = 1.0  # the L at which the effects move the row coordinate by about 1

    @property
    def width(self) -> int:
        """The number of effects, q."""
        return len(self.frame)

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.names)

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """The earlier and the later effect of each correlation."""
        earlier, later = np.triu_indices(self.width, 1)
        count = self.size - self.width
        return earlier[:count], later[:count]

    def root(self, t: Floats) -> MatrixJet:
        """Return L and its derivatives."""
        q, m = self.width, self.size
        sinh, cosh = np.sinh(t[:q]), np.cosh(t[:q])
        value, slopes, curvatures = np.diag(sinh), np.zeros((m, q, q)), np.zeros((m, m, q, q))
        for row in range(q):
            slopes[row, row, row], curvatures[row, row, row, row] = cosh[row], sinh[row]
        for at, (column, row) in enumerate(zip(*self.pairs, strict=True) if m > q else (), q):
            value[row, column] = curvatures[row, row, row, column] = t[at] * cosh[row]
            slopes[at, row, column], slopes[row, row, column] = cosh[row], t[at] * sinh[row]
            curvatures[at, row, row, column] = curvatures[row, at, row, column] = sinh[row]
        return MatrixJet(value, slopes, curvatures)

    def coordinates(self, covariance: Floats) -> Floats:
        """Return the coordinates at which L·Lᵀ is this positive definite matrix, or has its diagonal."""
        if self.size == self.width:
            return np.asarray(np.arcsinh(np.sqrt(covariance.diagonal())))
        root = np.linalg.cholesky(covariance)
        t = np.arcsinh(root.diagonal())
        columns, rows = self.pairs
        return np.concatenate([t, root[rows, columns] / np.cosh(t[rows])])

    def reported_root(self, t: Floats) -> Floats:
        """Return a square root of the effects' covariance, in the units of their columns and linear predictor."""
        return self.unit * self.frame @ self.root(t).value

    def report(self, t: Floats) -> tuple[Floats, Floats]:
        """Return the standard deviations and correlations, and their Jacobian. An effect without spread has none."""
        jet = self.root(t)
        root, slopes = self.unit * self.frame @ jet.value, self.unit * self.frame @ jet.slopes
        sds = np.hypot.reduce(abs(root), axis=1)
        divisors = np.where(sds > 0, sds, 1)[:, None]
        directions = root / divisors
        sd_slopes = (slopes * directions).sum(axis=2)
        direction_slopes = (slopes - sd_slopes[..., None] * directions) / divisors

        a, b = self.pairs
        correlations = (directions[a] * directions[b]).sum(axis=1).clip(-1, 1)
        products = direction_slopes[:, a] * directions[b] + directions[a] * direction_slopes[:, b]
        return np.concatenate([sds, correlations]), np.hstack([sd_slopes, products.sum(axis=2)]).T


def joined(roots: Sequence[MatrixJet]) -> MatrixJet:
    """Return the block diagonal matrix of independent terms' roots, in all their coordinates."""
    if len(roots) == 1:
        return roots[0]
    q, m = sum(len(root.value) for root in roots), sum(len(root.slopes) for root in roots)
    whole = MatrixJet(np.zeros((q, q)), np.zeros((m, q, q)), np.zeros((m, m, q, q)))
    effects = places = slice(0, 0)
    for root in roots:
        effects = slice(effects.stop, effects.stop + len(root.value))
        places = slice(places.stop, places.stop + len(root.slopes))
        whole.value[effects, effects] = root.value
        whole.slopes[places, effects, effects] = root.slopes
        whole.curvatures[places, places, effects, effects] = root.curvatures
    return whole


def squared(root: MatrixJet) -> MatrixJet:
    """Return L·Lᵀ and its derivatives, from those of L."""
    slopes = root.slopes @ root.value.T
    curvatures = root.curvatures @ root.value.T + root.slopes[:, None] @ root.slopes.mT
    return MatrixJet(root.value @ root.value.T, slopes + slopes.mT, curvatures + curvatures.mT)
