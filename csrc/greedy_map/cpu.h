// Greedy selection on the CPU. Threads take whole kernels, or else share the items of each.
#pragma once

#include "cpu/workers.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// The threads that share one kernel's items.
struct Crew {
  Runtime& runtime;
  int workers;

  // Calls work(first, end) on ranges that cover [0, count). The ranges are fixed, so that each
  // thread finds its own data in its cache the next time.
  template <class Work>
  void share(int64_t count, const Work& work) const {
    if (workers == 1) return work(0, count);
    const auto run = [&](int64_t begin, int64_t end) {
      work(count * begin / workers, count * end / workers);
    };
    const auto task = [](int64_t begin, int64_t end, const void* state) {
      (*static_cast<decltype(&run)>(state))(begin, end);
    };
    runtime.parallel_for(workers, task, &run);
  }
};

template <class T>
class Selector {
 public:
  Selector(const GreedyMap& args, Arena& arena)
      : size_(args.size),
        picks_(args.picks),
        width_(round_up(size_, kRun)),
        diagonal_(arena.take<T>(width_)),
        residual_(arena.take<T>(width_)),
        free_(arena.take<Bits<T>>(width_)),
        rows_(arena.take<T>(picks_ * width_)),
        column_(arena.take<T>(picks_)) {}

  static constexpr int kVectors = 8, kRun = kVectors * kLanes<T>;

  // An item's arithmetic is the same on any thread, so the crew changes no result.
  void select(const T* kernel, int64_t* indices, T* gains, Crew crew) const {
    for (int64_t i = 0; i < width_; ++i) {
      diagonal_[i] = residual_[i] = i < size_ ? kernel[i * (size_ + 1)] : 0;
      free_[i] = i < size_ ? -1 : 0;
    }
    int64_t step = 0;
    for (; step < picks_; ++step) {
      Candidate found = best_above(kLowestFloor<T>);
      if (found.residual > 0 && found.residual <= highest_floor<T>(step) * diagonal_[found.item]) {
        found = best_above(residual_floor(step, deficit()));
      }
      if (found.residual == 0) break;
      const int64_t pick = indices[step] = found.item;
      prefetch(kernel + pick * size_, least(size_, kFetchedEarly));
      gains[step] = T(__builtin_log(found.residual));
      free_[pick] = 0, residual_[pick] = 0;
      if (step + 1 < picks_) add_row(kernel + pick * size_, found, step, crew);
    }
    for (int64_t pick; step < picks_ && (pick = largest_free_diagonal()) >= 0; ++step) {
      free_[pick] = 0, indices[step] = pick, gains[step] = -__builtin_inf();
    }
    if (step == picks_) return;
    const T no_gain = any_broken() ? __builtin_nan("") : -__builtin_inf();
    for (; step < picks_; ++step) indices[step] = -1, gains[step] = no_gain;
  }

 private:
  // So many entries of the pick's row are asked for at once, since a small kernel waits for them.
  static constexpr int64_t kFetchedEarly = 512;

  struct Candidate {
    T residual;  // Zero when no item qualifies.
    int64_t item;
  };

  // The residuals from item i on, zeroed where they do not qualify. Chosen items have none left.
  // Only an infinite diagonal has an infinite residual, so a broken item fails the comparison.
  GRIDOOD_INLINE Vec<T> merit(int64_t i, T floor) const {
    const Vec<T> residual = load(residual_ + i);
    return residual > load(diagonal_ + i) * floor ? larger(residual, Vec<T>{}) : Vec<T>{};
  }

  Candidate best_above(T floor) const {
    Vec<T> merits{};
    for (int64_t i = 0; i < size_; i += kLanes<T>) merits = larger(merits, merit(i, floor));
    const T best = fold<T>(merits, [](Vec<T> a, Vec<T> b) { return larger(a, b); });
    for (int64_t i = 0;; i += kLanes<T>) {
      const Mask<T> equal = merit(i, floor) == best;
      if (!any(equal)) continue;
      int lane = 0;
      while (!equal[lane]) ++lane;
      return {best, i + lane};
    }
  }

