"""Columns that say whether something happened: a yes-or-no response, and `event`."""

import numpy as np

from thetahat.data.columns import Reference
from thetahat.errors import CensoredCell, DataError
from thetahat.families.domains import Range

# The word for 0 and the word for 1. They are fixed, so that a block or a new row is read as all the others were.
WORD_PAIRS = (("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"))
MOST_SPELLINGS = 32  # of two words, in any case and with stray spaces


def response_numbers(response: Reference, support: Range) -> np.ndarray:
    """Return a response as numbers. Where the only values are 0 and 1, Yes and True count as 1."""
    try:
        return response.numbers()
    except DataError as error:
        is_binary = support.whole and support.high == 1
        answers = None if isinstance(error, CensoredCell) else _yes_or_no(response)
        if answers is not None and is_binary:
            return answers
        if answers is not None:
            raise _with_advice(error, 'For a yes-or-no outcome, use the family "bernoulli".') from None
        if is_binary:
            choice = f'say which label counts as 1: formula="({_example(response)}) ~ 1"'
            raise _with_advice(error, f"Write 1 and 0, or Yes and No, or {choice}.") from None
        raise


def _yes_or_no(column: Reference) -> np.ndarray | None:
    """Return 1 for yes, 0 for no and NaN for a gap, or None if the column has other labels."""
    codes, levels = column.table.labels(column.name)
    is_used = np.bincount(codes + 1, minlength=len(levels) + 1)[1:] > 0
    if np.count_nonzero(is_used) > MOST_SPELLINGS:
        return None
    words = np.array([str(level).strip().lower() for level in levels.tolist()], object)
    for no, yes in WORD_PAIRS:
        if set(words[is_used]) <= {no, yes}:
            return np.append(words == yes, np.nan)[codes]
    return None


def _with_advice(error: DataError, advice: str) -> DataError:
    return DataError(f"{str(error).rstrip('.')}. {advice}")


def event_numbers(event: Reference) -> np.ndarray:
    """Return the column `event` as numbers. Labels are refused, since only the user knows which means a failure."""
    try:
        return event.numbers()
    except DataError as error:
        advice = f'event takes 1 and 0, or a comparison that holds where y was observed: event="{_example(event)}".'
        raise _with_advice(error, advice) from None


def _example(column: Reference) -> str:
    """Return a comparison of the column with the first of its labels, for a message."""
    name = str(column.name)
    codes, levels = column.table.labels(column.name)
    label = levels.tolist()[codes[np.argmax(codes >= 0)]]
    return f"{name if name.isidentifier() else f'`{name}`'} == {str(label)!r}"
