PYTHON ?= python3
# The release that the checks run on. Set TORCH=torch to take the newest.
TORCH ?= torch==2.13.0
BIN := .venv/bin
# Of the dependencies' many modules, only those that get imported are compiled, and then kept.
INSTALL := $(BIN)/pip install -q --no-compile
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-lowest test-cluster lint pytest docs bench

demo: .venv/.core
	$(BIN)/pointcarlo demo

test: .venv/.dev
	$(MAKE) -j2 lint pytest

# make test-quick TESTS=tests/io runs other tests, still without those of the Triton kernels.
TESTS ?= tests/test_public_api.py tests/test_structures.py tests/test_hierarchy.py tests/nn/test_monte_carlo.py tests/io/test_read.py
test-quick: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -x -k "not gpu" $(TESTS)

# This downgrades .venv to the lower bounds in pyproject.toml. It leaves out mypy, because old
# releases have other type stubs.
test-lowest: | $(BIN)/python
	sed -nE 's/.*"([a-z0-9-]+)(\[[a-z]+\])?>=([0-9.]+)".*/\1==\3/p' pyproject.toml > .venv/lowest.txt
	$(INSTALL) --constraint .venv/lowest.txt -e ".[dev]"
	$(PYTEST)

# This needs Linux and root. It runs Ray and torchrun on test hosts in namespaces of their own.
test-cluster: .venv/.dev
	POINTCARLO_TEST_CLUSTER=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q tests/cluster

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/.dev
	$(PYTEST)

docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict
	@echo "Open site/index.html. To search it too, run $(BIN)/mkdocs serve."

# make bench FILES=tile.laz also runs on your own files, and makes its surveys of the first.
bench: .venv/.bench
	$(BIN)/python -m benchmarks $(FILES)
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.survey $(firstword $(filter %.las %.laz,$(FILES)))

# The pip that comes with Python 3.11 takes twice as long to resolve the dependencies.
$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(INSTALL) --upgrade pip

.venv/.core: pyproject.toml | $(BIN)/python
	$(INSTALL) "$(TORCH)" -e .
	touch $@

.venv/.dev .venv/.docs .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) "$(TORCH)" -e ".[$*]"
	touch $@
