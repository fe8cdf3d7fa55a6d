PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: run test lint versions bench

run: .venv/has-product
	$(BIN)/stepwire train CartPole-v1 --stop-at 475

test: .venv/has-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# What mypy infers can depend on the order of a set, so the hash seed is fixed.
lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PYTHONHASHSEED=0 $(BIN)/mypy
	$(BIN)/lint-imports

# A short run at the lowest declared versions, and one on conda-forge's newest Python.
versions:
	.ci/other-versions

bench: .venv/has-bench

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	touch $@
