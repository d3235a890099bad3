"""What a printout says of random effects."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.estimators.with_effects import branches
from thetahat.models.marginal.results import Method

if TYPE_CHECKING:
    from thetahat.report.protocols import FitResult

LAPLACE = (
    "The random effects are integrated out by Laplace's approximation. It can put a spread too low where each level "
    "has few rows that say little, such as outcomes of 0 or 1."
)


def effect_notes(fit: FitResult) -> list[str]:
    """Return the notes on the levels, on how the effects were integrated out, and on how the spreads were estimated."""
    covariates = fit.problem.covariates
    if covariates is None or not covariates.grouped:
        return []
    counts = {term.factor: f"{term.factor} {term.count:,}" for term in covariates.grouped}
    notes = [f"Levels: {', '.join(counts.values())}. effects() has each level's estimate."]

    shown = np.atleast_1d(np.arange(len(fit.estimates.status))[fit.group_index])
    learnt = [branch.fit(group) for branch in branches(fit.estimates) for group in shown[branch.groups[shown]]]
    if nodes := [each.nodes for each in learnt if each.method is Method.QUADRATURE]:
        most = "" if min(nodes) == max(nodes) else "up to "
        notes.append(f"The random effects are integrated out by adaptive quadrature, with {most}{max(nodes)} nodes.")
    if any(each.method is Method.LAPLACE for each in learnt):
        notes.append(LAPLACE)
    if fit.problem.spec.debias:
        return [*notes, "The spreads are REML's."]
    return [*notes, "The spreads are by maximum likelihood. debias gives REML's, which the intervals use in any case."]
