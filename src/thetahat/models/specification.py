"""The model that a call asks for. `specifying.py` makes it from the arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeAlias

from thetahat.data.selection import Selection
from thetahat.errors import CensoredCell, DataError
from thetahat.families.bound import BoundFamily
from thetahat.families.distribution import Distribution
from thetahat.families.elliptical import Elliptical
from thetahat.families.family import Family
from thetahat.families.joint import NormalInverseGamma, NormalInverseWishart
from thetahat.families.labelled import arranged, entries_of, labels_of
from thetahat.families.multivariate import Multivariate
from thetahat.families.traits import Gaussian, Response
from thetahat.families.vector import VectorFamily
from thetahat.models import penalties
from thetahat.models.formulas import predictors, random_terms
from thetahat.models.formulas.expression import name_of

if TYPE_CHECKING:
    from thetahat.families.structures.base import Structure
    from thetahat.typing import Label, Numbers, Seed

OnePrior: TypeAlias = str | Distribution | Multivariate | NormalInverseGamma | NormalInverseWishart
Prior: TypeAlias = OnePrior | Mapping[str, OnePrior]  # for all the parameters, or by parameter or coefficient
Texts: TypeAlias = str | Mapping[str, str]  # formulas or links: for the main parameter, or by parameter
Given: TypeAlias = Mapping[str, object]  # values by parameter, before they are checked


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
    structure: Structure | None = None  # of the covariance or scatter matrix; None if it is full
    unbound: Specification | None = None  # what this was before `binding.bound` gave it the data's labels

    @property
    def awaits_labels(self) -> bool:
        """Whether the parameters depend on the data's labels, so that it must be bound to those before a fit."""
        return self.family.bind is not None and bool(self.formulas or not self.family.is_saturated)

    @property
    def as_asked(self) -> Specification:
        """The specification in the words of the call, which knew nothing of the data's labels."""
        if self.unbound is None:
            return self
        asked = {name: getattr(self.unbound, name) for name in ("family", "formulas", "links", "fixed", "start")}
        return replace(self, **asked, prior=None if self.prior is None else self.unbound.prior, unbound=None)

    @property
    def shown_links(self) -> dict[str, str]:
        """The `links` as users know them. A family of labels has its link inside its formula."""
        return dict.fromkeys(self.links, self.family.link) if isinstance(self.family, BoundFamily) else dict(self.links)

    @property
    def without_intercept(self) -> tuple[str, ...]:
        """The parameters whose formula leaves its intercept to the family's cuts. A fixed cut gives it back."""
        return (self.family.main,) if self.family.cuts and self.fixed.keys().isdisjoint(self.family.cuts) else ()

    @property
    def is_normal(self) -> bool:
        """Whether complete rows are fitted by a Gaussian, in any dimension."""
        return self.family.gaussian is Gaussian.VALUES and not self.selection.is_incomplete

    @property
    def has_absolute_errors(self) -> bool:
        """Whether this is a regression whose likelihood has a kink wherever a residual is 0."""
        return self.family.has_absolute_loss and bool(self.formulas) and self.family.main not in self.fixed

    @property
    def is_median_regression(self) -> bool:
        """Whether the estimates are those of the least absolute errors alone. Their errors are robust by default."""
        return self.has_absolute_errors and self.prior is None and not (self.has_penalties or self.has_grouped_terms)

    @property
    def has_grouped_terms(self) -> bool:
        """Whether a formula has random effects, such as (1 | g)."""
        return any(map(random_terms.has_random_terms, self.formulas.values()))

    @property
    def has_several_responses(self) -> bool:
        """Whether this is a regression of a normal vector, which has a matrix of coefficients and no `Likelihood`."""
        return bool(self.formulas) and self.family.response is Response.VECTOR

    @property
    def has_penalties(self) -> bool:
        """Whether a formula has a smooth, or the prior a ridge: a Gaussian prior whose spread is learnt."""
        has_ridge = self.prior is not None and penalties.RIDGE in penalties.learnt_kinds(self.prior)
        return has_ridge or any(map(penalties.has_smooth, self.formulas.values()))

    @property
    def has_lasso(self) -> bool:
        """Whether the prior has a lasso whose strength is learnt."""
        return self.prior is not None and penalties.LASSO in penalties.learnt_kinds(self.prior)

    @property
    def has_structured_matrix(self) -> bool:
        """Whether this is one multivariate normal or t, without a formula, whose matrix has a `structure`."""
        return self.structure is not None and self.family.is_elliptical and not self.formulas

    @property
    def has_clusters(self) -> bool:
        """Whether this is a mixture of multivariate normals or t's."""
        return self.family.components is not None and self.family.response is Response.VECTOR

    @property
    def is_linear(self) -> bool:
        """Whether there is no formula but a linear one for the first parameter, without a link or random effects."""
        centre = next(iter(self.family.params))
        is_plain = [*self.formulas] == [centre] and self.links == {centre: "identity"}
        return not self.formulas or (is_plain and not self.has_grouped_terms)


