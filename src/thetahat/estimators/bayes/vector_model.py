"""The posterior density of one group of a family of vectors, as an objective for the solver and the sampler.

The coordinates are departures from a first guess, and have no units:

- for a positive number or vector, the logarithm of its ratio to the guess;
- for a location, its distance from the guess, whitened by the guessed matrix;
- for a matrix, the lower triangle of the inverse of its whitened Cholesky factor, with minus the logarithms on the
  diagonal. Under an inverse Wishart these are independent, and have light tails.
"""

from collections.abc import Mapping
from functools import cache
from itertools import product
from typing import TypeAlias

import numpy as np

from thetahat.estimators.bayes.vector_likelihoods import CELLS, log_likelihood_of
from thetahat.estimators.bayes.vector_priors import Improper, VectorPrior
from thetahat.families.distribution import Distribution
from thetahat.families.domains import DomainKind
from thetahat.families.elliptical import Elliptical
from thetahat.families.joint import NormalInverseWishart
from thetahat.models.objective import Objective, Packed, packed
from thetahat.models.problem import Problem
from thetahat.typing import Bools, Floats, Ints, Numbers

STEP = 5e-3  # of the differences that stand in for derivatives
FARTHEST = 3e3  # spreads from the data; a matrix stretched further has too few digits left for differences
LOG_REACH, LOCATION_REACH = 40.0, 1e12
LARGEST_LOG = 700  # whose exponential is still a float

Params: TypeAlias = dict[str, Floats]


