PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# The stack is a file in requirements/. Volta and Turing cards (compute capability 7.x) need `v100`.
CAPABILITY := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -m1 '^[0-9]')
OLD_CARD := $(or $(filter 7.%,$(CAPABILITY)),$(shell nvidia-smi --list-gpus 2>/dev/null | grep -m1 -owE 'V100S?|T4'))
INSTALLED := $(patsubst $(VENV)/stack-%,%,$(wildcard $(VENV)/stack-*))
STACK ?= $(or $(INSTALLED),$(if $(OLD_CARD),v100,current))
ifeq ($(wildcard requirements/$(STACK).txt),)
$(error STACK=$(STACK) is unknown: use current, v100 or system)
endif

# Only Triton 3.1.0 compiles tensor-core code for a V100, and it exists for Python 3.10 to 3.12 on x86 Linux.
CAN_VOLTA := $(shell $(PYTHON) -c 'import sys, sysconfig; \
	print("yes" * (sys.version_info < (3, 13) and sysconfig.get_platform() == "linux-x86_64"))')
VOLTA_TRITON := $(if $(CAN_VOLTA),$(VENV)/triton-3.1.0)
ifeq ($(STACK)$(CAN_VOLTA),v100)
$(error The V100 stack needs Python 3.10 to 3.12 on x86 Linux: pass PYTHON=python3.12)
endif

.PHONY: install demo bench test test-gpu test-v100 test-scores test-sanitized test-install lint

install: $(VENV)/built

demo: install
	$(BIN)/paribus study demo --out runs/demo

test: install $(VOLTA_TRITON)
	$(if $(VOLTA_TRITON),PARIBUS_TEST_VOLTA_TRITON=$(abspath $(VOLTA_TRITON))) $(PYTEST) $(ARGS)

# The op suite and short runs on a card, with NCCL and apex where they are present.
test-gpu: install
	@$(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU")'
	$(BIN)/python -m pytest -m 'gpu or on_card' $(ARGS)

# The data, kernel, model and training tests under torch 2.5.1 and Triton 3.1.0, in an environment of their own.
test-v100:
	$(MAKE) install STACK=v100 VENV=.venv-v100
	$(subst $(BIN),.venv-v100/bin,$(PYTEST)) -m 'not compiles' tests/data tests/kernels tests/engine $(ARGS)

# Every benchmark once, into runs/bench, beside the peer that suits the device. docs/performance.md has steadier commands.
bench: install
	$(BIN)/python -m paribus.bench step --rounds 1 --peers stock,$(if $(CAPABILITY)$(OLD_CARD),compiled,tuned)
	$(BIN)/python -m paribus.bench step --rounds 1 --peers stock --task mrpc
	$(BIN)/python -m paribus.bench ops
	$(BIN)/python -m paribus.bench profile
	$(BIN)/python -m paribus.bench scaling
	$(BIN)/python -m paribus.bench data --rounds 1
	$(BIN)/python -m paribus.bench count

test-scores: install
	$(PYTEST) tests/reference_scores.py

test-sanitized: install
	tests/sanitize.sh $(VENV)

test-install:
	PYTHON=$(PYTHON) tests/install.sh requirements/$(STACK).txt

lint: $(VENV)/linters
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf build/mypy && mkdir -p build/mypy/paribus
	@ln -s $(addprefix ../../../,bench configs data engine kernels engine/_root/__init__.py engine/_root/__main__.py) \
		build/mypy/paribus
	$(BIN)/mypy

$(VENV)/stack-$(STACK): requirements/$(STACK).txt
	$(PYTHON) -m venv $(VENV)
ifeq ($(STACK),system)
# Not --system-site-packages, which would skip over PYTHON's packages if that is itself in a virtual environment.
	$(PYTHON) -c 'import sys, torch; print(*filter(None, sys.path), sep="\n")' > $(VENV)/system.pth
	mv $(VENV)/system.pth $(VENV)/lib/python3*/site-packages
endif
	$(PIP) --requirement $<
	rm -f $(VENV)/stack-* && touch $@

$(VENV)/built: $(VENV)/stack-$(STACK) pyproject.toml CMakeLists.txt $(wildcard kernels/cpu/csrc/*)
	$(PIP) 'scikit-build-core>=1.0' 'nanobind>=2.4' $(if $(filter system,$(STACK)),,cmake ninja)
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) --no-build-isolation --constraint requirements/$(STACK).txt \
		--config-settings build-dir=$(VENV)/native --editable '.[test]'
	touch $@

$(VENV)/linters: requirements/lint.txt | install
	$(PIP) --requirement $<
	touch $@

$(VENV)/triton-3.1.0: | $(VENV)/stack-$(STACK)
	$(PIP) --no-deps --target $@ triton==3.1.0
