# Every target installs what it needs into .venv. ARGS adds options, as in: make bench SKILL=axi-review ARGS="--trials 3"
PYTHON ?= python3
GATE ?= none
VENV := .venv
BIN := $(VENV)/bin
export SKILL

# The local model's runtime is installed only where it will be used.
KEY := $(if $(strip $(ANTHROPIC_API_KEY)$(ANTHROPIC_AUTH_TOKEN)$(CLAUDE_CODE_OAUTH_TOKEN)),yes)
NAMED := $(ARGS) $(SKILLTRIAL_MODEL) $(SKILLTRIAL_JUDGE_MODEL)
CLOUDS := $(if $(CLAUDE_CODE_USE_BEDROCK)$(findstring bedrock:,$(NAMED)),$(VENV)/.has-bedrock) \
	$(if $(CLAUDE_CODE_USE_VERTEX)$(findstring vertex:,$(NAMED)),$(VENV)/.has-vertex)
LOCAL := $(if $(KEY),$(findstring local,$(NAMED))$(findstring SmolLM,$(NAMED))$(findstring smollm,$(NAMED)),local)
RUNNER := $(VENV)/.has-base $(CLOUDS) $(if $(LOCAL),$(VENV)/.has-local) $(if $(findstring kubernetes,$(ARGS)),$(VENV)/.has-kubernetes)
DEV := $(VENV)/.has-dev
# Each file goes to one worker, in the order that tests/conftest.py sets.
PYTEST := $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

.PHONY: help bench bench-all install test test-quick test-containers lint simulate perf perf-repository perf-local chaos cluster cluster-down test-cluster test-engine perf-engine
.NOTPARALLEL:

help:
	@echo 'make bench SKILL=NAME   Benchmark one skill. Add GATE=regression or GATE=badges to fail on a bad result.'
	@echo 'make bench-all          Benchmark every skill, and write the leaderboard.'
	@echo 'make install            Install skilltrial and the tools that the tests need into .venv.'
	@echo 'make test               Run the tests.'
	@echo 'make test-quick         Run the tests that need no container.'
	@echo 'make test-containers    Run the tests that need Docker.'
	@echo 'make lint               Run ruff and mypy, and check the import rules.'
	@echo 'make simulate           Simulate runs to measure how often the verdicts are wrong.'
	@echo 'make perf               Compare the speed of skilltrial with a plain Docker loop and with Harbor.'
	@echo 'make perf-repository    Measure trials whose workspace is a repository of 50,000 files.'
	@echo 'make perf-local         Measure the speed of the local models on each runtime.'
	@echo 'make chaos              Run 200 trials while model calls fail and the runner is killed.'
	@echo 'make cluster            Start a Kubernetes cluster for tests. make cluster-down removes it.'
	@echo 'make test-cluster       Run the Kubernetes tests on that cluster.'
	@echo 'make test-engine        Run the container tests on Docker Engine 26. This needs root.'
	@echo 'make perf-engine        Compare the speed of skilltrial with Inspect on Docker Engine 26.'

bench: $(RUNNER)
	@test -n "$$SKILL" || { echo 'error: No skill was given. Name one, as in: make bench SKILL=axi-review' >&2; exit 2; }
	@$(BIN)/skilltrial run --gate $(GATE) $(ARGS) -- "$$SKILL"

bench-all: $(RUNNER)
	@$(BIN)/skilltrial run --gate $(GATE) $(ARGS)

install: $(DEV)

test: $(DEV)
	$(PYTEST) -m "not cluster" $(ARGS)

test-quick: $(DEV)
	$(PYTEST) -m "not docker and not cluster" $(ARGS)

test-containers: $(DEV)
	$(PYTEST) -m "docker and not cluster" $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

simulate: $(DEV)
	@PYTHONPATH=tests $(BIN)/python -m perf.simulate $(ARGS)

perf: $(DEV)
	@PYTHONPATH=tests $(BIN)/python -m perf.overhead $(ARGS)

perf-repository: $(DEV)
	@PYTHONPATH=tests $(BIN)/python -m perf.repository $(ARGS)

perf-local: $(DEV)
	@PYTHONPATH=tests $(BIN)/python -m perf.local_speed $(ARGS)

chaos: $(DEV)
	@PYTHONPATH=tests $(BIN)/python -m perf.chaos $(ARGS)

test-engine: $(DEV)
	tests/engine/engine $(BIN)/pytest -m "docker and not cluster" tests/runner/sandboxes $(ARGS)

perf-engine: $(DEV)
	@PYTHONPATH=tests tests/engine/engine $(BIN)/python -m perf.overhead $(or $(ARGS),lifecycle inspect)

cluster: $(DEV)
	tests/cluster/cluster up

cluster-down:
	tests/cluster/cluster down

test-cluster: $(DEV)
	TEST_CLUSTER=1 $(BIN)/pytest -n 4 --dist worksteal -m cluster tests/runner/sandboxes $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'error: skilltrial needs Python 3.11 or later. Set PYTHON= to the path of one.' >&2; exit 2; }
	@$(PYTHON) -m venv $(VENV) || \
		{ rm -rf $(VENV); echo 'error: Python could not create a virtual environment. On Debian and Ubuntu, install python3-venv.' >&2; exit 2; }

EXTRAS_local := [local]
EXTRAS_kubernetes := [kubernetes]
EXTRAS_bedrock := [bedrock]
EXTRAS_vertex := [vertex]
EXTRAS_dev := [dev,local,kubernetes]

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	@echo 'Installing skilltrial$(EXTRAS_$*) into $(VENV)' >&2
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS_$*)'
	@touch $@
