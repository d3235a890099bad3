"""What is kept of the rows: keys, counts, extremes and any sufficient statistics."""

from typing import Any

import numpy as np

from thetahat.data.censoring import Part
from thetahat.data.groups import Keys
from thetahat.data.rows import KNOWN, Rows
from thetahat.models.formulas.jacobian import SLOPE_FACTS
from thetahat.models.moments import LOG_PRECISION
from thetahat.models.plain import held_by
from thetahat.models.specification import Specification
from thetahat.models.streaming.digest import KINDS, SKETCHED, Digest
from thetahat.models.streaming.statistics import title_of
from thetahat.models.summaries import statistics_of
from thetahat.results.saving import values
from thetahat.results.saving.nodes import Node, numbers

PARTS = {title_of(Part(kind, None, sign)): (kind, sign) for kind, sign in KINDS}  # type: ignore[arg-type]
MOST_ROWS = 2**53
Layout = dict[str, tuple[int, ...]]  # the shape of each column's entries


def write_digest(digest: Digest, pick: slice) -> dict[str, Any]:
    def table(rows: Rows) -> dict[str, Any]:
        rows = rows if pick.start is None else rows.only(pick.start)
        sizes = None if np.all(rows.sizes == 1) else numbers(rows.sizes)
        return {"lengths": sizes, "columns": {name: numbers(column) for name, column in rows.columns.items()}}

    keys, statistics = digest.keys, digest.statistics
    return {
        "responses": values.written(list(digest.responses)),
        "levels": None if digest.levels is None else values.written(digest.levels.tolist()),
        "keys": None if keys is None else [values.written(each[pick].tolist()) for each in keys.columns.values()],
        "dropped": int(digest.dropped),
        "facts": {name: table(rows) for name, rows in digest.facts.items()},
        "statistics": None if statistics is None else {name: table(rows) for name, rows in statistics.items()},
        "sketch": None if digest.sketch is None else table(digest.sketch),
    }


def read_digest(node: Node, spec: Specification) -> Digest:
    family, responses, keys = spec.family, values.labels(node["responses"]).tolist(), _read_keys(node["keys"], spec)
    is_vector, is_number = family.response == "vector", family.response == "number"
    node["responses"].require(len(responses) == 1 or (responses and is_vector), f"the columns of a {family.name}")
    node["responses"].require(spec.selection.y == responses or (spec.formulas and spec.selection.y is None), "y")
    levels = values.labels(node["levels"]) if family.response == "labels" else None
    node["levels"].require(levels is None or 0 < len(set(levels.tolist())) == len(levels), "distinct labels")
    kinds = set() if levels is None else {isinstance(level, tuple) for level in levels.tolist()}
    node["levels"].require(len(kinds) < 2, "labels of one kind")
    count, roles = 1 if keys is None else len(keys), _roles(spec, len(responses) if is_vector else None)

    parts = [name for name in node["facts"].fields() if name != "all rows"]
    node["facts"].require({*parts} <= {*PARTS} if is_number else not parts, "about parts of the likelihood")
    node["facts"].require(spec.selection.is_incomplete or parts == ["exact rows"] * is_number, "about exact rows")
    facts = {name: _read_facts(node["facts"][name], name, roles, count) for name in node["facts"].fields()}
    node["facts"].require("all rows" in facts, 'about "all rows" too')
    digest = Digest(keys, responses, levels, roles, node["dropped"].count(), facts, None)
    if is_number:
        digest.sketch = _read_table(node["sketch"], count, {"n": (), "values": (len(SKETCHED) + 2,)}, one_each=True)
        node["sketch"].require(len(digest.sketch) or count == 1, "filled")
    if node["statistics"]:
        digest.statistics = _read_statistics(node["statistics"], spec, digest, parts)
    return digest


def _read_keys(node: Node, spec: Specification) -> Keys | None:
    if (names := spec.selection.by) is None:
        node.require(not node, "null")
        return None
    node.require(
        isinstance(names, list) and names and all(isinstance(each, str | int | float | tuple) for each in names), "null"
    )
    columns = [values.labels(each) for each in node.entries(len(names))]
    node.require(len({*map(len, columns)}) == 1 and len(columns[0]), "lists of one length")
    keys = Keys(dict(zip(names, columns, strict=True)))
    node.require(len(keys.columns) == len(names) and len(set(keys.listed)) == len(keys), "distinct")
    return keys


def _roles(spec: Specification, width: int | None) -> list[str]:
    selection = spec.selection
    roles = [*selection.by_role]
    if selection.resolution is not None:  # rounded rows are held as intervals
        roles = [*(role for role in roles if role not in ("event", "upper")), "upper"]
    responses = ["x"] if width is None else [f"x{i}" for i in range(width)]
    return responses + roles


