"""Writes a formula as Python statements, and frames the same statements for NumPy and for Numba."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent

from thetahat.kernels.calculus import elementary
from thetahat.kernels.expr import INDEX, Expr, walk

INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/",
    "less": "<", "less_equal": "<=", "equal": "==", "both": "&", "either": "|",
}  # fmt: skip


@dataclass(frozen=True)
class Statements:
    """Columns are named x0, x1, … and constants c0, c1, …"""

    hoisted: str  # what needs no column
    per_row: str
    carried: list[str]  # the hoisted values that rows use
    results: list[str]
    columns: list[str]
    constants: list[str]
    operations: int  # per row, with every term of a total counted

    @property
    def lines(self) -> int:
        return (self.hoisted + self.per_row).count("\n")

    @property
    def has_row_loop(self) -> bool:
        return "for j" in self.per_row

    def for_numpy(self) -> str:
        carried = "".join(f"{name}, " for name in self.carried)
        per_row = _freeing(self.per_row, keep=self.results)
        body = f"{self.hoisted}({carried}) = spread(({carried}))\n{per_row}return ({', '.join(self.results)},)"
        return f"def kernel(spread, {', '.join(self.columns + self.constants)}):\n{indent(body, '    ')}\n"

    def for_numba(self, summed: bool) -> str:
        """Segment s covers rows begins[s]:ends[s]. Sums go to out[s], and unsummed values to out[:, row]."""
        results = list(enumerate(self.results))
        head = "".join(f"{name} = constants[s, {i}]\n" for i, name in enumerate(self.constants)) + self.hoisted
        row = "".join(f"{name} = {name}_all[i]\n" for name in self.columns) + self.per_row
        if summed:
            head += "".join(f"sum{i} = 0.0\n" for i, _ in results)
            row += "".join(f"sum{i} = accumulate(sum{i}, {name})\n" for i, name in results)
            tail = "".join(f"out[s, {i}] = sum{i}\n" for i, _ in results)
        else:
            row += "".join(f"out[{i}, i] = {name}\n" for i, name in results)
            tail = ""
        segment = f"{head}for i in range(unsigned(begins[s]), unsigned(ends[s])):\n{indent(row, '    ')}{tail}"
        columns = "".join(f", {name}_all" for name in self.columns)
        return (
            "from thetahat.kernels.native import *\n\n"
            f"def kernel(out, constants, begins, ends{columns}):\n"
            f"    for s in range(len(begins)):\n{indent(segment, '        ')}"
        )


def write(outputs: Sequence[Expr], columns: Sequence[str], constants: Sequence[str], absorbing: bool) -> Statements:
    """With `absorbing`, every product treats zero times infinity as zero."""
    outputs = elementary(outputs)
    inputs = {name: f"x{i}" for i, name in enumerate(columns)} | {name: f"c{i}" for i, name in enumerate(constants)}
    inputs[INDEX.tag] = "j"
    nodes = walk(outputs)
    names = {node: _leaf(node, inputs) if not node.args else f"v{i}" for i, node in enumerate(nodes)}

    def assign(node: Expr) -> str:
        return f"{names[node]} = {_code(node, [names[arg] for arg in node.args], absorbing)}\n"

    def loop(totals: list[Expr]) -> str:
        terms = [total.args[0] for total in totals]
        body = "".join(assign(node) for node in _inside_loop(terms))
        body += "".join(f"{names[t]} = accumulate({names[t]}, {names[t.args[0]]})\n" for t in totals)
        zeros = "".join(f"{names[total]} = 0.0\n" for total in totals)
        return f"{zeros}for j in terms({names[totals[0].args[1]]}):\n{indent(body, '    ')}"

    def block(members: list[Expr]) -> str:
        """Totals that wait for the same earlier totals, and have the same length, share one loop."""
        text = ""
        for level in sorted({depth[node] for node in members}):
            loops: dict[Expr, list[Expr]] = {}
            for node in members:
                if depth[node] == level and node.op == "total":
                    loops.setdefault(node.args[1], []).append(node)
            text += "".join(map(loop, loops.values()))
            text += "".join(assign(node) for node in members if depth[node] == level and node.op != "total")
        return text

    depth: dict[Expr, int] = {}
    for node in nodes:
        depth[node] = max((depth[arg] for arg in node.args), default=0) + (node.op == "total")
    varying = {node for node in nodes if not node.symbols.isdisjoint(columns)}
    outside = [node for node in nodes if node.args and INDEX.tag not in node.symbols]
    per_row = [node for node in outside if node in varying]
    looped = _inside_loop([node.args[0] for node in per_row if node.op == "total"])
    needed = dict.fromkeys([*outputs, *(arg for node in per_row + looped for arg in node.args)])
    carried = [node for node in needed if node.symbols and node not in varying and INDEX.tag not in node.symbols]
    return Statements(
        hoisted=block([node for node in outside if node not in varying]),
        per_row=block(per_row),
        carried=[names[node] for node in carried],
        results=[names[node] for node in outputs],
        columns=[inputs[name] for name in columns],
        constants=[inputs[name] for name in constants],
        operations=len(per_row) + 32 * len(looped),
    )


def _freeing(statements: str, keep: list[str]) -> str:
    """Deletes each array after its last use: fresh memory costs NumPy more than the arithmetic does."""
    lines, used_later = [], set(keep)
    owner = {name: margin for margin, name in re.findall(r"^( *)(v\d+) = (?!accumulate)", statements, re.MULTILINE)}
    for line in reversed(statements.splitlines()):
        names = dict.fromkeys(re.findall(r"v\d+", line))
        margin = line[: len(line) - len(line.lstrip())]
        dead = [name for name in names if name not in used_later and owner.get(name) == margin]
        lines.append(f"{line}; del {', '.join(dead)}\n" if dead and not line.endswith(":") else f"{line}\n")
        used_later.update(names)
    return "".join(reversed(lines))


def _inside_loop(terms: list[Expr]) -> list[Expr]:
    """The nodes that change from one term to the next, leaving out the insides of earlier totals."""
    inside, pending = set(), list(terms)
    while pending:
        node = pending.pop()
        if node not in inside and INDEX.tag in node.symbols:
            inside.add(node)
            pending += node.args
    return [node for node in walk(terms) if node in inside and node.args]


def _leaf(node: Expr, inputs: dict[str, str]) -> str:
    return inputs[node.tag] if node.op == "symbol" else f"({node.tag!r})"


def _code(node: Expr, args: list[str], absorbing: bool) -> str:
    match node.op:
        case "multiply" if absorbing:
            return f"times({args[0]}, {args[1]})"
        case "negative":
            return f"-{args[0]}"
        case "lookup":
            return f"{node.tag}[{args[0]}]"
        case "polynomial":
            return f"polynomial({args[0]}, {node.tag!r})"
    return f" {INFIX[node.op]} ".join(args) if node.op in INFIX else f"{node.op}({', '.join(args)})"
