"""The No-U-Turn sampler from nutpie, for posteriors that importance sampling cannot cover."""

import itertools
import warnings
from types import ModuleType
from typing import Any

import numpy as np

from thetahat.errors import DataError

CHAINS, WARM_UP, DRAWS = 4, 250, 750
MOST_GRADIENTS = 300_000
LARGEST_R_HAT, MOST_DIVERGENT, ENOUGH = 1.01, 0.002, 400


def library(name: str, purpose: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return __import__(name)
    except ImportError:
        raise DataError(
            f"{purpose} needs {name}. Install thetahat's nuts extra: pip install '.[nuts]' in its source."
        ) from None


def as_inference_data(draws: dict[str, np.ndarray]) -> object:
    """Return the draws as one chain, in ArviZ's container: an `InferenceData`, or from its version 1 a `DataTree`."""
    arviz = library("arviz", "to_arviz")
    chain = {name: values[None] for name, values in draws.items()}
    return (
        arviz.from_dict(posterior=chain)
        if arviz.__version__.startswith("0.")
        else arviz.from_dict({"posterior": chain})
    )


def _run(nutpie: ModuleType, compiled: object, seed: int, acceptance: float) -> Any:
    """Return nutpie's trace. Its own way of waiting would swallow Ctrl-C, and return the draws so far."""
    sampler = nutpie.sample(
        compiled,
        draws=DRAWS,
        tune=WARM_UP,
        chains=CHAINS,
        cores=1,
        seed=seed,
        progress_bar=False,
        save_warmup=False,
        target_accept=acceptance,
        blocking=False,
    )
    try:
        return sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise


def sample(target: Any, centre: np.ndarray, cov: np.ndarray, group: int, seed: int) -> tuple[np.ndarray, float, str]:
    """The free coordinates of the draws, their effective number, and what is wrong with them, if anything."""
    purpose = "Importance sampling could not be verified for this posterior, so it"
    nutpie, arviz = library("nutpie", purpose), library("arviz", purpose)
    k, root, gradient = len(cov), np.linalg.cholesky(cov), target.gradient(group, centre)

    calls = itertools.count()

    def density(white: np.ndarray) -> tuple[float, np.ndarray]:
        if next(calls) > MOST_GRADIENTS:  # which ends every trajectory at once
            return -np.inf, np.zeros(k)
        point = np.append(centre[:k] + root @ white, centre[k:])[None]
        with np.errstate(all="ignore"):
            height, slope = gradient(point)
        return (height, slope @ root) if np.isfinite(height + slope.sum()) else (-np.inf, np.zeros(k))

    def first(seed: int) -> np.ndarray:
        return 0.3 * np.random.default_rng(seed).normal(size=k)

    compiled = nutpie.compiled_pyfunc.from_pyfunc(
        k,
        lambda: density,
        lambda *_: lambda white: {"white": white.copy()},
        [np.dtype(float)],
        [(k,)],
        ["white"],
        make_initial_point_fn=first,
    )
    for acceptance in (0.85, 0.98):
        with warnings.catch_warnings(action="ignore"):
            try:
                trace = _run(nutpie, compiled, seed, acceptance)
            except RuntimeError as error:
                return np.empty((0, k)), 0.0, str(error).split("\n")[0]
            r_hat, ess = float(arviz.rhat(trace)["white"].max()), float(arviz.ess(trace)["white"].min())
        if next(calls) > MOST_GRADIENTS:
            return np.empty((0, k)), 0.0, f"NUTS had not finished after {MOST_GRADIENTS:,} steps"
        divergent = float(trace.sample_stats["diverging"].mean())
        is_good = r_hat < LARGEST_R_HAT and ess >= ENOUGH and divergent <= MOST_DIVERGENT
        if is_good or not r_hat < 1.05 or next(calls) > MOST_GRADIENTS / 3:
            break
    fault = (
        "" if is_good else f"R̂ is {r_hat:.3f}, the effective size {ess:.0f}, and {divergent:.1%} of the steps diverged"
    )
    return centre[:k] + np.asarray(trace.posterior["white"]).reshape(-1, k) @ root.T, ess, fault
