"""`thetahat posterior`."""

import sys
from functools import cache

import numpy as np
import typer

import thetahat as th
from thetahat.cli import flags, in_flags, output
from thetahat.cli.sharing import NO_ESTIMATE, Job, on_a_file
from thetahat.posteriors import NoPosteriorError


@on_a_file
def posterior(job: Job, family: flags.Family = "normal") -> None:
    """The posterior of a family's parameters. --quantile gives the predictive's."""
    try:
        result = th.posterior(job.data, family, **job.arguments)
    except NoPosteriorError as error:
        print(in_flags(str(error)), file=sys.stderr)
        raise typer.Exit(NO_ESTIMATE) from None
    usable, table = np.asarray(result.status == "converged"), cache(lambda: result.table(job.quantiles))
    job.write(result, lambda: table().columns)
    if job.as_json:
        own = {name: getattr(result, name) for name in ("status", "n", "mean", "sd", "ess", "log_evidence")}
        own |= {"quantiles": {p: result.predict().quantile(p) for p in job.quantiles}} if job.quantiles else {}
        print(output.strict_json(output.record(result, own) | {"method": result.method}))
    else:
        print(result.page(table()).text())
    if job.as_json and not usable.all():
        print(result.message, file=sys.stderr)
    if not usable.any():
        raise typer.Exit(NO_ESTIMATE)
