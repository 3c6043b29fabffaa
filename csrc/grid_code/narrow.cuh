// Bands of few cells, where the sines and cosines are most of the work and few cells share each.
//
// A warp takes one band at 32 points, so its lanes are full whatever P is, and each lane keeps its
// waves in registers. The cells cross shared memory, so that a warp stores a row of them.
#pragma once

#include "grid_code/waves.cuh"

namespace gridood::cuda {

constexpr int kNarrowWarps = 8, kNarrowThreads = kNarrowWarps * kWarp;
// The most that a narrow band has. They cover simplex codes in up to three dimensions.
constexpr int kNarrowCells = 16, kNarrowWaves = 4, kNarrowDims = 4;
// The most that a strip has: the bands that a block takes together.
constexpr int kStripColumns = kNarrowWarps * kNarrowCells, kStripWaves = 48;

// With fewer bands, some warps would have none.
inline bool is_narrow(const GridCodeInputs& in) {
  return in.cells <= kNarrowCells && in.waves <= kNarrowWaves && in.dims <= kNarrowDims &&
         in.bands >= kNarrowWarps;
}

// All the bands if they fit, and otherwise as many for each warp.
inline int strip_bands(const GridCodeInputs& in) {
  const int64_t room = smaller(kStripColumns / in.cells, kStripWaves / in.waves);
  return static_cast<int>(in.bands <= room ? in.bands : room / kNarrowWarps * kNarrowWarps);
}

// Rows are padded, so that a warp can go down a column as well as along a row.
template <class T>
struct StripShared {
  Pack<Wave<T>, kNarrowWaves> phases[kStripColumns];  // Zero past the last wave.
  Turns rates[kStripWaves][kNarrowDims];
  double coordinates[kNarrowDims][kWarp + 1];  // Zero past the last point.
  T cells[kWarp][kStripColumns + 1];           // Their sums, or their gradients.
};

// One thread's view of a strip. Its lane stands for a point of the tile in hand.
template <class T>
struct Strip {
  using Waves = Pack<Wave<T>, kNarrowWaves>;

  const GridCodeInputs& in;
  StripShared<T>& shared;
  const int64_t first_band;
  const int bands;
  const int cells = static_cast<int>(in.cells), waves = static_cast<int>(in.waves);
  const int dims = static_cast<int>(in.dims);
  const int thread = threadIdx.x, lane = thread % kWarp, warp = thread / kWarp;

  __device__ __forceinline__ void read_code(const PhaseEntry* table) const {
#pragma unroll 1
    for (int item = thread; item < bands * cells * kNarrowWaves; item += kNarrowThreads) {
      const int column = item / kNarrowWaves, k = item % kNarrowWaves;
      shared.phases[column].at[k] = phase_wave<T>(in, first_band * cells + column, k, table);
    }
    static_assert(kStripWaves * kNarrowDims <= kNarrowThreads);
    if (thread < bands * waves * dims) {
      shared.rates[thread / dims][thread % dims] =
          to_turns(in.wavevectors[first_band * waves * dims + thread]);
    }
  }

  template <class Locate>
  __device__ __forceinline__ void read_points(int64_t first, int points, Locate locate) const {
    if (warp < dims)
      shared.coordinates[warp][lane] = lane < points ? locate(first + lane)[warp] : 0;
  }

  // point_wave for each wave of a band, at this lane's point.
  __device__ __forceinline__ Waves angles(int band, const Reach& reach = {}) const {
    double turns[kNarrowWaves] = {};
#pragma unroll 1
    for (int d = 0; d < dims; ++d) {
      const double x = shared.coordinates[d][lane];
#pragma unroll
      for (int k = 0; k < kNarrowWaves; ++k) {
        if (k < waves) turns[k] += part_turn(x, shared.rates[band * waves + k][d], reach);
      }
    }
    Waves found = {};
#pragma unroll
    for (int k = 0; k < kNarrowWaves; ++k) {
      if (k < waves) found.at[k] = wave_at<T>(turns[k]);
    }
    return found;
  }

  // Calls visit(a cell in shared memory, its index among the codes), a warp to a row.
  template <class Visit>
  __device__ __forceinline__ void each_cell(int64_t first, int points, Visit visit) const {
#pragma unroll 1
    for (int column = lane; column < bands * cells; column += kWarp) {
      int64_t index = ((first + warp) * in.bands + first_band) * cells + column;
#pragma unroll
      for (int i = 0; i < kWarp / kNarrowWarps; ++i, index += kNarrowWarps * in.bands * cells) {
        const int point = warp + i * kNarrowWarps;
        if (point < points) visit(shared.cells[point][column], index);
      }
    }
  }
};

// with_code_type inside a kernel, for the types that are summed in T. One instance serves them all.
template <class T, class Body>
__device__ __forceinline__ void with_stored_type(Dtype dtype, Body body) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype == Dtype::float16) return body(__half{});
    if (dtype == Dtype::bfloat16) return body(__nv_bfloat16{});
  }
  body(T{});
}

// Block (s, t) covers span s of the points and strip t of the bands.
struct NarrowPlan {
  int64_t span;
  int strips, strip_bands;
};

template <class T>
__global__ void __launch_bounds__(kNarrowThreads, sizeof(T) == 8 ? 2 : 3)
    grid_code_narrow(const __grid_constant__ GridCodeForward args, const NarrowPlan plan) {
  auto& shared = *shared_memory<StripShared<T>>();
  const int64_t first_band = int64_t{blockIdx.x % plan.strips} * plan.strip_bands;
  const Strip<T> strip{args.in, shared, first_band,
                       fitting(args.in.bands - first_band, plan.strip_bands)};
  strip.read_code(args.table);

  const int64_t begin = blockIdx.x / plan.strips * plan.span;
  const int64_t end = smaller(begin + plan.span, args.in.count);
  for (int64_t first = begin; first < end; first += kWarp) {
    const int points = fitting(end - first, kWarp);
    strip.read_points(first, points, [&](int64_t n) { return args.point(n); });
    __syncthreads();  // The points are ready, and the last tile's cells are stored.
#pragma unroll 1
    for (int band = strip.warp; band < strip.bands; band += kNarrowWarps) {
      const auto angles = strip.angles(band, args.reach);
#pragma unroll 2
      for (int column = band * strip.cells; column < (band + 1) * strip.cells; ++column) {
        shared.cells[strip.lane][column] = add_waves(T{0}, angles, shared.phases[column]);
      }
    }
    __syncthreads();  // The cells are ready, and the points may be overwritten.
    with_stored_type<T>(args.in.dtype, [&](auto code) {
      using Code = decltype(code);
      with_finish<Code>(args, [&](auto finish) {
        strip.each_cell(first, points, [&](T sum, int64_t index) {
          static_cast<Code*>(args.codes)[index] = finish(sum);
        });
      });
    });
  }
}

}  // namespace gridood::cuda
