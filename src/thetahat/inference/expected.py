"""Expectations over the data that each row could have had: the information, and the term from which bias follows.

With s the score and H the Hessian of a row, the information is I = E[s·sᵀ], and its *skewness* is
K[a,b,c] = E[(s[a]·s[b] + H[a,b])·s[c]]. The adjustment A[c] = ½·Σ I⁻¹[a,b]·K[a,b,c] gives Cox and Snell's bias −I⁻¹·A,
and Firth's adjusted score U + A.

A row's value is seen if it lies in (first, stop]. It is censored in (stop, last], and truncation hides all others.
Shapes use P points, k coordinates of the model, and q coordinates of a row.
"""

from collections.abc import Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from thetahat.data.censoring import window
from thetahat.data.rows import Rows
from thetahat.families.domains import Range
from thetahat.families.parametric import Parametric
from thetahat.inference.censoring_times import schedule
from thetahat.inference.label_expectations import LabelExpectations
from thetahat.kernels import math as m
from thetahat.kernels.calculus import derivative
from thetahat.kernels.expr import OUTER_INDEX, Expr, lift, rewrite, symbol
from thetahat.kernels.kernel import Kernel
from thetahat.kernels.tails import total
from thetahat.models import terms
from thetahat.models.blockwise import over_rows
from thetahat.models.coordinates import Coordinates
from thetahat.models.layout import each_block
from thetahat.models.likelihood import Likelihood
from thetahat.typing import Floats, Ints

NODES, SPAN = 56, 3.2  # of the tanh-sinh rule
MOST_COUNTS = 4000  # in the sum for one row
COUNT_REACH = 9  # standard deviations from the mean
BLOCK_CELLS = 2**19


class Expected(NamedTuple):
    """The expectations at each point, summed over the rows of its group."""

    information: Floats  # (P, k, k)
    adjustment: Floats  # (P, k)
    inverse: Floats  # of the information


def expected(model: Likelihood, stops: Floats | None, points: Floats, groups: Ints) -> Expected:
    """Return the expected information and the adjustment. `stops` are the times at which censoring would come."""
    rows = schedule(model.sample, stops)
    if rows is not None:
        return _over_schedule(model, rows, points, groups, None)
    # The adjustment needs the inverse of the whole information, so rows in blocks take two passes.
    information = _one_pass(model, stops, points, groups, None)
    inverse = inverted(information)
    return Expected(information, _one_pass(model, stops, points, groups, inverse), inverse)


@over_rows
def _one_pass(model: Likelihood, stops: Floats | None, points: Floats, groups: Ints, inverse: Floats | None) -> Floats:
    """Return the information, or given its inverse, the adjustment."""
    rows = schedule(model.sample, stops)
    assert rows is not None  # a block's rows are at hand
    found = _over_schedule(model, rows, points, groups, inverse)
    return found.information if inverse is None else found.adjustment


