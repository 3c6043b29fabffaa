// A whole transformer layer, one bundle of sequences at a time, so that its activations stay in
// cache. The backward pass recomputes them, but only for the sequences that have a gradient. A
// choice that is ruled out has none, and in a trained model that is most of them.
#pragma once

#include "cpu/subnormals.h"
#include "cpu/workers.h"
#include "encoder_layer/args.h"
#include "encoder_layer/cpu_sheet.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// One worker's memory, and the layer's two passes over the bundle that it holds.
struct EncoderBundle {
  EncoderShape shape;
  EncoderOffsets at;
  const float* parameters;
  int64_t inner;
  Sheet tokens, qkv, attention, attended, mixed, wide, wide_slope;
  Normed first_norm, second_norm;
  Sheet tokens_grad, normed_grad, qkv_grad, attention_grad, attended_grad, wide_grad;
  float* grad;
  float* written;  // (kBundle, L, W)

  EncoderBundle(const EncoderShape& s, const float* parameters, Arena& arena)
      : shape(s), at(offsets_of(s)), parameters(parameters), inner(s.heads * s.head_size) {
    const auto sheet = [&](int64_t rows, int64_t length) {
      // An odd stride keeps a column's rows from sharing cache sets.
      const int64_t columns = length * kBundleVectors, stride = columns | 1;
      return Sheet{arena.take<Floats>(rows * stride), rows, columns, stride};
    };
    const auto normed = [&](int64_t length) {
      return Normed{sheet(s.width, length), sheet(1, length), sheet(s.width, length)};
    };
    tokens = sheet(s.width, s.length), tokens_grad = sheet(s.width, s.length);
    first_norm = normed(s.length), second_norm = normed(s.kept);
    normed_grad = sheet(s.width, s.length), mixed = sheet(s.width, s.kept);
    qkv = sheet(3 * inner, s.length), qkv_grad = sheet(3 * inner, s.length);
    attention = sheet(s.heads * s.length, s.kept), attention_grad = sheet(s.length, 1);
    attended = sheet(inner, s.kept), attended_grad = sheet(inner, s.kept);
    wide = sheet(s.mlp_size, s.kept), wide_slope = sheet(s.mlp_size, s.kept);
    wide_grad = sheet(s.mlp_size, s.kept);
    grad = arena.take<float>(at.total);
    written = arena.take<float>(kBundle * s.length * s.width);
  }

  struct Head {
    Sheet query, key, value;
  };

  Head head_of(Sheet all, int64_t head) const {
    const int64_t size = shape.head_size, first = head * size;
    return {all.part(first, size), all.part(inner + first, size),
            all.part(2 * inner + first, size)};
  }

  // Calls visit(head, a query's column, the column of its sequence's first token).
  template <class Visit>
  GRIDOOD_INLINE void each_query(Visit visit) const {
    for (int64_t head = 0; head < shape.heads; ++head) {
      for (int64_t c = 0; c < attended.columns; ++c) visit(head, c, c % kBundleVectors);
    }
  }

  void attend() const {
    const float scale = 1 / __builtin_sqrtf(shape.head_size);
    each_query([&](int64_t head, int64_t c, int64_t start) {
      const Head h = head_of(qkv, head);
      const Sheet weights = attention.part(head * shape.length, shape.length);
      Floats top = splat(-__builtin_inff()), total{};
      for (int64_t t = 0; t < shape.length; ++t) {
        Floats score{};
        for (int64_t d = 0; d < shape.head_size; ++d) {
          score = multiply_add(h.query[d][c], h.key[d][start + t * kBundleVectors], score);
        }
        top = larger(top, weights[t][c] = score * scale);
      }
      for (int64_t t = 0; t < shape.length; ++t) {
        total += weights[t][c] = exponential(weights[t][c] - top);
      }
      total = 1.0f / total;
      for (int64_t t = 0; t < shape.length; ++t) weights[t][c] *= total;
      for (int64_t d = 0; d < shape.head_size; ++d) {
        Floats sum{};
        for (int64_t t = 0; t < shape.length; ++t) {
          sum = multiply_add(weights[t][c], h.value[d][start + t * kBundleVectors], sum);
        }
        attended[head * shape.head_size + d][c] = sum;
      }
    });
  }

