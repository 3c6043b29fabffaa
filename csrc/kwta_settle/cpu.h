// Settles one trial at a time, with vectors along the hidden layer. A trial's state stays in the
// first-level cache, it reads only the weights of active senders, and it stops when it has settled.
#pragma once

#include "cpu/workers.h"
#include "kwta_settle/args.h"
#include "kwta_settle/cpu_top_sum.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <int Offset>
struct EveryOther {
  static constexpr int of(int i) { return 2 * i + Offset; }
};

// The arrays along the hidden layer, with each row a whole number of vectors long.
template <class T>
struct PaddedWeights {
  const T *up, *down, *bias;
};

template <class T>
class Settler {
  using Neuron = PointNeuron<T>;
  static constexpr int kStep = kLanes<T>;

 public:
  Settler(const KwtaSettle& args, Arena& arena)
      : args_(args),
        width_(int(round_up(args.hidden, kStep))),
        first_visible_(args.senders - args.visible),
        drive_(arena.take<T>(width_)),
        excitation_(arena.take<T>(width_)),
        unbiased_(arena.take<T>(width_)),
        potential_(arena.take<T>(width_)),
        activity_(arena.take<T>(width_)),
        sent_(arena.take<T>(width_)),
        below_(arena.take<Bits<T>>(width_)),
        pairs_(arena.take<T>(2 * width_)),
        free_units_(arena.take<int>(args.visible)),
        active_(arena.take<Active>(args.senders)),
        visible_excitation_(arena.take<T>(args.visible + kStep)),
        visible_potential_(arena.take<T>(args.visible + kStep)),
        leaders_(arena.take<T>(args.visible + 1)) {}

  void settle(const PaddedWeights<T>& weights, int64_t trial) {
    weights_ = weights;
    free_ = args_.free + trial * args_.layers;
    T* const senders = static_cast<T*>(args_.settled) + trial * args_.senders;
    std::memcpy(senders, static_cast<const T*>(args_.clamped) + trial * args_.senders,
                args_.senders * sizeof(T));
    visible_ = senders + first_visible_;
    rest(senders);

    int cycles = 0;
    bool finite = true;
    if (free_count_ == 0) {
      finite = excite_hidden(T(1));
      if (finite) move_hidden<true>();
    }
    while (free_count_ > 0 && cycles < args_.max_cycles) {
      ++cycles;
      finite = excite_hidden(Neuron::kExcitationRate) && excite_visible();
      if (!finite) break;
      const T change =
          most(args_.instant ? move_hidden<true>() : move_hidden<false>(), move_visible());
      if (cycles >= args_.min_cycles && change <= T(args_.tolerance)) break;
    }
    if (!finite) {
      for (int i = 0; i < args_.hidden; ++i) activity_[i] = T(__builtin_nan(""));
      for (int f = 0; f < free_count_; ++f) visible_[free_units_[f]] = T(__builtin_nan(""));
    }
    std::memcpy(static_cast<T*>(args_.activity) + trial * args_.hidden, activity_,
                args_.hidden * sizeof(T));
    args_.cycles[trial] = cycles;
  }

 private:
  struct Active {
    const T* weights;
    T activity;
  };

  // Also sums what the clamped senders give, which no cycle changes.
  void rest(const T* senders) {
    free_count_ = 0;
    for (int layer = 0; layer < args_.layers; ++layer) {
      for (int v = args_.starts[layer]; free_[layer] && v < args_.starts[layer + 1]; ++v) {
        free_units_[free_count_++] = v;
        visible_[v] = 0;
      }
    }
    for (int v = 0; v < args_.visible + kStep; ++v) {
      visible_excitation_[v] = 0, visible_potential_[v] = Neuron::kRest;
    }
    list_active(senders, args_.senders, [](int s) { return s; });
    for (int i = 0; i < width_; i += kStep) {
      store(drive_ + i, add_active(load(weights_.bias + i), i));
      store(potential_ + i, splat(Neuron::kRest));
      store(excitation_ + i, Vec<T>{}), store(activity_ + i, Vec<T>{}), store(sent_ + i, Vec<T>{});
    }
    pivot_over_mean_ = 0;
  }

  template <class Sender>
  GRIDOOD_INLINE void list_active(const T* senders, int candidates, Sender sender_of) {
    int count = 0;
    for (int c = 0; c < candidates; ++c) {
      const int s = sender_of(c);
      active_[count] = {weights_.up + int64_t{s} * width_, senders[s]};
      count += !(senders[s] <= Neuron::kFaintest);
    }
    active_count_ = count;
  }

