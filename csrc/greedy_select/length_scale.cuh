// An RBF's length scale, where none was given: the median distance in a sample of the items.
#pragma once

#include "greedy_select/state.cuh"

namespace gridood::cuda::selection {

constexpr int kLengthThreads = 256;

struct LengthMemory {
  Poll poll;
  double squares[kSamplePairs];
  int counts[kLengthThreads];
  int sample[kSampleSize];
};

// Fills the sample and returns its size. Each thread counts through one stretch of the items.
__device__ __forceinline__ int draw_sample(const bool* distinct, int size, LengthMemory& memory) {
  const int span = static_cast<int>(ceil_div(size, kLengthThreads)), thread = threadIdx.x;
  const int begin = smaller(thread * span, size), end = smaller(begin + span, size);
  int own = 0, before = 0, count = 0;
#pragma unroll 8
  for (int i = begin; i < end; ++i) own += distinct[i];
  memory.counts[thread] = own;
  __syncthreads();  // The counts are ready.
#pragma unroll 4
  for (int other = 0; other < kLengthThreads; ++other) {
    before += other < thread ? memory.counts[other] : 0, count += memory.counts[other];
  }
  int i = begin, passed = before;
#pragma unroll 1
  for (int j = 0; j < smaller(count, kSampleSize); ++j) {
    const int place = static_cast<int>(sampled_place(j, count));
    if (place < before || place >= before + own) continue;
    while (passed <= place) passed += distinct[i++];
    memory.sample[j] = i - 1;
  }
  __syncthreads();  // The sample is ready.
  return smaller(count, kSampleSize);
}

// A block for each row, and a warp for each pair.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kLengthThreads)
    greedy_select_length_scale(const State<T> state, const Features<Stored> features,
                               const bool* const distinct, double* const length_scales) {
  const int64_t row = blockIdx.x;
  LengthMemory& memory = *shared_memory<LengthMemory>();
  const int size = draw_sample(distinct + row * state.size, state.size, memory);
  const auto vector_of = [&](int j) {
    return static_cast<const Stored*>(features.of(row, memory.sample[j]).data);
  };
#pragma unroll 1
  for (int first = 1; first < size; ++first) {
#pragma unroll 1
    for (int second = threadIdx.x / kWarp; second < first; second += kLengthThreads / kWarp) {
      const Stored *const x = vector_of(first), *const y = vector_of(second);
      T sum = 0;
      read_ahead<8>(
          threadIdx.x % kWarp, features.dims, kWarp,
          [&](int d) { return static_cast<T>(x[d]) - static_cast<T>(y[d]); },
          [&](int, T difference) { sum = fma(difference, difference, sum); });
      sum = sum_of_warp(sum);
      if (threadIdx.x % kWarp == 0) memory.squares[first * (first - 1) / 2 + second] = sum;
    }
  }
  __syncthreads();  // The squared distances are ready.

  // The median is the largest number that fewer than half lie below. It is found bit by bit.
  const int pairs = size * (size - 1) / 2, last_bit = sizeof(T) == 4 ? 29 : 0;
  uint64_t key = key_of(0);
  int turn = 0;
#pragma unroll 1
  for (int bit = 62; bit >= last_bit && pairs > 0; --bit) {
    const uint64_t trial = key | uint64_t{1} << bit;
    int below = 0;
#pragma unroll 1
    for (int p = threadIdx.x; p < pairs; p += kLengthThreads)
      below += key_of(memory.squares[p]) < trial;
    if (2 * memory.poll.sum(below, turn) < pairs) key = trial;
  }
  if (threadIdx.x > 0) return;
  const double length = number_of(key) > 0 ? sqrt(number_of(key)) : 1;
  state.decays[row] = decay_for<T>(length);
  if (length_scales) length_scales[row] = length;
}

}  // namespace gridood::cuda::selection
