PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-bounds lint bench figures

demo: $(VENV)/.has-core
	$(BIN)/routing compare sndlib/geant --losses bursts

test: $(VENV)/.has-test
	$(PYTEST)

# Kernels do not check their indices, so the exactness tests also run with numba's checks on.
test-bounds: $(VENV)/.has-test
	NUMBA_BOUNDSCHECK=1 $(PYTEST) tests/graphs/test_search.py tests/graphs/test_forest.py \
		tests/routing/policies/test_exactness.py tests/routing/policies/test_router*.py \
		tests/frozen/test_damaged.py \
		tests/routing/test_simulation.py tests/routing/load/test_static.py tests/routing/load/test_rounds.py \
		tests/routing/load/test_packets.py \
		tests/routing/load/test_zero_metrics.py

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Rewrites the tables of docs/performance.md. Run nothing else meanwhile.
bench: $(VENV)/.has-bench
	$(BIN)/pytest bench --benchmark-json $(VENV)/bench.json --benchmark-quiet
	$(BIN)/python -m bench.tables $(VENV)/bench.json

# Rewrites the docs' pictures and their tables of loss and regret.
figures: $(VENV)/.has-core
	$(BIN)/python -m bench.figures
	$(BIN)/python -m bench.load_figures
	$(BIN)/python -m bench.queue_figures

$(VENV)/.has-core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

# Edsger's wheel needs AVX-512, and crashes on a processor without it.
$(VENV)/.has-bench: PIP_OPTIONS = --no-binary edsger

$(VENV)/.has-%: $(VENV)/.has-core
	$(BIN)/pip install --quiet $(PIP_OPTIONS) --editable ".[$*]"
	touch $@
