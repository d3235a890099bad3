"""From a call's arguments to a `Specification`, with checks that they have a meaning together. None is ever ignored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, cast

import numpy as np

from thetahat.data.selection import WEIGHTINGS, Selection
from thetahat.errors import DataError, unknown
from thetahat.families import catalog
from thetahat.families.domains import REAL_LINE
from thetahat.families.family import Family
from thetahat.families.labelled import labels_of
from thetahat.families.traits import Response
from thetahat.models import penalties
from thetahat.models.formulas import predictors, random_terms, syntax
from thetahat.models.formulas.expression import name_of
from thetahat.models.links import LINKS
from thetahat.models.mixture_options import check_shares, for_each_component
from thetahat.models.specification import Specification, has_order

if TYPE_CHECKING:
    from thetahat.families.domains import Domain
    from thetahat.models.specification import Given, Prior, Texts
    from thetahat.typing import Numbers, Seed

MISSING = ("error", "drop", "use")
COVARIANCES = ("model", "robust")


def specify(
    family: Family | str,
    selection: Selection,
    formula: Texts | None = None,
    link: Texts | None = None,
    fixed: Given | None = None,
    start: Given | None = None,
    debias: bool = False,
    cov: str | None = "model",
    seed: Seed = None,
    prior: Prior | None = None,
    structure: str | None = None,
) -> Specification:
    """Return the specification that these arguments of `fit` make, or raise a DataError that says what is wrong.

    If `cov` is None, the model chooses.
    """
    family = resolve(family)
    if selection.threshold is not None:
        family = _above_threshold(family, selection)
    if family.support.whole and isinstance(selection.resolution, Real) and selection.resolution == 1:
        selection = replace(selection, resolution=None)  # which counts have of themselves
    _check_selection(family, selection)
    for name, argument in (("fixed", fixed), ("start", start)):
        if not (argument is None or isinstance(argument, Mapping)):
            raise DataError(f"{name} must be a dict from parameter to value.")
    if family.components is not None:
        fixed, start = for_each_component(family, fixed or {}), for_each_component(family, start or {})
        prior = for_each_component(family, prior) if isinstance(prior, Mapping) else prior
        formula = for_each_component(family, formula, True) if isinstance(formula, Mapping) else formula
        link = for_each_component(family, link, True) if isinstance(link, Mapping) else link
    spec = Specification(family, selection, debias, "model" if cov is None else cov, seed, prior)
    texts = formula.values() if isinstance(formula, Mapping) else [formula]
    _check_options(spec, any(isinstance(text, str) and random_terms.has_random_terms(text) for text in texts))
    if selection.weighting == "sampling" or selection.cluster is not None:
        spec.cov = "robust"
    if family.bind is not None and (formula is not None or not family.is_saturated):
        _keep_for_binding(spec, formula, link, fixed, start)
    else:
        add_model(spec, formula, link, fixed, start)
    if selection.threshold is not None and spec.has_grouped_terms:
        raise DataError("threshold is not available with random effects. Fit each group with by, or use C(group).")
    if cov is None and spec.is_median_regression:
        _make_robust(spec)
    if structure is not None:
        _add_structure(spec, structure)
    if spec.has_several_responses:
        from thetahat.models import several_responses

        several_responses.check(spec)
    return spec


def _make_robust(spec: Specification) -> None:
    """A median's error depends on how densely the noise lies about it, which the Laplace's scale does not tell."""
    spec.cov = "robust"
    if spec.selection.weights is not None and spec.selection.weighting is None:
        spec.selection = replace(spec.selection, weighting="frequency")


def _above_threshold(family: Family, selection: Selection) -> Family:
    from thetahat.families.peaks import family_of_excesses

    of_excesses = family_of_excesses(family)
    if selection.resolution is not None:
        raise DataError("resolution is not available with threshold, which finds the step of rounded values itself.")
    for name in ("upper", "truncate"):
        if getattr(selection, name) is not None:
            raise DataError(f"{name} is not available with threshold. For values that were cut off above, use event.")
    return of_excesses


def _keep_for_binding(
    spec: Specification, formula: Texts | None, link: Texts | None, fixed: Given | None, start: Given | None
) -> None:
    """Fill in these arguments as they are. They are checked once the labels, and so the parameters, are known."""
    if formula is not None and not formula:
        raise DataError("formula is empty.")
    for given, by_parameter in ((formula, spec.formulas), (link, spec.links)):
        if given is not None:
            by_parameter.update(given if isinstance(given, Mapping) else {spec.family.main: given})
    spec.fixed, spec.start = cast("tuple[dict[str, Numbers], ...]", (dict(fixed or {}), dict(start or {})))


def add_model(
    spec: Specification, formula: Texts | None, link: Texts | None, fixed: Given | None, start: Given | None
) -> None:
    """Check the arguments that name the family's parameters, and fill them in."""
    family = spec.family
    if family.response is not Response.NUMBER:
        if formula is not None and family.gaussian is None:
            raise DataError(f"formula is for families of one number and multivariate_normal, not for {family.name}.")
        for name, given in (("start", start), (_robust_argument(spec), spec.cov == "robust" and formula is None)):
            if given:
                raise DataError(f"{name} is for families of one number, not for {family.name}.")

    if formula is not None:
        _add_formulas(spec, formula, start or {})
        if link is not None:
            _choose_links(spec, link)
    elif link is not None:
        raise DataError("link has no meaning without a formula.")
    elif start:
        spec.start = _checked_values(family, family.params, start, "start")
    if fixed:
        _add_fixed(spec, fixed)
    if family.shares:
        check_shares(family, spec.fixed, spec.formulas, spec.links)
    if spec.has_penalties or spec.has_lasso:
        penalties.check(spec)
    if spec.formulas or spec.cov == "robust":
        _require_regular(spec)


