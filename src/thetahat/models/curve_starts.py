"""Starting values for a curve's coefficients, found from the data where the user's are poor.

Coefficients that enter linearly, such as a height or a baseline, follow from the others by least squares (variable
projection: Golub and Pereyra, 1973). The others are drawn from sizes that the start or a covariate suggests. The draws
that fit best are kept, and are varied for the next round.
"""

from collections.abc import Mapping

import numpy as np

from thetahat.families.domains import Range
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import ZERO, Expr, symbol
from thetahat.kernels.kernel import kernel_of
from thetahat.typing import Floats

DRAWS, KEPT, MOST_ROUNDS = 256, 12, 5
MOST_ROWS = 96  # of a group, on which the draws are judged


class CurveSearch:
    """A random search for one curve's coefficients.

    `start` has the user's value of each of its coefficients, `columns` names its covariates, and `allowed` is the range
    of its values.
    """

    def __init__(self, curve: Expr, start: Mapping[str, float], columns: tuple[str, ...], allowed: Range) -> None:
        symbols = {name: symbol(f"coefficient {name}") for name in start}
        slopes = {name: derivative(curve, each) for name, each in symbols.items()}
        self.linear: list[str] = []
        self.nonlinear: list[str] = []
        for name in (name for name in start if slopes[name] is not ZERO):
            is_linear = all(derivative(slopes[name], symbols[other]) is ZERO for other in (name, *self.linear))
            (self.linear if is_linear else self.nonlinear).append(name)
        self.names = [*self.nonlinear, *self.linear]
        outputs = (curve, *(slopes[name] for name in self.linear))
        self._kernel = kernel_of(outputs, (*columns, *(symbols[name].tag for name in self.names)), (), True)
        self._start = np.array([start[name] for name in self.nonlinear])
        self._allowed = allowed

    def best(self, columns: Floats, target: Floats, weights: Floats) -> Floats:
        """Return `KEPT` rows of values for `names`, with which the curve passes near the target. NaN where none does.

        `columns` has the shape (covariates, rows). The draws are seeded, so that a fit is reproducible.
        """
        rng = np.random.default_rng(0)
        kept = np.empty((0, len(self.nonlinear)))
        rounds = min(max(2 * len(self.nonlinear) - 1, 1), MOST_ROUNDS)
        for _ in range(rounds):
            draws = self._draw(rng, columns)
            if len(kept):  # each draw changes about one coefficient of a kept one
                is_changed = rng.integers(draws.shape[1], size=(DRAWS, 1)) == np.arange(draws.shape[1])
                is_changed |= rng.random(draws.shape) < 0.2
                draws = np.where(is_changed, draws, kept[np.arange(DRAWS) % len(kept)])
            draws = np.vstack([kept, draws])
            linear, squares = self._project(draws, columns, target, weights)
            order = np.argsort(squares)[:KEPT]
            kept = draws[order]
        return np.where(np.isfinite(squares[order, None]), np.hstack([kept, linear[order]]), np.nan)

    def _draw(self, rng: np.random.Generator, columns: Floats) -> Floats:
        """Return values for the nonlinear coefficients, each of which may play any of the usual parts."""
        shape = (DRAWS, len(self.nonlinear))
        columns = columns if len(columns) else np.ones((1, 1))
        which = rng.integers(len(columns), size=shape)
        span = np.ptp(columns, axis=1)[which]
        sign = np.where(rng.random(shape) < 0.7, 1, -1) * np.where(self._start < 0, -1, 1)

        def decades(low: float, high: float) -> Floats:
            return 10 ** rng.uniform(low, high, shape)

        position = columns[which, rng.integers(columns.shape[1], size=shape)] + rng.normal(0, 0.01, shape) * span
        width = sign * span * decades(-2, 0.5)
        rate = sign * decades(-0.5, 2) / span
        exponent = sign * decades(-1, 0.7)
        rescaled = sign * abs(self._start) * decades(-3, 3)
        return np.choose(rng.integers(5, size=shape), [position, width, rate, exponent, rescaled])

    def _project(self, draws: Floats, columns: Floats, target: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return for each draw the best linear coefficients, and the squares that are left: inf if it is impossible."""
        outputs = self._kernel(*columns, *draws.T[..., None], *np.zeros(len(self.linear)))
        stacked = np.stack([np.broadcast_to(each, (len(draws), len(target))) for each in outputs], axis=1)
        is_finite = (abs(stacked) < 1e150).all(axis=(1, 2))
        stacked[~is_finite] = 0

        # Weighted least squares, with columns scaled to 1 and a slight ridge for those that coincide.
        offset, basis = stacked[:, 0], stacked[:, 1:]
        size = np.maximum(abs(basis).max(axis=2, keepdims=True), 1e-150)
        basis = basis / size
        gram = (basis * weights) @ basis.mT + 1e-10 * weights.sum() * np.eye(len(self.linear))
        coefficients = np.linalg.solve(gram, (basis * weights) @ (target - offset)[..., None])
        fitted = offset + (coefficients * basis).sum(axis=1)

        is_possible = is_finite & ((fitted >= self._allowed.low) & (fitted <= self._allowed.high)).all(axis=1)
        squares = (target - fitted) ** 2 @ weights
        return (coefficients / size)[..., 0], np.where(is_possible, squares, np.inf)
