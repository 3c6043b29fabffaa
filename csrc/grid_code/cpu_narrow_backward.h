// The gradients of the angles in bands of few cells, with the points across the lanes.
#pragma once

#include "grid_code/cpu_narrow.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// One worker's pass over one block of points in one strip of bands.
template <class T>
struct StripPass {
  static constexpr int kRun = 2;  // Vectors of points side by side.

  Strip<T> passed;     // The gradient that passes; zero past N
  T* slopes;           // (kStripBands K, kBlockPoints): the gradient of each angle
  T* slopes_by_point;  // (kBlockPoints, kStripBands K)

  StripPass(const GridCodeInputs& in, Arena& arena)
      : passed(in, arena),
        slopes(arena.take<T>(kStripBands<T> * in.waves * kBlockPoints)),
        slopes_by_point(arena.take<T>(kStripBands<T> * in.waves * kBlockPoints)) {}

  // Leaves `passed` and the points' terms. Adds to the points' gradient and to wavevector_sums
  // (F, K, D), where they are wanted.
  void run(const GridCodeBackward& args, const CodeTables<T>& tables, const PointBlock<T>& points,
           int64_t first_band, int64_t bands, double* wavevector_sums) const {
    const GridCodeInputs& in = args.in;
    const int64_t waves = bands * in.waves, first_wave = first_band * in.waves;
    find_strip_terms(in, tables, points, first_band, bands, args.codes_grad);
    passed.read(in, points.count, bands * in.cells, args.codes_grad,
                (points.first * in.bands + first_band) * in.cells);
    if (in.rectify) {
      passed.each_sum(in, tables, points.point_terms, first_band, bands,
                      [](T* grad, Vec<T> sum) { store(grad, sum > 0 ? load(grad) : Vec<T>{}); });
    }
    if (args.points_grad || args.wavevectors_grad) {
      find_slopes(in, tables, points.point_terms, first_band, bands);
    }
    if (args.points_grad) add_points_grad(args, points, first_wave, waves);
    if (args.wavevectors_grad) {
      add_wavevector_grads(in, points, waves, wavevector_sums + first_wave * in.dims);
    }
  }

 private:
  // One wave of one band, at kRun vectors of points.
  struct Wave {
    const T *grads, *cell_cos, *cell_sin;
    int64_t cells;
    Vec<T> point_cos[kRun], point_sin[kRun];

    // The part of the slope from the cells that a wide band has in lanes `lane`, `lane` + Span, ...
    // They are added as lane_sum adds them.
    template <int Span>
    GRIDOOD_INLINE void sum_lanes(int lane, Vec<T> (&sums)[kRun]) const {
      if constexpr (Span < kLanes<T>) {
        sum_lanes<2 * Span>(lane, sums);
        if (lane + Span >= cells) return;
        Vec<T> others[kRun];
        sum_lanes<2 * Span>(lane + Span, others);
        GRIDOOD_UNROLL
        for (int v = 0; v < kRun; ++v) sums[v] += others[v];
      } else {
        Vec<T> by_cos[kRun] = {}, by_sin[kRun] = {};
        int64_t p = lane;
        do {
          GRIDOOD_UNROLL
          for (int v = 0; v < kRun; ++v) {
            const Vec<T> grad = load_once(grads + p * kBlockPoints + v * kLanes<T>);
            by_cos[v] = multiply_add(grad, splat(cell_cos[p]), by_cos[v]);
            by_sin[v] = multiply_add(grad, splat(cell_sin[p]), by_sin[v]);
          }
        } while ((p += kLanes<T>) < cells);
        GRIDOOD_UNROLL
        for (int v = 0; v < kRun; ++v)
          sums[v] = by_sin[v] * point_cos[v] - by_cos[v] * point_sin[v];
      }
    }
  };

  void find_slopes(const GridCodeInputs& in, const CodeTables<T>& tables, const T* point_terms,
                   int64_t first_band, int64_t bands) const {
    T* to = slopes;
    for (int64_t f = 0; f < bands; ++f) {
      for (int64_t k = 0; k < in.waves; ++k, point_terms += 2 * kBlockPoints, to += kBlockPoints) {
        const T* cell_cos = tables.band(first_band + f) + 2 * k * tables.width;
        for (int n = 0; n < kBlockPoints; n += kRun * kLanes<T>) {
          const T* grads = passed.columns + f * in.cells * kBlockPoints + n;
          Wave wave{grads, cell_cos, cell_cos + tables.width, in.cells, {}, {}};
          GRIDOOD_UNROLL
          for (int v = 0; v < kRun; ++v) {
            wave.point_cos[v] = load(point_terms + n + v * kLanes<T>);
            wave.point_sin[v] = load(point_terms + kBlockPoints + n + v * kLanes<T>);
          }
          Vec<T> sums[kRun];
          wave.template sum_lanes<1>(0, sums);
          GRIDOOD_UNROLL
          for (int v = 0; v < kRun; ++v) store(to + n + v * kLanes<T>, sums[v]);
        }
      }
    }
  }

  static GRIDOOD_INLINE Vec<double> load_doubles(const T* from) {
    return __builtin_convertvector((load<T, kLanes<double>>(from)), Vec<double>);
  }

  void add_points_grad(const GridCodeBackward& args, const PointBlock<T>& points,
                       int64_t first_wave, int64_t waves) const {
    const int64_t dims = args.in.dims;
    for (int64_t d = 0; d < dims; ++d) {
      double* grad = args.points_grad + points.first * dims + d;
      double sums[kBlockPoints] = {};
      for (int64_t n = 0; n < points.count; ++n) sums[n] = grad[n * dims];
      for (int64_t wave = 0; wave < waves; ++wave) {
        const double rate = args.in.wavevectors[(first_wave + wave) * dims + d];
        GRIDOOD_UNROLL
        for (int n = 0; n < kBlockPoints; n += kLanes<double>) {
          store(sums + n, load(sums + n) + load_doubles(slopes + wave * kBlockPoints + n) * rate);
        }
      }
      for (int64_t n = 0; n < points.count; ++n) grad[n * dims] = sums[n];
    }
  }

  // The points are added in order, so here the lanes hold waves.
  void add_wavevector_grads(const GridCodeInputs& in, const PointBlock<T>& points, int64_t waves,
                            double* totals) const {
    constexpr int kVectors = kLanes<T> / kLanes<double>;
    const int64_t stride = round_up(waves, kLanes<T>);
    std::memset(slopes + waves * kBlockPoints, 0, (stride - waves) * kBlockPoints * sizeof(T));
    copy_transposed(slopes, kBlockPoints, stride, kBlockPoints, slopes_by_point, stride);
    for (int64_t first = 0; first < waves; first += kLanes<T>) {
      for (int64_t d = 0; d < in.dims; ++d) {
        const double* x = points.coordinates + d * kBlockPoints;
        Vec<double> sums[kVectors] = {};
        for (int64_t n = 0; n < points.count; ++n) {
          const T* from = slopes_by_point + n * stride + first;
          GRIDOOD_UNROLL
          for (int v = 0; v < kVectors; ++v)
            sums[v] += load_doubles(from + v * kLanes<double>) * x[n];
        }
        double by_wave[kLanes<T>];
        GRIDOOD_UNROLL
        for (int v = 0; v < kVectors; ++v) store(by_wave + v * kLanes<double>, sums[v]);
        for (int64_t i = 0; i < least<int64_t>(kLanes<T>, waves - first); ++i) {
          totals[(first + i) * in.dims + d] += by_wave[i];
        }
      }
    }
  }
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
