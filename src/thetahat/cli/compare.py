"""`thetahat compare`."""

import re
from operator import methodcaller
from typing import Annotated

import numpy as np
import typer

import thetahat as th
from thetahat.cli import output
from thetahat.cli.sharing import Job, on_a_file
from thetahat.errors import DataError
from thetahat.inference.intervals import Interval
from thetahat.report.tables import DEFAULT_INTERVALS

Families = Annotated[
    list[str] | None,
    typer.Option(
        "--family",
        "--families",
        metavar="NAME",
        help="May be repeated, or be continuous, counts, lifetimes, floods or losses. The default is all that suit.",
    ),
]
Criterion = Annotated[str | None, typer.Option(metavar="aicc|aic|bic|kfold", help="What ranks the families.")]
OUTER_COMMA = r",(?![^(]*\))"  # one that is not inside "mixture(normal, 2)"
Folds = Annotated[int | None, typer.Option(metavar="N", help="For kfold. The default is 10.")]


@on_a_file
def compare(job: Job, family: Families = None, criterion: Criterion = None, folds: Folds = None) -> None:
    """Rank families by how well they would predict new data."""
    names = [name.strip() for text in family or () for name in re.split(OUTER_COMMA, text)]
    families = names[0] if len(names) == 1 else names or None  # a single name may be that of a kind
    if job.save and job.arguments["by"]:
        raise DataError("--save keeps one family, and with --by each group has its own best. Use thetahat fit.")
    job.require_intervals(bool(job.quantiles) or job.at is not None, "only a --quantile has one")
    result = th.compare(
        job.data, families, quantiles=job.table_quantiles, criterion=criterion, folds=folds, **job.arguments
    )
    rankings = result.ranking if job.arguments["by"] else {None: result.ranking}
    answers = job.answers(result)
    if not job.as_json:
        lines = [answers.added_to(result.page()).text()]
        for key in rankings if job.interval_options is not DEFAULT_INTERVALS else ():
            comparison, title = (result.group(key), f"{key}: ") if job.arguments["by"] else (result, "")
            lines += _interval_lines(comparison, job, title)
        text = "\n".join(lines)
    elif job.arguments["by"]:
        records = [{"key": key, **_record(result.group(key), job)} for key in rankings]
        text = output.strict_json({"groups": records, "message": result.message} | answers.record())
    else:
        text = output.strict_json(_record(result, job) | {"message": result.message} | answers.record())
    best = result.best if job.save and result.ranking else None
    job.finish(result, result.table, text, [*map(bool, rankings.values())], best, answers)


def _interval_lines(result: "th.Comparison", job: Job, title: str) -> list[str]:
    return [
        f"{title}{job.interval_options} interval of quantile({p}), allowing for the choice of family: "
        f"{low:.5g} to {high:.5g}"
        for p, (low, high) in _spans(result, job).items()
    ]


def _spans(result: "th.Comparison", job: Job) -> dict[float, Interval]:
    """Return the quantiles' intervals, but only if asked for, since they take longer than the comparison."""
    if job.interval_options is DEFAULT_INTERVALS or not result.ranking:
        return {}
    return {
        p: result.interval(methodcaller("quantile", p), *job.interval_options) for p in job.table_quantiles if 0 < p < 1
    }


def _record(result: "th.Comparison", job: Job) -> output.Record:
    """Return what --json prints of one group's comparison."""
    (columns, notes), ranking = result.table(), result.ranking
    lists = [np.asarray(column).tolist() for column in columns.values()]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
    record: output.Record = {
        "best": ranking[0] if ranking else None,
        "ranking": ranking,
        "close": result.close,
        "criterion": result.criterion,
        "n": max(result[name].n for name in result),
        "families": [row | {"params": result[row["family"]].params if row["family"] in result else {}} for row in rows],
        "notes": notes,
    }
    spans = _spans(result, job)
    return record | {"quantile_intervals": spans} if spans else record
