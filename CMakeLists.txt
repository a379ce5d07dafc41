cmake_minimum_required(VERSION 3.18)
project(paribus LANGUAGES CXX)

option(WITH_AVX "Also build the CPU kernels for AVX2 and AVX-512, which is most of the build's time" ON)

include(CheckCXXCompilerFlag)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP)
if(NOT OpenMP_CXX_FOUND)
  message(WARNING "This compiler has no OpenMP, so the CPU kernels will use one thread.")
endif()

# One module for each instruction set, all from one source. The best that the CPU has is chosen on import.
# None links libtorch, so one build serves every torch release.
function(add_kernels name)
  nanobind_add_module(_${name} NOMINSIZE kernels/cpu/csrc/module.cpp)
  target_compile_definitions(_${name} PRIVATE MODULE_NAME=_${name} $<$<BOOL:${HAVE_AVX512BF16}>:HAVE_AVX512BF16>)
  # Where a GEMM's loop happens to start moves its speed by 2% or so.
  target_compile_options(_${name} PRIVATE -Wall -falign-loops=64 -ffp-contract=fast -fno-math-errno ${ARGN})
  if(OpenMP_CXX_FOUND)
    target_link_libraries(_${name} PRIVATE OpenMP::OpenMP_CXX)
  endif()
  install(TARGETS _${name} LIBRARY DESTINATION paribus/kernels/cpu)
endfunction()

if(WITH_AVX AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(AVX2 -mavx2 -mfma)
  set(AVX512 ${AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  check_cxx_compiler_flag(-mavx512bf16 HAVE_AVX512BF16)
  if(HAVE_AVX512BF16)
    add_kernels(avx512bf16 ${AVX512} -mavx512bf16)
  endif()
  add_kernels(avx512 ${AVX512})
  add_kernels(avx2 ${AVX2})
endif()
add_kernels(portable)
