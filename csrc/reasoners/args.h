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

struct ReasonerKernels {
  void (*encoder_forward)(const EncoderForward&, Runtime&);
  void (*encoder_backward)(const EncoderBackward&, Runtime&);
};

// Those of the SIMD level in use.
const ReasonerKernels& reasoner_kernels();

}  // namespace gridood
