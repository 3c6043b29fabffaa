// Products of a group of rows, one for each lane, with a few other rows. Rows are read where they
// lie, so any items can form a group. A pair's sum has the same order in every group and tile.
#pragma once

#include "cpu/simd.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

enum class Term { product, squared_difference };

// The most other rows that one call takes: three whole vectors of them.
template <class T>
constexpr int kMostOthers = 3 * kLanes<T>;

// Asks for the next group's rows a few cache lines at a time, so that they arrive during this
// group's arithmetic.
class Lookahead {
 public:
  void add(const void* start, int64_t bytes) {
    if (bytes > 0) spans_[count_++] = {static_cast<const char*>(start), bytes};
  }

  GRIDOOD_INLINE void advance(int64_t bytes) {
    if (next_ == count_) return;
    Span& span = spans_[next_];
    prefetch(span.start, least(bytes, span.bytes));
    span.start += bytes, span.bytes -= bytes;
    next_ += span.bytes <= 0;
  }

 private:
  struct Span {
    const char* start;
    int64_t bytes;
  } spans_[2 * kLanes<float>];
  int count_ = 0, next_ = 0;
};

// Adds the terms from `begin` to `end` to sums[other][row], for Rows rows and Others others.
template <class T, Term kTerm, int Rows, int Others>
GRIDOOD_INLINE void add_tile(const T* const* rows, const T* const* others, int64_t begin,
                             int64_t end, Vec<T>* sums) {
  Vec<T> tile[Others][Rows];
  const auto each = [&](auto visit) GRIDOOD_INLINE_LAMBDA {
    GRIDOOD_UNROLL
    for (int o = 0; o < Others; ++o) {
      GRIDOOD_UNROLL
      for (int r = 0; r < Rows; ++r) visit(tile[o][r], sums[o * kLanes<T> + r]);
    }
  };
  const auto add_terms = [&](auto read) GRIDOOD_INLINE_LAMBDA {
    Vec<T> other[Others];
    GRIDOOD_UNROLL
    for (int o = 0; o < Others; ++o) other[o] = read(others[o]);
    GRIDOOD_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec<T> row = read(rows[r]);
      GRIDOOD_UNROLL
      for (int o = 0; o < Others; ++o) {
        if constexpr (kTerm == Term::product) {
          tile[o][r] = multiply_add(row, other[o], tile[o][r]);
        } else {
          const Vec<T> difference = row - other[o];
          tile[o][r] = multiply_add(difference, difference, tile[o][r]);
        }
      }
    }
  };
  each([](Vec<T>& held, Vec<T>& stored) GRIDOOD_INLINE_LAMBDA { held = stored; });
  int64_t at = begin;
  for (; at + kLanes<T> <= end; at += kLanes<T>) {
    add_terms([&](const T* row) GRIDOOD_INLINE_LAMBDA { return load_once(row + at); });
  }
  if (at < end) {
    add_terms([&](const T* row) GRIDOOD_INLINE_LAMBDA { return load_first(row + at, end - at); });
  }
  each([](Vec<T>& held, Vec<T>& stored) GRIDOOD_INLINE_LAMBDA { stored = held; });
}

// Lane r of the result is the sum of the lanes of vectors[r].
template <class T, int Span = kLanes<T> / 2>
GRIDOOD_INLINE Vec<T> lane_sums(const Vec<T>* vectors) {
  Vec<T> halved[Span];
  GRIDOOD_UNROLL
  for (int r = 0; r < Span; ++r) {
    const Vec<T> a = vectors[r], b = vectors[r + Span];
    halved[r] = paired_groups<T, Span, false>(a, b) + paired_groups<T, Span, true>(a, b);
  }
  if constexpr (Span > 1) return lane_sums<T, Span / 2>(halved);
  return halved[0];
}

// Lane r of out[o] sums the terms of rows[r] and others[o], for each o below `count`.
template <class T, Term kTerm>
__attribute__((noinline)) void group_sums(const T* const* rows, const T* const* others, int count,
                                          int64_t length, Vec<T>* out, Lookahead& lookahead) {
  constexpr int kGroup = kLanes<T>, kRows = least(4, kGroup), kMostRows = least(8, kGroup);
  // A difference needs a register of its own, which leaves AVX2 room for two others.
  constexpr int kWidest = kTerm == Term::product || GRIDOOD_VECTOR_BYTES == 64 ? 3 : 2;
  constexpr int64_t kStretch = 16384 / GRIDOOD_VECTOR_BYTES;  // The group's share of L1.
  Vec<T> sums[kMostOthers<T>][kGroup];
  std::memset(sums, 0, count * sizeof sums[0]);
  for (int64_t begin = 0; begin < length; begin += kStretch) {
    const int64_t end = least(begin + kStretch, length);
    for (int o = 0; o < count;) {
      const int width = count - o == 4 ? 2 : least(kWidest, count - o);
      for (int r = 0; r < kGroup; r += width == 1 ? kMostRows : kRows) {
        lookahead.advance(round_up((end - begin) * 2, 64));
        if (width == 1) {
          add_tile<T, kTerm, kMostRows, 1>(rows + r, others + o, begin, end, sums[o] + r);
        } else if (width == 2) {
          add_tile<T, kTerm, kRows, 2>(rows + r, others + o, begin, end, sums[o] + r);
        } else if constexpr (kWidest == 3) {
          add_tile<T, kTerm, kRows, 3>(rows + r, others + o, begin, end, sums[o] + r);
        }
      }
      o += width;
    }
  }
  for (int o = 0; o < count; ++o) out[o] = lane_sums<T>(sums[o]);
}

template <class T>
T squared_norm(const T* row, int64_t length) {
  Vec<T> sums[4] = {};
  int64_t at = 0;
  for (; at + 4 * kLanes<T> <= length; at += 4 * kLanes<T>) {
    GRIDOOD_UNROLL
    for (int v = 0; v < 4; ++v) {
      const Vec<T> x = load_once(row + at + v * kLanes<T>);
      sums[v] = multiply_add(x, x, sums[v]);
    }
  }
  for (; at < length; at += kLanes<T>) {
    const Vec<T> x = load_first(row + at, least<int64_t>(kLanes<T>, length - at));
    sums[0] = multiply_add(x, x, sums[0]);
  }
  return lane_sum<T>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
