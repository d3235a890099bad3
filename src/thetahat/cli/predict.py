"""`thetahat predict`."""

import sys
from typing import Annotated

import numpy as np
import typer

import thetahat as th
from thetahat.cli import flags, output
from thetahat.cli.sharing import NO_ESTIMATE, Estimated
from thetahat.errors import DataError
from thetahat.report.protocols import USABLE

PlugIn = Annotated[bool, typer.Option("--plug-in", help="Takes a fit's estimates for the truth, which is quicker.")]
Impute = Annotated[bool, typer.Option("--impute", help="Gives the file's own rows, with their gaps filled.")]
Explain = Annotated[bool, typer.Option("--explain", help="Names the columns that put a row's p-value below 0.01.")]


def predict(
    model: flags.Model,
    file: flags.File,
    quantile: flags.Quantile = None,
    plug_in: PlugIn = False,
    impute: Impute = False,
    explain: Explain = False,
    as_json: flags.Json = False,
    target: flags.Output = None,
    encoding: flags.Encoding = "utf-8",
    decimal: flags.Decimal = None,
    sheet: flags.Sheet = None,
    na: flags.Na = None,
    skip: flags.Skip = 0,
) -> None:
    """Score new rows with a saved model: each one's mean and quantiles, and its value's log density and p-value."""
    from thetahat.cli.imputation import Imputer
    from thetahat.cli.scores import Scorer

    quantiles = flags.numbers("quantile", quantile)
    if impute and (quantiles or plug_in):
        raise DataError("--impute gives the rows and no scores, so it does not go with --quantile or --plug-in.")
    if impute and explain:
        raise DataError("--impute gives the rows and no scores, so it does not go with --explain.")
    for source in (file, model):
        output.check_targets(source, output=target)
    result = th.load(model)
    if not np.isin(result.status, USABLE).any():
        print(result.message, file=sys.stderr)
        raise typer.Exit(NO_ESTIMATE)
    table = flags.opened(file, encoding, decimal, sheet, na, skip)
    scorer: Imputer | Scorer
    if impute:
        scorer = Imputer(result, table, keeps_types=target is not None and target.suffix.lower() == ".parquet")
        method, blocks = "impute", scorer.blocks()
    else:
        method, note = _method(result, plug_in)
        scorer = Scorer(result, table, quantiles, method, explain)
        blocks = map(scorer.columns, scorer.blocks(table))
        print(note, file=sys.stderr)
    with output.printing():
        if target:
            count = output.write_blocks(blocks, target)
            if as_json:
                print(output.strict_json({"method": method, "n": count, "output": str(target)}))
        elif as_json:
            output.print_json_rows({"method": method}, blocks)
        else:
            output.print_csv(blocks)
    for remark in scorer.notes:
        print(remark, file=sys.stderr)


def _method(result: Estimated, plug_in: bool) -> tuple[str, str]:
    """Return the name of the result's method that gives the distributions, and a note that says so."""
    without = "Scores are at the estimates, without their uncertainty."
    if plug_in and not isinstance(result, th.Fit | th.Fits):
        raise DataError("--plug-in has no meaning for a posterior, which has no single estimate.")
    if plug_in:
        return "distribution", without
    try:
        result.predictor if isinstance(result, th.Fit | th.Fits) else result.parameter_posterior
    except DataError as lack:
        return "distribution", f"{without} {lack}"
    return "predict", "Scores allow for the uncertainty of the parameters."
