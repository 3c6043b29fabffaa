// Selection one pick at a time, in two launches: every block adds the last pick's column for its
// own items and leaves a bid, and then one block elects the next. Only this method can slide a
// window.
#pragma once

#include "greedy_select/state.cuh"

namespace gridood::cuda::selection {

constexpr int kStepThreads = 256;

// The oldest pick leaves the window by plane rotations. Rotation c turns column c + 1 of the factor
// against what is left of column 0, and stores it as column c.
template <class T>
struct Rotation {
  T cosine, sine;

  __device__ __forceinline__ void apply(T* factor, int c, T& leaving) const {
    const T entry = factor[c + 1];
    factor[c] = fma(cosine, entry, sine * leaving);
    leaving = fma(cosine, leaving, -sine * entry);
  }
};

template <class T>
struct Steps {
  int parts, span;         // Blocks for each row, and items for each block.
  int most_repelling;      // window - 1, or 0 for no window
  Bid* bids;               // (B, parts)
  Rotation<T>* rotations;  // (B, most_repelling)
  T* leaving;              // (B, most_repelling)
};

// A warp for each item. In the `first` launch there is no column to add.
template <class T>
__global__ void __launch_bounds__(kStepThreads)
    greedy_select_column(const State<T> state, const Steps<T> steps, const bool first) {
  const int64_t row = blockIdx.x / steps.parts;
  const Progress now = state.progress[row];
  if (now.done) return;
  const int begin = blockIdx.x % steps.parts * steps.span, lane = threadIdx.x % kWarp;
  const int end = smaller(begin + steps.span, state.size), last = now.rank - 1;
  Item<T>* const items = state.items + row * state.size;
  const bool adds = !first && now.fresh;

  if (adds && now.evicted) {
    const Rotation<T>* const rotations = steps.rotations + row * steps.most_repelling;
#pragma unroll 1
    for (int i = begin + threadIdx.x; i < end; i += blockDim.x) {
      if (!items[i].available()) continue;
      T* const factor = state.factor_of(row, i);
      T leaving = factor[0];
#pragma unroll 2
      for (int c = 0; c < last; ++c) rotations[c].apply(factor, c, leaving);
    }
    __syncthreads();  // The block's rows are rotated.
  }

  if (adds) {
    const int pick = state.order[row * state.size + now.taken - 1];
    const T* const pick_features = state.features_of(row, pick);
    const T* const pick_factor = state.factor_of(row, pick);
#pragma unroll 1
    for (int i = begin + threadIdx.x / kWarp; i < end; i += blockDim.x / kWarp) {
      if (!items[i].available()) continue;
      const T* const features = state.features_of(row, i);
      T* const factor = state.factor_of(row, i);
      T sum = 0, explained = 0, squares = 0;
#pragma unroll 2
      for (int d = lane * kPack<T>; d < state.dims; d += kWarp * kPack<T>) {
        const auto x = load_pack<kPack<T>>(features + d),
                   y = load_pack<kPack<T>>(pick_features + d);
#pragma unroll
        for (int e = 0; e < kPack<T>; ++e) {
          const T apart = x.at[e] - y.at[e];
          sum = state.rbf ? fma(apart, apart, sum) : fma(x.at[e], y.at[e], sum);
        }
      }
#pragma unroll 4
      for (int c = lane; c < last; c += kWarp) {
        explained = fma(factor[c], pick_factor[c], explained);
        squares = fma(factor[c], factor[c], squares);
      }
      sum = sum_of_warp(sum), explained = sum_of_warp(explained), squares = sum_of_warp(squares);
      if (lane > 0) continue;
      const T similarity = state.similarity(sum, items[i].scale, items[pick].scale);
      const T entry = factor[last] = (similarity - explained) / pick_factor[last];
      // Under a window it is summed afresh, so that rounding does not build up as picks leave.
      const T before = steps.most_repelling ? items[i].diagonal - squares : items[i].residual;
      items[i].residual = fma(-entry, entry, before);
    }
    __syncthreads();  // The block's residuals are ready.
  }

  Bid own = Bid::none();
#pragma unroll 1
  for (int i = larger(begin, state.given) + threadIdx.x; i < end; i += blockDim.x) {
    own.consider(items[i].bid(items[i].residual, now.rank, i));
  }
  int turn = 0;
  own = shared_memory<Poll>()->best(own, turn);
  if (threadIdx.x == 0) steps.bids[blockIdx.x] = own;
}

// A block for each row. It takes given item `given`, or the best bid if that is negative, and
// finishes the rows of the factor that belong to the picks in the window.
template <class T>
__global__ void __launch_bounds__(kStepThreads)
    greedy_select_elect(const State<T> state, const Steps<T> steps, const int given) {
  const int64_t row = blockIdx.x;
  Progress now = state.progress[row];
  if (now.done) return;
  Item<T>* const items = state.items + row * state.size;
  const int thread = threadIdx.x, threads = blockDim.x;
  Bid best = Bid::none();
  if (given >= 0) {
    best = items[given].bid(items[given].residual, now.rank, given);
  } else {
#pragma unroll 2
    for (int part = thread; part < steps.parts; part += threads) {
      best.consider(steps.bids[row * steps.parts + part]);
    }
  }
  int turn = 0;
  best = shared_memory<Poll>()->best(best, turn);
  now.fresh = best.exists();
  now.done = !best.exists() && given < 0;
  if (best.exists()) state.take(row, best, now);

  if (best.exists() && !now.done) {
    now.evicted = steps.most_repelling && now.rank == steps.most_repelling;
    now.rank += !now.evicted;
    T* const leaving = steps.leaving + row * steps.most_repelling;
    if (now.evicted) {
      __syncthreads();  // The new pick is in `order`.
      const int* const staying = state.order + row * state.size + now.taken - now.rank;
#pragma unroll 1
      for (int p = thread; p < now.rank; p += threads) {
        leaving[p] = state.factor_of(row, staying[p])[0];
      }
#pragma unroll 1
      for (int c = 0;; ++c) {
        __syncthreads();  // Pick c has been through every rotation before its own.
        if (c + 1 == now.rank) break;
        T* const pivot = state.factor_of(row, staying[c]);
        const T length = sqrt(fma(pivot[c + 1], pivot[c + 1], leaving[c] * leaving[c]));
        const Rotation<T> rotation = {pivot[c + 1] / length, leaving[c] / length};
        if (thread == 0)
          pivot[c] = length, steps.rotations[row * steps.most_repelling + c] = rotation;
#pragma unroll 1
        for (int p = c + 1 + thread; p < now.rank; p += threads) {
          rotation.apply(state.factor_of(row, staying[p]), c, leaving[p]);
        }
      }
    }
    if (thread == 0) {
      Item<T>& item = items[best.item];
      const T regained = now.evicted ? leaving[now.rank - 1] : 0;
      const T residual = item.raised(fma(regained, regained, item.residual));
      state.factor_of(row, best.item)[now.rank - 1] = sqrt(residual);
      item.lift = -INFINITY;
    }
  }
  if (thread == 0) state.progress[row] = now;
}

}  // namespace gridood::cuda::selection
