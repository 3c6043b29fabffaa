// Rotates the first P pairs of each row's D features, and copies the other features:
//
//   (a, b) -> (a cos - b sin, a sin + b cos)
//
// Pair i is features 2i and 2i + 1 if they are interleaved, and otherwise i and P + i. The backward
// pass is the same call with the sines negated. Each feature is read once and written once, and a
// 16-bit one is rotated in float32 and rounded once.
//
// The work is bound by memory, and a row of the table is twice the size of a row of 16-bit
// features. So one axis along which the table repeats, usually the heads, is set apart. The CPU
// takes a tile of tokens through two heads at a time, while its part of the table is in the cache.
// A CUDA thread keeps its part in registers for four heads, and loads all four before it stores
// any. It moves 16 bytes at a time if every row, and each half of the pairs, starts on such a
// boundary.
#pragma once

#include "common/numbers.h"

namespace gridood {

// An axis of the rows, with its strides in items.
struct RotaryAxis {
  int64_t size = 1, x = 0, table = 0, out = 0;
};

// The arrays are strided, except within a row, and aligned to their element only.
struct Rotary {
  static constexpr int kAxes = 3;
  int64_t features, pairs;  // D and P, which may be 0
  Dtype dtype;              // of x and out
  bool interleaved, inverse;
  RotaryAxis heads;        // Its stride in the table is 0.
  RotaryAxis axes[kAxes];  // The others, innermost first.
  const void* x;           // rows of D
  const void* table;       // rows of (P, 2): a cosine, then a sine. float32, unless x is float64
  void* out;               // rows of D
};

}  // namespace gridood
