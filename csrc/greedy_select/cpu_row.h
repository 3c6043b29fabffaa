// Starts a row for any of the selectors, and finds its RBF's length scale if none was given.
#pragma once

#include <algorithm>

#include "greedy_select/cpu_copies.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class T>
class Row {
 public:
  static constexpr int kGroup = kLanes<T>;

  Row(const GreedySelect& args, int workers, Arena& arena)
      : items(args, workers, arena),
        copies(items, arena),
        distinct_(arena.take<int64_t>(finds_length_scale(args) ? args.size : 0)) {}

  // Returns how many picks it can make at most.
  int64_t open(int64_t row, const Team& team) {
    const GreedySelect& args = items.args;
    const int64_t picks = items.open(row, team);
    if (picks > 0) copies.open();
    if (finds_length_scale(args)) {
      const double length = picks > 0 ? median_distance(team) : 1;
      items.set_length_scale(length);
      if (args.length_scales) args.length_scales[row] = length;
    }
    return picks;
  }

  Items<T> items;
  Copies<T> copies;

 private:
  // A type of this level's own, so that the linker cannot share its nth_element with another.
  struct Square {
    T value;
    bool operator<(Square other) const { return value < other.value; }
  };

  double median_distance(const Team& team) {
    const int64_t count = copies.list_distinct(
        team, [&](int64_t item) { return items.is_free(item) && !items.is_padded(item); },
        distinct_);
    const int size = int(least<int64_t>(count, kSampleSize));
    const auto read_group = [&](int first, const T** rows, int first_slot) {
      for (int r = 0; r < kGroup; ++r) {
        const int64_t item = distinct_[sampled_place(least(first + r, size - 1), count)];
        rows[r] = items.features(item, 0, first_slot + r);
      }
    };
    Square squares[kSamplePairs];
    int pairs = 0;
    for (int top = 0; top < size; top += kGroup) {
      const T *rows[kGroup], *others[kGroup];
      read_group(top, rows, 0);
      for (int left = 0; left <= top; left += kGroup) {
        read_group(left, others, kGroup);
        Vec<T> sums[kGroup];
        Lookahead none;
        group_sums<T, Term::squared_difference>(rows, others, kGroup, items.args.dims, sums, none);
        for (int r = 0; r < least(kGroup, size - top); ++r) {
          for (int o = 0; o < least(kGroup, top + r - left); ++o) squares[pairs++] = {sums[o][r]};
        }
      }
    }
    if (pairs == 0) return 1;
    Square* const middle = squares + (pairs - 1) / 2;
    std::nth_element(squares, middle, squares + pairs);
    return middle->value > 0 ? square_root<double>(middle->value) : 1;
  }

  int64_t* const distinct_;
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
