// Greedy selection in which only the latest picks repel. Gains can rise, so each pick updates every
// item, and Givens rotations take the oldest pick out of the factor (Chen, Zhang and Zhou, 2018).
#pragma once

#include "greedy_select/cpu_row.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class T>
class WindowSelector {
 public:
  static constexpr int kGroup = kLanes<T>;

  WindowSelector(const GreedySelect& args, int workers, Arena& arena)
      : row_(args, workers, arena),
        window_(args.window),
        residual_(arena.take<T>(items_.padded)),
        picked_(arena.take<T>(args.dims)),
        newest_(arena.take<T>(window_)),
        rotations_(arena.take<Rotation>(window_)),
        factor_(arena.take<T>(window_ * window_)),
        coordinates_(reinterpret_cast<Vec<T>*>(arena.take<T>(items_.padded * window_))) {}

  void run(int64_t row, const Team& team) {
    int64_t left = row_.open(row, team);
    if (left == 0) return;
    count_ = 0;
    std::memcpy(residual_, items_.diagonal, items_.padded * sizeof(T));
    const int64_t size = items_.args.size;
    for (int64_t item = first_given(); item < items_.total && !items_.stopped(); ++item) {
      if (items_.gain[item] > -kInfinity<double>) add(item, team);
    }
    for (int64_t item = size; item < items_.total; ++item) items_.retire(item);
    while (left > 0 && !items_.stopped()) {
      const int64_t item = LaneWinners<kGroup>(items_.gain, size).best_place();
      if (item < 0) return;
      if (!row_.copies.admits(item, team)) continue;
      items_.report(item, items_.gain[item]);
      if (--left > 0) add(item, team);
    }
  }

 private:
  struct Rotation {
    T cosine, sine;
  };

  // With a ridge no usable item is passed over, so only the last window - 1 of them matter.
  int64_t first_given() const {
    const GreedySelect& args = items_.args;
    int64_t first = items_.total;
    for (int64_t kept = 0; first > args.size && kept < window_ - 1;) {
      if (items_.ridge[--first] == 0) return args.size;
      kept += items_.is_free(first);
    }
    return first;
  }

  // Rotates the first of count_ + 1 coordinates into the last, so that the others move up by one.
  template <class V>
  void rotate(V* coordinates, int64_t rotations) const {
    V leaving = coordinates[0];
    for (int64_t r = 0; r < rotations; ++r) {
      const V next = coordinates[r + 1];
      coordinates[r] = rotations_[r].cosine * next + rotations_[r].sine * leaving;
      leaving = rotations_[r].cosine * leaving - rotations_[r].sine * next;
    }
    coordinates[rotations] = leaving;
  }

  void drop_oldest() {
    for (int64_t pick = 1; pick < window_; ++pick) {
      T* const row = factor_ + pick * window_;
      rotate(row, pick - 1);
      const T length = T(__builtin_hypot(row[pick], row[pick - 1]));
      rotations_[pick - 1] = {row[pick] / length, row[pick - 1] / length};
      row[pick - 1] = length;
      std::memcpy(row - window_, row, pick * sizeof(T));
    }
  }

  void add(int64_t item, const Team& team) {
    const Vec<T>* const own = coordinates_ + item / kGroup * window_;
    for (int64_t r = 0; r < count_; ++r) newest_[r] = own[r][item % kGroup];
    newest_[count_] = items_.pivot(item, residual_[item]);
    std::memcpy(factor_ + count_ * window_, newest_, (count_ + 1) * sizeof(T));
    items_.copy_scaled(item, picked_);
    items_.retire(item);
    const bool slides = count_ + 1 == window_;
    if (slides) drop_oldest();
    constexpr int64_t kRun = 8 * kGroup;
    const double cycles = items_.padded * (items_.args.dims / 4 + window_ + 8.0);
    team.share(ceil_div(items_.padded, kRun), cycles, [&](int64_t run, int worker) {
      for (int64_t at = run * kRun; at < least(items_.padded, (run + 1) * kRun); at += kGroup) {
        if (items_.any_free(at)) update_group(at, slides, worker);
      }
    });
    count_ += !slides;
  }

  void update_group(int64_t first, bool slides, int worker) {
    const T* rows[kGroup];
    for (int lane = 0; lane < kGroup; ++lane) {
      rows[lane] = items_.features(least(first + lane, items_.total - 1), worker, lane);
    }
    Vec<T> rest, *const own = coordinates_ + first / kGroup * window_;
    Lookahead none;
    items_.similarities(rows, load(items_.scale + first), &picked_, 1, &rest, none);
    for (int64_t r = 0; r < count_; ++r) rest = multiply_add(own[r], splat(-newest_[r]), rest);
    own[count_] = rest / newest_[count_];
    if (slides) rotate(own, count_);
    // Summed afresh, so that rounding does not build up along a feed.
    const int64_t repelling = count_ + !slides;
    Vec<T> residuals = load(items_.diagonal + first);
    for (int64_t r = 0; r < repelling; ++r) residuals = multiply_add(-own[r], own[r], residuals);
    store(residual_ + first, residuals);
    items_.set_gains(first, residuals, repelling);
  }

  Row<T> row_;
  Items<T>& items_ = row_.items;
  const int64_t window_;
  T* const residual_;
  T *const picked_, *const newest_;  // The latest pick's features and coordinates.
  Rotation* const rotations_;
  T* const factor_;            // (window, window): the Cholesky factor of the picks that repel
  Vec<T>* const coordinates_;  // (groups, window)
  int64_t count_ = 0;          // how many picks repel
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
