"""The functions that a formula may call. Those that learn from the data are in `transforms`."""

from collections.abc import Callable
from functools import cache

import numpy as np

from thetahat.kernels import math as m
from thetahat.models.formulas.transforms import TRANSFORMS

ELEMENTWISE = (
    "abs", "arccos", "arcsin", "arcsinh", "arctan", "ceil", "cos", "cosh", "exp", "exp2", "expm1", "floor", "log",
    "log10", "log1p", "log2", "maximum", "minimum", "power", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh",
)  # fmt: skip
CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")  # written as in R: contr.sum
PATSY_CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")

# Those of a nonlinear formula, which is traced so that it can be differentiated.
TRACEABLE: dict[str, Callable[..., object]] = {
    **{name: getattr(m, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "arctan", "arcsinh")},
    **{name: getattr(m, name) for name in ("lgamma", "softplus", "where", "minimum", "maximum")},
    "abs": abs,
    "atan": m.arctan,
    "arcsin": lambda x: 2 * m.arctan(x / (1 + m.sqrt(1 - x * x))),
    "arccos": lambda x: 2 * m.arctan(m.sqrt((1 - x) / (1 + x))),
    "power": pow,
    "square": lambda x: x * x,
    "exp2": lambda x: m.exp(x * m.LOG_2),
    "sign": lambda x: m.where(x > 0, 1, m.where(x < 0, -1, 0)),
    "clip": lambda x, low, high: m.minimum(m.maximum(x, low), high),
    "tan": lambda x: m.sin(x) / m.cos(x),
    "tanh": lambda x: 2 * m.exp(m.log_expits(2 * x)[0]) - 1,
    "sinh": lambda x: (m.expm1(x) - m.expm1(-x)) / 2,
    "cosh": lambda x: (m.exp(x) + m.exp(-x)) / 2,
    "expit": lambda x: m.exp(m.log_expits(x)[0]),
    "log2": lambda x: m.log(x) / m.LOG_2,
    "log10": lambda x: m.log(x) / np.log(10),
    "I": lambda x: x,
    "offset": lambda x: x,
}


@cache
def array_functions() -> dict[str, Callable[..., object]]:
    """Return the functions of a linear formula's factors, which work on whole columns."""
    from formulaic.transforms import TRANSFORMS as FORMULAIC

    return {
        **{name: getattr(np, name) for name in ELEMENTWISE},
        **{f"contr.{name}": getattr(FORMULAIC["contr"], name) for name in CONTRASTS},
        **{name: FORMULAIC[name] for name in PATSY_CONTRASTS},
        **{name: transform.load() for name, transform in TRANSFORMS.items()},
        "I": lambda x: x,
        "offset": lambda x: x,  # `design` gives it no coefficient
        # Wrapped, so that no further argument, such as `out`, can be passed.
        "where": lambda condition, then, otherwise: np.where(condition, then, otherwise),
        "clip": lambda x, low, high: np.clip(x, low, high),
    }
