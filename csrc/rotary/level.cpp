// One SIMD level's rotary kernel. No product is fused, so every level gives the same bits.
#include "cpu/workers.h"
#include "rotary/cpu_items.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// Runs are long for the prefetcher's sake. Their part of the table stays in the L2 cache.
constexpr int64_t kLongestRun = 512, kTileRows = 1024;

// Choices of lanes, for `shuffle`.
template <int First>
struct EverySecond {
  static constexpr int of(int i) { return 2 * i + First; }
};
template <int Member>
struct MemberOfPair {
  static constexpr int of(int i) { return i / 2 * 2 + Member; }
};
struct Partner {
  static constexpr int of(int i) { return i ^ 1; }
};

template <class Choice, class V>
GRIDOOD_INLINE V chosen(V a, V b) {
  return shuffle<Choice>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>{});
}

template <class Items>
struct Row {
  using Stored = typename Items::Stored;
  using T = typename Items::Wide;

  const Stored* x;
  const T* table;
  Stored* out;
  int64_t pairs;
  T sign;  // of the sines

  // Each of these starts at pair i, and leaves what does not fill a vector to narrower ones.
  template <int N = kLanes<T>>
  GRIDOOD_INLINE void rotate_halves(int64_t i = 0) const {
    for (; i + N <= pairs; i += N) {
      const auto low = load<T, N>(table + 2 * i), high = load<T, N>(table + 2 * i + N);
      const auto cos = chosen<EverySecond<0>>(low, high);
      const auto sin = chosen<EverySecond<1>>(low, high) * sign;
      const auto a = Items::template read<N>(x + i), b = Items::template read<N>(x + pairs + i);
      Items::template write<N>(out + i, a * cos - b * sin);
      Items::template write<N>(out + pairs + i, a * sin + b * cos);
    }
    if constexpr (N > 1) {
      if (i < pairs) rotate_halves<N / 2>(i);
    }
  }

  template <int N = kLanes<T>>
  GRIDOOD_INLINE void rotate_neighbours(int64_t i = 0) const {
    Vec<T, N> signs{};
    GRIDOOD_UNROLL
    for (int lane = 0; lane < N; ++lane) signs[lane] = lane % 2 ? 1 : -1;
    signs *= sign;
    for (; i + N / 2 <= pairs; i += N / 2) {
      const auto both = load<T, N>(table + 2 * i), own = Items::template read<N>(x + 2 * i);
      const auto cos = chosen<MemberOfPair<0>>(both, both);
      const auto sin = chosen<MemberOfPair<1>>(both, both) * signs;
      Items::template write<N>(out + 2 * i, own * cos + chosen<Partner>(own, own) * sin);
    }
    if constexpr (N > 2) {
      if (i < pairs) rotate_neighbours<N / 2>(i);
    }
  }

  GRIDOOD_INLINE Row along(const RotaryAxis& axis, int64_t steps) const {
    return {x + steps * axis.x, table + steps * axis.table, out + steps * axis.out, pairs, sign};
  }
};

template <class Items, bool kInterleaved>
void rotate_tile(const Row<Items> first, const RotaryAxis outer, const RotaryAxis inner,
                 int64_t features) {
  const int64_t rotated = 2 * first.pairs, copied_bytes = (features - rotated) * sizeof(*first.x);
  for (int64_t o = 0; o < outer.size; ++o) {
    for (int64_t i = 0; i < inner.size; ++i) {
      const Row<Items> row = first.along(outer, o).along(inner, i);
      kInterleaved ? row.rotate_neighbours() : row.rotate_halves();
      if (copied_bytes > 0) std::memcpy(row.out + rotated, row.x + rotated, copied_bytes);
    }
  }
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
                          static_cast<Stored*>(args.out), args.pairs, T(args.inverse ? -1 : 1)};
  // A run goes along whichever of these has its rows closer together.
  const RotaryAxis &heads = args.heads, &tokens = args.axes[0];
  const bool along_heads = tokens.size == 1 || (heads.size > 1 && heads.x < tokens.x);
  const RotaryAxis &inner = along_heads ? heads : tokens, &outer = along_heads ? tokens : heads;
  const int64_t runs = kTileRows / least(inner.size, kLongestRun);
  const int64_t across = ceil_div(outer.size, runs), down = ceil_div(inner.size, kLongestRun);
  const int64_t sequences = args.axes[1].size * args.axes[2].size;
  const int64_t tiles = across * down * sequences;
  const double cycles = double(args.features) * heads.size * tokens.size * sequences;
  const auto kernel = args.interleaved ? rotate_tile<Items, true> : rotate_tile<Items, false>;

  share_out(runtime, useful_workers(runtime, tiles, cycles / tiles), tiles, [&](int64_t tile, int) {
    const int64_t sequence = tile / across / down;
    Row<Items> row = origin.along(args.axes[1], sequence % args.axes[1].size)
                         .along(args.axes[2], sequence / args.axes[1].size);
    const RotaryAxis outer_part = stretch(outer, tile % across, runs, row);
    const RotaryAxis inner_part = stretch(inner, tile / across % down, kLongestRun, row);
    kernel(row, outer_part, inner_part, args.features);
  });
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
