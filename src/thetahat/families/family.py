"""What a family is: a formula for its log density, and whatever else is known about it."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.families import catalog, domains
from thetahat.families.domains import Domain, Range
from thetahat.families.exact import ExactBound
from thetahat.families.parametric import Parametric
from thetahat.families.sketch import Sketch
from thetahat.families.traits import Conjugate, Gaussian, Response
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr, lift, symbol, walk
from thetahat.kernels.tails import Tails
from thetahat.typing import Floats


class Limit:
    """A family that another tends to.

    Each keyword gives a parameter's limit: a number, the name of the parameter that it becomes, or a function of the
    limiting family's parameters. `holding` fixes parameters of the limiting family. In `shapes`, a parameter that
    runs off names the one that takes over its formula.
    """

    def __init__(
        self,
        family: Family,
        /,
        holding: Mapping[str, float] | None = None,
        shapes: Mapping[str, str] | None = None,
        **params: Any,
    ) -> None:
        self.family, self.holding, self.shapes, self.params = family, dict(holding or {}), dict(shapes or {}), params

    def values(self, names: Sequence[str], theirs: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The limits of the named parameters, as (groups, names), and their Jacobian in the limiting family's."""
        given = np.array([*theirs.values()])
        values, jacobian = np.empty((given.shape[1], len(names))), np.zeros((given.shape[1], len(names), len(given)))
        for at, rule in enumerate(self.params[name] for name in names):
            values[:, at] = theirs[rule] if isinstance(rule, str) else rule(*given) if callable(rule) else rule
            if isinstance(rule, str):
                jacobian[:, at, [*theirs].index(rule)] = 1
            elif callable(rule):  # by a complex step
                step = 1e-20 * (abs(given) + 1e-280)
                jacobian[:, at] = (
                    rule(*(given + 1j * step * np.eye(len(given))[..., None]).swapaxes(0, 1)).imag / step
                ).T
        return values, jacobian

    def describe(self, names: Sequence[str]) -> str:
        ends = {name: end for name, end in self.params.items() if name in names and isinstance(end, int | float)}
        moves = " and ".join(f"{name} → {end:g}" for name, end in ends.items() if end == end).replace("inf", "∞")
        family = "" if self.holding.keys() <= ends.keys() and self.holding else f", the {self.family.name} distribution"
        return f"The likelihood is highest in the limit {moves}{family}."


@dataclass(frozen=True, eq=False)
class Form:
    """Other parameters for a family, less correlated than its own. Fits work in them, and formulas act on them."""

    params: dict[str, Domain]
    to_own: Callable[..., tuple]
    from_own: Callable[..., tuple]


class _OnlyScalars(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) is cls


