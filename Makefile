PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test lint bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/eo-fill demo

# Compiled first, since tests start many processes. One thread each, as on a Dask worker.
test: install
	$(BIN)/python -m compileall -q eo_fill flows
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup

bench: install
	$(BIN)/python -m benchmarks $(PARTS)

bench-gpu: install
	$(BIN)/python -m benchmarks --gpu step full

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
