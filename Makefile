PYTHON ?= python3
CONFIG ?= configs/d4pg.yaml
BIN := .venv/bin

# Modules are compiled on first use, which is far quicker than compiling them all, as long as the result is kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install train test lint gpu bounds

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

train: install
	$(BIN)/python -m lit_tennis.fit --config $(CONFIG) $(ARGS)

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu: install
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.gpu

# Each end downloads its own torch, so this is not part of CI.
bounds: install
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	PATH="$(CURDIR)/$(BIN):$$PATH" tests/bounds.sh lowest-direct highest
