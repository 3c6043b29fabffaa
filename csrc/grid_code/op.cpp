#include "common/checks.h"

namespace gridood {
namespace {

constexpr const char* kOp = "grid_code";
constexpr int64_t kEntryWords = sizeof(PhaseEntry) / sizeof(int64_t);

bool is_float(ScalarType type) {
  return type == ScalarType::Half || type == ScalarType::BFloat16 || type == ScalarType::Float ||
         type == ScalarType::Double;
}

// The type in which the kernels read points of this type, without rounding.
ScalarType readable_type(const char* op, const char* name, ScalarType type) {
  switch (type) {
    case ScalarType::Int:
    case ScalarType::Long:
    case ScalarType::Float:
    case ScalarType::Double:
      return type;
    case ScalarType::Byte:
    case ScalarType::Char:
    case ScalarType::Short:
    case ScalarType::UInt16:
    case ScalarType::UInt32:
    case ScalarType::UInt64:
    case ScalarType::Half:
    case ScalarType::BFloat16:
      return ScalarType::Double;
    default:
      refuse(op, name, "be integers or floats", show(type));
  }
}

Numbers numbers(const Tensor& tensor) {
  return {tensor.const_data_ptr(), dtype_of(tensor.scalar_type())};
}

// Returns the type in which the points are read.
ScalarType check_code(const char* op, const char* name, const Tensor& points,
                      const Tensor& wavevectors, const Tensor& phases) {
  if (wavevectors.dim() != 3 || wavevectors.size(1) == 0 || wavevectors.size(2) == 0) {
    refuse_shape(op, "wavevectors", wavevectors, "(F, K, D) with K and D above 0");
  }
  const int64_t bands = wavevectors.size(0), waves = wavevectors.size(1);
  const int64_t dims = wavevectors.size(2);
  if (points.dim() < 1 || points.size(-1) != dims) {
    refuse_shape(op, name, points, "(..., D) with D = " + std::to_string(dims));
  }
  if (phases.dim() != 3 || phases.size(0) != bands || phases.size(2) != waves) {
    refuse_shape(
        op, "phases", phases,
        "(F, P, K) with F = " + std::to_string(bands) + " and K = " + std::to_string(waves));
  }
  const ScalarType readable = readable_type(op, name, points.scalar_type());
  expect_full_float(op, "wavevectors", wavevectors);
  expect_beside(op, "wavevectors", wavevectors, name, points);
  expect_full_float(op, "phases", phases);
  expect_beside(op, "phases", phases, name, points);
  return readable;
}

// Keeps contiguous versions of a checked code's tensors alive.
class Code {
 public:
  Code(const char* op, const Tensor& wavevectors, const Tensor& phases,
       const std::optional<Tensor>& table = {})
      : wavevectors_(dense(wavevectors)), phases_(dense(phases)) {
    if (!table) return;
    if (table->scalar_type() != ScalarType::Long) {
      refuse(op, "table", "be int64, from grid_phase_table", show(table->scalar_type()));
    }
    expect_shape(op, "table", *table, "(F, P, K, 4)", shape_of(phases, 0, {kEntryWords}));
    expect_beside(op, "table", *table, "phases", phases);
    table_ = dense(*table);
  }

  GridCodeInputs view(int64_t count, Numbers points, bool rectify, ScalarType codes_type) const {
    return {count,  wavevectors_.size(2),  phases_.size(0),  phases_.size(1), phases_.size(2),
            points, numbers(wavevectors_), numbers(phases_), rectify,         dtype_of(codes_type)};
  }

  GridCodeInputs view(const Tensor& points, bool rectify, ScalarType codes_type) const {
    return view(points.numel() / points.size(-1), numbers(points), rectify, codes_type);
  }

  const PhaseEntry* table() const {
    return table_ ? static_cast<const PhaseEntry*>(table_->const_data_ptr()) : nullptr;
  }

