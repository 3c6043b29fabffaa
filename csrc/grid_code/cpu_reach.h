// Finds the points that are out of reach, before the CPU's kernels see them.
#pragma once

#include <stdexcept>

#include "cpu/workers.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// The largest magnitude that is not NaN.
GRIDOOD_INLINE double largest_of(const Numbers& numbers, int64_t count, int64_t first = 0,
                                 int64_t stride = 1) {
  double largest = 0;
  for (int64_t i = first; i < count; i += stride) {
    const double size = __builtin_fabs(numbers[i]);
    largest = size > largest ? size : largest;
  }
  return largest;
}

// Written so that the compiler makes a loop of vectors for each type.
template <class T>
bool any_beyond(const T* values, int64_t count, double bound) {
  int64_t beyond = 0;
  for (int64_t i = 0; i < count; ++i) beyond |= __builtin_fabs(double(values[i])) > bound ? 1 : 0;
  return beyond;
}

bool any_beyond(const Numbers& numbers, int64_t count, double bound) {
  switch (numbers.dtype) {
    case Dtype::float32:
      return any_beyond(static_cast<const float*>(numbers.data), count, bound);
    case Dtype::float64:
      return any_beyond(static_cast<const double*>(numbers.data), count, bound);
    default:
      return largest_of(numbers, count) > bound;
  }
}

// The same call, with NaN for each coordinate that is out of reach.
GridCodeForward screened(GridCodeForward args, Runtime& runtime) {
  if (args.reach.turns == HUGE_VAL) return args;
  const GridCodeInputs& in = args.in;
  const int64_t count = in.count * in.dims, components = in.bands * in.waves * in.dims;
  const double surely_within = args.reach.turns * kTwoPi / largest_of(in.wavevectors, components);
  if (!any_beyond(in.points, count, surely_within / 2)) return args;

  auto* const points = static_cast<double*>(runtime.allocate(count * sizeof(double)));
  for (int64_t d = 0; d < in.dims; ++d) {
    const double rate = to_turns(largest_of(in.wavevectors, components, d, in.dims)).hi;
    for (int64_t i = d; i < count; i += in.dims) {
      const double x = in.points[i];
      const bool missed = __builtin_isfinite(x) && args.reach.misses(x, rate);
      if (missed && args.strict) throw std::runtime_error("grid_code: a point is out of reach");
      points[i] = missed ? __builtin_nan("") : x;
    }
  }
  args.in.points = {points, Dtype::float64};
  return args;
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
