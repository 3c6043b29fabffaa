// The Cholesky factor of the picks so far, which brings any items' gains up to date on demand.
#pragma once

#include "greedy_select/cpu_items.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// How an item's coordinate along a pick is found.
enum class Method {
  directions,  // As its product with one vector per pick. Nothing is stored per item. Not for RBF.
  substitution,  // From its similarity to the pick and its earlier coordinates, which are stored.
  gram,          // Likewise, with all similarities computed beforehand.
};

inline Method method_for(const GreedySelect& args) {
  const int64_t total = args.size + args.given_count;
  const int64_t steps = args.given_count + least(args.picks, args.size);
  // A direction costs one thread 2 D per earlier pick, and substitution costs all threads N.
  if (args.similarity != Similarity::rbf && total >= 8 * args.dims) return Method::directions;
  return total <= 4096 && 2 * steps >= total ? Method::gram : Method::substitution;
}

template <class T>
class Factor {
 public:
  static constexpr int kGroup = kLanes<T>;

  Factor(Items<T>& items, Arena& arena)
      : items_(items),
        dims_(items.args.dims),
        steps_(items.args.given_count + least(items.args.picks, items.args.size)),
        method_(method_for(items.args)),
        stride_(method_ == Method::directions ? 0 : uneven_stride(steps_)),
        pick_stride_(uneven_stride(method_ == Method::gram ? items.padded : dims_)),
        residual_(arena.take<T>(items.total)),
        applied_(arena.take<int32_t>(items.total)),
        sorted_(arena.take<int64_t>(items.total)),
        tally_(arena.take<int64_t>(steps_ + 2)),
        inverse_pivots_(arena.take<T>(round_up(steps_, kGroup))),
        pick_rows_(arena.take<const T*>(steps_)),
        pick_coordinates_(arena.take<const T*>(steps_)),
        vectors_(arena.take<T>((method_ == Method::gram ? items.padded : steps_) * pick_stride_)),
        coordinates_(arena.take<T>(items.total * stride_)) {}

  void open(const Team& team) {
    count_ = 0;
    std::memcpy(residual_, items_.diagonal, items_.total * sizeof(T));
    std::memset(applied_, 0, items_.total * sizeof(int32_t));
    if (method_ == Method::gram) fill_gram(team);
  }

  bool is_fresh(int64_t item) const { return applied_[item] == count_; }

  // Makes a fresh item repel the others.
  void add(int64_t item) {
    const T inverse = inverse_pivots_[count_] = 1 / items_.pivot(item, residual_[item]);
    T* const row = vectors_ + (method_ == Method::gram ? item : count_) * pick_stride_;
    if (method_ != Method::gram) items_.copy_scaled(item, row);
    if (method_ == Method::directions) make_direction(row, inverse);
    pick_rows_[count_] = row;
    pick_coordinates_[count_++] = coordinates_ + item * stride_;
  }

  // Applies the picks that these distinct items have missed, and sets their gains.
  void refresh(const int64_t* list, int64_t length, const Team& team) {
    if (length <= kGroup) {
      if (length > 0) refresh_group(list, length, 0);
      return;
    }
    // A group starts from its stalest item, so items that have missed as much go together.
    int32_t stalest = count_;
    for (int64_t i = 0; i < length; ++i) stalest = least(stalest, applied_[list[i]]);
    std::memset(tally_, 0, (count_ - stalest + 2) * sizeof(int64_t));
    double missed = 0;
    for (int64_t i = 0; i < length; ++i) ++tally_[count_ - applied_[list[i]] + 1];
    for (int64_t lag = 0; lag <= count_ - stalest; ++lag) {
      missed += double(lag + 2) * tally_[lag + 1];  // Reading an item costs about two picks.
      tally_[lag + 1] += tally_[lag];
    }
    for (int64_t i = 0; i < length; ++i) sorted_[tally_[count_ - applied_[list[i]]]++] = list[i];

    const double terms = (method_ == Method::gram ? 0 : dims_) + (stride_ ? count_ : 0) + 32;
    const int64_t run = length > 4096 ? 16 * kGroup : kGroup;
    team.share(ceil_div(length, run), missed * terms / kGroup, [&](int64_t task, int worker) {
      const int64_t end = least(length, (task + 1) * run);
      for (int64_t at = task * run; at < end && !items_.stopped(); at += kGroup) {
        refresh_group(sorted_ + at, end - at, worker);
      }
    });
  }

