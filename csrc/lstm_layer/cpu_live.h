// The tokens that have a gradient. A choice that is ruled out has none, and nor has any token of a
// problem that is solved beyond doubt. In a trained model that is most of them. The loss rules a
// choice out below a probability of 2^-24, and a NaN in such a token does not reach the gradients.
#pragma once

#include "lstm_layer/cpu_blocks.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// The backward pass numbers its rows in three runs: the M live last tokens, the tokens of the L
// live contexts step by step, and a row for each live sequence that sums its last tokens.
struct LiveRows {
  int64_t last_tokens = 0, sequences = 0;  // M, L
  int64_t* tokens;                         // (M + T L): each row's place among all the tokens
  int64_t* sequence;                       // (L): each live sequence's place among all
  int64_t* first_last;                     // (L + 1): the row of its first last token

  LiveRows(const LstmShape& shape, Arena& arena)
      : tokens(arena.take<int64_t>(shape.tokens())),
        sequence(arena.take<int64_t>(shape.count)),
        first_last(arena.take<int64_t>(shape.count + 1)) {}

  // The row of live sequence 0 at this step. For step T, that of its sum.
  int64_t step_row(int64_t step) const { return last_tokens + step * sequences; }

  void find(const LstmLayerBackward& args) {
    const int64_t width = args.score_weights ? 1 : args.width;
    first_last[0] = 0;
    for (int64_t n = 0; n < args.count; ++n) {
      for (int64_t row = n * args.choices; row < (n + 1) * args.choices; ++row) {
        if (is_all_zero(args.last_grad + row * width, width)) continue;
        tokens[last_tokens++] = args.context_tokens() + row;
      }
      if (last_tokens == first_last[sequences] && !args.earlier_grad) continue;
      sequence[sequences] = n;
      first_last[++sequences] = last_tokens;
    }
    for (int64_t step = 0; step < args.steps; ++step) {
      for (int64_t s = 0; s < sequences; ++s) {
        tokens[step_row(step) + s] = step * args.count + sequence[s];
      }
    }
  }
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
