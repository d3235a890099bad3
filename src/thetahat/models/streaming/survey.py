"""The first pass, which checks the rows and finds their digest and a subsample. Often it is the only one."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.data import groups
from thetahat.data.merging import stacked
from thetahat.data.reading import NO_ROWS, NONE_LEFT, as_numbers
from thetahat.data.selection import MeanWeights
from thetahat.errors import DataError
from thetahat.families.traits import Response
from thetahat.models import digesting, sufficient
from thetahat.models.problem import Problem
from thetahat.models.selecting import selected
from thetahat.models.streaming import subsample
from thetahat.models.streaming.learning import learn
from thetahat.models.streaming.stream import Fingerprint, Reader, Stream

if TYPE_CHECKING:
    from collections.abc import Mapping

    from thetahat.data.blocks import Header, TableBlocks
    from thetahat.data.digest import Digest
    from thetahat.data.rows import Rows
    from thetahat.data.table import Table
    from thetahat.models.formulas.predictors import Predictors
    from thetahat.models.specification import Specification
    from thetahat.typing import Label


class Survey(NamedTuple):
    """What the first pass finds in one block, or in several together."""

    digest: Digest
    subsample: Rows | None  # unless no row is left
    predictors: Predictors | None  # parsed, before they have learnt anything
    length: int  # with the rows that are left out
    squares: float  # of the `Fingerprint`


def for_blocks(spec: Specification) -> Specification:
    """Return the specification without what a block has no use for, and a worker need not be sent."""
    return replace(spec, prior=None, seed=None, labels={})


def with_mean_weights(blocks: TableBlocks, spec: Specification) -> Specification:
    """Return the specification with each group's mean sampling weight, which takes a pass of its own to find."""
    if spec.selection.weighting != "sampling":
        return spec
    unscaled = replace(spec, selection=replace(spec.selection, mean_weights=None))
    digest = surveyed(blocks, unscaled).digest
    facts = digest.group_facts()
    means = MeanWeights(digest.keys, facts["n"] / np.maximum(facts["size"], 1))
    return replace(spec, selection=replace(spec.selection, mean_weights=means))


def surveyed(blocks: TableBlocks, spec: Specification) -> Survey:
    """Make the first pass. It raises a DataError at the first bad row, or if no row is left."""
    spec = for_blocks(spec)
    share = ceil(subsample.SUBSAMPLE / max(len(blocks.loaders), 1))
    found = blocks.fold(partial(_of_block, spec, share), partial(merged, spec))
    if found is None:
        raise DataError(NO_ROWS)
    if found.subsample is None:
        raise DataError(NONE_LEFT)
    digest, rows = _with_groups_in_order(found.digest, found.subsample, blocks.header)
    if spec.family.levels is None:
        digest = _with_levels_in_order(digest, blocks.header)
    return found._replace(digest=digest, subsample=rows)


def _of_block(spec: Specification, share: int, table: Table, number: int) -> Survey | None:
    """Survey one block, which gives about `share` rows to the subsample."""
    if not len(table):
        return None
    sample, predictors = selected(table, spec, is_block=True)
    picked = None
    if len(sample.rows):
        sample.check_for(spec.family, gaps=spec.selection.missing == "use")
        picked = subsample.of_block(sample, subsample.Carried(sample, predictors), share, number)
    digest = digesting.condensed(Problem(spec, sample), most=subsample.SUBSAMPLE)
    return Survey(digest, picked, predictors, len(table), Fingerprint.of(sample.rows).squares)


def merged(spec: Specification, surveys: list[Survey]) -> Survey:
    """Return the survey of all their blocks."""
    digest, places = digesting.merged(spec, [survey.digest for survey in surveys], subsample.SUBSAMPLE)
    subsamples = {at: survey.subsample for at, survey in enumerate(surveys) if survey.subsample is not None}
    picked = None
    if subsamples:
        together = stacked(list(subsamples.values()), [places[at] for at in subsamples], digest.group_count)
        picked = subsample.thinned(together, spec.family.support)
    length = sum(survey.length for survey in surveys)
    squares = sum(survey.squares for survey in surveys)
    return Survey(digest, picked, surveys[0].predictors, length, squares)


def _coded(header: Header, name: Label, values: np.ndarray) -> groups.Coded:
    return subsample.in_order(values, partial(header.ordered, name))


def _with_levels_in_order(digest: Digest, header: Header) -> Digest:
    """Put a response's levels, if it has any, in the order that the whole table would give them."""
    if digest.levels is None:
        return digest
    name = digest.responses[0]
    codes, levels = _coded(header, name, digest.levels)
    return digesting.relabelled(digest, codes, as_numbers(levels) if header.is_numeric(name) else levels)


def _with_groups_in_order(digest: Digest, picked: Rows, header: Header) -> tuple[Digest, Rows]:
    """Put the groups of the digest and of the subsample in the order that the whole table would give them."""
    if digest.keys is None:
        return digest, picked
    codes, keys = groups.encode({name: _coded(header, name, column) for name, column in digest.keys.columns.items()})
    ranks = np.argsort(np.argsort(codes))

    def in_order(tables: dict[str, Rows]) -> dict[str, Rows]:
        return {name: table.placed(ranks, len(ranks)) for name, table in tables.items()}

    tables = None if digest.statistics is None else in_order(digest.statistics)
    ordered = replace(digest, keys=keys.subset(np.sort(codes)), facts=in_order(digest.facts), statistics=tables)
    return ordered, picked.placed(ranks, len(ranks))


def problem_of(
    survey: Survey, blocks: TableBlocks, spec: Specification, width: int, learnt: Mapping[str, object] | None = None
) -> Problem:
    """Return the problem of surveyed blocks that are `width` columns wide. `learnt` has an earlier fit's knots."""
    digest, picked = survey.digest, survey.subsample
    assert picked is not None
    sizes = digest.group_facts()["size"].astype(np.int64)
    stream = Stream(blocks, Reader(for_blocks(spec), digest.keys), sizes, width, survey)
    covariates = None
    if survey.predictors is not None:
        table = subsample.Excerpt(picked, blocks.header)
        predictors = replace(survey.predictors, learnt=dict(learnt or {}))
        if learnt is None:
            learn(predictors, table, stream)
        picked, covariates = table.rows, predictors.on(table)
        stream.reader.predictors = predictors  # only now, since blocks must not learn for themselves
    problem = Problem(spec, digesting.sample_from(digest, spec, picked, stream), covariates)
    if not digest.is_sufficient and _has_sums(problem):  # the blocks' own anchors made too many
        digest = digesting.anchored_again(problem, digest, np.full(len(sizes), np.nan))
        return Problem(spec, digesting.sample_from(digest, spec, picked, stream), covariates)
    return problem


def _has_sums(problem: Problem) -> bool:
    """Return whether a few sums about one anchor would give every part of the likelihood."""
    spec = problem.spec
    is_measurement = spec.family.response is Response.NUMBER and not spec.family.support.whole
    if spec.formulas or not is_measurement or spec.selection.weighting == "precision":
        return False
    return all(sufficient.summands_of(part, spec) for part in problem.sample.parts)
