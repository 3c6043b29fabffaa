// One row of the batch: its items, their similarities and gains, and where its picks are written.
// The given items follow the N others.
#pragma once

#include "cpu/halves.h"
#include "cpu/subnormals.h"
#include "cpu/workers.h"
#include "greedy_select/cpu_math.h"
#include "greedy_select/cpu_products.h"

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
        merit(arena.take<T>(padded)),
        gain(arena.take<T>(padded)),
        spare_size_(is_half(args.dtype) ? (kGroup + kMostOthers<T>)*args.dims : 0),
        spare_(arena.take<T>(workers * spare_size_)),
        sharpness_(T(-least<double>(0.5 / args.length_scale / args.length_scale, kHuge<T>))) {}

  // Starts on a row of the batch. Returns how many picks it can make at most.
  int64_t open(int64_t row, const Team& team) {
    row_ = row, made_ = 0;
    for (int64_t s = 0; s < args.picks; ++s) write(s, -1, -kInfinity<T>);
    const int64_t limit = args.limits ? least(args.limits[row], args.picks) : args.picks;
    if (limit <= 0) return 0;
    constexpr int64_t kRun = 64;
    team.share(ceil_div(padded, kRun), total * (args.dims / 4 + 20.0),
               [&](int64_t run, int worker) {
                 if (!stopped()) measure(run * kRun, least(padded, (run + 1) * kRun), worker);
               });
    if (stopped()) return 0;
    weigh();
    int64_t usable = 0;
    for (int64_t i = 0; i < args.size; ++i) usable += is_free(i);
    for (int64_t i = 0; i < padded; i += kGroup)
      store(gain + i, gains_at(i, load(diagonal + i), 0));
    return least(limit, usable);
  }

  bool is_free(int64_t item) const { return merit[item] > -kInfinity<T>; }
  double quality(int64_t item) const { return args.quality[row_ * args.size + item]; }
  T pivot(int64_t item, T residual) const { return square_root(most(ridge[item], residual)); }

  void retire(int64_t item) { merit[item] = gain[item] = -kInfinity<T>; }

  void report(int64_t item, T value) {
    write(made_++, item, value);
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
  static Vec<T> gains(Vec<T> merits, Vec<T> residuals, Vec<T> ridges, Vec<T> diagonals,
                      int64_t repelling) {
    const Mask<T> candidate = (ridges > 0) | (residuals > spent_share<T>(repelling) * diagonals);
    const Vec<T> held = candidate ? larger(residuals, ridges) : splat(T(1));
    return candidate ? merits + logarithm(held) : splat(-kInfinity<T>);
  }

  Vec<T> gains_at(int64_t first, Vec<T> residuals, int64_t repelling) const {
    return gains(load(merit + first), residuals, load(ridge + first), load(diagonal + first),
                 repelling);
  }

  const GreedySelect& args;
  const int64_t total, padded;
  T* const scale;  // 1 / norm for cosine, else 1
  T *const diagonal, *const ridge;
  T* const merit;  // 2 log q (or z, for top-k), and -inf once the item cannot be picked
  T* const gain;

 private:
  void write(int64_t step, int64_t item, T value) const {
    args.indices[row_ * args.picks + step] = item;
    static_cast<T*>(args.gains)[row_ * args.picks + step] = value;
  }

  void measure(int64_t begin, int64_t end, int worker) {
    const T lowest = T(least<double>(args.ridge, kHuge<T>));
    const T share = T(least<double>(args.relative_ridge, kHuge<T>));
    for (int64_t i = begin; i < end; ++i) {
      bool usable = i < total;
      if (i < args.size) {
        usable = (!args.mask || args.mask[row_ * args.size + i]) &&
                 (!args.quality.data || __builtin_isfinite(quality(i)));
      }
      const T squared = usable ? squared_norm(features(i, worker, 0), args.dims) : 0;
      usable = usable && is_usable_norm(squared, args.similarity);
      const T own = usable && args.similarity == Similarity::dot ? squared : 1;
      scale[i] = usable && args.similarity == Similarity::cosine ? 1 / square_root(squared) : 1;
      ridge[i] = most(lowest, least(share * own, kHuge<T>));
      diagonal[i] = own + ridge[i];
      merit[i] = usable ? 0 : -kInfinity<T>;
    }
  }

  void weigh() {
    if (!args.quality.data) return;
    const auto each = [&](auto visit) {
      for (int64_t i = 0; i < args.size; ++i) {
        if (is_free(i)) visit(i, quality(i));
      }
    };
    // merit = (quality * unit - origin - mean) * weight
    double unit = 1, origin = 0, mean = 0, weight = 2;
    if (args.has_scores) {
      double low = kInfinity<double>, high = -low, count = 0, squares = 0;
      each([&](int64_t, double x) { low = least(low, x), high = most(high, x), ++count; });
      if (!(low < high)) return;
      // In these units no square overflows.
      unit = 1 / most(most(high, -low), 1e-300), origin = high * unit;
      each([&](int64_t, double x) { mean += x * unit - origin; });
      mean /= count;
      each([&](int64_t, double x) {
        const double centred = x * unit - origin - mean;
        squares += centred * centred;
      });
      weight = args.diversity > 0 ? least((1 - args.diversity) / args.diversity, 1e30) : 1;
      weight = squares > 0 ? weight / square_root(squares / count) : 0;
    }
    each([&](int64_t i, double x) {
      merit[i] =
          T(least<double>(most<double>((x * unit - origin - mean) * weight, -kHuge<T>), kHuge<T>));
    });
  }

  const int64_t spare_size_;
  T* const spare_;
  const T sharpness_;
  int64_t row_ = 0, made_ = 0;
};

// Each lane's largest value among whole vectors, and the first place where it stands.
template <class T>
struct LaneWinners {
  Vec<T> values = splat(-kInfinity<T>);
  Mask<T> vectors{};

  LaneWinners(const T* from, int64_t count) {
    Mask<T> current{};
    for (int64_t at = 0; at < count; at += kLanes<T>, current += 1) {
      const Vec<T> next = load(from + at);
      vectors = next > values ? current : vectors;
      values = larger(next, values);
    }
  }

  int64_t place(int lane) const { return int64_t(vectors[lane]) * kLanes<T> + lane; }

  // -1 if all are -inf.
  int64_t best_place() const {
    int best = 0;
    for (int lane = 1; lane < kLanes<T>; ++lane) {
      const bool ties = values[lane] == values[best] && vectors[lane] < vectors[best];
      if (values[lane] > values[best] || ties) best = lane;
    }
    return values[best] > -kInfinity<T> ? place(best) : -1;
  }
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
