"""What `thetahat fit` adds for a paper: ratios, a test of each term, and a contrast."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from typer import Option

import thetahat as th
from thetahat.cli import flags
from thetahat.errors import DataError
from thetahat.report import ratios
from thetahat.report.page import Grid
from thetahat.report.protocols import USABLE
from thetahat.report.tables import Columns, IntervalOptions, Table

Exponentiate = Annotated[bool, Option("--exponentiate", help="Shows coefficients as ratios, such as odds ratios.")]
TermTests = Annotated[bool, Option("--term-tests", help="Adds a test of each term of the formula.")]
Contrast = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=WEIGHT",
        help="Adds a weighted sum of coefficients, or with --by of groups. Repeat it for each.",
        show_default=False,
    ),
]


@dataclass(frozen=True)
class Extras:
    """What the three flags ask for."""

    exponentiate: bool = False
    term_tests: bool = False
    contrast: list[str] | None = None

    def shown(self, result: th.Fit | th.Fits, table: Table) -> Table:
        """Return the fit's own table as it is to be shown."""
        return ratios.exponentiated(result, table) if self.exponentiate else table

    def tables(self, result: th.Fit | th.Fits, options: IntervalOptions) -> dict[str, Columns]:
        """Return the tables that follow the fit's own, by their names in JSON."""
        found: dict[str, Columns] = {}
        if self.term_tests and np.isin(result.status, USABLE).any():
            found["term_tests"] = {title: column.tolist() for title, column in result.term_tests().items()}
        if self.contrast and np.isin(result.status, USABLE).any():
            found["contrasts"] = self._contrasts(result, options)
        return found

    def _contrasts(self, result: th.Fit | th.Fits, options: IntervalOptions) -> Columns:
        """Return one contrast of coefficients, or that of the groups for each parameter."""
        weights = _weights(self.contrast or [])
        if isinstance(result, th.Fit):
            title = "exp(contrast)" if self.exponentiate else "contrast"
            intervals = {title: result.contrast(weights, *options, exponentiate=self.exponentiate)}
        elif self.exponentiate:
            raise DataError("--exponentiate does not combine with a --contrast of groups. Leave one of them out.")
        else:
            keys = {",".join(map(str, key)) if isinstance(key, tuple) else str(key): key for key in result}
            by_key = {keys.get(name, name): weight for name, weight in weights.items()}
            names = [name for name, values in result.params.items() if values.ndim == 1 and name not in result.fixed]
            if not names:
                raise DataError("--contrast is for parameters that are single numbers, and this family has none.")
            intervals = {name: result.contrast(by_key, name, *options) for name in names}
        columns: Columns = {"of": [*intervals]}
        for title in ("estimate", "se", "low", "high"):
            columns[title] = [getattr(each, title) for each in intervals.values()]
        columns["pvalue"] = [each.pvalue(1 if self.exponentiate else 0) for each in intervals.values()]
        return columns | {"method": [each.method for each in intervals.values()]}


NO_EXTRAS = Extras()


def grid(columns: Columns) -> Grid:
    """Return a table for the printout."""
    rows = [["" if cell != cell else cell for cell in row] for row in zip(*columns.values(), strict=True)]
    labels = 1 + [*columns].index("term" if "term" in columns else "of")
    return Grid([*columns], rows, labels)


def _weights(texts: list[str]) -> dict[str, float]:
    """A name can hold commas and equals signs, as bs(x, df=4)[1] does."""
    pairs = [text.rpartition("=") for text in texts]
    if len({name for name, _, _ in pairs if name}) < len(pairs):
        raise DataError("Each --contrast must be NAME=WEIGHT with a name of its own, such as b=1.")
    return {name.strip(): flags.numbers("contrast", [weight])[0] for name, _, weight in pairs}