def _over_schedule(model: Likelihood, rows: Rows, points: Floats, groups: Ints, inverse: Floats | None) -> Expected:
    """Sum over `rows` that have what is set before a value is seen: covariates, truncation, and the "stop"."""
    k, q = model.size, len(model.coordinates.free)
    has_labels = model.family.levels is not None
    blocks = list(each_block(rows, groups, max(64, BLOCK_CELLS // (q * max(k, q if has_labels else q * q)))))
    kind = LabelExpectations if has_labels else _RowExpectations
    of_rows = [kind(model.coordinates, *model.at_rows(rows, block, points)) for block in blocks]

    information = np.zeros((len(points), k, k))
    for block, own in zip(blocks, of_rows, strict=True):
        jacobian, row_information = model.jacobian(block), own.information()
        if jacobian is None:
            information[block.problems] += block.sum(row_information)
        else:
            information[block.problems] += block.products(jacobian, row_information @ jacobian)
    if inverse is None:
        inverse = inverted(information)

    adjustment = np.zeros((len(points), k))
    for block, own in zip(blocks, of_rows, strict=True):
        jacobian = model.jacobian(block)
        row_cov = inverse[block.owners] if jacobian is None else block.times(jacobian, inverse) @ jacobian.mT
        row_adjustment = own.skewness_times(row_cov)
        if jacobian is not None:
            row_adjustment = np.einsum("rc,rck->rk", row_adjustment, jacobian)
        adjustment[block.problems] += block.sum(row_adjustment) / 2
    return Expected(information, adjustment, inverse)


def inverted(matrices: Floats) -> Floats:
    """Return the inverses of matrices (P, k, k), with NaN for those whose determinant is not positive."""
    is_usable = (np.linalg.slogdet(matrices).sign > 0)[:, None, None]
    inverses = np.linalg.inv(np.where(is_usable, matrices, np.eye(matrices.shape[1])))
    return np.where(is_usable, inverses, np.nan)


class _RowExpectations:
    """The expectations of some rows of numbers. `LabelExpectations` has the same methods, and explains them."""

    def __init__(self, coordinates: Coordinates, at: Floats, columns: Mapping[str, np.ndarray]) -> None:
        self._information, self._skewness = _row_expectations(coordinates, at, columns)

    def information(self) -> Floats:
        return self._information

    def skewness_times(self, cov: Floats) -> Floats:
        return np.einsum("rab,rabc->rc", cov, self._skewness)


def _row_expectations(coordinates: Coordinates, at: Floats, columns: Mapping[str, np.ndarray]) -> tuple[Floats, Floats]:
    """Return each row's information (rows, q, q) and skewness (rows, q, q, q), times its weight."""
    support, q = coordinates.family.support, len(coordinates.free)
    distribution = coordinates.distribution(at, columns)
    first, last = window(columns.get("low"), columns.get("high"), len(at), support.whole)
    stop = np.clip(columns.get("stop", np.inf), first, last)
    ends = {"first": first, "last": last, "stop": stop}
    cuts_off = {"first": first > _below(support), "last": last < support.high, "stop": stop < last}
    binding_ends = tuple(name for name in ends if cuts_off[name].any())

    inputs = {name: column for name, column in columns.items() if name not in ("low", "high", "stop", "w")}
    inputs |= _count_rule(distribution, first, stop) if support.whole else _line_rule(distribution, first, stop)
    inputs |= {name: ends[name] for name in binding_ends}
    sums = _kernel(coordinates, tuple(inputs), binding_ends).values([*at.T, *inputs.values()], np.empty(0))
    means = (sums[1:] * (columns.get("w", 1) / sums[0])).T  # dividing by the rule's total probability cancels its error

    larger, smaller = np.maximum.outer(range(q), range(q)), np.minimum.outer(range(q), range(q))
    pair = larger * (larger + 1) // 2 + smaller  # the place of (a, b) in a lower triangle
    triple = q * (q + 1) // 2 + q * pair[..., None] + np.arange(q)
    return means[:, pair], means[:, triple]


def _below(support: Range) -> float:
    """Return the largest x for which X > x is certain."""
    return support.low - 1 if support.has_mass_at_low else support.low


def _count_rule(distribution: Parametric, first: Floats, stop: Floats) -> dict[str, Floats]:
    """Return for each row the counts to sum over: "count" of them, "step" apart, starting at "from".

    They are all the counts with any probability, unless those are many and their probabilities form a smooth bump.
    """
    mean, variance = distribution.first_moment(), distribution.central_moment()
    least, most = np.maximum(first + 1, 0), np.minimum(stop, distribution.support_ends()[1])
    reach = COUNT_REACH * np.sqrt(variance)
    long_tail = 25 * np.fmax(variance / mean, 1)
    low = np.maximum(np.floor(np.minimum(mean, stop) - reach), least)
    high = np.minimum(np.maximum(mean, first) + reach + long_tail, most)
    is_bump = (low > least) & (high < most)
    smooth_step = np.where(is_bump, np.floor(reach / (3 * COUNT_REACH)), 1)  # a third of a standard deviation
    step = np.maximum(smooth_step, np.ceil((high - low + 1) / MOST_COUNTS)).clip(1)
    return {"from": low, "step": step, "count": np.floor((high - low) / step) + 1}


def _line_rule(distribution: Parametric, first: Floats, stop: Floats) -> dict[str, Floats]:
    """Return for each row the change of variable under which `_node` integrates over (first, stop].

    The support is stretched to the whole line. There a logistic distribution, with a "centre" and a "width", is matched
    to the 20% and 80% quantiles. "below", "inside" and "above" are its probabilities about the range.
    """
    support = distribution.family.support
    least, most = distribution.support_ends()
    if support.atom is None:
        seen = distribution if np.all(first <= least) else distribution.given(above=first)
    else:  # the rule is for the density alone
        seen = distribution.given(above=np.maximum(first, support.low), below=1e300)
    left, right = seen.inverse_cdf(np.array(0.2)), seen.inverse_cdf(np.array(0.8))
    origin, unit = (left + right) / 2, right - left

    stretched = partial(_stretched, support, origin, unit)
    left, right = stretched(left), stretched(right)
    low, high = stretched(np.maximum(first, least)), stretched(np.minimum(stop, most))
    centre, width = (left + right) / 2, (right - left) / 2.5
    below = 1 / (1 + np.exp((centre - low) / width))
    above = 1 / (1 + np.exp((high - centre) / width))
    inside = np.maximum(1 / (1 + np.exp((centre - high) / width)) - below, 0)
    return {
        "origin": origin,
        "unit": unit,
        "centre": centre,
        "width": width,
        "below": below,
        "above": above,
        "inside": inside,
    }


def _stretched(support: Range, origin: Floats, unit: Floats, x: Floats) -> Floats:
    """Return x on a scale on which the support is the whole line, and heavy tails are light: arcsinh, log or logit."""
    if support.low == -np.inf:
        return np.arcsinh((x - origin) / unit)
    if support.high == np.inf:
        return np.log(x - support.low)
    return np.log(x - support.low) - np.log(support.high - x)


def _node(j: Expr, support: Range) -> tuple[Expr, Expr]:
    """Return formulas for the j-th value of a rule, and for its weight apart from the density."""
    if support.whole:
        return symbol("from") + symbol("step") * j, symbol("step")
    centre, width, below, above, inside = map(symbol, ("centre", "width", "below", "above", "inside"))

    # The tanh-sinh rule (Takahasi and Mori, 1974) divides the probability "inside" into a lower and an upper part.
    step = 2 * SPAN / (NODES - 1)
    growth = m.exp(step * j - SPAN)
    lower, upper = (inside / (1 + m.exp(side * m.pi / 2 * (growth - 1 / growth))) for side in (-1, 1))
    t = centre + width * m.log((below + lower) / (above + upper))  # the logistic's quantile
    weight = width * step * m.pi / 2 * (growth + 1 / growth)
    weight = weight * (lower / (below + lower)) * (upper / (above + upper)) / inside

    # The inverse of `_stretched`.
    e = m.exp(t)
    if support.low == -m.inf:
        origin, unit = symbol("origin"), symbol("unit")
        return origin + unit * (e - 1 / e) / 2, weight * unit * (e + 1 / e) / 2
    if support.high == m.inf:
        return support.low + e, weight * e
    length = support.high - support.low
    return support.low + length * (e / (1 + e)), weight * length / (e + 2 + 1 / e)


def _substituted(formulas: list[Expr], x: Expr, end: Expr = terms.END) -> list[Expr]:
    """Return a row's formulas with other expressions for its value and for the far end of its interval."""
    return rewrite(formulas, lambda node, _: x if node is terms.X else end if node is terms.END else None)


@cache
def _kernel(coordinates: Coordinates, columns: tuple[str, ...], ends: tuple[str, ...]) -> Kernel:
    """Return the kernel of a row's total probability, and of the lower triangles of its information and skewness.

    `columns` are its inputs besides the coordinates. `ends` tells which of "first", "last" and "stop" are among them.
    """
    etas, support = coordinates.etas, coordinates.family.support

    def log_probability_between(low_name: str, high_name: str) -> Expr:
        """Return log P(low < X ≤ high), for ends that may be open in some rows."""
        low, high = symbol(low_name), symbol(high_name)
        has_low = has_high = lift(0)
        if low_name in ends:
            has_low = low >= support.low if support.has_mass_at_low else low > support.low
        if high_name in ends:
            has_high = high < support.high
        above, below, between = (coordinates.log_probability(kind, columns) for kind in ("above", "below", "between"))
        above, between = _substituted([above, between], low, high)
        (below,) = _substituted([below], high)
        return m.where(has_low, m.where(has_high, between, above), m.where(has_high, below, 0))

    def integrands(log_probability: Expr) -> list[Expr]:
        """Return an outcome's log probability under the truncation, and then all that is to be averaged."""
        truncated = log_probability - log_probability_between("first", "last")
        s = [derivative(truncated, eta) for eta in etas]
        pairs = [(a, b) for a in range(len(etas)) for b in range(a + 1)]
        skewness = [(s[a] * s[b] + derivative(s[a], etas[b])) * c for a, b in pairs for c in s]
        return [truncated, lift(1), *(s[a] * s[b] for a, b in pairs), *skewness]

    def sum_over_nodes(term: Expr) -> Expr:
        return total(lambda _: term, symbol("count") if support.whole else NODES, OUTER_INDEX)

    x, weight = _node(OUTER_INDEX, support)
    log_density, *if_seen = _substituted(integrands(coordinates.log_probability("exact", columns)), x)
    mass = weight * m.exp(log_density)
    has_mass = (mass > 1e-200) & (mass < m.inf)
    outputs = [sum_over_nodes(m.where(has_mass, mass * integrand, 0)) for integrand in if_seen]

    if support.atom == 0:  # an exact zero is one more outcome
        log_mass, *if_zero = _substituted(integrands(coordinates.log_probability("exact", columns)), lift(0))
        is_seen = symbol("first") < 0 if "first" in ends else lift(1)
        outputs = [
            positive + m.where(is_seen & (log_mass > -400), m.exp(log_mass) * zero, 0)
            for positive, zero in zip(outputs, if_zero, strict=True)
        ]
    if "stop" in ends:  # being censored is one more outcome
        stop, last = symbol("stop"), symbol("last") if "last" in ends else support.high
        log_mass, *if_censored = integrands(log_probability_between("stop", "last"))
        log_mass = m.where(stop > _below(support), log_mass, 0)
        can_happen = (stop < last) & (log_mass > -400)
        outputs = [
            seen + m.where(can_happen, m.exp(log_mass) * censored, 0)
            for seen, censored in zip(outputs, if_censored, strict=True)
        ]
    return Kernel(outputs, (*coordinates.columns, *columns), (), coordinates.absorbing)
