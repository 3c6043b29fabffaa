// Before and after the sweep: reading and checking a block, and turning the result into outputs.
#pragma once

#include <cmath>

#include "logdet/args.h"
#include "logdet/sweep.cuh"

namespace gridood::cuda {

// What went wrong with a block. Threads report by integer atomics, whose order cannot matter.
struct alignas(16) Verdict {
  static constexpr int kNone = 0x7fffffff;
  int bad_row, failed_pivot;  // The first of each, from 0.
  int indefinite;

  __device__ __forceinline__ void clear() { bad_row = failed_pivot = kNone, indefinite = 0; }
  __device__ __forceinline__ bool good() const { return bad_row == kNone && failed_pivot == kNone; }

  template <class T>
  __device__ __forceinline__ void judge(const Row<T>& row, int index, T scale) {
    const T slack = zero_slack(scale * scale);
    if (!(row.gate >= 0 && row.gate <= 1)) atomicMin(&bad_row, index);
    if (!(row.pivot > 0)) atomicMin(&failed_pivot, index);
    if ((row.gate > 0 && row.leftover > slack) || !(row.pivot >= -slack)) atomicOr(&indefinite, 1);
  }

  template <class T>
  __device__ __forceinline__ void write(const Logdet& args, int64_t block, double log_sum) const {
    const bool refused = bad_row != kNone;
    args.info[block] = good() ? 0 : refused ? -(bad_row + 1) : failed_pivot + 1;
    const T failure = refused || indefinite ? NAN : -INFINITY;
    static_cast<T*>(args.value)[block] = good() ? static_cast<T>(log_sum) : failure;
  }
};

// One block of the batch, as the caller gave it.
template <class T>
struct Operands {
  const T* kernel;
  const T* gates;
  int size;

  __device__ __forceinline__ Operands(const Logdet& args, int64_t block)
      : kernel(static_cast<const T*>(args.kernel) +
               args.kernel_item(block) * args.size * args.size),
        gates(static_cast<const T*>(args.gates)),
        size(static_cast<int>(args.size)) {
    if (gates) gates += args.gates_item(block) * args.size;
  }

  __device__ __forceinline__ T gate(int i) const { return i >= size ? 0 : gates ? gates[i] : 1; }

  // sqrt|V_ii|, against which asymmetry is measured.
  __device__ __forceinline__ T scale(int i) const {
    return i < size ? sqrt(fabs(kernel[int64_t{i} * size + i])) : 0;
  }

  // A tile of (V + V^T) / 2. The scales are those of its four rows and its four columns.
  __device__ __forceinline__ Tile<T> symmetric_tile(Place at, const T* row_scales,
                                                    const T* column_scales,
                                                    Verdict& verdict) const {
    Tile<T> tile = load_tile(kernel, size, at);
    const Tile<T> mirror = load_tile(kernel, size, at.mirrored());
    int bad_row = Verdict::kNone;
#pragma unroll
    for (int i = 0; i < kTile * kTile; ++i) {
      const int r = i / kTile, c = i % kTile;
      tile(r, c) = average(tile(r, c), mirror(c, r), at + Place{r, c}, row_scales[r],
                           column_scales[c], bad_row);
    }
    if (bad_row != Verdict::kNone) atomicMin(&verdict.bad_row, bad_row);
    return tile;
  }

  // The same for two rows of an aligned tile, from row kFirst, which takes fewer registers.
  template <int kFirst>
  __device__ __forceinline__ void symmetric_half(Tile<T>& tile, Place at, const T* scales,
                                                 Verdict& verdict) const {
    int bad_row = Verdict::kNone;
#pragma unroll
    for (int r = kFirst; r < kFirst + 2; ++r) {
      tile.rows[r] = load_pack<kTile>(kernel + (at.row + r) * size + at.column);
    }
#pragma unroll
    for (int c = 0; c < kTile; ++c) {
      const auto mirror = load_pack<2>(kernel + (at.column + c) * size + at.row + kFirst);
#pragma unroll
      for (int r = kFirst; r < kFirst + 2; ++r) {
        tile(r, c) = average(tile(r, c), mirror.at[r - kFirst], at + Place{r, c},
                             scales[at.row + r], scales[at.column + c], bad_row);
      }
    }
    if (bad_row != Verdict::kNone) atomicMin(&verdict.bad_row, bad_row);
  }

