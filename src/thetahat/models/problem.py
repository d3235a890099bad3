"""A specification together with its data: what every estimator starts from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.data.memory import Columns, as_table
from thetahat.data.selection import Argument, Selection
from thetahat.families.traits import Response
from thetahat.kernels.lazy import cached_property
from thetahat.models.absolute import AbsoluteErrorModel
from thetahat.models.bases import bases_of
from thetahat.models.formulas import jacobian, responses
from thetahat.models.formulas.predictors import Covariates, response_of
from thetahat.models.naming import with_arrays_named_apart
from thetahat.models.penalties import ShrunkTerm, penalties_of, shrunk_terms
from thetahat.models.plain import PlainModel
from thetahat.models.regression import RegressionModel
from thetahat.models.selecting import selected
from thetahat.models.specification import Specification, by_label

if TYPE_CHECKING:
    from collections.abc import Mapping

    from thetahat.data.sample import Sample
    from thetahat.data.source import Result
    from thetahat.models.cross_products import CrossProducts
    from thetahat.models.formulas.gaussian_terms import Penalty
    from thetahat.models.likelihood import Likelihood
    from thetahat.typing import Data, Floats, Label, Numbers

CHANGED = "The data has changed since the fit. Fit it again, or fit a copy."


@dataclass(eq=False)
class Problem:
    """What is to be estimated, and from which rows. `streaming.posing.pose` makes one from any data.

    If the rows are in blocks, `covariates` are those of the subsample, and each block of a pass is a `Problem` itself.
    """

    spec: Specification
    sample: Sample
    covariates: Covariates | None = None  # a regression's
    drawn_from: Mapping[str, Floats] | None = None  # a bootstrap's truth, from which EM may climb, and only roughly

    def __post_init__(self) -> None:
        if self.spec.labels or (self.spec.prior is not None and self.spec.family.response is Response.VECTOR):
            self.spec = by_label(self.spec, self.sample.labels)

    def __getstate__(self) -> dict[str, object]:
        """Leave out the rows that were loaded from a streamed file."""
        return {name: value for name, value in vars(self).items() if name != "whole"}

    @cached_property
    def model(self) -> Likelihood:
        """The log-likelihood, for a family of one number."""
        spec, sample, covariates = self.spec, self.sample, self.covariates
        sample.check(spec.family.name)
        if covariates is None:
            return PlainModel(spec.family, sample, spec.fixed, spec.start)
        bases, curves = bases_of(covariates, sample, self.shrunk_terms), covariates.predictors.curves
        kind = AbsoluteErrorModel if spec.has_absolute_errors else RegressionModel
        return kind(spec.family, sample, covariates, spec.fixed, spec.start, spec.links, bases, curves)

    @cached_property
    def cross_products(self) -> CrossProducts:
        """The sufficient statistics of a regression with several responses."""
        from thetahat.models.cross_products import cross_products

        return cross_products(self)

    @cached_property
    def shrunk_terms(self) -> list[ShrunkTerm]:
        """The smooths' curves, and the coefficients under "ridge" or "lasso". They are known without the rows."""
        if self.covariates is None or not (self.spec.has_penalties or self.spec.has_lasso):
            return []
        return shrunk_terms(self.spec, self.covariates)

    @property
    def penalties(self) -> list[Penalty]:
        """The Gaussian priors of the `shrunk_terms`."""
        return penalties_of(self.shrunk_terms)

    @property
    def penalty_names(self) -> list[str]:
        """The names of the `penalties`, which need no rows."""
        return [term.spread_name for term in self.shrunk_terms if len(term.penalised)]

    @cached_property
    def whole(self) -> Problem:
        """The problem with all its rows in memory, for what cannot be done in blocks. A streamed file is loaded."""
        if self.sample.source.is_in_memory:
            return self
        learnt = self.covariates.predictors.learnt if self.covariates else None
        whole = pose_in_memory(self.sample.source.materialize(self.sample), self.spec, learnt)
        if whole.covariates and not self.spec.has_several_responses:  # in the same coordinates
            whole.model = self.model.recipe()(whole)
        return whole

    @cached_property
    def slope_facts(self) -> dict[str, Floats]:
        """What the Jacobian of a transformed response such as log(t) needs, for each group. Empty for any other."""
        digest = self.sample.source.digest
        if digest is None:
            slope_facts = responses.slope_facts if self.spec.has_several_responses else jacobian.slope_facts
            return slope_facts(response_of(self.spec.formulas), self.sample)
        facts = digest.group_facts()
        return {name: facts[name] for name in jacobian.SLOPE_FACTS if name in facts}

    @cached_property
    def log_jacobian(self) -> Numbers:
        """What takes each group's log-likelihood from a transformed response to its column. NaN if nothing can."""
        return jacobian.log_jacobian(self.slope_facts) if self.spec.formulas and self.slope_facts else 0.0

    @property
    def names_read(self) -> list[Label]:
        """The names of the columns that the model reads, by which a Series is known for one row."""
        names = [each.name for each in (*self.sample.responses, *self.sample.by)]
        names += [given for given in self.spec.selection.by_role.values() if isinstance(given, str)]
        if self.covariates:
            names += self.covariates.predictors.names
        return names

    def total(self, function: Callable[[Problem], Result]) -> Result:
        """Return a function of the problem that is a sum over its rows, block by block if need be."""
        if not self.sample.is_absent:  # a frequency table saves the pass
            return function(self)
        return self.sample.source.fold(self, function, partial(reduce, add))

    def with_changes(self, **changes: Any) -> Problem:
        """Return the problem of the same rows, with these fields of the specification changed."""
        return Problem(replace(self.spec, **changes), self.sample, self.covariates)

    def totals(self) -> Floats:
        """Return the sum of each column: a fingerprint of the data, for results without a log-likelihood at hand."""
        if not self.sample.source.is_in_memory:  # a stream checks itself on each pass
            return self.sample.rows.n
        columns = list(self.sample.rows.columns.values())
        if self.covariates:
            columns += [each.numbers() for each in self.covariates.evaluator.unchecked]
        return np.array([_sum_of_present(column) for column in columns])


