// An LSTM step's gates in one pass: by float32 vectors, or in float64 a unit at a time.
#pragma once

#include <cmath>

#include "cpu/activations.h"
#include "cpu/subnormals.h"
#include "cpu/workers.h"
#include "lstm/args.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// Up to one vector of a state's float32 units, in arrays whose rows have `width` items.
template <bool Whole>
struct LstmUnits {
  int64_t width, first;
  int count;

  GRIDOOD_INLINE Floats get(const void* data, int64_t row) const {
    const float* const from = static_cast<const float*>(data) + row * width + first;
    return Whole ? load(from) : load_first(from, count);
  }
  GRIDOOD_INLINE void put(void* data, int64_t row, Floats x) const {
    float* const to = static_cast<float*>(data) + row * width + first;
    Whole ? store(to, x) : store_first(to, x, count);
  }
  GRIDOOD_INLINE LstmUnits wide() const { return *this; }
};

// The same for units that are stored in bfloat16.
template <bool Whole>
struct BfloatUnits {
  using Halves = Vec<uint16_t, kFloats>;
  using Words = Vec<uint32_t>;
  int64_t width, first;
  int count;

  GRIDOOD_INLINE Floats get(const void* data, int64_t row) const {
    Halves halves{};
    std::memcpy(&halves, static_cast<const uint16_t*>(data) + row * width + first, bytes());
    return Floats(__builtin_convertvector(halves, Words) << 16);
  }
  GRIDOOD_INLINE void put(void* data, int64_t row, Floats x) const {
    const Words bits = Words(x),
                rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // ties to even
    const Halves halves = __builtin_convertvector(x != x ? Words{} + 0x7fc0 : rounded, Halves);
    std::memcpy(static_cast<uint16_t*>(data) + row * width + first, &halves, bytes());
  }
  GRIDOOD_INLINE size_t bytes() const { return sizeof(uint16_t) * (Whole ? kFloats : count); }
  GRIDOOD_INLINE LstmUnits<Whole> wide() const { return {width, first, count}; }
};

struct DoubleUnit {
  int64_t width, unit;

  GRIDOOD_INLINE double get(const void* data, int64_t row) const {
    return static_cast<const double*>(data)[row * width + unit];
  }
  GRIDOOD_INLINE void put(void* data, int64_t row, double x) const {
    static_cast<double*>(data)[row * width + unit] = x;
  }
  GRIDOOD_INLINE DoubleUnit wide() const { return *this; }
};

GRIDOOD_INLINE double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

GRIDOOD_INLINE double hyperbolic_tangent(double x) {
  return std::tanh(x);
}

// The terms that all the tokens of a state share.
template <class Units>
struct LstmState {
  using Values = decltype(Units{}.get(nullptr, 0));
  struct Gates {
    Values input, forget, candidate, output, new_cell;
  };

  Values terms[4], cell;

  GRIDOOD_INLINE LstmState(const LstmStep& in, int64_t state, Units units) {
    cell = in.cell ? units.wide().get(in.cell, state) : Values{};
#pragma GCC unroll 4
    for (int gate = 0; gate < 4; ++gate) {
      terms[gate] = in.recurrent ? units.get(in.recurrent, 4 * state + gate) : Values{};
      if (!in.input_bias) continue;
      terms[gate] += units.wide().get(in.input_bias, gate) + units.wide().get(in.hidden_bias, gate);
    }
  }

  GRIDOOD_INLINE Gates gates(const LstmStep& in, int64_t token, Units units) const {
    const auto sum = [&](int gate) GRIDOOD_INLINE_LAMBDA {
      return units.get(in.drive, 4 * token + gate) + terms[gate];
    };
    const Values input = sigmoid(sum(0)), forget = sigmoid(sum(1));
    const Values candidate = hyperbolic_tangent(sum(2));
    return {input, forget, candidate, sigmoid(sum(3)), input * candidate + forget * cell};
  }
};

