// The items that a round picks among, and the best bids that it leaves outside.
#pragma once

#include "greedy_select/state.cuh"

namespace gridood::cuda::selection {

constexpr int kGroupSlots = 16, kGroupThreads = 256;
constexpr int kHeatThreads = 256, kFinalists = 2;

template <class T>
struct Shortlist {
  int slots;
  int groups;    // Each fills kGroupSlots slots. 0 if every item has a slot.
  int heats;     // Threads that thin out a long row first, in whole blocks, or 0.
  int stride;    // The most picks in a round.
  int splits;    // The features are cut into this many stretches, each with a plane of `gram`.
  int span;      // The length of a stretch.
  int planes;    // One more than `splits` if the last one holds the products of the factor's rows.
  int* members;  // (B, slots), with -1 for an empty slot
  Bid* finalists;  // (B, kFinalists, heats)
  Bid* outside;    // (B, bounds()): one from each group, and then one from each block of heats
  T* gram;         // (B, planes, slots, slots)
  T* coordinates;  // (B, slots, width), with directions: the only rows of the factor that are made
  int* picked;     // (B, 32), with directions: the slots of the round's picks

  GRIDOOD_INLINE int bounds() const { return groups + heats / kHeatThreads; }

  __device__ __forceinline__ int item(int64_t row, int slot) const {
    return slot >= slots ? -1 : groups ? members[row * slots + slot] : slot;
  }

  __device__ __forceinline__ T* plane(int64_t row, int index) const {
    return gram + (row * planes + index) * slots * slots;
  }

  __device__ __forceinline__ T* coordinates_of(const State<T>& state, int64_t row, int slot) const {
    return coordinates + (row * slots + slot) * state.width;
  }

  // The row of the factor for item i, which has this slot.
  __device__ __forceinline__ T* factor_of(const State<T>& state, int64_t row, int slot,
                                          int i) const {
    return coordinates ? coordinates_of(state, row, slot) : state.factor_of(row, i);
  }
};

// The groups are too few to read a long row quickly. So items are first dealt to many threads,
// which each pass on their best two. Few of the row's best share a thread with two better ones.
template <class T>
__global__ void __launch_bounds__(kHeatThreads)
    greedy_select_heats(const State<T> state, const Shortlist<T> list) {
  const int blocks = list.heats / kHeatThreads, block = blockIdx.x % blocks;
  const int64_t row = blockIdx.x / blocks;
  const Progress now = state.progress[row];
  if (now.done) return;
  const Item<T>* const items = state.items + row * state.size;
  const int heat = block * kHeatThreads + threadIdx.x;
  Bid best[kFinalists + 1] = {};
  const auto item_of = [&](int i) { return items[i]; };
  read_ahead<4>(heat, state.size, list.heats, item_of, [&](int i, Item<T> item) {
    const Bid bid = item.bid(item.residual, now.rank, i);
#pragma unroll
    for (int place = kFinalists; place > 0; --place) {
      best[place].consider(bid.beats(best[place - 1]) ? best[place - 1] : bid);
    }
    best[0].consider(bid);
  });
#pragma unroll
  for (int place = 0; place < kFinalists; ++place) {
    list.finalists[(row * kFinalists + place) * list.heats + heat] = best[place];
  }
  int turn = 0;
  const Bid outside = shared_memory<Poll>()->best(best[kFinalists], turn);
  if (threadIdx.x == 0) list.outside[row * list.bounds() + list.groups + block] = outside;
}

// Calls visit(place, bid) in every thread, for the block's `count` best of bid_of(i), best first.
// A thread has the items from `first` to `end` by `step`. It remembers its best two, and looks at
// the rest again only when both are gone.
template <class BidOf, class Visit>
__device__ __forceinline__ void visit_best(int count, int first, int end, int step, Poll* poll,
                                           int& turn, BidOf bid_of, Visit visit) {
  Bid last = {~uint64_t{0}, 0, 0}, own = Bid::none(), spare = Bid::none();
  int known = 0;
#pragma unroll 1
  for (int place = 0; place < count; ++place) {
    if (known == 0) {
#pragma unroll 2
      for (int i = first; i < end; i += step) {
        const Bid bid = bid_of(i);
        if (!last.beats(bid)) continue;
        spare.consider(bid.beats(own) ? own : bid);
        own.consider(bid);
      }
      known = 2;
    }
    last = poll->best(own, turn);
    visit(place, last);
    if (own.exists() && own.item == last.item) own = spare, spare = Bid::none(), --known;
  }
}

// A block for each group. Items are dealt to the groups in turn, since they often come sorted.
template <class T>
__global__ void __launch_bounds__(kGroupThreads, 4)
    greedy_select_shortlist(const State<T> state, const Shortlist<T> list) {
  const int64_t row = blockIdx.x / list.groups;
  const Progress now = state.progress[row];
  if (now.done) return;
  const int group = blockIdx.x % list.groups, finalists = kFinalists * list.heats;
  const Item<T>* const items = state.items + row * state.size;
  int turn = 0;
  visit_best(
      kGroupSlots + 1, group + threadIdx.x * list.groups, finalists ? finalists : state.size,
      blockDim.x * list.groups, shared_memory<Poll>(), turn,
      [&](int i) {
        if (finalists) return list.finalists[row * finalists + i];
        return items[i].bid(items[i].residual, now.rank, i);
      },
      [&](int place, Bid best) {
        if (threadIdx.x > 0) return;
        if (place == kGroupSlots) {
          list.outside[row * list.bounds() + group] = best;
        } else {
          list.members[int64_t{blockIdx.x} * kGroupSlots + place] = best.exists() ? best.item : -1;
        }
      });
}

}  // namespace gridood::cuda::selection
