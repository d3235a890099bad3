"""From estimates to distributions: for the groups, for the fitted rows, or for new rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from thetahat.data.columns import Reference, refer
from thetahat.data.groups import Keys
from thetahat.data.labels import plainly, spelt_out
from thetahat.data.memory import as_rows
from thetahat.data.peaks import between_values
from thetahat.data.rows import THRESHOLD, Rows
from thetahat.data.sample import Sample
from thetahat.data.selection import ALLOWED, Argument
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.families.distribution import Distribution
from thetahat.families.domains import ABOVE_ZERO
from thetahat.families.family import Family
from thetahat.families.multivariate import AnyDistribution
from thetahat.families.parametric import Parametric
from thetahat.families.patchwork import Patchwork
from thetahat.families.traits import Response
from thetahat.models import coefficients
from thetahat.models.formulas.design import Design
from thetahat.models.formulas.predictors import Covariates
from thetahat.models.problem import Problem, by_name
from thetahat.models.regression import RegressionModel
from thetahat.optimize.estimates import Estimates, Status
from thetahat.typing import Bools, Data, Floats, GroupIndex, Ints, Numbers


@dataclass
class Conditions:
    """All that a distribution depends on besides the estimates. Its shape is that of these arrays, broadcast."""

    groups: int | Ints  # one group, or the group of each entry
    known: dict[str, Numbers] = field(default_factory=dict)  # by role: trials, exposure, precision and threshold
    covariates: Covariates | None = None
    rows: Ints | slice = field(default_factory=lambda: slice(None))  # the entries' places in the covariates' table
    is_checked: bool = False  # whether the parameters need no check of their ranges, as for a predictive's components

    @property
    def threshold(self) -> Numbers | None:
        """Each entry's threshold, if the fit has one."""
        return self.known.get(THRESHOLD)

    @property
    def of_excess(self) -> "Conditions":
        """The same without any threshold, under which a distribution is that of the values as rows hold them."""
        return replace(self, known={role: each for role, each in self.known.items() if role != THRESHOLD})


def without_rows(problem: Problem, index: GroupIndex | Ints) -> Conditions:
    """Return the conditions of a usual row in these groups, for a model without covariates."""
    sample, roles = problem.sample, problem.spec.selection.brought
    groups = np.arange(len(sample.rows.n))[index]
    return Conditions(groups, {role: _usual_value(role, sample, index) for role in roles})


def place(problem: Problem, index: GroupIndex, rows: Data) -> Conditions:
    """Return the conditions of new `rows` in one group, or in all. Without rows a regression's are the fitted ones."""
    sample = problem.sample
    if rows is None and problem.covariates is not None:
        at, own = own_rows(problem, index)
        return replace(at, known=at.known | {THRESHOLD: own[THRESHOLD]}) if own.holds_excesses else at
    if rows is None:
        return without_rows(problem, index)

    table = as_rows(rows, problem.names_read)
    if not len(table):
        raise DataError("There are no new rows.")
    is_for_all = False  # whether one row is asked of every group
    if isinstance(index, slice):
        assert sample.keys is not None
        has_keys = any(name in table.names for name in sample.keys.columns)
        is_for_all = problem.covariates is not None and len(table) == 1 and not has_keys
        groups: int | Ints = np.arange(len(sample.keys)) if is_for_all else _groups_of(table, sample.keys)
    else:
        groups = index
    known: dict[str, Numbers] = {}
    for role, argument in by_name(problem).brought.items():
        if role == THRESHOLD:
            known[role] = _thresholds(problem, argument, table, groups)
        else:
            known[role] = _known_column(role, argument, table)
    if problem.covariates is None:
        return Conditions(groups, known)
    covariates = problem.covariates.predictors.on(table)
    covariates.evaluator.check()
    if is_for_all:
        return Conditions(groups, known, covariates, np.zeros_like(groups))
    return Conditions(np.broadcast_to(groups, len(table)), known, covariates)


def own_rows(problem: Problem, index: GroupIndex) -> tuple[Conditions, Rows]:
    """Return the conditions and the columns of the fitted rows of one group, or of all, in the data's order."""
    problem = problem.whole
    rows = problem.sample.tracked
    picked = np.arange(len(rows)) if isinstance(index, slice) else np.arange(rows.starts[index], rows.ends[index])
    picked = picked[np.argsort(rows["row"][picked], kind="stable")]
    groups: int | Ints
    if isinstance(index, slice):
        groups = rows.owners[picked]
    else:
        groups = np.full(len(picked), index) if problem.covariates else index
    rows = rows.take(picked, np.array([0, len(picked)]))
    return Conditions(groups, dict(rows.known), problem.covariates, rows["row"].astype(np.intp)), rows


