"""The size of the largest model whose results can be held."""

from thetahat.errors import DataError
from thetahat.families.traits import Response
from thetahat.models.problem import Problem

MOST_CELLS = 2**30  # parameters × parameters × groups: the size of `cov`, which is then 8 GB


def require_holdable(problem: Problem) -> None:
    """Refuse a model whose matrices no memory would hold, before they are made."""
    family, covariates = problem.spec.family, problem.covariates
    groups = len(problem.sample.rows.sizes)
    count = len(family.params) if family.response is Response.NUMBER else len(problem.sample.labels)
    if covariates and problem.spec.has_several_responses:  # `cov`, which is much larger, is made on demand
        count += len(covariates.designs["mean"].names)
    elif covariates:
        count += sum(len(design.names) - 1 for design in covariates.designs.values())
        count += len(covariates.predictors.coefficients) - len(covariates.predictors.curves)
    cells_of_a_group = count if family.response is Response.LABELS else count**2
    if groups * cells_of_a_group > MOST_CELLS:
        raise DataError(
            f"The model is too large: it has {count:,} parameters in each of {groups:,} groups, and parameters × "
            f"parameters × groups may be {MOST_CELLS:,}. Use fewer terms, or fit some groups at a time."
        )
