// The log-det against the long double inverse of S = diag(w) (V - I) + I, by pivoted elimination.
#include <algorithm>

#include "harness.h"

namespace driver {
namespace {

constexpr Dtype kDtypes[] = {Dtype::float32, Dtype::float64};
constexpr gridood::Broadcast kEach = {1, {INT64_MAX}, {1}};

struct Outputs {
  Array value, info, kernel_grad, gates_grad;
};

struct Problem {
  int count, size;
  Dtype dtype;
  bool gated;
  Array kernel, gates;
  gridood::Broadcast kernel_item = kEach, gates_item = kEach;

  // Dense, well conditioned and slightly asymmetric, with some gates at exactly 0 and 1.
  Problem(int count, int size, Dtype dtype, bool gated, bool aligned = true)
      : count(count),
        size(size),
        dtype(dtype),
        gated(gated),
        kernel((aligned ? Array::output : Array::input)(dtype, count * size * size)),
        gates(Array::input(dtype, count * size)) {
    describe("logdet B=%d P=%d float%zu gated=%d", count, size, 8 * item_bytes(dtype), gated);
    for (int b = 0; b < count; ++b) {
      for (int i = 0; i < size; ++i) {
        set(b, i, i, uniform(1.5, 3));
        for (int j = 0; j < i; ++j) {
          set(b, i, j, uniform(-1, 1) / std::sqrt(size));
          kernel.set(at(b, j, i), kernel[at(b, i, j)] + uniform(-1e-3, 1e-3));
        }
        gates.set(b * size + i, std::clamp(uniform(-0.2, 1.2), 0.0, 1.0));
      }
    }
  }

  int at(int b, int i, int j) const { return (b * size + i) * size + j; }

  void set(int b, int i, int j, Exact value) {
    kernel.set(at(b, i, j), value);
    kernel.set(at(b, j, i), value);
  }

  // Row i then meets no other row, and its pivot is `diagonal`.
  void isolate(int b, int i, Exact diagonal) {
    for (int j = 0; j < size; ++j) set(b, i, j, i == j ? diagonal : 0);
    gates.set(b * size + i, 1);
  }

