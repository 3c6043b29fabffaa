// 4 x 4 tiles of a symmetric matrix, each held in one thread's registers.
#pragma once

#include "cuda/device.cuh"

namespace gridood::cuda {

constexpr int kTile = 4;

template <class T>
using Quad = Pack<T, kTile>;

template <class T>
struct Tile {
  Quad<T> rows[kTile];

  __device__ __forceinline__ T& operator()(int r, int c) { return rows[r].at[c]; }
  __device__ __forceinline__ T operator()(int r, int c) const { return rows[r].at[c]; }

  __device__ __forceinline__ Tile transposed() const {
    Tile result;
#pragma unroll
    for (int i = 0; i < kTile * kTile; ++i) {
      result(i / kTile, i % kTile) = (*this)(i % kTile, i / kTile);
    }
    return result;
  }

  // Of a tile on the diagonal, only the lower half counts.
  __device__ __forceinline__ void mirror_lower_half() {
#pragma unroll
    for (int i = 0; i < kTile * kTile; ++i) {
      const int r = i / kTile, c = i % kTile;
      if (c > r) (*this)(r, c) = (*this)(c, r);
    }
  }
};

struct Place {
  int row, column;

  GRIDOOD_INLINE Place mirrored() const { return {column, row}; }
  GRIDOOD_INLINE Place operator*(int scale) const { return {row * scale, column * scale}; }
  GRIDOOD_INLINE Place operator+(Place other) const {
    return {row + other.row, column + other.column};
  }
};

GRIDOOD_INLINE constexpr int triangle(int side) {
  return side * (side + 1) / 2;
}

// Counts a lower triangle column by column, so that finished columns free whole warps.
__device__ __forceinline__ Place lower_place(int index, int side) {
  const int from_end = triangle(side) - 1 - index;
  int right = static_cast<int>(sqrtf(2.0f * from_end));  // Right, or one too many.
  if (triangle(right) > from_end) --right;
  return {side - 1 - (from_end - triangle(right)), side - 1 - right};
}

// Four rows of four, `pitch` apart and 16-byte aligned.
template <class T>
__device__ __forceinline__ Tile<T> load_aligned(const T* from, int64_t pitch) {
  Tile<T> tile;
#pragma unroll
  for (int r = 0; r < kTile; ++r) tile.rows[r] = load_pack<kTile>(from + r * pitch);
  return tile;
}

template <class T>
__device__ __forceinline__ void store_aligned(T* to, int64_t pitch, const Tile<T>& tile) {
#pragma unroll
  for (int r = 0; r < kTile; ++r) store_pack(to + r * pitch, tile.rows[r]);
}

template <class T>
GRIDOOD_INLINE bool is_aligned_tile(const T* matrix, int size, Place at) {
  return size % kTile == 0 && reinterpret_cast<uintptr_t>(matrix) % 16 == 0 && at.row < size &&
         at.column < size;
}

// From the caller's (size, size) matrix, which reads as zero outside.
template <class T>
__device__ __forceinline__ Tile<T> load_tile(const T* matrix, int size, Place at) {
  const int64_t corner = int64_t{at.row} * size + at.column;
  if (is_aligned_tile(matrix, size, at)) return load_aligned(matrix + corner, size);
  Tile<T> tile;
#pragma unroll
  for (int i = 0; i < kTile * kTile; ++i) {
    const int r = i / kTile, c = i % kTile;
    tile(r, c) = at.row + r < size && at.column + c < size ? matrix[corner + r * size + c] : 0;
  }
  return tile;
}

template <class T>
__device__ __forceinline__ void store_tile(T* matrix, int size, Place at, const Tile<T>& tile) {
  const int64_t corner = int64_t{at.row} * size + at.column;
  if (is_aligned_tile(matrix, size, at)) return store_aligned(matrix + corner, size, tile);
#pragma unroll
  for (int i = 0; i < kTile * kTile; ++i) {
    const int r = i / kTile, c = i % kTile;
    if (at.row + r < size && at.column + c < size) matrix[corner + r * size + c] = tile(r, c);
  }
}

// tile -= u^T v for four steps, whose rows of u and v are `pitch` apart.
template <class T>
__device__ __forceinline__ void subtract_steps(Tile<T>& tile, const T* u, const T* v, int pitch) {
  // Fully unrolled, float64 loads all four steps ahead and runs out of registers.
#pragma unroll(sizeof(T) == 4 ? kTile : 2)
  for (int step = 0; step < kTile; ++step) {
    const Quad<T> left = load_pack<kTile>(u + step * pitch);
    const Quad<T> right = load_pack<kTile>(v + step * pitch);
#pragma unroll
    for (int i = 0; i < kTile * kTile; ++i) {
      const int r = i / kTile, c = i % kTile;
      tile(r, c) = fma(-left.at[r], right.at[c], tile(r, c));
    }
  }
}

}  // namespace gridood::cuda
