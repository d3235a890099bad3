"""Writes a formula as Python statements, and frames the same statements for NumPy and for Numba.

Each node of the graph becomes one assignment. Columns are named x0, x1, …, constants c0, c1, …, and other values
v0, v1, …. So for a column x and a constant rate, log(rate) − rate·x is written much like this:

    v1 = log(c0)     # hoisted: worked out once for a segment of rows
    v3 = c0 * x0     # per row
    v4 = v1 - v3
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import indent

from thetahat.kernels import branches
from thetahat.kernels.calculus import elementary
from thetahat.kernels.expr import INDEX, OUTER_INDEX, Expr, walk

INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/",
    "less": "<", "less_equal": "<=", "equal": "==", "both": "&", "either": "|",
}  # fmt: skip
MOST_STORED, TILE = 6, 136  # results that a loop stores directly; rows, which a power of 2 would crowd in the cache
POINTS_A_TILE = 128  # which fill the widest vectors, and fit in a TILE
CONDITIONS = ("less", "less_equal", "equal", "both", "either")  # the operations that give true or false
TYPICAL_TERMS = 32  # of a total, for estimating its cost
HEADING = "from thetahat.kernels.native import *\n\n"  # of a module for Numba
VARIABLE = re.compile(r"v\d+")
FIRST_ASSIGNMENT = re.compile(r"^( *)(v\d+) = (?!accumulate)", re.MULTILINE)  # its margin, and its variable


@dataclass(frozen=True)
class Statements:
    """The body of a kernel, and the names of the variables through which it is fed and read."""

    hoisted: str  # the lines that need no column
    per_row: str  # the other lines
    for_one_row: Callable[[], str]  # writes them for a single row, which can skip a loop that it does not need
    carried: list[str]  # the constants and hoisted values that rows use
    carried_conditions: list[str]  # those of them that are true or false
    results: list[str]
    columns: list[str]
    constants: list[str]
    operations: int  # per row, by estimate
    has_row_loop: bool  # whether each row has a total of its own to add up
    functions: dict[str, Callable[..., object]]  # of arrays, by name. Statements that call any cannot be compiled

    @property
    def lines(self) -> int:
        return self.hoisted.count("\n") + self.per_row.count("\n")

    def for_numpy(self) -> str:
        """Return the source of `kernel(spread, *columns, *constants)`, which returns a tuple of the results.

        `spread` takes the tuple of carried values, and repeats each segment's for its rows.
        """
        carried = "".join(f"{name}, " for name in self.carried)
        body = (
            self.hoisted
            + f"({carried}) = spread(({carried}))\n"
            + _with_deletions(self.per_row, keep=self.results)
            + f"return ({', '.join(self.results)},)\n"
        )
        return f"def kernel(spread, {', '.join(self.columns + self.constants)}):\n" + _indented(body)

    def for_numba(self, summed: bool) -> str:
        """Return the source of `kernel(out, constants, begins, ends, *columns)`, as a module.

        Segment s covers rows begins[s]:ends[s]. Sums go to out[s], and unsummed values to out[:, row].
        """
        results = list(enumerate(self.results))
        before = _lines(f"{name} = constants[s, {i}]" for i, name in enumerate(self.constants)) + self.hoisted
        each_row = _lines(f"{name} = {name}_all[i]" for name in self.columns) + self.for_one_row()
        over_rows = "for i in range(unsigned(begins[s]), unsigned(ends[s])):\n"
        setup = ""
        if summed:
            before += _lines(f"sum{i} = 0.0" for i, _ in results)
            each_row += _lines(f"sum{i} = accumulate(sum{i}, {name})" for i, name in results)
            body = over_rows + _indented(each_row) + _lines(f"out[s, {i}] = sum{i}" for i, _ in results)
        elif len(results) <= MOST_STORED:
            body = over_rows + _indented(each_row + _lines(f"out[{i}, i] = {name}" for i, name in results))
        else:
            setup, body = f"tile = np.empty({TILE * len(results)})\n", self._by_tiles(each_row)

        over_segments = setup + "for s in range(len(begins)):\n" + _indented(before + body)
        return self._module(["out", "constants", "begins", "ends"], over_segments)

    def across_points(self) -> str:
        """Return the source of `kernel(out, points, begins, ends, first_tile, last_tile, *columns)`, as a module.

        It sums the first result over the rows of segment s at each of that segment's points, into out[s]. `points` has
        a row for each constant. The innermost loops run over a tile of points, so the hoisted lines vectorise too.
        """
        total, *slots = (f"tile[unsigned({TILE * at}) + r]" for at in range(1 + len(self.carried)))
        stored = dict(zip(self.carried, slots, strict=True))
        over_tile = "for r in range(unsigned(count)):\n"

        hoist = _lines(f"{name} = points[{at}, place + r]" for at, name in enumerate(self.constants)) + self.hoisted
        hoist += _lines(f"{slot} = {name}" for name, slot in stored.items()) + f"{total} = 0.0\n"
        add = _lines(f"{name} = {slot}{' != 0' * (name in self.carried_conditions)}" for name, slot in stored.items())
        add += self.for_one_row() + f"{total} += {self.results[0]}\n"
        each_row = _lines(f"{name} = {name}_all[i]" for name in self.columns) + over_tile + _indented(add)

        each_tile = f"s, first = t // tiles, t % tiles * {POINTS_A_TILE}\n"
        each_tile += f"count, place = min({POINTS_A_TILE}, each - first), unsigned(s * each + first)\n"
        each_tile += over_tile + _indented(hoist)
        each_tile += "for i in range(unsigned(begins[s]), unsigned(ends[s])):\n" + _indented(each_row)
        each_tile += over_tile + _indented(f"out[s, unsigned(first) + r] = {total}\n")
        setup = f"tile = np.empty({TILE * (1 + len(slots))})\n"
        setup += f"each = out.shape[1]\ntiles = -(-each // {POINTS_A_TILE})\n"
        body = setup + "for t in range(first_tile, last_tile):\n" + _indented(each_tile)
        return self._module(["out", "points", "begins", "ends", "first_tile", "last_tile"], body)

    def on_a_tile(self) -> str:
        """Return the source of `kernel(tile_at, constants_at, count)`, as a module. The first two are addresses.

        The tile has room for `TILE` rows of each column and then of each result, of which `count` are used.
        """
        slots = [f"tile[unsigned({TILE * at}) + r]" for at in range(len(self.columns) + len(self.results))]
        each_row = _lines(map("{} = {}".format, self.columns, slots)) + self.for_one_row()
        each_row += _lines(map("{} = {}".format, slots[len(self.columns) :], self.results))
        body = f"tile = array_at(tile_at, {TILE * len(slots)}, np.float64)\n"
        body += f"constants = array_at(constants_at, {len(self.constants)}, np.float64)\n"
        body += _lines(f"{name} = constants[{at}]" for at, name in enumerate(self.constants)) + self.hoisted
        body += "for r in range(unsigned(count)):\n" + _indented(each_row) + "return 0\n"
        return HEADING + "def kernel(tile_at, constants_at, count):\n" + _indented(body)

    def _module(self, first_arguments: list[str], body: str) -> str:
        arguments = [*first_arguments, *(f"{name}_all" for name in self.columns)]
        return HEADING + f"def kernel({', '.join(arguments)}):\n" + _indented(body)

    def _by_tiles(self, each_row: str) -> str:
        """Return a loop over a segment that gathers the results of `TILE` rows at a time, and then copies them out.

        The compiler cannot tell that many rows of `out` do not overlap, and so would not vectorise a loop that wrote
        to them. In a tile they are a known distance apart.
        """
        stores = _lines(f"tile[unsigned({TILE * i}) + r] = {name}" for i, name in enumerate(self.results))
        over_tile = "for r in range(unsigned(count)):\n"
        fill = over_tile + _indented("i = unsigned(first) + r\n" + each_row + stores)
        copy = over_tile + _indented(f"out[k, unsigned(first) + r] = tile[unsigned({TILE} * k) + r]\n")
        body = f"count = min({TILE}, ends[s] - first)\n" + fill + "for k in range(len(out)):\n" + _indented(copy)
        return f"for first in range(begins[s], ends[s], {TILE}):\n" + _indented(body)


def write(outputs: Sequence[Expr], columns: Sequence[str], constants: Sequence[str], absorbing: bool) -> Statements:
    """Return the statements that work out the outputs from the named symbols.

    With `absorbing`, every product takes zero times infinity as zero.
    """
    outputs = elementary(outputs)
    nodes = walk(outputs)
    inputs = {name: f"x{i}" for i, name in enumerate(columns)} | {name: f"c{i}" for i, name in enumerate(constants)}
    writer = _Writer(nodes, inputs | {index.tag: index.tag for index in (INDEX, OUTER_INDEX)}, absorbing)

    # What depends on the index of a total is written inside that total's loop.
    varying = {node for node in nodes if not node.symbols.isdisjoint(columns)}
    outside_loops = [node for node in nodes if node.args and not _is_indexed(node)]
    hoisted = [node for node in outside_loops if node not in varying]
    per_row = [node for node in outside_loops if node in varying]
    row_totals = [node for node in per_row if node.op == "total"]
    in_row_loops = _inside_loops(row_totals)

    read_by_rows = dict.fromkeys([*outputs, *(arg for node in per_row + in_row_loops for arg in node.args)])
    carried = [node for node in read_by_rows if node.symbols and node not in varying and not _is_indexed(node)]
    return Statements(
        hoisted=writer.block(hoisted),
        per_row=writer.block(per_row),
        for_one_row=partial(writer.branching, outputs, per_row),
        carried=[writer.names[node] for node in carried],
        carried_conditions=[writer.names[node] for node in carried if node.op in CONDITIONS],
        results=[writer.names[node] for node in outputs],
        columns=[inputs[name] for name in columns],
        constants=[inputs[name] for name in constants],
        operations=_operations(per_row),
        has_row_loop=bool(row_totals),
        functions={_called(node): node.tag for node in nodes if node.op == "call"},
    )


class _Writer:
    """Names the nodes of one graph, which come after their arguments, and writes their assignments."""

    def __init__(self, nodes: list[Expr], inputs: dict[str, str], absorbing: bool) -> None:
        self._absorbing = absorbing
        self.names: dict[Expr, str] = {}
        self._stages: dict[Expr, int] = {}  # how many totals, one after another, a node must wait for
        for number, node in enumerate(nodes):
            if node.op == "symbol":
                self.names[node] = inputs[node.tag]
            elif node.op == "constant":
                self.names[node] = f"({node.tag!r})"
            else:
                self.names[node] = f"v{number}"
            stage = max((self._stages[arg] for arg in node.args), default=0)
            self._stages[node] = stage + 1 if node.op == "total" else stage

    def block(self, nodes: list[Expr], depth: int = 1) -> str:
        """Return the lines for these nodes, stage by stage. A stage's totals of one length share a loop."""
        text = ""
        for stage in sorted({self._stages[node] for node in nodes}):
            totals_by_loop: dict[tuple[str, Expr], list[Expr]] = {}
            others = []
            for node in nodes:
                if self._stages[node] != stage:
                    continue
                if node.op == "total":
                    totals_by_loop.setdefault((node.tag, node.args[1]), []).append(node)
                else:
                    others.append(node)
            for (index, length), totals in totals_by_loop.items():
                text += self._loop(totals, index, length, depth)
            text += _lines(map(self._assignment, others))
        return text

    def branching(self, outputs: Sequence[Expr], nodes: list[Expr]) -> str:
        """Return the same as `block`, with any loops that only some rows need under an `if`."""
        branch = branches.around_loops(outputs, nodes)
        if branch is None:
            return self.block(nodes)
        read_later = {arg for node in branch.after for arg in node.args}
        unset = _lines(f"{self.names[node]} = 0.0" for node in branch.inside if node in read_later)
        skippable = f"if {self.names[branch.condition]}:\n" + _indented(self.block(branch.inside))
        return self.block(branch.before) + unset + skippable + self.block(branch.after)

    def _loop(self, totals: list[Expr], index: str, length: Expr, depth: int) -> str:
        """Return one loop that adds up all these totals."""
        names = self.names
        zeros = _lines(f"{names[total]} = 0.0" for total in totals)
        body = self.block(_loop_body(totals), depth + 1)
        body += _lines(f"{names[total]} = accumulate({names[total]}, {names[total.args[0]]})" for total in totals)
        return zeros + f"for {index} in terms({names[length]}, {depth}):\n" + _indented(body)

    def _assignment(self, node: Expr) -> str:
        args = [self.names[arg] for arg in node.args]
        match node.op:
            case "multiply" if self._absorbing:
                value = f"times({args[0]}, {args[1]})"
            case "negative":
                value = f"-{args[0]}"
            case "lookup":
                value = f"{node.tag}[{args[0]}]"
            case "call":
                value = f"{_called(node)}({', '.join(args)})"
            case "item":
                value = f"{args[0]}[{node.tag}]"
            case "polynomial":
                value = f"polynomial({args[0]}, {node.tag!r})"
            case op if op in INFIX:
                value = f"{args[0]} {INFIX[op]} {args[1]}"
            case op:
                value = f"{op}({', '.join(args)})"
        return f"{self.names[node]} = {value}"


