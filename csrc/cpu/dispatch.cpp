// Chooses the SIMD level at run time. The C functions are for gridood.ops.native and the tests.
#include <atomic>
#include <string>
#include <vector>

#include "common/device.h"
#include "cpu/reasoners.h"

#define GRIDOOD_EXPORT extern "C" __attribute__((visibility("default")))

namespace gridood {

namespace baseline {
const Kernels& kernels();
extern const ReasonerKernels reasoners;
}  // namespace baseline
namespace avx2 {
const Kernels& kernels();
extern const ReasonerKernels reasoners;
}  // namespace avx2
namespace avx512 {
const Kernels& kernels();
extern const ReasonerKernels reasoners;
}  // namespace avx512

namespace {

struct Level {
  std::string name;
  const Kernels* kernels;
  const ReasonerKernels* reasoners;
};

// Widest first.
std::vector<Level> supported_levels() {
  std::vector<Level> levels;
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every processor with AVX2 and FMA also has the float16 conversions.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      levels.push_back({"avx512", &avx512::kernels(), &avx512::reasoners});
    }
    levels.push_back({"avx2", &avx2::kernels(), &avx2::reasoners});
  }
#endif
  levels.push_back({"baseline", &baseline::kernels(), &baseline::reasoners});
  return levels;
}

const std::vector<Level> levels = supported_levels();
std::atomic<const Kernels*> active{levels.front().kernels};

}  // namespace

const Kernels& device_kernels() {
  return *active.load(std::memory_order_relaxed);
}

const ReasonerKernels& reasoner_kernels() {
  for (const Level& level : levels) {
    if (level.kernels == &device_kernels()) return *level.reasoners;
  }
  return *levels.front().reasoners;
}

GRIDOOD_EXPORT const char* gridood_simd_levels() {
  static const std::string names = [] {
    std::string joined;
    for (const Level& level : levels) joined += level.name + " ";
    return joined;
  }();
  return names.c_str();
}

// Every processor with AMX has these instructions too.
GRIDOOD_EXPORT int gridood_has_bfloat16() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return 0;
#endif
}

// Serves CPU tensors from any table, such as the CUDA emulator's.
GRIDOOD_EXPORT void gridood_use_kernels(const Kernels* kernels) {
  active = kernels;
}

GRIDOOD_EXPORT int gridood_use_simd(const char* name) {
  for (const Level& level : levels) {
    if (level.name == name) return gridood_use_kernels(level.kernels), 1;
  }
  return 0;
}

}  // namespace gridood
