"""Checks that one fit's model lies inside another's, on the same rows, as a likelihood-ratio test requires."""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.errors import DataError
from thetahat.families.traits import Response
from thetahat.inference import component_tests
from thetahat.inference.structure_tests import require_nested_structures
from thetahat.typing import Floats, GroupIndex, Ints, Numbers

if TYPE_CHECKING:
    from thetahat.models.basis import Basis
    from thetahat.models.formulas.predictors import Covariates
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification

COMPARED_ROWS = 5000  # on which two formulas' columns are compared


class Nesting(Enum):
    """Where the smaller model lies in the larger's parameter space, which decides the statistic's law."""

    INSIDE = auto()
    ON_BOUNDARY = auto()
    FEWER_COMPONENTS = auto()


class Part(NamedTuple):
    """The tested groups of a problem."""

    problem: Problem
    groups: GroupIndex

    @property
    def spec(self) -> Specification:
        return self.problem.spec

    @property
    def covariates(self) -> Covariates:
        """Those of a problem that is known to have a formula."""
        assert self.problem.covariates is not None
        return self.problem.covariates

    def basis(self, name: str) -> Basis:
        """Return the coordinates of a parameter's linear formula."""
        if self.spec.has_several_responses:
            return self.problem.cross_products.basis.on(self.covariates.designs[name])
        return self.problem.model.bases[name]

    @property
    def has_offsets(self) -> bool:
        return bool(self.covariates.predictors.with_offsets)

    @property
    def covariate_names(self) -> set[str]:
        return set(self.problem.covariates.predictors.names) if self.problem.covariates else set()


def check(smaller: Part, larger: Part) -> Nesting:
    """Return how the smaller model lies in the larger, or raise a `DataError` that says why it does not."""
    _require_same_rows(smaller, larger)
    inner, outer = smaller.spec.family, larger.spec.family
    are_mixtures = inner is not outer and bool(inner.components or outer.components)
    if are_mixtures:
        component_tests.require_nested(smaller.spec, larger.spec)
    else:
        if inner is not outer:
            _require_nested_families(smaller.spec, larger.spec)
        _require_same_fixed_values(smaller.spec, larger.spec)
    if smaller.spec.structure or larger.spec.structure:
        require_nested_structures(smaller.spec, larger.spec)
    if smaller.problem.covariates or larger.problem.covariates:
        _require_nested_formulas(smaller, larger)
    if len(component_tests.members(inner)) < len(component_tests.members(outer)):
        return Nesting.FEWER_COMPONENTS
    return Nesting.ON_BOUNDARY if _is_on_boundary(smaller.spec, larger.spec) else Nesting.INSIDE


def _require_same_rows(smaller: Part, larger: Part) -> None:
    if smaller.problem.sample.source.is_in_memory != larger.problem.sample.source.is_in_memory:
        raise DataError(
            "One fit has its rows in memory, and the other was loaded or streamed, so their rows cannot be compared. "
            "Fit both from the same data."
        )
    first, second = _fingerprint(smaller), _fingerprint(larger)
    if first.keys() != second.keys() or not all(
        np.array_equal(first[name], second[name], equal_nan=True) for name in first
    ):
        raise DataError("The fits are of different rows, or differ in weights, exposure, censoring or truncation.")


def _fingerprint(part: Part) -> dict[str, np.ndarray]:
    """Return arrays that are equal for the same rows: the columns if they are in memory, and otherwise summaries."""
    sample, groups = part.problem.sample, part.groups
    rows, digest = sample.rows, sample.source.digest
    if digest is not None:
        facts = {name: values[groups] for name, values in digest.group_facts().items() if not name.startswith("total")}
        roles = {name: np.zeros(0) for name in rows.columns if name not in ("row", "w")}
        return facts | roles
    own = groups if isinstance(groups, slice) else slice(rows.starts[groups], rows.ends[groups])
    columns = {name: column[own] for name, column in rows.columns.items() if name != "row"}
    return columns | {"sizes": rows.sizes[groups]}


def _require_nested_families(smaller: Specification, larger: Specification) -> None:
    inner, outer = smaller.family, larger.family
    if not (inner.is_limit_of(outer) or inner.is_special_case_of(outer)):
        raise DataError(
            f"The fits are not nested as the test needs: {inner.name} is not a special case of {outer.name} for which "
            "the χ² law is known to hold. Compare their AIC."
        )
    if larger.fixed or _has_other_links(smaller) or _has_other_links(larger):
        raise DataError(
            "Fits of different families are nested only with their own links, and nothing fixed in the larger."
        )


def _has_other_links(spec: Specification) -> bool:
    """Return whether any formula has a link other than its parameter's default."""
    return any(spec.family.working[name].link != link for name, link in spec.links.items())


