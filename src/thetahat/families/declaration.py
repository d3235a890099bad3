"""All that the author of a family can state about it. `Family`, in family.py, adds what follows from that.

Code outside this folder reads these fields and never a family's name, so that a new family needs no change there.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from thetahat.families.traits import Conjugate, Gaussian, Response
from thetahat.typing import Floats, Label, Numbers

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from thetahat.families.bound import BoundFamily
    from thetahat.families.domains import Domain, Range
    from thetahat.families.exact import ExactBound
    from thetahat.families.family import Family
    from thetahat.families.limits import Limit
    from thetahat.families.mixtures.components import Components
    from thetahat.families.sketch import Sketch
    from thetahat.kernels.expr import Expr
    from thetahat.kernels.tails import Tails

Value = TypeVar("Value", "Expr", Floats)  # for a function that works on symbols and on arrays alike
Guess: TypeAlias = tuple[Numbers, ...]  # a value for each parameter: one number, or one for each group


@dataclass(frozen=True, eq=False)
class Form:
    """Other parameters for a family, less correlated than its own. Fits work in them, and formulas act on them.

    `to_own` and `from_own` convert between the two sets, on symbols and on arrays alike. Fits hold them, so
    they must be named functions, which pickle.
    """

    params: dict[str, Domain]
    to_own: Callable[..., tuple]
    from_own: Callable[..., tuple]


@dataclass(eq=False, repr=False)
class Declaration:
    """The arguments of `Family`, whose docstring explains those without a comment here."""

    name: str
    params: Mapping[str, Domain | str]
    support: Range | Sequence[float | None] | str
    logpdf: Callable[..., Expr]
    _: KW_ONLY

    # Formulas, which are called on symbols.
    logcdf: Callable[..., Expr] | None = None
    logsf: Callable[..., Expr] | None = None
    tails: Callable[..., Tails] | None = None
    known: tuple[str, ...] = ()

    # Shortcuts, which are called on arrays.
    quantile: Callable[..., ArrayLike] | None = None
    mean: Callable[..., ArrayLike] | None = None
    variance: Callable[..., ArrayLike] | None = None
    entropy: Callable[..., ArrayLike] | None = None
    sample: Callable[..., ArrayLike] | None = None
    scipy: Callable[..., object] | None = None
    kl_divergence: Callable[..., Floats | None] | None = None

    # What an observation is.
    response: Response = Response.NUMBER
    on_simplex: bool = False  # a row's values are shares that sum to 1
    is_elliptical: bool = False  # a row's density depends only on its Mahalanobis distance
    has_covariance: bool = False  # it has a covariance or scatter matrix, which can be given a structure
    allows_gaps: bool = False  # rows with missing cells can be fitted
    not_for_binary: str = ""

    # A family whose parameters depend on the data's labels is bound to them: see families/bound.py.
    bind: Callable[[tuple[Label, ...], str], BoundFamily] | None = None  # from the levels and a link
    levels: tuple[Label, ...] | None = None  # of a bound family, whose x is a position among them
    cuts: tuple[str, ...] = ()  # parameters that rise, and take the place of the main formula's intercept

    # What it is made of.
    components: Components | None = None  # of a mixture
    base: Family | None = None  # the family to which it adds a share at one end
    shares: tuple[str, ...] = ()  # parameters that sum to 1, of which the last that is not fixed follows from the rest

    # How to find the maximum.
    start: Callable[[Sketch], Guess | list[Guess]] | None = None
    single_peak: bool = False
    limits: Sequence[Limit] = ()  # the families that it tends to, where the maximum may lie
    limits_above_zero: Sequence[Limit] = ()  # more, which only its positive counts tend to, as in a hurdle
    form: Form | None = None  # better parameters to work in
    log_link: str = "log"
    mean_of: Callable[..., tuple] | None = None
    sum_of: Callable[..., tuple] | None = None  # the parameters under an exposure, if more than the mean changes
    linear_in: Callable[[Floats], Floats] | None = None
    has_sufficient_statistics: bool = False  # for vectors and labels; those of one number are found from the formula

    # Exact theory, which replaces a general method.
    gaussian: Gaussian | None = None  # least squares and the t and F distributions apply, to the values or their logs
    exact_bound: ExactBound | None = None  # a confidence bound for its one parameter, from families/exact.py
    conjugate: Conjugate | None = None  # the conjugate prior of its one parameter
    unbiased: Callable[..., tuple[Floats, ...]] | None = None
    debias_by_firth: bool = False  # in a regression, `debias` gives Firth's estimate
    has_absolute_loss: bool = False  # its log density is −|x − loc|/scale, so a regression minimizes absolute errors
    special_case_of: tuple[str, ...] = ()  # the families that give this one at interior values of their parameters
    is_saturated: bool = False  # it matches any frequencies, so there is no fit to test

    # Priors.
    priors: dict[str, str | int] = field(default_factory=dict)
    is_l1_penalty: bool = False  # as a prior it is the lasso, whose mode can be exactly at the centre

    # How it is offered and shown.
    aliases: dict[str, tuple[str, float]] = field(default_factory=dict)  # a name for a power of a parameter
    is_common: bool = False  # `compare` tries it on whole numbers even where few continuous families are tried
    for_extremes: bool = False  # its usual plots include return levels
    for_excesses: bool = False  # its values are excesses over a threshold, which start at 0
    for_lifetimes: bool = False  # its usual plots of censored data include Weibull paper

    def __post_init__(self) -> None:
        """Leave it to `Family` to check the arguments."""
