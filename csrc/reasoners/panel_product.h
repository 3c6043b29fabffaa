// Matrix products whose right factor is a panel: rows of four vectors, one after another.
#pragma once

#include "reasoners/activations.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

constexpr int kUnits = kLanes<float>, kPanel = 4 * kUnits;
// As many rows of sums as the registers hold.
constexpr int kProductRows = kUnits == 16 ? 6 : kUnits == 8 ? 3 : 2;

// A left factor. Item (row, k) of piece p is at row * row_stride + k + p * piece_stride.
struct Factor {
  const float* data;
  int64_t row_stride, depth;
  int64_t pieces = 1, piece_stride = 0;
};

// Memory for later work, which products fetch two lines at a time while they compute.
struct Upcoming {
  const float *next = nullptr, *end = nullptr;

  GRIDOOD_INLINE void fetch() {
    if (next >= end) return;
    __builtin_prefetch(next, 0, 2);
    __builtin_prefetch(next + 16, 0, 2);
    next += 32;
  }
};

GRIDOOD_INLINE Upcoming upcoming(const float* data, int64_t count) {
  return {data, data + count / 32 * 32};
}

// sum += a * b. Left to itself, GCC moves the sums from register to register as it adds to them.
GRIDOOD_INLINE void add_in_place(Floats& sum, Floats a, Floats b) {
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = multiply_add(a, b, sum);
#endif
}

// Rows `first` to `first + rows` of left times panel, written or added to sums (rows, kPanel).
__attribute__((noinline)) void product_rows(const Factor& left, int64_t first, int rows,
                                            const float* panel, float* sums, bool add,
                                            Upcoming& later) {
  Floats tile[kProductRows][4];
  const float* from[kProductRows];
  GRIDOOD_UNROLL
  for (int r = 0; r < kProductRows; ++r) {
    const int row = least(r, rows - 1);  // Spare rows repeat the last one.
    from[r] = left.data + (first + row) * left.row_stride;
    GRIDOOD_UNROLL
    for (int v = 0; v < 4; ++v)
      tile[r][v] = add ? load(sums + row * kPanel + v * kUnits) : Floats{};
  }
  Upcoming ahead = later;
  for (int64_t piece = 0; piece < left.pieces; ++piece) {
    const auto add_term = [&](int64_t k) GRIDOOD_INLINE_LAMBDA {
      Floats factors[kProductRows];
      GRIDOOD_UNROLL
      for (int r = 0; r < kProductRows; ++r) factors[r] = splat(from[r][k]);
      GRIDOOD_UNROLL
      for (int v = 0; v < 4; ++v) {
        const Floats term = load(panel + v * kUnits);
        GRIDOOD_UNROLL
        for (int r = 0; r < kProductRows; ++r) add_in_place(tile[r][v], factors[r], term);
      }
      panel += kPanel;
      asm volatile("" ::: "memory");  // No register is free for the next term's loads.
    };
    int64_t k = piece * left.piece_stride;
    const int64_t end = k + left.depth;
    for (; k + 8 <= end; k += 8) {
      ahead.fetch();
      GRIDOOD_UNROLL
      for (int i = 0; i < 8; ++i) add_term(k + i);
    }
    for (; k < end; ++k) add_term(k);
  }
  later = ahead;
  GRIDOOD_UNROLL
  for (int r = 0; r < kProductRows; ++r) {
    if (r >= rows) break;
    GRIDOOD_UNROLL
    for (int v = 0; v < 4; ++v) store(sums + r * kPanel + v * kUnits, tile[r][v]);
  }
}

// Calls visit(first, count) for the groups of rows that product_rows takes.
template <class Visit>
GRIDOOD_INLINE void each_row_group(int64_t rows, Visit visit) {
  for (int64_t first = 0; first < rows; first += kProductRows) {
    visit(first, int(least<int64_t>(kProductRows, rows - first)));
  }
}

GRIDOOD_INLINE void product(const Factor& left, int64_t rows, const float* panel, float* sums,
                            bool add, Upcoming& later) {
  each_row_group(rows, [&](int64_t first, int count) {
    product_rows(left, first, count, panel, sums + first * kPanel, add, later);
  });
}

GRIDOOD_INLINE Floats load_some(const float* from, int64_t count) {
  return count >= kUnits ? load(from) : count > 0 ? load_first(from, int(count)) : Floats{};
}

GRIDOOD_INLINE void store_some(float* to, Floats x, int64_t count) {
  count >= kUnits ? store(to, x) : store_first(to, x, int(count));
}

// to (columns, rows) = from (rows, columns) transposed. With `pad`, zeros fill each last vector.
// If `picked` is given, it lists the rows to take.
void copy_transposed(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                     float* to, int64_t to_stride, bool pad, const int64_t* picked = nullptr) {
  for (int64_t row = 0; row < rows; row += kUnits) {
    for (int64_t column = 0; column < columns; column += kUnits) {
      Floats square[kUnits];
      GRIDOOD_UNROLL
      for (int r = 0; r < kUnits; ++r) {
        square[r] = Floats{};
        if (row + r >= rows) continue;
        const int64_t source = picked ? picked[row + r] : row + r;
        square[r] = load_some(from + source * from_stride + column, columns - column);
      }
      transpose<float>(square);
      for (int c = 0; c < least<int64_t>(kUnits, columns - column); ++c) {
        store_some(to + (column + c) * to_stride + row, square[c], pad ? kUnits : rows - row);
      }
    }
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