  // Of an entry and its mirror image. Lowers `bad_row` if they are too far apart.
  static __device__ __forceinline__ T average(T entry, T mirror, Place at, T row_scale,
                                              T column_scale, int& bad_row) {
    const T gap = mirror - entry;
    if (!(fabs(gap) <= T(kSymmetryTolerance) * row_scale * column_scale)) {
      bad_row = smaller(bad_row, larger(at.row, at.column));
    }
    return fma(T(0.5), gap, entry);
  }
};

// A row's share of dF/dV.
template <class T>
struct RowWeights {
  T t, diagonal_grad;
};

template <class T>
__device__ __forceinline__ RowWeights<T> weights_of(const Row<T>& row) {
  const T t = row.gate / row.pivot;
  return {t, fma(-row.swept * t, t, t)};
}

template <class T>
__device__ __forceinline__ void write_gate_grad(const Logdet& args, int64_t block, int index,
                                                const Row<T>& row, bool good) {
  if (!args.gates_grad || index >= args.size) return;
  static_cast<T*>(args.gates_grad)[block * args.size + index] =
      good ? (row.diagonal - 1 + row.swept / row.pivot) / row.pivot : 0;
}

// Writes a lower tile of dF/dV and its mirror image, from that tile of H and all rows' weights.
template <class T>
__device__ __forceinline__ void write_kernel_grad(const Logdet& args, int64_t block, Place at,
                                                  Tile<T> tile, const RowWeights<T>* weights,
                                                  bool good) {
  const bool on_diagonal = at.row == at.column;
#pragma unroll
  for (int i = 0; i < kTile * kTile; ++i) {
    const int r = i / kTile, c = i % kTile;
    // H t comes first: t t alone may overflow.
    T grad = fma(-tile(r, c) * weights[at.row + r].t, weights[at.column + c].t, T{0});
    if (r == c && on_diagonal) grad = weights[at.row + r].diagonal_grad;
    tile(r, c) = good ? grad : 0;
  }
  const int size = static_cast<int>(args.size);
  T* const matrix = static_cast<T*>(args.kernel_grad) + block * size * size;
  if (on_diagonal) {
    tile.mirror_lower_half();
  } else {
    store_tile(matrix, size, at.mirrored(), tile.transposed());
  }
  store_tile(matrix, size, at, tile);
}

// The right sides lie under V, one to a row. So in these, `at.row` is a column of the caller's.
template <class T>
__device__ __forceinline__ Tile<T> read_sides(const Logdet& args, int64_t block, Place at) {
  const int64_t columns = args.rhs.columns;
  const T* const values =
      static_cast<const T*>(args.rhs.values) + args.rhs.item(block) * args.size * columns;
  Tile<T> tile;
#pragma unroll
  for (int i = 0; i < kTile * kTile; ++i) {
    const int side = at.row + i / kTile, entry = at.column + i % kTile;
    const bool inside = side < columns && entry < args.size;
    tile(i / kTile, i % kTile) = inside ? values[entry * columns + side] : 0;
  }
  return tile;
}

template <class T>
__device__ __forceinline__ bool is_solved(const Row<T>& side, bool good) {
  return good && fabs(side.swept) < T(INFINITY);
}

template <class T>
__device__ __forceinline__ void write_inv_quad(const Logdet& args, int64_t block, int index,
                                               const Row<T>& side, bool good) {
  if (index >= args.rhs.columns) return;
  static_cast<T*>(args.rhs.inv_quad)[block * args.rhs.columns + index] =
      is_solved(side, good) ? fabs(side.swept) : T(NAN);
}

// From a tile of Y, the four `sides` of its rows, and the weights of all of V's rows.
template <class T>
__device__ __forceinline__ void write_solution(const Logdet& args, int64_t block, Place at,
                                               const Tile<T>& tile, const Row<T>* sides,
                                               const RowWeights<T>* weights, bool good) {
  const int64_t columns = args.rhs.columns;
  T* const solution = static_cast<T*>(args.rhs.solution) + block * args.size * columns;
#pragma unroll
  for (int i = 0; i < kTile * kTile; ++i) {
    const int r = i / kTile, c = i % kTile, side = at.row + r, entry = at.column + c;
    if (side >= columns || entry >= args.size) continue;
    solution[entry * columns + side] =
        is_solved(sides[r], good) ? tile(r, c) * weights[entry].t : 0;
  }
}

}  // namespace gridood::cuda
