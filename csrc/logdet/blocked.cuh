// The same sweep for matrices too large for one thread block. M lies in a workspace, cut into
// 64 x 64 squares. For every 64 steps, one launch finds u and v, and one applies them to all of M.
// The right sides are further rows of squares under M.
#pragma once

#include "logdet/ends.cuh"

namespace gridood::cuda {

constexpr int kSquare = 64;
constexpr int kSquareTiles = kSquare / kTile;                // Along a side.
constexpr int kSquareThreads = kSquareTiles * kSquareTiles;  // One for each tile.
// A panel is a square of the diagonal and one square below it.
constexpr int kPanelTiles = triangle(kSquareTiles) + kSquareThreads;
constexpr int kPanelThreads = round_up(kPanelTiles, kWarp);

// For the blocks of the batch from `first_block` on. A thread block's `item` counts from there.
template <class T>
struct Workspace {
  int64_t first_block;
  int side;                // Squares along a side of M.
  int side_runs;           // Runs of 64 right sides.
  T* matrices;             // (items, height, pitch), of which the lower squares are used
  T *u, *v;                // (items, kSquare, height)
  Row<T>* rows;            // (items, height)
  RowWeights<T>* weights;  // (items, pitch)
  int* bad_rows;           // (items, squares(0)): the first in each square

  GRIDOOD_INLINE int64_t pitch() const { return int64_t{side} * kSquare; }
  GRIDOOD_INLINE int64_t height() const { return int64_t{side + side_runs} * kSquare; }
  // The lower squares, from row and column `skip` on.
  GRIDOOD_INLINE int squares(int skip) const {
    return triangle(side - skip) + side_runs * (side - skip);
  }
  GRIDOOD_INLINE T* element(int64_t item, Place at) const {
    return matrices + (item * height() + at.row) * pitch() + at.column;
  }
  // A place under M, as one among the right sides.
  GRIDOOD_INLINE Place among_sides(Place at) const { return at + Place{-side * kSquare, 0}; }
};

// What a thread owns in a launch with one thread block per lower square, from square `skip` on.
struct SquareJob {
  int64_t item;
  Place square;  // Of its first element, within M.
  Place tile;    // Of its first element, within the square.
  bool is_side;

  template <class T>
  __device__ __forceinline__ SquareJob(const Workspace<T>& work, int skip) {
    const unsigned squares = work.squares(skip);
    const int thread = threadIdx.x, index = blockIdx.x % squares, side = work.side - skip;
    const int under = index - triangle(side);
    item = blockIdx.x / squares;
    is_side = under >= 0;
    square = is_side ? Place{side + under / side, under % side} : lower_place(index, side);
    square = (square + Place{skip, skip}) * kSquare;
    tile = Place{thread / kSquareTiles, thread % kSquareTiles} * kTile;
  }

