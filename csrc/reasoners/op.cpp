#include "common/checks.h"
#include "reasoners/args.h"

namespace gridood {
namespace {

// The tensor, contiguous, once it is known to be float32 of this shape.
Tensor floats(const char* op, const char* argument, const Tensor& tensor, const Shape& shape) {
  if (tensor.scalar_type() != ScalarType::Float) {
    refuse(op, argument, "be float32", show(tensor.scalar_type()));
  }
  if (shape_of(tensor) != shape) refuse_shape(op, argument, tensor, show(shape));
  return dense(tensor);
}

const float* in(const Tensor& tensor) {
  return static_cast<const float*>(tensor.const_data_ptr());
}

float* out(const Tensor& tensor) {
  return static_cast<float*>(tensor.data_ptr());
}

constexpr const char* kEncoder = "encoder_layer";

struct EncoderInputs {
  Tensor tokens, parameters;
  EncoderShape shape;
  Shape output;

  EncoderInputs(const Tensor& given, const Tensor& flat, int64_t kept, int64_t heads,
                int64_t head_size, int64_t mlp_size) {
    if (given.dim() != 3 || given.size(2) == 0)
      refuse_shape(kEncoder, "tokens", given, "(B, L, W) with W above 0");
    shape = {given.size(0), given.size(1), kept, given.size(2), heads, head_size, mlp_size};
    if (kept < 1 || kept > shape.length || heads < 1 || head_size < 1 || mlp_size < 1) {
      refuse(kEncoder, "kept, heads, head_size and mlp_size", "be positive, with kept at most L",
             show({kept, heads, head_size, mlp_size}));
    }
    tokens = floats(kEncoder, "tokens", given, shape_of(given));
    parameters = floats(kEncoder, "parameters", flat, {offsets_of(shape).total});
    output = {shape.sequences, kept, shape.width};
  }
};

Tensor encoder_layer(Tensor tokens, Tensor parameters, int64_t kept, int64_t heads,
                     int64_t head_size, int64_t mlp_size) {
  const EncoderInputs inputs(tokens, parameters, kept, heads, head_size, mlp_size);
  Call call(kEncoder, tokens);
  const Tensor updated = call.empty(inputs.output, ScalarType::Float);
  if (updated.numel() == 0) return updated;
  reasoner_kernels().encoder_forward(
      {inputs.shape, in(inputs.tokens), in(inputs.parameters), out(updated)}, call);
  return updated;
}

std::tuple<Tensor, Tensor> encoder_layer_backward(Tensor tokens, Tensor parameters, int64_t kept,
                                                  int64_t heads, int64_t head_size,
                                                  int64_t mlp_size, Tensor updated_grad) {
  const EncoderInputs inputs(tokens, parameters, kept, heads, head_size, mlp_size);
  updated_grad = floats(kEncoder, "updated_grad", updated_grad, inputs.output);
  Call call(kEncoder, tokens);
  const Tensor tokens_grad = call.empty(shape_of(tokens), ScalarType::Float);
  if (tokens.numel() == 0)
    return {tokens_grad, call.zeros(shape_of(parameters), ScalarType::Float)};
  const Tensor parameters_grad = call.empty(shape_of(parameters), ScalarType::Float);
  reasoner_kernels().encoder_backward({inputs.shape, in(inputs.tokens), in(inputs.parameters),
                                       in(updated_grad), out(tokens_grad), out(parameters_grad)},
                                      call);
  return {tokens_grad, parameters_grad};
}

constexpr const char* kLstm = "lstm_layer";

struct LstmInputs {
  Tensor context, last, hidden_weights;
  LstmShape shape;
  Shape output;

  LstmInputs(const Tensor& steps, const Tensor& choices, const Tensor& weights) {
    if (steps.dim() != 3 || steps.numel() == 0)
      refuse_shape(kLstm, "context", steps, "(T, N, E) with no size of 0");
    if (choices.dim() != 3 || choices.size(1) == 0)
      refuse_shape(kLstm, "last", choices, "(N, C, E) with C above 0");
    if (weights.dim() != 2 || weights.numel() == 0)
      refuse_shape(kLstm, "hidden_weights", weights, "(4H, H) with H above 0");
    shape = {steps.size(0), steps.size(1), choices.size(1), steps.size(2), weights.size(1)};
    context = floats(kLstm, "context", steps, shape_of(steps));
    last = floats(kLstm, "last", choices, {shape.count, shape.choices, shape.inputs});
    hidden_weights = floats(kLstm, "hidden_weights", weights, {4 * shape.width, shape.width});
    output = {shape.count, shape.choices, shape.width};
  }
};

std::tuple<Tensor, Tensor> lstm_layer(Tensor context, Tensor last, Tensor input_weights,
                                      Tensor hidden_weights, Tensor bias, bool keep) {
  const LstmInputs inputs(context, last, hidden_weights);
  const LstmShape& shape = inputs.shape;
  input_weights = floats(kLstm, "input_weights", input_weights, {4 * shape.width, shape.inputs});
  bias = floats(kLstm, "bias", bias, {4 * shape.width});
  Call call(kLstm, context);
  const Tensor hidden = call.empty(inputs.output, ScalarType::Float);
  const Tensor tape = call.empty({keep ? shape.count : 0, tape_floats(shape)}, ScalarType::Float);
  reasoner_kernels().lstm_forward({shape,
                                   {in(inputs.context), in(inputs.last)},
                                   in(input_weights),
                                   in(inputs.hidden_weights),
                                   in(bias),
                                   out(hidden),
                                   keep ? out(tape) : nullptr},
                                  call);
  return {hidden, tape};
}

std::tuple<Tensor, Tensor, Tensor> lstm_layer_backward(Tensor context, Tensor last,
                                                       Tensor hidden_weights, Tensor tape,
                                                       Tensor hidden_grad) {
  const LstmInputs inputs(context, last, hidden_weights);
  const LstmShape& shape = inputs.shape;
  tape = floats(kLstm, "tape", tape, {shape.count, tape_floats(shape)});
  hidden_grad = floats(kLstm, "hidden_grad", hidden_grad, inputs.output);
  Call call(kLstm, context);
  const Tensor input_grad = call.empty({4 * shape.width, shape.inputs}, ScalarType::Float);
  const Tensor weights_grad = call.empty({4 * shape.width, shape.width}, ScalarType::Float);
  const Tensor bias_grad = call.empty({4 * shape.width}, ScalarType::Float);
  reasoner_kernels().lstm_backward({shape,
                                    {in(inputs.context), in(inputs.last)},
                                    in(inputs.hidden_weights),
                                    in(tape),
                                    in(hidden_grad),
                                    out(input_grad),
                                    out(weights_grad),
                                    out(bias_grad)},
                                   call);
  return {input_grad, weights_grad, bias_grad};
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("encoder_layer", TORCH_BOX(&encoder_layer));
  m.impl("encoder_layer_backward", TORCH_BOX(&encoder_layer_backward));
  m.impl("lstm_layer", TORCH_BOX(&lstm_layer));
  m.impl("lstm_layer_backward", TORCH_BOX(&lstm_layer_backward));
}

}  // namespace gridood