  GRIDOOD_INLINE Vec<T> add_active(Vec<T> sum, int i) const {
    for (int a = 0; a < active_count_; ++a) {
      sum = multiply_add(splat(active_[a].activity), load(active_[a].weights + i), sum);
    }
    return sum;
  }

  // These two return whether the excitation is finite.
  bool excite_hidden(T rate) {
    list_active(visible_ - first_visible_, free_count_,
                [&](int f) { return first_visible_ + free_units_[f]; });
    Vec<T> sum{};
    for (int i = 0; i < width_; i += kStep) {
      const Vec<T> before = load(excitation_ + i);
      const Vec<T> now =
          multiply_add(splat(rate), add_active(load(drive_ + i), i) - before, before);
      const Vec<T> unbiased = now - load(weights_.bias + i);
      store(excitation_ + i, now), store(unbiased_ + i, unbiased);
      sum += unbiased;
    }
    for (int i = args_.hidden; i < width_; ++i) unbiased_[i] = -T(__builtin_inf());
    total_ = lane_sum<T>(sum);
    return total_ - total_ == 0;
  }

  bool excite_visible() {
    constexpr int kRows = 4;
    const T* const bias = static_cast<const T*>(args_.visible_bias);
    T total = 0;
    for (int first = 0; first < free_count_; first += kRows) {
      const T* rows[kRows];
      Vec<T> sums[kRows] = {};
      for (int r = 0; r < kRows; ++r) {
        rows[r] = weights_.down + int64_t{free_units_[least(first + r, free_count_ - 1)]} * width_;
      }
      for (int i = 0; i < width_; i += kStep) {
        const Vec<T> sent = load_once(sent_ + i);
        GRIDOOD_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r] = multiply_add(sent, load(rows[r] + i), sums[r]);
      }
      GRIDOOD_UNROLL
      for (int r = 0; r < kRows; ++r) {
        if (first + r >= free_count_) break;
        const int v = free_units_[first + r];
        T& excitation = visible_excitation_[v];
        excitation += Neuron::kExcitationRate * (lane_sum<T>(sums[r]) + bias[v] - excitation);
        total += excitation;
      }
    }
    return total - total == 0;
  }

  // These two return the largest change of an activity.
  template <bool kToFixedPoint>
  T move_hidden() {
    const T mean = total_ / T(args_.hidden);
    T pivot = mean + pivot_over_mean_;
    const T of_winners = TopSum<T>(unbiased_, args_.hidden, args_.hidden_winners)(pivot);
    pivot_over_mean_ = pivot - mean;
    const T inhibition = Neuron::hidden_inhibition(args_, of_winners, total_);

    // Three passes, because fetching both ends of a segment as one item beats two gathers.
    const T segments = T(args_.curve_points - 1);
    for (int i = 0; i < width_; i += kStep) {
      const Vec<T> potential =
          advance<kToFixedPoint>(load(potential_ + i), load(excitation_ + i), inhibition);
      store(potential_ + i, potential);
      const Vec<T> place = -larger(-potential * segments, splat(1 - segments));
      store(below_ + i, __builtin_convertvector(place, Mask<T>));
    }
    const T* const curve = static_cast<const T*>(args_.curve);
    T* const pairs = pairs_;
    const Bits<T>* const below = below_;
    GRIDOOD_UNROLL
    for (int i = 0, end = width_; i < end; ++i) {
      std::memcpy(pairs + 2 * i, curve + below[i], 2 * sizeof(T));
    }
    constexpr auto kAllLanes = std::make_integer_sequence<int, kStep>{};
    Vec<T> change{};
    for (int i = 0; i < width_; i += kStep) {
      const Vec<T> a = load(pairs + 2 * i), b = load(pairs + 2 * i + kStep);
      const Vec<T> low = shuffle<EveryOther<0>>(a, b, kAllLanes);
      const Vec<T> high = shuffle<EveryOther<1>>(a, b, kAllLanes);
      const Vec<T> part =
          load(potential_ + i) * segments - __builtin_convertvector(load(below + i), Vec<T>);
      const Mask<T> real = lane_numbers<T>() < args_.hidden - i;
      const auto activity = Vec<T>(Mask<T>(multiply_add(part, high - low, low)) & real);
      change = larger(magnitude<T>(activity - load(activity_ + i)), change);
      store(activity_ + i, activity);
      store(sent_ + i, Vec<T>(Mask<T>(activity) & ~(activity <= Neuron::kFaintest)));
    }
    return fold<T>(change, [](Vec<T> a, Vec<T> b) { return larger(a, b); });
  }

  T move_visible() {
    T change = 0;
    for (int layer = 0; layer < args_.layers; ++layer) {
      if (!free_[layer]) continue;
      const int start = args_.starts[layer], end = args_.starts[layer + 1];
      const int k = args_.winners[layer];
      const T inhibition =
          k <= 2 ? visible_inhibition<2>(start, end, k) : visible_inhibition<0>(start, end, k);
      for (int v = start; v < end; v += kStep) {
        const Vec<T> before = load(visible_potential_ + v);
        const Vec<T> after =
            args_.instant ? advance<true>(before, load(visible_excitation_ + v), inhibition)
                          : advance<false>(before, load(visible_excitation_ + v), inhibition);
        // The lanes past the layer's end belong to the next one.
        store(visible_potential_ + v, lane_numbers<T>() < end - v ? after : before);
      }
    }
    for (int f = 0; f < free_count_; ++f) {
      const int v = free_units_[f];
      const T activity = Neuron::activity(args_, visible_potential_[v]);
      change = most(change, T(__builtin_fabs(activity - visible_[v])));
      visible_[v] = activity;
    }
    return change;
  }

  // Keeps the k + 1 largest in order, by an insertion with no branch to mispredict. They stay in
  // registers if k is known to be at most kMost.
  template <int kMost>
  GRIDOOD_INLINE T visible_inhibition(int start, int end, int k) const {
    const T* const bias = static_cast<const T*>(args_.visible_bias);
    T few[kMost + 1];
    T* const leaders = kMost ? few : leaders_;
    const int last = kMost ? kMost : k;
    for (int r = 0; r <= last; ++r) leaders[r] = -T(__builtin_inf());
    for (int v = start; v < end; ++v) {
      const T value = visible_excitation_[v] - bias[v];
      for (int r = last; r > 0; --r) leaders[r] = most(leaders[r], least(leaders[r - 1], value));
      leaders[0] = most(leaders[0], value);
    }
    return Neuron::visible_inhibition(args_, leaders[k - 1], leaders[k]);
  }

  // The next potential, within [0, 1]. A NaN becomes 0, so that it can index the curve.
  template <bool kToFixedPoint>
  static GRIDOOD_INLINE Vec<T> advance(Vec<T> potential, Vec<T> excitation, T inhibition) {
    potential = kToFixedPoint ? Neuron::fixed_point(excitation, inhibition)
                              : Neuron::step(potential, excitation, inhibition);
    return -larger(-larger(potential, Vec<T>{}), splat(T(-1)));
  }

  const KwtaSettle& args_;
  const int width_, first_visible_;
  T* const drive_;               // (width): the bias, and the input from clamped senders
  T* const excitation_;          // (width)
  T* const unbiased_;            // (width): what the units are ranked by
  T* const potential_;           // (width)
  T* const activity_;            // (width)
  T* const sent_;                // (width): the activity, or 0 where it is faint
  Bits<T>* const below_;         // (width): each unit's segment of the curve
  T* const pairs_;               // (width, 2): the curve at that segment's ends
  int* const free_units_;        // (V)
  Active* const active_;         // (S)
  T* const visible_excitation_;  // (V and a vector more)
  T* const visible_potential_;   // (V and a vector more)
  T* const leaders_;             // (V + 1)

  PaddedWeights<T> weights_{};
  const uint8_t* free_ = nullptr;
  T* visible_ = nullptr;
  int free_count_ = 0, active_count_ = 0;
  T total_ = 0, pivot_over_mean_ = 0;
};

