// Points the driver at the emulated CUDA kernels, and adds the cases that need the emulator's card.
#include <sys/mman.h>

#include <cstring>
#include <list>

#include "emulator.h"
#include "harness.h"

namespace driver {

const gridood::Kernels& kernels() {
  return gridood::cuda::kernels();
}

void* expected_stream() {
  static char stream;
  return &stream;
}

namespace {

using emulator::card;
constexpr Dtype f32 = Dtype::float32, f64 = Dtype::float64;
constexpr gridood::Broadcast kEach = {1, {INT64_MAX}, {1}};

// A launch on the default stream then fails in every case.
const void* const only_stream = card.stream = expected_stream();

// Changes the card for one scope.
struct OtherCard {
  const emulator::Card usual = card;
  ~OtherCard() { card = usual; }
};

// Gigabytes of zeros, of which only the pages touched take memory.
template <class T>
struct Sparse {
  int64_t size;
  T* data = static_cast<T*>(mmap(nullptr, size * sizeof(T), PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));

  explicit Sparse(int64_t size) : size(size) { expect(data != MAP_FAILED, "address space"); }
  ~Sparse() { munmap(data, size * sizeof(T)); }
  T* last(int64_t items) const { return data + size - items; }
};

// A workspace that takes memory only where a block touches it.
struct SparseRuntime final : gridood::Runtime {
  std::list<Sparse<char>> allocations;
  size_t allocated_bytes = 0;

