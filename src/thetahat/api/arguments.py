"""The arguments of `fit` that `compare` takes too, for type checkers."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from thetahat.models.specification import Prior
from thetahat.typing import Column, Seed


class SharedArguments(TypedDict, total=False):
    """`th.fit` describes each of them."""

    y: Column | Sequence[Column] | None
    formula: str | Mapping[str, str] | None
    link: str | Mapping[str, str] | None
    by: Column | Sequence[Column] | None
    weights: Column | None
    weighting: str | None
    fixed: Mapping[str, object] | None
    start: Mapping[str, float] | None
    event: Column | None
    upper: Column | None
    truncate: tuple[Column | None, Column | None] | None
    resolution: Column | None
    trials: Column | None
    exposure: Column | None
    missing: str
    structure: str | Sequence[str] | None
    prior: Prior | None
    cov: str
    seed: Seed
