// The LSTM's backward pass, over the live rows alone. First threads take blocks of sequences back
// through their steps, which gives the gates' gradients. Then they take panels, and sum those
// gradients over all the rows into the weights'.
#pragma once

#include "lstm_layer/cpu_live.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// Rows are transposed, and then summed over, in runs of this many.
constexpr int64_t kRun = 96;
// A thread sums the gradient of this many of a panel's inputs, or hidden units, at a time.
constexpr int64_t kMostSummed = 512;
// With more transposed values than this, each thread makes its own as it goes, to spare memory.
constexpr int64_t kMostTurned = 1 << 22;
static_assert(kRun <= kMostSparseTerms && kRun % kFloats == 0);

// One of the two products that feed the gates: of the tokens, or of the hidden states.
struct Source {
  const float *values, *weights;  // (rows, width) and (4H, width). Null if there is no product.
  int64_t width;
  float* packed;  // (strips, panels * kPanel, kStrip), or null if the values need no gradient
  float* turned;  // (runs, width, kRun): the live values, transposed, or null if too many

  Source(const LstmShape& shape, const float* values, int64_t rows, const float* weights,
         int64_t size, bool needs_grad, Arena& arena)
      : values(values),
        weights(weights),
        width(weights ? size : 0),
        packed(needs_grad ? arena.take<float>(columns() * shape.panels() * kPanel) : nullptr),
        turned(rows * width <= kMostTurned ? arena.take<float>(round_up(rows, kRun) * width)
                                           : nullptr) {}

  int64_t columns() const { return round_up(width, kStrip); }

  void pack(const LstmShape& shape, int64_t panel) const {
    const int64_t strip_stride = shape.panels() * kPanel * kStrip;
    each_gate_vector(shape, panel, [&](int column, int64_t row, int64_t units) {
      for (int64_t at = 0; packed && at < columns(); at += kFloats) {
        float* const to = packed + at / kStrip * strip_stride + at % kStrip;
        for (int u = 0; u < kFloats; ++u) {
          store(to + (panel * kPanel + column + u) * kStrip,
                u < units && at < width ? load_some(weights + (row + u) * width + at, width - at)
                                        : Floats{});
        }
      }
    });
  }

  // to (count, kRun) = those values, from `first` on, of a run of the `rows` that are picked.
  void turn(const int64_t* picked, int64_t rows, int64_t row, int64_t first, int64_t count,
            float* to) const {
    copy_transposed(values + first, width, least(kRun, rows - row), count, to, kRun, true,
                    picked + row);
  }

  void turn_for_all(const int64_t* picked, int64_t rows, int64_t run) const {
    if (turned) turn(picked, rows, run * kRun, 0, width, turned + run * kRun * width);
  }
};

// What all the threads share.
struct Gradients {
  LiveRows live;
  Source inputs, hiddens;
  int64_t panel_stride;
  float* gates;      // (panels, rows, kPanel), before the activation functions
  PanelRow* scores;  // (panels, N): each live sequence's part of the score weights' gradient

  Gradients(const LstmLayerBackward& args, Arena& arena)
      : live(args, arena),
        inputs(args, args.rows, args.tokens(), args.input_weights, args.inputs, args.rows_grad,
               arena),
        hiddens(args, args.earlier, args.context_tokens(), args.hidden_weights, args.width, true,
                arena),
        panel_stride((args.tokens() + args.count) * kPanel),
        gates(arena.take<float>(args.panels() * panel_stride)),
        scores(arena.take<PanelRow>(args.panels() * args.count)) {}

  float* gates_of(int64_t panel, int64_t row) const {
    return gates + panel * panel_stride + row * kPanel;
  }
};

// One worker's memory, and its parts of the pass.
class BackwardWorker {
 public:
  BackwardWorker(const LstmLayerBackward& args, const Gradients& grads, Arena& arena)
      : args_(args),
        grads_(grads),
        live_(grads.live),
        most_(least(args.count, Blocks::kMostSequences)),
        hidden_grads_(arena.take<float>(most_ * grads.hiddens.columns())),
        cell_grads_(arena.take<PanelRow>(args.panels() * most_)),
        token_grads_(arena.take<float>(args.rows_grad ? most_ * grads.inputs.columns() : 0)),
        sums_(arena.take<float>(kMostSummed * kPanel)),
        turned_(arena.take<float>(kMostSummed * kRun)) {}

