// A thread takes two packs of one token's features through a group of heads. Neighbouring threads
// take neighbouring packs, and neighbouring blocks take the same tokens, which keeps the table in
// the L2 cache however long the sequence is.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/device.cuh"
#include "rotary/args.h"

namespace gridood::cuda {

constexpr int kRotaryThreads = 128, kRotaryHeads = 4;

template <class T>
using RotaryWide = std::conditional_t<std::is_same_v<T, double>, double, float>;

struct RotaryPlan {
  int64_t rotating, copying;  // The threads of a row that do each.
  int64_t groups;             // of heads
  int64_t threads;            // of one group
};

// The products are fused by name, so that the bits do not depend on the size of the packs.
template <class T, class Wide>
__device__ __forceinline__ void rotate_pair(T& first, T& second, Wide cosine, Wide sine) {
  const Wide a = static_cast<Wide>(first), b = static_cast<Wide>(second);
  first = static_cast<T>(fma(a, cosine, -(b * sine)));
  second = static_cast<T>(fma(a, sine, b * cosine));
}

// Either way, the two packs hold kCount pairs, and `table` has their cosines and sines in turn.
template <class T, int kCount, class Wide>
__device__ __forceinline__ void rotate_packs(Pack<T, kCount> (&packs)[2],
                                             const Pack<Wide, kCount> (&table)[2], Wide sign,
                                             bool neighbours) {
  const auto entry = [&](int i) { return table[i / kCount].at[i % kCount]; };
  const auto item = [&](int i) -> T& { return packs[i / kCount].at[i % kCount]; };
  if (neighbours) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      rotate_pair(item(2 * i), item(2 * i + 1), entry(2 * i), sign * entry(2 * i + 1));
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      rotate_pair(item(i), item(kCount + i), entry(2 * i), sign * entry(2 * i + 1));
    }
  }
}

// As one instruction. A pack of 16-bit items would otherwise take a register for each.
template <int kCount, class T>
__device__ __forceinline__ Pack<T, kCount> load_whole(const T* from) {
  if constexpr (kCount == 1) {
    return {*from};
  } else {
    const uint4 words = *reinterpret_cast<const uint4*>(from);
    Pack<T, kCount> pack;
    memcpy(&pack, &words, sizeof pack);
    return pack;
  }
}

template <class T, int kCount>
__global__ void __launch_bounds__(kRotaryThreads)
    rotary_rows(const __grid_constant__ Rotary args, const RotaryPlan plan) {
  using Wide = RotaryWide<T>;
  const unsigned groups = plan.groups;
  const int64_t thread = int64_t{blockIdx.x / groups} * kRotaryThreads + threadIdx.x;
  if (thread >= plan.threads) return;

  const int64_t first_head = int64_t{blockIdx.x % groups} * kRotaryHeads;
  const int heads = fitting(args.heads.size - first_head, kRotaryHeads);
  const T* x = static_cast<const T*>(args.x) + first_head * args.heads.x;
  T* out = static_cast<T*>(args.out) + first_head * args.heads.out;
  const Wide* table = static_cast<const Wide*>(args.table);
  int64_t row = thread / (plan.rotating + plan.copying);
  const int64_t unit = thread - row * (plan.rotating + plan.copying);
#pragma unroll
  for (int d = 0; d < Rotary::kAxes; ++d) {
    const RotaryAxis& axis = args.axes[d];
    const int64_t rest = d + 1 < Rotary::kAxes ? row / axis.size : 0, i = row - rest * axis.size;
    x += i * axis.x, table += i * axis.table, out += i * axis.out, row = rest;
  }

  // Where the two packs start. They lie in two halves for both pairings, so that each access of a
  // warp fills its sectors, unless a pack is too small for a pair of neighbours.
  const bool rotates = unit < plan.rotating;
  int64_t first = unit * kCount, second = first + args.pairs;
  if (!rotates) {
    first = second, second += plan.copying * kCount;
  } else if (kCount == 1 && args.interleaved) {
    first = 2 * unit, second = first + 1;
  }
  const bool has_second = second < args.features;

  Pack<T, kCount> packs[kRotaryHeads][2] = {};
#pragma unroll
  for (int h = 0; h < kRotaryHeads; ++h) {
    if (h < heads) packs[h][0] = load_whole<kCount>(x + h * args.heads.x + first);
    if (h < heads && has_second) packs[h][1] = load_whole<kCount>(x + h * args.heads.x + second);
  }
  if (rotates) {
    const Pack<Wide, kCount> entries[] = {
        load_pack<kCount>(table + (args.interleaved ? first : 2 * first)),
        load_pack<kCount>(table + (args.interleaved ? second : 2 * first + kCount))};
#pragma unroll
    for (int h = 0; h < kRotaryHeads; ++h) {
      rotate_packs(packs[h], entries, Wide(args.inverse ? -1 : 1), args.interleaved);
    }
  }
#pragma unroll
  for (int h = 0; h < kRotaryHeads; ++h) {
    if (h < heads) store_whole(out + h * args.heads.out + first, packs[h][0]);
    if (h < heads && has_second) store_whole(out + h * args.heads.out + second, packs[h][1]);
  }
}

}  // namespace gridood::cuda
