"""What a model says about each new row."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from thetahat.data.columns import Reference
from thetahat.data.labels import level_key, spelt_out
from thetahat.data.outcomes import response_numbers
from thetahat.data.table import Bounds, Table, data_columns
from thetahat.errors import CensoredCell, DataError
from thetahat.models.formulas import conditions, factors, predictors
from thetahat.models.formulas.expression import name_of


class Scorer:
    """`method` is "predict" or "distribution"."""

    def __init__(self, result: Any, table: Table, quantiles: list[float], method: str) -> None:
        self._result, self._quantiles, self._method = result, quantiles, method
        spec, sample, covariates = result.spec, result.source, result.problem.covariates
        self._expression, selection = predictors.response_of(spec.formulas), spec.selection
        self._is_computed = self._expression is not None and name_of(self._expression.tree) is None
        self._keys = [*map(table.find, sample.keys.columns)] if hasattr(result, "keys") else []
        brought = [each for each in (selection.trials, selection.exposure) if isinstance(each, str)]
        brought += [role for role in ("trials", "exposure") if getattr(selection, role) and role in table.names]
        brought += _present(table, [selection.brought.get("precision")])
        brought += factors.columns_among(covariates.predictors.names, table) if covariates else []
        self._brought = [*dict.fromkeys(map(table.find, brought))]
        needed = [*self._keys, *self._brought]

        wanted = [each.name for each in sample.responses]
        if self._expression:
            wanted = factors.columns_among(self._expression.names, table)
            wanted = [] if factors.stateful_calls(self._expression) else wanted  # what it learnt is not kept
        self._wanted, self._responses, self._unscored = wanted, _present(table, wanted), 0
        others = [name for name in data_columns(table) if name not in needed]
        if not self._responses and wanted in (["data"], [*range(len(wanted))]) and len(others) == len(wanted):
            self._responses = others  # an array's columns have only their places
        if 0 < len(self._responses) < len(wanted):
            for name in wanted:
                table.find(name)
        self._condition = conditions.condition_of(selection.event, table)
        events = factors.columns_among(self._condition.names, table) if self._condition else [selection.event]
        self._event, self._upper = _present(table, events), _present(table, [selection.upper])
        self._names = [*dict.fromkeys([*needed, *self._responses, *self._event, *self._upper])] or table.names[:1]
        self._shown_as_text: dict[Hashable, bool] = dict.fromkeys(set(self._upper) & set(self._responses), True)

    def blocks(self, table: Any) -> Iterator[Table]:
        is_empty = True
        for block in filter(len, (load() for load in table.blocks(self._names))):
            is_empty = False
            yield block
        if is_empty:
            raise DataError("There are no new rows.")

    @property
    def notes(self) -> list[str]:
        """What the blocks so far have been left without."""
        notes = [f"{self._unscored:,} row(s) lack a value that the model needs, so their scores are nan."]
        notes *= bool(self._unscored)
        if self._wanted and not self._responses:
            notes.append(f"There is no logpdf or pvalue, since the file has no column {self._wanted[0]!r}.")
        return notes

    def columns(self, rows: Table) -> dict[Any, np.ndarray]:
        gaps = factors.gaps(rows, [*map(str, self._brought)])
        gaps += [rows.labels(name)[0] < 0 for name in self._keys]
        whole = np.flatnonzero(~np.any([np.zeros(len(rows), bool), *gaps], axis=0))
        self._unscored += len(rows) - len(whole)
        found = self._scores(rows if len(whole) == len(rows) else _Some(rows, whole)) if len(whole) else {}
        scores = {name: np.full(len(rows), np.nan) for name in self._titles}
        for name, column in found.items():
            scores[name][whole] = column
        given = {name: spelt_out(rows, name) for name in self._keys}
        given |= {name: self._shown_covariate(rows, name) for name in self._brought if name not in given}
        given |= {name: self._shown_response(rows, name) for name in self._responses}
        return {f"{name} (data)" if name in scores else str(name): column for name, column in given.items()} | scores

    def _shown_covariate(self, rows: Table, name: Hashable) -> np.ndarray:
        if rows.is_numeric(name) and not self._shown_as_text.get(name):
            with suppress(DataError):  # the model has read it, so C() takes it as labels
                return rows.numbers(name).astype(float, copy=False)
        self._shown_as_text[name] = True
        return spelt_out(rows, name)

    def _shown_response(self, rows: Table, name: Hashable) -> np.ndarray:
        """As numbers, or as text if it has limits such as <0.5. The first block settles which, for all of them."""
        if self._result.family.response == "labels" or (self._is_computed and not rows.is_numeric(name)):
            return spelt_out(rows, name)
        values, has_limits = self._exact(rows, name)
        return spelt_out(rows, name) if self._shown_as_text.setdefault(name, has_limits) else values

    def _exact(self, rows: Table, name: Hashable) -> tuple[np.ndarray, bool]:
        """A response with NaN in the place of its limits, and whether it has any."""
        try:
            return response_numbers(Reference(rows, name), self._result.family.support).astype(float), False
        except CensoredCell:
            low, high = rows.bounds(name)
            return np.where(low == high, low, np.nan), True

    @property
    def _titles(self) -> list[str]:
        family, name = self._result.family, "p" if self._result.family.response == "labels" else "mean"
        centres = [name] if family.response == "number" else [f"{name}[{label}]" for label in self._result.labels]
        return [*centres, *(f"quantile({p})" for p in self._quantiles), *("logpdf", "pvalue") * bool(self._responses)]

    def _scores(self, rows: Table) -> dict[str, np.ndarray]:
        """Of rows that bring all that the model needs."""
        result, kind = self._result, self._result.family.response
        distribution = getattr(result, self._method)(rows)
        centre = distribution.params["p"] if kind == "labels" else distribution.mean()
        scores = [centre] if kind == "number" else [*np.moveaxis(centre, -1, 0)]
        for p in self._quantiles:  # a fit's own are debiased
            scores.append(distribution.quantile(p) if self._method == "predict" else result.quantile(p, rows))
        if self._responses:
            values, is_known = self._values(rows)
            scores += [
                np.where(is_known, score(values), np.nan) for score in (distribution.logpdf, distribution.pvalue)
            ]
        return dict(zip(self._titles, scores, strict=True))

    def _values(self, rows: Table) -> tuple[np.ndarray, np.ndarray]:
        """The responses, and which of them are neither missing nor censored."""
        kind, names = self._result.family.response, self._responses
        if kind == "labels":
            known = {level_key(label): label for label in self._result.labels}
            codes, levels = rows.labels(names[0])
            unseen = np.inf if np.asarray(self._result.labels).dtype.kind in "biuf" else None
            spelt = [*(known.get(level_key(level), unseen) for level in levels.tolist()), unseen]
            return np.array(spelt, object)[codes], codes >= 0
        if self._is_computed:
            values = self._computed(rows)
        else:
            values = np.column_stack([self._exact(rows, name)[0] for name in names])
        is_known = ~np.isnan(values).all(axis=1)
        if kind == "vector":
            return values, is_known
        values = values[:, 0]
        if self._event:
            observed = conditions.indicator(self._condition, rows) if self._condition else rows.numbers(*self._event)
            is_known &= observed != 0
        for name in self._upper:
            is_known &= rows.bounds(name)[1] == values
        return values, is_known

    def _computed(self, rows: Table) -> np.ndarray:
        """A response such as log(y) as one column, with NaN where a row lacks what it needs."""
        assert self._expression is not None
        is_lacking = np.any([np.zeros(len(rows), bool), *factors.gaps(rows, self._expression.names)], axis=0)
        values = np.full(len(rows), np.nan)
        if not is_lacking.all():
            found = predictors.response_values(self._expression, rows, [is_lacking])
            values = np.where(is_lacking, np.nan, found[self._expression.text])
        return values[:, None]


class _Some:
    """Some rows of a table."""

    def __init__(self, table: Table, rows: np.ndarray) -> None:
        self._table, self._rows = table, rows
        self.names, self.find, self.is_numeric = table.names, table.find, table.is_numeric
        self.is_logical = table.is_logical

    def __len__(self) -> int:
        return len(self._rows)

    def numbers(self, name: Hashable) -> np.ndarray:
        return self._table.numbers(name)[self._rows]

    def bounds(self, name: Hashable) -> Bounds:
        low, high = self._table.bounds(name)
        return low[self._rows], high[self._rows]

    def labels(self, name: Hashable) -> tuple[np.ndarray, np.ndarray]:
        codes, levels = self._table.labels(name)
        return codes[self._rows], levels

    def locate(self, row: int) -> str:
        return self._table.locate(int(self._rows[row]))


def _present(table: Table, names: list[Any]) -> list[Any]:
    found = []
    for name in names:
        try:
            found += [table.find(name)] if isinstance(name, str) else []
        except DataError:
            continue
    return found