  __device__ __forceinline__ Place at() const { return square + tile; }
};

template <class T>
struct ReadShared {
  Verdict verdict;
  T row_scales[kSquare], column_scales[kSquare];
};

// Checks V, writes (V + V^T) / 2 to the workspace and starts the rows.
template <class T>
__global__ void __launch_bounds__(kSquareThreads)
    logdet_blocked_read(const __grid_constant__ Logdet args, const Workspace<T> work) {
  const SquareJob job(work, 0);
  const Operands<T> operands(args, work.first_block + job.item);
  auto& shared = *shared_memory<ReadShared<T>>();
  const int thread = threadIdx.x;
  if (thread == 0) shared.verdict.clear();
  if (thread < kSquare) {
    const int index = job.square.row + thread;
    shared.row_scales[thread] = operands.scale(index);
    shared.column_scales[thread] = operands.scale(job.square.column + thread);
    if (job.square.column == 0) {
      work.rows[job.item * work.height() + index] = {operands.gate(index), 0, 0, 0, 0};
    }
  }
  __syncthreads();  // The scales and the verdict are ready.
  const Tile<T> tile =
      job.is_side ? read_sides<T>(args, work.first_block + job.item, work.among_sides(job.at()))
                  : operands.symmetric_tile(job.at(), shared.row_scales + job.tile.row,
                                            shared.column_scales + job.tile.column, shared.verdict);
  store_aligned(work.element(job.item, job.at()), work.pitch(), tile);
  __syncthreads();  // Every tile is checked.
  if (thread == 0) work.bad_rows[blockIdx.x] = shared.verdict.bad_row;
}

// Finds u and v of the 64 steps of `panel`, for one run of 64 rows per thread block, from run
// `skip` on. Each sweeps its own copy of the diagonal square, so that none waits for another.
template <class T>
__global__ void __launch_bounds__(kPanelThreads, sizeof(T) == 4 ? 2 : 1)
    logdet_blocked_panel(const __grid_constant__ Logdet args, const Workspace<T> work, int panel,
                         int skip) {
  const int thread = threadIdx.x, runs = work.side + work.side_runs - skip;
  const int64_t item = blockIdx.x / runs;
  const int first_step = panel * kSquare;
  const int first_row = (skip + blockIdx.x % runs) * kSquare;
  // In the strips, the diagonal square's rows come first and the block's own follow, if they
  // differ.
  const int own_from = first_row == first_step ? 0 : kSquare;
  const bool owns_row = thread >= own_from && thread < own_from + kSquare;
  const int index = owns_row ? first_row + thread - own_from : first_step + thread;

  const int turn = owns_row && index >= work.pitch() ? -1 : index - first_step;
  Jobs jobs = {thread < kPanelTiles, thread < own_from + kSquare, {}, thread, turn};
  if (jobs.has_tile) jobs.tile = lower_place(thread, 2 * kSquareTiles) * kTile;
  jobs.has_tile &= jobs.tile.row < own_from + kSquare;

  Tile<T> tile = {};
  if (jobs.has_tile) {
    const int row_shift = jobs.tile.row < kSquare ? first_step : first_row - kSquare;
    const Place at = jobs.tile + Place{row_shift, first_step};
    tile = at.row >= at.column
               ? load_aligned(work.element(item, at), work.pitch())
               : load_aligned(work.element(item, at.mirrored()), work.pitch()).transposed();
  }
  const Strips<T> strips{shared_memory<T>(), 2 * kSquare};
  if (thread < kSquare) {
    strips.gates()[thread] = Operands<T>(args, work.first_block + item).gate(first_step + thread);
  }
  Row<T> row = {};
  if (owns_row) row = work.rows[item * work.height() + index];

  const bool keep_swept = own_from == 0 && args.wants_inverse();
  sweep(tile, row, jobs, kSquare, keep_swept, strips, [&](int step, T u, T v) {
    if (!owns_row) return;
    const int64_t offset = (item * kSquare + step) * work.height() + index;
    work.u[offset] = u;
    work.v[offset] = v;
  });
  if (owns_row) work.rows[item * work.height() + index] = row;
}

template <class T>
struct UpdateShared {
  alignas(16) T u[kSquare * kSquare], v[kSquare * kSquare];  // (step, row) and (step, column)
};

// M -= u^T v for a whole panel. This is where the arithmetic of a large matrix is.
template <class T>
__global__ void __launch_bounds__(kSquareThreads)
    logdet_blocked_update(const Workspace<T> work, int skip) {
  const SquareJob job(work, skip);
  auto& shared = *shared_memory<UpdateShared<T>>();
  T* const element = work.element(job.item, job.at());
  Tile<T> tile = load_aligned(element, work.pitch());

  const int64_t from = (job.item * kSquare + job.tile.row) * work.height() + job.tile.column;
  const int to = job.tile.row * kSquare + job.tile.column;
  const Tile<T> u = load_aligned(work.u + from + job.square.row, work.height());
  const Tile<T> v = load_aligned(work.v + from + job.square.column, work.height());
  store_aligned(shared.u + to, kSquare, u);
  store_aligned(shared.v + to, kSquare, v);
  __syncthreads();  // The panel is ready.
#pragma unroll 4
  for (int step = 0; step < kSquare; step += kTile) {
    subtract_steps(tile, shared.u + step * kSquare + job.tile.row,
                   shared.v + step * kSquare + job.tile.column, kSquare);
  }
  store_aligned(element, work.pitch(), tile);
}

struct ValueShared {
  Verdict verdict;
  double log_sums[kSquareThreads];
};

// One thread block per matrix writes all of its outputs that are not matrices.
template <class T>
__global__ void __launch_bounds__(kSquareThreads, 1)
    logdet_blocked_value(const __grid_constant__ Logdet args, const Workspace<T> work) {
  auto& shared = *shared_memory<ValueShared>();
  const int thread = threadIdx.x, squares = work.squares(0);
  const int64_t item = blockIdx.x, block = work.first_block + item;
  const Row<T>* const rows = work.rows + item * work.height();
  const Operands<T> operands(args, block);
  if (thread == 0) shared.verdict.clear();
  __syncthreads();  // The verdict is ready.
  for (int square = thread; square < squares; square += kSquareThreads) {
    atomicMin(&shared.verdict.bad_row, work.bad_rows[item * squares + square]);
  }
  double log_sum = 0;
  for (int i = thread; i < work.pitch(); i += kSquareThreads) {
    const Row<T> row = rows[i];
    shared.verdict.judge(row, i, operands.scale(i));
    log_sum += log(row.pivot);
    work.weights[item * work.pitch() + i] = weights_of(row);
  }
  shared.log_sums[thread] = log_sum;
  __syncthreads();  // The verdict is final.
  for (int i = thread; i < args.size; i += kSquareThreads) {
    write_gate_grad(args, block, i, rows[i], shared.verdict.good());
  }
  for (int i = thread; i < args.rhs.columns; i += kSquareThreads) {
    write_inv_quad(args, block, i, rows[work.pitch() + i], shared.verdict.good());
  }
  if (thread != 0) return;
  for (int i = 1; i < kSquareThreads; ++i) log_sum += shared.log_sums[i];
  shared.verdict.write<T>(args, block, log_sum);
}

// Writes dF/dV and the solution, whichever are wanted.
template <class T>
__global__ void __launch_bounds__(kSquareThreads)
    logdet_blocked_kernel_grad(const __grid_constant__ Logdet args, const Workspace<T> work) {
  const SquareJob job(work, 0);
  const Place at = job.at();
  if (at.row < at.column || !(job.is_side ? args.rhs.solution : args.kernel_grad)) return;
  const int64_t block = work.first_block + job.item;
  const Tile<T> tile = load_aligned(work.element(job.item, at), work.pitch());
  const RowWeights<T>* const weights = work.weights + job.item * work.pitch();
  const bool good = args.info[block] == 0;
  if (job.is_side) {
    const Row<T>* const sides = work.rows + job.item * work.height() + at.row;
    write_solution(args, block, work.among_sides(at), tile, sides, weights, good);
  } else {
    write_kernel_grad(args, block, at, tile, weights, good);
  }
}

}  // namespace gridood::cuda
