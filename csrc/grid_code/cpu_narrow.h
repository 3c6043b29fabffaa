// Bands of few cells, which would leave a vector of cells mostly empty. Here a vector holds one
// cell at several points, and the codes are transposed on their way to or from memory.
//
// Every value takes the same operations in the same order as in a wide band, so the choice between
// the two layouts never changes a bit.
#pragma once

#include "cpu/halves.h"
#include "grid_code/cpu_points.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// Bands taken together. Their cells fill whole vectors, whatever P is.
template <class T>
constexpr int kStripBands = kLanes<T>;

template <class T>
GRIDOOD_INLINE void transpose_square(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
#if GRIDOOD_AVX2
  if constexpr (sizeof(T) == 4) {
    // Loading by halves does the one step that crosses them, and that is the slow one.
    GRIDOOD_UNROLL
    for (int c = 0; c < 8; c += 4) {
      __m256 in[4];
      GRIDOOD_UNROLL
      for (int r = 0; r < 4; ++r) {
        in[r] = _mm256_loadu2_m128(from + (r + 4) * from_stride + c, from + r * from_stride + c);
      }
      const __m256 low01 = _mm256_unpacklo_ps(in[0], in[1]);
      const __m256 low23 = _mm256_unpacklo_ps(in[2], in[3]);
      const __m256 high01 = _mm256_unpackhi_ps(in[0], in[1]);
      const __m256 high23 = _mm256_unpackhi_ps(in[2], in[3]);
      store(to + c * to_stride, _mm256_shuffle_ps(low01, low23, 0x44));
      store(to + (c + 1) * to_stride, _mm256_shuffle_ps(low01, low23, 0xee));
      store(to + (c + 2) * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
      store(to + (c + 3) * to_stride, _mm256_shuffle_ps(high01, high23, 0xee));
    }
    return;
  }
#endif
  Vec<T> rows[kLanes<T>];
  GRIDOOD_UNROLL
  for (int r = 0; r < kLanes<T>; ++r) rows[r] = load(from + r * from_stride);
  transpose<T>(rows);
  GRIDOOD_UNROLL
  for (int r = 0; r < kLanes<T>; ++r) store(to + r * to_stride, rows[r]);
}

// to[c][r] = from[r][c]. Nothing outside the rows and columns is touched.
template <class T>
__attribute__((noinline)) void copy_transposed(const T* from, int64_t from_stride, int64_t rows,
                                               int64_t columns, T* to, int64_t to_stride) {
  constexpr int kSide = kLanes<T>;
  if (rows < kSide || columns < kSide) {
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) to[c * to_stride + r] = from[r * from_stride + c];
    }
    return;
  }
  for (int64_t next_column = 0; next_column < columns; next_column += kSide) {
    for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
      // The last square overlaps the one before it.
      const int64_t r = least(next_row, rows - kSide), c = least(next_column, columns - kSide);
      transpose_square(from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
    }
  }
}

// Finds a strip's terms, and meanwhile fetches as much of the next block's codes as the strip has.
template <class T>
void find_strip_terms(const GridCodeInputs& in, const CodeTables<T>& tables,
                      const PointBlock<T>& points, int64_t first_band, int64_t bands,
                      const void* codes) {
  const int64_t band_bytes = kBlockPoints * in.cells * (is_half(in.dtype) ? 2 : sizeof(T));
  const int64_t bands_before = (points.first / kBlockPoints + 1) * in.bands + first_band;
  const bool is_last = points.first + kBlockPoints >= in.count;
  const SpreadPrefetch ahead{uintptr_t(codes) + bands_before * band_bytes,
                             is_last ? 0 : band_bytes / (2 * in.waves)};
  points.template find_first_terms<kBlockPoints>(in, tables, first_band, bands, ahead);
}

