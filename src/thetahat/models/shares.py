"""Coordinates for parameters that sum to 1, as a mixture's weights do.

The last one that is not held is the *reference*. It has no coordinate, and each other one has its log odds against it.
"""

from collections.abc import Collection, Sequence

from thetahat.kernels import math as m
from thetahat.kernels.expr import ONE, ZERO, Expr, apply, symbol


def reference_of(shares: Sequence[str], held: Collection[str]) -> str | None:
    """Return the share that follows from the others, or None if all are held."""
    return next((name for name in reversed(shares) if name not in held), None)


def share_formulas(shares: Sequence[str], held: Collection[str]) -> dict[str, Expr]:
    """Return each share that is not held as a formula of the coordinates: a softmax of what the held ones leave."""
    reference = reference_of(shares, held)
    odds = {name: ZERO if name == reference else symbol(f"eta {name}") for name in shares if name not in held}
    if not odds:
        return {}
    left = ONE - sum((symbol(f"held {name}") for name in shares if name in held), ZERO)
    greatest = ZERO
    for each in odds.values():
        greatest = m.maximum(greatest, each)
    greatest = apply("frozen", greatest) if len(odds) > 1 else ZERO  # it cancels, and only prevents an overflow
    log_total = m.log(sum((m.exp(each - greatest) for each in odds.values()), ZERO))
    return {name: m.exp((each - greatest) + (m.log(left) - log_total)) for name, each in odds.items()}