  // Live sequences `first` to `end`.
  void go_back(int64_t first, int64_t end) const {
    for (int64_t panel = 0; panel < args_.panels(); ++panel) last_gates(panel, first, end);
    token_gradients(live_.first_last[first], live_.first_last[end]);
    for (int64_t step = args_.steps - 1; step >= 0; --step) {
      back_through(grads_.hiddens, live_.step_row(step + 1) + first, end - first, hidden_grads_);
      for (int64_t panel = 0; panel < args_.panels(); ++panel) step_gates(step, panel, first, end);
      token_gradients(live_.step_row(step) + first, live_.step_row(step) + end);
    }
  }

  // Part `part` of the gradient of a panel's input weights. The first also sums the bias's,
  // and the score weights'.
  void sum_input_weights(int64_t panel, int64_t part, Sparsity sparsity) const {
    const float* const gates = grads_.gates_of(panel, 0);
    const int64_t rows = live_.step_row(args_.steps);
    alignas(64) float bias[kPanel] = {};
    // A sequence's last tokens are summed already.
    for (int64_t row = live_.step_row(0); row < live_.step_row(args_.steps + 1); ++row) {
      GRIDOOD_UNROLL
      for (int at = 0; at < kPanel; at += kFloats) {
        store(bias + at, load(bias + at) + load(gates + row * kPanel + at));
      }
    }
    each_gate_vector(args_, panel, [&](int column, int64_t row, int64_t units) {
      if (part == 0) store_some(args_.bias_grad + row, load(bias + column), units);
    });
    if (part == 0 && args_.score_weights) sum_score_weights(panel);
    for (float& total : bias) total = sparsity.rest ? total * sparsity.rest : 0;
    sum_weights(grads_.inputs, live_.tokens, panel, part, gates, rows, sparsity, bias,
                args_.input_weights_grad);
  }

  void sum_hidden_weights(int64_t panel, int64_t part) const {
    alignas(64) const float zeros[kPanel] = {};
    sum_weights(grads_.hiddens, live_.tokens + live_.step_row(0), panel, part,
                grads_.gates_of(panel, live_.step_row(1)), args_.steps * live_.sequences, {}, zeros,
                args_.hidden_weights_grad);
  }

 private:
  struct Step {
    Floats hidden, earlier_cell_grad;
  };

  // Writes the gradients of one vector of units' gates.
  static GRIDOOD_INLINE Step through_gates(const float* gates, Floats cell_before,
                                           Floats hidden_grad, Floats cell_grad, float* to) {
    const Floats input = load(gates), forget = load(gates + kPanelUnits);
    const Floats candidate = load(gates + 2 * kPanelUnits), output = load(gates + 3 * kPanelUnits);
    const Floats squashed = hyperbolic_tangent(input * candidate + forget * cell_before);
    const Floats passed = hidden_grad * output;
    const Floats total = multiply_add(passed, 1.0f - squashed * squashed, cell_grad);
    store(to, total * input * (candidate * (1.0f - input)));
    store(to + kPanelUnits, total * forget * (cell_before * (1.0f - forget)));
    store(to + 2 * kPanelUnits, total * input * (1.0f - candidate * candidate));
    store(to + 3 * kPanelUnits, passed * squashed * (1.0f - output));
    return {output * squashed, total * forget};
  }

