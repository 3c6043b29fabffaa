// The backward kernels of grid_code. With g the gradient of the codes after the rectifier, a the
// angle of a point, and the phase's sine and cosine already over K:
//
//   phases_grad[f, p, k] = -(cos phase * sum over n of g sin a + sin phase * sum over n of g cos a)
//   angle_grad[n, f, k]  = -(sin a * sum over p of g cos phase + cos a * sum over p of g sin phase)
//
// The other two gradients follow from angle_grad, which never leaves shared memory. Every partial
// sum has one thread as its only writer, so there are no atomics.
#pragma once

#include "grid_code/waves.cuh"

namespace gridood::cuda {

// A tile is 32 points by 128 columns, taken 4 waves at a time. The block's threads stand for its
// columns when they sum over points, and for its (wave, point) pairs when they sum over cells.
constexpr int kTilePoints = kWarp;
constexpr int kChunkWaves = 4;
constexpr int kBackwardThreads = kTilePoints * kChunkWaves;
constexpr int kTileBands = 16;  // At most. Bands of up to 64 cells share a tile.
constexpr int kCellStep = 4;    // Cells per read when summing over them.

// Block (s, g) covers span s of the points and group g of the bands.
struct BackwardPlan {
  int64_t span, group;  // Points and bands per block.
  int groups;
  int tile_bands, width;     // Bands per tile, and columns for each: a multiple of kCellStep.
  double* points_grad;       // (groups, N, D), or null
  double* wavevectors_grad;  // (spans, F, K, D), or null
  double* phases_grad;       // (spans, F, P, K), or null
};

template <class T>
struct BackwardShared {
  using Waves = Pack<Wave<T>, kChunkWaves>;
  // Padded by 16 bytes, so that the lanes of a warp can each read their own row.
  alignas(16) T grads[kTilePoints][kBackwardThreads + 16 / sizeof(T)];
  alignas(16) Wave<T> phases[kChunkWaves][kBackwardThreads];
  double phase_grads[kChunkWaves][kBackwardThreads];

  struct Band {
    Waves angles[kTilePoints];
    T angle_grads[kChunkWaves][kTilePoints];
  };
  // The plan's tile_bands of these follow.
  __device__ Band* bands() { return reinterpret_cast<Band*>(this + 1); }
  static size_t bytes(int tile_bands) { return sizeof(BackwardShared) + tile_bands * sizeof(Band); }
};

// The first visit to a partial sum overwrites it, which saves clearing the workspace.
__device__ __forceinline__ void accumulate(double& sum, double term, bool first) {
  sum = first ? term : sum + term;
}

template <class T>
__device__ __forceinline__ void add_scaled(Wave<T>& sum, T scale, Wave<T> wave) {
  sum = {fma(scale, wave.cos, sum.cos), fma(scale, wave.sin, sum.sin)};
}

// The derivative of cos(a + b).
template <class T>
__device__ __forceinline__ T slope(Wave<T> a, Wave<T> b) {
  return -fma(a.sin, b.cos, a.cos * b.sin);
}

// One thread's share of the tiles that cover some bands and cells, for the block's span of points.
template <class Code>
class BackwardStrip {
  using T = Real<Code>;
  using Shared = BackwardShared<T>;
  using Waves = typename Shared::Waves;

 public:
  __device__ __forceinline__ BackwardStrip(const GridCodeBackward& args, const BackwardPlan& plan,
                                           int64_t first_band, int bands, int64_t first_cell)
      : in_(args.in),
        codes_grad_(static_cast<const Code*>(args.codes_grad)),
        plan_(plan),
        shared_(*shared_memory<Shared>()),
        first_band_(first_band),
        bands_(bands),
        cells_(fitting(in_.cells - first_cell, plan.width)),
        starts_band_(first_cell == 0) {
    const int band = thread_ / plan.width, cell = thread_ % plan.width;
    has_column_ = band < bands && cell < cells_;
    band_ = has_column_ ? band : 0;
    column_ = has_column_ ? (first_band + band) * in_.cells + first_cell + cell : 0;
  }

  __device__ __forceinline__ void run() {
    const int64_t begin = span_ * plan_.span, end = smaller(begin + plan_.span, in_.count);
    const int last_chunk = static_cast<int>(in_.waves - 1) / kChunkWaves * kChunkWaves;
    // With a single chunk, the phases and their gradients stay on the chip for the whole span.
    const bool resident = last_chunk == 0;
    for (first_point_ = begin; first_point_ < end; first_point_ += kTilePoints) {
      points_ = fitting(end - first_point_, kTilePoints);
      const bool first_tile = first_point_ == begin, last_tile = first_point_ + points_ == end;
      // The rectifier needs whole cells, so the chunks are walked up to the last and back down.
      for (int step = in_.rectify ? -last_chunk : 0; step <= last_chunk; step += kChunkWaves) {
        first_wave_ = last_chunk - larger(step, -step);
        waves_ = fitting(in_.waves - first_wave_, kChunkWaves);
        if (first_tile || !resident) make_phases();
        make_angles();
        __syncthreads();  // The angles and phases are ready.
        if (step < 0) {
          extend_cells();
        } else {
          step == 0 ? sum_over_points<true>() : sum_over_points<false>();
          if (last_tile || !resident) write_phases_grad(first_tile || resident);
          if (plan_.points_grad || plan_.wavevectors_grad) {
            __syncthreads();  // The gradients of the codes are ready.
            sum_over_cells(first_tile && starts_band_);
          }
        }
        __syncthreads();  // The angle gradients are ready, and the rest may be overwritten.
        if (step >= 0 && plan_.points_grad) write_points_grad(step == 0);
      }
    }
  }

