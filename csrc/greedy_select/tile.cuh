// Dot products or squared distances between 128 vectors and 32 others, by one block.
#pragma once

#include "greedy_select/state.cuh"

namespace gridood::cuda::selection {

constexpr int kTileRows = 128, kTileColumns = 32, kTileThreads = 128;
constexpr int kOwnRows = kTileRows / kWarp, kOwnColumns = kTileColumns * kWarp / kTileThreads;

// A thread's sums: rows lane, lane + 32 and so on, by its warp's 8 columns.
template <class T>
struct TileSums {
  T at[kOwnRows][kOwnColumns];

  static __device__ __forceinline__ int row(int r) { return threadIdx.x % kWarp + r * kWarp; }

  // Warps past the last column skip the arithmetic. Which they are varies from block to block, so
  // that none of a multiprocessor's four schedulers is always the idle one.
  static __device__ __forceinline__ int column(int c) {
    return (threadIdx.x / kWarp + blockIdx.x % 7) * kOwnColumns % kTileColumns + c;
  }

  template <class Use>
  __device__ __forceinline__ void each(Use use) {
#pragma unroll
    for (int r = 0; r < kOwnRows; ++r) {
#pragma unroll
      for (int c = 0; c < kOwnColumns; ++c) use(r, c, at[r][c]);
    }
  }
};

template <class T>
struct Tile {
  static constexpr int kVectors = kTileRows + kTileColumns;
  static constexpr int kPacks = 8, kDepth = kPacks * kPack<T>;  // Of each vector, at a time.
  using Packed = Pack<T, kPack<T>>;

  const T* vectors[kVectors];  // The rows', then the columns'. A null one is never read.
  union {
    Packed stretch[kVectors][kPacks + 1];  // The spare pack spreads the rows over the banks.
    T results[kTileRows][kTileColumns + 1];
  };

  // Over entries `from` to `to` of vector_of(0) to vector_of(159). It starts with a barrier.
  template <class VectorOf>
  __device__ __forceinline__ TileSums<T> sums(VectorOf vector_of, int from, int to, int columns,
                                              bool distances) {
    constexpr int kApart = kTileThreads / kPacks, kLoads = kVectors / kApart;
    const int first_vector = threadIdx.x / kPacks, own_pack = threadIdx.x % kPacks;
#pragma unroll 1
    for (int v = threadIdx.x; v < kVectors; v += kTileThreads) vectors[v] = vector_of(v);
    TileSums<T> sums = {};
    Packed next[kLoads];
    // Each turn fetches one stretch while it sums the one before.
    const int start = from / kPack<T> * kPack<T>;
#pragma unroll 1
    for (int depth = start; depth < to + kDepth; depth += kDepth) {
      __syncthreads();  // The vectors, or the last stretch, are in shared memory.
      const int at = depth + own_pack * kPack<T>;
#pragma unroll
      for (int l = 0; l < kLoads; ++l) {
        const T* const vector = vectors[first_vector + l * kApart];
        next[l] = vector && at < to ? load_pack<kPack<T>>(vector + at) : Packed{};
      }
      if (depth > start && sums.column(0) < columns) {
        const int packs = smaller(kPacks, (to - depth + kDepth + kPack<T> - 1) / kPack<T>);
        if (distances) {
          add(sums, packs, [](T x, T y, T sum) { return fma(x - y, x - y, sum); });
        } else {
          add(sums, packs, [](T x, T y, T sum) { return fma(x, y, sum); });
        }
      }
      __syncthreads();  // The last stretch has been read.
      if (depth >= to) break;
#pragma unroll
      for (int l = 0; l < kLoads; ++l) {
#pragma unroll
        for (int e = 0; e < kPack<T>; ++e) {
          if (at + e < from || at + e >= to) next[l].at[e] = 0;
        }
        stretch[first_vector + l * kApart][own_pack] = next[l];
      }
    }
    return sums;
  }

  template <class Term>
  __device__ __forceinline__ void add(TileSums<T>& sums, int packs, Term term) const {
#pragma unroll 1
    for (int p = 0; p < packs; ++p) {
      Packed rows[kOwnRows], columns[kOwnColumns];
#pragma unroll
      for (int r = 0; r < kOwnRows; ++r) rows[r] = stretch[sums.row(r)][p];
#pragma unroll
      for (int c = 0; c < kOwnColumns; ++c) columns[c] = stretch[kTileRows + sums.column(c)][p];
#pragma unroll
      for (int e = 0; e < kPack<T>; ++e) {
        sums.each([&](int r, int c, T& sum) { sum = term(rows[r].at[e], columns[c].at[e], sum); });
      }
    }
  }
};

}  // namespace gridood::cuda::selection
