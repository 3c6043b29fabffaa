// greedy_map against Schur complements in long double, and on kernels whose picks are known.
#include <algorithm>

#include "harness.h"

namespace driver {
namespace {

constexpr Dtype kDtypes[] = {Dtype::float32, Dtype::float64};

struct Problem {
  int count, size, picks;
  Dtype dtype;
  Array kernel, indices, gains;

  // Gram matrices of `rank` random features, plus `ridge` on the diagonal.
  Problem(int count, int size, int picks, Dtype dtype, int rank, double ridge)
      : count(count),
        size(size),
        picks(picks),
        dtype(dtype),
        kernel(Array::input(dtype, count * size * size)),
        indices(Array::output(Dtype::int64, count * picks)),
        gains(Array::output(dtype, count * picks)) {
    describe("greedy_map B=%d P=%d k=%d float%zu", count, size, picks, 8 * item_bytes(dtype));
    std::vector<double> features(size * rank);
    for (int b = 0; b < count; ++b) {
      for (double& feature : features) feature = uniform(-1, 1);
      for (int i = 0; i < size * size; ++i) {
        const int row = i / size, column = i % size;
        double sum = row == column ? ridge : 0;
        for (int r = 0; r < rank; ++r)
          sum += features[row * rank + r] * features[column * rank + r];
        kernel.set(b * size * size + i, sum);
      }
    }
  }

  Exact entry(int b, int i, int j) const { return kernel[(b * size + i) * size + j]; }

  void run() {
    TestRuntime runtime;
    kernels().greedy_map(
        {count, size, picks, dtype, kernel.data(), indices.data<int64_t>(), gains.data()}, runtime);
  }
};

// Follows the kernel's own picks, since rounding may decide between near ties. After `rank` of them
// the rest must go by the diagonal.
void check(Problem&& p, int rank) {
  p.run();
  const Exact tolerance = p.dtype == Dtype::float32 ? 1e-4 : 1e-12;
  for (int b = 0; b < p.count; ++b) {
    std::vector<Exact> residuals(p.size);
    for (int i = 0; i < p.size; ++i) residuals[i] = p.entry(b, i, i);
    std::vector<std::vector<Exact>> columns;  // Of the Schur complement, at each pick.
    std::vector<int> chosen;
    for (int s = 0; s < p.picks; ++s) {
      const int at = b * p.picks + s, j = static_cast<int>(p.indices[at]);
      expect(j >= 0 && j < p.size, "an index in range", at);
      expect(std::count(chosen.begin(), chosen.end(), j) == 0, "a new index", at);
      for (int i = 0; i < p.size; ++i) {
        if (std::count(chosen.begin(), chosen.end(), i)) continue;
        expect(s < rank ? residuals[i] <= residuals[j] * (1 + tolerance)
                        : p.entry(b, i, i) <= p.entry(b, j, j),
               "the best pick", at);
      }
      expect_near(p.gains[at], s < rank ? logl(residuals[j]) : -INFINITY, tolerance, "gains", at);
      chosen.push_back(j);
      if (s >= rank) continue;
      std::vector<Exact> column(p.size);
      for (int i = 0; i < p.size; ++i) {
        column[i] = p.entry(b, j, i);
        for (int r = 0; r < s; ++r)
          column[i] -= columns[r][i] * columns[r][j] / columns[r][chosen[r]];
      }
      for (int i = 0; i < p.size; ++i) residuals[i] -= column[i] * column[i] / column[j];
      columns.push_back(column);
    }
  }
}

void check_known(Problem& p, const std::vector<int>& indices, const std::vector<Exact>& gains) {
  p.run();
  for (int s = 0; s < p.picks; ++s) {
    expect_near(p.indices[s], indices[s], 0, "indices", s);
    expect_near(p.gains[s], gains[s], 1e-6, "gains", s);
  }
}

const Case sizes("greedy_map/sizes", [] {
  for (const Dtype dtype : kDtypes) {
    check(Problem(3, 1, 1, dtype, 2, 0.5), 1);
    check(Problem(2, 33, 33, dtype, 9, 0.5), 33);
    check(Problem(2, 100, 7, dtype, 9, 0.5), 7);
  }
});

// The state needs the opt-in, or a workspace, and there are more items than threads.
const Case large("greedy_map/large", [] {
  check(Problem(1, 256, 26, Dtype::float64, 9, 0.5), 26);
  check(Problem(1, 1030, 3, Dtype::float32, 2, 0.5), 3);
  check(Problem(1, 1030, 25, Dtype::float32, 3, 0.5), 25);
  check(Problem(2, 515, 26, Dtype::float64, 3, 0.5), 26);
});

// Enough work that one matrix is shared among thread blocks, or among the CPU's threads.
const Case spread("greedy_map/spread", [] {
  check(Problem(1, 1100, 96, Dtype::float32, 4, 2), 96);
  check(Problem(1, 1030, 220, Dtype::float64, 12, 0), 12);
});

const Case low_rank("greedy_map/low_rank", [] {
  for (const Dtype dtype : kDtypes) {
    check(Problem(3, 70, 9, dtype, 3, 0), 3);
    Problem padding(1, 40, 40, dtype, 0, 0);
    check_known(padding, std::vector(40, -1), std::vector<Exact>(40, -INFINITY));
  }
});

const Case known("greedy_map/ties_and_bad_entries", [] {
  for (const Dtype dtype : kDtypes) {
    const int size = 70;
    Problem p(1, size, 4, dtype, 0, 1);
    const auto set = [&](int i, int j, Exact value) { p.kernel.set(i * size + j, value); };
    set(66, 66, 2), set(40, 40, 2);
    check_known(p, {40, 66, 0, 1}, {M_LN2, M_LN2, 0, 0});
    set(5, 6, NAN);  // In a row that is never read.
    check_known(p, {40, 66, 0, 1}, {M_LN2, M_LN2, 0, 0});
    set(66, 1, INFINITY);
    check_known(p, {40, 66, 0, 2}, {M_LN2, M_LN2, 0, 0});
    set(0, 0, NAN), set(2, 2, INFINITY), set(3, 3, -1);
    check_known(p, {40, 66, 4, 5}, {M_LN2, M_LN2, 0, 0});
    for (int i = 0; i < size; ++i) set(i, i, i == 7 || i == 9);
    set(7, 9, 1);  // One item is past the rank, and then only padding is left.
    check_known(p, {7, 9, -1, -1}, {0, -INFINITY, -INFINITY, -INFINITY});
    set(69, 69, NAN);
    check_known(p, {7, 9, -1, -1}, {0, -INFINITY, NAN, NAN});
  }
});

const Case brief("brief/greedy_map", [] { check(Problem(2, 70, 7, Dtype::float32, 4, 0), 4); });

}  // namespace
}  // namespace driver
