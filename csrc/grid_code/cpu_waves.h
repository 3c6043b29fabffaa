// The grid code's sines and cosines, and the tables that hold those of the phases for one call.
#pragma once

#include "cpu/tile.h"
#include "cpu/workers.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// Points are handled this many at a time.
constexpr int kBlockPoints = 32;

// The Taylor coefficient of t^power in sin or cos of t turns.
constexpr double turn_term(int power) {
  long double term = 1;
  for (int i = 1; i <= power; ++i) term *= 4 * 1.57079632679489661923132169163975144L / i;
  return double(power & 2 ? -term : term);
}

template <class T, int Power, int Last>
GRIDOOD_INLINE Vec<T> series(Vec<T> square) {
  constexpr T term = turn_term(Power);
  if constexpr (Power + 2 > Last) {
    return splat(term);
  } else {
    return multiply_add(series<T, Power + 2, Last>(square), square, splat(term));
  }
}

// For turns within half a turn of zero.
template <class T>
GRIDOOD_INLINE void cos_sin(Vec<T> turns, Vec<T>& cosine, Vec<T>& sine) {
  constexpr int kLastPower = sizeof(T) == 4 ? 9 : 16, kSignBit = 8 * sizeof(T) - 1;
  using Unsigned = Vec<std::make_unsigned_t<Bits<T>>>;
  // Adding this rounds to a whole number of quarters, and leaves that number in the low bits.
  constexpr T kRounder = sizeof(T) == 4 ? 0x1.8p21 : 0x1.8p50;
  const Vec<T> shifted = turns + kRounder, rest = turns - (shifted - kRounder);
  const Vec<T> even = series<T, 0, kLastPower>(rest * rest);
  const Vec<T> odd = series<T, 1, kLastPower>(rest * rest) * rest;
  const auto quadrant = Unsigned(shifted);
#if GRIDOOD_AVX2
  if constexpr (sizeof(T) == 4) {
    // The permutation looks up a sign by the two low bits.
    const auto with_sign = [&](Vec<T> size, Vec<T> signs) {
      return _mm256_xor_ps(size, _mm256_permutevar_ps(signs, __m256i(quadrant)));
    };
    const auto swap = Vec<T>(quadrant << kSignBit);
    cosine =
        with_sign(_mm256_blendv_ps(even, odd, swap), Vec<T>{0, -0.f, -0.f, 0, 0, -0.f, -0.f, 0});
    sine = with_sign(_mm256_blendv_ps(odd, even, swap), Vec<T>{0, 0, -0.f, -0.f, 0, 0, -0.f, -0.f});
    return;
  }
#endif
  const Mask<T> swap = Mask<T>(quadrant << kSignBit) < 0;
  cosine = Vec<T>(Unsigned(swap ? odd : even) ^ (quadrant + 1) >> 1 << kSignBit);
  sine = Vec<T>(Unsigned(swap ? even : odd) ^ quadrant >> 1 << kSignBit);
}

// x * rate, less its whole turns.
GRIDOOD_INLINE Vec<double> part_turn(Vec<double> x, Turns rate) {
  const Vec<double> hi = splat(rate.hi);
  return multiply_add(x, splat(rate.lo), exact_multiply_add(x, hi, -nearest_integer(x * hi)));
}

// An angle of fewer turns than this is near: one float64 holds it to 2^-32 of a turn.
constexpr double kNearTurns = 0x1p18;

template <class T>
GRIDOOD_INLINE void store_doubles(T* to, Vec<double> values) {
  store(to, __builtin_convertvector(values, Vec<T, kLanes<double>>));
}

GRIDOOD_INLINE void phase_cos_sin(Vec<double> radians, Vec<double>& cosine, Vec<double>& sine) {
  const Vec<double> turns = part_turn(radians, to_turns(1));
  cos_sin<double>(turns - nearest_integer(turns), cosine, sine);
}

void tabulate_phases(const GridPhaseTable& args, Runtime&) {
  const int64_t size = args.columns * args.waves;
  const double share = 1.0 / args.waves;
  for (int64_t first = 0; first < size; first += kLanes<double>) {
    const int count = least<int64_t>(kLanes<double>, size - first);
    Vec<double> radians{}, cosine, sine;
    for (int i = 0; i < count; ++i) radians[i] = args.phases[first + i];
    phase_cos_sin(radians, cosine, sine);
    cosine *= share, sine *= share;
    for (int i = 0; i < count; ++i) {
      args.table[first + i] = {radians[i], float(cosine[i]), float(sine[i]), cosine[i], sine[i]};
    }
  }
}

