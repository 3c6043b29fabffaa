// Argument checks. gridood/ops/checks.py raises the same messages for traced and meta calls.
#pragma once

#include "common/torch.h"

namespace gridood {

std::string show(const Shape& shape);
std::string show(ScalarType type);

// Throws "<op>: <argument> must <expected>, got <got>".
[[noreturn]] void refuse(const char* op, const char* argument, const std::string& expected,
                         const std::string& got);
[[noreturn]] void refuse_shape(const char* op, const char* argument, const Tensor& tensor,
                               const std::string& form);

void expect_full_float(const char* op, const char* argument, const Tensor& tensor);
void expect_square(const char* op, const char* argument, const Tensor& blocks);
void expect_beside(const char* op, const char* argument, const Tensor& tensor,
                   const char* first_argument, const Tensor& first);
void expect_shape(const char* op, const char* argument, const Tensor& tensor, const char* form,
                  const Shape& shape);
// Of the first's dtype, and beside it.
void expect_alike(const char* op, const char* argument, const Tensor& tensor,
                  const char* first_argument, const Tensor& first);
// The tensor, contiguous, once it is known to be float32 of this shape.
Tensor dense_floats(const char* op, const char* argument, const Tensor& tensor, const Shape& shape);

}  // namespace gridood
