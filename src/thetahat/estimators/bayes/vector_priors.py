"""A prior on the parameters of a family of rows, where it is not conjugate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from thetahat.errors import DataError, unknown
from thetahat.estimators.bayes.defaults import SHAPES
from thetahat.families import catalog
from thetahat.families.joint import NormalInverseWishart
from thetahat.families.parametric import Parametric
from thetahat.families.text import distribution_from
from thetahat.families.vector import Elliptical
from thetahat.models.specification import Specification

FLAT, JEFFREYS = "flat", "Jeffreys'"
POSITIVE = '"flat", or a continuous distribution with positive values, such as "gamma(2, 10)"'
WANTED = {
    "positive": POSITIVE,
    "positive vector": POSITIVE,
    "vector": '"flat", or a multivariate_normal or multivariate_t with one entry for each column',
    "covariance": '"flat"; or give a normal_inverse_wishart as the whole prior',
}


@dataclass
class VectorPrior:
    """Each free parameter has a distribution, the joint prior, or the name of an improper one."""

    each: dict[str, Any]
    kinds: dict[str, str]

    @property
    def improper(self) -> list[str]:
        return [name for name, density in self.each.items() if isinstance(density, str)]

    @property
    def joint(self) -> NormalInverseWishart | None:
        return next((each for each in self.each.values() if isinstance(each, NormalInverseWishart)), None)

    def log_density(self, params: dict[str, np.ndarray]) -> Any:
        """Parameters have a first axis of points. A matrix counts by its lower triangle."""
        total: Any = 0.0
        for name, density in self.each.items():
            value = params[name]
            if density == JEFFREYS:
                total += -(value.shape[-1] + 1) / 2 * np.linalg.slogdet(value)[1]
            elif density != FLAT and density is not self.joint:
                total += density.logpdf(value).reshape(len(value), -1).sum(axis=1)
        return total + (self._joint(self.joint, params) if self.joint else 0)

    def _joint(self, prior: NormalInverseWishart, params: dict[str, np.ndarray]) -> np.ndarray:
        """Given whichever of the two is fixed."""
        (centre, loc), (spread, cov) = [*params.items()][-2:]
        gap, p, log_size = loc - prior.mean, loc.shape[-1], np.linalg.slogdet(cov)[1]
        pull, precision, total = prior.kappa * gap[..., None] * gap[:, None], np.linalg.inv(cov), 0 * log_size
        if centre in self.each:
            total += (p * np.log(prior.kappa / (2 * np.pi)) - log_size - (precision * pull).sum(axis=(1, 2))) / 2
        if spread in self.each:
            df, scale = (prior.df, prior.scale) if centre in self.each else (prior.df + 1, prior.scale + pull[0])
            total += df / 2 * (np.linalg.slogdet(scale)[1] - p * np.log(2)) - scipy.special.multigammaln(df / 2, p)
            total -= ((df + p + 1) * log_size + (precision * scale).sum(axis=(1, 2))) / 2
        return total


def vector_prior(spec: Specification, width: int, with_defaults: bool) -> VectorPrior:
    """Parameters that are left out are flat, unless `with_defaults`."""
    family, given = spec.family, spec.prior
    kinds = {name: kind for name, kind in family.params.items() if name not in spec.fixed}
    given = distribution_from(given) if isinstance(given, str) and given != FLAT else given
    each = {name: _default(kind) if with_defaults and given != FLAT else FLAT for name, kind in kinds.items()}
    if isinstance(given, NormalInverseWishart) and "covariance" in family.params.values():
        if len(given.mean) != width or {*kinds.values()} == {"positive"}:
            raise DataError(f"The normal_inverse_wishart prior must have {width} dimensions, and something to act on.")
        each |= {name: given for name, kind in kinds.items() if kind != "positive"}
    elif isinstance(given, Mapping):
        for name, density in given.items():
            if name not in family.params:
                raise unknown(f"parameter of {family.name}", name, family.params)
            if name not in kinds:
                raise DataError(f"{name} cannot both be fixed and have a prior.")
            each[name] = _checked(name, kinds[name], density, width)
    elif not (given is None or given == FLAT):
        joint = ", or a normal_inverse_wishart" * ("covariance" in family.params.values())
        raise DataError(f"The prior of a {family.name} must be a dict from parameter to distribution{joint}.")
    return VectorPrior(each, kinds)


def _default(kind: str) -> Any:
    """Those of the families of one number that these generalise."""
    rules: dict[str, Any] = {"positive": catalog.named("student_t").priors["df"], "positive vector": SHAPES["log"]}
    return distribution_from(rules[kind]) if kind in rules else FLAT if kind == "vector" else JEFFREYS


def _checked(name: str, kind: str, density: Any, width: int) -> Any:
    if isinstance(density, str):
        if density.strip() == FLAT:
            return FLAT
        density = distribution_from(density)
    if kind == "vector" and isinstance(density, Elliptical) and density.mean().shape == (width,):
        return density
    base, shapes = getattr(density, "parent", density), [(), (width,)] if kind == "positive vector" else [()]
    if kind.startswith("positive") and isinstance(base, Parametric) and not base.discrete and density.shape in shapes:
        low, high = density.support_ends()
        if np.all(high > 0):
            return density if np.all(low >= 0) else base.given(np.maximum(low, 0), high)
    raise DataError(f"The prior of {name} must be {WANTED[kind]}.")
