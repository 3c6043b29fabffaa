// How a thread block votes for the next pick. Ties go to the lowest item, so any split of the items
// among threads and blocks elects the same one.
#pragma once

#include <cmath>

#include "cuda/device.cuh"
#include "greedy_map/args.h"

namespace gridood::cuda {

constexpr int kMostGreedyThreads = 1024;

template <class T>
struct alignas(2 * sizeof(T)) Candidate {
  T score;
  int tag;  // Twice the item, plus one if its residual might be rounding noise.

  static __device__ __forceinline__ Candidate none() { return {-INFINITY, 0x7ffffffe}; }

  __device__ __forceinline__ int item() const { return tag >> 1; }
  __device__ __forceinline__ bool doubtful() const { return tag & 1; }

  __device__ __forceinline__ bool beats(Candidate other) const {
    return score > other.score || (score == other.score && tag < other.tag);
  }

  __device__ __forceinline__ void consider(Candidate other) {
    if (other.beats(*this)) *this = other;
  }

  // Every lane gets the best of the warp.
  __device__ __forceinline__ void merge_lanes() {
#pragma unroll
    for (int apart = kWarp / 2; apart > 0; apart /= 2) {
      consider(
          {__shfl_xor_sync(kWholeWarp, score, apart), __shfl_xor_sync(kWholeWarp, tag, apart)});
    }
  }
};

// Two sets of slots take turns, so a fast warp cannot overwrite what a slow one has yet to read.
template <class T>
struct Ballot {
  Candidate<T> by_warp[2][kMostGreedyThreads / kWarp];

  __device__ __forceinline__ Candidate<T> best_of_block(Candidate<T> own, int& round) {
    Candidate<T>* const slots = by_warp[round++ % 2];
    own.merge_lanes();
    if (threadIdx.x % kWarp == 0) slots[threadIdx.x / kWarp] = own;
    __syncthreads();  // The warps' candidates are ready, and so is the last row.
#pragma unroll 4
    for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) own.consider(slots[warp]);
    return own;
  }
};

template <class T>
struct alignas(2 * sizeof(T)) GreedyItem {
  T residual;
  T diagonal;  // NaN marks the item as chosen.

  static __device__ __forceinline__ GreedyItem unexplained(T entry) {
    return {entry, isnan(entry) ? T{-INFINITY} : entry};
  }

  __device__ __forceinline__ bool is_broken() const {
    return !isnan(diagonal) && !isfinite(residual);
  }

  __device__ __forceinline__ Candidate<T> candidate(int item, T floor) const {
    if (isnan(diagonal) || is_broken()) return Candidate<T>::none();
    if (residual > larger(T{0}, floor * diagonal)) return {residual, 2 * item};
    return Candidate<T>::none();
  }

  // For the vote that usually decides, which comes before the noise is measured.
  __device__ __forceinline__ Candidate<T> first_bid(int item, int step) const {
    Candidate<T> own = candidate(item, kLowestFloor<T>);
    own.tag += isfinite(own.score) && residual <= highest_floor<T>(step) * diagonal;
    return own;
  }
};

// The block's best of score(items[i], i). Thread t reads items t, t + blockDim.x and so on.
template <int kAhead, class T, class Score>
__device__ __forceinline__ Candidate<T> vote(const GreedyItem<T>* items, int size,
                                             Ballot<T>* ballot, int& round, Score score) {
  Candidate<T> best = Candidate<T>::none();
#pragma unroll kAhead
  for (int i = threadIdx.x; i < size; i += blockDim.x) best.consider(score(items[i], i));
  return ballot->best_of_block(best, round);
}

// The vote that decides when the winner of the first bids is doubtful.
template <int kAhead, class T>
__device__ __forceinline__ Candidate<T> best_above_noise(const GreedyItem<T>* items, int size,
                                                         int step, Ballot<T>* ballot, int& round) {
  const auto deficit = [](GreedyItem<T> item, int) {
    const bool negative = item.residual < 0 && item.diagonal > 0 && !item.is_broken();
    return Candidate<T>{negative ? -item.residual / item.diagonal : 0, 0};
  };
  const T floor = residual_floor(step, vote<kAhead>(items, size, ballot, round, deficit).score);
  return vote<kAhead>(items, size, ballot, round,
                      [=](GreedyItem<T> item, int i) { return item.candidate(i, floor); });
}

// Fills the outputs from `step` on, after a vote that found no candidate.
template <int kAhead, class T>
__device__ __forceinline__ void pick_by_diagonal(const GreedyItem<T>* items, int size, int step,
                                                 int picks, int64_t* indices, T* gains,
                                                 Ballot<T>* ballot, int& round) {
  // Each pick is the best that ranks after the last one, so nothing is marked.
  Candidate<T> last = {INFINITY, -1};
  for (; step < picks; ++step) {
    last = vote<kAhead>(items, size, ballot, round, [=](GreedyItem<T> item, int i) {
      const Candidate<T> own = {item.diagonal, 2 * i};
      return item.diagonal > 0 && !item.is_broken() && last.beats(own) ? own : Candidate<T>::none();
    });
    if (!isfinite(last.score)) break;
    if (threadIdx.x == 0) indices[step] = last.item(), gains[step] = -INFINITY;
  }
  if (step == picks) return;
  const auto is_broken = [](GreedyItem<T> item, int) {
    return Candidate<T>{T(item.is_broken()), 0};
  };
  const T no_gain = vote<1>(items, size, ballot, round, is_broken).score > 0 ? NAN : -INFINITY;
#pragma unroll 1
  for (int s = step + threadIdx.x; s < picks; s += blockDim.x) indices[s] = -1, gains[s] = no_gain;
}

}  // namespace gridood::cuda