// Calls use(place in `columns`, cells before rectifying) for each vector of a band.
template <class T, class Use>
GRIDOOD_INLINE void sum_band(const T* point_terms, const T* cell_terms, int64_t terms,
                             int64_t width, int64_t cells, T* columns, Use use) {
  constexpr int kRun = least(4, kBlockPoints / kLanes<T>);  // Vectors of points side by side.
  for (int64_t p = 0; p < cells; ++p) {
    for (int n = 0; n < kBlockPoints; n += kRun * kLanes<T>) {
      Vec<T> sums[kRun];
      GRIDOOD_UNROLL
      for (int v = 0; v < kRun; ++v)
        sums[v] = load(point_terms + n + v * kLanes<T>) * cell_terms[p];
      for (int64_t j = 1; j < terms; ++j) {
        const Vec<T> factor = splat(cell_terms[j * width + p]);
        const T* from = point_terms + j * kBlockPoints + n;
        GRIDOOD_UNROLL
        for (int v = 0; v < kRun; ++v)
          sums[v] = multiply_add(load(from + v * kLanes<T>), factor, sums[v]);
      }
      GRIDOOD_UNROLL
      for (int v = 0; v < kRun; ++v) use(columns + p * kBlockPoints + n + v * kLanes<T>, sums[v]);
    }
  }
}

// The same for three waves, where all the terms of two vectors of points fit in registers.
template <class T, class Use>
GRIDOOD_INLINE void sum_hexagonal_band(const T* point_terms, const T* cell_terms, int64_t width,
                                       int64_t cells, T* columns, Use use) {
  constexpr int kTerms = 6;
  for (int n = 0; n < kBlockPoints; n += 2 * kLanes<T>) {
    Vec<T> first[kTerms], second[kTerms];
    GRIDOOD_UNROLL
    for (int j = 0; j < kTerms; ++j) {
      const T* from = point_terms + j * kBlockPoints + n;
      first[j] = load_once(from), second[j] = load_once(from + kLanes<T>);
    }
    for (int64_t p = 0; p < cells; ++p) {
      Vec<T> a = first[0] * cell_terms[p], b = second[0] * cell_terms[p];
      GRIDOOD_UNROLL
      for (int j = 1; j < kTerms; ++j) {
        const Vec<T> term = splat(cell_terms[j * width + p]);
        a = multiply_add(first[j], term, a), b = multiply_add(second[j], term, b);
      }
      use(columns + p * kBlockPoints + n, a);
      use(columns + p * kBlockPoints + n + kLanes<T>, b);
    }
  }
}

// One worker's cells, or their gradients, for a block of points in a strip of bands.
template <class T>
struct Strip {
  T* columns;  // (kStripBands P, kBlockPoints)
  T* rows;     // (kBlockPoints, kStripBands P), for the 16-bit types

  Strip(const GridCodeInputs& in, Arena& arena)
      : columns(arena.take<T>(kStripBands<T> * in.cells * kBlockPoints)),
        rows(arena.take<T>(kStripBands<T> * in.cells * kBlockPoints)) {}

  // sum_band for each band of the strip.
  template <class Use>
  GRIDOOD_INLINE void each_sum(const GridCodeInputs& in, const CodeTables<T>& tables,
                               const T* point_terms, int64_t first_band, int64_t bands,
                               Use use) const {
    const int64_t width = tables.width, terms = tables.terms, cells = in.cells;
    T* band = columns;
    for (int64_t f = first_band; f < first_band + bands; ++f) {
      if (terms == 6) {
        sum_hexagonal_band(point_terms, tables.band(f), width, cells, band, use);
      } else {
        sum_band(point_terms, tables.band(f), terms, width, cells, band, use);
      }
      point_terms += terms * kBlockPoints, band += cells * kBlockPoints;
    }
  }

  // Stores `width` columns of `count` points, from element `offset` of the codes.
  void write(const GridCodeInputs& in, int64_t count, int64_t width, void* codes,
             int64_t offset) const {
    const int64_t row = in.bands * in.cells;
    if (!is_half(in.dtype)) {
      return copy_transposed(columns, kBlockPoints, width, count, (T*)codes + offset, row);
    }
    copy_transposed(columns, kBlockPoints, width, count, rows, width);
    for (int64_t n = 0; n < count; ++n) {
      write_row(rows + n * width, width, in.dtype, codes, offset + n * row);
    }
  }

  // The reverse, with zeros past the last point.
  void read(const GridCodeInputs& in, int64_t count, int64_t width, const void* codes,
            int64_t offset) const {
    const int64_t row = in.bands * in.cells;
    if (count < kBlockPoints) std::memset(columns, 0, width * kBlockPoints * sizeof(T));
    if (!is_half(in.dtype)) {
      return copy_transposed((const T*)codes + offset, row, count, width, columns, kBlockPoints);
    }
    for (int64_t n = 0; n < count; ++n) {
      read_row(codes, offset + n * row, width, in.dtype, rows + n * width);
    }
    copy_transposed(rows, width, count, width, columns, kBlockPoints);
  }
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
