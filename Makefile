PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled on first use, since few of those installed are ever imported.
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench fuzz docs

demo: .venv/.base
	$(BIN)/profetl run pipelines/cluster.yaml
	$(BIN)/profetl summary out/cluster

test: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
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

.venv/.dev .venv/.fuzz: .venv/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[$*]'
	touch $@ .venv/.base
