PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder
# Modules are compiled when first used, not at install. Without that cache every worker would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick lint docs install

demo: install
	$(BIN)/kiteray demo

test: install
	$(PYTEST)

test-quick: install
	$(PYTEST) -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/python docs/make_commands.py > docs/commands.md
	$(BIN)/python docs/make_api.py > docs/api.md

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
