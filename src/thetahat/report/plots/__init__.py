"""Results as Matplotlib figures."""

import inspect
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from thetahat.errors import DataError
from thetahat.families.traits import Response
from thetahat.inference.intervals import tail_shares
from thetahat.report import conditions, fits
from thetahat.report.answers import any_member
from thetahat.report.plots import paper, parameters
from thetahat.report.plots.canvas import COLOURS, Canvas, plain
from thetahat.report.plots.kinds import Panel, kinds_of
from thetahat.report.plots.view import View
from thetahat.report.protocols import USABLE, Ranking, Result, is_posterior
from thetahat.typing import Data, Label

__all__ = ["plot"]

LEADERS = 4  # families that the plot of a comparison shows


def plot(result: Result | Ranking, kind: str | None = None, **options: object) -> Figure:
    """Draw the panels that suit a fit, a posterior, their groups or a comparison; or one `kind` of panel."""
    tail_shares(options.get("level", 0.95), "both")  # type: ignore[arg-type]  # this is the check of its type
    canvas, member = Canvas(), any_member(result)
    with np.errstate(all="ignore"):
        member.require_unchanged()
        if isinstance(member.group_index, slice):
            return canvas.arranged(_draw_groups(canvas, result, kind, options))
        return canvas.arranged(_draw_one(canvas, result, kind, options))


def _title(result: Result | Ranking) -> str:
    if isinstance(result, Ranking):
        responses = any_member(result).problem.sample.responses
        return f"Families for {', '.join(str(each.name) for each in responses)}"
    return fits.title(result, "posterior" if is_posterior(result) else "fit")


def _draw_one(
    canvas: Canvas, result: Result | Ranking, kind: str | None, options: Mapping[str, object], most: int | None = None
) -> str:
    """Draw one group's `kind` of panel, or at `most` so many of its usual ones. Return the title."""
    options, title = dict(options), _title(result)
    at = _conditions(any_member(result), options.pop("at", None))
    if isinstance(result, Ranking):
        ranking = [str(name) for name in result.ranking]
        view = View(*(result[name] for name in _leaders(ranking, options.pop("families", None))), conditions=at)
        title += f": {ranking[0]} is first of {len(ranking)} ranked"
    elif str(result.status) in USABLE:
        view = View(result, conditions=at)
    else:
        raise DataError(f"There is nothing to draw: the status is {result.status}.")
    suitable, usual = kinds_of(view)
    if kind is not None and kind not in list(suitable):
        raise DataError(f"There is no {kind!r} plot of this result. Choose from: {', '.join(suitable)}.")
    names = [kind] if kind else usual[:most]
    _draw(canvas, view, [suitable[name] for name in names], options)
    return title


def _conditions(result: Result, at: Data) -> list[conditions.Condition]:
    """Return the first few rows of `at`, which are as many as there are colours."""
    if at is None:
        return []
    family = result.problem.spec.family
    if family.response is not Response.NUMBER or family.levels is not None:
        raise DataError("The option at has no meaning for a plot of labels or of several responses.")
    rows = conditions.read(result.problem, at)
    return [conditions.row(rows, place) for place in range(min(conditions.count(rows), len(COLOURS)))]


def _leaders(ranking: list[str], wanted: object) -> list[str]:
    """Return the families whose curves are drawn."""
    if not ranking:
        raise DataError("There is nothing to draw: no family could be ranked.")
    names = parameters.chosen("ranked family", wanted, ranking, LEADERS)
    if len(names) > len(COLOURS):
        raise DataError(f"families has {len(names)} names; a plot can tell {len(COLOURS)} apart.")
    return names


def _draw_groups(canvas: Canvas, result: Result | Ranking, kind: str | None, options: dict[str, object]) -> str:
    """Draw the groups' estimates side by side, or one panel for each of a few groups. Return the title."""
    keys, title = any_member(result).problem.sample.keys, _title(result)
    assert keys is not None
    if isinstance(result, Ranking):
        assert isinstance(result.ranking, Mapping)
        title += f" by {', '.join(map(str, keys.columns))}"
        is_usable = np.array([bool(names) for names in result.ranking.values()])
    else:
        is_usable = np.isin(result.status, USABLE)
    if not is_usable.any():
        raise DataError("There is nothing to draw: no group has an estimate.")
    first_usable = [keys.listed[at] for at in np.flatnonzero(is_usable)[: parameters.MOST_PANELS]]
    if kind is None and not options.keys() & {"groups", "at"} and not isinstance(result, Ranking):
        views = _on_one_paper(result, first_usable, None) if len(first_usable) <= len(COLOURS) else {}
        if views:
            _draw(canvas, views, [paper.together], {name: options[name] for name in options.keys() & {"level"}})
        _draw(canvas, result, [parameters.groups], options)
        return title

    wanted = parameters.chosen("group", options.pop("groups", first_usable), keys.listed)
    if kind == paper.KIND and not isinstance(result, Ranking) and (views := _on_one_paper(result, wanted, kind)):
        named = list(views.items())
        for first in range(0, len(named), len(COLOURS)):
            _draw(canvas, dict(named[first : first + len(COLOURS)]), [paper.together], options)
    else:
        for key in wanted:
            drawn = len(canvas.axes)
            member = result.group(key) if isinstance(result, Ranking) else result[key]  # type: ignore[index]
            _draw_one(canvas, member, kind, options, most=1)
            for axes in canvas.axes[drawn:]:
                canvas.retitle(axes, f"{plain(key, 24)}: {axes.get_title('left')}".rstrip(": "))
    if len(wanted) < len(keys.listed):
        title += f" ({len(wanted)} of {len(keys.listed):,} groups)"
    return title


def _on_one_paper(result: Result, keys: Sequence[Label], kind: str | None) -> dict[str, View]:
    """Return the groups' views by name if Weibull paper suits them all, and without a `kind` is usual for some."""
    members: list[Result] = [result[key] for key in keys]  # type: ignore[index]
    if result.problem.spec.formulas or any(member.status not in USABLE for member in members):
        return {}
    if kind is None and not result.problem.spec.family.for_lifetimes:
        return {}
    columns = result.problem.sample.keys.columns  # type: ignore[union-attr]
    views = {conditions.in_words(conditions.row(columns, view.index)): view for view in map(View, members)}
    suitable, usual = zip(*map(kinds_of, views.values()), strict=True)
    is_wanted = kind is not None or any(paper.KIND in names for names in usual)
    return views if is_wanted and all(paper.KIND in panels for panels in suitable) else {}


def _draw(canvas: Canvas, subject: object, panels: Sequence[Panel], options: Mapping[str, object]) -> None:
    """Draw each panel with the options that it takes. An option that none takes is refused."""
    accepted = [list(inspect.signature(panel).parameters)[2:] for panel in panels]
    known = sorted({name for names in accepted for name in names})
    for name in options.keys() - set(known):
        raise DataError(f"The option {name} has no meaning for this plot, which takes: {', '.join(known) or 'none'}.")
    for panel, names in zip(panels, accepted, strict=True):
        panel(canvas, subject, **{name: options[name] for name in names if name in options})
