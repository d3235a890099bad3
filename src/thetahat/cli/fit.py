"""`thetahat fit`."""

from collections.abc import Callable
from functools import cache

import numpy as np

import thetahat as th
from thetahat.cli import flags, output, paper
from thetahat.cli.sharing import Job, on_a_file
from thetahat.errors import DataError
from thetahat.report.protocols import USABLE
from thetahat.report.tables import Columns, Table
from thetahat.report.wide import is_summarised


@on_a_file
def fit(
    job: Job,
    family: flags.Family = "normal",
    debias: flags.Debias = False,
    cov: flags.Cov = None,
    cluster: flags.Cluster = None,
    exponentiate: paper.Exponentiate = False,
    term_tests: paper.TermTests = False,
    contrast: paper.Contrast = None,
) -> None:
    """Fit a family by maximum likelihood."""
    job.require_intervals(
        bool(job.quantiles or contrast or job.at is not None) or not job.arguments["by"],
        "with --by, only a --quantile has an interval",
    )
    if job.report and (exponentiate or term_tests or contrast):
        raise DataError("--report has no place for --exponentiate, --term-tests or --contrast. Run them apart.")
    result = th.fit(job.data, family, debias=debias, cov=cov, cluster=cluster, **job.arguments)
    present(job, result, paper.Extras(exponentiate, term_tests, contrast))


def present(job: Job, result: th.Fit | th.Fits, extras: paper.Extras = paper.NO_EXTRAS) -> None:
    """Print a fit, and write the files that the job asks for."""
    table = cache(lambda: extras.shown(result, result.table(job.table_quantiles, job.interval_options)))
    more = extras.tables(result, job.interval_options)
    answers = job.answers(result)
    if job.as_json:
        more |= {"ratios": table().columns} if extras.exponentiate else {}
        text = output.strict_json(
            _record(result, table, job) | answers.record() | {name: output.records(each) for name, each in more.items()}
        )
    else:
        is_summary = is_summarised(result) and not (job.quantiles or extras.exponentiate)
        page = result.page(None if is_summary else table(), job.interval_options)
        page.grids += map(paper.grid, more.values())
        text = answers.added_to(page).text()
    job.finish(result, table, text, np.isin(result.status, USABLE), result, answers)


def _record(result: th.Fit | th.Fits, table: Callable[[], Table], job: Job) -> output.Record:
    own = {name: getattr(result, name) for name in ("status", "n", "params", "se", "loglik", "aic", "bic")}
    if result.has_squares:
        own |= {"mse": result.mse, "r2": result.r2}
    if result.problem.shrunk_terms:
        own["edf"] = result.edf
    if job.table_quantiles and np.isin(result.status, USABLE).any():
        found = {p: _quantile(table().columns, p, isinstance(result, th.Fits)) for p in job.quantiles}
        own["quantiles"] = {p: estimate for p, (estimate, _, _) in found.items()}
        own["quantile_intervals"] = {p: np.stack([low, high], axis=-1) for p, (_, low, high) in found.items()}
    return output.record(result, own) | job.intervals(table)


def _quantile(columns: Columns, p: float, has_groups: bool) -> list[np.ndarray]:
    """Return a quantile's estimate and its interval's two ends, from the table."""
    if has_groups:
        blank = np.full(len(columns["n"]), np.nan)
        return [np.asarray(columns.get(f"{name}({p})", blank)) for name in ("quantile", "low", "high")]
    row = list(columns["parameter"]).index(f"quantile({p})")
    return [np.asarray(columns[name][row]) for name in ("estimate", "low", "high")]