 private:
  // Whole cache lines, and an odd number of them, so that rows fall in different cache sets.
  static int64_t uneven_stride(int64_t length) {
    constexpr int64_t kLine = 64 / sizeof(T);
    return (ceil_div(length, kLine) | 1) * kLine;
  }

  // Refreshes the first group of a list, and looks ahead to the second.
  void refresh_group(const int64_t* list, int64_t length, int worker) {
    int64_t ids[kGroup];
    const T* rows[kGroup];
    Vec<T> scales{}, residuals{}, ridges{}, diagonals{};
    Mask<T> applied{};
    int64_t first = count_;
    for (int lane = 0; lane < kGroup; ++lane) {
      const int64_t item = ids[lane] = list[least<int64_t>(lane, length - 1)];
      if (method_ != Method::gram) {
        rows[lane] = lane < length ? items_.features(item, worker, lane) : rows[lane - 1];
      }
      scales[lane] = items_.scale[item], residuals[lane] = residual_[item];
      ridges[lane] = items_.ridge[item], diagonals[lane] = items_.diagonal[item];
      applied[lane] = applied_[item];
      first = least<int64_t>(first, applied_[item]);
    }
    Lookahead lookahead;
    for (int64_t next = kGroup; next < least<int64_t>(length, 2 * kGroup); ++next) {
      items_.look_ahead(list[next], lookahead);
      if (stride_) lookahead.add(coordinates_ + list[next] * stride_, count_ * sizeof(T));
    }

    while (first < count_) {
      const int64_t end = least<int64_t>(count_, first / kGroup * kGroup + kMostOthers<T>);
      Vec<T> along[kMostOthers<T>];  // Similarities to the picks, and then coordinates.
      if (method_ == Method::gram) {
        for (int64_t s = first; s < end; ++s) {
          for (int lane = 0; lane < kGroup; ++lane)
            along[s - first][lane] = pick_rows_[s][ids[lane]];
        }
      } else {
        items_.similarities(rows, scales, pick_rows_ + first, end - first, along, lookahead);
      }
      if (stride_) substitute(ids, first, end, along, lookahead);
      for (int64_t s = first; s < end; ++s) {
        const Vec<T> coordinate = applied <= Bits<T>(s) ? along[s - first] : Vec<T>{};
        residuals = multiply_add(-coordinate, coordinate, residuals);
      }
      first = end;
    }

    const Vec<T> logs = Items<T>::log_residuals(residuals, ridges, diagonals, count_);
    for (int lane = 0; lane < kGroup; ++lane) {
      residual_[ids[lane]] = residuals[lane], applied_[ids[lane]] = count_;
      items_.set_gain(ids[lane], logs[lane]);
    }
  }

  // Turns similarities to the picks from `first` to `end` into coordinates, and stores those. Picks
  // come in fixed blocks of one vector: earlier blocks are one product, and the rest goes in turn.
  void substitute(const int64_t* ids, int64_t first, int64_t end, Vec<T>* along,
                  Lookahead& lookahead) {
    T* rows[kGroup];
    for (int lane = 0; lane < kGroup; ++lane) rows[lane] = coordinates_ + ids[lane] * stride_;
    for (int64_t start = first / kGroup * kGroup; start < end; start += kGroup) {
      const int64_t from = most(first, start), to = least(end, start + kGroup);
      Vec<T> explained[kGroup], block[kGroup];
      group_sums<T, Term::product>(rows, pick_coordinates_ + from, to - from, start, explained,
                                   lookahead);
      GRIDOOD_UNROLL
      for (int r = 0; r < kGroup; ++r) block[r] = from > start ? load(rows[r] + start) : Vec<T>{};
      if (from > start) transpose<T>(block);
      GRIDOOD_UNROLL
      for (int j = 0; j < kGroup; ++j) {
        const int64_t s = start + j;
        if (s < from || s >= to) continue;
        Vec<T> rest = along[s - first] - explained[s - from];
        GRIDOOD_UNROLL
        for (int r = 0; r < j; ++r) {
          rest = multiply_add(-block[r], splat(pick_coordinates_[s][start + r]), rest);
        }
        along[s - first] = block[j] = rest * inverse_pivots_[s];
      }
      transpose<T>(block);
      GRIDOOD_UNROLL
      for (int r = 0; r < kGroup; ++r) store(rows[r] + start, block[r]);
    }
  }