  T deficit() const {
    Vec<T> worst{};
    for (int64_t i = 0; i < size_; i += kLanes<T>) {
      const Vec<T> diagonal = load(diagonal_ + i), residual = load(residual_ + i);
      const Mask<T> counts = (diagonal > 0) & (residual * 0 == 0);
      worst = larger(worst, counts ? -residual / diagonal : Vec<T>{});
    }
    return fold<T>(worst, [](Vec<T> a, Vec<T> b) { return larger(a, b); });
  }

  void add_row(const T* entries, Candidate pick, int64_t step, Crew& crew) const {
    const T* picked = rows_ + pick.item / kRun * kRun * picks_ + pick.item % kRun;
    for (int64_t r = 0; r < step; ++r) column_[r] = picked[r * kRun];
    const T scale = 1 / square_root(pick.residual);
    crew.share(width_ / kRun,
               [&](int64_t first, int64_t end) { add_runs(entries, scale, step, first, end); });
  }

  void add_runs(const T* entries, T scale, int64_t step, int64_t first, int64_t end) const {
    const bool large = size_ > kFetchedEarly;
    if (large) prefetch(entries + first * kRun, least(size_, end * kRun) - first * kRun);
    for (int64_t done = 0; done < end - first; ++done) {
      // Back and forth, to begin with the rows that the last pick left in the cache.
      const int64_t start = kRun * (large && step % 2 ? end - 1 - done : first + done);
      T* run = rows_ + start * picks_;
      Vec<T> explained[kVectors] = {};
      for (int64_t r = 0; r < step; ++r, run += kRun) {
        const Vec<T> factor = splat(column_[r]);
        GRIDOOD_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          explained[v] = multiply_add(factor, load(run + v * kLanes<T>), explained[v]);
        }
      }
      GRIDOOD_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const int64_t i = start + v * kLanes<T>, left = size_ - i;
        const Vec<T> given = left >= kLanes<T> ? load(entries + i)
                             : left > 0        ? load_first(entries + i, int(left))
                                               : Vec<T>{};
        const auto row = Vec<T>(Mask<T>((given - explained[v]) * scale) & load(free_ + i));
        store(run + v * kLanes<T>, row);
        store(residual_ + i, multiply_add(-row, row, load(residual_ + i)));
      }
    }
  }

  bool any_broken() const {
    Mask<T> broken{};
    for (int64_t i = 0; i < size_; i += kLanes<T>) broken |= load(residual_ + i) * 0 != 0;
    return any(broken);
  }

  // -1 if only padding and broken items are left.
  int64_t largest_free_diagonal() const {
    int64_t pick = -1;
    T largest = 0;
    for (int64_t i = 0; i < size_; ++i) {
      if (free_[i] && diagonal_[i] > largest && __builtin_isfinite(residual_[i])) {
        pick = i, largest = diagonal_[i];
      }
    }
    return pick;
  }

  const int64_t size_, picks_, width_;
  T* const diagonal_;    // (width)
  T* const residual_;    // (width)
  Bits<T>* const free_;  // (width): all ones until the item is chosen
  T* const rows_;        // (width / kRun, k, kRun): the Cholesky rows, in runs of items
  T* const column_;      // (k): the chosen item's entries in those rows
};

template <class T>
void greedy_map(const GreedyMap& args, Runtime& runtime) {
  const double cycles = args.size * (4 + args.picks * (8 + args.picks / 2.0) / kLanes<T>);
  const int by_kernel = useful_workers(runtime, args.count, cycles);
  const int64_t runs = ceil_div(args.size, Selector<T>::kRun);
  const int by_item = workers_among(threads_for_call(runtime, args.count * cycles), runs,
                                    cycles / args.picks / runs);
  const bool split = by_item > by_kernel;
  const int workers = split ? 1 : by_kernel;
  const Scratch scratch(runtime, workers, kNothingShared,
                        [&](Arena& arena) { return Selector<T>(args, arena); });
  share_out(runtime, workers, args.count, [&](int64_t b, int worker) {
    scratch.own(worker).select(static_cast<const T*>(args.kernel) + b * args.size * args.size,
                               args.indices + b * args.picks,
                               static_cast<T*>(args.gains) + b * args.picks,
                               Crew{runtime, split ? by_item : 1});
  });
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
