// The gradients of lstm_forward.h's weights, from the gates and states that it left on the tape.
#pragma once

#include "reasoners/lstm_forward.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// The hidden states' gradient is summed in parts of this many panels, whose factors fit in cache.
constexpr int64_t kPartPanels = 512 / kPanel;
// The gates' gradients are multiplied by their inputs this many tokens at a time.
constexpr int64_t kTokenRun = 96;

struct LstmGradients {
  int64_t panels, parts, columns, turned_stride;
  float* weights;        // (panels, E + H + 1, kPanel): the result so far
  float* back_weights;   // (columns, panels * kPanel, kPanel): from gates to hidden units
  float* terms;          // (panels, size, kPanel): of what a sequence's tokens share
  float* cells;          // (panels, size, units)
  float* hiddens;        // (parts, columns, size, kPanel)
  float* turned_states;  // (H, turned_stride): one step's hidden states, transposed
  float* turned_inputs;  // (runs, E, kTokenRun): its tokens, likewise

  LstmGradients(const LstmShape& shape, Arena& arena)
      : panels(ceil_div(shape.width, kUnits)),
        parts(ceil_div(panels, kPartPanels)),
        columns(ceil_div(panels, 4)) {
    const int64_t size = least(kLstmBlock, shape.count);
    turned_stride = round_up(size, 16) + 16;
    weights = arena.take<float>(panels * panel_floats(shape));
    back_weights = arena.take<float>(columns * panels * kPanel * kPanel);
    terms = arena.take<float>(panels * size * kPanel);
    cells = arena.take<float>(panels * size * kUnits);
    hiddens = arena.take<float>(parts * columns * size * kPanel);
    turned_states = arena.take<float>(shape.width * turned_stride);
    turned_inputs = arena.take<float>(round_up(size * shape.choices, kTokenRun) * shape.inputs);
  }
};

void pack_back_weights(const LstmLayerBackward& args, const LstmGradients& grads, int64_t panel) {
  const int64_t width = args.shape.width;
  for (int k = 0; k < kPanel; ++k) {
    const int64_t unit = panel * kUnits + k % kUnits;
    const float* const from =
        args.hidden_weights + (k / kUnits * width + least(unit, width - 1)) * width;
    for (int64_t at = 0; at < grads.columns * kPanel; at += kUnits) {
      const int64_t row = (at / kPanel * grads.panels + panel) * kPanel + k;
      store(grads.back_weights + row * kPanel + at % kPanel,
            unit < width && at < width ? load_some(from + at, width - at) : Floats{});
    }
  }
}

void unpack_panel(const LstmLayerBackward& args, int64_t panel, const float* from) {
  const int64_t inputs = args.shape.inputs, width = args.shape.width;
  const int64_t units = least<int64_t>(kUnits, width - panel * kUnits);
  for (int gate = 0; gate < 4; ++gate, from += kUnits) {
    const int64_t row = gate * width + panel * kUnits;
    copy_transposed(from, kPanel, inputs, units, args.input_weights_grad + row * inputs, inputs,
                    false);
    copy_transposed(from + inputs * kPanel, kPanel, width, units,
                    args.hidden_weights_grad + row * width, width, false);
    store_some(args.bias_grad + row, load(from + (inputs + width) * kPanel), units);
  }
}

void turn_inputs(const LstmLayerBackward& args, const LstmBlock& block, const LstmGradients& grads,
                 int64_t step, int64_t first) {
  const int64_t rows = least(kTokenRun, block.size * block.tokens_of(step) - first);
  copy_transposed(block.inputs_of(args.tokens, step) + first * block.inputs, block.inputs, rows,
                  block.inputs, grads.turned_inputs + first * block.inputs, kTokenRun, true);
}

void turn_states(const LstmBlock& block, const LstmGradients& grads, int64_t step, int64_t unit) {
  copy_transposed(block.hiddens_of(step) + unit, block.stride, block.size,
                  least<int64_t>(kUnits, block.width - unit),
                  grads.turned_states + unit * grads.turned_stride, grads.turned_stride, true);
}

// Calls visit(row, state) for rows that come `tokens` to a state.
template <class Visit>
GRIDOOD_INLINE void each_token(int64_t first, int64_t end, int64_t tokens, Visit visit) {
  for (int64_t row = first, state = first / tokens; row < end; ++row) {
    visit(row, state);
    state += row + 1 == (state + 1) * tokens;
  }
}

