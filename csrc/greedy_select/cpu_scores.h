// Standardises a row's scores.
#pragma once

#include "greedy_select/cpu_math.h"
#include "greedy_select/weighing.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

using Doubles = Vec<double>;

// Whole vectors of scores, with -inf where there is no usable item.
struct RowScores {
  const double* scores;
  int64_t count;

  ScoreBand band(double low, double high) const {
    const Doubles none = splat(-kInfinity<double>);
    Doubles members{}, top = none, negated_bottom = none, below = none;
    for (int64_t at = 0; at < count; at += kLanes<double>) {
      const Doubles next = load(scores + at);
      const Mask<double> inside = (next >= low) & (next <= high);
      members += inside ? splat(1.0) : Doubles{};
      top = larger(top, inside ? next : none);
      negated_bottom = larger(negated_bottom, inside ? -next : none);
      below = larger(below, next < low ? next : none);
    }
    const auto largest = [](Doubles x) {
      return fold<double>(x, [](Doubles a, Doubles b) { return larger(a, b); });
    };
    return {lane_sum<double>(members), largest(top), -largest(negated_bottom), largest(below)};
  }

  Standardiser standardiser(const ScoreBand& of) const {
    const Standardiser unit = Standardiser::onto_unit(of.top, of.bottom);
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (scores[i] < of.bottom || scores[i] > of.top) continue;
      const double x = unit(scores[i]);
      sum += x, squares += x * x;
    }
    // The top score maps to 0, so the difference is at least 1 / count of either term.
    return unit.fitted(of.count, sum / of.count, squares - sum / of.count * sum);
  }

  // At least one item must be usable.
  Weighing weighing(double diversity) const {
    const ScoreBand all = band(-__DBL_MAX__, __DBL_MAX__);
    const ScoreBand kept =
        ordinary_band(all, [this](double low, double high) { return band(low, high); });
    const Standardiser z = standardiser(kept);
    return {kept.top, kept.bottom, z, kept.count < all.count ? standardiser(all) : z,
            Weighing::weight_for(diversity)};
  }
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
