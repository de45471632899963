# Only used to install uv where it is absent. uv finds or downloads the Python in .python-version.
PYTHON ?= python3
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)
BIN := .venv/bin
INSTALLED := .venv/.installed
# Installs into the environment that holds the rule's target.
UV_INSTALL = $(UV) pip install --quiet --python $(@D) --compile-bytecode --constraint constraints.txt
# torch's CPU build is a fifth of the size, but has a package index of its own. With a GPU, or where
# that index is unreachable, the next install takes the default build.
INSTALL_CPU_TORCH = nvidia-smi >/dev/null 2>&1 || UV_HTTP_RETRIES=0 $(UV_INSTALL) --torch-backend cpu torch 2>/dev/null || true
# JaxMARL's and Melting Pot's pinned versions have no builds for our Python.
PEER_PYTHON := 3.11
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test docs site lint pytest test-bounds install browser benchmark

demo: $(INSTALLED)
	@$(BIN)/combatrl train algorithms/ppo_combat.yaml --out $(RUN)
	@echo
	@$(BIN)/combatrl evaluate $(RUN) --env-config configs/env/gym_2v2_controlled_ranged.yaml
	@echo
	@$(BIN)/combatrl evaluate $(RUN) --report $(RUN)/report

test:
	@$(MAKE) --no-print-directory --jobs 2 install browser
	@$(MAKE) --no-print-directory --jobs 2 --keep-going lint site pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Updates the pages that are generated from the code. The tests fail if those are stale.
docs: $(INSTALLED)
	$(BIN)/python -m docs._generators
	@$(MAKE) --no-print-directory site
	@echo "Open docs/_site/index.html"

# A broken link or anchor, or a page that docs/index.md does not list, is an error.
site: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --nitpicky docs docs/_site

# A third process uses the time for which the others wait for Ray.
pytest: $(INSTALLED)
	@$(BIN)/python -m compileall -q combatrl
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

install: $(INSTALLED)

# The pages are tested in Chromium. Without one, those tests are skipped.
browser:
	@if ! command -v chromium >/dev/null && command -v apt-get >/dev/null && [ $$(id -u) = 0 ]; then \
		apt-get update -qq && apt-get install -qq --no-install-recommends chromium >/dev/null; fi

# Slower, since every kernel is compiled again with its indices checked.
test-bounds:
	NUMBA_BOUNDSCHECK=1 $(MAKE) pytest

benchmark: .venv/.benchmark-envs .venv-jaxmarl/.installed .venv-meltingpot/.installed .venv-pufferlib/.installed
	$(BIN)/python benchmarks/width.py
	$(BIN)/python benchmarks/stepping.py
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/objectives.py
	$(BIN)/python benchmarks/shields.py
	$(BIN)/python benchmarks/gridworlds.py
	$(BIN)/python benchmarks/sweeps.py
	$(BIN)/python benchmarks/reports.py
	$(BIN)/python benchmarks/balance.py
	$(BIN)/python benchmarks/replay_player.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/networks.py
	$(BIN)/python benchmarks/soak.py
	$(BIN)/python benchmarks/office_world.py
	$(BIN)/python benchmarks/pqn_throughput.py
	$(BIN)/python benchmarks/external_speed.py
	$(BIN)/python benchmarks/external_learning.py
	for name in $$(cd benchmarks && ../$(BIN)/python -c 'import learning; print(*learning.EXPERIMENTS)'); do \
		$(BIN)/python benchmarks/learning.py $$name; done

# Box2D builds from source, with swig on the path.
.venv/.benchmark-envs: $(INSTALLED)
	$(UV_INSTALL) swig mujoco imageio
	PATH="$(CURDIR)/$(BIN):$$PATH" $(UV_INSTALL) box2d-py
	@touch $@

.venv-uv/bin/uv:
	$(PYTHON) -m pip install -qq --no-deps --upgrade --target .venv-uv uv

$(INSTALLED): pyproject.toml constraints.txt .python-version | $(UV)
	@$(BIN)/python -V 2>/dev/null | grep -qF " $$(cat .python-version)." || $(UV) venv --quiet --clear --seed .venv
	@$(INSTALL_CPU_TORCH)
	$(UV_INSTALL) --editable '.[dev]'
	@touch $@

# JaxMARL pins its own NumPy and JAX, so it gets an environment of its own.
.venv-jaxmarl/.installed: benchmarks/jaxmarl-requirements.txt | $(UV)
	$(UV) venv --quiet --clear --python $(PEER_PYTHON) .venv-jaxmarl
	$(UV) pip install --quiet --python .venv-jaxmarl --requirement $<
	@touch $@

# Installing Melting Pot would download its bots. Its substrates run from the source archive.
.venv-meltingpot/.installed: benchmarks/meltingpot-requirements.txt | $(UV)
	$(UV) venv --quiet --clear --seed --python $(PEER_PYTHON) .venv-meltingpot
	$(UV) pip install --quiet --python .venv-meltingpot --requirement $<
	.venv-meltingpot/bin/pip download --quiet --no-deps --no-build-isolation --no-binary dm-meltingpot --dest .venv-meltingpot/source dm-meltingpot==2.4.1
	cd .venv-meltingpot/source && tar --extract --strip-components 1 --file *.tar.gz
	@touch $@

# PufferLib steps our games, so it gets our Python and dependencies. Its build needs a C++ compiler.
# NO_OCEAN skips its own envs and their downloads, but leaves a variable of its setup.py undefined.
# The short PATH hides a CUDA toolkit, with which the build fails on a machine without a GPU.
.venv-pufferlib/.installed: benchmarks/pufferlib-requirements.txt pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --clear $(@D)
	@$(INSTALL_CPU_TORCH)
	$(UV_INSTALL) --editable . --requirement $<
	mkdir $(@D)/build
	echo 'import builtins; builtins.c_extension_paths = []' > $(@D)/build/sitecustomize.py
	NO_OCEAN=1 PATH=/usr/bin:/bin PYTHONPATH=$(abspath $(@D)/build) $(UV_INSTALL) --no-cache --no-deps --no-build-isolation pufferlib==3.0.0
	@touch $@
