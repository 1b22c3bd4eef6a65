PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
RUN := PYTHONPATH=$(abspath devtools):$(abspath tests) $(BIN)/python -m
MODULES := apps configs operators resources
SOURCES := pyproject.toml CMakeLists.txt $(shell find native -type f)
PIP := -m pip install --quiet
BUILD := -Cbuild-dir='build/{wheel_tag}' -Ccmake.define.HOLOPOOL_WERROR=ON

.PHONY: demo test lint test-all test-numpy test-gpu gpu-kit bench break-it stress sanitize races graphs faults mutate soak fuzz

demo: $(VENV)/installed
	@$(BIN)/holopool demo

test: $(VENV)/installed lint
	$(BIN)/pytest -n 2 -q

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy needs the five folders laid out as the wheel has them.
	@rm -rf build/typed && mkdir -p build/typed && cp -r holopool build/typed
	@cp -r $(MODULES) build/typed/holopool
	cd build/typed && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p holopool

$(VENV)/installed: $(SOURCES)
	@echo "Installing into $(VENV). The first time takes a few minutes."
	@test -x $(BIN)/python || ($(PYTHON) -m venv $(VENV) && $(BIN)/python $(PIP) 'pip>=23.1')
	@$(BIN)/python $(PIP) $(BUILD) --editable '.[test,lint]'
	@touch $@

# The drop-in tests, on each supported Holoscan in an environment of its own.
HOLOSCAN_3.11 := 'holoscan-cu12==3.11.*' nvidia-cuda-runtime-cu12
HOLOSCAN_4.6 := 'holoscan-cu12==4.6.*' nvidia-cuda-runtime-cu12
HOLOSCAN_4.6-cu13 := 'holoscan-cu13==4.6.*' 'nvidia-cuda-runtime==13.*'

test-all: test test-numpy test-holoscan-3.11 test-holoscan-4.6 test-holoscan-4.6-cu13

test-numpy: $(VENV)/installed
	$(RUN) break_it.numpy_suite

test-holoscan-%:
	test -d .venv-$* || $(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python $(PIP) $(HOLOSCAN_$*) beautifulsoup4 jinja2 matplotlib pillow pydicom pyyaml rich wrapt \
	  prometheus_client hypothesis pytest pytest-timeout pytest-xdist
	.venv-$*/bin/python $(PIP) --no-deps --force-reinstall $(BUILD) .
	.venv-$*/bin/pytest -n 2 -q tests/apps/test_drop_in.py tests/apps/test_lifetime.py \
	  tests/apps/test_back_pressure.py tests/apps/test_cpp_operators.py tests/apps/test_pipeline.py \
	  tests/apps/test_launcher.py \
	  tests/engine/test_contract.py

test-gpu: $(VENV)/installed
	@$(RUN) gpu_kit.run --managed --output build/gpu-results.json $(ARGS)

gpu-kit: $(VENV)/installed
	@$(RUN) gpu_kit.pack

bench: $(VENV)/installed
	@$(RUN) benchmarks $(ARGS)

break-it: stress sanitize races graphs faults mutate soak fuzz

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

faults: $(VENV)/installed
	$(BIN)/pytest -q tests/engine/test_faults.py

mutate: $(VENV)/installed
	$(RUN) break_it.mutate

soak: $(VENV)/installed
	$(RUN) break_it.soak host
	$(RUN) break_it.soak simulated

fuzz: $(VENV)/installed
	$(BIN)/pytest -n 2 -q --timeout 0 --hypothesis-profile long tests/config/test_fuzz.py
