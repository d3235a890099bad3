"""What a regression needs to score new rows: the names of its columns, and the levels and knots it has learnt."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from thetahat.data.absent import UNSAVED
from thetahat.data.memory import Columns
from thetahat.data.table import Table
from thetahat.errors import DataError, RowsNeeded
from thetahat.models.formulas import factors, predictors
from thetahat.models.formulas.design import MOST_COLUMNS, Design
from thetahat.models.formulas.predictors import Covariates, Predictors
from thetahat.models.problem import Problem
from thetahat.models.regression import RegressionModel
from thetahat.models.specification import Specification
from thetahat.results.saving import values
from thetahat.results.saving.nodes import Node, numbers


@dataclass
class Frozen(Predictors):
    """Learns nothing from new rows, and gives them just the columns that were fitted."""

    terms: dict[str, list[str]] = field(default_factory=dict)  # by parameter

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
        if not is_same or values.written(learnt) != values.written(self.learnt):
            raise DataError("The saved model is damaged: its formulas do not give the columns that were fitted.")
        return found


@dataclass
class Outline:
    """In the place of a `Basis`, without rows."""

    design: Design
    to_coefficients: np.ndarray | None  # only a correction for bias needs it
    size = property(lambda self: len(self.design.names))
    places = property(lambda self: np.arange(self.size))
    scales = property(lambda self: np.ones(self.size))


class _Outlined(RegressionModel):
    @property
    def guess(self) -> Any:
        """Every search starts here."""
        raise RowsNeeded(UNSAVED)


def write_regression(problem: Problem, with_bases: bool) -> dict[str, Any] | None:
    if (covariates := problem.covariates) is None:
        return None
    table, formulas = covariates.evaluator.table, covariates.predictors
    order = {name: at for at, name in enumerate(table.names)}
    designs = {
        name: {
            "terms": design.names,
            "intercept": design.intercept,
            "unity": [*map(int, design.unity)],
            "to_coefficients": numbers(problem.model.bases[name].to_coefficients) if with_bases else None,
        }
        for name, design in covariates.designs.items()
    }
    return {
        "columns": sorted(factors.columns_among(formulas.names, table), key=lambda name: order[table.find(name)]),
        "designs": designs,
        "learnt": {name: values.written(state) for name, state in formulas.learnt.items()},
    }


def read_covariates(node: Node, spec: Specification) -> Covariates:
    """Of a table without rows."""
    table = Columns({each.text(): np.empty(0) for each in node["columns"].entries()}, 0)
    response, taken = predictors.response_of(spec.formulas), spec.selection.named_columns() or ()
    formulas = predictors.predictors(
        spec.formulas, spec.start, table, {*taken, *(response.names if response else ())}, is_saved=True
    )
    designs = {}
    for name, each in node["designs"].fields(formulas.linear).items():
        terms = [term.text() for term in each["terms"].entries()]
        each["terms"].require(
            0 < len(set(terms)) == len(terms) <= MOST_COLUMNS, f"up to {MOST_COLUMNS:,} distinct names"
        )
        intercept = each["intercept"].count(len(terms) - 1) if each["intercept"] else None
        unity = each["unity"].counts(None, len(terms) - 1).tolist()
        each["unity"].require(len(set(unity)) == len(unity) and (intercept is None or unity == [intercept]), "distinct")
        designs[name] = Design(terms, intercept=intercept, unity=unity)
    learnt = {name: _read_learnt(name, each) for name, each in node["learnt"].fields().items()}
    terms_of = {name: design.names for name, design in designs.items()}
    frozen = Frozen(formulas.linear, formulas.curves, formulas.coefficients, formulas.columns, learnt, terms_of)
    return Covariates(frozen, designs, {}, factors.Evaluator(table, learnt))


def _read_learnt(name: str, node: Node) -> Any:
    if name.endswith((" is numeric", " spans 1")):
        return node.flag()
    if name.endswith(" levels"):
        values.labels(node)
        return values.read(node)
    state = values.read(node)
    node.require(isinstance(state, dict), "the state of a transform")
    return state


def read_bases(node: Node, covariates: Covariates) -> dict[str, np.ndarray]:
    sizes = {name: len(design.names) for name, design in covariates.designs.items()}
    return {name: node["designs"][name]["to_coefficients"].numbers(size, size) for name, size in sizes.items()}


def outlined(problem: Problem, to_coefficients: dict[str, np.ndarray]) -> RegressionModel:
    """The model of a problem without rows."""
    spec, covariates = problem.spec, problem.covariates
    assert covariates
    bases: Any = {name: Outline(design, to_coefficients.get(name)) for name, design in covariates.designs.items()}
    curves = covariates.predictors.curves
    return _Outlined(spec.family, problem.sample, covariates, spec.fixed, spec.start, spec.links, bases, curves)
