// Settles each trial in one thread block, through all its cycles, with three barriers a cycle.
#pragma once

#include <cmath>

#include "cuda/device.cuh"
#include "kwta_settle/args.h"

namespace gridood::cuda {

constexpr int kSettleThreads = 256;
constexpr int kSettleWarps = kSettleThreads / kWarp;

// What the threads tell each other within a cycle.
template <class T>
struct SettleBoard {
  T of_winners[kSettleWarps], of_all[kSettleWarps], change[kSettleWarps];
  T last_winner[KwtaSettle::kMaxLayers], best_loser[KwtaSettle::kMaxLayers];
};

// Per trial: four arrays over the hidden and then the visible units, and the hidden units' drive.
GRIDOOD_INLINE int64_t settle_state_size(const KwtaSettle& args) {
  return 4 * int64_t{args.hidden + args.visible} + args.hidden;
}

template <class T, class Combine>
__device__ __forceinline__ T over_warp(T value, Combine combine) {
#pragma unroll
  for (int apart = kWarp / 2; apart > 0; apart /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, apart));
  }
  return value;
}

// How many of values[start, end) outrank unit i. Ties go to the lowest index, so ranks are
// distinct.
template <class T>
__device__ __forceinline__ int rank_of(const T* values, int i, int start, int end) {
  const T own = values[i];
  int rank = 0;
#pragma unroll 4
  for (int j = start; j < end; ++j) rank += values[j] > own || (values[j] == own && j < i);
  return rank;
}

