"""How a model reaches rows that are not in memory: it goes to each block of them, and the results are added."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from thetahat.data.sample import Sample
from thetahat.models.objective import Objective


def additive(function: Callable, needs_rows: bool = False) -> Callable:
    """Marks a function of a model that is a sum over its rows, and so can be taken block by block."""

    @wraps(function)
    def call(model: Blockwise, *arguments: Any) -> Any:
        if not (model.sample.is_absent if needs_rows else model.reads_blocks):
            return function(model, *arguments)
        return model.stream.total(partial(_on_block, model.recipe(), call, arguments))

    return call


over_rows = partial(additive, needs_rows=True)  # for those that sufficient statistics do not serve


def _on_block(recipe: Callable, function: Callable, arguments: tuple, block: Any) -> Any:
    return function(recipe(block), *arguments)


def _on_bucket(recipe: Callable, function: Callable, bucket: Any, groups: np.ndarray) -> Any:
    return function(recipe(bucket, groups), groups)


class Blockwise(Objective):
    """A model of a `Sample`."""

    sample: Sample

    @abstractmethod
    def recipe(self) -> Callable:
        """Makes the same model of another problem's rows, given which groups those are. It can be sent to a worker."""

    @property
    def stream(self) -> Any:
        return self.sample.elsewhere.reached()  # type: ignore[union-attr]

    @property
    def reads_blocks(self) -> bool:
        return self.sample.is_absent

    def gradient(self, group: int) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        """For one point at a time."""
        groups = np.array([group])
        return lambda point: ((sums := self.sums(point, groups)[0])[0], sums[1 : 1 + self.size])

    def apart(self, groups: np.ndarray) -> np.ndarray | None:
        return self.stream.is_small[groups] if self.reads_blocks else None

    def where_they_lie(self, function: Callable, groups: np.ndarray) -> list[Any]:
        return self.stream.each_bucket(partial(_on_bucket, self.recipe(), function), groups)
