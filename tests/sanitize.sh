#!/usr/bin/env bash
# Build the C++ kernels with AddressSanitizer and UBSan, and run their tests and whole training steps on that build.
#   tests/sanitize.sh VENV
set -euo pipefail
cd "$(dirname "$0")/.."
PATH="$(realpath "$1")/bin:$PATH"
export PARIBUS_TEST_SANITIZED=$PWD/build/sanitized CXX=g++

cmake -S . -B "$PARIBUS_TEST_SANITIZED" -G Ninja --log-level=WARNING \
    -DPython_EXECUTABLE="$(command -v python)" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)" \
    -DCMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer'
modules=$(python -c 'from paribus.kernels.cpu import native; print(*(f"_{name}" for name in native.supported()))')
cmake --build "$PARIBUS_TEST_SANITIZED" --parallel 2 --target $modules

# Python is not built with the sanitizer, so its runtime must load first, and libstdc++ with it for exceptions.
LD_PRELOAD="$($CXX -print-file-name=libasan.so) $($CXX -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
    python -m pytest -p tests.support.sanitized --capture=sys \
    -k 'cpu or damaged or micro_batch or (it_learns and not mlm)' \
    --ignore tests/kernels/triton --ignore tests/kernels/cpu/test_machine_code.py \
    tests/kernels tests/engine/train/test_pretraining.py
