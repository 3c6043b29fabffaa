// Rows of float32 whose lengths need not be whole vectors.
#pragma once

#include "cpu/simd.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

using Floats = Vec<float>;
constexpr int kFloats = kLanes<float>;

// The first `count` numbers, if there are any, and then zeros.
GRIDOOD_INLINE Floats load_some(const float* from, int64_t count) {
  return count >= kFloats ? load(from) : count > 0 ? load_first(from, int(count)) : Floats{};
}

GRIDOOD_INLINE void store_some(float* to, Floats x, int64_t count) {
  if (count >= kFloats) return store(to, x);
  if (count > 0) store_first(to, x, int(count));
}

// A NaN is not zero.
GRIDOOD_INLINE bool is_all_zero(const float* row, int64_t count) {
  Mask<float> found{};
  for (int64_t at = 0; at < count; at += kFloats) found |= load_some(row + at, count - at) != 0.0f;
  return !any(found);
}

// to (columns, rows) = from (rows, columns) transposed. With `pad`, zeros fill each last vector.
// If `picked` is given, it lists the rows to take.
inline void copy_transposed(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                            float* to, int64_t to_stride, bool pad,
                            const int64_t* picked = nullptr) {
  for (int64_t row = 0; row < rows; row += kFloats) {
    const float* sources[kFloats];
    for (int r = 0; r < kFloats; ++r) {
      const int64_t source = least(row + r, rows - 1);
      sources[r] = from + (picked ? picked[source] : source) * from_stride;
    }
    for (int64_t column = 0; column < columns; column += kFloats) {
      Floats square[kFloats];
      const auto turn = [&](int64_t height, int64_t width) GRIDOOD_INLINE_LAMBDA {
        GRIDOOD_UNROLL
        for (int r = 0; r < kFloats; ++r) {
          square[r] = r < height ? load_some(sources[r] + column, width) : Floats{};
        }
        transpose<float>(square);
        GRIDOOD_UNROLL
        for (int c = 0; c < kFloats; ++c) {
          if (c >= width) break;
          store_some(to + (column + c) * to_stride + row, square[c], pad ? kFloats : height);
        }
      };
      const bool is_whole = row + kFloats <= rows && column + kFloats <= columns;
      is_whole ? turn(kFloats, kFloats) : turn(rows - row, columns - column);
    }
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