  void attend_backward() const {
    const float scale = 1 / __builtin_sqrtf(shape.head_size);
    clear(qkv_grad);
    each_query([&](int64_t head, int64_t c, int64_t start) {
      const Head h = head_of(qkv, head), g = head_of(qkv_grad, head);
      const Sheet weights = attention.part(head * shape.length, shape.length);
      const Sheet out_grad = attended_grad.part(head * shape.head_size, shape.head_size);
      Floats mean{};
      for (int64_t t = 0, other = start; t < shape.length; ++t, other += kBundleVectors) {
        const Floats weight = weights[t][c];
        Floats sum{};
        for (int64_t d = 0; d < shape.head_size; ++d) {
          sum = multiply_add(out_grad[d][c], h.value[d][other], sum);
          g.value[d][other] = multiply_add(weight, out_grad[d][c], g.value[d][other]);
        }
        mean += weight * (attention_grad[t][0] = sum);
      }
      for (int64_t t = 0, other = start; t < shape.length; ++t, other += kBundleVectors) {
        const Floats score_grad = weights[t][c] * (attention_grad[t][0] - mean) * scale;
        for (int64_t d = 0; d < shape.head_size; ++d) {
          g.query[d][c] = multiply_add(score_grad, h.key[d][other], g.query[d][c]);
          g.key[d][other] = multiply_add(score_grad, h.query[d][c], g.key[d][other]);
        }
      }
    });
  }

  // Everything but the MLP's last layer, which the backward pass does not need.
  void forward_to_last_layer() const {
    const float* p = parameters;
    layer_norm(p + at.norm, tokens, first_norm);
    linear(p + at.qkv, nullptr, first_norm.out, qkv.part(0, inner).tokens(shape.kept));
    linear(p + at.qkv + inner * shape.width, nullptr, first_norm.out, qkv.part(inner, 2 * inner));
    attend();
    copy(tokens, mixed);
    linear(p + at.mix, p + at.mix_bias, attended, mixed, true);
    layer_norm(p + at.mlp_norm, mixed, second_norm);
    linear(p + at.widen, p + at.widen_bias, second_norm.out, wide);
    wide.each([&](int64_t r, int64_t c) {
      const Gelu activation = gelu(wide[r][c]);
      wide[r][c] = activation.value, wide_slope[r][c] = activation.slope;
    });
  }

  // tokens_grad starts as the output's gradient, and each residual branch adds to it.
  void backward() const {
    const float* p = parameters;
    const Sheet stream = tokens_grad.tokens(shape.kept), kept_grad = normed_grad.tokens(shape.kept);
    linear_backward(p + at.narrow, wide, stream, grad + at.narrow, grad + at.narrow_bias,
                    wide_grad);
    wide.each([&](int64_t r, int64_t c) { wide_grad[r][c] *= wide_slope[r][c]; });
    linear_backward(p + at.widen, second_norm.out, wide_grad, grad + at.widen, grad + at.widen_bias,
                    kept_grad);
    layer_norm_backward(p + at.mlp_norm, second_norm, kept_grad, grad + at.mlp_norm, stream);

    linear_backward(p + at.mix, attended, stream, grad + at.mix, grad + at.mix_bias, attended_grad);
    attend_backward();
    const int64_t keys = at.qkv + inner * shape.width;
    linear_backward(p + keys, first_norm.out, qkv_grad.part(inner, 2 * inner), grad + keys, nullptr,
                    normed_grad);
    linear_backward(p + at.qkv, first_norm.out, qkv_grad.part(0, inner).tokens(shape.kept),
                    grad + at.qkv, nullptr, kept_grad, true);
    layer_norm_backward(p + at.norm, first_norm, normed_grad, grad + at.norm, tokens_grad);
  }
};

