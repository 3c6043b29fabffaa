#include <cmath>
#include <numeric>

#include "common/checks.h"

namespace gridood {
namespace {

constexpr const char* kOp = "kwta_settle";
// Counts stay exact in float32, and indices fit an int.
constexpr int64_t kMostUnits = 1 << 24;

void expect_layers(const Shape& sizes, const Shape& winners, int64_t senders, int64_t hidden) {
  bool fits = !sizes.empty() && sizes.size() <= KwtaSettle::kMaxLayers;
  for (const int64_t size : sizes) fits = fits && size >= 2 && size <= senders;
  if (!fits || std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) > senders) {
    refuse(kOp, "sizes",
           "be 1 to 8 sizes of at least 2 that sum to at most S = " + std::to_string(senders),
           show(sizes));
  }
  const Shape all = extended(sizes, {hidden});
  fits = winners.size() == all.size();
  for (size_t i = 0; fits && i < all.size(); ++i) fits = winners[i] >= 1 && winners[i] < all[i];
  if (!fits) {
    refuse(kOp, "winners", "be at least 1 and below the layers' sizes " + show(all), show(winners));
  }
}

std::tuple<Tensor, Tensor, Tensor> kwta_settle(Tensor clamped, Tensor free, Tensor up, Tensor down,
                                               Tensor hidden_bias, Tensor visible_bias,
                                               Tensor curve, Shape sizes, Shape winners, double top,
                                               double rest, double tonic, double share,
                                               int64_t min_cycles, int64_t max_cycles,
                                               double tolerance, bool instant) {
  if (up.dim() != 2 || up.size(0) > kMostUnits || up.size(1) > kMostUnits) {
    refuse_shape(kOp, "up", up, "(S, H) with S and H up to 2^24");
  }
  const int64_t senders = up.size(0), hidden = up.size(1), layers = sizes.size();
  expect_layers(sizes, winners, senders, hidden);
  const int64_t visible = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (clamped.dim() < 1 || clamped.size(-1) != senders) {
    refuse_shape(kOp, "clamped", clamped, "(..., S) with S = " + std::to_string(senders));
  }
  const Shape batch = shape_of(clamped, 1);
  expect_shape(kOp, "free", free, "(..., L)", extended(batch, {layers}));
  expect_shape(kOp, "down", down, "(V, H)", {visible, hidden});
  expect_shape(kOp, "hidden_bias", hidden_bias, "(H)", {hidden});
  expect_shape(kOp, "visible_bias", visible_bias, "(V)", {visible});
  if (curve.dim() != 1 || curve.size(0) < 2 || curve.size(0) > kMostUnits) {
    refuse_shape(kOp, "curve", curve, "(T) with T from 2 to 2^24");
  }
  expect_full_float(kOp, "clamped", clamped);
  if (free.scalar_type() != ScalarType::Bool)
    refuse(kOp, "free", "be bool", show(free.scalar_type()));
  expect_beside(kOp, "free", free, "clamped", clamped);
  const ScalarType type = clamped.scalar_type();
  const std::pair<const char*, Tensor*> floats[] = {{"up", &up},
                                                    {"down", &down},
                                                    {"hidden_bias", &hidden_bias},
                                                    {"visible_bias", &visible_bias},
                                                    {"curve", &curve}};
  for (const auto& [name, tensor] : floats) {
    expect_alike(kOp, name, *tensor, "clamped", clamped);
    *tensor = dense(*tensor);
  }
  if (min_cycles < 1 || min_cycles > max_cycles || max_cycles > kMostUnits) {
    refuse(kOp, "cycles", "rise from at least 1 to at most 2^24",
           show(Shape{min_cycles, max_cycles}));
  }
  if (!std::isfinite(top + rest + tonic + share + tolerance)) {
    refuse(kOp, "top, rest, tonic, share and tolerance", "be finite", "one that is not");
  }

  Call call(kOp, clamped);
  const Tensor settled = call.empty(shape_of(clamped), type);
  const Tensor activity = call.empty(extended(batch, {hidden}), type);
  const Tensor cycles = call.empty(batch, ScalarType::Int);
  if (cycles.numel() == 0) return {settled, activity, cycles};

  clamped = dense(clamped), free = dense(free);
  KwtaSettle args{};
  args.trials = cycles.numel();
  args.senders = senders, args.visible = visible, args.hidden = hidden, args.layers = layers;
  args.curve_points = curve.size(0);
  for (int layer = 0; layer < layers; ++layer) {
    args.starts[layer + 1] = args.starts[layer] + sizes[layer];
    args.winners[layer] = winners[layer];
  }
  args.hidden_winners = winners.back();
  args.top = top, args.rest = rest, args.tonic = tonic, args.share = share;
  args.min_cycles = min_cycles, args.max_cycles = max_cycles, args.tolerance = tolerance;
  args.instant = instant;
  args.dtype = dtype_of(type);
  args.clamped = clamped.const_data_ptr();
  args.free = static_cast<const uint8_t*>(free.const_data_ptr());
  args.up = up.const_data_ptr(), args.down = down.const_data_ptr();
  args.hidden_bias = hidden_bias.const_data_ptr();
  args.visible_bias = visible_bias.const_data_ptr();
  args.curve = curve.const_data_ptr();
  args.settled = settled.data_ptr(), args.activity = activity.data_ptr();
  args.cycles = static_cast<int32_t*>(cycles.data_ptr());
  device_kernels().kwta_settle(args, call);
  return {settled, activity, cycles};
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("kwta_settle", TORCH_BOX(&kwta_settle));
}

}  // namespace gridood
