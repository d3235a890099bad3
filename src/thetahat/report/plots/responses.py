"""A regression with several responses: each response by itself, and their residuals together."""

from functools import cached_property

import numpy as np

from thetahat.data.rows import Rows
from thetahat.estimators import predictions
from thetahat.families.distribution import Distribution
from thetahat.families.elliptical import Elliptical
from thetahat.families.multivariate import AnyDistribution, Multivariate
from thetahat.report.plots import regression, vectors
from thetahat.report.plots.canvas import Canvas, plain
from thetahat.report.plots.parameters import chosen
from thetahat.report.plots.view import View
from thetahat.report.protocols import Result

MOST_RESPONSES = 3  # that get a panel each, unless `columns` names them


def _fitted_at(view: View, rows: Rows) -> Elliptical:
    """Return the fitted distribution of each of these rows."""
    at = predictions.Conditions(view.index, {}, view.problem.covariates, rows["row"].astype(np.intp))
    fitted = predictions.distribution(view.problem, view.fit.estimates, at)
    assert isinstance(fitted, Elliptical)
    return fitted


class _OneResponse(View):
    """The rows that have the response at `place`, with its marginal distributions."""

    def __init__(self, whole: View, place: int) -> None:
        super().__init__(whole.result)
        self._whole, self._place = whole, place
        self.name = str(self.problem.sample.labels[place])

    @cached_property
    def rows(self) -> Rows:
        rows = self._whole.rows
        column = rows[rows.response_names[self._place]]
        return rows.replacing(**dict.fromkeys(rows.response_names), x=column).where(~np.isnan(column))

    def of_response(self, distribution: AnyDistribution) -> Distribution:
        assert isinstance(distribution, Multivariate)
        return distribution.conditional(np.full(distribution.width, np.nan), np.array([self._place])).univariate()

    def of_rows(self, result: Result, rng: np.random.Generator | None = None) -> Distribution:
        return self.of_response(_fitted_at(self, self.few))


class _Residuals(View):
    """The residuals, as a sample from the noise."""

    @cached_property
    def few(self) -> Rows:
        rows = View(self.result).few
        means = _fitted_at(self, rows).loc.T
        return rows.replacing(
            **{name: rows[name] - mean for name, mean in zip(rows.response_names, means, strict=True)}
        )

    def joint_model(self, result: Result) -> AnyDistribution:
        cov = self.fit.estimates.params["cov"][self.index]
        return self.family.make({"mean": np.zeros(len(cov)), "cov": cov})


def _each(view: View, columns: object) -> list[_OneResponse]:
    labels = view.problem.sample.labels
    return [_OneResponse(view, labels.index(name)) for name in chosen("column", columns, labels, MOST_RESPONSES)]


def curves(canvas: Canvas, view: View, level: float = 0.95, columns: object = None) -> None:
    """Draw each response and its fitted curve against the covariate."""
    for response in _each(view, columns):
        regression.curve(canvas, response, level)


def residuals(canvas: Canvas, view: View, level: float = 0.95, x: str | None = None, columns: object = None) -> None:
    """Draw each response's residuals against its fitted values, or against the column `x`."""
    for response in _each(view, columns):
        regression.residuals(canvas, response, level, x)
        canvas.axes[-1].set_ylabel(f"quantile residual of {plain(response.name, 24)}")


def ellipses(canvas: Canvas, view: View, level: float = 0.95, columns: object = None) -> None:
    """Draw the residuals of each pair of responses, with the regions that should hold half and `level` of them."""
    first = len(canvas.axes)
    labels = view.problem.sample.labels
    vectors.ellipses(canvas, _Residuals(view.result), level, chosen("column", columns, labels, MOST_RESPONSES))
    for axes in canvas.axes[first:]:
        axes.set(xlabel=f"residual of {axes.get_xlabel()}", ylabel=f"residual of {axes.get_ylabel()}")


def distances(canvas: Canvas, view: View, level: float = 0.95) -> None:
    """Draw a Q-Q plot of the residuals' Mahalanobis distances."""
    vectors.distances(canvas, _Residuals(view.result), level)
