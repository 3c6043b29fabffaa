// kwta_settle and leabra_update against their equations in long double.
#include <algorithm>
#include <functional>
#include <numeric>

#include "harness.h"

namespace driver {
namespace {

using Values = std::vector<Exact>;
constexpr Dtype kDtypes[] = {Dtype::float32, Dtype::float64};
// Five inputs, and then visible layers of 2, 7 and 19 units with 1, 2 and 4 winners.
constexpr int kStarts[] = {0, 5, 7, 14, 33}, kWinners[] = {1, 2, 4};
constexpr int kInputs = 5, kSenders = 33, kVisible = 28, kCurvePoints = 9;

Array random_input(Dtype dtype, int64_t size, double low, double high) {
  Array array = Array::input(dtype, size);
  array.fill_uniform(low, high);
  return array;
}

// A gentle curve and few cycles, so that rounding does not grow. Trial b frees the layers in the
// bits of b + 7, so the second trial has none.
struct Settling {
  int trials, hidden;
  Dtype dtype;
  Array clamped, up, down, hidden_bias, visible_bias, curve, settled, activity, cycles;
  std::vector<uint8_t> free;
  gridood::KwtaSettle args{};

  Settling(int trials, int hidden, Dtype dtype, bool instant)
      : trials(trials),
        hidden(hidden),
        dtype(dtype),
        clamped(random_input(dtype, trials * kSenders, 0, 1)),
        up(random_input(dtype, kSenders * hidden, 0, 0.05)),
        down(random_input(dtype, kVisible * hidden, 0, 2.0 / hidden)),
        hidden_bias(random_input(dtype, hidden, -0.02, 0.02)),
        visible_bias(random_input(dtype, kVisible, -0.02, 0.02)),
        curve(Array::input(dtype, kCurvePoints)),
        settled(Array::output(dtype, trials * kSenders)),
        activity(Array::output(dtype, trials * hidden)),
        cycles(Array::output(Dtype::int32, trials)) {
    describe("kwta_settle B=%d H=%d instant=%d float%zu", trials, hidden, instant,
             8 * item_bytes(dtype));
    for (int i = 0; i < kCurvePoints; ++i) curve.set(i, i < 2 ? 0 : 1 - 1.1L / i);
    for (int i = 0; i < 3 * trials; ++i) free.push_back((i / 3 + 7) >> i % 3 & 1);
    args.trials = trials, args.senders = kSenders, args.visible = kVisible, args.hidden = hidden;
    args.curve_points = kCurvePoints, args.layers = 3, args.hidden_winners = (hidden + 3) / 4;
    for (int l = 0; l < 3; ++l)
      args.starts[l + 1] = kStarts[l + 2] - kInputs, args.winners[l] = kWinners[l];
    args.top = 0.6, args.rest = 0.3, args.tonic = 0.05, args.share = 0.25, args.tolerance = 0.05;
    args.min_cycles = 2, args.max_cycles = 4, args.instant = instant, args.dtype = dtype;
    args.clamped = clamped.data(), args.free = free.data(), args.up = up.data(),
    args.down = down.data();
    args.hidden_bias = hidden_bias.data(), args.visible_bias = visible_bias.data(),
    args.curve = curve.data();
    args.settled = settled.data(), args.activity = activity.data(),
    args.cycles = cycles.data<int32_t>();
  }

  void run() {
    TestRuntime runtime;
    kernels().kwta_settle(args, runtime);
  }

  void check() {
    run();
    for (int b = 0; b < trials; ++b) check_trial(b);
  }

