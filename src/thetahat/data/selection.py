"""The arguments that pick from the data."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from thetahat.data.columns import Reference, is_listing, refer
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.families import domains
from thetahat.families.domains import Range

ROLES = ("y", "by", "weights", "event", "upper", "truncate", "trials", "exposure")  # what may name columns
MOST_NAMES = 10_000  # a longer list holds values
EXTENDED_LINE = Range(closed=(-np.inf, np.inf))
ALLOWED = {
    "w": (domains.FROM_ZERO, " for a weight"),
    "event": (Range(0, 1, closed=(0, 1), whole=True), " for an event (1: observed, 0: the true value is above)"),
    "trials": (domains.COUNTS, " for trials"),
    "exposure": (domains.ABOVE_ZERO, " for an exposure"),
    "upper": (EXTENDED_LINE, ""),
    "low": (EXTENDED_LINE, ""),
    "high": (EXTENDED_LINE, ""),
}


@dataclass(slots=True)
class Selection:
    y: Any = None
    by: Any = None
    weights: Any = None
    event: Any = None
    upper: Any = None
    truncate: Any = None
    trials: Any = None
    exposure: Any = None
    missing: str = "error"
    without: frozenset = frozenset()  # the keys of groups that are left empty

    @property
    def is_incomplete(self) -> bool:
        return not (self.event is None and self.upper is None and self.truncate is None)

    @property
    def brought(self) -> dict[str, Any]:
        """What new rows must bring besides covariates: trials and exposure, where they were given."""
        return {role: given for role in ("trials", "exposure") if (given := getattr(self, role)) is not None}

    def named_columns(self) -> list[Any] | None:
        """The names among the arguments, or None if any column was passed as an array."""
        names = []
        for role in ROLES:
            given, may_be_number = getattr(self, role), role in ("truncate", "trials", "exposure")
            is_list = is_listing(given)
            if is_list and (len(given) > MOST_NAMES or role not in ("y", "by", "truncate")):
                return None
            for each in given if is_list else [given]:
                if not (each is None or np.isscalar(each)):
                    return None
                names += [] if each is None or (may_be_number and isinstance(each, Real)) else [each]
        return names

    def references(self, table: Table) -> dict[str, Reference]:
        if self.weights is self.trials is self.exposure is None and not self.is_incomplete:
            return {}
        given = {"w": self.weights, "event": self.event, "upper": self.upper}
        numeric = {"trials": self.trials, "exposure": self.exposure}
        if self.truncate is not None:
            if not isinstance(self.truncate, tuple | list) or len(self.truncate) != 2:
                raise DataError("truncate must be a pair (low, high), each a number, a column or None")
            numeric["low"], numeric["high"] = self.truncate
        titles = {"w": "weights", "low": "truncate's low", "high": "truncate's high"}
        return {
            role: refer(table, argument, titles.get(role, role), may_be_number=role in numeric)
            for role, argument in (given | numeric).items()
            if argument is not None
        }


def unpacked(data: Any, selection: Selection) -> tuple[Any, Selection]:
    """SciPy's CensoredData as columns; anything else unchanged."""
    if type(data).__name__ != "CensoredData":
        return data, selection
    if any(argument is not None for argument in (selection.y, selection.event, selection.upper)):
        raise DataError("CensoredData already says what is censored: leave out y, event and upper.")
    per_row = [selection.by, selection.weights, selection.trials, selection.exposure, *(selection.truncate or ())]
    if any(np.ndim(argument) for argument in per_row):
        raise DataError("CensoredData does not keep the order of its rows. With other columns, use event or upper.")
    exact, left, right, interval = data._uncensored, data._left, data._right, data._interval
    x = np.concatenate([exact, np.full(len(left), -np.inf), right, interval[:, 0]])
    upper = np.concatenate([exact, left, np.full(len(right), np.inf), interval[:, 1]])
    return {"data": x, "upper": upper}, replace(selection, y="data", upper="upper")
