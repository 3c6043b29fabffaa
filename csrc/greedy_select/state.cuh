// What the selection kernels keep between launches. A row's given items come first in one list with
// its own, and outbid them all, so conditioning is just the first picks.
#pragma once

#include <cmath>

#include "greedy_select/args.h"
#include "greedy_select/bids.cuh"
#include "greedy_select/features.cuh"

namespace gridood::cuda::selection {

// Calls use(i, load(i)) from `first` to `end` by `step`, with kAhead loads under way at once.
// Merely unrolled, a loop with such a step waits for each load before it tests the next index.
template <int kAhead, class Load, class Use>
__device__ __forceinline__ void read_ahead(int first, int end, int step, Load load, Use use) {
#pragma unroll 1
  for (; first < end; first += kAhead * step) {
    decltype(load(0)) loaded[kAhead];
#pragma unroll
    for (int a = 0; a < kAhead; ++a)
      loaded[a] = load(first + a * step < end ? first + a * step : first);
#pragma unroll
    for (int a = 0; a < kAhead; ++a) {
      if (first + a * step < end) use(first + a * step, loaded[a]);
    }
  }
}

template <class T>
struct Item {
  double lift;  // 2 log q. It is infinite for a given item, and -inf for one unusable or taken.
  T residual;   // Not raised to the ridge.
  T diagonal, ridge;
  T scale;  // 1 / |x| for the cosine, else 1.
  uint32_t fingerprint;
  bool is_copy;  // Of a given item, or of one that will be picked before it.

  __device__ __forceinline__ bool available() const { return lift > -INFINITY; }

  // The comparison also turns NaN into the ridge.
  __device__ __forceinline__ T raised(T left) const { return left > ridge ? left : ridge; }

  __device__ __forceinline__ bool is_spent(T left, int repelling) const {
    return !(ridge > 0) && !(left > spent_share<T>(repelling) * diagonal);
  }

  // Its bid, were its residual `left`.
  __device__ __forceinline__ Bid bid(T left, int repelling, int index, int slot = 0) const {
    if (!available() || is_spent(left, repelling)) return Bid::none();
    const double gain = lift + log(raised(left));
    return Bid::of(is_copy ? demoted(gain) : gain, index, slot);
  }
};

// Of one row. Only kernels with one block for each row write it.
struct Progress {
  int made, limit;  // Picks reported so far, and the most that may be.
  int taken;        // Picks and given items so far.
  int rank;         // How many of them repel, which is how many columns or directions there are.
  int fresh;        // How many of those the last launch added.
  bool evicted;     // Whether the last launch took the oldest pick out of the window.
  bool done;
};

template <class T>
struct State {
  int given, size;         // M, and M + N
  int most_taken;          // M + min(k, N)
  int padded_dims, width;  // The lengths of a direction and of a row of the factor.
  int64_t picks;           // k
  bool rbf;
  T* decays;           // (B): 1 / (2 length_scale^2)
  Item<T>* items;      // (B, size), unless only the scores count
  T* factor;           // (B, size, width): each item's row of the Cholesky factor, or null
  T* directions;       // (B, most_taken, padded_dims), in place of the factor, or null
  int* order;          // (B, most_taken): the items taken, oldest first
  Progress* progress;  // (B)
  int64_t* indices;    // (B, k)
  T* gains;            // (B, k)

  __device__ __forceinline__ T* direction(int64_t row, int s) const {
    return directions + (row * most_taken + s) * padded_dims;
  }

  __device__ __forceinline__ T* factor_of(int64_t row, int i) const {
    return factor + (row * size + i) * width;
  }

  // What a pick brings to its similarities: an RBF's decay, or else its own scale.
  __device__ __forceinline__ T pick_scale(int64_t row, int pick) const {
    return *(rbf ? decays + row : &items[row * size + pick].scale);
  }

  // `sum` is a squared distance under an RBF, and otherwise a dot product.
  __device__ __forceinline__ T similarity(T sum, T scale, T pick_scale) const {
    return rbf ? exp(-pick_scale * sum) : sum * scale * pick_scale;
  }

  // Every thread counts the pick in its own copy of the progress, and the first one reports it.
  __device__ __forceinline__ void take(int64_t row, Bid best, Progress& now) const {
    const bool listed = best.item >= given;
    if (threadIdx.x == 0) {
      order[row * most_taken + now.taken] = best.item;
      if (listed) indices[row * picks + now.made] = best.item - given;
      if (listed) gains[row * picks + now.made] = reported<T>(best.gain());
    }
    ++now.taken;
    now.made += listed;
    now.done = now.made == now.limit;
  }
};

}  // namespace gridood::cuda::selection
