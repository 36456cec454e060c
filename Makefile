PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest --numprocesses auto --dist loadgroup
OLDEST ?= .venv/oldest
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || true)
# The pinned releases need Python 3.11. An older one gets the newest that it can have.
PINS = $(shell $(PYTHON) -c 'import sys; print("--constraint constraints.txt" * (sys.version_info >= (3, 11)))')

.PHONY: demo test lint-page test-slow test-slurm test-oldest install-oldest

demo: .venv/installed
	$(BIN)/python -m sweeps.launch grid.yaml

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python $(PYTEST) -m 'not slow'

# The live page's JavaScript. Needs Node.js.
lint-page:
	npx --yes @biomejs/biome@2.6.12 check --error-on-warnings

test-slow: .venv/installed
	$(BIN)/python $(PYTEST) -m slow

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PINS) --editable '.[dev]'
	touch $@

# The Slurm recipes, under a Slurm that the tests start. Needs root, and Debian's slurm-wlm or the like.
test-slurm: .venv/installed
	$(BIN)/pytest tests/slurm/check_recipe.py

# The tests, on the oldest Python and libraries that pyproject.toml admits.
test-oldest: install-oldest $(OLDEST)-stage/bin/python
	SWEEPS_TEST_STAGE_PYTHON=$(abspath $(OLDEST))-stage/bin/python $(OLDEST)/bin/python $(PYTEST)

install-oldest: $(OLDEST)/bin/python
	$< -m pip install --quiet --constraint constraints-oldest.txt --editable '.[test]'

# conda-forge has a CPU build of torch; pip would fetch several GB of CUDA libraries with it.
$(OLDEST)/bin/python:
ifneq ($(CONDA),)
	$(CONDA) create --quiet --yes --prefix $(abspath $(OLDEST)) --override-channels --channel conda-forge \
		python=3.10 pip pytorch-cpu=2.5 numpy=1.26 'libblas=*=*openblas'
else
	python3.10 -m venv $(OLDEST)
endif

# The oldest Python that a stage may name as its own.
$(OLDEST)-stage/bin/python:
ifneq ($(CONDA),)
	$(CONDA) create --quiet --yes --prefix $(abspath $(OLDEST))-stage --override-channels --channel conda-forge python=3.9
else
	python3.9 -m venv $(OLDEST)-stage
endif
