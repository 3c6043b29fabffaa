// The elimination of args.h and both its gradients, as one symmetric sweep.
//
// Step j takes v = column j of M with v_j = 0, and u = w_j v / d_j, and does M -= u v^T everywhere.
// Between rows not yet swept M is then C; between a swept row and one to come it is Y; and between
// swept rows it is H = Y + Y^T - Y^T diag(t) Y. So one update serves all three, and at the end
//
//   dF/dV = diag(t) - diag(t) H diag(t)        dF/dw_i = (C_ii - 1 + H_ii / d_i) / d_i
//
// A right side counts as a row that is already swept, so its entries end as Y, and its H_ii as
// -y^T V^-1 y.
//
// For the value alone the swept part is skipped, which changes no bit of C.
#pragma once

#include "logdet/tiles.cuh"

namespace gridood::cuda {

// What the sweep learns about one row. Rows past P have a gate of 0, so their pivot is 1.
template <class T>
struct Row {
  T gate;      // w_i
  T diagonal;  // C_ii at its own step
  T pivot;     // d_i
  T swept;     // H_ii
  T leftover;  // The largest |C_ij| under a failed pivot j
};

// x -> w x / d, by a reciprocal and one correction. That is exact whenever the quotient is a
// floating-point number, as a true division is, and one reciprocal serves a whole column.
template <class T>
class Multiplier {
 public:
  __device__ __forceinline__ Multiplier(T gate, T pivot) {
    const T scale = pivot < T(0x1p-100) ? T(0x1p+64) : T(1);  // Keeps the reciprocal finite.
    gate_ = pivot > 0 ? gate * scale : 0;                     // A failed pivot eliminates nothing.
    pivot_ = pivot > 0 ? pivot * scale : 1;
    inverse_ = 1 / pivot_;
  }

  __device__ __forceinline__ T operator()(T x) const {
    const T dividend = gate_ * x, guess = dividend * inverse_;
    return fma(fma(-guess, pivot_, dividend), inverse_, guess);
  }

 private:
  T gate_, pivot_, inverse_;
};

// The shared memory of one sweep.
template <class T>
struct Strips {
  static constexpr int kRows = 1 + 3 * kTile;
  T* base;    // (kRows, pitch)
  int pitch;  // Rows of the matrix, padded to whole tiles.

  __device__ __forceinline__ T* gates() const { return base; }
  __device__ __forceinline__ T* columns() const { return base + pitch; }  // The next four of M.
  __device__ __forceinline__ T* u() const { return base + (1 + kTile) * pitch; }
  __device__ __forceinline__ T* v() const { return base + (1 + 2 * kTile) * pitch; }
  __device__ __forceinline__ T* parked() const { return base + kRows * pitch; }  // If any follow.
};

// A thread has up to two jobs: a tile of the lower triangle, and a row.
struct Jobs {
  bool has_tile, has_row;
  Place tile;  // Of its first element, within the strips.
  int row;     // Within the strips.
  int turn;    // The step that sweeps the row: negative if that is past.
};

// Takes one row through the four steps from `first`. Each row eliminates the 4 x 4 corner for
// itself, which costs less than the barriers that sharing it would need.
template <class T, class Record>
__device__ __forceinline__ void eliminate_row(Row<T>& row, const Jobs& jobs, int first,
                                              const Strips<T>& strips, Record record) {
  Tile<T> corner = load_aligned(strips.columns() + first, strips.pitch);
  T own[kTile];
#pragma unroll
  for (int j = 0; j < kTile; ++j) own[j] = strips.columns()[j * strips.pitch + jobs.row];

#pragma unroll
  for (int j = 0; j < kTile; ++j) {
    const int step = first + j;
    const T gate = strips.gates()[step], pivot = fma(gate, corner(j, j), 1 - gate);
    const Multiplier<T> multiplier(gate, pivot);
    const T v = jobs.turn == step ? 0 : own[j], u = multiplier(v);
    if (jobs.turn < step) row.swept = fma(-u, v, row.swept);
    if (jobs.turn == step) row.diagonal = corner(j, j), row.pivot = pivot;
    if (jobs.turn > step && pivot <= 0 && fabs(v) > row.leftover) row.leftover = fabs(v);
    strips.u()[j * strips.pitch + jobs.row] = u;
    strips.v()[j * strips.pitch + jobs.row] = v;
    record(step, u, v);
#pragma unroll
    for (int r = j + 1; r < kTile; ++r) {
      own[r] = fma(-u, corner(r, j), own[r]);
      const T factor = multiplier(corner(r, j));
#pragma unroll
      for (int c = j + 1; c <= r; ++c) corner(r, c) = fma(-factor, corner(c, j), corner(r, c));
    }
  }
}

// Runs `steps` steps at two barriers for every four. The whole block calls it, with the gates
// already written to the strips. `record(step, u, v)` sees each row's entries of u and v.
// The first kParked entries of a tile wait in further strips while its thread eliminates a row.
template <int kParked = 0, class T, class Record>
__device__ __forceinline__ void sweep(Tile<T>& tile, Row<T>& row, const Jobs& jobs, int steps,
                                      bool keep_swept, Strips<T> strips, Record record) {
#pragma unroll 1
  for (int first = 0; first < steps; first += kTile) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
    // The compiler for these cards would hoist every address out of the loop, and spill them.
    if constexpr (sizeof(T) == 8 && kParked < 2 * kTile) asm volatile("" : "+r"(strips.pitch));
#endif
    if (jobs.has_tile && jobs.tile.row == first) {
      if (jobs.tile.column == first) tile.mirror_lower_half();
      store_aligned(strips.columns() + jobs.tile.column, strips.pitch, tile);
    } else if (jobs.has_tile && jobs.tile.column == first) {
      store_aligned(strips.columns() + jobs.tile.row, strips.pitch, tile.transposed());
    }
    __syncthreads();  // The columns are ready.
    if (jobs.has_row && (keep_swept || jobs.row >= first)) {
      T* const parked = strips.parked() + jobs.row;
#pragma unroll
      for (int i = 0; i != kParked; ++i) parked[i * strips.pitch] = tile(i / kTile, i % kTile);
      eliminate_row(row, jobs, first, strips, record);
      if (kParked > 0) asm volatile("" ::: "memory");  // Or the compiler keeps them in registers.
#pragma unroll
      for (int i = 0; i != kParked; ++i) tile(i / kTile, i % kTile) = parked[i * strips.pitch];
    }
    __syncthreads();  // u and v are ready.
    if (jobs.has_tile && (keep_swept || jobs.tile.column > first)) {
      subtract_steps(tile, strips.u() + jobs.tile.row, strips.v() + jobs.tile.column, strips.pitch);
    }
  }
}

}  // namespace gridood::cuda
