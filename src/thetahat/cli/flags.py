"""The flags, and how their text becomes arguments."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from thetahat.data.files import FileTable, open_file
from thetahat.data.table import Table
from thetahat.errors import DataError
from thetahat.families.periods import return_probability
from thetahat.inference.intervals import tail_shares
from thetahat.report.conditions import has_only_numbers
from thetahat.report.tables import DEFAULT_INTERVALS, IntervalOptions


def _flag(name: str, metavar: str, text: str) -> object:
    return Option(f"--{name}", metavar=metavar, help=text, show_default=False)


File = Annotated[
    str, Argument(metavar="FILE", help="CSV, TSV, a list of numbers, Parquet or a workbook; - for standard input.")
]
Model = Annotated[str, Argument(metavar="MODEL", help="A file that --save wrote.")]
Family = Annotated[str, Option(metavar="NAME", help="See `thetahat families`.")]
Y = Annotated[list[str] | None, _flag("y", "COLUMN", "The column to fit; several for a multivariate family.")]
Formula = Annotated[
    list[str] | None, _flag("formula", "TEXT", "Such as 'y ~ x + C(g)'. For several parameters, repeat it as 'sd=~ x'.")
]
Link = Annotated[list[str] | None, _flag("link", "NAME", "identity, log, logit, probit or cloglog; or PARAMETER=NAME.")]
Cov = Annotated[str | None, Option(metavar="model|robust", help="robust gives sandwich standard errors.")]
Seed = Annotated[int | None, _flag("seed", "N", "For anything random.")]
By = Annotated[list[str] | None, _flag("by", "COLUMN", "One fit for each group. May be repeated.")]
Weights = Annotated[str | None, _flag("weights", "COLUMN", "How many times each row occurred, or see --weighting.")]
Weighting = Annotated[
    str | None,
    _flag("weighting", "KIND", "frequency (the default); sampling, for survey weights; or precision, for means."),
]
Resolution = Annotated[str | None, _flag("resolution", "STEP|COLUMN", "The step to which the values were rounded.")]
Fixed = Annotated[list[str] | None, _flag("fixed", "NAME=VALUE", "Holds a parameter. May be repeated.")]
Start = Annotated[list[str] | None, _flag("start", "NAME=VALUE", "A value to search from. May be repeated.")]
Prior = Annotated[
    list[str] | None,
    _flag("prior", "NAME=PRIOR", "Such as 'shape=lognormal(1, 0.5)'; a joint prior; pooled; ridge; or lasso."),
]
Event = Annotated[
    str | None, _flag("event", "COLUMN", "1: observed. 0: the true value is above y. Or a test: \"state == 'F'\".")
]
Upper = Annotated[str | None, _flag("upper", "COLUMN", "The true value lies between y and this. A blank end is open.")]
Truncate = Annotated[
    str | None, _flag("truncate", "LOW,HIGH", "Values outside were not recorded. Numbers or columns; one may be empty.")
]
Trials = Annotated[str | None, _flag("trials", "N|COLUMN", "The number of trials of a binomial.")]
Exposure = Annotated[str | None, _flag("exposure", "COLUMN", "Multiplies the mean of a count or a tweedie.")]
Threshold = Annotated[
    str | None, _flag("threshold", "U|COLUMN", "Fits generalized_pareto to the tail above it, from all the values.")
]
Years = Annotated[list[str] | None, _flag("years", "T", "Also reports the quantile that is the T-year return level.")]
PerYear = Annotated[float | None, _flag("per-year", "N", "How many values a year has, for --years. The default is 1.")]
Cluster = Annotated[str | None, _flag("cluster", "COLUMN", "Gives errors that let rows with one label be alike.")]
Missing = Annotated[str, Option(metavar="error|drop|use", help="What to do with missing values.")]
Structure = Annotated[
    list[str] | None,
    _flag("structure", "NAME", "diagonal, spherical, pca(K), factor(K) or shrunk. compare takes several."),
]
Debias = Annotated[bool, Option("--debias", help="Removes the estimates' bias.")]
Quantile = Annotated[list[str] | None, _flag("quantile", "P", "Also reports this quantile. May be repeated.")]
At = Annotated[
    list[str] | None,
    _flag("at", "ROWS", "Where a regression's answers and plots are taken: a file, or NAME=VALUE,... May be repeated."),
]
Distribution = Annotated[str, Argument(metavar="DISTRIBUTION", help="The truth, such as 'gamma(2, 3)'.")]
Sizes = Annotated[list[str], _flag("n", "SIZE", "The sample size. May be repeated.")]
Repeats = Annotated[int, Option(metavar="N", help="Samples of each size.")]
Censoring = Annotated[str | None, _flag("censoring", "TIME", "When units are censored: a time or a distribution.")]
Level = Annotated[float, Option(metavar="P", help="Of the intervals.")]
AskedLevel = Annotated[float | None, _flag("level", "P", "Of the intervals. The default is 0.95.")]
Side = Annotated[str, Option(metavar="both|lower|upper", help="lower and upper give a single bound.")]
Method = Annotated[str | None, _flag("method", "NAME", "Of the intervals: wald, profile or bootstrap.")]
Intervals = Annotated[int | None, _flag("intervals", "N", "How many samples get intervals. The default is 2000.")]
Plot = Annotated[Path | None, _flag("plot", "FILE", "Draws the result in a .png, .svg or .pdf file.")]
Json = Annotated[bool, Option("--json", help="Prints JSON.")]
Output = Annotated[Path | None, _flag("output", "FILE", "Writes the table to a .csv or .parquet file.")]
Report = Annotated[Path | None, _flag("report", "FILE", "Writes one .html page with the verdict, tables and plots.")]
Save = Annotated[Path | None, _flag("save", "FILE", "Writes the model to a .json file, for predict and update.")]
Sheet = Annotated[str | None, _flag("sheet", "NAME", "Of a workbook.")]
Scheduler = Annotated[str | None, _flag("scheduler", "ADDRESS", "Of a Dask cluster, whose workers then read the file.")]
Encoding = Annotated[str, Option(metavar="NAME", help="Of a text file, such as cp1252 or utf-16.")]
Decimal = Annotated[str | None, _flag("decimal", ".|,", "The decimal mark, where the file leaves it open.")]
Na = Annotated[
    list[str] | None, _flag("na", "CODE", "Stands for a missing value, such as -9999; or COLUMN=CODE. May be repeated.")
]
Skip = Annotated[int, _flag("skip", "N", "Lines to pass over at the top of the file.")]


def missing_codes(texts: Sequence[str] | None) -> list[str] | dict[str, list[str]] | None:
    """Codes for every column, or each column's. Commas separate them."""
    if not texts:
        return None
    by_column: dict[str, list[str]] = {}
    for text in texts:
        column, _, codes = text.rpartition("=")
        by_column.setdefault(column.strip(), []).extend(codes.split(","))
    if "" in by_column and len(by_column) > 1:
        raise DataError("Either each --na names its column, as in --na temp=-9999, or none does.")
    return by_column.get("", by_column)