  void* allocate(size_t bytes) override {
    allocated_bytes += bytes;
    return allocations.emplace_back(bytes).data;
  }
  void* stream() override { return expected_stream(); }
  int threads() override { return 1; }
  void parallel_for(int64_t count, Task task, const void* state) override { task(0, count, state); }
};

template <class T>
void expect_same(const T* got, const Array& wanted, const char* what) {
  for (int64_t i = 0; i < wanted.size(); ++i) expect_near(got[i], wanted[i], 1e-12, what, i);
}

// These run the last block of a problem past 2^32 elements, and compare with its last item alone.
const Case huge_codes("card/huge/grid_code", [] {
  for (const int64_t waves : {3, 7}) {
    const int64_t count = 4'800'000, bands = 9, cells = 100, columns = bands * cells;
    Sparse<float> points(count), codes(count * columns);
    Sparse<double> points_grad(count);
    Array wavevectors = Array::input(f64, bands * waves),
          phases = Array::input(f64, columns * waves);
    wavevectors.fill_uniform(-1, 1), phases.fill_uniform(-3, 3);
    *points.last(1) = 12345;
    const gridood::GridCodeInputs all = {
        count, 1,  bands, cells, waves, {points.data, f32}, wavevectors.numbers(), phases.numbers(),
        true,  f32};
    gridood::GridCodeInputs one = all;
    one.count = 1, one.points.data = points.last(1);

    TestRuntime runtime;
    const Array code = Array::output(f32, columns), grad = Array::output(f64, 1);
    kernels().grid_code_forward({one, code.data()}, runtime);
    kernels().grid_code_backward({one, code.data(), grad.data<double>(), nullptr, nullptr},
                                 runtime);
    const OtherCard other;
    card.last_blocks = waves == 3 ? 1 : 2 * bands;
    kernels().grid_code_forward({all, codes.data}, runtime);
    expect_same(codes.last(columns), code, "the last code");
    card.last_blocks = 1;
    kernels().grid_code_backward({all, codes.data, points_grad.data, nullptr, nullptr}, runtime);
    expect_same(points_grad.last(1), grad, "the last points_grad");
  }
});

const Case huge_batches("card/huge/batches", [] {
  const int64_t size = 32, area = size * size, count = (int64_t{1} << 32) / area + 3;
  Sparse<float> kernel(count * area), values(count), grads(count * area);
  Sparse<int32_t> infos(count);
  Sparse<int64_t> indices(count);
  for (int i = 0; i < size; ++i) kernel.last(area)[i * size + i] = 2 + i;
  const OtherCard other;
  card.last_blocks = 1;
  TestRuntime runtime;
  kernels().logdet({count,
                    size,
                    f32,
                    kernel.data,
                    nullptr,
                    kEach,
                    {},
                    values.data,
                    infos.data,
                    grads.data,
                    nullptr},
                   runtime);
  expect_near(*values.last(1), lgammal(size + 2), 1e-4, "the last value");
  expect_near(*grads.last(1), 1.0 / (size + 1), 1e-7, "the last kernel_grad");
  kernels().greedy_map({count, size, 1, f32, kernel.data, indices.data, values.data}, runtime);
  expect_near(*indices.last(1), size - 1, 0, "the last pick");
});

const Case huge_rotary("card/huge/rotary", [] {
  const int64_t features = 8, tokens = int64_t{1} << 28, head = tokens * features;
  Sparse<float> x(3 * head), table(head), out(3 * head);
  x.last(2)[0] = 3, x.last(2)[1] = 4, table.last(2)[0] = 0.5, table.last(2)[1] = 2;
  gridood::Rotary args = {features, features / 2, f32, true, false, {3, head, 0, head}};
  args.axes[0] = {tokens, features, features, features};
  args.x = x.data, args.table = table.data, args.out = out.data;
  const OtherCard other;
  card.last_blocks = 1;
  TestRuntime runtime;
  kernels().rotary(args, runtime);
  expect_near(*out.last(1), 3 * 2 + 4 * 0.5, 0, "the last feature");
});

// Steps, and then rounds. The last 16 blocks of each launch include all those of the last list.
const Case huge_selection("card/huge/greedy_select", [] {
  const int64_t size = 512, dims = 64, area = size * dims, count = (int64_t{1} << 32) / area + 3;
  Sparse<float> features(count * area);
  for (int i = 0; i < area; ++i) features.last(area)[i] = uniform(-1, 1);
  for (const int64_t picks : {3, 12}) {
    Sparse<int64_t> indices(count * picks);
    Sparse<float> gains(count * picks);
    gridood::GreedySelect args = {1, size, dims, picks};
    args.length_scale = 1, args.dtype = f32, args.features = features.last(area);
    const Array alone = Array::output(Dtype::int64, picks);
    args.indices = alone.data<int64_t>(), args.gains = gains.data;
    SparseRuntime runtime;
    kernels().greedy_select(args, runtime);
    const OtherCard other;
    card.last_blocks = 16;
    args.count = count, args.features = features.data, args.indices = indices.data;
    kernels().greedy_select(args, runtime);
    expect_same(indices.last(picks), alone, "the last picks");
  }
});

// No block runs: the launches are only checked, on cards from the smallest to the largest.
const Case limits("card/launch_limits", [] {
  for (const int kilobytes : {99, 163, 227}) {
    const OtherCard other;
    card = {132, kilobytes * 1024, 1 << 20, card.stream, 0};
    double grad;
    for (const Dtype dtype : {f32, f64}) {
      for (const int64_t cells : {1, 2, 8, 100, 1001}) {
        for (const int64_t waves : {1, 6, 7}) {
          TestRuntime runtime;
          const gridood::GridCodeInputs in = {
              int64_t{1} << 42, 2, 300, cells, waves, {}, {}, {}, true, dtype};
          kernels().grid_code_forward({in, nullptr}, runtime);
          kernels().grid_code_backward({in, nullptr, &grad, nullptr, nullptr}, runtime);
        }
      }
      for (int64_t size = 1; size <= 300; ++size) {
        TestRuntime runtime;
        const int64_t count = size <= 128 ? 100'000 : 2;
        kernels().logdet({count, size, dtype, {}, {}, {}, {}, {}, {}, &grad, {}}, runtime);
        for (const int64_t columns : {1, 9, 64, 200}) {
          const gridood::RightSides rhs = {columns, {}, {}, {}, &grad};
          kernels().logdet({count / 50 + 1, size, dtype, {}, {}, {}, {}, {}, {}, {}, {}, rhs},
                           runtime);
        }
        kernels().greedy_map({2, size, size, dtype, {}, {}, {}}, runtime);
      }
    }
  }
});

// No block runs. The workspace must grow as N k, and never as N^2, whatever the method.
const Case select_limits("card/greedy_select_limits", [] {
  alignas(16) static const char features[16] = {};
  for (const int kilobytes : {99, 163, 227}) {
    const OtherCard other;
    card = {132, kilobytes * 1024, 1 << 20, card.stream, 0};
    for (const Dtype dtype : {f32, f64}) {
      for (const int64_t size : {1, 576, 1000, 2500, 4097, 20'000}) {
        const int64_t dims = 64, picks = 40;
        TestRuntime runtime;
        kernels().greedy_select({1, size, dims, picks, 0, 0, gridood::Similarity::cosine, 1, 0, 0,
                                 true, 0.5, dtype, features},
                                runtime);
        const size_t most = item_bytes(dtype) * (2 * size * picks + 2 * 1024 * 1024);
        expect(size <= 4096 || runtime.allocated_bytes < most, "a small workspace", size);
      }
    }
  }
});

// No block runs. Among 10^7 items, neither a factor nor a copy of the features would fit.
const Case select_workspace("card/greedy_select_workspace", [] {
  alignas(16) static const char base[32] = {};
  const OtherCard other;
  card = {132, 227 * 1024, 1 << 20, card.stream, 0};
  using gridood::Similarity;
  const auto megabytes = [](Dtype dtype, int64_t dims, int offset, int64_t picks, int64_t given,
                            Similarity similarity, double diversity) {
    SparseRuntime runtime;
    kernels().greedy_select({1, 10'000'000, dims, picks, given, 0, similarity, 1, 0, 1e-4, true,
                             diversity, dtype, base + offset},
                            runtime);
    return runtime.allocated_bytes / 1e6;
  };
  for (const Dtype dtype : {Dtype::float16, Dtype::bfloat16, f32}) {
    for (const auto& [dims, offset] : {std::pair(768, 0), {768, 4}, {767, 0}}) {
      expect(megabytes(dtype, dims, offset, 1000, 0, Similarity::cosine, 0.5) < 520, "1,000 picks");
      expect(megabytes(dtype, dims, offset, 10'000, 1000, Similarity::dot, 0.5) < 620,
             "10,000 picks");
      expect(megabytes(dtype, dims, offset, 8, 0, Similarity::rbf, 0.5) < 860,
             "only an RBF's factor");
      expect(megabytes(dtype, dims, offset, 1000, 0, Similarity::cosine, 0) < 90, "top-k");
    }
  }
});

const Case backward_workspace("card/backward_workspace", [] {
  const OtherCard other;
  card.last_blocks = 0;
  const int64_t shapes[][5] = {{2560, 2, 9, 100, 3}, {9000, 64, 40, 1, 3}, {9000, 2, 2, 50, 64}};
  for (const auto& [count, dims, bands, cells, waves] : shapes) {
    TestRuntime runtime;
    double grad;
    kernels().grid_code_backward(
        {{count, dims, bands, cells, waves, {}, {}, {}, true, f32}, nullptr, &grad, &grad, &grad},
        runtime);
    const size_t code_bytes = count * bands * cells * sizeof(float);
    expect(runtime.allocated_bytes < code_bytes / 2, "a workspace under half the codes", count);
  }
});

// With so many points, one block takes every band in turn, and each of its tiles must add to the
// points' gradient. Only the last block runs, so the last point is compared with itself alone.
const Case backward_groups("card/backward_band_groups", [] {
  const int64_t count = 70'000, bands = 19, cells = 8;
  Array points = Array::input(f32, count), wavevectors = Array::input(f64, bands),
        phases = Array::input(f64, bands * cells);
  points.fill_uniform(-9, 9), wavevectors.fill_uniform(-1, 1), phases.fill_uniform(-3, 3);
  Sparse<double> codes_grad(count * bands * cells), points_grad(count);
  for (int i = 0; i < bands * cells; ++i) codes_grad.last(bands * cells)[i] = uniform(-1, 1);
  gridood::GridCodeInputs in = {
      count, 1,  bands, cells, 1, points.numbers(), wavevectors.numbers(), phases.numbers(),
      true,  f64};
  TestRuntime runtime;
  {
    const OtherCard other;
    card.last_blocks = 1;
    kernels().grid_code_backward({in, codes_grad.data, points_grad.data, nullptr, nullptr},
                                 runtime);
  }
  in.count = 1, in.points.data = points.data<float>() + count - 1;
  const Array grad = Array::output(f64, 1);
  kernels().grid_code_backward(
      {in, codes_grad.last(bands * cells), grad.data<double>(), nullptr, nullptr}, runtime);
  expect_same(points_grad.last(1), grad, "the last points_grad");
});

// With no room in shared memory and one multiprocessor, blocks reuse their workspace.
const Case greedy_workspace("card/greedy_workspace", [] {
  const int count = 37, size = 20, picks = 8;
  Array kernel = Array::input(f64, count * size * size);
  kernel.fill_uniform(-0.1, 0.1);
  for (int i = 0; i < count * size; ++i) kernel.set(i * size + i % size, uniform(1, 2));
  const auto gains = [&] {
    Array indices = Array::output(Dtype::int64, count * picks),
          out = Array::output(f64, count * picks);
    TestRuntime runtime;
    kernels().greedy_map(
        {count, size, picks, f64, kernel.data(), indices.data<int64_t>(), out.data()}, runtime);
    return out;
  };
  const Array in_shared_memory = gains();
  const OtherCard other;
  card.multiprocessors = 1, card.shared_bytes_with_opt_in = 2048;
  expect(gains().same_bits(in_shared_memory), "the same gains from a workspace");
});

// With little shared memory, a matrix is spread over blocks, and its column comes in stretches.
// The first has full rank, the second runs out of it, and the third out of finite items.
const Case greedy_spread("card/greedy_spread", [] {
  const int count = 3, size = 70, picks = 14, rank = 10;
  for (const Dtype dtype : {f32, f64}) {
    Array kernel = Array::input(dtype, count * size * size),
          features = Array::input(f64, size * rank);
    features.fill_uniform(-1, 1);
    for (int at = 0; at < kernel.size(); ++at) {
      const int b = at / size / size, i = at / size % size, j = at % size;
      Exact sum = i == j && b != 1 ? 0.5 : 0;
      for (int r = 0; r < rank; ++r) sum += features[i * rank + r] * features[j * rank + r];
      kernel.set(at, b == 2 && j > 8 && i != j ? NAN : sum);
    }
    const auto select = [&] {
      std::pair out(Array::output(Dtype::int64, count * picks),
                    Array::output(dtype, count * picks));
      TestRuntime runtime;
      kernels().greedy_map({count, size, picks, dtype, kernel.data(),
                            static_cast<int64_t*>(out.first.data()), out.second.data()},
                           runtime);
      return out;
    };
    const auto [indices, gains] = select();
    expect_near(gains[picks + rank], -INFINITY, 0, "the gain past the rank");
    expect_near(gains[3 * picks - 2], NAN, 0, "the gain past a NaN");
    expect_near(indices[3 * picks - 2], -1, 0, "the pick past a NaN");
    const OtherCard other;
    card.multiprocessors = 6, card.shared_bytes_with_opt_in = (128 + 5) * item_bytes(dtype);
    const auto [spread_indices, spread_gains] = select();
    expect(spread_indices.same_bits(indices), "the same picks from many blocks");
    expect(spread_gains.same_bits(gains), "the same gains from many blocks");
  }
});

// The usual card takes shortlists here. One with more multiprocessors forms the whole Gram matrix,
// and with room for four picks at a time it needs four rounds.
void check_whole_gram(int size) {
  const int dims = 6, picks = 14;
  Array features = Array::input(f64, size * dims);
  features.fill_uniform(-1, 1);
  const auto select = [&] {
    std::pair out(Array::output(Dtype::int64, picks), Array::output(f64, picks));
    TestRuntime runtime;
    kernels().greedy_select({1,
                             size,
                             dims,
                             picks,
                             0,
                             0,
                             gridood::Similarity::dot,
                             1,
                             0.1,
                             0,
                             false,
                             0,
                             f64,
                             features.data(),
                             {},
                             nullptr,
                             nullptr,
                             nullptr,
                             static_cast<int64_t*>(out.first.data()),
                             out.second.data()},
                            runtime);
    return std::pair(std::move(out), runtime.allocated_bytes >= sizeof(double) * size * size);
  };
  const auto [wanted, first_whole] = select();
  const OtherCard other;
  card.multiprocessors = 40, card.shared_bytes_with_opt_in = 2048 + 5 * size * sizeof(double);
  const auto [found, second_whole] = select();
  expect(!first_whole && second_whole, "two methods");
  expect(found.first.same_bits(wanted.first), "the same picks from the whole Gram matrix");
  expect_same(found.second.data<double>(), wanted.second, "gains");
}

const Case select_rounds("card/greedy_select_rounds", [] { check_whole_gram(140); });

// A thread has more than one slot.
const Case select_slots("card/greedy_select_slots", [] { check_whole_gram(1030); });

void check_settle_workspace(Dtype dtype, int hidden) {
  const int trials = 3, senders = 5;
  Array numbers = Array::input(dtype, senders * hidden);  // Stands in for every input.
  numbers.fill_uniform(0.1, 0.3);
  const uint8_t free[trials] = {1, 0, 1};
  const auto activity = [&] {
    Array settled = Array::output(dtype, trials * senders),
          out = Array::output(dtype, trials * hidden), cycles = Array::output(Dtype::int32, trials);
    const void* const in = numbers.data();
    TestRuntime runtime;
    kernels().kwta_settle({trials,     senders,
                           3,          hidden,
                           9,          1,
                           {0, 3},     {1},
                           9,          0.6,
                           0.4,        0,
                           0.25,       0,
                           2,          2,
                           true,       dtype,
                           in,         free,
                           in,         in,
                           in,         in,
                           in,         settled.data(),
                           out.data(), cycles.data<int32_t>()},
                          runtime);
    expect((runtime.allocated_bytes > 0) == (card.multiprocessors == 1), "a workspace if needed");
    return out;
  };
  const Array in_shared_memory = activity();
  const OtherCard other;
  card.multiprocessors = 1, card.shared_bytes_with_opt_in = 2048;
  expect(activity().same_bits(in_shared_memory), "the same activity from a workspace");
}

const Case settle_workspace("card/settle_workspace", [] {
  check_settle_workspace(f64, 45);
  check_settle_workspace(f32, 101);
});

}  // namespace
}  // namespace driver
