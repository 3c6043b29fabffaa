// The CPU's part of the log-dets' backward pass. torch would wake its threads for 32,768 numbers,
// and wait for them however busy their cores are.
#include "common/checks.h"

namespace gridood {
namespace {

constexpr const char* kOp = "scale_blocks";

template <class T>
struct Scaling {
  static constexpr int64_t kFewestShared = 1 << 19;
  const T *blocks, *scales;
  T* scaled;
  int64_t rows, size;

  void run(Runtime& runtime) const {
    const auto task = [](int64_t begin, int64_t end, const void* state) {
      const auto [blocks, scales, scaled, rows, size] = *static_cast<const Scaling*>(state);
      for (int64_t row = begin; row < end; ++row) {
        const T scale = scales[row / size];
        for (int64_t i = row * size; i < (row + 1) * size; ++i) scaled[i] = blocks[i] * scale;
      }
    };
    if (rows * size < kFewestShared) return task(0, rows, this);
    runtime.parallel_for(rows, task, this);
  }
};

// blocks (..., P, P) times scales (...).
Tensor scale_blocks(Tensor blocks, Tensor scales) {
  expect_square(kOp, "blocks", blocks);
  expect_shape(kOp, "scales", scales, "(...)", shape_of(blocks, 2));
  expect_alike(kOp, "scales", scales, "blocks", blocks);
  Call call(kOp, blocks);
  const Tensor scaled = call.empty(shape_of(blocks), blocks.scalar_type());
  blocks = dense(blocks), scales = dense(scales);
  const auto run = [&](auto number) {
    using T = decltype(number);
    Scaling<T>{static_cast<const T*>(blocks.const_data_ptr()),
               static_cast<const T*>(scales.const_data_ptr()), static_cast<T*>(scaled.data_ptr()),
               scales.numel() * blocks.size(-1), blocks.size(-1)}
        .run(call);
  };
  blocks.scalar_type() == ScalarType::Double ? run(0.0) : run(0.0f);
  return scaled;
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("scale_blocks", TORCH_BOX(&scale_blocks));
}

}  // namespace gridood
