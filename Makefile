PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-avx2 lint bench docs

demo: $(VENV)/.product
	$(BIN)/dclust example digits out/digits.zarr --force
	$(BIN)/dclust run jobs/digits.toml

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --dist loadfile

# The kernels take another shape, and other instructions, without AVX-512.
test-avx2: $(VENV)/.test
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx,+avx2,+fma,+bmi,+bmi2,+popcnt \
		$(BIN)/pytest -q -n auto --dist loadfile tests/kernels

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(WORKLOADS)

# From scratch, since Sphinx would not check the links of unchanged pages. Any warning fails the build.
docs: $(VENV)/.docs
	rm -rf out/docs docs/site/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . out/docs
	cp out/docs/README.html out/docs/index.html
	@echo "The manual is at out/docs/index.html"

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.product: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	touch $@

$(VENV)/.%: pyproject.toml | $(VENV)/.product
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable . --group $*
	touch $@
