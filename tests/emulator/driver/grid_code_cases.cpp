// grid_code against one long double cosine per wave, of an angle formed in quadruple precision.
#include <cinttypes>

#include "harness.h"

namespace driver {
namespace {

#ifdef __SIZEOF_FLOAT128__
using Quadruple = __float128;
#else
using Quadruple = long double;  // Which it is on Arm.
#endif

using gridood::PhaseEntry;

struct Shape {
  int64_t count, dims, bands, cells, waves;
  Dtype codes, points;
  bool rectify;
};

constexpr Dtype f16 = Dtype::float16, bf16 = Dtype::bfloat16, f32 = Dtype::float32,
                f64 = Dtype::float64, i32 = Dtype::int32, i64 = Dtype::int64;

// Around every width at which a kernel changes path: 3, 4, 6 and 16 waves; 4, 64, 128 and 256
// cells; 16 bands; 32 and 64 points.
constexpr Shape kShapes[] = {
    {1, 1, 1, 1, 1, f32, i32, false},   {37, 2, 9, 100, 3, f32, i64, true},
    {33, 2, 3, 100, 3, f64, f64, true}, {70, 3, 2, 7, 2, f16, f32, true},
    {65, 2, 5, 12, 4, bf16, i32, true}, {9, 1, 3, 348, 1, f16, i64, false},
    {35, 2, 2, 131, 5, f64, i32, true}, {34, 5, 2, 68, 6, f32, f64, false},
    {67, 2, 2, 65, 7, f32, i64, true},  {5, 2, 1, 3, 35, f64, f32, true},
    {3, 2, 1, 5, 17, bf16, i64, false}, {6, 5, 270, 1, 2, f32, i32, true},
    {3, 1, 40, 2, 6, f64, i64, false},  {700, 1, 1, 4, 3, f32, f32, true},
    {130, 9, 19, 2, 1, f32, i64, true}, {140, 2, 1, 6, 9, f64, i64, true},
};

// Bands of few cells: the widest, the most waves to a strip, short last strips and tiles, and a
// block that takes several strips.
constexpr Shape kNarrowShapes[] = {
    {70, 2, 19, 4, 3, f32, f32, false}, {33, 2, 9, 9, 3, f64, i64, true},
    {17, 4, 9, 16, 4, f32, i32, true},  {34, 4, 41, 1, 4, f32, i64, true},
    {35, 1, 50, 2, 1, f16, f64, true},  {45, 3, 8, 3, 2, bf16, i32, false},
};

struct Problem {
  Shape shape;
  Array points, wavevectors, phases;

  explicit Problem(const Shape& s)
      : shape(s),
        points(Array::input(s.points, s.count * s.dims)),
        wavevectors(Array::input(f64, s.bands * s.waves * s.dims)),
        phases(Array::input(s.dims % 2 ? f32 : f64, s.bands * s.cells * s.waves)) {
    describe("grid_code N=%" PRId64 " D=%" PRId64 " F=%" PRId64 " P=%" PRId64 " K=%" PRId64,
             s.count, s.dims, s.bands, s.cells, s.waves);
    points.fill_uniform(-0x1p31 + 1, 0x1p31 - 1);
    wavevectors.fill_uniform(-3, 3);
    phases.fill_uniform(-20, 20);
  }

  int64_t columns() const { return shape.bands * shape.cells; }
  int64_t size() const { return shape.count * columns(); }

  gridood::GridCodeInputs inputs() const {
    const Shape& s = shape;
    return {s.count,
            s.dims,
            s.bands,
            s.cells,
            s.waves,
            points.numbers(),
            wavevectors.numbers(),
            phases.numbers(),
            s.rectify,
            s.codes};
  }

