"""What a model says about each new row."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from thetahat import Fit, Fits
from thetahat.cli.sharing import Estimated
from thetahat.data.columns import Reference, refer
from thetahat.data.files import FileTable
from thetahat.data.labels import level_key, spelt_out
from thetahat.data.levels import as_array, positions_among, refuse_unseen
from thetahat.data.outcomes import response_numbers
from thetahat.data.table import Bounds, Table, data_columns
from thetahat.errors import CensoredCell, DataError
from thetahat.families.traits import Response
from thetahat.models.formulas import conditions, factors, predictors, responses
from thetahat.models.formulas.expression import Expression, name_of
from thetahat.report.tables import Columns


def with_rows(blocks: Iterable[Table]) -> Iterator[Table]:
    """Yield the blocks that have rows, and refuse a file that has none."""
    is_empty = True
    for block in filter(len, blocks):
        is_empty = False
        yield block
    if is_empty:
        raise DataError("There are no new rows.")


class Scorer:
    """Scores the rows of a file, a block at a time. `method` is the result's "predict" or "distribution"."""

    def __init__(
        self, result: Estimated, table: Table, quantiles: list[float], method: str, explains: bool = False
    ) -> None:
        if explains and result.family.response != Response.VECTOR:
            raise DataError(f"--explain names the unusual columns of a row, and {result.family.name} has only one.")
        self._explains = explains
        self._result, self._quantiles, self._method = result, quantiles, method
        selection, keys = result.spec.selection, result.problem.sample.keys
        self._expression = predictors.response_of(result.spec.formulas)
        self._parts = [] if self._expression is None else [self._expression]  # an expression for each response
        if self._expression is not None and result.spec.has_several_responses:
            self._parts = responses.split(self._expression)
        self._is_computed = any(name_of(part.tree) is None for part in self._parts)

        # The file's columns, by what they are for
        has_groups = not isinstance(result.group_index, int)
        self._keys = [table.find(name) for name in keys.columns] if keys is not None and has_groups else []
        covariates = result.problem.covariates
        self._grouping = (
            covariates.predictors.grouping_names if covariates else []
        )  # a row without them is in a new level
        self._levels = _present(table, self._grouping)
        self._brought = self._conditions_in(table)
        self._wanted = self._response_names(table)
        self._responses = self._responses_in(table)
        self._condition = conditions.condition_of(selection.event, table)
        events = factors.columns_among(self._condition.names, table) if self._condition else [selection.event]
        self._event = _present(table, events)
        self._upper = _present(table, [selection.upper])
        used = [*self._keys, *self._brought, *self._responses, *self._event, *self._upper]
        self._names = [*dict.fromkeys(used)] or table.names[:1]

        self._shown_as_text: dict[Hashable, bool] = dict.fromkeys(set(self._upper) & set(self._responses), True)
        self._shown_as_text |= dict.fromkeys(self._levels, True)
        self._unscored = 0
        self._has_partial_rows = False

    def _conditions_in(self, table: Table) -> list[Hashable]:
        """Return the columns that a row's distribution depends on: covariates, trials, exposure and precision."""
        selection, covariates = self._result.spec.selection, self._result.problem.covariates
        names: list[Hashable] = [each for each in (selection.trials, selection.exposure) if isinstance(each, str)]
        names += [role for role in ("trials", "exposure") if getattr(selection, role) and role in table.names]
        names += _present(table, [selection.brought.get("precision"), selection.threshold])
        if covariates:
            absent = [name for name in self._grouping if not _present(table, [name])]
            names += [name for name in factors.columns_among(covariates.predictors.names, table) if name not in absent]
        return [*dict.fromkeys(table.find(name) for name in names)]

    def _response_names(self, table: Table) -> list[Hashable]:
        """Return the columns that the model's response is made from."""
        if not self._expression:
            return [each.name for each in self._result.problem.sample.responses]
        if factors.stateful_calls(self._expression):  # what a response such as scale(y) learnt is not kept
            return []
        return [*factors.columns_among(self._expression.names, table)]

    def _responses_in(self, table: Table) -> list[Hashable]:
        """Return the file's columns for the response. It must have all of them or none."""
        wanted, found = self._wanted, _present(table, self._wanted)
        others = [name for name in data_columns(table) if name not in (*self._keys, *self._brought)]
        was_array = wanted in (["data"], [*range(len(wanted))])
        if not found and was_array and len(others) == len(wanted):
            return others  # an array's columns have only their places
        if 0 < len(found) < len(wanted):
            for name in wanted:
                table.find(name)  # which names the one that is missing
        return found

    def blocks(self, table: FileTable) -> Iterator[Table]:
        """Return the blocks of the file that have rows, with only the columns in use."""
        return with_rows(load() for load in table.blocks(self._names))

    @property
    def notes(self) -> list[str]:
        """What the blocks so far have been left without."""
        notes = []
        if self._unscored:
            notes.append(f"{self._unscored:,} row(s) lack a value that the model needs, so their scores are nan.")
        if self._has_partial_rows:
            notes.append("The means are those of a whole new row, and fill no gaps. For that, add --impute.")
        if len(self._levels) < len(self._grouping):
            notes.append("The file lacks a column that groups random effects, so each row is scored as in a new level.")
        if self._wanted and not self._responses:
            notes.append(f"There is no logpdf or pvalue, since the file has no column {self._wanted[0]!r}.")
        return notes

    def usable(self, rows: Table) -> tuple[np.ndarray, Table]:
        """Return the numbers of the rows that bring their covariates and their group, and those rows."""
        gaps = factors.gaps(rows, [str(name) for name in self._brought if name not in self._levels])
        gaps += [rows.labels(name)[0] < 0 for name in self._keys]
        whole = np.flatnonzero(~np.any([np.zeros(len(rows), bool), *gaps], axis=0))
        return whole, rows if len(whole) == len(rows) else _Some(rows, whole)

    def columns(self, rows: Table) -> Columns:
        """Return the columns in use of a block, and then its scores. A row with a gap gets NaN."""
        whole, usable = self.usable(rows)
        self._unscored += len(rows) - len(whole)
        found = self._scores(usable) if len(whole) else {}
        scores = {name: np.full(len(rows), np.nan) for name in self._titles}
        for name, column in found.items():
            if np.asarray(column).dtype.kind not in "biuf":  # a quantile of labels, or names
                scores[name] = np.full(len(rows), None)
            scores[name][whole] = column
        given = {name: spelt_out(rows, name) for name in self._keys}
        given |= {name: self._shown_covariate(rows, name) for name in self._brought if name not in given}
        given |= {name: self._shown_response(rows, name) for name in self._responses}
        titled: Columns = {f"{name} (data)" if name in scores else str(name): each for name, each in given.items()}
        return titled | {name: scores[name] for name in scores}

    def _shown_covariate(self, rows: Table, name: Hashable) -> np.ndarray:
        if rows.is_numeric(name) and not self._shown_as_text.get(name):
            with suppress(DataError):  # the model has read it, so C() takes it as labels
                return rows.numbers(name).astype(float, copy=False)
        self._shown_as_text[name] = True
        return spelt_out(rows, name)

    def _shown_response(self, rows: Table, name: Hashable) -> np.ndarray:
        """As numbers, or as text if it has limits such as <0.5. The first block settles which, for all of them."""
        if self._result.family.response == Response.LABELS or (self._is_computed and not rows.is_numeric(name)):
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
        family, name = self._result.family, "p" if self._result.family.response == Response.LABELS else "mean"
        centres = (
            [name] if family.response == Response.NUMBER else [f"{name}[{label}]" for label in self._result.labels]
        )
        titles = [*centres, *(f"quantile({p})" for p in self._quantiles)]
        of_values = ["logpdf", "pvalue", *["unusual"] * self._explains]
        of_values += [f"membership_{j + 1}" for j in range(len(family.components or ()))]
        return [*titles, *of_values] if self._responses else titles

    def _scores(self, rows: Table) -> dict[str, np.ndarray]:
        """Of rows that bring all that the model needs."""
        result, kind = self._result, self._result.family.response
        distribution = getattr(result, self._method)(rows)
        if kind == Response.VECTOR and distribution.is_for_partial_rows:
            distribution.is_for_partial_rows, self._has_partial_rows = False, True  # a note says it instead
        centre = distribution.params["p"] if kind == Response.LABELS else distribution.mean()
        scores = [centre] if kind == Response.NUMBER else [*np.moveaxis(centre, -1, 0)]
        is_plug_in = self._method == "distribution"
        for p in self._quantiles:  # a fit's own are debiased
            scores.append(
                result.quantile(p, rows) if is_plug_in and isinstance(result, Fit | Fits) else distribution.quantile(p)
            )
        if self._responses:
            values, is_known = self._values(rows)
            scores += [
                np.where(is_known, score(values), np.nan) for score in (distribution.logpdf, distribution.pvalue)
            ]
            if self._explains:
                scores.append(np.array([", ".join(map(str, each)) for each in distribution.unusual_columns(values)]))
            if result.family.components is not None:
                scores += [*result.membership(rows).T]
        return dict(zip(self._titles, scores, strict=True))

    def _values(self, rows: Table) -> tuple[np.ndarray, np.ndarray]:
        """The responses, and which of them are neither missing nor censored."""
        kind, names = self._result.family.response, self._responses
        if (levels := self._result.spec.family.levels) is not None:
            return self._labels(rows, levels)
        if kind == Response.LABELS:
            known = {level_key(label): label for label in self._result.labels}
            codes, read = rows.labels(names[0])
            unseen = np.inf if np.asarray(self._result.labels).dtype.kind in "biuf" else None
            spelt = [*(known.get(level_key(level), unseen) for level in read.tolist()), unseen]
            return np.array(spelt, object)[codes], codes >= 0
        if self._is_computed:
            values = np.column_stack([self._computed(part, rows) for part in self._parts])
        else:
            values = np.column_stack([self._exact(rows, name)[0] for name in names])
        is_known = ~np.isnan(values).all(axis=1)
        if kind == Response.VECTOR:
            return values, is_known
        values = values[:, 0]
        if self._event:
            observed = conditions.indicator(self._condition, rows) if self._condition else rows.numbers(*self._event)
            is_known &= observed != 0
        for name in self._upper:
            is_known &= rows.bounds(name)[1] == values
        return values, is_known

    def _labels(self, rows: Table, levels: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
        """The like of `_values` for a model whose parameters belong to its levels, which refuses any other label."""
        column = Reference(rows, self._responses[0])
        if self._is_computed:
            column = refer(rows, {"response": self._computed(self._parts[0], rows)}, "the response")
        positions = positions_among(levels, column)
        refuse_unseen(levels, column, positions, None)
        return as_array(levels)[np.nan_to_num(positions).astype(np.intp)], ~np.isnan(positions)

    @staticmethod
    def _computed(response: Expression, rows: Table) -> np.ndarray:
        """A response such as log(y), with NaN where a row lacks what it needs."""
        is_lacking = np.any([np.zeros(len(rows), bool), *factors.gaps(rows, response.names)], axis=0)
        if is_lacking.all():
            return np.full(len(rows), np.nan)
        found = predictors.response_values(response, rows, [is_lacking])
        values = rows.numbers(rows.find(found)) if isinstance(found, str) else found[response.text]
        return np.where(is_lacking, np.nan, values)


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


def _present(table: Table, names: Sequence[object]) -> list[Hashable]:
    """Return those of the names that are the table's columns, as it spells them."""
    found = []
    for name in names:
        try:
            found += [table.find(name)] if isinstance(name, str) else []
        except DataError:
            continue
    return found
