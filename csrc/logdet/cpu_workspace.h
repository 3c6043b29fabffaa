// How one block is laid out while the CPU works on it. args.h names the quantities.
#pragma once

#include "cpu/tile.h"
#include "cpu/workers.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// A square matrix kept as strips of columns, each one tile wide and contiguous, so that a tile's
// product reads memory in order.
template <class T>
struct Strips {
  static constexpr int64_t kWidth = kTileVectors<T> * kLanes<T>;
  T* data;
  int64_t rows;

  GRIDOOD_INLINE T* at(int64_t row, uint64_t column) const {
    return data + (column / kWidth * rows + row) * kWidth + column % kWidth;
  }
};

// Memory that will be wanted soon. Fetching a little with each tile hides the wait behind the sums.
template <class T>
struct Lookahead {
  const T* next = nullptr;
  int64_t left = 0;

  GRIDOOD_INLINE void step() {
    constexpr int64_t kCount = 12 * 64 / sizeof(T);
    if (left <= 0) return;
    prefetch(next, kCount);
    next += kCount, left -= kCount;
  }
};

template <class T>
struct Workspace {
  static constexpr int64_t kWidth = Strips<T>::kWidth;
  int64_t size;   // P
  int64_t tiled;  // P rounded up to whole tiles. The extra rows have gate 0, which changes nothing.
  int64_t padded;  // P rounded up to whole tiles and whole vectors
  int64_t strips;
  Strips<T> upper;  // V, then C; then the lower triangle of the kernel's gradient
  Strips<T> lower;  // Y, then X
  Strips<T> sides;  // (tiled, M) the right sides, then their entries of C, then V^-1 y
  T* panels;        // (tiled / 4, tiled, 4): for each four rows j and each k, -U_jk
  T* gates;         // (padded) w, zeroed where the pivot fails
  T* pivots;        // (padded) d
  T* divisors;      // (padded) d, or 1 where it fails
  T* weights;       // (padded) t
  T* diagonal;      // (padded) C_jj
  T* scales;        // (padded) sqrt(tolerance |V_jj|)
  Lookahead<T>* lookahead = nullptr;  // Null where threads share the block.

  Workspace(int64_t size, int64_t columns, Arena& arena)
      : size(size),
        tiled(round_up(size, kTileRows)),
        padded(round_up(tiled, kLanes<T>)),
        strips(ceil_div(padded, kWidth)),
        upper{arena.take<T>(strips * padded * kWidth), padded},
        lower{arena.take<T>(strips * padded * kWidth), padded},
        sides{arena.take<T>(round_up(columns, kWidth) * tiled), tiled},
        panels(arena.take<T>(tiled * tiled)),
        gates(arena.take<T>(padded)),
        pivots(arena.take<T>(padded)),
        divisors(arena.take<T>(padded)),
        weights(arena.take<T>(padded)),
        diagonal(arena.take<T>(padded)),
        scales(arena.take<T>(padded)) {}

  // The multipliers of the four rows from `row`, starting at step k.
  GRIDOOD_INLINE T* panel(int64_t row, int64_t k) const {
    return panels + row * tiled + k * kTileRows;
  }
};

// One square of vectors, the unit in which matrices are transposed.
template <class T>
struct Square {
  static constexpr int kSide = kLanes<T>;
  Vec<T> rows[kSide];

  GRIDOOD_INLINE void read(const T* from, int64_t stride) {
    GRIDOOD_UNROLL
    for (int r = 0; r < kSide; ++r) rows[r] = load(from + r * stride);
  }

  GRIDOOD_INLINE void write(T* to, int64_t stride) const {
    GRIDOOD_UNROLL
    for (int r = 0; r < kSide; ++r) store(to + r * stride, rows[r]);
  }

  // From (i, j) of a row-major matrix, with zeros past its edges.
  GRIDOOD_INLINE void read_within(const T* matrix, int64_t size, int64_t i, int64_t j) {
    if (most(i, j) + kSide <= size) return read(matrix + i * size + j, size);
    const int count = int(most<int64_t>(0, least<int64_t>(kSide, size - j)));
    GRIDOOD_UNROLL
    for (int r = 0; r < kSide; ++r) {
      rows[r] = i + r < size ? load_first(matrix + (i + r) * size + j, count) : Vec<T>{};
    }
  }

  GRIDOOD_INLINE void write_within(T* matrix, int64_t size, int64_t i, int64_t j) const {
    if (most(i, j) + kSide <= size) return write(matrix + i * size + j, size);
    const int count = int(least<int64_t>(kSide, size - j));
    GRIDOOD_UNROLL
    for (int r = 0; r < kSide; ++r) {
      if (i + r < size) store_first(matrix + (i + r) * size + j, rows[r], count);
    }
  }

  GRIDOOD_INLINE void flip() { transpose<T>(rows); }
};

// Finishes the elimination among a tile's own rows. `multipliers` is the panel at the first of
// them.
template <class T, int Vectors>
GRIDOOD_INLINE void eliminate_within(Tile<T, Vectors>& tile, const T* multipliers) {
  GRIDOOD_UNROLL
  for (int k = 0; k < kTileRows; ++k) {
    GRIDOOD_UNROLL
    for (int r = k + 1; r < kTileRows; ++r) {
      const Vec<T> factor = splat(multipliers[k * kTileRows + r]);
      GRIDOOD_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        tile.at[r][v] = multiply_add(factor, tile.at[k][v], tile.at[r][v]);
      }
    }
  }
}

// Applies the steps from `first_step` on to rows [begin, end) of the strip that starts at `strip`.
template <class T>
void eliminate_rows(const Workspace<T>& work, T* strip, int64_t columns, int64_t first_step,
                    int64_t begin, int64_t end) {
  constexpr int64_t kWidth = Strips<T>::kWidth;
  with_tile<T>(columns, [&](auto tile) GRIDOOD_INLINE_LAMBDA {
    for (int64_t j = begin; j < end; j += kTileRows) {
      if (work.lookahead) work.lookahead->step();
      tile.read(strip + j * kWidth, kWidth);
      tile.add_product(work.panel(j, first_step), kTileRows, strip + first_step * kWidth, kWidth,
                       j - first_step);
      eliminate_within(tile, work.panel(j, j));
      tile.write(strip + j * kWidth, kWidth);
    }
  });
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
