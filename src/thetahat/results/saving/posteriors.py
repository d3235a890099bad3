"""Posteriors: the numbers of a closed form, or weighted draws."""

from functools import partial
from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.estimators.bayes import choice
from thetahat.estimators.bayes.conjugate import PARTNERS, Scalar, Shares, member
from thetahat.estimators.bayes.linear import Linear, is_gaussian
from thetahat.estimators.bayes.pooled import Pooled
from thetahat.estimators.bayes.posterior import Nodes, ParameterPosterior, WeightedDraws
from thetahat.estimators.bayes.priors import Prior, Term
from thetahat.estimators.bayes.vector_draws import VectorDraws, owners, shaped
from thetahat.estimators.bayes.wishart import Augmented, Wishart
from thetahat.families.parametric import Parametric
from thetahat.families.vector import is_covariance
from thetahat.models.moments import Moments
from thetahat.models.problem import Problem
from thetahat.models.specification import Specification
from thetahat.results.saving.document import MOST_BYTES
from thetahat.results.saving.nodes import Node, numbers, texts
from thetahat.results.saving.specifications import Families, read_family, read_priors, write_priors

# Up to these, saving a fit samples its posterior: rows times parameters, parameters, and groups.
QUICK_CELLS, QUICK_PARAMETERS, QUICK_GROUPS = 50_000, 25, 30
MOST_CLOSED, PACKED_BYTES = 2**24, 32 / 3  # numbers in a closed form, and what each takes
MOST_SAMPLED = 1000  # columns of a vector family, whose draws have their square
MOST_PRIOR_DRAWS = 4096  # of a pooled prior
MOST_AUGMENTED = 2**22  # numbers; beyond them the draws are thinned
NOT_DRAWN = (
    "The saved fit lacks the draws that this needs, since making them would have been slow. Use distribution or "
    'method="wald"; or call predict() before saving, or save a posterior: th.posterior, or thetahat posterior --save.'
)


def of_fit(fit: Any, pick: slice) -> ParameterPosterior | str:
    """What its `predict` uses, if that is at hand or quick; otherwise why there is none."""
    if (kept := vars(fit).get("parameter_posterior") or getattr(fit.problem, "parameter_posterior", None)) is not None:
        return NOT_DRAWN if _is_too_large(kept, pick) else kept
    sizes, free = fit.source.rows.sizes, fit.estimates.free
    groups = np.arange(len(sizes))[pick]
    is_quick = sizes[pick].sum() * free <= QUICK_CELLS and free <= QUICK_PARAMETERS and len(groups) <= QUICK_GROUPS
    if not (is_quick and fit.family.response == "number") and not _may_be_closed(fit.spec, len(sizes), free):
        return NOT_DRAWN
    try:
        problem = getattr(fit.problem, "workbench", fit.problem)
        found = choice.parameter_posterior(problem, groups=groups if is_quick else groups[:0], may_walk=False)
    except DataError as error:
        return str(error)
    needs_more = isinstance(found, WeightedDraws) and (
        not is_quick or any("failed its checks" in f for f in found.faults)
    )
    return NOT_DRAWN if needs_more else found


def _may_be_closed(spec: Specification, groups: int, free: int) -> bool:
    """Whether the posterior may have a closed form, of a size worth keeping."""
    if spec.formulas:
        return is_gaussian(spec) and groups * free**2 <= MOST_CLOSED
    if spec.selection.missing == "use":
        return groups <= QUICK_GROUPS
    return spec.family.name in PARTNERS or is_gaussian(spec) or spec.family.response != "number"


def _is_too_large(parameter_posterior: ParameterPosterior | str, pick: slice) -> bool:
    cells = (
        sum(each.size + len(each) for each in parameter_posterior.values[pick])
        if isinstance(parameter_posterior, WeightedDraws)
        else 0
    )
    return cells * PACKED_BYTES > MOST_BYTES


