// F = logdet(diag(w) (V - I) + I) per block, with both gradients. No gates means w = 1: logdet V.
//
// V is read as (V + V^T) / 2. Elimination runs on V itself and takes no root of a gate, so gates of
// exactly 0 and 1 are ordinary. With C the running Schur complement, step j is
//
//   d_j = (1 - w_j) + w_j C_jj        the pivot; F = sum of log d_j
//   U_ij = w_j C_ij / d_j             for i > j; a true division, so that equal rows cancel exactly
//   C_ik -= U_ij C_kj                 for i, k > j
//
// With t_j = w_j / d_j and Y_ki = C_ki - sum over i < j < k of U_kj Y_ji (strictly lower):
//
//   dF/dw_i = (C_ii - 1) / d_i - (sum over k > i of t_k Y_ki^2) / d_i^2
//   dF/dV = X^T diag(t) X,  where X = I - Y diag(t)
//
// A right side y is one more row under V, with a gate of 0. No step is its own, so it changes
// nothing above it and meets no other such row. Without gates, its entries of C and Y give
//
//   y^T V^-1 y = sum of t_j C_yj^2        (V^-1 y)_i = t_i Y_yi
//
// info is 0 for a good block. Otherwise the value is NaN, both gradients are zero, and info is
//   -i  for the first row i (from 1) whose gate is outside [0, 1] or NaN, or that has a j <= i with
//       not |V_ij - V_ji| <= kSymmetryTolerance sqrt|V_ii| sqrt|V_jj|, which also catches entries
//       that are not finite; or else
//   +j  for the first pivot j (from 1) that is not positive.
// A failed pivot eliminates nothing, and the steps after it go on. One failure gives -inf instead
// of NaN: every failed pivot has d_j >= -zero_slack(V_jj), with |C_ij| <= zero_slack(V_ii) for all
// i > j that have w_i > 0.
#pragma once

#include "common/numbers.h"

namespace gridood {

// A difference of nearly equal matrices, such as a posterior covariance, keeps their rounding
// errors. Its log-det is off by about its asymmetry, so past this one it has hardly a right digit.
constexpr double kSymmetryTolerance = 0.03;

// What rounding may leave of a zero in a row. Two equal rows that are not neighbours leave some.
template <class T>
GRIDOOD_INLINE T zero_slack(T diagonal) {
  return (sizeof(T) == 4 ? T(0x1p-17) : T(0x1p-46)) * (diagonal < 0 ? -diagonal : diagonal);
}

// Only for blocks without gates. A column whose block fails, or whose y^T V^-1 y is not finite,
// gets NaN and a solution of zeros.
struct RightSides {
  int64_t columns;     // M, or 0 for none
  const void* values;  // (any, P, M); block b reads item(b)
  Broadcast item;
  void* inv_quad;  // (B, M)
  void* solution;  // (B, P, M), V^-1 y; or null when not wanted
};

// A block's outputs depend on its own inputs alone, bit for bit: not on the batch, the thread count
// or which gradients are wanted.
struct Logdet {
  int64_t count, size;  // B, P
  Dtype dtype;          // float32 or float64
  const void* kernel;   // (any, P, P); block b reads item kernel_item(b)
  const void* gates;    // (any, P), or null; block b reads item gates_item(b)
  Broadcast kernel_item, gates_item;
  void* value;        // (B)
  int32_t* info;      // (B)
  void* kernel_grad;  // (B, P, P), exactly symmetric; or null when not wanted
  void* gates_grad;   // (B, P), or null
  RightSides rhs = {};

  // Whether anything is wanted that needs Y.
  GRIDOOD_INLINE bool wants_inverse() const { return kernel_grad || gates_grad || rhs.solution; }
};

}  // namespace gridood
