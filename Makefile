PYTHON ?= python3
BIN := .venv/bin
# Runs a command in a network namespace that has loopback alone, since Ray would contact outside addresses.
OFFLINE := unshare -rn sh -c 'ip link set lo up && exec "$$@"' --
# The tests' install compiles no bytecode, since they import few of its modules. Python must then keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-ray lint bench-scores bench-speed bench-ray

demo: .venv/.installed
	run=$$($(BIN)/rlkit train dqn CartPole-v1) && $(BIN)/rlkit eval "$$run" --episodes 100

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

test-ray: .venv/.installed-for-tests
	$(OFFLINE) $(BIN)/pytest -q -m ray

lint: .venv/.installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p rlkit
	$(BIN)/lint-imports

bench-scores: .venv/.installed-for-tests
	$(BIN)/pip install -q -e '.[box2d]'
	for suite in classic atari mujoco; do $(BIN)/rlkit bench $$suite --out benchmarks/results/$$suite || exit; done
	$(BIN)/rlkit bench benchmarks/others.toml --out benchmarks/results/others

bench-ray: .venv/.installed-for-tests
	$(OFFLINE) $(BIN)/python -m benchmarks.cluster

bench-speed: .venv/.installed-for-tests .venv-peers/.installed
	$(BIN)/python -m benchmarks.speed.breakdown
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
	$(BIN)/pip install -q --no-compile -e '.[test]'
	touch $@ .venv/.installed
