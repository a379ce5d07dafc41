PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

# An environment keeps the Python that made it.
OUR_PYTHON := $(or $(wildcard $(BIN)/python),$(PYTHON))
ANOTHER_PYTHON := pass PYTHON=python3.12$(if $(wildcard $(BIN)/python), with another VENV or after removing $(VENV))
ifneq ($(shell $(OUR_PYTHON) -c 'import sys; print(sys.version_info >= (3, 10))'),True)
$(error paribus needs Python 3.10 or newer: $(ANOTHER_PYTHON))
endif

# The stack is a file in requirements/: the one that is named, or installed, or that suits the GPU and its driver.
INSTALLED := $(patsubst $(VENV)/stack-%,%,$(wildcard $(VENV)/stack-*))
STACK := $(or $(STACK),$(INSTALLED),$(shell $(OUR_PYTHON) -I engine/device/driver.py))
ifeq ($(wildcard requirements/$(STACK).txt),)
$(error $(if $(STACK),STACK=$(STACK) is unknown,No stack was picked): set STACK to current, cuda12, v100 or system)
endif

# Only Triton 3.1.0 compiles tensor-core code for a V100, and it exists for Python 3.10 to 3.12 on x86 Linux.
CAN_VOLTA := $(shell $(OUR_PYTHON) -c 'import sys, sysconfig; \
	print("yes" * (sys.version_info < (3, 13) and sysconfig.get_platform() == "linux-x86_64"))')
NVRTC := nvidia-cuda-nvrtc-cu12==12.4.127# that of the V100 stack's torch, for our CUDA kernels
VOLTA_TRITON := $(if $(CAN_VOLTA),$(VENV)/triton-3.1.0)
ifeq ($(STACK)$(CAN_VOLTA),v100)
$(error The V100 stack needs Python 3.10 to 3.12 on x86 Linux: $(ANOTHER_PYTHON))
endif

HAS_GPU = $(shell nvidia-smi --list-gpus 2>/dev/null | grep -m1 '^GPU')
TRITON_RELEASE ?= 3.6.0

.PHONY: install install-v100 demo bench gpu-report lint
.PHONY: test test-fast test-gpu test-v100 test-triton test-scores test-sanitized test-install

install: $(VENV)/built

install-v100:
	$(MAKE) install STACK=v100 VENV=.venv-v100

demo: install
	$(BIN)/paribus study demo --out runs/demo

test: install
	$(if $(VOLTA_TRITON),@$(MAKE) --silent $(VOLTA_TRITON) || echo "The tests that need Triton 3.1.0 will be skipped.")
	$(PYTEST) $(ARGS)

# Every folder, with no network. tests/support/tiers.py says what is left out.
test-fast: install
	HF_HUB_OFFLINE=1 $(PYTEST) --fast $(ARGS)

# The op suite and short runs on a GPU, with NCCL and apex where they are present.
test-gpu: install
	@$(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU")'
	$(BIN)/python -m pytest -m 'gpu or on_gpu' $(ARGS)

# The data, kernel and engine tests under torch 2.5.1, Triton 3.1.0 and numpy 1.26, in an environment of their own.
# `make test` alone compiles for a V100, tries each instruction set, and tests the command line and whole studies.
test-v100: install-v100
	$(subst $(BIN),.venv-v100/bin,$(PYTEST)) -m 'not compiles' -k 'not (avx or wikipedia)' \
		$(addprefix --ignore tests/engine/,cli watch report/test_findings.py study/test_study.py study/test_scaling_studies.py) \
		tests/data tests/kernels tests/engine tests/releases $(ARGS)

# Compile for sm_80 and sm_90 under the Triton of the cuda12 stack and of many containers, or another TRITON_RELEASE.
test-triton: install $(VENV)/triton-$(TRITON_RELEASE)
	PARIBUS_TEST_TRITON=$(abspath $(VENV)/triton-$(TRITON_RELEASE)) $(PYTEST) -k 'sm_80 or sm_90' $(addprefix \
		tests/bench/compile/test_compile.py::,test_a_step_suits_the_gpu test_every_tiling_on_offer_suits_the_gpu) \
		tests/kernels/triton/test_launcher.py $(ARGS)

# Checks, short runs and benchmarks in under 8 minutes, as one Markdown file in runs/bench.
gpu-report: install
	$(BIN)/python -m paribus.bench gpu-report $(ARGS)

# Every benchmark once, into runs/bench, beside the peer that suits the device. docs/performance.md has steadier commands.
bench: install
	$(BIN)/python -m paribus.bench step --rounds 1 --peers stock,$(if $(HAS_GPU),compiled,tuned)
	$(BIN)/python -m paribus.bench step --rounds 1 --peers stock --task mrpc
	$(BIN)/python -m paribus.bench ops
	$(BIN)/python -m paribus.bench profile
	$(BIN)/python -m paribus.bench scaling
	$(BIN)/python -m paribus.bench score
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
	$(if $(wildcard $(BIN)/pip),,$(PYTHON) -m venv $(VENV))
ifeq ($(STACK),system)
# Not --system-site-packages, which would skip over PYTHON's packages if that is itself in a virtual environment.
	$(PYTHON) -c 'import sys, torch; print(*filter(None, sys.path), sep="\n")' > $(VENV)/system.pth
	mv $(VENV)/system.pth $(VENV)/lib/python3*/site-packages
else
	rm -f $(VENV)/lib/python3*/site-packages/system.pth
endif
	rm -f $(VENV)/stack-*
# Under STACK=system, a torch that none of our stacks put in the environment is the one to use.
ifneq ($(filter-out system,$(STACK) $(INSTALLED)),)
	requirements/remove-torch.sh $(VENV) $<
endif
	$(PIP) --requirement $<
	touch $@

$(VENV)/built: $(VENV)/stack-$(STACK) pyproject.toml CMakeLists.txt $(wildcard kernels/cpu/csrc/*)
# Our build needs pip's --config-settings. apex's needs it twice over, and a setuptools that can make a wheel.
	$(PIP) 'pip>=23.1' 'setuptools>=70.1' 'scikit-build-core>=1.0' 'nanobind>=2.4' \
		$(if $(filter system,$(STACK)),,cmake ninja)
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) --no-build-isolation --constraint requirements/$(STACK).txt \
		--config-settings build-dir=$(VENV)/native --editable '.[test]'
	touch $@

$(VENV)/linters: requirements/lint.txt | install
	$(PIP) --requirement $<
	touch $@

$(VENV)/triton-%: | $(VENV)/stack-$(STACK)
	$(PIP) --no-deps --target $@ triton==$* $(if $(filter 3.1.0,$*),$(NVRTC))