  // Of wave k of the code at flat index i, less its whole turns.
  Exact angle(int64_t i, int64_t k) const {
    const int64_t point = i / columns(), column = i % columns();
    const int64_t wave = column / shape.cells * shape.waves + k;
    Quadruple sum = phases.numbers()[column * shape.waves + k];
    for (int64_t d = 0; d < shape.dims; ++d) {
      sum += Quadruple{wavevectors.numbers()[wave * shape.dims + d]} *
             points.numbers()[point * shape.dims + d];
    }
    const Quadruple turn = Quadruple{6.283185307179586} + 2.4492935982947064e-16;
    return static_cast<Exact>(sum - turn * std::rint(static_cast<double>(sum / turn)));
  }

  Exact unrectified(int64_t i) const {
    Exact sum = 0;
    for (int64_t k = 0; k < shape.waves; ++k) sum += cosl(angle(i, k));
    return sum / shape.waves;
  }

  std::vector<PhaseEntry> table() const {
    std::vector<PhaseEntry> entries(phases.size());
    TestRuntime runtime;
    kernels().grid_phase_table({columns(), shape.waves, phases.numbers(), entries.data()}, runtime);
    return entries;
  }

  Array forward(const PhaseEntry* table = nullptr, const gridood::Tokens& tokens = {}) const {
    Array codes = Array::output(shape.codes, size());
    TestRuntime runtime;
    kernels().grid_code_forward({inputs(), codes.data(), table, tokens}, runtime);
    return codes;
  }

