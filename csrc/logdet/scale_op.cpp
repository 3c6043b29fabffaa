// The backward pass of a small log-det on the CPU, on the calling thread. torch's own product would
// wake its threads for 32,768 numbers, and wait for them however busy their cores are.
#include "common/checks.h"

namespace gridood {
namespace {

constexpr const char* kOp = "scale_blocks";

template <class T>
void scale_each(const Tensor& blocks, const Tensor& scales, const Tensor& scaled) {
  const T* from = static_cast<const T*>(blocks.const_data_ptr());
  T* to = static_cast<T*>(scaled.data_ptr());
  const T* const factors = static_cast<const T*>(scales.const_data_ptr());
  const int64_t count = scales.numel(), entries = blocks.size(-1) * blocks.size(-1);
  for (int64_t block = 0; block < count; ++block, from += entries, to += entries) {
    const T scale = factors[block];
    for (int64_t i = 0; i < entries; ++i) to[i] = from[i] * scale;
  }
}

// blocks (..., P, P) times scales (...).
Tensor scale_blocks(Tensor blocks, Tensor scales) {
  expect_square(kOp, "blocks", blocks);
  expect_shape(kOp, "scales", scales, "(...)", shape_of(blocks, 2));
  expect_alike(kOp, "scales", scales, "blocks", blocks);
  const Call call(kOp, blocks);
  const Tensor scaled = call.empty(shape_of(blocks), blocks.scalar_type());
  const bool is_double = blocks.scalar_type() == ScalarType::Double;
  (is_double ? scale_each<double> : scale_each<float>)(dense(blocks), dense(scales), scaled);
  return scaled;
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("scale_blocks", TORCH_BOX(&scale_blocks));
}

}  // namespace gridood
