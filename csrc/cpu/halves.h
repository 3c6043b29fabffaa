// Converts rows between the type that cells are summed in and the type that they are stored in.
#pragma once

#include "cpu/simd.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class To, class From>
GRIDOOD_INLINE To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

GRIDOOD_INLINE uint16_t to_bfloat16(float x) {
  const auto bits = same_bits<uint32_t>(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

GRIDOOD_INLINE uint16_t to_float16(float x) {
  const uint32_t bits = same_bits<uint32_t>(x), size = bits & 0x7fffffff;
  const uint32_t normal = least((size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00u);
  // Beside 0.5, a float's last place is float16's smallest step, so the addition rounds for us.
  const uint32_t tiny = same_bits<uint32_t>(same_bits<float>(size) + 0.5f) - (126 << 23);
  return x != x ? 0x7e00 : (bits >> 16 & 0x8000) | (size < 113 << 23 ? tiny : normal);
}

GRIDOOD_INLINE float from_float16(uint16_t half) {
  const uint32_t size = uint32_t(half & 0x7fff) << 13;
  const float value = size >= 31 << 23  ? same_bits<float>(size | 255 << 23)
                      : size >= 1 << 23 ? same_bits<float>(size + (112 << 23))
                                        : (half & 0x3ff) * 0x1p-24f;
  return half & 0x8000 ? -value : value;
}

GRIDOOD_INLINE bool is_half(Dtype dtype) {
  return dtype == Dtype::float16 || dtype == Dtype::bfloat16;
}

// Stores `count` values at element `offset` of an array of `dtype`.
template <class T>
void write_row(const T* row, int64_t count, Dtype dtype, void* array, int64_t offset) {
  if (!is_half(dtype)) return void(std::memcpy((T*)array + offset, row, count * sizeof(T)));
  if constexpr (sizeof(T) == 4) {
    uint16_t* to = static_cast<uint16_t*>(array) + offset;
    int64_t i = 0;
    if (dtype == Dtype::bfloat16) {
      for (; i < count; ++i) to[i] = to_bfloat16(row[i]);
    }
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(row + i), _MM_FROUND_TO_NEAREST_INT);
      std::memcpy(to + i, &halves, sizeof halves);
    }
#endif
    for (; i < count; ++i) to[i] = to_float16(row[i]);
  }
}

// The `count` values at element `offset` of an array of `dtype`: in place, or widened into `spare`.
template <class T>
const T* read_row(const void* array, int64_t offset, int64_t count, Dtype dtype, T* spare) {
  if (!is_half(dtype)) return static_cast<const T*>(array) + offset;
  const uint16_t* from = static_cast<const uint16_t*>(array) + offset;
  int64_t i = 0;
  if (dtype == Dtype::bfloat16) {
    for (; i < count; ++i) spare[i] = same_bits<float>(uint32_t(from[i]) << 16);
  }
#if GRIDOOD_AVX512 || GRIDOOD_AVX2
  if constexpr (sizeof(T) == 4) {
    for (; i + 8 <= count; i += 8) {
      _mm256_storeu_ps(spare + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)(from + i))));
    }
  }
#endif
  for (; i < count; ++i) spare[i] = from_float16(from[i]);
  return spare;
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
