"""Results as Matplotlib figures: which kinds suit a result, and which are drawn unasked."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from thetahat.errors import DataError
from thetahat.inference.intervals import tail_shares
from thetahat.report import fits as show
from thetahat.report.plots import marginal, parameters, regression, vectors
from thetahat.report.plots.canvas import COLOURS, Canvas, plain
from thetahat.report.plots.view import USABLE, View

__all__ = ["plot"]

EXTREMES, LIFETIMES = ("gev", "gumbel", "generalized_pareto"), ("weibull", "weibull3")
LEADERS = 4


def plot(result: Any, kind: str | None = None, **options: Any) -> Figure:
    """The panels that suit a fit, a posterior, their groups or a comparison; or one `kind`."""
    tail_shares(options.get("level", 0.95), "both")
    canvas, first = Canvas(), result[next(iter(result))] if _is_comparison(result) else result
    with np.errstate(all="ignore"):
        first._require_unchanged()
        draw = _groups if isinstance(first.group_index, slice) else _single
        return canvas.arranged(draw(canvas, result, kind, options))


def _is_comparison(result: Any) -> bool:
    return hasattr(type(result), "ranking")


def _title(result: Any) -> str:
    return show.title(result, "posterior" if hasattr(result, "draws") else "fit")


def _heading(comparison: Any) -> str:
    return f"Families for {', '.join(str(each.name) for each in comparison.source.responses)}"


def _single(canvas: Canvas, result: Any, kind: str | None, options: dict[str, Any], most: int | None = None) -> str:
    """Draws at `most` so many of the usual kinds, and returns the title."""
    fits, options = [result], dict(options)
    if _is_comparison(result):
        if not result.ranking:
            raise DataError("There is nothing to draw: no family could be ranked.")
        names = parameters.chosen("ranked family", options.pop("families", None), result.ranking, LEADERS)
        if len(names) > len(COLOURS):
            raise DataError(f"families has {len(names)} names; a plot can tell {len(COLOURS)} apart.")
        fits = [result[name] for name in names]
    elif result.status not in USABLE:
        raise DataError(f"There is nothing to draw: the status is {result.status}.")
    view = View(*fits)
    suitable, usual = _kinds(view)
    if kind is not None and kind not in list(suitable):
        raise DataError(f"There is no {kind!r} plot of this result. Choose from: {', '.join(suitable)}.")
    _draw(canvas, view, [suitable[each] for each in ([kind] if kind else usual[:most])], options)
    if not _is_comparison(result):
        return _title(result)
    return f"{_heading(result)}: {result.ranking[0]} is first of {len(result.ranking)} ranked"


def _groups(canvas: Canvas, result: Any, kind: str | None, options: dict[str, Any]) -> str:
    """The estimates side by side, or one kind for each of a few groups. Returns the title."""
    keys, by = result.source.keys.listed, ", ".join(map(str, result.source.keys.columns))
    if _is_comparison(result):
        title, member = f"{_heading(result)} by {by}", result.group
        usable = result._is_ranked.any(axis=0)
    else:
        title, member, usable = _title(result), result.__getitem__, np.isin(result.status, USABLE)
    if not usable.any():
        raise DataError("There is nothing to draw: no group has an estimate.")
    if kind is None and "groups" not in options and not _is_comparison(result):
        _draw(canvas, result, [parameters.groups], options)
        return title
    wanted = options.pop("groups", [keys[at] for at in np.flatnonzero(usable)[: parameters.MOST_PANELS]])
    for key in (wanted := parameters.chosen("group", wanted, keys)):
        drawn = len(canvas.axes)
        _single(canvas, member(key), kind, options, most=1)
        for axes in canvas.axes[drawn:]:
            axes.set_title(f"{plain(key, 24)}: {axes.get_title('left')}".rstrip(": "), loc="left", fontsize=10.5)
    return title + f" ({len(wanted)} of {len(keys):,} groups)" * (len(wanted) < len(keys))


def _draw(canvas: Canvas, subject: Any, panels: list[Callable], options: dict[str, Any]) -> None:
    takes = [list(inspect.signature(panel).parameters)[2:] for panel in panels]
    for name in options.keys() - set(known := sorted(set().union(*takes))):
        raise DataError(f"The option {name} has no meaning for this plot, which takes: {', '.join(known) or 'none'}.")
    for panel, own in zip(panels, takes, strict=True):
        panel(canvas, subject, **{name: options[name] for name in own if name in options})


def _kinds(view: View) -> tuple[dict[str, Callable], list[str]]:
    """Those that suit, and among them the usual ones."""
    family, is_fit, name = view.family, not view.is_posterior, view.family.name
    table: dict[str, tuple[Callable, Any, Any]]  # the panel, whether it suits, and whether it is usual
    if family.response != "number":
        is_elliptical, width = is_fit and name.startswith("multivariate"), len(view.problem.sample.labels)
        table = {
            "ellipses": (vectors.ellipses, is_elliptical and width > 1, True),
            "qq": (vectors.distances, is_elliptical, True),
            "density": (vectors.margins, is_fit and name == "dirichlet", True),
            "shares": (vectors.shares, is_fit and name == "categorical", True),
        }
    else:
        has_tails, is_alone, varies = family.tails is not None, len(view.results) == 1, view.is_conditional
        is_plain = has_tails and not varies
        has_levels = is_fit and is_plain and not view.discrete and not family.support.circular
        is_trusted = is_fit and view.problem.spec.cov != "robust" and view.problem.spec.prior is None
        table = {
            "curve": (regression.curve, has_tails and regression.covariates_of(view), True),
            "residuals": (regression.residuals, is_fit and has_tails and varies, True),
            "density": (
                marginal.density,
                not view.is_censored and (is_fit or not varies),
                not varies or (view.discrete and name != "bernoulli"),
            ),
            "cdf": (marginal.cdf, is_plain, view.is_censored or (view.discrete and is_alone)),
            "tail": (marginal.tail, is_plain, not is_alone),
            "qq": (marginal.qq, is_fit and has_tails, varies or (is_alone and not view.discrete)),
            "return_levels": (marginal.return_levels, has_levels, is_alone and name in EXTREMES),
            "weibull": (
                marginal.weibull_paper,
                has_levels and view.model(view.result).cdf(0) == 0,
                is_alone and name in LIFETIMES and view.is_censored,
            ),
            "profile": (
                parameters.profile,
                is_trusted and view.problem.model.size and not view.problem.model.nonsmooth,
                False,
            ),
        }
    table = {"prior": (parameters.prior, view.is_posterior, True), **table}
    suitable: dict[str, Callable] = {kind: entry[0] for kind, entry in table.items() if entry[1]}
    return suitable, [kind for kind in suitable if table[kind][2]] or list(suitable)[:1]
