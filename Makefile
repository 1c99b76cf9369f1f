# Each target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test parity bench lint docs

demo: .venv/.base
	$(BIN)/rushlight demo

test: .venv/.test
	$(BIN)/pytest -q -n auto $(ARGS)

parity: .venv/.test .venv/.peers
	$(BIN)/pytest -q -n 2 --dist worksteal tests/parity $(ARGS)

bench: .venv/.peers
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.%: .venv/.base
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
