// Greedy DPP selection by incremental Cholesky. Only the diagonal and the chosen rows are read.
//
// residual starts as the diagonal. Step s takes the item j with the largest residual among those
// not yet chosen whose residual is above max(0, residual_floor * diagonal), then
//
//   gains[s] = log residual_j
//   row_s = (V_j - sum over r < s of row_r[j] row_r) / sqrt(residual_j);   residual -= row_s^2
//
// Ties go to the lowest index. An item is padding if its diagonal is not above 0, and broken once
// its residual is not finite. Neither is ever picked, and neither affects another item.
//
// Once no item qualifies the rank is used up. The other items then go by the largest diagonal, with
// gains of -inf. After them the indices are -1, with gains of NaN if an item is broken, else -inf.
#pragma once

#include "common/numbers.h"

namespace gridood {

struct GreedyMap {
  int64_t count, size, picks;  // B, P, k <= P
  Dtype dtype;                 // float32 or float64
  const void* kernel;          // (B, P, P)
  int64_t* indices;            // (B, k)
  void* gains;                 // (B, k)
};

template <class T>
constexpr T kGreedyEpsilon = sizeof(T) == 4 ? T(0x1p-23) : T(0x1p-52);

// The bounds of residual_floor. A best residual above the highest floor needs no `deficit`.
template <class T>
constexpr T kLowestFloor = 8 * kGreedyEpsilon<T>;

template <class T>
GRIDOOD_INLINE T highest_floor(int64_t step) {
  return T(4 * (step + 8)) * kGreedyEpsilon<T>;
}

// A residual below this share of its diagonal is rounding noise. The worst case of rounding is far
// above the usual one, and above the jitter that users add, so the noise is measured: no exact
// residual is negative, and `deficit` is the largest -residual / diagonal of the items left.
template <class T>
GRIDOOD_INLINE T residual_floor(int64_t step, T deficit) {
  const T measured = 8 * deficit, highest = highest_floor<T>(step);
  return measured < kLowestFloor<T> ? kLowestFloor<T> : measured < highest ? measured : highest;
}

}  // namespace gridood
