"""The manual's examples run and give what it shows, its links resolve, and its tables match the code."""

import inspect
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import thetahat as th
from examples import TRIALS, UNIVARIATE, typical
from thetahat.families import catalog

ROOT = Path(__file__).parent.parent
generate = SimpleNamespace(**runpy.run_path(str(ROOT / "docs/generate.py")))
PAGES = {path.relative_to(generate.ROOT).as_posix(): path.read_text("utf-8") for path in generate.pages()}
REFERENCE = PAGES["docs/reference.md"]
MAPPING = re.findall(r"^\| `(\w+)` \| (?:`(.+)`|None) \| `(.+)` \|$", PAGES["docs/scipy-and-r.md"], re.MULTILINE)


def prose(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def links(page):
    """The relative ones, as (file, anchor)."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(PAGES[page]))):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield ((ROOT / page).parent / name if name else ROOT / page).resolve(), anchor


def anchors(path):
    headings = re.findall(r"^#+ (.+)", prose(path.read_text("utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_examples_run_and_give_what_is_shown(page):
    examples = generate.run_examples(ROOT / page)
    assert len(examples) == PAGES[page].count("```python")
    remedy = f"Run python docs/generate.py {page}"
    for written, printed, png in examples:
        assert generate.outputs_agree(written["output"] or "", printed), f"{remedy}. It now prints:\n{printed}"
        assert png is None or generate.picture_is_current((ROOT / page).parent / written["picture"], png), remedy


@pytest.mark.parametrize(
    ("other", "agrees"),
    [
        ("sd   1.25  [0.  1234.567]  p 3e-08", True),
        ("sd 1.24 [-0. 1234.9] p 4e-08", True),
        ("sd 1.27 [0. 1234.567] p 3e-08", False),
        ("sd -1.25 [0. 1234.567] p 3e-08", False),
        ("sd 1.25 [0. 1240.567] p 3e-08", False),
        ("sd 1.25 [0. 1234.567] p 3e-07", False),
        ("se 1.25 [0. 1234.567] p 3e-08", False),
        ("sd 1.25 [0. 1234.567]", False),
    ],
)
def test_an_output_may_differ_only_by_rounding(other, agrees):
    assert generate.outputs_agree("sd 1.25 [0. 1234.567] p 3e-08", other) == agrees


def test_a_picture_may_differ_only_by_rounding(tmp_path):
    def line_up_to(height):
        figure = Figure(figsize=(2, 2))
        figure.add_axes((0, 0, 1, 1), ylim=(0, 1)).plot([0, height])
        return generate.as_png(figure)

    path = tmp_path / "line.png"
    path.write_bytes(line_up_to(0.5))
    assert generate.picture_is_current(path, line_up_to(0.5005))
    assert not generate.picture_is_current(path, line_up_to(0.55))


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_leads_to_every_page_and_counts_the_families():
    assert {path.resolve() for path in ROOT.glob("docs/*.md")} <= {path for path, _ in links("README.md")}
    assert int(re.search(r"(\d+) families", PAGES["README.md"])[1]) == len(catalog.NAMES)


def test_the_api_page_has_every_function_and_class():
    listed = re.findall(r"^::: thetahat\.(\w+)$", PAGES["docs/api.md"], re.MULTILINE)
    assert {*listed} == {*th.__all__} - {*catalog.NAMES, "math"}


def test_the_family_table_is_current():
    assert generate.family_table() in REFERENCE, "Run python docs/generate.py"


def test_the_reference_has_every_public_name():
    public = {*th.__all__}
    for name in th.__all__:
        if inspect.isfunction(function := getattr(th, name)):
            public |= {p.name for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD}
    for kind in (th.Fit, th.Fits, th.Posterior, th.Posteriors, th.Comparison, th.Distribution):
        public |= {name for name in dir(kind) if not name.startswith("_")}
    # What other layers ask of a result or a distribution
    internal = {"has_squares", "or_wald", "page", "parameter_posterior", "posterior_lack", "table", "table_interval"}
    internal |= {"require_estimates", "require_supremum", "require_unchanged", "checks", "numbers", "reason"}
    internal |= {"distribution_at", "has_credible_intervals", "predictor"}
    internal |= {"has_exact_zeros", "of_positions"}
    internal |= {"central_moment", "expectation", "first_moment", "inverse_cdf", "inverse_log_tail", "log_density"}
    internal |= {"draw", "log_tails", "quantile_guesses", "shared", "support_ends", "unwound", "within_support"}
    assert not public - internal - {*re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose(REFERENCE))))}


def member(name):
    """Some parameters of the family, a point, and the density there."""
    matrix = [[2, 0.5], [0.5, 1]]
    others = {
        "categorical": {"p": [0.2, 0.5, 0.3]},
        "ordinal": {"loc": 0.0, "cuts": [-1.0, 1.0]},
        "multivariate_normal": {"mean": [1, 2], "cov": matrix},
        "multivariate_t": {"df": 5, "loc": [1, 2], "scatter": matrix},
        "dirichlet": {"alpha": [2, 3, 4]},
    }
    distribution = typical(name) if name in UNIVARIATE else getattr(th, name)(**others[name])
    x = distribution.quantile(0.6) if name in UNIVARIATE else distribution.sample(seed=0)
    return others.get(name, distribution.params) | {"trials": TRIALS}, x, distribution.pdf(x)


def test_the_mapping_names_families_that_exist():
    assert {name for name, *_ in MAPPING} <= {*catalog.NAMES}


@pytest.mark.parametrize(("name", "call"), [(name, call) for name, call, _ in MAPPING if call])
def test_the_scipy_mapping(name, call):
    params, x, density = member(name)
    frozen = eval(f"stats.{call}", {"stats": stats, "exp": np.exp, **params})
    assert (frozen.pmf if hasattr(frozen, "pmf") else frozen.pdf)(x) == pytest.approx(density, rel=1e-9)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_the_r_mapping():
    def spelt(value):
        vector = f"c({', '.join(map(str, np.ravel(value)))})"
        return f"matrix({vector}, {len(value)})" if np.ndim(value) == 2 else vector

    lines, densities = [], []
    for name, _, call in MAPPING:
        params, x, density = member(name)
        values = ", ".join(f"{key} = {spelt(value)}" for key, value in (params | {"x": x}).items())
        lines.append(f'cat(sprintf("%.15g\\n", with(list({values}), {call})))')
        densities.append(density)
    ran = subprocess.run(["Rscript", "-"], input="\n".join(lines), capture_output=True, text=True)
    if "there is no package" in ran.stderr:
        pytest.skip(ran.stderr)
    assert [*map(float, ran.stdout.split())] == pytest.approx(densities, rel=1e-9), ran.stderr
