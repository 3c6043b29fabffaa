// The sum of the k largest of a layer's values, without sorting them.
//
// It equals k * pivot + the sum of max(value - pivot, 0) for any pivot between the k-th and the
// (k+1)-th largest, ties included. Ranks change little from one cycle to the next, so the last
// pivot is usually a count or two away from a good one.
#pragma once

#include "cpu/simd.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class T>
class TopSum {
 public:
  // `values` holds `size` finite numbers, then -inf up to a whole number of vectors.
  TopSum(const T* values, int size, int k) : values_(values), size_(size), k_(k) {}

  // Starts from `pivot`, and leaves the one that it found there.
  T operator()(T& pivot) const {
    int above = count([&](Vec<T> x) { return x > pivot; });
    if (far(above)) above = interpolate(pivot, above);
    if (above > k_) {
      do pivot = next_above(pivot);
      while (count([&](Vec<T> x) { return x > pivot; }) > k_);
    } else if (above < k_) {
      while (count([&](Vec<T> x) { return x >= pivot; }) < k_) pivot = next_below(pivot);
    }
    Vec<T> excess{};
    for (int i = 0; i < size_; i += kLanes<T>)
      excess += larger(load(values_ + i) - pivot, Vec<T>{});
    return T(k_) * pivot + lane_sum<T>(excess);
  }

 private:
  static constexpr T kInfinity = T(__builtin_inf());

  bool far(int above) const { return above > k_ + 2 || above < k_ - 2; }

  template <class Test>
  GRIDOOD_INLINE int count(Test test) const {
    Mask<T> found{};
    for (int i = 0; i < size_; i += kLanes<T>) found -= test(load(values_ + i));
    return int(lane_sum<T>(__builtin_convertvector(found, Vec<T>)));
  }

  template <class Choose>
  GRIDOOD_INLINE T largest(Choose choose) const {
    Vec<T> best = splat(-kInfinity);
    for (int i = 0; i < size_; i += kLanes<T>) best = larger(choose(load(values_ + i)), best);
    return fold<T>(best, [](Vec<T> a, Vec<T> b) { return larger(a, b); });
  }

  T next_below(T pivot) const {
    return largest([&](Vec<T> x) { return x < pivot ? x : splat(-kInfinity); });
  }

  T next_above(T pivot) const {
    return -largest([&](Vec<T> x) { return x > pivot ? -x : splat(-kInfinity); });
  }

  // A few steps of false position. The exact search that follows mends whatever they leave.
  int interpolate(T& pivot, int above) const {
    T low = above > k_ ? pivot : next_above(-kInfinity);
    T high = above > k_ ? next_below(kInfinity) : pivot;
    int above_low = above > k_ ? above : size_, above_high = above > k_ ? 0 : above;
    for (int tries = 0; tries < 8 && far(above); ++tries) {
      const T part = T(above_low - k_) / T(above_low - above_high);
      pivot = low * (1 - part) + high * part;
      above = count([&](Vec<T> x) { return x > pivot; });
      if (above > k_) {
        low = pivot, above_low = above;
      } else {
        high = pivot, above_high = above;
      }
    }
    return above;
  }

  const T* const values_;
  const int size_, k_;
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