double bundle_cycles(const EncoderShape& shape) {
  return double(shape.length) * offsets_of(shape).total;
}

void encoder_forward(const EncoderForward& args, Runtime& runtime) {
  const EncoderShape& shape = args.shape;
  const int64_t bundles = ceil_div(shape.sequences, kBundle);
  const int workers = useful_workers(runtime, bundles, bundle_cycles(shape));
  const Scratch scratch(runtime, workers, kNothingShared,
                        [&](Arena& arena) { return EncoderBundle(shape, args.parameters, arena); });
  share_out(runtime, workers, bundles, [&](int64_t bundle, int worker) {
    [[maybe_unused]] const IgnoreSubnormals mode;  // Sharp attention has tiny weights.
    const EncoderBundle b = scratch.own(worker);
    const int64_t first = bundle * kBundle,
                  count = least<int64_t>(kBundle, shape.sequences - first);
    read_bundle(args.tokens + first * shape.length * shape.width, count, nullptr, b.tokens);
    b.forward_to_last_layer();
    linear(b.parameters + b.at.narrow, b.parameters + b.at.narrow_bias, b.wide, b.mixed, true);
    write_bundle(b.mixed, count, args.updated + first * shape.kept * shape.width);
  });
}

void encoder_backward(const EncoderBackward& args, Runtime& runtime) {
  const EncoderShape& shape = args.shape;
  const int64_t floats = shape.length * shape.width, kept_floats = shape.kept * shape.width;
  auto* const live = static_cast<int64_t*>(runtime.allocate(shape.sequences * sizeof(int64_t)));
  int64_t live_count = 0;
  for (int64_t s = 0; s < shape.sequences; ++s) {
    if (is_all_zero(args.updated_grad + s * kept_floats, kept_floats)) {
      std::memset(args.tokens_grad + s * floats, 0, floats * sizeof(float));
    } else {
      live[live_count++] = s;
    }
  }

  // The threads' shares are fixed, so that their sums repeat bit for bit.
  const int64_t bundles = ceil_div(live_count, kBundle), total = offsets_of(shape).total;
  const int shares = bundles ? useful_workers(runtime, bundles, 3 * bundle_cycles(shape)) : 1;
  const Scratch scratch(runtime, shares, kNothingShared,
                        [&](Arena& arena) { return EncoderBundle(shape, args.parameters, arena); });
  share_out(runtime, shares, shares, [&](int64_t share, int) {
    [[maybe_unused]] const IgnoreSubnormals mode;
    const EncoderBundle b = scratch.own(share);
    std::memset(b.grad, 0, total * sizeof(float));
    for (int64_t bundle = share; bundle < bundles; bundle += shares) {
      const int64_t* const picked = live + bundle * kBundle;
      const int64_t count = least<int64_t>(kBundle, live_count - bundle * kBundle);
      read_bundle(args.tokens, count, picked, b.tokens);
      b.forward_to_last_layer();
      clear(b.tokens_grad);
      read_bundle(args.updated_grad, count, picked, b.tokens_grad.tokens(shape.kept));
      b.backward();
      write_bundle(b.tokens_grad, count, b.written);
      for (int64_t s = 0; s < count; ++s) {
        std::memcpy(args.tokens_grad + picked[s] * floats, b.written + s * floats,
                    floats * sizeof(float));
      }
    }
  });
  [[maybe_unused]] const IgnoreSubnormals mode;
  std::memset(args.parameters_grad, 0, total * sizeof(float));
  for (int share = 0; share < shares; ++share) {
    const float* const grad = scratch.own(share).grad;
    for (int64_t i = 0; i < total; ++i) args.parameters_grad[i] += grad[i];
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
