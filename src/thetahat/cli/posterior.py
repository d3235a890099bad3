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
    job.require_intervals(job.at is not None or not job.arguments["by"], "with --by, the table has no intervals")
    with without_estimate():
        result = th.posterior(job.data, family, **job.arguments)
    present(job, result)


def present(job: Job, result: "th.Posterior | th.Posteriors") -> None:
    """Print a posterior, and write the files that the job asks for."""
    table = cache(partial(result.table, job.table_quantiles, job.interval_options))
    answers = job.answers(result)
    if job.as_json:
        own = {name: getattr(result, name) for name in ("status", "n", "mean", "sd", "ess", "log_evidence")}
        if job.table_quantiles:
            predictive = result.predict()
            own["quantiles"] = {p: predictive.quantile(p) for p in job.quantiles}
        record = output.record(result, own) | {"method": result.method}
        text = output.strict_json(record | job.intervals(table) | answers.record())
    else:
        page = result.page(None if is_summarised(result) and not job.quantiles else table(), job.interval_options)
        text = answers.added_to(page).text()
    job.finish(result, table, text, np.asarray(result.status) == "converged", result, answers)
