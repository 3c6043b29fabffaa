// The forward kernels of grid_code: one for few waves, bound by its stores, and one for any number.
#pragma once

#include "grid_code/waves.cuh"

namespace gridood::cuda {

constexpr int kForwardThreads = 256;

static __global__ void __launch_bounds__(kForwardThreads)
    grid_code_phase_table(const GridPhaseTable args) {
  const int64_t i = int64_t{blockIdx.x} * kForwardThreads + threadIdx.x;
  if (i >= args.columns * args.waves) return;
  const double radians = args.phases[i];
  const Wave<float> narrow = wave_over<float>(radians, args.waves);
  const Wave<double> wide = wave_over<double>(radians, args.waves);
  args.table[i] = {radians, narrow.cos, narrow.sin, wide.cos, wide.sin};
}

// A group is the cells of one band that a thread stores at once. A block owns `width` groups for
// `span` points, and its threads form `lanes` rows of `width`.
struct FewWavesPlan {
  int64_t span;
  int tiles;  // Blocks side by side across the F P columns.
  int width, lanes;
  int batch;  // Points whose waves are in shared memory together.
};

// Resident blocks to compile for. Left to choose, ptxas spills a little to fit one more.
template <class Code, int kWaves>
constexpr int kFewWavesBlocks = (kWaves <= 3 ? 3 : 2) - (sizeof(Code) == 8);

// Each thread keeps the phases of its cells in registers and walks down the points.
template <class Code, int kCells, int kWaves>
__global__ void __launch_bounds__(kForwardThreads, kFewWavesBlocks<Code, kWaves>)
    grid_code_few_waves(const __grid_constant__ GridCodeForward args, const FewWavesPlan plan) {
  using T = Real<Code>;
  using Waves = Pack<Wave<T>, kWaves>;
  const GridCodeInputs& in = args.in;
  const int thread = threadIdx.x, lane = thread / plan.width;
  const int64_t columns = in.bands * in.cells;
  const int64_t first_column = int64_t{blockIdx.x % plan.tiles} * plan.width * kCells;
  const int64_t end_column = smaller(first_column + plan.width * kCells, columns);
  const int64_t first_band = first_column / in.cells;
  const int bands = static_cast<int>((end_column - 1) / in.cells - first_band) + 1;
  const int64_t column = first_column + thread % plan.width * kCells;
  const int band = static_cast<int>(column / in.cells - first_band);
  const bool stores = lane < plan.lanes && column < end_column;

  // The block fetches each phase once for all its lanes, in the order of memory.
  Waves* const staged = shared_memory<Waves>();  // (kCells, width)
  const int tile_waves = static_cast<int>(end_column - first_column) * kWaves;
  for (int item = thread; item < tile_waves; item += kForwardThreads) {
    const int cell = item / kWaves, k = item % kWaves;
    staged[cell % kCells * plan.width + cell / kCells].at[k] =
        phase_wave<T>(in, first_column + cell, k, args.table);
  }
  __syncthreads();  // The phases are ready.
  Waves phases[kCells] = {};
  if (stores) {
#pragma unroll
    for (int c = 0; c < kCells; ++c) phases[c] = staged[c * plan.width + thread % plan.width];
  }
  __syncthreads();  // The phases may be overwritten.

  Waves* const angles = shared_memory<Waves>();  // (batch, bands)
  const int64_t begin = blockIdx.x / plan.tiles * plan.span;
  const int64_t end = smaller(begin + plan.span, in.count);
  for (int64_t first = begin; first < end; first += plan.batch) {
    const int points = fitting(end - first, plan.batch);
    for (int item = thread; item < points * bands * kWaves; item += kForwardThreads) {
      const int slot = item / kWaves, k = item % kWaves;
      angles[slot].at[k] = point_wave<T>(in, args.point(first + slot / bands),
                                         first_band + slot % bands, k, args.reach);
    }
    __syncthreads();  // The angles are ready.
    with_finish<Code>(args, [&](auto finish) {
      if (!stores) return;
      int64_t offset = (first + lane) * columns + column;
#pragma unroll 4
      for (int point = lane; point < points; point += plan.lanes) {
        const Waves angle = angles[point * bands + band];
        Pack<Code, kCells> codes;
#pragma unroll
        for (int c = 0; c < kCells; ++c) codes.at[c] = finish(add_waves(T{0}, angle, phases[c]));
        store_whole(static_cast<Code*>(args.codes) + offset, codes);
        offset += plan.lanes * columns;
      }
    });
    __syncthreads();  // The angles may be overwritten.
  }
}

constexpr int kProductSide = 64;   // Points and cells of a block's tile.
constexpr int kProductWaves = 16;  // Waves in shared memory together.

template <class T>
struct ProductOperands {
  Wave<T> angles[kProductWaves][kProductSide];
  Wave<T> phases[kProductWaves][kProductSide + 1];  // Padded, as it is written by columns.
};

GRIDOOD_INLINE int64_t product_tiles(const GridCodeInputs& in) {
  return ceil_div(in.count, kProductSide) * in.bands * ceil_div(in.cells, kProductSide);
}

// A band's codes are a (N, 2K) by (2K, P) product, whose operands are made straight into shared
// memory. A thread sums 4 points by 4 cells, 16 apart so that a warp's stores are adjacent.
template <class Code>
__global__ void __launch_bounds__(kForwardThreads, sizeof(Code) == 8 ? 2 : 3)
    grid_code_many_waves(const __grid_constant__ GridCodeForward args) {
  using T = Real<Code>;
  constexpr int kEach = 4, kApart = kProductSide / kEach;
  static_assert(kApart * kApart == kForwardThreads);
  const GridCodeInputs& in = args.in;
  auto& shared = *shared_memory<ProductOperands<T>>();
  const int thread = threadIdx.x, own_point = thread / kApart, own_cell = thread % kApart;
  const int64_t cell_tiles = ceil_div(in.cells, kProductSide);

  for (int64_t tile = blockIdx.x; tile < product_tiles(in); tile += gridDim.x) {
    const int64_t first_cell = tile % cell_tiles * kProductSide;
    const int64_t band = tile / cell_tiles % in.bands;
    const int64_t first_point = tile / cell_tiles / in.bands * kProductSide;
    const int points = fitting(in.count - first_point, kProductSide);
    const int cells = fitting(in.cells - first_cell, kProductSide);
    const int64_t first_column = band * in.cells + first_cell;

    T sums[kEach][kEach] = {};
    for (int64_t first_wave = 0; first_wave < in.waves; first_wave += kProductWaves) {
      const int waves = fitting(in.waves - first_wave, kProductWaves);
      for (int item = thread; item < waves * kProductSide; item += kForwardThreads) {
        const int k = item / kProductSide, i = item % kProductSide;
        shared.angles[k][i] = i < points ? point_wave<T>(in, args.point(first_point + i), band,
                                                         first_wave + k, args.reach)
                                         : Wave<T>{};
      }
      // A cell's phases are adjacent in memory, so here the waves run fastest.
      for (int item = thread; item < waves * kProductSide; item += kForwardThreads) {
        const int k = item % waves, i = item / waves;
        shared.phases[k][i] =
            i < cells ? phase_wave<T>(in, first_column + i, first_wave + k, args.table) : Wave<T>{};
      }
      __syncthreads();  // The operands are ready.
#pragma unroll 2
      for (int k = 0; k < waves; ++k) {
#pragma unroll
        for (int r = 0; r < kEach; ++r) {
#pragma unroll
          for (int c = 0; c < kEach; ++c) {
            sums[r][c] = add_wave(sums[r][c], shared.angles[k][own_point + r * kApart],
                                  shared.phases[k][own_cell + c * kApart]);
          }
        }
      }
      __syncthreads();  // The operands may be overwritten.
    }

    with_finish<Code>(args, [&](auto finish) {
#pragma unroll
      for (int r = 0; r < kEach; ++r) {
#pragma unroll
        for (int c = 0; c < kEach; ++c) {
          const int point = own_point + r * kApart, cell = own_cell + c * kApart;
          if (point >= points || cell >= cells) continue;
          const int64_t offset = (first_point + point) * in.bands * in.cells + first_column + cell;
          static_cast<Code*>(args.codes)[offset] = finish(sums[r][c]);
        }
      }
    });
  }
}

}  // namespace gridood::cuda
