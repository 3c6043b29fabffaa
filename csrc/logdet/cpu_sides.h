// Takes the right sides through the steps of one factored block on the CPU, a strip at a time.
#pragma once

#include "logdet/cpu_workspace.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// One block's share of RightSides.
template <class T>
struct Sides {
  int64_t size, columns;
  const T* values;
  T *inv_quad, *solution;

  Sides(const Logdet& args, int64_t block)
      : size(args.size),
        columns(args.rhs.columns),
        values(static_cast<const T*>(args.rhs.values) + args.rhs.item(block) * size * columns),
        inv_quad(static_cast<T*>(args.rhs.inv_quad) + block * columns),
        solution(static_cast<T*>(args.rhs.solution)) {
    if (solution) solution += block * size * columns;
  }

  void fail() const {
    for (int64_t c = 0; c < columns; ++c) inv_quad[c] = __builtin_nan("");
    if (solution) std::memset(solution, 0, size * columns * sizeof(T));
  }
};

// Turns t_j C_yj into V^-1 y, from the last row up. That is the sum that gives Y, in an order that
// needs only the multipliers.
template <class T>
void substitute_back(const Workspace<T>& work, T* strip, int64_t columns) {
  constexpr int64_t kWidth = Strips<T>::kWidth;
  with_tile<T>(columns, [&](auto tile) GRIDOOD_INLINE_LAMBDA {
    for (int64_t j = work.tiled - kTileRows; j >= 0; j -= kTileRows) {
      const T* const multipliers = work.panel(j, 0);
      tile.read(strip + j * kWidth, kWidth);
      // Adds the tile's rows from `first` on to `sum`, which is vector v of row k.
      const auto with_rows = [&](Vec<T> sum, int64_t k, int v, int first) GRIDOOD_INLINE_LAMBDA {
        GRIDOOD_UNROLL
        for (int r = kTileRows - 1; r >= first; --r) {
          sum = multiply_add(splat(multipliers[k * kTileRows + r]), tile.at[r][v], sum);
        }
        return sum;
      };
      GRIDOOD_UNROLL
      for (int r = kTileRows - 2; r >= 0; --r) {
        GRIDOOD_UNROLL
        for (int v = 0; v < tile.kVectors; ++v) {
          tile.at[r][v] = with_rows(tile.at[r][v], j + r, v, r + 1);
        }
      }
      tile.write(strip + j * kWidth, kWidth);
      for (int64_t k = 0; k < j; ++k) {
        GRIDOOD_UNROLL
        for (int v = 0; v < tile.kVectors; ++v) {
          T* const entries = strip + k * kWidth + v * kLanes<T>;
          store(entries, with_rows(load(entries), k, v, 0));
        }
      }
    }
  });
}

template <class T>
void solve_strip(const Workspace<T> work, const Sides<T> sides, int64_t strip) {
  constexpr int64_t kWidth = Strips<T>::kWidth;
  const int64_t left = strip * kWidth, columns = least(kWidth, sides.columns - left);
  const auto lanes_from = [&](int64_t c) { return int(least<int64_t>(kLanes<T>, columns - c)); };
  T* const rows = work.sides.at(0, left);
  for (int64_t c = 0; c < columns; c += kLanes<T>) {
    const T* const values = sides.values + left + c;
    for (int64_t i = 0; i < work.size; ++i) {
      store(rows + i * kWidth + c, load_first(values + i * sides.columns, lanes_from(c)));
    }
    for (int64_t i = work.size; i < work.tiled; ++i) store(rows + i * kWidth + c, Vec<T>{});
  }
  eliminate_rows(work, rows, columns, 0, 0, work.tiled);

  Mask<T> finite[kTileVectors<T>];
  for (int64_t c = 0; c < columns; c += kLanes<T>) {
    Vec<T> sums[kTileRows] = {};
    for (int64_t i = 0; i < work.tiled; i += kTileRows) {
      GRIDOOD_UNROLL
      for (int r = 0; r < kTileRows; ++r) {
        T* const entries = rows + (i + r) * kWidth + c;
        const Vec<T> entry = load(entries), weighted = entry * work.weights[i + r];
        sums[r] = multiply_add(weighted, entry, sums[r]);
        store(entries, weighted);
      }
    }
    const Vec<T> sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    const Mask<T> good = finite[c / kLanes<T>] = sum < splat(T(__builtin_inf()));
    store_first(sides.inv_quad + left + c, good ? sum : splat(T(__builtin_nan(""))), lanes_from(c));
  }
  if (!sides.solution) return;

  substitute_back(work, rows, columns);
  for (int64_t c = 0; c < columns; c += kLanes<T>) {
    for (int64_t i = 0; i < work.size; ++i) {
      const Vec<T> solved = finite[c / kLanes<T>] ? load(rows + i * kWidth + c) : Vec<T>{};
      store_first(sides.solution + i * sides.columns + left + c, solved, lanes_from(c));
    }
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
