"""All that can be kept of a problem's rows in little space, and be merged with the same of other rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.data import groups
from thetahat.data.absent import Absent
from thetahat.data.censoring import Part
from thetahat.data.columns import Reference
from thetahat.data.digest import Digest
from thetahat.data.memory import Columns
from thetahat.data.merging import added, for_each_group, one_each, stacked
from thetahat.data.rows import KNOWN, Rows
from thetahat.data.sample import Sample
from thetahat.data.source import UNSAVED, InBlocks, SummaryOnly
from thetahat.models.specification import Specification
from thetahat.models.streaming import statistics

if TYPE_CHECKING:
    from thetahat.models.problem import Problem

KINDS = [(kind, sign) for sign in (1, -1) for kind in ("exact", "above", "below", "between")]
SKETCHED = (0.2, 0.5, 0.8)
MOST_KEPT, KEPT_OF_A_GROUP = 2**20, 32  # rows of statistics; more would be the data itself


def condensed(problem: Problem, anchors: np.ndarray | None = None, most: int = MOST_KEPT) -> Digest:
    """Of rows in memory, without a sketch."""
    sample, family = problem.sample, problem.spec.family
    totalled = not problem.spec.formulas and (family.support.whole or len(family.params) == 1)
    is_number, facts = family.response == "number", {}
    for part in sample.parts if is_number else ():
        facts[statistics.title_of(part)] = _facts(part.rows, totalled)
    facts["all rows"] = (
        facts["exact rows"]
        if is_number and sample.parts[:1] == [Part("exact", sample.rows)]
        else _facts(sample.rows, totalled and is_number)
    )
    if problem.slope_facts:
        facts["all rows"] = one_each(for_each_group(facts["all rows"]) | problem.slope_facts, sample.rows.sizes > 0)
    found = statistics.statistics(problem, anchors) if len(sample.rows) else {}
    names = [response.name for response in sample.responses]
    digest = Digest(sample.keys, names, sample.levels, [*sample.rows.columns], sample.dropped, facts, found)
    return _within(digest, most)


def _facts(rows: Rows, totalled: bool) -> Rows:
    facts = {"size": rows.sizes.astype(float), "n": rows.n}
    for name in (name for name in ("x", "end", *KNOWN) if name in rows.columns):
        facts[f"least {name}"], facts[f"most {name}"] = rows.extremes if name == "x" else rows.range_of(name)
        facts |= {f"total {name}": rows.total(name)} if totalled else {}
    return one_each(facts, rows.sizes > 0)


def _within(digest: Digest, most: int) -> Digest:
    count = len(digest.facts["all rows"].sizes)
    room = {"sums": 3 * count, "frequencies": min(KEPT_OF_A_GROUP * count, 64 * most)}
    is_small = digest.levels is not None or all(
        len(table) <= max(most, room.get(name.split()[0], KEPT_OF_A_GROUP * count))
        for name, table in (digest.statistics or {}).items()
    )
    return digest if is_small else replace(digest, statistics=None)


def merged(spec: Specification, digests: Sequence[Digest], most: int = MOST_KEPT) -> tuple[Digest, list[np.ndarray]]:
    """The digest of all their rows, and the places that each one's groups have in it."""
    first, keys, places = digests[0], None, [np.zeros(1, np.intp)] * len(digests)
    if first.keys is not None:
        places, keys = groups.joined([digest.keys for digest in digests])  # type: ignore[misc]
    levels = first.levels
    if levels is not None:
        codes, both = groups.joined([groups.Keys({"": digest.levels}) for digest in digests])  # type: ignore[dict-item]
        digests = [
            relabelled(digest, own, levels := both.columns[""]) for digest, own in zip(digests, codes, strict=True)
        ]

    count, found, sketch = 1 if keys is None else len(keys), None, None

    def together(each: list[Any], merge: Callable = stacked) -> dict[str, Rows]:
        names = dict.fromkeys(name for tables in each for name in tables)
        own = {name: [at for at, tables in enumerate(each) if name in tables] for name in names}
        return {name: merge([each[i][name] for i in at], [places[i] for i in at], count) for name, at in own.items()}

    if all(digest.is_sufficient for digest in digests):
        tables = together([digest.statistics for digest in digests])
        found = {name: statistics.shortened(name, table, spec) for name, table in tables.items()}
    if all(digest.sketch is not None for digest in digests):
        sketch = _sketch(_unfolded(together([{"": digest.sketch} for digest in digests])[""]))
    facts, dropped = together([digest.facts for digest in digests], added), sum(digest.dropped for digest in digests)
    return _within(Digest(keys, first.responses, levels, first.roles, dropped, facts, found, sketch), most), places


