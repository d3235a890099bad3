"""Estimate probability models from data: right, or saying why not."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from thetahat.api.fit import fit
from thetahat.data.files import open_file
from thetahat.errors import DataError, FitWarning
from thetahat.families import catalog as _catalog
from thetahat.families.distribution import Distribution
from thetahat.families.family import Family
from thetahat.families.joint import NormalInverseGamma as normal_inverse_gamma
from thetahat.families.joint import NormalInverseWishart as normal_inverse_wishart
from thetahat.kernels import math
from thetahat.results.fit import Fit, Fits

__version__ = "0.2.0"
__all__ = ["DataError", "Distribution", "Family", "Fit", "FitWarning", "Fits", "fit", "math", "study"]
__all__ += ["Comparison", "compare", "cross_entropy", "entropy", "kl", "kl_noise"]
__all__ += ["Posterior", "Posteriors", "normal_inverse_gamma", "normal_inverse_wishart", "posterior"]
__all__ += ["GridFit", "cured", "load", "mixture", "open_file", "zero_adjusted"]

if TYPE_CHECKING:  # which must not see `__getattr__`, or it would accept any name
    from thetahat.api.compare import compare
    from thetahat.api.information import cross_entropy, entropy, kl
    from thetahat.api.noise import kl_noise
    from thetahat.api.posterior import posterior
    from thetahat.api.study import study
    from thetahat.families.atoms import cured, zero_adjusted
    from thetahat.families.index import *  # noqa: F403
    from thetahat.families.mixing import mixture
    from thetahat.results.comparison import Comparison
    from thetahat.results.grid import GridFit
    from thetahat.results.loading import load
    from thetahat.results.posterior import Posterior, Posteriors
else:
    __all__ += _catalog.NAMES

    _MODULES = {
        "compare": "api.compare",
        "cross_entropy": "api.information",
        "cured": "families.atoms",
        "entropy": "api.information",
        "kl": "api.information",
        "kl_noise": "api.noise",
        "mixture": "families.mixing",
        "posterior": "api.posterior",
        "study": "api.study",
        "zero_adjusted": "families.atoms",
        "Comparison": "results.comparison",
        "GridFit": "results.grid",
        "load": "results.loading",
        "Posterior": "results.posterior",
        "Posteriors": "results.posterior",
    }

    def __getattr__(name: str) -> object:
        """Import a built-in family, or what a plain fit does not need, on first use. That keeps the start quick."""
        if name in _MODULES:
            globals()[name] = getattr(_import_module(f"thetahat.{_MODULES[name]}"), name)
            return globals()[name]
        try:
            return _catalog.named(name)
        except DataError as error:
            raise AttributeError(f"thetahat has no attribute {name!r}. {error}") from None


def __dir__() -> list[str]:
    return __all__
