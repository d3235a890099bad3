"""Tweedie's compound Poisson-gamma distribution, with variance dispersion·mean^power for 1 < power < 2."""

import numpy as np

from thetahat.families import compound
from thetahat.families.catalog.gamma import gamma
from thetahat.families.declaration import Guess, Value
from thetahat.families.domains import AMOUNTS, FROM_ZERO, POSITIVE, SCALE, Domain, Range
from thetahat.families.family import Family
from thetahat.families.limits import Limit
from thetahat.families.sketch import Sketch
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.typing import Floats


def start(s: Sketch) -> list[Guess]:
    """Guess from the share of zeros and the spread of the other values, and then from the moments alone."""
    positive = s.positive
    zeros = s.average(s.values == 0).clip(max=0.99)
    mean = (1 - zeros) * positive.mean
    relative_variance = ((positive.sd / positive.mean) ** 2 + zeros) / (1 - zeros)
    events = -np.log(zeros)
    power = np.where(zeros > 0, 2 - 1 / (events * relative_variance), 1.8).clip(1.2, 1.8)
    by_moments = relative_variance * mean ** (2 - power)
    by_zeros = mean ** (2 - power) / (events * (2 - power))
    return [(mean, np.where(zeros > 0, by_zeros, by_moments), power), (mean, relative_variance * mean**0.5, 1.5)]


def sample(rng: np.random.Generator, size: tuple[int, ...], mean: Floats, dispersion: Floats, power: Floats) -> Floats:
    events = mean ** (2 - power) / (dispersion * (2 - power))
    shape = (2 - power) / (power - 1)
    counts = rng.poisson(events, size)
    amounts = rng.gamma(counts * shape, mean / (events * shape))
    return np.where(counts > 0, np.maximum(amounts, np.finfo(float).tiny), 0)  # only no event gives exactly 0


def sum_of(exposure: Value, mean: Value, dispersion: Value, power: Value) -> tuple[Value, Value, Value]:
    """Multiply the expected number of events, and leave their amounts as they are."""
    return mean * exposure, dispersion * exposure ** (1 - power), power


def _logpdf_in_limit(x: Expr, mean: Expr, dispersion: Expr) -> Expr:
    return m.where(x > 0, gamma.logpdf(x, 1 / dispersion, mean * dispersion), -m.inf)


_gamma_by_dispersion = Family(
    "gamma_by_dispersion",
    {"mean": SCALE, "dispersion": POSITIVE},
    FROM_ZERO,
    _logpdf_in_limit,
    tails=lambda x, mean, dispersion: gamma.require_tails("A limit")(x, 1 / dispersion, mean * dispersion),
    start=lambda s: (s.mean, (s.sd / s.mean) ** 2),
    single_peak=True,
    mean=lambda mean, dispersion: mean,
    variance=lambda mean, dispersion: dispersion * mean**2,
    sample=lambda rng, size, mean, dispersion: rng.gamma(1 / dispersion, mean * dispersion, size),
    mean_of=lambda count, mean, dispersion: (mean, dispersion / count),
    sum_of=lambda exposure, mean, dispersion: (mean * exposure, dispersion / exposure),
)

tweedie = Family(
    "tweedie",
    {"mean": SCALE, "dispersion": POSITIVE, "power": Domain(Range(1, 2))},
    AMOUNTS,
    compound.log_density,
    tails=compound.log_tails,
    start=start,
    single_peak=True,  # restarts would find chance peaks near a power of 1, where the density is a comb
    limits=[Limit(_gamma_by_dispersion, mean="mean", dispersion="dispersion", power=2)],
    mean=lambda mean, dispersion, power: mean,
    variance=lambda mean, dispersion, power: dispersion * mean**power,
    sample=sample,
    mean_of=lambda count, mean, dispersion, power: (mean, dispersion / count, power),
    sum_of=sum_of,
    priors={"mean": 1, "dispersion": "jeffreys", "power": "uniform(1, 2)"},
)
