// Turns qualities into lifts, which are 2 log q. The CPU and CUDA share these rules.
//
// One score of -1e4 among cosines would swamp their deviation, and leave them all with the same z.
// So only the ordinary scores are standardised. Items with padding scores come after all of those,
// and items with a pinned score before them, whatever the diversity.
//
// Scores are padding if they lie below a gap over 20 times as wide as all the scores above it, and
// two of these three signs hold:
// - At least 8 scores lie above the gap, and they are not all equal.
// - The scores below it are under -80, and over four times the size of any above it.
// - The scores below it are all one number, which is whole or under -999. If it is not negative,
//   fewer than half of the items have it.
// A top score is pinned if it is over a million, and over a million times the size of the next.
// Scores that are meant literally can be standardised by the caller, and given as log_quality.
#pragma once

#include <cmath>

#include "greedy_select/args.h"

namespace gridood {

constexpr double kLargestLift = 1e300;  // Keeps every usable item between the two infinities.
constexpr double kPaddingGap = 20;      // In widths of all the scores above the gap.
constexpr double kPinnedRatio = 1e6;
constexpr double kSetApart = 1e6;  // Beyond any z, and small enough to leave a gain its digits.

GRIDOOD_INLINE double held_lift(double lift) {
  return lift < -kLargestLift ? -kLargestLift : lift > kLargestLift ? kLargestLift : lift;
}

// Some neighbouring scores of a row's usable items.
struct ScoreBand {
  double count, top, bottom;
  double below;  // The next score down, or -inf.
};

// Whether `score` is too negative to be on the same scale as one like `other`.
GRIDOOD_INLINE bool dwarfs(double score, double other) {
  return score < -80 && score < -4 * fabs(other);
}

// Whether the scores of `whole` that lie under its `upper` band are padding. A wide gap is not
// enough: a few good hits may tie, or a classifier's probabilities may crowd at both ends.
GRIDOOD_INLINE bool pads_below(const ScoreBand& upper, const ScoreBand& whole) {
  const double width = upper.top - upper.bottom;
  if (!(upper.bottom - upper.below > kPaddingGap * width)) return false;
  const bool width_is_known = upper.count >= 8 && width > 0;
  const bool is_huge = dwarfs(upper.below, upper.top) && dwarfs(upper.below, upper.bottom);
  // People pad with whole numbers, or add a large one. A lone probability of 0.0003 is neither.
  const bool is_made_up = upper.below == floor(upper.below) || upper.below < -999;
  const bool is_filler = is_made_up && upper.below == whole.bottom &&
                         (upper.below < 0 || 2 * upper.count > whole.count);
  return width_is_known + is_huge + is_filler >= 2;
}

// The ordinary band of `all`. band_of(low, high) is that of the scores from low to high.
template <class BandOf>
GRIDOOD_INLINE ScoreBand ordinary_band(ScoreBand all, BandOf band_of) {
  ScoreBand kept = all;
  if (all.top > kPinnedRatio) {
    const ScoreBand first = band_of(all.top, all.top);
    if (first.below > all.bottom && all.top > kPinnedRatio * fabs(first.below)) {
      kept.count -= first.count, kept.top = first.below;
    }
  }
  // Twice, for a short list with two kinds of padding.
  for (int round = 0; round < 2; ++round) {
    const ScoreBand whole = kept;
    // Every band that pads_below accepts lies within the next one of these, so none is missed.
    for (ScoreBand upper = whole; upper.top > upper.bottom;) {
      upper =
          band_of(upper.top - (upper.top / kPaddingGap - upper.bottom / kPaddingGap), upper.top);
      if (pads_below(upper, whole)) kept = upper;
      if (!dwarfs(upper.bottom, upper.top)) break;  // What lies under a higher gap is not huge.
    }
    if (kept.count == whole.count) break;
  }
  return kept;
}

// Turns scores into z. They are first mapped onto [-1, 0], so that no square overflows and equal
// scores give exactly 0.
struct Standardiser {
  double half_top, per_half_range, mean, per_deviation;

  static GRIDOOD_INLINE Standardiser onto_unit(double top, double bottom) {
    const double half_range = top / 2 - bottom / 2;
    return {top / 2, half_range > 1 / kLargestLift ? 1 / half_range : kLargestLift, 0, 1};
  }

  // From the mean of what onto_unit gives, and its squares about that mean.
  GRIDOOD_INLINE Standardiser fitted(double count, double centre, double squares) const {
    return {half_top, per_half_range, centre, squares > 0 ? sqrt(count / squares) : 0};
  }

  GRIDOOD_INLINE double operator()(double score) const {
    return ((score / 2 - half_top) * per_half_range - mean) * per_deviation;
  }
};

struct Weighing {
  double top, bottom;  // Of the ordinary scores.
  Standardiser ordinary, all;
  double weight;  // The lift for each unit of z.

  static GRIDOOD_INLINE double weight_for(double diversity) {
    return diversity == 0 ? 1 : diversity < 1e-30 ? 1e30 : (1 - diversity) / diversity;
  }

  GRIDOOD_INLINE double lift(double score) const {
    if (score >= bottom && score <= top) return weight * ordinary(score);
    const double apart = weight > 1 ? weight * kSetApart : kSetApart;
    return weight * all(score) + (score > top ? apart : -apart);
  }
};

}  // namespace gridood
