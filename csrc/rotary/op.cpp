#include <algorithm>

#include "common/checks.h"

namespace gridood {
namespace {

constexpr const char* kOp = "rotary";
using Axes = std::vector<RotaryAxis>;

bool broadcasts(const Tensor& table, const Tensor& x) {
  const auto ours = table.sizes(), theirs = x.sizes();
  if (ours.size() - 1 > theirs.size()) return false;
  for (size_t back = 3; back <= ours.size(); ++back) {
    const int64_t size = ours[ours.size() - back];
    if (size != 1 && size != theirs[theirs.size() + 1 - back]) return false;
  }
  return true;
}

void check(const Tensor& x, const Tensor& table) {
  if (x.dim() < 1) refuse_shape(kOp, "x", x, "(..., D)");
  const ScalarType type = x.scalar_type();
  if (type != ScalarType::Half && type != ScalarType::BFloat16 && type != ScalarType::Float &&
      type != ScalarType::Double) {
    refuse(kOp, "x", "be float16, bfloat16, float32 or float64", show(type));
  }
  if (table.dim() < 2 || table.size(-1) != 2 || 2 * table.size(-2) > x.size(-1)) {
    refuse_shape(kOp, "table", table,
                 "(..., P, 2) with P at most " + std::to_string(x.size(-1) / 2));
  }
  if (!broadcasts(table, x)) {
    refuse(kOp, "table", "have a batch shape that broadcasts to x's " + show(shape_of(x, 1)),
           show(shape_of(table, 2)));
  }
  const ScalarType wide = type == ScalarType::Double ? type : ScalarType::Float;
  if (table.scalar_type() != wide) {
    refuse(kOp, "table", "be " + show(wide) + " when x is " + show(type),
           show(table.scalar_type()));
  }
  expect_beside(kOp, "table", table, "x", x);
}

// The axes of the rows, innermost first. Neighbours become one wherever the strides allow.
Axes axes_of(const Tensor& x, const Tensor& table) {
  const auto sizes = x.sizes(), strides = x.strides();
  const auto table_sizes = table.sizes(), table_strides = table.strides();
  Axes axes;
  int64_t out = sizes.back();
  for (int64_t d = x.dim() - 2, t = table.dim() - 3; d >= 0; --d, --t) {
    if (sizes[d] == 1) continue;
    const int64_t table_stride = t >= 0 && table_sizes[t] != 1 ? table_strides[t] : 0;
    if (!axes.empty() && strides[d] == axes.back().size * axes.back().x &&
        table_stride == axes.back().size * axes.back().table) {
      axes.back().size *= sizes[d];
    } else {
      axes.push_back({sizes[d], strides[d], table_stride, out});
    }
    out *= sizes[d];
  }
  return axes;
}

// Takes out the innermost axis along which the table repeats, if there is one.
RotaryAxis take_heads(Axes& axes) {
  const auto repeats = [](const RotaryAxis& axis) { return axis.table == 0; };
  const auto found = std::find_if(axes.begin(), axes.end(), repeats);
  if (found == axes.end()) return {};
  const RotaryAxis heads = *found;
  axes.erase(found);
  return heads;
}

// Covers the first `count` axes, with a call for each item of those that a kernel has no room for.
void rotate(Rotary args, const Axes& axes, int count, int64_t item_bytes, Call& call) {
  if (count <= Rotary::kAxes) {
    std::copy_n(axes.begin(), count, args.axes);
    return device_kernels().rotary(args, call);
  }
  const RotaryAxis& outer = axes[count - 1];
  const int64_t table_bytes = std::max<int64_t>(item_bytes, sizeof(float));
  for (int64_t i = 0; i < outer.size; ++i) {
    Rotary part = args;
    part.x = static_cast<const char*>(args.x) + i * outer.x * item_bytes;
    part.table = static_cast<const char*>(args.table) + i * outer.table * table_bytes;
    part.out = static_cast<char*>(args.out) + i * outer.out * item_bytes;
    rotate(part, axes, count - 1, item_bytes, call);
  }
}

Tensor rotary(Tensor x, Tensor table, bool interleaved, bool inverse) {
  check(x, table);
  Call call(kOp, x);
  const Tensor out = call.empty(shape_of(x), x.scalar_type());
  if (out.numel() == 0) return out;
  if (x.strides().back() != 1) x = dense(x);
  const auto steps = table.strides();
  if (steps.back() != 1 || steps[steps.size() - 2] != 2) table = dense(table);
  Axes axes = axes_of(x, table);
  const Rotary args{x.size(-1),
                    table.size(-2),
                    dtype_of(x.scalar_type()),
                    interleaved,
                    inverse,
                    take_heads(axes),
                    {},
                    x.const_data_ptr(),
                    table.const_data_ptr(),
                    out.data_ptr()};
  rotate(args, axes, int(axes.size()), x.element_size(), call);
  return out;
}

std::vector<Tensor> rotary_each(std::vector<Tensor> several, Tensor table, bool interleaved) {
  for (Tensor& x : several) x = rotary(x, table, interleaved, false);
  return several;
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("rotary", TORCH_BOX(&rotary));
  m.impl("rotary_each", TORCH_BOX(&rotary_each));
}

}  // namespace gridood
