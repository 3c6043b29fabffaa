// One SIMD level's rotary kernel.
#include "cpu/workers.h"
#include "rotary/cpu_items.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// Runs are long for the prefetcher's sake. Their part of the table stays in the L2 cache.
constexpr int64_t kLongestRun = 512, kTileRows = 2 * kLongestRun;

// Choices of lanes, for `chosen`.
template <int Member>
struct MemberOfPair {
  static constexpr int of(int i) { return i / 2 * 2 + Member; }
};
struct Partner {
  static constexpr int of(int i) { return i ^ 1; }
};

// `multiply_add` at any width.
template <class V>
GRIDOOD_INLINE V fused(V a, V b, V c) {
  if constexpr (sizeof(V) == GRIDOOD_VECTOR_BYTES) {
    return multiply_add(a, b, c);
  } else {
    GRIDOOD_UNROLL
    for (size_t i = 0; i < sizeof(V) / sizeof(a[0]); ++i) c[i] = multiply_add(+a[i], +b[i], +c[i]);
    return c;
  }
}

template <class Items>
struct Row {
  using Stored = typename Items::Stored;
  using T = typename Items::Wide;

  const Stored* x;
  const T* table;
  Stored* out;
  int64_t pairs;
  bool inverse;

  // Takes N pairs at a time from pair i on, and leaves the rest to narrower vectors. The same row
  // of kHeads heads shares the table's entries.
  template <bool kInterleaved, int kHeads, int N = kLanes<T>>
  GRIDOOD_INLINE void rotate(const RotaryAxis& heads, int64_t i = 0) const {
    constexpr bool kWithinVectors = kInterleaved && N > 1;
    // To rotate (b, a) is to rotate (a, b) the other way.
    const int64_t apart = kInterleaved ? N : pairs, swap = inverse && !kWithinVectors ? apart : 0;
    for (; i + N <= pairs; i += N) {
      const int64_t start = kInterleaved ? 2 * i : i;
      const int64_t first = start + swap, second = start + apart - swap;
      const auto low = load<T, N>(table + 2 * i), high = load<T, N>(table + 2 * i + N);
      // All reads come first. Heads often lie whole pages apart, and a read would then be held up
      // by a write at the same place in its page.
      Vec<T, N> a[kHeads], b[kHeads];
      GRIDOOD_UNROLL
      for (int h = 0; h < kHeads; ++h) {
        a[h] = Items::template read<N>(x + h * heads.x + first);
        b[h] = Items::template read<N>(x + h * heads.x + second);
      }
      GRIDOOD_UNROLL
      for (int h = 0; h < kHeads; ++h) {
        Stored* const to = out + h * heads.out;
        if constexpr (kWithinVectors) {
          Items::template write<N>(to + first, neighbours<N>(a[h], low), to + second,
                                   neighbours<N>(b[h], high));
        } else {
          const auto cos = chosen<EverySecond<0>>(low, high);
          const auto sin = chosen<EverySecond<1>>(low, high);
          Items::template write<N>(to + first, fused(a[h], cos, -(b[h] * sin)), to + second,
                                   fused(a[h], sin, b[h] * cos));
        }
      }
    }
    if constexpr (N > 1) {
      if (i < pairs) rotate<kInterleaved, kHeads, N / 2>(heads, i);
    }
  }

  // Rotates the pairs that lie within one vector.
  template <int N>
  GRIDOOD_INLINE Vec<T, N> neighbours(Vec<T, N> own, Vec<T, N> entries) const {
    Vec<T, N> signs{};
    GRIDOOD_UNROLL
    for (int lane = 0; lane < N; ++lane) signs[lane] = lane % 2 ? 1 : -1;
    const auto cos = chosen<MemberOfPair<0>>(entries, entries);
    const auto sin = chosen<MemberOfPair<1>>(entries, entries) * (signs * T(1 - 2 * inverse));
    return fused(own, cos, chosen<Partner>(own, own) * sin);
  }

  GRIDOOD_INLINE Row along(const RotaryAxis& axis, int64_t steps) const {
    return {x + steps * axis.x, table + steps * axis.table, out + steps * axis.out, pairs, inverse};
  }
};

