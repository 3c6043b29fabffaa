// The LSTM's forward pass. A panel's gates are applied while its products are still in cache.
#pragma once

#include "lstm_layer/cpu_blocks.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// One panel's weights, transposed, with zeros for the units that pad it.
struct PanelWeights {
  float* input;   // (E, kPanel)
  float* hidden;  // (strips, H, kStrip)
  float* bias;    // (kPanel), with the term of a token whose inputs are all at rest

  static int64_t input_floats(const LstmLayer& layer) {
    return layer.input_weights ? layer.inputs * kPanel : 0;
  }
  static int64_t floats(const LstmLayer& layer) {
    return input_floats(layer) + (layer.width + 1) * kPanel;
  }

  PanelWeights(const LstmLayer& layer, float* all, int64_t panel)
      : input(all + panel * floats(layer)),
        hidden(input + input_floats(layer)),
        bias(hidden + layer.width * kPanel) {}

  void pack(const LstmLayerForward& args, int64_t panel, float rest) const {
    const int64_t inputs = args.input_weights ? args.inputs : 0, width = args.width;
    if ((panel + 1) * kPanelUnits > width) std::memset(input, 0, floats(args) * sizeof(float));
    each_gate_vector(args, panel, [&](int column, int64_t row, int64_t units) {
      copy_transposed(args.input_weights + row * inputs, inputs, units, inputs, input + column,
                      kPanel, true);
      copy_transposed(args.hidden_weights + row * width, width, units, width,
                      hidden + column / kStrip * width * kStrip + column % kStrip, kStrip, true);
      Floats total{};
      for (int64_t k = 0; k < inputs; ++k) total += load(input + k * kPanel + column);
      store(bias + column, load_some(args.bias + row, units) + (rest ? rest * total : Floats{}));
    });
  }
};

// One worker's memory, and the pass over a block of S sequences.
class ForwardBlock {
 public:
  ForwardBlock(const LstmLayerForward& args, Arena& arena)
      : args_(args),
        most_(least(args.count, Blocks::kMostSequences)),
        shared_terms_(arena.take<float>(most_ * kPanel)),
        drives_(arena.take<float>(most_ * args.choices * kPanel)),
        cells_(arena.take<float>(args.panels() * most_ * kPanelUnits)),
        scores_(arena.take<Floats>(most_ * args.choices)) {}

  void run(int64_t first, int64_t size, float* all_weights, Sparsity sparsity) const {
    std::memset(cells_, 0, args_.panels() * most_ * kPanelUnits * sizeof(float));
    for (int64_t step = 0; step <= args_.steps; ++step) {
      const int64_t each = step < args_.steps ? 1 : args_.choices;
      const int64_t token = step * args_.count + first * each;
      for (int64_t panel = 0; panel < args_.panels(); ++panel) {
        const PanelWeights weights(args_, all_weights, panel);
        const int64_t before = most<int64_t>(step - 1, 0) * args_.count + first;
        product({args_.earlier + before * args_.width, args_.width, step > 0 ? args_.width : 0},
                {weights.hidden, kStrip, args_.width * kStrip},
                {shared_terms_, kPanel, weights.bias, 0}, size, kPanel);
        drive(token, size * each, panel, weights, sparsity);
        apply_gates(token, size, each, panel);
        const bool scores = step == args_.steps && args_.score_weights;
        scores ? add_scores(token, size * each, panel) : write_states(token, size * each, panel);
      }
    }
    for (int64_t row = 0; args_.score_weights && row < size * args_.choices; ++row) {
      args_.last[first * args_.choices + row] = lane_sum<float>(scores_[row]);
    }
  }

 private:
  void drive(int64_t token, int64_t count, int64_t panel, const PanelWeights& weights,
             Sparsity sparsity) const {
    const int64_t inputs = args_.inputs;
    const float* const rows = args_.rows + token * inputs;
    if (args_.input_weights) {
      return panel_product(rows, inputs, inputs, sparsity, weights.input, drives_, count, false);
    }
    for (int64_t r = 0; r < count; ++r) {
      each_gate_vector(args_, panel, [&](int column, int64_t gate, int64_t units) {
        store(drives_ + r * kPanel + column, load_some(rows + r * inputs + gate, units));
      });
    }
  }

  // Where the gates of the rows from `token` on go: to the tape, or else over their drives.
  float* gates_of(int64_t token, int64_t panel) const {
    return args_.tape ? args_.tape + panel * args_.tape_floats() + token * kPanel : drives_;
  }

