// Selection in rounds of many picks. Without a window gains only fall, so greedy selection within a
// shortlist is exact for as long as its pick beats the best bid that was left outside.
//
// A round draws the shortlist, forms its Gram matrix, picks within it, and applies those picks to
// every item. A small row is its own shortlist, and needs only the second and third launch.
#pragma once

#include "greedy_select/tile.cuh"

namespace gridood::cuda::selection {

constexpr int kGroupSlots = 16, kGroupThreads = 256;
constexpr int kMostSplits = 4;

template <class T>
struct Shortlist {
  int slots;
  int groups;    // Each fills kGroupSlots slots. 0 if every item has a slot.
  int stride;    // The most picks in a round.
  int splits;    // The features are cut into this many stretches, each with a plane of `gram`.
  int span;      // The length of a stretch.
  int planes;    // One more than `splits` if there is a factor, whose products the last one holds.
  int* members;  // (B, slots), with -1 for an empty slot
  Bid* outside;  // (B, groups)
  T* gram;       // (B, planes, slots, slots)

  __device__ __forceinline__ int item(int64_t row, int slot) const {
    return slot >= slots ? -1 : groups ? members[row * slots + slot] : slot;
  }

  __device__ __forceinline__ T* plane(int64_t row, int index) const {
    return gram + (row * planes + index) * slots * slots;
  }
};

// A block for each group. Items are dealt to the groups in turn, since they often come sorted.
template <class T>
__global__ void __launch_bounds__(kGroupThreads)
    greedy_select_shortlist(const State<T> state, const Shortlist<T> list) {
  const int64_t row = blockIdx.x / list.groups;
  const Progress now = state.progress[row];
  if (now.done) return;
  const Item<T>* const items = state.items + row * state.size;
  int turn = 0;
  visit_best(
      kGroupSlots + 1, blockIdx.x % list.groups + threadIdx.x * list.groups, state.size,
      blockDim.x * list.groups, shared_memory<Poll>(), turn,
      [&](int i) { return items[i].bid(items[i].residual, now.rank, i); },
      [&](int place, Bid best) {
        if (threadIdx.x > 0) return;
        if (place == kGroupSlots) {
          list.outside[blockIdx.x] = best;
        } else {
          list.members[int64_t{blockIdx.x} * kGroupSlots + place] = best.exists() ? best.item : -1;
        }
      });
}

// The tiles that reach the lower triangle. Band b of 128 rows has 4 (b + 1), or fewer if it is
// last.
GRIDOOD_INLINE int gram_tiles(int slots) {
  const int bands = static_cast<int>(ceil_div(slots, kTileRows));
  return 2 * bands * (bands - 1) + static_cast<int>(ceil_div(slots, kTileColumns));
}

// A block for each tile of each of `planes` planes from `first_plane` on. Where every item has a
// slot, the factor's plane lasts from round to round, and gains only the newest columns.
template <class T>
__global__ void __launch_bounds__(kTileThreads, 3)
    greedy_select_gram(const State<T> state, const Shortlist<T> list, const int first_plane,
                       const int planes) {
  const int tiles = gram_tiles(list.slots), plane = first_plane + blockIdx.x / tiles % planes;
  const int64_t row = blockIdx.x / tiles / planes;
  const Progress now = state.progress[row];
  const bool of_factor = plane == list.splits;
  if (now.done || (of_factor && now.rank == 0)) return;
  int band = 0, across = blockIdx.x % tiles;
  while (across >= 4 * (band + 1)) across -= 4 * ++band;
  const int top = band * kTileRows, left = across * kTileColumns;
  const int from = !of_factor ? plane * list.span : list.groups ? 0 : now.rank - now.fresh;
  const int to = of_factor ? now.rank : smaller(from + list.span, state.dims);

  const auto vector_of = [&](int v) -> const T* {
    const int i = list.item(row, v < kTileRows ? top + v : left + v - kTileRows);
    return i < 0 ? nullptr : of_factor ? state.factor_of(row, i) : state.features_of(row, i);
  };
  Tile<T>& tile = *shared_memory<Tile<T>>();
  TileSums<T> sums = tile.sums(vector_of, from, to, list.slots - left, state.rbf && !of_factor);
  sums.each([&](int r, int c, T sum) { tile.results[sums.row(r)][sums.column(c)] = sum; });
  __syncthreads();  // The results are ready to be written both ways round, coalesced.

  T* const gram = list.plane(row, plane);
  const bool adds = of_factor && from > 0;
#pragma unroll 4
  for (int r = threadIdx.x / kWarp; r < kTileRows; r += kTileThreads / kWarp) {
    const int c = threadIdx.x % kWarp, at = (top + r) * list.slots + left + c;
    if (top + r >= list.slots || left + c > top + r) continue;
    if (adds) tile.results[r][c] += gram[at];
    gram[at] = tile.results[r][c];
  }
  __syncthreads();  // The results include what the plane held.
  const int own = top + threadIdx.x;
  if (own >= list.slots) return;
#pragma unroll 4
  for (int c = 0; c < smaller(kTileColumns, own - left); ++c) {
    gram[(left + c) * list.slots + own] = tile.results[threadIdx.x][c];
  }
}

// The poll, each slot's residual, and the round's columns of the factor.
template <class T>
GRIDOOD_INLINE size_t pick_bytes(int slots, int stride) {
  return sizeof(Poll) + sizeof(T) * slots * (stride + 1);
}

// A block for each row, with one barrier a pick. Thread t owns slots t, t + blockDim.x and so on.
template <class T>
__global__ void __launch_bounds__(kMostThreads, 1)
    greedy_select_pick(const State<T> state, const Shortlist<T> list) {
  const int64_t row = blockIdx.x;
  Progress now = state.progress[row];
  if (now.done) return;
  Poll* const poll = shared_memory<Poll>();
  const int slots = list.slots, thread = threadIdx.x, threads = blockDim.x;
  T* const residuals = reinterpret_cast<T*>(poll + 1);
  T* const columns = residuals + slots;  // (stride, slots)
  Item<T>* const items = state.items + row * state.size;
  int turn = 0;

  Bid outside = Bid::none(), own = Bid::none();
#pragma unroll 1
  for (int g = thread; g < list.groups; g += threads) {
    outside.consider(list.outside[row * list.groups + g]);
  }
  if (list.groups) outside = poll->best(outside, turn);
#pragma unroll 1
  for (int slot = thread; slot < slots; slot += threads) {
    const int i = list.item(row, slot);
    if (i < 0) continue;
    residuals[slot] = items[i].residual;
    own.consider(items[i].bid(items[i].residual, now.rank, i, slot));
  }

  const int old_rank = now.rank;
#pragma unroll 1
  for (now.fresh = 0; now.fresh < list.stride; ++now.fresh) {
    const Bid best = poll->best(own, turn);  // The last column is ready, too.
    if (!best.exists() || (now.fresh > 0 && outside.beats(best))) {
      now.done = !outside.exists();
      break;
    }
    state.take(row, best, now);
    if (now.done) break;
    ++now.rank;

    const T root = sqrt(items[best.item].raised(residuals[best.slot]));
    const T pick_scale = items[best.item].scale;
    const T* const entries = list.plane(row, 0) + best.slot * slots;
    own = Bid::none();
#pragma unroll 1
    for (int slot = thread; slot < slots; slot += threads) {
      const int i = list.item(row, slot);
      if (i < 0) continue;
      // These loads are on their way while the columns are summed.
      const T before = old_rank > 0 ? entries[list.splits * slots * slots + slot] : 0;
      T parts[kMostSplits];
#pragma unroll
      for (int s = 0; s < kMostSplits; ++s) {
        parts[s] = s < list.splits ? entries[s * slots * slots + slot] : 0;
      }
      const Item<T> item = items[i];
      T explained = 0, sum = 0;
#pragma unroll 4
      for (int at = 0; at < now.fresh * slots; at += slots) {
        explained = fma(columns[at + best.slot], columns[at + slot], explained);
      }
#pragma unroll
      for (int s = 0; s < kMostSplits; ++s) sum += parts[s];
      const T entry = (state.similarity(sum, item.scale, pick_scale) - before - explained) / root;
      columns[now.fresh * slots + slot] = slot == best.slot ? root : entry;
      if (slot == best.slot) {
        items[i].lift = -INFINITY;
      } else {
        residuals[slot] = fma(-entry, entry, residuals[slot]);
        own.consider(item.bid(residuals[slot], now.rank, i, slot));
      }
    }
  }

  if (thread == 0) state.progress[row] = now;
  if (now.done || !state.factor) return;
  // With a shortlist, greedy_select_apply needs the picks' rows, and makes all the others.
#pragma unroll 1
  for (int slot = thread; slot < slots; slot += threads) {
    const int i = list.item(row, slot);
    if (i < 0) continue;
    // A spent item stays so, even if greedy_select_apply would round its residual the other way.
    if (items[i].is_spent(residuals[slot], now.rank)) items[i].lift = -INFINITY;
    if (list.groups && items[i].available()) continue;
    if (items[i].available()) items[i].residual = residuals[slot];
    T* const factor = state.factor_of(row, i) + old_rank;
#pragma unroll 4
    for (int c = 0; c < now.fresh; ++c) factor[c] = columns[c * slots + slot];
  }
}

template <class T>
struct ApplyMemory {
  Tile<T> tile;
  T products[kTileRows][kTileColumns + 1];
  T triangle[kTileColumns][kTileColumns];  // The picks' rows of the new columns.
  T scales[kTileColumns];
};

// Adds the round's columns to the factor, with a block for each 128 items.
template <class T>
__global__ void __launch_bounds__(kTileThreads) greedy_select_apply(const State<T> state) {
  const int bands = static_cast<int>(ceil_div(state.size, kTileRows));
  const int64_t row = blockIdx.x / bands;
  const Progress now = state.progress[row];
  if (now.done) return;
  auto& [tile, products, triangle, scales] = *shared_memory<ApplyMemory<T>>();
  const int top = blockIdx.x % bands * kTileRows, thread = threadIdx.x;
  const int old_rank = now.rank - now.fresh;
  Item<T>* const items = state.items + row * state.size;
  const int* const picks = state.order + row * state.size + old_rank;
  const auto is_open = [&](int i) { return i < state.size && items[i].available(); };

#pragma unroll 1
  for (int p = thread / kWarp; p < now.fresh; p += kTileThreads / kWarp) {
    const int c = thread % kWarp;
    if (c <= p) triangle[p][c] = state.factor_of(row, picks[p])[old_rank + c];
    if (c == 0) scales[p] = items[picks[p]].scale;
  }
  // The features' sums go to `products`, and then the factor's to the tile's own results.
#pragma unroll 1
  for (int of_factor = 0; of_factor < 2; ++of_factor) {
    const auto vector_of = [&](int v) -> const T* {
      if (v < kTileRows ? !is_open(top + v) : v - kTileRows >= now.fresh) return nullptr;
      const int i = v < kTileRows ? top + v : picks[v - kTileRows];
      return of_factor ? state.factor_of(row, i) : state.features_of(row, i);
    };
    TileSums<T> sums = tile.sums(vector_of, 0, of_factor ? old_rank : state.dims, now.fresh,
                                 state.rbf && !of_factor);
    auto* const results = of_factor ? tile.results : products;
    sums.each([&](int r, int c, T sum) { results[sums.row(r)][sums.column(c)] = sum; });
  }
  __syncthreads();  // From here each thread solves for one item.

  if (is_open(top + thread)) {
    Item<T>& item = items[top + thread];
    T* const entries = products[thread];
    T residual = item.residual;
#pragma unroll 1
    for (int p = 0; p < now.fresh; ++p) {
      T explained = 0;
#pragma unroll 4
      for (int c = 0; c < p; ++c) explained = fma(triangle[p][c], entries[c], explained);
      const T similarity = state.similarity(entries[p], item.scale, scales[p]);
      entries[p] = (similarity - tile.results[thread][p] - explained) / triangle[p][p];
      residual = fma(-entries[p], entries[p], residual);
    }
    item.residual = residual;
  }
  __syncthreads();  // A warp writes an item's new entries together.
#pragma unroll 4
  for (int r = thread / kWarp; r < kTileRows; r += kTileThreads / kWarp) {
    const int c = thread % kWarp;
    if (c >= now.fresh || !is_open(top + r)) continue;
    state.factor_of(row, top + r)[old_rank + c] = products[r][c];
  }
}

}  // namespace gridood::cuda::selection
