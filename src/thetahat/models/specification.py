"""Checks that a call's arguments have a meaning together. None is ever ignored."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from thetahat.data.selection import WEIGHTINGS, Selection
from thetahat.errors import CensoredCell, DataError, unknown
from thetahat.families import catalog
from thetahat.families.distribution import Distribution
from thetahat.families.domains import REAL_LINE
from thetahat.families.family import Family
from thetahat.families.joint import NormalInverseGamma, NormalInverseWishart
from thetahat.families.labelled import arranged, entries_of, labels_of
from thetahat.families.vector import Elliptical, Multivariate, VectorFamily
from thetahat.models.formulas import predictors, syntax
from thetahat.models.formulas.expression import name_of
from thetahat.models.links import LINKS
from thetahat.typing import Label, Numbers, Seed

MISSING, COVARIANCES = ("error", "drop", "use"), ("model", "robust")


OnePrior: TypeAlias = str | Distribution | Multivariate | NormalInverseGamma | NormalInverseWishart
Prior: TypeAlias = OnePrior | Mapping[str, OnePrior]  # for all the parameters, or by parameter or coefficient


@dataclass(slots=True)
class Specification:
    """The model that a call asks for, checked but without its data. `specify` makes one."""

    family: Family
    selection: Selection
    debias: bool = False
    cov: str = "model"  # one of COVARIANCES
    seed: Seed = None
    prior: Prior | None = None
    formulas: dict[str, str] = field(default_factory=dict)  # by parameter
    links: dict[str, str] = field(default_factory=dict)  # of the parameters with linear formulas
    fixed: dict[str, Numbers] = field(default_factory=dict)
    start: dict[str, Numbers] = field(default_factory=dict)
    labels: dict[str, list[Label] | None] = field(default_factory=dict)  # of fixed vectors, until in the data's order

    @property
    def is_normal(self) -> bool:
        """Whether complete rows are fitted by a Gaussian, in any dimension."""
        return self.family.name in ("normal", "multivariate_normal") and not self.selection.is_incomplete

    @property
    def is_linear(self) -> bool:
        """Whether there is no formula but a linear one for the first parameter, without a link."""
        centre = next(iter(self.family.params))
        return not self.formulas or ([*self.formulas] == [centre] and self.links == {centre: "identity"})


def specify(
    family: Family | str,
    selection: Selection,
    formula: str | Mapping[str, str] | None = None,
    link: str | Mapping[str, str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    start: Mapping[str, Any] | None = None,
    debias: bool = False,
    cov: str = "model",
    seed: Seed = None,
    prior: Prior | None = None,
) -> Specification:
    spec = Specification(resolve(family), selection, debias, cov, seed, prior)
    family = spec.family
    if family.support.whole and isinstance(selection.resolution, Real) and selection.resolution == 1:
        spec.selection = selection = replace(selection, resolution=None)  # which counts have of themselves
    _check_selection(family, selection)
    for name, argument in (("fixed", fixed), ("start", start)):
        if not (argument is None or isinstance(argument, Mapping)):
            raise DataError(f"{name} must be a dict from parameter to value.")
    if debias not in (False, True):
        raise DataError(f"debias is {debias!r}; it must be True or False.")
    if cov not in COVARIANCES:
        raise unknown("value of cov", cov, COVARIANCES)
    if debias and selection.resolution is not None:
        raise DataError("debias is not available with resolution. Leave one of them out.")
    robust = 'cov="robust"'
    if selection.weighting is not None:
        _check_weighting(spec)
        if selection.weighting == "sampling":
            spec.cov, robust = "robust", 'weighting="sampling"'
    if prior is not None and (debias or cov == "robust"):
        raise DataError('debias and cov="robust" are for maximum likelihood, and have no meaning with a prior.')
    if isinstance(family, VectorFamily):
        for name, given in (("formula", formula), ("start", start), (robust, spec.cov == "robust")):
            if given:
                raise DataError(f"{name} is for families of one number, not for {family.name}.")
    if formula is not None:
        _add_formulas(spec, formula, link, dict(start or {}))
    elif link is not None:
        raise DataError("link has no meaning without a formula.")
    elif start:
        spec.start = _values(family, family.params, start, "start")
    if fixed:
        spec.fixed = _values(family, family.working if spec.formulas else family.params, fixed, "fixed")
        spec.labels = {name: labels_of(fixed[name]) for name in fixed if hasattr(fixed[name], "keys")}
    for name in spec.fixed.keys() & spec.formulas.keys():
        raise DataError(f"{name} cannot both be fixed and have a formula.")
    if spec.formulas or spec.cov == "robust":
        for name in (name for name in family.irregular if name not in spec.fixed):
            what = "A formula" if spec.formulas else robust
            raise DataError(
                f"{what} needs a regular likelihood, and that of {family.name} is not regular in {name}. "
                f"Fix {name}, or choose another family."
            )
    return spec


request = specify  # OLD


def with_limits(spec: Specification, found: CensoredCell) -> Specification:
    """Return the request that reads a response with cells such as "<0.5": the one column gives both ends of each row.

    Raises the error that was `found` if the request has no plain response that could be censored.
    """
    selection, family, response = spec.selection, spec.family, predictors.response_of(spec.formulas)
    is_ordered = family.response == "number" and not family.support.circular
    if not is_ordered or selection.event is not None or selection.upper is not None:
        raise found
    if response is not None:
        if name_of(response.tree) is None:
            raise found
        return replace(spec, selection=replace(selection, upper=name_of(response.tree)))
    y = found.column if selection.y is None else selection.y
    y = y[0] if isinstance(y, list | tuple) and len(y) == 1 else y
    return replace(spec, selection=replace(selection, y=y, upper=y))


def by_label(spec: Specification, labels: list[Any]) -> Specification:
    """With the entries of fixed vectors and of priors in the order of the data's labels."""
    family = spec.family
    fixed = {name: family.arranged(name, value, spec.labels.get(name), labels) for name, value in spec.fixed.items()}
    return replace(spec, fixed=fixed, labels={}, prior=_prior_by_label(spec.prior, labels))


