"""A prior on the parameters of a family of vectors, where it is not conjugate."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

import numpy as np
import scipy

from thetahat.errors import DataError, unknown
from thetahat.estimators.bayes.defaults import SHAPES
from thetahat.estimators.bayes.posterior import ShownPriors
from thetahat.families import catalog
from thetahat.families.distribution import Conditional, Distribution
from thetahat.families.domains import Domain, DomainKind
from thetahat.families.elliptical import Elliptical
from thetahat.families.joint import NormalInverseWishart
from thetahat.families.parametric import Parametric
from thetahat.families.text import distribution_from
from thetahat.models.specification import Specification
from thetahat.typing import Floats, Numbers

POSITIVE_KINDS = (DomainKind.SCALAR, DomainKind.POSITIVE_VECTOR)  # the only scalar of a vector family is the t's df
POSITIVE_PRIORS = '"flat", or a continuous distribution with positive values, such as "gamma(2, 10)"'
ALLOWED_PRIORS = {
    DomainKind.SCALAR: POSITIVE_PRIORS,
    DomainKind.POSITIVE_VECTOR: POSITIVE_PRIORS,
    DomainKind.VECTOR: '"flat", or a multivariate_normal or multivariate_t with one entry for each column',
    DomainKind.COVARIANCE: '"flat"; or give a normal_inverse_wishart as the whole prior',
}


class Improper(StrEnum):
    """The improper priors, by the names that a printout shows."""

    FLAT = "flat"
    JEFFREYS = "Jeffreys'"  # of a covariance: |cov|^(−(p + 1)/2)


Density: TypeAlias = Improper | Distribution | Elliptical | NormalInverseWishart


@dataclass
class VectorPrior:
    """The prior and the domain of each free parameter. The location and the matrix may share one joint prior."""

    densities: dict[str, Density]
    domains: dict[str, Domain]

    @property
    def improper(self) -> list[str]:
        """The names of the parameters whose priors are improper."""
        return [name for name, density in self.densities.items() if isinstance(density, Improper)]

    @property
    def joint(self) -> NormalInverseWishart | None:
        return next((each for each in self.densities.values() if isinstance(each, NormalInverseWishart)), None)

    @property
    def shown(self) -> ShownPriors:
        """The priors as a result reports them."""
        return {name: each.value if isinstance(each, Improper) else each for name, each in self.densities.items()}

    def log_density(self, params: Mapping[str, Floats]) -> Numbers:
        """Return the log density of parameters with a first axis of points. A matrix counts by its lower triangle."""
        total: Numbers = 0.0
        for name, density in self.densities.items():
            value = params[name]
            if density is Improper.JEFFREYS:
                total += -(value.shape[-1] + 1) / 2 * np.linalg.slogdet(value).logabsdet
            elif isinstance(density, Distribution | Elliptical):
                total += np.reshape(density.logpdf(value), (len(value), -1)).sum(axis=1)
        joint = self.joint
        return total if joint is None else total + self._joint_log_density(joint, params)

    def _joint_log_density(self, prior: NormalInverseWishart, params: Mapping[str, Floats]) -> Floats:
        """Return the normal-inverse-Wishart's log density, given whichever of the location and the matrix is fixed."""
        *_, (loc_name, loc), (cov_name, cov) = params.items()
        is_loc_free, is_cov_free = loc_name in self.densities, cov_name in self.densities
        p, offset = loc.shape[-1], loc - np.asarray(prior.mean, float)
        offset_square = prior.kappa * offset[..., None] * offset[:, None]
        precision, log_determinant = np.linalg.inv(cov), np.linalg.slogdet(cov).logabsdet
        total = np.zeros(len(cov))
        if is_loc_free:
            squared_distance = (precision * offset_square).sum(axis=(1, 2))
            total += (p * np.log(prior.kappa / (2 * np.pi)) - log_determinant - squared_distance) / 2
        if is_cov_free:
            # A fixed location acts on the inverse Wishart as one more row.
            df = prior.df if is_loc_free else prior.df + 1
            scale = np.asarray(prior.scale, float) + (0 if is_loc_free else offset_square[0])
            log_scale = np.linalg.slogdet(scale).logabsdet
            total += df / 2 * (log_scale - p * np.log(2)) - scipy.special.multigammaln(df / 2, p)
            total -= ((df + p + 1) * log_determinant + (precision * scale).sum(axis=(1, 2))) / 2
        return total


def vector_prior(spec: Specification, width: int, with_defaults: bool) -> VectorPrior:
    """Return the checked prior for data of `width` columns. Parameters left out are flat, unless `with_defaults`."""
    family = spec.family
    given = distribution_from(spec.prior) if isinstance(spec.prior, str) and spec.prior != "flat" else spec.prior
    domains = {name: domain for name, domain in family.params.items() if name not in spec.fixed}
    densities: dict[str, Density] = dict.fromkeys(domains, Improper.FLAT)
    if given == "flat":
        return VectorPrior(densities, domains)
    if with_defaults:
        densities = {name: _default(domain.kind) for name, domain in domains.items()}

    if isinstance(given, NormalInverseWishart) and family.is_elliptical:
        covered = [name for name, domain in domains.items() if domain.ndim]
        if np.asarray(given.mean).size != width or not covered:
            raise DataError(f"The normal_inverse_wishart prior must have {width} dimensions, and something to act on.")
        densities |= dict.fromkeys(covered, given)
    elif isinstance(given, Mapping):
        for name, density in given.items():
            if name not in family.params:
                raise unknown(f"parameter of {family.name}", name, family.params)
            if name not in domains:
                raise DataError(f"{name} cannot both be fixed and have a prior.")
            densities[name] = _checked(name, domains[name].kind, density, width)
    elif given is not None:
        joint = ", or a normal_inverse_wishart" if family.is_elliptical else ""
        raise DataError(f"The prior of a {family.name} must be a dict from parameter to distribution{joint}.")
    return VectorPrior(densities, domains)


def _default(kind: DomainKind) -> Density:
    """Return a parameter's default prior, which is that of its like in a family of one number."""
    if kind is DomainKind.VECTOR:
        return Improper.FLAT
    if kind is DomainKind.COVARIANCE:
        return Improper.JEFFREYS
    text = catalog.named("student_t").priors["df"] if kind is DomainKind.SCALAR else SHAPES["log"]
    default = distribution_from(str(text))
    assert isinstance(default, Distribution)
    return default


def _checked(name: str, kind: DomainKind, given: object, width: int) -> Density:
    """Return the user's prior of one parameter, cut to the positive numbers if the parameter is positive."""
    if isinstance(given, str) and given.strip() == "flat":
        return Improper.FLAT
    density = distribution_from(given) if isinstance(given, str) else given
    if kind is DomainKind.VECTOR and isinstance(density, Elliptical) and density.mean().shape == (width,):
        return density
    if kind in POSITIVE_KINDS and isinstance(density, Distribution):
        uncut = density.parent if isinstance(density, Conditional) else density
        allowed_shapes = [(), (width,)] if kind is DomainKind.POSITIVE_VECTOR else [()]
        if isinstance(uncut, Parametric) and not uncut.discrete and density.shape in allowed_shapes:
            low, high = density.support_ends()
            if np.all(high > 0):
                return density if np.all(low >= 0) else uncut.given(np.maximum(low, 0), high)
    raise DataError(f"The prior of {name} must be {ALLOWED_PRIORS[kind]}.")
