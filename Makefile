PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

# The stack is a file in requirements/. Volta and Turing cards (compute capability 7.x) need `v100`.
CAPABILITY := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -m1 '^[0-9]')
INSTALLED := $(patsubst $(VENV)/stack-%,%,$(wildcard $(VENV)/stack-*))
STACK ?= $(or $(INSTALLED),$(if $(filter 7.%,$(CAPABILITY)),v100,current))
ifeq ($(wildcard requirements/$(STACK).txt),)
$(error STACK=$(STACK) is unknown: use current or v100)
endif

NATIVE := CMakeLists.txt $(wildcard kernels/cpu/csrc/*)
VOLTA_TRITON := $(VENV)/triton-3.1.0

.PHONY: install demo test lint

install: $(VENV)/built

demo: install
	$(BIN)/python -m paribus.engine.demo --out runs/demo

test: install $(if $(filter Linux,$(shell uname)),$(VOLTA_TRITON))
	PARIBUS_TEST_VOLTA_TRITON=$(abspath $(VOLTA_TRITON)) $(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf build/mypy && mkdir -p build/mypy/paribus
	@ln -s $(addprefix ../../../,bench configs data engine kernels engine/_root/__init__.py engine/_root/__main__.py) build/mypy/paribus
	$(BIN)/mypy

$(VENV)/stack-$(STACK): requirements/$(STACK).txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --requirement $<
	rm -f $(VENV)/stack-* && touch $@

$(VENV)/built: $(VENV)/stack-$(STACK) pyproject.toml $(NATIVE)
	$(PIP) scikit-build-core nanobind cmake ninja
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) --no-build-isolation --constraint requirements/$(STACK).txt \
		--config-settings build-dir=$(VENV)/native --editable '.[test,lint]'
	touch $@

# Only this Triton compiles tensor-core code for a V100. The tests put it on the path of a subprocess.
$(VOLTA_TRITON): | $(VENV)/stack-$(STACK)
	$(PIP) --no-deps --target $@ triton==3.1.0
