// The one header that includes torch. Only the stable ABI is used, so one build serves every torch
// from 2.11 on. Each op.cpp is compiled twice: for the CPU, and with USE_CUDA for CUDA.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "common/device.h"

#ifdef USE_CUDA
#define GRIDOOD_REGISTER_KERNELS(m) STABLE_TORCH_LIBRARY_IMPL(gridood, CUDA, m)
#else
#define GRIDOOD_REGISTER_KERNELS(m) STABLE_TORCH_LIBRARY_IMPL(gridood, CPU, m)
#endif

namespace gridood {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Shape = std::vector<int64_t>;

// The shape without its last `dropped` dimensions, followed by `added`.
Shape shape_of(const Tensor& tensor, int dropped = 0, const Shape& added = {});
Shape extended(Shape shape, const Shape& added);
int64_t product(const Shape& shape);
Dtype dtype_of(ScalarType type);
Tensor dense(const Tensor& tensor);
Tensor converted(const Tensor& tensor, ScalarType type);
inline float* floats_in(const Tensor& tensor) {
  return static_cast<float*>(tensor.data_ptr());
}

// One op call on one device: makes the device current, and allocates outputs and scratch there.
class Call final : public Runtime {
 public:
  Call(const char* op, const Tensor& input);

  Tensor empty(const Shape& shape, ScalarType type) const;
  Tensor zeros(const Shape& shape, ScalarType type) const;

  void* allocate(size_t bytes) override;
  void* stream() override;
  int threads() override;
  void parallel_for(int64_t count, Task task, const void* state) override;

 private:
  const char* op_;
  int32_t device_index_;
  unsigned callers_float_mode_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::vector<Tensor> scratch_;  // The caching allocator orders its reuse on the stream.
};

}  // namespace gridood
