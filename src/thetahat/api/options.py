"""The keyword arguments of `th.fit` and `th.posterior`, for type checkers. `th.fit` says what they mean."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypedDict

from numpy.typing import ArrayLike

from thetahat.data.selection import Argument
from thetahat.models.specification import Prior
from thetahat.typing import Column, Seed

# As `Argument`, but never None, so that a type checker can tell a call with groups from one without.
Grouping: TypeAlias = ArrayLike | Sequence[Column] | Mapping[str, ArrayLike]


class ModelOptions(TypedDict, total=False):
    """Every keyword but `by`, which decides the class of the result."""

    y: Argument
    formula: str | Mapping[str, str] | None
    link: str | Mapping[str, str] | None
    weights: Argument
    weighting: str | None
    fixed: Mapping[str, object] | None
    start: Mapping[str, float] | None
    event: Argument
    upper: Argument
    truncate: tuple[Argument, Argument] | None
    resolution: Argument
    trials: Argument
    exposure: Argument
    threshold: Argument
    missing: str
    structure: str | None
    prior: Prior | None
    debias: bool
    cov: str | None
    cluster: Argument
    seed: Seed