def write_belief(parameter_posterior: Any, pick: slice, is_whole: bool) -> dict[str, Any]:
    """A fit's is not `is_whole`: it lacks what only a posterior shows."""
    if isinstance(parameter_posterior, Pooled):
        return write_belief(parameter_posterior.summary, pick, is_whole) | {
            "pooled": _write_pooled(parameter_posterior, pick)
        }
    if _is_too_large(parameter_posterior, pick):
        raise DataError(f"The draws are too many: a saved model may have {MOST_BYTES:,} bytes. Save fewer groups.")
    shared = {"faults": texts(parameter_posterior.faults[pick])}
    if is_whole:
        shared |= {
            "priors": write_priors(parameter_posterior.priors),
            "scaled_priors": _write_scaled(parameter_posterior.terms, pick),
            "log_evidence": numbers(parameter_posterior.log_evidence[pick]),
        }
    kind, arrays = _arrays(parameter_posterior)
    own = {name: numbers(values[pick]) for name, values in arrays.items()}
    if isinstance(parameter_posterior, WeightedDraws):
        own["method"] = parameter_posterior.method
        own |= {"counts": numbers([*map(len, parameter_posterior.weights[pick])])}
        own |= {
            "draws": numbers(np.vstack(parameter_posterior.values[pick])),
            "weights": numbers(np.hstack(parameter_posterior.weights[pick])),
        }
        if parameter_posterior.rules:
            own["nodes"] = _write_nodes([rule() for rule in parameter_posterior.rules[pick]])
    if isinstance(parameter_posterior, Augmented):
        stride = 1 + (parameter_posterior.covs[:, pick].size - 1) // MOST_AUGMENTED
        own |= {
            "mean_draws": numbers(parameter_posterior.means[::stride, pick]),
            "cov_draws": numbers(parameter_posterior.covs[::stride, pick]),
        }
    return {"kind": kind} | shared | own


def _write_nodes(nodes: list[Nodes]) -> dict[str, Any]:
    values, weights = zip(*nodes, strict=True)
    counts = numbers([*map(len, weights)])
    return {"counts": counts, "draws": numbers(np.vstack(values)), "weights": numbers(np.hstack(weights))}


def _arrays(parameter_posterior: Any) -> tuple[str, dict[str, np.ndarray]]:
    """Those with an entry for each group."""
    match parameter_posterior:
        case Scalar():
            return "conjugate", dict(
                zip(("first", "second"), parameter_posterior.posterior.params.values(), strict=True)
            )
        case Shares():
            return "dirichlet", {"alpha": parameter_posterior.alpha}
        case Linear():
            return "linear", {
                "centre": parameter_posterior.centre,
                "spread": parameter_posterior.spread,
                "df": parameter_posterior.df,
                "scale": parameter_posterior.scale,
            }
        case Wishart():
            arrays = dict(zip(("kappa", "mean", "scale"), parameter_posterior.posterior, strict=True)) | {
                "df": parameter_posterior.df
            }
            return (
                ("augmented", arrays | {"ess": parameter_posterior.sizes})
                if isinstance(parameter_posterior, Augmented)
                else ("wishart", arrays)
            )
    return "draws", {"ess": parameter_posterior.sizes, "mean": parameter_posterior.means, "sd": parameter_posterior.sds}


def read_belief(node: Node, problem: Problem, families: Families, is_whole: bool) -> ParameterPosterior:
    spec, count = problem.spec, len(problem.sample.rows.n)
    name, is_plain = spec.family.name, not (spec.formulas or spec.fixed)
    readers = {
        "conjugate": (name in PARTNERS and is_plain, _scalar),
        "dirichlet": (name == "categorical", _shares),
        "linear": (spec.family.response == "number" and is_gaussian(spec), _linear),
        "wishart": (name == "multivariate_normal", _wishart),
        "augmented": (name == "multivariate_normal", _augmented),
        "draws": (spec.family.response != "labels", _cloud),
    }
    faults = node["faults"].texts(count)
    parameter_posterior = readers[node["kind"].text([kind for kind, (suits, _) in readers.items() if suits])][1](
        node, problem, faults == ""
    )
    parameter_posterior.problem, parameter_posterior.faults, parameter_posterior.priors = problem, faults, {}
    if is_whole:
        parameter_posterior.priors, parameter_posterior.log_evidence = (
            read_priors(node["priors"], families),
            node["log_evidence"].numbers(count),
        )
        parameter_posterior.terms = _read_scaled(node["scaled_priors"], problem, families)
    pooled = node.optional("pooled")  # the first format has just the one prior
    return _read_pooled(pooled, parameter_posterior) if pooled else parameter_posterior