def opened(
    file: str, encoding: str, decimal: str | None, sheet: str | None, na: Sequence[str] | None, skip: int
) -> FileTable:
    """Open the data file as its flags describe it."""
    return open_file(file, encoding=encoding, decimal=decimal, sheet=sheet, na=missing_codes(na), skip=skip)


def columns(table: Table, texts: Sequence[str] | None) -> list[str] | None:
    """Commas separate names, unless the whole text is one."""
    if not texts:
        return None
    return [name.strip() for text in texts for name in ([text] if text in table.names else text.split(","))]


def return_quantiles(years: list[str] | None, per_year: float | None) -> list[float]:
    """Return the probabilities that --years and --per-year stand for, with few enough digits to print."""
    if per_year is not None and not years:
        raise DataError("--per-year has no meaning without --years.")
    exact = return_probability(numbers("years", years), 1 if per_year is None else per_year)
    return [round(p, 6 - int(np.log10(1 - p))) for p in exact.tolist()]


def number_or_column(table: Table, text: str | None) -> float | str | None:
    """Return the text as a column's name if the table has it, and otherwise as a number if it is one."""
    if not text or text in table.names:
        return text or None
    try:
        return float(text)
    except ValueError:
        return None if text.lower() == "none" else text


def window(table: Table, text: str | None) -> tuple[float | str | None, float | str | None] | None:
    """Return the two ends of --truncate."""
    if text is None:
        return None
    if text.count(",") != 1:
        raise DataError(f"--truncate is {text!r}; it must be LOW,HIGH. Leave an open end empty, as in '10,'.")
    low, high = (number_or_column(table, end.strip()) for end in text.split(","))
    return low, high


