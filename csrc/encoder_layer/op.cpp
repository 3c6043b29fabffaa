#include "common/checks.h"
#include "cpu/reasoners.h"

namespace gridood {
namespace {

constexpr const char* kOp = "encoder_layer";

struct EncoderInputs {
  Tensor tokens, parameters;
  EncoderShape shape;
  Shape output;

  EncoderInputs(const Tensor& given, const Tensor& flat, int64_t kept, int64_t heads,
                int64_t head_size, int64_t mlp_size) {
    if (given.dim() != 3 || given.size(2) == 0)
      refuse_shape(kOp, "tokens", given, "(B, L, W) with W above 0");
    shape = {given.size(0), given.size(1), kept, given.size(2), heads, head_size, mlp_size};
    if (kept < 1 || kept > shape.length || heads < 1 || head_size < 1 || mlp_size < 1) {
      refuse(kOp, "kept, heads, head_size and mlp_size", "be positive, with kept at most L",
             show({kept, heads, head_size, mlp_size}));
    }
    tokens = dense_floats(kOp, "tokens", given, shape_of(given));
    parameters = dense_floats(kOp, "parameters", flat, {offsets_of(shape).total});
    output = {shape.sequences, kept, shape.width};
  }
};

Tensor encoder_layer(Tensor tokens, Tensor parameters, int64_t kept, int64_t heads,
                     int64_t head_size, int64_t mlp_size) {
  const EncoderInputs inputs(tokens, parameters, kept, heads, head_size, mlp_size);
  Call call(kOp, tokens);
  const Tensor updated = call.empty(inputs.output, ScalarType::Float);
  if (updated.numel() == 0) return updated;
  reasoner_kernels().encoder_forward(
      {inputs.shape, floats_in(inputs.tokens), floats_in(inputs.parameters), floats_in(updated)},
      call);
  return updated;
}

std::tuple<Tensor, Tensor> encoder_layer_backward(Tensor tokens, Tensor parameters, int64_t kept,
                                                  int64_t heads, int64_t head_size,
                                                  int64_t mlp_size, Tensor updated_grad) {
  const EncoderInputs inputs(tokens, parameters, kept, heads, head_size, mlp_size);
  updated_grad = dense_floats(kOp, "updated_grad", updated_grad, inputs.output);
  Call call(kOp, tokens);
  const Tensor tokens_grad = call.empty(shape_of(tokens), ScalarType::Float);
  if (tokens.numel() == 0)
    return {tokens_grad, call.zeros(shape_of(parameters), ScalarType::Float)};
  const Tensor parameters_grad = call.empty(shape_of(parameters), ScalarType::Float);
  reasoner_kernels().encoder_backward(
      {inputs.shape, floats_in(inputs.tokens), floats_in(inputs.parameters),
       floats_in(updated_grad), floats_in(tokens_grad), floats_in(parameters_grad)},
      call);
  return {tokens_grad, parameters_grad};
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("encoder_layer", TORCH_BOX(&encoder_layer));
  m.impl("encoder_layer_backward", TORCH_BOX(&encoder_layer_backward));
}

}  // namespace gridood
