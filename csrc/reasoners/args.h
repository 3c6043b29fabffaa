// The transformer's fused float32 layer. It serves the CPU alone, where torch spends most of a
// small model's step on dispatch and on passes over memory. A GPU replays torch's own as a graph.
#pragma once

#include "common/kernels.h"

namespace gridood {

// A pre-norm transformer layer, which updates the first `kept` tokens of each sequence.
struct EncoderShape {
  int64_t sequences, length, kept, width, heads, head_size, mlp_size;
};

// Where each parameter starts in one flat array, in the order of EncoderLayer.parameters().
struct EncoderOffsets {
  int64_t norm, qkv, mix, mix_bias, mlp_norm, widen, widen_bias, narrow, narrow_bias, total;
};

GRIDOOD_INLINE static EncoderOffsets offsets_of(const EncoderShape& shape) {
  const int64_t width = shape.width, inner = shape.heads * shape.head_size, mlp = shape.mlp_size;
  int64_t end = 0;
  const auto next = [&](int64_t count) { return (end += count) - count; };
  return {next(2 * width), next(3 * inner * width), next(width * inner),
          next(width),     next(2 * width),         next(mlp * width),
          next(mlp),       next(width * mlp),       next(width),
          next(0)};
}

struct EncoderForward {
  EncoderShape shape;
  const float *tokens, *parameters;  // (B, L, W), flat
  float* updated;                    // (B, kept, W)
};

struct EncoderBackward {
  EncoderShape shape;
  const float *tokens, *parameters, *updated_grad;
  float *tokens_grad, *parameters_grad;
};

// An LSTM reads N contexts of T tokens, and then each of C last tokens. Tokens have E numbers.
struct LstmShape {
  int64_t steps, count, choices, inputs, width;  // T, N, C, E, H
};

struct LstmTokens {
  const float *context, *last;  // (T, N, E), (N, C, E)
};

// Whole vectors on every level, and one more, so that rows do not share their places in the cache.
GRIDOOD_INLINE static int64_t tape_stride(const LstmShape& shape) {
  return round_up(shape.width, 16) + 16;
}

// What the backward pass needs of one sequence: the contexts' two states, and every token's gates.
GRIDOOD_INLINE static int64_t tape_floats(const LstmShape& shape) {
  return (6 * shape.steps + 4 * shape.choices) * tape_stride(shape);
}

struct LstmLayerForward {
  LstmShape shape;
  LstmTokens tokens;
  const float *input_weights, *hidden_weights, *bias;  // (4H, E), (4H, H), (4H)
  float *hidden, *tape;                                // (N, C, H), (N, tape_floats) or null
};

struct LstmLayerBackward {
  LstmShape shape;
  LstmTokens tokens;
  const float *hidden_weights, *tape, *hidden_grad;
  float *input_weights_grad, *hidden_weights_grad, *bias_grad;
};

struct ReasonerKernels {
  void (*encoder_forward)(const EncoderForward&, Runtime&);
  void (*encoder_backward)(const EncoderBackward&, Runtime&);
  void (*lstm_forward)(const LstmLayerForward&, Runtime&);
  void (*lstm_backward)(const LstmLayerBackward&, Runtime&);
};

// Those of the SIMD level in use.
const ReasonerKernels& reasoner_kernels();

}  // namespace gridood
