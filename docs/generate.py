"""Writes the parts of the manual that come from the code: outputs, pictures and the table of families.

    python docs/generate.py                # everything
    python docs/generate.py docs/guide.md  # only these pages

What each Python block prints goes in a text block under it. If an image comes next, it is drawn from the block's
variable `figure`. tests/test_docs.py checks that all of these are current.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.image import imread

from thetahat.families import catalog

ROOT = Path(__file__).resolve().parent.parent
TABLE = re.compile(r"\| Kind \| Family \|.*?\n\n", re.DOTALL)
EXAMPLE = re.compile(
    r"```python\n(?P<code>.*?)```\n"
    r"(?:\n```text\n(?P<output>.*?)```\n)?"
    r"(?P<image>\n!\[[^\]]*\]\((?P<picture>[^)]+)\)\n)?",
    re.DOTALL,
)
NUMBER = re.compile(r"(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?)")
PATCH = 8  # pixels


class Example(NamedTuple):
    """A block as its page has it, and what running it gave."""

    written: re.Match[str]
    printed: str
    png: bytes | None


def pages():
    return [path for pattern in ("*.md", "docs/*.md", "examples/*.md") for path in sorted(ROOT.glob(pattern))]


def run_examples(page):
    """Run a page's blocks in order, in a temporary folder that has a copy of examples/."""
    text = page.read_text("utf-8")
    names = {"__name__": "__main__"}
    examples = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        for written in EXAMPLE.finditer(text):
            lines_above = "\n" * text.count("\n", 0, written.start("code"))  # so that errors name the page's line
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(lines_above + written["code"], page, "exec"), names)
            png = as_png(names.pop("figure")) if written["picture"] else None
            examples.append(Example(written, printed.getvalue(), png))
    return examples


def as_png(figure):
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return file.getvalue()


def outputs_agree(one, other):
    """Return whether two outputs have the same words and numbers, but for another processor's rounding."""
    ours, theirs = NUMBER.split(one), NUMBER.split(other)
    if [words.split() for words in ours[::2]] != [words.split() for words in theirs[::2]]:
        return False
    return all(map(numbers_agree, map(Decimal, ours[1::2]), map(Decimal, theirs[1::2])))


def numbers_agree(one, other):
    """Allow one unit in the last printed digit, or the part in a thousand by which a search may stop elsewhere."""
    last_digit = Decimal(10) ** min(one.as_tuple().exponent, other.as_tuple().exponent)
    return abs(one - other) <= max(last_digit, abs(one) / 1000)


def picture_is_current(path, png):
    """Return whether each small patch of the file has about the colour that it has in the new picture."""
    if not path.exists():
        return False
    old, new = imread(path), imread(io.BytesIO(png))
    if old.shape != new.shape:
        return False
    rows, columns = old.shape[0] // PATCH, old.shape[1] // PATCH
    change = (new - old)[: rows * PATCH, : columns * PATCH].reshape(rows, PATCH, columns, PATCH, -1)
    return np.abs(change.mean(axis=(1, 3))).max() < 0.15  # a line may move by a pixel


def write_examples(page):
    text = page.read_text("utf-8")
    for written, printed, png in reversed(run_examples(page)):
        lines = "".join(f"{line.rstrip()}\n" for line in printed.splitlines())
        output = f"\n```text\n{lines}```\n" if printed else ""
        example = f"```python\n{written['code']}```\n{output}{written['image'] or ''}"
        text = text[: written.start()] + example + text[written.end() :]
        if png:
            (page.parent / written["picture"]).write_bytes(png)
    page.write_text(text, "utf-8")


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


def main():
    reference = ROOT / "docs/reference.md"
    reference.write_text(TABLE.sub(family_table(), reference.read_text("utf-8")), "utf-8")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or pages():
        write_examples(page)


if __name__ == "__main__":
    main()
