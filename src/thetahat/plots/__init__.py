"""Results as Matplotlib figures: which kinds suit a result, and which are drawn unasked."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from thetahat.errors import DataError
from thetahat.intervals import tail_shares
from thetahat.plots import marginal, parameters, regression, vectors
from thetahat.plots.canvas import COLOURS, Canvas, plain
from thetahat.plots.view import View
from thetahat.show import fits as show

__all__ = ["plot"]

FAILED = ("no_maximum", "not_identified", "not_converged")
EXTREMES, LIFETIMES = ("gev", "gumbel", "generalized_pareto"), ("weibull", "weibull3")
RIVALS = 4


def plot(result: Any, kind: str | None = None, **options: Any) -> Figure:
    """The panels that suit a fit, a posterior, their groups or a comparison; or one `kind`."""
    tail_shares(options.get("level", 0.95), "both")
    with np.errstate(all="ignore"):
        canvas, fits = Canvas(), [result]
        if hasattr(result, "ranking"):
            fits = [
                result[name]
                for name in parameters.chosen("family", options.pop("families", None), list(result.ranking), RIVALS)
            ]
        first, sample = fits[0], fits[0]._problem.sample
        if hasattr(first, "_estimates"):
            first._problem.require_unchanged(first._intervals.fitted)
        title = show._subject(first, sample) if len(fits) == 1 else f"The best fits of {sample.responses[0].name}"
        title = title.replace(" fit of ", " posterior for ", hasattr(first, "draws"))
        if isinstance(first._index, slice):
            shown, count = _groups(canvas, fits, kind, options), len(sample.rows.n)
            title += f" by {', '.join(map(str, sample.keys.columns))}"
            return canvas.arranged(title + f" ({shown} of {count:,} groups)" * (shown < count))
        _single(canvas, fits, kind, options)
        title += f" in {sample.keys.subset([first._index]).listed[0]}" if sample.keys else ""
        return canvas.arranged(
            f"{title}, n = {show._count(sample.rows.n[first._index])}{show._censoring(sample, first._index)}"
        )


def _single(canvas: Canvas, fits: list[Any], kind: str | None, options: dict[str, Any]) -> None:
    for fit in fits:
        if fit.status in FAILED:
            raise DataError(f"There is nothing to draw: the status is {fit.status}. {fit.message}")
    view = View(fits[0], tuple(fits[1 : len(COLOURS)]))
    suitable, usual = _kinds(view)
    if kind is not None and kind not in list(suitable):
        raise DataError(f"There is no {kind!r} plot of this result. Choose from: {', '.join(suitable)}.")
    _draw(canvas, view, [suitable[each] for each in ([kind] if kind else usual)], options)


def _groups(canvas: Canvas, fits: list[Any], kind: str | None, options: dict[str, Any]) -> int:
    """The estimates side by side, or any kind for each of a few groups. Returns how many groups are shown."""
    result = fits[0]
    if kind in (None, "groups") and "groups" not in options and len(fits) == 1:
        _draw(canvas, result, [parameters.groups], options)
        return len(result.status)
    keys, usable = result.keys(), np.all([~np.isin(fit.status, FAILED) for fit in fits], axis=0)
    wanted = options.pop("groups", [keys[at] for at in np.flatnonzero(usable)[: parameters.MOST_PANELS]])
    for key in (wanted := parameters.chosen("group", wanted, keys)):
        drawn = len(canvas.axes)
        _single(canvas, [fit[key] for fit in fits], kind, options)
        for axes in canvas.axes[drawn:]:
            axes.set_title(f"{plain(key, 24)}: {axes.get_title('left')}".rstrip(": "), loc="left", fontsize=10.5)
    return len(wanted)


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
        is_smooth = is_fit and not view.problem.model.corners and view.problem.model.size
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
            "qq": (marginal.qq, is_fit and has_tails, is_alone and (varies or not view.discrete)),
            "return_levels": (marginal.return_levels, has_levels, is_alone and name in EXTREMES),
            "weibull": (
                marginal.weibull_paper,
                has_levels and view.model(view.result).cdf(0) == 0,
                is_alone and name in LIFETIMES and view.is_censored,
            ),
            "profile": (parameters.profile, is_smooth and view.problem.asked.cov != "robust", False),
        }
    table = {"prior": (parameters.prior, view.is_posterior, True)} | table
    suitable = {kind: panel for kind, (panel, suits, _) in table.items() if suits}
    return suitable, [kind for kind in suitable if table[kind][2]] or list(suitable)[:1]
