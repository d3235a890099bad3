"""An array of distributions whose entries come from different families."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from thetahat.families.distribution import Distribution, Index

if TYPE_CHECKING:
    from thetahat.families.numerics import LogTails
    from thetahat.typing import Floats, Ints, Numbers


class Patchwork(Distribution):
    """One distribution for each group, where some groups' fits ended in a limiting family.

    Each of the `options` covers all the groups, and `choice` holds the index of the option that applies to each.
    """

    def __init__(self, params: dict[str, Numbers], options: Sequence[Distribution], choice: Ints) -> None:
        self.params = params
        self.shape = choice.shape
        self.discrete = options[0].discrete
        self.has_exact_zeros = options[0].has_exact_zeros
        self._options = options
        self._choice = choice

    def __getitem__(self, index: Index) -> Distribution:
        choice = self._choice[index]
        if not choice.ndim:
            return self._options[int(choice)][index]
        params: dict[str, Numbers] = {
            name: np.broadcast_to(value, self.shape)[index] for name, value in self.params.items()
        }
        return Patchwork(params, [option[index] for option in self._options], choice)

    def _chosen(self, results: Iterable[Numbers]) -> Floats:
        """Return, from one result for each option, the entries that apply."""
        return np.choose(self._choice, list(results))

    def log_density(self, x: Floats) -> Floats:
        return self._chosen(option.log_density(x) for option in self._options)

    def log_tails(self, x: Floats) -> LogTails:
        lowers, uppers = zip(*(option.log_tails(x) for option in self._options), strict=True)
        return self._chosen(lowers), self._chosen(uppers)

    def support_ends(self) -> tuple[Numbers, Numbers]:
        lows, highs = zip(*(option.support_ends() for option in self._options), strict=True)
        return self._chosen(lows), self._chosen(highs)

    def inverse_cdf(self, p: Floats) -> Floats:
        return self._chosen(option.inverse_cdf(p) for option in self._options)

    def first_moment(self) -> Floats:
        return self._chosen(option.first_moment() for option in self._options)

    def central_moment(self) -> Floats:
        return self._chosen(option.central_moment() for option in self._options)

    def __repr__(self) -> str:
        return f"{self._options[0]!r}, with limits in place of some"
