"""The rule against spurious components, for mixtures of numbers and of vectors alike. Nothing in it has units.

A mixture's likelihood grows without bound as one component narrows onto a few rows, and has a local peak wherever a few
rows happen to lie close together (McLachlan and Peel, 2000, section 3.10). Such a peak is never reported.
"""

import numpy as np

from thetahat.typing import Bools, Floats, Numbers

NARROW = 0.5  # the limit of a component's relative width times its rows, counted in multiples of those that it needs


def is_collapsed(rows: Floats, distinct: Floats, width: Floats, gain: Floats, needed: Numbers, n: Numbers) -> Bools:
    """Return which components rest on a few close or tied rows. The arguments broadcast.

    Such a component is narrow for the rows that it has, and either has no more distinct rows than it can match
    exactly, or adds no more to the log-likelihood than the closest few of n rows do by chance.

    Args:
        rows: Each component's total of weight times membership.
        distinct: The same total, but with each distinct row counted at most once.
        width: Its spread over that of the other components, in the direction in which that is least.
        gain: How far the log-likelihood falls if it is dropped and the others' weights are scaled up.
        needed: How many rows it can match exactly: 2 for a normal, and d + 1 for a Gaussian of d columns.
        n: The total weight of all rows.
    """
    is_tied = (distinct < needed + 0.5) & (width < NARROW)
    is_chance = (width * rows < NARROW * needed) & (gain < (needed + 1) * np.log(n))
    return np.asarray(is_tied | is_chance)


def too_many(asked: int, supported: int) -> str:
    """Return the message of the `boundary` at which a mixture has more components than the data supports."""
    return (
        f"The data supports {supported} component{'s' if supported > 1 else ''}, not {asked}: another would have no "
        "weight, repeat one of these, or collapse on a few close or tied rows."
    )
