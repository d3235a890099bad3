"""The base of all families: a declaration, checked, with what follows from it."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, SupportsIndex, TypeVar

import numpy as np

from thetahat.errors import DataError
from thetahat.families import domains, pickling, registry
from thetahat.families.declaration import Declaration
from thetahat.families.domains import Domain, Range
from thetahat.families.parametric import Parametric
from thetahat.kernels import math as m
from thetahat.kernels.expr import Expr, lift, symbol, walk

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.kernels.tails import Tails
    from thetahat.typing import Label, Numbers

Value = TypeVar("Value")
Scalable = TypeVar("Scalable", Expr, np.ndarray, float | np.ndarray)

USUAL_MAIN = ("mean", "meanlog", "loc", "p", "rate", "scale")  # the parameters that a lone formula acts on, in order


class Family(Declaration):
    """A family of distributions. Calling it with its parameters gives a `Distribution`.

    Only the first four arguments are needed. The facts that built-in families add to those below are listed in
    `thetahat.families.declaration`.

    Args:
        name: What printouts call it.
        params: Each parameter's domain: "real", "positive", "probability", or, for those in the data's units,
            "location", "scale" or "threshold". One that is at best the data's "minimum", "maximum" or "median" says so.
        support: `(low, high)`, or "counts".
        logpdf: `logpdf(x, *params)`, written with arithmetic and `th.math`.
        logcdf, logsf: Likewise log P(X ≤ x) and log P(X > x). Either one allows censoring, truncation and quantiles.
        tails: Both at once.
        known: Arguments after the parameters that the data supplies, such as "trials".
        start: Guesses the parameters from a `Sketch`: a tuple, or a list of them if there can be several peaks.
        single_peak: Whether complete data gives at most one peak, which spares the restarts.
        quantile, mean, variance, entropy, sample, scipy, kl_divergence: Shortcuts on NumPy arrays. Without them the
            tails are used. Each takes the parameters: `quantile` after `p`, `sample` after `rng, size`, `scipy` after
            the module `scipy.stats`, and `kl_divergence` those of two members in turn.
        priors: Default priors where the parameter's role suggests a wrong one: "flat", "jeffreys", a distribution's
            text, or for a wide lognormal about a power of the data's size, that power.
        unbiased: `unbiased(n, fixed, *estimates)`, where the likelihood has corners and the bias is known exactly.
        linear_in: A function of x in which the log density is linear, where it has corners. Its sum is sufficient.
        log_link: The link under which a formula multiplies the values: "identity" if its parameter is a logarithm.
        mean_of: `mean_of(count, *params)` gives the parameters of the mean of `count` values, if that is in the
            family too. It allows precision weights.
        not_for_binary: Advice to whoever fits the family to values that are all 0 or 1, which is then refused.

    Example:
        >>> import thetahat as th
        >>> waiting = th.Family("waiting", {"rate": "positive"}, (0, None), lambda x, r: th.math.log(r) - r * x)
        >>> round(th.fit([1.0, 2.0, 3.0], waiting).params["rate"], 6)
        0.5
    """

    params: dict[str, Domain]
    support: Range
    is_builtin: bool
    unsmoothed: Family | None = None  # the family of which this is the `smoothed`

    def __post_init__(self) -> None:
        given: Mapping[str, Domain | str] = self.params
        if not (isinstance(given, Mapping) and given and callable(self.logpdf)):
            raise DataError('A family needs params such as {"rate": "positive"}, and a function as logpdf.')
        is_ours = str(getattr(self.logpdf, "__module__", "")).startswith("thetahat.")
        self.is_builtin = is_ours and all(isinstance(domain, Domain) for domain in given.values())
        self.params = {name: domains.as_domain(domain) for name, domain in given.items()}
        self.support = domains.as_support(self.support)
        if self.tails is None and (self.logcdf or self.logsf):
            self.tails = partial(_both_tails, self.logcdf, self.logsf)
        if self.is_builtin:
            registry.MADE[self.name] = self
        else:
            self._adopt(given)

    def _adopt(self, given: Mapping[str, Domain | str]) -> None:
        """Check a user's family, and find which of its "real" parameters are locations."""
        if self.name in registry.NAMES:
            raise DataError(f"{self.name} is a built-in family. Give yours another name.")
        for formula in (self.logpdf, self.logcdf, self.logsf):
            if formula:
                _check_arguments(formula, [*self.params, *self.known])
        for name in self.params:
            if given[name] == "real" and _only_shifts(self.traced()[0], symbol(f"parameter {name}")):
                self.params[name] = domains.LOCATION
        self.token = os.urandom(16)  # by which its pickles are known again

    def __call__(self, *args: ArrayLike, **kwargs: ArrayLike) -> Parametric:
        """Make a distribution.

        Args:
            *args, **kwargs: The parameters, and then any known arguments such as `trials`. Arrays broadcast.

        Returns:
            The distribution, or an array of them.

        Example:
            >>> import thetahat as th
            >>> th.gamma(2, scale=3)
            gamma(shape=2, scale=3)
        """
        values = {name: self.checked(name, value) for name, value in self._bind(args, kwargs).items()}
        try:
            np.broadcast_shapes(*map(np.shape, values.values()))
        except ValueError as error:
            raise DataError(f"The parameters of {self.name} do not broadcast: {error}") from None
        ends = [name for name, domain in self.params.items() if domain.corner in ("min", "max")]
        if len(ends) == 2 and np.any(values[ends[0]] >= values[ends[1]]):
            raise DataError(f"{self.name} needs {ends[0]} below {ends[1]}")
        return Parametric(self, values)

    def _bind(self, args: Sequence[Value], kwargs: Mapping[str, Value]) -> dict[str, Value]:
        """Match a call's arguments to the parameters, as Python would for a function."""
        names = [*self.params, *self.known]
        call = f"{self.name}({', '.join(names)})"
        for name in kwargs:
            if name not in names:
                raise TypeError(f"{call} has no parameter {name!r}")
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        try:
            return inspect.Signature(parameters).bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{call}: {error}") from None

    def checked(self, name: str, value: object) -> Numbers:
        """Return the value of a parameter as floats, or raise a DataError if it is outside its domain."""
        allowed = domains.COUNTS if name in self.known else (self.params.get(name) or self.working[name]).range
        try:
            numbers = np.asarray(value, dtype=float)
            bad = numbers[~allowed.contains(numbers)].tolist()
        except (TypeError, ValueError):
            bad = [value]
        if bad:
            raise DataError(f"{name} of {self.name} is {bad[0]!r}; it must be {allowed}")
        return numbers if numbers.ndim else float(numbers)

    def make(self, params: Mapping[str, Numbers], labels: Sequence[Label] | None = None) -> Parametric:
        """Return the distribution with these parameters, which are not checked and so may be NaN.

        `labels` names the columns or levels, for a family of vectors or labels.
        """
        return Parametric(self, params)

    def symbols(self) -> list[Expr]:
        """Return the symbols on which the formulas are traced: x, the parameters and the known arguments."""
        return [symbol("x"), *(symbol(f"parameter {name}") for name in (*self.params, *self.known))]

    def traced(self) -> tuple[Expr, ...]:
        """Return the log density on symbols, and then the two log tails if the family has them."""
        symbols = self.symbols()
        outputs = [self.logpdf(*symbols), *(self.tails(*symbols) if self.tails else ())]
        return tuple(map(lift, outputs))

    @property
    def version(self) -> tuple[Expr, ...]:
        """A key for caches. A user's formulas may close over values that change, so they are traced each time."""
        return () if self.is_builtin else self.traced()

    def require_tails(self, purpose: str) -> Callable[..., Tails]:
        """Return the formula of the log tails, or raise a DataError that says what it was needed for."""
        if self.tails is None:
            raise DataError(f"{purpose} needs the distribution function of {self.name}: give it `logcdf` or `logsf`")
        return self.tails

    @property
    def working(self) -> dict[str, Domain]:
        """The parameters that fits work in, and that formulas act on."""
        return self.form.params if self.form else self.params

    @property
    def main(self) -> str:
        """The parameter that a single formula acts on."""
        params = self.working
        candidates = [name for name in USUAL_MAIN if name in params]
        for role in ("location", "scale"):
            candidates += [name for name, domain in params.items() if domain.role == role]
        return next((name for name in candidates if params[name].role != "threshold"), next(iter(params)))

    @property
    def mains(self) -> list[str]:
        """All the parameters that a single formula acts on: `main`, or in a mixture that of each component."""
        return [self.main]

    def stands_for(self, name: str) -> list[str]:
        """Return the parameters that a user's name means: itself, or in a mixture each component's of that name."""
        return [name]

    @property
    def takes_exposure(self) -> bool:
        """Whether the values are counts or totals, with a mean that an exposure can multiply."""
        return self.sum_of is not None or (self.support.whole and "mean" in self.params)

    @property
    def irregular(self) -> list[str]:
        """The parameters that move an end of the support, or put a corner in the likelihood."""
        return [name for name, each in self.params.items() if each.corner or each.role in ("threshold", "ceiling")]

    @cached_property
    def smoothed(self) -> Family:
        """The same family with its non-smooth parameters as ordinary coordinates, as a sampler needs them."""
        twin = object.__new__(Family)
        vars(twin).update(vars(self))
        twin.unsmoothed = self
        twin.params = {name: domain.smoothed() for name, domain in self.params.items()}
        twin.priors = {name: "flat" for name, domain in self.params.items() if domain.corner}
        twin.priors.update(self.priors)
        return twin

    @property
    def is_binary(self) -> bool:
        """Whether the only values are 0 and 1."""
        return self.support.whole and self.support.high == 1

    def is_special_case_of(self, other: Family) -> bool:
        """Return whether fixing parameters of `other` inside their ranges gives this family."""
        is_its_regression = self.is_saturated and other.levels is not None and other.name == self.name
        return is_its_regression or other.name in self.special_case_of

    def is_limit_of(self, other: Family) -> bool:
        """Return whether `other` tends to this family at an edge of its parameter space, in one step or several."""
        return any(each is self or self.is_limit_of(each) for each in {limit.family for limit in other.limits})

    def allows(self, columns: Collection[str]) -> bool:
        """Return whether the family can describe rows that have these columns. A limit of another family may not."""
        return "precision" not in columns or self.mean_of is not None

    def for_row(self, params: Mapping[str, Scalable], known: Mapping[str, Scalable]) -> dict[str, Scalable]:
        """Return the parameters of a row that has a known "exposure" or "precision". Symbols and arrays both work."""
        own = dict(params)
        if "exposure" in known and self.sum_of:
            summed = self.sum_of(known["exposure"], *(own[name] for name in self.params))
            own = dict(zip(self.params, summed, strict=True))
        elif "exposure" in known:
            own["mean"] = own["mean"] * known["exposure"]
        if "precision" in known:
            assert self.mean_of
            averaged = self.mean_of(known["precision"], *(own[name] for name in self.params))
            own = dict(zip(self.params, averaged, strict=True))
        return own

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple:
        if self.unsmoothed:
            return getattr, (self.unsmoothed, "smoothed")
        if self.is_builtin:
            return registry.built_in, (self.name, self.logpdf.__module__)
        return pickling.restore, (type(self), pickling.portable_state(self))

    def __copy__(self) -> Family:
        return self  # families are compared by identity, and never change

    def __deepcopy__(self, memo: dict[int, object]) -> Family:
        return self

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.params)})"


