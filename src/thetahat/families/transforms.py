"""New families from old."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thetahat.families.domains import CEILING, REAL_LINE, THRESHOLD, Domain, Range
from thetahat.families.family import Family, Limit
from thetahat.families.sketch import Sketch
from thetahat.kernels import math as m
from thetahat.kernels.tails import BELOW_ALL, choose


def guesses(family: Family, sketch: Sketch) -> list[tuple]:
    """A family's starting points. Without its own, each parameter's role suggests one."""
    if family.start is None:
        scale = sketch.spread if family.support.low == -m.inf else np.maximum(sketch.median, sketch.spread)
        by_role = {"location": sketch.median, "scale": scale, "threshold": sketch.min - sketch.spread}
        # A positive parameter without a role may be a shape, a scale or a rate.
        by_links = ({"identity": 0.1, "log": size, "logit": 0.5} for size in (1.0, scale, 1 / scale))
        return [tuple(by_role.get(d.role, by_link[d.link]) for d in family.params.values()) for by_link in by_links]
    guessed = family.start(sketch)
    return guessed if isinstance(guessed, list) else [guessed]


def shifted(base: Family, name: str, loc: Domain = THRESHOLD, limits: Sequence[Limit] = ()) -> Family:
    """loc + X, for a family that starts at 0."""
    tails = base.require_tails(name)

    def logpdf(x: Any, *params: Any) -> Any:
        above = x - params[-1]
        return m.where(above >= 0 if base.support.closed else above > 0, base.logpdf(above, *params[:-1]), -m.inf)

    def start(s: Sketch) -> list[tuple]:
        origins = (s.min - gap for gap in (0.3 * s.spread, 0.02 * s.spread, 3 * s.sd, 30 * s.sd))
        return [(*guesses(base, s.above(origin))[0], origin) for origin in origins]

    def moved(shortcut: Any, by: int = 1) -> Callable:
        return lambda *args: shortcut(*args[:-1]) + by * args[-1]

    def scipy(stats: Any, *params: Any) -> Any:
        frozen = base.scipy(stats, *params[:-1])  # type: ignore[misc]
        return frozen.dist(*frozen.args, **frozen.kwds, loc=params[-1])

    return Family(
        name,
        base.params | {"loc": loc},
        REAL_LINE,
        logpdf,
        tails=lambda x, *params: choose(x - params[-1] > 0, tails(x - params[-1], *params[:-1]), BELOW_ALL),
        start=start,
        single_peak=loc.corner is not None,
        limits=limits,
        priors=base.priors,
        log_link=base.log_link,
        for_lifetimes=base.for_lifetimes,
        quantile=moved(base.quantile),
        mean=moved(base.mean),
        variance=moved(base.variance, by=0),
        entropy=base.entropy and moved(base.entropy, by=0),
        sample=base.sample and moved(base.sample),
        scipy=scipy,
    )


def reflected(base: Family, limits: Sequence[Limit] = ()) -> Family:
    """The mirror image of a family about its `loc`."""
    tails, at = base.require_tails("A reflection"), list(base.params).index("loc")

    def mirrored(params: Sequence[Any]) -> tuple:
        return tuple(-value if i == at else value for i, value in enumerate(params))

    def negated(shortcut: Any, sign: int = -1) -> Callable:
        return lambda *params: sign * shortcut(*mirrored(params))

    loc = base.params["loc"]
    return Family(
        f"reflected_{base.name}",
        base.params | {"loc": CEILING if loc is THRESHOLD else loc.at("max") if loc.corner else loc},
        REAL_LINE,
        lambda x, *params: base.logpdf(-x, *mirrored(params)),
        tails=lambda x, *params: tails(-x, *mirrored(params))[::-1],
        start=lambda s: [mirrored(guess) for guess in guesses(base, -s)],
        single_peak=base.single_peak,
        limits=limits,
        mean=negated(base.mean),
        variance=negated(base.variance, sign=1),
        entropy=base.entropy and negated(base.entropy, sign=1),
    )


def zero_inflated(base: Family, limits: Sequence[Limit] = ()) -> Family:
    """Zero with probability `zero`, and otherwise a count from the base, whose first parameter is its mean."""
    tails = base.require_tails("Zero inflation")

    def logpdf(x: Any, *params: Any) -> Any:
        count = m.log1p(-params[-1]) + base.logpdf(x, *params[:-1])
        return m.where(x == 0, m.logaddexp(m.log(params[-1]), count), count)

    def both_tails(x: Any, *params: Any) -> Any:
        lower, upper = (m.log1p(-params[-1]) + tail for tail in tails(x, *params[:-1]))
        return m.logaddexp(m.log(params[-1]), lower), upper

    def start(s: Sketch) -> list[tuple]:
        zeros = np.clip(s.average(s.values == 0), 0.02, 0.98)
        mean, *rest = guesses(base, s)[0]
        return [(mean / (1 - share), *rest, share) for share in (0.8 * zeros, 0.1 * zeros)]

    def variance(mean: Any, *params: Any) -> Any:
        return (1 - params[-1]) * (base.variance(mean, *params[:-1]) + params[-1] * mean**2)  # type: ignore[misc]

    def sample(rng: np.random.Generator, size: Any, *params: Any) -> Any:
        return base.sample(rng, size, *params[:-1]) * (rng.random(size) >= params[-1])  # type: ignore[misc]

    same: dict[str, Any] = {name: name for name in base.params}
    return Family(
        f"zero_inflated_{base.name}",
        base.params | {"zero": Domain(Range(0, 1, closed=(0,)))},
        base.support,
        logpdf,
        tails=both_tails,
        start=start,
        limits=[Limit(base, zero=0, **same), *limits],
        priors={"mean": 1, "zero": "beta(1, 1)"},
        mean=lambda mean, *params: (1 - params[-1]) * mean,
        variance=variance,
        sample=sample,
    )
