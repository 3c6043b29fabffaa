// The gradients of lstm_forward.h's weights, from the gates and states that it left on the tape.
//
// A choice that is ruled out has a gradient of exactly zero, as has every choice of a problem that
// is solved beyond doubt. In a trained model that is most of them, so only the others are visited.
#pragma once

#include "reasoners/lstm_forward.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// The hidden states' gradient is summed in parts of this many panels, whose factors fit in cache.
constexpr int64_t kPartPanels = 512 / kPanel;
// The gates' gradients are multiplied by their inputs this many tokens at a time.
constexpr int64_t kTokenRun = 96;

// The tokens of one step that have a gradient, and the sequences that they belong to.
struct LiveTokens {
  int64_t count, states;
  const int64_t* rows;       // (count): in the step's tokens
  const int64_t* owners;     // (count): in `sequences`, or null where each token has its own
  const int64_t* sequences;  // (states): in the block

  int64_t owner(int64_t token) const { return owners ? owners[token] : token; }
  LiveTokens in_context() const { return {states, states, sequences, nullptr, sequences}; }
};

// In these arrays, `size` counts only the live sequences.
struct LstmGradients {
  int64_t panels, parts, columns, turned_stride;
  float* weights;        // (panels, E + H + 1, kPanel): the result so far
  float* back_weights;   // (columns, panels * kPanel, kPanel): from gates to hidden units
  float* terms;          // (panels, size, kPanel): of what a sequence's tokens share
  float* cells;          // (panels, size, units)
  float* hiddens;        // (parts, columns, size, kPanel)
  float* turned_states;  // (H, turned_stride): one step's hidden states, transposed
  float* turned_inputs;  // (runs, E, kTokenRun): its tokens, likewise
  int64_t *rows, *owners, *sequences;  // for LiveTokens

