// The grid code on the CPU: per band, a product of the points' terms with the cells' terms.
#pragma once

#include "cpu/halves.h"
#include "grid_code/cpu_narrow.h"
#include "grid_code/cpu_points.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// Writes `bands` bands of four points, whose rows start at `to`, `stride` apart. A band narrower
// than a vector writes a whole one.
template <class T>
void write_cells(const T* point_terms, const CodeTables<T> tables, int64_t first_band,
                 int64_t bands, int64_t cells, T floor, T* to, int64_t stride) {
  const int64_t whole = cells / kLanes<T> * kLanes<T>;
  for (int64_t f = first_band; f < first_band + bands; ++f) {
    const auto write_at = [&](int64_t p, int64_t columns) GRIDOOD_INLINE_LAMBDA {
      with_tile<T>(columns, [&](auto tile) GRIDOOD_INLINE_LAMBDA {
        sum_waves(tile, point_terms, tables.band(f) + p, tables.terms, tables.width);
        tile.each([&](Vec<T>& x, int, int) GRIDOOD_INLINE_LAMBDA { x = larger(splat(floor), x); });
        tile.write(to + p, stride);
      });
    };
    constexpr int64_t kWide = kTileVectors<T> * kLanes<T>;
    int64_t p = 0;
    for (; p + kWide <= whole; p += kWide) write_at(p, kWide);
    if (p < whole) write_at(p, least(whole - p, kWide - kLanes<T>));
    // The last vector overlaps the one before it.
    if (whole < cells) write_at(most<int64_t>(0, cells - kLanes<T>), 1);
    point_terms += tables.terms * kBlockPoints, to += cells;
  }
}

// The same for three waves, where all the terms of two points fit in registers.
template <class T>
void write_hexagonal_cells(const T* point_terms, const CodeTables<T> tables, int64_t first_band,
                           int64_t bands, int64_t cells, T floor, T* to, int64_t stride) {
  constexpr int kTerms = 6;
  const int64_t last = most<int64_t>(0, cells - kLanes<T>);
  for (int n = 0; n < kTileRows; n += 2) {
    for (int64_t f = 0; f < bands; ++f) {
      Vec<T> first[kTerms], second[kTerms];
      GRIDOOD_UNROLL
      for (int j = 0; j < kTerms; ++j) {
        const T* pair = point_terms + (f * kTerms + j) * kBlockPoints + n;
        first[j] = splat(pair[0]), second[j] = splat(pair[1]);
      }
      const T* cell_terms = tables.band(first_band + f);
      T* row = to + n * stride + f * cells;
      // Where whole rows follow one another, fetch the next two, in order, while writing these.
      const T* ahead = stride == bands * cells ? row + 2 * stride + f * cells : row;
      const auto write_at = [&](int64_t p) GRIDOOD_INLINE_LAMBDA {
        Vec<T> term = load_once(cell_terms + p), a = first[0] * term, b = second[0] * term;
        GRIDOOD_UNROLL
        for (int j = 1; j < kTerms; ++j) {
          term = load_once(cell_terms + j * tables.width + p);
          a = multiply_add(first[j], term, a), b = multiply_add(second[j], term, b);
        }
        __builtin_prefetch(ahead + 2 * p);
        store(row + p, larger(splat(floor), a));
        store(row + stride + p, larger(splat(floor), b));
      };
      for (int64_t p = 0; p < last; p += kLanes<T>) write_at(p);
      write_at(last);
    }
  }
}

// For cells that were just written, and so are still in the nearest cache.
template <class T>
void standardize(T* cells, int64_t count, const Tokens& tokens) {
  const T mean = tokens.mean[0], deviation = tokens.deviation[0];
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>)
    store(cells + i, (load(cells + i) - mean) / deviation);
  for (; i < count; ++i) cells[i] = (cells[i] - mean) / deviation;
}