def numbers(flag: str, texts: Sequence[str] | None) -> list[float]:
    """Return the numbers of a flag that may be repeated, or list them with commas."""
    try:
        return [float(part) for text in texts or () for part in text.split(",")]
    except ValueError as error:
        raise DataError(f"--{flag} needs numbers: {error}") from None


def structures(texts: Sequence[str]) -> str | list[str]:
    """Return the one structure of --structure, or the several that it repeats or lists with commas."""
    names = [name.strip() for text in texts for name in text.split(",")]
    return names[0] if len(names) == 1 else names


def assignments(flag: str, texts: Sequence[str] | None) -> dict[str, float] | None:
    """Return the NAME=VALUE pairs of a flag that may be repeated, or list them with commas."""
    pairs = [part.rpartition("=") for text in texts or () for part in text.split(",")]
    if not all(name for name, _, _ in pairs):
        raise DataError(f"--{flag} must be NAME=VALUE, such as shape=2.")
    values = {name.strip(): numbers(flag, [value])[0] for name, _, value in pairs}
    if len(values) < len(pairs):
        raise DataError(f"--{flag} gives a name twice.")
    return values or None


def conditions(data: Table, texts: Sequence[str]) -> dict[str, list[object]]:
    """Return the columns of --at, which has a row of NAME=VALUE pairs each time that it is given."""
    rows = [[pair.partition("=") for pair in re.split(r",(?=[^,]*=)", text)] for text in texts]
    given: dict[str, list[object]] = {}
    for name, _, value in itertools.chain(*rows):
        if not (name.strip() and value.strip()):
            raise DataError("--at must be one file that exists, or NAME=VALUE pairs such as temp=40,volts=12.")
        column = str(data.find(name.strip()))
        given.setdefault(column, []).append(_cell(data, column, value.strip()))
    if any(len(values) != len(rows) for values in given.values()):
        raise DataError("Each --at must give the same names, once each. Repeat the flag for another condition.")
    return given


def _cell(data: Table, column: str, text: str) -> object:
    """Return the text as a value of the column's kind."""
    if data.is_logical(column) and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not data.is_numeric(column):
        return text
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        if not has_only_numbers(data, column):
            return text
        raise DataError(f"--at gives {column} as {text!r}; it must be one number.") from None


def by_parameter(flag: str, texts: Sequence[str] | None) -> str | dict[str, str] | None:
    """One text for the main parameter, or several of the form PARAMETER=TEXT."""
    pairs = [re.fullmatch(r"\s*(\w+)\s*=(?!=)(.*)", text, re.DOTALL) for text in texts or ()]
    if not texts or (len(texts) == 1 and not pairs[0]):
        return texts[0] if texts else None
    values = {pair[1]: pair[2].strip() for pair in pairs if pair}
    if len(values) < len(pairs):
        raise DataError(f"With several --{flag} flags, each must start with its own parameter, as in 'sd=...'.")
    return values


def priors(texts: Sequence[str]) -> str | dict[str, str]:
    """A name can hold brackets, as a coefficient's does, and a prior can hold an equals sign."""
    pairs = [re.fullmatch(r"(.+?)=\s*(flat|ridge|lasso|\w+\(.*\))\s*", text, re.DOTALL) for text in texts]
    if len(texts) == 1 and not pairs[0]:
        return texts[0].strip()
    values = {pair[1].strip(): pair[2] for pair in pairs if pair}
    if len(values) < len(pairs):
        raise DataError("Each --prior must be of its own parameter, as in 'shape=lognormal(1.4, 0.35)'.")
    return values


def interval_options(level: float | None, side: str) -> IntervalOptions:
    """`DEFAULT_INTERVALS` itself, unless either flag is given."""
    if level is None and side == DEFAULT_INTERVALS.side:
        return DEFAULT_INTERVALS
    options = IntervalOptions(DEFAULT_INTERVALS.level if level is None else level, side)
    tail_shares(*options)  # which refuses a bad one before the work
    return options
