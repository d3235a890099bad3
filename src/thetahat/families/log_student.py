"""The predictive distribution of a lognormal."""

import numpy as np
import scipy

from thetahat.families.distribution import Distribution
from thetahat.families.numerics import LogTails
from thetahat.families.parametric import Parametric
from thetahat.typing import Bools, Floats


class LogStudent(Distribution):
    """The distribution of X, where log X has the Student t distribution `logs`."""

    discrete = False

    def __init__(self, logs: Parametric) -> None:
        self._logs = logs
        self.params = logs.params
        self.shape = logs.shape

    def log_density(self, x: Floats) -> Floats:
        return np.where(x <= 0, -np.inf, self._logs.log_density(np.log(x)) - np.log(x))

    def log_tails(self, x: Floats) -> LogTails:
        return self._logs.log_tails(np.log(np.maximum(x, 0)))

    def support_ends(self) -> tuple[float, float]:
        return 0.0, np.inf

    def inverse_cdf(self, p: Floats) -> Floats:
        return np.exp(self._logs.inverse_cdf(p))

    def inverse_log_tail(self, log_tail: Floats, is_upper: Bools) -> Floats:
        df, loc, scale = self._logs.arguments.values()
        if np.ptp(df) == 0:  # as for the rows of a regression, which then share their standard quantiles
            df = np.ravel(df)[0]
        distance = abs(scipy.special.stdtrit(df, np.exp(log_tail)))
        return np.exp(loc + scale * np.where(is_upper, distance, -distance))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Floats:
        return np.exp(self._logs.draw(rng, size))

    def __repr__(self) -> str:
        return f"exp({self._logs!r})"
