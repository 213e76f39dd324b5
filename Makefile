PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test coverage lint interop bench fuzz picture

demo: $(VENV)/.base
	@errorkit run -n 4 -- python examples/train.py; test $$? = 1

test: $(VENV)/.test
	$(BIN)/pytest -q -n 3

coverage: $(VENV)/.test
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -q -n 3
	$(BIN)/coverage combine -q
	$(BIN)/coverage report --fail-under 95

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These also need the Debian packages that .ci/run installs.
interop: $(VENV)/.test $(VENV)/.torch
	$(BIN)/pytest -q -o addopts=--import-mode=importlib tests/interop

bench: $(VENV)/.test $(VENV)/.torch
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/bench.py

fuzz: $(VENV)/.base
	$(BIN)/pip install -q atheris
	$(BIN)/python fuzz/fuzz.py log 600
	$(BIN)/python fuzz/fuzz.py error-file 600

picture: $(VENV)/.base
	$(BIN)/python docs/picture.py

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --disable-pip-version-check -e .
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install -q --disable-pip-version-check -e '.[$*]'
	@touch $@

$(VENV)/.torch: $(VENV)/.base
	$(BIN)/pip install -q --disable-pip-version-check torch==2.13.0 mpi4py 'dask[distributed]' hydra-core typer uv
	@touch $@
