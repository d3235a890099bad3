"""Coordinate descent on a quadratic with L1 penalties and bounds. Plain Python, which Numba compiles for large jobs."""

import numpy as np

from thetahat.kernels.arrays import add_multiple


def sweep(
    x: np.ndarray, slope: np.ndarray, curvature: np.ndarray, constraints: np.ndarray, sweeps: int, settled: float
) -> None:
    """Move `x` to the maximum of a quadratic less Σ strength·|x − kink|, within bounds.

    One coordinate moves at a time, by soft thresholding (Friedman, Hastie, Höfling and Tibshirani, 2007), so that a
    kink or a bound is met exactly. `slope` (k,) is the quadratic's gradient at x, and is kept up to date. `curvature`
    (k, k) is minus its Hessian. `constraints` (4, k) has the rows kink, strength, low and high. It stops once twice
    the largest gain of a step in a sweep is below `settled`.
    """
    for _ in range(sweeps):
        largest_gain = 0.0
        for i in range(len(x)):
            kink, strength = constraints[0, i], constraints[1, i]
            low, high = constraints[2, i], constraints[3, i]
            bend = curvature[i, i]
            from_kink = x[i] + slope[i] / bend - kink  # where the quadratic alone would go
            shrunk = kink + np.sign(from_kink) * max(abs(from_kink) - strength / bend, 0.0)
            new = min(max(shrunk, low), high)
            if new != x[i]:
                add_multiple(slope, x[i] - new, curvature[i], 0, len(x))
                largest_gain = max(largest_gain, bend * (new - x[i]) ** 2)
                x[i] = new
        if largest_gain < settled:
            return
