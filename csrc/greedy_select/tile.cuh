// Dot products or squared distances between 128 vectors and 32 others, by one block.
#pragma once

#include "greedy_select/features.cuh"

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

  __device__ __forceinline__ void store(T (*results)[kTileColumns + 1]) {
    each([&](int r, int c, T sum) { results[row(r)][column(c)] = sum; });
  }
};

template <class T>
struct Tile {
  static constexpr int kVectors = kTileRows + kTileColumns;
  static constexpr int kPacks = 8, kDepth = kPacks * kPack<T>;  // Of each vector, at a time.
  static constexpr int kApart = kTileThreads / kPacks;  // Of the vectors that a thread fetches.

  const void* vectors[kVectors];  // The rows', then the columns'. A null one is never read.
  const T* wide_vectors[kVectors];
  union {
    Packed<T> stretch[kVectors][kPacks + 1];  // The spare pack spreads the rows over the banks.
    T results[kTileRows][kTileColumns + 1];
  };

  // The rows are features, and the columns are made of `Column`.
  template <class Column, class Stored, class VectorOf>
  __device__ __forceinline__ TileSums<T> feature_sums(const Features<Stored>& features,
                                                      VectorOf vector_of, int from, int to,
                                                      int columns, bool distances) {
    return features.whole ? sums<Stored, Column, true>(vector_of, from, to, columns, distances)
                          : sums<Stored, Column, false>(vector_of, from, to, columns, distances);
  }

  // Over entries `from` to `to` of vector_of(0) to vector_of(159). Thread t asks for row t. It
  // starts and ends with a barrier.
  template <class Row = T, class Column = T, bool kWhole = true, class VectorOf>
  __device__ __forceinline__ TileSums<T> sums(VectorOf vector_of, int from, int to, int columns,
                                              bool distances) {
    const int own_pack = threadIdx.x % kPacks;
    bool meets_wide = sizeof(Row) < sizeof(T);  // Until the thread has looked.
#pragma unroll 1
    for (int v = threadIdx.x; v < kVectors; v += kTileThreads) {
      const Vector<T> vector = vector_of(v);
      vectors[v] = vector.data;
      if (meets_wide) wide_vectors[v] = vector.wide;
    }
    TileSums<T> sums = {};
    Fetched<Row, kWhole> next_rows[kTileRows / kApart];
    Fetched<Column, kWhole> next_columns[kTileColumns / kApart];
    // Each turn fetches one stretch while it sums the one before.
    const int start = from / kPack<T> * kPack<T>;
#pragma unroll 1
    for (int depth = start; depth < to + kDepth; depth += kDepth) {
      __syncthreads();  // The vectors, or the last stretch, are in shared memory.
      const int at = depth + own_pack * kPack<T>;
      fetch(next_rows, 0, at, to), fetch(next_columns, kTileRows, at, to);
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
      stage(next_rows, 0, from - at, to - at), stage(next_columns, kTileRows, from - at, to - at);
      if (meets_wide) meets_wide = stage_wide(at, to);
    }
    return sums;
  }

  template <class Element, bool kWhole, int kLoads>
  __device__ __forceinline__ void fetch(Fetched<Element, kWhole> (&next)[kLoads], int first, int at,
                                        int to) const {
#pragma unroll
    for (int l = 0; l < kLoads; ++l) {
      const void* const vector = vectors[first + threadIdx.x / kPacks + l * kApart];
      next[l] = next[l].of(static_cast<const Element*>(vector), at, vector ? to : 0);
    }
  }

  // Only entries `from` to `to` of each pack count. Just the factor's are ever cut short.
  template <class Element, bool kWhole, int kLoads>
  __device__ __forceinline__ void stage(const Fetched<Element, kWhole> (&next)[kLoads], int first,
                                        int from, int to) {
#pragma unroll
    for (int l = 0; l < kLoads; ++l) {
      Packed<T> pack = next[l].widened();
#pragma unroll
      for (int e = 0; e < kPack<T>; ++e) {
        if (kWhole && sizeof(Element) == sizeof(T) && (e < from || e >= to)) pack.at[e] = 0;
      }
      stretch[first + threadIdx.x / kPacks + l * kApart][threadIdx.x % kPacks] = pack;
    }
  }

  // Wide vectors are rare, so they are not fetched ahead. Returns whether this thread has any.
  __device__ __forceinline__ bool stage_wide(int at, int to) {
    bool found = false;
#pragma unroll 1
    for (int v = threadIdx.x / kPacks; v < kVectors; v += kApart) {
      if (!wide_vectors[v]) continue;
      stretch[v][threadIdx.x % kPacks] = Fetched<T, false>::of(wide_vectors[v], at, to).widened();
      found = true;
    }
    return found;
  }

  template <class Term>
  __device__ __forceinline__ void add(TileSums<T>& sums, int packs, Term term) const {
#pragma unroll 1
    for (int p = 0; p < packs; ++p) {
      Packed<T> rows[kOwnRows], columns[kOwnColumns];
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