// The state follows the board in shared memory if it fits there, or else lies in `workspace`.
// Thread t owns units t, t + blockDim.x and so on.
template <class T, bool kInShared>
__global__ void __launch_bounds__(kSettleThreads, 1)
    kwta_settle_trials(const __grid_constant__ KwtaSettle args, T* workspace) {
  using Neuron = PointNeuron<T>;
  SettleBoard<T>* const board = shared_memory<SettleBoard<T>>();
  const int hidden = args.hidden, units = hidden + args.visible;
  const int first_visible = args.senders - args.visible;
  const int thread = threadIdx.x, lane = thread % kWarp, warp = thread / kWarp;
  T* const excitation = kInShared ? reinterpret_cast<T*>(board + 1)
                                  : workspace + blockIdx.x * settle_state_size(args);
  T* const unbiased = excitation + units;
  T* const potential = unbiased + units;
  T* const activity = potential + units;  // Stays 0 in clamped layers, which are in the drive.
  T* const drive = activity + units;
  const T* const up = static_cast<const T*>(args.up);
  const T* const hidden_bias = static_cast<const T*>(args.hidden_bias);
  const auto plus = [](T a, T b) { return a + b; };
  const auto layer_of = [&](int v) {
    int layer = 0;
    while (v >= args.starts[layer + 1]) ++layer;
    return layer;
  };

  for (int64_t trial = blockIdx.x; trial < args.trials; trial += gridDim.x) {
    const T* const clamped = static_cast<const T*>(args.clamped) + trial * args.senders;
    unsigned free_layers = 0;
    for (int layer = 0; layer < args.layers; ++layer) {
      free_layers |= unsigned{args.free[trial * args.layers + layer] != 0} << layer;
    }
    const auto is_free = [&](int v) { return v >= 0 && (free_layers >> layer_of(v) & 1); };

    for (int i = thread; i < units; i += kSettleThreads) {
      excitation[i] = activity[i] = 0;
      potential[i] = Neuron::kRest;
      if (i >= hidden) continue;
      T sum = hidden_bias[i];
      for (int s = 0; s < args.senders; ++s) {
        const T sent = Neuron::sent(clamped[s]);
        if (sent != 0 && !is_free(s - first_visible))
          sum = fma(sent, up[int64_t{s} * hidden + i], sum);
      }
      drive[i] = sum;
    }
    __syncthreads();  // Every unit is at rest.

    const T rate = free_layers ? Neuron::kExcitationRate : T(1);
    int cycles = 0;
    bool finite = true;
    for (bool settled = false; !settled;) {
      cycles += free_layers != 0;
      for (int i = thread; i < hidden; i += kSettleThreads) {
        T sum = drive[i];
        for (int v = 0; v < args.visible; ++v) {
          const T sent = Neuron::sent(activity[hidden + v]);
          if (sent != 0) sum = fma(sent, up[int64_t{first_visible + v} * hidden + i], sum);
        }
        excitation[i] = fma(rate, sum - excitation[i], excitation[i]);
        unbiased[i] = excitation[i] - hidden_bias[i];
      }
      for (int v = warp; v < args.visible; v += kSettleWarps) {
        if (!is_free(v)) continue;
        const T* const row = static_cast<const T*>(args.down) + int64_t{v} * hidden;
        T sum = 0;
        for (int i = lane; i < hidden; i += kWarp)
          sum = fma(Neuron::sent(activity[i]), row[i], sum);
        sum = over_warp(sum, plus);
        if (lane != 0) continue;
        const T bias = static_cast<const T*>(args.visible_bias)[v];
        excitation[hidden + v] += rate * (sum + bias - excitation[hidden + v]);
        unbiased[hidden + v] = excitation[hidden + v] - bias;
      }
      __syncthreads();  // The excitations are ready to be ranked.

      T of_winners = 0, of_all = 0;
      for (int i = thread; i < units; i += kSettleThreads) {
        if (i < hidden) {
          of_all += unbiased[i];
          if (rank_of(unbiased, i, 0, hidden) < args.hidden_winners) of_winners += unbiased[i];
        } else if (is_free(i - hidden)) {
          of_all += 0 * unbiased[i];  // Only to spread a value that is not finite.
          if (isnan(unbiased[i])) continue;
          const int layer = layer_of(i - hidden);
          const int rank =
              rank_of(unbiased, i, hidden + args.starts[layer], hidden + args.starts[layer + 1]);
          if (rank == args.winners[layer] - 1) board->last_winner[layer] = unbiased[i];
          if (rank == args.winners[layer]) board->best_loser[layer] = unbiased[i];
        }
      }
      of_winners = over_warp(of_winners, plus), of_all = over_warp(of_all, plus);
      if (lane == 0) board->of_winners[warp] = of_winners, board->of_all[warp] = of_all;
      __syncthreads();  // The board holds what the inhibition needs.

      of_winners = of_all = 0;
#pragma unroll
      for (int w = 0; w < kSettleWarps; ++w) {
        of_winners += board->of_winners[w], of_all += board->of_all[w];
      }
      finite = isfinite(of_all);
      if (!finite) break;
      T change = 0;
      for (int i = thread; i < units; i += kSettleThreads) {
        if (i >= hidden && !is_free(i - hidden)) continue;
        const int layer = i < hidden ? 0 : layer_of(i - hidden);
        const T inhibition = i < hidden
                                 ? Neuron::hidden_inhibition(args, of_winners, of_all)
                                 : Neuron::visible_inhibition(args, board->last_winner[layer],
                                                              board->best_loser[layer]);
        potential[i] = Neuron::bounded(free_layers && !args.instant
                                           ? Neuron::step(potential[i], excitation[i], inhibition)
                                           : Neuron::fixed_point(excitation[i], inhibition));
        const T fresh = Neuron::activity(args, potential[i]);
        change = larger(change, larger(fresh - activity[i], activity[i] - fresh));
        activity[i] = fresh;
      }
      change = over_warp(change, [](T a, T b) { return larger(a, b); });
      if (lane == 0) board->change[warp] = change;
      __syncthreads();  // The activities are ready to be sent.

#pragma unroll
      for (int w = 0; w < kSettleWarps; ++w) change = larger(change, board->change[w]);
      settled = !free_layers || cycles == args.max_cycles ||
                (cycles >= args.min_cycles && change <= T(args.tolerance));
    }

    // Each thread reads only units that it owns, so the next trial can start without a barrier.
    T* const senders = static_cast<T*>(args.settled) + trial * args.senders;
    for (int s = thread; s < args.senders; s += kSettleThreads) {
      if (!is_free(s - first_visible)) senders[s] = clamped[s];
    }
    for (int i = thread; i < units; i += kSettleThreads) {
      const T result = finite ? activity[i] : T(NAN);
      if (i < hidden) static_cast<T*>(args.activity)[trial * hidden + i] = result;
      if (is_free(i - hidden)) senders[first_visible + i - hidden] = result;
    }
    if (thread == 0) args.cycles[trial] = cycles;
  }
}

}  // namespace gridood::cuda
