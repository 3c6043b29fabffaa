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

// The next group's memory. The products ask for one cache line of it with each step, so that it
// arrives during this group's arithmetic.
class Lookahead {
 public:
  struct Lines {
    uintptr_t start;
    int64_t count;
  };

  void add(const void* start, int64_t bytes) {
    const uintptr_t first = uintptr_t(start) / 64 * 64;
    if (bytes > 0) spans_[count_++] = {first, ceil_div(uintptr_t(start) - first + bytes, 64)};
  }

  bool is_empty() const { return next_ == count_; }

  GRIDOOD_INLINE Lines take(int64_t most_lines) {
    Lines& span = spans_[next_];
    const Lines taken{span.start, least(most_lines, span.count)};
    span.start += 64 * taken.count, span.count -= taken.count;
    next_ += span.count == 0;
    return taken;
  }

 private:
  Lines spans_[2 * kLanes<float>];
  int count_ = 0, next_ = 0;
};

// Adds the terms from `begin` to `end` to sums[other][row], for Rows rows and Others others.
template <class T, Term kTerm, int Rows, int Others>
GRIDOOD_INLINE void add_tile(const T* const* rows, const T* const* others, int64_t begin,
                             int64_t end, Vec<T>* sums, Lookahead& lookahead) {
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
  const auto whole = [&](const T* row) GRIDOOD_INLINE_LAMBDA { return load_once(row + at); };
  while (!lookahead.is_empty() && at + kLanes<T> <= end) {
    auto [line, steps] = lookahead.take((end - at) / kLanes<T>);
    for (; steps > 0; --steps, line += 64, at += kLanes<T>) {
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
      add_terms(whole);
    }
  }
  for (; at + kLanes<T> <= end; at += kLanes<T>) add_terms(whole);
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
        if (width == 1) {
          add_tile<T, kTerm, kMostRows, 1>(rows + r, others + o, begin, end, sums[o] + r,
                                           lookahead);
        } else if (width == 2) {
          add_tile<T, kTerm, kRows, 2>(rows + r, others + o, begin, end, sums[o] + r, lookahead);
        } else if constexpr (kWidest == 3) {
          add_tile<T, kTerm, kRows, 3>(rows + r, others + o, begin, end, sums[o] + r, lookahead);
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
