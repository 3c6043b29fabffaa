// Holds the translator to CUDA's documented functions, whether or not a kernel uses them yet.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "cuda/device.cuh"
#include "cuda/launch.cuh"
#include "driver/harness.h"

namespace driver {
namespace {

using gridood::cuda::kWarp;
using gridood::cuda::kWholeWarp;

// Each row is an expression for the device, what the host expects of it, and a relative tolerance.
// Lane i has the float x = real(i) and the integer n = word(i).
#define INTRINSICS(ROW)                                                                  \
  ROW(expf(x), expl(x), 2e-7)                                                            \
  ROW(__expf(x), expl(x), 2e-6)                                                          \
  ROW(logf(x* x), logl(x* x), 2e-7)                                                      \
  ROW(log1pf(x* x), log1pl(x* x), 2e-7)                                                  \
  ROW(__log2f(x* x), log2l(x* x), 2e-7)                                                  \
  ROW(tanhf(x), tanhl(x), 3e-7)                                                          \
  ROW(rsqrtf(x* x), 1 / fabsl(x), 2e-7)                                                  \
  ROW(__fdividef(3, x), 3.0L / x, 3e-7)                                                  \
  ROW(__fdividef(1e38f, 2e38f + x), 0, 0)                                                \
  ROW(exp(double{x}), expl(x), 3e-16)                                                    \
  ROW(log(fabs(double{x})), logl(fabsl(x)), 3e-16)                                       \
  ROW(pow(1.5, double{x}), powl(1.5, x), 5e-16)                                          \
  ROW(copysignf(2, x), x < 0 ? -2 : 2, 0)                                                \
  ROW(__saturatef(x), std::clamp(x, 0.0f, 1.0f), 0)                                      \
  ROW(__fadd_rd(x, -1e-20f), nextafterf(x, -INFINITY), 0)                                \
  ROW(__float2int_rd(x), floorf(x), 0)                                                   \
  ROW(__float2int_rn(x * 1e12f), x < 0 ? INT32_MIN : INT32_MAX, 0)                       \
  ROW(__high2float(__floats2bfloat162_rn(1, x)), float(__nv_bfloat16(x)), 0)             \
  ROW(__low2float(__floats2half2_rn(x, 1)), float(__half(x)), 0)                         \
  ROW(float(__double2bfloat16(i * 0x1p-40 + 1.00390625)), i ? 1.0078125 : 1, 0)          \
  ROW(__high2float(__hmul2(__floats2half2_rn(1, i), __floats2half2_rn(2, 3))), 3 * i, 0) \
  ROW(__byte_perm(n, i, 0x0413), n >> 24 | (n & 0xff00) | i << 16 | n << 24, 0)          \
  ROW(__funnelshift_l(n, i, 4), i << 4 | n >> 28, 0)                                     \
  ROW(__umulhi(n, n), uint64_t{n} * n >> 32, 0)                                          \
  ROW(__mulhi(n, -7), int64_t{int(n)} * -7 >> 32, 0)                                     \
  ROW(__popc(n), __builtin_popcount(n), 0)                                               \
  ROW(__clz(i), i ? __builtin_clz(i) : 32, 0)                                            \
  ROW(__ffs(i), __builtin_ffs(i), 0)                                                     \
  ROW(__shfl_sync(kWholeWarp, n, 5, 8), word(i / 8 * 8 + 5), 0)                          \
  ROW(__shfl_up_sync(kWholeWarp, n, 3, 16), word(i % 16 < 3 ? i : i - 3), 0)             \
  ROW(__shfl_down_sync(kWholeWarp, x, 3), real(i + 3 < kWarp ? i + 3 : i), 0)            \
  ROW(__ballot_sync(kWholeWarp, i % 4 == 1), 0x22222222, 0)                              \
  ROW(__any_sync(kWholeWarp, i == 7) + 2 * __all_sync(kWholeWarp, i != 7), 1, 0)         \
  ROW(__reduce_min_sync(kWholeWarp, 9 - i), -22, 0)                                      \
  ROW((atomicAdd(&counters[0], i), __syncwarp(), counters[0]), 496, 0)                   \
  ROW((atomicMax(&counters[1], i - 9), __syncthreads(), counters[1]), 22, 0)             \
  ROW(__reduce_add_sync(kWholeWarp, atomicCAS(&counters[2], 0, 5)), 31 * 5, 0)

__host__ __device__ float real(int lane) {
  return (lane - 15.25f) * 0.3173f;
}

__host__ __device__ unsigned word(int lane) {
  return (lane + 1) * 0x9e3779b9u;
}

__global__ void apply_intrinsics(double* results, int* counters) {
  const int i = threadIdx.x;
  const float x = real(i);
  const unsigned n = word(i);
  results += i;
#define APPLY(expression, wanted, tolerance) *results = (expression), results += kWarp;
  INTRINSICS(APPLY)
}

const Case intrinsics("ptx/intrinsics", [] {
#define COUNT(expression, wanted, tolerance) +1
  const Array results = Array::output(Dtype::float64, (INTRINSICS(COUNT)) * kWarp);
  int counters[3] = {};
  TestRuntime runtime;
  gridood::cuda::launch("apply_intrinsics", apply_intrinsics, {1, kWarp, 0}, runtime,
                        results.data<double>(), &counters[0]);
  for (int i = 0; i < kWarp; ++i) {
    const float x = real(i);
    const unsigned n = word(i);
    int row = 0;
#define CHECK(expression, wanted, tolerance) \
  expect_near(results[row++ * kWarp + i], (wanted), fabsl(wanted) * tolerance, #expression, i);
    INTRINSICS(CHECK)
  }
});

}  // namespace
}  // namespace driver