  void last_gates(int64_t panel, int64_t first, int64_t end) const {
    const float* const tape = args_.tape + panel * args_.tape_floats();
    const float* const cells =
        tape + args_.tokens() * kPanel + (args_.steps - 1) * args_.count * kPanelUnits;
    const bool scored = args_.score_weights;
    const PanelRow weights = scored ? PanelRow(args_, args_.score_weights, panel) : PanelRow();
    for (int64_t s = first; s < end; ++s) {
      Floats sums[kPanel / kFloats] = {};
      PanelRow cell_grads, score_grads;
      for (int64_t row = live_.first_last[s]; row < live_.first_last[s + 1]; ++row) {
        const int64_t token = live_.tokens[row], choice = token - args_.context_tokens();
        const PanelRow given =
            scored ? weights : PanelRow(args_, args_.last_grad + choice * args_.width, panel);
        const float scale = scored ? args_.last_grad[choice] : 1;
        float* const to = grads_.gates_of(panel, row);
        prefetch(tape + live_.tokens[least(row + 6, live_.last_tokens - 1)] * kPanel, kPanel);
        GRIDOOD_UNROLL
        for (int u = 0; u < kPanelUnits; u += kFloats) {
          const Floats cell = load(cells + live_.sequence[s] * kPanelUnits + u);
          const Step step =
              through_gates(tape + token * kPanel + u, cell, scale * given[u], Floats{}, to + u);
          cell_grads[u] += step.earlier_cell_grad, score_grads[u] += scale * step.hidden;
        }
        GRIDOOD_UNROLL
        for (int at = 0; at < kPanel; at += kFloats) sums[at / kFloats] += load(to + at);
      }
      std::memcpy(grads_.gates_of(panel, live_.step_row(args_.steps) + s), sums, sizeof sums);
      cell_grads_[panel * most_ + s - first] = cell_grads;
      grads_.scores[panel * args_.count + s] = score_grads;
    }
  }

  void step_gates(int64_t step, int64_t panel, int64_t first, int64_t end) const {
    const float* const tape = args_.tape + panel * args_.tape_floats();
    const float* const cells = tape + args_.tokens() * kPanel;
    const int64_t row = live_.step_row(step), stride = grads_.hiddens.columns();
    for (int64_t s = first; s < end; ++s) {
      const int64_t token = live_.tokens[row + s];
      PanelRow& cell_grads = cell_grads_[panel * most_ + s - first];
      const PanelRow passed_back(args_, hidden_grads_ + (s - first) * stride, panel);
      const PanelRow given = args_.earlier_grad
                                 ? PanelRow(args_, args_.earlier_grad + token * args_.width, panel)
                                 : PanelRow();
      float* const to = grads_.gates_of(panel, row + s);
      prefetch(tape + live_.tokens[row + least(s + 6, end - 1)] * kPanel, kPanel);
      GRIDOOD_UNROLL
      for (int u = 0; u < kPanelUnits; u += kFloats) {
        const Floats cell =
            step > 0 ? load(cells + (token - args_.count) * kPanelUnits + u) : Floats{};
        cell_grads[u] = through_gates(tape + token * kPanel + u, cell, passed_back[u] + given[u],
                                      cell_grads[u], to + u)
                            .earlier_cell_grad;
      }
    }
  }

  void sum_score_weights(int64_t panel) const {
    for (int u = 0; u < kPanelUnits && panel * kPanelUnits + u < args_.width; u += kFloats) {
      const int64_t unit = panel * kPanelUnits + u;
      Floats sum{};
      for (int64_t s = 0; s < live_.sequences; ++s)
        sum += grads_.scores[panel * args_.count + s][u];
      store_some(args_.score_weights_grad + unit, sum, args_.width - unit);
    }
  }

  // to (count, columns) = the gates' gradients of the rows from `row` on, times the weights.
  void back_through(const Source& source, int64_t row, int64_t count, float* to) const {
    constexpr int64_t kPanelsAtOnce = 4;  // A strip of their weights fits the L1 cache.
    for (int64_t panel = 0; panel < args_.panels(); panel += kPanelsAtOnce) {
      const int64_t pieces = least(kPanelsAtOnce, args_.panels() - panel);
      product({grads_.gates_of(panel, row), kPanel, kPanel, 1, pieces, grads_.panel_stride},
              {source.packed + panel * kPanel * kStrip, kStrip, args_.panels() * kPanel * kStrip},
              Sums{to, source.columns()}.added_to(panel > 0), count, source.columns());
    }
  }

  void token_gradients(int64_t first, int64_t end) const {
    for (; args_.rows_grad && first < end; first += most_) {
      const int64_t count = least(most_, end - first);
      if (args_.input_weights) back_through(grads_.inputs, first, count, token_grads_);
      for (int64_t r = 0; r < count; ++r) {
        float* const to = args_.rows_grad + live_.tokens[first + r] * args_.inputs;
        if (args_.input_weights) {
          std::memcpy(to, token_grads_ + r * grads_.inputs.columns(), args_.inputs * sizeof(float));
          continue;
        }
        for (int64_t panel = 0; panel < args_.panels(); ++panel) {
          each_gate_vector(args_, panel, [&](int column, int64_t gate, int64_t units) {
            store_some(to + gate, load(grads_.gates_of(panel, first + r) + column), units);
          });
        }
      }
    }
  }

