"""Labels as codes and levels, and when two are the same though their sources type them differently."""

from __future__ import annotations

import re
from collections.abc import Hashable
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data.table import Labels, Table
from thetahat.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

WHOLE = re.compile(r"(-?\d+)[.,]00?")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+)?)?")


def factorize(values: np.ndarray | pd.Series) -> Labels:
    """Return codes and sorted levels. For integers that lie close together, the levels are their whole range."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and len(values):
        low, high = values.min(), values.max()
        if int(high) - int(low) <= len(values) and high < 2**62:
            codes = values.astype(np.int64, copy=False)
            return codes - int(low) if low else codes, np.arange(int(low), int(high) + 1)
    import pandas as pd

    codes, levels = pd.factorize(values, sort=True)
    is_plain = isinstance(levels.dtype, np.dtype) and levels.dtype.kind not in "mM"
    return codes, np.asarray(levels) if is_plain else pd.Index(levels).to_numpy(object)


def level_key(level: Hashable) -> Hashable:
    """Return a key that is equal for the spellings of one level.

    A text file's labels are text, so 2, 2.0 and "2" are one level. So are a date, its midnight and its text.
    """
    if type(level) is int:  # which equals its `Decimal`, and is far quicker
        return level
    if isinstance(level, date | np.datetime64) or (isinstance(level, str) and ISO_DATE.fullmatch(level)):
        import pandas as pd

        moment = pd.to_datetime(level, errors="coerce")
        return level if moment is pd.NaT else moment
    try:
        number = Decimal(str(level))
    except InvalidOperation:
        return {"true": 1, "false": 0}.get(str(level).lower(), level)
    if not number.is_finite():
        return level
    if abs(number) < 2**24 and float(single := np.float32(float(number))) == float(number):
        return Decimal(str(single))  # 0.1 that has been through a float32
    return number


def spelt_out(table: Table, name: Hashable) -> np.ndarray:
    """Return each row's label, and None where it has none."""
    codes, levels = table.labels(name)
    return np.array([*levels.tolist(), None], object)[codes]


def refuse_respelt(name: Hashable, old: np.ndarray, both: np.ndarray) -> None:
    """Refuse a label among `both` that is another spelling of one of the `old`, or without those of any other.

    Labels are text as written. But pandas writes 1 as 1.0 on a day when its column has a gap, and a sheet has TRUE
    for True, which must not start a group of their own.
    """
    known = {label for label in old.tolist() if isinstance(label, str)}
    added = [label for label in both.tolist() if isinstance(label, str) and label not in known]
    spellings = {plainly(label): label for label in known} if added else {}
    for label in added:
        twin = spellings.setdefault(plainly(label), label)
        if twin != label and (twin in known or not known):
            raise two_spellings(f"Column {name!r}", twin, label)


def plainly(label: Hashable) -> Hashable:
    """Return the text of a whole number or a truth value without what a program adds in writing it."""
    if not isinstance(label, str):
        return label
    whole = WHOLE.fullmatch(label)
    return whole[1] if whole else {"true": "1", "false": "0"}.get(label.lower(), label)


def two_spellings(where: str, one: Hashable, other: Hashable) -> DataError:
    """Return the error for two labels that may be meant as one."""
    return DataError(f"{where} has the labels {one!r} and {other!r}, which may be one. Spell them alike, or apart.")


def as_like(added: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return new labels in the type of the known `levels`, and where they mean one of those, as that one."""
    if not (len(levels) and len(added)) or type(levels[0]) is type(added[0]):
        return added
    import pandas as pd

    known = pd.unique(levels).tolist()
    by_text = {str(level): level for level in known}
    by_value = {level_key(level): level for level in known}

    def like_known(label: Hashable) -> Hashable:
        level = by_text[str(label)] if str(label) in by_text else by_value.get(level_key(label))
        return _converted(label, known[0]) if level is None else level

    codes, distinct = pd.factorize(added)
    found = [like_known(label) for label in distinct.tolist()]
    is_numeric = levels.dtype.kind in "biuf" and all(isinstance(each, int | float | np.number) for each in found)
    return np.array(found, None if is_numeric else object)[codes]


def _converted(label: Hashable, example: Hashable) -> Hashable:
    """Return a label in the type of the example, if it can be one of that type."""
    value = level_key(label)
    day = _day_of(value)
    if isinstance(example, str):
        return str(day or label)
    if isinstance(example, datetime) and isinstance(value, datetime) and bool(example.tzinfo) == bool(value.tzinfo):
        return value
    if type(example) is date and day:
        return day
    if isinstance(example, bool) and value in (0, 1):
        return bool(value)
    if isinstance(example, int | float | np.number) and isinstance(value, Decimal | int):
        return int(value) if isinstance(example, int) and value % 1 == 0 else float(value)
    if isinstance(example, date):
        raise DataError(f"The new label {label!r} must be a date like {example}, as the earlier ones are.")
    return label


def _day_of(key: Hashable) -> date | None:
    """Return the date of a `level_key` that is a midnight without a time zone, and otherwise None."""
    import pandas as pd

    if isinstance(key, pd.Timestamp) and key.tzinfo is None and key == key.normalize():
        return key.date()
    return None


def united(levels: np.ndarray, added: np.ndarray) -> Labels:
    """Return the codes of `levels` and then of `added`, and the levels of both. Without new ones the order stands."""
    import pandas as pd

    from thetahat.data.text.spelling import level_order

    added = as_like(added, levels)
    has_objects = "O" in (levels.dtype.kind, added.dtype.kind)
    codes, found = pd.factorize(np.concatenate([levels, added], dtype=object if has_objects else None))
    old_codes = codes[: len(levels)]
    old = list(found[: old_codes.max(initial=-1) + 1])
    if len(old) == len(found):
        _, first_of_each = np.unique(old_codes, return_index=True)
        return codes, levels[first_of_each]

    # A file's labels are text, but sorted by value if they spell numbers: "2" before "10".
    if all(isinstance(each, str) for each in found) and old != sorted(old) and old == level_order(old):
        position = {level: at for at, level in enumerate(level_order(found.tolist()))}
        return np.array([position[level] for level in found])[codes], np.array(list(position), object)
    recoding, merged = factorize(found)
    return recoding[codes], merged
