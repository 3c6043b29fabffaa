// Updates a sender's row of weights at a time, from just the trials in which that sender is on.
#pragma once

#include "cpu/workers.h"
#include "leabra_update/args.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class T>
class Updater {
  using Sums = LeabraSums<T, Vec<T>>;

 public:
  // A trial in which the sender is on.
  struct Visit {
    const T* hidden;  // the minus phase
    T minus, plus, up_gain, down_gain;
  };

  Updater(const LeabraUpdate& args, Arena& arena)
      : args_(args),
        width_(round_up(args.hidden, kLanes<T>)),
        senders_(static_cast<const T*>(args.sender_phases)),
        hidden_(static_cast<const T*>(args.hidden_phases)),
        to_plus_(args.trials * args.hidden),
        gains_(arena.take<T>(args.trials * (args.layers + 1))),
        received_(arena.take<T>(args.layers * width_)) {}

  // What all rows share. The hidden biases are done on the way.
  void prepare() const {
    const int layers = args_.layers;
    std::memset(received_, 0, layers * width_ * sizeof(T));
    for (int64_t b = 0; b < args_.trials; ++b) {
      const T* const plus = hidden_ + to_plus_ + b * args_.hidden;
      T* const gains = gains_ + b * (layers + 1);
      gains[layers] = hebbian_gain(mean(plus, args_.hidden));
      for (int layer = 0; layer < layers; ++layer) {
        const T* const units = senders_ + (args_.trials + b) * args_.senders + args_.starts[layer];
        gains[layer] = hebbian_gain(mean(units, args_.starts[layer + 1] - args_.starts[layer]));
        if (gains[layer] == 0) continue;
        T* const received = received_ + layer * width_;
        along(args_.hidden, [&](int i, auto read, auto) GRIDOOD_INLINE_LAMBDA {
          store(received + i, load(received + i) + read(plus));
        });
      }
    }
    along(args_.hidden, [&](int, auto read, auto write) GRIDOOD_INLINE_LAMBDA {
      Vec<T> change{};
      for (const T* row = hidden_; row < hidden_ + to_plus_; row += args_.hidden) {
        change += Sums::bias_change(read(row + to_plus_) - read(row));
      }
      const Vec<T> bias = read(static_cast<const T*>(args_.hidden_bias));
      write(static_cast<T*>(args_.new_hidden_bias), bias + T(args_.rate) * change);
    });
  }

  // Sender s's row of `up`, and if it is visible its row of `down` and its bias.
  void update(int s, Visit* visits) const {
    int layer = 0;
    while (s >= args_.starts[layer + 1]) ++layer;
    Visit* end = visits;
    T received_by_sender = 0, bias_change = 0;
    for (int64_t b = 0; b < args_.trials; ++b) {
      const T minus = senders_[b * args_.senders + s];
      const T plus = senders_[(args_.trials + b) * args_.senders + s];
      if (minus == 0 && plus == 0) continue;
      const T* const gains = gains_ + b * (args_.layers + 1);
      *end++ = {hidden_ + b * args_.hidden, minus, plus, plus * gains[layer],
                plus * gains[args_.layers]};
      received_by_sender += gains[args_.layers] == 0 ? 0 : plus;
      bias_change += LeabraSums<T, T>::bias_change(plus - minus);
    }

    const int v = s - (args_.senders - args_.visible);
    const int64_t up_row = int64_t{s} * args_.hidden, down_row = int64_t{v} * args_.hidden;
    const LeabraUpdate args = args_;  // A copy, which no store can alias.
    along(args.hidden, [&](int i, auto read, auto write) GRIDOOD_INLINE_LAMBDA {
      Sums sums;
      Vec<T> upward{}, downward{};
      for (const Visit* visit = visits; visit < end; ++visit) {
        const Vec<T> plus = read(visit->hidden + to_plus_);
        sums.add(visit->plus * plus - visit->minus * read(visit->hidden));
        upward += visit->up_gain * plus, downward += visit->down_gain * plus;
      }
      const Vec<T> up = read(static_cast<const T*>(args.up) + up_row);
      write(static_cast<T*>(args.new_up) + up_row,
            sums.moved(args, up, upward, load(received_ + layer * width_ + i)));
      if (v < 0) return;
      const Vec<T> down = read(static_cast<const T*>(args.down) + down_row);
      write(static_cast<T*>(args.new_down) + down_row,
            sums.moved(args, down, downward, splat(received_by_sender)));
    });
    if (v < 0) return;
    static_cast<T*>(args.new_visible_bias)[v] =
        static_cast<const T*>(args.visible_bias)[v] + T(args.rate) * bias_change;
  }

 private:
  // Calls body(i, read, write) for each vector of a row. Both take a row's start, and stay inside.
  template <class Body>
  static GRIDOOD_INLINE void along(int size, Body body) {
    int i = 0;
    for (; i + kLanes<T> <= size; i += kLanes<T>) {
      body(
          i, [i](const T* row) { return load(row + i); },
          [i](T* row, Vec<T> x) { store(row + i, x); });
    }
    if (i == size) return;
    body(
        i, [=](const T* row) { return load_first(row + i, size - i); },
        [=](T* row, Vec<T> x) { store_first(row + i, x, size - i); });
  }

  static T mean(const T* values, int size) {
    Vec<T> sum{};
    along(size, [&](int, auto read, auto) GRIDOOD_INLINE_LAMBDA { sum += read(values); });
    return lane_sum<T>(sum) / T(size);
  }

  const LeabraUpdate& args_;
  const int64_t width_;
  const T *const senders_, *const hidden_;
  const int64_t to_plus_;  // From a hidden unit's minus phase to its plus phase.
  T* const gains_;         // (B, L + 1): m of each sending layer, and then of the hidden layer
  T* const received_;      // (L, width): the hidden plus phases, summed where the layer has an m
};

template <class T>
void leabra_update(const LeabraUpdate& args, Runtime& runtime) {
  const double cycles = args.hidden * (2 + args.trials / 32.0);
  const int workers = useful_workers(runtime, args.senders, cycles);
  const Scratch scratch(
      runtime, workers, [&](Arena& arena) { return Updater<T>(args, arena); },
      [&](Arena& arena) { return arena.take<typename Updater<T>::Visit>(args.trials); });
  const Updater<T> updater = scratch.shared();
  updater.prepare();
  share_out(runtime, workers, args.senders,
            [&](int64_t s, int worker) { updater.update(int(s), scratch.own(worker)); });
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
