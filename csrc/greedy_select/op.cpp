#include <algorithm>
#include <cmath>

#include "common/checks.h"
#include "cpu/scratch.h"

namespace gridood {
namespace {

constexpr const char* kOp = "greedy_select";
using Optional = std::optional<Tensor>;

thread_local SelectionProgress* watcher = nullptr;

bool is_float(ScalarType type) {
  return type == ScalarType::Float || type == ScalarType::Double || type == ScalarType::Half ||
         type == ScalarType::BFloat16;
}

void expect_type(const char* argument, const Tensor& tensor, ScalarType type) {
  if (tensor.scalar_type() != type) {
    refuse(kOp, argument, "be " + show(type), show(tensor.scalar_type()));
  }
}

void expect_range(bool holds, const char* argument, const char* range) {
  if (!holds) refuse(kOp, argument, std::string("be ") + range, "one that is not");
}

// `diversity` comes with scores. Without it, `quality` is log q. The results are the gains, the
// indices and, if kWithLengthScales, each list's length scale.
template <bool kWithLengthScales>
auto greedy_select(Tensor features, int64_t k, Optional quality, Optional mask, Optional limits,
                   Optional given, std::optional<double> diversity, int64_t similarity,
                   std::optional<double> length_scale, double ridge, double relative_ridge,
                   int64_t window) {
  if (features.dim() < 2 || features.size(-1) == 0) {
    refuse_shape(kOp, "features", features, "(..., N, D) with D above 0");
  }
  const ScalarType type = features.scalar_type();
  if (!is_float(type)) {
    refuse(kOp, "features", "be float16, bfloat16, float32 or float64", show(type));
  }
  if (k < 0) refuse(kOp, "k", "be at least 0", std::to_string(k));
  const ScalarType wide = type == ScalarType::Double ? type : ScalarType::Float;
  const int64_t size = features.size(-2), dims = features.size(-1);
  if (quality) {
    const char* name = diversity ? "scores" : "log_quality";
    expect_shape(kOp, name, *quality, "(..., N)", shape_of(features, 1));
    expect_full_float(kOp, name, *quality);
    expect_beside(kOp, name, *quality, "features", features);
  }
  if (mask) {
    expect_shape(kOp, "mask", *mask, "(..., N)", shape_of(features, 1));
    expect_type("mask", *mask, ScalarType::Bool);
    expect_beside(kOp, "mask", *mask, "features", features);
  }
  if (limits) {
    expect_shape(kOp, "limits", *limits, "(...)", shape_of(features, 2));
    expect_type("limits", *limits, ScalarType::Long);
    expect_beside(kOp, "limits", *limits, "features", features);
  }
  const int64_t given_count = given && given->dim() >= 2 ? given->size(-2) : 0;
  if (given) {
    expect_shape(kOp, "given", *given, "(..., M, D)", shape_of(features, 2, {given_count, dims}));
    expect_type("given", *given, wide);
    expect_beside(kOp, "given", *given, "features", features);
  }
  expect_range(!diversity || (quality && *diversity >= 0 && *diversity <= 1), "diversity",
               "from 0 to 1, with scores");
  expect_range(similarity >= 0 && similarity <= 2, "similarity", "0, 1 or 2");
  expect_range(!length_scale || (*length_scale > 0 && std::isfinite(*length_scale)), "length_scale",
               "finite and above 0");
  expect_range(ridge >= 0 && relative_ridge >= 0 && std::isfinite(ridge + relative_ridge), "ridge",
               "finite and at least 0");
  expect_range(window >= 0, "window", "at least 0");

  Call call(kOp, features);
  const Shape shape = shape_of(features, 2, {k});
  const Tensor indices = call.empty(shape, ScalarType::Long), gains = call.empty(shape, wide);
#ifndef USE_CUDA
  expect_memory(kOp, indices.numel() * (indices.element_size() + gains.element_size()));
#endif
  Optional lengths;
  if (kWithLengthScales) {
    lengths = call.empty(shape_of(features, 2), ScalarType::Double);
    torch::stable::fill_(*lengths, length_scale.value_or(1));
  }
  const auto results = [&] {
    if constexpr (kWithLengthScales) {
      return std::tuple(gains, indices, *lengths);
    } else {
      return std::tuple(gains, indices);
    }
  };
  if (indices.numel() == 0) return results();
  if (size == 0) {
    torch::stable::fill_(gains, -INFINITY), torch::stable::fill_(indices, -1);
    return results();
  }

  features = dense(features);
  const auto data = [](Optional& tensor) -> const void* {
    return tensor && tensor->numel() > 0 ? (tensor = dense(*tensor))->const_data_ptr() : nullptr;
  };
  device_kernels().greedy_select(
      {indices.numel() / k,
       size,
       dims,
       k,
       given_count,
       window < given_count + std::min(k, size) ? window : 0,  // A longer one never slides.
       Similarity(similarity),
       length_scale.value_or(0),
       ridge,
       relative_ridge,
       diversity.has_value(),
       diversity.value_or(1),
       dtype_of(type),
       features.const_data_ptr(),
       Numbers{data(quality), dtype_of(quality ? quality->scalar_type() : wide)},
       static_cast<const bool*>(data(mask)),
       static_cast<const int64_t*>(data(limits)),
       data(given),
       static_cast<int64_t*>(indices.data_ptr()),
       gains.data_ptr(),
       watcher,
       lengths ? static_cast<double*>(lengths->data_ptr()) : nullptr},
      call);
  return results();
}

}  // namespace

#ifndef USE_CUDA
// For gridood.ops.progress: the calling thread's selections report to `progress` from here on.
extern "C" __attribute__((visibility("default"))) void gridood_watch_selection(
    SelectionProgress* progress) {
  watcher = progress;
}
#endif

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("greedy_select", TORCH_BOX(&greedy_select<false>));
  m.impl("greedy_select_ex", TORCH_BOX(&greedy_select<true>));
}

}  // namespace gridood
