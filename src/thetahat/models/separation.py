"""What to tell a user whose regression of counts or outcomes has no maximum."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thetahat.families.family import Family
    from thetahat.models.formulas.predictors import Covariates

SEPARATION = "Terms that separate the outcomes, or pick out a cell with no events, do this. Merge or drop them"
MANY_LEVELS = " For a factor g with many levels, write (1 | g), so that they borrow from each other."


def separation_advice(family: Family, covariates: Covariates) -> str:
    """Return the remedies that this model can take."""
    if covariates.grouped:  # where debias is REML, and cures nothing
        advice = f'{SEPARATION}, or give their coefficients a prior such as "normal(0, 2.5)".'
    else:
        advice = SEPARATION + (", or pass debias=True for Firth's estimate." if family.debias_by_firth else ".")
    return advice + MANY_LEVELS * any(design.sparse for design in covariates.designs.values())
