#include <cmath>
#include <numeric>

#include "common/checks.h"

namespace gridood {
namespace {

constexpr const char* kOp = "leabra_update";
constexpr int64_t kMostUnits = 1 << 24;

std::tuple<Tensor, Tensor, Tensor, Tensor> leabra_update(Tensor senders, Tensor hidden, Tensor up,
                                                         Tensor down, Tensor hidden_bias,
                                                         Tensor visible_bias, Shape sizes,
                                                         double rate, double hebbian_share) {
  if (up.dim() != 2 || up.numel() == 0 || up.size(0) > kMostUnits || up.size(1) > kMostUnits) {
    refuse_shape(kOp, "up", up, "(S, H) with S and H from 1 to 2^24");
  }
  const int64_t rows = up.size(0), columns = up.size(1);
  bool fits = sizes.size() <= LeabraUpdate::kMaxLayers;
  for (const int64_t size : sizes) fits = fits && size >= 1 && size <= rows;
  if (!fits || std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) != rows) {
    refuse(kOp, "sizes", "be up to 16 sizes above 0 that sum to S = " + std::to_string(rows),
           show(sizes));
  }
  if (down.dim() != 2 || down.size(0) > rows) {
    refuse_shape(kOp, "down", down, "(V, H) with V at most S");
  }
  if (senders.dim() != 3) refuse_shape(kOp, "senders", senders, "(2, B, S)");
  const int64_t trials = senders.size(1), visible = down.size(0);
  expect_shape(kOp, "senders", senders, "(2, B, S)", {2, trials, rows});
  expect_shape(kOp, "hidden", hidden, "(2, B, H)", {2, trials, columns});
  expect_shape(kOp, "down", down, "(V, H)", {visible, columns});
  expect_shape(kOp, "hidden_bias", hidden_bias, "(H)", {columns});
  expect_shape(kOp, "visible_bias", visible_bias, "(V)", {visible});
  expect_full_float(kOp, "senders", senders);
  const std::pair<const char*, Tensor*> floats[] = {
      {"senders", &senders}, {"hidden", &hidden},           {"up", &up},
      {"down", &down},       {"hidden_bias", &hidden_bias}, {"visible_bias", &visible_bias}};
  for (const auto& [name, tensor] : floats) {
    expect_alike(kOp, name, *tensor, "senders", senders);
    *tensor = dense(*tensor);
  }
  if (!std::isfinite(rate + hebbian_share)) {
    refuse(kOp, "rate and hebbian_share", "be finite", "one that is not");
  }

  Call call(kOp, senders);
  const auto like = [&](const Tensor& old) { return call.empty(shape_of(old), old.scalar_type()); };
  const Tensor new_up = like(up), new_down = like(down);
  const Tensor new_hidden_bias = like(hidden_bias), new_visible_bias = like(visible_bias);
  LeabraUpdate args{};
  args.trials = trials, args.senders = rows, args.visible = visible, args.hidden = columns;
  args.layers = sizes.size();
  std::partial_sum(sizes.begin(), sizes.end(), args.starts + 1);
  args.rate = rate, args.hebbian_share = hebbian_share;
  args.dtype = dtype_of(senders.scalar_type());
  args.sender_phases = senders.const_data_ptr(), args.hidden_phases = hidden.const_data_ptr();
  args.up = up.const_data_ptr(), args.new_up = new_up.data_ptr();
  args.down = down.const_data_ptr(), args.new_down = new_down.data_ptr();
  args.hidden_bias = hidden_bias.const_data_ptr(),
  args.new_hidden_bias = new_hidden_bias.data_ptr();
  args.visible_bias = visible_bias.const_data_ptr();
  args.new_visible_bias = new_visible_bias.data_ptr();
  device_kernels().leabra_update(args, call);
  return {new_up, new_down, new_hidden_bias, new_visible_bias};
}

}  // namespace

GRIDOOD_REGISTER_KERNELS(m) {
  m.impl("leabra_update", TORCH_BOX(&leabra_update));
}

}  // namespace gridood
