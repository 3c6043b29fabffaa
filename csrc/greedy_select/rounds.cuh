// Selection in rounds of many picks. Without a window gains only fall, so greedy selection within a
// shortlist is exact for as long as its pick beats the best bid that was left outside.
//
// A round draws the shortlist, forms its Gram matrix, picks within it, and applies those picks to
// every item. A small row is its own shortlist, and needs only the second and third launch.
#pragma once

#include "greedy_select/shortlist.cuh"
#include "greedy_select/tile.cuh"

namespace gridood::cuda::selection {

constexpr int kMostSplits = 4;

// The tiles that reach the lower triangle. Band b of 128 rows has 4 (b + 1), or fewer if it is
// last.
GRIDOOD_INLINE int gram_tiles(int slots) {
  const int bands = static_cast<int>(ceil_div(slots, kTileRows));
  return 2 * bands * (bands - 1) + static_cast<int>(ceil_div(slots, kTileColumns));
}

// A block for each tile of each of `planes` planes from `first_plane` on. Where every item has a
// slot, the factor's plane lasts from round to round, and gains only the newest columns.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kTileThreads, sizeof(T) == 4 ? 3 : 2)
    greedy_select_gram(const State<T> state, const Features<Stored> features,
                       const Shortlist<T> list, const int first_plane, const int planes) {
  const int tiles = gram_tiles(list.slots), plane = first_plane + blockIdx.x / tiles % planes;
  const int64_t row = blockIdx.x / tiles / planes;
  const Progress now = state.progress[row];
  const bool of_factor = plane == list.splits;
  if (now.done || (of_factor && now.rank == 0)) return;
  int band = 0, across = blockIdx.x % tiles;
  while (across >= 4 * (band + 1)) across -= 4 * ++band;
  const int top = band * kTileRows, left = across * kTileColumns;
  const int from = !of_factor ? plane * list.span : list.groups ? 0 : now.rank - now.fresh;
  const int to = of_factor ? now.rank : smaller(from + list.span, features.dims);

  const auto vector_of = [&](int v) -> Vector<T> {
    const int slot = v < kTileRows ? top + v : left + v - kTileRows, i = list.item(row, slot);
    if (of_factor && i >= 0) return {list.factor_of(state, row, slot, i), nullptr};
    return features.of(row, i);
  };
  Tile<T>& tile = *shared_memory<Tile<T>>();
  const int columns = list.slots - left;
  TileSums<T> sums = of_factor ? tile.sums(vector_of, from, to, columns, false)
                               : tile.template feature_sums<Stored>(features, vector_of, from, to,
                                                                    columns, state.rbf);
  sums.store(tile.results);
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
  for (int g = thread; g < list.bounds(); g += threads) {
    outside.consider(list.outside[row * list.bounds() + g]);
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
    if (list.picked && thread == 0) list.picked[row * kTileColumns + now.fresh] = best.slot;

    const T root = sqrt(items[best.item].raised(residuals[best.slot]));
    const T pick_scale = state.pick_scale(row, best.item);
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
  if (now.done || list.planes == list.splits) return;
  // With a shortlist, the next launches need the picks' rows, and update all the other items.
#pragma unroll 1
  for (int slot = thread; slot < slots; slot += threads) {
    const int i = list.item(row, slot);
    if (i < 0) continue;
    // A spent item stays so, even if those launches would round its residual the other way.
    if (items[i].is_spent(residuals[slot], now.rank)) items[i].lift = -INFINITY;
    if (list.groups && items[i].available()) continue;
    if (items[i].available()) items[i].residual = residuals[slot];
    T* const factor = list.factor_of(state, row, slot, i) + old_rank;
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

// Adds the round's columns to the factor. Each of a row's `blocks` takes 128 items at a time.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kTileThreads, sizeof(Stored) == 4 ? 4 : 3)
    greedy_select_apply(const State<T> state, const Features<Stored> features, const int blocks) {
  const int64_t row = blockIdx.x / blocks;
  const Progress now = state.progress[row];
  if (now.done) return;
  auto& [tile, products, triangle, scales] = *shared_memory<ApplyMemory<T>>();
  const int thread = threadIdx.x, old_rank = now.rank - now.fresh;
  Item<T>* const items = state.items + row * state.size;
  const int* const picks = state.order + row * state.most_taken + old_rank;
  const auto is_open = [&](int i) { return i < state.size && items[i].available(); };

#pragma unroll 1
  for (int p = thread / kWarp; p < now.fresh; p += kTileThreads / kWarp) {
    const int c = thread % kWarp;
    if (c <= p) triangle[p][c] = state.factor_of(row, picks[p])[old_rank + c];
    if (c == 0) scales[p] = state.pick_scale(row, picks[p]);
  }
#pragma unroll 1
  for (int top = blockIdx.x % blocks * kTileRows; top < state.size; top += blocks * kTileRows) {
    const auto item_of = [&](int v) {
      if (v < kTileRows) return is_open(top + v) ? top + v : -1;
      return v - kTileRows < now.fresh ? picks[v - kTileRows] : -1;
    };
    const auto features_of = [&](int v) { return features.of(row, item_of(v)); };
    const auto factor_of = [&](int v) -> Vector<T> {
      const int i = item_of(v);
      return {i < 0 ? nullptr : state.factor_of(row, i), nullptr};
    };
    tile.template feature_sums<Stored>(features, features_of, 0, features.dims, now.fresh,
                                       state.rbf)
        .store(products);
    tile.sums(factor_of, 0, old_rank, now.fresh, false).store(tile.results);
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
}

}  // namespace gridood::cuda::selection