def _prior_by_label(prior: Any, labels: list[Any]) -> Any:
    if isinstance(prior, Mapping):
        return {name: _prior_by_label(each, labels) for name, each in prior.items()}
    if isinstance(prior, NormalInverseWishart):
        mean = arranged(entries_of(prior.mean), labels_of(prior.mean), labels, "The prior's mean")
        scale = arranged(
            entries_of(prior.scale), labels_of(prior.scale) or labels_of(prior.mean), labels, "The prior's scale", 2
        )
        return replace(prior, mean=mean, scale=scale)
    if isinstance(prior, Elliptical) and prior.columns is not None:
        params = {name: prior.family.arranged(name, each, prior.columns, labels) for name, each in prior.params.items()}
        return prior.family.make(params, None)
    return prior


def resolve(family: Any) -> Any:
    if isinstance(family, Family | VectorFamily):
        return family
    if not isinstance(family, str):
        raise DataError(f"family is {family!r}; it must be a name such as 'gamma', or a family such as th.gamma.")
    return catalog.named(family)


def _check_selection(family: Any, selection: Selection) -> None:
    if selection.missing not in MISSING:
        raise unknown("value of missing", selection.missing, MISSING)
    if selection.missing == "use" and family.name != "multivariate_normal":
        raise DataError(f'missing="use" is for multivariate_normal. For {family.name}, pass missing="drop".')
    if selection.trials is None and family.known:
        raise DataError(f"{family.name} needs trials: a number or a column.")
    if selection.trials is not None and not family.known:
        raise DataError(f"trials has no meaning for {family.name}; it is for binomial and beta_binomial.")
    if selection.exposure is not None and not (family.support.whole and "mean" in family.params):
        raise DataError(f"exposure has no meaning for {family.name}; it multiplies the mean of a count.")
    if selection.resolution is not None and family.support.whole:
        raise DataError(f"resolution is for measurements that were rounded, and has no meaning for {family.name}.")
    if selection.is_incomplete:
        if family.response != "number" or family.support.circular:
            what = "event, upper and truncate have" if selection.resolution is None else "resolution has"
            raise DataError(f"{what} no meaning for {family.name}: its values have no order.")
        if selection.event is not None and selection.upper is not None:
            raise DataError("Give event or upper, not both. In upper, infinity marks a value that is above y.")


