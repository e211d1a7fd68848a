PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
# An earlier `pip install .` leaves its compiled kernels there, and that folder would hide the clone.
LEFTOVERS := $(VENV)/lib/python*/site-packages/torchup

# Without its cache of bytecode, every process that a test starts would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest lint docs benchmark test-gpu benchmark-gpu compile-gpu

demo: $(VENV)/.installed
	$(BIN)/torchup explore river-swim --steps 2000 --trials 10 --out runs/demo.csv
	@printf '\nThe cautious policy from the first trial:\n\n'
	@$(BIN)/torchup solve runs/demo.csv --gamma 0.95 --xi 3 --action-names left,right
	@printf '\nTo see the run: $(BIN)/tensorboard --logdir runs\n'

# The lint and the site each use one core, so they take turns beside the tests.
test: $(VENV)/.installed-dev
	$(MAKE) --no-print-directory --jobs=2 pytest lint docs

# One thread a worker: the tests are many and small.
pytest: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses=2 --dist=worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A warning is an error: a broken link, a page in no table of contents, a public name with no entry.
docs: $(VENV)/.installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site
	@echo 'The manual is at build/site/index.html'

benchmark: $(VENV)/.installed-dev
	$(BIN)/python -m experiments.benchmarks

# Compiles the CUDA online loops for sm_90. It needs no GPU.
compile-gpu: $(VENV)/.installed
	$(PIP) install --editable ".[cuda]"
	$(BIN)/python -m experiments.compile_cuda

# These two install nothing: they run on the GPU machine's own Python and torch.
test-gpu:
	$(PYTHON) -m pytest -m gpu -rs tests/gpu

benchmark-gpu:
	$(PYTHON) -m experiments.benchmarks --device cuda

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(PIP) install torch==2.13.0 --editable .
	rm -rf $(LEFTOVERS)
	touch $@

# Only a data file of icu-sepsis and one class of the plant are used, so the old gym stays out.
# The tests import few of the installed modules, so compiling them all would waste a minute.
# The pip that comes with Python 3.11 takes twice as long as a recent one.
$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(PIP) install "pip>=26"
	$(PIP) install --no-compile --editable ".[dev]"
	rm -rf $(LEFTOVERS)
	$(PIP) install --no-deps icu-sepsis industrial-benchmark-python
	touch $@ $(VENV)/.installed
