// Activation functions of float vectors, to about 2e-7. A NaN comes through each.
#pragma once

#include "cpu/floats.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class... Rest>
GRIDOOD_INLINE Floats polynomial(Floats x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(constant);
  } else {
    return multiply_add(polynomial(x, rest...), x, splat(constant));
  }
}

// Saturates at e^±60, so that neither the result nor its reciprocal is subnormal.
GRIDOOD_INLINE Floats exponential(Floats x) {
  x = smaller(splat(60.0f), larger(splat(-60.0f), x));
  // Adding 1.5 * 2^23 rounds to an integer, which is then the float's low bits.
  const Floats rounder = splat(12582912.0f);
  const Floats shifted = multiply_add(x, splat(1.44269504f), rounder), power = shifted - rounder;
  Floats rest = multiply_add(power, splat(-0.693359375f), x);  // ln 2 in two parts
  rest = multiply_add(power, splat(2.12194440e-4f), rest);
  using Unsigned = Vec<uint32_t>;
  return Floats((Unsigned(shifted) + 127) << 23) *
         polynomial(rest, 1.0f, 1.0f, 0.5f, 1 / 6.0f, 1 / 24.0f, 1 / 120.0f, 1 / 720.0f);
}

// 1 + 2^x, saturating at 2^±87. It skips `exponential`'s exact reduction, which only the far tails
// of a sigmoid would notice.
GRIDOOD_INLINE Floats one_plus_power_of_two(Floats x) {
  x = smaller(splat(87.0f), larger(splat(-87.0f), x));
  const Floats rounder = splat(12582912.0f + 127);
  const Floats shifted = x + rounder, rest = x - (shifted - rounder);
  const Floats near_one = polynomial(rest, 1.0f, 0.693146978f, 0.240222421f, 0.0555073375f,
                                     0.00967151305f, 0.00132647273f);
  return multiply_add(Floats(Vec<uint32_t>(shifted) << 23), near_one, splat(1.0f));
}

GRIDOOD_INLINE Floats sigmoid(Floats x) {
  return 1.0f / one_plus_power_of_two(-1.44269504f * x);
}

GRIDOOD_INLINE Floats hyperbolic_tangent(Floats x) {
  return 2.0f / one_plus_power_of_two(-2.88539008f * x) - 1.0f;
}

struct Gelu {
  Floats value, slope;
};

// The normal tail is formula 7.1.26 of Abramowitz and Stegun.
GRIDOOD_INLINE Gelu gelu(Floats x) {
  const Floats bell = exponential(-0.5f * x * x);
  const Floats t = 1.0f / multiply_add(magnitude<float>(x), splat(0.231641888f), splat(1.0f));
  const Floats tail =
      0.5f * bell * t *
      polynomial(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.061405429f);
  const Floats below = x < 0 ? tail : 1.0f - tail;
  return {x * below, multiply_add(0.398942280f * x, bell, below)};
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
