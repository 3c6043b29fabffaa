// The emulated CUDA runtime: the limits of a launch, the device's attributes, and device maths.
// It is compiled both over the shim and, for the PTX driver, over CUDA's own header.
#include <cuda_runtime.h>
#include <math.h>

#include <map>
#include <mutex>

#include "common/kernels.h"
#include "launch_limits.h"

namespace emulator {
namespace {

constexpr size_t kSharedWithoutOptIn = 48 * 1024;
std::mutex opt_ins_mutex;
std::map<const void*, size_t> opt_ins;

}  // namespace

cudaError_t opt_in(const void* kernel, int shared_bytes) {
  if (shared_bytes > card.shared_bytes_with_opt_in) return cudaErrorInvalidValue;
  const std::lock_guard lock(opt_ins_mutex);
  opt_ins[kernel] = shared_bytes;
  return cudaSuccess;
}

cudaError_t check_launch(const void* kernel, const cudaLaunchConfig_t& config) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const bool flat = grid.y == 1 && grid.z == 1 && block.y == 1 && block.z == 1;
  if (!flat || grid.x < 1 || grid.x > 0x7fffffff || block.x < 1 || block.x > 1024) {
    return cudaErrorInvalidConfiguration;
  }
  if (config.stream != card.stream) return cudaErrorInvalidResourceHandle;
  const std::lock_guard lock(opt_ins_mutex);
  const size_t allowed = opt_ins.count(kernel) ? opt_ins[kernel] : kSharedWithoutOptIn;
  return config.dynamicSmemBytes <= allowed ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace emulator

cudaError_t cudaGetLastError() {
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorInvalidValue) return "too much shared memory";
  if (status == cudaErrorInvalidConfiguration) return "invalid grid or block size";
  if (status == cudaErrorInvalidResourceHandle) return "not the caller's stream";
  return status == cudaSuccess ? "no error" : "not emulated";
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  using emulator::card;
  const std::map<cudaDeviceAttr, int> values = {
      {cudaDevAttrMultiProcessorCount, card.multiprocessors},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, card.shared_bytes_with_opt_in},
      {cudaDevAttrL2CacheSize, card.l2_bytes}};
  *value = values.at(attribute);
  return cudaSuccess;
}

// Whole quarter turns come off exactly, so multiples of one half give exact results, as in CUDA.
void sincospi(double x, double* sine, double* cosine) {
  const double quarters = rint(2 * x);
  double s, c;
  sincos((x - quarters / 2) * M_PI, &s, &c);
  const double cycle[] = {s, c, -s, -c};
  const long quadrant = isfinite(x) ? lrint(quarters) : 0;
  *sine = cycle[quadrant & 3];
  *cosine = cycle[(quadrant + 1) & 3];
}

void sincospif(float x, float* sine, float* cosine) {
  double s, c;
  sincospi(x, &s, &c);
  *sine = s;
  *cosine = c;
}

extern "C" __attribute__((visibility("default"))) const gridood::Kernels*
gridood_emulated_kernels() {
  return &gridood::cuda::kernels();
}
