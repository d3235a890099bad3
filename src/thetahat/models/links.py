"""Link functions: from a parameter's range to the whole real line, and back."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from thetahat.families.domains import Range
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr, apply
from thetahat.kernels.tails import from_log_hazard, normal_tails
from thetahat.typing import Numbers


class Link(NamedTuple):
    """A link function. The inverse is traced, so that it has derivatives, and keeps both tails of a probability."""

    inverse: Callable[[Expr], Expr]  # from the linear predictor to the parameter, as a formula
    forward: Callable[[Numbers], Numbers]  # from the parameter to the linear predictor, on arrays


LINKS = {
    "identity": Link(lambda eta: eta, lambda value: value),
    "log": Link(m.exp, np.log),
    "logit": Link(lambda eta: m.probability(*m.log_expits(eta)), lambda p: np.log(p) - np.log1p(-p)),
    "probit": Link(lambda eta: m.probability(*normal_tails(eta)), lambda p: scipy.special.ndtri(p)),
    "cloglog": Link(lambda eta: m.probability(*from_log_hazard(eta)), lambda p: np.log(-np.log1p(-p))),
}


def link_for(name: str, allowed: Range) -> Link:
    """Return a link for a parameter with this range. One for probabilities is stretched between the range's ends."""
    link, low, width = LINKS[name], allowed.low, allowed.high - allowed.low
    if name in ("identity", "log") or (low, width) == (0, 1):
        return link
    return Link(
        lambda eta: apply("offset", low, width * link.inverse(eta)), lambda value: link.forward((value - low) / width)
    )
