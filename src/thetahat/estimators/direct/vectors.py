"""Sends each vector family to its estimator."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.errors import DataError
from thetahat.estimators.direct import dirichlet, elliptical, gaussian, student
from thetahat.estimators.direct.categorical import categorical
from thetahat.families.catalog.dirichlet import SUM_TOLERANCE
from thetahat.families.vector import VectorFamily
from thetahat.models.moments import by_pattern, moments, responses
from thetahat.optimize.estimates import Estimates

BIASES = {"dirichlet": dirichlet.bias, "multivariate_t": student.bias}  # the others' corrections are exact


def estimate(family: VectorFamily, sample: Sample, fixed: Mapping[str, Any], debias: bool, gaps: bool) -> Estimates:
    rows, names = sample.rows, sample.labels
    for name, value in fixed.items():
        if np.shape(value) not in ((), (len(names),), (len(names),) * 2):
            raise DataError(f"The fixed {name} has the shape {np.shape(value)}, but the data has {len(names)} of them.")
    if family.name == "categorical":
        return categorical(rows, len(names), fixed)
    if family.name == "multivariate_normal":
        summary = moments(rows)
        if np.isfinite(summary.scatter[rows.n > 0]).all():
            return gaussian.multivariate_normal(summary, fixed, debias, names)
    check(family, sample, gaps)
    if family.name == "dirichlet":
        return dirichlet.dirichlet(rows, fixed)
    if family.name == "multivariate_t":
        stream = sample.elsewhere and sample.elsewhere.reached()
        groups = np.where(rows.sizes > 0, np.arange(len(rows.sizes)), np.argmax(rows.sizes > 0)).tolist()
        solutions = [
            student.student(sample.subsample.rows.only(group), fixed, names, stream, group) for group in groups
        ]
    elif not gaps:
        raise DataError("The data is too large for its covariance to be held in floating point. Change its units.")
    elif debias:
        raise DataError("debias is not available for rows with missing cells. Drop those rows, or leave debias out.")
    else:
        solutions = [elliptical.normal_with_gaps(*by_pattern(group), fixed, names) for group in each_group(rows)]
    return elliptical.gathered(solutions, list(family.params), fixed)


def each_group(rows: Rows) -> Iterator[Rows]:
    """An empty group borrows another's rows, and is marked as empty afterwards."""
    first = int(np.argmax(rows.sizes > 0))
    return (rows.only(group if size else first) for group, size in enumerate(rows.sizes.tolist()))


def check(family: Any, sample: Sample, gaps: bool) -> None:
    """Refuses rows that a family of any kind cannot have given."""
    sample.check(family.name, gaps)
    if family.name != "dirichlet" or sample.is_checked:
        return
    total = np.sum([response.numbers() for response in sample.responses], axis=0, dtype=float)
    bad = (abs(total - 1) > SUM_TOLERANCE) & (True if sample.skipped is None else ~sample.skipped)
    if len(responses(sample.rows)) < 2 or bad.any():
        row = int(bad.argmax())
        place = f"Columns {', '.join(map(repr, sample.labels))}, {sample.responses[0].table.locate(row)}"
        raise DataError(f"{place}: the shares sum to {total[row]:.6g}; for dirichlet they must sum to 1.")
