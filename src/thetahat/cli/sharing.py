"""The flags that several commands have, declared once."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import typer
from numpy.typing import ArrayLike

from thetahat.cli import flags, output
from thetahat.cli.output import Record
from thetahat.cli.wording import in_flags
from thetahat.errors import DataError, NoPosteriorError
from thetahat.report.page import Grid, Page
from thetahat.report.tables import DEFAULT_INTERVALS, Columns, IntervalOptions, Table
from thetahat.typing import Data

if TYPE_CHECKING:
    from thetahat import Comparison, Fit, Fits, Posterior, Posteriors

NO_ESTIMATE = 3
Estimated: TypeAlias = "Fit | Fits | Posterior | Posteriors"


class Answers(NamedTuple):
    """What --at adds to the output."""

    columns: Columns
    grids: list[Grid]
    notes: list[str]

    def record(self) -> Record:
        """Return what --json adds."""
        return {"at": output.records(self.columns)} if self.columns else {}

    def added_to(self, page: Page) -> Page:
        """Return the printout with the answers after its own tables."""
        notes = [*dict.fromkeys(page.notes + self.notes)] if self.notes else page.notes
        return Page(page.title, page.verdict, page.grids + self.grids, notes)


NO_ANSWERS = Answers({}, [], [])


@dataclass
class Job:
    """What the shared flags ask for: the data, the verb's arguments, and where the results go."""

    file: str
    data: Data
    arguments: dict[str, Any]  # for the verb, which checks them
    quantiles: list[float]
    as_json: bool
    output: Path | None
    report: Path | None
    save: Path | None
    interval_options: IntervalOptions = DEFAULT_INTERVALS
    at: Data = None
    per_year: float | None = None  # if return periods were asked for in years

    @property
    def table_quantiles(self) -> list[float]:
        """The quantiles that join the result's own table. Those at a condition have a table of their own."""
        return self.quantiles if self.at is None else []

    def answers(self, result: "Estimated | Comparison") -> "Answers":
        """Return what --at asks for."""
        if self.at is None:
            return NO_ANSWERS
        from thetahat.report import answers, conditions

        problem, options = answers.any_member(result).problem, self.interval_options
        rows = conditions.read(problem, self.at)
        found = answers.answers(result, self.quantiles, options, rows)
        if not found:
            return NO_ANSWERS
        notes = answers.notes(found, options) + conditions.extrapolations(problem, rows)
        return Answers(answers.columns(found), [answers.grid(found, options)], notes)

    def require_intervals(self, has_any: bool, where: str) -> None:
        """Refuse --level and --side if the output has no interval that they could act on."""
        if self.interval_options is not DEFAULT_INTERVALS and not has_any:
            raise DataError(f"--level and --side have no meaning here: {where}.")

    def intervals(self, table: Callable[[], Table]) -> Record:
        """Return what --json adds where --level or --side is given."""
        if self.interval_options is DEFAULT_INTERVALS:
            return {}
        columns, record = table().columns, self.interval_options._asdict()
        if "low" in columns:
            rows = zip(columns["parameter"], columns["low"], columns["high"], strict=True)
            record["intervals"] = {name: [low, high] for name, low, high in rows}
        return record

    def finish(
        self,
        result: "Estimated | Comparison",
        table: Callable[[], Table],
        text: str,
        usable: ArrayLike,
        model: "Estimated | None",
        answers: Answers,
    ) -> None:
        """Write the files that were asked for, print the text, and exit with the right code.

        `usable` marks the groups with an estimate. The model is put in place last, so a failure leaves the old one.
        """
        if self.output:
            output.write_table(answers.columns or table().columns, self.output)
        if self.report:
            from thetahat.report.html import report

            page = report(result, self.quantiles, Path(self.file).name, self.interval_options, self.at, self.per_year)
            with output.replacing(self.report) as scratch:
                scratch.write_text(page, encoding="utf-8")
        with ExitStack() as pending:
            if self.save and model is not None:
                model.save(pending.enter_context(output.replacing(self.save)))
            with output.printing():
                print(text)
        if self.as_json and not np.all(usable):
            print(result.message, file=sys.stderr)
        if not np.any(usable):
            raise typer.Exit(NO_ESTIMATE)


