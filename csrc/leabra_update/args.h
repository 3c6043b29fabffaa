// Adds the Leabra changes of B trials to the weights of the network that kwta_settle settles. For
// a weight w from a sender x to a receiver y, each trial gives
//
//   e = x+ y+ - x- y-,   error = e (1 - w) if e > 0, else e w
//   hebbian = y+ (m x+ - w),   m = 0.5 / (0.3 + 0.4 a),   or 0 if a < 0.01
//   change = rate (share hebbian + (1 - share) error)
//
// where a is the mean plus-phase activity of x's layer. All trials see the old w, and the result
// is clamped to [0, 1]. A bias moves by rate (y+ - y-) wherever that difference is at least 0.1.
#pragma once

#include "common/numbers.h"

namespace gridood {

struct LeabraUpdate {
  static constexpr int kMaxLayers = 16;
  int64_t trials;                // B, which may be 0
  int senders, visible, hidden;  // S, V <= S, H
  int layers;                    // L: these cover all the senders
  int starts[kMaxLayers + 1];    // From 0 up to S.
  double rate, hebbian_share;
  Dtype dtype;                                         // float32 or float64
  const void* sender_phases;                           // (2, B, S): minus, then plus
  const void* hidden_phases;                           // (2, B, H)
  const void *up, *down, *hidden_bias, *visible_bias;  // (S, H), (V, H), (H), (V)
  void *new_up, *new_down, *new_hidden_bias, *new_visible_bias;
};

// m, or 0 for a silent layer.
template <class T>
GRIDOOD_INLINE T hebbian_gain(T mean_activity) {
  return mean_activity < T(0.01) ? T(0) : T(0.5) / (T(0.3) + T(0.4) * mean_activity);
}

// For numbers or vectors X of T. Each comparison is turned so that a NaN comes through.
template <class T, class X>
struct LeabraSums {
  // error = relu(e) - |e| w, so that the sums need not know w.
  X rise{}, swing{};

  GRIDOOD_INLINE void add(X e) {
    rise += e < T(0) ? X{} : e;
    swing += e < T(0) ? -e : e;
  }

  // `together` sums m x+ y+, and `received` sums y+, over the trials whose layer is not silent.
  GRIDOOD_INLINE X moved(const LeabraUpdate& args, X weight, X together, X received) const {
    const T hebbian = T(args.rate * args.hebbian_share), driven = T(args.rate) - hebbian;
    weight += driven * (rise - swing * weight) + hebbian * (together - received * weight);
    return weight < T(0) ? X{} : weight > T(1) ? X{} + T(1) : weight;
  }

  static GRIDOOD_INLINE X bias_change(X difference) {
    return (difference < T(0) ? -difference : difference) < T(0.1) ? X{} : difference;
  }
};

}  // namespace gridood
