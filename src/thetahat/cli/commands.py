"""The subcommands."""

import sys
from typing import Any

import numpy as np
import typer

import thetahat as th
from thetahat.cli import flags, output
from thetahat.data.files import open_file
from thetahat.families import catalog
from thetahat.families.text import distribution_from
from thetahat.families.vector import VectorFamily
from thetahat.show.page import Grid

NO_ESTIMATE = 3
USABLE = ("converged", "boundary")

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def _main(version: bool = typer.Option(False, "--version", help="Prints the version.")) -> None:
    """Estimate probability models from data.

    Exit code 0: done. 2: bad input. 3: no estimate exists.
    """
    if version:
        print(f"thetahat {th.__version__}")
        raise typer.Exit


@app.command()
def fit(
    file: flags.File,
    family: flags.Family = "normal",
    y: flags.Y = None,
    formula: flags.Formula = None,
    link: flags.Link = None,
    by: flags.By = None,
    weights: flags.Weights = None,
    fixed: flags.Fixed = None,
    start: flags.Start = None,
    event: flags.Event = None,
    upper: flags.Upper = None,
    truncate: flags.Truncate = None,
    trials: flags.Trials = None,
    exposure: flags.Exposure = None,
    missing: flags.Missing = "error",
    debias: flags.Debias = False,
    cov: flags.Cov = "model",
    seed: flags.Seed = None,
    quantile: flags.Quantile = None,
    as_json: flags.Json = False,
    target: flags.Output = None,
    encoding: flags.Encoding = "utf-8",
    decimal: flags.Decimal = None,
) -> None:
    """Fit a family by maximum likelihood."""
    levels = flags.numbers("quantile", quantile)
    if levels and formula:
        raise th.DataError("--quantile has no meaning with --formula: each row has its own.")
    output.check_targets(file, output=target)
    source = open_file(file, encoding=encoding, decimal=decimal)
    result = th.fit(
        source,
        family,
        y=flags.columns(source, y),
        by=flags.columns(source, by),
        weights=weights,
        fixed=flags.assignments("fixed", fixed),
        start=flags.assignments("start", start),
        event=event,
        upper=upper,
        truncate=flags.window(source, truncate),
        trials=flags.number_or_column(source, trials),
        exposure=flags.number_or_column(source, exposure),
        missing=missing,
        formula=flags.by_parameter("formula", formula),
        link=flags.by_parameter("link", link),
        debias=debias,
        cov=cov,
        seed=seed,
    )
    usable = np.isin(result.status, USABLE)
    table = result.table(levels) if levels or target or not as_json else None
    if target:
        output.write_table(table.columns, target)
    print(output.strict_json(_record(result, table, levels)) if as_json else result.page(table).text())
    if as_json and not usable.all():
        print(result.message, file=sys.stderr)
    if not usable.any():
        raise typer.Exit(NO_ESTIMATE)


def _record(result: Any, table: Any, levels: list[float]) -> dict[str, Any]:
    shared = {"family": result.family.name, "dropped": result.dropped}
    if isinstance(result.family, VectorFamily):
        shared["labels"] = result.labels
    own = {name: getattr(result, name) for name in ("status", "n", "params", "se", "loglik", "aic", "bic")}
    own |= {"mse": result.mse, "r2": result.r2} if result.has_squares else {}
    if levels and np.isin(result.status, USABLE).any():
        found = {p: _quantile(table.columns, p) for p in levels}
        own["quantiles"] = {p: estimate for p, (estimate, *_) in found.items()}
        own["quantile_intervals"] = {p: np.stack(ends, axis=-1) for p, (_, *ends) in found.items()}
    if isinstance(result, th.Fit):
        return own | {"message": result.message} | shared

    def picked(values: Any, at: int) -> Any:
        return {name: each[at] for name, each in values.items()} if isinstance(values, dict) else values[at]

    groups = [
        {"key": key, **{name: picked(values, at) for name, values in own.items()}, "message": fit.message}
        for at, (key, fit) in enumerate(result.items())
    ]
    return {"groups": groups} | shared


def _quantile(columns: dict[Any, Any], p: float) -> list[Any]:
    """Its estimate and its interval's ends."""
    if "status" in columns:
        return [columns.get(f"{name}({p})", np.nan * columns["n"]) for name in ("quantile", "low", "high")]
    return [columns[name][columns["parameter"].index(f"quantile({p})")] for name in ("estimate", "low", "high")]


@app.command()
def study(
    distribution: flags.Distribution,
    n: flags.Sizes,
    repeats: flags.Repeats = 10_000,
    quantile: flags.Quantile = None,
    censoring: flags.Censoring = None,
    level: flags.Level = 0.95,
    method: flags.Method = None,
    intervals: flags.Intervals = None,
    seed: flags.Seed = None,
    as_json: flags.Json = False,
    target: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """Simulate an estimator's bias, variance, error and interval coverage."""
    output.check_targets("", output=target, plot=plot)
    result = th.study(
        distribution_from(distribution),
        [int(size) if size.is_integer() else size for size in flags.numbers("n", n)],  # type: ignore[misc]
        repeats,
        quantiles=flags.numbers("quantile", quantile),
        censoring=censoring and distribution_from(censoring),
        level=level,
        method=method,
        intervals=intervals,
        seed=seed,
    )
    if target:
        output.write_table(result.columns(), target)
    if plot:
        with output.replacing(plot) as scratch:
            result.plot().savefig(scratch, format=plot.suffix[1:].lower())
    print(output.strict_json({"rows": result.rows}) if as_json else result)


@app.command()
def families() -> None:
    """List the families, with their parameters and the values they take."""
    rows = [
        [kind if name == names[0] else "", repr(family := catalog.named(name)), _values(family)]
        for kind, names in catalog.KINDS.items()
        for name in names
    ]
    print(Grid(["kind", "family", "each value is"], rows, labels=3).text())


def _values(family: Any) -> str:
    if family.response == "labels":
        return "a label"
    return "an angle in radians" if family.support.circular else str(family.support)
