PYTHON ?= python3
VENV ?= .venv
CASE ?=
SPECS ?= specs
BENCH_OPTIONS ?=

BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
PYTEST := $(BIN)/python -m pytest

.PHONY: help install demo examples test test-slurm test-browser lint lock calibrate modes verify bench bench-power bench-select scaling

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1|/p' Makefile | awk -F'|' '{printf "%-16s %s\n", $$1, $$2}'

install: $(INSTALLED) ## create .venv with the locked dependencies

$(INSTALLED): pyproject.toml requirements-dev.lock
	@$(PYTHON) -c 'import sys; sys.exit("bglm needs Python 3.11 or later: make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements-dev.lock --editable '.[dev]'
	touch $@

demo: $(INSTALLED) ## install everything and fit a multilevel model
	$(BIN)/bglm fit specs/sleepstudy.yaml
	@echo "The results are in $(CURDIR)/results/sleepstudy"

examples: $(INSTALLED) ## run every spec of the gallery, with its report
	$(BIN)/bglm run specs/*.yaml

test: $(INSTALLED) ## run the tests
	$(PYTEST) --numprocesses auto --maxprocesses 4 --dist loadfile

test-slurm: $(INSTALLED) ## run the cluster tests on a one-node Slurm, as root
	$(BIN)/bglm setup --toolchain-only
	tests/slurm/with-slurm.sh $(PYTEST) tests/slurm

test-browser: $(INSTALLED) ## open reports in Chromium, which must be on PATH or in CHROMIUM
	BGLM_TEST_BROWSER=1 $(PYTEST) tests/browser

lint: $(INSTALLED) ## check style, types and the layers of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: ## lock the dependencies again, for every platform and Python
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command 'make lock' --output-file requirements-dev.lock pyproject.toml

calibrate: $(INSTALLED) ## simulation-based calibration of every fast path
	$(BIN)/python benchmarks/calibrate.py

modes: $(INSTALLED) ## fit random multimodal problems, and hold the answers to quadrature
	$(BIN)/python -m benchmarks.modes

verify: $(INSTALLED) ## verify every spec of the gallery, or of SPECS=folder; CASE=name verifies one
	$(BIN)/python -m benchmarks.verify $(SPECS) $(CASE)

bench: $(INSTALLED) ## time bglm beside its peers; CASE=name runs one case, or one set such as held-out
	$(BIN)/python -m benchmarks.run $(BENCH_OPTIONS) $(CASE)
	$(if $(CASE)$(BENCH_OPTIONS),,$(BIN)/python -m benchmarks.power)
	$(if $(CASE)$(BENCH_OPTIONS),,$(BIN)/python -m benchmarks.selection)

bench-power: $(INSTALLED) ## time 1,000 simulated studies beside a loop of brms's update()
	$(BIN)/python -m benchmarks.power

bench-select: $(INSTALLED) ## time bglm select beside projpred
	$(BIN)/python -m benchmarks.selection

scaling: $(INSTALLED) ## time bglm on ten times the rows and groups
	$(BIN)/python -m benchmarks.scaling