def _check_weighting(spec: Specification) -> None:
    family, weighting = spec.family, spec.selection.weighting
    if not isinstance(weighting, str) or weighting not in WEIGHTINGS:
        raise unknown("value of weighting", weighting, WEIGHTINGS)
    if spec.selection.weights is None:
        raise DataError("weighting says what the weights mean, and has no meaning without weights.")
    if weighting == "sampling" and (spec.prior is not None or spec.debias):
        what = "debias" if spec.debias else "A prior"
        raise DataError(f'{what} has no meaning with weighting="sampling": such weights do not give a likelihood.')
    if weighting == "precision" and not (isinstance(family, Family) and family.mean_of):
        raise DataError(
            f'weighting="precision" has no meaning for {family.name}: it has no dispersion that a weight could divide. '
            "It is for normal, gamma and inverse_gaussian. For a rate or a share, fit counts with exposure or trials."
        )
    if weighting == "precision" and isinstance(spec.prior, str) and spec.prior == "pooled":
        raise DataError('prior="pooled" is not available with weighting="precision".')


def _add_formulas(spec: Specification, formula: Any, link: Any, start: dict[str, Any]) -> None:
    family = spec.family
    spec.formulas = dict(formula) if isinstance(formula, Mapping) else {family.main: formula}
    if not spec.formulas:
        raise DataError("formula is empty.")
    for name in spec.formulas.keys() - family.working.keys():
        raise unknown(f"parameter of {family.name} regression", name, family.working)
    spec.formulas = {name: spec.formulas[name] for name in family.working if name in spec.formulas}
    response = predictors.response_of(spec.formulas)
    has_limits = not (spec.selection.upper is spec.selection.truncate is spec.selection.resolution is None)
    if response and name_of(response.tree) is None and has_limits:
        what = "upper and truncate" if spec.selection.resolution is None else "resolution"
        raise DataError(
            f"{what} could be on the scale of {response.text} or of its column. Make columns of the "
            "transformed response and limits, or keep them as they are and choose a family such as lognormal."
        )
    rights = {name: syntax.sides(text)[1] for name, text in spec.formulas.items()}
    curves = [syntax.nonlinear(right) for right in rights.values() if syntax.is_nonlinear(right, start)]
    coefficients = {name: start.pop(name) for name in list(start) if any(name in curve.names for curve in curves)}
    spec.links = {
        name: family.working[name].link
        for name, right in rights.items()
        if not syntax.is_nonlinear(right, coefficients)
    }
    for name, value in coefficients.items():
        if name in family.working and (name in spec.links or name not in rights):
            raise DataError(f"{name} is a parameter of {family.name}. Give the formula's coefficient another name.")
        if not (isinstance(value, int | float | np.number) and REAL_LINE.contains(value)):
            raise DataError(f"{name} in start is {value!r}; it must be a finite number.")
    for name in start.keys() - family.working.keys() - family.aliases.keys():
        raise DataError(f"{name!r} in start is neither in the formula nor a parameter of {family.name}.")
    spec.start = {name: float(value) for name, value in coefficients.items()} | _values(
        family, family.working, start, "start"
    )

    target = next(iter(rights)) if len(rights) == 1 else family.main
    for name, chosen in ({} if link is None else link if isinstance(link, Mapping) else {target: link}).items():
        if name not in spec.links:
            raise DataError(f"A link on {name!r} has no meaning: it has no linear formula.")
        if not isinstance(chosen, str) or chosen not in LINKS:
            raise unknown("link", chosen, LINKS)
        if chosen not in ("identity", "log") and family.working[name].link != "logit":
            raise DataError(f"The {chosen} link is for probabilities, and {name} of {family.name} is not one.")
        spec.links[name] = chosen


def _values(family: Any, params: Mapping[str, Any], given: Mapping[str, Any], argument: str) -> dict[str, Any]:
    aliases, values = getattr(family, "aliases", {}), {}
    for name, value in given.items():
        if name not in params and name not in aliases:
            if str(name).partition(":")[0] in params:
                raise DataError(
                    f"{argument} takes parameters, not the coefficients of a linear formula such as {name!r}."
                )
            if name in family.params:
                raise DataError(f"With a formula {family.name} has the parameters {', '.join(params)}, and no {name}.")
            raise unknown(f"parameter of {family.name}", name, [*params, *aliases])
        name, power = aliases.get(name, (name, 1))
        if name in values:
            raise DataError(f"{argument} gives {name} twice.")
        values[name] = family.checked(name, value) ** (1 / power)
        if isinstance(family, Family) and np.ndim(values[name]):
            raise DataError(f"{name} in {argument} must be one number.")
        if isinstance(family, VectorFamily):
            axes = {"positive": 0, "covariance": 2}.get(family.params[name], 1)
            if np.ndim(values[name]) > axes:
                kind = ("number", "vector", "matrix")[axes]
                raise DataError(f"{name} in {argument} has the shape {np.shape(values[name])}; it must be one {kind}.")
    return values
