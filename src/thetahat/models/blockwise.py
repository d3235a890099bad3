"""Decorators that let a sum over a model's rows run block by block, where the rows are not in memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

if TYPE_CHECKING:
    from thetahat.models.likelihood import Likelihood, Recipe
    from thetahat.models.problem import Problem

Model = TypeVar("Model", bound="Likelihood")
P = ParamSpec("P")
T = TypeVar("T")


def additive(function: Callable[Concatenate[Model, P], T]) -> Callable[Concatenate[Model, P], T]:
    """Mark a function of a model as a sum over its rows, for which the model's sufficient statistics may stand.

    If the model reads blocks, the function is called on the model of each block, and the results are added in order.
    """

    @wraps(function)
    def total(model: Model, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if model.reads_blocks:
            return model.stream.total(partial(_on_block, model.recipe(), total, args, kwargs))
        return function(model, *args, **kwargs)

    return total


def over_rows(function: Callable[Concatenate[Model, P], T]) -> Callable[Concatenate[Model, P], T]:
    """Mark a function of a model as a sum that needs the rows themselves. Otherwise it is like `additive`."""

    @wraps(function)
    def total(model: Model, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if model.sample.is_absent:
            return model.stream.total(partial(_on_block, model.recipe(), total, args, kwargs))
        return function(model, *args, **kwargs)

    return total


def _on_block(
    recipe: Recipe, function: Callable[..., T], args: tuple[object, ...], kwargs: dict[str, object], block: Problem
) -> T:
    return function(recipe(block), *args, **kwargs)
