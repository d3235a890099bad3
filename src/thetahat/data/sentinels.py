"""Numbers such as -9999, which stand for a missing value and would pass for data."""

from collections.abc import Callable

import numpy as np

from thetahat.errors import DataError

SCREENED = 2**13  # values, evenly spaced, that are searched where reading a column costs next to nothing
FEWEST_OTHERS = 5  # values, for their range to say what is far from them
MANY_OTHERS = 20  # values, for a single negative one among them to stand out
FAR, VERY_FAR = 4, 10  # ranges of the other values


def _usual_codes() -> frozenset[float]:
    """Return runs of nines with either sign, and the fill values of well logs, rasters and NetCDF."""
    nines = [float(f"{'9' * whole}.{'9' * decimals}") for whole in range(2, 11) for decimals in range(5)]
    fills = [-8888, -7777, -6999, -999.25, -32767, -32768, -3.4028235e38, -3.402823e38, 9.96921e36]
    codes = [*nines, *(-nine for nine in nines), *fills]
    in_single_precision = [float(np.float32(code)) for code in codes if abs(code) < 1e5 or code in fills]
    return frozenset(codes + in_single_precision) - {1e4, -1e4, 1e5, -1e5}  # to which the longest runs round


CODES = _usual_codes()


def refuse_sentinels(
    values: np.ndarray, place: Callable[[int], str], advice: Callable[[str], str], screened: int | None = None
) -> None:
    """Refuse a usual code that lies apart from the column's other values.

    `place` names a row, and `advice` gets the code's text. With `screened`, only about so many values are searched.
    """
    searched = values
    if screened is not None:
        count = screened if values.flags.contiguous else screened // 8  # each scattered value is a trip to memory
        searched = np.ascontiguousarray(values[:: len(values) // count + 1])
    if not len(searched):
        return
    for extreme in (np.fmin.reduce(searched), np.fmax.reduce(searched)):
        if float(extreme) in CODES and _lies_apart(float(extreme), values):
            text = f"{extreme:.10g}" if abs(extreme) >= 1e5 else f"{extreme:.7g}"
            raise DataError(
                f"{place(int(np.argmax(values == extreme)))}: {text} lies apart from the other values, and looks "
                f"like a code for a missing one. {advice(text)}"
            )


def _lies_apart(code: float, values: np.ndarray) -> bool:
    """Return whether a code is too far from the column's other values to be one of them.

    A short code such as 99 could well be data, so it needs more evidence than -9999 does.
    """
    others = values[np.isfinite(values) & ~np.isin(values, list(CODES))].astype(float)
    is_repeated = bool(np.count_nonzero(values == code) > 1)
    if not len(others):
        return code <= -999
    low, high = float(others.min()), float(others.max())
    if code > -999 and (len(others) < FEWEST_OTHERS or low == high):
        return False
    if code < 0:
        is_telling = is_repeated or (code <= -999 and len(others) >= MANY_OTHERS)
        is_only_negative = low >= 0 and is_telling
        return is_only_negative or low - code > max(FAR * (high - low), -code / 2)
    if np.mean(np.floor(np.unique(others)) % 10 == 9) > 0.5:  # prices, such as 9, 19 and 99
        return False
    if not is_repeated and code < 999:
        return False
    return code - high > max((FAR if is_repeated else VERY_FAR) * (high - low), code / 2)
