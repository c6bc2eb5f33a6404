PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled on first use, since few of those installed are ever imported.
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile
PYTEST := $(BIN)/pytest -n auto --dist worksteal
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint bench fuzz docs

demo: .venv/.base
	$(BIN)/profetl run pipelines/cluster.yaml
	$(BIN)/profetl summary out/cluster

# The core, which needs nothing but Python.
test: .venv/.test
	$(PYTEST) -m 'not extended' --ignore tests/integration $(ARGS)

# Also Beam, stores, browsers, other tools and every real capture. ARGS='-m extended' runs only those.
test-all: .venv/.dev
	$(PYTEST) $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev .venv/plain/.base
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: .venv/.fuzz
	$(BIN)/python -m fuzz $(ARGS)

# Rewrites the pages and the JSON Schema that are made from the code.
docs: .venv/.base
	$(BIN)/python -m docs.generate

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(INSTALL) -e .
	touch $@

# What a user installs, for the benchmarks to time.
.venv/plain/.base: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv .venv/plain
	.venv/plain/bin/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/.test .venv/.lint .venv/.dev .venv/.fuzz: .venv/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[$*]'
	touch $@ .venv/.base
