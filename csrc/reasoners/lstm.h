// An LSTM step's gates in one pass. The backward pass recomputes them, so none is stored.
#pragma once

#include "cpu/workers.h"
#include "reasoners/activations.h"
#include "reasoners/args.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// Up to one vector of a state's units.
template <bool Whole>
struct Units {
  int64_t first;
  int count;

  GRIDOOD_INLINE Floats get(const float* row) const {
    return Whole ? load(row + first) : load_first(row + first, count);
  }
  GRIDOOD_INLINE void put(float* row, Floats x) const {
    Whole ? store(row + first, x) : store_first(row + first, x, count);
  }
};

struct Gates {
  Floats write, keep, value, read;
};

template <class U>
GRIDOOD_INLINE Gates gates_of(const LstmStep& in, int64_t state, int64_t token, U units) {
  const auto input = [&](int gate) GRIDOOD_INLINE_LAMBDA {
    return units.get(in.drive + (4 * token + gate) * in.width) +
           units.get(in.recurrent + (4 * state + gate) * in.width);
  };
  return {sigmoid(input(0)), sigmoid(input(1)), hyperbolic_tangent(input(2)), sigmoid(input(3))};
}

// Calls visit(state, token, units), with all the tokens of a state on one thread and in order.
template <class Visit>
void each_token(const LstmStep& in, Runtime& runtime, Visit visit) {
  constexpr int lanes = kLanes<float>;
  const int workers = useful_workers(runtime, in.states, 12.0 * in.tokens * in.width);
  share_out(runtime, workers, in.states, [&](int64_t state, int) {
    for (int64_t token = state * in.tokens; token < (state + 1) * in.tokens; ++token) {
      int64_t unit = 0;
      for (; unit + lanes <= in.width; unit += lanes) visit(state, token, Units<true>{unit, lanes});
      if (unit < in.width) visit(state, token, Units<false>{unit, int(in.width - unit)});
    }
  });
}

void lstm_forward(const LstmForward& args, Runtime& runtime) {
  const LstmStep in = args.in;
  each_token(in, runtime, [&](int64_t state, int64_t token, auto units) GRIDOOD_INLINE_LAMBDA {
    const Gates g = gates_of(in, state, token, units);
    const Floats cell = g.write * g.value + g.keep * units.get(in.cell + state * in.width);
    units.put(args.cell + token * in.width, cell);
    units.put(args.hidden + token * in.width, g.read * hyperbolic_tangent(cell));
  });
}

void lstm_backward(const LstmBackward& args, Runtime& runtime) {
  const LstmStep in = args.in;
  each_token(in, runtime, [&](int64_t state, int64_t token, auto units) GRIDOOD_INLINE_LAMBDA {
    const Gates g = gates_of(in, state, token, units);
    const Floats old_cell = units.get(in.cell + state * in.width);
    const Floats squashed = hyperbolic_tangent(g.write * g.value + g.keep * old_cell);
    const Floats hidden_grad = units.get(args.hidden_grad + token * in.width);
    Floats cell_grad = hidden_grad * g.read * (1.0f - squashed * squashed);
    if (args.new_cell_grad) cell_grad += units.get(args.new_cell_grad + token * in.width);

    const auto sum_into = [&](float* row, Floats x) GRIDOOD_INLINE_LAMBDA {
      units.put(row, token == state * in.tokens ? x : x + units.get(row));
    };
    const auto emit = [&](int gate, Floats grad) GRIDOOD_INLINE_LAMBDA {
      units.put(args.drive_grad + (4 * token + gate) * in.width, grad);
      sum_into(args.recurrent_grad + (4 * state + gate) * in.width, grad);
    };
    emit(0, cell_grad * g.value * g.write * (1.0f - g.write));
    emit(1, cell_grad * old_cell * g.keep * (1.0f - g.keep));
    emit(2, cell_grad * g.write * (1.0f - g.value * g.value));
    emit(3, hidden_grad * squashed * g.read * (1.0f - g.read));
    sum_into(args.cell_grad + state * in.width, cell_grad * g.keep);
  });
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