def refuse_if_robust(spec: Specification, subject: str, advice: str) -> None:
    """Refuse a method that trusts the family, such as "The profile interval", for a fit with robust errors."""
    if spec.cov == "robust":
        by_default = (
            ' A median regression is robust unless it is given cov="model".' if spec.is_median_regression else ""
        )
        raise DataError(f'{subject} trusts the family, which cov="robust" does not. {advice}{by_default}')


def with_limits(spec: Specification, found: CensoredCell) -> Specification:
    """Return the specification that reads a response with cells such as "<0.5": one column gives both ends of a row.

    Raises the error that was `found` if there is no plain response that could be censored.
    """
    selection = spec.selection
    is_taken = any(given is not None for given in (selection.event, selection.upper, selection.threshold))
    if is_taken or not has_order(spec.family):
        raise found
    response = predictors.response_of(spec.formulas)
    if response is not None:
        column = name_of(response.tree)
        if column is None:
            raise found
        return replace(spec, selection=replace(selection, upper=column))
    y = found.column if selection.y is None else selection.y
    if isinstance(y, list | tuple) and len(y) == 1:
        y = y[0]
    return replace(spec, selection=replace(selection, y=y, upper=y))


def by_label(spec: Specification, labels: list[Label]) -> Specification:
    """Return the specification with the entries of fixed vectors and of priors in the order of the data's labels."""
    family, prior = spec.family, spec.prior
    assert isinstance(family, VectorFamily)
    fixed = {name: family.arranged(name, value, spec.labels.get(name), labels) for name, value in spec.fixed.items()}
    if isinstance(prior, Mapping):
        prior = {name: _prior_by_label(each, labels) for name, each in prior.items()}
    elif prior is not None:
        prior = _prior_by_label(prior, labels)
    return replace(spec, fixed=fixed, labels={}, prior=prior)


def _prior_by_label(prior: OnePrior, labels: list[Label]) -> OnePrior:
    if isinstance(prior, NormalInverseWishart):
        mean_labels = labels_of(prior.mean)
        scale_labels = labels_of(prior.scale) or mean_labels
        mean = arranged(prior.centre, mean_labels, labels, "The prior's mean")
        scale = arranged(entries_of(prior.scale), scale_labels, labels, "The prior's scale", 2)
        return replace(prior, mean=mean, scale=scale)
    if isinstance(prior, Elliptical) and prior.columns is not None:
        params = {name: prior.family.arranged(name, each, prior.columns, labels) for name, each in prior.params.items()}
        return prior.family.make(params, None)
    return prior


def has_order(family: Family) -> bool:
    """Whether one value can be above another, as censoring, truncation and rounding need."""
    return family.response is Response.NUMBER and not family.support.circular and family.levels is None
