"""Writes and reads keys, labels and what formulas have learnt.

A value of a type that JSON lacks is an object whose one field names the type, and holds the value's parts.
"""

import datetime as dt
import math
import uuid
import zoneinfo
from collections.abc import Callable
from decimal import Decimal
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.results.saving.nodes import Json, Node, numbers

PLAIN = (str, bool, int, type(None))


def _pandas() -> ModuleType:
    import pandas as pd

    return pd


def _zone(moment: dt.datetime) -> str | None:
    """Return the name of the time zone, whether it is zoneinfo's or pytz's."""
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


def _datetime(text: str, zone: str | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


def _timestamp(text: str, zone: str | None) -> dt.datetime:
    dt.datetime.fromisoformat(text)  # pandas alone would also take "now"
    moment = _pandas().Timestamp(text)
    return moment.tz_convert(zoneinfo.ZoneInfo(zone)) if zone else moment


class Codec(NamedTuple):
    """How a value of one type is taken apart, and made again from its parts."""

    parts_of: Callable[..., list[object]]
    make: Callable[..., object]


TYPES = {
    "float": Codec(lambda v: [str(v)], float),
    "tuple": Codec(list, lambda *parts: parts),
    "dict": Codec(lambda v: [[*pair] for pair in v.items()], lambda *pairs: dict(pairs)),
    "bytes": Codec(lambda v: [v.hex()], bytes.fromhex),
    "Decimal": Codec(lambda v: [str(v)], Decimal),
    "UUID": Codec(lambda v: [str(v)], uuid.UUID),
    "date": Codec(lambda v: [v.isoformat()], dt.date.fromisoformat),
    "time": Codec(lambda v: [v.isoformat()], dt.time.fromisoformat),
    "datetime": Codec(lambda v: [v.isoformat(), _zone(v)], _datetime),
    "timedelta": Codec(lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta),
    "Timestamp": Codec(lambda v: [v.isoformat(), _zone(v)], _timestamp),
    "Timedelta": Codec(lambda v: [v.value], lambda nanoseconds: _pandas().Timedelta(nanoseconds)),
    "Period": Codec(
        lambda v: [v.ordinal, v.freqstr], lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq)
    ),
    "Interval": Codec(lambda v: [v.left, v.right, v.closed], lambda *parts: _pandas().Interval(*parts)),
}


def write(value: object) -> Json:
    """Return a value as JSON, or raise `DataError` if its type is none of those known."""
    if isinstance(value, np.ndarray) and value.ndim:
        return {"array": numbers(value)}
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    is_plain = type(value) in PLAIN or (type(value) is float and math.isfinite(value))
    if is_plain and (value is None or isinstance(value, str | int | float)):
        return value
    if isinstance(value, list):
        return value if set(map(type, value)) <= {*PLAIN} else [*map(write, value)]
    kind = "tuple" if isinstance(value, tuple) else type(value).__name__
    if kind not in TYPES:
        raise DataError(f"Cannot save the label {value!r}, which is a {kind}. Use text, numbers, dates or tuples.")
    return {kind: write(TYPES[kind].parts_of(value))}


def read(node: Node) -> Any:
    """Return what `write` wrote. Only the file knows its type, so the caller checks it."""
    if isinstance(node.raw, list):
        return [*map(read, node.entries())] if {list, dict} & set(map(type, node.raw)) else node.raw
    if not isinstance(node.raw, dict):
        return node.raw
    node.require(len(node.raw) == 1 and node.raw.keys() <= {*TYPES, "array"}, "a value of a known type")
    ((kind, parts),) = node.fields().items()
    if kind == "array":
        return parts.array()
    arguments = [*map(read, parts.entries())]
    try:
        return TYPES[kind].make(*arguments)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, OSError):
        raise node.error(f"a {kind}") from None


def labels(node: Node, length: int | None = None) -> np.ndarray:
    """Return a list of labels as an array: of numbers if they are all of one numeric type, and otherwise of objects."""
    node.require(length in (None, len(node.of_type(list, "a list"))), f"a list of {length}")
    listed = read(node)
    kinds = set(map(type, listed))
    try:
        set(listed)
    except TypeError:
        raise node.error("a list of labels") from None
    node.require(type(None) not in kinds, "a list of labels")
    if kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, listed)) < 2**63):
        return np.array(listed)
    return np.fromiter(listed, object, len(listed))
