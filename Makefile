# Every target sets up .venv by itself. `make` alone lists them.

BIN := .venv/bin
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: chaos wire-baseline store-fixture
.PHONY: help install demo test test-system test-all test-image lint generate constraints bench wheel
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-14s %s\n", $$1, $$2}'

install: .venv/.dev ## Install Covey and the development tools into .venv

demo: .venv/.runtime ## Land a backlog over three nodes, and kill one twice on the way
	@$(BIN)/covey demo $(ARGS)

test: .venv/.dev ## Run the tests that need only Python and git
	@$(BIN)/python -m compileall -q peer node
	$(BIN)/pytest -m "not system" -n auto --maxprocesses 8 --dist loadgroup --no-loadscope-reorder $(ARGS)

test-system: .venv/.dev ## Run the tests that need more, such as real agents and plain installs: see CONTRIBUTING.md
	@$(BIN)/python -m compileall -q peer node
	$(BIN)/pytest -m system -n auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder $(ARGS)

# One process more than there are cores uses the time in which the others wait.
test-all: .venv/.dev ## Run both sets of tests in one pool, which is quicker than one after the other
	@$(BIN)/python -m compileall -q peer node
	$(BIN)/pytest -n $$(($$(nproc) + 1)) --maxprocesses 4 --dist loadgroup --no-loadscope-reorder $(ARGS)

test-image: .venv/.dev wheel dist/image/base ## Build the image and run three nodes from it; needs root, buildah and debootstrap
	$(BIN)/python -m pip download --quiet --disable-pip-version-check --constraint constraints.txt \
		--python-version 3.11 --only-binary :all: --dest dist/image/wheels hatchling $$(ls -t dist/covey-*.whl | head -1)
	$(BIN)/pytest tests/deploy/image.py $(ARGS)

dist/image/base:
	mkdir -p dist/image
	debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm $@.new
	mv $@.new $@

chaos: .venv/.dev ## As root: 100,000 tasks on five nodes through 200 faults; ARGS=--help
	@$(BIN)/python -m tests.chaos $(ARGS)

lint: .venv/.dev ## Check style, types, imports, the wire contract and the generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate.py --check
	$(BIN)/python scripts/settings_page.py --check
	$(BIN)/python scripts/interface.py --check
	@command -v buf >/dev/null || { echo "buf is not on PATH. CONTRIBUTING.md says how to get it." >&2; exit 1; }
	cd proto && env buf lint
	cd proto && env buf breaking --against baseline.binpb

generate: .venv/.dev ## Write peer/covey/v1 from proto/, and docs/settings.md, docs/interface.txt and schema.sql from the code
	$(BIN)/python scripts/generate.py
	$(BIN)/python scripts/settings_page.py
	$(BIN)/python scripts/schema.py
	$(BIN)/python scripts/interface.py

wire-baseline: ## At a release: make today's wire contract the one that later changes must not break
	cd proto && env buf build --exclude-source-info --output baseline.binpb

store-fixture: .venv/.dev ## At a release: keep a small home in today's store format, for later versions to open
	$(BIN)/python -m tests.upgrades.homes

# It does not install the old pins, since it must work when they no longer fit pyproject.toml.
constraints: .venv/.made ## Pin the newest versions that pyproject.toml allows
	$(BIN)/python scripts/pin.py

bench: export PATH := $(PATH):$(CURDIR)/.bench/programs/bin
bench: .bench/venv/.ready ## Measure Covey beside other systems, in about 40 minutes; ARGS=--help
	@# Without micromamba, the benchmark itself says which program is missing.
	@{ command -v redis-server && command -v temporal || ! command -v micromamba; } >/dev/null || \
		micromamba create --yes --quiet --prefix "$(CURDIR)/.bench/programs" --channel conda-forge \
		redis-server=8.8 temporalio-cli=1.7 >&2
	@.bench/venv/bin/python -m compileall -q peer node benchmarks
	@.bench/venv/bin/python -m benchmarks $(ARGS)

wheel: .venv/.made ## Build dist/covey-*.whl
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .

.venv/.made:
	@test -n "$(PYTHON)" || { echo "Covey needs Python 3.11 or later. Name yours: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	@touch $@

.venv/.runtime: .venv/.made pyproject.toml constraints.txt
	@echo "Installing Covey into .venv"
	@$(INSTALL) --editable .
	@# pip compiles the libraries but not an editable package, and every node that starts would pay for it.
	@$(BIN)/python -m compileall -q peer node
	@touch $@

.venv/.dev: .venv/.made pyproject.toml constraints.txt
	@echo "Installing Covey and the development tools into .venv"
	@$(INSTALL) --editable '.[dev]'
	@$(BIN)/python -m compileall -q peer node
	@touch .venv/.runtime $@

# Apart from .venv, because Celery demands another version of `packaging`. All other pins hold.
.bench/venv/.ready: .venv/.made pyproject.toml constraints.txt benchmarks/requirements.txt
	@echo "Installing Covey and the systems that it is measured beside into .bench/venv" >&2
	@$(BIN)/python -m venv .bench/venv
	@grep -v '^packaging==' constraints.txt >.bench/constraints.txt
	@.bench/venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint .bench/constraints.txt \
		--editable . --requirement benchmarks/requirements.txt
	@touch $@
