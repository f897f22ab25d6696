PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench-scores bench-speed

demo: .venv/.installed
	run=$$($(BIN)/rlkit train dqn CartPole-v1) && $(BIN)/rlkit eval "$$run" --episodes 100

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/.installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p rlkit
	$(BIN)/lint-imports

bench-scores: .venv/.installed-for-tests
	$(BIN)/pip install -q -e '.[box2d]'
	$(BIN)/python -m benchmarks.scores

bench-speed: .venv/.installed-for-tests .venv-peers/.installed
	$(BIN)/python -m benchmarks.speed.throughput; missed=$$?; $(BIN)/python -m benchmarks.speed.to_score && exit $$missed

.venv-peers/.installed: benchmarks/speed/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-for-tests: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e '.[test]'
	touch $@ .venv/.installed