class VectorModel(Objective):
    """The log posterior density of one group, whose derivatives are taken by differences.

    Args:
        problem: The model and the data.
        group: Which of its groups. This objective has that one alone, as its group 0.
        prior: The prior.
        guess: The value of each parameter at which its coordinates are 0.
        fixed: The parameters that are held, and their values.
        of_coordinates: Whether the density is that of the coordinates, as a sampler needs, or of the parameters.
    """

    advice = "Try th.posterior, or a prior on it."

    def __init__(
        self,
        problem: Problem,
        group: int,
        prior: VectorPrior,
        guess: Params,
        fixed: Mapping[str, Numbers],
        of_coordinates: bool,
    ) -> None:
        self.prior = prior
        self.of_coordinates = of_coordinates
        self.guess = guess | {name: np.asarray(value) for name, value in fixed.items()}
        self.n = problem.sample.rows.n[[group]]
        self.width = len(problem.sample.labels)
        self.free_domains = {name: domain for name, domain in prior.domains.items() if name not in fixed}

        name_of_kind = {domain.kind: name for name, domain in problem.spec.family.params.items()}
        self._location = name_of_kind.get(DomainKind.VECTOR)
        matrix = name_of_kind.get(DomainKind.COVARIANCE)
        self.origin = self.guess[self._location] if self._location else np.zeros(self.width)
        self.root = np.linalg.cholesky(self.guess[matrix]) if matrix else np.eye(self.width)
        self._matrix_follows_location = {self._location, matrix} <= self.free_domains.keys() and prior.joint is None
        self._lower = np.tril_indices(self.width)
        self._loglik = log_likelihood_of(problem, group, self.origin)

        counts = {name: domain.free_entries(self.width) for name, domain in self.free_domains.items()}
        self.names = [name if count == 1 else f"{name}[{i}]" for name, count in counts.items() for i in range(count)]
        self.size = len(self.names)
        reaches = [LOCATION_REACH if name == self._location else LOG_REACH for name in counts]
        self.reach = np.repeat(reaches, [*counts.values()])
        self._cuts = np.cumsum([*counts.values()])[:-1]

    # From coordinates to parameters. These have a first axis of points.

    def params(self, points: Floats) -> Params:
        """Return all the family's parameters, fixed ones too."""
        return self._with_origin(self._centred(points)[0])

    def values(self, points: Floats) -> Floats:
        """Return every entry of every parameter, side by side."""
        return np.column_stack([value.reshape(len(value), -1) for value in self.params(points).values()])

    def report(self, points: Floats) -> tuple[Floats, Floats]:
        step = STEP / 100
        rises = [
            self._free_entries(self._centred(points + move)[0]) - self._free_entries(self._centred(points - move)[0])
            for move in step * np.eye(self.size)
        ]
        return self._free_entries(self.params(points)), np.stack(rises, axis=-1) / (2 * step)

    def _free_entries(self, params: Params) -> Floats:
        """Return the free parameters side by side, a matrix by its lower triangle."""
        free = [params[name] for name in self.free_domains]
        return np.column_stack([value[:, *self._lower] if value.ndim == 3 else value for value in free])

    def _centred(self, points: Floats) -> tuple[Params, Floats]:
        """Return the parameters, with the location measured from `origin`, and the log determinant of the Jacobian."""
        p, count = self.width, len(points)
        params = {name: np.broadcast_to(value, (count, *np.shape(value))) for name, value in self.guess.items()}
        if self._location:
            params[self._location] = np.zeros((count, p))
        log_jacobian = np.zeros(count)
        log_root_determinant = np.log(self.root.diagonal()).sum()
        followed = np.zeros((1, p))  # the location's coordinates, if the matrix follows it
        for (name, domain), block in zip(self.free_domains.items(), np.split(points, self._cuts, axis=1), strict=True):
            if domain.kind is DomainKind.VECTOR:
                params[name] = block @ self.root.T
                log_jacobian += log_root_determinant
                if self._matrix_follows_location:
                    followed = block
            elif domain.kind is DomainKind.COVARIANCE:
                inverse, diagonal = np.zeros((count, p, p)), np.arange(p)
                inverse[:, *self._lower] = block
                logs = inverse[:, diagonal, diagonal].clip(-LARGEST_LOG, LARGEST_LOG)
                inverse[:, diagonal, diagonal] = np.exp(-logs)
                widening, widening_determinant = _widening(followed)
                factor = self.root @ widening @ np.linalg.inv(inverse.mT).mT  # an upper triangle needs no pivots
                params[name] = factor @ factor.mT
                log_frame = log_root_determinant + np.log(widening_determinant)
                log_jacobian = log_jacobian + logs @ (2.0 * p - diagonal) + (p + 1) * log_frame + p * np.log(2)
            else:
                params[name] = params[name] * np.exp(block).reshape(params[name].shape)
                log_jacobian += np.log(params[name]).reshape(block.shape).sum(axis=1)
        return params, log_jacobian

    def _with_origin(self, centred: Params) -> Params:
        return {name: value + self.origin if name == self._location else value for name, value in centred.items()}

    # The density.

    def loglik(self, points: Floats) -> Floats:
        return self._loglik(**self._centred(points)[0])

    def log_densities(self, points: Floats) -> Floats:
        """Return the log posterior density at each point, up to a constant, or −∞ where it cannot be worked out."""
        total = np.full(len(points), -np.inf)
        stride = CELLS // self.width**2
        for first in range(0, len(points), stride):
            params, log_jacobian = self._centred(points[first : first + stride])
            is_usable = np.all([_is_usable(value, self.root) for value in params.values()], axis=0)
            if not is_usable.any():
                continue
            params = {name: value[is_usable] for name, value in params.items()}
            log_density = self._loglik(**params) + self.prior.log_density(self._with_origin(params))
            if self.of_coordinates:
                log_density += log_jacobian[is_usable]
            total[first + np.flatnonzero(is_usable)] = log_density
        return np.where(np.isfinite(total), total, -np.inf)

    def sums(self, points: Floats, groups: Ints) -> Packed:
        """Take central differences over one step and over two, whose leading errors cancel."""
        k = self.size
        around = (points[:, None] + STEP * _stencil(k)).reshape(-1, k)
        log_densities = self.log_densities(around).reshape(len(points), -1)
        value = log_densities[:, 0]
        up, down, far_up, far_down = np.split(log_densities[:, 1:] - value[:, None], 4, axis=1)
        slopes = (8 * (up - down) - (far_up - far_down)) / (12 * STEP)
        bends = (16 * (up + down) - (far_up + far_down)) / (12 * STEP**2)
        a, b = np.tril_indices(k, -1)
        hessian = bends[:, :k, None] * np.eye(k)
        hessian[:, a, b] = (bends[:, k:] - bends[:, a] - bends[:, b]) / 2  # from the bend along axis a plus axis b
        return packed(value, slopes[:, :k], hessian)

    # Where to start.

    def starts(self, groups: Ints) -> Floats:
        """Return the guess, and each way of moving some parameters to where their priors may make another peak."""
        options = [
            [np.zeros(domain.free_entries(self.width)), *self._near_the_prior(name)]
            for name, domain in self.free_domains.items()
        ]
        return np.array([np.concatenate(choice) for choice in product(*options)])[:, None]

    def _near_the_prior(self, name: str) -> list[Floats]:
        """Return one parameter's coordinates at its prior's centre: none if that is improper, and two for a matrix."""
        prior = self.prior.densities[name]
        if isinstance(prior, Improper):
            return []
        if isinstance(prior, Distribution):
            return [np.ravel(np.log(prior.quantile(0.5) / self.guess[name]))]
        offset = self._whitened(prior.loc if isinstance(prior, Elliptical) else np.asarray(prior.mean, float))
        if name == self._location:
            return [offset]
        assert isinstance(prior, NormalInverseWishart)
        whitening = np.linalg.inv(self.root)
        typical = whitening @ np.asarray(prior.scale, float) @ whitening.T / prior.df
        holding_the_data = np.eye(self.width) * (1 + offset @ offset / FARTHEST**2) + np.outer(offset, offset)
        inverses = np.linalg.inv(np.linalg.cholesky([typical, typical + holding_the_data]))
        diagonal = np.arange(self.width)
        inverses[:, diagonal, diagonal] = -np.log(inverses[:, diagonal, diagonal])
        return [*inverses[:, *self._lower]]

    def _whitened(self, location: Floats) -> Floats:
        return np.linalg.inv(self.root) @ (location - self.origin)

    def has_distant_peak(self) -> bool:
        """Return whether the location's prior may make a peak with mass, too far from the data to be examined."""
        prior = self.prior.densities.get(self._location or "")
        if not (self._matrix_follows_location and isinstance(prior, Elliptical)):
            return False
        offset = self._whitened(prior.loc)
        distance = np.linalg.norm(offset)
        at_data, at_prior = np.asarray(prior.logpdf(np.array([self.origin, self.origin + self.root @ offset])))
        likelihood_loss = (self.n[0] - self.width) * np.log(distance)  # with the matrix stretched to hold the data
        return bool(distance > FARTHEST and at_prior - at_data > likelihood_loss)


