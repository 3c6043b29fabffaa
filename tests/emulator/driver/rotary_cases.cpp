// rotary against its equations in long double.
#include "harness.h"

namespace driver {
namespace {

constexpr Dtype kDtypes[] = {Dtype::float16, Dtype::bfloat16, Dtype::float32, Dtype::float64};

// Each "odd" one puts some rows where only single items can be moved.
enum Option {
  kHalves = 1,
  kInverse = 2,
  kOddInput = 4,
  kOddTable = 8,
  kOddOutput = 16,
  kOddRows = 32,
  kOddEntries = 64,
  kHeadsInside = 128,  // in the output too
};

struct Sizes {
  int features, pairs, heads, tokens, sequences = 1, samples = 1;
};

// x is (samples, sequences, tokens, heads, D) with gaps between rows, and each sample has a table.
void check_rotary(const Sizes& sizes, Dtype dtype, int options) {
  const auto [features, pairs, heads, tokens, sequences, samples] = sizes;
  describe("rotary: D %d, P %d, %d heads, %d tokens, dtype %d, options %d", features, pairs, heads,
           tokens, int(dtype), options);
  const auto array = [&](Option odd, Dtype type, int64_t size) {
    return options & odd ? Array::input(type, size) : Array::output(type, size);
  };
  const int64_t gap = options & kOddRows ? 1 : 8, pitch = features + gap;
  const int64_t entries = 2 * pairs + (options & kOddEntries ? 1 : 0);
  const int64_t area = heads * tokens, rows = area * sequences * samples;
  Array x = array(kOddInput, dtype, rows * pitch - gap);
  Array table = array(kOddTable, dtype == Dtype::float64 ? dtype : Dtype::float32,
                      samples * tokens * entries);
  const Array out = array(kOddOutput, dtype, rows * features);
  x.fill_uniform(-2, 2), table.fill_uniform(-1, 1);

  const bool inside = options & kHeadsInside;
  const gridood::Rotary args{
      features,
      pairs,
      dtype,
      !(options & kHalves),
      bool(options & kInverse),
      {heads, pitch, 0, (inside ? 1 : tokens) * features},
      {{tokens, heads * pitch, entries, (inside ? heads : 1) * features},
       {sequences, area * pitch, 0, area * features},
       {samples, sequences * area * pitch, tokens * entries, sequences * area * features}},
      x.data(),
      table.data(),
      out.data()};
  TestRuntime runtime;
  kernels().rotary(args, runtime);

  // A 16-bit result is the float32 one, rounded once.
  const Exact rounding = dtype == Dtype::float16 ? 0x1p-11 : dtype == Dtype::bfloat16 ? 0x1p-8 : 0;
  const Exact tolerance = dtype == Dtype::float64 ? 1e-15 : 5e-7;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t from = 0, entry = 0, to = 0, rest = row;
    for (const auto& axis : {args.heads, args.axes[0], args.axes[1], args.axes[2]}) {
      const int64_t i = rest % axis.size;
      from += i * axis.x, entry += i * axis.table, to += i * axis.out, rest /= axis.size;
    }
    const auto expect_feature = [&](int i, Exact wanted) {
      expect_near(out[to + i], wanted, tolerance + rounding * fabsl(wanted), "out", to + i);
    };
    for (int p = 0; p < pairs; ++p) {
      const int first = args.interleaved ? 2 * p : p;
      const int second = first + (args.interleaved ? 1 : pairs);
      const Exact a = x[from + first], b = x[from + second], cosine = table[entry + 2 * p];
      const Exact sine = (args.inverse ? -1 : 1) * table[entry + 2 * p + 1];
      expect_feature(first, a * cosine - b * sine);
      expect_feature(second, a * sine + b * cosine);
    }
    for (int i = 2 * pairs; i < features; ++i) {
      expect_near(out[to + i], x[from + i], 0, "a copied feature", to + i);
    }
  }
}

const Case sizes("rotary/sizes", [] {
  for (const Dtype dtype : kDtypes) {
    for (const int pairing : {0, int(kHalves)}) {
      check_rotary({64, 32, 5, 3}, dtype, pairing);
      check_rotary({136, 64, 2, 2}, dtype, pairing | kInverse);
      check_rotary({62, 31, 2, 3}, dtype, pairing | kInverse);
      check_rotary({62, 31, 2, 3}, dtype, pairing);        // Every width of vector.
      check_rotary({16, 8, 1, 70, 2, 3}, dtype, pairing);  // Several blocks.
      check_rotary({2, 1, 515, 3}, dtype, pairing);
      check_rotary({2, 1, 1, 515}, dtype, pairing);
      check_rotary({2, 1, 2, 515}, dtype, pairing);
      // Rotations of a part, with odd and even numbers of packs left over.
      for (const int features : {17, 18, 24, 32, 40}) {
        check_rotary({features, 8, 3, 2}, dtype, pairing);
      }
      check_rotary({8, 0, 2, 2}, dtype, pairing);
    }
  }
});

const Case options("rotary/options", [] {
  for (const Dtype dtype : kDtypes) {
    for (const int option :
         {kInverse, kOddInput, kOddTable, kOddOutput, kOddRows, kOddEntries, kHeadsInside}) {
      check_rotary({40, 16, 5, 3}, dtype, option);
      check_rotary({40, 16, 5, 3}, dtype, option | kHalves);
    }
  }
});

const Case brief("brief/rotary", [] {
  check_rotary({24, 8, 5, 70}, Dtype::bfloat16, kHalves);
  check_rotary({7, 2, 5, 40}, Dtype::float32, 0);
});

}  // namespace
}  // namespace driver
