"""When two labels are the same, though they come from sources that type them differently."""

import re
from collections.abc import Hashable
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from thetahat.data.table import Table
from thetahat.errors import DataError

WHOLE = re.compile(r"(-?\d+)[.,]00?")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+)?)?")


def factorize(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Codes, and sorted levels. For integers that lie close together the levels are their whole range."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and len(values):
        low, high = values.min(), values.max()
        if int(high) - int(low) <= len(values) and high < 2**62:
            codes = values.astype(np.int64, copy=False)
            return codes - int(low) if low else codes, np.arange(int(low), int(high) + 1)
    import pandas as pd

    codes, levels = pd.factorize(values, sort=True)
    is_plain = isinstance(levels.dtype, np.dtype) and levels.dtype.kind not in "mM"
    return codes, np.asarray(levels) if is_plain else pd.Index(levels).to_numpy(object)


def level_key(level: Any) -> Any:
    """A text file's labels are text, so 2, 2.0 and "2" are one level. So are a date, its midnight and its text."""
    if isinstance(level, date | np.datetime64) or (isinstance(level, str) and ISO_DATE.fullmatch(level)):
        import pandas as pd

        moment = pd.to_datetime(level, errors="coerce")
        return level if moment is pd.NaT else moment
    try:
        number = Decimal(str(level))
    except InvalidOperation:
        return {"true": 1, "false": 0}.get(str(level).lower(), level)
    if number.is_finite() and abs(number) < 2**24 and float(short := np.float32(float(number))) == float(number):
        return Decimal(str(short))  # 0.1 that has been through a float32
    return number if number.is_finite() else level


def spelt_out(table: Table, name: Hashable) -> np.ndarray:
    """Each row's label, and None where it has none."""
    codes, levels = table.labels(name)
    return np.array([*levels.tolist(), None], object)[codes]


def refuse_respelt(name: Hashable, old: np.ndarray, both: np.ndarray) -> None:
    """Labels are text as written. But pandas writes 1 as 1.0 on a day when its column has a gap, and a sheet has TRUE
    for True, which must not start a group of their own. Without `old` labels, all are held against each other."""
    known = {label for label in old.tolist() if isinstance(label, str)}
    added = [label for label in both.tolist() if isinstance(label, str) and label not in known]
    spellings = {plainly(label): label for label in known} if added else {}
    for label in added:
        if (twin := spellings.setdefault(plainly(label), label)) != label and (twin in known or not known):
            raise two_spellings(f"Column {name!r}", twin, label)


def plainly(label: Any) -> Any:
    """A whole number or a truth, without what a program adds in writing it."""
    if not isinstance(label, str):
        return label
    whole = WHOLE.fullmatch(label)
    return whole[1] if whole else {"true": "1", "false": "0"}.get(label.lower(), label)


def two_spellings(where: str, one: Any, other: Any) -> DataError:
    return DataError(f"{where} has the labels {one!r} and {other!r}, which may be one. Spell them alike, or apart.")


def as_like(added: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """New labels in the type of the known `levels`, and where they mean one of them, as that one."""
    if not (len(levels) and len(added)) or type(levels[0]) is type(added[0]):
        return added
    import pandas as pd

    (codes, distinct), known = pd.factorize(added), pd.unique(levels).tolist()
    by_value, by_text = {level_key(level): level for level in known}, {str(level): level for level in known}
    found = [
        by_text[str(each)] if str(each) in by_text else by_value.get(level_key(each)) for each in distinct.tolist()
    ]
    found = [
        _converted(each, known[0]) if own is None else own for own, each in zip(found, distinct.tolist(), strict=True)
    ]
    is_numeric = levels.dtype.kind in "biuf" and all(isinstance(each, int | float | np.number) for each in found)
    return np.array(found, None if is_numeric else object)[codes]


def _converted(label: Any, example: Any) -> Any:
    value = level_key(label)
    is_day = isinstance(value, datetime) and value.tzinfo is None and value == value.normalize()  # type: ignore[attr-defined]
    if isinstance(example, str):
        return str(value.date() if is_day else label)
    if isinstance(example, datetime) and isinstance(value, datetime) and bool(example.tzinfo) == bool(value.tzinfo):
        return value
    if type(example) is date and is_day:
        return value.date()
    if isinstance(example, bool) and value in (0, 1):
        return bool(value)
    if isinstance(example, int | float | np.number) and isinstance(value, Decimal | int):
        return int(value) if isinstance(example, int) and value % 1 == 0 else float(value)
    if isinstance(example, date):
        raise DataError(f"The new label {label!r} must be a date like {example}, as the earlier ones are.")
    return label


def united(levels: np.ndarray, added: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes of `levels` and then of `added`, among the levels of both. Without new ones the old order stands."""
    import pandas as pd

    from thetahat.data.text.spelling import level_order

    added = as_like(added, levels)
    codes, found = pd.factorize(
        np.concatenate([levels, added], dtype=object if "O" in (levels.dtype.kind, added.dtype.kind) else None)
    )
    old = found[: codes[: len(levels)].max(initial=-1) + 1]
    if len(old) == len(found):
        return codes, levels[np.unique(codes[: len(levels)], return_index=True)[1]]
    if all(isinstance(each, str) for each in found) and sorted(old) != [*old] == level_order([*old]):  # as a file's are
        order = {level: at for at, level in enumerate(level_order(found.tolist()))}
        return np.array([order[level] for level in found])[codes], np.array([*order], object)
    recode, merged = factorize(found)
    return recode[codes], merged
