// Settles Leabra's point neurons: a hidden layer of H units, and S senders whose last V units form
// the visible layers. Free visible layers and the hidden layer start at rest. In each cycle every
// unit reads the activities of the cycle before, taking those up to kFaintest as zero:
//
//   excitation += kExcitationRate (weights . activities + bias - excitation)
//   inhibition, per layer, from the ranks of balance(excitation - bias)
//   potential: one Euler step, or if `instant` its fixed point;   activity = curve(potential)
//
// A trial ends after max_cycles, or from min_cycles on once no activity moves by more than the
// tolerance. With no free layer nothing feeds back, so it goes straight to its fixed point and
// counts 0 cycles. A trial whose excitation is not finite ends with NaN in every unit that it
// moves.
#pragma once

#include "common/numbers.h"

namespace gridood {

struct KwtaSettle {
  static constexpr int kMaxLayers = 8;
  int64_t trials;                              // B
  int senders, visible, hidden, curve_points;  // S, V <= S, H, T >= 2
  int layers;                                  // L
  int starts[kMaxLayers + 1];                  // Of each visible layer, from 0 up to V.
  int winners[kMaxLayers], hidden_winners;     // Each from 1 to its layer's size - 1.
  // Hidden inhibition: top * (the winners' mean balance) + rest * (the others') + tonic.
  // Visible inhibition: `share` of the way from the best loser's balance to the last winner's.
  double top, rest, tonic, share, tolerance;
  int min_cycles, max_cycles;
  bool instant;
  Dtype dtype;               // float32 or float64
  const void* clamped;       // (B, S); not read in free layers
  const uint8_t* free;       // (B, L)
  const void* up;            // (S, H)
  const void* down;          // (V, H)
  const void* hidden_bias;   // (H)
  const void* visible_bias;  // (V)
  const void* curve;         // (T): the activity at potentials evenly spaced from 0 to 1
  void* settled;             // (B, S)
  void* activity;            // (B, H)
  int32_t* cycles;           // (B)
};

// The neuron's equations, for numbers or vectors X of T. The reversal potentials are 1 for
// excitation and kRest for both leak and inhibition.
template <class T>
struct PointNeuron {
  static constexpr T kFaintest = T(0.1), kExcitationRate = T(0.7), kPotentialRate = T(0.2);
  static constexpr T kLeak = T(0.1), kRest = T(0.15);

  // The inhibition that would hold a unit at its threshold of 0.25.
  static GRIDOOD_INLINE T balance(T excitation) { return T(7.5) * excitation - kLeak; }

  template <class X>
  static GRIDOOD_INLINE X step(X potential, X excitation, T inhibition) {
    const X current = excitation * (T(1) - potential) + (kLeak + inhibition) * (kRest - potential);
    return potential + kPotentialRate * current;
  }

  template <class X>
  static GRIDOOD_INLINE X fixed_point(X excitation, T inhibition) {
    return (excitation + kRest * (kLeak + inhibition)) / (excitation + (kLeak + inhibition));
  }

  static GRIDOOD_INLINE T sent(T activity) { return activity <= kFaintest ? T(0) : activity; }

  // Into [0, 1]. NaN becomes 0, so that it can index the curve.
  static GRIDOOD_INLINE T bounded(T potential) {
    return potential > 0 ? (potential < 1 ? potential : T(1)) : T(0);
  }

  static GRIDOOD_INLINE T activity(const KwtaSettle& args, T potential) {
    const T* const curve = static_cast<const T*>(args.curve);
    const T place = potential * T(args.curve_points - 1);
    const int below = int(place) < args.curve_points - 1 ? int(place) : args.curve_points - 2;
    return curve[below] + (place - T(below)) * (curve[below + 1] - curve[below]);
  }

  // From the sums of the excitations, less their biases, over the winners and over all units.
  static GRIDOOD_INLINE T hidden_inhibition(const KwtaSettle& args, T of_winners, T of_all) {
    const T high = balance(of_winners / T(args.hidden_winners));
    const T low = balance((of_all - of_winners) / T(args.hidden - args.hidden_winners));
    const T inhibition = T(args.top) * high + T(args.rest) * low + T(args.tonic);
    return inhibition > 0 ? inhibition : T(0);
  }

  static GRIDOOD_INLINE T visible_inhibition(const KwtaSettle& args, T last_winner, T best_loser) {
    const T inhibition = balance(best_loser + T(args.share) * (last_winner - best_loser));
    return inhibition > 0 ? inhibition : T(0);
  }
};

}  // namespace gridood
