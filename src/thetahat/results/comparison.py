"""`Comparison`: families that were fitted to the same data, best first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.families.calls import public_call
from thetahat.inference import goodness
from thetahat.inference.intervals import Interval
from thetahat.inference.intervals.estimands import Stacked
from thetahat.optimize.estimates import STATUSES, Status
from thetahat.report import tables
from thetahat.report.fits import MOST_GROUPS
from thetahat.results import comparison_text
from thetahat.results.chosen import ChosenFit
from thetahat.results.comparison_text import CRITERIA
from thetahat.results.fit import Fit, Fits
from thetahat.results.ranking import Scores, rank

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from thetahat.families.family import Family
    from thetahat.report.page import Page
    from thetahat.report.protocols import Quantity
    from thetahat.typing import Data, Floats, Label

__all__ = ["CRITERIA", "Comparison", "Scores"]

LARGE_COUNT = 20  # from which half a unit does not matter
PREFERRED = "A family of counts is put first where the data cannot tell it from the family with the lowest score."


@dataclass(eq=False, repr=False)
class Comparison:
    """Families, best first, as `th.compare` returns them. `comparison[name]` is a family's `Fit`.

    With `by`, `best`, `ranking` and `close` are dicts from each group's key, and `comparison[name]` is a `Fits`.

    Attributes:
        fits: Each family's fit, by name.
        scores: Their scores, in the same order.
        quantiles: Further columns of the table, by title, each as (families, groups).
        refusals: Why a family that was asked for has no fit. These are shown.
        unsuited: The same for every family without a fit.
        notes: What the printout adds.
        preferred: The families that are put first where they are close.

    Example:
        >>> comparison = th.compare(th.gamma(2, 1).sample(200, seed=0), ["normal", "gamma"])
        >>> comparison["gamma"].aic < comparison["normal"].aic
        True
    """

    fits: dict[str, Fit | Fits]
    scores: Scores
    quantiles: dict[str, Floats]
    refusals: dict[str, str]
    unsuited: dict[str, str]
    notes: list[str]
    preferred: list[str]

    def __post_init__(self) -> None:
        self.first = next(iter(self.fits.values()))
        self.spec = self.first.spec
        self.sample = self.first.problem.sample
        self.group_keys = self.sample.keys if isinstance(self.first, Fits) else None
        self.names = np.array([*self.fits], object)
        self.ranks = rank(self.scores, np.isin(self.names, self.preferred))
        self.is_ranked = self.ranks.is_ranked
        if self.ranks.has_promoted and PREFERRED not in self.notes:
            self.notes = [*self.notes, PREFERRED]
        self._best_by_group: dict[int, ChosenFit] = {}

    @property
    def criterion(self) -> str:
        """What the families are ranked by: "aicc", "aic", "bic" or "kfold".

        Example:
            >>> th.compare([1.0, 2.0, 6.0, 4.0], ["normal", "gamma"]).criterion
            'aicc'
        """
        return self.scores.criterion

    @property
    def ranking(self) -> Any:
        """The names of the families that could be ranked, best first: a list, or with `by` a dict of lists.

        Example:
            >>> th.compare(th.gamma(2, 1).sample(200, seed=0), ["normal", "gamma"]).ranking
            ['gamma', 'normal']
        """
        return self._by_group(lambda group: self.names[self.ranks.among(self.is_ranked, group)].tolist())

    @property
    def close(self) -> Any:
        """The best family's name, then those that the data cannot tell from it: a list, or with `by` a dict of lists.

        Example:
            >>> th.compare([1.0, 2.0, 6.0, 4.0], ["normal", "gamma"]).close
            ['gamma', 'normal']
        """
        return self._by_group(lambda group: self.names[self.ranks.among(self.ranks.is_close, group)].tolist())

    @property
    def best(self) -> Any:
        """The first family's `Fit`, whose intervals for functions allow for the choice of family.

        With `by` it is a dict, in which a group where none could be ranked has None.

        Example:
            >>> th.compare(th.gamma(2, 1).sample(200, seed=0), ["normal", "gamma"]).best.family.name
            'gamma'
        """
        if self.group_keys is None and not self.is_ranked.any():
            raise DataError(f"There is no best family. {self.message}")
        return self._by_group(self._best)

    @property
    def message(self) -> str:
        """The verdict in words: which family is best, which come close, and whether even the best fits badly.

        Example:
            >>> th.compare(th.gamma(2, 1).sample(200, seed=0), ["normal", "gamma"]).message[:36]
            'gamma is best. No other comes close.'
        """
        return comparison_text.message(self)

    @public_call
    def interval(self, of: Quantity, level: float = 0.95, side: str = "both", rows: Data = None) -> Interval:
        """Return an interval that allows for the choice of family, as `best.interval` does.

        Args:
            of: A function of the distribution, such as `lambda d: d.quantile(0.99)`.
            level: The probability that the interval covers the truth.
            side: "both", or "lower" or "upper" for a single bound.
            rows: Where the function is wanted, as for `Fit.distribution`.

        Returns:
            `(low, high)`. With `by` they are arrays in the order of the groups, NaN where no family is ranked.

        Example:
            >>> comparison = th.compare(th.gamma(2, 1).sample(200, seed=0), ["normal", "gamma"])
            >>> low, high = comparison.interval(lambda d: d.mean())
            >>> low < 2 < high
            True
        """
        if not callable(of):
            raise DataError("Families differ in their parameters. Ask for a function, such as lambda d: d.mean().")
        if self.group_keys is None:
            return self.best.interval(of, level, side, rows)
        if rows is not None or self.spec.formulas:
            raise DataError("Each group has its own rows. Take comparison.best[key].interval.")
        intervals = [best.interval(of, level, side) if best else None for best in self.best.values()]
        any_interval = next(filter(None, intervals), (0, 0))
        unknown_ends = np.full(np.shape(any_interval), np.nan)
        low, high = np.stack([interval or unknown_ends for interval in intervals], axis=1)
        return Interval(low, high, "over the families of each group", Stacked(intervals, low.shape[1:]))

    def __getitem__(self, family: str | Family) -> Any:
        """Return a family's `Fit`, or with `by` its `Fits`."""
        name = str(getattr(family, "name", family))
        if name in self.unsuited:
            raise KeyError(f"{name} has no fit. {self.unsuited[name]}")
        if name not in self.fits:
            raise KeyError(str(unknown("family", name, self.fits)))
        return self.fits[name]

    def __iter__(self) -> Iterator[str]:
        """Return the names of the families that were fitted, ranked or not."""
        return iter(self.fits)

    def group(self, key: Label) -> Comparison:
        """Return the comparison within the group that has this key.

        Example:
            >>> values = th.gamma(2, 1).sample(400, seed=0)
            >>> th.compare(values, ["normal", "gamma"], by=["a", "b"] * 200).group("a").ranking
            ['gamma', 'normal']
        """
        if self.group_keys is None:
            raise DataError("This comparison has no groups: it was made without by.")
        fits = {name: self[name][key] for name in self}
        group = self.group_keys.position(key)
        quantiles = {title: values[:, [group]] for title, values in self.quantiles.items()}
        return replace(self, fits=fits, scores=self.scores.of_group(group), quantiles=quantiles)

    @public_call
    def without_data(self) -> Comparison:
        """Return the comparison without its rows. It prints as before, and each fit can do what a loaded one can.

        Example:
            >>> th.compare(th.gamma(2, 1).sample(200, seed=0), ["normal", "gamma"]).without_data().ranking
            ['gamma', 'normal']
        """
        light = replace(self, fits={name: fit.without_data() for name, fit in self.fits.items()})
        light.checks = self.checks
        return light

    def table(self) -> tables.Table:
        """Return plain `columns`, with a row for each family, best first; with `by`, for each family in each group.

        Example:
            >>> th.compare([1.0, 2.0, 6.0, 4.0], ["normal", "gamma"]).table().columns["rank"].tolist()
            [1.0, 2.0]
        """
        family_count, group_count = self.is_ranked.shape
        families = self.ranks.order.T.ravel()
        groups = np.repeat(np.arange(group_count), family_count)
        is_ranked = self.is_ranked[families, groups]
        columns: dict[Label, np.ndarray] = {"family": self.names[families]}
        columns["rank"] = np.where(is_ranked, np.tile(1 + np.arange(family_count), group_count), np.nan)
        for name, values in self.numbers.items():
            columns[name] = values[families, groups]
        columns["reason"] = np.full(len(is_ranked), "", object)
        columns["reason"][~is_ranked] = [*map(self.reason, families[~is_ranked], groups[~is_ranked].tolist())]

        for name, reason in self.refusals.items():
            cells: dict[Label, object] = {"family": name, "status": "unsuitable", "close": False, "reason": reason}
            for title, values in columns.items():
                columns[title] = np.append(values, np.array([cells.get(title, np.nan)] * group_count))
            groups = np.append(groups, np.arange(group_count))
        if self.group_keys is not None:
            keys = self.group_keys.columns
            columns = {f"{by} (group)" if by in columns else by: keys[by][groups] for by in keys} | columns
        order = np.argsort(groups, kind="stable")
        return tables.Table({title: values[order] for title, values in columns.items()}, list(self.notes))

    def to_frame(self) -> pd.DataFrame:
        """Return the same as `table`, as a pandas table.

        Example:
            >>> th.compare([1.0, 2.0, 6.0, 4.0], ["normal", "gamma"]).to_frame()["family"].tolist()
            ['gamma', 'normal']
        """
        import pandas as pd

        return pd.DataFrame(self.table().columns)

    @public_call
    def page(self) -> Page:
        """Return the printout, which has `text()` and `html()`.

        Example:
            >>> th.compare({"x": [1.0, 2.0, 6.0, 4.0]}, ["normal", "gamma"]).page().text().splitlines()[0]
            'Families for x, n = 4, ranked by AICc'
        """
        return comparison_text.page(self)

    def plot(self, kind: str | None = None, **options: object) -> Figure:
        """Return a Matplotlib figure of the leading families over the data.

        Args:
            kind: One panel, such as "qq". The default is the panels that suit the data.
            options: Those of the panels, and the `families` to draw.

        Example:
            >>> len(th.compare([1.0, 2.0, 6.0, 4.0], ["normal", "gamma"]).plot("qq").axes)
            1
        """
        from thetahat.report.plots import plot

        return plot(self, kind, **options)

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()

    @cached_property
    def numbers(self) -> dict[str, np.ndarray]:
        """The table's columns that are computed, by title, each as (families, groups)."""
        fits, ranks = self.fits.values(), self.ranks
        statuses = np.array([np.atleast_1d(fit.estimates.status[fit.group_index]) for fit in fits])
        sizes = np.array([np.atleast_1d(fit.estimates.degrees_of_freedom[fit.group_index]) for fit in fits])
        with np.errstate(all="ignore"):
            return {
                "status": STATUSES[statuses],
                "parameters": sizes.astype(int) if np.all(sizes % 1 == 0) else sizes,
                "loglik": np.array([np.atleast_1d(fit.loglik) for fit in fits]),
                self.criterion: ranks.score,
                "delta": ranks.delta,
                "cross_entropy": ranks.score / (2 * self.scores.n),
                "excess_kl": ranks.excess_kl,
                "se": self.scores.errors,
                "weight": ranks.weight,
                "close": ranks.is_close,
                **self.quantiles,
            }

    @cached_property
    def checks(self) -> list[goodness.Goodness | str]:
        """The best family's goodness of fit in each group that is printed, or why it has none."""
        return [self._check(group) for group in range(min(len(self.scores.n), MOST_GROUPS))]

    def _check(self, group: int) -> goodness.Goodness | str:
        if self.first.kept is None and not self.sample.source.is_in_memory:
            return "The data was read in blocks, and the test needs all its rows in memory."
        best = self._best(group)
        if best is None:
            return "No family is ranked."
        try:
            best.problem.sample.source.require_rows()
            return goodness.at_a_glance(best.problem, best.estimates, best.group_index)
        except DataError as error:
            return str(error)

    def reason(self, position: int, group: int) -> str:
        """Return why the family at this position of `fits` is not ranked in a group."""
        fit = self._fit(position, group)
        if fit.estimates.status[fit.group_index] > Status.BOUNDARY:
            return fit.message
        if self.criterion != "kfold":
            return f"There are too few rows to estimate the error of {fit.estimates.free} parameters."
        is_impossible = self.scores.values[position, group] == np.inf
        return f"Fitted without one of the folds, it {'rules out a row of it' if is_impossible else 'has no estimate'}."

    def _by_group(self, answer: Callable[[int], object]) -> object:
        """Return the one group's answer, or with `by` a dict of them all."""
        if self.group_keys is None:
            return answer(0)
        return {key: answer(group) for group, key in enumerate(self.group_keys.listed)}

    def _fit(self, position: int, group: int) -> Fit:
        fit = self.fits[self.names[position]]
        return fit.at(group) if isinstance(fit, Fits) else fit

    def _best(self, group: int) -> ChosenFit | None:
        if group not in self._best_by_group and self.is_ranked[:, group].any():
            first, *others = (self._fit(position, group) for position in self.ranks.among(self.is_ranked, group))
            rivals = [fit for fit in others if _are_alike(first, fit)]
            self._best_by_group[group] = ChosenFit(first, rivals)
        return self._best_by_group.get(group)


def _are_alike(fit: Fit, other: Fit) -> bool:
    """Return whether a function means the same for both. For counts and measurements, half a unit must not matter."""
    if fit.family.support.whole == other.family.support.whole:
        return True
    least, _ = fit.problem.sample.rows.extremes
    return bool(least[fit.group_index] >= LARGE_COUNT)
