"""Which kinds of panel suit a result, and which of them are drawn unasked."""

from collections.abc import Callable
from typing import NamedTuple

from thetahat.families.traits import Response
from thetahat.report.plots import (
    clusters,
    components,
    conditional,
    effects,
    labels,
    marginal,
    paper,
    parameters,
    peaks,
    regression,
    responses,
    smooths,
    vectors,
)
from thetahat.report.plots.view import View

Panel = Callable[..., None]  # takes the canvas, the view, and then its own options


class _Kind(NamedTuple):
    panel: Panel
    suits: bool
    is_usual: bool = True


def kinds_of(view: View) -> tuple[dict[str, Panel], list[str]]:
    """Return the panels that suit the view by their kind, and the usual kinds among them."""
    kinds = {"prior": _Kind(parameters.prior, view.is_posterior)}
    if view.family.levels is not None:
        kinds |= _of_bound_labels(view)
    elif view.problem.spec.has_several_responses:
        kinds |= _of_several_responses(view)
    elif view.problem.spec.selection.threshold is not None:
        kinds |= _of_peaks(view)
    elif view.problem.spec.has_clusters:
        kinds |= _of_clusters(view)
    else:
        kinds |= _of_numbers(view) if view.family.response == Response.NUMBER else _of_vectors(view)
    if view.family.components is not None and view.family.response == Response.NUMBER and len(view.results) == 1:
        kinds = _with_components(view, kinds)
    kinds["smooths"] = _Kind(smooths.smooths, smooths.has_smooths(view))
    kinds["effects"] = _Kind(effects.effects, view.problem.spec.has_grouped_terms and len(view.results) == 1)
    suitable = {name: kind.panel for name, kind in kinds.items() if kind.suits}
    usual = [name for name in suitable if kinds[name].is_usual]
    return suitable, usual or list(suitable)[:1]


def _with_components(view: View, kinds: dict[str, _Kind]) -> dict[str, _Kind]:
    """Return a mixture's panels. Those that show its components come first, in the place of the whole's."""
    if components.has_curves(view):
        return (
            {"components": _Kind(components.curves, True)} | kinds | {"curve": kinds["curve"]._replace(is_usual=False)}
        )
    own = _Kind(components.density, view.family.tails is not None or not view.is_censored)
    return {"components": own} | kinds | {"density": kinds["density"]._replace(is_usual=False)}


def _of_several_responses(view: View) -> dict[str, _Kind]:
    is_fit, has_curve = not view.is_posterior, bool(regression.covariates_of(view))
    return {
        "curve": _Kind(responses.curves, has_curve),
        "residuals": _Kind(responses.residuals, is_fit, not has_curve),
        "ellipses": _Kind(responses.ellipses, is_fit and len(view.problem.sample.labels) > 1),
        "qq": _Kind(responses.distances, is_fit),
    }


def _of_peaks(view: View) -> dict[str, _Kind]:
    spec, is_fit, has_one_tail = view.problem.spec, not view.is_posterior, peaks.has_one_tail(view)
    levels = peaks.return_levels_at if view.conditions else peaks.return_levels
    return {
        "return_levels": _Kind(levels, is_fit and (has_one_tail or bool(view.conditions))),
        "qq": _Kind(peaks.qq if has_one_tail else peaks.residuals, is_fit),
        "threshold": _Kind(peaks.threshold, is_fit and has_one_tail),
        "profile": _Kind(parameters.profile, is_fit and spec.cov != "robust" and spec.prior is None, False),
    }


def _of_clusters(view: View) -> dict[str, _Kind]:
    width = len(view.problem.sample.labels)
    return {
        "ellipses": _Kind(clusters.ellipses, width > 1),
        "density": _Kind(clusters.margins, True, width <= 2),
        "qq": _Kind(clusters.rarities, True),
    }