  // The units are the senders, and then the hidden ones. Layer 3 is the hidden layer.
  void check_trial(int b) const {
    const int units = kSenders + hidden,
              starts[] = {kStarts[1], kStarts[2], kStarts[3], kSenders, units};
    const auto is_free = [&](int layer) { return layer == 3 || free[3 * b + layer]; };
    const bool recurrent = is_free(0) || is_free(1) || is_free(2);
    Values y(units), excitation(units), potential(units, 0.15L);
    for (int s = 0; s < kSenders; ++s) y[s] = clamped[b * kSenders + s];
    for (int l = 0; l < 3; ++l) {
      if (is_free(l)) std::fill(&y[starts[l]], &y[starts[l + 1]], 0);
    }
    int cycle = 0;
    for (bool done = false; !done;) {
      Values sent = y;
      for (Exact& value : sent) value = value > 0.1L ? value : 0;
      Exact change = 0;
      for (int l = 0; l < 4; ++l) {
        if (!is_free(l)) continue;
        Values ranked;
        for (int i = starts[l]; i < starts[l + 1]; ++i) {
          const Exact bias = l == 3 ? hidden_bias[i - kSenders] : visible_bias[i - kInputs];
          Exact raw = bias;
          for (int j = 0; j < (l == 3 ? kSenders : hidden); ++j) {
            raw += l == 3 ? sent[j] * up[j * hidden + i - kSenders]
                          : sent[kSenders + j] * down[(i - kInputs) * hidden + j];
          }
          excitation[i] += (recurrent ? 0.7L : 1) * (raw - excitation[i]);
          ranked.push_back(7.5L * (excitation[i] - bias) - 0.1L);
        }
        std::sort(ranked.begin(), ranked.end(), std::greater<>());
        const int k = l == 3 ? args.hidden_winners : kWinners[l];
        const Exact high = std::accumulate(ranked.begin(), ranked.begin() + k, 0.0L) / k;
        const Exact low =
            std::accumulate(ranked.begin() + k, ranked.end(), 0.0L) / (ranked.size() - k);
        const Exact pull = 0.1L + fmaxl(0, l == 3 ? 0.6L * high + 0.3L * low + 0.05L
                                                  : 0.25L * ranked[k - 1] + 0.75L * ranked[k]);
        for (int i = starts[l]; i < starts[l + 1]; ++i) {
          Exact &v = potential[i], g = excitation[i];
          v = args.instant || !recurrent ? (g + 0.15L * pull) / (g + pull)
                                         : v + 0.2L * (g * (1 - v) + pull * (0.15L - v));
          v = std::clamp(v, 0.0L, 1.0L);
          const Exact place = v * (kCurvePoints - 1);
          const int below = std::min<int>(place, kCurvePoints - 2);
          const Exact fresh = curve[below] + (place - below) * (curve[below + 1] - curve[below]);
          change = fmaxl(change, fabsl(fresh - y[i])), y[i] = fresh;
        }
      }
      cycle += recurrent;
      done = !recurrent || cycle == args.max_cycles ||
             (cycle >= args.min_cycles && change <= args.tolerance);
    }
    const Exact tolerance = dtype == Dtype::float32 ? 1e-4 : 1e-11;
    expect_near(cycles[b], cycle, 0, "cycles", b);
    for (int s = 0; s < kSenders; ++s)
      expect_near(settled[b * kSenders + s], y[s], tolerance, "settled", s);
    for (int h = 0; h < hidden; ++h)
      expect_near(activity[b * hidden + h], y[kSenders + h], tolerance, "activity", h);
  }
};

void check_update(int trials, int hidden, Dtype dtype) {
  describe("leabra_update B=%d H=%d float%zu", trials, hidden, 8 * item_bytes(dtype));
  Array x = random_input(dtype, 2 * trials * kSenders, -2, 1),
        y = random_input(dtype, 2 * trials * hidden, 0, 1);
  for (int i = 0; i < x.size(); ++i) x.set(i, fmaxl(0, x[i]));
  for (int h = 0; trials > 0 && h < hidden; ++h)
    y.set(trials * hidden + h, 0.005);  // A silent layer.
  const Array up = random_input(dtype, kSenders * hidden, 0, 1),
              down = random_input(dtype, kVisible * hidden, 0, 1);
  const Array hidden_bias = random_input(dtype, hidden, -1, 1),
              visible_bias = random_input(dtype, kVisible, -1, 1);
  const auto like = [&](const Array& old) { return Array::output(dtype, old.size()); };
  const Array new_up = like(up), new_down = like(down), new_hidden_bias = like(hidden_bias),
              new_visible_bias = like(visible_bias);
  constexpr Exact rate = 0.75, share = 0.25;  // Fast enough for some weights to be clamped.
  TestRuntime runtime;
  kernels().leabra_update({trials,
                           kSenders,
                           kVisible,
                           hidden,
                           4,
                           {kStarts[0], kStarts[1], kStarts[2], kStarts[3], kStarts[4]},
                           rate,
                           share,
                           dtype,
                           x.data(),
                           y.data(),
                           up.data(),
                           down.data(),
                           hidden_bias.data(),
                           visible_bias.data(),
                           new_up.data(),
                           new_down.data(),
                           new_hidden_bias.data(),
                           new_visible_bias.data()},
                          runtime);

  struct Unit {
    const Array& phases;
    int width, index, layer_start, layer_end;
  };
  const auto at = [&](const Unit& unit, int row) {
    return unit.phases[row * unit.width + unit.index];
  };
  const auto moved = [&](Exact w, const Unit& from, const Unit& to) {
    Exact change = 0;
    for (int b = 0; b < trials; ++b) {
      const int plus = trials + b;
      const Exact e = at(from, plus) * at(to, plus) - at(from, b) * at(to, b);
      Exact mean = 0;
      for (int i = from.layer_start; i < from.layer_end; ++i)
        mean += from.phases[plus * from.width + i];
      mean /= from.layer_end - from.layer_start;
      change += (1 - share) * e * (e > 0 ? 1 - w : w);
      if (mean >= 0.01L)
        change += share * at(to, plus) * (0.5L / (0.3L + 0.4L * mean) * at(from, plus) - w);
    }
    return std::clamp(w + rate * change, 0.0L, 1.0L);
  };
  const auto biased = [&](Exact bias, const Unit& unit) {
    for (int b = 0; b < trials; ++b) {
      const Exact difference = at(unit, trials + b) - at(unit, b);
      if (fabsl(difference) >= 0.1L) bias += rate * difference;
    }
    return bias;
  };
  const Exact tolerance = dtype == Dtype::float32 ? 1e-5 : 1e-13;
  for (int s = 0, layer = 0; s < kSenders; ++s) {
    layer += s == kStarts[layer + 1];
    const Unit sender{x, kSenders, s, kStarts[layer], kStarts[layer + 1]};
    const int v = s - kInputs;
    if (v >= 0)
      expect_near(new_visible_bias[v], biased(visible_bias[v], sender), tolerance, "visible_bias",
                  v);
    for (int h = 0; h < hidden; ++h) {
      const Unit unit{y, hidden, h, 0, hidden};
      const int i = s * hidden + h, j = v * hidden + h;
      expect_near(new_up[i], moved(up[i], sender, unit), tolerance, "up", i);
      if (v >= 0) expect_near(new_down[j], moved(down[j], unit, sender), tolerance, "down", j);
      if (s == 0)
        expect_near(new_hidden_bias[h], biased(hidden_bias[h], unit), tolerance, "hidden_bias", h);
    }
  }
}

const Case settle_sizes("leabra/settle_sizes", [] {
  for (const Dtype dtype : kDtypes) {
    Settling(8, 37, dtype, false).check();
    Settling(3, 32, dtype, true).check();
    Settling(2, 2, dtype, true).check();
  }
  Settling(2, 270, Dtype::float32, false).check();  // More units than threads.
});

const Case settle_ties("leabra/settle_ties_and_bad_weights", [] {
  Settling p(2, 37, Dtype::float64, true);
  for (int i = 0; i < p.up.size(); ++i) p.up.set(i, 0.0625 * (i % 37 % 2));
  for (int i = 0; i < p.down.size(); ++i) p.down.set(i, 0.03125);
  p.hidden_bias.fill_uniform(0, 0), p.visible_bias.fill_uniform(0, 0);
  p.check();
  p.down.set(40, INFINITY);  // Only the first trial has a free layer to read it.
  p.run();
  expect(std::isnan(p.activity[0]) && std::isnan(p.settled[kSenders - 1]), "NaN in what moves");
  expect_near(p.settled[0], p.clamped[0], 0, "a clamped unit");
  p.check_trial(1);
});

const Case update_sizes("leabra/update_sizes", [] {
  for (const Dtype dtype : kDtypes) {
    check_update(5, 37, dtype);
    check_update(2, 16, dtype);
    check_update(0, 1, dtype);
  }
});

const Case brief("brief/leabra", [] {
  Settling(2, 37, Dtype::float32, false).check();
  check_update(2, 9, Dtype::float32);
});

}  // namespace
}  // namespace driver
