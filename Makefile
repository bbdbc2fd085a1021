# `make VENV=path` uses another environment.
VENV ?= .venv
PYTHON ?= python3
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/.howdeep-installed

.PHONY: install demo test test-install lint format contracts benchmark

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/howdeep demo

# Idle threads must not spin, or the two workers slow each other down.
test: lint
	OPENBLAS_THREAD_TIMEOUT=4 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder --durations=10

test-install: $(READY)
	$(BIN)/pytest -m install

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

contracts: $(READY)
	$(BIN)/python proto/generate.py

benchmark: $(READY)
	$(BIN)/python -m benchmarks
