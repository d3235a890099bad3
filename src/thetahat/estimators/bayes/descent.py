"""The active-set step for kinks and bounds. Plain Python, which Numba compiles for large jobs."""

import numpy as np

from thetahat.kernels.arrays import add_multiple


def sweep(x: np.ndarray, slope: np.ndarray, curvature: np.ndarray, limits: np.ndarray, sweeps: int) -> None:
    """Maximises a quadratic less Σ strength·|x − kink| within bounds, one coordinate at a time, so that a kink or a
    bound is met exactly. `slope` is the quadratic's at x, and `limits` has the rows kink, strength, low and high."""
    for _ in range(sweeps):
        largest = 0.0
        for i in range(len(x)):
            kink, strength, bend = limits[0, i], limits[1, i], curvature[i, i]
            free = x[i] + slope[i] / bend - kink
            new = min(max(kink + np.sign(free) * max(abs(free) - strength / bend, 0.0), limits[2, i]), limits[3, i])
            if new != x[i]:
                add_multiple(slope, x[i] - new, curvature[i], 0, len(x))
                largest, x[i] = max(largest, bend * (new - x[i]) ** 2), new
        if largest < 1e-26:
            return