def _read_table(node: Node, count: int, layout: Layout, one_each: bool = False) -> Rows:
    found = node["columns"].fields()
    node["columns"].require(found.keys() == layout.keys(), f"an object with the fields {', '.join(layout)}")
    lengths = node["lengths"].counts(count, 1 if one_each else 2**31) if node["lengths"] else np.ones(count, np.int64)
    columns = {name: each.numbers(int(lengths.sum()), *layout[name]) for name, each in found.items()}
    for name, column in columns.items():
        found[name].require(~np.isnan(column), "numbers")
        if name in ("n", "w", "size"):  # a part's "ends" can have no weight
            found[name].require(((column > 0) | (name == "w") & (column > -1e-6)) & (column < np.inf), "positive")
    return Rows(columns, np.append(0, np.cumsum(lengths)))


def _known(roles: list[str], title: str) -> list[str]:
    """The columns that the rows of a part have, but for weights."""
    own = [*roles, *["end"] * title.startswith("between")]
    return [name for name in ("x", "end", *KNOWN) if name in own]


def _read_facts(node: Node, title: str, roles: list[str], count: int) -> Rows:
    known, has_totals = _known(roles, title), "total x" in node["columns"].fields()
    names = [
        "size",
        "n",
        *(f"{fact} {name}" for name in known for fact in ("least", "most", "total")[: 2 + has_totals]),
    ]
    if title == "all rows" and SLOPE_FACTS[0] in node["columns"].fields():
        names += SLOPE_FACTS
    facts = _read_table(node, count, dict.fromkeys(names, ()), one_each=True)
    node["columns"]["size"].require(
        node["columns"]["size"].counts(None).sum(dtype=float) <= MOST_ROWS, "a count of rows"
    )
    node.require([facts[f"least {name}"] <= facts[f"most {name}"] for name in known], "in order")
    node.require(len(facts) or title != "all rows" or count == 1, "filled")
    return facts


def _layouts(spec: Specification, digest: Digest, parts: list[str]) -> dict[str, Layout]:
    """Of each table of sufficient statistics."""
    family, p = spec.family, len(digest.responses)
    if family.response == "labels" or family.support.whole:
        return {"frequencies": dict.fromkeys([*digest.roles, "w"], ())}
    if family.response == "vector" or spec.is_normal:
        moments: Layout = {"seen": (p,), "n": (), "anchor": (p,), "linear": (p,), "square": (p, p)}
        return {"moments": moments | {LOG_PRECISION: ()} if "precision" in digest.roles else moments}
    layouts: dict[str, Layout] = {}
    for title in parts:
        if sums := statistics_of(held_by(family, spec.fixed), *PARTS[title]):
            name, columns = "sums", ["anchor", "n", *(f"sum {i}" for i in range(len(sums)))]
        else:
            is_exact = PARTS[title][0] == "exact"
            name, columns = (
                "ends" if is_exact and family.linear_in else "frequencies",
                [*_known(digest.roles, title), "w"],
            )
        layouts[f"{name} of {title}"] = dict.fromkeys(columns, ())
    return layouts


def _read_statistics(node: Node, spec: Specification, digest: Digest, parts: list[str]) -> dict[str, Rows]:
    layouts = _layouts(spec, digest, parts)
    is_possible = not spec.formulas and spec.family.name != "multivariate_t"
    node.require(is_possible and node.fields().keys() == layouts.keys(), f"those of this {spec.family.name}")
    tables, whole = {}, digest.facts["all rows"]
    for name, each in node.fields().items():
        table = tables[name] = _read_table(each, len(whole.sizes), layouts[name], one_each=name.startswith("sums"))
        facts = digest.facts[name.partition(" of ")[2] or "all rows"]
        n = table.reduce(np.add, table["n" if "n" in table.columns else "w"], 0.0)
        if "precision" not in digest.roles:  # whose moments count precision, not rows
            each.require(np.allclose(n, facts.reduce(np.add, facts["n"], 0.0), 1e-6, 0), "of as many rows as the facts")
        if name == "moments":
            each.require([np.isfinite(column).all() for column in table.columns.values()], "finite")
            table.columns["seen"] = table["seen"] != 0
            is_whole = table["seen"].all() and table.sizes.max() <= 1
            each.require(is_whole or spec.selection.missing == "use", "of complete rows")
        elif name == "frequencies" and not spec.selection.is_incomplete:
            is_level = digest.levels is None or np.all(table["x"] < len(digest.levels))
            each.require(is_level and spec.family.support.contains(table["x"]).all(), "of possible values")
    return tables
