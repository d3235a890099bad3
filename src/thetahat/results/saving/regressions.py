"""Writes and reads what a regression needs to score new rows: its columns, and the levels and knots it has learnt."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace

import numpy as np

from thetahat.data.memory import Columns
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.models.formulas import factors, predictors
from thetahat.models.formulas.design import MOST_COLUMNS, Design
from thetahat.models.formulas.factors import LEVELS
from thetahat.models.formulas.grouped import MOST_EFFECTS, Grouped, levels_key, spread_names
from thetahat.models.formulas.predictors import Covariates, Predictors
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.models.specification import Specification
from thetahat.results.saving import values
from thetahat.results.saving.nodes import Fields, Json, Node, numbers
from thetahat.typing import Floats


@dataclass
class Frozen(Predictors):
    """Formulas that learn nothing from new rows, and give them just the columns that were fitted."""

    terms: dict[str, list[str]] = field(default_factory=dict)  # by parameter
    spreads: list[tuple[str, ...]] = field(default_factory=list)  # the names of each grouped term's

    def on(self, table: Table, skipped: np.ndarray | None = None) -> Covariates:
        learnt = copy.deepcopy(self.learnt)
        try:
            found = Predictors.on(replace(self, learnt=learnt), table, skipped)
        except DataError:
            raise
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise DataError(
                f"The saved model is damaged: what its formulas have learnt is unusable ({error})."
            ) from error
        is_same = {name: design.names for name, design in found.designs.items()} == self.terms
        is_same &= [term.names for term in found.grouped] == self.spreads
        if not is_same or values.write(learnt) != values.write(self.learnt):
            raise DataError("The saved model is damaged: its formulas do not give the columns that were fitted.")
        return found


def regression_of(problem: Problem) -> RegressionModel | None:
    """Return the problem's model if it has formulas and one response."""
    if problem.covariates is None or problem.spec.has_several_responses:
        return None
    assert isinstance(problem.model, RegressionModel)
    return problem.model


def write_regression(problem: Problem, with_bases: bool) -> Json:
    """Return the field "regression". `with_bases` adds the solver's coordinates, which a correction for bias needs."""
    covariates, regression = problem.covariates, regression_of(problem) if with_bases else None
    if covariates is None:
        return None
    table, formulas = covariates.evaluator.table, covariates.predictors
    order = {name: at for at, name in enumerate(table.names)}
    designs = {
        name: {
            "terms": design.names,
            "intercept": design.intercept,
            "unity": [*map(int, design.unity)],
            "to_coefficients": numbers(regression.bases[name].to_coefficients) if regression else None,
        }
        for name, design in covariates.designs.items()
    }
    grouped: list[Json] = [
        {"parameter": term.param, "factor": term.factor, "effects": [*term.effects], "correlated": term.is_correlated}
        for term in covariates.grouped
    ]
    written: Fields = {
        "columns": sorted(factors.columns_among(formulas.names, table), key=lambda name: order[table.find(name)]),
        "designs": designs,
        "learnt": {name: values.write(state) for name, state in formulas.learnt.items()},
    }
    if grouped:
        written["grouped"] = grouped
    return written


def read_covariates(node: Node, spec: Specification) -> Covariates:
    """Return the formulas with what they have learnt, over a table without rows."""
    table = Columns({each.text(): np.empty(0) for each in node["columns"].entries()}, 0)
    response, taken = predictors.response_of(spec.formulas), spec.selection.named_columns() or ()
    formulas = predictors.predictors(
        spec.formulas, spec.start, table, {*taken, *(response.names if response else ())}, is_saved=True
    )
    designs = {}
    for name, each in node["designs"].fields(formulas.linear).items():
        terms = [term.text() for term in each["terms"].entries()]
        fewest = 0 if name in spec.without_intercept else 1
        each["terms"].require(
            fewest <= len(set(terms)) == len(terms) <= MOST_COLUMNS, f"up to {MOST_COLUMNS:,} distinct names"
        )
        intercept = each["intercept"].count(len(terms) - 1) if each["intercept"] else None
        unity = each["unity"].counts(None, len(terms) - 1).tolist()
        each["unity"].require(len(set(unity)) == len(unity) and (intercept is None or unity == [intercept]), "distinct")
        designs[name] = Design(terms, intercept=intercept, unity=unity)
    learnt = {name: _read_learnt(name, each) for name, each in node["learnt"].fields().items()}
    terms_of = {name: design.names for name, design in designs.items()}
    frozen = Frozen(formulas.linear, formulas.curves, formulas.coefficients, formulas.columns, learnt, terms_of)
    frozen.without_intercept = spec.without_intercept
    has_effects = any(formula.random for formula in formulas.linear.values())
    grouped = [_read_grouped(each, frozen) for each in node["grouped"].entries()] if has_effects else []
    frozen.spreads = [term.names for term in grouped]
    return Covariates(frozen, designs, {}, factors.Evaluator(table, learnt), grouped)


def _read_grouped(node: Node, formulas: Predictors) -> Grouped:
    """Return a term of random effects, on a table without rows."""
    param = node["parameter"].text(formulas.linear)
    factor = node["factor"].text([term.factor for term in formulas.linear[param].random])
    effects = tuple(each.text() for each in node["effects"].entries())
    node["effects"].require(0 < len(set(effects)) == len(effects) <= 10 * MOST_EFFECTS, "a few distinct names")
    node["factor"].require(levels_key(factor) in formulas.learnt, "a factor whose levels were learnt")
    levels = formulas.learnt[levels_key(factor)]
    names = spread_names(param, factor, effects, node["correlated"].flag())
    return Grouped(param, factor, len(levels), np.empty(0, np.int32), (None,) * len(effects), names, effects, levels)


def _read_learnt(name: str, node: Node) -> object:
    """Return one thing that a formula has learnt. The end of its name in the format says which kind it is."""
    if name.endswith((" is numeric", " spans 1")):
        return node.flag()
    if name.endswith(LEVELS):
        values.labels(node)
        return values.read(node)
    state = values.read(node)
    node.require(isinstance(state, dict), "the state of a transform")
    return state


def read_bases(node: Node, covariates: Covariates) -> dict[str, Floats]:
    """Return for each linear formula the matrix from the solver's coordinates to the coefficients."""
    sizes = {name: len(design.names) for name, design in covariates.designs.items()}
    return {name: node["designs"][name]["to_coefficients"].numbers(size, size) for name, size in sizes.items()}
