"""The sufficient statistics of a Gaussian linear regression, and rows that have the same."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from thetahat.data.digest import Digest
from thetahat.data.memory import Columns, as_rows
from thetahat.data.rows import Rows
from thetahat.data.sample import Sample
from thetahat.models.coefficients import design_of
from thetahat.models.digesting import digest_of, merged
from thetahat.models.formulas import offsets
from thetahat.models.formulas.design import Coded, Design
from thetahat.models.formulas.factors import LEVELS, Evaluator, require_distinct, stateful_calls
from thetahat.models.formulas.predictors import Covariates, response_of
from thetahat.models.moments import responses
from thetahat.models.problem import Problem
from thetahat.models.selecting import selected
from thetahat.typing import Data, Floats, Ints

MOST_CELLS, MOST_TERMS = 2**24, 500  # of all groups' factors, and of the formula
FEW_TERMS, MOST_WORK = 50, 2e10  # rows × terms², beyond which a wide design would take minutes
CELLS = 2**21  # at a time


def are_sufficient(problem: Problem) -> bool:
    """Return whether a `Factor` holds all that the rows say about the parameters."""
    spec = problem.spec
    if (response := response_of(spec.formulas)) and stateful_calls(response):  # new rows would change the old ones
        return False
    if spec.selection.weighting == "precision" or spec.selection.missing == "use":  # stand-ins are whole, and counted
        return False
    return bool(spec.formulas) and spec.is_normal and spec.is_linear and spec.cov == "model"


def width_of(problem: Problem) -> int:
    """Return the side of a group's factor."""
    return 1 + len(design_of(problem).names) + len(problem.sample.labels)


def are_kept(problem: Problem) -> bool:
    """Return whether the factor is sufficient, and also small and quick enough to be saved."""
    if not are_sufficient(problem):
        return False
    terms = len(design_of(problem).names)
    is_quick = terms <= FEW_TERMS or len(problem.sample.rows) * terms**2 <= MOST_WORK
    return is_quick and terms <= MOST_TERMS and len(problem.sample.rows.n) * width_of(problem) ** 2 <= MOST_CELLS


@dataclass
class Factor:
    """For each group the R of √w·[1, design, y − offset] = QR. Unlike sums of products, it keeps the condition."""

    r: Floats  # (groups, 1 + terms + responses, 1 + terms + responses)

    def __add__(self, other: Factor) -> Factor:
        """Return the factor of both sets of rows."""
        stacked = np.concatenate([self.r, other.r], axis=1)
        return Factor(np.asarray(np.linalg.qr(stacked, mode="r")))

    def placed(self, places: Ints, count: int) -> Factor:
        """Return the same among `count` groups, of which ours are at `places`."""
        r = np.zeros((count, *self.r.shape[1:]))
        r[places] = self.r
        return Factor(r)


def factor_of(problem: Problem) -> Factor:
    """Return the factor of rows in memory, taking a slice of them at a time."""
    rows, design = problem.sample.rows, design_of(problem)
    width = width_of(problem)
    owners, roots = rows.owners, np.sqrt(rows.weights)
    r = np.zeros((len(rows.sizes), width, width))
    stride = max(CELLS // width, 8 * width)
    for first in range(0, len(rows), stride):
        own = slice(first, first + stride)
        places = rows["row"][own].astype(np.intp)
        y = np.array([column[own] for column in responses(rows)], float)
        if design.offset is not None:
            y -= design.offset[places]
        matrix = (np.vstack([np.ones(len(places)), design.dense(places), y]) * roots[own]).T
        groups, sizes = np.unique(owners[own], return_counts=True)
        starts = np.cumsum(sizes) - sizes
        heights = 2 ** np.ceil(np.log2(sizes)).astype(int)
        for height in np.unique(heights):  # groups of like size are padded with zeros, and make one batch
            alike = heights == height
            steps = np.arange(min(height, sizes.max()))
            padded = matrix[np.minimum(starts[alike, None] + steps, len(matrix) - 1)]
            padded[steps >= sizes[alike, None]] = 0
            r[groups[alike]] = (Factor(r[groups[alike]]) + Factor(padded)).r
    return Factor(r)


def with_more(problem: Problem, factor: Factor, rows: Data) -> tuple[Digest, Factor]:
    """Return the digest and factor of the old rows and these. The design keeps its columns: a new level is refused."""
    assert problem.covariates
    spec, formulas = problem.spec, problem.covariates.predictors
    response = response_of(spec.formulas)
    spelt_out = f"{response.text if response else ''} ~ {formulas.linear['mean'].text}"  # a dot keeps its meaning
    sample = selected(as_rows(rows, problem.names_read), replace(spec, formulas={"mean": spelt_out}))[0]
    sample.check(spec.family.name)
    covariates = formulas.on(sample.table, sample.skipped)
    covariates.evaluator.check()
    for title, met in covariates.evaluator.met.items():
        texts = [level for level in (*formulas.learnt[title + LEVELS], *met.tolist()) if isinstance(level, str)]
        require_distinct(title, texts)
    more = Problem(spec, sample, covariates)
    digest, (old, new) = merged(spec, [digest_of(problem), digest_of(more)])
    count = len(digest.facts["all rows"].sizes)
    return digest, factor.placed(old, count) + factor_of(more).placed(new, count)


def stand_in(problem: Problem, factor: Factor) -> Problem:
    """Return a problem with the same likelihood, made of pairs of weighted rows about each group's mean.

    The first row of R gives the means of the columns, and the others are a root of their scatter. So each of those,
    added to the means and taken from them, gives a pair. These rows are nobody's data: nothing about single rows may be
    read from them.
    """
    assert problem.covariates
    sample, old, n = problem.sample, design_of(problem), problem.sample.rows.n
    r = factor.r[n > 0]
    pairs = r.shape[1] - 1
    weights = n[n > 0] / (2 * pairs)
    means = r[:, :1, 1:] / r[:, :1, :1]
    steps = r[:, 1:, 1:] / np.sqrt(2 * weights)[:, None, None]
    cells = means + np.concatenate([steps, -steps], axis=1)  # (groups, 2 × pairs, terms + responses)
    columns, y = np.split(np.ascontiguousarray(cells.reshape(-1, cells.shape[2]).T), [len(old.names)])
    places = np.arange(y.shape[1])
    numeric = {at: column for at, column in enumerate(columns) if at not in old.unity}
    design = Design(old.names, numeric, intercept=old.intercept, unity=old.unity)
    if old.unity and old.intercept is None:  # these must not be centred, as numeric columns are
        design.coded.append(Coded(np.array(old.unity), places, np.array([columns[at] for at in old.unity]), None))
    starts = np.append(0, np.cumsum(n > 0)) * cells.shape[1]
    rows = Rows(
        {
            **dict(zip(sample.rows.response_names, y, strict=True)),
            "w": np.repeat(weights, cells.shape[1]),
            "row": places,
        },
        starts,
    )
    formulas = problem.covariates.predictors
    no_offsets = {offsets.column_name(param): np.zeros(len(places)) for param in formulas.with_offsets}
    return Problem(
        problem.spec,
        Sample(rows, sample.support, sample.responses, sample.keys, is_checked=True),
        Covariates(formulas, {"mean": design}, no_offsets, Evaluator(Columns({}, len(places)), formulas.learnt)),
    )
