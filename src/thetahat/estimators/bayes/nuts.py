"""The No-U-Turn sampler (Hoffman and Gelman, 2014) from nutpie, for where importance sampling fails."""

from __future__ import annotations

import importlib
import warnings
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes.nuts_densities import NAME, WhitenedDensity
from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.estimators.bayes.penalised import Penalised

CHAINS, WARM_UP, DRAWS = 4, 250, 750
MOST_GRADIENTS = 300_000
LARGEST_R_HAT, MOST_DIVERGENT, ENOUGH = 1.01, 0.002, 400  # the checks: the last is of effective draws
ACCEPTANCE_RATES = (0.85, 0.98)  # the second, which takes smaller steps, is tried if the first nearly passes
NEARLY_MIXED = 1.05  # R̂


class Outcome(NamedTuple):
    """The draws of all chains together."""

    points: Floats  # (draws, k), at the free coordinates
    ess: float
    fault: str  # what is wrong with them, or ""


def _library(name: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return importlib.import_module(name)
    except ImportError:
        raise DataError(
            f"{purpose} needs {name}. Install thetahat's nuts extra: pip install '.[nuts]' in its source."
        ) from None


def as_inference_data(draws: dict[str, Floats]) -> object:
    """Return the draws as one chain, in ArviZ's container: an `InferenceData`, or from its version 1 a `DataTree`."""
    arviz = _library("arviz", "to_arviz")
    chain = {name: values[None] for name, values in draws.items()}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(posterior=chain)
    return arviz.from_dict({"posterior": chain})


def _run(nutpie: ModuleType, density: WhitenedDensity, seed: int, acceptance_rate: float) -> Any:
    """Run the chains, and return nutpie's trace."""
    sampler = nutpie.sample(
        density.for_nutpie(nutpie),
        draws=DRAWS,
        tune=WARM_UP,
        chains=CHAINS,
        cores=min(density.cores, CHAINS),
        seed=seed,
        progress_bar=False,
        save_warmup=False,
        target_accept=acceptance_rate,
        blocking=False,  # nutpie's own way of waiting would swallow Ctrl-C, and return the draws so far
    )
    try:
        return sampler.wait()
    except KeyboardInterrupt:
        density.stop()
        sampler.cancel()
        raise
    except RuntimeError:  # of one chain. The others run on, and would crash a process that ended meanwhile
        density.stop()
        raise


def sample(target: Penalised, start: Floats, cov: Floats, group: int, seed: int) -> Outcome:
    """Sample one group's posterior from near the point `start`, and check the chains. `cov` is a rough covariance."""
    purpose = "Importance sampling could not be verified for this posterior, so it"
    nutpie, arviz = _library("nutpie", purpose), _library("arviz", purpose)
    density = WhitenedDensity(target, start, cov, group, MOST_GRADIENTS)
    unfinished = f"NUTS had not finished after {MOST_GRADIENTS:,} steps"
    no_points = np.empty((0, len(cov)))
    for acceptance_rate in ACCEPTANCE_RATES:
        with warnings.catch_warnings(action="ignore"):
            try:
                trace = _run(nutpie, density, seed, acceptance_rate)
            except RuntimeError as error:
                cause = unfinished if density.calls > MOST_GRADIENTS else str(error).split("\n")[0]
                return Outcome(no_points, 0.0, cause)
            r_hat = float(arviz.rhat(trace)[NAME].max())
            ess = float(arviz.ess(trace)[NAME].min())
        if density.calls > MOST_GRADIENTS:
            return Outcome(no_points, 0.0, unfinished)
        divergent = float(trace.sample_stats["diverging"].mean())
        passes = r_hat < LARGEST_R_HAT and ess >= ENOUGH and divergent <= MOST_DIVERGENT
        is_worth_retrying = r_hat < NEARLY_MIXED and density.calls < MOST_GRADIENTS / 3
        if passes or not is_worth_retrying:
            break
    whitened = np.asarray(trace.posterior[NAME]).reshape(-1, len(cov))
    diagnostics = f"R̂ is {r_hat:.3f}, the effective size {ess:.0f}, and {divergent:.1%} of the steps diverged"
    return Outcome(density.centre + whitened @ density.root.T, ess, "" if passes else diagnostics)
