"""`thetahat fit`."""

from functools import cache
from typing import Any

import numpy as np

import thetahat as th
from thetahat.cli import flags, output
from thetahat.cli.sharing import Job, on_a_file

USABLE = ("converged", "boundary")


@on_a_file
def fit(job: Job, family: flags.Family = "normal", debias: flags.Debias = False, cov: flags.Cov = "model") -> None:
    """Fit a family by maximum likelihood."""
    job.require_intervals(
        bool(job.quantiles) or not job.arguments["by"], "with --by, only a --quantile has an interval"
    )
    present(job, th.fit(job.data, family, debias=debias, cov=cov, **job.arguments))


def present(job: Job, result: Any) -> None:
    usable, table = np.isin(result.status, USABLE), cache(lambda: result.table(job.quantiles, job.interval_options))
    text = (
        output.strict_json(_record(result, table, job))
        if job.as_json
        else result.page(table(), job.interval_options).text()
    )
    job.finish(result, table, text, usable, result)


def _record(result: Any, table: Any, job: Job) -> dict[str, Any]:
    levels = job.quantiles
    own = {name: getattr(result, name) for name in ("status", "n", "params", "se", "loglik", "aic", "bic")}
    own |= {"mse": result.mse, "r2": result.r2} if result.has_squares else {}
    if levels and np.isin(result.status, USABLE).any():
        found = {p: _quantile(table().columns, p) for p in levels}
        own["quantiles"] = {p: estimate for p, (estimate, *_) in found.items()}
        own["quantile_intervals"] = {p: np.stack(ends, axis=-1) for p, (_, *ends) in found.items()}
    return output.record(result, own) | job.intervals(table)


def _quantile(columns: dict[Any, Any], p: float) -> list[Any]:
    """Its estimate and its interval's ends."""
    if "status" in columns:
        return [columns.get(f"{name}({p})", np.nan * columns["n"]) for name in ("quantile", "low", "high")]
    return [columns[name][columns["parameter"].index(f"quantile({p})")] for name in ("estimate", "low", "high")]
