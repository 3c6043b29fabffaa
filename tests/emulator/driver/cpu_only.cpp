// Cases for what only the CPU has: the whole LSTM, the transformer's layer, and the pacer.
#include <array>

#include "cpu/pacer.h"
#include "cpu/reasoners.h"
#include "harness.h"

namespace gridood::checked {
extern const ReasonerKernels reasoners;
}

namespace driver {
namespace {

using gridood::LstmShape;
using gridood::checked::reasoners;

Array random_floats(int64_t size, double bound) {
  Array array = Array::input(Dtype::float32, size);
  array.fill_uniform(-bound, bound);
  return array;
}

Array output(int64_t size) {
  return Array::output(Dtype::float32, size);
}

float* or_null(const Array& array) {
  return array.size() ? array.data<float>() : nullptr;
}

enum { kTokens, kInputWeights, kHiddenWeights, kBias, kScoreWeights, kInputs };
using Inputs = std::array<std::vector<Exact>, kInputs>;

// The last states or their scores, and then the earlier states.
std::vector<Exact> exact_lstm(const LstmShape& s, const Inputs& in) {
  const int64_t width = s.width, kept = in[kScoreWeights].empty() ? width : 1;
  std::vector<Exact> hidden(s.tokens() * width), cell(hidden), out(s.count * s.choices * kept);
  for (int64_t token = 0; token < s.tokens(); ++token) {
    const int64_t last = token - s.context_tokens();
    const int64_t before = last < 0 ? token - s.count : (s.steps - 1) * s.count + last / s.choices;
    for (int64_t unit = 0; unit < width; ++unit) {
      Exact gate[4];
      for (int64_t g = 0, row = unit; g < 4; ++g, row += width) {
        Exact sum = in[kBias][row];
        for (int64_t k = 0; k < s.inputs; ++k) {
          const Exact weight =
              in[kInputWeights].empty() ? k == row : in[kInputWeights][row * s.inputs + k];
          sum += weight * in[kTokens][token * s.inputs + k];
        }
        for (int64_t k = 0; before >= 0 && k < width; ++k) {
          sum += in[kHiddenWeights][row * width + k] * hidden[before * width + k];
        }
        gate[g] = g == 2 ? tanhl(sum) : 1 / (1 + expl(-sum));
      }
      const int64_t at = token * width + unit;
      cell[at] = gate[0] * gate[2] + (before >= 0 ? gate[1] * cell[before * width + unit] : 0);
      hidden[at] = gate[3] * tanhl(cell[at]);
      if (last < 0) continue;
      if (in[kScoreWeights].empty()) out[last * width + unit] = hidden[at];
      if (!in[kScoreWeights].empty()) out[last] += hidden[at] * in[kScoreWeights][unit];
    }
  }
  out.insert(out.end(), hidden.begin(), hidden.begin() + s.context_tokens() * width);
  return out;
}

// Each gradient is held to a central difference along a random direction.
void check_lstm(const LstmShape& s, bool is_sparse, bool is_scored) {
  describe("lstm_layer, N = %d, E = %d, H = %d", int(s.count), int(s.inputs), int(s.width));
  const int64_t gates = 4 * s.width, kept = is_scored ? 1 : s.width;
  Array given[kInputs] = {random_floats(s.tokens() * s.inputs, 1),
                          random_floats(s.inputs == gates ? 0 : gates * s.inputs, 0.3),
                          random_floats(gates * s.width, 0.3), random_floats(gates, 1),
                          random_floats(is_scored * s.width, 1)};
  for (int64_t i = 0; is_sparse && i < given[kTokens].size(); ++i) {
    if (given[kTokens][i] < 0.2) given[kTokens].set(i, -0.25);
  }
  Inputs exact;
  std::vector<Array> grads;
  for (int input = 0; input < kInputs; ++input) {
    for (int64_t i = 0; i < given[input].size(); ++i) exact[input].push_back(given[input][i]);
    grads.push_back(output(given[input].size()));
  }
  const Array last = output(s.count * s.choices * kept),
              earlier = output(s.context_tokens() * s.width);
  const Array tape = output(s.panels() * s.tape_floats());
  Array last_grad = random_floats(last.size(), 1);
  const Array earlier_grad = random_floats(is_scored ? 0 : earlier.size(), 1);
  for (int64_t i = 0; i < last.size(); ++i) {
    if (i / kept % 5 > 1) last_grad.set(i, 0);
  }

  TestRuntime runtime(3);
  const gridood::LstmLayer layer{s, or_null(given[kTokens]), or_null(given[kInputWeights]),
                                 or_null(given[kHiddenWeights]), or_null(given[kScoreWeights])};
  reasoners.lstm_forward(
      {layer, or_null(given[kBias]), or_null(last), or_null(earlier), or_null(tape)}, runtime);
  reasoners.lstm_backward(
      {layer, or_null(earlier), or_null(tape), or_null(last_grad), or_null(earlier_grad),
       or_null(grads[kTokens]), or_null(grads[kInputWeights]), or_null(grads[kHiddenWeights]),
       or_null(grads[kBias]), or_null(grads[kScoreWeights])},
      runtime);

  const std::vector<Exact> states = exact_lstm(s, exact);
  for (int64_t i = 0; i < int64_t(states.size()); ++i) {
    expect_near(i < last.size() ? last[i] : earlier[i - last.size()], states[i], 1e-5, "state", i);
  }
  for (int input = 0; input < kInputs; ++input) {
    Inputs above = exact, below = exact;
    Exact slope = 0, squares = 0, difference = 0;
    for (int64_t i = 0; i < given[input].size(); ++i) {
      const Exact step = uniform(-1e-7, 1e-7), term = step * grads[input][i];
      above[input][i] += step, below[input][i] -= step, slope += term, squares += term * term;
    }
    const std::vector<Exact> high = exact_lstm(s, above), low = exact_lstm(s, below);
    for (int64_t i = 0; i < last.size() + earlier_grad.size(); ++i) {
      difference +=
          (high[i] - low[i]) / 2 * (i < last.size() ? last_grad[i] : earlier_grad[i - last.size()]);
    }
    expect_near(slope, difference, 1e-4 * sqrtl(squares), "gradient", input);
  }
}

const Case lstm_layer("cpu_only/lstm_layer", [] {
  for (const bool is_scored : {false, true}) {
    check_lstm({1, 1, 1, 1, 1}, false, is_scored);
    check_lstm({2, 71, 2, 7, 19}, false, is_scored);
    check_lstm({2, 5, 3, 5, 70}, false, is_scored);
    check_lstm({3, 27, 4, 101, 5}, true, is_scored);
    check_lstm({1, 4, 2, 530, 3}, true, is_scored);
    check_lstm({2, 9, 2, 20, 5}, false, is_scored);
  }
});

// A sequence must get the same bits in a batch as alone, whichever others have a gradient.
const Case encoder_layer("cpu_only/encoder_layer", [] {
  const gridood::EncoderShape shape{70, 3, 2, 7, 2, 3, 9};
  gridood::EncoderShape one = shape;
  one.sequences = 1;
  const int64_t floats = 3 * 7, kept = 2 * 7, total = offsets_of(shape).total;
  const Array tokens = random_floats(70 * floats, 1), weights = random_floats(total, 1);
  Array grad = random_floats(70 * kept, 1);
  for (int64_t i = 0; i < grad.size(); ++i) {
    if (i / kept % 3 == 0) grad.set(i, 0);
  }
  TestRuntime runtime(3);
  const auto run = [&](const gridood::EncoderShape& s, int64_t first) {
    std::array<Array, 3> out{output(s.sequences * kept), output(s.sequences * floats),
                             output(total)};
    const float* const own = or_null(tokens) + first * floats;
    reasoners.encoder_forward({s, own, or_null(weights), or_null(out[0])}, runtime);
    reasoners.encoder_backward(
        {s, own, or_null(weights), or_null(grad) + first * kept, or_null(out[1]), or_null(out[2])},
        runtime);
    return out;
  };
  const auto together = run(shape, 0);
  std::vector<Exact> summed(total);
  for (int64_t s = 0; s < shape.sequences; ++s) {
    const auto alone = run(one, s);
    expect(alone[0].same_bits(together[0], s * kept), "updated", s);
    expect(alone[1].same_bits(together[1], s * floats), "tokens_grad", s);
    for (int64_t i = 0; i < total; ++i) summed[i] += alone[2][i];
  }
  for (int64_t i = 0; i < total; ++i)
    expect_near(together[2][i], summed[i], 1e-3, "parameters_grad", i);
});

// The seconds that 10,000 regions take, each with 1 ms of work for two threads.
template <class Wait>
double paced(Wait wait_at) {
  gridood::Pacer pacer;
  double now = 0;
  for (int region = 0; region < 10000; ++region) {
    const bool shares = pacer.shares_at(now);
    const double start = now;
    now += shares ? 0.5e-3 + wait_at(region) : 1e-3;
    if (shares) pacer.record(start, now, 1e-3);
  }
  return now;
}

const Case pacer("cpu_only/pacer", [] {
  expect_near(paced([](int) { return 0.0; }), 5, 1e-6, "idle cores");
  expect_near(paced([](int region) { return region % 100 == 99 ? 0.01 : 0; }), 6, 1e-6,
              "rare waits");
  expect_near(paced([](int) { return 0.008; }), 10, 1.2, "a busy core");
  expect_near(paced([](int region) { return region < 5000 ? 0.008 : 0; }), 7.5, 0.7,
              "a core that is freed");
  expect_near(paced([](int region) { return region == 9 ? 3600.0 : 0; }), 3605, 0.3,
              "a suspension");
});

}  // namespace
}  // namespace driver
