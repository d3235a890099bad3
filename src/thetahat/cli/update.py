"""`thetahat update`."""

from pathlib import Path

import thetahat as th
from thetahat.cli import fit, flags, output, posterior
from thetahat.cli.sharing import Job, without_estimate


def update(
    model: flags.Model,
    file: flags.File,
    save: flags.Save = None,
    as_json: flags.Json = False,
    encoding: flags.Encoding = "utf-8",
    decimal: flags.Decimal = None,
    sheet: flags.Sheet = None,
    na: flags.Na = None,
    skip: flags.Skip = 0,
) -> None:
    """Add rows to a saved model. It is rewritten, unless --save names another file."""
    output.check_targets(file, save=save)
    earlier, data = th.load(model), flags.opened(file, encoding, decimal, sheet, na, skip)
    with without_estimate():
        result = earlier.update(data)
    job = Job(file, data, {}, [], as_json, None, None, save or Path(model))
    if isinstance(result, th.Fit | th.Fits):
        fit.present(job, result)
    else:
        posterior.present(job, result)