template <class Items, bool kInterleaved, int kPairs = 0>
void rotate_tile(Row<Items> first, const RotaryAxis outer, const RotaryAxis inner,
                 int64_t features) {
  if constexpr (kPairs > 0) first.pairs = kPairs;
  const int64_t rotated = 2 * first.pairs, copied_bytes = (features - rotated) * sizeof(*first.x);
  int64_t o = 0;
  if (outer.table == 0 && copied_bytes == 0) {
    for (; o + 2 <= outer.size; o += 2) {
      for (int64_t i = 0; i < inner.size; ++i) {
        first.along(outer, o).along(inner, i).template rotate<kInterleaved, 2>(outer);
      }
    }
  }
  for (; o < outer.size; ++o) {
    for (int64_t i = 0; i < inner.size; ++i) {
      const Row<Items> row = first.along(outer, o).along(inner, i);
      row.template rotate<kInterleaved, 1>(outer);
      if (copied_bytes > 0) std::memcpy(row.out + rotated, row.x + rotated, copied_bytes);
    }
  }
}

template <class Items, bool kInterleaved>
auto kernel_for([[maybe_unused]] int64_t pairs) {
  // Arithmetic bounds bfloat16, where an unrolled row saves a fifth. These are the usual heads.
  if constexpr (std::is_same_v<Items, Bfloat16Items>) {
    if (pairs == 32) return rotate_tile<Items, kInterleaved, 32>;
    if (pairs == 64) return rotate_tile<Items, kInterleaved, 64>;
  }
  return rotate_tile<Items, kInterleaved>;
}

// The `index`th stretch of `length` along an axis. `row` moves to its start.
template <class Items>
GRIDOOD_INLINE RotaryAxis stretch(RotaryAxis axis, int64_t index, int64_t length, Row<Items>& row) {
  row = row.along(axis, index * length);
  axis.size = least(length, axis.size - index * length);
  return axis;
}

template <class Items>
void rotate(const Rotary& args, Runtime& runtime) {
  using Stored = typename Items::Stored;
  using T = typename Items::Wide;
  const Row<Items> origin{static_cast<const Stored*>(args.x), static_cast<const T*>(args.table),
                          static_cast<Stored*>(args.out), args.pairs, args.inverse};
  // A run goes along whichever of these has its rows closer together.
  const RotaryAxis &heads = args.heads, &tokens = args.axes[0];
  const bool along_heads = tokens.size == 1 || (heads.size > 1 && heads.x < tokens.x);
  const RotaryAxis &inner = along_heads ? heads : tokens, &outer = along_heads ? tokens : heads;
  const int64_t runs = kTileRows / least(inner.size, kLongestRun);
  const int64_t across = ceil_div(outer.size, runs), down = ceil_div(inner.size, kLongestRun);
  const int64_t sequences = args.axes[1].size * args.axes[2].size;
  const int64_t tiles = across * down * sequences;
  const double cycles = double(args.features) * heads.size * tokens.size * sequences;
  const auto kernel =
      args.interleaved ? kernel_for<Items, true>(args.pairs) : kernel_for<Items, false>(args.pairs);

  const auto work = [&](int64_t tile) {
    const int64_t sequence = tile / across / down;
    Row<Items> row = origin.along(args.axes[1], sequence % args.axes[1].size)
                         .along(args.axes[2], sequence / args.axes[1].size);
    const RotaryAxis outer_part = stretch(outer, tile % across, runs, row);
    const RotaryAxis inner_part = stretch(inner, tile / across % down, kLongestRun, row);
    kernel(row, outer_part, inner_part, args.features);
  };
  const auto task = [](int64_t begin, int64_t end, const void* state) {
    for (int64_t tile = begin; tile < end; ++tile) (*static_cast<decltype(&work)>(state))(tile);
  };
  // Fixed shares, as in torch's own ops, leave each thread the rows that are in its core's cache.
  if (useful_workers(runtime, tiles, cycles / tiles) == 1) return task(0, tiles, &work);
  runtime.parallel_for(tiles, task, &work);
}

}  // namespace

void rotary(const Rotary& args, Runtime& runtime) {
  switch (args.dtype) {
    case Dtype::float16:
      return rotate<Float16Items>(args, runtime);
    case Dtype::bfloat16:
      return rotate<Bfloat16Items>(args, runtime);
    case Dtype::float32:
      return rotate<FullItems<float>>(args, runtime);
    default:
      return rotate<FullItems<double>>(args, runtime);
  }
}

}  // namespace gridood::GRIDOOD_LEVEL
