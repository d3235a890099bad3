"""Rewrites the family table of reference.md, and draws the README's picture."""

import re
from pathlib import Path

import thetahat as th
from thetahat.families import catalog

DOCS = Path(__file__).parent
TABLE = re.compile(r"\| Kind \| Family \|.*?\n\n", re.DOTALL)


def values(family):
    if family.response == "labels":
        return "Labels"
    support = family.support
    if support.circular:
        return "Angles"
    if support.whole:
        return "0, 1" if support.high == 1 else "0, 1, … trials" if family.known else "0, 1, 2, …"
    low, high = (f"{end:g}".replace("inf", "∞").replace("-", "−") for end in (support.low, support.high))
    text = f"{'[' if support.low in support.closed else '('}{low}, {high})"
    return f"Rows in {text}" if family.response == "vector" else text


def formulas(family):
    names = [name for name in family.working if name not in family.irregular] if family.response == "number" else []
    return ", ".join(f"**{name}**" if name == family.main else name for name in names)


def family_table():
    lines = ["| Kind | Family | Data | Formulas act on |", "|---|---|---|---|"]
    for kind, names in catalog.KINDS.items():
        for family in map(catalog.named, names):
            cells = [kind if family.name == names[0] else "", f"`{family!r}`", values(family), formulas(family)]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n\n"


def picture():
    flood = th.fit(DOCS.parent / "examples/simulated_floods.csv", "gev", y="flow", by="river")["Alder"]
    return flood.plot()


if __name__ == "__main__":
    page = DOCS / "reference.md"
    page.write_text(TABLE.sub(family_table(), page.read_text("utf-8")), "utf-8")
    picture().savefig(DOCS / "floods.png", dpi=100)
