// A thread to each weight, summing over the trials in order, so that results repeat bit for bit.
#pragma once

#include "cuda/device.cuh"
#include "leabra_update/args.h"

namespace gridood::cuda {

constexpr int kUpdateThreads = 256;

// gains (B, L + 1): m of each sending layer, and then of the hidden layer. A warp takes each one.
template <class T>
__global__ void __launch_bounds__(kUpdateThreads)
    leabra_update_gains(const __grid_constant__ LeabraUpdate args, T* gains) {
  const int64_t item = (int64_t{blockIdx.x} * kUpdateThreads + threadIdx.x) / kWarp;
  if (item >= args.trials * (args.layers + 1)) return;
  const int64_t row = args.trials + item / (args.layers + 1);  // in the plus phase
  const int layer = static_cast<int>(item % (args.layers + 1)), lane = threadIdx.x % kWarp;
  const bool is_hidden = layer == args.layers;
  const int size = is_hidden ? args.hidden : args.starts[layer + 1] - args.starts[layer];
  const T* const units = is_hidden ? static_cast<const T*>(args.hidden_phases) + row * args.hidden
                                   : static_cast<const T*>(args.sender_phases) +
                                         row * args.senders + args.starts[layer];
  T sum = 0;
  for (int i = lane; i < size; i += kWarp) sum += units[i];
#pragma unroll
  for (int apart = kWarp / 2; apart > 0; apart /= 2) sum += __shfl_xor_sync(kWholeWarp, sum, apart);
  if (lane == 0) gains[item] = hebbian_gain(sum / T(size));
}

// Thread (s, h) does up[s, h], and down if s is visible. Row 0 and column 0 also do the biases.
template <class T>
__global__ void __launch_bounds__(kUpdateThreads)
    leabra_update_weights(const __grid_constant__ LeabraUpdate args, const T* gains) {
  using Sums = LeabraSums<T, T>;
  const int64_t item = int64_t{blockIdx.x} * kUpdateThreads + threadIdx.x;
  if (item >= int64_t{args.senders} * args.hidden) return;
  const int s = static_cast<int>(item / args.hidden), h = static_cast<int>(item % args.hidden);
  int layer = 0;
  while (s >= args.starts[layer + 1]) ++layer;
  const T* x = static_cast<const T*>(args.sender_phases) + s;
  const T* y = static_cast<const T*>(args.hidden_phases) + h;

  Sums sums;
  T upward = 0, downward = 0, received_up = 0, received_down = 0, x_change = 0, y_change = 0;
#pragma unroll 2
  for (int64_t b = 0; b < args.trials; ++b) {
    const T x_minus = *x, x_plus = x[args.trials * args.senders];
    const T y_minus = *y, y_plus = y[args.trials * args.hidden];
    const T up_gain = gains[layer], down_gain = gains[args.layers];
    if (up_gain != 0) received_up += y_plus;
    y_change += Sums::bias_change(y_plus - y_minus);
    if (x_minus != 0 || x_plus != 0) {
      sums.add(x_plus * y_plus - x_minus * y_minus);
      upward += x_plus * up_gain * y_plus, downward += x_plus * down_gain * y_plus;
      if (down_gain != 0) received_down += x_plus;
      x_change += Sums::bias_change(x_plus - x_minus);
    }
    x += args.senders, y += args.hidden, gains += args.layers + 1;
  }

  const auto old = [](const void* data, int64_t i) { return static_cast<const T*>(data)[i]; };
  static_cast<T*>(args.new_up)[item] = sums.moved(args, old(args.up, item), upward, received_up);
  if (s == 0) {
    static_cast<T*>(args.new_hidden_bias)[h] = old(args.hidden_bias, h) + T(args.rate) * y_change;
  }
  const int v = s - (args.senders - args.visible);
  if (v < 0) return;
  const int64_t link = int64_t{v} * args.hidden + h;
  static_cast<T*>(args.new_down)[link] =
      sums.moved(args, old(args.down, link), downward, received_down);
  if (h == 0) {
    static_cast<T*>(args.new_visible_bias)[v] = old(args.visible_bias, v) + T(args.rate) * x_change;
  }
}

}  // namespace gridood::cuda
