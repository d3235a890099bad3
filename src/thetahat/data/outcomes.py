"""Columns that say whether something happened: a yes-or-no response, and `event`."""

import numpy as np

from thetahat.data.columns import Reference
from thetahat.errors import DataError
from thetahat.families.domains import Range

# The word for 0 and the word for 1. They are fixed, so that a block or a new row is read as all the others were.
WORD_PAIRS = (("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"))


def response_numbers(response: Reference, support: Range) -> np.ndarray:
    """Return a response as numbers. Where the only values are 0 and 1, Yes and True count as 1."""
    try:
        return response.numbers()
    except DataError as error:
        if not (support.whole and support.high == 1):
            raise
        codes, levels = response.table.labels(response.name)
        words = [str(level).strip().lower() for level in levels.tolist()]
        used = {words[code] for code in np.unique(codes[codes >= 0]).tolist()}
        for no, yes in WORD_PAIRS:
            if used <= {no, yes}:
                return np.array([*(word == yes for word in words), np.nan], float)[codes]
        advice = f'Write 1 and 0, or Yes and No, or say which label counts as 1: formula="({_example(response)}) ~ 1".'
        raise DataError(f"{str(error).rstrip('.')}. {advice}") from None


def event_numbers(event: Reference) -> np.ndarray:
    """Return the column `event` as numbers. Labels are refused, since only the user knows which means a failure."""
    try:
        return event.numbers()
    except DataError as error:
        advice = f'event takes 1 and 0, or a comparison that holds where y was observed: event="{_example(event)}".'
        raise DataError(f"{str(error).rstrip('.')}. {advice}") from None


def _example(column: Reference) -> str:
    """A comparison of the column with the first of its labels."""
    name = str(column.name)
    codes, levels = column.table.labels(column.name)
    label = levels.tolist()[codes[np.argmax(codes >= 0)]]
    return f"{name if name.isidentifier() else f'`{name}`'} == {str(label)!r}"
