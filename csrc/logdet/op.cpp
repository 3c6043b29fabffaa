#include <algorithm>

#include "common/checks.h"

namespace gridood {
namespace {

// What an op's messages call it and its two arguments.
struct Names {
  const char *op, *kernel, *beside;
};
constexpr Names kPlain{"block_logdet", "blocks", ""}, kGated{"gated_logdet", "kernel", "gates"},
    kWithSides{"inv_quad_logdet", "matrix", "rhs"};

void check_gates(const Tensor& kernel, const Tensor& gates) {
  if (gates.dim() < 1 || gates.size(-1) != kernel.size(-1)) {
    refuse_shape(kGated.op, "gates", gates, "(..., P) with P = " + std::to_string(kernel.size(-1)));
  }
  expect_alike(kGated.op, "gates", gates, "kernel", kernel);
}

void check_rhs(const Tensor& matrix, const Tensor& rhs) {
  if (rhs.dim() < 2 || rhs.size(-2) != matrix.size(-1)) {
    refuse_shape(kWithSides.op, "rhs", rhs,
                 "(..., P, M) with P = " + std::to_string(matrix.size(-1)));
  }
  expect_alike(kWithSides.op, "rhs", rhs, "matrix", matrix);
}

// Dimension `back` from the end, or 1 where the shape has none.
int64_t size_from_end(const Shape& shape, size_t back) {
  return back < shape.size() ? shape[shape.size() - 1 - back] : 1;
}

// `beside` is the batch shape of the second argument.
Shape broadcast_shape(const Names& names, const Shape& kernel, const Shape& beside) {
  Shape batch(std::max(kernel.size(), beside.size()));
  for (size_t back = 0; back < batch.size(); ++back) {
    const int64_t a = size_from_end(kernel, back), b = size_from_end(beside, back);
    if (a != b && a != 1 && b != 1) {
      const std::string kernels_batch = std::string(names.kernel) + "'s " + show(kernel);
      refuse(names.op, names.beside, "have a batch shape that broadcasts with " + kernels_batch,
             show(beside));
    }
    batch[batch.size() - 1 - back] = a == 1 ? b : a;
  }
  return batch;
}

// Neighbouring dimensions that are both repeated, or both not, merge into one.
Broadcast item_map(const char* op, const Shape& own, const Shape& batch) {
  Broadcast map{};
  int64_t items = 1;
  for (size_t back = 0; back < batch.size(); ++back) {
    const int64_t size = size_from_end(batch, back);
    if (size == 1) continue;
    const bool repeated = size_from_end(own, back) == 1;
    if (map.rank > 0 && repeated == (map.strides[map.rank - 1] == 0)) {
      map.sizes[map.rank - 1] *= size;
    } else if (map.rank < Broadcast::kMaxRank) {
      map.sizes[map.rank] = size;
      map.strides[map.rank++] = repeated ? 0 : items;
    } else {
      refuse(op, "batch shapes", "switch between repeated and not at most 7 times",
             show(own) + " within " + show(batch));
    }
    if (!repeated) items *= size;
  }
  return map;
}

struct Wanted {
  bool kernel_grad = false, gates_grad = false, solution = false;
};

struct Outputs {
  Tensor value, info;
  std::optional<Tensor> kernel_grad, gates_grad, inv_quad, solution;
};

void* memory_of(const std::optional<Tensor>& output) {
  return output && output->numel() > 0 ? output->data_ptr() : nullptr;
}

// At most one of `gates` and `rhs` is given.
Outputs run(const Tensor& kernel, const std::optional<Tensor>& gates,
            const std::optional<Tensor>& rhs, Wanted wanted = {}) {
  const Names& names = gates ? kGated : rhs ? kWithSides : kPlain;
  expect_square(names.op, names.kernel, kernel);
  if (gates) check_gates(kernel, *gates);
  if (rhs) check_rhs(kernel, *rhs);
  const Shape kernel_batch = shape_of(kernel, 2);
  const Shape beside_batch = gates ? shape_of(*gates, 1) : rhs ? shape_of(*rhs, 2) : Shape{};
  const Shape batch = broadcast_shape(names, kernel_batch, beside_batch);
  const int64_t count = product(batch), size = kernel.size(-1), columns = rhs ? rhs->size(-1) : 0;
  const ScalarType type = kernel.scalar_type();

  Call call(names.op, kernel);
  // An empty block has determinant 1, and its quadratic forms are empty sums.
  const auto per_block = size == 0 ? &Call::zeros : &Call::empty;
  Outputs out{
      (call.*per_block)(batch, type), (call.*per_block)(batch, ScalarType::Int), {}, {}, {}, {}};
  if (wanted.kernel_grad) out.kernel_grad = call.empty(extended(batch, {size, size}), type);
  if (wanted.gates_grad) out.gates_grad = call.empty(extended(batch, {size}), type);
  if (rhs) out.inv_quad = (call.*per_block)(extended(batch, {columns}), type);
  if (wanted.solution) out.solution = call.empty(extended(batch, {size, columns}), type);
  if (count == 0 || size == 0) return out;

  const Tensor dense_kernel = dense(kernel);
  const Tensor beside = gates ? dense(*gates) : rhs ? dense(*rhs) : dense_kernel;
  const Broadcast beside_item = item_map(names.op, beside_batch, batch);
  const RightSides sides{columns, beside.const_data_ptr(), beside_item, memory_of(out.inv_quad),
                         memory_of(out.solution)};
  device_kernels().logdet(
      {count, size, dtype_of(type), dense_kernel.const_data_ptr(),
       gates ? beside.const_data_ptr() : nullptr, item_map(names.op, kernel_batch, batch),
       beside_item, out.value.data_ptr(), static_cast<int32_t*>(out.info.data_ptr()),
       memory_of(out.kernel_grad), memory_of(out.gates_grad), sides},
      call);
  return out;
}

Tensor or_empty(const std::optional<Tensor>& grad, const Tensor& like) {
  return grad ? *grad : Call("logdet_with_grads", like).empty({0}, like.scalar_type());
}

Tensor block_logdet(Tensor blocks) {
  return run(blocks, std::nullopt, std::nullopt).value;
}

Tensor gated_logdet(Tensor kernel, Tensor gates) {
  return run(kernel, gates, std::nullopt).value;
}

std::tuple<Tensor, Tensor> block_logdet_ex(Tensor blocks) {
  const Outputs out = run(blocks, std::nullopt, std::nullopt);
  return {out.value, out.info};
}

std::tuple<Tensor, Tensor> gated_logdet_ex(Tensor kernel, Tensor gates) {
  const Outputs out = run(kernel, gates, std::nullopt);
  return {out.value, out.info};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> logdet_with_grads(Tensor kernel,
                                                             std::optional<Tensor> gates,
                                                             bool want_kernel, bool want_gates) {
  const Outputs out = run(kernel, gates, std::nullopt, {want_kernel, want_gates, false});
  return {out.value, out.info, or_empty(out.kernel_grad, kernel), or_empty(out.gates_grad, kernel)};
}

std::tuple<Tensor, Tensor> inv_quad_logdet(Tensor matrix, Tensor rhs) {
  const Outputs out = run(matrix, std::nullopt, rhs);
  return {*out.inv_quad, out.value};
}

std::tuple<Tensor, Tensor, Tensor> inv_quad_logdet_ex(Tensor matrix, Tensor rhs) {
  const Outputs out = run(matrix, std::nullopt, rhs);
  return {*out.inv_quad, out.value, out.info};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> inv_quad_logdet_with_solution(
    Tensor matrix, Tensor rhs, bool want_inverse) {
  const Outputs out = run(matrix, std::nullopt, rhs, {want_inverse, false, true});
  return {*out.inv_quad, out.value, out.info, *out.solution, or_empty(out.kernel_grad, matrix)};
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("block_logdet", TORCH_BOX(&block_logdet));
  m.impl("block_logdet_ex", TORCH_BOX(&block_logdet_ex));
  m.impl("gated_logdet", TORCH_BOX(&gated_logdet));
  m.impl("gated_logdet_ex", TORCH_BOX(&gated_logdet_ex));
  m.impl("logdet_with_grads", TORCH_BOX(&logdet_with_grads));
  m.impl("inv_quad_logdet", TORCH_BOX(&inv_quad_logdet));
  m.impl("inv_quad_logdet_ex", TORCH_BOX(&inv_quad_logdet_ex));
  m.impl("inv_quad_logdet_with_solution", TORCH_BOX(&inv_quad_logdet_with_solution));
}

}  // namespace gridood