  // Each input's sums begin at `start` (kPanel).
  void sum_weights(const Source& source, const int64_t* picked, int64_t panel, int64_t part,
                   const float* gates, int64_t rows, Sparsity sparsity, const float* start,
                   float* grad) const {
    const int64_t first = part * kMostSummed, count = least(kMostSummed, source.width - first);
    if (count == 0) return;
    for (int64_t k = 0; k < count; ++k) {
      std::memcpy(sums_ + k * kPanel, start, kPanel * sizeof(float));
    }
    for (int64_t row = 0; row < rows; row += kRun) {
      if (!source.turned) source.turn(picked, rows, row, first, count, turned_);
      panel_product(source.turned ? source.turned + row * source.width + first * kRun : turned_,
                    kRun, least(kRun, rows - row), sparsity, gates + row * kPanel, sums_, count,
                    true);
    }
    each_gate_vector(args_, panel, [&](int column, int64_t row, int64_t units) {
      copy_transposed(sums_ + column, kPanel, count, units, grad + row * source.width + first,
                      source.width, false);
    });
  }

  const LstmLayerBackward& args_;
  const Gradients& grads_;
  const LiveRows& live_;
  const int64_t most_;          // sequences in a block, S
  float* const hidden_grads_;   // (S, H rounded up)
  PanelRow* const cell_grads_;  // (panels, S)
  float* const token_grads_;    // (S, E rounded up)
  float* const sums_;           // (kMostSummed, kPanel)
  float* const turned_;         // (kMostSummed, kRun)
};

void lstm_layer_backward(const LstmLayerBackward& args, Runtime& runtime) {
  const int64_t panels = args.panels();
  const int workers = useful_workers(runtime, args.count, sequence_cycles(args));
  Arena measure;
  Gradients grads(args, measure);  // A worker's size depends only on the shapes in it.
  const Scratch scratch(
      runtime, workers, [&](Arena& arena) { return Gradients(args, arena); },
      [&](Arena& arena) { return BackwardWorker(args, grads, arena); });
  grads = scratch.shared();
  LiveRows& live = grads.live;

  const double packed = kPanel * (args.width + (args.rows_grad ? grads.inputs.width : 0));
  share_out(runtime, useful_workers(runtime, panels, packed), panels, [&](int64_t panel, int) {
    grads.inputs.pack(args, panel), grads.hiddens.pack(args, panel);
  });
  live.find(args);
  if (args.rows_grad) std::memset(args.rows_grad, 0, args.tokens() * args.inputs * sizeof(float));

  // The transposes come last, where they even out the threads' shares.
  const Blocks blocks(live.sequences, workers);
  const int64_t input_rows = live.step_row(args.steps), hidden_rows = args.steps * live.sequences;
  const int64_t input_runs = ceil_div(input_rows, kRun), hidden_runs = ceil_div(hidden_rows, kRun);
  share_in_order(
      runtime, workers, blocks.count + input_runs + hidden_runs, [&](int64_t item, int worker) {
        if (item < blocks.count) {
          return scratch.own(worker).go_back(blocks.first(item), blocks.first(item + 1));
        }
        item -= blocks.count;
        if (item < input_runs) return grads.inputs.turn_for_all(live.tokens, input_rows, item);
        grads.hiddens.turn_for_all(live.tokens + live.step_row(0), hidden_rows, item - input_runs);
      });

  const Sparsity sparsity = sparsity_of(args);
  const int64_t input_parts = most<int64_t>(1, ceil_div(grads.inputs.width, kMostSummed));
  const int64_t parts = input_parts + ceil_div(args.width, kMostSummed);
  share_in_order(runtime, workers, panels * parts, [&](int64_t item, int worker) {
    const int64_t panel = item / parts, part = item % parts;
    if (part < input_parts) return scratch.own(worker).sum_input_weights(panel, part, sparsity);
    scratch.own(worker).sum_hidden_weights(panel, part - input_parts);
  });
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