@contextmanager
def without_estimate() -> Iterator[None]:
    """A posterior that does not exist is a verdict, not bad input."""
    try:
        yield
    except NoPosteriorError as error:
        print(in_flags(str(error)), file=sys.stderr)
        raise typer.Exit(NO_ESTIMATE) from None


@contextmanager
def _job(
    file: flags.File,
    y: flags.Y = None,
    formula: flags.Formula = None,
    link: flags.Link = None,
    by: flags.By = None,
    weights: flags.Weights = None,
    weighting: flags.Weighting = None,
    fixed: flags.Fixed = None,
    start: flags.Start = None,
    prior: flags.Prior = None,
    event: flags.Event = None,
    upper: flags.Upper = None,
    truncate: flags.Truncate = None,
    resolution: flags.Resolution = None,
    trials: flags.Trials = None,
    exposure: flags.Exposure = None,
    threshold: flags.Threshold = None,
    missing: flags.Missing = "error",
    structure: flags.Structure = None,
    seed: flags.Seed = None,
    quantile: flags.Quantile = None,
    years: flags.Years = None,
    per_year: flags.PerYear = None,
    at: flags.At = None,
    level: flags.AskedLevel = None,
    side: flags.Side = "both",
    as_json: flags.Json = False,
    target: flags.Output = None,
    report: flags.Report = None,
    save: flags.Save = None,
    encoding: flags.Encoding = "utf-8",
    decimal: flags.Decimal = None,
    sheet: flags.Sheet = None,
    na: flags.Na = None,
    skip: flags.Skip = 0,
    scheduler: flags.Scheduler = None,
) -> Iterator[Job]:
    """Check the shared flags and open the data. Its signature declares those flags for every command."""
    quantiles = flags.numbers("quantile", quantile) + flags.return_quantiles(years, per_year)
    if quantiles and formula and not at:
        raise DataError("With --formula each row has its own --quantile. Say where it is wanted: --at NAME=VALUE.")
    if at and not (formula or trials or exposure or threshold):
        raise DataError("--at has no meaning without --formula: every row has the same distribution.")
    interval_options = flags.interval_options(level, side)
    output.check_targets(file, output=target, report=report, save=save)
    data = flags.opened(file, encoding, decimal, sheet, na, skip)
    rows: Data = None
    if at and len(at) == 1 and os.path.isfile(at[0]):
        output.check_targets(at[0], output=target, report=report, save=save)
        rows = flags.opened(at[0], encoding, decimal, None, None, 0)
    elif at:
        rows = flags.conditions(data, at)
    arguments: dict[str, object] = {
        "y": flags.columns(data, y),
        "formula": flags.by_parameter("formula", formula),
        "link": flags.by_parameter("link", link),
        "by": flags.columns(data, by),
        "weights": weights,
        "fixed": flags.assignments("fixed", fixed),
        "start": flags.assignments("start", start),
        "event": event,
        "upper": upper,
        "truncate": flags.window(data, truncate),
        "trials": flags.number_or_column(data, trials),
        "exposure": flags.number_or_column(data, exposure),
        "missing": missing,
        "seed": seed,
    }
    arguments |= {"prior": flags.priors(prior)} if prior else {}
    arguments |= {"structure": flags.structures(structure)} if structure else {}
    arguments |= {"weighting": weighting} if weighting else {}
    arguments |= {"resolution": flags.number_or_column(data, resolution)} if resolution else {}
    arguments |= {"threshold": flags.number_or_column(data, threshold)} if threshold else {}
    with ExitStack() as connections:
        source: Data = data
        if scheduler:
            from thetahat.data.cluster import on_cluster

            source = connections.enter_context(on_cluster(data, scheduler))
        per_year = (per_year or 1) if years else None
        yield Job(file, source, arguments, quantiles, as_json, target, report, save, interval_options, rows, per_year)


def on_a_file(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the shared flags, in the place of its first parameter, which gets the `Job`."""
    file, *shared = inspect.signature(_job).parameters.values()
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def call(**given: Any) -> None:
        with _job(**{each.name: given.pop(each.name) for each in (file, *shared)}) as job:
            command(job, **given)

    call.__signature__ = inspect.Signature([file, *own, *shared])  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in (file, *own, *shared)}
    return call