def _both_tails(logcdf: Callable[..., Expr] | None, logsf: Callable[..., Expr] | None, *arguments: Expr) -> Tails:
    """Return both log tails, taking one that has no formula as the complement of the other."""
    if logcdf is None:
        assert logsf
        upper = logsf(*arguments)
        return m.log1mexp(upper), upper
    lower = logcdf(*arguments)
    return lower, logsf(*arguments) if logsf else m.log1mexp(lower)


def _check_arguments(formula: Callable[..., Expr], names: list[str]) -> None:
    """Refuse a formula that takes the wrong number of arguments, or the parameters in another order."""
    signature = inspect.signature(formula)
    mismatch = f"A formula takes {signature}, but is called with ({', '.join(['x', *names])})"
    try:
        signature.bind(None, *names)
    except TypeError:
        raise DataError(f"{mismatch}.") from None
    after_x = list(signature.parameters)[1:]
    if any(taken in names and taken != name for taken, name in zip(after_x, names, strict=False)):
        raise DataError(f"{mismatch}, in the order of params.")


def _only_shifts(formula: Expr, param: Expr) -> bool:
    """Return whether a parameter appears only in its difference from x, and so is in the data's units."""
    uses = [node for node in walk([formula]) if any(arg is param for arg in node.args)]
    return all(node.op == "subtract" and any(arg is symbol("x") for arg in node.args) for node in uses)
