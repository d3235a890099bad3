"""Arrays as JSON, and a reader that checks each field as it is asked for."""

from __future__ import annotations

import base64
import math
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from thetahat.errors import DataError

MOST_LISTED = 1000  # numbers; more are packed, which is twenty times quicker and half the size
NOT_FINITE = ("nan", "inf", "-inf")


class Damaged(DataError):
    """A field is not as the format has it."""


def numbers(values: Any) -> Any:
    array = np.asarray(values, float)
    if array.size > MOST_LISTED:
        return {"shape": list(array.shape), "base64": base64.b64encode(array.astype("<f8").tobytes()).decode()}
    listed = array.astype(object)
    listed[~np.isfinite(array)] = [str(each) for each in array[~np.isfinite(array)].tolist()]
    return listed.tolist()


def texts(values: np.ndarray) -> Any:
    """One for each group. Few differ, so many are written as codes."""
    listed = values.tolist()
    if len(listed) <= MOST_LISTED:
        return listed
    codes = {text: code for code, text in enumerate(dict.fromkeys(listed))}
    return {"texts": list(codes), "codes": [codes[text] for text in listed]}


class Node:
    """A part of a parsed file. It is false where the file has null."""

    def __init__(self, raw: Any, path: str) -> None:
        self.raw, self.path = raw, path

    def __bool__(self) -> bool:
        return self.raw is not None

    def error(self, requirement: str) -> Damaged:
        return Damaged(f"{self.path[:200]} must be {requirement}")

    def require(self, holds: Any, requirement: str) -> None:
        if not np.all(holds):
            raise self.error(requirement)

    def of_type(self, kind: type, requirement: str) -> Any:
        if type(self.raw) is not kind:
            raise self.error(requirement)
        return self.raw

    def __getitem__(self, name: str) -> Node:
        if name not in self.of_type(dict, "an object"):
            raise Damaged(f"{self.path[:200]}.{name} is missing")
        return Node(self.raw[name], f"{self.path}.{name}")

    def optional(self, name: str) -> Node:
        """A field that files of an earlier version lack, and that is then null."""
        return Node(self.of_type(dict, "an object").get(name), f"{self.path}.{name}")

    def fields(self, names: Iterable[str] | None = None) -> dict[str, Node]:
        """With `names`, just those in that order."""
        found = {name: self[name] for name in self.of_type(dict, "an object")}
        if names is not None and [*found] != (wanted := [*names]):
            raise self.error(f"an object with the fields {', '.join(wanted)[:200]}")
        return found

    def entries(self, count: int | None = None) -> list[Node]:
        listed = self.of_type(list, "a list")
        self.require(count in (None, len(listed)), f"a list of {count}")
        return [Node(each, f"{self.path}[{at}]") for at, each in enumerate(listed)]

    def flag(self) -> bool:
        return self.of_type(bool, "true or false")

    def text(self, among: Collection[str] | None = None) -> str:
        text = self.of_type(str, "text")
        if among is not None and text not in among:
            raise self.error(f"one of {', '.join(among)[:200]}")
        return text

    def count(self, most: float = 2**62) -> int:
        self.require(0 <= self.of_type(int, "a whole number") <= most, f"between 0 and {most:,}")
        return self.raw

    def numbers(self, *shape: int | None) -> np.ndarray:
        """Of this shape, in which None is any length."""
        array = self.array()
        fits = array.ndim == len(shape) and all(a in (None, b) for a, b in zip(shape, array.shape, strict=True))
        if not array.size and 0 in shape:  # an empty list does not show its shape
            return array.reshape([each or 0 for each in shape])
        self.require(fits, f"numbers of the shape {shape}".replace("None", "any"))
        return array

    def array(self) -> np.ndarray:
        """Of any shape. Its size is that of what the file holds, never what it declares."""
        try:
            if isinstance(self.raw, dict):
                flat = np.frombuffer(base64.b64decode(self["base64"].text(), validate=True), "<f8")
                shape = [each.count(len(flat)) for each in self["shape"].entries()]
                self.require(math.prod(shape) == len(flat), "as long as its shape says")
                return flat.astype(float).reshape(shape)
            cells = np.array(self.raw, object)
            if all(type(cell) in (int, float) or cell in NOT_FINITE for cell in cells.ravel().tolist()):
                return cells.astype(float)
        except Damaged:
            raise
        except (ValueError, OverflowError):
            pass
        raise self.error("an array of numbers")

    def counts(self, length: int | None, most: float = 2**62) -> np.ndarray:
        array = self.numbers(length)
        self.require((array >= 0) & (array <= most) & (array == np.floor(array)), f"whole numbers from 0 to {most:,}")
        return array.astype(np.int64)

    def texts(self, length: int) -> np.ndarray:
        if not isinstance(self.raw, dict):
            return np.array([each.text() for each in self.entries(length)], object)
        distinct = np.array([each.text() for each in self["texts"].entries()], object)
        return distinct[self["codes"].counts(length, len(distinct) - 1)]
