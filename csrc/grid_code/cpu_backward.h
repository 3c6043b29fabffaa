// The grid code's gradients on the CPU. A band's codes are point_terms^T cell_terms, so the
// gradient that passes the rectifier goes back to each factor by one more product.
#pragma once

#include "cpu/halves.h"
#include "grid_code/cpu_narrow_backward.h"
#include "grid_code/cpu_points.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// One worker's pass over one block of points in one band.
template <class T>
struct BandPass {
  const GridCodeBackward& args;
  const CodeTables<T>& tables;
  PointBlock<T> points;
  T* passed;    // (kBlockPoints, width): the gradient that passes; zero past N and P
  T* widened;   // (P): one row of a half-precision gradient
  T* by_point;  // (kBlockPoints, 2K rounded up to a tile): point_terms transposed

  void find_passed(int64_t f) const {
    const GridCodeInputs& in = args.in;
    const int64_t width = tables.width, cells = in.cells;
    for (int64_t n = 0; n < points.count; n += kTileRows) {
      for (int64_t p = 0; in.rectify && p < width; p += kTileVectors<T> * kLanes<T>) {
        with_tile<T>(width - p, [&](auto tile) GRIDOOD_INLINE_LAMBDA {
          sum_waves(tile, points.point_terms + n, tables.band(f) + p, tables.terms, width);
          tile.write(passed + n * width + p, width);
        });
      }
      for (int64_t r = n; r < n + kTileRows; ++r) {
        T* row = passed + r * width;
        if (r >= points.count) {
          std::memset(row, 0, width * sizeof(T));
          continue;
        }
        const int64_t offset = ((points.first + r) * in.bands + f) * cells;
        if (!is_half(in.dtype)) {
          const int64_t next = f + 1 < in.bands ? cells : (kBlockPoints * in.bands - f) * cells;
          prefetch(static_cast<const T*>(args.codes_grad) + offset + next, cells);
        }
        const T* given = read_row(args.codes_grad, offset, cells, in.dtype, widened);
        const bool rectify = in.rectify;
        const auto pass = [&](int64_t p, Vec<T> grad) GRIDOOD_INLINE_LAMBDA {
          store(row + p, rectify ? (load(row + p) > 0 ? grad : Vec<T>{}) : grad);
        };
        int64_t p = 0;
        for (; p + kLanes<T> <= cells; p += kLanes<T>) pass(p, load(given + p));
        if (p < cells) pass(p, load_first(given + p, int(cells - p)));
      }
    }
  }

  // Adds to the points' gradient, and to wavevector_sums (F, K, D) unless that is null.
  void add_angle_grads(int64_t f, double* wavevector_sums) const {
    const GridCodeInputs& in = args.in;
    const int64_t width = tables.width;
    for (int64_t k = 0; k < in.waves; ++k) {
      const T* cell_cos = tables.band(f) + 2 * k * width;
      const T* point_cos = points.point_terms + 2 * k * kBlockPoints;
      double slopes[kBlockPoints];
      for (int64_t n = 0; n < points.count; n += kTileRows) {
        Vec<T> by_cos[kTileRows] = {}, by_sin[kTileRows] = {};
        for (int64_t p = 0; p < width; p += kLanes<T>) {
          const Vec<T> cosine = load(cell_cos + p), sine = load(cell_cos + width + p);
          GRIDOOD_UNROLL
          for (int r = 0; r < kTileRows; ++r) {
            const Vec<T> grad = load(passed + (n + r) * width + p);
            by_cos[r] = multiply_add(grad, cosine, by_cos[r]);
            by_sin[r] = multiply_add(grad, sine, by_sin[r]);
          }
        }
        GRIDOOD_UNROLL
        for (int r = 0; r < kTileRows; ++r) {
          slopes[n + r] = lane_sum<T>(by_sin[r] * point_cos[n + r] -
                                      by_cos[r] * point_cos[kBlockPoints + n + r]);
        }
      }
      for (int64_t d = 0; d < in.dims; ++d) {
        const int64_t component = (f * in.waves + k) * in.dims + d;
        if (args.points_grad) {
          const double rate = in.wavevectors[component];
          double* grad = args.points_grad + points.first * in.dims + d;
          for (int64_t n = 0; n < points.count; ++n) grad[n * in.dims] += slopes[n] * rate;
        }
        if (wavevector_sums) {
          double sum = 0;
          const double* x = points.coordinates + d * kBlockPoints;
          for (int64_t n = 0; n < points.count; ++n) sum += slopes[n] * x[n];
          wavevector_sums[component] += sum;
        }
      }
    }
  }

  // Adds to phase_sums (F, K, width).
  void add_phase_grads(int64_t f, double* phase_sums) const {
    const int64_t width = tables.width, terms = tables.terms, stride = round_up(terms, kTileRows);
    const int64_t rows = round_up(points.count, kTileRows);
    for (int64_t j = 0; j < stride; ++j) {
      const T* from = points.point_terms + least(j, terms - 1) * kBlockPoints;
      for (int64_t n = 0; n < rows; ++n) by_point[n * stride + j] = from[n];
    }
    for (int64_t j = 0; j < terms; j += kTileRows) {
      for (int64_t p = 0; p < width; p += kTileVectors<T> * kLanes<T>) {
        with_tile<T>(width - p, [&](auto tile) GRIDOOD_INLINE_LAMBDA {
          tile.add_product(by_point + j, stride, passed + p, width, rows);
          GRIDOOD_UNROLL
          for (int r = 0; r < kTileRows; r += 2) {
            if (j + r == terms) break;
            const T* cell_cos = tables.band(f) + (j + r) * width + p;
            double* sums = phase_sums + (f * terms + j + r) / 2 * width + p;
            GRIDOOD_UNROLL
            for (int v = 0; v < tile.kVectors; ++v) {
              const int c = v * kLanes<T>;
              const Vec<T> slope = tile.at[r][v] * load(cell_cos + width + c) -
                                   tile.at[r + 1][v] * load(cell_cos + c);
              for (int i = 0; i < kLanes<T>; ++i) sums[c + i] += slope[i];
            }
          }
        });
      }
    }
  }