def distribution(problem: Problem, estimates: Estimates, at: Conditions) -> AnyDistribution:
    """Return the fitted distribution under the conditions. Its parameters are NaN in a group without an estimate."""
    family = problem.spec.family
    if family.response is Response.NUMBER:
        return univariate(problem, estimates, at)
    if problem.spec.has_several_responses:
        return family.make(_of_several_responses(problem, estimates, at), problem.sample.labels)
    params = _usable_params(estimates.uncorrected or estimates, at.groups)
    if problem.spec.has_structured_matrix:  # the structure's own parameters are in the matrix already
        params = {name: params[name] for name in family.params}
    return family.make(params, problem.sample.labels)


def design_at(at: Conditions) -> tuple[Design, Ints]:
    """Return the design of a regression's mean, and the places of the entries' rows in it."""
    assert at.covariates is not None
    rows = np.arange(len(at.covariates.evaluator.table))[at.rows] if isinstance(at.rows, slice) else at.rows
    return at.covariates.designs["mean"], rows


def _of_several_responses(problem: Problem, estimates: Estimates, at: Conditions) -> dict[str, Numbers]:
    """Return each entry's mean and covariance. The rows of one group share one matrix."""
    groups, places = np.unique(coefficients.one_if_same(at.groups), return_inverse=True)
    blank = np.where(estimates.status[groups] > Status.BOUNDARY, np.nan, 0)[:, None, None]
    own = {name: values[groups] for name, values in estimates.params.items()}
    design, rows = design_at(at)
    mean = coefficients.means(design, coefficients.as_matrices(problem, own) + blank, places, rows)
    return {"mean": mean, "cov": (own["cov"] + blank)[places]}


def for_residuals(problem: Problem, estimates: Estimates, at: Conditions, rng: np.random.Generator) -> AnyDistribution:
    """Return the `distribution` that fitted rows' residuals are taken from. Any random effects are drawn."""
    if not problem.spec.has_grouped_terms:
        return distribution(problem, estimates, at)
    from thetahat.estimators.with_effects import with_drawn_effects

    return with_drawn_effects(estimates, at, rng)


def univariate(problem: Problem, estimates: Estimates, at: Conditions) -> Distribution:
    """Return `distribution` for a family of one number."""
    if at.covariates is not None and at.covariates.grouped:
        from thetahat.estimators.with_effects import fitted_distribution

        return fitted_distribution(estimates, at)
    return in_data_units(of_family(problem.spec.family, estimates.uncorrected or estimates, at), at.known)


def in_data_units(distribution: Distribution, known: Mapping[str, Numbers]) -> Distribution:
    """Return a distribution of excesses as that of the values themselves, if the rows bring a threshold."""
    if THRESHOLD not in known:
        return distribution
    from thetahat.families.peaks import Tail

    return Tail(distribution, known[THRESHOLD])


def predicted(predictive: Callable[[Conditions], AnyDistribution], at: Conditions) -> AnyDistribution:
    """Return the predictive under the conditions. Above a threshold, it is the excesses that are averaged."""
    found = predictive(at.of_excess)
    return in_data_units(found, at.known) if isinstance(found, Distribution) else found


def of_family(family: Family, estimates: Estimates, at: Conditions) -> Distribution:
    """Return the family's distribution, with a limiting family's in its place for the groups that reached one."""
    of_limits: list[Distribution] = []
    choice = np.zeros(np.shape(at.groups), int)  # 0 for the family itself, and i for the i-th of `of_limits`
    for limit, reached, limit_estimates in estimates.limits:
        if reached[at.groups].any():
            of_limits.append(of_family(limit.family, limit_estimates, at))
            choice[reached[at.groups]] = len(of_limits)
    if len(of_limits) == 1 and choice.all():
        return of_limits[0]

    if at.covariates is None:
        params = _usable_params(estimates, at.groups)
    else:
        assert isinstance(estimates.model, RegressionModel)
        reported = {name: np.asarray(each) for name, each in _usable_params(estimates, slice(None)).items()}
        params = dict(estimates.model.parameters(reported, at.groups, at.covariates, at.rows))
    params = family.for_row(params, at.known)
    if at.covariates and np.ndim(at.groups) == 1 and not at.is_checked:
        require_allowed(family, params, (estimates.status[at.groups] <= Status.BOUNDARY) & (choice == 0))
    if not of_limits:
        return family.make(params | at.known)
    interior = {name: np.where(choice > 0, np.nan, value) for name, value in params.items()}
    options: list[Distribution] = [Parametric(family, interior | at.known), *of_limits]
    return Patchwork(params, options, choice)