// One step of one panel. `run` (kTokenRun, kPanel) is room for its gates' gradients.
void backward_panel(const LstmLayerBackward& args, const LstmBlock& block,
                    const LstmGradients& grads, int64_t step, int64_t panel, float* run) {
  const int64_t tokens = block.tokens_of(step), rows = block.size * tokens, size = block.size;
  const int64_t units = block.width - panel * kUnits;
  const bool is_last = step == block.steps, started = !is_last || block.first > 0;
  const float* const gates = block.gates_of(step, panel);
  const float* const cells = step > 0 ? block.cells_of(step - 1, panel) : nullptr;
  const float* const given = args.hidden_grad + block.first * tokens * block.width + panel * kUnits;
  const float* const parts = grads.hiddens + panel / 4 * size * kPanel + panel % 4 * kUnits;
  const int64_t part_stride = grads.columns * size * kPanel;
  float* const weights = grads.weights + panel * panel_floats(block);
  float* const terms = grads.terms + panel * size * kPanel;
  float* const cell_grads = grads.cells + panel * size * kUnits;

  for (int64_t first = 0; first < rows; first += kTokenRun) {
    const int64_t end = least(rows, first + kTokenRun);
    // The cells' tanh has a pass of its own, in which the rows do not wait for each other.
    each_token(first, end, tokens, [&](int64_t row, int64_t state) GRIDOOD_INLINE_LAMBDA {
      const float* const gate = gates + row * kPanel;
      const Floats before = cells ? load(cells + state * kUnits) : Floats{};
      const Floats cell = load(gate) * load(gate + 2 * kUnits) + load(gate + kUnits) * before;
      store(run + (row - first) * kPanel, hyperbolic_tangent(cell));
    });
    each_token(first, end, tokens, [&](int64_t row, int64_t state) GRIDOOD_INLINE_LAMBDA {
      const int64_t soon = least(row + 16, rows - 1);
      const bool adds = row > state * tokens;
      Floats hidden_grad{};
      if (is_last) {
        __builtin_prefetch(given + soon * block.width, 0, 2);
        hidden_grad = load_some(given + row * block.width, units);
      } else {
        for (int64_t part = 0; part < grads.parts; ++part) {
          __builtin_prefetch(parts + part * part_stride + soon * kPanel, 0, 2);
          hidden_grad += load(parts + part * part_stride + row * kPanel);
        }
      }
      const float* const gate = gates + row * kPanel;
      const Floats input = load(gate), forget = load(gate + kUnits);
      const Floats candidate = load(gate + 2 * kUnits), output = load(gate + 3 * kUnits);
      const Floats before = cells ? load(cells + state * kUnits) : Floats{};
      const Floats squashed = load(run + (row - first) * kPanel);
      Floats total = hidden_grad * output * (1.0f - squashed * squashed);
      if (!is_last) total += load(cell_grads + state * kUnits);

      const auto sum_into = [&](float* to, Floats x) { store(to, adds ? load(to) + x : x); };
      const auto emit = [&](int g, Floats grad) {
        store(run + (row - first) * kPanel + g * kUnits, grad);
        sum_into(terms + state * kPanel + g * kUnits, grad);
      };
      emit(0, total * candidate * input * (1.0f - input));
      emit(1, total * before * forget * (1.0f - forget));
      emit(2, total * input * (1.0f - candidate * candidate));
      emit(3, hidden_grad * squashed * output * (1.0f - output));
      sum_into(cell_grads + state * kUnits, total * forget);
    });
    Upcoming later = upcoming(gates + end * kPanel, least(kTokenRun, rows - end) * kPanel);
    product({grads.turned_inputs + first * block.inputs, kTokenRun, end - first}, block.inputs, run,
            weights, started || first > 0, later);
  }

  float* const bias = weights + (block.inputs + block.width) * kPanel;
  for (int at = 0; at < kPanel; at += kUnits) {
    Floats sum{};
    for (int64_t state = 0; state < size; ++state) sum += load(terms + state * kPanel + at);
    store(bias + at, started ? load(bias + at) + sum : sum);
  }
  if (step == 0) return;
  Upcoming later = upcoming(weights + block.inputs * kPanel, block.width * kPanel);
  product({grads.turned_states, grads.turned_stride, size}, block.width, terms,
          weights + block.inputs * kPanel, started, later);
}

// One part of the gradient of kPanel hidden units.
void backward_hidden(const LstmGradients& grads, int64_t size, int64_t item) {
  const int64_t first = item / grads.columns * kPartPanels, column = item % grads.columns;
  const int64_t panels = least(kPartPanels, grads.panels - first), floats = kPanel * kPanel;
  const float* const weights = grads.back_weights + (column * grads.panels + first) * floats;
  Upcoming later = column + 1 < grads.columns
                       ? upcoming(weights + grads.panels * floats, panels * floats)
                       : Upcoming{};
  product({grads.terms + first * size * kPanel, kPanel, kPanel, panels, size * kPanel}, size,
          weights, grads.hiddens + item * size * kPanel, false, later);
}

void lstm_layer_backward(const LstmLayerBackward& args, Runtime& runtime) {
  const LstmShape& shape = args.shape;
  const int workers = lstm_workers(shape, runtime);
  const Scratch scratch(
      runtime, workers, [&](Arena& arena) { return LstmGradients(shape, arena); },
      [](Arena& arena) { return arena.take<float>(kTokenRun * kPanel); });
  const LstmGradients grads = scratch.shared();
  const auto each = [&](int64_t items, auto work) {
    share_out(runtime, workers, items, [&](int64_t item, int worker) {
      [[maybe_unused]] const IgnoreSubnormals mode;
      work(item, worker);
    });
  };

  each(grads.panels, [&](int64_t panel, int) { pack_back_weights(args, grads, panel); });
  for (int64_t first = 0; first < shape.count; first += kLstmBlock) {
    const LstmBlock block(shape, first, const_cast<float*>(args.tape) + first * tape_floats(shape));
    for (int64_t step = shape.steps; step >= 0; --step) {
      const int64_t runs = ceil_div(block.size * block.tokens_of(step), kTokenRun);
      each(runs + (step > 0 ? grads.panels : 0), [&](int64_t item, int) {
        item < runs ? turn_inputs(args, block, grads, step, item * kTokenRun)
                    : turn_states(block, grads, step - 1, (item - runs) * kUnits);
      });
      each(grads.panels, [&](int64_t panel, int worker) {
        backward_panel(args, block, grads, step, panel, scratch.own(worker));
        if (step == 0 && first + block.size == shape.count) {
          unpack_panel(args, panel, grads.weights + panel * panel_floats(shape));
        }
      });
      each(step > 0 ? grads.parts * grads.columns : 0,
           [&](int64_t item, int) { backward_hidden(grads, block.size, item); });
    }
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