// What all points share. A band's 2K terms are, for each wave, a cosine and then a sine.
template <class T>
struct CodeTables {
  int64_t terms, width;     // 2K, and P rounded up to whole vectors
  Turns* rates;             // (F, K, D): the wavevectors in turns
  float* near_sizes;        // (F, K): a point below this size has a near angle
  T* cell_terms;            // (F, 2K, width): cos(phase) / K and -sin(phase) / K; zero past P
  int64_t band_stride = 0;  // Zero when all bands have the same phases, as is usual.

  CodeTables(const GridCodeInputs& in, Arena& arena)
      : terms(2 * in.waves),
        width(round_up(in.cells, kLanes<T>)),
        rates(arena.take<Turns>(in.bands * in.waves * in.dims)),
        near_sizes(arena.take<float>(in.bands * in.waves)),
        cell_terms(arena.take<T>(in.bands * terms * width)) {}

  T* band(int64_t f) const { return cell_terms + f * band_stride; }

  void fill(const GridCodeInputs& in, Runtime& runtime, const PhaseEntry* table = nullptr) {
    for (int64_t i = 0; i < in.bands * in.waves * in.dims; ++i)
      rates[i] = to_turns(in.wavevectors[i]);
    fill_near_sizes(in);
    const auto* phases = static_cast<const char*>(in.phases.data);
    const int64_t bytes = in.cells * in.waves * (in.phases.dtype == Dtype::float32 ? 4 : 8);
    const bool alike = std::memcmp(phases, phases + bytes, (in.bands - 1) * bytes) == 0;
    band_stride = alike ? 0 : terms * width;
    const int64_t distinct = alike ? 1 : in.bands;
    const int workers = useful_workers(runtime, distinct, 10.0 * in.waves * width);
    share_out(runtime, workers, distinct, [&](int64_t f, int) {
      if (!table || !copy_band(in, table, f)) fill_band(in, f);
    });
  }

 private:
  // The route for near angles rounds differently. The studies' codes, which are rectified or have
  // one wave, do without it, because a seed must go on giving the same weights.
  void fill_near_sizes(const GridCodeInputs& in) const {
    const bool allowed = sizeof(T) == 4 && !in.rectify && in.waves > 1;
    for (int64_t wave = 0; wave < in.bands * in.waves; ++wave) {
      double size = 0x1p-100;  // Keeps the quotient within float32.
      for (int64_t d = 0; d < in.dims; ++d) size += __builtin_fabs(rates[wave * in.dims + d].hi);
      near_sizes[wave] = allowed ? float(kNearTurns / size) : 0;
    }
  }

  // Whether the table holds all of this band's phases.
  bool copy_band(const GridCodeInputs& in, const PhaseEntry* table, int64_t f) const {
    const Numbers phases = in.phases;
    const int64_t cells = in.cells, waves = in.waves;
    for (int64_t k = 0; k < waves; ++k) {
      T *cosines = band(f) + 2 * k * width, *sines = cosines + width;
      for (int64_t p = 0, i = f * cells * waves + k; p < cells; ++p, i += waves) {
        const PhaseEntry& entry = table[i];
        if (!entry.is_of(phases[i])) return false;
        cosines[p] = sizeof(T) == 4 ? entry.cos32 : entry.cos64;
        sines[p] = -(sizeof(T) == 4 ? entry.sin32 : entry.sin64);
      }
      for (int64_t p = cells; p < width; ++p) cosines[p] = sines[p] = 0;
    }
    return true;
  }

  void fill_band(const GridCodeInputs& in, int64_t f) const {
    constexpr int kRun = 64;
    for (int64_t k = 0; k < in.waves; ++k) {
      T* cosines = band(f) + 2 * k * width;
      for (int64_t start = 0; start < width; start += kRun) {
        double radians[kRun] = {};
        const int64_t first = (f * in.cells + start) * in.waves + k;
        const int64_t count = least<int64_t>(kRun, in.cells - start);
        for (int64_t i = 0; i < count; ++i) radians[i] = in.phases[first + i * in.waves];
        for (int64_t i = 0; i < least<int64_t>(kRun, width - start); i += kLanes<double>) {
          Vec<double> cosine, sine;
          phase_cos_sin(load(radians + i), cosine, sine);
          const Vec<double> share =
              lane_numbers<double>() < count - i ? splat(1.0 / in.waves) : splat(0.0);
          store_doubles(cosines + start + i, cosine * share);
          store_doubles(cosines + width + start + i, -sine * share);
        }
      }
    }
  }
};

// A tile of codes before rectifying.
template <class T, int Vectors>
GRIDOOD_INLINE void sum_waves(Tile<T, Vectors>& tile, const T* point_terms, const T* cell_terms,
                              int64_t terms, int64_t width) {
  tile.template add_term<true>(point_terms, cell_terms);
  tile.add_term(point_terms + kBlockPoints, cell_terms + width);
  tile.add_product(point_terms + 2 * kBlockPoints, kBlockPoints, cell_terms + 2 * width, width,
                   terms - 2);
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