def _usable_params(estimates: Estimates, groups: GroupIndex | Ints) -> dict[str, Numbers]:
    """Return the estimates of these groups, with NaN for any that failed. One group's numbers are plain floats."""
    has_failed = estimates.status[groups] > Status.BOUNDARY
    params: dict[str, Numbers] = {}
    for name, values in estimates.params.items():
        for_each_entry = np.reshape(has_failed, np.shape(has_failed) + (1,) * (values.ndim - 1))
        usable = np.where(for_each_entry, np.nan, values[groups])
        params[name] = usable if usable.ndim else float(usable)
    return params


def require_allowed(family: Family, params: Mapping[str, Numbers], rows: Bools | bool, when: str = "") -> None:
    """Refuse a parameter that a curve, or an identity link, takes out of its range in one of the marked `rows`."""
    for name, given in params.items():
        values, allowed = np.asarray(given), family.params[name].range
        is_rounded_off = np.isinf(values) | (values == 0)  # as a link's inverse may be, far out
        is_outside = ~allowed.contains(values) & ~is_rounded_off & rows
        if is_outside.any():
            row = int(is_outside.argmax())
            raise DataError(f"In row {row} the formula gives {name} = {values[row]:g}{when}; it must be {allowed}.")


def _usual_value(role: str, sample: Sample, index: GroupIndex | Ints) -> Numbers:
    """Return what a role is without rows: an exposure or a precision of 1, or what all the rows have."""
    if role not in ("trials", THRESHOLD):
        return 1.0
    least, most = sample.rows.range_of(role)
    if np.any(least[index] < most[index]):
        subject = "The trials differ" if role == "trials" else "The threshold differs"
        raise DataError(f"{subject} from row to row. Pass rows that have the {role} column.")
    return least[index]


def _thresholds(problem: Problem, argument: Argument, table: Table, groups: int | Ints) -> Floats:
    """Return the thresholds of new rows. Without that column, each has the one of its group."""
    if isinstance(argument, str) and argument in table.names:
        return between_values(_known_column(THRESHOLD, argument, table), problem.spec.selection.peak_grid)
    return np.broadcast_arrays(_usual_value(THRESHOLD, problem.sample, groups), np.empty(len(table)))[0]


def _known_column(role: str, argument: Argument, table: Table) -> Floats:
    """Return the trials, exposure or precision of new rows. `argument` is the fit's for it, as `by_name` gives it.

    A column under the role's own name takes the place of a number, which otherwise holds again.
    """
    if role == "precision":
        return _precision_column(argument if isinstance(argument, str) else "weights", table)
    is_number = isinstance(argument, int | float | np.number)
    holds_again = isinstance(argument, str) or (is_number and role not in table.names)
    reference = refer(table, argument if holds_again else role, role, may_be_number=True)
    values = reference.numbers()
    reference.require(values, *ALLOWED[role], None)
    return values


def _precision_column(name: str, table: Table) -> Floats:
    """Return the precision weights of new rows. Without that column, each row is a single value."""
    if name not in table.names:
        return np.ones(len(table))
    reference = Reference(table, name)
    values = reference.numbers()
    reference.require(values, ABOVE_ZERO, " for the weight of a new row", None)
    return values.astype(float)


def _groups_of(table: Table, fitted: Keys) -> Ints:
    """Return the number of each new row's group, which must be among the `fitted` ones."""
    names = [table.find(name) for name in fitted.columns]
    columns = [spelt_out(table, name).tolist() for name in names]
    has_one_column = len(columns) == 1
    keys = columns[0] if has_one_column else list(zip(*columns, strict=True))
    groups = np.array([fitted.position(key) for key in keys], np.intp)
    for row in np.flatnonzero(groups < 0).tolist():  # a key may only be spelt differently
        key = keys[row]
        groups[row] = fitted.position(plainly(key) if has_one_column else tuple(map(plainly, key)))
        if groups[row] < 0:
            raise DataError(f"Column {names[0]!r}, {table.locate(row)}: the group {key!r} was not fitted.")
    return groups
