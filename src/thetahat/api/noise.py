"""`th.kl_noise`: the KL divergence that sampling alone puts between two fits."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy

from thetahat.api.pairing import paired
from thetahat.data.rows import Rows
from thetahat.errors import DataError
from thetahat.estimators import predictions
from thetahat.families.calls import generator, public_call
from thetahat.families.distribution import Distribution
from thetahat.families.traits import Response
from thetahat.inference import divergences, goodness
from thetahat.inference.estimation import estimate
from thetahat.optimize.estimates import Status
from thetahat.results.fit import Fit

REFITS, SIMULATED_ROWS = 1000, 500
LARGE_SAMPLE = 200  # rows for each parameter or column, from which the χ² law holds


class Divergence(float):
    """The KL divergence between two fits: a float that also knows its `noise`."""

    fits: tuple[Fit, Fit]

    @cached_property
    def noise(self) -> float:
        """What sampling noise alone stays below in 95% of cases."""
        return kl_noise(*self.fits)

    def __reduce__(self) -> tuple[type[float], tuple[float]]:
        return float, (float(self),)

    def __str__(self) -> str:
        return repr(float(self))

    @public_call
    def __repr__(self) -> str:
        try:
            require_alike(*self.fits)
            if "noise" in vars(self) or all(map(is_large, self.fits)) or all(map(is_quick, self.fits)):
                return f"{self:.6g} (sampling noise alone stays below {self.noise:.3g} in 95% of cases)"
            return f"{self:.6g} (.noise simulates what sampling noise alone gives)"
        except DataError:
            return str(self)


@public_call
def kl_noise(p: Fit, q: Fit, level: float = 0.95) -> float:
    """Return what `kl(p, q)` stays below if both fits' rows come from one distribution.

    Args:
        p, q: Two fits of one family, without a formula.
        level: The share of cases in which it stays below.

    Returns:
        A divergence in nats: from the χ² law for large complete samples, and otherwise from simulation.

    Example:
        >>> import thetahat as th
        >>> june, july = (th.fit(th.normal(20, 2).sample(500, seed)) for seed in (1, 2))
        >>> round(th.kl_noise(july, june), 4)
        0.012
    """
    require_alike(p, q)
    if not (isinstance(level, float) and 0 < level < 1):
        raise DataError(f"level is {level!r}; it must be between 0 and 1.")
    truth, scale = q.intervals.fitted, 1 / p.n + 1 / q.n
    if is_large(p) and is_large(q):
        return scale / 2 * scipy.special.chdtri(truth.free, 1 - level) if truth.free else 0.0
    if level > 0.995:
        raise DataError(f"level is {level}; for these fits the noise is simulated, which reaches 0.995.")
    rng = generator(q.spec.seed)
    designs = [
        goodness.at_most(fit.problem, predictions.own_rows(fit.problem, fit.group_index)[1], truth, SIMULATED_ROWS, rng)
        for fit in (p, q)
    ]
    # Either fit may be the nearer to the truth. With few rows the noise differs much between them.
    values = np.concatenate([_simulated_kls(source, designs, rng) for source in (p, q)])
    if len(values) < REFITS / 5:
        raise DataError("Too few samples drawn from the fit have an estimate.")
    return np.quantile(values, level, method="higher") * scale / sum(1 / rows.n[0] for rows in designs)


def _simulated_kls(source: Fit, designs: list[Rows], rng: np.random.Generator) -> np.ndarray:
    """Return the KLs between pairs of fits to samples from `source`, with each design's size, censoring and gaps."""
    problem, truth, values = source.problem, source.intervals.fitted, list[float]()
    known = predictions.place(problem, source.group_index, None).known
    for count in goodness.batch_sizes(REFITS // 2, *designs):
        batches = [goodness.drawn_like(problem, rows, truth, source.group_index, count, rng) for rows in designs]
        pair = [(batch, estimate(batch)) for batch in batches]
        at = predictions.Conditions(
            np.flatnonzero(np.maximum(pair[0][1].status, pair[1][1].status) <= Status.BOUNDARY), known
        )
        if np.size(at.groups):
            first, second = (predictions.distribution(*each, at) for each in pair)
            values += [*divergences.divergence(first, second, roughly=True)]
    return np.array(values)


def require_alike(p: object, q: object) -> None:
    """Refuse two models whose noise cannot be told."""
    if not (isinstance(p, Fit) and isinstance(q, Fit)):
        raise DataError("kl_noise needs two fits, each of one sample. Of groups, take fits[key].")
    if p.family is not q.family or repr(p.fixed) != repr(q.fixed) or p.spec.formulas or q.spec.formulas:
        raise DataError("kl_noise needs two fits of one family, with the same fixed values and no formula.")
    if p.spec.prior is not None or q.spec.prior is not None:
        raise DataError("kl_noise is for maximum likelihood, not for fits with a prior.")
    if "sampling" in (p.spec.selection.weighting, q.spec.selection.weighting):
        raise DataError('kl_noise needs to know how rows are drawn, which weighting="sampling" does not tell.')
    paired(p, q)


def _is_plain(fit: Fit) -> bool:
    """Return whether its rows are complete and alike, and its maximum is a regular one."""
    family, columns = fit.family, fit.problem.sample.rows.columns
    if fit.status != "converged" or columns.keys() - {*fit.problem.sample.rows.response_names, "w"}:
        return False
    if any(np.isnan(column).any() for column in columns.values()):
        return False
    if family.response != Response.NUMBER or family.support.whole or family.support.circular:
        return True
    fitted = fit.distribution()
    assert isinstance(fitted, Distribution)
    return not family.irregular and fitted.support_ends() == (family.support.low, family.support.high)


def is_large(fit: Fit) -> bool:
    """Return whether the χ² law holds for its noise."""
    width = len(fit.problem.sample.responses)
    return fit.n >= LARGE_SAMPLE * (width if width > 1 else fit.estimates.free) and _is_plain(fit)


def is_quick(fit: Fit) -> bool:
    """Return whether a thousand refits take a moment."""
    return fit.family.single_peak and fit.n * len(fit.problem.sample.responses) <= 5000 and _is_plain(fit)
