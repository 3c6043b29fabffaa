// How both passes of the LSTM share out their work.
#pragma once

#include "cpu/activations.h"
#include "cpu/sparse_product.h"
#include "cpu/subnormals.h"
#include "cpu/workers.h"
#include "lstm_layer/args.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

static_assert(kPanel == 4 * kPanelUnits);

// A thread takes a block of sequences through all their steps, so threads never meet between steps.
struct Blocks {
  // Enough to be worth fetching each weight for, and few enough for their gates to stay in cache.
  static constexpr int64_t kMostSequences = 6 * kProductRows;
  int64_t sequences, groups, count;

  Blocks(int64_t sequences, int workers)
      : sequences(sequences),
        groups(ceil_div(sequences, kProductRows)),
        count(least(groups, round_up(ceil_div(sequences, kMostSequences), workers))) {}

  int64_t first(int64_t block) const {
    return least(sequences, groups * block / count * kProductRows);
  }
};

// The time of one sequence's forward pass.
double sequence_cycles(const LstmLayer& layer) {
  const double per_token = 150 + (layer.input_weights ? layer.inputs : 0);
  const double terms = (layer.steps + layer.choices) * per_token + layer.steps * layer.width;
  return terms * layer.panels() * kPanel / (2 * kFloats);
}

Sparsity sparsity_of(const LstmLayer& layer) {
  return layer.input_weights ? sparsity_of(layer.rows, layer.tokens(), layer.inputs) : Sparsity{};
}

// As share_out, but items are claimed one at a time, since they are few and unequal.
template <class Work>
void share_in_order(Runtime& runtime, int workers, int64_t items, const Work& work) {
  int64_t next = 0;
  share_out(runtime, workers, least<int64_t>(workers, items), [&](int64_t, int worker) {
    // Saturated gates and choices that are nearly ruled out give tiny numbers.
    [[maybe_unused]] const IgnoreSubnormals mode;
    for (int64_t item; (item = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < items;) {
      work(item, worker);
    }
  });
}

// One panel's part of a row of H numbers, with zeros for its padding.
struct PanelRow {
  Floats vectors[kPanelUnits / kFloats] = {};

  PanelRow() = default;
  GRIDOOD_INLINE PanelRow(const LstmShape& shape, const float* row, int64_t panel) {
    GRIDOOD_UNROLL
    for (int u = 0; u < kPanelUnits; u += kFloats) {
      const int64_t unit = panel * kPanelUnits + u;
      (*this)[u] = load_some(row + least(unit, shape.width), shape.width - unit);
    }
  }

  // The vector that starts at unit `u` of the panel.
  GRIDOOD_INLINE Floats& operator[](int u) { return vectors[u / kFloats]; }
  GRIDOOD_INLINE Floats operator[](int u) const { return vectors[u / kFloats]; }
};

// Calls visit(a column of the panel, its row in nn.LSTM's weights, how many units are left there)
// for each vector of columns. The count is 0 or less for padding, whose row is not to be used.
template <class Visit>
GRIDOOD_INLINE void each_gate_vector(const LstmShape& shape, int64_t panel, Visit visit) {
  for (int column = 0; column < kPanel; column += kFloats) {
    const int64_t unit = panel * kPanelUnits + column % kPanelUnits;
    const int64_t row = column / kPanelUnits * shape.width + least(unit, shape.width - 1);
    visit(column, row, least<int64_t>(kFloats, shape.width - unit));
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
