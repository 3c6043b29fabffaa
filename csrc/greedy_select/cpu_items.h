// One row of the batch: its items, their similarities and gains, and where its picks are written.
// The given items follow the N others.
#pragma once

#include "cpu/halves.h"
#include "cpu/subnormals.h"
#include "cpu/workers.h"
#include "greedy_select/copies.h"
#include "greedy_select/cpu_products.h"
#include "greedy_select/cpu_scores.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// The threads that work on one row: all of torch's, or the calling one alone.
struct Team {
  Runtime& runtime;
  int size;

  // Calls work(task, worker) for each task. Together they take about `cycles`.
  template <class Work>
  void share(int64_t tasks, double cycles, const Work& work) const {
    const int workers = size == 1 || tasks < 2 ? 1 : workers_among(size, tasks, cycles / tasks);
    share_out(runtime, workers, tasks, [&](int64_t task, int worker) {
      [[maybe_unused]] const FlushSubnormals flush;  // An RBF's tails are tiny.
      work(task, worker);
    });
  }
};

template <class T>
class Items {
 public:
  static constexpr int kGroup = kLanes<T>;

  Items(const GreedySelect& args, int workers, Arena& arena)
      : args(args),
        total(args.size + args.given_count),
        padded(round_up(total, kGroup)),
        scale(arena.take<T>(padded)),
        diagonal(arena.take<T>(padded)),
        ridge(arena.take<T>(padded)),
        merit(arena.take<double>(padded)),
        gain(arena.take<double>(padded)),
        is_copy_(arena.take<bool>(padded)),
        spare_size_(is_half(args.dtype) ? (kGroup + kMostOthers<T>)*args.dims : 0),
        spare_(arena.take<T>(workers * spare_size_)) {
    if (args.length_scale > 0) set_length_scale(args.length_scale);
  }

  // Starts on a row of the batch. Returns how many picks it can make at most.
  int64_t open(int64_t row, const Team& team) {
    row_ = row, made_ = 0, has_demoted_ = false;
    for (int64_t s = 0; s < args.picks; ++s) write(s, -1, -kInfinity<T>);
    const int64_t limit = args.limits ? least(args.limits[row], args.picks) : args.picks;
    if (limit <= 0) return 0;
    constexpr int64_t kRun = 64;
    team.share(ceil_div(padded, kRun), total * (args.dims / 4 + 20.0),
               [&](int64_t run, int worker) {
                 if (!stopped()) measure(run * kRun, least(padded, (run + 1) * kRun), worker);
               });
    if (stopped()) return 0;
    int64_t usable = 0;
    for (int64_t i = 0; i < args.size; ++i) usable += is_free(i);
    if (usable > 0 && args.has_scores) weigh();
    for (int64_t i = 0; i < padded; i += kGroup) set_gains(i, load(diagonal + i), 0);
    return least(limit, usable);
  }

  bool is_free(int64_t item) const { return merit[item] > -kInfinity<double>; }
  bool is_padded(int64_t item) const { return args.has_scores && quality(item) < lowest_score_; }
  double quality(int64_t item) const { return args.quality[row_ * args.size + item]; }
  T pivot(int64_t item, T residual) const { return square_root(most(ridge[item], residual)); }

  void retire(int64_t item) { merit[item] = gain[item] = -kInfinity<double>; }
  void set_length_scale(double length) { sharpness_ = -decay_for<T>(length); }

  bool has_demoted() const { return has_demoted_; }
  void start_demoting() { has_demoted_ = true, std::memset(is_copy_, 0, padded); }
  void demote(int64_t item) { is_copy_[item] = true, keep_demoted(item); }

  void report(int64_t item, double value) {
    write(made_++, item, reported<T>(value));
    if (args.progress) __atomic_fetch_add(&args.progress->picks, 1, __ATOMIC_RELAXED);
  }

  bool stopped() const {
    return args.progress && __atomic_load_n(&args.progress->stopped, __ATOMIC_RELAXED);
  }

  // An item's features in T. Half precision is widened into one of the worker's slots.
  const T* features(int64_t item, int worker, int slot) const {
    if (item >= args.size) {
      const int64_t place = row_ * args.given_count + item - args.size;
      return static_cast<const T*>(args.given) + place * args.dims;
    }
    return read_row(args.features, (row_ * args.size + item) * args.dims, args.dims, args.dtype,
                    spare_ + (spare_size_ ? worker * spare_size_ + slot * args.dims : 0));
  }

  void look_ahead(int64_t item, Lookahead& lookahead) const {
    if (item >= args.size) return;
    const int64_t bytes = args.dims * (is_half(args.dtype) ? 2 : sizeof(T));
    lookahead.add(static_cast<const char*>(args.features) + (row_ * args.size + item) * bytes,
                  bytes);
  }

  // The item's features as `similarities` wants them among its `others`.
  void copy_scaled(int64_t item, T* to) const {
    const T *from = features(item, 0, 0), factor = scale[item];
    for (int64_t d = 0; d < args.dims; ++d) to[d] = from[d] * factor;
  }

  // Lane r of out[o] is the similarity of rows[r], whose scale is in `scales`, to others[o].
  void similarities(const T* const* rows, Vec<T> scales, const T* const* others, int count,
                    Vec<T>* out, Lookahead& lookahead) const {
    if (args.similarity == Similarity::rbf) {
      group_sums<T, Term::squared_difference>(rows, others, count, args.dims, out, lookahead);
      for (int o = 0; o < count; ++o) out[o] = decay(out[o] * sharpness_);
    } else {
      group_sums<T, Term::product>(rows, others, count, args.dims, out, lookahead);
      for (int o = 0; o < count; ++o) out[o] *= scales;
    }
  }

