"""The arguments that pick from the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np

from thetahat.data.columns import Reference, is_listing, refer
from thetahat.data.grids import Grid
from thetahat.data.groups import Keys
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.families import domains
from thetahat.families.domains import Range
from thetahat.typing import Column, Data, Label

# The arguments that may name columns.
ROLES = (
    "y", "by", "weights", "event", "upper", "truncate", "trials", "exposure", "resolution", "cluster", "threshold"
)  # fmt: skip
MAY_BE_SEVERAL = ("y", "by", "truncate")
TITLES = {"w": "weights", "precision": "weights", "low": "truncate's low", "high": "truncate's high"}  # in messages
WEIGHTINGS = ("frequency", "sampling", "precision")
MOST_NAMES = 10_000  # a longer list holds values
EXTENDED_LINE = Range(closed=(-np.inf, np.inf))
ALLOWED = {  # by role: the values that a column may have, and how a message says what they are for
    "w": (domains.FROM_ZERO, " for a weight"),
    "precision": (domains.FROM_ZERO, " for a weight"),
    "event": (
        Range(0, 1, closed=(0, 1), whole=True),
        ' for an event (1: observed, 0: the true value is above). For other codes, write event="status == 2"',
    ),
    "resolution": (domains.ABOVE_ZERO, " for a resolution"),
    "trials": (domains.COUNTS, " for trials"),
    "exposure": (domains.ABOVE_ZERO, " for an exposure"),
    "cluster": (domains.REAL_LINE, ""),
    "threshold": (domains.REAL_LINE, " for a threshold"),
    "upper": (EXTENDED_LINE, ""),
    "low": (EXTENDED_LINE, ""),
    "high": (EXTENDED_LINE, ""),
}


# A column's name or values, several of either, values under a name of their own, a number for all rows, or nothing.
Argument: TypeAlias = Column | Sequence[Column] | Mapping[str, np.ndarray] | None


class MeanWeights(NamedTuple):
    """The mean sampling weight of each group of a stream, which no single block can tell."""

    keys: Keys | None
    means: np.ndarray


@dataclass(slots=True)
class Selection:
    """Which columns play which role, as the user gave them."""

    y: Argument = None  # the response, which may be several columns
    by: Argument = None  # the keys of the groups, likewise
    weights: Argument = None
    event: Argument = None
    upper: Argument = None
    truncate: Sequence[Argument] | None = None  # (low, high)
    trials: Argument = None
    exposure: Argument = None
    missing: str = "error"
    weighting: str | None = None  # one of WEIGHTINGS; if it is not stated, weights are frequencies
    resolution: Argument = None
    cluster: Argument = None  # the labels within which rows may depend on each other
    threshold: Argument = None  # rows hold their excess over it
    without: frozenset[Label] = frozenset()  # the keys of groups that are left empty
    mean_weights: MeanWeights | None = None
    peak_grid: Grid | None = None  # of rounded values, if thresholds are moved to halfway between two of them

    def with_roles(self, arguments: Mapping[str, Argument]) -> "Selection":
        """Return a copy with other arguments in some of the `ROLES`."""
        changed = replace(self)
        for role, given in arguments.items():
            setattr(changed, role, given)
        return changed

    @property
    def is_incomplete(self) -> bool:
        """Whether any value may be censored or rounded, or could not have been seen."""
        return not (self.event is None and self.upper is None and self.truncate is None and self.resolution is None)

    @property
    def brought(self) -> dict[str, Argument]:
        """What new rows must bring besides covariates: trials, exposure, precision and threshold, if given."""
        precision = self.weights if self.weighting == "precision" else None
        arguments = {
            "trials": self.trials,
            "exposure": self.exposure,
            "precision": precision,
            "threshold": self.threshold,
        }
        return {role: given for role, given in arguments.items() if given is not None}

    @property
    def by_role(self) -> dict[str, Argument]:
        """The arguments that give a number for each row, under the name of their column in `Rows`."""
        if self.truncate is not None and not (isinstance(self.truncate, tuple | list) and len(self.truncate) == 2):
            raise DataError("truncate must be a pair (low, high), each a number, a column or None")
        low, high = self.truncate or (None, None)
        arguments = {
            "precision" if self.weighting == "precision" else "w": self.weights,
            "event": self.event,
            "upper": self.upper,
            "trials": self.trials,
            "exposure": self.exposure,
            "low": low,
            "high": high,
            "resolution": self.resolution,
            "cluster": self.cluster,
            "threshold": self.threshold,
        }
        return {role: given for role, given in arguments.items() if given is not None}

    def named_columns(self) -> list[Label] | None:
        """Return the names among the arguments, or None if any column was passed as an array."""
        names: list[Label] = []
        for role in ROLES:
            given = getattr(self, role)
            if not is_listing(given):
                given = [given]
            elif len(given) > MOST_NAMES or role not in MAY_BE_SEVERAL:
                return None
            for each in given:
                if each is None or (may_be_number(role) and isinstance(each, Real)):
                    continue
                if not np.isscalar(each):
                    return None
                names.append(each)
        return names

    def references(self, table: Table) -> dict[str, Reference]:
        """Return the column that each argument in `by_role` refers to."""
        is_plain = self.weights is None and self.trials is None and self.exposure is None and self.cluster is None
        if is_plain and self.threshold is None and not self.is_incomplete:
            return {}  # without building any dict, which the quickest fits would notice
        return {
            role: refer(table, given, TITLES.get(role, role), may_be_number(role))
            for role, given in self.by_role.items()
        }


def may_be_number(role: str) -> bool:
    """Return whether a number in this role is every row's value, and not the name of a column."""
    return role in ("truncate", "low", "high", "trials", "exposure", "resolution", "threshold")


def unpacked(data: Data, selection: Selection) -> tuple[Data, Selection]:
    """Return SciPy's CensoredData as the columns of a response and its `upper`, and anything else unchanged."""
    if type(data).__name__ != "CensoredData":  # by name, since scipy.stats is slow to import
        return data, selection
    if any(argument is not None for argument in (selection.y, selection.event, selection.upper)):
        raise DataError("CensoredData already says what is censored: leave out y, event and upper.")
    per_row = [selection.by, selection.weights, selection.trials, selection.exposure, selection.resolution]
    per_row += [selection.cluster, selection.threshold, *(selection.truncate or ())]
    if any(np.asarray(argument).ndim for argument in per_row):
        raise DataError("CensoredData does not keep the order of its rows. With other columns, use event or upper.")
    # SciPy has no public way to read these.
    exact, left, right, interval = (vars(data)[name] for name in ("_uncensored", "_left", "_right", "_interval"))
    x = np.concatenate([exact, np.full(len(left), -np.inf), right, interval[:, 0]])
    upper = np.concatenate([exact, left, np.full(len(right), np.inf), interval[:, 1]])
    return {"data": x, "upper": upper}, replace(selection, y="data", upper="upper")