def _of_vectors(view: View) -> dict[str, _Kind]:
    family, is_fit = view.family, not view.is_posterior
    is_elliptical = is_fit and family.is_elliptical
    return {
        "ellipses": _Kind(vectors.ellipses, is_elliptical and len(view.problem.sample.labels) > 1),
        "qq": _Kind(vectors.distances, is_elliptical),
        "density": _Kind(vectors.margins, is_fit and family.on_simplex),
        "shares": _Kind(vectors.shares, is_fit and family.response == Response.LABELS),
    }


def _of_bound_labels(view: View) -> dict[str, _Kind]:
    spec, is_fit, varies = view.problem.spec, not view.is_posterior, view.is_conditional
    has_covariates = bool(labels.covariate_names(view))
    has_residuals = is_fit and varies and bool(view.family.cuts)  # which give the labels an order
    return {
        "curve": _Kind(labels.curve, has_covariates),
        "calibration": _Kind(labels.calibration, varies, is_fit),
        "shares": _Kind(labels.shares, not varies),
        "residuals": _Kind(regression.residuals, has_residuals, False),
        "qq": _Kind(marginal.qq, has_residuals, False),
        "profile": _Kind(parameters.profile, is_fit and spec.cov != "robust" and spec.prior is None, False),
    }


def _of_numbers(view: View) -> dict[str, _Kind]:
    family, spec, is_fit = view.family, view.problem.spec, not view.is_posterior
    has_tails = family.tails is not None
    is_alone = len(view.results) == 1
    varies = view.is_conditional
    has_one_curve = has_tails and not varies
    has_levels = is_fit and has_one_curve and not view.discrete and not family.support.circular
    is_positive = has_levels and bool(view.model(view.result).cdf(0) == 0)
    is_likelihood = is_fit and spec.cov != "robust" and spec.prior is None
    has_profile = is_likelihood and view.problem.model.size > 0 and view.problem.model.is_smooth
    has_density = not view.is_censored and (is_fit or not varies)
    kinds = {
        "curve": _Kind(regression.curve, has_tails and bool(regression.covariates_of(view))),
        "residuals": _Kind(regression.residuals, is_fit and has_tails and varies),
        "density": _Kind(marginal.density, has_density, not varies or (view.discrete and not family.is_binary)),
        "cdf": _Kind(marginal.cdf, has_one_curve, view.is_censored or (view.discrete and is_alone)),
        "tail": _Kind(marginal.tail, has_one_curve, not is_alone),
        "qq": _Kind(marginal.qq, is_fit and has_tails, varies or (is_alone and not view.discrete)),
        "return_levels": _Kind(marginal.return_levels, has_levels, is_alone and family.for_extremes),
        paper.KIND: _Kind(paper.weibull, is_positive, is_alone and family.for_lifetimes and view.is_censored),
        "profile": _Kind(parameters.profile, has_profile, False),
    }
    if not varies:
        return kinds
    at_conditions = _at_conditions(view)
    others = {name: kind for name, kind in kinds.items() if name not in at_conditions}
    return {"curve": kinds["curve"]} | at_conditions | others


def _at_conditions(view: View) -> dict[str, _Kind]:
    """Return a regression's panels at the conditions that were asked for, or at those of its few stress levels."""
    family, can_move = view.family, conditional.can_move(view)
    has_lives = not view.is_posterior and not view.discrete and family.support.low == 0 and family.support.atom != 0
    has_paper = has_lives and family.tails is not None and (can_move or bool(conditional.strata(view)))
    is_paper_usual = has_paper and family.for_lifetimes and (view.is_censored or can_move)
    has_levels = can_move and family.for_extremes
    has_prediction = bool(view.conditions) and family.tails is not None
    return {
        paper.KIND: _Kind(paper.weibull, has_paper, is_paper_usual),
        "return_levels": _Kind(conditional.at_each(marginal.return_levels), can_move, has_levels),
        "cdf": _Kind(conditional.at_each(marginal.cdf), can_move, False),
        "tail": _Kind(conditional.at_each(marginal.tail), can_move, False),
        "prediction": _Kind(conditional.prediction, has_prediction, not (is_paper_usual or has_levels)),
    }
