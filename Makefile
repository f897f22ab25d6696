PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.installed
	run=$$($(BIN)/rlkit train dqn CartPole-v1) && $(BIN)/rlkit eval "$$run" --episodes 100

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/.installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p rlkit
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-for-tests: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e '.[test]'
	touch $@ .venv/.installed
