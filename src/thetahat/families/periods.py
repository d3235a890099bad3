"""Return periods as probabilities."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from thetahat.errors import DataError
from thetahat.families.calls import floats
from thetahat.typing import Floats


def return_probability(years: ArrayLike, per_year: float) -> Floats:
    """Return the probability below the level that is exceeded once in so many years, on average."""
    if not (isinstance(per_year, Real) and 0 < per_year < np.inf):
        raise DataError(f"per_year is {per_year!r}; it must be the number of values in a year, such as 365.25.")
    periods = floats(years)
    too_short = periods[~(periods * per_year > 1)]
    if too_short.size:
        raise DataError(f"The return period is {too_short[0]:g}; it must be longer than {1 / per_year:.3g} year(s).")
    return 1 - 1 / (periods * per_year)
