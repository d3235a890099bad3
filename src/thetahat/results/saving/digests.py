"""Writes and reads what is kept of the rows: keys, counts, extremes and any sufficient statistics."""

import numpy as np

from thetahat.data.censoring import Part
from thetahat.data.digest import Digest
from thetahat.data.groups import Keys
from thetahat.data.rows import RANGED, Rows
from thetahat.families.traits import Response
from thetahat.models.digesting import KINDS, SKETCHED
from thetahat.models.formulas.jacobian import SLOPE_FACTS
from thetahat.models.moments import LOG_PRECISION
from thetahat.models.plain import held_by
from thetahat.models.specification import Specification
from thetahat.models.sufficient import title_of
from thetahat.models.summaries import statistics_of
from thetahat.results.saving import values
from thetahat.results.saving.nodes import Fields, Node, numbers

PARTS = {title_of(Part(kind, None, sign)): (kind, sign) for kind, sign in KINDS}  # type: ignore[arg-type]
MOST_ROWS = 2**53
Layout = dict[str, tuple[int, ...]]  # the shape of each column's entries


def write_digest(digest: Digest, pick: slice) -> Fields:
    """Return the field "data", for the groups that are picked."""

    def table(rows: Rows) -> Fields:
        rows = rows if pick.start is None else rows.only(pick.start)
        sizes = None if np.all(rows.sizes == 1) else numbers(rows.sizes)
        return {"lengths": sizes, "columns": {name: numbers(column) for name, column in rows.columns.items()}}

    keys, statistics = digest.keys, digest.statistics
    return {
        "responses": values.write(list(digest.responses)),
        "levels": None if digest.levels is None else values.write(digest.levels.tolist()),
        "keys": None if keys is None else [values.write(each[pick].tolist()) for each in keys.columns.values()],
        "dropped": int(digest.dropped),
        "facts": {name: table(rows) for name, rows in digest.facts.items()},
        "statistics": None if statistics is None else {name: table(rows) for name, rows in statistics.items()},
        "sketch": None if digest.sketch is None else table(digest.sketch),
    }


def read_digest(node: Node, spec: Specification) -> Digest:
    """Return what `write_digest` wrote, once it is found to suit the specification."""
    family = spec.family
    is_vector, is_number = family.response is Response.VECTOR, family.response is Response.NUMBER
    responses = values.labels(node["responses"]).tolist()
    keys = _read_keys(node["keys"], spec)
    node["responses"].require(len(responses) == 1 or (responses and is_vector), f"the columns of a {family.name}")
    is_named_by_formula = bool(spec.formulas) and spec.selection.y is None
    node["responses"].require(spec.selection.y == responses or is_named_by_formula, "y")
    has_levels = family.response is Response.LABELS or family.levels is not None
    levels = read_levels(node["levels"]) if has_levels else None
    count = 1 if keys is None else len(keys)
    roles = _roles(spec, len(responses) if is_vector else None)

    parts = [name for name in node["facts"].fields() if name != "all rows"]
    node["facts"].require({*parts} <= {*PARTS} if is_number else not parts, "about parts of the likelihood")
    node["facts"].require(spec.selection.is_incomplete or not is_number or parts == ["exact rows"], "about exact rows")
    facts = {name: _read_facts(node["facts"][name], name, roles, count) for name in node["facts"].fields()}
    node["facts"].require("all rows" in facts, 'about "all rows" too')
    digest = Digest(keys, responses, levels, roles, node["dropped"].count(), facts, None)
    if is_number:
        digest.sketch = _read_table(node["sketch"], count, {"n": (), "values": (len(SKETCHED) + 2,)}, one_each=True)
        node["sketch"].require(len(digest.sketch) or count == 1, "filled")
    if node["statistics"]:
        digest.statistics = _read_statistics(node["statistics"], spec, digest, parts)
    return digest


def read_levels(node: Node) -> np.ndarray:
    """Return the labels of a response."""
    levels = values.labels(node)
    node.require(0 < len(set(levels.tolist())) == len(levels), "distinct labels")
    node.require(len({isinstance(level, tuple) for level in levels.tolist()}) == 1, "labels of one kind")
    return levels


def _read_keys(node: Node, spec: Specification) -> Keys | None:
    """Return the groups' keys, which the file has as a list for each `by` column."""
    if (names := spec.selection.by) is None:
        node.require(not node, "null")
        return None
    if not (isinstance(names, list) and names and all(isinstance(each, str | int | float | tuple) for each in names)):
        raise node.error("null")
    columns = [values.labels(each) for each in node.entries(len(names))]
    node.require(len({*map(len, columns)}) == 1 and len(columns[0]), "lists of one length")
    keys = Keys(dict(zip(names, columns, strict=True)))
    node.require(len(keys.columns) == len(names) and len(set(keys.listed)) == len(keys), "distinct")
    return keys


