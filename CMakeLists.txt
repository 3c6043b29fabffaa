# setup.py drives this build. docs/start.md lists its switches.
cmake_minimum_required(VERSION 3.24)
project(gridood LANGUAGES CXX)

set(TORCH_ROOT "" CACHE PATH "The folder of the torch package")
set(GRIDOOD_CUDA OFF CACHE BOOL "Also build the CUDA library")
set(GRIDOOD_STRICT OFF CACHE BOOL "Make compiler warnings and register spills errors")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_SHARED_MODULE_SUFFIX .so)
# torch is imported first, so its libraries are already loaded wherever it is installed.
set(CMAKE_SKIP_RPATH ON)
include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi>")
if(GRIDOOD_STRICT)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()

find_library(TORCH_CPU torch_cpu PATHS "${TORCH_ROOT}/lib" NO_DEFAULT_PATH NO_CACHE REQUIRED)

function(add_op_library name)
  add_library(${name} MODULE ${ARGN}
    csrc/common/checks.cpp csrc/common/torch.cpp
    csrc/greedy_map/op.cpp csrc/grid_code/op.cpp csrc/kwta_settle/op.cpp
    csrc/leabra_update/op.cpp csrc/logdet/op.cpp csrc/lstm/op.cpp csrc/greedy_select/op.cpp
    csrc/rotary/op.cpp)
  target_include_directories(${name} SYSTEM PRIVATE "${TORCH_ROOT}/include")
  target_compile_definitions(${name} PRIVATE TORCH_TARGET_VERSION=0x020B000000000000)
  target_link_libraries(${name} PRIVATE "${TORCH_CPU}")
  install(TARGETS ${name} DESTINATION .)
endfunction()

function(add_simd_level level bytes)
  add_library(${level} OBJECT
    csrc/cpu/level.cpp csrc/greedy_select/level.cpp csrc/rotary/level.cpp csrc/cpu/reasoners.cpp)
  target_compile_definitions(${level} PRIVATE GRIDOOD_LEVEL=${level} GRIDOOD_VECTOR_BYTES=${bytes})
  target_compile_options(${level} PRIVATE -ffp-contract=off -fno-math-errno ${ARGN})
  target_link_libraries(gridood_cpu PRIVATE ${level})
endfunction()

add_op_library(gridood_cpu csrc/cpu/dispatch.cpp csrc/cpu/scratch.cpp
  csrc/encoder_layer/op.cpp csrc/logdet/scale_op.cpp csrc/logdet/weigh_op.cpp
  csrc/lstm_layer/op.cpp)
add_simd_level(baseline 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mtune=haswell)
  add_simd_level(avx2 32 ${avx2})
  add_simd_level(avx512 64 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
endif()

if(GRIDOOD_CUDA)
  enable_language(CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/*/*.cu)
  add_library(cuda_kernels OBJECT ${cuda_sources})
  target_compile_options(cuda_kernels PRIVATE -lineinfo -Xptxas=-warn-spills)
  if(GRIDOOD_STRICT)
    target_compile_options(cuda_kernels PRIVATE -Xptxas=-Werror)
  endif()
  list(LENGTH CMAKE_CUDA_ARCHITECTURES architecture_count)
  if(architecture_count GREATER 1)
    target_compile_options(cuda_kernels PRIVATE --threads=${architecture_count})
  endif()
  add_op_library(gridood_cuda $<TARGET_OBJECTS:cuda_kernels>)
  target_compile_definitions(gridood_cuda PRIVATE USE_CUDA)
  set_target_properties(gridood_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static)

  string(REGEX MATCH "^[0-9]+[.][0-9]+" toolkit "${CMAKE_CUDA_COMPILER_VERSION}")
  file(WRITE "${CMAKE_BINARY_DIR}/cuda.json"
    "{\"architectures\": \"${CMAKE_CUDA_ARCHITECTURES}\", \"toolkit\": \"${toolkit}\"}\n")
  install(FILES "${CMAKE_BINARY_DIR}/cuda.json" DESTINATION .)

  # An empty library named like torch's own records the dependency, so that a CPU-only torch can
  # build a library that a CUDA torch then loads.
  file(CONFIGURE OUTPUT stub.cpp CONTENT "")
  add_library(torch_cuda SHARED "${CMAKE_BINARY_DIR}/stub.cpp")
  target_link_libraries(gridood_cuda PRIVATE -Wl,--no-as-needed torch_cuda -Wl,--as-needed)
endif()