  Outputs run(bool kernel_grad = true, bool gates_grad = true, int threads = 3) const {
    Outputs out = {Array::output(dtype, count), Array::output(Dtype::int32, count),
                   Array::output(dtype, count * size * size), Array::output(dtype, count * size)};
    TestRuntime runtime(threads);
    kernels().logdet(
        {count, size, dtype, kernel.data(), gated ? gates.data() : nullptr, kernel_item, gates_item,
         out.value.data(), out.info.data<int32_t>(), kernel_grad ? out.kernel_grad.data() : nullptr,
         gates_grad && gated ? out.gates_grad.data() : nullptr},
        runtime);
    return out;
  }
};

// Turns the rows [S I] into [I S^-1] and returns log |det S|.
Exact invert(std::vector<std::vector<Exact>>& rows) {
  Exact log_det = 0;
  for (size_t j = 0; j < rows.size(); ++j) {
    const auto smaller = [j](const auto& a, const auto& b) { return fabsl(a[j]) < fabsl(b[j]); };
    rows[j].swap(*std::max_element(rows.begin() + j, rows.end(), smaller));
    const Exact pivot = rows[j][j];
    log_det += logl(fabsl(pivot));
    for (Exact& entry : rows[j]) entry /= pivot;
    for (size_t i = 0; i < rows.size(); ++i) {
      const Exact factor = rows[i][j];
      if (i == j || factor == 0) continue;
      for (size_t k = j; k < rows[i].size(); ++k) rows[i][k] -= factor * rows[j][k];
    }
  }
  return log_det;
}

// `unit` is the size of V's entries, and `slack` allows for a poor condition.
void check_good(const Problem& p, const Outputs& out, int b, Exact unit = 1, Exact slack = 1) {
  const int n = p.size, item = static_cast<int>(p.kernel_item(b));
  const auto gate = [&](int i) { return p.gated ? p.gates[p.gates_item(b) * n + i] : 1; };
  const auto v = [&](int i, int j) {
    return (p.kernel[p.at(item, i, j)] + p.kernel[p.at(item, j, i)]) / 2;
  };
  std::vector<std::vector<Exact>> rows(n, std::vector<Exact>(2 * n));
  for (int i = 0; i < n; ++i) {
    for (int j = 0; j < n; ++j) rows[i][j] = gate(i) * v(i, j) + (i == j) * (1 - gate(i));
    rows[i][n + i] = 1;
  }
  const Exact value = invert(rows), tolerance = slack * (p.dtype == Dtype::float32 ? 5e-6 : 1e-14);
  expect_near(out.info[b], 0, 0, "info", b);
  expect_near(out.value[b], value, tolerance * (1 + fabsl(value)), "value", b);
  for (int i = 0; i < n; ++i) {
    Exact gate_grad = 0;
    for (int j = 0; j < n; ++j) {
      const int at = p.at(b, i, j);
      expect_near(out.kernel_grad[at], rows[j][n + i] * gate(i), tolerance / unit, "kernel_grad",
                  at);
      expect(out.kernel_grad[at] == out.kernel_grad[p.at(b, j, i)], "exact symmetry", at);
      gate_grad += (v(i, j) - (i == j)) * rows[j][n + i];
    }
    if (p.gated) expect_near(out.gates_grad[b * n + i], gate_grad, tolerance, "gates_grad", i);
  }
}

void check_all_good(const Problem& p, Exact unit = 1, Exact slack = 1) {
  const Outputs out = p.run();
  for (int b = 0; b < p.count; ++b) check_good(p, out, b, unit, slack);
}

// Spoils every block but the first and the last, each in its own way.
void check_bad_blocks(int size, Dtype dtype) {
  Problem p(12, size, dtype, true);
  const int early = 1, late = size - 2, last = size - 1;
  struct Failure {
    int info;
    Exact value;
  };
  std::vector<Failure> failures(p.count - 1);
  p.gates.set(1 * size + late, 1.5), failures[1] = {-(late + 1), NAN};
  p.gates.set(2 * size + early, NAN), p.isolate(2, 0, -1), failures[2] = {-(early + 1), NAN};
  p.kernel.set(p.at(3, early, late), 5), p.gates.set(3 * size + last, -1);
  failures[3] = {-(late + 1), NAN};
  p.set(4, last, early, INFINITY), failures[4] = {-(last + 1), NAN};
  p.set(5, late, late, NAN), failures[5] = {-(late + 1), NAN};
  p.isolate(6, late, -1), failures[6] = {late + 1, NAN};
  // Exactly singular twice over, with the entry under a zero pivot behind a closed gate.
  p.isolate(7, early, 0), p.isolate(7, last, 0), p.isolate(7, late, 1), p.set(7, late, early, 0.5);
  p.gates.set(7 * size + late, 0), failures[7] = {early + 1, -INFINITY};
  // A zero pivot over an entry that counts, and one before a negative pivot.
  p.isolate(8, early, 0), p.isolate(8, last, 1), p.set(8, last, early, 0.5);
  failures[8] = {early + 1, NAN};
  p.isolate(9, early, 0), p.isolate(9, last, -1), failures[9] = {early + 1, NAN};
  // Equal rows, at a value whose product with its rounded reciprocal is not 1.
  const Exact awkward = dtype == Dtype::float32 ? 41 : 49;
  p.isolate(10, early, awkward), p.isolate(10, late, awkward), p.set(10, late, early, awkward);
  failures[10] = {late + 1, -INFINITY};

  const Outputs out = p.run();
  check_good(p, out, 0);
  check_good(p, out, p.count - 1);
  for (int b = 1; b < p.count - 1; ++b) {
    expect_near(out.info[b], failures[b].info, 0, "info", b);
    expect_near(out.value[b], failures[b].value, 0, "value", b);
    for (int i = 0; i < size * size; ++i) {
      expect_near(out.kernel_grad[b * size * size + i], 0, 0, "kernel_grad", b);
    }
    for (int i = 0; i < size; ++i) expect_near(out.gates_grad[b * size + i], 0, 0, "gates_grad", b);
  }
}

void check_independence(int count, int size, Dtype dtype) {
  Problem p(count, size, dtype, true);
  const Outputs all = p.run();
  expect(p.run(false, false).value.same_bits(all.value), "the same value without gradients");
  expect(p.run(true, false).kernel_grad.same_bits(all.kernel_grad), "the same kernel_grad alone");
  expect(p.run(false, true).gates_grad.same_bits(all.gates_grad), "the same gates_grad alone");
  // The last block, moved to the front of a batch of one.
  const int b = count - 1;
  for (int i = 0; i < size * size; ++i) p.kernel.set(i, p.kernel[b * size * size + i]);
  for (int i = 0; i < size; ++i) p.gates.set(i, p.gates[b * size + i]);
  p.count = 1;
  const Outputs one = p.run(true, true, 1);
  expect(one.value.same_bits(all.value, b), "the same value in any batch");
  expect(one.kernel_grad.same_bits(all.kernel_grad, b * size * size), "the same kernel_grad");
  expect(one.gates_grad.same_bits(all.gates_grad, b * size), "the same gates_grad");
}

// Of three blocks or more, the second is indefinite and the last has a column with an infinity.
void check_sides(int count, int size, int columns, Dtype dtype) {
  Problem p(count, size, dtype, false, false);
  describe("inv_quad B=%d P=%d M=%d float%zu", count, size, columns, 8 * item_bytes(dtype));
  Array rhs = Array::input(dtype, count * size * columns);
  rhs.fill_uniform(-1, 1);
  const auto at = [&](int b, int i, int c) { return (b * size + i) * columns + c; };
  const bool spoiled = count > 2;
  if (spoiled) p.isolate(1, size / 2, -1), rhs.set(at(count - 1, size - 1, columns / 2), INFINITY);

  struct Solved {
    Outputs out;
    Array inv_quad, solution;
  };
  const auto solve = [&](bool inverse, bool solution) {
    Solved s = {{Array::output(dtype, count), Array::output(Dtype::int32, count),
                 Array::output(dtype, count * size * size), Array::output(dtype, 0)},
                Array::output(dtype, count * columns),
                Array::output(dtype, rhs.size())};
    const gridood::RightSides sides = {columns, rhs.data(), kEach, s.inv_quad.data(),
                                       solution ? s.solution.data() : nullptr};
    TestRuntime runtime;
    kernels().logdet({count,
                      size,
                      dtype,
                      p.kernel.data(),
                      nullptr,
                      kEach,
                      {},
                      s.out.value.data(),
                      s.out.info.data<int32_t>(),
                      inverse ? s.out.kernel_grad.data() : nullptr,
                      nullptr,
                      sides},
                     runtime);
    return s;
  };
  const Solved all = solve(true, true);
  expect(solve(false, false).inv_quad.same_bits(all.inv_quad), "the same inv_quad alone");
  expect(solve(false, true).solution.same_bits(all.solution), "the same solution alone");

  // V is well conditioned, so a small residual means a right solution.
  const Exact tolerance = dtype == Dtype::float32 ? 2e-5 : 4e-14;
  for (int b = 0; b < count; ++b) {
    const bool failed = spoiled && b == 1;
    if (failed) expect_near(all.out.info[b], size / 2 + 1, 0, "info", b);
    if (!failed) check_good(p, all.out, b);
    for (int c = 0; c < columns; ++c) {
      const bool unsolved = failed || (spoiled && b == count - 1 && c == columns / 2);
      Exact inv_quad = unsolved ? NAN : 0;
      for (int i = 0; i < size; ++i) {
        const Exact entry = all.solution[at(b, i, c)];
        if (unsolved) {
          expect_near(entry, 0, 0, "solution", at(b, i, c));
          continue;
        }
        Exact product = 0;
        for (int j = 0; j < size; ++j) {
          const Exact v = (p.kernel[p.at(b, i, j)] + p.kernel[p.at(b, j, i)]) / 2;
          product += v * all.solution[at(b, j, c)];
        }
        expect_near(product, rhs[at(b, i, c)], tolerance, "V times the solution", at(b, i, c));
        inv_quad += entry * rhs[at(b, i, c)];
      }
      expect_near(all.inv_quad[b * columns + c], inv_quad, tolerance * inv_quad, "inv_quad", c);
    }
  }
}

const Case small_sides("logdet/small/right_sides", [] {
  for (const Dtype dtype : kDtypes) {
    check_sides(70, 1, 1, dtype);
    check_sides(40, 8, 1, dtype);
    check_sides(3, 6, 150, dtype);  // On CUDA, in three groups.
    check_sides(3, 33, 7, dtype);
  }
  check_sides(1, 120, 3, Dtype::float64);  // The most threads that a team has.
});

const Case large_sides("logdet/large/right_sides", [] {
  check_sides(1, 131, 1, Dtype::float64);
  check_sides(3, 85, 66, Dtype::float32);
});

const Case small_sizes("logdet/small/sizes", [] {
  for (const Dtype dtype : kDtypes) {
    for (const int size : {1, 2, 3, 4, 5, 8, 13, 16, 28, 33}) {
      check_all_good(Problem(size < 6 ? 270 : 11, size, dtype, size != 3 && size != 16, size != 8));
    }
    for (const int size : {63, 100, 125, 128}) check_all_good(Problem(2, size, dtype, size != 63));
  }
});

const Case small_bad("logdet/small/bad_blocks", [] {
  for (const Dtype dtype : kDtypes) {
    for (const int size : {4, 7, 42}) check_bad_blocks(size, dtype);
  }
});

// Aligned float64 matrices of 100 to 108 rows have a CUDA kernel of their own.
const Case small_paired("logdet/small/paired", [] {
  check_all_good(Problem(1, 108, Dtype::float64, false));
  check_bad_blocks(100, Dtype::float64);
  const Problem aligned(1, 104, Dtype::float64, true);
  Problem unaligned(1, 104, Dtype::float64, true, false);
  for (int i = 0; i < aligned.kernel.size(); ++i) unaligned.kernel.set(i, aligned.kernel[i]);
  for (int i = 0; i < aligned.size; ++i) unaligned.gates.set(i, aligned.gates[i]);
  const Outputs first = aligned.run(), second = unaligned.run();
  expect(first.value.same_bits(second.value), "the same value at any alignment");
  expect(first.kernel_grad.same_bits(second.kernel_grad), "the same kernel_grad at any alignment");
});

const Case small_independent("logdet/small/independence", [] {
  for (const Dtype dtype : kDtypes) {
    for (const int size : {6, 37}) check_independence(19, size, dtype);
  }
});

const Case broadcast("logdet/small/broadcast", [] {
  Problem p(6, 9, Dtype::float32, true);
  p.kernel_item = {2, {3, 2}, {0, 1}};
  p.gates_item = {2, {3, 2}, {1, 0}};
  check_all_good(p);
  p.kernel_item = {};
  check_all_good(p);
});

// The determinant underflows or overflows, and so does the square of an entry.
const Case scaled("logdet/small/extreme_scales", [] {
  for (const Dtype dtype : kDtypes) {
    for (const int sign : {-1, 1}) {
      const Exact unit = ldexpl(1, sign * (dtype == Dtype::float32 ? 110 : 900));
      Problem p(1, 10, dtype, false);
      for (int i = 0; i < p.kernel.size(); ++i) p.kernel.set(i, p.kernel[i] * unit);
      check_all_good(p, unit);
    }
  }
});

// A kernel of rank one, which gates below 1 make regular.
const Case singular("logdet/small/singular_kernel", [] {
  for (const Dtype dtype : kDtypes) {
    Problem p(1, 20, dtype, true);
    for (int i = 0; i < p.kernel.size(); ++i) p.kernel.set(i, 1);
    p.gates.fill_uniform(0, 0.8);
    p.gates.set(3, 0), p.gates.set(11, 1);
    check_all_good(p, 1, 10);
  }
});

const Case large_sizes("logdet/large/sizes", [] {
  check_all_good(Problem(1, 129, Dtype::float64, true));
  check_all_good(Problem(2, 192, Dtype::float32, false));
  check_all_good(Problem(1, 196, Dtype::float32, true, false));
});

const Case large_bad("logdet/large/bad_blocks", [] { check_bad_blocks(131, Dtype::float32); });

const Case large_independent("logdet/large/independence",
                             [] { check_independence(3, 150, Dtype::float64); });

const Case brief_small("brief/logdet_small", [] {
  check_bad_blocks(7, Dtype::float32);
  check_all_good(Problem(2, 45, Dtype::float32, true));
  Problem(2, 45, Dtype::float32, true).run(false, false);
  Problem(1, 100, Dtype::float64, true).run();
  check_sides(3, 9, 70, Dtype::float32);
});

const Case brief_large("brief/logdet_large", [] {
  Problem p(1, 130, Dtype::float32, true);
  check_all_good(p);
  p.kernel.set(p.at(0, 70, 100), 5);
  expect_near(p.run(false, false).info[0], -101, 0, "info");
  check_sides(1, 126, 2, Dtype::float32);
});

}  // namespace
}  // namespace driver
