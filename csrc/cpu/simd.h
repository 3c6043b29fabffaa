// Vectors for one SIMD level, named by GRIDOOD_LEVEL and GRIDOOD_VECTOR_BYTES wide.
//
// Every level compiles the same source with its own flags. All of it has internal linkage, and uses
// no inline function of the standard library, so the linker cannot mix one level into another.
// Contraction is off: a multiply-add is fused only where it is written so, and never by accident.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "common/numbers.h"

#if defined(__AVX512F__) && GRIDOOD_VECTOR_BYTES == 64
#define GRIDOOD_AVX512 1
#include <immintrin.h>
#elif defined(__AVX2__) && defined(__FMA__) && GRIDOOD_VECTOR_BYTES == 32
#define GRIDOOD_AVX2 1
#include <immintrin.h>
#endif

#define GRIDOOD_UNROLL _Pragma("GCC unroll 16")
#define GRIDOOD_INLINE_LAMBDA __attribute__((always_inline))

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * N)));
  typedef T unaligned __attribute__((vector_size(sizeof(T) * N), aligned(sizeof(T))));
};

template <class T>
constexpr int kLanes = GRIDOOD_VECTOR_BYTES / sizeof(T);

template <class T, int N = kLanes<T>>
using Vec = typename VectorOf<T, N>::type;

// The integer of T's width. Comparing two Vec<T> gives a vector of them.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class T>
using Mask = Vec<Bits<T>>;

template <class T>
GRIDOOD_INLINE constexpr T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
GRIDOOD_INLINE constexpr T most(T a, T b) {
  return a < b ? b : a;
}

template <class T, int N = kLanes<T>>
GRIDOOD_INLINE Vec<T, N> splat(T value) {
  return value - Vec<T, N>{};
}

template <class T, int N = kLanes<T>>
GRIDOOD_INLINE Vec<T, N> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, N>::unaligned*>(from);
}

// For a vector that is used twice. GCC would otherwise load it once for each use.
template <class T>
GRIDOOD_INLINE Vec<T> load_once(const T* from) {
  Vec<T> vector = load(from);
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
  asm("" : "+v"(vector));
#endif
  return vector;
}

template <class T, class V>
GRIDOOD_INLINE void store(T* to, V vector) {
  *reinterpret_cast<typename VectorOf<T, sizeof(V) / sizeof(T)>::unaligned*>(to) = vector;
}

// Starts fetching memory that the processor's own prefetcher would not foresee.
template <class T>
GRIDOOD_INLINE void prefetch(const T* from, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(from + i, 0, 2);
}

// 0, 1, 2, ...
template <class T>
GRIDOOD_INLINE Mask<T> lane_numbers() {
  Mask<T> numbers{};
  GRIDOOD_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) numbers[i] = i;
  return numbers;
}

// The first `count` lanes, then zeros. Nothing past them is touched.
template <class T>
GRIDOOD_INLINE Vec<T> load_first(const T* from, int count) {
#if GRIDOOD_AVX512
  if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps((1u << count) - 1, from);
  if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd((1u << count) - 1, from);
#elif GRIDOOD_AVX2
  const auto mask = __m256i(lane_numbers<T>() < count);
  if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(from, mask);
  if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(from, mask);
#else
  Vec<T> vector{};
  for (int i = 0; i < count; ++i) vector[i] = from[i];
  return vector;
#endif
}

// Masked stores are very slow on AMD, so this goes in halves.
template <class T>
GRIDOOD_INLINE void store_first(T* to, Vec<T> vector, int count) {
  const T* from = reinterpret_cast<const T*>(&vector);
  GRIDOOD_UNROLL
  for (int shift = 0; shift < 5; ++shift) {
    const int piece = kLanes<T> >> shift;
    if (count & piece) {
      std::memcpy(to, from, piece * sizeof(T));
      to += piece, from += piece;
    }
  }
}

// a * b + c, fused where the level has the instruction.
template <class V>
GRIDOOD_INLINE V multiply_add(V a, V b, V c) {
#if GRIDOOD_AVX512 || GRIDOOD_AVX2 || defined(__aarch64__)
  if constexpr (std::is_same_v<V, float>) {
    return __builtin_fmaf(a, b, c);
  } else if constexpr (std::is_same_v<V, double>) {
    return __builtin_fma(a, b, c);
  } else {
#if GRIDOOD_AVX512
    if constexpr (sizeof(a[0]) == 4) return _mm512_fmadd_ps(a, b, c);
    if constexpr (sizeof(a[0]) == 8) return _mm512_fmadd_pd(a, b, c);
#elif GRIDOOD_AVX2
    if constexpr (sizeof(a[0]) == 4) return _mm256_fmadd_ps(a, b, c);
    if constexpr (sizeof(a[0]) == 8) return _mm256_fmadd_pd(a, b, c);
#else
    GRIDOOD_UNROLL
    for (size_t i = 0; i < sizeof(V) / sizeof(a[0]); ++i) c[i] = multiply_add(a[i], b[i], c[i]);
    return c;
#endif
  }
#else
  return a * b + c;
#endif
}

