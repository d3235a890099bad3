"""Makes the `Digest` of a problem's rows, merges digests, and makes a sample that has only a digest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.data import groups
from thetahat.data.absent import Absent
from thetahat.data.censoring import Part
from thetahat.data.columns import Reference
from thetahat.data.digest import ALL_ROWS, Digest
from thetahat.data.merging import added, for_each_group, one_each, stacked
from thetahat.data.rows import RANGED, Rows
from thetahat.data.sample import NO_TABLE, Sample
from thetahat.data.source import InBlocks, Passes, SummaryOnly
from thetahat.families.traits import Response
from thetahat.models import sufficient
from thetahat.models.sufficient import Statistic

if TYPE_CHECKING:
    from thetahat.models.problem import Problem
    from thetahat.models.specification import Specification
    from thetahat.typing import Floats, Ints

KINDS = [(kind, sign) for sign in (1, -1) for kind in ("exact", "above", "below", "between")]  # of parts
SKETCHED = (0.2, 0.5, 0.8)  # the quantiles that a sketch has between the extremes
SKETCH_WEIGHTS = np.array([1, 10, 10, 10, 1])  # how much of a group each of those five values stands for
MOST_KEPT, KEPT_OF_A_GROUP = 2**20, 32  # rows of statistics; more would be the data itself


def digest_of(problem: Problem, like: Digest | None = None) -> Digest:
    """Return the digest of any problem, with its sketch. With `like` it merges into that one without growing it."""
    sample = problem.sample
    if isinstance(sample.source, SummaryOnly):
        return sample.source.digest
    anchors = _anchors(like, sample.keys) if like else None
    digest = sample.source.digest
    if digest is None:
        digest = condensed(problem, anchors)
    elif anchors is not None:
        digest = anchored_again(problem, digest, anchors)
    if problem.spec.family.response is Response.NUMBER:
        return replace(digest, sketch=_sketch(sample.typical))
    return digest


def condensed(problem: Problem, anchors: Floats | None = None, most: int = MOST_KEPT) -> Digest:
    """Return the digest of rows in memory, without a sketch. Statistics with many more than `most` rows are dropped."""
    sample, spec = problem.sample, problem.spec
    is_number = spec.family.response is Response.NUMBER
    with_totals = is_number and not spec.formulas and (spec.family.support.whole or len(spec.family.params) == 1)
    parts = sample.parts if is_number else []
    facts = {sufficient.title_of(part): _facts(part.rows, with_totals) for part in parts}
    is_all_exact = parts[:1] == [Part("exact", sample.rows)]
    facts[ALL_ROWS] = facts["exact rows"] if is_all_exact else _facts(sample.rows, with_totals)
    if problem.slope_facts:
        facts[ALL_ROWS] = one_each(for_each_group(facts[ALL_ROWS]) | problem.slope_facts, sample.rows.sizes > 0)
    tables = sufficient.statistics(sample, spec, anchors) if len(sample.rows) else {}
    names = [response.name for response in sample.responses]
    digest = Digest(sample.keys, names, sample.levels, list(sample.rows.columns), sample.dropped, facts, tables)
    return _kept_small(digest, most)


def anchored_again(problem: Problem, digest: Digest, anchors: Floats) -> Digest:
    """Return a streamed problem's digest, with statistics from a pass in which every block uses the same anchors."""
    anchors = np.where(np.isnan(anchors), problem.sample.typical.sketch.median, anchors)
    merge = partial(_merged_without_places, replace(problem.spec, prior=None))
    found = problem.sample.source.fold(problem, partial(condensed, anchors=anchors), merge)
    return replace(digest, statistics=found.statistics)


def _facts(rows: Rows, with_totals: bool) -> Rows:
    """Return a row for each group that has any: its size and weight, and the extremes of its values and trials."""
    facts = {"size": rows.sizes.astype(float), "n": rows.n}
    for name in RANGED:
        if name in rows.columns:
            facts[f"least {name}"], facts[f"most {name}"] = rows.extremes if name == "x" else rows.range_of(name)
            if with_totals:
                facts[f"total {name}"] = rows.total(name)
    return one_each(facts, rows.sizes > 0)


def _kept_small(digest: Digest, most: int) -> Digest:
    """Return the digest, without its statistics if a table has over `most` rows and more than its groups need."""
    if digest.statistics is None or digest.levels is not None:  # a table of labels is no longer than the estimate
        return digest
    usual = KEPT_OF_A_GROUP * digest.group_count
    room = {Statistic.SUMS: 3 * digest.group_count, Statistic.FREQUENCIES: min(usual, 64 * most)}
    for name, table in digest.statistics.items():
        if len(table) > max(most, room.get(Statistic.in_table(name), usual)):
            return replace(digest, statistics=None)
    return digest


def _anchors(old: Digest, keys: groups.Keys | None) -> Floats | None:
    """Return for each of these keys the anchor of the old sums, or NaN. None if there are no sums."""
    tables = [table for name, table in (old.statistics or {}).items() if Statistic.in_table(name) is Statistic.SUMS]
    if not tables:
        return None
    anchors = np.full(old.group_count, np.nan)
    for table in tables:
        anchors[table.owners] = table["anchor"]
    if keys is None or old.keys is None:
        return anchors
    return np.append(anchors, np.nan)[old.keys.positions(keys)]  # a new key's position is −1


def _sketch(rows: Rows) -> Rows:
    """Return a row for each group that has any: its weight "n", and five "values"."""
    sketch = rows.sketch
    values = np.column_stack([sketch.min, *map(sketch.quantile, SKETCHED), sketch.max])
    return one_each({"n": rows.n, "values": values}, rows.sizes > 0)


