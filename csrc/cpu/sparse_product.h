// A product that passes over the left factor's commonest value.
//
// Three fifths of a rectified grid code's cells are silent, and after standardising they all hold
// one value, their `rest`. Since x W = (x - rest) W + rest 1 W, only the other cells need a term.
#pragma once

#include "cpu/product.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// The right factor is a panel of this many columns. Each of its numbers is loaded for one use, so
// it must lie in the L1 cache, which limits its rows.
constexpr int kPanel = 64, kMostSparseTerms = 104;

struct Sparsity {
  bool pays;
  float rest;  // 0 unless it pays
};

// Judges rows (count, width) by a few of them. Any verdict gives the same result, bar rounding.
Sparsity sparsity_of(const float* rows, int64_t count, int64_t width) {
  float lowest = rows[0];
  for (int64_t k = 1; k < width; ++k) lowest = least(lowest, rows[k]);
  int64_t seen = 0, at_lowest = 0, at_zero = 0;
  for (int64_t row = 0; row < count; row += 1 + count / 8, seen += width) {
    for (int64_t k = 0; k < width; ++k) {
      at_lowest += rows[row * width + k] == lowest, at_zero += rows[row * width + k] == 0;
    }
  }
  // A large rest would cancel against itself, and take the digits of the rows that lack it.
  if (!(lowest >= -8 && lowest <= 8)) at_lowest = 0;
  // Short rows spend their time on finding the terms.
  const bool pays = width >= 48 && most(at_lowest, at_zero) > 0.4 * seen;
  return {pays, pays && at_lowest > at_zero ? lowest : 0};
}

GRIDOOD_INLINE uint64_t lanes_unlike(Floats x, float rest) {
#if GRIDOOD_AVX512
  return _mm512_cmp_ps_mask(x, splat(rest), _CMP_NEQ_UQ);
#elif GRIDOOD_AVX2
  return unsigned(_mm256_movemask_ps(Floats(x != rest)));
#else
  uint64_t bits = 0;
  for (int lane = 0; lane < kFloats; ++lane) bits |= uint64_t(x[lane] != rest) << lane;
  return bits;
#endif
}

// Bit k is set where row[k] is not `rest`, for k below `count`, which is at most 64.
GRIDOOD_INLINE uint64_t active_bits(const float* row, int count, float rest) {
  uint64_t bits = 0;
  int k = 0;
  for (; k + kFloats <= count; k += kFloats) bits |= lanes_unlike(load(row + k), rest) << k;
  if (k >= count) return bits;
  const uint64_t tail = lanes_unlike(load_first(row + k, count - k), rest);
  return bits | (tail & ((1u << (count - k)) - 1)) << k;
}

// sums (kPanel) (+)= (row - rest) panel, over the terms whose bits are set.
GRIDOOD_INLINE void sparse_row(const float* row, const uint64_t (&active)[2], Floats rest,
                               const float* panel, float* sums, bool add) {
  // Eight sums hide the latency of a multiply-add. Wide vectors take two terms at once for that.
  constexpr int kVectors = least(8, kPanel / kFloats), kWays = 8 / kVectors;
  for (int column = 0; column < kPanel; column += kVectors * kFloats) {
    Floats tile[kWays][kVectors];
    unrolled<kWays, kVectors>([&](int way, int v) GRIDOOD_INLINE_LAMBDA {
      tile[way][v] = add && way == 0 ? load(sums + column + v * kFloats) : Floats{};
    });
    GRIDOOD_UNROLL
    for (int word = 0; word < 2; ++word) {
      for (uint64_t bits = active[word]; bits;) {
        GRIDOOD_UNROLL
        for (int way = 0; way < kWays; ++way) {
          if (!bits) break;
          const uint64_t k = 64 * word + uint64_t(unsigned(__builtin_ctzll(bits)));
          bits &= bits - 1;
          Floats factor = splat(row[k]);
          const float* terms = panel + k * kPanel + column;
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
          asm("" : "+v"(factor), "+r"(terms));  // Keeps the plain loads, which cost the least.
#endif
          factor -= rest;
          GRIDOOD_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            tile[way][v] = multiply_add(factor, load(terms + v * kFloats), tile[way][v]);
          }
        }
      }
    }
    GRIDOOD_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      store(sums + column + v * kFloats, kWays == 1 ? tile[0][v] : tile[0][v] + tile[kWays - 1][v]);
    }
  }
}

// For at most kMostSparseTerms terms.
__attribute__((noinline)) void sparse_rows(const float* left, int64_t left_stride, int terms,
                                           float rest, const float* panel, float* sums,
                                           int64_t rows, bool add) {
  constexpr int64_t kAhead = 8;  // The bits are found early, or each row would wait for its own.
  for (int64_t first = 0; first < rows; first += kAhead) {
    const int64_t count = least(kAhead, rows - first);
    uint64_t active[kAhead][2];
    for (int64_t r = 0; r < count; ++r) {
      const float* const row = left + (first + r) * left_stride;
      active[r][0] = terms >= 64 ? active_bits(row, 64, rest) : active_bits(row, terms, rest);
      active[r][1] = terms > 64 ? active_bits(row + 64, terms - 64, rest) : 0;
    }
    for (int64_t r = first; r < first + count; ++r) {
      if (r + kAhead < rows) prefetch(left + (r + kAhead) * left_stride, terms);
      sparse_row(left + r * left_stride, active[r - first], splat(rest), panel, sums + r * kPanel,
                 add);
    }
  }
}

// sums (rows, kPanel) (+)= (left - rest) panel, where left is (rows, terms), by the faster way.
void panel_product(const float* left, int64_t left_stride, int64_t terms, Sparsity sparsity,
                   const float* panel, float* sums, int64_t rows, bool add) {
  const int64_t span = ceil_div(terms, ceil_div(terms, kMostSparseTerms));
  for (int64_t first = 0; first < terms; first += span, add = true) {
    const int count = int(least(span, terms - first));
    const float* const part = panel + first * kPanel;
    if (sparsity.pays) {
      sparse_rows(left + first, left_stride, count, sparsity.rest, part, sums, rows, add);
    } else {
      product({left + first, left_stride, count}, {part, kPanel, kStrip},
              Sums{sums, kPanel}.added_to(add), rows, kPanel);
    }
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
