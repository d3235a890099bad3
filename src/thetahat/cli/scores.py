"""What a model says about each new row."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from thetahat.data.labels import level_key, spelt_out
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.formulas import factors, predictors


class Scorer:
    """`method` is "predict" or "distribution"."""

    def __init__(self, result: Any, table: Table, quantiles: list[float], method: str) -> None:
        self._result, self._quantiles, self._method = result, quantiles, method
        asked, sample, covariates = result._asked, result._sample, result._problem.covariates
        self._expression, selection = predictors.response_of(asked.formulas), asked.selection
        self._keys = [*map(table.find, sample.keys.columns)] if hasattr(result, "keys") else []
        brought = [each for each in (selection.trials, selection.exposure) if isinstance(each, str)]
        brought += [role for role in ("trials", "exposure") if getattr(selection, role) and role in table.names]
        brought += factors.columns_among(covariates.predictors.names, table) if covariates else []
        self._brought = [*dict.fromkeys(map(table.find, brought))]
        needed = [*self._keys, *self._brought]

        wanted = [each.name for each in sample.responses]
        if self._expression:
            wanted = factors.columns_among(self._expression.names, table)
            wanted = [] if factors.stateful_calls(self._expression) else wanted  # what it learnt is not kept
        self._responses = _present(table, wanted)
        others = [name for name in table.names if name not in needed]
        if not self._responses and wanted in (["data"], [*range(len(wanted))]) and len(others) == len(wanted):
            self._responses = others  # an array's columns have only their places
        if 0 < len(self._responses) < len(wanted):
            for name in wanted:
                table.find(name)
        self._event, self._upper = (_present(table, [name]) for name in (selection.event, selection.upper))
        self._names = [*dict.fromkeys([*needed, *self._responses, *self._event, *self._upper])] or table.names[:1]

    def blocks(self, table: Any) -> Iterator[Table]:
        is_empty = True
        for block in filter(len, (load() for load in table.blocks(self._names))):
            is_empty = False
            yield block
        if is_empty:
            raise DataError("There are no new rows.")

    def columns(self, rows: Table) -> dict[Any, np.ndarray]:
        result, kind = self._result, self._result.family.response
        distribution = getattr(result, self._method)(rows)
        if kind == "number":
            scores = {"mean": distribution.mean()}
        else:
            name, entries = ("p", distribution.params["p"]) if kind == "labels" else ("mean", distribution.mean())
            scores = {f"{name}[{label}]": entries[..., at] for at, label in enumerate(result.labels)}
        for p in self._quantiles:  # a fit's own are debiased
            found = distribution.quantile(p) if self._method == "predict" else result.quantile(p, rows)
            scores[f"quantile({p})"] = found
        if self._responses:
            values, is_known = self._values(rows)
            for name in ("logpdf", "pvalue"):
                if hasattr(distribution, name):
                    scores[name] = np.where(is_known, getattr(distribution, name)(values), np.nan)
        given = {name: spelt_out(rows, name) for name in self._keys}
        given |= {
            name: (_numbers if rows.is_numeric(name) else spelt_out)(rows, name)
            for name in self._brought
            if name not in given
        }
        given |= {name: spelt_out(rows, name) if kind == "labels" else _numbers(rows, name) for name in self._responses}
        given = {f"{name} (data)" if name in scores else str(name): column for name, column in given.items()}
        return given | {name: np.broadcast_to(column, len(rows)) for name, column in scores.items()}

    def _values(self, rows: Table) -> tuple[np.ndarray, np.ndarray]:
        """The responses, and which of them are neither missing nor censored."""
        kind, names = self._result.family.response, self._responses
        if kind == "labels":
            known = {level_key(label): label for label in self._result.labels}
            codes, levels = rows.labels(names[0])
            unseen = np.inf if np.asarray(self._result.labels).dtype.kind in "biuf" else None
            spelt = [*(known.get(level_key(level), unseen) for level in levels.tolist()), unseen]
            return np.array(spelt, object)[codes], codes >= 0
        values = np.column_stack([_numbers(rows, name) for name in names])
        gaps = np.isnan(values)
        if kind == "vector":
            return values, ~gaps.all(axis=1)
        is_known, values = ~gaps.any(axis=1), values[:, 0]
        if self._expression and is_known.any():
            found = predictors.response_values(self._expression, rows, [~is_known])
            values = found[self._expression.text] if isinstance(found, dict) else values
        for name in self._event:
            is_known &= rows.numbers(name) != 0
        for name in self._upper:
            is_known &= rows.numbers(name) == values
        return values, is_known


def _present(table: Table, names: list[Any]) -> list[Any]:
    found = []
    for name in names:
        try:
            found += [table.find(name)] if isinstance(name, str) else []
        except DataError:
            continue
    return found


def _numbers(rows: Table, name: Any) -> np.ndarray:
    return rows.numbers(name).astype(float, copy=False)