def _roles(spec: Specification, width: int | None) -> list[str]:
    """Return the names of the columns that the rows had. `width` is that of a vector response."""
    selection = spec.selection
    roles = [*selection.by_role]
    if selection.resolution is not None:  # rounded rows are held as intervals
        roles = [*(role for role in roles if role not in ("event", "upper")), "upper"]
    responses = ["x"] if width is None else [f"x{i}" for i in range(width)]
    return responses + roles


def _read_table(node: Node, count: int, layout: Layout, one_each: bool = False) -> Rows:
    """Return a table of `count` groups. With `one_each`, no group has more than one row."""
    found = node["columns"].fields()
    node["columns"].require(found.keys() == layout.keys(), f"an object with the fields {', '.join(layout)}")
    lengths = node["lengths"].counts(count, 1 if one_each else 2**31) if node["lengths"] else np.ones(count, np.int64)
    columns = {name: each.numbers(int(lengths.sum()), *layout[name]) for name, each in found.items()}
    for name, column in columns.items():
        found[name].require(~np.isnan(column), "numbers")
        if name in ("n", "w", "size"):  # a part's "ends" can have no weight
            lowest = -1e-6 if name == "w" else 0
            found[name].require((column > lowest) & (column < np.inf), "positive")
    return Rows(columns, np.append(0, np.cumsum(lengths)))


def _known(roles: list[str], title: str) -> list[str]:
    """Return the columns that the rows of a part have, but for weights."""
    is_between = title in PARTS and PARTS[title][0] == "between"
    own = [*roles, "end"] if is_between else roles
    return [name for name in RANGED if name in own]


def _read_facts(node: Node, title: str, roles: list[str], count: int) -> Rows:
    """Return each group's counts, extremes and totals, of all its rows or of one part of the likelihood."""
    known = _known(roles, title)
    kinds = ("least", "most", "total") if "total x" in node["columns"].fields() else ("least", "most")
    names = ["size", "n", *(f"{kind} {name}" for name in known for kind in kinds)]
    if title == "all rows" and SLOPE_FACTS[0] in node["columns"].fields():
        names += SLOPE_FACTS
    facts = _read_table(node, count, dict.fromkeys(names, ()), one_each=True)
    sizes = node["columns"]["size"]
    sizes.require(sizes.counts(None).sum(dtype=float) <= MOST_ROWS, "a count of rows")
    node.require([facts[f"least {name}"] <= facts[f"most {name}"] for name in known], "in order")
    node.require(len(facts) or title != "all rows" or count == 1, "filled")
    return facts


def _layouts(spec: Specification, digest: Digest, parts: list[str]) -> dict[str, Layout]:
    """Return the columns that each table of sufficient statistics must have."""
    family, p = spec.family, len(digest.responses)
    if family.response is Response.LABELS or family.support.whole:
        return {"frequencies": dict.fromkeys([*digest.roles, "w"], ())}
    if family.response is Response.VECTOR or spec.is_normal:
        moments: Layout = {"seen": (p,), "n": (), "anchor": (p,), "linear": (p,), "square": (p, p)}
        return {"moments": moments | {LOG_PRECISION: ()} if "precision" in digest.roles else moments}
    layouts: dict[str, Layout] = {}
    for title in parts:
        if sums := statistics_of(held_by(family, spec.fixed), *PARTS[title]):
            name, columns = "sums", ["anchor", "n", *(f"sum {i}" for i in range(len(sums)))]
        else:
            is_exact = PARTS[title][0] == "exact"
            name = "ends" if is_exact and family.linear_in else "frequencies"
            columns = [*_known(digest.roles, title), "w"]
        layouts[f"{name} of {title}"] = dict.fromkeys(columns, ())
    return layouts


def _read_statistics(node: Node, spec: Specification, digest: Digest, parts: list[str]) -> dict[str, Rows]:
    """Return the tables of sufficient statistics, which must count as many rows as the facts do."""
    layouts = _layouts(spec, digest, parts)
    family = spec.family
    is_possible = not spec.formulas and (family.response is Response.NUMBER or family.has_sufficient_statistics)
    node.require(is_possible and node.fields().keys() == layouts.keys(), f"those of this {spec.family.name}")
    tables, whole = {}, digest.facts["all rows"]
    for name, each in node.fields().items():
        table = tables[name] = _read_table(each, len(whole.sizes), layouts[name])  # sums have a row for each anchor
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