def resolve(family: Family | str) -> Family:
    """Return the family that is given, or the built-in one that is named."""
    if isinstance(family, str):
        return catalog.named(family)
    if not isinstance(family, Family):
        raise DataError(f"family is {family!r}; it must be a name such as 'gamma', or a family such as th.gamma.")
    return family


def _robust_argument(spec: Specification) -> str:
    """Return the argument that asked for sandwich errors, as a message names it."""
    if spec.selection.cluster is not None:
        return "cluster"
    return 'weighting="sampling"' if spec.selection.weighting == "sampling" else 'cov="robust"'


def _check_selection(family: Family, selection: Selection) -> None:
    """Refuse columns that have no meaning for the family."""
    if selection.missing not in MISSING:
        raise unknown("value of missing", selection.missing, MISSING)
    if selection.missing == "use" and not family.allows_gaps:
        raise DataError(f'missing="use" is for multivariate_normal. For {family.name}, pass missing="drop".')
    if selection.trials is None and family.known:
        raise DataError(f"{family.name} needs trials: a number or a column.")
    if selection.trials is not None and not family.known:
        raise DataError(f"trials has no meaning for {family.name}; it is for binomial and beta_binomial.")
    if selection.exposure is not None and not family.takes_exposure:
        raise DataError(f"exposure has no meaning for {family.name}; it multiplies the mean of a count or a tweedie.")
    if selection.resolution is not None and family.support.whole:
        raise DataError(f"resolution is for measurements that were rounded, and has no meaning for {family.name}.")
    if selection.is_incomplete:
        if not has_order(family):
            what = "event, upper and truncate have" if selection.resolution is None else "resolution has"
            why = "its values are labels" if family.bind and not family.is_saturated else "its values have no order"
            raise DataError(f"{what} no meaning for {family.name}: {why}.")
        if selection.event is not None and selection.upper is not None:
            raise DataError("Give event or upper, not both. In upper, infinity marks a value that is above y.")


