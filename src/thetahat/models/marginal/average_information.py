"""The average information of a Gaussian response (Gilmour, Thompson and Cullis, 1995).

It is the mean of the observed and the expected information. In it the traces cancel, so it costs one solve for each
spread, where a Hessian by differences costs one factorisation.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.typing import Floats

if TYPE_CHECKING:
    from thetahat.models.marginal.joint_system import Effects, System
    from thetahat.models.marginal.rows import RowJets
    from thetahat.models.marginal.split import Split


def average_hessian(
    split: Split, outer: Floats, gradient: Floats, effects: Effects, system: System, jets: RowJets, latent: Floats
) -> Floats:
    """Return minus the average information, where the mean has all the effects and the sd has no formula.

    `jets` and `latent` are at the mode, and `gradient` is the marginal likelihood's. No spread may be exactly 0.
    """
    # Each variate is the slope of the rows' covariance in one coordinate, times their scores.
    scores, weights = jets.scores[0], jets.weights[0, 0]
    variates = [2 * scores / weights] * int(np.count_nonzero(~split.is_coefficient))
    for spread, span, own in zip(split.grouped, split.spans, effects.spans, strict=True):
        for slope in spread.root(outer[span]).slopes:
            loadings, variate = np.zeros_like(system.loadings), np.zeros((1, len(scores)))
            loadings[own] = slope.T @ effects.columns[own]
            effects.add_times(variate, loadings, latent)
            effects.add_times(variate, system.loadings, effects.transposed(loadings, jets.scores))
            variates.append(variate[0])

    weighted = np.array(variates) * weights
    pulls = np.array([effects.transposed(system.loadings, each[None]) for each in weighted])
    among = weighted @ np.transpose(variates) - pulls @ system.solve_effects(pulls.T)
    information, slopes = system.reduced
    padding = np.zeros((effects.rows.width - 1, len(scores)))
    in_model = np.array([effects.rows.transposed(np.vstack([each, padding])) for each in weighted]) + pulls @ slopes
    coefficients = split.free[:, split.is_coefficient]
    cross = in_model @ coefficients
    hessian = -np.block([[coefficients.T @ information @ coefficients, cross.T], [cross, among / 2]])

    # What the bend of sinh adds in a balanced design. It alone is left as a spread nears 0.
    for spread, span in zip(split.grouped, split.spans, strict=True):
        places = np.arange(span.start, span.start + spread.width)
        hessian[places, places] += 2 * gradient[places] / np.sinh(2 * outer[places])
    return hessian
