"""A result as one HTML page, which loads nothing and runs nothing."""

import base64
import html
import io
from collections.abc import Mapping, Sequence
from numbers import Real

import matplotlib
import numpy as np

from thetahat.errors import DataError
from thetahat.families.periods import return_probability
from thetahat.families.traits import Response
from thetahat.report import answers, conditions, findings, fits, sentences, wide
from thetahat.report.page import Grid, Page
from thetahat.report.plots import plot
from thetahat.report.plots.canvas import plain
from thetahat.report.protocols import USABLE, Ranking, Result, is_fit
from thetahat.report.tables import DEFAULT_INTERVALS, IntervalOptions
from thetahat.typing import Data

MOST_SENTENCES = 8
FITTED = "The model was fitted. The plots show how well it describes the data, and the estimates follow them."
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #24292f; background: #fff; max-width: 64rem; margin: 2rem auto;
  padding: 0 1.25rem; overflow-wrap: anywhere }
header, .notes { color: #57606a; font-size: .875rem }
.notes p { margin: .2rem 0 }
h1 { font-size: 1.5rem; line-height: 1.25; margin: .25rem 0 1rem }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem; break-after: avoid }
.answer { border-left: 4px solid #0072b2; background: #f3f7fa; padding: .1rem 1rem; font-size: 1.15rem }
.table { overflow-x: auto; margin: 1.5rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; min-width: 60% }
th, td { padding: .3rem .65rem; border-bottom: 1px solid #e4e7eb }
th { border-bottom-color: #24292f }
img { display: block; max-width: 100%; margin: 1rem 0; break-inside: avoid }
@media print { body { margin: 0; font-size: 11px } table { white-space: normal } }
"""


def report(
    result: Result | Ranking,
    quantiles: Sequence[float] = (),
    title: str = "",
    interval_options: IntervalOptions = DEFAULT_INTERVALS,
    at: Data = None,
    per_year: float | None = None,
) -> str:
    """Write one HTML page: the answers in plain sentences, then the plots and the estimates, and the methods last.

    Args:
        result: A fit, a posterior or a comparison, with or without groups.
        quantiles: Probabilities whose quantiles the page opens with.
        title: Names the data.
        interval_options: The level and side of the intervals.
        at: Rows of covariates, at which a regression's answers and plots are taken.
        per_year: How many values a year has. Quantiles from the median up are then worded as return levels in years.

    Returns:
        The page as text. It loads nothing and runs nothing.

    Example:
        >>> import thetahat as th
        >>> report(th.fit([4.1, 5.0, 6.3, 4.8]), title="Trial 7").startswith("<!doctype html>")
        True
    """
    if per_year is not None:
        return_probability(np.inf, per_year)  # which checks it
    member = answers.any_member(result)
    rows = conditions.read(member.problem, at)
    found = answers.answers(result, quantiles, interval_options, rows, fits.MOST_GROUPS)
    page, remarks = _page_and_findings(result, interval_options)
    opening = [sentences.of_answer(answer, interval_options, per_year) for answer in found[:MOST_SENTENCES]]
    if len(found) > MOST_SENTENCES:
        remarks.insert(0, "The table has more answers.")
    if found and isinstance(result, Ranking):
        remarks += findings.of_comparison(result)
    is_routine = not isinstance(result, Ranking) and np.all(np.asarray(result.status) == "converged")
    if not opening:
        opening, remarks = remarks or [FITTED if is_routine else page.verdict], []
    remarks += conditions.extrapolations(member.problem, rows)
    if not is_routine and page.verdict not in opening:  # a doubt must not wait for the methods
        remarks.append(page.verdict)

    notes = dict.fromkeys([*answers.notes(found, interval_options), *page.notes])
    body = [
        f"<header>{html.escape(title)}</header><h1>{html.escape(_heading(member))}</h1>",
        f'<div class="answer">{_paragraphs(opening)}</div>',
        _paragraphs(remarks),
        _tables([answers.grid(found, interval_options)] if found else []),
        "<h2>The data and the model</h2>",
        _picture(result, page.title, _plot_options(member, rows, per_year)),
        "<h2>Estimates</h2>" * bool(page.grids),
        _tables(page.grids),
        "<h2>Methods</h2>",
        f'<div class="notes">{_paragraphs([page.title, page.verdict, *notes])}</div>',
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{html.escape(title or page.title)}</title><style>{STYLE}</style></head>\n<body>\n"
        + "\n".join(body)
        + "\n</body></html>\n"
    )


def _page_and_findings(result: Result | Ranking, options: IntervalOptions) -> tuple[Page, list[str]]:
    """Return the result's printout, and what its model found."""
    if isinstance(result, Ranking):
        return result.page(), []
    table = None if wide.is_summarised(result) else result.table((), options)
    page = result.page(table, options)
    if not isinstance(result.group_index, int):
        return page, []
    if result.status not in USABLE:
        return page, ["This model gives no estimate from this data.", page.verdict]
    return page, findings.of_model(result, table.columns if table else None, options)


def _heading(result: Result) -> str:
    """Return a heading without a term of art, such as "What 60 rows say about flow"."""
    count = fits.row_count(np.sum(result.n))
    return f"What {count} {'row says' if count == '1' else 'rows say'} about {fits.response_names(result)}"


def _paragraphs(texts: Sequence[str]) -> str:
    return "".join(f"<p>{html.escape(text)}</p>" for text in texts)


def _tables(grids: Sequence[Grid]) -> str:
    return "".join(f'<div class="table">{grid.html()}</div>' for grid in grids)


def _plot_options(result: Result, at: conditions.Condition, per_year: float | None) -> dict[str, object]:
    """Return those of the report's arguments that the result's plots take."""
    spec, options = result.problem.spec, dict[str, object]()
    if at and spec.family.response is Response.NUMBER and spec.family.levels is None:
        options["at"] = at
    has_one_tail = isinstance(spec.selection.threshold, Real) and not spec.formulas
    has_levels = has_one_tail and isinstance(result.group_index, int)
    if per_year and is_fit(result) and spec.selection.threshold is not None and (at or has_levels):
        options["per_year"] = per_year
    return options


def _picture(result: Result | Ranking, heading: str, options: Mapping[str, object]) -> str:
    """Return the result's usual plots as an embedded image, or the reason why there are none."""
    try:
        figure = plot(result, None, **options)
    except DataError as error:
        return f'<p class="notes">{html.escape(str(error))}</p>'
    if figure.get_suptitle() == plain(heading):
        figure.suptitle("")
    description = "; ".join(filter(None, (axes.get_title("left") for axes in figure.axes)))
    # Text stays text, so that the browser's fonts can show any script. The salt makes equal results equal files.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "thetahat"}):
        figure.savefig(buffer := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None})
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/svg+xml;base64,{encoded}">'