  // -inf for an item that is no candidate.
  static Vec<T> log_residuals(Vec<T> residuals, Vec<T> ridges, Vec<T> diagonals,
                              int64_t repelling) {
    const Mask<T> candidate = (ridges > 0) | (residuals > spent_share<T>(repelling) * diagonals);
    const Vec<T> held = candidate ? larger(residuals, ridges) : splat(T(1));
    return candidate ? logarithm(held) : splat(-kInfinity<T>);
  }

  void set_gain(int64_t item, T log_residual) {
    gain[item] = merit[item] + log_residual;
    if (has_demoted_) keep_demoted(item);
  }

  // For the group of items from `first` on.
  void set_gains(int64_t first, Vec<T> residuals, int64_t repelling) {
    const Vec<T> logs =
        log_residuals(residuals, load(ridge + first), load(diagonal + first), repelling);
    // A register at a time, since GCC moves a wider vector through the stack.
    constexpr int kStep = kLanes<double>;
    GRIDOOD_UNROLL
    for (int at = 0; at < kGroup; at += kStep) {
      Vec<T, kStep> part;
      std::memcpy(&part, reinterpret_cast<const T*>(&logs) + at, sizeof part);
      store(gain + first + at, load(merit + first + at) + __builtin_convertvector(part, Doubles));
    }
    for (int lane = 0; has_demoted_ && lane < kGroup; ++lane) keep_demoted(first + lane);
  }

  bool any_free(int64_t first) const {
    Mask<double> found{};
    for (int at = 0; at < kGroup; at += kLanes<double>) {
      found |= load(merit + first + at) > -kInfinity<double>;
    }
    return any(found);
  }

  const GreedySelect& args;
  const int64_t total, padded;
  T* const scale;  // 1 / norm for cosine, else 1
  T *const diagonal, *const ridge;
  // In float64, so that a large log q does not round the log residual away.
  double* const merit;  // 2 log q (or z, for top-k), and -inf once the item cannot be picked
  double* const gain;

 private:
  void keep_demoted(int64_t item) {
    if (is_copy_[item] && gain[item] > -kInfinity<double>) gain[item] = demoted(gain[item]);
  }

  void write(int64_t step, int64_t item, T value) const {
    args.indices[row_ * args.picks + step] = item;
    static_cast<T*>(args.gains)[row_ * args.picks + step] = value;
  }

  void measure(int64_t begin, int64_t end, int worker) {
    const T lowest = T(least<double>(args.ridge, kHuge<T>));
    const T share = T(least<double>(args.relative_ridge, kHuge<T>));
    for (int64_t i = begin; i < end; ++i) {
      bool usable = i < total;
      const double value = i < args.size && args.quality.data ? quality(i) : 0;
      if (i < args.size) {
        usable = (!args.mask || args.mask[row_ * args.size + i]) && __builtin_isfinite(value);
      }
      const T squared = usable ? squared_norm(features(i, worker, 0), args.dims) : 0;
      usable = usable && is_usable_norm(squared, args.similarity);
      const T own = usable && args.similarity == Similarity::dot ? squared : 1;
      scale[i] = usable && args.similarity == Similarity::cosine ? 1 / square_root(squared) : 1;
      ridge[i] = most(lowest, least(share * own, kHuge<T>));
      diagonal[i] = own + ridge[i];
      merit[i] = usable ? held_lift(2 * value) : -kInfinity<double>;
      gain[i] = usable && i < args.size ? value : -kInfinity<double>;  // For `weigh`.
    }
  }

  void weigh() {
    const Weighing weighing = RowScores{gain, padded}.weighing(args.diversity);
    lowest_score_ = weighing.bottom;
    for (int64_t i = 0; i < args.size; ++i) {
      if (is_free(i)) merit[i] = weighing.lift(gain[i]);
    }
  }

  bool* const is_copy_;  // Set only once has_demoted_.
  const int64_t spare_size_;
  T* const spare_;
  T sharpness_ = 0;
  double lowest_score_ = 0;  // Of those that are not padding.
  int64_t row_ = 0, made_ = 0;
  bool has_demoted_ = false;
};

// Each lane's largest gain among whole groups of them, and the first place where it stands.
template <int kGroup>
class LaneWinners {
 public:
  LaneWinners(const double* from, int64_t count) {
    Doubles values[kVectors];
    Mask<double> groups[kVectors] = {}, current{};
    for (Doubles& value : values) value = splat(-kInfinity<double>);
    for (int64_t at = 0; at < count; at += kGroup, current += 1) {
      GRIDOOD_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Doubles next = load(from + at + v * kLanes<double>);
        groups[v] = next > values[v] ? current : groups[v];
        values[v] = larger(next, values[v]);
      }
    }
    std::memcpy(values_, values, sizeof values), std::memcpy(groups_, groups, sizeof groups);
  }

  bool exists(int lane) const { return values_[lane] > -kInfinity<double>; }
  int64_t place(int lane) const { return groups_[lane] * kGroup + lane; }

  // -1 if all are -inf.
  int64_t best_place() const {
    int best = 0;
    for (int lane = 1; lane < kGroup; ++lane) {
      const bool ties = values_[lane] == values_[best] && groups_[lane] < groups_[best];
      if (values_[lane] > values_[best] || ties) best = lane;
    }
    return exists(best) ? place(best) : -1;
  }

 private:
  static constexpr int kVectors = kGroup / kLanes<double>;

  double values_[kGroup];
  int64_t groups_[kGroup];
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