 private:
  __device__ __forceinline__ void make_phases() {
#pragma unroll
    for (int k = 0; k < kChunkWaves; ++k) {
      phases_.at[k] = has_column_ ? phase_wave<T>(in_, column_, first_wave_ + k) : Wave<T>{};
      shared_.phases[k][thread_] = phases_.at[k];
      shared_.phase_grads[k][thread_] = 0;
    }
  }

  __device__ __forceinline__ void make_angles() {
    const int point = thread_ / kChunkWaves, k = thread_ % kChunkWaves;
#pragma unroll 1
    for (int b = 0; b < bands_; ++b) {
      shared_.bands()[b].angles[point].at[k] =
          point < points_ ? point_wave<T>(in_, {in_.points, (first_point_ + point) * in_.dims, 1},
                                          first_band_ + b, first_wave_ + k)
                          : Wave<T>{};
    }
  }

  // Until the last chunk, a thread's column of `grads` holds the sums of its cells so far.
  __device__ __forceinline__ T cell_sum(int point, const Waves& angle) const {
    return add_waves(first_wave_ == 0 ? T{0} : shared_.grads[point][thread_], angle, phases_);
  }

  __device__ __forceinline__ void extend_cells() {
#pragma unroll 4
    for (int point = 0; point < kTilePoints; ++point) {
      shared_.grads[point][thread_] = cell_sum(point, shared_.bands()[band_].angles[point]);
    }
  }

  // On the fresh chunk the gradients come from global memory and pass the rectifier.
  template <bool kFresh>
  __device__ __forceinline__ void sum_over_points() {
    constexpr int kAhead = 32 / sizeof(T);  // Points by which the loads lead their use.
    const int64_t columns = in_.bands * in_.cells;
    const Code* from = codes_grad_ + first_point_ * columns + column_;
    // No load is conditional, so none needs a branch: past the last point, that one is read again.
    const auto load = [&](int point) {
      const Code loaded = *from;
      if (point + 1 < points_) from += columns;
      return loaded;
    };
    Code ahead[kAhead];
    if constexpr (kFresh) {
#pragma unroll
      for (int i = 0; i < kAhead; ++i) ahead[i] = load(i);
    }

    Waves sums = {};
#pragma unroll 1
    for (int first = 0; first < kTilePoints; first += kAhead) {
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const int point = first + i;
        const Waves angle = shared_.bands()[band_].angles[point];
        T& grad = shared_.grads[point][thread_];
        if constexpr (kFresh) {
          const bool passes = (cell_sum(point, angle) > 0) | !in_.rectify;
          grad = passes & has_column_ & (point < points_) ? static_cast<T>(ahead[i]) : 0;
          ahead[i] = load(point + kAhead);
        }
#pragma unroll
        for (int k = 0; k < kChunkWaves; ++k) add_scaled(sums.at[k], grad, angle.at[k]);
      }
    }
#pragma unroll
    for (int k = 0; k < kChunkWaves; ++k) {
      shared_.phase_grads[k][thread_] += slope(phases_.at[k], sums.at[k]);
    }
  }

  __device__ __forceinline__ void write_phases_grad(bool first) {
    if (!plan_.phases_grad || !has_column_) return;
    const int64_t offset = (span_ * in_.bands * in_.cells + column_) * in_.waves + first_wave_;
#pragma unroll 1
    for (int k = 0; k < waves_; ++k) {
      accumulate(plan_.phases_grad[offset + k], shared_.phase_grads[k][thread_], first);
    }
  }