template <class T>
void encode_narrow(const GridCodeForward& args, Runtime& runtime) {
  const GridCodeInputs& in = args.in;
  const int64_t row = in.bands * in.cells, blocks = ceil_div(in.count, kBlockPoints);
  const int64_t group = least<int64_t>(in.bands, 16 * kStripBands<T>);
  const int64_t groups = ceil_div(in.bands, group);

  struct Own {
    PointBlock<T> points;
    Strip<T> strip;
  };
  const double cycles = kBlockPoints * group * in.waves * (20 + 2.0 * in.cells) / kLanes<T>;
  const int workers = useful_workers(runtime, blocks * groups, cycles);
  const Scratch scratch(
      runtime, workers, [&](Arena& arena) { return CodeTables<T>(in, arena); },
      [&](Arena& arena) { return Own{{in, kStripBands<T>, arena}, {in, arena}}; });
  CodeTables<T> tables = scratch.shared();
  tables.fill(in, runtime, args.table);

  share_out(runtime, workers, blocks * groups, [&](int64_t item, int worker) {
    Own own = scratch.own(worker);
    own.points.read(args, item / groups);
    const int64_t begin = item % groups * group, end = least(begin + group, in.bands);
    for (int64_t f = begin; f < end; f += kStripBands<T>) {
      const int64_t bands = least<int64_t>(kStripBands<T>, end - f), width = bands * in.cells;
      const int64_t offset = own.points.first * row + f * in.cells;
      find_strip_terms(in, tables, own.points, f, bands, args.codes);
      const auto sum_cells = [&](auto use) GRIDOOD_INLINE_LAMBDA {
        own.strip.each_sum(in, tables, own.points.point_terms, f, bands, use);
      };
      if (in.rectify) {
        sum_cells([](T* to, Vec<T> sum) { store(to, larger(Vec<T>{}, sum)); });
      } else {
        sum_cells([](T* to, Vec<T> sum) { store(to, sum); });
      }
      if (args.has_tokens()) standardize(own.strip.columns, width * kBlockPoints, args.tokens);
      own.strip.write(in, own.points.count, width, args.codes, offset);
    }
  });
}

template <class T>
void encode(const GridCodeForward& args, Runtime& runtime) {
  const GridCodeInputs& in = args.in;
  // A strip works on a whole block of points, however few there are.
  const bool narrow = in.cells < 3 * kLanes<T> && in.count >= kBlockPoints / 2;
  if (narrow) return encode_narrow<T>(args, runtime);
  const int64_t terms = 2 * in.waves, row = in.bands * in.cells;
  // Bands go in groups whose table stays in cache, and rows are written as long as that allows.
  constexpr int64_t kGroupBytes = 64 << 10;
  const int64_t band_bytes = terms * (in.cells + kBlockPoints) * sizeof(T);
  const int64_t group = least(in.bands, most<int64_t>(1, kGroupBytes / band_bytes));
  const int64_t groups = ceil_div(in.bands, group), blocks = ceil_div(in.count, kBlockPoints);
  const int64_t staging_row = round_up(group * in.cells, kLanes<T>) + kLanes<T>;
  const bool in_place = !is_half(in.dtype) && in.cells >= kLanes<T>;
  const auto write = in.waves == 3 ? write_hexagonal_cells<T> : write_cells<T>;
  const T floor = in.rectify ? 0 : -__builtin_inf();

  struct Own {
    PointBlock<T> points;
    T* staging;  // (kTileRows, staging_row)
  };
  const double cycles = kBlockPoints * group * terms * (2 + 0.6 * in.cells / kLanes<T>);
  const int workers = useful_workers(runtime, blocks * groups, cycles);
  const Scratch scratch(
      runtime, workers, [&](Arena& arena) { return CodeTables<T>(in, arena); },
      [&](Arena& arena) {
        return Own{{in, group, arena}, arena.take<T>(kTileRows * staging_row)};
      });
  CodeTables<T> tables = scratch.shared();
  tables.fill(in, runtime, args.table);

  share_out(runtime, workers, blocks * groups, [&](int64_t item, int worker) {
    Own own = scratch.own(worker);
    const int64_t f = item % groups * group, bands = least(group, in.bands - f);
    own.points.read(args, item / groups);
    own.points.find_terms(in, tables, f, bands);
    for (int64_t n = 0; n < own.points.count; n += kTileRows) {
      const int64_t offset = (own.points.first + n) * row + f * in.cells;
      const int64_t rows = least<int64_t>(kTileRows, own.points.count - n);
      const bool direct = in_place && rows == kTileRows;
      write(own.points.point_terms + n, tables, f, bands, in.cells, floor,
            direct ? static_cast<T*>(args.codes) + offset : own.staging,
            direct ? row : staging_row);
      for (int64_t r = 0; !direct && r < rows; ++r) {
        write_row(own.staging + r * staging_row, bands * in.cells, in.dtype, args.codes,
                  offset + r * row);
      }
      if (!args.has_tokens()) continue;
      // Whole rows follow one another, and go as one.
      const int64_t joined = bands == in.bands ? rows : 1;
      for (int64_t r = 0; r < rows; r += joined) {
        standardize(static_cast<T*>(args.codes) + offset + r * row, joined * bands * in.cells,
                    args.tokens);
      }
    }
  });
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
