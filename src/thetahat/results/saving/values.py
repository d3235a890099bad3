"""Keys, labels and what formulas have learnt. A type that JSON lacks is an object whose one field names it."""

import datetime as dt
import math
import uuid
import zoneinfo
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.results.saving.nodes import Node, numbers

PLAIN = (str, bool, int, type(None))


def _pandas() -> Any:
    import pandas as pd

    return pd


def _zone(moment: Any) -> str | None:
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


def _datetime(text: str, zone: str | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment.astimezone(zoneinfo.ZoneInfo(zone)) if zone else moment


def _timestamp(text: str, zone: str | None) -> Any:
    dt.datetime.fromisoformat(text)  # pandas alone would also take "now"
    moment = _pandas().Timestamp(text)
    return moment.tz_convert(zoneinfo.ZoneInfo(zone)) if zone else moment


# By the name of the type: a value's parts, and the value from its parts.
TYPES: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "float": (lambda v: [str(v)], float),
    "tuple": (list, lambda *parts: parts),
    "dict": (lambda v: [[*pair] for pair in v.items()], lambda *pairs: dict(pairs)),
    "bytes": (lambda v: [v.hex()], bytes.fromhex),
    "Decimal": (lambda v: [str(v)], Decimal),
    "UUID": (lambda v: [str(v)], uuid.UUID),
    "date": (lambda v: [v.isoformat()], dt.date.fromisoformat),
    "time": (lambda v: [v.isoformat()], dt.time.fromisoformat),
    "datetime": (lambda v: [v.isoformat(), _zone(v)], _datetime),
    "timedelta": (lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta),
    "Timestamp": (lambda v: [v.isoformat(), _zone(v)], _timestamp),
    "Timedelta": (lambda v: [v.value], lambda nanoseconds: _pandas().Timedelta(nanoseconds)),
    "Period": (lambda v: [v.ordinal, v.freqstr], lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq)),
    "Interval": (lambda v: [v.left, v.right, v.closed], lambda *parts: _pandas().Interval(*parts)),
}


def written(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim:
        return {"array": numbers(value)}
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    if type(value) in PLAIN or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return value if set(map(type, value)) <= {*PLAIN} else [*map(written, value)]
    if (kind := "tuple" if isinstance(value, tuple) else type(value).__name__) not in TYPES:
        raise DataError(f"Cannot save the label {value!r}, which is a {kind}. Use text, numbers, dates or tuples.")
    return {kind: written(TYPES[kind][0](value))}


def read(node: Node) -> Any:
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
        return TYPES[kind][1](*arguments)
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, OSError):
        raise node.error(f"a {kind}") from None


def labels(node: Node, length: int | None = None) -> np.ndarray:
    """Numbers of one type get NumPy's."""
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
