// The backward pass of inv_quad_logdet with one right side, on the CPU. It passes over each matrix
// once, where torch would take two passes and five small ops.
#include <cmath>

#include "common/checks.h"

namespace gridood {
namespace {

constexpr const char* kOp = "weigh_solution";
constexpr int64_t kMostWeighedAlone = 1 << 18;

template <class T>
struct Weighing {
  int64_t size;                                              // P
  const T *inverse, *solution;                               // (B, P, P), (B, P)
  const T *inv_quad, *inv_quad_grad, *logdet, *logdet_grad;  // (B)
  T *matrix_grad, *rhs_grad;                                 // (B, P, P), (B, P)
};

// Rows are counted through all the blocks.
template <class T>
void weigh_rows(int64_t begin, int64_t end, const void* state) {
  const Weighing<T> all = *static_cast<const Weighing<T>*>(state);
  const int64_t size = all.size;
  for (int64_t row = begin, block = begin / size; row < end; ++block) {
    // A loss on a NaN sends NaN back, which zeros would not stop.
    const T weight = std::isnan(all.inv_quad[block]) ? 0 : all.inv_quad_grad[block];
    const T scale = std::isfinite(all.logdet[block]) ? all.logdet_grad[block] : 0;
    const T* __restrict const solution = all.solution + block * size;
    for (; row < end && row < (block + 1) * size; ++row) {
      const T weighted = weight * all.solution[row];
      const T* __restrict const from = all.inverse + row * size;
      T* __restrict const to = all.matrix_grad + row * size;
      for (int64_t j = 0; j < size; ++j) to[j] = scale * from[j] - weighted * solution[j];
      all.rhs_grad[row] = 2 * weighted;
    }
  }
}

template <class T>
void weigh(const std::vector<Tensor>& inputs, const Tensor& matrix_grad, const Tensor& rhs_grad,
           Call& call) {
  const auto input = [&](int i) { return static_cast<const T*>(inputs[i].const_data_ptr()); };
  const Weighing<T> all{matrix_grad.size(-1),
                        input(0),
                        input(1),
                        input(2),
                        input(3),
                        input(4),
                        input(5),
                        static_cast<T*>(matrix_grad.data_ptr()),
                        static_cast<T*>(rhs_grad.data_ptr())};
  const int64_t rows = rhs_grad.numel();
  if (matrix_grad.numel() > kMostWeighedAlone) return call.parallel_for(rows, weigh_rows<T>, &all);
  if (rows > 0) weigh_rows<T>(0, rows, &all);
}

std::tuple<Tensor, Tensor> weigh_solution(Tensor inverse, Tensor solution, Tensor inv_quad,
                                          Tensor inv_quad_grad, Tensor logdet, Tensor logdet_grad) {
  expect_square(kOp, "inverse", inverse);
  const auto checked = [&](const char* name, const Tensor& tensor, const Shape& last) {
    expect_shape(kOp, name, tensor, "(...)", shape_of(inverse, 2, last));
    expect_alike(kOp, name, tensor, "inverse", inverse);
    return dense(tensor);
  };
  const std::vector<Tensor> inputs{dense(inverse),
                                   checked("solution", solution, {inverse.size(-1), 1}),
                                   checked("inv_quad", inv_quad, {1}),
                                   checked("inv_quad_grad", inv_quad_grad, {1}),
                                   checked("logdet", logdet, {}),
                                   checked("logdet_grad", logdet_grad, {})};
  Call call(kOp, inverse);
  const ScalarType type = inverse.scalar_type();
  const Tensor matrix_grad = call.empty(shape_of(inverse), type);
  const Tensor rhs_grad = call.empty(shape_of(solution), type);
  (type == ScalarType::Double ? weigh<double> : weigh<float>)(inputs, matrix_grad, rhs_grad, call);
  return {matrix_grad, rhs_grad};
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("weigh_solution", TORCH_BOX(&weigh_solution));
}

}  // namespace gridood
