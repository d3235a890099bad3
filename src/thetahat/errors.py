"""What thetahat raises and warns."""

import difflib
from collections.abc import Hashable, Iterable

LISTED_NAMES = 12


class DataError(ValueError):
    """The input cannot be used; the message says where and why."""


class RowsNeeded(DataError):
    """What was asked for reads single rows, and they are not at hand."""


class CensoredCell(DataError):
    """A cell such as "<0.5" stands where a number is needed. The table's `bounds` can read its column."""

    def __init__(self, message: str, column: Hashable = None) -> None:
        super().__init__(message)
        self.column = column


class UnseenLabel(DataError):
    """A response has a label for which the model has no parameter."""


class NoPosteriorError(DataError):
    """The input was usable, but its posterior is improper or could not be verified."""


class FitWarning(UserWarning):
    """A fit has no usable estimate; the message says why and what to try."""


def unknown(kind: str, name: object, known: Iterable[object]) -> DataError:
    """Return the error for a name that does not exist, with the nearest one that does."""
    names = [str(each) for each in known]
    folded = {each.casefold(): each for each in names}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    if nearest:
        return DataError(f"Unknown {kind} {name!r}. Did you mean {folded[nearest[0]]!r}?")
    more = ", ..." if len(names) > LISTED_NAMES else ""
    return DataError(f"Unknown {kind} {name!r}. Choose from: {', '.join(names[:LISTED_NAMES])}{more}")
