"""Estimate probability models from data: right, or saying why not."""

from typing import Any

from thetahat.comparing import compare
from thetahat.comparison import Comparison
from thetahat.data.files import open_file
from thetahat.errors import DataError, FitWarning
from thetahat.families import catalog as _catalog
from thetahat.families.distribution import Distribution
from thetahat.families.family import Family
from thetahat.families.joint import NormalInverseGamma as normal_inverse_gamma
from thetahat.families.joint import NormalInverseWishart as normal_inverse_wishart
from thetahat.fitting import fit
from thetahat.information import cross_entropy, entropy, kl, kl_noise
from thetahat.kernels import math
from thetahat.posteriors import Posterior, Posteriors, posterior
from thetahat.results import Fit, Fits
from thetahat.saving import load
from thetahat.studying import study

__version__ = "0.2.0"
__all__ = ["DataError", "Distribution", "Family", "Fit", "FitWarning", "Fits", "fit", "math", "study"]
__all__ += ["Comparison", "compare", "cross_entropy", "entropy", "kl", "kl_noise"]
__all__ += ["Posterior", "Posteriors", "normal_inverse_gamma", "normal_inverse_wishart", "posterior"]
__all__ += ["load", "open_file"]
__all__ += _catalog.NAMES


def __getattr__(name: str) -> Any:
    """The families, such as `th.gamma`."""
    try:
        return _catalog.named(name)
    except DataError as error:
        raise AttributeError(f"thetahat has no attribute {name!r}. {error}") from None


def __dir__() -> list[str]:
    return __all__