// Calls visit(state, units, first token, end token), with a state's tokens on one thread in order.
// In float32 it goes along each token's row. Otherwise a visit takes all the tokens, so that their
// sums stay wide.
template <class Visit>
void each_state(const LstmStep& in, Runtime& runtime, Visit visit) {
  constexpr int lanes = kLanes<float>;
  const int64_t width = in.width;
  const int workers = useful_workers(
      runtime, in.states, (in.dtype == Dtype::float64 ? 200.0 : 8.0) * in.tokens * width);
  share_out(runtime, workers, in.states, [&](int64_t state, int) {
    [[maybe_unused]] const IgnoreSubnormals mode;  // A shut gate passes a tiny gradient.
    const int64_t first = state * in.tokens, end = first + in.tokens;
    if (in.dtype == Dtype::float32) {
      for (int64_t token = first; token < end; ++token) {
        int64_t unit = 0;
        for (; unit + lanes <= width; unit += lanes) {
          visit(state, LstmUnits<true>{width, unit, lanes}, token, token + 1);
        }
        if (unit < width)
          visit(state, LstmUnits<false>{width, unit, int(width - unit)}, token, token + 1);
      }
      return;
    }
    int64_t unit = 0;
    if (in.dtype == Dtype::float64) {
      for (; unit < width; ++unit) visit(state, DoubleUnit{width, unit}, first, end);
      return;
    }
    for (; unit + lanes <= width; unit += lanes) {
      visit(state, BfloatUnits<true>{width, unit, lanes}, first, end);
    }
    if (unit < width) visit(state, BfloatUnits<false>{width, unit, int(width - unit)}, first, end);
  });
}

void lstm_forward(const LstmForward& given, Runtime& runtime) {
  each_state(given.in, runtime,
             [args = given](int64_t state, auto units, int64_t first, int64_t end)
                 GRIDOOD_INLINE_LAMBDA {
                   const LstmStep& in = args.in;
                   const LstmState<decltype(units)> shared(in, state, units);
                   for (int64_t token = first; token < end; ++token) {
                     const auto g = shared.gates(in, token, units);
                     units.wide().put(args.new_cell, token, g.new_cell);
                     units.put(args.hidden, token, g.output * hyperbolic_tangent(g.new_cell));
                   }
                 });
}

void lstm_backward(const LstmBackward& given, Runtime& runtime) {
  each_state(
      given.in, runtime,
      [args = given](int64_t state, auto units, int64_t first, int64_t end) GRIDOOD_INLINE_LAMBDA {
        using State = LstmState<decltype(units)>;
        const LstmStep& in = args.in;
        const State shared(in, state, units);
        typename State::Values sums[5] = {};  // Of each gate's gradient, and of the cell's.
        if (first > state * in.tokens) {
#pragma GCC unroll 4
          for (int gate = 0; gate < 4; ++gate)
            sums[gate] = units.get(args.recurrent_grad, 4 * state + gate);
          sums[4] = units.wide().get(args.cell_grad, state);
        }
        for (int64_t token = first; token < end; ++token) {
          const auto g = shared.gates(in, token, units);
          const auto squashed = hyperbolic_tangent(g.new_cell);
          const auto hidden_grad = units.get(args.hidden_grad, token);
          auto total = hidden_grad * g.output * (1.0f - squashed * squashed);
          if (args.new_cell_grad) total += units.wide().get(args.new_cell_grad, token);

          const auto emit = [&](int gate, auto grad) GRIDOOD_INLINE_LAMBDA {
            units.put(args.drive_grad, 4 * token + gate, grad);
            sums[gate] += grad;
          };
          emit(0, total * g.candidate * g.input * (1.0f - g.input));
          emit(1, total * shared.cell * g.forget * (1.0f - g.forget));
          emit(2, total * g.input * (1.0f - g.candidate * g.candidate));
          emit(3, hidden_grad * squashed * g.output * (1.0f - g.output));
          sums[4] += total * g.forget;
        }
        for (int gate = 0; gate < 4; ++gate)
          units.put(args.recurrent_grad, 4 * state + gate, sums[gate]);
        units.wide().put(args.cell_grad, state, sums[4]);
      });
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
