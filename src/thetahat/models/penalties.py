"""Which coefficients have a prior of learnt strength: the wiggles of smooths, and those under "ridge" or "lasso"."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thetahat.errors import DataError, unknown
from thetahat.models.formulas.gaussian_terms import Penalty
from thetahat.models.formulas.smooths import curves_of

if TYPE_CHECKING:
    from thetahat.models.formulas.predictors import Covariates
    from thetahat.models.specification import OnePrior, Prior, Specification
    from thetahat.typing import Ints

RIDGE, LASSO, SMOOTH = "ridge", "lasso", "smooth"
CALL_OF_S = re.compile(r"(?<![\w.])s\s*\(")
QUOTED = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")


class ShrunkTerm(NamedTuple):
    """Some coefficients of one linear formula that share a learnt strength: a smooth's curve, or a prior's pattern."""

    name: str  # such as "mean:s(x)" or "mean:*"
    kind: str  # SMOOTH, RIDGE or LASSO
    param: str
    places: Ints  # in the parameter's design
    penalised: Ints  # those of the places that the prior is on: all but a smooth's line

    @property
    def spread_name(self) -> str:
        """The name under which the prior's spread is a parameter of a fit with random effects."""
        return f"{self.param}:sd({self.name.removeprefix(self.param + ':')})"


def has_smooth(formula: str) -> bool:
    """Return whether a formula's text calls `s`."""
    return "s" in formula and CALL_OF_S.search(QUOTED.sub("", formula)) is not None


def is_pattern(key: object) -> bool:
    """Return whether a prior's key, such as "mean:*" or "mean:region*", stands for several coefficients."""
    return ":" in str(key) and "*" in str(key)


def matching(pattern: str, names: list[str]) -> list[int]:
    """Return the places of the names that a pattern matches, in which * is any text. It matches no intercept."""
    if pattern in names:  # such as "mean:I(a * b)"
        return [names.index(pattern)]
    parts = pattern.split("*")
    return [at for at, name in enumerate(names) if _matches(parts, name) and not name.endswith(":Intercept")]


def _matches(parts: list[str], name: str) -> bool:
    if len(parts) == 1 or not name.startswith(parts[0]):
        return False
    rest = name[len(parts[0]) :]
    for part in parts[1:-1]:
        _, found, rest = rest.partition(part) if part else ("", "*", rest)
        if not found:
            return False
    return rest.endswith(parts[-1])


def most_specific_first(keys: list[str]) -> list[str]:
    """Return a prior's keys in their order of precedence: names, and then patterns from the longest down."""
    return sorted(keys, key=lambda key: (is_pattern(key), -len(str(key).replace("*", "")) * is_pattern(key)))


def learnt_kind(prior: object) -> str | None:
    """Return RIDGE or LASSO if one key's prior is that, and otherwise None."""
    return prior.strip() if isinstance(prior, str) and prior.strip() in (RIDGE, LASSO) else None


def learnt_kinds(prior: Prior | None) -> set[str]:
    """Return which of RIDGE and LASSO the argument `prior` holds."""
    priors = prior.values() if isinstance(prior, Mapping) else [prior]
    return {kind for kind in map(learnt_kind, priors) if kind}


def by_key(spec: Specification) -> Mapping[str, OnePrior]:
    """Return the prior as a dict. A bare "ridge" or "lasso" is for the slopes of each linear formula."""
    if isinstance(spec.prior, str) and learnt_kind(spec.prior):
        return {f"{param}:*": spec.prior for param in spec.links}
    return spec.prior if isinstance(spec.prior, Mapping) else {}


def check(spec: Specification) -> None:
    """Refuse the arguments that have no meaning with a smooth, or with a learnt ridge or lasso."""
    kinds = learnt_kinds(spec.prior)
    what = f'A "{min(kinds)}" prior' if kinds else "A smooth"
    if not spec.links:
        raise DataError(f"{what} is for the coefficients of a linear formula, and there is none.")
    if spec.has_several_responses:
        raise DataError(f"{what} is for one response. Fit each of them alone.")
    if spec.cov == "robust" and not spec.has_grouped_terms:
        raise DataError(
            f'{what} learns its strength from the likelihood, which cov="robust", cluster and sampling weights do not '
            "trust. For rows in clusters add (1 | g), and for a curve of fixed flexibility write bs(x, df=5)."
        )
    if irregular := [name for name in spec.family.irregular if name not in spec.fixed]:
        raise DataError(
            f"{what} needs a regular likelihood, and that of {spec.family.name} is not regular in {irregular[0]}."
        )
    if spec.prior is not None and not isinstance(spec.prior, Mapping) and not kinds and spec.prior != "flat":
        raise DataError('With a smooth, prior must be a dict such as {"shape": "lognormal(1, 0.5)"}.')
    if LASSO in kinds and (spec.has_grouped_terms or RIDGE in kinds or any(map(has_smooth, spec.formulas.values()))):
        raise DataError('"lasso" does not combine with random effects, smooths or "ridge". Use "ridge" in its place.')
    if LASSO in kinds and spec.debias:
        raise DataError('debias has no meaning with "lasso", whose estimates are shrunk on purpose.')


def shrunk_terms(spec: Specification, covariates: Covariates) -> list[ShrunkTerm]:
    """Return the smooths' curves, and then the patterns of a learnt prior. This needs no rows."""
    terms = []
    owners: dict[str, tuple[str, int]] = {}  # each coefficient's parameter and place, unless it is a smooth's
    for param, design in covariates.designs.items():
        curves = curves_of(covariates.predictors.linear[param], design.names)
        terms += [ShrunkTerm(f"{param}:{each.name}", SMOOTH, param, each.places, each.wiggles) for each in curves]
        taken = {place for curve in curves for place in curve.places.tolist()}
        owners |= {f"{param}:{name}": (param, at) for at, name in enumerate(design.names) if at not in taken}

    priors, names = by_key(spec), list(owners)
    for key in most_specific_first(list(priors)):
        matched = [names[at] for at in matching(str(key), names)]
        found = [owners.pop(name) for name in matched if name in owners]
        kind = learnt_kind(priors[key])
        if kind and not matched and isinstance(spec.prior, Mapping):
            raise _no_match(key, kind, names)
        for param in dict.fromkeys(param for param, _ in found) if kind else ():
            places = np.array([at for own, at in found if own == param])
            name = key if key.startswith(f"{param}:") else f"{param}:{key.partition(':')[2]}"
            terms.append(ShrunkTerm(name, str(kind), param, places, places))
    if learnt_kinds(spec.prior) and all(term.kind == SMOOTH for term in terms):
        raise DataError(f"The prior {min(learnt_kinds(spec.prior))!r} is left with no coefficient to shrink.")
    return terms


def _no_match(key: str, kind: str, names: list[str]) -> DataError:
    if is_pattern(key):
        return DataError(f"The prior {key!r} matches no coefficient.")
    return DataError(f'"{kind}" is for coefficients, such as "mean:*". {unknown("coefficient", key, names)}')


def penalties_of(terms: list[ShrunkTerm]) -> list[Penalty]:
    """Return the terms' Gaussian priors. A ridge's spread is that of the coefficients of standardised columns."""
    return [
        Penalty(term.param, term.spread_name, term.penalised, term.kind == SMOOTH)
        for term in terms
        if len(term.penalised)
    ]
