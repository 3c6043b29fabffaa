// code[n, f, p] = mean over k of cos(wavevectors[f, k] . points[n] + phases[f, p, k])
//
// With a = wavevector . point, cos(a + phase) = cos a cos phase - sin a sin phase, so a point needs
// one sine and cosine per wave and 2K multiply-adds per cell.
//
// The angle is reduced in turns. With wavevector / 2 pi = hi + lo (see to_turns), each dimension
// adds fma(hi, x, -rint(hi * x)) + lo * x, which drops the whole turns without rounding.
#pragma once

#include <cmath>
#include <cstring>

#include "common/numbers.h"

namespace gridood {

struct GridCodeInputs {
  int64_t count, dims, bands, cells, waves;  // N, D, F, P, K
  Numbers points;                            // (N, D)
  Numbers wavevectors;                       // (F, K, D)
  Numbers phases;                            // (F, P, K)
  bool rectify;                              // max(0, code), which keeps NaN
  Dtype dtype;  // Of the codes. Cells are summed in float64 for float64, otherwise in float32.
};

// A phase's cosine and sine over K, for both types that cells are summed in. An entry is used only
// while its phase has the bits of the one in hand, so an outdated table cannot change a result.
struct PhaseEntry {
  double phase;
  float cos32, sin32;
  double cos64, sin64;

  GRIDOOD_INLINE bool is_of(double other) const {
    int64_t own_bits, other_bits;
    memcpy(&own_bits, &phase, sizeof phase);
    memcpy(&other_bits, &other, sizeof other);
    return own_bits == other_bits;
  }
};

struct GridPhaseTable {
  int64_t columns, waves;  // F P, K
  Numbers phases;          // (F, P, K)
  PhaseEntry* table;       // (F, P, K)
};

struct Point {
  Numbers numbers;
  int64_t first, stride;

  GRIDOOD_INLINE double operator[](int64_t d) const { return numbers[first + d * stride]; }
};

// Points (any, inner, D) with any strides, counted row by row.
struct StridedPoints {
  Numbers numbers;
  int64_t count, inner;
  int64_t strides[3];

  GRIDOOD_INLINE Point operator[](int64_t n) const {
    return {numbers, n / inner * strides[0] + n % inner * strides[1], strides[2]};
  }
};

// Two sets of points, one after the other, whose float32 or float64 codes are stored as
// (code - mean) / deviation. The subtraction and the division each round once.
struct Tokens {
  StridedPoints context, choices;
  Numbers mean, deviation;  // One number each.
};

// The coordinates that are given finely enough for a wave. gridood/ops/reach.py chooses the
// numbers.
struct Reach {
  double turns = HUGE_VAL;  // Any coordinate may be this many wavelengths from the origin.
  // A whole number may be as large as this, for a wave of up to that many turns per unit.
  double whole_below = 0, whole_rate = 0;

  GRIDOOD_INLINE bool misses(double x, double rate) const {
    if (!(fabs(x * rate) > turns)) return false;
    return !(fabs(x) < whole_below && x == rint(x) && fabs(rate) <= whole_rate);
  }
};

struct GridCodeForward {
  GridCodeInputs in;
  void* codes;                        // (N, F, P)
  const PhaseEntry* table = nullptr;  // (F, P, K), or null
  Tokens tokens = {};                 // If given, they stand in for in.points.
  // Of in.points. A point out of reach gives NaN, at least in each band that it is too coarse for.
  Reach reach = {};
  bool strict = false;  // Whether the CPU throws instead.

  GRIDOOD_INLINE bool has_tokens() const { return tokens.mean.data != nullptr; }

  GRIDOOD_INLINE Point point(int64_t n) const {
    if (!has_tokens()) return {in.points, n * in.dims, 1};
    const bool is_choice = n >= tokens.context.count;
    return (is_choice ? tokens.choices : tokens.context)[is_choice ? n - tokens.context.count : n];
  }
};

// Recomputes the codes. A rectified cell passes its gradient where its value is above zero.
// Sums over points run in an order that the shapes alone decide, so results repeat bit for bit.
struct GridCodeBackward {
  GridCodeInputs in;
  const void* codes_grad;    // (N, F, P) of in.dtype
  double* points_grad;       // (N, D), or null when not wanted
  double* wavevectors_grad;  // (F, K, D), or null
  double* phases_grad;       // (F, P, K), or null
};

constexpr double kTwoPi = 6.283185307179586;

struct Turns {
  double hi, lo;
};

// radians / 2 pi to about 106 bits.
GRIDOOD_INLINE Turns to_turns(double radians) {
  constexpr double kInverseHi = 0.15915494309189535, kInverseLo = -9.839338337591243e-18;
#ifdef __CUDA_ARCH__
  const double hi = __dmul_rn(radians, kInverseHi);  // nvcc must not fuse this product away.
  return {hi, fma(radians, kInverseHi, -hi) + radians * kInverseLo};
#else
  const double hi = radians * kInverseHi;
  return {hi, __builtin_fma(radians, kInverseHi, -hi) + radians * kInverseLo};
#endif
}

}  // namespace gridood
