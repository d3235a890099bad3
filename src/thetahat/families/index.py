"""The list of built-in families, in the order in which they are shown and tried.

A line `name: Heading` says that the file `catalog/name.py` defines the family `name`. The lines are bare
annotations: editors and type checkers learn `th.name` from them, and nothing is imported until a family is used.
"""

from typing import TYPE_CHECKING, Annotated, TypeAlias

if TYPE_CHECKING:
    from thetahat.families.catalog.categorical import Categorical as _Categorical
    from thetahat.families.family import Family as _Family
    from thetahat.families.multivariate import Multivariate as _Rows
    from thetahat.families.vector import VectorFamily as _VectorFamily

_RealLine: TypeAlias = Annotated["_Family", "Real line"]
_Positive: TypeAlias = Annotated["_Family", "Positive"]
_Threshold: TypeAlias = Annotated["_Family", "With a threshold"]
_Extremes: TypeAlias = Annotated["_Family", "Extremes"]
_Amounts: TypeAlias = Annotated["_Family", "With exact zeros"]
_Bounded: TypeAlias = Annotated["_Family", "Bounded, circular"]
_Counts: TypeAlias = Annotated["_Family", "Counts"]
_Labels: TypeAlias = Annotated["_VectorFamily[_Categorical]", "Labels"]
_Multivariate: TypeAlias = Annotated["_VectorFamily[_Rows]", "Multivariate"]

normal: _RealLine
student_t: _RealLine
cauchy: _RealLine
logistic: _RealLine
laplace: _RealLine
skew_normal: _RealLine
johnson_su: _RealLine

lognormal: _Positive
exponential: _Positive
gamma: _Positive
inverse_gamma: _Positive
inverse_gaussian: _Positive
weibull: _Positive
rayleigh: _Positive
half_normal: _Positive
half_cauchy: _Positive
loglogistic: _Positive
lomax: _Positive
pareto: _Positive
burr: _Positive
generalized_gamma: _Positive
gompertz: _Positive
nakagami: _Positive
rice: _Positive

weibull3: _Threshold
gamma3: _Threshold
lognormal3: _Threshold

gumbel: _Extremes
gev: _Extremes
generalized_pareto: _Extremes
pearson3: _Extremes
log_pearson3: _Extremes

tweedie: _Amounts

beta: _Bounded
uniform: _Bounded
von_mises: _Bounded

bernoulli: _Counts
binomial: _Counts
beta_binomial: _Counts
poisson: _Counts
negative_binomial: _Counts
geometric: _Counts
zero_inflated_poisson: _Counts
zero_inflated_negative_binomial: _Counts

categorical: _Labels
ordinal: _Labels

multivariate_normal: _Multivariate
multivariate_t: _Multivariate
dirichlet: _Multivariate