def relabelled(digest: Digest, codes: np.ndarray, levels: np.ndarray) -> Digest:
    """With its response's level i as levels[codes[i]]."""
    tables = {name: t.replacing(x=codes[t["x"].astype(int)] * 1.0) for name, t in (digest.statistics or {}).items()}
    return replace(digest, levels=levels, statistics=tables)


def _sketch(rows: Rows) -> Rows:
    sketch = rows.sketch
    values = np.column_stack([sketch.min, *map(sketch.quantile, SKETCHED), sketch.max])
    return one_each({"n": rows.n, "values": values}, rows.sizes > 0)


def _unfolded(sketch: Rows) -> Rows:
    weights = sketch["n"][:, None] * np.array([1, 10, 10, 10, 1]) / 32
    return Rows({"x": sketch["values"].ravel(), "w": weights.ravel()}, 5 * sketch.starts)


def digest_of(problem: Problem, like: Digest | None = None) -> Digest:
    """Of any problem. With `like` it will merge into that digest without growing it."""
    sample, elsewhere = problem.sample, problem.sample.elsewhere
    if elsewhere and elsewhere.stream is None:
        return elsewhere.digest
    anchors = _anchors(like, sample.keys) if like else None
    if elsewhere is None:
        digest = condensed(problem, anchors)
    else:
        digest = elsewhere.digest if anchors is None else anchored_again(problem, anchors)
    return replace(digest, sketch=_sketch(sample.typical)) if problem.spec.family.response == "number" else digest


def anchored_again(problem: Problem, anchors: np.ndarray) -> Digest:
    """A streamed problem's, from a pass in which every block uses the same anchors."""
    elsewhere: Any = problem.sample.elsewhere
    anchors = np.where(np.isnan(anchors), problem.sample.typical.sketch.median, anchors)
    merge = partial(_merged_alone, replace(problem.spec, prior=None))
    found = elsewhere.stream.fold(partial(condensed, anchors=anchors), merge)
    return replace(elsewhere.digest, statistics=found.statistics)


def _merged_alone(spec: Specification, digests: list[Digest]) -> Digest:
    return merged(spec, digests)[0]


def _anchors(old: Digest, keys: groups.Keys | None) -> np.ndarray | None:
    """For each of these keys, the anchor of the old sums, or NaN."""
    tables = [table for name, table in (old.statistics or {}).items() if name.startswith("sums")]
    if not tables:
        return None
    anchors = np.full(len(tables[0].sizes), np.nan)
    for table in tables:
        anchors[table.owners] = table["anchor"]
    if keys is None or old.keys is None:
        return anchors
    return np.append(anchors, np.nan)[old.keys.positions(keys)]


def sample_from(digest: Digest, spec: Specification, near: Rows | None = None, stream: Any = None) -> Sample:
    """A problem without its rows. A streamed one has a subsample that is `near`, and the `stream` of its blocks."""
    support, tables, reason = spec.family.support, digest.statistics or {}, stream.reason if stream else UNSAVED
    counts = for_each_group(digest.facts["all rows"])
    if spec.selection.weighting == "sampling":  # whose weights add up to the rows, but for rounding
        counts["n"] = counts["size"]
    rows: Rows = Absent(digest.roles, counts, tables, reason)
    parts = []
    for part in (Part(kind, rows, sign) for kind, sign in KINDS):
        if (facts := digest.facts.get(statistics.title_of(part))) is not None:
            own = statistics.for_part(part, tables, spec)
            names = [name.removeprefix("least ") for name in facts.columns if name.startswith("least ")]
            own = own if isinstance(own, Rows) else Absent(names, for_each_group(facts), own, reason)
            parts.append(part._replace(rows=own))
    if spec.family.response != "number":
        parts = [Part("exact", rows)]
    if near is None:
        near = rows if digest.sketch is None else _unfolded(digest.sketch)
    nowhere = Columns({}, 0)
    sample = Sample(near, support, [Reference(nowhere, name) for name in digest.responses], digest.keys, digest.dropped)
    sample.levels, sample.is_checked, sample.table = digest.levels, True, nowhere
    sample.by = [Reference(nowhere, name) for name in digest.keys.columns] if digest.keys is not None else []
    if (
        stream
        and digest.keys is not None
        and (seen := [part.rows.extremes for part in parts if part.sign > 0 and "x" in part.rows.columns])
    ):
        sample.typical.extremes = np.min(seen, axis=0)[0], np.max(seen, axis=0)[1]  # which small groups' may lack
    source = InBlocks(digest, sample, parts, stream) if stream else SummaryOnly(digest, sample, parts)
    return replace(sample, rows=tables.get("frequencies", rows), source=source, elsewhere=source)


def problem_from(
    digest: Digest, spec: Specification, covariates: Any = None, near: Any = None, stream: Any = None
) -> Problem:
    from thetahat.models.problem import Problem  # OLD

    return Problem(spec, sample_from(digest, spec, near, stream), covariates)