// a * b + c with one rounding on every level.
GRIDOOD_INLINE Vec<double> exact_multiply_add(Vec<double> a, Vec<double> b, Vec<double> c) {
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
  return multiply_add(a, b, c);
#else
  for (int i = 0; i < kLanes<double>; ++i) c[i] = __builtin_fma(a[i], b[i], c[i]);
  return c;
#endif
}

GRIDOOD_INLINE Vec<double> nearest_integer(Vec<double> x) {
#if GRIDOOD_AVX512
  return _mm512_maskz_roundscale_pd(0xff, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif GRIDOOD_AVX2
  return _mm256_round_pd(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
  for (int i = 0; i < kLanes<double>; ++i) x[i] = __builtin_rint(x[i]);
  return x;
#endif
}

// a > b ? a : b in each lane, so a NaN in b comes through.
template <class V>
GRIDOOD_INLINE V larger(V a, V b) {
#if GRIDOOD_AVX2
  if constexpr (sizeof(a[0]) == 4) return _mm256_max_ps(a, b);
  if constexpr (sizeof(a[0]) == 8) return _mm256_max_pd(a, b);
#else
  return a > b ? a : b;
#endif
}

// a < b ? a : b in each lane, likewise.
template <class V>
GRIDOOD_INLINE V smaller(V a, V b) {
#if GRIDOOD_AVX2
  if constexpr (sizeof(a[0]) == 4) return _mm256_min_ps(a, b);
  if constexpr (sizeof(a[0]) == 8) return _mm256_min_pd(a, b);
#else
  return a < b ? a : b;
#endif
}

template <class T>
GRIDOOD_INLINE Vec<T> magnitude(Vec<T> x) {
  return Vec<T>(Mask<T>(x) & ~Mask<T>(splat(T(-0.0))));
}

template <class T>
GRIDOOD_INLINE T square_root(T x) {
  return T(__builtin_sqrt(x));  // Rounding twice is exact for a root.
}

template <class M>
GRIDOOD_INLINE bool any(M mask) {
#if GRIDOOD_AVX2
  return !_mm256_testz_si256(__m256i(mask), __m256i(mask));
#else
  auto found = mask[0];
  GRIDOOD_UNROLL
  for (size_t i = 1; i < sizeof(M) / sizeof(mask[0]); ++i) found |= mask[i];
  return found;
#endif
}

// Lane i of the result is lane Choice::of(i) of a followed by b.
template <class Choice, class V, int... I>
GRIDOOD_INLINE V shuffle(V a, V b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Choice::of(I)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Choice::of(I)...});
#endif
}

// Takes the first (or second) of each pair of Span-lane groups from a, and the same from b.
template <int Lanes, int Span, bool Second>
struct PairedGroups {
  static constexpr int of(int i) { return (i & Span ? Lanes + i - Span : i) + (Second ? Span : 0); }
};

template <class T, int Span, bool Second>
GRIDOOD_INLINE Vec<T> paired_groups(Vec<T> a, Vec<T> b) {
  return shuffle<PairedGroups<kLanes<T>, Span, Second>>(
      a, b, std::make_integer_sequence<int, kLanes<T>>{});
}

template <class T, int Span = kLanes<T> / 2>
GRIDOOD_INLINE void transpose(Vec<T> (&rows)[kLanes<T>]) {
  GRIDOOD_UNROLL
  for (int r = 0; r < kLanes<T>; ++r) {
    if (r & Span) continue;
    const Vec<T> a = rows[r], b = rows[r + Span];
    rows[r] = paired_groups<T, Span, false>(a, b);
    rows[r + Span] = paired_groups<T, Span, true>(a, b);
  }
  if constexpr (Span > 1) transpose<T, Span / 2>(rows);
}

// Combines all lanes into one number.
template <class T, int Span = kLanes<T> / 2, class Combine>
GRIDOOD_INLINE T fold(Vec<T> x, Combine combine) {
  x = combine(x, paired_groups<T, Span, true>(x, x));
  if constexpr (Span > 1) return fold<T, Span / 2>(x, combine);
  return x[0];
}

template <class T>
GRIDOOD_INLINE T lane_sum(Vec<T> x) {
  return fold<T>(x, [](Vec<T> a, Vec<T> b) { return a + b; });
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