def _require_same_fixed_values(smaller: Specification, larger: Specification) -> None:
    for name, value in larger.fixed.items():
        if not np.array_equal(smaller.fixed.get(name, np.nan), value):
            raise DataError(f"The fits are not nested: the larger fixes {name}, and the smaller does not agree.")


def _require_nested_formulas(smaller: Part, larger: Part) -> None:
    inner, outer = smaller.spec.family, larger.spec.family
    for name in inner.working:
        counterpart = name if name in outer.working and name != inner.main else outer.main
        if outer.components is not None:
            if name in inner.shares and name not in smaller.spec.formulas:  # a constant, which any weights can be
                continue
            counterpart = component_tests.counterpart(inner, outer, name)
        if not _covers(larger, counterpart, smaller, name):
            raise DataError(
                f"The fits are not nested: the larger one's {counterpart} cannot take every form that the smaller's "
                "can."
            )


def _covers(larger: Part, counterpart: str, smaller: Part, name: str) -> bool:
    """Return whether the larger's `counterpart` can be any function of the rows that the smaller's `name` can.

    A formula is linear if it has a link, and otherwise a curve.
    """
    inner, outer = smaller.spec, larger.spec
    if counterpart in outer.formulas and counterpart not in outer.links:  # a curve is taken on trust
        return smaller.covariate_names <= larger.covariate_names
    if name not in inner.formulas:  # a constant, which a linear formula covers if its columns can add up to 1
        if counterpart not in outer.formulas or name in inner.fixed:
            return True
        return bool(larger.covariates.designs[counterpart].unity) and _absorbs(larger, counterpart, 0.0)
    if name not in inner.links or counterpart not in outer.links:
        return False
    is_constant = smaller.covariates.designs[name].names == ["Intercept"] and not (
        smaller.has_offsets or larger.has_offsets
    )
    if inner.links[name] != outer.links[counterpart] and not is_constant:
        return False

    source = larger.problem.sample.source
    if not source.is_in_memory:  # the two subsamples differ, so both formulas are worked out on the larger's
        source.require_rows()
        if not smaller.covariate_names <= larger.covariate_names:
            return False
        covariates = smaller.covariates.predictors.on(larger.covariates.evaluator.table)
        smaller = Part(replace(larger.problem, covariates=covariates), larger.groups)
    design, rows = smaller.covariates.designs[name], _some_rows(smaller)
    if not _absorbs(larger, counterpart, 0.0 if design.offset is None else design.offset[rows]):
        return False
    return not design.names or _spans(_reachable(larger, counterpart), design.dense(rows))


def _reachable(part: Part, name: str) -> Floats:
    """Return columns that span what a linear formula can be at `_some_rows`, with any level that cuts supply."""
    basis = part.basis(name)
    columns = basis.expanded(_some_rows(part))
    return np.column_stack([columns, np.ones(len(columns))]) if basis.design.is_level_free else columns


def _absorbs(larger: Part, name: str, offset: Numbers) -> bool:
    """Return whether a linear formula's columns span the difference of its offset from another, at `_some_rows`."""
    if not (larger.has_offsets or np.any(offset)):
        return True
    larger.problem.sample.source.require_rows()
    basis, rows = larger.basis(name), _some_rows(larger)
    difference = offset - (np.zeros(len(rows)) if basis.design.offset is None else basis.design.offset[rows])
    return not difference.any() or _spans(_reachable(larger, name), difference[None])


def _spans(basis: Floats, columns: Floats) -> bool:
    """Return whether a (rows, k) basis spans the (count, rows) `columns`, by trying a random mix of them."""
    sizes = columns.std(axis=1, keepdims=True) + 1e-6 * abs(columns).max(axis=1, keepdims=True) + 1e-300
    mix = np.random.default_rng(0).normal(size=len(columns)) @ (columns / sizes)
    residuals = mix - basis @ np.linalg.lstsq(basis, mix)[0]
    return bool(abs(residuals).max() < 1e-9 * abs(mix).max())


def _some_rows(part: Part) -> Ints:
    """Return the places in the table of at most `COMPARED_ROWS` evenly spaced rows."""
    rows, groups = part.problem.sample.subsample.rows, part.groups
    places = rows["row"] if isinstance(groups, slice) else rows["row"][rows.starts[groups] : rows.ends[groups]]
    return places[:: 1 + len(places) // COMPARED_ROWS].astype(np.intp)


def _is_on_boundary(smaller: Specification, larger: Specification) -> bool:
    """Return whether the smaller is a limit of the larger family, or fixes a parameter at an end of its range."""
    family = smaller.family
    if family is not larger.family:
        return family.is_limit_of(larger.family)
    if family.response is not Response.NUMBER:
        return False
    domains = family.working | family.params
    freed = smaller.fixed.keys() - larger.fixed.keys()
    return any(smaller.fixed[name] in domains[name].range.closed for name in freed)
