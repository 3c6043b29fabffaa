#include "common/checks.h"

#include <stdexcept>

namespace gridood {

namespace {

std::string show_device(const Tensor& tensor) {
  if (tensor.is_cuda()) return "cuda:" + std::to_string(tensor.get_device_index());
  return tensor.is_cpu() ? "cpu" : "another device";
}

}  // namespace

std::string show(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + ")";
}

std::string show(ScalarType type) {
  static constexpr std::pair<ScalarType, const char*> kNames[] = {
      {ScalarType::Bool, "bool"},
      {ScalarType::Byte, "uint8"},
      {ScalarType::Char, "int8"},
      {ScalarType::Short, "int16"},
      {ScalarType::Int, "int32"},
      {ScalarType::Long, "int64"},
      {ScalarType::Half, "float16"},
      {ScalarType::BFloat16, "bfloat16"},
      {ScalarType::Float, "float32"},
      {ScalarType::Double, "float64"},
      {ScalarType::ComplexFloat, "complex64"},
      {ScalarType::ComplexDouble, "complex128"}};
  for (const auto& [known, name] : kNames) {
    if (known == type) return name;
  }
  return torch::headeronly::toString(type);
}

void refuse(const char* op, const char* argument, const std::string& expected,
            const std::string& got) {
  throw std::runtime_error(std::string(op) + ": " + argument + " must " + expected + ", got " +
                           got);
}

void refuse_shape(const char* op, const char* argument, const Tensor& tensor,
                  const std::string& form) {
  refuse(op, argument, "have shape " + form, show(shape_of(tensor)));
}

void expect_full_float(const char* op, const char* argument, const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  if (type != ScalarType::Float && type != ScalarType::Double) {
    refuse(op, argument, "be float32 or float64", show(type));
  }
}

void expect_square(const char* op, const char* argument, const Tensor& blocks) {
  if (blocks.dim() < 2 || blocks.size(-1) != blocks.size(-2)) {
    refuse_shape(op, argument, blocks, "(..., P, P)");
  }
  expect_full_float(op, argument, blocks);
}

void expect_beside(const char* op, const char* argument, const Tensor& tensor,
                   const char* first_argument, const Tensor& first) {
  const bool same = first.is_cuda()
                        ? tensor.is_cuda() && tensor.get_device_index() == first.get_device_index()
                        : first.is_cpu() && tensor.is_cpu();
  if (!same) {
    refuse(op, argument, "be on " + show_device(first) + " like " + first_argument,
           show_device(tensor));
  }
}

void expect_shape(const char* op, const char* argument, const Tensor& tensor, const char* form,
                  const Shape& shape) {
  if (shape_of(tensor) != shape) refuse_shape(op, argument, tensor, form + (" = " + show(shape)));
}

void expect_alike(const char* op, const char* argument, const Tensor& tensor,
                  const char* first_argument, const Tensor& first) {
  if (tensor.scalar_type() != first.scalar_type()) {
    refuse(op, argument, "be " + show(first.scalar_type()) + " like " + first_argument,
           show(tensor.scalar_type()));
  }
  expect_beside(op, argument, tensor, first_argument, first);
}

Tensor dense_floats(const char* op, const char* argument, const Tensor& tensor,
                    const Shape& shape) {
  if (tensor.scalar_type() != ScalarType::Float) {
    refuse(op, argument, "be float32", show(tensor.scalar_type()));
  }
  if (shape_of(tensor) != shape) refuse_shape(op, argument, tensor, show(shape));
  return dense(tensor);
}

}  // namespace gridood
