// The `_into` ops serve a whole sequence: they add the biases, take a state at rest as None, and
// write into slices of the sequence's buffers.
#include "common/checks.h"

namespace gridood {
namespace {

constexpr const char* kOp = "lstm_step";
using MaybeTensor = std::optional<Tensor>;

// Checks one call's tensors against its drive, and keeps their contiguous forms alive.
class Step {
 public:
  struct Form {
    const char* name;
    Shape shape;
    bool wide;
  };

  Step(const Tensor& drive, const MaybeTensor& recurrent, const MaybeTensor& cell,
       const MaybeTensor& input_bias = {}, const MaybeTensor& hidden_bias = {})
      : drive_(drive), type_(drive.scalar_type()) {
    if (drive.dim() != 3 || drive.size(2) % 4 != 0) refuse_shape(kOp, "drive", drive, "(N, C, 4H)");
    if (type_ != ScalarType::BFloat16 && type_ != ScalarType::Float &&
        type_ != ScalarType::Double) {
      refuse(kOp, "drive", "be bfloat16, float32 or float64", show(type_));
    }
    in.states = drive.size(0), in.tokens = drive.size(1), in.width = drive.size(2) / 4;
    in.dtype = dtype_of(type_);
    in.drive = read("drive", drive, drives());
    in.recurrent = read("recurrent", recurrent, terms());
    in.cell = read("cell", cell, cells());
    in.input_bias = read("input_bias", input_bias, biases());
    in.hidden_bias = read("hidden_bias", hidden_bias, biases());
  }

  Form drives() const { return {"(N, C, 4H)", {in.states, in.tokens, 4 * in.width}, false}; }
  Form terms() const { return {"(N, 1, 4H)", {in.states, 1, 4 * in.width}, false}; }
  Form cells() const { return {"(N, 1, H)", {in.states, 1, in.width}, true}; }
  Form biases() const { return {"(4H)", {4 * in.width}, true}; }
  Form hiddens() const { return {"(N, C, H)", {in.states, in.tokens, in.width}, false}; }
  Form new_cells() const { return {"(N, C, H)", {in.states, in.tokens, in.width}, true}; }

  const void* read(const char* argument, const MaybeTensor& tensor, const Form& form) {
    if (!tensor) return nullptr;
    expect(argument, *tensor, form);
    return kept_.emplace_back(dense(*tensor)).const_data_ptr();
  }

  void* written(const char* argument, const Tensor& tensor, const Form& form) const {
    expect(argument, tensor, form);
    if (!tensor.is_contiguous()) refuse(kOp, argument, "be contiguous", "a strided tensor");
    return tensor.data_ptr();
  }

  Tensor empty(const Call& call, const Form& form) const {
    return call.empty(form.shape, type_of(form));
  }

  void forward(Call& call, const Tensor& hidden, const Tensor& new_cell) const {
    const LstmForward args{in, written("hidden", hidden, hiddens()),
                           written("new_cell", new_cell, new_cells())};
    if (drive_.numel() > 0) device_kernels().lstm_forward(args, call);
  }

  void backward(Call& call, const Tensor& hidden_grad, const MaybeTensor& new_cell_grad,
                const Tensor& drive_grad, Tensor recurrent_grad, Tensor cell_grad) {
    const LstmBackward args{in,
                            read("hidden_grad", hidden_grad, hiddens()),
                            read("new_cell_grad", new_cell_grad, new_cells()),
                            written("drive_grad", drive_grad, drives()),
                            written("recurrent_grad", recurrent_grad, terms()),
                            written("cell_grad", cell_grad, cells())};
    if (drive_.numel() > 0) return device_kernels().lstm_backward(args, call);
    torch::stable::zero_(recurrent_grad), torch::stable::zero_(cell_grad);
  }

 private:
  ScalarType type_of(const Form& form) const {
    return form.wide && type_ == ScalarType::BFloat16 ? ScalarType::Float : type_;
  }

  void expect(const char* argument, const Tensor& tensor, const Form& form) const {
    expect_shape(kOp, argument, tensor, form.name, form.shape);
    if (tensor.scalar_type() != type_of(form)) {
      refuse(kOp, argument, "be " + show(type_of(form)) + " when drive is " + show(type_),
             show(tensor.scalar_type()));
    }
    expect_beside(kOp, argument, tensor, "drive", drive_);
  }

  Tensor drive_;
  ScalarType type_;
  LstmStep in{};
  std::vector<Tensor> kept_;
};

std::tuple<Tensor, Tensor> lstm_step(Tensor drive, Tensor recurrent, Tensor cell) {
  const Step step(drive, recurrent, cell);
  Call call(kOp, drive);
  const Tensor hidden = step.empty(call, step.hiddens());
  const Tensor new_cell = step.empty(call, step.new_cells());
  step.forward(call, hidden, new_cell);
  return {hidden, new_cell};
}

std::tuple<Tensor, Tensor, Tensor> lstm_step_backward(Tensor drive, Tensor recurrent, Tensor cell,
                                                      Tensor hidden_grad,
                                                      MaybeTensor new_cell_grad) {
  Step step(drive, recurrent, cell);
  Call call(kOp, drive);
  const Tensor drive_grad = step.empty(call, step.drives());
  const Tensor recurrent_grad = step.empty(call, step.terms());
  const Tensor cell_grad = step.empty(call, step.cells());
  step.backward(call, hidden_grad, new_cell_grad, drive_grad, recurrent_grad, cell_grad);
  return {drive_grad, recurrent_grad, cell_grad};
}

void lstm_step_into(Tensor drive, MaybeTensor recurrent, MaybeTensor cell, Tensor input_bias,
                    Tensor hidden_bias, Tensor hidden, Tensor new_cell) {
  const Step step(drive, recurrent, cell, input_bias, hidden_bias);
  Call call(kOp, drive);
  step.forward(call, hidden, new_cell);
}

void lstm_step_backward_into(Tensor drive, MaybeTensor recurrent, MaybeTensor cell,
                             Tensor input_bias, Tensor hidden_bias, Tensor hidden_grad,
                             MaybeTensor new_cell_grad, Tensor drive_grad, Tensor recurrent_grad,
                             Tensor cell_grad) {
  Step step(drive, recurrent, cell, input_bias, hidden_bias);
  Call call(kOp, drive);
  step.backward(call, hidden_grad, new_cell_grad, drive_grad, recurrent_grad, cell_grad);
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("lstm_step", TORCH_BOX(&lstm_step));
  m.impl("lstm_step_backward", TORCH_BOX(&lstm_step_backward));
  m.impl("lstm_step_into", TORCH_BOX(&lstm_step_into));
  m.impl("lstm_step_backward_into", TORCH_BOX(&lstm_step_backward_into));
}

}  // namespace gridood
