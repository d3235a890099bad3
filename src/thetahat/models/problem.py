"""A request together with its data: what every verb starts from."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from thetahat.data.columns import Reference, refer_many
from thetahat.data.memory import Columns, as_table
from thetahat.data.merging import for_each_group
from thetahat.data.misreadings import refuse_unused_data
from thetahat.data.reading import NO_ROWS, read
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.data.selection import Selection, may_be_number
from thetahat.data.stacked import Stacked
from thetahat.data.table import Table, data_columns
from thetahat.errors import DataError
from thetahat.kernels.expr import ZERO
from thetahat.kernels.lazy import cached_property
from thetahat.models.formulas import conditions, factors, jacobian, predictors
from thetahat.models.formulas.design import Design
from thetahat.models.formulas.expression import name_of
from thetahat.models.moments import moments
from thetahat.models.plain import PlainModel
from thetahat.models.regression import RegressionModel, bases_of
from thetahat.models.specification import Specification, by_label
from thetahat.models.streaming.digest import digest_of, sample_from
from thetahat.models.terms import weighted
from thetahat.optimize.estimates import Estimates, Status

CHANGED = "The data has changed since the fit. Fit it again, or fit a copy."


@dataclass(eq=False)
class Problem:
    spec: Specification
    sample: Sample
    covariates: predictors.Covariates | None = None

    def __post_init__(self) -> None:
        if self.spec.labels or (self.spec.prior is not None and self.spec.family.response == "vector"):
            self.spec = by_label(self.spec, self.sample.labels)

    @cached_property
    def model(self) -> Any:
        """Of a family of one number."""
        spec, sample = self.spec, self.sample
        sample.check(spec.family.name)
        if self.covariates is None:
            return PlainModel(spec.family, sample, spec.fixed, spec.start)
        bases, curves = bases_of(self.covariates, sample), self.covariates.predictors.curves
        return RegressionModel(spec.family, sample, self.covariates, spec.fixed, spec.start, spec.links, bases, curves)

    @cached_property
    def whole(self) -> Problem:
        """With all its rows in memory, for what cannot be done block by block. A streamed file is loaded for it."""
        if self.sample.elsewhere is None:
            return self
        learnt = self.covariates.predictors.learnt if self.covariates else None
        whole = pose_in_memory(self.sample.elsewhere.reached().table(), self.spec, learnt)
        if whole.covariates:  # in the same coordinates
            whole.model = self.model.recipe()(whole)
        return whole

    @cached_property
    def slope_facts(self) -> dict[str, np.ndarray]:
        """Of a transformed response such as log(t), for each group. Empty for any other."""
        if self.sample.elsewhere is None:
            return jacobian.slope_facts(predictors.response_of(self.spec.formulas), self.sample)
        facts = for_each_group(self.sample.elsewhere.digest.facts["all rows"])
        return {name: facts[name] for name in jacobian.SLOPE_FACTS if name in facts}

    @cached_property
    def log_jacobian(self) -> np.ndarray | float:
        """What takes each group's log-likelihood from a transformed response to its column. NaN if nothing can."""
        return jacobian.log_jacobian(self.slope_facts) if self.spec.formulas and self.slope_facts else 0.0

    @property
    def names_read(self) -> list[Hashable]:
        """The names of the columns that the model reads, by which a Series is known for one row."""
        names: list[Hashable] = [each.name for each in (*self.sample.responses, *self.sample.by)]
        names += [given for given in self.spec.selection.by_role.values() if isinstance(given, str)]
        return [*names, *(self.covariates.predictors.names if self.covariates else ())]

    def total(self, function: Callable[[Problem], Any]) -> Any:
        """Of a function that is a sum over the rows."""
        return self.sample.elsewhere.reached().total(function) if self.sample.is_absent else function(self)  # type: ignore[union-attr]

    def with_changes(self, **changes: Any) -> Problem:
        """Of the same data."""
        return Problem(replace(self.spec, **changes), self.sample, self.covariates)

    def without_rows(self) -> Problem:
        """Return the same problem with a summary in place of its rows, and no reference to the user's data.

        A regression keeps its formulas, what they have learnt, and the names of their columns.
        """
        spec = replace(self.spec, selection=by_name(self))
        covariates = None if self.covariates is None else _outline(self.covariates)
        return Problem(spec, sample_from(digest_of(self), spec), covariates)

    def totals(self) -> np.ndarray:
        """A fingerprint for results without a log-likelihood at hand."""
        if self.sample.elsewhere:
            return self.sample.rows.n
        columns = [*self.sample.rows.columns.values()]
        columns += [each.numbers() for each in self.covariates.evaluator.unchecked] if self.covariates else []
        return np.array(
            [
                np.nansum(column, dtype=float) if np.isnan(total := column.sum(dtype=float)) else total
                for column in columns
            ]
        )

    def require_unchanged(self, fitted: Estimates) -> None:
        """A fit refers to its data without copying it. The log-likelihood is its fingerprint."""
        groups = np.flatnonzero(fitted.status == Status.CONVERGED)
        if not len(groups) or self.sample.elsewhere:  # a stream checks itself on each pass
            return
        if self.spec.family.response != "number":
            if (
                "mean" in fitted.params
                and self.spec.prior is None
                and self.spec.selection.missing != "use"
                and not self.spec.fixed
            ):
                now, then = moments(self.sample.rows).mean[groups], fitted.params["mean"][groups]
                if not np.array_equal(now, then):
                    raise DataError(CHANGED)
            return
        model, (rows, kinds) = self.model, self.sample.unified
        points = model.point_of(fitted.params) if fitted.points is None else fitted.points
        value = model.coordinates.of_any_row(kinds, model.column_names(rows))
        outputs = weighted([value, *[ZERO] * (len(model.offsets) * (len(model.offsets) + 3) // 2)], tuple(rows.columns))
        now, then = model.summed(rows, outputs, points[groups], groups)[:, 0], fitted.loglik[groups]
        if not np.all(abs(now - then) <= 1e-4 + 1e-9 * abs(then)):
            raise DataError(CHANGED)


def _outline(covariates: predictors.Covariates) -> predictors.Covariates:
    """Return the same covariates, of a table without rows."""
    formulas, table = covariates.predictors, covariates.evaluator.table
    used = {table.find(name) for name in factors.columns_among(formulas.names, table)}
    empty = Columns({name: np.empty(0) for name in table.names if name in used}, 0)
    designs = {
        param: Design(design.names, intercept=design.intercept, unity=design.unity)
        for param, design in covariates.designs.items()
    }
    return predictors.Covariates(formulas, designs, {}, factors.Evaluator(empty, formulas.learnt))


def pose_in_memory(data: Any, spec: Specification, learnt: dict[str, Any] | None = None) -> Problem:
    """Of data that is read into memory."""
    sample, formulas = selected(data, spec)
    if formulas is None:
        return Problem(spec, sample)
    formulas.learnt |= learnt or {}
    return Problem(spec, sample, formulas.fitted_to(sample))


pose = pose_in_memory  # OLD


def selected(data: Any, spec: Specification, is_block: bool = False) -> tuple[Sample, predictors.Predictors | None]:
    """The checked rows, and the formulas before they have seen any."""
    table, selection = as_table(data), spec.selection
    if not len(table):
        raise DataError(NO_ROWS)
    compared = event_columns(selection, table)
    if compared:
        selection = _with_event_worked_out(selection, table, spec)
    if spec.formulas:
        sample, formulas = _with_formulas(table, selection, spec, compared, is_block)
    else:
        sample, formulas = read(table, selection, spec.family, None, is_block), None
        if selection.y is not None:
            refuse_unused_data(table, spec.selection, sample)
    if spec.cov == "robust" and selection.weighting is None:
        _refuse_unexplained_weights(sample.rows)
    return sample, formulas


def event_columns(selection: Selection, table: Table) -> list[Hashable]:
    """The columns that `event` reads if it is a comparison, and otherwise none."""
    condition = conditions.condition_of(selection.event, table)
    return [] if condition is None else conditions.columns_of(condition, table)


def columns_named(selection: Selection, table: Table) -> list[Hashable] | None:
    """As `Selection.named_columns`, with the columns that a comparison reads in the place of its text."""
    compared = event_columns(selection, table)
    names = (replace(selection, event=None) if compared else selection).named_columns()
    return None if names is None else [*names, *compared]


def _with_event_worked_out(selection: Selection, table: Table, spec: Specification) -> Selection:
    condition = conditions.condition_of(selection.event, table)
    assert condition
    if selection.y is None and not spec.formulas:
        taken = [*conditions.columns_of(condition, table), *_taken(replace(selection, event=None), table)]
        others = [name for name in data_columns(table) if name not in taken]
        if not others:
            raise DataError("The data has no column left to fit: name one with y.")
        selection = replace(selection, y=others[0] if len(others) == 1 else others)
    return replace(selection, event={condition.text: conditions.indicator(condition, table)})


def _taken(selection: Selection, table: Table) -> list[Hashable]:
    """The names of the columns that the arguments use."""
    references = [*selection.references(table).values()]
    for role in ("by", "y"):
        references += [] if getattr(selection, role) is None else refer_many(table, getattr(selection, role), role)
    return [reference.name for reference in references]


def _refuse_unexplained_weights(rows: Rows) -> None:
    """Robust errors depend on what the weights mean, and fractions are seldom frequencies."""
    if "w" in rows.columns and np.any(rows["w"] != np.floor(rows["w"])):
        raise DataError(
            'With cov="robust", weights that are not whole numbers need a weighting: "sampling" for survey or '
            'propensity weights, "precision" if each row is a mean of that many values, or "frequency".'
        )


def _with_formulas(
    table: Table, selection: Selection, spec: Specification, compared: list[Hashable], is_block: bool
) -> tuple[Sample, predictors.Predictors]:
    response = predictors.response_of(spec.formulas)
    if (response is None) == (selection.y is None) and (
        response is None or [response.text] != np.ravel(selection.y).tolist()
    ):
        raise DataError('Name the response once: before the ~ of the formula, as in "y ~ x", or with y.')
    used = [] if response is None else [table.find(name) for name in factors.columns_among(response.names, table)]
    formulas = predictors.predictors(spec.formulas, spec.start, table, {*used, *compared, *_taken(selection, table)})
    # A plain response has its gaps judged as it is read, where a blank may be an open end.
    in_expression = [] if response is None or name_of(response.tree) is not None else [*map(str, used)]
    gaps = factors.gaps(table, [*formulas.names, *in_expression]) if selection.missing == "drop" else []
    if response is not None:
        weights = selection.references(table).get("w")
        values = predictors.response_values(response, table, gaps, None if weights is None else weights.numbers())
        selection = replace(selection, y=values)
    return read(table, selection, spec.family, gaps, is_block), formulas


def by_name(problem: Problem) -> Selection:
    """The selection as new rows must meet it: what was passed as an array comes under its argument's name."""
    spec, sample, selection = problem.spec, problem.sample, problem.spec.selection

    def named(argument: Any, title: str) -> Any:
        if argument is None or np.isscalar(argument):
            return argument
        return next(iter(argument)) if isinstance(argument, dict) else title

    low, high = selection.truncate or (None, None)
    has_limits = selection.upper is not None and selection.upper is selection.y  # see `with_limits`
    return Selection(
        None if spec.formulas and selection.y is None else [each.name for each in sample.responses],
        [each.name for each in sample.by] or None,
        named(selection.weights, "weights"),
        named(selection.event, "event"),
        sample.responses[0].name if has_limits else named(selection.upper, "upper"),
        selection.truncate and (named(low, "truncate's low"), named(high, "truncate's high")),
        named(selection.trials, "trials"),
        named(selection.exposure, "exposure"),
        selection.missing,
        selection.weighting,
        named(selection.resolution, "resolution"),
    )


def knots_of(problem: Problem) -> dict[str, Any]:
    """What an update keeps of all that the formulas have learnt. Levels may grow."""
    learnt = problem.covariates.predictors.learnt if problem.covariates else {}
    return {key: value for key, value in learnt.items() if not key.endswith(" levels")}


def as_named(problem: Problem, more: Any = None) -> Stacked:
    """The columns in use, under the names of `by_name`, followed by those of `more` rows."""
    spec, sample, selection = problem.spec, problem.sample, by_name(problem)
    old = {each.name: each for each in (*(sample.responses if selection.y else ()), *sample.by)}
    compared = event_columns(spec.selection, sample.table)
    old |= {name: Reference(sample.table, name) for name in compared}
    plain = replace(spec.selection, event=None) if compared else spec.selection
    for role, reference in plain.references(sample.table).items():
        name = selection.by_role[role]
        if not (may_be_number(role) and isinstance(name, Real)):
            old[name] = reference
    if problem.covariates:
        response = predictors.response_of(spec.formulas)
        names = [*problem.covariates.predictors.names, *(response.names if response else ())]
        for name in factors.columns_among(names, sample.table):
            old[name] = Reference(sample.table, sample.table.find(name))
    return Stacked(old, as_table({name: np.zeros(0) for name in old} if more is None else more))


def append_in_memory(problem: Problem, rows: Any, spec: Specification) -> Problem:
    """The old rows and then the new, in memory. `spec` names their columns. Splines keep their knots."""
    sample = problem.sample
    reread = sample.source.numbered(sample)  # grouped rows are a copy, which misses changes
    if not all(np.array_equal(column, reread[name], equal_nan=True) for name, column in sample.rows.columns.items()):
        raise DataError(CHANGED)
    table = as_named(problem, rows)
    more = pose_in_memory(table, spec, knots_of(problem))
    more.sample.check(more.spec.family.name, more.spec.selection.missing == "use")  # while rows can be located
    if more.covariates:
        more.covariates.evaluator.check()
    table.let_go()
    return more
