// The part of CUDA that the kernels and their launchers use, for a host compiler.
#pragma once

#include <math.h>

#include <cstring>

#include "emulator.h"

#define __global__
#define __host__
#define __device__
#ifdef __SANITIZE_THREAD__
// GCC's race detector does not see a struct that a call returns straight into memory.
#define __forceinline__ inline __attribute__((always_inline))
#else
#define __forceinline__ inline
#endif
#define __grid_constant__
#define __launch_bounds__(...)
#define __syncthreads() emulator::barrier(__LINE__)

static const emulator::Index& threadIdx = emulator::thread_index;
static const emulator::Index& blockIdx = emulator::block_index;
static const emulator::Index& blockDim = emulator::block_size;
static const emulator::Index& gridDim = emulator::grid_size;

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int lane_mask) {
  if (lanes != ~0u) __builtin_trap();  // Only whole warps are emulated.
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emulator::shuffle_xor(bits, lane_mask);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_sync(unsigned lanes, T value, int source) {
  return __shfl_xor_sync(lanes, value, (threadIdx.x ^ source) % 32);
}

inline unsigned __reduce_max_sync(unsigned lanes, unsigned value) {
  for (int apart = 16; apart > 0; apart /= 2) {
    const unsigned other = __shfl_xor_sync(lanes, value, apart);
    if (other > value) value = other;
  }
  return value;
}

// Fibers never interrupt each other. The builtins tell the race detector that these are atomic.
inline int atomicMin(int* to, int value) {
  const int old = __atomic_load_n(to, __ATOMIC_RELAXED);
  __atomic_store_n(to, value < old ? value : old, __ATOMIC_RELAXED);
  return old;
}

inline int atomicAdd(int* to, int value) {
  return __atomic_fetch_add(to, value, __ATOMIC_RELAXED);
}

inline int atomicCAS(int* to, int expected, int value) {
  __atomic_compare_exchange_n(to, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

inline int atomicOr(int* to, int value) {
  return __atomic_fetch_or(to, value, __ATOMIC_RELAXED);
}

struct alignas(8) uint2 {
  unsigned x, y;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

template <class T>
void __stwb(T* to, T value) {
  *to = value;
}

void sincospi(double x, double* sine, double* cosine);
void sincospif(float x, float* sine, float* cosine);

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidResourceHandle
};
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrL2CacheSize
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

#include "launch_limits.h"  // It needs the types above.

cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int value) {
  return emulator::opt_in(reinterpret_cast<const void*>(kernel), value);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "too many bytes of kernel parameters");
  const cudaError_t status = emulator::check_launch(reinterpret_cast<const void*>(kernel), *config);
  if (status != cudaSuccess) return status;
  const auto body = [&] { kernel(arguments...); };
  emulator::run_grid(
      config->gridDim.x, config->blockDim.x, config->dynamicSmemBytes,
      [](const void* state) { (*static_cast<decltype(body)*>(state))(); }, &body);
  return cudaSuccess;
}