  // Bit g of `wanted` asks for gradient g: points, wavevectors, phases.
  std::vector<Array> backward(const Array& codes_grad, int wanted = 7, int threads = 3) const {
    std::vector<Array> grads;
    for (const Array* input : {&points, &wavevectors, &phases}) {
      grads.push_back(Array::output(f64, input->size()));
    }
    const auto to = [&](int g) { return wanted >> g & 1 ? grads[g].data<double>() : nullptr; };
    TestRuntime runtime(threads);
    kernels().grid_code_backward({inputs(), codes_grad.data(), to(0), to(1), to(2)}, runtime);
    return grads;
  }
};

void check_forward(const Problem& problem) {
  const Dtype dtype = problem.shape.codes;
  const Exact tolerance = dtype == f64 ? 1e-14 : dtype == f32 ? 1e-6 : dtype == f16 ? 2.5e-4 : 2e-3;
  const Array codes = problem.forward();
  for (int64_t i = 0; i < codes.size(); ++i) {
    const Exact exact = problem.unrectified(i);
    expect_near(codes[i], problem.shape.rectify && exact < 0 ? 0 : exact, tolerance, "codes", i);
  }
}

const Case forward("grid_code/forward/shapes", [] {
  for (const Shape& shape : kShapes) check_forward(Problem(shape));
  for (const Shape& shape : kNarrowShapes) check_forward(Problem(shape));
  // Long enough for wide tiles, for a block to refill its angles, and for a short last refill.
  check_forward(Problem({390, 5, 52, 5, 1, f32, i32, true}));
});

// Sizes run from 1 to 2^31, so blocks hold near angles, far ones, and both.
const Case forward_near("grid_code/forward/near_and_far", [] {
  for (const int64_t dims : {2, 3}) {
    Problem problem({124, dims, 9, 3, 3, f32, f64, false});
    for (int64_t i = 0; i < problem.points.size(); ++i) {
      problem.points.set(i, ldexpl(problem.points[i], i / dims / 4 - 30));
    }
    check_forward(problem);
  }
});

// Every instance of the forward kernels: each dtype, in narrow bands, and with wide and single
// stores in each range of K.
template <class Check>
void on_every_instance(std::initializer_list<Dtype> dtypes, Check check) {
  for (const Dtype dtype : dtypes) {
    check(Problem({14, 2, 8, 3, 3, dtype, i64, true}));
    for (const int64_t waves : {3, 5, 7}) {
      for (const int64_t cells : {8, 5}) check(Problem({14, 2, 2, cells, waves, dtype, i64, true}));
    }
  }
}

const Case forward_table("grid_code/forward/table", [] {
  on_every_instance({f16, bf16, f32, f64}, [](Problem problem) {
    check_forward(problem);
    std::vector<PhaseEntry> table = problem.table();
    expect(problem.forward(table.data()).same_bits(problem.forward()),
           "the same bits with a table");
    problem.phases.set(problem.phases.size() - 2, 0.25);
    expect(problem.forward(table.data()).same_bits(problem.forward()),
           "the same bits after an edit");
    for (PhaseEntry& entry : table) entry = {entry.phase, 0, 0, 0, 0};
    expect_near(problem.forward(table.data())[0], 0, 0, "a cell from a table of zeros");
  });
});

// The points are two problems of seven: three of context, and then four choices.
const Case forward_tokens("grid_code/forward/tokens", [] {
  on_every_instance({f32, f64}, [](const Problem& problem) {
    const float mean = 0.17f;
    const double deviation = 2.3;
    const gridood::Numbers choices = {problem.points.data<int64_t>() + 3 * 2, i64};
    const Array codes = problem.forward(),
                cells = problem.forward(problem.table().data(),
                                        {{problem.points.numbers(), 6, 2, {2, 14, 1}},
                                         {choices, 8, 4, {14, 2, 1}},
                                         {&mean, f32},
                                         {&deviation, f64}});
    const int64_t order[] = {0, 7, 1, 8, 2, 9, 3, 4, 5, 6, 10, 11, 12, 13};
    for (int64_t i = 0; i < cells.size(); ++i) {
      const Exact code =
          codes[order[i / problem.columns()] * problem.columns() + i % problem.columns()];
      const Exact wanted = problem.shape.codes == f32 ? (float(code) - mean) / float(deviation)
                                                      : (double(code) - mean) / deviation;
      expect_near(cells[i], wanted, 0, "tokens", i);
    }
  });
});

const Case forward_not_finite("grid_code/forward/not_finite", [] {
  for (const Shape& shape :
       {Shape{5, 2, 2, 8, 3, f32, f32, true}, Shape{5, 2, 2, 8, 8, f32, f32, true},
        Shape{17, 2, 8, 2, 3, f32, f32, true}}) {
    Problem problem(shape);
    problem.points.set(2, NAN);
    problem.points.set(7, INFINITY);
    check_forward(problem);
  }
});

// Points 1 and 3 are too far out: one is no whole number, and the other too large a one.
const Case forward_reach("grid_code/forward/reach", [] {
  for (const Shape& shape :
       {Shape{5, 2, 2, 8, 3, f32, f64, true}, Shape{5, 2, 2, 8, 8, f64, f64, true},
        Shape{17, 2, 8, 2, 3, f32, f64, true}}) {
    Problem problem(shape);
    problem.points.fill_uniform(-10, 10);
    problem.wavevectors.fill_uniform(1, 3);
    problem.points.set(2, 500.5), problem.points.set(5, -999), problem.points.set(7, -1000);
    const Array all = problem.forward(), codes = Array::output(shape.codes, problem.size());
    TestRuntime runtime;
    kernels().grid_code_forward({problem.inputs(), codes.data(), nullptr, {}, {50, 1000, 1}},
                                runtime);
    for (int64_t i = 0; i < codes.size(); ++i) {
      const int64_t point = i / problem.columns();
      expect_near(codes[i], point == 1 || point == 3 ? NAN : all[i], 0, "codes", i);
    }
  }
});

void check_backward(const Shape& s) {
  const Problem problem(s);
  Array codes_grad = Array::input(s.codes, problem.size());
  codes_grad.fill_uniform(-1, 1);
  // Each gradient, and the sum of the largest sizes that its terms can have.
  struct Sum {
    Exact value, bound;
  };
  std::vector<Sum> sums[] = {std::vector<Sum>(problem.points.size()),
                             std::vector<Sum>(problem.wavevectors.size()),
                             std::vector<Sum>(problem.phases.size())};
  for (int64_t i = 0; i < problem.size(); ++i) {
    const Exact code = s.rectify ? problem.unrectified(i) : 1;
    if (fabsl(code) < 1e-5) codes_grad.set(i, 0);  // Rounding may put it on either side.
    if (code <= 0) continue;
    const int64_t point = i / problem.columns(), column = i % problem.columns();
    for (int64_t k = 0; k < s.waves; ++k) {
      const Exact weight = codes_grad[i] / s.waves, slope = -sinl(problem.angle(i, k));
      const auto add = [&](Sum& sum, Exact factor) {
        sum = {sum.value + weight * slope * factor, sum.bound + fabsl(weight * factor)};
      };
      const int64_t wave = column / s.cells * s.waves + k;
      for (int64_t d = 0; d < s.dims; ++d) {
        add(sums[0][point * s.dims + d], problem.wavevectors[wave * s.dims + d]);
        add(sums[1][wave * s.dims + d], problem.points[point * s.dims + d]);
      }
      add(sums[2][column * s.waves + k], 1);
    }
  }

  const std::vector<Array> grads = problem.backward(codes_grad);
  const char* const names[] = {"points_grad", "wavevectors_grad", "phases_grad"};
  for (int g = 0; g < 3; ++g) {
    for (int64_t i = 0; i < grads[g].size(); ++i) {
      const Exact tolerance = (s.codes == f64 ? 1e-14 : 1e-6) * sums[g][i].bound;
      expect_near(grads[g][i], sums[g][i].value, tolerance, names[g], i);
    }
  }
}

const Case backward("grid_code/backward/shapes", [] {
  for (const Shape& shape : kShapes) check_backward(shape);
  for (const Shape& shape : kNarrowShapes) check_backward(shape);
});

const Case backward_alone("grid_code/backward/one_gradient", [] {
  for (const Shape& shape :
       {Shape{100, 2, 2, 70, 5, f32, i32, true}, Shape{140, 2, 9, 4, 3, f32, i32, true}}) {
    const Problem problem(shape);
    Array codes_grad = Array::input(f32, problem.size());
    codes_grad.fill_uniform(-1, 1);
    const std::vector<Array> together = problem.backward(codes_grad);
    for (int g = 0; g < 3; ++g) {
      expect(problem.backward(codes_grad, 1 << g, 1)[g].same_bits(together[g]),
             "the same bits alone and on one thread", g);
    }
  }
});

// Waves cancel in pairs, so rounding alone decides which cells are above zero.
const Case backward_mask("grid_code/backward/rectifier_agrees", [] {
  for (const int64_t waves : {2, 4, 6, 10}) {
    Problem problem({20, 2, waves == 4 ? 8 : 1, 12, waves, f32, i32, true});
    for (int64_t i = 2; i < problem.wavevectors.size(); ++i) {
      problem.wavevectors.set(i, problem.wavevectors[i % 2]);
    }
    for (int64_t i = 1; i < problem.phases.size(); i += 2) {
      problem.phases.set(i, problem.phases[i - 1] + M_PI);
    }
    const Array codes = problem.forward();
    Array codes_grad = Array::input(f32, problem.size());
    codes_grad.fill_uniform(1, 2);
    const std::vector<Array> rectified = problem.backward(codes_grad);
    for (int64_t i = 0; i < codes.size(); ++i) {
      if (codes[i] == 0) codes_grad.set(i, 0);
    }
    problem.shape.rectify = false;
    const std::vector<Array> masked = problem.backward(codes_grad);
    for (int64_t i = 0; i < masked[2].size(); ++i) {
      expect_near(rectified[2][i], masked[2][i], 1e-5, "phases_grad", i);
    }
  }
});

const Case brief_forward("brief/grid_code_forward", [] {
  check_forward(Problem({200, 5, 70, 1, 1, f32, i32, true}));
  check_forward(Problem({300, 1, 50, 1, 1, f32, i32, true}));
  check_forward(Problem({9, 2, 3, 12, 3, f32, i32, true}));
  check_forward(Problem({5, 2, 2, 20, 18, f32, i32, true}));
});

const Case brief_backward("brief/grid_code_backward", [] {
  check_backward({70, 2, 2, 131, 3, f32, i32, true});
  check_backward({100, 2, 3, 7, 5, f32, i32, true});
  check_backward({40, 3, 20, 1, 4, f32, i32, true});
});

}  // namespace
}  // namespace driver
