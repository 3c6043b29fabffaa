// The float32 matrix product of the reasoners. Each sum runs over its terms in order, so a result
// does not depend on how its rows are shared out.
#pragma once

#include "cpu/floats.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// A tile of sums that fills the registers. A strip is one tile wide.
constexpr int kProductRows = 6, kStripVectors = kFloats == 16 ? 4 : 2;
constexpr int kStrip = kStripVectors * kFloats;

// Term k of a row, in piece p, is at row * row_stride + k * term_stride + p * piece_stride.
struct LeftFactor {
  const float* data;
  int64_t row_stride, terms;
  int64_t term_stride = 1, pieces = 1, piece_stride = 0;
};

// Strip s of row k is at k * row_stride + s * strip_stride.
struct RightFactor {
  const float* data;
  int64_t row_stride, strip_stride;
};

// The sums start from `start`, which may be `data` itself, or else from zero.
struct Sums {
  float* data;
  int64_t row_stride;
  const float* start = nullptr;
  int64_t start_stride = 0;

  Sums added_to(bool adds = true) const {
    return {data, row_stride, adds ? data : nullptr, row_stride};
  }
};

// sum += a * b. Left to itself, GCC moves the sums from register to register as it adds to them.
GRIDOOD_INLINE void add_in_place(Floats& sum, Floats a, Floats b) {
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "vm"(b));
#else
  sum = multiply_add(a, b, sum);
#endif
}

template <int Rows, int Columns, class Visit>
GRIDOOD_INLINE void unrolled(Visit visit) {
  GRIDOOD_UNROLL
  for (int r = 0; r < Rows; ++r) {
    GRIDOOD_UNROLL
    for (int c = 0; c < Columns; ++c) visit(r, c);
  }
}

// Rows `first` to `end` of the strip that starts at `column`, whose right factor is at `strip`.
template <int Rows, int Vectors>
__attribute__((noinline)) void product_strip(const LeftFactor& left, const float* strip,
                                             int64_t right_stride, const Sums& sums, int64_t column,
                                             int64_t first, int64_t end) {
  const int64_t terms = left.terms, term_stride = left.term_stride;
  int64_t offsets[Rows];
  GRIDOOD_UNROLL
  for (int r = 0; r < Rows; ++r) {
    offsets[r] = r * left.row_stride;
    if (r > 0) asm("" : "+r"(offsets[r]));  // Or GCC works each one out again for every term.
  }
  for (; first + Rows <= end; first += Rows) {
    Floats tile[Rows][Vectors];
    unrolled<Rows, Vectors>([&](int r, int v) GRIDOOD_INLINE_LAMBDA {
      const int64_t place = (first + r) * sums.start_stride + column + v * kFloats;
      tile[r][v] = sums.start ? load(sums.start + place) : Floats{};
    });
    const float* right = strip;
    for (int64_t piece = 0; piece < left.pieces; ++piece) {
      const float* factors = left.data + first * left.row_stride + piece * left.piece_stride;
      _Pragma("GCC unroll 2") for (int64_t k = 0; k < terms; ++k) {
        Floats row[Vectors];
        GRIDOOD_UNROLL
        for (int v = 0; v < Vectors; ++v) row[v] = load_once(right + v * kFloats);
        unrolled<Rows, Vectors>([&](int r, int v) GRIDOOD_INLINE_LAMBDA {
          add_in_place(tile[r][v], splat(factors[offsets[r]]), row[v]);
        });
        factors += term_stride, right += right_stride;
        asm volatile("" ::: "memory");  // No register is free for the next term's loads.
      }
    }
    float* const to = sums.data + first * sums.row_stride + column;
    const int64_t stride = sums.row_stride;
    unrolled<Rows, Vectors>([&](int r, int v) GRIDOOD_INLINE_LAMBDA {
      store(to + r * stride + v * kFloats, tile[r][v]);
    });
  }
  if constexpr (Rows > 1) {
    if (first == end) return;
    product_strip<Rows - 1, Vectors>(left, strip, right_stride, sums, column, first, end);
  }
}

// sums (rows, columns) = start + left right. The columns are whole strips of so many vectors.
template <int Vectors = kStripVectors>
void product(const LeftFactor& left, const RightFactor& right, const Sums& sums, int64_t rows,
             int64_t columns) {
  const float* strip = right.data;
  for (int64_t column = 0; column < columns; column += Vectors * kFloats) {
    product_strip<kProductRows, Vectors>(left, strip, right.row_stride, sums, column, 0, rows);
    strip += right.strip_stride;
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
