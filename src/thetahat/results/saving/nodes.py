"""Arrays as JSON, and a reader that checks each field as it is asked for."""

from __future__ import annotations

import base64
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from thetahat.errors import DataError
from thetahat.typing import Bools, Floats, Ints, Objects

Json: TypeAlias = "Mapping[str, Json] | Sequence[Json] | str | int | float | bool | None"
Fields: TypeAlias = dict[str, Json]
JsonType = TypeVar("JsonType", dict, list, str, int, bool)

MOST_LISTED = 1000  # numbers; more are packed, which is twenty times quicker and half the size
NOT_FINITE = ("nan", "inf", "-inf")
MOST_QUOTED = 200  # characters of the file in a message


class Damaged(DataError):
    """A field is not as the format has it."""


def numbers(values: ArrayLike) -> Json:
    """Return an array of any shape as nested lists, or if it is large as packed bytes."""
    array = np.asarray(values, float)
    if array.size > MOST_LISTED:
        return {"shape": list(array.shape), "base64": base64.b64encode(array.astype("<f8").tobytes()).decode()}
    listed = array.astype(object)
    is_special = ~np.isfinite(array)
    listed[is_special] = [str(each) for each in array[is_special].tolist()]  # strict JSON has no NaN or infinity
    return listed.tolist()


def texts(values: np.ndarray) -> Json:
    """Return one text for each group as a list. Few of them differ, so many are written as codes."""
    listed = values.tolist()
    if len(listed) <= MOST_LISTED:
        return listed
    codes = {text: code for code, text in enumerate(dict.fromkeys(listed))}
    return {"texts": list(codes), "codes": [codes[text] for text in listed]}


class Node:
    """A part of a parsed file, with its `path` for messages. It is false where the file has null.

    Each method returns the content as one type, or raises `Damaged`.
    """

    def __init__(self, raw: object, path: str) -> None:
        self.raw = raw
        self.path = path

    def __bool__(self) -> bool:
        return self.raw is not None

    def error(self, requirement: str) -> Damaged:
        """Return the error that says what this field must be."""
        return Damaged(f"{self.path[:MOST_QUOTED]} must be {requirement}")

    def require(self, holds: ArrayLike, requirement: str) -> None:
        """Raise `Damaged` unless all of `holds` is true."""
        if not np.all(holds):
            raise self.error(requirement)

    def of_type(self, kind: type[JsonType], requirement: str) -> JsonType:
        """Return the content if it is of just this type: true is not a whole number."""
        if type(self.raw) is not kind:
            raise self.error(requirement)
        return self.raw

    def __getitem__(self, name: str) -> Node:
        fields = self.of_type(dict, "an object")
        if name not in fields:
            raise Damaged(f"{self.path[:MOST_QUOTED]}.{name} is missing")
        return Node(fields[name], f"{self.path}.{name}")

    def optional(self, name: str) -> Node:
        """Return a field that files of an earlier version lack, and that is then null."""
        return Node(self.of_type(dict, "an object").get(name), f"{self.path}.{name}")

    def fields(self, names: Iterable[str] | None = None) -> dict[str, Node]:
        """Return an object's fields. With `names`, they must be just those, in that order."""
        found = {name: self[name] for name in self.of_type(dict, "an object")}
        if names is not None and [*found] != (wanted := [*names]):
            raise self.error(f"an object with the fields {', '.join(wanted)[:MOST_QUOTED]}")
        return found

    def entries(self, count: int | None = None) -> list[Node]:
        """Return a list's entries, of which there must be `count` if that is given."""
        listed = self.of_type(list, "a list")
        self.require(count in (None, len(listed)), f"a list of {count}")
        return [Node(each, f"{self.path}[{at}]") for at, each in enumerate(listed)]

    def flag(self) -> bool:
        return self.of_type(bool, "true or false")

    def text(self, among: Collection[str] | None = None) -> str:
        text = self.of_type(str, "text")
        if among is not None and text not in among:
            raise self.error(f"one of {', '.join(among)[:MOST_QUOTED]}")
        return text

    def count(self, most: float = 2**62) -> int:
        count = self.of_type(int, "a whole number")
        self.require(0 <= count <= most, f"between 0 and {most:,}")
        return count

    def numbers(self, *shape: int | None) -> Floats:
        """Return an array of this shape, in which None is any length."""
        array = self.array()
        if not array.size and 0 in shape:  # an empty list does not show its shape
            return array.reshape([length or 0 for length in shape])
        lengths_fit = all(wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=False))
        self.require(array.ndim == len(shape) and lengths_fit, f"numbers of the shape {shape}".replace("None", "any"))
        return array

    def finite(self, *shape: int | None, among: Bools | None = None, above: float = -np.inf) -> Floats:
        """Return finite `numbers` above a bound. With `among` they have a first axis, and only those entries count."""
        array = self.numbers(*shape) if among is None else self.numbers(len(among), *shape)
        checked = array if among is None else array[among]
        self.require(
            (checked > above) & (checked < np.inf), "finite" if above == -np.inf else f"finite and above {above:g}"
        )
        return array

    def array(self) -> Floats:
        """Return an array of any shape. Its size is that of what the file holds, never what it declares."""
        try:
            if isinstance(self.raw, dict):
                return self._unpacked()
            cells = np.array(self.raw, object)
            if all(type(cell) in (int, float) or cell in NOT_FINITE for cell in cells.ravel().tolist()):
                return cells.astype(float)
        except Damaged:
            raise
        except (ValueError, OverflowError):
            pass
        raise self.error("an array of numbers")

    def _unpacked(self) -> Floats:
        flat = np.frombuffer(base64.b64decode(self["base64"].text(), validate=True), "<f8")
        shape = [length.count(len(flat)) for length in self["shape"].entries()]
        self.require(math.prod(shape) == len(flat), "as long as its shape says")
        return flat.astype(float).reshape(shape)

    def counts(self, length: int | None, most: float = 2**62) -> Ints:
        """Return a vector of whole numbers from 0 to `most`."""
        array = self.numbers(length)
        self.require((array >= 0) & (array <= most) & (array == np.floor(array)), f"whole numbers from 0 to {most:,}")
        return array.astype(np.int64)

    def texts(self, length: int) -> Objects:
        """Return what the function `texts` wrote."""
        if not isinstance(self.raw, dict):
            return np.array([each.text() for each in self.entries(length)], object)
        distinct = np.array([each.text() for each in self["texts"].entries()], object)
        return distinct[self["codes"].counts(length, len(distinct) - 1)]
