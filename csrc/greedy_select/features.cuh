// Features are read where they lie, in the type that they are stored in, and widened in registers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/device.cuh"

namespace gridood::cuda::selection {

// The type of the sums, and of the given items.
template <class Stored>
using Wide = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

// Numbers in 16 bytes. The workspace's vectors are whole, aligned packs of them.
template <class T>
constexpr int kPack = 16 / sizeof(T);

template <class T>
using Packed = Pack<T, kPack<T>>;

template <class T>
__device__ __forceinline__ T add_products(Packed<T> x, Packed<T> y, T sum) {
#pragma unroll
  for (int e = 0; e < kPack<T>; ++e) sum = fma(x.at[e], y.at[e], sum);
  return sum;
}

template <class T>
__device__ __forceinline__ void add_multiple(T factor, Packed<T> x, Packed<T>& sum) {
#pragma unroll
  for (int e = 0; e < kPack<T>; ++e) sum.at[e] = fma(factor, x.at[e], sum.at[e]);
}

// The compiler loses track of this for a pointer that has been chosen at run time.
template <class Word>
__device__ __forceinline__ const Word* in_global_memory(const void* pointer) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(pointer));
#endif
  return static_cast<const Word*>(pointer);
}

// A pack on its way from memory, by one load if kWhole. Nothing touches its bits before widened(),
// so a thread can have many under way.
template <class Element, bool kWhole>
struct Fetched {
  using T = Wide<Element>;
  using Word = std::conditional_t<kWhole && sizeof(Element) == 2, uint32_t, Element>;
  static constexpr int kWords = kPack<T> * sizeof(Element) / sizeof(Word);

  Pack<Word, kWords> words;

  // Entries from `end` on are not read, and come out as zeros. Nor is a whole pack cut short.
  static __device__ __forceinline__ Fetched of(const Element* vector, int at, int end) {
    Fetched fetched = {};
    if constexpr (kWhole) {
      if (at < end) fetched.words = load_pack<kWords>(in_global_memory<Word>(vector + at));
    } else {
#pragma unroll
      for (int e = 0; e < kWords; ++e) {
        if (at + e < end) fetched.words.at[e] = *in_global_memory<Word>(vector + at + e);
      }
    }
    return fetched;
  }

  __device__ __forceinline__ Packed<T> widened() const {
    Element elements[kPack<T>];
    memcpy(static_cast<void*>(elements), &words, sizeof words);
    Packed<T> pack;
#pragma unroll
    for (int e = 0; e < kPack<T>; ++e) pack.at[e] = static_cast<T>(elements[e]);
    return pack;
  }
};

// At most one of the two is set.
template <class T>
struct Vector {
  const void* data;
  const T* wide;  // A given item among 16-bit features.
};

template <class Stored>
struct Features {
  using T = Wide<Stored>;
  static constexpr bool kNarrow = sizeof(Stored) < sizeof(T);

  int given, count, dims;  // M, N, D
  bool whole;              // Whether every Vector's `data` is whole, aligned packs.
  const T* given_data;     // (B, M, D)
  const Stored* data;      // (B, N, D)

  // Item i of a list that starts with the given items, or nothing if i is negative.
  __device__ __forceinline__ Vector<T> of(int64_t row, int i) const {
    if (i < 0) return {};
    if (i >= given) return {data + (row * count + (i - given)) * dims, nullptr};
    const T* const vector = given_data + (row * given + i) * dims;
    return kNarrow ? Vector<T>{nullptr, vector} : Vector<T>{vector, nullptr};
  }

  // 0 past the last dimension.
  __device__ __forceinline__ T at(int64_t row, int i, int d) const {
    if (d >= dims) return 0;
    if (i < given) return given_data[(row * given + i) * dims + d];
    return static_cast<T>(data[(row * count + (i - given)) * dims + d]);
  }
};

}  // namespace gridood::cuda::selection
