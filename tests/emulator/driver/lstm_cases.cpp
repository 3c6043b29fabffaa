// lstm_step and its backward pass against their equations in long double.
#include "harness.h"

namespace driver {
namespace {

constexpr Dtype kDtypes[] = {Dtype::bfloat16, Dtype::float32, Dtype::float64};

// What a call leaves out, or places where only single items can be read.
enum Option { kAtRest = 1, kNoBiases = 2, kNoCellGrad = 4, kOddInputs = 8, kOddOutputs = 16 };

Exact sigmoid(Exact x) {
  return 1 / (1 + expl(-x));
}

void check_step(int states, int tokens, int width, Dtype dtype, int options, double reach = 3) {
  describe("lstm_step: %d x %d x %d, dtype %d, options %d", states, tokens, width, int(dtype),
           options);
  const Dtype wide = dtype == Dtype::bfloat16 ? Dtype::float32 : dtype;
  const auto input = [&](Dtype type, int size, double most) {
    Array array = options & kOddInputs ? Array::input(type, size) : Array::output(type, size);
    array.fill_uniform(-most, most);
    return array;
  };
  const auto output = [&](Dtype type, int size) {
    return options & kOddOutputs ? Array::input(type, size) : Array::output(type, size);
  };
  const auto unless = [&](Option option, const Array& array) {
    return options & option ? nullptr : array.data();
  };
  const auto item = [&](Option option, const Array& array, int i) {
    return options & option ? 0 : array[i];
  };

  const int units = states * width, all = units * tokens;
  const Array drive = input(dtype, 4 * all, reach), recurrent = input(dtype, 4 * units, 1),
              cell = input(wide, units, 2), input_bias = input(wide, 4 * width, 1),
              hidden_bias = input(wide, 4 * width, 1), hidden_grad = input(dtype, all, 1),
              new_cell_grad = input(wide, all, 1);
  const Array hidden = output(dtype, all), new_cell = output(wide, all),
              drive_grad = output(dtype, 4 * all), recurrent_grad = output(dtype, 4 * units),
              cell_grad = output(wide, units);
  gridood::LstmStep in{states, tokens, width, dtype, drive.data(), {}, {}, {}, {}};
  in.recurrent = unless(kAtRest, recurrent), in.cell = unless(kAtRest, cell);
  in.input_bias = unless(kNoBiases, input_bias), in.hidden_bias = unless(kNoBiases, hidden_bias);
  TestRuntime runtime;
  kernels().lstm_forward({in, hidden.data(), new_cell.data()}, runtime);
  kernels().lstm_backward({in, hidden_grad.data(), unless(kNoCellGrad, new_cell_grad),
                           drive_grad.data(), recurrent_grad.data(), cell_grad.data()},
                          runtime);

  // A bfloat16 is the float32 result, rounded once.
  const Exact tolerance = dtype == Dtype::float64 ? 1e-13 : 5e-6;
  const auto expect_stored = [&](const Array& got, int i, Exact wanted, const char* what) {
    const Exact rounding = dtype == Dtype::bfloat16 ? fabsl(wanted) / 256 : 0;
    expect_near(got[i], wanted, tolerance + rounding, what, i);
  };
  for (int place = 0; place < units; ++place) {
    const int state = place / width, unit = place % width;
    const auto of_gate = [&](int row, int gate) { return (4 * row + gate) * width + unit; };
    const Exact old_cell = item(kAtRest, cell, place);
    Exact sums[5] = {};
    for (int token = state * tokens; token < (state + 1) * tokens; ++token) {
      const auto sum = [&](int gate) {
        return drive[of_gate(token, gate)] + item(kAtRest, recurrent, of_gate(state, gate)) +
               item(kNoBiases, input_bias, of_gate(0, gate)) +
               item(kNoBiases, hidden_bias, of_gate(0, gate));
      };
      const Exact i = sigmoid(sum(0)), f = sigmoid(sum(1)), g = tanhl(sum(2)), o = sigmoid(sum(3));
      const Exact c = i * g + f * old_cell, squashed = tanhl(c);
      const int at = token * width + unit;
      expect_near(new_cell[at], c, tolerance, "new_cell", at);
      expect_stored(hidden, at, o * squashed, "hidden");
      const Exact total =
          hidden_grad[at] * o * (1 - squashed * squashed) + item(kNoCellGrad, new_cell_grad, at);
      const Exact grads[] = {total * g * i * (1 - i), total * old_cell * f * (1 - f),
                             total * i * (1 - g * g), hidden_grad[at] * squashed * o * (1 - o)};
      for (int gate = 0; gate < 4; ++gate) {
        expect_stored(drive_grad, of_gate(token, gate), grads[gate], "drive_grad");
        sums[gate] += grads[gate];
      }
      sums[4] += total * f;
    }
    for (int gate = 0; gate < 4; ++gate) {
      expect_stored(recurrent_grad, of_gate(state, gate), sums[gate], "recurrent_grad");
    }
    expect_near(cell_grad[place], sums[4], tolerance, "cell_grad", place);
  }
}

const Case sizes("lstm/sizes", [] {
  for (const Dtype dtype : kDtypes) {
    for (const int tokens : {1, 2, 3, 7, 8, 19}) {
      check_step(5, tokens, 36, dtype, 0);
      check_step(3, tokens, 13, dtype, 0);
    }
    check_step(1, 1, 1, dtype, 0);
    check_step(3, 1, 260, dtype, 0);  // A state that spans blocks.
  }
});

const Case options("lstm/options", [] {
  for (const Dtype dtype : kDtypes) {
    for (const int option : {kAtRest, kNoBiases, kNoCellGrad, kOddInputs, kOddOutputs}) {
      check_step(3, 2, 8, dtype, option);
    }
    check_step(3, 2, 8, dtype, kAtRest | kNoBiases | kNoCellGrad);
  }
});

const Case saturated("lstm/saturated_gates", [] {
  for (const Dtype dtype : kDtypes) {
    for (const double reach : {40.0, 200.0, 1e30}) check_step(2, 3, 12, dtype, 0, reach);
  }
});

const Case brief("brief/lstm", [] {
  check_step(5, 9, 28, Dtype::float32, 0);
  check_step(2, 2, 5, Dtype::bfloat16, 0);
});

}  // namespace
}  // namespace driver
