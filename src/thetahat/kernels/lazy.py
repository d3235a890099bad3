"""Attributes that are worked out when first read."""

from collections.abc import Callable
from typing import Generic, Self, TypeVar, overload

T = TypeVar("T")


class cached_property(Generic[T]):
    """Like `functools.cached_property`, but without a lock.

    Python 3.11's holds one lock for all instances, so threads that work on blocks would wait for each other.
    """

    def __init__(self, function: Callable[..., T]) -> None:
        self._function = function
        self.__doc__ = function.__doc__

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...

    def __get__(self, instance: object, owner: type | None = None) -> Self | T:
        if instance is None:
            return self
        value = vars(instance)[self._function.__name__] = self._function(instance)
        return value
