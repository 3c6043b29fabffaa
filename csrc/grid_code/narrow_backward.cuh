// The backward kernel for bands of few cells: the sums of backward.cuh, on the strips of
// narrow.cuh. A lane sums over its band's cells by itself. The sums over points and over waves then
// get a thread each, so there are no shuffles and no atomics.
#pragma once

#include "grid_code/backward.cuh"
#include "grid_code/narrow.cuh"

namespace gridood::cuda {

template <class T>
struct NarrowBackwardShared {
  StripShared<T> strip;
  Wave<T> angles[kStripWaves][kWarp + 1];  // Kept only for the phases' gradient.
  T angle_grads[kStripWaves][kWarp + 1];
  double wavevectors[kStripWaves * kNarrowDims];  // (waves of the strip, D)
};

// One thread's share of a strip, for the block's span of points.
template <class T>
class NarrowBackward {
  static constexpr int kPhasesEach = kStripColumns * kNarrowWaves / kNarrowThreads;

 public:
  __device__ __forceinline__ NarrowBackward(const GridCodeBackward& args, const BackwardPlan& plan,
                                            int64_t first_band, int bands)
      : args_(args),
        plan_(plan),
        shared_(*shared_memory<NarrowBackwardShared<T>>()),
        strip_{args.in, shared_.strip, first_band, bands} {}

  __device__ __forceinline__ void run() {
    const GridCodeInputs& in = args_.in;
    const int thread = strip_.thread, waves = strip_.bands * strip_.waves;
    const int64_t first_wave = strip_.first_band * in.waves, span = blockIdx.x / plan_.groups;
    const bool has_component = thread < waves * strip_.dims;
    strip_.read_code(nullptr);
    if (has_component) shared_.wavevectors[thread] = in.wavevectors[first_wave * in.dims + thread];

    double component_grad = 0, phase_grads[kPhasesEach] = {};
    const int64_t begin = span * plan_.span, end = smaller(begin + plan_.span, in.count);
    for (int64_t first = begin; first < end; first += kWarp) {
      const int points = fitting(end - first, kWarp);
      read_tile(first, points);
      __syncthreads();  // The points and the gradients of their codes are ready.
      if (strip_.lane < points) sum_over_cells();
      __syncthreads();  // The angles and their gradients are ready.
      if (plan_.wavevectors_grad && has_component) component_grad += component_sum(points);
      if (plan_.points_grad) write_points_grad(first, points);
      each_phase([&](int i, int item) { phase_grads[i] += phase_sum(item, points); });
      __syncthreads();  // The tile and the code may be overwritten.
    }

    const int64_t span_wave = span * in.bands * in.waves + first_wave;
    if (plan_.wavevectors_grad && has_component) {
      plan_.wavevectors_grad[span_wave * in.dims + thread] = component_grad;
    }
    each_phase(
        [&](int i, int item) { plan_.phases_grad[span_wave * in.cells + item] = phase_grads[i]; });
  }

 private:
  __device__ __forceinline__ void read_tile(int64_t first, int points) const {
    const GridCodeInputs& in = args_.in;
    strip_.read_points(first, points, [&](int64_t n) { return Point{in.points, n * in.dims, 1}; });
    with_stored_type<T>(in.dtype, [&](auto code) {
      const auto* grads = static_cast<const decltype(code)*>(args_.codes_grad);
      strip_.each_cell(first, points,
                       [&](T& grad, int64_t index) { grad = static_cast<T>(grads[index]); });
    });
  }

  // Also takes the gradients of the codes through the rectifier.
  __device__ __forceinline__ void sum_over_cells() const {
#pragma unroll 1
    for (int band = strip_.warp; band < strip_.bands; band += kNarrowWarps) {
      const auto angles = strip_.angles(band);
      Wave<T> sums[kNarrowWaves] = {};
#pragma unroll 1
      for (int column = band * strip_.cells; column < (band + 1) * strip_.cells; ++column) {
        const auto phases = shared_.strip.phases[column];
        T& grad = shared_.strip.cells[strip_.lane][column];
        if (args_.in.rectify) grad = add_waves(T{0}, angles, phases) > 0 ? grad : 0;
#pragma unroll
        for (int k = 0; k < kNarrowWaves; ++k) add_scaled(sums[k], grad, phases.at[k]);
      }
#pragma unroll
      for (int k = 0; k < kNarrowWaves; ++k) {
        if (k >= strip_.waves) break;
        const int wave = band * strip_.waves + k;
        shared_.angle_grads[wave][strip_.lane] = slope(angles.at[k], sums[k]);
        if (plan_.phases_grad) shared_.angles[wave][strip_.lane] = angles.at[k];
      }
    }
  }

  // The tile's part of the gradient of this thread's component of a wavevector.
  __device__ __forceinline__ double component_sum(int points) const {
    const T* grads = shared_.angle_grads[strip_.thread / strip_.dims];
    const double* x = shared_.strip.coordinates[strip_.thread % strip_.dims];
    double sum = 0;
#pragma unroll 4
    for (int point = 0; point < points; ++point) sum += grads[point] * x[point];
    return sum;
  }

  // Calls visit(i, index among the strip's phases) for this thread's phases, if they are wanted.
  template <class Visit>
  __device__ __forceinline__ void each_phase(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kPhasesEach; ++i) {
      const int item = strip_.thread + i * kNarrowThreads;
      if (plan_.phases_grad && item < strip_.bands * strip_.cells * strip_.waves) visit(i, item);
    }
  }

  __device__ __forceinline__ T phase_sum(int item, int points) const {
    const int column = item / strip_.waves, k = item % strip_.waves;
    const Wave<T>* angles = shared_.angles[column / strip_.cells * strip_.waves + k];
    Wave<T> sum = {};
#pragma unroll 4
    for (int point = 0; point < points; ++point) {
      add_scaled(sum, shared_.strip.cells[point][column], angles[point]);
    }
    return slope(shared_.strip.phases[column].at[k], sum);
  }

  // The last warps take a dimension each, because the first ones have the wavevectors.
  __device__ __forceinline__ void write_points_grad(int64_t first, int points) const {
    const int d = kNarrowWarps - 1 - strip_.warp, point = strip_.lane;
    if (d >= strip_.dims || point >= points) return;
    double sum = 0;
#pragma unroll 4
    for (int wave = 0; wave < strip_.bands * strip_.waves; ++wave) {
      sum += shared_.angle_grads[wave][point] * shared_.wavevectors[wave * strip_.dims + d];
    }
    const int64_t group = blockIdx.x % plan_.groups;
    accumulate(plan_.points_grad[(group * args_.in.count + first + point) * strip_.dims + d], sum,
               strip_.first_band == group * plan_.group);
  }

  const GridCodeBackward& args_;
  const BackwardPlan& plan_;
  NarrowBackwardShared<T>& shared_;
  const Strip<T> strip_;
};

template <class T>
__global__ void __launch_bounds__(kNarrowThreads, sizeof(T) == 8 ? 1 : 3)
    grid_code_backward_narrow(const __grid_constant__ GridCodeBackward args,
                              const __grid_constant__ BackwardPlan plan) {
  const int64_t begin = blockIdx.x % plan.groups * plan.group;
  const int64_t end = smaller(begin + plan.group, args.in.bands);
  for (int64_t band = begin; band < end; band += plan.tile_bands) {
    NarrowBackward<T>(args, plan, band, fitting(end - band, plan.tile_bands)).run();
  }
}

}  // namespace gridood::cuda
