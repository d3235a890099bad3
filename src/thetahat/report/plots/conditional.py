"""A regression at one condition, where its rows share a distribution like those of any other fit."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

import numpy as np

from thetahat.data.rows import Rows
from thetahat.families.distribution import Distribution
from thetahat.inference.intervals import Interval
from thetahat.models.formulas.factors import columns_among
from thetahat.report import conditions
from thetahat.report.plots.canvas import COLOURS, Canvas, logarithmic, plain
from thetahat.report.plots.marginal import POINTS, is_skewed
from thetahat.report.plots.view import View
from thetahat.report.protocols import Quantity, Result, is_fit
from thetahat.typing import Floats, Numbers

P = ParamSpec("P")
FAR_TAIL = 1e-12
CENTRAL = 0.005  # the tail that the curve of a prediction leaves out


class ViewAt(View):
    """Some rows, with the model's distribution at one condition."""

    def __init__(self, whole: View, condition: conditions.Condition, rows: Rows) -> None:
        super().__init__(*whole.results)
        self.condition, self.rows, self.is_conditional = condition, rows, False

    def joint_model(self, result: Result) -> Distribution:
        model = result.distribution(self.condition) if is_fit(result) else result.predict(self.condition)
        return self.of_response(model)

    def interval(self, of: Quantity, level: float) -> Interval:
        return self.result.interval(of, level, rows=self.condition)


def can_move(view: View) -> bool:
    """Return whether the rows can be carried to the conditions: that takes a fit with a continuous distribution."""
    support = view.family.support
    is_continuous = not (view.discrete or support.circular or support.atom is not None) and bool(view.family.tails)
    return bool(view.conditions) and is_continuous and not view.is_posterior


def moved(view: View, condition: conditions.Condition) -> ViewAt:
    """Return the view at a condition. Each row becomes the value that is as rare there as it was at its own."""
    rows, own = view.few, view.of_rows(view.result)
    there = view.of_response(view.fit.distribution(condition))

    def carried(values: Floats) -> Floats:
        shares = np.asarray(own.cdf(values))
        return np.where(np.isfinite(values), there.quantile(np.clip(shares, FAR_TAIL, 1 - FAR_TAIL)), values)

    ends = {name: carried(rows[name]) for name in ("x", "upper", "low", "high") if name in rows.columns}
    return ViewAt(view, condition, rows.replacing(**ends))


def at_each(panel: Callable[Concatenate[Canvas, View, P], None]) -> Callable[Concatenate[Canvas, View, P], None]:
    """Return the panel for a regression: it is drawn at each condition, with the rows carried there."""

    @wraps(panel)
    def draw(canvas: Canvas, view: View, /, *args: P.args, **options: P.kwargs) -> None:
        for condition in view.conditions:
            panel(canvas, moved(view, condition), *args, **options)
            axes = canvas.axes[-1]
            canvas.retitle(axes, plain(f"{axes.get_title('left')} at {conditions.in_words(condition)}", 52))
            axes.lines[0].set_label("data, carried to this condition")

    return draw


def strata(view: View) -> list[ViewAt]:
    """Return a view of each combination of the covariates, such as a test's stress levels. Empty if they are many."""
    covariates = view.problem.covariates
    if covariates is None or view.few.known:
        return []
    table, rows = covariates.evaluator.table, view.few["row"].astype(np.intp)
    names = columns_among(covariates.predictors.names, table)
    columns: conditions.Condition = {}
    codes = []
    for name in (name for name in names if name not in covariates.predictors.grouping_names):
        columns[name] = conditions.values_of(table, name)[rows]
        levels, places = np.unique(columns[name], return_inverse=True)
        if len(levels) > len(COLOURS):
            return []
        codes.append(places)
    if not codes:
        return []
    _, firsts, owners = np.unique(codes, axis=1, return_index=True, return_inverse=True)
    if len(firsts) > len(COLOURS):
        return []
    return [
        ViewAt(view, conditions.row(columns, first), view.few.where(owners.ravel() == at))
        for at, first in enumerate(firsts)
    ]


def prediction(canvas: Canvas, view: View) -> None:
    """Draw the density or the probabilities at each condition."""
    axes = canvas.panel("Distribution at each condition", view.name, "probability" if view.discrete else "density")
    models = [ViewAt(view, condition, view.few).model(view.result) for condition in view.conditions]
    ends = np.array([np.ravel(model.quantile([CENTRAL, 0.5, 1 - CENTRAL])) for model in models])
    low, high = ends[:, 0].min(), np.max(ends, where=np.isfinite(ends), initial=ends[:, 0].min())
    is_log = not view.discrete and is_skewed(low, ends[:, 1].min(), high)
    x = np.geomspace(low, high, POINTS) if is_log else np.linspace(low, high, POINTS)
    x = np.unique(np.round(x)) if view.discrete else x
    per_decade: Numbers = x * np.log(10) if is_log else 1
    for model, condition, colour in zip(models, view.conditions, COLOURS, strict=False):
        label = plain(conditions.in_words(condition), 40)
        axes.plot(x, model.pdf(x) * per_decade, color=colour, lw=2, marker="o" * view.discrete, ms=4, label=label)
    axes.set_ylim(bottom=0)
    if is_log:
        axes.set_ylabel("density per decade")
    logarithmic(axes, x=is_log)
