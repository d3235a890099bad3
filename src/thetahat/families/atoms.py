"""`th.zero_adjusted` and `th.cured`: a family with a share of its values at one end, which is 0 or never."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from thetahat.errors import DataError
from thetahat.families import registry
from thetahat.families.atom_formulas import Cured, Hurdle, WithShare, ZeroAdjusted
from thetahat.families.declaration import Form
from thetahat.families.domains import ABOVE_ZERO, Domain, Range
from thetahat.families.family import Family, Scalable
from thetahat.families.limits import Limit
from thetahat.families.traits import Response

if TYPE_CHECKING:
    from thetahat.families.declaration import Value

SHARE = Domain(Range(0, 1, closed=(0,)))


def zero_adjusted(family: str | Family) -> Family:
    """Make the family whose values are exactly 0 with probability `zero`, and otherwise positive values of `family`.

    For counts this is the hurdle model: the positive counts follow `family` without its zeros. Wherever a family is
    named, text such as "zero_adjusted(gamma)" works too.

    Args:
        family: A family of positive values, or of counts.

    Returns:
        A family with the same parameters, which describe the positive values, and then `zero`.

    Example:
        >>> import thetahat as th
        >>> rain = th.zero_adjusted("gamma")(shape=2, scale=3, zero=0.75)
        >>> round(rain.cdf(0), 6), rain.mean()
        (0.75, 1.5)
    """
    return _made(ZeroAdjusted, _resolved(family))


def cured(family: str | Family) -> Family:
    """Make the family in which a share `cured` never fails, and the others have lifetimes from `family`.

    Those that never fail are seen as censored rows, and a draw for one is infinite. Wherever a family is named, text
    such as "cured(weibull)" works too.

    Args:
        family: A family of measurements.

    Returns:
        A family with the same parameters, which describe those that do fail, and then `cured`.

    Example:
        >>> import thetahat as th
        >>> life = th.cured("weibull")(shape=2, scale=10, cured=0.3)
        >>> round(life.sf(1000), 6), life.quantile(0.8)
        (0.3, inf)
    """
    return _made(Cured, _resolved(family))


MAKERS = {ZeroAdjusted.title: zero_adjusted, Cured.title: cured}


def from_text(text: str, own: Mapping[str, Family] | None = None) -> Family:
    """Return the family that text such as "cured(weibull)" names. `own` has the user's families."""
    title, _, rest = (part.strip() for part in text.partition("("))
    if not rest.endswith(")") or rest.partition("(")[0].strip() in MAKERS:
        raise DataError(f'Cannot read {text[:80]!r} as a family. Write it like "{title}(weibull)".')
    name = rest.removesuffix(")").strip().strip("'\"")
    return MAKERS[title]((own or {}).get(name, name))


class FamilyWithShare(Family):
    """A family `base` with one more parameter, the share of the values that lie at one end."""

    base: Family
    kind: type[WithShare]

    def __post_init__(self) -> None:
        """Skip the checks of a user's family, which the base has passed."""
        self.is_builtin = self.base.is_builtin

    @property
    def main(self) -> str:
        return self.base.main

    @property
    def takes_exposure(self) -> bool:
        return self.base.takes_exposure

    def for_row(self, params: Mapping[str, Scalable], known: Mapping[str, Scalable]) -> dict[str, Scalable]:
        return dict(params) | self.base.for_row({name: params[name] for name in self.base.params}, known)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple:
        return _made, (self.kind, self.base)


def _resolved(family: object) -> Family:
    if not isinstance(family, str | Family):
        raise DataError(f"family is {family!r}; it must be a name such as 'gamma', or a family such as th.gamma.")
    return registry.named(family) if isinstance(family, str) else family


def _objection(kind: type[WithShare], base: Family) -> str:
    """Return why a family cannot take the share, or "" if it can."""
    support = base.support
    if base.response is not Response.NUMBER or support.circular:
        return "its values are not numbers on a line"
    if base.components is not None:
        return "it is a mixture"
    if support.atom is not None or kind.share in base.params:
        return "it has such a share already"
    if kind is Cured:
        has_last_value = support.high < np.inf or any(domain.corner == "max" for domain in base.params.values())
        if support.whole or has_last_value:
            return "it is not for lifetimes, which are measurements without an upper end"
        return "" if base.tails else "censoring needs its distribution function: give it `logcdf` or `logsf`"
    if base.is_binary:
        return "its only parameter decides the share of zeros"
    return "its values do not start at 0" if support.low != 0 or base.irregular else ""


@cache
def _made(kind: type[WithShare], base: Family) -> Family:
    """Return the one family of this kind for a base."""
    if objection := _objection(kind, base):
        raise DataError(f"{kind.title} cannot use {base.name}: {objection}.")
    is_hurdle = base.support.whole
    formulas = Hurdle(base) if is_hurdle else kind(base)
    # Without its zeros, a count has no distribution at a mean of 0.
    params = {name: _opened(domain) if is_hurdle else domain for name, domain in base.params.items()}
    family = FamilyWithShare(
        f"{kind.title}({base.name})",
        params | {kind.share: SHARE},
        formulas.support,
        formulas.logpdf,
        tails=formulas.tails if base.tails else None,
        known=base.known,
        quantile=None if is_hurdle else formulas.quantile,
        mean=formulas.mean,
        variance=formulas.variance,
        sample=formulas.sample,
        base=base,
        start=formulas.start,
        single_peak=base.single_peak and kind is ZeroAdjusted and not is_hurdle,
        limits=_limits(kind, base),
        form=base.form and _form_with_share(base.form, kind.share),
        log_link=base.log_link,
        special_case_of=tuple(f"{kind.title}({name})" for name in base.special_case_of),
        priors=base.priors | ({"mean": 1} if is_hurdle else {}) | {kind.share: "beta(1, 1)"},
        aliases=base.aliases,
        for_lifetimes=base.for_lifetimes,
    )
    family.kind = kind
    return family


def _opened(domain: Domain) -> Domain:
    if domain.role == "scale":
        return replace(domain, range=ABOVE_ZERO)
    return replace(domain, range=replace(domain.range, closed=tuple(end for end in domain.range.closed if end)))


def _limits(kind: type[WithShare], base: Family) -> list[Limit]:
    """Return the limits of the base, each with the share, and first for lifetimes the base in which all fail."""
    limits = []
    if kind is Cured:
        limits.append(Limit(base, None, None, cured=0, **{name: name for name in (*base.params, *base.working)}))
    for limit in (*base.limits, *base.limits_above_zero):
        if not _objection(kind, limit.family):
            rules = {name: partial(_ignoring_share, r) if callable(r) else r for name, r in limit.params.items()}
            rules[kind.share] = kind.share
            limits.append(Limit(_made(kind, limit.family), limit.holding, limit.shapes, **rules))
    return limits


def _ignoring_share(rule: Callable[..., np.ndarray], *params: np.ndarray) -> np.ndarray:
    return rule(*params[:-1])


def _form_with_share(form: Form, share: str) -> Form:
    to_own, from_own = (partial(_keeping_share, convert, share) for convert in (form.to_own, form.from_own))
    return Form(form.params | {share: SHARE}, to_own, from_own)


def _keeping_share(convert: Callable[..., tuple], share: str, *params: Value, **named: Value) -> tuple:
    """Convert all the parameters but the last. They come in order, or by name."""
    if params:
        return (*convert(*params[:-1]), params[-1])
    value = named.pop(share)
    return (*convert(**named), value)
