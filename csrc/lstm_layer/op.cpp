#include "common/checks.h"
#include "cpu/reasoners.h"

namespace gridood {
namespace {

constexpr const char* kOp = "lstm_layer";
using MaybeTensor = std::optional<Tensor>;

// Checks what both passes take, and keeps its contiguous forms alive.
struct Inputs {
  Tensor tokens, hidden_weights;
  MaybeTensor input_weights, score_weights;
  LstmLayer layer;
  Shape last, earlier;

  Inputs(const Tensor& rows, const MaybeTensor& input, const Tensor& hidden,
         const MaybeTensor& score, int64_t steps, int64_t count) {
    if (steps < 1 || count < 1) refuse(kOp, "steps and count", "be positive", show({steps, count}));
    if (rows.dim() != 2 || rows.numel() == 0 || rows.size(0) % count != 0 ||
        rows.size(0) / count <= steps) {
      refuse_shape(kOp, "tokens", rows, "(T N + N C, E) with C and E above 0");
    }
    if (hidden.dim() != 2 || hidden.numel() == 0) {
      refuse_shape(kOp, "hidden_weights", hidden, "(4H, H) with H above 0");
    }
    const int64_t width = hidden.size(1), inputs = input ? rows.size(1) : 4 * width;
    const int64_t choices = rows.size(0) / count - steps;
    tokens = dense_floats(kOp, "tokens", rows, {rows.size(0), inputs});
    hidden_weights = dense_floats(kOp, "hidden_weights", hidden, {4 * width, width});
    if (input) input_weights = dense_floats(kOp, "input_weights", *input, {4 * width, inputs});
    if (score) score_weights = dense_floats(kOp, "score_weights", *score, {width});
    layer = {{steps, count, choices, inputs, width},
             floats_in(tokens),
             input ? floats_in(*input_weights) : nullptr,
             floats_in(hidden_weights),
             score ? floats_in(*score_weights) : nullptr};
    last = score ? Shape{count, choices} : Shape{count, choices, width};
    earlier = {steps, count, width};
  }
};

std::tuple<Tensor, Tensor, Tensor> lstm_layer(Tensor tokens, MaybeTensor input_weights,
                                              Tensor hidden_weights, Tensor bias,
                                              MaybeTensor score_weights, int64_t steps,
                                              int64_t count, bool keep) {
  const Inputs inputs(tokens, input_weights, hidden_weights, score_weights, steps, count);
  const LstmLayer& layer = inputs.layer;
  bias = dense_floats(kOp, "bias", bias, {4 * layer.width});
  Call call(kOp, tokens);
  const Tensor last = call.empty(inputs.last, ScalarType::Float);
  const Tensor earlier = call.empty(inputs.earlier, ScalarType::Float);
  const Tensor tape =
      call.empty({keep ? layer.panels() : 0, layer.tape_floats()}, ScalarType::Float);
  reasoner_kernels().lstm_forward({layer, floats_in(bias), floats_in(last), floats_in(earlier),
                                   keep ? floats_in(tape) : nullptr},
                                  call);
  return {last, earlier, tape};
}

// The tokens' gradient is empty unless `to_tokens`, as are those of absent weights.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> lstm_layer_backward(
    Tensor tokens, MaybeTensor input_weights, Tensor hidden_weights, MaybeTensor score_weights,
    int64_t steps, int64_t count, Tensor earlier, Tensor tape, Tensor last_grad,
    MaybeTensor earlier_grad, bool to_tokens) {
  const Inputs inputs(tokens, input_weights, hidden_weights, score_weights, steps, count);
  const LstmLayer& layer = inputs.layer;
  earlier = dense_floats(kOp, "earlier", earlier, inputs.earlier);
  tape = dense_floats(kOp, "tape", tape, {layer.panels(), layer.tape_floats()});
  last_grad = dense_floats(kOp, "last_grad", last_grad, inputs.last);
  if (earlier_grad) earlier_grad = dense_floats(kOp, "earlier_grad", *earlier_grad, inputs.earlier);
  Call call(kOp, tokens);
  const int64_t gates = 4 * layer.width;
  const auto empty = [&](const Shape& shape) { return call.empty(shape, ScalarType::Float); };
  const Tensor tokens_grad = empty({to_tokens ? layer.tokens() : 0, layer.inputs});
  const Tensor input_grad = empty({input_weights ? gates : 0, layer.inputs});
  const Tensor hidden_grad = empty({gates, layer.width}), bias_grad = empty({gates});
  const Tensor score_grad = empty({score_weights ? layer.width : 0});
  reasoner_kernels().lstm_backward(
      {layer, floats_in(earlier), floats_in(tape), floats_in(last_grad),
       earlier_grad ? floats_in(*earlier_grad) : nullptr,
       to_tokens ? floats_in(tokens_grad) : nullptr, floats_in(input_grad), floats_in(hidden_grad),
       floats_in(bias_grad), floats_in(score_grad)},
      call);
  return {tokens_grad, input_grad, hidden_grad, bias_grad, score_grad};
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("lstm_layer", TORCH_BOX(&lstm_layer));
  m.impl("lstm_layer_backward", TORCH_BOX(&lstm_layer_backward));
}

}  // namespace gridood
