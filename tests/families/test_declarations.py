"""What families declare about themselves is true, and is the only way in which other code tells them apart."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from examples import UNIVARIATE, typical
from thetahat.families import catalog, domains, exact
from thetahat.families.traits import Gaussian, Response
from thetahat.families.vector import VectorFamily

SOURCE = Path(th.__file__).parent
FAMILIES = [catalog.named(name) for name in catalog.NAMES]


def declaring(fact):
    return [name for name in UNIVARIATE if getattr(catalog.named(name), fact)]


def is_family_name(node):
    return isinstance(node, ast.Constant) and node.value in catalog.NAMES


def holds_family_name(node):
    """Whether a node is a family's name, or a literal collection with one in it."""
    return is_family_name(node) or any(map(is_family_name, getattr(node, "elts", ())))


def is_name_of_family(node):
    """Whether a node is `family.name`, or `something.family.name`."""
    return isinstance(node, ast.Attribute) and ast.unparse(node).split(".")[-2:] == ["family", "name"]


def tells_families_by_name(node):
    match node:
        case ast.Compare(left=left, comparators=comparators):
            return any(map(holds_family_name, [left, *comparators]))
        case ast.MatchValue(value=value):
            return is_family_name(value)
        case ast.Dict(keys=keys):
            return sum(map(is_family_name, keys)) > 1
        case ast.Tuple(elts=entries) | ast.List(elts=entries) | ast.Set(elts=entries):
            return len(entries) > 1 and all(map(is_family_name, entries))
        case ast.Call(func=ast.Attribute(value=value, attr="startswith" | "endswith")):
            return is_name_of_family(value)
    return False


def offences(source):
    return [node for node in ast.walk(ast.parse(source)) if tells_families_by_name(node)]


def test_no_code_outside_families_tells_them_apart_by_name():
    found = [
        f"{path.relative_to(SOURCE)}:{node.lineno}: {ast.unparse(node)[:80]}"
        for path in sorted(SOURCE.rglob("*.py"))
        if path.relative_to(SOURCE).parts[0] != "families"
        for node in offences(path.read_text(encoding="utf-8"))
    ]
    assert not found, "Declare the fact in families/declaration.py, and ask the family:\n" + "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        'family.name == "normal"',
        'name not in ("gamma", "mine")',
        'TABLE = {"poisson": 1, "binomial": 2}',
        'COUNTS = ["poisson", "binomial"]',
        'spec.family.name.startswith("multivariate")',
        'match name:\n case "poisson": pass',
    ],
)
def test_the_search_for_names_finds_each_way_of_using_them(source):
    assert offences(source)


def test_every_file_in_the_catalog_is_listed():
    files = {path.stem for path in (SOURCE / "families" / "catalog").glob("*.py")} - {"__init__"}
    assert files == {*catalog.NAMES}, "Each family needs its file, and its line in families/index.py."
    assert [family.name for family in FAMILIES] == catalog.NAMES


def test_no_family_is_imported_before_it_is_used():
    code = "import sys, thetahat; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "thetahat.families.index" in loaded
    assert not {f"thetahat.families.catalog.{name}" for name in ("burr", "weibull", "johnson_su")} & {*loaded}


def test_all_families_have_one_base_and_real_domains():
    for family in FAMILIES:
        assert isinstance(family, th.Family) and family.is_builtin
        assert isinstance(family, VectorFamily) == (family.response is not Response.NUMBER)
        assert all(isinstance(domain, domains.Domain) for domain in family.params.values())
        assert {*family.special_case_of} <= {*catalog.NAMES} - {family.name}


def test_every_family_but_those_of_angles_and_labels_is_a_candidate():
    candidates = [*catalog.of_measurements(), *catalog.of_counts(), *catalog.of_vectors(), th.tweedie]
    others = [family for family in FAMILIES if family.support.circular or family.response is Response.LABELS]
    assert sorted(family.name for family in candidates + others) == sorted(catalog.NAMES)


@pytest.mark.parametrize("name", declaring("gaussian"))
def test_gaussian_families_are_normal_on_their_scale(name):
    distribution, p = typical(name), [0.01, 0.3, 0.9]
    values = distribution.quantile(p)
    scaled = np.log(values) if distribution.family.gaussian is Gaussian.LOGS else values
    assert_allclose(scaled, th.normal(*distribution.params.values()).quantile(p))


@pytest.mark.parametrize("name", declaring("conjugate"))
def test_the_likelihood_keeps_a_conjugate_prior_in_its_family(name):
    truth = typical(name)
    family, theta = truth.family, np.linspace(0.1, 0.9, 9)
    prior = catalog.named(family.conjugate)
    log_likelihood = family(theta, *(truth.arguments[known] for known in family.known)).logpdf(1)
    # Differences of the prior's log densities span its sufficient statistics.
    base = prior(2, 2).logpdf(theta)
    basis = np.column_stack([np.ones(9), prior(3, 2).logpdf(theta) - base, prior(2, 3).logpdf(theta) - base])
    assert_allclose(basis @ np.linalg.lstsq(basis, log_likelihood)[0], log_likelihood, atol=1e-10)


@pytest.mark.parametrize("name", declaring("exact_bound"))
def test_an_exact_bound_leaves_its_probability_in_the_tail(name):
    bound, total, size = catalog.named(name).exact_bound, np.array(7.0), np.array(20.0)
    low, high = bound(total, size, np.array([0.025, 0.975]))
    tails = exact.TAILS[bound]
    assert_allclose([tails(total, size, low)[1], tails(total, size, high)[0]], 0.025)


@pytest.mark.parametrize("name", declaring("kl_divergence"))
def test_a_closed_form_divergence_is_the_mean_log_ratio(name):
    p = typical(name)
    q = p.family(**p.arguments | {param: 0.9 * value for param, value in p.params.items()})
    with np.errstate(all="ignore"):
        mean_log_ratio = p.expectation(lambda x: p.logpdf(p.within_support(x)) - q.logpdf(p.within_support(x)))
    assert_allclose(p.family.kl_divergence(*p.arguments.values(), *q.arguments.values()), mean_log_ratio, rtol=1e-6)


@pytest.mark.parametrize("name", declaring("special_case_of"))
def test_a_special_case_never_fits_better_than_its_general_family(name):
    x = typical(name).sample(300, seed=2)
    for general in catalog.named(name).special_case_of:
        assert catalog.named(name).is_special_case_of(catalog.named(general))
        assert th.fit(x, general).loglik >= th.fit(x, name).loglik - 1e-6


def test_limits_are_followed_through_other_limits():
    assert th.poisson.is_limit_of(th.zero_inflated_negative_binomial)
    assert not th.zero_inflated_negative_binomial.is_limit_of(th.poisson)


@pytest.mark.parametrize(
    ("domain", "inside", "outside", "free"),
    [
        (domains.POSITIVE, 2, 0, 1),
        (domains.VECTOR, [-1, 2], [np.nan, 2], 2),
        (domains.POSITIVE_VECTOR, [1, 2], [0, 2], 2),
        (domains.SIMPLEX, [0, 1], [0.5, 0.6], 1),
        (domains.COVARIANCE, [[2, 1], [1, 2]], [[1, 2], [2, 1]], 3),
    ],
)
def test_domains_know_their_values(domain, inside, outside, free):
    assert domain.contains(np.array(inside, float)) and not domain.contains(np.array(outside, float))
    assert domain.ndim == np.ndim(inside) and domain.free_entries(2) == free
