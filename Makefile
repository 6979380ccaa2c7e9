# Every target sets up .venv/ first, and needs only Python 3.11, make and a C++ compiler.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist loadfile
# The tests start thousands of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: nightly test test-full test-slow lint setup

nightly: setup
	@$(BIN)/raiden-perf nightly $(ARGS)

test: setup
	$(PYTEST) -m "not full and not xla"

# Tests that start real services or run many nights, and the C++ tests under the sanitizers.
test-full: setup native-test
	$(PYTEST) -m "full and not slow and not xla"

# Whole nights on real wheels, which do not fit in CI's time.
test-slow: setup
	$(PYTEST) -m slow

lint: setup native-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed native

# The `native` target builds the engine, so that a change to it costs no new install.
.venv/installed: pyproject.toml constraints.txt
	@echo "Setting up .venv/; the first time, this takes a few minutes."
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt \
		-C wheel.cmake=false -C editable.mode=inplace --editable ".[dev]"
	touch $@

include native/checks.mk tests/xla.mk tests/tpu.mk tests/python312.mk tests/airflow.mk
