// Gives each item its lift, and finds the exact copies.
#pragma once

#include "greedy_select/scores.cuh"

namespace gridood::cuda::selection {

constexpr int kWeighThreads = 256;

// Hash tables of items, by their fingerprints. A slot holds an item plus one, or 0.
struct CopyTables {
  int64_t slots;
  int* for_picks;   // (B, slots), unless only the scores count
  int* for_sample;  // (B, slots), if the length scale is to be found
  bool* distinct;   // (B, size), likewise: the items that may be sampled
};

// Puts item i into a table that keeps the foremost of equal items. Returns the item that this
// leaves out, or -1. In the end all but the foremost are left out, in whatever order threads come.
template <class Stored, class Precedes>
__device__ __forceinline__ int enter(int* table, int64_t slots, const Features<Stored>& features,
                                     const Item<Wide<Stored>>* items, int64_t row, int i,
                                     Precedes precedes) {
  const auto equals = [&](int other) {
    bool equal = items[other].fingerprint == items[i].fingerprint;
#pragma unroll 1
    for (int d = 0; equal && d < features.dims; d += 4) {
#pragma unroll
      for (int e = d; e < d + 4; ++e) equal &= features.at(row, i, e) == features.at(row, other, e);
    }
    return equal;
  };
  int64_t slot = static_cast<int64_t>(items[i].fingerprint * static_cast<uint64_t>(slots) >> 32);
  int holder;
  while ((holder = atomicCAS(table + slot, 0, i + 1) - 1) >= 0 && !equals(holder)) {
    slot = slot + 1 < slots ? slot + 1 : 0;
  }
  while (holder >= 0 && precedes(holder)) {
    const int found = atomicCAS(table + slot, holder + 1, i + 1) - 1;
    if (found == holder) return holder;
    holder = found;
  }
  return holder < 0 ? -1 : i;
}

// `blocks` for each row.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kWeighThreads, 3)
    greedy_select_weigh(const GreedySelect args, const State<T> state,
                        const Features<Stored> features, const Scores scores,
                        const CopyTables tables, const int blocks) {
  const int64_t row = blockIdx.x / blocks;
  Item<T>* const items = state.items + row * state.size;
  const auto quality_of = [&](int i) {
    return args.quality.data ? args.quality[row * args.size + (i - state.given)] : 0;
  };
  // Worked out afresh, since another thread may be writing that item's.
  const auto lift_of = [&](int i) -> double {
    if (i < state.given) return INFINITY;
    const double quality = quality_of(i);
    return args.has_scores ? scores.weighings[row].lift(quality) : held_lift(2 * quality);
  };
#pragma unroll 1
  for (int i = blockIdx.x % blocks * blockDim.x + threadIdx.x; i < state.size;
       i += blocks * blockDim.x) {
    if (!items[i].available()) continue;
    const double lift = items[i].lift = lift_of(i);
    if (tables.for_picks) {
      const int copy =
          enter(tables.for_picks + row * tables.slots, tables.slots, features, items, row, i,
                [&](int other) { return Bid::of(lift, i).beats(Bid::of(lift_of(other), other)); });
      if (copy >= state.given) items[copy].is_copy = true;
    }
    if (!tables.for_sample || i < state.given) continue;
    const bool is_padded = args.has_scores && quality_of(i) < scores.weighings[row].bottom;
    const int left_out = is_padded
                             ? i
                             : enter(tables.for_sample + row * tables.slots, tables.slots, features,
                                     items, row, i, [&](int other) { return i < other; });
    if (left_out >= 0) tables.distinct[row * state.size + left_out] = false;
  }
}

}  // namespace gridood::cuda::selection