def _check_options(spec: Specification, has_random_terms: bool) -> None:
    """Refuse values of debias, cov and weighting that are unknown, or that contradict another argument."""
    if spec.debias not in (False, True):
        raise DataError(f"debias is {spec.debias!r}; it must be True or False.")
    if spec.cov not in COVARIANCES:
        raise unknown("value of cov", spec.cov, COVARIANCES)
    if spec.has_clusters and (spec.debias or spec.prior is not None):
        raise DataError(f"{'debias' if spec.debias else 'A prior'} is not available for a mixture of rows.")
    if spec.debias and spec.selection.resolution is not None:
        raise DataError("debias is not available with resolution. Leave one of them out.")
    if spec.selection.weighting is not None:
        _check_weighting(spec)
    if spec.prior is not None and spec.selection.cluster is not None:
        raise DataError("cluster is for maximum likelihood, and has no meaning with a prior. Try a random effect.")
    refuses_debias = spec.debias and not (penalties.learnt_kinds(spec.prior) or has_random_terms)  # then it is REML
    if spec.prior is not None and (refuses_debias or spec.cov == "robust"):
        raise DataError('debias and cov="robust" are for maximum likelihood, and have no meaning with a prior.')


def _check_weighting(spec: Specification) -> None:
    family, weighting = spec.family, spec.selection.weighting
    if not isinstance(weighting, str) or weighting not in WEIGHTINGS:
        raise unknown("value of weighting", weighting, WEIGHTINGS)
    if spec.selection.weights is None:
        raise DataError("weighting says what the weights mean, and has no meaning without weights.")
    if weighting == "sampling" and (spec.prior is not None or spec.debias):
        what = "debias" if spec.debias else "A prior"
        raise DataError(f'{what} has no meaning with weighting="sampling": such weights do not give a likelihood.')
    if weighting == "precision" and not family.mean_of:
        raise DataError(
            f'weighting="precision" has no meaning for {family.name}: it has no dispersion that a weight could divide. '
            "It is for normal, gamma and inverse_gaussian. For a rate or a share, fit counts with exposure or trials."
        )
    if weighting == "precision" and isinstance(spec.prior, str) and spec.prior == "pooled":
        raise DataError('prior="pooled" is not available with weighting="precision".')


def _require_regular(spec: Specification) -> None:
    """Regressions and sandwich errors need a likelihood that is smooth in every free parameter."""
    what = "A formula" if spec.formulas else _robust_argument(spec)
    if spec.has_grouped_terms:
        what = "A formula with random effects"
    elif spec.has_absolute_errors:  # which has an estimator of its own, for complete rows
        if spec.debias and "scale" in spec.formulas:
            raise DataError(f"debias is not available for a formula of the scale of {spec.family.name}.")
        if not spec.selection.is_incomplete:
            return
        what = "A formula for censored, truncated or rounded rows"
    for name in spec.family.irregular:
        if name not in spec.fixed:
            raise DataError(
                f"{what} needs a regular likelihood, and that of {spec.family.name} is not regular in {name}. "
                f"Fix {name}, or choose another family."
            )


def _add_structure(spec: Specification, text: str) -> None:
    from thetahat.families.structures.parsing import structure_for

    spec.structure = structure_for(spec.family, text, spec.fixed, spec.prior is not None)


def _add_fixed(spec: Specification, fixed: Given) -> None:
    family = spec.family
    spec.fixed = _checked_values(family, family.working if spec.formulas else family.params, fixed, "fixed")
    spec.labels = {name: labels_of(value) for name, value in fixed.items() if hasattr(value, "keys")}
    for name in spec.fixed:
        if name in spec.formulas:
            raise DataError(f"{name} cannot both be fixed and have a formula.")


