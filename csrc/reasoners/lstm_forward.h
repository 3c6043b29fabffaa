// A whole LSTM, products included, for widths at which the gates' terms would not fit in cache.
//
// Threads share out panels: one vector of units, with its four gates side by side. No sum is split
// among threads, so their number does not change the result.
#pragma once

#include "cpu/subnormals.h"
#include "cpu/workers.h"
#include "reasoners/args.h"
#include "reasoners/panel_product.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// Sequences are taken this many at a time, so that their hidden states stay in cache.
constexpr int64_t kLstmBlock = 256;

// A block of sequences, and where the forward pass leaves its values.
struct LstmBlock : LstmShape {
  int64_t first, size, panels, stride;
  float *hiddens, *cells, *gates;  // (T, size, stride), (T, panels, size, units), by gates_of

  LstmBlock(const LstmShape& shape, int64_t first, float* tape)
      : LstmShape(shape),
        first(first),
        size(least(kLstmBlock, count - first)),
        panels(ceil_div(width, kUnits)),
        stride(tape_stride(shape)),
        hiddens(tape),
        cells(hiddens + steps * size * stride),
        gates(cells + steps * size * stride) {}

  int64_t tokens_of(int64_t step) const { return step < steps ? 1 : choices; }
  float* hiddens_of(int64_t step) const { return hiddens + step * size * stride; }
  float* cells_of(int64_t step, int64_t panel) const {
    return cells + (step * panels + panel) * size * kUnits;
  }
  // (size * tokens, kPanel), after their activation functions.
  float* gates_of(int64_t step, int64_t panel) const {
    return gates + (step * panels + panel * tokens_of(step)) * size * kPanel;
  }
  // (size * tokens, E)
  const float* inputs_of(const LstmTokens& tokens, int64_t step) const {
    return step < steps ? tokens.context + (step * count + first) * inputs
                        : tokens.last + first * choices * inputs;
  }
};

GRIDOOD_INLINE int lstm_workers(const LstmShape& shape, Runtime& runtime) {
  const double cycles = 2.0 * least(kLstmBlock, shape.count) * (shape.inputs + shape.width);
  return useful_workers(runtime, ceil_div(shape.width, kUnits), cycles);
}

// A panel's weights: E rows for the input, H for the hidden state, and one for the bias.
GRIDOOD_INLINE int64_t panel_floats(const LstmShape& shape) {
  return (shape.inputs + shape.width + 1) * kPanel;
}

void pack_panel(const LstmLayerForward& args, int64_t panel, float* to) {
  const int64_t inputs = args.shape.inputs, width = args.shape.width;
  const int64_t units = least<int64_t>(kUnits, width - panel * kUnits);
  for (int gate = 0; gate < 4; ++gate, to += kUnits) {
    const int64_t row = gate * width + panel * kUnits;
    copy_transposed(args.input_weights + row * inputs, inputs, units, inputs, to, kPanel, true);
    copy_transposed(args.hidden_weights + row * width, width, units, width, to + inputs * kPanel,
                    kPanel, true);
    store(to + (inputs + width) * kPanel, load_some(args.bias + row, units));
  }
}

// One step of one panel. `terms` (size, kPanel) is room for what a sequence's tokens share.
void forward_panel(const LstmLayerForward& args, const LstmBlock& block, int64_t step,
                   int64_t panel, const float* weights, float* terms, Upcoming later) {
  const int64_t tokens = block.tokens_of(step), units = block.width - panel * kUnits;
  const bool is_last = step == block.steps;
  for (int64_t state = 0; state < block.size; ++state) {
    std::memcpy(terms + state * kPanel, weights + (block.inputs + block.width) * kPanel,
                kPanel * sizeof(float));
  }
  if (step > 0) {
    product({block.hiddens_of(step - 1), block.stride, block.width}, block.size,
            weights + block.inputs * kPanel, terms, true, later);
  }

  const Factor inputs{block.inputs_of(args.tokens, step), block.inputs, block.inputs};
  const float* const cells = step > 0 ? block.cells_of(step - 1, panel) : nullptr;
  float* const gates = args.tape ? block.gates_of(step, panel) : nullptr;
  const int64_t stride = is_last ? block.width : block.stride;
  float* const hiddens =
      (is_last ? args.hidden + block.first * tokens * stride : block.hiddens_of(step)) +
      panel * kUnits;
  int64_t state = 0;
  each_row_group(block.size * tokens, [&](int64_t first, int rows) {
    alignas(64) float drives[kProductRows * kPanel];
    for (int r = 0; r < rows; ++r) __builtin_prefetch(hiddens + (first + r) * stride, 1, 2);
    Upcoming written = gates ? upcoming(gates + first * kPanel, rows * kPanel) : Upcoming{};
    product_rows(inputs, first, rows, weights, drives, false, gates ? written : later);
    // Two passes, since in one each row would wait for its gates before its cell's tanh.
    Floats new_cells[kProductRows] = {};
    for (int r = 0; r < rows; ++r) {
      const int64_t row = first + r;
      Floats gate[4];
      GRIDOOD_UNROLL
      for (int g = 0; g < 4; ++g) {
        const Floats sum =
            load(drives + r * kPanel + g * kUnits) + load(terms + state * kPanel + g * kUnits);
        gate[g] = g == 2 ? hyperbolic_tangent(sum) : sigmoid(sum);
        if (gates) store(gates + row * kPanel + g * kUnits, gate[g]);
      }
      new_cells[r] =
          gate[0] * gate[2] + gate[1] * (cells ? load(cells + state * kUnits) : Floats{});
      store(drives + r * kPanel, gate[3]);
      if (!is_last) store(block.cells_of(step, panel) + row * kUnits, new_cells[r]);
      state += row + 1 == (state + 1) * tokens;
    }
    GRIDOOD_UNROLL
    for (Floats& cell : new_cells) cell = hyperbolic_tangent(cell);
    for (int r = 0; r < rows; ++r) {
      store_some(hiddens + (first + r) * stride, load(drives + r * kPanel) * new_cells[r], units);
    }
  });
}

void lstm_layer_forward(const LstmLayerForward& args, Runtime& runtime) {
  const LstmShape& shape = args.shape;
  const int64_t panels = ceil_div(shape.width, kUnits), floats = panel_floats(shape);
  const int64_t most_states = least(kLstmBlock, shape.count);
  const int workers = lstm_workers(shape, runtime);
  struct Shared {
    float *weights, *states;
  };
  const Scratch scratch(
      runtime, workers,
      [&](Arena& arena) {
        const int64_t states = args.tape ? 0 : 2 * shape.steps * most_states * tape_stride(shape);
        return Shared{arena.take<float>(panels * floats), arena.take<float>(states)};
      },
      [&](Arena& arena) { return arena.take<float>(most_states * kPanel); });
  const Shared shared = scratch.shared();

  for (int64_t first = 0; first < shape.count; first += kLstmBlock) {
    const LstmBlock block(shape, first,
                          args.tape ? args.tape + first * tape_floats(shape) : shared.states);
    for (int64_t step = 0; step <= shape.steps; ++step) {
      share_out(runtime, workers, panels, [&](int64_t panel, int worker) {
        [[maybe_unused]] const IgnoreSubnormals mode;
        float* const weights = shared.weights + panel * floats;
        if (first == 0 && step == 0) pack_panel(args, panel, weights);
        forward_panel(args, block, step, panel, weights, scratch.own(worker),
                      upcoming(weights + floats, panel + 1 < panels ? floats : 0));
      });
    }
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
