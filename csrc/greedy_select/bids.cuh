// How threads agree on the best item. Ties go to the lowest index, so any split of the items among
// threads and blocks elects the same one.
#pragma once

#include "cuda/device.cuh"
#include "greedy_select/copies.h"

namespace gridood::cuda::selection {

constexpr int kMostThreads = 1024;

struct alignas(16) Bid {
  uint64_t key;  // The gain, as an integer of the same order. 0 is no bid.
  int item;
  int slot;  // The item's place in the shortlist.

  static __device__ __forceinline__ Bid none() { return {0, 0, 0}; }

  static __device__ __forceinline__ Bid of(double gain, int item, int slot = 0) {
    return {key_of(gain), item, slot};
  }

  __device__ __forceinline__ double gain() const { return number_of(key); }

  __device__ __forceinline__ bool exists() const { return key != 0; }

  __device__ __forceinline__ bool beats(Bid other) const {
    return key > other.key || (key == other.key && item < other.item);
  }

  __device__ __forceinline__ void consider(Bid other) {
    if (other.beats(*this)) *this = other;
  }

  // Word by word, each among the lanes still level: four instructions in place of twenty shuffles.
  __device__ __forceinline__ Bid best_of_warp() const {
    bool level = true;
    const auto largest = [&](unsigned word) {
      const unsigned best = __reduce_max_sync(kWholeWarp, level ? word : 0u);
      level = level && word == best;
      return best;
    };
    const uint64_t high = largest(static_cast<unsigned>(key >> 32));
    const uint64_t low = largest(static_cast<unsigned>(key));
    const int first = static_cast<int>(~largest(~static_cast<unsigned>(item)));
    return {high << 32 | low, first, static_cast<int>(largest(slot))};
  }
};

template <class T>
__device__ __forceinline__ T sum_of_warp(T own) {
#pragma unroll
  for (int apart = kWarp / 2; apart > 0; apart /= 2) own += __shfl_xor_sync(kWholeWarp, own, apart);
  return own;
}

// Reductions over a block, at one barrier each. Two sets of slots take turns, so a fast warp cannot
// overwrite what a slow one has yet to read.
struct Poll {
  Bid bids[2][kMostThreads / kWarp];
  double sums[2][kMostThreads / kWarp];

  __device__ __forceinline__ Bid best(Bid own, int& turn) {
    Bid* const slots = bids[turn++ % 2];
    const unsigned lane = threadIdx.x % kWarp;
    own = own.best_of_warp();
    if (lane == 0) slots[threadIdx.x / kWarp] = own;
    __syncthreads();  // The warps' bids are ready.
    if (blockDim.x == kWarp) return own;
    return (lane < blockDim.x / kWarp ? slots[lane] : Bid::none()).best_of_warp();
  }

  __device__ __forceinline__ double sum(double own, int& turn) {
    double* const slots = sums[turn++ % 2];
    const unsigned lane = threadIdx.x % kWarp;
    own = sum_of_warp(own);
    if (lane == 0) slots[threadIdx.x / kWarp] = own;
    __syncthreads();  // The warps' sums are ready.
    return sum_of_warp(lane < blockDim.x / kWarp ? slots[lane] : 0);
  }
};

}  // namespace gridood::cuda::selection