  // Gram-Schmidt: x becomes (x - sum of (x . u) u over the earlier directions u) / pivot.
  void make_direction(T* x, T inverse_pivot) {
    T* const overlaps = inverse_pivots_;  // Directions already hold their pivots.
    Lookahead none;
    for (int64_t s = 0; s < count_; s += kGroup) {
      const T* rows[kGroup];
      for (int r = 0; r < kGroup; ++r) rows[r] = pick_rows_[least<int64_t>(s + r, count_ - 1)];
      Vec<T> sums;
      group_sums<T, Term::product>(rows, &x, 1, dims_, &sums, none);
      store(overlaps + s, sums);
    }
    for (int64_t d = dims_; d < pick_stride_; ++d) x[d] = 0;
    const auto reduce = [&](int64_t at, auto width) {
      constexpr int kVectors = decltype(width)::value;
      Vec<T> sums[kVectors] = {};
      for (int64_t s = 0; s < count_; ++s) {
        GRIDOOD_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          sums[v] =
              multiply_add(splat(overlaps[s]), load(pick_rows_[s] + at + v * kGroup), sums[v]);
        }
      }
      for (int v = 0; v < kVectors; ++v, at += kGroup) {
        store(x + at, (load(x + at) - sums[v]) * inverse_pivot);
      }
    };
    int64_t at = 0;
    for (; at + 8 * kGroup <= dims_; at += 8 * kGroup) reduce(at, std::integral_constant<int, 8>{});
    for (; at < dims_; at += kGroup) reduce(at, std::integral_constant<int, 1>{});
  }

  // Each task takes a band of rows up to the diagonal, and mirrors it.
  void fill_gram(const Team& team) {
    constexpr int kBand = kMostOthers<T>;
    const int64_t total = items_.total, bands = ceil_div(total, kBand);
    const bool scaled = items_.args.similarity == Similarity::cosine;
    team.share(bands, 0.5 * total * total * dims_ / kGroup, [&](int64_t task, int worker) {
      // Long and short bands alternate.
      const int64_t top = (task % 2 ? task / 2 : bands - 1 - task / 2) * kBand;
      const int height = least<int64_t>(kBand, total - top);
      const T *others[kBand], *rows[kGroup];
      for (int o = 0; o < height; ++o) others[o] = items_.features(top + o, worker, kGroup + o);
      for (int64_t left = 0; left < top + height && !items_.stopped(); left += kGroup) {
        if (!items_.any_free(left)) continue;
        for (int r = 0; r < kGroup; ++r) {
          rows[r] = items_.features(least(left + r, total - 1), worker, r);
        }
        Vec<T> sums[kBand];
        Lookahead none;
        items_.similarities(rows, splat(T(1)), others, height, sums, none);
        for (int o = 0; o < height; ++o) {
          if (scaled) sums[o] *= load(items_.scale + left) * items_.scale[top + o];
          store(vectors_ + (top + o) * pick_stride_ + left, sums[o]);
          for (int r = 0; r < kGroup && left < top; ++r) {
            vectors_[(left + r) * pick_stride_ + top + o] = sums[o][r];
          }
        }
      }
    });
  }

  Items<T>& items_;
  const int64_t dims_, steps_;
  const Method method_;
  const int64_t stride_, pick_stride_;  // of coordinates_ and of vectors_
  T* const residual_;
  int32_t* const applied_;  // How many picks each item's residual accounts for.
  int64_t *const sorted_, *const tally_;
  T* const inverse_pivots_;
  const T **const pick_rows_, **const pick_coordinates_;
  T* const vectors_;      // The picks' directions or features, or else the Gram matrix.
  T* const coordinates_;  // (N + M, steps)
  int32_t count_ = 0;
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
