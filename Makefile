PYTHON ?= python3
BIN := .venv/bin
# Runs a command in a network namespace that has loopback alone, since Ray would contact outside addresses.
OFFLINE := unshare -rn sh -c 'ip link set lo up && exec "$$@"' --
# The tests' install compiles no bytecode, since they import few of its modules. Python must then keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-ray test-lowest lint bench-scores bench-speed bench-ray

demo: .venv/.installed
	run=$$($(BIN)/rlkit train auto CartPole-v1 --steps 50k) && $(BIN)/rlkit eval "$$run" --episodes 100

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

test-ray: .venv/.installed-for-tests
	$(OFFLINE) $(BIN)/pytest -q -m ray

# The tests, with each required package at the lowest version that setup.cfg allows. TESTS=... chooses some.
test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/pytest -q $(or $(TESTS),-n 2 --dist worksteal)

lint: .venv/.installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p rlkit
	$(BIN)/lint-imports

bench-scores: .venv/.installed-for-tests
	$(BIN)/pip install -q -e '.[box2d]' highway-env minigrid 'shimmy[dm-control]'
	for suite in applied classic discrete continuous atari mujoco; do \
		$(BIN)/rlkit bench $$suite --out benchmarks/results/$$suite || exit; done
	$(BIN)/python -m benchmarks.make_datasets
	for suite in timed defaults others memory hindsight datasets speed_options atari_options; do \
		$(BIN)/rlkit bench benchmarks/$$suite.toml --out benchmarks/results/$$suite || exit; done
	$(BIN)/python -m benchmarks.games tic-tac-toe kuhn leduc connect-four
	$(BIN)/python -m benchmarks.sets ppo-padded ppo-sequence dqn-padded dqn-sequence auto-tour

bench-ray: .venv/.installed-for-tests
	$(OFFLINE) $(BIN)/python -m benchmarks.cluster

# AGAINST=PATH compares with another checkout of rlkit too.
bench-speed: .venv/.installed-for-tests .venv-peers/.installed
	$(BIN)/python -m benchmarks.speed.breakdown
	$(BIN)/python -m benchmarks.speed.throughput
	$(BIN)/python -m benchmarks.speed.batched $(if $(AGAINST),--against $(AGAINST))
	$(BIN)/python -m benchmarks.speed.to_score
ifdef AGAINST
	$(BIN)/python -m benchmarks.speed.pace --against $(AGAINST)
	$(BIN)/python -m benchmarks.speed.five_minutes --against $(AGAINST)
endif

.venv-peers/.installed: benchmarks/speed/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@

.venv-lowest/.installed: setup.cfg
	$(PYTHON) -m venv .venv-lowest
	sed -n '/^install_requires/,/^$$/s/>=/==/p' setup.cfg > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install -q --no-compile -c .venv-lowest/lowest.txt -e '.[test]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-for-tests: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q --no-compile -e '.[test]'
	touch $@ .venv/.installed
