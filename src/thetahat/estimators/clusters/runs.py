"""Many runs of EM, each a mixture of k components in p dimensions, held as one batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from thetahat.families.structures.base import SINGULAR, standardized
from thetahat.typing import Bools, Floats, Ints

ARRAYS = ("weights", "means", "covs", "df", "roots")


@dataclass(eq=False)
class Runs:
    """A batch of mixtures. For a t, `means` and `covs` are the locations and the scatters.

    Attributes:
        weights: (runs, k).
        means: (runs, k, p).
        covs: (runs, k, p, p).
        df: (runs, k). It is infinite for a normal.
        roots: The lower Cholesky factors of `covs`, and the identity where there is none.
        is_alive: (runs,). False once a component is singular, after which the run's numbers mean nothing.
        extras: The covariance structure's own parameters, each as (runs, k, …).
    """

    weights: Floats
    means: Floats
    covs: Floats
    df: Floats
    roots: Floats
    is_alive: Bools
    extras: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(
        cls, weights: Floats, means: Floats, covs: Floats, df: Floats, extras: dict[str, Floats] | None = None
    ) -> Runs:
        """Return the runs that have these parameters."""
        roots, is_definite = cholesky(covs)
        is_alive = np.asarray((is_definite & (weights > 0)).all(axis=1))
        return cls(weights, means, covs, df, roots, is_alive, extras or {})

    @classmethod
    def joined(cls, batches: Sequence[Runs]) -> Runs:
        """Return several batches as one."""
        arrays = {name: np.concatenate([getattr(batch, name) for batch in batches]) for name in (*ARRAYS, "is_alive")}
        names = [name for name in batches[0].extras if all(name in batch.extras for batch in batches)]
        extras = {name: np.concatenate([batch.extras[name] for batch in batches]) for name in names}
        return cls(**arrays, extras=extras)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def size(self) -> int:
        """The number of components."""
        return self.weights.shape[1]

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.means.shape[2]

    def take(self, runs: Ints | Bools | list[int]) -> Runs:
        """Return these runs."""
        extras = {name: value[runs] for name, value in self.extras.items()}
        weights, means, covs, df, roots = (getattr(self, name)[runs] for name in ARRAYS)
        return Runs(weights, means, covs, df, roots, self.is_alive[runs], extras)

    def components(self, order: Ints | list[int]) -> Runs:
        """Return the runs with just these components, in this order. Their weights are scaled up to sum to 1."""
        extras = {name: value[:, order] for name, value in self.extras.items()}
        weights, means, covs, df, roots = (getattr(self, name)[:, order] for name in ARRAYS)
        return Runs(weights / weights.sum(axis=1, keepdims=True), means, covs, df, roots, self.is_alive, extras)

    def unless(self, is_replaced: Bools, others: Runs) -> Runs:
        """Return these runs, with the marked ones replaced by the same ones of `others`."""
        if not is_replaced.any():
            return self
        return Runs.joined([self, others]).take(np.arange(len(self)) + len(self) * is_replaced)

    def log_sizes(self) -> Floats:
        """Return log |cov|^½ of each component, as (runs, k)."""
        return np.log(self.roots.diagonal(axis1=2, axis2=3)).sum(axis=2)


def cholesky(covs: Floats) -> tuple[Floats, Bools]:
    """Return the lower factors of matrices (…, p, p), and which are definite. The others' factor is the identity."""
    identity = np.eye(covs.shape[-1])
    try:
        roots = np.sqrt(covs) if len(identity) == 1 else np.linalg.cholesky(covs)
    except np.linalg.LinAlgError:
        _, correlations = standardized(covs)
        is_usable = np.linalg.eigvalsh(correlations)[..., 0] > SINGULAR * len(identity)
        roots = np.linalg.cholesky(np.where(is_usable[..., None, None], covs, identity))
        roots[~is_usable] = np.nan
    unexplained = roots.diagonal(axis1=-2, axis2=-1) ** 2  # each column's variance, given the ones before it
    is_definite = (unexplained > SINGULAR * covs.diagonal(axis1=-2, axis2=-1)).all(axis=-1)
    if not is_definite.all():
        roots[~is_definite] = identity
    return np.asarray(roots, float), np.asarray(is_definite)
