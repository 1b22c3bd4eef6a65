PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
RUN := PYTHONPATH=$(abspath devtools):$(abspath tests) $(BIN)/python -m
MODULES := apps configs operators resources
SOURCES := pyproject.toml CMakeLists.txt $(shell find native -type f)
PIP := -m pip install --quiet
BUILD := -Cbuild-dir='build/{wheel_tag}' -Ccmake.define.HOLOPOOL_WERROR=ON

.PHONY: demo demo-simulated test test-slow lint test-all test-numpy test-torch test-holoscan-5 test-installs test-minor-versions cpp-apps test-cpp-apps wheel test-gpu gpu-kit bench break-it stress sanitize races graphs twins faults mutate soak fuzz

demo: $(VENV)/installed
	@$(BIN)/holopool demo

demo-simulated: $(VENV)/installed
	@echo "The device path, with real kernels on the simulator. Its times say nothing of a GPU."
	@$(RUN) simulator -m holopool demo $(ARGS)

test: $(VENV)/installed lint
	$(BIN)/pytest -n 2 -q --dist worksteal -m 'not slow'

test-slow: $(VENV)/installed
	$(BIN)/pytest -n 2 -q --dist worksteal -m slow

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy needs the five folders laid out as the wheel has them.
	@rm -rf build/typed && mkdir -p build/typed && cp -r holopool build/typed
	@cp -r $(MODULES) build/typed/holopool
	cd build/typed && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p holopool
	$(BIN)/mypy --cache-dir build/mypy install.py

$(VENV)/installed: $(SOURCES)
	@echo "Installing into $(VENV). The first time takes a few minutes."
	@test -x $(BIN)/python || ($(PYTHON) -m venv $(VENV) && $(BIN)/python $(PIP) 'pip>=23.1')
	@$(BIN)/python $(PIP) $(BUILD) --editable '.[test,lint]'
	@touch $@

# Each stack gets an environment of its own, by the command that the manual gives for it.
TEST_TOOLS := hypothesis pytest pytest-timeout pytest-xdist
INSTALL := PIP_QUIET=1
WHEEL = $$(ls dist/*-cp3$$($(PYTHON) -c 'import sys; print(sys.version_info.minor)')-*$$(uname -m).whl)
STACK_3.11 := existing
STACK_4.6 := cu12
STACK_4.6-cu13 := cu13
FIRST_3.11 := 'holoscan-cu12==3.11.*' nvidia-cuda-runtime-cu12 nvidia-cuda-nvrtc-cu12
FIRST_4.6 := 'holoscan-cu12==4.6.*'
FIRST_4.6-cu13 := 'holoscan-cu13==4.6.*'
TORCH ?= torch==2.13.0

test-all: test test-slow test-numpy test-torch test-holoscan-3.11 test-holoscan-4.6 test-holoscan-4.6-cu13 \
  test-minor-versions test-cpp-apps test-holoscan-5 test-installs

test-numpy: $(VENV)/installed
	$(RUN) break_it.numpy_suite

test-torch: $(VENV)/installed
	test -d build/torch || $(BIN)/python $(PIP) --target build/torch '$(TORCH)'
	PYTHONPATH=$(abspath build/torch) $(BIN)/pytest -q tests/engine/test_arrays.py --with-torch

test-holoscan-%: wheel
	test -d .venv-$* || $(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python $(PIP) $(FIRST_$*) $(TEST_TOOLS)
	$(INSTALL) .venv-$*/bin/python install.py $(STACK_$*) $(WHEEL)
	.venv-$*/bin/python -m pip freeze | grep '^holoscan-cu1.==$(subst -cu13,,$*)\.'
	.venv-$*/bin/pytest -n 2 -q tests/apps/test_drop_in.py tests/apps/test_lifetime.py \
	  tests/apps/test_back_pressure.py tests/apps/test_cpp_operators.py tests/apps/test_pipeline.py \
	  tests/apps/test_launcher.py tests/apps/test_messages.py tests/apps/test_safe_defaults.py \
	  tests/apps/test_counting.py tests/apps/test_verdicts.py tests/engine/test_contract.py tests/kernels \
	  tests/apps/test_executables.py tests/apps/test_versions.py tests/apps/test_releases.py

# The versions between those, in turn in one environment, and those that are refused.
MINOR_VERSIONS ?= 3.8 3.9 3.10 4.0 4.1 4.2 4.3 4.4 4.5
test-minor-versions: wheel
	$(RUN) break_it.versions $(WHEEL) $(MINOR_VERSIONS)

cpp-apps: $(VENV)/installed
	$(RUN) cpp_apps

test-cpp-apps: cpp-apps
	$(BIN)/pytest -n 2 -q tests/executables --with-cpp-apps

# It needs Python 3.12 and a new libstdc++, which micromamba brings.
test-holoscan-5:
	test -d .venv-5 || micromamba create -q -y -p $(abspath .venv-5) -c conda-forge python=3.12 libstdcxx pip wheel
	.venv-5/bin/python $(PIP) $(TEST_TOOLS)
	PYTHONPATH=devtools .venv-5/bin/python -m holoscan5 wheels
	$(INSTALL) PIP_FIND_LINKS=.venv-5/wheels .venv-5/bin/python install.py holoscan5
	PYTHONPATH=devtools .venv-5/bin/python -m holoscan5 libraries
	LD_LIBRARY_PATH=$(abspath .venv-5/stand-ins) .venv-5/bin/pytest -n 2 -q tests/holoscan5 \
	  tests/engine/test_pool.py tests/kernels -k 'not stream_aware'

test-installs: wheel
	$(RUN) break_it.installs

wheel: $(VENV)/installed
	@$(RUN) wheels $(ARCH)

test-gpu: $(VENV)/installed
	@$(RUN) gpu_kit.run --managed --seconds inf --output build/gpu-results.json $(ARGS)

gpu-kit: $(VENV)/installed
	@$(RUN) gpu_kit.pack

bench: $(VENV)/installed
	@$(RUN) benchmarks $(ARGS)

break-it: stress sanitize races graphs twins faults mutate soak fuzz

stress: $(VENV)/installed
	$(RUN) break_it.stress

sanitize: $(VENV)/installed
	$(RUN) break_it.stress --operations 1000000 --sanitize address,undefined
	$(RUN) break_it.stress --operations 1000000 --sanitize thread
	$(RUN) break_it.sanitize_bindings

races: $(VENV)/installed
	$(RUN) break_it.races

graphs: $(VENV)/installed
	$(RUN) break_it.graphs

twins: $(VENV)/installed
	$(RUN) twins $(ARGS)
	$(if $(ARGS),,$(RUN) twins --every-start --count 40)
	$(if $(ARGS),,$(RUN) twins --gates both)

faults: $(VENV)/installed
	$(BIN)/pytest -q tests/engine/test_faults.py

mutate: $(VENV)/installed
	$(RUN) break_it.mutate

soak: $(VENV)/installed
	$(RUN) break_it.soak host
	$(RUN) break_it.soak simulated

fuzz: $(VENV)/installed
	$(BIN)/pytest -n 2 -q --timeout 0 --hypothesis-profile long tests/config/test_fuzz.py
