"""Decides, from what a family declares, whether a model has an exact sampling theory. Intervals and tests ask here."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING

from thetahat.estimators.registry import choose_estimator
from thetahat.families.traits import Response

if TYPE_CHECKING:
    from thetahat.models.specification import Specification


class ExactTheory(Enum):
    """The models whose estimates have a known distribution at every sample size."""

    GAUSSIAN_LINEAR = auto()  # values, or their logarithms, are Gaussian with a linear mean and one sd: t, χ² and F
    MULTIVARIATE_NORMAL = auto()  # t for the means, χ² for the variances, and Hotelling's T²
    SUFFICIENT_TOTAL = auto()  # the values' total tells all about the only parameter: the family's `exact_bound`
    PROPORTIONS = auto()  # each label's count is binomial


def exact_theory(spec: Specification) -> ExactTheory | None:
    """Return the theory that holds for a specification, if any. None holds for censored or truncated rows."""
    family = spec.family
    if family.response is Response.LABELS:
        return ExactTheory.PROPORTIONS if is_saturated(spec) else None
    if spec.selection.is_incomplete:
        return None
    if family.gaussian is not None and family.response is Response.VECTOR:
        has_gaps = spec.selection.missing == "use"
        return None if has_gaps or spec.has_structured_matrix else ExactTheory.MULTIVARIATE_NORMAL
    if family.gaussian is not None:
        return ExactTheory.GAUSSIAN_LINEAR if choose_estimator(spec).has_gaussian_intervals(spec) else None
    if family.exact_bound is not None and not (spec.fixed or spec.formulas):
        return ExactTheory.SUFFICIENT_TOTAL
    return None


def is_saturated(spec: Specification) -> bool:
    """Return whether the model can match any frequencies of its outcomes."""
    if spec.family.cuts:  # one fixed value only says where the cuts are measured from
        return not spec.formulas and len(spec.fixed) <= 1
    return spec.family.is_saturated and not (spec.fixed or spec.formulas)