  __device__ __forceinline__ void sum_over_cells(bool first) {
    const int point = thread_ % kWarp, k = thread_ / kWarp;
    if (k >= waves_) return;
#pragma unroll 1
    for (int b = 0; b < bands_; ++b) {
      Wave<T> sum = {};
#pragma unroll 4
      for (int cell = 0; cell < cells_; cell += kCellStep) {
        const auto grads = load_pack<kCellStep>(&shared_.grads[point][b * plan_.width + cell]);
        const auto phases = load_pack<kCellStep>(&shared_.phases[k][b * plan_.width + cell]);
#pragma unroll
        for (int i = 0; i < kCellStep; ++i) add_scaled(sum, grads.at[i], phases.at[i]);
      }
      auto& band = shared_.bands()[b];
      const T angle_grad = slope(band.angles[point].at[k], sum);
      band.angle_grads[k][point] = angle_grad;
      if (!plan_.wavevectors_grad) continue;

      const int64_t row = (span_ * in_.bands + first_band_ + b) * in_.waves + first_wave_ + k;
#pragma unroll 1
      for (int64_t d = 0; d < in_.dims; ++d) {
        double term = 0;
        if (point < points_) term = angle_grad * in_.points[(first_point_ + point) * in_.dims + d];
#pragma unroll
        for (int apart = kWarp / 2; apart > 0; apart /= 2) {
          term += __shfl_xor_sync(kWholeWarp, term, apart);
        }
        if (point == 0) accumulate(plan_.wavevectors_grad[row * in_.dims + d], term, first);
      }
    }
  }

  __device__ __forceinline__ void write_points_grad(bool fresh) {
    const int point = thread_ % kWarp;
    if (point >= points_) return;
    const int64_t group = blockIdx.x % plan_.groups;
    const bool first = fresh && starts_band_ && first_band_ == group * plan_.group;
    double* const row = plan_.points_grad + (group * in_.count + first_point_ + point) * in_.dims;
#pragma unroll 1
    for (int64_t d = thread_ / kWarp; d < in_.dims; d += kChunkWaves) {
      double term = 0;
#pragma unroll 1
      for (int b = 0; b < bands_; ++b) {
#pragma unroll 1
        for (int k = 0; k < waves_; ++k) {
          const int64_t wavevector = (first_band_ + b) * in_.waves + first_wave_ + k;
          term +=
              shared_.bands()[b].angle_grads[k][point] * in_.wavevectors[wavevector * in_.dims + d];
        }
      }
      accumulate(row[d], term, first);
    }
  }

  const GridCodeInputs& in_;
  const Code* const codes_grad_;
  const BackwardPlan& plan_;
  Shared& shared_;
  const int thread_ = threadIdx.x;
  const unsigned span_ = blockIdx.x / plan_.groups;

  // The strip.
  const int64_t first_band_;
  const int bands_, cells_;
  const bool starts_band_;
  // The thread's column. Without one it reads column 0, and writes nothing.
  bool has_column_;
  int band_;
  int64_t column_;
  Waves phases_ = {};
  // The tile and the chunk in hand.
  int64_t first_point_ = 0;
  int points_ = 0, first_wave_ = 0, waves_ = 0;
};

// Resident blocks to compile for, with float32 sums. One more would spill.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr int kBackwardBlocks = __CUDA_ARCH__ >= 1200 ? 3 : 2;
#else
constexpr int kBackwardBlocks = 4;
#endif

template <class Code>
__global__ void __launch_bounds__(kBackwardThreads, sizeof(Code) == 8 ? 2 : kBackwardBlocks)
    grid_code_backward_tiles(const __grid_constant__ GridCodeBackward args,
                             const __grid_constant__ BackwardPlan plan) {
  const int64_t begin = blockIdx.x % plan.groups * plan.group;
  const int64_t end = smaller(begin + plan.group, args.in.bands);
  for (int64_t band = begin; band < end; band += plan.tile_bands) {
    for (int64_t cell = 0; cell < args.in.cells; cell += plan.width) {
      BackwardStrip<Code>(args, plan, band, fitting(end - band, plan.tile_bands), cell).run();
    }
  }
}

// total[i] = sum over p of parts[p, i]
struct PartialSums {
  const double* parts;
  double* total;
  int64_t count, size;  // A size of 0 means that there is nothing to do.

  GRIDOOD_INLINE int64_t blocks() const { return ceil_div(size, kWarp); }
};

constexpr int kSumWarps = 16;

// Finishes all three gradients. A block owns 32 totals, and its warps take the parts in turn.
static __global__ void __launch_bounds__(kSumWarps* kWarp)
    grid_code_backward_sums(PartialSums sums, PartialSums second, PartialSums third) {
  int64_t block = blockIdx.x;
  if (block >= sums.blocks() + second.blocks()) {
    block -= sums.blocks() + second.blocks();
    sums = third;
  } else if (block >= sums.blocks()) {
    block -= sums.blocks();
    sums = second;
  }
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t i = block * kWarp + lane;
  double sum = 0;
  if (i < sums.size) {
#pragma unroll 8
    for (int64_t p = warp; p < sums.count; p += kSumWarps) sum += sums.parts[p * sums.size + i];
  }
  double* const by_warp = shared_memory<double>();  // (kSumWarps, kWarp)
  by_warp[threadIdx.x] = sum;
  __syncthreads();  // Every warp's sum is ready.
  if (warp > 0 || i >= sums.size) return;
  for (int w = 1; w < kSumWarps; ++w) sum += by_warp[w * kWarp + lane];
  sums.total[i] = sum;
}

}  // namespace gridood::cuda