  LstmGradients(const LstmShape& shape, Arena& arena)
      : panels(ceil_div(shape.width, kUnits)),
        parts(ceil_div(panels, kPartPanels)),
        columns(ceil_div(panels, 4)) {
    const int64_t most_states = least(kLstmBlock, shape.count);
    turned_stride = round_up(most_states, 16) + 16;
    weights = arena.take<float>(panels * panel_floats(shape));
    back_weights = arena.take<float>(columns * panels * kPanel * kPanel);
    terms = arena.take<float>(panels * most_states * kPanel);
    cells = arena.take<float>(panels * most_states * kUnits);
    hiddens = arena.take<float>(parts * columns * most_states * kPanel);
    turned_states = arena.take<float>(shape.width * turned_stride);
    turned_inputs =
        arena.take<float>(round_up(most_states * shape.choices, kTokenRun) * shape.inputs);
    rows = arena.take<int64_t>(most_states * shape.choices);
    owners = arena.take<int64_t>(most_states * shape.choices);
    sequences = arena.take<int64_t>(most_states);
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

// Sets `rows` to 1 for each of a sequence's last tokens that has a gradient, and otherwise to 0.
void mark_live(const LstmLayerBackward& args, const LstmBlock& block, int64_t state,
               int64_t* rows) {
  for (int64_t row = state * block.choices; row < (state + 1) * block.choices; ++row) {
    const float* const grad = args.hidden_grad + (block.first * block.choices + row) * block.width;
    Mask<float> found{};
    for (int64_t at = 0; at < block.width; at += kUnits) {
      found |= load_some(grad + at, block.width - at) != 0.0f;
    }
    rows[row] = any(found);
  }
}

// Replaces those marks, in place, with the numbers of the marked rows.
LiveTokens list_live(const LstmBlock& block, const LstmGradients& grads) {
  LiveTokens live{0, 0, grads.rows, grads.owners, grads.sequences};
  const int64_t rows = block.size * block.choices;
  for (int64_t row = 0; row < rows; ++row) {
    // One token always stays, so that every sum has a first term.
    if (!grads.rows[row] && (live.count > 0 || row + 1 < rows)) continue;
    const int64_t state = row / block.choices;
    if (live.states == 0 || grads.sequences[live.states - 1] != state) {
      grads.sequences[live.states++] = state;
    }
    grads.owners[live.count] = live.states - 1;
    grads.rows[live.count++] = row;
  }
  return live;
}

void turn_inputs(const float* inputs, int64_t width, const LiveTokens& live,
                 const LstmGradients& grads, int64_t first) {
  copy_transposed(inputs, width, least(kTokenRun, live.count - first), width,
                  grads.turned_inputs + first * width, kTokenRun, true, live.rows + first);
}

void turn_states(const LstmBlock& block, int64_t step, const LiveTokens& live,
                 const LstmGradients& grads, int64_t unit) {
  copy_transposed(block.hiddens_of(step) + unit, block.stride, live.states,
                  least<int64_t>(kUnits, block.width - unit),
                  grads.turned_states + unit * grads.turned_stride, grads.turned_stride, true,
                  live.sequences);
}

// One step of one panel. `run` (kTokenRun, kPanel) is room for its gates' gradients.
void backward_panel(const LstmLayerBackward& args, const LstmBlock& block, int64_t step,
                    const LiveTokens live, const LstmGradients& grads, int64_t panel, float* run) {
  const int64_t size = live.states, units = block.width - panel * kUnits;
  const bool is_last = step == block.steps, started = !is_last || block.first > 0;
  const float* const gates = block.gates_of(step, panel);
  const float* const cells = step > 0 ? block.cells_of(step - 1, panel) : nullptr;
  const float* const given =
      args.hidden_grad + block.first * block.choices * block.width + panel * kUnits;
  const float* const parts = grads.hiddens + panel / 4 * size * kPanel + panel % 4 * kUnits;
  const int64_t part_stride = grads.columns * size * kPanel;
  float* const weights = grads.weights + panel * panel_floats(block);
  float* const terms = grads.terms + panel * size * kPanel;
  float* const cell_grads = grads.cells + panel * size * kUnits;
  const auto cell_before = [&](int64_t token) GRIDOOD_INLINE_LAMBDA {
    return cells ? load(cells + live.sequences[live.owner(token)] * kUnits) : Floats{};
  };

  for (int64_t first = 0; first < live.count; first += kTokenRun) {
    const int64_t end = least(live.count, first + kTokenRun);
    // The cells' tanh has a pass of its own, in which the tokens do not wait for each other.
    for (int64_t token = first; token < end; ++token) {
      prefetch(gates + live.rows[least(token + 8, live.count - 1)] * kPanel, kPanel);
      const int64_t row = live.rows[token];
      for (int64_t part = 0; part < (is_last ? 1 : grads.parts); ++part) {
        prefetch(is_last ? given + row * block.width : parts + part * part_stride + token * kPanel,
                 1);
      }
      const float* const gate = gates + row * kPanel;
      const Floats cell =
          load(gate) * load(gate + 2 * kUnits) + load(gate + kUnits) * cell_before(token);
      store(run + (token - first) * kPanel, hyperbolic_tangent(cell));
    }
    for (int64_t token = first; token < end; ++token) {
      const int64_t row = live.rows[token], state = live.owner(token);
      const bool adds = token > 0 && live.owner(token - 1) == state;
      Floats hidden_grad = is_last ? load_some(given + row * block.width, units) : Floats{};
      for (int64_t part = 0; !is_last && part < grads.parts; ++part) {
        hidden_grad += load(parts + part * part_stride + token * kPanel);
      }
      const float* const gate = gates + row * kPanel;
      const Floats input = load(gate), forget = load(gate + kUnits);
      const Floats candidate = load(gate + 2 * kUnits), output = load(gate + 3 * kUnits);
      const Floats squashed = load(run + (token - first) * kPanel);
      Floats total = hidden_grad * output * (1.0f - squashed * squashed);
      if (!is_last) total += load(cell_grads + state * kUnits);

      const auto sum_into = [&](float* to, Floats x) { store(to, adds ? load(to) + x : x); };
      const auto emit = [&](int g, Floats grad) {
        store(run + (token - first) * kPanel + g * kUnits, grad);
        sum_into(terms + state * kPanel + g * kUnits, grad);
      };
      emit(0, total * candidate * input * (1.0f - input));
      emit(1, total * cell_before(token) * forget * (1.0f - forget));
      emit(2, total * input * (1.0f - candidate * candidate));
      emit(3, hidden_grad * squashed * output * (1.0f - output));
      sum_into(cell_grads + state * kUnits, total * forget);
    }
    Upcoming later = upcoming(weights, first == 0 ? block.inputs * kPanel : 0);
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
    each(block.size, [&](int64_t state, int) { mark_live(args, block, state, grads.rows); });
    LiveTokens live = list_live(block, grads);
    for (int64_t step = shape.steps; step >= 0; --step, live = live.in_context()) {
      const float* const inputs = block.inputs_of(args.tokens, step);
      const int64_t runs = ceil_div(live.count, kTokenRun);
      each(runs + (step > 0 ? grads.panels : 0), [&](int64_t item, int) {
        item < runs ? turn_inputs(inputs, shape.inputs, live, grads, item * kTokenRun)
                    : turn_states(block, step - 1, live, grads, (item - runs) * kUnits);
      });
      each(grads.panels, [&](int64_t panel, int worker) {
        backward_panel(args, block, step, live, grads, panel, scratch.own(worker));
        if (step == 0 && first + block.size == shape.count) {
          unpack_panel(args, panel, grads.weights + panel * panel_floats(shape));
        }
      });
      each(step > 0 ? grads.parts * grads.columns : 0,
           [&](int64_t item, int) { backward_hidden(grads, live.states, item); });
    }
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
