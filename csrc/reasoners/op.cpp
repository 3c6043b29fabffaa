// The ops behind gridood/models/fused.py. They are no public interface.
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

void expect_three_axes(const char* op, const char* argument, const Tensor& tensor) {
  if (tensor.dim() != 3 || tensor.numel() == 0) {
    refuse_shape(op, argument, tensor, "(N, T, E), none of them 0");
  }
}

constexpr const char* kLstm = "lstm_step";

struct LstmInputs {
  Tensor drive, recurrent, cell;
  LstmStep step;
  Shape outputs;

  LstmInputs(const Tensor& given_drive, const Tensor& given_recurrent, const Tensor& given_cell) {
    expect_three_axes(kLstm, "drive", given_drive);
    const int64_t n = given_drive.size(0), c = given_drive.size(1), h = given_drive.size(2) / 4;
    drive = floats(kLstm, "drive", given_drive, {n, c, 4 * h});
    recurrent = floats(kLstm, "recurrent", given_recurrent, {n, 1, 4 * h});
    cell = floats(kLstm, "cell", given_cell, {n, 1, h});
    step = {n, c, h, in(drive), in(recurrent), in(cell)};
    outputs = {n, c, h};
  }
};

std::tuple<Tensor, Tensor> lstm_step(Tensor drive, Tensor recurrent, Tensor cell) {
  const LstmInputs inputs(drive, recurrent, cell);
  Call call(kLstm, drive);
  const Tensor hidden = call.empty(inputs.outputs, ScalarType::Float);
  const Tensor new_cell = call.empty(inputs.outputs, ScalarType::Float);
  reasoner_kernels().lstm_forward({inputs.step, out(hidden), out(new_cell)}, call);
  return {hidden, new_cell};
}

std::tuple<Tensor, Tensor, Tensor> lstm_step_backward(Tensor drive, Tensor recurrent, Tensor cell,
                                                      Tensor hidden_grad,
                                                      std::optional<Tensor> new_cell_grad) {
  const LstmInputs inputs(drive, recurrent, cell);
  hidden_grad = floats(kLstm, "hidden_grad", hidden_grad, inputs.outputs);
  if (new_cell_grad) new_cell_grad = floats(kLstm, "cell_grad", *new_cell_grad, inputs.outputs);
  Call call(kLstm, drive);
  const auto like = [&](const Tensor& t) { return call.empty(shape_of(t), ScalarType::Float); };
  const Tensor drive_grad = like(drive), recurrent_grad = like(recurrent), cell_grad = like(cell);
  reasoner_kernels().lstm_backward(
      {inputs.step, in(hidden_grad), new_cell_grad ? in(*new_cell_grad) : nullptr, out(drive_grad),
       out(recurrent_grad), out(cell_grad)},
      call);
  return {drive_grad, recurrent_grad, cell_grad};
}

constexpr const char* kEncoder = "encoder_layer";

struct EncoderInputs {
  Tensor tokens, parameters;
  EncoderShape shape;
  Shape output;

  EncoderInputs(const Tensor& given, const Tensor& flat, int64_t kept, int64_t heads,
                int64_t head_size, int64_t mlp_size) {
    expect_three_axes(kEncoder, "tokens", given);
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
  const Tensor parameters_grad = call.empty(shape_of(parameters), ScalarType::Float);
  reasoner_kernels().encoder_backward({inputs.shape, in(inputs.tokens), in(inputs.parameters),
                                       in(updated_grad), out(tokens_grad), out(parameters_grad)},
                                      call);
  return {tokens_grad, parameters_grad};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(gridood_reasoners, CPU, m) {
  m.impl("lstm_step", TORCH_BOX(&lstm_step));
  m.impl("lstm_step_backward", TORCH_BOX(&lstm_step_backward));
  m.impl("encoder_layer", TORCH_BOX(&encoder_layer));
  m.impl("encoder_layer_backward", TORCH_BOX(&encoder_layer_backward));
}

STABLE_TORCH_LIBRARY(gridood_reasoners, m) {
  m.def("lstm_step(Tensor drive, Tensor recurrent, Tensor cell) -> (Tensor, Tensor)");
  m.def(
      "lstm_step_backward(Tensor drive, Tensor recurrent, Tensor cell, Tensor hidden_grad, "
      "Tensor? cell_grad) -> (Tensor, Tensor, Tensor)");
  m.def(
      "encoder_layer(Tensor tokens, Tensor parameters, int kept, int heads, int head_size, "
      "int mlp_size) -> Tensor");
  m.def(
      "encoder_layer_backward(Tensor tokens, Tensor parameters, int kept, int heads, "
      "int head_size, int mlp_size, Tensor updated_grad) -> (Tensor, Tensor)");
}

}  // namespace gridood
