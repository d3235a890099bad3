"""The first pass, which checks the rows and finds their digest and a subsample. Often it is the only one."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thetahat.data import groups
from thetahat.data.blocks import Blocks
from thetahat.data.merging import for_each_group, stacked
from thetahat.data.reading import NO_ROWS, NONE_LEFT, as_numbers
from thetahat.data.rows import Rows
from thetahat.data.selection import MeanWeights
from thetahat.errors import DataError
from thetahat.models.plain import held_by
from thetahat.models.problem import Problem, selected
from thetahat.models.specification import Specification
from thetahat.models.streaming import digest as digests
from thetahat.models.streaming import subsample
from thetahat.models.streaming.digest import Digest
from thetahat.models.streaming.learning import learn
from thetahat.models.streaming.stream import Reader, Stream, fingerprint
from thetahat.models.summaries import statistics_of


class Survey(NamedTuple):
    digest: Digest
    subsample: Rows | None  # the subsample, unless no row is left
    predictors: Any
    length: int  # with the rows that are left out
    squares: float  # of the `fingerprint`


def bare(spec: Specification) -> Specification:
    """What a block needs of it."""
    return replace(spec, prior=None, seed=None, labels={})


def with_mean_weights(source: Blocks, spec: Specification) -> Specification:
    """Sampling weights are divided by their group's mean, which takes a pass of its own to find."""
    if spec.selection.weighting != "sampling":
        return spec
    unscaled = replace(spec, selection=replace(spec.selection, mean_weights=None))
    digest = surveyed(source, unscaled).digest
    facts = for_each_group(digest.facts["all rows"])
    means = MeanWeights(digest.keys, facts["n"] / np.maximum(facts["size"], 1))
    return replace(spec, selection=replace(spec.selection, mean_weights=means))


def surveyed(source: Blocks, spec: Specification) -> Survey:
    count = -(-subsample.SUBSAMPLE // max(len(source.loaders), 1))
    found = source.fold(partial(_of_block, bare(spec), count), partial(merged, bare(spec)))
    if found is None or found.subsample is None:
        raise DataError(NO_ROWS if found is None else NONE_LEFT)
    return _ordered(found, source.header)


def _of_block(spec: Specification, count: int, table: Any, number: int) -> Survey | None:
    if not len(table):
        return None
    sample, predictors = selected(table, spec, is_block=True)
    near, squares = None, fingerprint(sample.rows)[1]
    if len(sample.rows):
        sample.check_for(spec.family, spec.selection.missing == "use")
        near = subsample.of_block(sample, subsample.Carried(sample, predictors), count, number)
    return Survey(
        digests.condensed(Problem(spec, sample), most=subsample.SUBSAMPLE), near, predictors, len(table), squares
    )


def merged(spec: Specification, surveys: list[Survey]) -> Survey:
    digest, places = digests.merged(spec, [survey.digest for survey in surveys], subsample.SUBSAMPLE)
    filled = [
        (survey.subsample, at) for survey, at in zip(surveys, places, strict=True) if survey.subsample is not None
    ]
    near, count = None, len(digest.facts["all rows"].sizes)
    if filled:
        near = stacked([rows for rows, _ in filled], [at for _, at in filled], count)
        near = subsample.thinned(near, spec.family.support)
    length, squares = sum(each.length for each in surveys), sum(each.squares for each in surveys)
    return Survey(digest, near, surveys[0].predictors, length, squares)


def _ordered(survey: Survey, header: Any) -> Survey:
    """With groups and levels in the order that the whole table would give them."""
    digest, near = survey.digest, survey.subsample

    def coded(name: Any, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return subsample.in_order(values, partial(header.ordered, name))

    if digest.levels is not None:
        name = digest.responses[0]
        codes, levels = coded(name, digest.levels)
        digest = digests.relabelled(digest, codes, as_numbers(levels) if header.is_numeric(name) else levels)
    if digest.keys is not None and near is not None:
        codes, keys = groups.encode({name: coded(name, column) for name, column in digest.keys.columns.items()})
        places, count = np.argsort(np.argsort(codes)), len(codes)
        facts, statistics = (
            tables and {name: table.placed(places, count) for name, table in tables.items()}
            for tables in (digest.facts, digest.statistics)
        )
        digest = replace(digest, keys=keys.subset(np.sort(codes)), facts=facts, statistics=statistics)  # type: ignore[arg-type]
        near = near.placed(places, count)
    return survey._replace(digest=digest, subsample=near)


def problem_of(survey: Survey, source: Blocks, spec: Specification, width: int, learnt: Any = None) -> Problem:
    """`learnt` has an earlier fit's knots."""
    digest, near, predictors, *_ = survey
    sizes = digest.facts["all rows"].reduce(np.add, digest.facts["all rows"]["size"], 0.0).astype(np.int64)
    stream, covariates = Stream(source, Reader(bare(spec), digest.keys), sizes, width, survey), None
    if predictors is not None:
        table = subsample.Excerpt(near, source.header)  # type: ignore[arg-type]
        predictors = replace(predictors, learnt=dict(learnt or {}))
        if learnt is None:
            learn(predictors, table, stream)
        near, covariates, stream.reader.predictors = table.rows, predictors.on(table), predictors
    problem = digests.problem_from(digest, spec, covariates, near, stream)
    if not digest.is_sufficient and _has_sums(problem):  # the blocks' own anchors made too many
        digest = digests.anchored_again(problem, np.full(len(sizes), np.nan))
        return digests.problem_from(digest, spec, covariates, near, stream)
    return problem


def _has_sums(problem: Problem) -> bool:
    spec = problem.spec
    if spec.formulas or spec.family.response != "number" or spec.family.support.whole:
        return False
    if spec.selection.weighting == "precision":
        return False
    return all(statistics_of(held_by(spec.family, spec.fixed), kind, sign) for kind, _, sign in problem.sample.parts)
