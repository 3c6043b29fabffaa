// Cosines and dot products need no factor. Gram-Schmidt gives each pick x a direction
//
//   u = (x - sum of (x . v) v over the earlier directions v) / sqrt(residual),
//
// and any other item's entry in that pick's column is its product with u. The ridge is an axis of
// each item's own, which no other item meets. So it shows only in the residual, and k may pass D.
#pragma once

#include "greedy_select/shortlist.cuh"
#include "greedy_select/teams.cuh"
#include "greedy_select/tile.cuh"

namespace gridood::cuda::selection {

constexpr int kDirectionThreads = 128, kMostSlices = 32;

// The shortlist's rows of the factor. A block takes 128 slots and one of `strips` of 32 directions.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kTileThreads, 3)
    greedy_select_coordinates(const State<T> state, const Features<Stored> features,
                              const Shortlist<T> list, const int strips) {
  const int bands = static_cast<int>(ceil_div(list.slots, kTileRows));
  const int64_t row = blockIdx.x / bands / strips;
  const int top = blockIdx.x % bands * kTileRows, left = blockIdx.x / bands % strips * kTileColumns;
  const Progress now = state.progress[row];
  if (now.done || left >= now.rank) return;
  const auto vector_of = [&](int v) -> Vector<T> {
    if (v < kTileRows) return features.of(row, list.item(row, top + v));
    const int s = left + v - kTileRows;
    return {s < now.rank ? state.direction(row, s) : nullptr, nullptr};
  };
  Tile<T>& tile = *shared_memory<Tile<T>>();
  tile.template feature_sums<T>(features, vector_of, 0, features.dims, now.rank - left, false)
      .store(tile.results);
  const int own = list.item(row, top + threadIdx.x);
  const T scale = own < 0 ? 0 : state.items[row * state.size + own].scale;
  __syncthreads();  // Each thread scales one slot's products.
#pragma unroll 8
  for (int c = 0; c < kTileColumns; ++c) tile.results[threadIdx.x][c] *= scale;
  __syncthreads();  // A warp writes a slot's coordinates together.
  const int c = threadIdx.x % kWarp;
#pragma unroll 4
  for (int r = threadIdx.x / kWarp; r < kTileRows; r += kTileThreads / kWarp) {
    if (top + r >= list.slots || left + c >= now.rank) continue;
    list.coordinates_of(state, row, top + r)[left + c] = tile.results[r][c];
  }
}

template <class T>
using DirectionMemory = T[kTileColumns][kPack<T>];

// The directions of a round's picks, with a block for each pack of dimensions. The picks' rows of
// the factor hold their products with all the earlier directions, this round's included.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kDirectionThreads)
    greedy_select_directions(const State<T> state, const Features<Stored> features,
                             const Shortlist<T> list) {
  constexpr int kOwnPicks = kTileColumns * kWarp / kDirectionThreads;
  const int packs = state.padded_dims / kPack<T>;
  const int64_t row = blockIdx.x / packs;
  const Progress now = state.progress[row];
  if (now.done) return;
  DirectionMemory<T>& explained = *shared_memory<DirectionMemory<T>>();
  const int first = blockIdx.x % packs * kPack<T>, old_rank = now.rank - now.fresh;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const auto slot_of = [&](int p) {
    return list.picked[row * kTileColumns + smaller(p, now.fresh - 1)];
  };

  // Warps share the picks, and lanes the directions of earlier rounds.
  if (warp * kOwnPicks < now.fresh) {
    const T* overlaps[kOwnPicks];
#pragma unroll
    for (int p = 0; p < kOwnPicks; ++p) {
      overlaps[p] = list.coordinates_of(state, row, slot_of(warp * kOwnPicks + p));
    }
    Packed<T> sums[kOwnPicks] = {};
#pragma unroll 4
    for (int s = lane; s < old_rank; s += kWarp) {
      const Packed<T> earlier = load_pack<kPack<T>>(state.direction(row, s) + first);
#pragma unroll
      for (int p = 0; p < kOwnPicks; ++p) add_multiple(overlaps[p][s], earlier, sums[p]);
    }
#pragma unroll
    for (int p = 0; p < kOwnPicks; ++p) {
#pragma unroll
      for (int e = 0; e < kPack<T>; ++e) {
        const T sum = sum_of_warp(sums[p].at[e]);
        if (lane == 0) explained[warp * kOwnPicks + p][e] = sum;
      }
    }
  }
  __syncthreads();  // From here a warp solves for one dimension, with a lane for each pick.
  if (warp >= kPack<T>) return;
  const int p = smaller(lane, now.fresh - 1), pick = list.item(row, slot_of(p));
  const T* const triangle = list.coordinates_of(state, row, slot_of(p)) + old_rank;
  const T scale = state.items[row * state.size + pick].scale;
  T rest = features.at(row, pick, first + warp) * scale - explained[p][warp];
  const T root = triangle[p];
#pragma unroll 4
  for (int c = 0; c + 1 < now.fresh; ++c) {
    const T overlap = triangle[smaller(c, p)], solved = __shfl_sync(kWholeWarp, rest / root, c);
    if (c < p) rest = fma(-overlap, solved, rest);
  }
  if (lane == p) state.direction(row, old_rank + p)[first + warp] = rest / root;
}

// Takes the round's directions out of every residual. Each of a row's `blocks` takes 128 items at a
// time.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kTileThreads, sizeof(T) == 4 ? 4 : 3)
    greedy_select_project(const State<T> state, const Features<Stored> features, const int blocks) {
  const int64_t row = blockIdx.x / blocks;
  const Progress now = state.progress[row];
  if (now.done) return;
  Tile<T>& tile = *shared_memory<Tile<T>>();
  Item<T>* const items = state.items + row * state.size;
#pragma unroll 1
  for (int top = blockIdx.x % blocks * kTileRows; top < state.size; top += blocks * kTileRows) {
    const int own = top + threadIdx.x;
    const bool open = own < state.size && items[own].available();
    const auto vector_of = [&](int v) -> Vector<T> {
      if (v < kTileRows) return features.of(row, open ? own : -1);
      const int s = now.rank - now.fresh + v - kTileRows;
      return {s < now.rank ? state.direction(row, s) : nullptr, nullptr};
    };
    tile.template feature_sums<T>(features, vector_of, 0, features.dims, now.fresh, false)
        .store(tile.results);
    __syncthreads();  // Each thread takes one item's products.
    if (!open) continue;
    const T scale = items[own].scale;
    T residual = items[own].residual;
#pragma unroll 4
    for (int p = 0; p < now.fresh; ++p) {
      const T entry = tile.results[threadIdx.x][p] * scale;
      residual = fma(-entry, entry, residual);
    }
    items[own].residual = residual;
  }
}

// Direction `count` of a single pick, by one block. It starts as the pick's scaled features.
// `overlaps` has room for `count` numbers, and `partial` for a pack from each thread.
template <class T>
__device__ __forceinline__ void orthogonalise(const State<T>& state, const Teams& teams,
                                              int64_t row, int count, T root, T* overlaps,
                                              Packed<T>* partial) {
  T* const direction = state.direction(row, count);
  const int thread = threadIdx.x, threads = blockDim.x;
  const auto add = [&](Packed<T> earlier, int d, T sum) {
    return add_products(earlier, load_pack<kPack<T>>(direction + d), sum);
  };
  __syncthreads();  // The features are in place.
#pragma unroll 1
  for (int first = 0; first < count; first += threads / teams.lanes) {
    const int s = first + thread / teams.lanes;
    const T sum = teams.sum(
        s < count ? teams.share<T, true>(state.direction(row, s), state.padded_dims, add) : 0);
    if (s < count && teams.member() == 0) overlaps[s] = sum;
  }

  // Threads beyond one for each pack take further slices of the earlier directions.
  const int across = smaller(state.padded_dims / kPack<T>, threads);
  const int slices = smaller(threads / across, kMostSlices), slice = thread / across;
#pragma unroll 1
  for (int first = 0; first < state.padded_dims; first += across * kPack<T>) {
    __syncthreads();  // The overlaps are ready, and the last partial sums have been read.
    const int d = first + thread % across * kPack<T>;
    const bool works = slice < slices && d < state.padded_dims;
    Packed<T> sum = {};
    const auto pack_of = [&](int s) { return load_pack<kPack<T>>(state.direction(row, s) + d); };
    read_ahead<8>(slice, works ? count : 0, slices, pack_of,
                  [&](int s, Packed<T> earlier) { add_multiple(overlaps[s], earlier, sum); });
    partial[thread] = sum;
    __syncthreads();  // The first slice adds up the rest.
    if (!works || slice > 0) continue;
#pragma unroll 1
    for (int other = 1; other < slices; ++other) {
      add_multiple(T(1), partial[other * across + thread], sum);
    }
#pragma unroll
    for (int e = 0; e < kPack<T>; ++e) direction[d + e] = (direction[d + e] - sum.at[e]) / root;
  }
}

}  // namespace gridood::cuda::selection
