"""Newton's method on the log noise variances of a factor model, with the loadings maximized out.

Given the noise Ψ, the best loadings come from the leading eigenvectors of Ψ^-½·S·Ψ^-½, and the likelihood and its exact
derivatives from the others (Jennrich and Robinson, 1969; Clarke, 1970). Many runs move together, as a batch.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.families.structures.base import diagonal_matrix
from thetahat.typing import Bools, Floats

MOST_STEPS = 200
MOST_HALVINGS = 20
LONGEST_STEP = 2.0  # in a log variance
SETTLED = 1e-7  # a step in a log variance; Newton's method leaves an error of about its square
FLATTEST = 1e-8  # curvature, relative to a column's own
VANISHING = 1e-5  # noise, as a share of what the other columns leave unexplained
LEAST_LOG_NOISE = np.log(1e-12)  # where a run stops if the likelihood has no bound
ROUNDING = 4e-15


class Spectrum(NamedTuple):
    """The eigenvalues, falling, and the eigenvectors of Ψ^-½·S·Ψ^-½, for each run."""

    rank: int
    log_noise: Floats  # (runs, p)
    values: Floats  # (runs, p)
    axes: Floats  # (runs, p, p)

    @classmethod
    def at(cls, cov: Floats, rank: int, log_noise: Floats) -> Spectrum:
        """Return the spectra of the covariances (runs, p, p) at these log noise variances."""
        scale = np.exp(-log_noise / 2)
        values, axes = np.linalg.eigh(cov * scale[:, None] * scale[..., None])
        return cls(rank, log_noise, values[:, ::-1].copy(), axes[..., ::-1].copy())

    def take(self, runs: Bools) -> Spectrum:
        """Return the spectra of the marked runs."""
        return Spectrum(self.rank, self.log_noise[runs], self.values[runs], self.axes[runs])

    def fitted(self) -> Floats:
        """Return the model's own eigenvalues: the sample's along a factor, and otherwise 1."""
        return np.where(np.arange(self.values.shape[1]) < self.rank, np.maximum(self.values, 1), 1)

    def loss(self) -> Floats:
        """Return log|Σ| + tr(Σ⁻¹S), which is −2/n times the log-likelihood but for a constant."""
        fitted = self.fitted()
        return (self.log_noise + np.log(fitted) + self.values / fitted).sum(axis=1)

    def loadings(self) -> Floats:
        """Return the best loadings, as (runs, p, rank)."""
        loadings = self.axes * np.sqrt(self.fitted() - 1)[:, None]
        return np.exp(self.log_noise / 2)[..., None] * loadings[..., : self.rank]

    def noise_shares(self) -> Floats:
        """Return each column's noise as a share of its variance given the other columns."""
        return (self.axes**2 / self.fitted()[:, None]).sum(axis=2)

    def gradient(self) -> Floats:
        """Return the loss's derivatives by the log noise variances, as (runs, p)."""
        return (self.axes**2 * (1 - self.values / self.fitted())[:, None]).sum(axis=2)

    def hessian(self) -> Floats:
        """Return the loss's second derivatives, as (runs, p, p)."""
        is_factor = self.fitted() > 1
        others = self.axes * ~is_factor[:, None]
        hessian = (others * self.values[:, None]) @ others.mT * (others @ others.mT)
        for factor in range(self.rank):
            value, axis = self.values[:, factor, None], self.axes[..., factor] * is_factor[:, factor, None]
            coupling = (1 - self.values) * (value + self.values) / np.maximum(value - self.values, FLATTEST)
            hessian += (others * coupling[:, None]) @ others.mT * axis[:, None] * axis[..., None]
        return hessian


class Runs(NamedTuple):
    """Where each run ended."""

    log_noise: Floats  # (runs, p)
    loss: Floats  # (runs,)
    is_vanishing: Bools  # (runs, p): the noise was on its way to 0
    is_settled: Bools  # (runs,)


def minimize(cov: Floats, rank: int, starts: Floats) -> Runs:
    """Return the local minimum of the loss that each start (runs, p) leads to, for covariances (runs, p, p)."""
    count, width = starts.shape
    runs = Runs(starts.copy(), np.empty(count), np.zeros((count, width), bool), np.zeros(count, bool))
    active = np.arange(count)
    spectrum = Spectrum.at(cov, rank, np.maximum(starts, LEAST_LOG_NOISE))
    for _ in range(MOST_STEPS):
        gradient, shares = spectrum.gradient(), spectrum.noise_shares()
        is_vanishing = ((shares < VANISHING) | (spectrum.log_noise <= LEAST_LOG_NOISE)) & (gradient > 0)
        step = _newton_step(spectrum.hessian(), gradient, shares, is_vanishing)
        rounding = ROUNDING * (spectrum.values[:, 0] + width) * np.sqrt(width)
        is_settled = (abs(step).max(axis=1) < SETTLED) | (-(step * gradient).sum(axis=1) < rounding)

        runs.log_noise[active] = spectrum.log_noise + np.where(is_settled[:, None] & (abs(step) < 0.01), step, 0)
        runs.loss[active] = spectrum.loss()
        runs.is_vanishing[active] = is_vanishing
        runs.is_settled[active] = is_settled
        active, step = active[~is_settled], step[~is_settled]
        if not len(active):
            break
        spectrum = _descend(cov[active], spectrum.take(~is_settled), step, rounding[~is_settled])
    return runs


def _newton_step(hessian: Floats, gradient: Floats, shares: Floats, is_held: Bools) -> Floats:
    """Return a step downhill. Where the Hessian is not positive definite, its eigenvalues count by their size."""
    scale = np.where(is_held, 0, 1 / np.sqrt(shares**2 + abs(gradient)))
    hessian = hessian * scale[:, None] * scale[..., None] + diagonal_matrix(is_held.astype(float) + FLATTEST)
    slope = (scale * gradient)[..., None]
    try:
        np.linalg.cholesky(hessian)
        step = np.linalg.solve(hessian, slope)
    except np.linalg.LinAlgError:
        curvatures, axes = np.linalg.eigh(hessian)
        step = axes @ (axes.mT @ slope / np.maximum(abs(curvatures), FLATTEST)[..., None])
    step = -scale * step[..., 0]
    return step / np.maximum(abs(step).max(axis=1, keepdims=True) / LONGEST_STEP, 1)


def _descend(cov: Floats, spectrum: Spectrum, step: Floats, rounding: Floats) -> Spectrum:
    """Return the spectra after the steps, each halved until it does not raise the loss by more than `rounding`."""
    ceiling, origin = spectrum.loss() + rounding, spectrum.log_noise.copy()
    pending = np.arange(len(step))
    for halvings in range(MOST_HALVINGS):
        points = np.maximum(origin[pending] + step[pending] / 2**halvings, LEAST_LOG_NOISE)
        trial = Spectrum.at(cov[pending], spectrum.rank, points)
        is_lower = trial.loss() <= ceiling[pending]
        moved, pending = pending[is_lower], pending[~is_lower]
        _, spectrum.log_noise[moved], spectrum.values[moved], spectrum.axes[moved] = trial.take(is_lower)
        if not len(pending):
            break
    return spectrum
