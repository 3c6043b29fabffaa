// One LSTM step for C tokens that follow the same state. The gates are in nn.LSTM's order:
//
//   (i, f, g, o) = drive + recurrent + input_bias + hidden_bias
//   new cell = sigmoid(i) tanh(g) + sigmoid(f) cell,   hidden = sigmoid(o) tanh(new cell)
//
// The backward pass recomputes the gates, so none is stored. Arrays marked "wide" are float32 when
// the dtype is bfloat16, as are all sums. Outputs may be slices, aligned to their element only.
#pragma once

#include "common/numbers.h"

namespace gridood {

struct LstmStep {
  int64_t states, tokens, width;         // N, C, H
  Dtype dtype;                           // bfloat16, float32 or float64
  const void* drive;                     // (N, C, 4H): each token's term in the gates
  const void* recurrent;                 // (N, 4H): the state's term, or null for zeros
  const void* cell;                      // (N, H), wide, or null for zeros
  const void *input_bias, *hidden_bias;  // (4H), wide, or both null
};

struct LstmForward {
  LstmStep in;
  void* hidden;    // (N, C, H)
  void* new_cell;  // (N, C, H), wide
};

struct LstmBackward {
  LstmStep in;
  const void* hidden_grad;    // (N, C, H)
  const void* new_cell_grad;  // (N, C, H), wide, or null for zeros
  void* drive_grad;           // (N, C, 4H)
  void* recurrent_grad;       // (N, 4H): the sum of drive_grad over a state's tokens
  void* cell_grad;            // (N, H), wide
};

}  // namespace gridood