def pose_in_memory(data: Data, spec: Specification, learnt: Mapping[str, object] | None = None) -> Problem:
    """Return the problem of data that is read whole. `learnt` has an earlier fit's knots and levels, to keep."""
    table = data
    if spec.formulas:
        table = as_table(data)
        spec = with_arrays_named_apart(table, spec)
    if spec.awaits_labels:
        from thetahat.models.binding import bound_to_table

        table = as_table(table)
        spec = bound_to_table(table, spec)
    sample, formulas = selected(table, spec)
    if isinstance(sample.table, Columns) and sample.table is not data:  # which its owner may yet read more of
        sample.table.is_read = True
    if formulas is None:
        return Problem(spec, sample)
    formulas.learnt.update(learnt or {})
    return Problem(spec, sample, formulas.fitted_to(sample))


def by_name(problem: Problem) -> Selection:
    """Return the selection as new rows must meet it: what was passed as an array comes under its argument's name."""
    sample, selection = problem.sample, problem.spec.selection
    is_in_formula = bool(problem.spec.formulas) and selection.y is None
    has_limits = selection.upper is not None and selection.upper is selection.y  # see `with_limits`
    truncate = None
    if selection.truncate is not None:
        low, high = selection.truncate
        truncate = _name_of(low, "truncate's low"), _name_of(high, "truncate's high")
    return Selection(
        y=None if is_in_formula else [each.name for each in sample.responses],
        by=[each.name for each in sample.by] or None,
        weights=_name_of(selection.weights, "weights"),
        event=_name_of(selection.event, "event"),
        upper=sample.responses[0].name if has_limits else _name_of(selection.upper, "upper"),
        truncate=truncate,
        trials=_name_of(selection.trials, "trials"),
        exposure=_name_of(selection.exposure, "exposure"),
        missing=selection.missing,
        weighting=selection.weighting,
        resolution=_name_of(selection.resolution, "resolution"),
        cluster=_name_of(selection.cluster, "cluster"),
        threshold=_name_of(selection.threshold, "threshold"),
        peak_grid=selection.peak_grid,
    )


def _name_of(argument: Argument, title: str) -> Argument:
    """Return a name or a number as it is, and for an array the name that it came under, or else the `title`."""
    if argument is None or np.isscalar(argument):
        return argument
    return next(iter(argument)) if isinstance(argument, dict) else title


def _sum_of_present(column: np.ndarray) -> float:
    total = column.sum(dtype=float)
    return np.nansum(column, dtype=float) if np.isnan(total) else total  # nansum copies the column
