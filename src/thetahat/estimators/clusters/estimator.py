"""The estimators of mixtures of normals and t's. They import their arithmetic when it is first used."""

from thetahat.estimators.base import Estimator, is_plain
from thetahat.estimators.newton import Newton
from thetahat.estimators.vectors import require_fixed_shapes
from thetahat.families.traits import Gaussian
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.optimize.estimates import Estimates

# Of one number, EM's search is quicker than the general one from many rows in a group, or with many components.
MANY_ROWS, SOME_ROWS, MANY_COMPONENTS = 2000, 200, 5


class VectorMixtureEM(Estimator):
    """A mixture of multivariate normals or t's: a search by EM, and Newton's method from its best maximum."""

    name = "mixture EM"

    def supports(self, spec: Specification) -> bool:
        return spec.has_clusters

    def fit(self, problem: Problem) -> Estimates:
        from thetahat.estimators.clusters.fitting import fit_clusters

        spec, sample = problem.spec, problem.sample
        require_fixed_shapes(problem)
        if spec.structure is not None:
            spec.structure.check(len(sample.labels))
        sample.check_for(spec.family, gaps=spec.selection.missing == "use")
        return fit_clusters(problem)


class NormalMixture(Newton):
    """A mixture of normals of one number. With many complete rows, EM is tried before the general search."""

    name = "normal mixture"

    def supports(self, spec: Specification) -> bool:
        components = spec.family.components
        if components is None or not (super().supports(spec) and is_plain(spec)):
            return False
        return len(components) > 1 and all(family.gaussian is Gaussian.VALUES for family in components.families)

    def fit(self, problem: Problem) -> Estimates:
        has_many_components = len(problem.spec.family.shares) >= MANY_COMPONENTS
        is_large = problem.sample.rows.sizes >= (SOME_ROWS if has_many_components else MANY_ROWS)
        if not is_large.any():
            return super().fit(problem)

        from thetahat.estimators.clusters.normals import fit_normals

        return fit_normals(problem, is_large.nonzero()[0])
