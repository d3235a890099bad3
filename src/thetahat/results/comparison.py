"""`Comparison`: the ranking, as numbers and in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.families.distribution import public_call
from thetahat.inference import goodness
from thetahat.inference.intervals.questions import Interval
from thetahat.optimize.estimates import STATUSES, Status
from thetahat.report import tables
from thetahat.report.fits import MOST_GROUPS, _censoring, _count
from thetahat.report.page import Grid, Page, number
from thetahat.results.chosen import ChosenFit
from thetahat.results.fit import Fit

CRITERIA = {"aicc": "AICc", "aic": "AIC", "bic": "BIC", "kfold": "cross-validation"}
CLOSE_ERRORS, CLOSE_SCORE = 2, 4  # the score decides where one family contains the other, and errors vanish
FAR_SCORE = 10  # one outlying row makes the error as large as the excess, however large that is
PREFERENCE = 7  # the most score that a preferred family may be behind
LARGE_COUNT = 20
BAD_FIT = 0.05
MOST_NAMES = 6
CHOICE = "The intervals of `best` for quantiles and other functions allow for the choice of family."
PREFERRED = "A family of counts is put first where the data cannot tell it from the family with the lowest score."


class Scores(NamedTuple):
    """Arrays of (families, groups). Only a finite value is ranked."""

    criterion: str
    values: np.ndarray
    errors: np.ndarray
    n: np.ndarray  # of each group


@dataclass(eq=False, repr=False)
class Comparison:
    """Families, best first. `comparison[name]` is a family's `Fit`.

    With `by`, `best`, `ranking` and `close` are dicts from each group's key, and `comparison[name]` is a `Fits`.
    """

    _fits: dict[str, Any]
    _scores: Scores
    _quantiles: dict[str, np.ndarray]
    _refusals: dict[str, str]
    _unsuited: dict[str, str]
    _notes: list[str]
    _preferred: list[str]

    def __post_init__(self) -> None:
        first = next(iter(self._fits.values()))
        self._names, self.source, self.spec = np.array([*self._fits], object), first.source, first.spec
        self.sample = first.problem.sample
        self._keys = None if isinstance(first, Fit) else first._keys
        self._n, self.is_ranked = self._scores.n, np.isfinite(self._scores.values)
        self._chosen: dict[int, ChosenFit] = {}  # by group
        scores = np.where(self.is_ranked, self._scores.values, np.inf)
        self._order = np.argsort(scores, axis=0, kind="stable")
        if 0 < len(self._preferred) < len(self._names):
            self._put_preferred_first(scores)

    def _put_preferred_first(self, scores: np.ndarray) -> None:
        """Among many continuous families, one would often beat the true family of counts by chance."""
        is_eligible = np.isin(self._names, self._preferred)[:, None] & self._numbers["close"]
        is_eligible &= self._numbers["delta"] < PREFERENCE
        groups = np.flatnonzero(is_eligible.any(axis=0))
        firsts = np.where(is_eligible, scores, np.inf).argmin(axis=0)[groups]
        if np.any(firsts != self._order[0, groups]):
            self._notes = [*dict.fromkeys([*self._notes, PREFERRED])]
        scores[firsts, groups] = -np.inf
        self._order = np.argsort(scores, axis=0, kind="stable")

    _is_ranked = property(lambda self: self.is_ranked)

    @property
    def criterion(self) -> str:
        return self._scores.criterion

    @property
    def ranking(self) -> Any:
        """The names of the families that could be ranked, best first."""
        return self._by_group([self._among(self.is_ranked, group) for group in range(len(self._n))])

    @property
    def close(self) -> Any:
        """The families that the data cannot tell from the best, which is the first of them."""
        return self._by_group([self._among(self._numbers["close"], group) for group in range(len(self._n))])

    @property
    def best(self) -> Any:
        """The first family's `Fit`, whose intervals for functions allow for the choice of family.

        With `by`, a group in which none could be ranked has None.
        """
        if self._keys is None and not self.is_ranked.any():
            raise DataError(f"There is no best family. {self.message}")
        return self._by_group([self._best(group) for group in range(len(self._n))])

    @public_call
    def interval(self, of: Any, level: float = 0.95, side: str = "both", rows: Any = None) -> Interval:
        """Return an interval for a function of the distribution that allows for the choice of family, as
        `best.interval` does. With `by` its ends are arrays in the order of the groups, NaN where none is ranked."""
        if not callable(of):
            raise DataError("Families differ in their parameters. Ask for a function, such as lambda d: d.mean().")
        if self._keys is None:
            return self.best.interval(of, level, side, rows)
        if rows is not None or self.spec.formulas:
            raise DataError("Each group has its own rows. Take comparison.best[key].interval.")
        ends = [best.interval(of, level, side) if best else None for best in self.best.values()]
        unknown_ends = np.nan * np.array(next(filter(None, ends), (0, 0)))
        low, high = np.stack([each or unknown_ends for each in ends], axis=1)
        return Interval(low, high, "over the families of each group")

    def __getitem__(self, name: Any) -> Any:
        name = getattr(name, "name", name)
        if name in self._unsuited:
            raise KeyError(f"{name} has no fit. {self._unsuited[name]}")
        if name not in self._fits:
            raise KeyError(str(unknown("family", name, self._fits)))
        return self._fits[name]

    def __iter__(self) -> Iterator[str]:
        """The families that were fitted, ranked or not."""
        return iter(self._fits)

    def group(self, key: Any) -> Comparison:
        """With `by`, the comparison within one group."""
        if self._keys is None:
            raise DataError("This comparison has no groups: it was made without by.")
        fits, at = {name: fit[key] for name, fit in self._fits.items()}, [self._keys.position(key)]
        scores = Scores(self.criterion, self._scores.values[:, at], self._scores.errors[:, at], self._n[at])
        quantiles = {title: values[:, at] for title, values in self._quantiles.items()}
        return Comparison(fits, scores, quantiles, self._refusals, self._unsuited, self._notes, self._preferred)

    def _by_group(self, values: list[Any]) -> Any:
        return values[0] if self._keys is None else dict(zip(self._keys.listed, values, strict=True))

    def _among(self, mask: np.ndarray, group: int) -> list[str]:
        order = self._order[:, group]
        return self._names[order[mask[order, group]]].tolist()

    def _fit(self, at: int, group: int) -> Fit:
        fit = self._fits[self._names[at]]
        return fit if self._keys is None else Fit(fit.problem, fit.estimates, group)

    def _best(self, group: int) -> ChosenFit | None:
        if group not in self._chosen and self.is_ranked[:, group].any():
            first, *others = (self._fit(at, group) for at in self._order[:, group] if self.is_ranked[at, group])
            rivals = [fit for fit in others if _are_alike(first, fit)]
            self._chosen[group] = ChosenFit(first, rivals)
        return self._chosen.get(group)

    def _reason(self, at: int, group: int) -> str:
        """Why a family is not ranked."""
        fit = self._fit(at, group)
        if fit.estimates.status[fit.group_index] > Status.BOUNDARY:
            return fit.message
        if self.criterion != "kfold":
            return f"There are too few rows to estimate the error of {fit.estimates.free} parameters."
        is_impossible = self._scores.values[at, group] == np.inf
        return f"Fitted without one of the folds, it {'rules out a row of it' if is_impossible else 'has no estimate'}."

    @cached_property
    @public_call
    def _numbers(self) -> dict[str, np.ndarray]:
        values, errors = np.where(self.is_ranked, self._scores.values, np.nan), self._scores.errors
        gaps, fits = values - np.fmin.reduce(values, axis=0), self._fits.values()
        sizes = np.array([np.atleast_1d(fit.estimates.degrees_of_freedom[fit.group_index]) for fit in fits])
        odds, excess = np.exp(-gaps / 2), gaps / (2 * self._n)
        return {
            "status": STATUSES[np.array([np.atleast_1d(fit.estimates.status[fit.group_index]) for fit in fits])],
            "parameters": sizes.astype(int) if np.all(sizes % 1 == 0) else sizes,
            "loglik": np.array([np.atleast_1d(fit.loglik) for fit in fits]),
            self.criterion: values,
            "delta": gaps,
            "cross_entropy": values / (2 * self._n),
            "excess_kl": excess,
            "se": errors,
            "weight": odds / np.nansum(odds, axis=0),
            "close": ((excess <= CLOSE_ERRORS * errors) & (gaps < FAR_SCORE)) | (gaps < CLOSE_SCORE),
        } | self._quantiles

    def table(self) -> tables.Table:
        """A row for each family, best first; with `by`, for each family in each group."""
        families, groups = self._order.T.ravel(), np.repeat(np.arange(len(self._n)), len(self._names))
        ranked = self.is_ranked[families, groups]
        columns: dict[Any, Any] = {"family": self._names[families]}
        columns["rank"] = np.where(ranked, 1 + np.arange(len(ranked)) % len(self._names), np.nan)
        columns |= {title: values[families, groups] for title, values in self._numbers.items()}
        columns["reason"] = np.full(len(ranked), "", object)
        columns["reason"][~ranked] = [*map(self._reason, families[~ranked], groups[~ranked].tolist())]
        for name, reason in self._refusals.items():
            filler = {"family": name, "status": "unsuitable", "close": False, "reason": reason}
            for title, values in columns.items():
                columns[title] = np.append(values, [filler.get(title, np.nan)] * len(self._n))
            groups = np.append(groups, np.arange(len(self._n)))
        keys = {} if self._keys is None else self._keys.columns
        columns = {f"{name} (group)" if name in columns else name: keys[name][groups] for name in keys} | columns
        order = np.argsort(groups, kind="stable")
        return tables.Table({title: values[order] for title, values in columns.items()}, list(self._notes))

    def to_frame(self) -> Any:
        """The same as a pandas table."""
        import pandas as pd

        return pd.DataFrame(self.table().columns)

    @cached_property
    def _checks(self) -> list[goodness.Goodness | str]:
        """The goodness of fit of the best, in each group that is shown, or why there is none."""

        def check(fit: Fit | None) -> goodness.Goodness | str:
            if self.source.elsewhere:
                return "The data was read in blocks, and the test needs all its rows in memory."
            try:
                return (
                    goodness.at_a_glance(fit.problem, fit.estimates, fit.group_index) if fit else "No family is ranked."
                )
            except DataError as error:
                return str(error)

        return [check(self._best(group)) for group in range(min(len(self._n), MOST_GROUPS))]

    @property
    def message(self) -> str:
        """The verdict in words."""
        checks = self._checks
        is_bad = [not isinstance(check, str) and check.pvalue < BAD_FIT for check in checks]
        if self._keys is not None:
            wins = Counter(np.where(self.is_ranked.any(axis=0), self._names[self._order[0]], "none could be ranked"))
            text = f"Best of {len(self._n):,} groups: {', '.join(f'{k} in {n:,}' for k, n in wins.most_common())}."
            bad = f" Even the best fits badly in {sum(is_bad)} of the {len(checks)} shown (p < {BAD_FIT})."
            return text + bad * any(is_bad)
        if not self.ranking:
            return f"No family could be ranked. {self._names[0]}: {self._reason(0, 0)}"
        sample = self.best.source
        if sample.levels is None and sample.rows.columns.keys() <= {"x", "w"}:
            low, high = (end[self.best.group_index] for end in sample.rows.extremes)
            if low == high:
                return f"All values are equal, to {number(low, 6)}, so the ranking says nothing about their spread."
        (best, *rivals), check = self.close, checks[0]
        text = f"{best} is best{'' if self.ranking[1:] else ', as the only family ranked'}."
        if rivals:
            text += f" Too close to call: {_listing(rivals, MOST_NAMES)}."
        elif self.ranking[1:]:
            text += " No other comes close."
        for title, values in self._quantiles.items() if rivals and self.spec.family.response == "number" else ():
            among = values[self._numbers["close"]]
            text += f" Among these, {title} runs from {number(among.min(), 4)} to {number(among.max(), 4)}."
        if isinstance(check, str):
            return f"{text} Its fit was not tested: {check}"
        p = f"p {'≤' if check.pvalue <= 1 / (1 + check.repeats) else '='} {check.pvalue:.2g}"
        outcome = f"Even {best} fits badly" if is_bad[0] else f"A test of {best} finds no misfit"
        return f"{text} {outcome} (Anderson-Darling, {p})."

    @public_call
    def page(self) -> Page:
        """The printout."""
        sample, first = self.source, next(iter(self._fits.values()))
        title = f"Families for {_listing([str(response.name) for response in sample.responses], MOST_NAMES)}"
        if self._keys is not None:
            title += f" by {', '.join(map(str, self._keys.columns))}"
        elif sample.keys is not None:
            title += f" in {sample.keys.subset([first.group_index]).listed[0]!r}"
        title += f", n = {_count(self._n.sum())}{'' if self._keys else _censoring(sample, first.group_index)}"
        grid, notes = self._of_families() if self._keys is None else self._of_groups()
        notes += _not_ranked(self._refusals)
        notes += [f"Formula: {text}" for text in self.spec.formulas.values()]
        notes += [f"Rows left out for missing values: {sample.dropped:,}."] * bool(sample.dropped)
        grids = [grid] if grid.rows else []
        return Page(f"{title}, ranked by {CRITERIA[self.criterion]}", self.message, grids, notes + self._notes)

    def _of_families(self) -> tuple[Grid, list[str]]:
        rows: list[list[Any]] = []
        reasons = {}
        for at in self._order[:, 0]:
            name, own = self._names[at], {title: values[at, 0] for title, values in self._numbers.items()}
            if not self.is_ranked[at, 0]:
                reasons[name] = self._reason(at, 0)
                continue
            verdict = "best" if not rows else "close" if own["close"] else ""
            cells = [f"{own['delta']:.1f}", *(f"{round(own[title], 9):.2g}" for title in ("excess_kl", "se"))]
            cells += [f"{own['weight']:.3f}", *(number(own[title], 5) for title in self._quantiles)]
            rows.append([name + "*" * (own["status"] == "boundary"), verdict, int(own["parameters"]), *cells])
        legend = ["Excess KL is over the best family, in nats for each row."] * bool(rows)
        legend += [CHOICE] * (len(self.close) > 1)
        legend += ["* The best fit is a limit of the family; its message says which."] * any("*" in r[0] for r in rows)
        score = "Δ deviance" if self.criterion == "kfold" else f"Δ {CRITERIA[self.criterion]}"
        header = ["family", "", "parameters", score, "excess KL", "se", "weight", *self._quantiles]
        return Grid(header, rows, 2), legend + _not_ranked(reasons)

    def _of_groups(self) -> tuple[Grid, list[str]]:
        assert self._keys is not None
        rows, keys = [], self._keys.columns
        for group, check in enumerate(self._checks):
            at, labels = self._order[0, group], [str(column[group]) for column in keys.values()]
            best, *rivals = self._among(self._numbers["close"], group) or ["none"]
            cells = [""] * (2 + len(self._quantiles))
            if self.is_ranked[at, group]:
                cells = [
                    f"{self._numbers['weight'][at, group]:.3f}",
                    "" if isinstance(check, str) else f"{check.pvalue:.2g}",
                ]
                cells += [number(values[at, group], 5) for values in self._quantiles.values()]
            rows.append([*labels, best, _listing(rivals, 2), _count(self._n[group]), *cells])
        header = [*keys, "best", "too close to call", "n", "weight", "p", *self._quantiles]
        notes = ["p is the best family's goodness of fit. The table of results has every family in every group."]
        notes += [f"{len(self._n) - len(rows):,} more groups are not shown."] * (len(self._n) > len(rows))
        notes += [f"Where p is blank: {check}" for check in self._checks if isinstance(check, str)][:1]
        return Grid(header, rows, len(keys) + 2), notes

    def plot(self, kind: str | None = None, **options: Any) -> Any:
        """A Matplotlib figure of the leading families over the data."""
        from thetahat.report.plots import plot

        return plot(self, kind, **options)

    def __repr__(self) -> str:
        return self.page().text()

    def _repr_html_(self) -> str:
        return self.page().html()


def _are_alike(fit: Fit, other: Fit) -> bool:
    """Return whether a function means the same for both. For counts and measurements, half a unit must not matter."""
    if fit.family.support.whole == other.family.support.whole:
        return True
    return bool(fit.source.rows.extremes[0][fit.group_index] >= LARGE_COUNT)


def _not_ranked(reasons: dict[str, str]) -> list[str]:
    """One note for the families whose reasons begin with the same sentence. The table has each in full."""
    alike: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        alike.setdefault(reason.partition(". ")[0].rstrip("."), []).append(name)
    return [
        f"{', '.join(names)} are not ranked: {why}." if names[1:] else f"{names[0]} is not ranked: {reasons[names[0]]}"
        for why, names in alike.items()
    ]


def _listing(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
