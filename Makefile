# Every target installs what it needs into $(VENV). It takes only Python 3.11 or later, and make.

PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
PYTEST_FLAGS ?= -n auto --maxprocesses 8 --dist worksteal
BIN := $(VENV)/bin

.PHONY: demo test quick lint format clean

# Compile, save and load a NumPy program, and time it beside Python. It needs no PyTorch.
demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

# The tests that are not marked slow.
quick: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(PYTEST_FLAGS) -m "not slow"

# mypy reads the types of PyTorch, which comes with the tests' packages.
lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/.installed-lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

clean:
	rm -rf build dist *.egg-info .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/.installed

.NOTPARALLEL:
