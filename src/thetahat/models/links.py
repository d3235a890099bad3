"""Links: from the whole real line to a parameter's range, and back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import from_log_hazard, normal_tails


class Link(NamedTuple):
    inverse: Callable[[Expr], Expr]  # a formula
    forward: Callable[[Any], Any]  # on arrays


LINKS = {
    "identity": Link(lambda eta: eta, lambda value: value),
    "log": Link(m.exp, np.log),
    "logit": Link(lambda eta: m.probability(*m.log_expits(eta)), lambda p: np.log(p) - np.log1p(-p)),
    "probit": Link(lambda eta: m.probability(*normal_tails(eta)), lambda p: scipy.special.ndtri(p)),
    "cloglog": Link(lambda eta: m.probability(*from_log_hazard(eta)), lambda p: np.log(-np.log1p(-p))),
}
