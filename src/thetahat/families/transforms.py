"""New families from old: shifted, reflected or with extra zeros."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from thetahat.families.declaration import Guess
from thetahat.families.domains import CEILING, REAL_LINE, THRESHOLD, Domain, Range
from thetahat.families.family import Family
from thetahat.families.limits import Limit
from thetahat.families.sketch import Sketch
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr
from thetahat.kernels.tails import BELOW_ALL, Tails, choose
from thetahat.typing import Floats, Numbers

Shortcut = Callable[..., ArrayLike]
Value = TypeVar("Value", Expr, Numbers)


def guesses(family: Family, sketch: Sketch) -> list[Guess]:
    """Return a family's starting points. If it has none of its own, each parameter's role suggests one."""
    if family.start:
        guessed = family.start(sketch)
        return guessed if isinstance(guessed, list) else [guessed]
    scale = sketch.spread if family.support.low == -m.inf else np.maximum(sketch.median, sketch.spread)
    by_role = {"location": sketch.median, "scale": scale, "threshold": sketch.min - sketch.spread}
    starts = []
    sizes: list[Numbers] = [1.0, scale, 1 / scale]  # a positive parameter with no role is a shape, a scale or a rate
    for size in sizes:
        by_link = {"identity": 0.1, "log": size, "logit": 0.5}
        starts.append(tuple(by_role.get(domain.role, by_link[domain.link]) for domain in family.params.values()))
    return starts


def shifted(base: Family, name: str, loc: Domain = THRESHOLD, limits: Sequence[Limit] = ()) -> Family:
    """Return the family of loc + X, for a `base` that starts at 0. `loc` is its last parameter."""
    base_tails = base.require_tails(name)

    def logpdf(x: Expr, *params: Expr) -> Expr:
        *own, origin = params
        excess = x - origin
        is_inside = excess >= 0 if base.support.closed else excess > 0
        return m.where(is_inside, base.logpdf(excess, *own), -m.inf)

    def tails(x: Expr, *params: Expr) -> Tails:
        *own, origin = params
        return choose(x - origin > 0, base_tails(x - origin, *own), BELOW_ALL)

    def start(s: Sketch) -> list[Guess]:
        origins = (s.min - gap for gap in (0.3 * s.spread, 0.02 * s.spread, 3 * s.sd, 30 * s.sd))
        return [(*guesses(base, s.above(origin))[0], origin) for origin in origins]

    def moved(shortcut: Shortcut | None, by: int = 1) -> Shortcut | None:
        """Return the shortcut with `by` times loc added. With 0 it still takes loc's shape."""
        if shortcut is None:
            return None
        return lambda *arguments: shortcut(*arguments[:-1]) + by * arguments[-1]

    def as_scipy(stats: ModuleType, *params: Floats) -> object:
        assert base.scipy
        *own, origin = params
        frozen: Any = base.scipy(stats, *own)
        return frozen.dist(*frozen.args, **frozen.kwds, loc=origin)

    return Family(
        name,
        base.params | {"loc": loc},
        REAL_LINE,
        logpdf,
        tails=tails,
        start=start,
        single_peak=loc.corner is not None,
        limits=limits,
        priors=base.priors,
        log_link=base.log_link,
        for_lifetimes=base.for_lifetimes,
        quantile=moved(base.quantile),
        mean=moved(base.mean),
        variance=moved(base.variance, by=0),
        entropy=moved(base.entropy, by=0),
        sample=moved(base.sample),
        scipy=as_scipy if base.scipy else None,
    )


def reflected(base: Family, limits: Sequence[Limit] = ()) -> Family:
    """Return the mirror image of a family about its `loc`."""
    base_tails = base.require_tails("A reflection")

    def mirrored(params: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(-value if name == "loc" else value for name, value in zip(base.params, params, strict=True))

    def of_mirrored(shortcut: Shortcut | None, sign: int = 1) -> Shortcut | None:
        if shortcut is None:
            return None
        return lambda *params: sign * np.asarray(shortcut(*mirrored(params)))

    loc = base.params["loc"]
    if loc is THRESHOLD:
        loc = CEILING
    elif loc.corner:
        loc = loc.at("max")
    return Family(
        f"reflected_{base.name}",
        base.params | {"loc": loc},
        REAL_LINE,
        lambda x, *params: base.logpdf(-x, *mirrored(params)),
        tails=lambda x, *params: base_tails(-x, *mirrored(params))[::-1],
        start=lambda s: [mirrored(guess) for guess in guesses(base, -s)],
        single_peak=base.single_peak,
        limits=limits,
        mean=of_mirrored(base.mean, sign=-1),
        variance=of_mirrored(base.variance),
        entropy=of_mirrored(base.entropy),
    )


def zero_inflated(base: Family, limits: Sequence[Limit] = ()) -> Family:
    """Return the family that is 0 with probability `zero`, and otherwise a count from `base`.

    The base's first parameter must be its mean. `zero` is the last parameter.
    """
    base_tails = base.require_tails("Zero inflation")

    def logpdf(x: Expr, *params: Expr) -> Expr:
        *own, zero = params
        from_base = m.log1p(-zero) + base.logpdf(x, *own)
        return m.where(x == 0, m.logaddexp(m.log(zero), from_base), from_base)

    def tails(x: Expr, *params: Expr) -> Tails:
        *own, zero = params
        lower, upper = (m.log1p(-zero) + tail for tail in base_tails(x, *own))
        return m.logaddexp(m.log(zero), lower), upper

    def start(s: Sketch) -> list[Guess]:
        zeros = np.clip(s.average(s.values == 0), 0.02, 0.98)
        mean, *rest = guesses(base, s)[0]
        return [(mean / (1 - share), *rest, share) for share in (0.8 * zeros, 0.1 * zeros)]

    def variance(mean: Floats, *params: Floats) -> Floats:
        assert base.variance
        *rest, zero = params
        return (1 - zero) * (np.asarray(base.variance(mean, *rest)) + zero * mean**2)

    def sample(rng: np.random.Generator, size: tuple[int, ...], *params: Floats) -> Floats:
        assert base.sample
        *own, zero = params
        counts = base.sample(rng, size, *own)
        return np.where(rng.random(size) >= zero, counts, 0)

    unchanged = {name: name for name in base.params}
    return Family(
        f"zero_inflated_{base.name}",
        base.params | {"zero": Domain(Range(0, 1, closed=(0,)))},
        base.support,
        logpdf,
        tails=tails,
        start=start,
        limits=[Limit(base, holding=None, shapes=None, zero=0, **unchanged), *limits],
        priors={"mean": 1, "zero": "beta(1, 1)"},
        mean=lambda mean, *params: (1 - params[-1]) * mean,
        variance=variance,
        sample=sample,
    )
