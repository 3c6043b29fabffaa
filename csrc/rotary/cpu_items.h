// Moves features between memory and vectors of N lanes, of the type that they are rotated in.
// `write` takes two vectors, because two round to bfloat16 for the price of one.
#pragma once

#include "cpu/halves.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <int First>
struct EverySecond {
  static constexpr int of(int i) { return 2 * i + First; }
};

template <class Choice, class V>
GRIDOOD_INLINE V chosen(V a, V b) {
  return shuffle<Choice>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>{});
}

template <class T>
struct FullItems {
  using Stored = T;
  using Wide = T;

  template <int N>
  static GRIDOOD_INLINE Vec<T, N> read(const T* from) {
    return load<T, N>(from);
  }

  template <int N>
  static GRIDOOD_INLINE void write(T* first, Vec<T, N> a, T* second, Vec<T, N> b) {
    store(first, a), store(second, b);
  }
};

struct Bfloat16Items {
  using Stored = uint16_t;
  using Wide = float;

  template <int N>
  static GRIDOOD_INLINE Vec<float, N> read(const uint16_t* from) {
    const auto stored = load<uint16_t, N>(from);
    // GCC would widen each half of the vector apart.
#if GRIDOOD_AVX512
    if constexpr (N == 16) {
      const __m512i lower = _mm512_maskz_broadcast_i64x4(0xff, __m256i(stored));
      const auto places = __m512i(lane_numbers<float>() << 16);
      return Vec<float>(_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, places, lower));
    }
#endif
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
    if constexpr (N == 8) {
      return Vec<float, 8>(Vec<uint32_t, 8>(_mm256_cvtepu16_epi32(__m128i(stored))) << 16);
    }
#endif
    return Vec<float, N>(__builtin_convertvector(stored, Vec<uint32_t, N>) << 16);
  }

  template <int N>
  static GRIDOOD_INLINE void write(uint16_t* first, Vec<float, N> a, uint16_t* second,
                                   Vec<float, N> b) {
    using Words = Vec<uint16_t, 2 * N>;
    const Words lost = chosen<EverySecond<0>>(Words(a), Words(b));
    const Words kept = chosen<EverySecond<1>>(Words(a), Words(b));
    // Ties go to the even side. A NaN whose bits are all set must not carry into its sign.
    const Words up = (kept | 0x8000) == 0xffff ? kept : kept + 1;
    const Words rounded = (lost | (kept & 1)) > 0x8000 ? up : kept;
    // GCC would take the halves through the stack.
#if GRIDOOD_AVX512
    if constexpr (N == 16) {
      store(first, Vec<uint16_t, N>(_mm512_maskz_extracti64x4_epi64(0xff, __m512i(rounded), 0)));
      store(second, Vec<uint16_t, N>(_mm512_maskz_extracti64x4_epi64(0xff, __m512i(rounded), 1)));
      return;
    }
#endif
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
    if constexpr (N == 8) {
      store(first, Vec<uint16_t, N>(_mm256_castsi256_si128(__m256i(rounded))));
      store(second, Vec<uint16_t, N>(_mm256_extracti128_si256(__m256i(rounded), 1)));
      return;
    }
#endif
    std::memcpy(first, &rounded, N * sizeof *first);
    std::memcpy(second, reinterpret_cast<const char*>(&rounded) + N * sizeof *first,
                N * sizeof *first);
  }
};

struct Float16Items {
  using Stored = uint16_t;
  using Wide = float;

  template <int N>
  static GRIDOOD_INLINE Vec<float, N> read(const uint16_t* from) {
#if GRIDOOD_AVX512
    if constexpr (N == 16) return _mm512_maskz_cvtph_ps(0xffff, __m256i(load<uint16_t, N>(from)));
#endif
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
    if constexpr (N == 8) return _mm256_cvtph_ps(__m128i(load<uint16_t, N>(from)));
#elif defined(__aarch64__)
    if constexpr (N == 4) return Vec<float, 4>(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))));
#endif
    Vec<float, N> values{};
    for (int i = 0; i < N; ++i) values[i] = from_float16(from[i]);
    return values;
  }

  template <int N>
  static GRIDOOD_INLINE void write(uint16_t* first, Vec<float, N> a, uint16_t* second,
                                   Vec<float, N> b) {
    write_one<N>(first, a), write_one<N>(second, b);
  }

  template <int N>
  static GRIDOOD_INLINE void write_one(uint16_t* to, Vec<float, N> values) {
#if GRIDOOD_AVX512
    if constexpr (N == 16) {
      const __m256i halves = _mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT);
      return store(to, Vec<uint16_t, N>(halves));
    }
#endif
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
    if constexpr (N == 8) {
      return store(to, Vec<uint16_t, N>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)));
    }
#elif defined(__aarch64__)
    if constexpr (N == 4) {
      return vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(float32x4_t(values))));
    }
#endif
    for (int i = 0; i < N; ++i) to[i] = to_float16(values[i]);
  }
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
