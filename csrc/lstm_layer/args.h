// A whole LSTM in float32, products included. It reads N contexts of T tokens, and after each
// context it reads each of C last tokens. lstm/args.h has the gates' formulas.
//
// Tokens are rows of one array: the contexts step by step, and then the last tokens by sequence.
// Without input weights, a token is its own term in the gates, and E is 4H. With score
// weights, only their dot product with each last state is returned, so those states are never
// stored.
//
// The units are taken in panels of 16, with their four gates side by side. No sum is split among
// threads, so their number changes no bit of the result.
#pragma once

#include "common/numbers.h"

namespace gridood {

constexpr int kPanelUnits = 16;

struct LstmShape {
  int64_t steps, count, choices, inputs, width;  // T, N, C, E, H

  GRIDOOD_INLINE int64_t context_tokens() const { return steps * count; }
  GRIDOOD_INLINE int64_t tokens() const { return (steps + choices) * count; }
  GRIDOOD_INLINE int64_t panels() const { return ceil_div(width, kPanelUnits); }
  // What the backward pass needs of a panel: every token's gates, and then the contexts' cells.
  GRIDOOD_INLINE int64_t tape_floats() const {
    return (4 * tokens() + context_tokens()) * kPanelUnits;
  }
};

struct LstmLayer : LstmShape {
  const float* rows;            // (T N + N C, E)
  const float* input_weights;   // (4H, E), or null
  const float* hidden_weights;  // (4H, H)
  const float* score_weights;   // (H), or null
};

struct LstmLayerForward : LstmLayer {
  const float* bias;      // (4H)
  float *last, *earlier;  // the hidden states: (N, C, H) or their scores (N, C), and (T, N, H)
  float* tape;            // (panels, tape_floats), or null
};

struct LstmLayerBackward : LstmLayer {
  const float *earlier, *tape;
  const float *last_grad, *earlier_grad;  // The second may be null, for zeros.
  float* rows_grad;                       // or null, if it is not wanted
  float *input_weights_grad, *hidden_weights_grad, *bias_grad, *score_weights_grad;
};

}  // namespace gridood
