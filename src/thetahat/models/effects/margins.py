"""Adds a normal error to a parameter, without leaving its range."""

import numpy as np
import scipy

from thetahat.typing import Floats


def moved_within(estimate: float, margins: Floats, least: float, most: float) -> Floats:
    """Return the estimate moved by these margins on the scale that has no ends: its own, a logarithm or a logit."""
    if least == -np.inf:
        return estimate + margins
    if most == np.inf:
        return np.asarray(least + (estimate - least) * np.exp(margins / (estimate - least)))
    share = (estimate - least) / (most - least)
    logits = scipy.special.logit(share) + margins / ((most - least) * share * (1 - share))
    return np.asarray(least + (most - least) * scipy.special.expit(logits))
