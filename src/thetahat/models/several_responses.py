"""The arguments that a regression with several responses takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from thetahat.errors import DataError
from thetahat.families.joint import NormalInverseWishart
from thetahat.models.formulas import predictors, responses

if TYPE_CHECKING:
    from thetahat.models.specification import Specification

FOR_ONE = 'Fit each response by itself with "normal".'


def check(spec: Specification) -> None:
    """Refuse what has no meaning unless the responses are taken one at a time, or has no exact answer."""
    if [*spec.formulas] != ["mean"]:
        raise DataError(f"With several responses only the mean can have a formula, not cov. {FOR_ONE}")
    if spec.links["mean"] != "identity":
        raise DataError("With several responses the link is the identity. Transform them, as in log(a) + log(b) ~ x.")
    if left := predictors.response_of(spec.formulas):
        responses.split(left)
    if spec.has_grouped_terms:
        raise DataError(f"Random effects are for one response. {FOR_ONE}")
    _check_prior(spec)
    if spec.structure is not None and spec.selection.missing == "use":
        raise DataError('With a formula, structure needs complete rows. Pass missing="drop", or leave structure out.')
    if spec.structure is not None and spec.cov == "robust":
        raise DataError("With a formula, robust errors are for the full covariance. Leave structure out.")


def _check_prior(spec: Specification) -> None:
    prior = spec.prior
    is_text = isinstance(prior, str) and prior.lstrip().startswith("normal_inverse_wishart")
    is_conjugate = is_text or isinstance(prior, NormalInverseWishart)
    if is_conjugate and spec.fixed:
        raise DataError("normal_inverse_wishart is a prior of cov too, so cov cannot be fixed.")
    if not (prior is None or is_conjugate or (isinstance(prior, str) and prior == "flat")):
        what = "A prior for each parameter" if isinstance(prior, Mapping) else f"The prior {prior!r}"
        raise DataError(f'{what} is not available with several responses. Give a normal_inverse_wishart, or "flat".')
