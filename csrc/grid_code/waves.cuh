// The arithmetic of one cell. Every kernel goes through it, so the backward pass recomputes the
// very bits that the forward pass rectified.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <stdexcept>
#include <type_traits>

#include "cuda/device.cuh"
#include "grid_code/args.h"

namespace gridood::cuda {

// The type that cells are summed in.
template <class Code>
using Real = std::conditional_t<std::is_same_v<Code, double>, double, float>;

// Calls `body` with a value of the type that `dtype` names.
template <class Body>
void with_code_type(Dtype dtype, Body body) {
  switch (dtype) {
    case Dtype::float16:
      return body(__half{});
    case Dtype::bfloat16:
      return body(__nv_bfloat16{});
    case Dtype::float32:
      return body(float{});
    case Dtype::float64:
      return body(double{});
    default:
      throw std::runtime_error("gridood: grid codes need a floating-point dtype");
  }
}

template <class T>
struct alignas(2 * sizeof(T)) Wave {
  T cos, sin;
};

// sincospi needs no long argument reduction, and so no local memory.
template <class T>
__device__ __forceinline__ Wave<T> wave_at(double turns) {
  const double half_turns = 2 * (turns - rint(turns));
  T sin, cos;
  if constexpr (std::is_same_v<T, double>) {
    sincospi(half_turns, &sin, &cos);
    return {cos, sin};
  } else {
    // Rounding the angle costs up to 1e-7 radians, which one Taylor term gives back.
    const float rounded = static_cast<float>(half_turns);
    const float rest = static_cast<float>(half_turns - rounded) * static_cast<float>(kTwoPi / 2);
    sincospif(rounded, &sin, &cos);
    return {fma(-rest, sin, cos), fma(rest, cos, sin)};
  }
}

// x * rate, less its whole turns.
__device__ __forceinline__ double part_turn(double x, Turns rate, const Reach& reach) {
  if (reach.misses(x, rate.hi)) return NAN;
  return fma(rate.lo, x, fma(rate.hi, x, -rint(rate.hi * x)));
}

// Of the angle wavevectors[band, wave] . point. Zero past the last wave.
template <class T>
__device__ __forceinline__ Wave<T> point_wave(const GridCodeInputs& in, Point point, int64_t band,
                                              int64_t wave, const Reach& reach = {}) {
  if (wave >= in.waves) return {0, 0};
  const int64_t wavevector = band * in.waves + wave;
  double turns = 0;
#pragma unroll 1
  for (int64_t d = 0; d < in.dims; ++d) {
    const Turns rate = to_turns(in.wavevectors[wavevector * in.dims + d]);
    turns += part_turn(point[d], rate, reach);
  }
  return wave_at<T>(turns);
}

// Of a phase, over K for the mean.
template <class T>
__device__ __forceinline__ Wave<T> wave_over(double radians, int64_t waves) {
  const Turns phase = to_turns(radians);
  const Wave<T> unit = wave_at<T>(phase.hi - rint(phase.hi) + phase.lo);
  const T share = 1 / static_cast<T>(waves);
  return {unit.cos * share, unit.sin * share};
}

// Of the phase of `column` = band * P + cell. Zero past the last wave.
template <class T>
__device__ __forceinline__ Wave<T> phase_wave(const GridCodeInputs& in, int64_t column,
                                              int64_t wave, const PhaseEntry* table = nullptr) {
  if (wave >= in.waves) return {0, 0};
  const int64_t i = column * in.waves + wave;
  const double radians = in.phases[i];
  if (table) {
    const PhaseEntry entry = table[i];
    if (entry.is_of(radians)) {
      if constexpr (std::is_same_v<T, double>) {
        return {entry.cos64, entry.sin64};
      } else {
        return {entry.cos32, entry.sin32};
      }
    }
  }
  return wave_over<T>(radians, in.waves);
}

template <class T>
__device__ __forceinline__ T add_wave(T sum, Wave<T> point, Wave<T> phase) {
  return fma(-point.sin, phase.sin, fma(point.cos, phase.cos, sum));
}

template <class T, int kWaves>
__device__ __forceinline__ T add_waves(T sum, const Pack<Wave<T>, kWaves>& point,
                                       const Pack<Wave<T>, kWaves>& phase) {
#pragma unroll
  for (int k = 0; k < kWaves; ++k) sum = add_wave(sum, point.at[k], phase.at[k]);
  return sum;
}

// A comparison, because fmax would turn NaN into zero.
template <class T>
__device__ __forceinline__ T rectified(T sum, bool rectify) {
  return rectify && sum < 0 ? 0 : sum;
}

// Calls `body` with the function that takes a cell's sum to what is stored. Choosing it outside
// the loops keeps the division out of those that have no use for it.
template <class Code, class Body>
__device__ __forceinline__ void with_finish(const GridCodeForward& args, Body body) {
  using T = Real<Code>;
  const bool rectify = args.in.rectify;
  if constexpr (std::is_same_v<Code, T>) {
    if (args.has_tokens()) {
      const T mean = args.tokens.mean[0], deviation = args.tokens.deviation[0];
      return body([=](T sum) { return (rectified(sum, rectify) - mean) / deviation; });
    }
  }
  body([=](T sum) { return static_cast<Code>(rectified(sum, rectify)); });
}

}  // namespace gridood::cuda