@dataclass(eq=False, repr=False)
class Family(metaclass=_OnlyScalars):
    """A family of distributions of one number. Calling it with its parameters gives a `Distribution`.

    Args:
        name: What printouts call it.
        params: Each parameter's domain: "real", "positive", "probability", or, for those in the data's units,
            "location", "scale" or "threshold". One that is at best the data's "minimum", "maximum" or "median" says so.
        support: `(low, high)`, or "counts".
        logpdf: `logpdf(x, *params)`, written with arithmetic and `th.math`.
        logcdf, logsf: Likewise log P(X ≤ x) and log P(X > x). Either one allows censoring, truncation and quantiles.
        tails: Both at once.
        start: Guesses the parameters from a `Sketch`: a tuple, or a list of them if there can be several peaks.
        single_peak: Whether complete data gives at most one peak, which spares the restarts.
        quantile, mean, variance, entropy, sample, scipy: Shortcuts on NumPy arrays. Without them the tails
            are used.
        priors: Default priors where the parameter's role suggests a wrong one: "flat", "jeffreys", a distribution's
            text, or for a wide lognormal about a power of the data's size, that power.
        unbiased: `unbiased(n, fixed, *estimates)`, where the likelihood has corners and the bias is known exactly.
        linear_in: A function of x in which the log density is linear, where it has corners. Its sum is sufficient.
        log_link: The link under which a formula multiplies the values: "identity" if its parameter is a logarithm.
        known: Arguments after the parameters that the data supplies, such as "trials".
        mean_of: `mean_of(count, *params)` gives the parameters of the mean of `count` values, if that is in the
            family too. It allows precision weights.
        not_for_binary: Advice to whoever fits the family to values that are all 0 or 1, which is then refused.
    """

    name: str
    params: dict[str, Any]
    support: Any
    logpdf: Callable[..., Expr]
    _: KW_ONLY
    logcdf: Callable[..., Expr] | None = None
    logsf: Callable[..., Expr] | None = None
    tails: Callable[..., Tails] | None = None
    start: Callable[[Sketch], Any] | None = None
    single_peak: bool = False
    limits: Sequence[Limit] = ()
    form: Form | None = None
    known: tuple[str, ...] = ()
    aliases: dict[str, tuple[str, float]] = field(default_factory=dict)  # a name for a power of a parameter
    priors: dict[str, str | int] = field(default_factory=dict)
    unbiased: Callable[..., tuple] | None = None
    linear_in: Callable[[Any], Any] | None = None
    log_link: str = "log"
    mean_of: Callable[..., tuple] | None = None
    not_for_binary: str = ""
    quantile: Callable[..., Any] | None = None
    mean: Callable[..., Any] | None = None
    variance: Callable[..., Any] | None = None
    entropy: Callable[..., Any] | None = None
    sample: Callable[..., Any] | None = None
    scipy: Callable[..., Any] | None = None
    kl_divergence: Callable[..., Floats | None] | None = None

    response: Response = Response.NUMBER
    gaussian: Gaussian | None = None
    exact_bound: ExactBound | None = None
    conjugate: Conjugate | None = None
    special_case_of: tuple[str, ...] = ()
    debias_by_firth: bool = False
    is_saturated: bool = False
    on_simplex: bool = False
    is_elliptical: bool = False
    allows_gaps: bool = False
    has_sufficient_statistics: bool = False
    is_common: bool = False
    is_l1_penalty: bool = False
    for_extremes: bool = False
    for_lifetimes: bool = False

    def __post_init__(self) -> None:
        given = self.params
        if not (isinstance(given, Mapping) and given and callable(self.logpdf)):
            raise DataError('A family needs params such as {"rate": "positive"}, and a function as logpdf.')
        self.is_builtin = str(getattr(self.logpdf, "__module__", "")).startswith("thetahat.") and all(
            isinstance(domain, Domain) for domain in given.values()
        )
        self.params = {name: _domain(domain) for name, domain in given.items()}
        if not isinstance(self.support, Range):
            self.support = _support(self.support)
        if self.tails is None and (self.logcdf or self.logsf):
            self.tails = self._both_tails
        if self.is_builtin:
            _BUILT_IN[self.name] = self
            return
        if self.name in catalog.NAMES:
            raise DataError(f"{self.name} is a built-in family. Give yours another name.")
        for formula in filter(None, (self.logpdf, self.logcdf, self.logsf)):
            _check_arguments(formula, [*self.params, *self.known])
        for name in self.params:
            if given[name] == "real" and _only_shifts(self.traced()[0], symbol(f"parameter {name}")):
                self.params[name] = domains.LOCATION

    def __reduce_ex__(self, protocol: Any) -> Any:
        if original := vars(self).get("_original"):
            return getattr, (original, "smoothed")
        return (built_in, (self.name, self.logpdf.__module__)) if self.is_builtin else super().__reduce_ex__(protocol)

    @property
    def is_binary(self) -> bool:
        """Whether the only values are 0 and 1."""
        return self.support.whole and self.support.high == 1

    def is_special_case_of(self, other: Family) -> bool:
        """Return whether fixing parameters of `other` inside their ranges gives this family."""
        return other.name in self.special_case_of

    def is_limit_of(self, other: Family) -> bool:
        """Return whether `other` tends to this family at an edge of its parameter space, in one step or several."""
        return any(limit.family is self or self.is_limit_of(limit.family) for limit in other.limits)

    def traced(self) -> tuple[Expr, ...]:
        arguments = [symbol("x"), *(symbol(f"parameter {name}") for name in (*self.params, *self.known))]
        return tuple(map(lift, (self.logpdf(*arguments), *(self.tails(*arguments) if self.tails else ()))))

    @property
    def version(self) -> tuple[Expr, ...]:
        """A user's formulas may close over values that change, so they are traced for every fit."""
        return () if self.is_builtin else self.traced()

    def _both_tails(self, *args: Expr) -> Tails:
        lower, upper = (tail(*args) if tail else None for tail in (self.logcdf, self.logsf))
        return m.log1mexp(upper) if lower is None else lower, m.log1mexp(lower) if upper is None else upper

    @property
    def working(self) -> dict[str, Domain]:
        """The parameters that formulas act on."""
        return self.form.params if self.form else self.params

    @property
    def main(self) -> str:
        """The parameter that a single formula acts on."""
        params = self.working
        named = (name for name in ("mean", "meanlog", "loc", "p", "rate", "scale") if name in params)
        by_role = (name for role in ("location", "scale") for name, domain in params.items() if domain.role == role)
        return next((name for name in (*named, *by_role) if params[name].role != "threshold"), next(iter(params)))

    @cached_property
    def smoothed(self) -> Family:
        """With its corners as ordinary coordinates, as a sampler needs them."""
        twin, roles = object.__new__(Family), {"min": "threshold", "max": "ceiling", "median": "location"}
        params = {name: Domain(d.range, roles[d.corner]) if d.corner else d for name, d in self.params.items()}  # type: ignore[arg-type]
        flat = {name: "flat" for name, d in self.params.items() if d.corner}
        vars(twin).update(vars(self), params=params, priors=flat | self.priors, _original=self)
        return twin

    @property
    def irregular(self) -> list[str]:
        """The parameters that move an end of the support, or put a corner in the likelihood."""
        return [name for name, d in self.params.items() if d.corner or d.role in ("threshold", "ceiling")]

    def for_row(self, params: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters of a row that has a known "exposure" or "precision". Symbols and arrays both work."""
        own = dict(params)
        if "exposure" in known:
            own["mean"] = own["mean"] * known["exposure"]
        if "precision" in known:
            assert self.mean_of
            averaged = self.mean_of(known["precision"], *(own[name] for name in self.params))
            own = dict(zip(self.params, averaged, strict=True))
        return own

    def allows(self, columns: Collection[str]) -> bool:
        """Whether the family can describe rows that have these columns. A limit of another family may not."""
        return "precision" not in columns or self.mean_of is not None

    def require_tails(self, purpose: str) -> Callable[..., Tails]:
        if self.tails is None:
            raise DataError(f"{purpose} needs the distribution function of {self.name}: give it `logcdf` or `logsf`")
        return self.tails

    def __call__(self, *args: Any, **kwargs: Any) -> Parametric:
        given = bind(self.name, [*self.params, *self.known], args, kwargs)
        values = {name: self.checked(name, value) for name, value in given.items()}
        try:
            np.broadcast_shapes(*map(np.shape, values.values()))
        except ValueError as error:
            raise DataError(f"The parameters of {self.name} do not broadcast: {error}") from None
        ordered = [name for name, domain in self.params.items() if domain.corner in ("min", "max")]
        if len(ordered) == 2 and np.any(values[ordered[0]] >= values[ordered[1]]):
            raise DataError(f"{self.name} needs {ordered[0]} below {ordered[1]}")
        return Parametric(self, values)

    def make(self, params: Mapping[str, Any], labels: Any = None) -> Parametric:
        """Return the distribution with these parameters, unchecked, so that they may be NaN."""
        return Parametric(self, dict(params))

    def checked(self, name: str, value: Any) -> Any:
        """The value of a parameter as floats, or a DataError."""
        allowed = domains.COUNTS if name in self.known else (self.params.get(name) or self.working[name]).range
        try:
            floats = np.asarray(value, dtype=float)
            bad = floats[~allowed.contains(floats)].tolist()
        except (TypeError, ValueError):
            bad = [value]
        if bad:
            raise DataError(f"{name} of {self.name} is {bad[0]!r}; it must be {allowed}")
        return floats if floats.ndim else float(floats)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.params)})"


def bind(family: str, names: list[str], args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Matches a call's arguments to a family's parameters."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for name in kwargs.keys() - set(names):
        raise TypeError(f"{family}({', '.join(names)}) has no parameter {name!r}")
    try:
        return inspect.Signature([inspect.Parameter(name, kind) for name in names]).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"{family}({', '.join(names)}): {error}") from None


_BUILT_IN: dict[str, Family] = {}


def built_in(name: str, module: str = "thetahat") -> Any:
    """Also those that only occur as limits, or inside an estimator: importing their `module` makes them."""
    importlib.import_module(module)
    for each in catalog.NAMES if name not in (*catalog.NAMES, *_BUILT_IN) else ():
        catalog.named(each)
    return _BUILT_IN.get(name) or catalog.named(name)


def _check_arguments(formula: Callable, names: list[str]) -> None:
    signature, wanted = inspect.signature(formula), ", ".join(["x", *names])
    try:
        signature.bind(None, *names)
    except TypeError:
        raise DataError(f"A formula takes {signature}, but is called with ({wanted}).") from None
    if any(own in names and own != name for own, name in zip([*signature.parameters][1:], names, strict=False)):
        raise DataError(f"A formula takes {signature}, but is called with ({wanted}), in the order of params.")


def _only_shifts(formula: Expr, param: Expr) -> bool:
    """Whether a parameter appears only in its difference from x, and so is in the data's units."""
    uses = [node for node in walk([formula]) if any(arg is param for arg in node.args)]
    return all(node.op == "subtract" and any(arg is symbol("x") for arg in node.args) for node in uses)


def _domain(domain: Domain | str) -> Domain:
    if isinstance(domain, Domain):
        return domain
    if domain not in domains.BY_NAME:
        raise unknown("domain", domain, domains.BY_NAME)
    return domains.BY_NAME[domain]


def _support(support: Any) -> Range:
    if support == "counts":
        return domains.COUNTS
    is_pair = isinstance(support, tuple | list) and len(support) == 2
    low, high = (
        (open_end if end is None else end for end, open_end in zip(support, (-m.inf, m.inf), strict=True))
        if is_pair
        else (0, 0)
    )
    if not low < high:
        raise DataError(f'The support is {support!r}; it must be (low, high) or "counts"')
    return Range(float(low), float(high))
