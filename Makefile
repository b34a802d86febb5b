PYTHON ?= python3
ARGS ?= env=Pendulum-v1 policy=sac
DEBIAN := g++ clang git chromium iproute2 postgresql
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PIP := -m pip install --quiet --constraint constraints.txt
MAMBA := micromamba create --yes --quiet --override-channels

.PHONY: system-packages run test test-quick test-compiled test-envs test-oldest test-slurm conda
.PHONY: check docs docs-serve format bench bench-offline

run: .venv/.run
	$(BIN)/python -m runner $(ARGS)

# The tests start hundreds of processes, which need not each compile the source.
test: .venv/.dev system-packages
	$(BIN)/python -m compileall -q runner
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

test-quick: .venv/.dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal -m "not slow"

# Compiles and exports every policy, where `test` takes one of each family.
test-compiled: .venv/.dev
	RUNNER_TEST_ALL_COMPILED=1 $(BIN)/python -m pytest -q -n auto tests/policies/test_contract*.py -k "compiled or kill"
	RUNNER_TEST_ALL_COMPILED=1 $(BIN)/python -m pytest -q -n auto tests/deploy/test_export.py

test-envs: .venv/.dev
	$(BIN)/python benchmarks/env_packages.py

test-oldest: .venv-oldest/.installed system-packages
	.venv-oldest/bin/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

# It starts a cluster of its own, and uses none of the packages' services.
test-slurm: DEBIAN := slurmctld slurmd slurm-client munge iproute2
test-slurm: .venv/.dev system-packages
	$(SUDO) sh tests/support/one_node_slurm.sh $(BIN)/python -m pytest -q tests/sweeps/test_slurm.py

# `runner` on a public channel is not this project, so the built channel is named.
conda: .venv-rattler/bin/rattler-build
	rm -rf dist/conda .venv-conda
	$< build --recipe conda/recipe.yaml --channel conda-forge --output-dir dist/conda
	$(MAMBA) --prefix "$(CURDIR)/.venv-conda" -c "$(CURDIR)/dist/conda" -c conda-forge "$(CURDIR)/dist/conda::runner" pytorch-cpu
	cd dist/conda && env -u PYTHONPATH micromamba run --prefix "$(CURDIR)/.venv-conda" python -m runner $(ARGS) engine.mode=compiled

check: .venv/.dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/codespell

# A broken link or anchor, or a page that the nav lacks, fails the build.
docs: .venv/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

docs-serve: .venv/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs serve --no-strict

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: .venv/.dev .venv-peers/.installed .venv-rejax/.installed .venv-rltools/.installed
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/rivals.py
	$(BIN)/python benchmarks/recurrent.py
	$(BIN)/python benchmarks/command.py
	$(BIN)/python benchmarks/shares.py

bench-offline: .venv/.dev .venv-d3rlpy/.installed
	$(BIN)/python benchmarks/offline.py
	$(BIN)/python benchmarks/offline_speed.py

# The tests need two compilers, a browser, and `ip` for a network namespace. This installs them on Debian.
system-packages:
	@if command -v apt-get > /dev/null && ! dpkg -s $(DEBIAN) > /dev/null 2>&1; then \
		$(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends $(DEBIAN); \
	fi

.venv/.run: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) --editable .
	touch $@

.venv/.dev: .venv/.run
	$(BIN)/python $(PIP) --editable '.[dev]'
	touch $@

.venv-oldest/.installed: pyproject.toml tests/support/lower_bounds.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python tests/support/lower_bounds.py > $(@D)/constraints.txt
	$(@D)/bin/python -m pip install --quiet --constraint $(@D)/constraints.txt --editable '.[dev]'
	touch $@

.venv-rattler/bin/rattler-build:
	$(MAMBA) --prefix "$(CURDIR)/.venv-rattler" -c conda-forge rattler-build

.venv-peers/.installed: benchmarks/peers.txt
.venv-d3rlpy/.installed: benchmarks/offline_peer.txt
.venv-rejax/.installed: benchmarks/peer_rejax.txt
.venv-rltools/.installed: benchmarks/peer_rltools.txt
.venv-peers/.installed .venv-d3rlpy/.installed .venv-rejax/.installed .venv-rltools/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@
