// A transformer layer in float32.
#pragma once

#include "common/numbers.h"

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

}  // namespace gridood