def _called(node: Expr) -> str:
    """Return the name under which generated code finds the function of a "call" node."""
    return f"{node.tag.__module__}_{node.tag.__name__}".replace(".", "_")


def _is_indexed(node: Expr) -> bool:
    """Return whether a node changes from one term of a total to the next."""
    return INDEX.tag in node.symbols or OUTER_INDEX.tag in node.symbols


def _inside_loops(totals: list[Expr], index: str | None = None) -> list[Expr]:
    """Return the operations in the terms of these totals that change with an index, or with the one that is named."""
    terms = [total.args[0] for total in totals]
    inside: set[Expr] = set()
    pending = list(terms)
    while pending:
        node = pending.pop()
        if node not in inside and (index in node.symbols if index else _is_indexed(node)):
            inside.add(node)
            pending += node.args
    return [node for node in walk(terms) if node in inside and node.args]


def _loop_body(totals: list[Expr]) -> list[Expr]:
    """Return the operations to repeat for each term of totals with one index, without the insides of other totals."""
    index = totals[0].tag
    return [node for node in _inside_loops(totals, index) if index == INDEX.tag or INDEX.tag not in node.symbols]


def _operations(nodes: list[Expr]) -> int:
    """Estimate the number of operations that these nodes take, with those in their loops."""
    loops = ([node for node in nodes if node.op == "total" and node.tag == each.tag] for each in (INDEX, OUTER_INDEX))
    return len(nodes) + TYPICAL_TERMS * sum(_operations(_loop_body(totals)) for totals in loops if totals)


def _with_deletions(statements: str, keep: list[str]) -> str:
    """Delete each array after its last use, since fresh memory costs NumPy more than the arithmetic does.

    A variable is deleted only at the margin where it was made: one from outside a loop is needed in the next round.
    """
    margin_of = {name: margin for margin, name in FIRST_ASSIGNMENT.findall(statements)}
    used_later = set(keep)
    backwards = []
    for line in reversed(statements.splitlines()):
        used = dict.fromkeys(VARIABLE.findall(line))
        margin = line[: len(line) - len(line.lstrip())]
        dead = [name for name in used if name not in used_later and margin_of.get(name) == margin]
        opens_loop = line.endswith(":")
        backwards.append(f"{line}; del {', '.join(dead)}" if dead and not opens_loop else line)
        used_later.update(used)
    return _lines(reversed(backwards))


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _indented(text: str) -> str:
    return indent(text, "    ")