template <class T>
void kwta_settle(const KwtaSettle& args, Runtime& runtime) {
  const int64_t width = round_up(args.hidden, kLanes<T>), rows = args.senders + args.visible + 1;
  const bool ragged = width != args.hidden;
  const int workers = useful_workers(runtime, args.trials, 6.0 * args.hidden * args.min_cycles);
  const Scratch scratch(
      runtime, workers, [&](Arena& arena) { return arena.take<T>(ragged ? rows * width : 0); },
      [&](Arena& arena) { return Settler<T>(args, arena); });

  T* spare = scratch.shared();
  const auto padded = [&](const void* data, int64_t count) {
    const T* const from = static_cast<const T*>(data);
    if (!ragged) return from;
    const T* const start = spare;
    for (int64_t row = 0; row < count; ++row, spare += width) {
      store(spare + width - kLanes<T>, Vec<T>{});
      std::memcpy(spare, from + row * args.hidden, args.hidden * sizeof(T));
    }
    return start;
  };
  const PaddedWeights<T> weights{padded(args.up, args.senders), padded(args.down, args.visible),
                                 padded(args.hidden_bias, 1)};
  share_out(runtime, workers, args.trials,
            [&](int64_t trial, int worker) { scratch.own(worker).settle(weights, trial); });
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