  // For `each` tokens of each sequence. A row of drives then starts with its new cells. Their tanh
  // has a pass of its own, since here each row would wait for its gates first.
  void apply_gates(int64_t token, int64_t size, int64_t each, int64_t panel) const {
    float *drives = drives_, *gates = gates_of(token, panel);
    for (int64_t state = 0; state < size; ++state) {
      const float* const shared = shared_terms_ + state * kPanel;
      const float* const cells = cells_ + (panel * most_ + state) * kPanelUnits;
      for (int64_t row = 0; row < each; ++row, drives += kPanel, gates += kPanel) {
        for (int u = 0; u < kPanelUnits; u += kFloats) {
          Floats gate[4];
          GRIDOOD_UNROLL
          for (int g = 0; g < 4; ++g) {
            const int at = g * kPanelUnits + u;
            const Floats sum = load(drives + at) + load(shared + at);
            gate[g] = g == 2 ? hyperbolic_tangent(sum) : sigmoid(sum);
            store(gates + at, gate[g]);
          }
          store(drives + u, multiply_add(gate[1], load(cells + u), gate[0] * gate[2]));
        }
      }
    }
  }

  // Calls visit(row, first unit in the panel, their cells, their hidden states).
  template <class Visit>
  GRIDOOD_INLINE void each_state(int64_t token, int64_t rows, int64_t panel, Visit visit) const {
    const float *const drives = drives_, *const outputs = gates_of(token, panel) + 3 * kPanelUnits;
    for (int64_t row = 0; row < rows; ++row) {
      GRIDOOD_UNROLL
      for (int u = 0; u < kPanelUnits; u += kFloats) {
        const Floats cell = load(drives + row * kPanel + u);
        visit(row, u, cell, load(outputs + row * kPanel + u) * hyperbolic_tangent(cell));
      }
    }
  }

  void write_states(int64_t token, int64_t rows, int64_t panel) const {
    const int64_t width = args_.width, unit = panel * kPanelUnits;
    const int64_t last_token = token - args_.context_tokens();
    float* const cells = cells_ + panel * most_ * kPanelUnits;
    float* const hiddens =
        (last_token < 0 ? args_.earlier + token * width : args_.last + last_token * width) + unit;
    each_state(token, rows, panel,
               [&](int64_t row, int u, Floats cell, Floats hidden) GRIDOOD_INLINE_LAMBDA {
                 store_some(hiddens + row * width + u, hidden, width - unit - u);
                 if (last_token < 0) store(cells + row * kPanelUnits + u, cell);
               });
    if (!args_.tape || last_token >= 0) return;
    std::memcpy(gates_of(args_.tokens(), panel) + token * kPanelUnits, cells,
                rows * kPanelUnits * sizeof(float));
  }

  void add_scores(int64_t token, int64_t rows, int64_t panel) const {
    const PanelRow weights(args_, args_.score_weights, panel);
    Floats* const scores = scores_;
    if (panel == 0) std::memset(scores, 0, rows * sizeof(Floats));
    each_state(token, rows, panel,
               [&](int64_t row, int u, Floats, Floats hidden) GRIDOOD_INLINE_LAMBDA {
                 scores[row] = multiply_add(hidden, weights[u], scores[row]);
               });
  }

  const LstmLayerForward& args_;
  const int64_t most_;
  float* const shared_terms_;  // (S, kPanel): the bias and the hidden state's term
  float* const drives_;        // (S C, kPanel): each token's own term
  float* const cells_;         // (panels, S, kPanelUnits)
  Floats* const scores_;       // (S C): each lane's part of a score
};

void lstm_layer_forward(const LstmLayerForward& args, Runtime& runtime) {
  const int64_t packed = PanelWeights::floats(args);
  const int workers = useful_workers(runtime, args.count, sequence_cycles(args));
  const Scratch scratch(
      runtime, workers, [&](Arena& arena) { return arena.take<float>(args.panels() * packed); },
      [&](Arena& arena) { return ForwardBlock(args, arena); });
  float* const weights = scratch.shared();
  const Sparsity sparsity = sparsity_of(args);
  share_in_order(runtime, useful_workers(runtime, args.panels(), 2.0 * packed), args.panels(),
                 [&](int64_t panel, int) {
                   PanelWeights(args, weights, panel).pack(args, panel, sparsity.rest);
                 });
  const Blocks blocks(args.count, workers);
  share_in_order(runtime, workers, blocks.count, [&](int64_t block, int worker) {
    const int64_t first = blocks.first(block);
    scratch.own(worker).run(first, blocks.first(block + 1) - first, weights, sparsity);
  });
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