  // The same for each band of a strip, whose gradient has passed already.
  void add_strip_phase_grads(const Strip<T>& strip, int64_t first_band, int64_t bands,
                             double* phase_sums) const {
    const int64_t cells = args.in.cells;
    std::memset(passed, 0, kBlockPoints * tables.width * sizeof(T));
    BandPass band = *this;
    for (int64_t f = 0; f < bands; ++f, band.points.point_terms += tables.terms * kBlockPoints) {
      copy_transposed(strip.columns + f * cells * kBlockPoints, kBlockPoints, cells, kBlockPoints,
                      passed, tables.width);
      band.add_phase_grads(first_band + f, phase_sums);
    }
  }
};

template <class T>
void pull_back(const GridCodeBackward& args, Runtime& runtime) {
  const GridCodeInputs& in = args.in;
  const int64_t width = round_up(in.cells, kLanes<T>), waves = in.bands * in.waves;
  const int64_t wavevector_count = args.wavevectors_grad ? waves * in.dims : 0;
  const int64_t sum_count = round_up(wavevector_count + (args.phases_grad ? waves * width : 0), 8);
  // Each chunk of points keeps its own sums. The shapes set the chunks, so threads change nothing.
  constexpr int64_t kMostChunks = 64, kMostSums = 4 << 20;
  const int64_t blocks = ceil_div(in.count, kBlockPoints);
  const int64_t room = most<int64_t>(1, least(kMostChunks, kMostSums / (sum_count + 1)));
  const int64_t chunk_blocks = most<int64_t>(4, ceil_div(blocks, room));
  const int64_t chunks = ceil_div(blocks, chunk_blocks);

  struct Shared {
    CodeTables<T> tables;
    double* sums;  // (chunks, sum_count): wavevectors, then phases
  };
  const double cycles = chunk_blocks * kBlockPoints * waves * (8 + 4.0 * width / kLanes<T>);
  const int workers = useful_workers(runtime, chunks, cycles);
  struct Own {
    PointBlock<T> points;
    T *passed, *widened, *by_point;
    StripPass<T> strip;  // Empty for wide bands.
  };
  const bool narrow = in.cells <= 4 * kLanes<T>;
  const Scratch scratch(
      runtime, workers,
      [&](Arena& arena) { return Shared{{in, arena}, arena.take<double>(chunks * sum_count)}; },
      [&](Arena& arena) {
        return Own{{in, narrow ? kStripBands<T> : 1, arena},
                   arena.take<T>(kBlockPoints * width),
                   arena.take<T>(width),
                   arena.take<T>(kBlockPoints * round_up(2 * in.waves, kTileRows)),
                   {narrow ? in : GridCodeInputs{}, arena}};
      });
  Shared shared = scratch.shared();
  shared.tables.fill(in, runtime);

  share_out(runtime, workers, chunks, [&](int64_t chunk, int worker) {
    const Own own = scratch.own(worker);
    BandPass<T> pass{args, shared.tables, own.points, own.passed, own.widened, own.by_point};
    double* sums = shared.sums + chunk * sum_count;
    std::memset(sums, 0, sum_count * sizeof(double));
    for (int64_t b = chunk * chunk_blocks; b < least((chunk + 1) * chunk_blocks, blocks); ++b) {
      pass.points.read(in, b);
      if (args.points_grad) {
        std::memset(args.points_grad + pass.points.first * in.dims, 0,
                    pass.points.count * in.dims * sizeof(double));
      }
      for (int64_t f = 0; narrow && f < in.bands; f += kStripBands<T>) {
        const int64_t bands = least<int64_t>(kStripBands<T>, in.bands - f);
        own.strip.run(args, shared.tables, pass.points, f, bands, sums);
        if (!args.phases_grad) continue;
        pass.add_strip_phase_grads(own.strip.passed, f, bands, sums + wavevector_count);
      }
      for (int64_t f = 0; !narrow && f < in.bands; ++f) {
        pass.points.find_terms(in, shared.tables, f, 1);
        pass.find_passed(f);
        if (args.points_grad || args.wavevectors_grad) {
          pass.add_angle_grads(f, args.wavevectors_grad ? sums : nullptr);
        }
        if (args.phases_grad) pass.add_phase_grads(f, sums + wavevector_count);
      }
    }
  });

  double* total = shared.sums;
  for (int64_t chunk = 1; chunk < chunks; ++chunk) {
    for (int64_t i = 0; i < sum_count; ++i) total[i] += shared.sums[chunk * sum_count + i];
  }
  for (int64_t i = 0; i < wavevector_count; ++i) args.wavevectors_grad[i] = total[i];
  for (int64_t wave = 0; args.phases_grad && wave < waves; ++wave) {
    double* grad = args.phases_grad + wave / in.waves * in.cells * in.waves + wave % in.waves;
    const double* sums = total + wavevector_count + wave * width;
    for (int64_t p = 0; p < in.cells; ++p) grad[p * in.waves] = sums[p];
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
