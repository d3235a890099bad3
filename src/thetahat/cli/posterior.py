"""`thetahat posterior`."""

from functools import cache, partial

import numpy as np

import thetahat as th
from thetahat.cli import flags, output
from thetahat.cli.sharing import Job, on_a_file, without_estimate
from thetahat.report.wide import is_summarised


@on_a_file
def posterior(job: Job, family: flags.Family = "normal") -> None:
    """The posterior of a family's parameters. --quantile gives the predictive's."""
    job.require_intervals(not job.arguments["by"], "with --by, the table has no intervals")
    with without_estimate():
        result = th.posterior(job.data, family, **job.arguments)
    present(job, result)


def present(job: Job, result: "th.Posterior | th.Posteriors") -> None:
    """Print a posterior, and write the files that the job asks for."""
    table = cache(partial(result.table, job.quantiles, job.interval_options))
    if job.as_json:
        own = {name: getattr(result, name) for name in ("status", "n", "mean", "sd", "ess", "log_evidence")}
        if job.quantiles:
            predictive = result.predict()
            own["quantiles"] = {p: predictive.quantile(p) for p in job.quantiles}
        text = output.strict_json(output.record(result, own) | {"method": result.method} | job.intervals(table))
    else:
        text = result.page(
            None if is_summarised(result) and not job.quantiles else table(), job.interval_options
        ).text()
    job.finish(result, table, text, np.asarray(result.status) == "converged", result)
