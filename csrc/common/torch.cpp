#include "common/torch.h"

#include <time.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <stdexcept>

#include "common/checks.h"
#include "cpu/pacer.h"
#include "cpu/scratch.h"

namespace gridood {

namespace {

#ifdef USE_CUDA
constexpr bool kCuda = true;
#else
constexpr bool kCuda = false;
#endif

int32_t shim_dtype(ScalarType type) {
  return torch::stable::detail::to<int32_t>(torch::stable::detail::from(type));
}

// torch's stable ABI says that an allocation failed, but not why. ops/memory.py knows a lack of
// memory by these words.
[[noreturn]] void allocation_failed(const char* op, ScalarType type, const Shape& shape) {
#ifdef USE_CUDA
  if (const char* fault = cuda::lasting_fault()) {
    throw std::runtime_error(std::string(op) + ": earlier work has broken the GPU: " + fault);
  }
#endif
  throw std::runtime_error(std::string(op) + ": out of memory for a " + show(type) +
                           " tensor of shape " + show(shape));
}

constexpr int64_t kMostCopiedAlone = 1 << 20;

template <int Bytes>
void gather_items(const char* from, int64_t step, int64_t count, char* to) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * Bytes, from + i * step, Bytes);
}

struct Layout {
  Shape sizes, strides;
  int64_t bytes;  // of an item
};

// Appends, at `to`, the part of a strided tensor that starts at `from` and spans `dim` onwards.
void gather(const Layout& layout, size_t dim, const char* from, char*& to) {
  const int64_t bytes = layout.bytes, count = layout.sizes[dim], step = layout.strides[dim] * bytes;
  if (dim + 1 < layout.sizes.size()) {
    for (int64_t i = 0; i < count; ++i) gather(layout, dim + 1, from + i * step, to);
    return;
  }
  if (step == bytes) {
    std::memcpy(to, from, count * bytes);
  } else {
    const auto items = bytes == 8   ? gather_items<8>
                       : bytes == 4 ? gather_items<4>
                       : bytes == 2 ? gather_items<2>
                                    : gather_items<1>;
    items(from, step, count, to);
  }
  to += count * bytes;
}

double seconds_on(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

// This thread's MXCSR register, which cpu/subnormals.h changes on x86 alone.
#ifdef __SSE2__
unsigned float_mode() {
  return __builtin_ia32_stmxcsr();
}
void set_float_mode(unsigned mode) {
  __builtin_ia32_ldmxcsr(mode);
}
#else
unsigned float_mode() {
  return 0;
}
void set_float_mode(unsigned) {}
#endif

}  // namespace

#ifdef USE_CUDA
const Kernels& device_kernels() {
  return cuda::kernels();
}
#endif

Shape shape_of(const Tensor& tensor, int dropped, const Shape& added) {
  const auto sizes = tensor.sizes();
  return extended(Shape(sizes.begin(), sizes.end() - dropped), added);
}

Shape extended(Shape shape, const Shape& added) {
  shape.insert(shape.end(), added.begin(), added.end());
  return shape;
}

int64_t product(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Dtype dtype_of(ScalarType type) {
  switch (type) {
    case ScalarType::Half:
      return Dtype::float16;
    case ScalarType::BFloat16:
      return Dtype::bfloat16;
    case ScalarType::Float:
      return Dtype::float32;
    case ScalarType::Double:
      return Dtype::float64;
    case ScalarType::Int:
      return Dtype::int32;
    case ScalarType::Long:
      return Dtype::int64;
    default:
      throw std::logic_error("gridood: no kernel takes " + show(type));
  }
}

Tensor dense(const Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor;
  // torch would wake its threads for this copy, and a small call must not wait for them.
  if (!kCuda && tensor.numel() <= kMostCopiedAlone) {
    const Tensor copy =
        Call("copying an input", tensor).empty(shape_of(tensor), tensor.scalar_type());
    char* to = static_cast<char*>(copy.data_ptr());
    const auto strides = tensor.strides();
    const Layout layout{shape_of(tensor), Shape(strides.begin(), strides.end()),
                        int64_t(tensor.element_size())};
    gather(layout, 0, static_cast<const char*>(tensor.const_data_ptr()), to);
    return copy;
  }
  try {
    return torch::stable::contiguous(tensor);
  } catch (const std::runtime_error&) {
    allocation_failed("copying an input", tensor.scalar_type(), shape_of(tensor));
  }
}

Tensor converted(const Tensor& tensor, ScalarType type) {
  if (tensor.scalar_type() == type) return tensor;
  try {
    return torch::stable::to(tensor, type);
  } catch (const std::runtime_error&) {
    allocation_failed("converting a tensor", type, shape_of(tensor));
  }
}

Call::Call(const char* op, const Tensor& input)
    : op_(op), device_index_(input.get_device_index()), callers_float_mode_(float_mode()) {
  if (kCuda) guard_.emplace(device_index_);
}

Tensor Call::empty(const Shape& shape, ScalarType type) const {
  Shape strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;) {
    strides[d - 1] = uint64_t(strides[d]) * std::max<int64_t>(shape[d], 1);
  }
  // The direct call saves a trip through the dispatcher, which small inputs would notice.
  const int32_t device = kCuda ? aoti_torch_device_type_cuda() : aoti_torch_device_type_cpu();
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(shape.size(), shape.data(), strides.data(), shim_dtype(type), device,
                               device_index_, &handle) != AOTI_TORCH_SUCCESS) {
    allocation_failed(op_, type, shape);
  }
  Tensor tensor(handle);
#ifndef USE_CUDA
  prefer_huge_pages(tensor.data_ptr(), tensor.numel() * tensor.element_size());
#endif
  return tensor;
}

Tensor Call::zeros(const Shape& shape, ScalarType type) const {
  Tensor tensor = empty(shape, type);
  return torch::stable::zero_(tensor);
}

void* Call::allocate(size_t bytes) {
  return scratch_.emplace_back(empty({int64_t(bytes)}, ScalarType::Byte)).data_ptr();
}

void* Call::stream() {
  void* stream = nullptr;
#ifdef USE_CUDA
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device_index_, &stream));
#endif
  return stream;
}

int Call::threads() {
  return int(torch::stable::get_num_threads());
}

void Call::parallel_for(int64_t count, Task task, const void* state) {
  thread_local Pacer pacer;
  const double start = seconds_on(CLOCK_MONOTONIC);
  if (!pacer.shares_at(start)) return task(0, count, state);
  // torch may start its threads here, and each keeps this thread's mode for the rest of its life.
  const unsigned kernels_mode = float_mode();
  set_float_mode(callers_float_mode_);
  std::atomic<int64_t> nanoseconds_worked{0};
  torch::stable::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    const double before = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    task(begin, end, state);
    nanoseconds_worked += int64_t(1e9 * (seconds_on(CLOCK_THREAD_CPUTIME_ID) - before));
  });
  pacer.record(start, seconds_on(CLOCK_MONOTONIC), 1e-9 * nanoseconds_worked);
  set_float_mode(kernels_mode);
}

}  // namespace gridood