 private:
  Tensor wavevectors_, phases_;
  std::optional<Tensor> table_;
};

Shape codes_shape(const Tensor& points, const Tensor& phases) {
  return shape_of(points, 1, {phases.size(0), phases.size(1)});
}

ScalarType default_code_type(const Tensor& points) {
  return points.scalar_type() == ScalarType::Double ? ScalarType::Double : ScalarType::Float;
}

void expect_code_type(const char* argument, ScalarType type) {
  if (!is_float(type))
    refuse(kOp, argument, "be float16, bfloat16, float32 or float64", show(type));
}

Tensor grid_phase_table(Tensor phases) {
  constexpr const char* op = "grid_phase_table";
  if (phases.dim() != 3) refuse_shape(op, "phases", phases, "(F, P, K)");
  expect_full_float(op, "phases", phases);
  Call call(op, phases);
  Tensor table = call.empty(shape_of(phases, 0, {kEntryWords}), ScalarType::Long);
  if (table.numel() > 0) {
    const Tensor given = dense(phases);
    device_kernels().grid_phase_table({phases.size(0) * phases.size(1), phases.size(2),
                                       numbers(given), static_cast<PhaseEntry*>(table.data_ptr())},
                                      call);
  }
  return table;
}

Tensor grid_code(Tensor points, Tensor wavevectors, Tensor phases, bool rectify,
                 std::optional<ScalarType> dtype, std::optional<Tensor> table,
                 std::optional<double> turns, double whole_below, double whole_rate, bool strict) {
  const ScalarType readable = check_code(kOp, "points", points, wavevectors, phases);
  const Code code(kOp, wavevectors, phases, table);
  const ScalarType type = dtype.value_or(default_code_type(points));
  expect_code_type("dtype", type);
  Call call(kOp, points);
  Tensor codes = call.empty(codes_shape(points, phases), type);
  if (codes.numel() > 0) {
    const Tensor read = dense(converted(points, readable));
    GridCodeForward args{code.view(read, rectify, type), codes.data_ptr(), code.table()};
    if (turns) args.reach = {*turns, whole_below, whole_rate};
    args.strict = strict;
    device_kernels().grid_code_forward(args, call);
  }
  return codes;
}

// Points (any, any, D), of whose first two dimensions `inner` runs fastest.
StridedPoints strided(const Tensor& points, int inner) {
  return {numbers(points),
          points.size(0) * points.size(1),
          points.size(inner),
          {points.stride(1 - inner), points.stride(inner), points.stride(2)}};
}

Tensor grid_tokens(Tensor context, Tensor choices, Tensor wavevectors, Tensor phases, Tensor mean,
                   Tensor deviation, bool rectify, std::optional<ScalarType> dtype,
                   std::optional<Tensor> table) {
  constexpr const char* op = "grid_tokens";
  if (context.dim() != 3) refuse_shape(op, "context", context, "(N, T, D)");
  const ScalarType readable = check_code(op, "context", context, wavevectors, phases);
  const Code code(op, wavevectors, phases, table);
  const int64_t problems = context.size(0), dims = context.size(2);
  if (choices.dim() != 3 || choices.size(0) != problems || choices.size(2) != dims) {
    refuse_shape(
        op, "choices", choices,
        "(N, C, D) with N = " + std::to_string(problems) + " and D = " + std::to_string(dims));
  }
  expect_alike(op, "choices", choices, "context", context);
  const auto expect_number = [&](const char* name, const Tensor& number) {
    if (number.dim() != 0) refuse_shape(op, name, number, "()");
    expect_full_float(op, name, number);
    expect_beside(op, name, number, "context", context);
  };
  expect_number("mean", mean);
  expect_number("deviation", deviation);
  const ScalarType type = dtype.value_or(default_code_type(context));
  if (type != ScalarType::Float && type != ScalarType::Double) {
    refuse(op, "dtype", "be float32 or float64", show(type));
  }

  Call call(op, context);
  const int64_t count = problems * (context.size(1) + choices.size(1));
  Tensor cells = call.empty({count, phases.size(0) * phases.size(1)}, type);
  if (cells.numel() > 0) {
    context = converted(context, readable), choices = converted(choices, readable);
    const Tokens tokens{strided(context, 0), strided(choices, 1), numbers(mean),
                        numbers(deviation)};
    device_kernels().grid_code_forward(
        {code.view(count, {}, rectify, type), cells.data_ptr(), code.table(), tokens}, call);
  }
  return cells;
}

std::tuple<Tensor, Tensor, Tensor> grid_code_backward(Tensor codes_grad, Tensor points,
                                                      Tensor wavevectors, Tensor phases,
                                                      bool rectify, bool want_points,
                                                      bool want_wavevectors, bool want_phases) {
  const ScalarType readable = check_code(kOp, "points", points, wavevectors, phases);
  if (shape_of(codes_grad) != codes_shape(points, phases)) {
    refuse_shape(kOp, "codes_grad", codes_grad, show(codes_shape(points, phases)));
  }
  expect_code_type("codes_grad", codes_grad.scalar_type());
  expect_beside(kOp, "codes_grad", codes_grad, "points", points);

  Call call(kOp, points);
  const bool has_cells = codes_grad.numel() > 0;
  const auto grad_for = [&](const Tensor& input, bool wanted) {
    if (!wanted) return call.empty({0}, input.scalar_type());
    return has_cells ? call.empty(shape_of(input), ScalarType::Double)
                     : call.zeros(shape_of(input), ScalarType::Double);
  };
  const auto data = [](const Tensor& grad) {
    return grad.numel() > 0 ? static_cast<double*>(grad.data_ptr()) : nullptr;
  };
  const Tensor points_grad = grad_for(points, want_points);
  const Tensor wavevectors_grad = grad_for(wavevectors, want_wavevectors);
  const Tensor phases_grad = grad_for(phases, want_phases);
  if (has_cells && (want_points || want_wavevectors || want_phases)) {
    const Code code(kOp, wavevectors, phases);
    const Tensor given = dense(codes_grad), read = dense(converted(points, readable));
    device_kernels().grid_code_backward(
        {code.view(read, rectify, given.scalar_type()), given.const_data_ptr(), data(points_grad),
         data(wavevectors_grad), data(phases_grad)},
        call);
  }
  return {converted(points_grad, points.scalar_type()),
          converted(wavevectors_grad, wavevectors.scalar_type()),
          converted(phases_grad, phases.scalar_type())};
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("grid_code", TORCH_BOX(&grid_code));
  m.impl("grid_tokens", TORCH_BOX(&grid_tokens));
  m.impl("grid_phase_table", TORCH_BOX(&grid_phase_table));
  m.impl("grid_code_backward", TORCH_BOX(&grid_code_backward));
}

}  // namespace gridood
