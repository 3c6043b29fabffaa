// One sum over each item's features. A team of lanes shares a vector, so that short vectors fill a
// warp too. It sums several in turn and leaves each with another lane, which finishes that item.
#pragma once

#include "greedy_select/features.cuh"

namespace gridood::cuda::selection {

constexpr int kTeamThreads = 256, kTeamBlocksPerMultiprocessor = 4;
constexpr int kPacksPerLane = 8;

template <class T>
__device__ __forceinline__ T of_lane_apart(T own, int apart) {
  return __shfl_xor_sync(kWholeWarp, own, apart);
}

struct Teams {
  int lanes;        // In a team: a power of two.
  int turns;        // Items that a team takes together, from 1 to `lanes`.
  int parts, span;  // Blocks for each row, and items for each block.

  __device__ __forceinline__ int member() const { return threadIdx.x & (lanes - 1); }

  // Calls visit(i, owns) in every thread at once. The thread finishes item i if it `owns` it.
  template <class Visit>
  __device__ __forceinline__ void each_item(int begin, int end, Visit visit) const {
    const int place = threadIdx.x / lanes * turns + member(), step = blockDim.x / lanes * turns;
#pragma unroll 1
    for (int first = begin; first < end; first += step) {
      visit(first + place, member() < turns && first + place < end);
    }
  }

  // Calls visit(item, wanted, own) for each of the team's items. `i` is that of each_item.
  template <class Visit>
  __device__ __forceinline__ void each_turn(int i, bool wanted, Visit visit) const {
    const int leader = threadIdx.x % kWarp - member();
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn) {
      visit(i - member() + turn, __shfl_sync(kWholeWarp, int{wanted}, leader + turn) != 0,
            turn == member());
    }
  }

  template <class T>
  __device__ __forceinline__ T sum(T own) const {
#pragma unroll 1
    for (int apart = lanes / 2; apart > 0; apart /= 2) own += of_lane_apart(own, apart);
    return own;
  }

  // This lane's share of a vector, folded by sum = add(pack, its first dimension, sum).
  template <class Sum, bool kWhole, class Element, class Add>
  __device__ __forceinline__ Sum share(const Element* vector, int dims, Add add) const {
    constexpr int kAhead = !kWhole ? 2 : sizeof(Element) == 2 ? 8 : 4;
    const int step = lanes * kPack<Wide<Element>>;
    Sum sum = {};
#pragma unroll 1
    for (int d = member() * kPack<Wide<Element>>; d < dims; d += kAhead * step) {
      Fetched<Element, kWhole> next[kAhead];
#pragma unroll
      for (int a = 0; a < kAhead; ++a) next[a] = next[a].of(vector, d + a * step, dims);
#pragma unroll
      for (int a = 0; a < kAhead; ++a) {
        if (d + a * step < dims) sum = add(next[a].widened(), d + a * step, sum);
      }
    }
    return sum;
  }

  // The whole sum over item i of each_item, if its owner `wants` it. Every lane must call this.
  template <class Sum, class Stored, class Add>
  __device__ __forceinline__ Sum sum_of_features(const Features<Stored>& features, int64_t row,
                                                 int i, bool wants, Add add) const {
    const auto share_of = [&](int item) {
      const auto [data, wide] = features.of(row, item);
      if (features.kNarrow && item < features.given) {
        return share<Sum, false>(wide, features.dims, add);
      }
      const Stored* const vector = static_cast<const Stored*>(data);
      return features.whole ? share<Sum, true>(vector, features.dims, add)
                            : share<Sum, false>(vector, features.dims, add);
    };
    Sum result = {};
    each_turn(i, wants, [&](int item, bool wanted, bool own) {
      const Sum total = sum(wanted ? share_of(item) : Sum{});
      if (own) result = total;
    });
    return result;
  }
};

}  // namespace gridood::cuda::selection
