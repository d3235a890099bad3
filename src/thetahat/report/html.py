"""A result as one HTML page, which loads nothing and runs nothing."""

import base64
import html
import io
from collections.abc import Sequence

import matplotlib

from thetahat.errors import DataError
from thetahat.report.plots import plot
from thetahat.report.plots.canvas import plain
from thetahat.report.protocols import Ranking, Result
from thetahat.report.tables import DEFAULT_INTERVALS, IntervalOptions

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #24292f; background: #fff; max-width: 64rem; margin: 2rem auto;
  padding: 0 1.25rem; overflow-wrap: anywhere }
header, .notes { color: #57606a; font-size: .875rem }
h1 { font-size: 1.5rem; line-height: 1.25; margin: .25rem 0 1rem }
.verdict { border-left: 4px solid #0072b2; background: #f3f7fa; padding: .7rem 1rem }
.table { overflow-x: auto; margin: 1.5rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; min-width: 60% }
th, td { padding: .3rem .65rem; border-bottom: 1px solid #e4e7eb }
th { border-bottom-color: #24292f }
img { display: block; max-width: 100%; margin: 2rem 0; break-inside: avoid }
@media print { body { margin: 0; font-size: 11px } table { white-space: normal } }
"""


def report(
    result: Result | Ranking,
    quantiles: Sequence[float] = (),
    title: str = "",
    interval_options: IntervalOptions = DEFAULT_INTERVALS,
) -> str:
    """Write the verdict, tables and usual plots of a result as one HTML page.

    Args:
        result: A fit, a posterior or a comparison, with or without groups.
        quantiles: Probabilities whose quantiles join the table.
        title: Names the data.
        interval_options: The level and side of the intervals.

    Returns:
        The page as text. It loads nothing and runs nothing.

    Example:
        >>> import thetahat as th
        >>> report(th.fit([4.1, 5.0, 6.3, 4.8]), title="Trial 7").startswith("<!doctype html>")
        True
    """
    if isinstance(result, Ranking):
        page = result.page()
    else:
        page = result.page(result.table(quantiles, interval_options), interval_options)
    body = [
        f"<header>{html.escape(title)}</header><h1>{html.escape(page.title)}</h1>",
        f'<p class="verdict">{html.escape(page.verdict)}</p>',
        *(f'<div class="table">{grid.html()}</div>' for grid in page.grids),
        f'<p class="notes">{"<br>".join(map(html.escape, page.notes))}</p>',
    ]
    body.insert(
        2 if isinstance(result, Ranking) else len(body), _picture(result, page.title)
    )  # a long ranking would bury it
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{html.escape(title or page.title)}</title><style>{STYLE}</style></head>\n<body>\n"
        + "\n".join(body)
        + "\n</body></html>\n"
    )


def _picture(result: Result | Ranking, heading: str) -> str:
    """Return the result's usual plots as an embedded image, or the reason why there are none."""
    try:
        figure = plot(result)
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
