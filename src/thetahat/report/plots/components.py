"""The components of a mixture of one number."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from thetahat.estimators import predictions
from thetahat.inference import membership
from thetahat.report.plots import marginal, regression
from thetahat.report.plots.canvas import COLOURS, INK, Canvas, dots, logarithmic, plain
from thetahat.report.protocols import is_posterior

if TYPE_CHECKING:
    from thetahat.estimators.predictions import Conditions
    from thetahat.inference.membership import Component
    from thetahat.optimize.estimates import Estimates
    from thetahat.report.plots.view import View
    from thetahat.typing import Floats

STYLES = ("--", ":", "-.")  # for the components that share a colour
CENTRAL = 0.005  # the tail of each component that a panel without data leaves out


def _estimates(view: View) -> Estimates:
    """Return a fit's estimates, or a posterior's medians."""
    result = view.result
    if not is_posterior(result):
        return view.fit.estimates.uncorrected or view.fit.estimates
    posterior, groups = result.parameter_posterior, np.arange(len(view.problem.sample.rows.n))
    medians = {name: posterior.quantile(name, np.array([0.5]), groups) for name in posterior.moments().mean}
    return posterior.estimates_at(medians, groups)


def _components(view: View, at: Conditions) -> list[Component]:
    return sorted(membership.components_at(view.family, _estimates(view), at), key=lambda each: each.place)


def _of_few(view: View) -> Conditions:
    """Return the conditions of the rows that are drawn."""
    rows = view.few
    at = predictions.Conditions(np.full(len(rows), view.index), dict(rows.known), view.problem.covariates)
    if at.covariates:
        at.rows = rows["row"].astype(np.intp)
    return at


def _draw(axes: Axes, component: Component, x: Floats, y: Floats, width: float = 1.5, marker: str = "") -> None:
    """Draw one component's line, in a colour that the whole mixture does not have."""
    turn, place = divmod(component.place, len(COLOURS) - 1)
    label = plain(f"{component.place + 1}: {component.distribution.family.name}, {np.mean(component.weight):.1%}")
    style = STYLES[turn % len(STYLES)] if width < 2 else "-"
    axes.plot(x, y, color=COLOURS[1 + place], linestyle=style, lw=width, marker=marker, ms=3, label=label, zorder=4)


def density(canvas: Canvas, view: View) -> None:
    """Draw each component's share of the density, over the histogram if no row is censored."""
    is_alone = view.is_censored or (view.is_posterior and view.is_conditional)
    at = _of_few(view) if view.is_conditional else predictions.without_rows(view.problem, view.index)
    components = _components(view, at)
    if is_alone:
        axes = canvas.panel("Components", view.name, "probability" if view.discrete else "density")
        x = _grid(axes, view, components)
    else:
        marginal.density(canvas, view)
        axes = canvas.axes[-1]
        x = np.asarray(axes.lines[0].get_xdata())

    values = np.round(x) if view.discrete else x
    shares = np.array([np.mean(each.weight * each.distribution.pdf(values[:, None]), axis=1) for each in components])
    if not is_alone:  # in the units of the mixture's own curve, which allows for truncation, bars and the axis
        heights = np.nan_to_num(shares / shares.sum(axis=0)) * np.asarray(axes.lines[0].get_ydata())
    else:
        is_log = axes.get_xscale() == "log"
        heights = shares * (x * np.log(10) if is_log else 1)
        axes.set_ylabel("density per decade" if is_log else axes.get_ylabel())
        axes.plot(x, heights.sum(axis=0), color=COLOURS[0], lw=2.2, label=plain(view.family.name))
        axes.set_ylim(0, 1.3 * np.quantile(heights.sum(axis=0), 0.99))
    for component, height in zip(components, heights, strict=True):
        _draw(axes, component, x, height, marker="o" if view.discrete else "")


def _grid(axes: Axes, view: View, components: list[Component]) -> Floats:
    """Return values that span the components. The axis becomes logarithmic if they differ much in size."""
    ends = np.array(
        [[np.median(each.distribution.quantile(p)) for p in (CENTRAL, 0.5, 1 - CENTRAL)] for each in components]
    )
    low, middle, high = ends[:, 0].min(), ends[:, 1].min(), ends[:, 2].max()
    if view.discrete:
        return np.unique(np.round(np.linspace(low, high, marginal.POINTS)))
    if not marginal.is_skewed(low, middle, high):
        return np.linspace(low, high, marginal.POINTS)
    axes.set_xlim(low, high)
    logarithmic(axes, x=True)
    return np.geomspace(low, high, marginal.POINTS)


def has_curves(view: View) -> bool:
    """Return whether one numeric covariate is all that the rows differ in."""
    covariates = regression.covariates_of(view)
    return len(covariates) == 1 and covariates[0].levels is None and not view.few.known


def curves(canvas: Canvas, view: View) -> None:
    """Draw each component's curve against the covariate, and each row in the colour of its likeliest component."""
    (axis,) = regression.covariates_of(view)
    title = f"Each component's {'mean' if view.discrete else 'median'}{view.sampled}"
    axes = canvas.panel(title, axis.name, view.name)
    span = np.append(axis.values, regression.mark_conditions(axes, view, axis))
    grid = np.linspace(span.min(), span.max(), regression.POINTS)
    for each in _components(view, predictions.place(view.problem, view.index, {axis.name: grid})):
        centre = each.distribution.mean() if view.discrete else each.distribution.quantile(0.5)
        _draw(axes, each, grid, np.broadcast_to(centre, grid.shape), width=2)

    likeliest = membership.of_fit(view.family, _estimates(view), _of_few(view), view.few).argmax(axis=1)
    for place in np.unique(likeliest).tolist():
        is_own = (likeliest == place) & view.exact
        dots(axes, axis.values[is_own], view.few["x"][is_own], COLOURS[1 + place % (len(COLOURS) - 1)])
    if not view.exact.all():
        x, y = axis.values[~view.exact], view.few["x"][~view.exact]
        dots(axes, x, y, INK, mfc="none", markeredgewidth=0.8, label="censored")
    logarithmic(axes, y=regression.needs_log_axis(view))
