"""The family of a mixture of multivariate normals, or of multivariate t's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from thetahat.errors import DataError
from thetahat.families.domains import REAL_LINE
from thetahat.families.elliptical import Elliptical
from thetahat.families.mixtures.clusters.distribution import Clusters
from thetahat.families.vector import VectorFamily

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.families.labelled import Labelled
    from thetahat.families.mixtures.components import Components
    from thetahat.typing import Label, Numbers


class VectorMixture(VectorFamily[Clusters]):
    """A family of rows whose density is Σ weight_j·f_j(x). Make one with `th.mixture`."""

    components: Components
    maker: Callable[[Components], Family]  # gives the one family of any components

    @classmethod
    def of(cls, components: Components, maker: Callable[[Components], Family]) -> VectorMixture:
        """Return the mixture of these components."""
        if len(set(components.families)) > 1 or not components.families[0].is_elliptical:
            raise DataError(
                f"{components.text} is not available: the components of a mixture of rows must all be "
                "multivariate_normal, or all multivariate_t."
            )
        mixture = cls(
            components.text,
            components.domains(),
            REAL_LINE,
            member=partial(_member, components, maker),
            has_covariance=True,
            allows_gaps=True,
            components=components,
            shares=components.weights,
        )
        mixture.maker = maker
        return mixture

    def __post_init__(self) -> None:
        """Skip the checks of a user's family."""
        self.is_builtin = True

    def __call__(self, *args: Labelled, **kwargs: Labelled) -> Clusters:  # type: ignore[override]
        """Make a distribution from all the parameters, whose weights must sum to 1.

        Example:
            >>> import thetahat as th
            >>> two = th.mixture("multivariate_normal", 2, shared=["cov"])
            >>> two(0.25, [0, 0], 0.75, [4, 8], cov=[[1, 0], [0, 1]]).mean().tolist()
            [3.0, 6.0]
        """
        distribution = super().__call__(*args, **kwargs)
        self.components.check_weights(distribution.params)
        return distribution

    def checked(self, name: str, value: object) -> Numbers:
        if self.shares == (name,) and np.all(np.equal(np.asarray(value, object), 1)):
            return 1.0  # the weight of a lone component
        return super().checked(name, value)

    def stands_for(self, name: str) -> list[str]:
        return self.components.stands_for(name, self.params)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple:
        return self.maker, (self.components,)


def _member(
    components: Components,
    maker: Callable[[Components], Family],
    params: dict[str, Numbers],
    columns: Sequence[Label] | None,
) -> Clusters:
    """Return the distribution. A component without weight has no estimates, so it borrows those of the first."""
    family, first = components.families[0], components.params_of(0, params)
    weights = np.stack(np.broadcast_arrays(*(params[name] for name in components.weights)), axis=-1)
    parts: list[Elliptical] = []
    for j in range(len(components)):
        own, is_spare = components.params_of(j, params), weights[..., j] == 0
        for name, domain in family.params.items() if is_spare.any() else ():
            own[name] = np.where(is_spare.reshape(is_spare.shape + (1,) * domain.ndim), first[name], own[name])
        part = family.make(own, columns)
        assert isinstance(part, Elliptical)
        parts.append(part)
    distribution = Clusters(components, maker, weights, parts)
    distribution.params = params
    return distribution
