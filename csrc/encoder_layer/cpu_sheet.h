// Layers on a bundle of short sequences, laid out with one sequence to a SIMD lane. No operation
// then crosses lanes, however small the heads or the sequences are.
#pragma once

#include "cpu/activations.h"
#include "cpu/product.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

constexpr int kBundleVectors = 2;
constexpr int kBundle = kBundleVectors * kLanes<float>;

// Features by columns. Column t * kBundleVectors + v is token t of the v-th vector of sequences.
struct Sheet {
  Floats* data;
  int64_t rows, columns, stride;

  GRIDOOD_INLINE Floats* operator[](int64_t row) const { return data + row * stride; }
  float* floats() const { return reinterpret_cast<float*>(data); }
  Sheet part(int64_t first, int64_t count) const {
    return {(*this)[first], count, columns, stride};
  }
  Sheet tokens(int64_t count) const { return {data, rows, count * kBundleVectors, stride}; }

  template <class Visit>
  GRIDOOD_INLINE void each(Visit visit) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) visit(row, column);
    }
  }
};

void clear(Sheet sheet) {
  sheet.each([&](int64_t r, int64_t c) { sheet[r][c] = Floats{}; });
}

void copy(Sheet from, Sheet to) {
  to.each([&](int64_t r, int64_t c) { to[r][c] = from[r][c]; });
}

// `count` sequences of an array (..., L, W): the first ones, or those that `picked` lists.
void read_bundle(const float* from, int64_t count, const int64_t* picked, Sheet to) {
  const int64_t length = to.columns / kBundleVectors;
  if (count < kBundle) clear(to);
  for (int64_t token = 0; token < length; ++token) {
    copy_transposed(from + token * to.rows, length * to.rows, count, to.rows,
                    to.floats() + token * kBundle, to.stride * kFloats, true, picked);
  }
}

// To the first `count` sequences of an array (..., L, W).
void write_bundle(Sheet from, int64_t count, float* to) {
  const int64_t length = from.columns / kBundleVectors;
  for (int64_t token = 0; token < length; ++token) {
    copy_transposed(from.floats() + token * kBundle, from.stride * kFloats, from.rows, count,
                    to + token * from.rows, length * from.rows, false);
  }
}

// Calls use(first, size) over [0, count) with a constant size: Most while that fits, and then 1.
template <int Most, class Use>
GRIDOOD_INLINE void in_groups(int64_t count, Use use) {
  int64_t first = 0;
  for (; first + Most <= count; first += Most) use(first, std::integral_constant<int, Most>{});
  for (; first < count; ++first) use(first, std::integral_constant<int, 1>{});
}

// out[o] (+)= the sum over i of weight[o * out_step + i * in_step] * in[i].
void multiply(const float* weight, int64_t out_step, int64_t in_step, Sheet in, Sheet out,
              bool add) {
  product<kBundleVectors>(
      {weight, out_step, in.rows, in_step}, {in.floats(), in.stride * kFloats, kBundle},
      Sums{out.floats(), out.stride * kFloats}.added_to(add), out.rows, out.columns * kFloats);
}

void linear(const float* weight, const float* bias, Sheet in, Sheet out, bool add = false) {
  multiply(weight, in.rows, 1, in, out, add);
  if (bias) out.each([&](int64_t r, int64_t c) { out[r][c] += bias[r]; });
}

// Adds to the parameters' gradients, and writes or adds to the input's.
void linear_backward(const float* weight, Sheet in, Sheet out_grad, float* weight_grad,
                     float* bias_grad, Sheet in_grad, bool add = false) {
  in_groups<3>(out_grad.rows, [&](int64_t o, auto outputs) GRIDOOD_INLINE_LAMBDA {
    in_groups<4>(in.rows, [&](int64_t i, auto inputs) GRIDOOD_INLINE_LAMBDA {
      constexpr int rows = decltype(inputs)::value, columns = decltype(outputs)::value;
      Floats sums[rows][columns] = {};
      for (int64_t c = 0; c < out_grad.columns; ++c) {
        unrolled<rows, columns>([&](int r, int k) GRIDOOD_INLINE_LAMBDA {
          sums[r][k] = multiply_add(in[i + r][c], out_grad[o + k][c], sums[r][k]);
        });
      }
      unrolled<rows, columns>([&](int r, int k) GRIDOOD_INLINE_LAMBDA {
        weight_grad[(o + k) * in.rows + i + r] += lane_sum<float>(sums[r][k]);
      });
    });
  });
  for (int64_t o = 0; bias_grad && o < out_grad.rows; ++o) {
    Floats sum{};
    for (int64_t c = 0; c < out_grad.columns; ++c) sum += out_grad[o][c];
    bias_grad[o] += lane_sum<float>(sum);
  }
  multiply(weight, 1, in.rows, out_grad, in_grad, add);
}

// What LayerNorm's backward pass needs.
struct Normed {
  Sheet standard, inverse_deviation, out;  // W rows, 1 row, W rows
};

// `affine` is the scale, and then the shift.
void layer_norm(const float* affine, Sheet in, Normed to) {
  const int64_t width = in.rows;
  for (int64_t c = 0; c < in.columns; ++c) {
    Floats mean{}, variance{};
    for (int64_t r = 0; r < width; ++r) mean += in[r][c];
    mean /= float(width);
    for (int64_t r = 0; r < width; ++r) variance += (in[r][c] - mean) * (in[r][c] - mean);
    Floats inverse = variance / float(width) + 1e-5f;
    for (int lane = 0; lane < kLanes<float>; ++lane) inverse[lane] = __builtin_sqrtf(inverse[lane]);
    to.inverse_deviation[0][c] = inverse = 1.0f / inverse;
    for (int64_t r = 0; r < width; ++r) {
      const Floats standard = to.standard[r][c] = (in[r][c] - mean) * inverse;
      to.out[r][c] = standard * affine[r] + affine[width + r];
    }
  }
}

// Adds to both gradients.
void layer_norm_backward(const float* affine, Normed saved, Sheet out_grad, float* affine_grad,
                         Sheet in_grad) {
  const int64_t width = out_grad.rows;
  for (int64_t r = 0; r < width; ++r) {
    Floats scale{}, shift{};
    for (int64_t c = 0; c < out_grad.columns; ++c) {
      scale += out_grad[r][c] * saved.standard[r][c], shift += out_grad[r][c];
    }
    affine_grad[r] += lane_sum<float>(scale), affine_grad[width + r] += lane_sum<float>(shift);
  }
  for (int64_t c = 0; c < out_grad.columns; ++c) {
    Floats mean{}, slope{};
    for (int64_t r = 0; r < width; ++r) {
      const Floats grad = out_grad[r][c] * affine[r];
      mean += grad, slope += grad * saved.standard[r][c];
    }
    mean /= float(width), slope /= float(width);
    for (int64_t r = 0; r < width; ++r) {
      in_grad[r][c] += (out_grad[r][c] * affine[r] - mean - slope * saved.standard[r][c]) *
                       saved.inverse_deviation[0][c];
    }
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