def _widening(offset: Floats) -> tuple[Floats, Floats]:
    """Return the square root of I + offset·offsetᵀ for each of the offsets (points, p), and its determinant.

    A matrix that is measured in it holds the data wherever the location goes. That straightens the thin, curved ridge
    on which the two would otherwise lie.
    """
    determinant = np.sqrt(1 + np.vecdot(offset, offset))
    outer = offset[..., None] * offset[:, None]
    return np.eye(offset.shape[1]) + outer / (1 + determinant)[:, None, None], determinant


@cache
def _stencil(k: int) -> Floats:
    """Return the centre, then 1, −1, 2 and −2 steps along each of k axes and along each sum of two axes."""
    axes = np.eye(k)
    a, b = np.tril_indices(k, -1)
    forward = np.vstack([axes, axes[a] + axes[b]])
    return np.vstack([np.zeros(k), forward, -forward, 2 * forward, -2 * forward])


def _is_usable(values: Floats, root: Floats) -> Bools:
    """Return the points at which a parameter is finite and, if it is a matrix, not singular to rounding."""
    is_finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if values.ndim < 3:
        return np.asarray(is_finite)
    whitening = np.linalg.inv(root)
    finite = np.where(np.reshape(is_finite, (-1, 1, 1)), values, 0)
    eigenvalues = np.linalg.eigvalsh(whitening @ finite @ whitening.T)
    return eigenvalues[:, 0] > 1e-12 * eigenvalues[:, -1]
