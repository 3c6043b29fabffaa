// The angles of a block of points, and their cosines and sines.
#pragma once

#include "grid_code/cpu_waves.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

struct LowWords {
  static constexpr int of(int i) { return 2 * i + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__); }
};

// A vector of near angles x . rates, as 32-bit fractions of a turn. x is (D, kBlockPoints).
GRIDOOD_INLINE Mask<float> near_turns(const double* x, const Turns* rates, int64_t dims) {
  // Beside this number, the low word of a float64 is exactly its fraction.
  Vec<double> first = splat(0x1.8p20), second = first;
  for (int64_t d = 0; d < dims; ++d, x += kBlockPoints) {
    first = multiply_add(load(x), splat(rates[d].hi), first);
    second = multiply_add(load(x + kLanes<double>), splat(rates[d].hi), second);
  }
#if GRIDOOD_AVX2
  // GCC would permute each vector across its halves, which is slow on AMD.
  const auto fractions =
      _mm256_permute4x64_pd(__m256d(_mm256_shuffle_ps(__m256(first), __m256(second), 0x88)), 0xd8);
#else
  const auto fractions = shuffle<LowWords>(Vec<float>(first), Vec<float>(second),
                                           std::make_integer_sequence<int, kLanes<float> >{});
#endif
  return Mask<float>(fractions);
}

// Of such fractions. Dropping half turns changes the sign alone.
GRIDOOD_INLINE void near_cos_sin(Mask<float> fractions, Vec<float>& cosine, Vec<float>& sine) {
  // Minimax polynomials in quarter turns from -1 to 1. In float32 they are within 2.5e-7.
  constexpr float kEven[] = {1, -1.23369884f, 0.253653198f, -0.0208139662f, 0.000859689957f};
  constexpr float kOdd[] = {1.57079625f, -0.645963371f, 0.079688482f, -0.00467222789f,
                            0.000150820561f};
  using Words = Vec<uint32_t>;
  const Words doubled = Words(fractions) + Words(fractions);
  const Words sign = (doubled ^ Words(fractions)) & 0x80000000;
  const Vec<float> rest = __builtin_convertvector(Mask<float>(doubled), Vec<float>) * 0x1p-31f;
  const Vec<float> square = rest * rest;
  Vec<float> even = splat(kEven[4]), odd = splat(kOdd[4]);
  GRIDOOD_UNROLL
  for (int i = 3; i >= 0; --i) {
    even = multiply_add(even, square, splat(kEven[i]));
    odd = multiply_add(odd, square, splat(kOdd[i]));
  }
  cosine = Vec<float>(Words(even) ^ sign);
  sine = odd * Vec<float>(Words(rest) ^ sign);
}

// Fetches memory a few lines at a time, so that the wait for it is spread over other work.
struct SpreadPrefetch {
  uintptr_t next = 0;
  int64_t bytes = 0;  // For each step.

  GRIDOOD_INLINE void step() {
    for (const uintptr_t end = next + bytes; next < end; next += 64) {
      __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
    }
  }
};

// One block of points, and the cosines and sines of their angles in a few bands.
template <class T>
struct PointBlock {
  double* coordinates;  // (D, kBlockPoints); places past the last point repeat it
  T* point_terms;       // (bands, 2K, kBlockPoints)
  int64_t first = 0, count = 0;
  float* sizes;  // (kBlockPoints): the sum of a point's magnitudes, or infinity for NaN
  float least_size = 0, most_size = 0;

  PointBlock(const GridCodeInputs& in, int64_t bands, Arena& arena)
      : coordinates(arena.take<double>(in.dims * kBlockPoints)),
        point_terms(arena.take<T>(bands * 2 * in.waves * kBlockPoints)),
        sizes(arena.take<float>(kBlockPoints)) {}

  void read(const GridCodeInputs& in, int64_t block) {
    read(in, block, [&](int64_t n) { return Point{in.points, n * in.dims, 1}; });
  }

  void read(const GridCodeForward& args, int64_t block) {
    if (!args.has_tokens()) return read(args.in, block);
    read(args.in, block, [&](int64_t n) { return args.point(n); });
  }

  template <class Locate>
  void read(const GridCodeInputs& in, int64_t block, Locate locate) {
    first = block * kBlockPoints;
    count = least<int64_t>(kBlockPoints, in.count - first);
    for (int64_t n = 0; n < kBlockPoints; ++n) {
      const Point point = locate(first + least(n, count - 1));
      for (int64_t d = 0; d < in.dims; ++d) coordinates[d * kBlockPoints + n] = point[d];
    }
    if constexpr (sizeof(T) == 4) find_sizes(in.dims);
  }