def _add_formulas(spec: Specification, formula: Texts, start: Given) -> None:
    """Fill in the formulas, their default links and the starting values.

    A formula is a curve if it uses a name that has a value in `start`. Such names are its coefficients.
    """
    family = spec.family
    given = formula if isinstance(formula, Mapping) else dict.fromkeys(family.mains, formula)
    if not given:
        raise DataError("formula is empty.")
    for name in given:
        if name not in family.working:
            raise unknown(f"parameter of {family.name} regression", name, family.working)
    spec.formulas = {name: given[name] for name in family.working if name in given}
    _refuse_limits_on_transformed_response(spec)

    right_sides = {name: syntax.sides(text)[1] for name, text in spec.formulas.items()}
    curves = [syntax.nonlinear(right) for right in right_sides.values() if syntax.is_nonlinear(right, start)]
    coefficients = {name: value for name, value in start.items() if any(name in curve.names for curve in curves)}
    for name, right in right_sides.items():
        if not syntax.is_nonlinear(right, coefficients):
            spec.links[name] = family.working[name].link

    for name, value in coefficients.items():
        if name in family.working and (name in spec.links or name not in spec.formulas):
            raise DataError(f"{name} is a parameter of {family.name}. Give the formula's coefficient another name.")
        if not (isinstance(value, int | float | np.number) and REAL_LINE.contains(float(value))):
            raise DataError(f"{name} in start is {value!r}; it must be a finite number.")
        spec.start[name] = float(value)
    parameters = {name: value for name, value in start.items() if name not in coefficients}
    for name in parameters:
        if name not in family.working and name not in family.aliases:
            raise DataError(f"{name!r} in start is neither in the formula nor a parameter of {family.name}.")
    spec.start |= _checked_values(family, family.working, parameters, "start")


def _refuse_limits_on_transformed_response(spec: Specification) -> None:
    selection, response = spec.selection, predictors.response_of(spec.formulas)
    has_limits = any(given is not None for given in (selection.upper, selection.truncate, selection.resolution))
    if response and name_of(response.tree) is None and (has_limits or selection.threshold is not None):
        what = "upper and truncate" if selection.resolution is None else "resolution"
        what = what if has_limits else "threshold"
        raise DataError(
            f"{what} could be on the scale of {response.text} or of its column. Make columns of the "
            "transformed response and limits, or keep them as they are and choose a family such as lognormal."
        )


def _choose_links(spec: Specification, link: Texts) -> None:
    """Replace default links by the user's. A bare one is for the only formula, or else for the main parameter."""
    family = spec.family
    targets = list(spec.formulas) if len(spec.formulas) == 1 else family.mains
    links = link if isinstance(link, Mapping) else dict.fromkeys(targets, link)
    for name, chosen in links.items():
        if name not in spec.links:
            raise DataError(f"A link on {name!r} has no meaning: it has no linear formula.")
        if not isinstance(chosen, str) or chosen not in LINKS:
            raise unknown("link", chosen, LINKS)
        if chosen not in ("identity", "log") and family.working[name].link != "logit":
            raise DataError(f"The {chosen} link is for probabilities, and {name} of {family.name} is not one.")
        spec.links[name] = chosen


def _checked_values(family: Family, params: Mapping[str, Domain], given: Given, argument: str) -> dict[str, Numbers]:
    """Return the values of `fixed` or `start`, under the names in `params`. An alias such as var becomes sd."""
    values: dict[str, Numbers] = {}
    for spelt, value in given.items():
        if spelt not in params and spelt not in family.aliases:
            raise _not_a_parameter(family, params, spelt, argument)
        name, power = family.aliases.get(spelt, (spelt, 1))
        if name in values:
            raise DataError(f"{argument} gives {name} twice.")
        values[name] = family.checked(name, value) ** (1 / power)
        shape = np.shape(values[name])
        if family.response is Response.NUMBER:
            if shape:
                raise DataError(f"{name} in {argument} must be one number.")
        elif len(shape) > params[name].ndim:
            kind = ("number", "vector", "matrix")[params[name].ndim]
            raise DataError(f"{name} in {argument} has the shape {shape}; it must be one {kind}.")
    return values


def _not_a_parameter(family: Family, params: Mapping[str, Domain], name: str, argument: str) -> DataError:
    if str(name).partition(":")[0] in params:
        return DataError(f"{argument} takes parameters, not the coefficients of a linear formula such as {name!r}.")
    if name in family.params:
        return DataError(f"With a formula {family.name} has the parameters {', '.join(params)}, and no {name}.")
    return unknown(f"parameter of {family.name}", name, [*params, *family.aliases])