def _write_pooled(parameter_posterior: Pooled, pick: slice) -> dict[str, Any]:
    return {
        "prior_draws": {name: numbers(values) for name, values in parameter_posterior.prior_draws.items()},
        "statistics": {name: numbers(values[pick]) for name, values in parameter_posterior.statistics.items()},
        "learnt_from": parameter_posterior.learnt_from,
        "ess": numbers(parameter_posterior.effective_draws),
    }


def _read_pooled(node: Node, summary: ParameterPosterior) -> Pooled:
    problem, count = summary.problem, len(summary.faults)
    node.require(problem.spec.prior == "pooled" and summary.method == "exact", 'that of prior="pooled"')
    size = (
        2
        if isinstance(summary, Scalar)
        else len(problem.sample.labels)
        if problem.spec.family.response != "number"
        else 1
    )
    is_gaussian = isinstance(summary, Linear | Wishart)
    shapes = {"n": (), "mean": (size,), "scatter": (size, size), "df": ()} if is_gaussian else {"counts": (size,)}
    first = next(iter(shapes))
    draws_count = len(node["prior_draws"][first].numbers(None, *shapes[first]))
    node["prior_draws"].require(0 < draws_count <= MOST_PRIOR_DRAWS, f"1 to {MOST_PRIOR_DRAWS:,} draws")
    draws, statistics = {}, {}
    for name, shape in shapes.items():
        lowest = {"mean": -np.inf, "scatter": -np.inf, "df": size - 1}.get(name, 0)
        draws[name] = _finite(node["prior_draws"][name], np.ones(draws_count, bool), *shape, above=lowest)
        statistics[name] = _finite(node["statistics"][name], np.ones(count, bool), *shape)
        node["statistics"][name].require(statistics[name] >= min(lowest, 0), "at least 0")
    if is_gaussian:
        both = draws["scatter"][0] + statistics["scatter"]
        node.require(is_covariance(draws["scatter"]) and is_covariance(both), "symmetric and positive definite")
    return Pooled(summary, draws, statistics, node["learnt_from"].count(2**53), float(node["ess"].numbers()))


def names_of(problem: Problem) -> list[str]:
    if problem.spec.family.response == "vector":
        return owners(problem)
    return problem.model.names if problem.covariates else [*problem.spec.family.params]


def _finite(node: Node, usable: np.ndarray, *shape: int, above: float = -np.inf) -> np.ndarray:
    values = node.numbers(len(usable), *shape)
    node.require((values[usable] > above) & (values[usable] < np.inf), f"finite and above {above:g}")
    return values


def _scalar(node: Node, problem: Problem, usable: np.ndarray) -> ParameterPosterior:
    family = problem.spec.family
    posterior = member(PARTNERS[family.name], *(_finite(node[part], usable, above=0) for part in ("first", "second")))
    return Scalar.restored(name=next(iter(family.params)), posterior=posterior)


def _shares(node: Node, problem: Problem, usable: np.ndarray) -> ParameterPosterior:
    return Shares.restored(alpha=_finite(node["alpha"], usable | True, len(problem.sample.labels), above=0))


def _linear(node: Node, problem: Problem, usable: np.ndarray) -> ParameterPosterior:
    names = names_of(problem)
    k = len(names) - 1 - (problem.spec.family.main in problem.spec.fixed)
    return Linear.restored(
        names=names,
        centre=_finite(node["centre"], usable, len(names) - 1),
        spread=_finite(node["spread"], usable, k, k),
        df=np.where(usable, _finite(node["df"], usable, above=0), np.nan),
        scale=_finite(node["scale"], usable, above=0),
    )


def _wishart(node: Node, problem: Problem, usable: np.ndarray) -> ParameterPosterior:
    p = len(problem.sample.labels)
    is_known = "mean" in problem.spec.fixed
    kappa = np.full(len(usable), np.inf) if is_known else _finite(node["kappa"], usable, above=0)
    mean = _finite(node["mean"], usable, p)
    posterior = Moments(kappa, mean, _finite(node["scale"], usable, p, p))
    node["scale"].require(is_covariance(posterior.scatter[usable]), "symmetric and positive definite")
    return Wishart.restored(posterior=posterior, df=np.where(usable, _finite(node["df"], usable, above=p - 1), np.nan))