  // Fills the block's places, or only the first vector of them if that holds all its points.
  void find_terms(const GridCodeInputs& in, const CodeTables<T>& tables, int64_t first_band,
                  int64_t bands) const {
    constexpr int kFew = most(kLanes<T>, kTileRows);
    if (count > kFew) return find_first_terms<kBlockPoints>(in, tables, first_band, bands, {});
    find_first_terms<kFew>(in, tables, first_band, bands, {});
  }

  // `ahead` takes two steps for each wave.
  template <int Places>
  void find_first_terms(const GridCodeInputs& in, const CodeTables<T>& tables, int64_t first_band,
                        int64_t bands, SpreadPrefetch ahead) const {
    const int64_t waves = bands * in.waves;
    const double* __restrict const x = coordinates;
    T* const terms = point_terms;
    const float* const near_sizes = tables.near_sizes + first_band * in.waves;
    const float smallest = least_size, largest = most_size;
    // Exact turns wait in the cosines' place, and near ones in the sines'.
    const auto find_turns = [&](int64_t dims) GRIDOOD_INLINE_LAMBDA {
      const Turns* rates = tables.rates + first_band * in.waves * dims;
      for (int64_t wave = 0; wave < waves; ++wave, rates += dims) {
        T *const cosines = terms + 2 * wave * kBlockPoints, *const sines = cosines + kBlockPoints;
        const float near_size = near_sizes[wave];
        ahead.step();
        if constexpr (sizeof(T) == 4) {
          if (smallest < near_size) {
            GRIDOOD_UNROLL
            for (int n = 0; n < Places; n += kLanes<T>) {
              store(sines + n, Vec<T>(near_turns(x + n, rates, dims)));
            }
            if (largest < near_size) continue;
          }
        }
        GRIDOOD_UNROLL
        for (int n = 0; n < Places; n += kLanes<double>) {
          Vec<double> turns = part_turn(load(x + n), rates[0]);
          for (int64_t d = 1; d < dims; ++d) {
            turns += part_turn(load(x + d * kBlockPoints + n), rates[d]);
          }
          store_doubles(cosines + n, turns - nearest_integer(turns));
        }
      }
    };
    // A constant unrolls the loops for points in the plane.
    in.dims == 2 ? find_turns(2) : find_turns(in.dims);

    for (int64_t wave = 0; wave < waves; ++wave) {
      T *const cosines = terms + 2 * wave * kBlockPoints, *const sines = cosines + kBlockPoints;
      const float near_size = near_sizes[wave];
      ahead.step();
      if constexpr (sizeof(T) == 4) {
        if (largest < near_size) {
          GRIDOOD_UNROLL
          for (int n = 0; n < Places; n += kLanes<T>) {
            Vec<T> cosine, sine;
            near_cos_sin(Mask<T>(load(sines + n)), cosine, sine);
            store(cosines + n, cosine), store(sines + n, sine);
          }
          continue;
        }
      }
      for (int n = 0; n < Places; n += kLanes<T>) {
        Vec<T> cosine, sine;
        cos_sin<T>(load(cosines + n), cosine, sine);
        if constexpr (sizeof(T) == 4) {
          // Each point chooses for itself, so that its code does not depend on the batch.
          if (smallest < near_size) {
            const Mask<T> is_near = load(sizes + n) < near_size;
            Vec<T> near_cosine, near_sine;
            near_cos_sin(Mask<T>(load(sines + n)), near_cosine, near_sine);
            cosine = is_near ? near_cosine : cosine, sine = is_near ? near_sine : sine;
          }
        }
        store(cosines + n, cosine), store(sines + n, sine);
      }
    }
  }

 private:
  void find_sizes(int64_t dims) {
    for (int n = 0; n < kBlockPoints; n += kLanes<double>) {
      Vec<double> size{};
      for (int64_t d = 0; d < dims; ++d)
        size += magnitude<double>(load(coordinates + d * kBlockPoints + n));
      store_doubles(sizes + n, size < 0x1p127 ? size : splat(__builtin_inf()));
    }
    least_size = most_size = sizes[0];
    for (int n = 1; n < kBlockPoints; ++n) {
      least_size = least(least_size, sizes[n]), most_size = most(most_size, sizes[n]);
    }
  }
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
