"""The rule against spurious components, for mixtures of numbers and of vectors alike. Nothing in it has units.

A mixture's likelihood grows without bound as one component narrows onto a few rows, and has a local peak wherever a few
rows happen to lie close together (McLachlan and Peel, 2000, section 3.10). Such a peak is never reported.
"""

import numpy as np

from thetahat.typing import Bools, Floats, Numbers

NARROW = 0.5  # the limit of a component's relative width times its rows, counted in multiples of those that it needs
HAIRLINE, ROUNDING = 1e-3, 1e-9  # relative widths within which a few rows, and any number of rows, are as good as tied
FEW = 5  # times the rows that a component needs


def is_collapsed(
    rows: Floats, distinct: Floats, width: Floats, gain: Floats, needed: Numbers, parameters: Numbers, n: Numbers
) -> Bools:
    """Return which components rest on a few close or tied rows. The arguments broadcast.

    Such a component is narrow for the rows that it has. Either those are tied, or no more than it can match exactly,
    or it adds no more to the log-likelihood than the closest few of n rows do by chance.

    Args:
        rows: Each component's total of weight times membership.
        distinct: The same total, but with each distinct row counted at most once.
        width: Its spread over that of the other components, in the direction in which that is least.
        gain: How far the log-likelihood falls if it is dropped and the others' weights are scaled up.
        needed: How many rows it can match exactly: 2 for a normal, and d + 1 for a Gaussian of d columns.
        parameters: How many free parameters it has, without its weight.
        n: The total weight of all rows.
    """
    is_exact = (distinct < needed + 0.5) & (width < NARROW)
    is_tied = width < np.where(distinct < FEW * needed, HAIRLINE, ROUNDING)
    is_chance = (width * rows < NARROW * needed) & (gain < (parameters + 1) * np.log(n))
    return np.asarray(is_exact | is_tied | is_chance)


def too_many(asked: int, supported: int) -> str:
    """Return the message of the `boundary` at which a mixture has more components than the data supports."""
    return (
        f"The data supports {supported} component{'s' if supported > 1 else ''}, not {asked}: another would have no "
        "weight, repeat one of these, or collapse on a few close or tied rows."
    )
