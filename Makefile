# Every target installs what it needs into $(VENV). It takes only Python 3.11 or later, and make.

PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
PYTEST_FLAGS ?= -n auto --maxprocesses 8 --dist worksteal
BIN := $(VENV)/bin
NEWEST_PYTHON ?= 3.15
NEWEST := $(VENV)/python$(NEWEST_PYTHON)
# Python compiles the few modules that get imported. pip would compile them all.
INSTALL := -m pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test quick newest lint format docs gpu-kit clean

# Compile, save and load a NumPy program, and time it beside Python. It needs no PyTorch.
demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

# What the tests, the linters and the manual need, in one step.
install: $(VENV)/.installed-test,lint,docs
	touch $(addprefix $(VENV)/.installed-,test lint docs)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

# The tests that are not marked slow.
quick: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(PYTEST_FLAGS) -m "not slow"

# The quick tests of NumPy and Python, on the newest version of each. It needs no PyTorch.
newest: $(NEWEST)/.installed
	$(NEWEST)/bin/python -m pytest $(PYTEST_FLAGS) -m "not slow" tests/frontend/numpy tests/frontend/python

# mypy reads the types of PyTorch, which comes with the tests' packages.
lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/.installed-lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# The manual as a site, in build/site. A broken link or a page outside the menu fails it.
docs: $(VENV)/.installed-docs
	$(BIN)/python -m mkdocs build --strict

# A folder that checks and races CUDA programs on any GPU machine: `python build/gpu-kit/run.py`.
# It takes a tenth of the whole programs, to stay under 50 MB.
gpu-kit: $(VENV)/.installed-test
	$(BIN)/python benchmarks/gpu_kit/build.py --every 10

clean:
	rm -rf build dist *.egg-info .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python $(INSTALL) .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python $(INSTALL) ".[$*]"
	touch $@ $(VENV)/.installed

$(NEWEST)/bin/python:
	@if command -v python$(NEWEST_PYTHON) >/dev/null && python$(NEWEST_PYTHON) -m venv $(NEWEST); then :; \
	elif command -v micromamba >/dev/null; then \
		rm -rf $(NEWEST) && micromamba create --quiet --yes --prefix $(abspath $(NEWEST)) \
			--channel conda-forge python=$(NEWEST_PYTHON) pip; \
	else \
		echo "make newest needs python$(NEWEST_PYTHON), or micromamba to install it" >&2; exit 1; \
	fi

$(NEWEST)/.installed: pyproject.toml | $(NEWEST)/bin/python
	$(NEWEST)/bin/python $(INSTALL) . --upgrade numpy pytest pytest-xdist
	touch $@

.NOTPARALLEL:
