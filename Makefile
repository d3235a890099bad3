PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test wheel lowest newest lint docs serve stress calibrate accuracy bench sweep large

demo: .venv/.package
	$(BIN)/thetahat compare examples/simulated_floods.csv --y flow --by river --quantile 0.99

test: .venv/.test
	$(BIN)/pytest --quiet --numprocesses auto --dist loadgroup

wheel: .venv/.build
	$(BIN)/uv build --quiet --wheel --clear

# `lowest` and `newest` install the wheel afresh, without the constraints, and run these tests on it.
SLICE ?= tests/test_examples.py tests/api/test_grid_fits.py tests/api/test_sklearn_estimators.py tests/cli/test_at.py \
	tests/data/test_column_types.py tests/data/test_files.py tests/families/test_distributions.py \
	tests/models/test_formula_meaning.py tests/models/test_problem.py tests/report tests/estimators/test_structures.py \
	tests/results/test_saving.py::test_files_of_the_first_format_open
TOOLS := hypothesis joblib mpmath openpyxl pint polars pytest pytest-xdist statsmodels xarray
NEWEST_PYTHON ?= python3.15
UV_INSTALL = $(BIN)/uv pip install --quiet --python build/$@
TEST_SLICE = build/$@/bin/pytest --quiet --numprocesses auto --dist loadgroup $(SLICE)

lowest: wheel
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/$@
	$(UV_INSTALL) --resolution lowest-direct --all-extras --requirements pyproject.toml
	$(UV_INSTALL) dist/*.whl $(TOOLS)
	$(TEST_SLICE) tests/estimators/test_nuts_densities.py -W ignore::pyparsing.warnings.PyparsingDeprecationWarning

# nutpie has no wheel for this Python, so only `lowest` tests NUTS.
newest: wheel
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) build/$@
	$(UV_INSTALL) "$$(echo dist/*.whl)[dask,sklearn]" arviz $(TOOLS)
	$(TEST_SLICE)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

docs: .venv/.docs
	$(BIN)/mkdocs build

serve: .venv/.docs
	$(BIN)/mkdocs serve --open

FITS ?= 20000
MIXTURES ?= 400
CLUSTERS ?= 1000
stress: .venv/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python tests/stress.py $(FITS)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python tests/stress_clusters.py $(CLUSTERS)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python tests/stress_mixtures.py $(MIXTURES)

calibrate: .venv/.test
	cd tests && OPENBLAS_NUM_THREADS=1 THETAHAT_THREADS=1 ../$(BIN)/python -m calibration.run $(ONLY)

accuracy: .venv/.package
	$(BIN)/python benchmarks/accuracy.py

bench: .venv/.peers
	$(BIN)/python benchmarks/run.py $(ONLY)

sweep: .venv/.peers
	$(BIN)/python benchmarks/sweep.py $(ONLY)

large: .venv/.peers
	$(BIN)/python benchmarks/large.py $(FOLDER)

.venv/.package: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable .
	touch $@

# A dependency group of pyproject.toml
.venv/.%: .venv/.package
	$(INSTALL) --group $*
	touch $@