def _augmented(node: Node, problem: Problem, usable: np.ndarray) -> ParameterPosterior:
    shape = (len(usable), p := len(problem.sample.labels))
    means = node["mean_draws"].numbers(None, *shape)
    covs = node["cov_draws"].numbers(len(means), *shape, p)
    node["cov_draws"].require(len(covs) and is_covariance(covs[:, usable]), "symmetric and positive definite")
    closed = vars(_wishart(node, problem, usable))
    return Augmented.restored(**closed, means=means, covs=covs, sizes=node["ess"].numbers(len(usable)))


def _cloud(node: Node, problem: Problem, usable: np.ndarray) -> ParameterPosterior:
    node["mean"].require(len(problem.sample.labels) <= MOST_SAMPLED, f"of at most {MOST_SAMPLED:,} columns")
    names, count = names_of(problem), len(usable)
    values, weights = _weighted_draws(node, problem, usable)
    rules = None  # the first format has no nodes
    if nodes := node.optional("nodes"):
        rules = [partial(Nodes, *own) for own in zip(*_weighted_draws(nodes, problem, usable), strict=True)]
    return (VectorDraws if problem.spec.family.response == "vector" else WeightedDraws).restored(
        names=names,
        values=values,
        weights=weights,
        rules=rules,
        sizes=node["ess"].numbers(count),
        means=node["mean"].numbers(count, len(names)),
        sds=node["sd"].numbers(count, len(names)),
        method=node["method"].text(),
    )


def _weighted_draws(node: Node, problem: Problem, usable: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each group, its draws and their weights."""
    weights = node["weights"].numbers(None)
    counts = node["counts"].counts(len(usable), len(weights))
    node["counts"].require(counts.all() and counts.sum() == len(weights), "those of the weights")
    ends, draws = np.cumsum(counts), node["draws"].numbers(len(weights), len(names_of(problem)))
    totals = np.add.reduceat(weights, ends - counts)
    node["weights"].require((weights >= 0).all() and np.all(abs(totals[usable] - 1) < 1e-9), "shares that add up to 1")
    is_vector = problem.spec.family.response == "vector"
    (_check_vectors if is_vector else _check_numbers)(node["draws"], problem, draws[np.repeat(usable, counts)])
    return np.split(draws, ends[:-1]), np.split(weights, ends[:-1])


def _check_numbers(node: Node, problem: Problem, draws: np.ndarray) -> None:
    family = problem.spec.family
    ranges = problem.model.ranges if problem.covariates else [domain.range for domain in family.params.values()]
    for name, allowed, column in zip(names_of(problem), ranges, draws.T, strict=True):
        is_inside = (column >= allowed.low) & (column <= allowed.high)
        node.require(np.isfinite(column) if allowed.circular else is_inside, f"{allowed} for {name}")


def _check_vectors(node: Node, problem: Problem, draws: np.ndarray) -> None:
    for name, values in shaped(problem, draws).items():
        problem.spec.family.checked(name, values)


def _write_scaled(prior: Prior | None, pick: slice) -> list[dict[str, Any]]:
    """The default priors, which an update keeps as the first data scaled them."""

    def picked(values: Any) -> Any:
        return numbers(values[pick] if np.ndim(values) else values)

    return [
        {
            "place": term.places[0],
            "family": term.distribution.family.name,
            "params": {name: picked(values) for name, values in term.distribution.params.items()},
            "origin": picked(term.origin),
        }
        for term in (prior.terms if prior else [])
        if term.is_default and term.distribution is not None
    ]


def _read_scaled(node: Node, problem: Problem, families: Families) -> Prior:
    def picked(each: Node) -> Any:
        return each.numbers(len(problem.sample.rows.n)) if each.array().ndim else float(each.array())

    terms = []
    for each in node.entries():
        family = read_family(each["family"], families)
        each["family"].require(family.response == "number" and not family.known, "a continuous family")
        params = {name: picked(values) for name, values in each["params"].fields(family.params).items()}
        place = each["place"].count(len(names_of(problem)) - 1)
        terms.append(Term([place], Parametric(family, params), origin=picked(each["origin"]), is_default=True))
    return Prior(terms)
