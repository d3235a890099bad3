"""Wilks' test of some terms in a regression with several responses, which is that of a multivariate ANOVA."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy

if TYPE_CHECKING:
    from thetahat.typing import Floats, Numbers


def wilks_tail(w: Floats, n: Floats, p: int, terms: Numbers, residual_df: Floats) -> Floats:
    """Return the p-value of the statistic w = −n·log Λ, for leaving some `terms` out for all p responses.

    It is Rao's (1951) F, which is exact for up to two terms or two responses, and otherwise good to several digits.
    """
    df, squares = p * terms, p**2 + np.square(terms) - 5
    power = np.sqrt(np.where(squares > 0, (df**2 - 4) / squares, 1))
    error_df = power * (residual_df - (p - terms + 1) / 2) - df / 2 + 1
    return scipy.special.fdtrc(df, error_df, np.expm1(w / n / power) * error_df / df)
