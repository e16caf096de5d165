# Each target sets up what it needs in .venv. `make demo ARGS="photo.png --plot out.png"` passes arguments on.
PYTHON ?= python3
BIN := .venv/bin

# The install byte-compiles nothing, as most modules are never imported. Python must then keep those that are.
unexport PYTHONDONTWRITEBYTECODE

# The install builds every kernel. This rebuilds those whose sources have been edited since.
KERNELS := $(BIN)/python -m tensorzip.kernels.warmup

# Every build from this checkout, for any processor, takes from here what has been compiled from the same sources.
export TENSORZIP_BUILD_CACHE ?= $(CURDIR)/.venv/kernels

.PHONY: demo test lint bench dist

demo: .venv/installed-plot
	$(KERNELS)
	$(BIN)/python scripts/compare_png.py $(ARGS)

test: .venv/installed-test
	$(KERNELS)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev
	$(KERNELS)
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv run --python=same --show-stderr $(ARGS)

dist: .venv/installed-dev
	TENSORZIP_RELEASE=1 $(BIN)/python -m build $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv --upgrade-deps .venv

# One stamp for each extra of pyproject.toml. `dev` includes `test`, which includes `plot`.
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*]"
	@touch $@ $(if $(filter dev,$*),.venv/installed-test) $(if $(filter dev test,$*),.venv/installed-plot)
