"""What `predict` uses for a mixture of rows: the estimates, with the uncertainty of each component's place and size.

It is no exact posterior. It takes each row's memberships as known, and gives each component the Student t that a
single normal's sample would.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.estimators.bayes.posterior import ByParameter, ParameterPosterior, PosteriorMoments
from thetahat.families.mixtures.clusters.family import VectorMixture
from thetahat.families.mixtures.components import Components
from thetahat.families.registry import named
from thetahat.families.structures.kinds import FULL
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Floats, Ints

if TYPE_CHECKING:
    from thetahat.estimators.predictions import Conditions
    from thetahat.families.multivariate import AnyDistribution
    from thetahat.models.problem import Problem


class _Part(NamedTuple):
    """One component, in each group. Its cov is `scale` over χ²/dof, and its mean is normal(centre, cov/kappa)."""

    weight: Floats
    centre: Floats
    scale: Floats
    kappa: Floats
    dof: Floats
    tail_df: Floats  # of its rows, which is infinite for a normal


@dataclass(eq=False)
class ClustersPosterior(ParameterPosterior):
    """The stand-in for the posterior of a mixture of multivariate normals or t's."""

    estimates: Estimates
    parts: list[_Part]

    method = "known memberships"

    def moments(self) -> PosteriorMoments:
        return PosteriorMoments(self.estimates.params, dict(self.estimates.se))

    def draws(self, count: int, groups: Ints, rng: np.random.Generator) -> ByParameter:
        family, size = self.problem.spec.family, (count, len(groups))
        assert family.components is not None
        names = family.components.families[0].params
        rows = np.array([np.nan_to_num(part.weight * self.problem.sample.rows.n)[groups] for part in self.parts])
        shares = rng.gamma(rows[:, None], size=(len(rows), *size))
        drawn = dict(zip(family.shares, shares / shares.sum(axis=0), strict=True))
        for j, part in enumerate(self.parts):
            dof, scale = np.nan_to_num(part.dof[groups], nan=1, posinf=1e15), part.scale[groups]
            stretch = dof / rng.chisquare(dof, size)
            root = np.linalg.cholesky(np.where(np.isnan(scale), np.eye(scale.shape[-1]), scale))
            error = (root @ rng.standard_normal((*size, scale.shape[-1], 1)))[..., 0]
            mean = part.centre[groups] + error * np.sqrt(stretch / part.kappa[groups])[..., None]
            values = np.broadcast_to(part.tail_df[groups], size), mean, scale * stretch[..., None, None]
            for name, value in zip(names, values[-len(names) :], strict=True):
                drawn.setdefault(family.components.title(name, j), value)  # a shared one is the first component's
        return drawn

    def marginal(self, at: Conditions) -> AnyDistribution:
        family = self.problem.spec.family
        assert isinstance(family, VectorMixture)
        students = Components((named("multivariate_t"),) * len(self.parts))
        params: dict[str, Floats] = {}
        for j, part in enumerate(self.parts):
            scatter = part.scale * (1 + 1 / part.kappa)[:, None, None]
            df = 1 / (1 / part.dof + 1 / part.tail_df)
            own = {"weight": part.weight, "df": df, "loc": part.centre, "scatter": scatter}
            params |= {students.title(name, j): value[at.groups] for name, value in own.items()}
        return family.maker(students).make(params, self.problem.sample.labels)


def clusters_posterior(problem: Problem, estimates: Estimates) -> ClustersPosterior:
    """Return the stand-in for a posterior, which needs only the estimates and the number of rows."""
    components = problem.spec.family.components
    assert components is not None
    parts = [_part(problem, estimates, components, j) for j in range(len(components))]
    faults = np.where(estimates.status <= Status.BOUNDARY, "", "There is no estimate.").astype(object)
    return ClustersPosterior(problem, faults, estimates, parts)


def _part(problem: Problem, estimates: Estimates, components: Components, j: int) -> _Part:
    spec, n, width = problem.spec, problem.sample.rows.n, len(problem.sample.labels)
    *_, centre, matrix = components.families[0].params
    own, weight = components.params_of(j, estimates.params), estimates.params[components.weights[j]]
    is_centre_fixed, is_matrix_fixed = (components.title(name, j) in spec.fixed for name in (centre, matrix))
    tail_df, endless = own.get("df", np.full(len(n), np.inf)), np.full(len(n), np.inf)
    kappa = endless if is_centre_fixed else n if centre in components.shared else n * weight
    if is_matrix_fixed:
        return _Part(weight, own[centre], own[matrix], kappa, endless, tail_df)

    structure, is_pooled = spec.structure or FULL, matrix in components.shared
    rows = n if is_pooled else n * weight
    means = 0 if is_centre_fixed else len(components) if is_pooled and centre not in components.shared else 1
    if structure == FULL:
        dof = np.maximum(rows - means - width + 1, 1)
        widening = rows / dof
    else:
        # Each column's variance has its own error, so those average out in a row's distance. As in AIC, a loading
        # counts twice: it shrinks the fitted rows' distances, and stretches a new row's.
        of_a_column = np.maximum(rows - means - 2 * structure.factors, 3)
        dof = of_a_column * width
        widening = rows / of_a_column if structure.is_maximum_likelihood else np.ones(len(n))
        if not structure.shares_noise:
            widening = widening * (1 - 2 / dof) / (1 - 2 / of_a_column)
    return _Part(weight, own[centre], own[matrix] * np.maximum(widening, 1)[:, None, None], kappa, dof, tail_df)