def _as_weighted_rows(sketch: Rows) -> Rows:
    """Return a sketch with each of its values as a row."""
    weights = sketch["n"][:, None] * SKETCH_WEIGHTS / SKETCH_WEIGHTS.sum()
    return Rows({"x": sketch["values"].ravel(), "w": weights.ravel()}, len(SKETCH_WEIGHTS) * sketch.starts)


def merged(spec: Specification, digests: Sequence[Digest], most: int = MOST_KEPT) -> tuple[Digest, list[Ints]]:
    """Return the digest of all their rows, and the places that each one's groups have in it."""
    places: list[Ints] = [np.zeros(1, np.intp)] * len(digests)
    keys = None
    if all_keys := [digest.keys for digest in digests if digest.keys is not None]:
        places, keys = groups.joined(all_keys)
    count = 1 if keys is None else len(keys)
    if spec.family.levels is None:  # or every block has the family's own
        digests = _with_common_levels(digests)

    facts = _merged_by_name([digest.facts for digest in digests], places, count, added)
    tables = None
    all_tables = [digest.statistics for digest in digests if digest.statistics is not None]
    if len(all_tables) == len(digests):
        long_tables = _merged_by_name(all_tables, places, count, stacked)
        tables = {name: sufficient.shortened(name, table, spec) for name, table in long_tables.items()}
    sketch = None
    sketches = [digest.sketch for digest in digests if digest.sketch is not None]
    if len(sketches) == len(digests):
        sketch = _sketch(_as_weighted_rows(stacked(sketches, places, count)))

    dropped = sum(digest.dropped for digest in digests)
    together = replace(digests[0], keys=keys, dropped=dropped, facts=facts, statistics=tables, sketch=sketch)
    return _kept_small(together, most), places


def _merged_without_places(spec: Specification, digests: list[Digest]) -> Digest:
    return merged(spec, digests)[0]


def _merged_by_name(
    many: list[dict[str, Rows]], places: list[Ints], count: int, merge: Callable[[list[Rows], list[Ints], int], Rows]
) -> dict[str, Rows]:
    """Merge the tables that have the same name. A digest may lack one, as a block without censored rows does."""
    together = {}
    for name in dict.fromkeys(name for tables in many for name in tables):
        having = [at for at, tables in enumerate(many) if name in tables]
        together[name] = merge([many[at][name] for at in having], [places[at] for at in having], count)
    return together


def _with_common_levels(digests: Sequence[Digest]) -> Sequence[Digest]:
    """Return the digests with one coding of their response, if that is labels."""
    own_levels = [groups.Keys({"level": digest.levels}) for digest in digests if digest.levels is not None]
    if not own_levels:
        return digests
    codes, common = groups.joined(own_levels)
    return [relabelled(digest, own, common.columns["level"]) for digest, own in zip(digests, codes, strict=True)]


def relabelled(digest: Digest, codes: Ints, levels: np.ndarray) -> Digest:
    """Return the digest with its response's level i as levels[codes[i]]."""
    tables = {
        name: table.replacing(x=codes[table["x"].astype(int)].astype(float))
        for name, table in (digest.statistics or {}).items()
    }
    return replace(digest, levels=levels, statistics=tables)


def sample_from(
    digest: Digest, spec: Specification, subsample: Rows | None = None, stream: Passes | None = None
) -> Sample:
    """Return a sample without its rows: in blocks if it has a `subsample` and a `stream`, and else a summary only."""
    tables = digest.statistics or {}
    reason = InBlocks.reason if stream else SummaryOnly.reason
    facts = digest.group_facts()
    if spec.selection.weighting == "sampling":  # whose weights add up to the rows, but for rounding
        facts["n"] = facts["size"]
    rows = Absent(digest.roles, facts, dict(tables.items()), reason)
    is_number = spec.family.response is Response.NUMBER
    parts = _parts_from(digest, spec, reason) if is_number else [Part("exact", rows)]

    if subsample is None:
        subsample = rows if digest.sketch is None else _as_weighted_rows(digest.sketch)
    stand_in = Sample(
        subsample,
        spec.family.support,
        responses=[Reference(NO_TABLE, name) for name in digest.responses],
        keys=digest.keys,
        dropped=digest.dropped,
        levels=digest.levels,
        by=[] if digest.keys is None else [Reference(NO_TABLE, name) for name in digest.keys.columns],
        is_checked=True,
    )
    if stream and digest.keys is not None:  # the subsample may lack the extremes of small groups
        extremes = [part.rows.extremes for part in parts if part.sign > 0 and "x" in part.rows.columns]
        if extremes:
            stand_in.typical.extremes = np.min(extremes, axis=0)[0], np.max(extremes, axis=0)[1]
    source = InBlocks(digest, stand_in, parts, stream) if stream else SummaryOnly(digest, stand_in, parts)
    return replace(stand_in, rows=tables.get("frequencies", rows), source=source)


def _parts_from(digest: Digest, spec: Specification, reason: str) -> list[Part]:
    """Return the parts of the likelihood, each with equivalent rows if it has such, and else with absent ones."""
    tables, parts = digest.statistics or {}, []
    for kind, sign in KINDS:
        part = Part(kind, digest.facts[ALL_ROWS], sign)  # only its title counts, until it has its rows
        facts = digest.facts.get(sufficient.title_of(part))
        if facts is None:
            continue
        rows = sufficient.equivalent_rows(part, tables)
        if rows is None:
            names = [name.removeprefix("least ") for name in facts.columns if name.startswith("least ")]
            rows = Absent(names, for_each_group(facts), sufficient.sums_for(part, tables, spec), reason)
        parts.append(part._replace(rows=rows))
    return parts
