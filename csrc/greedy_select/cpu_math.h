// The exponential and logarithm of vectors, to about an ulp.
#pragma once

#include "cpu/activations.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class T>
constexpr T kInfinity = T(__builtin_inf());

template <class T>
constexpr T kHuge = sizeof(T) == 4 ? T(0x1p126) : T(0x1p1022);

// e^x for x <= 0.
GRIDOOD_INLINE Floats decay(Floats x) {
  return x < -40.0f ? Floats{} : exponential(x);
}

GRIDOOD_INLINE Vec<double> decay(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = __builtin_exp(x[i]);
  return x;
}

// For x above 0 and finite. With x = 2^e m and m near 1, log m = 2 atanh((m - 1) / (m + 1)).
GRIDOOD_INLINE Floats logarithm(Floats x) {
  using Unsigned = Vec<uint32_t>;
  constexpr uint32_t kRootOfHalf = 0x3f3504f3;
  const Mask<float> power = Mask<float>(Unsigned(x) - kRootOfHalf) >> 23;
  const Floats m = Floats(Unsigned(x) - (Unsigned(power) << 23));
  const Floats s = (m - 1.0f) / (m + 1.0f);
  const Floats series = s * polynomial(s * s, 2.0f, 2 / 3.0f, 2 / 5.0f, 2 / 7.0f, 2 / 9.0f);
  return multiply_add(__builtin_convertvector(power, Floats), splat(0.693147181f), series);
}

GRIDOOD_INLINE Vec<double> logarithm(Vec<double> x) {
  for (int i = 0; i < kLanes<double>; ++i) x[i] = __builtin_log(x[i]);
  return x;
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
