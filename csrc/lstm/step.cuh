// A thread takes a pack of one state's units. The state's tokens are dealt out to groups of warps
// in one block, which share its terms through the L1 cache and add up its gradients in order.
#pragma once

#include <cuda_bf16.h>

#include "cuda/device.cuh"
#include "lstm/args.h"

namespace gridood::cuda {

constexpr int kLstmThreads = 256, kLstmGates = 4;
constexpr int kLstmSums = kLstmGates + 1;  // A state's gradients: of each gate, and of the cell.

template <class T>
using LstmWide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// A block is `groups` groups of `packs` threads.
struct LstmPlan {
  int groups, packs;
};

__device__ __forceinline__ float sigmoid(float x) {
  return 1 / (1 + expf(-x));
}
__device__ __forceinline__ double sigmoid(double x) {
  return 1 / (1 + exp(-x));
}

// One thread's units, and the terms that all the tokens of their state share.
template <class T, int kUnits>
struct LstmUnits {
  using Wide = LstmWide<T>;
  using Values = Pack<Wide, kUnits>;

  struct Gates {
    Wide input, forget, candidate, output, new_cell;
  };

  int64_t width, state, unit;
  int group;
  Values terms[kLstmGates], cell;

  __device__ __forceinline__ LstmUnits(const LstmStep& in, LstmPlan plan) : width(in.width) {
    const int64_t first = (int64_t{blockIdx.x} * plan.packs + threadIdx.x % plan.packs) * kUnits;
    state = first / width, unit = first - state * width, group = threadIdx.x / plan.packs;
  }

  // Of an array whose rows have H items.
  template <class Stored>
  __device__ __forceinline__ Values get(const void* data, int64_t row) const {
    const auto stored = load_pack<kUnits>(static_cast<const Stored*>(data) + row * width + unit);
    Values values;
#pragma unroll
    for (int u = 0; u < kUnits; ++u) values.at[u] = static_cast<Wide>(stored.at[u]);
    return values;
  }

  template <class Stored>
  __device__ __forceinline__ Values get_or_zeros(const void* data, int64_t row) const {
    return data ? get<Stored>(data, row) : Values{};
  }

  template <class Stored>
  __device__ __forceinline__ void put(void* data, int64_t row, const Values& values) const {
    Pack<Stored, kUnits> stored;
#pragma unroll
    for (int u = 0; u < kUnits; ++u) stored.at[u] = static_cast<Stored>(values.at[u]);
    store_whole(static_cast<Stored*>(data) + row * width + unit, stored);
  }

  static __device__ __forceinline__ void add(Values& sum, const Values& values) {
#pragma unroll
    for (int u = 0; u < kUnits; ++u) sum.at[u] += values.at[u];
  }

  __device__ __forceinline__ void read_state(const LstmStep& in) {
    cell = get_or_zeros<Wide>(in.cell, state);
#pragma unroll
    for (int gate = 0; gate < kLstmGates; ++gate) {
      terms[gate] = get_or_zeros<Wide>(in.input_bias, gate);
      add(terms[gate], get_or_zeros<Wide>(in.hidden_bias, gate));
      add(terms[gate], get_or_zeros<T>(in.recurrent, kLstmGates * state + gate));
    }
  }

  __device__ __forceinline__ void read_drive(const LstmStep& in, int64_t token,
                                             Values (&drive)[kLstmGates]) const {
#pragma unroll
    for (int gate = 0; gate < kLstmGates; ++gate) {
      drive[gate] = get<T>(in.drive, kLstmGates * token + gate);
    }
  }

  __device__ __forceinline__ Gates gates(const Values (&drive)[kLstmGates], int u) const {
    const Wide input = sigmoid(drive[0].at[u] + terms[0].at[u]);
    const Wide forget = sigmoid(drive[1].at[u] + terms[1].at[u]);
    const Wide candidate = tanh(drive[2].at[u] + terms[2].at[u]);
    const Wide output = sigmoid(drive[3].at[u] + terms[3].at[u]);
    return {input, forget, candidate, output, fma(forget, cell.at[u], input * candidate)};
  }
};

template <class T, int kUnits>
__global__ void __launch_bounds__(kLstmThreads)
    lstm_step_forward(const __grid_constant__ LstmForward args, const LstmPlan plan) {
  using Units = LstmUnits<T, kUnits>;
  const LstmStep& in = args.in;
  Units units(in, plan);
  if (units.state >= in.states) return;
  units.read_state(in);
  const int64_t first = units.state * in.tokens;
  for (int64_t token = first + units.group; token < first + in.tokens; token += plan.groups) {
    typename Units::Values drive[kLstmGates], hidden, new_cell;
    units.read_drive(in, token, drive);
#pragma unroll
    for (int u = 0; u < kUnits; ++u) {
      const auto gates = units.gates(drive, u);
      new_cell.at[u] = gates.new_cell, hidden.at[u] = gates.output * tanh(gates.new_cell);
    }
    units.template put<T>(args.hidden, token, hidden);
    units.template put<LstmWide<T>>(args.new_cell, token, new_cell);
  }
}

// Shared memory holds the sums of every group but the first: (groups - 1, kLstmSums, packs).
template <class T, int kUnits>
__global__ void __launch_bounds__(kLstmThreads, 2)
    lstm_step_backward(const __grid_constant__ LstmBackward args, const LstmPlan plan) {
  using Units = LstmUnits<T, kUnits>;
  using Values = typename Units::Values;
  using Wide = LstmWide<T>;
  const LstmStep& in = args.in;
  Units units(in, plan);
  const bool inside = units.state < in.states;
  if (inside) units.read_state(in);

  Values sums[kLstmSums] = {};
  const int64_t first = units.state * in.tokens, end = inside ? first + in.tokens : 0;
  for (int64_t token = first + units.group; token < end; token += plan.groups) {
    Values drive[kLstmGates], grads[kLstmSums];
    units.read_drive(in, token, drive);
    const Values hidden_grad = units.template get<T>(args.hidden_grad, token);
    const Values new_cell_grad = units.template get_or_zeros<Wide>(args.new_cell_grad, token);
#pragma unroll
    for (int u = 0; u < kUnits; ++u) {
      const auto [input, forget, candidate, output, new_cell] = units.gates(drive, u);
      const Wide squashed = tanh(new_cell), one = 1, opened = hidden_grad.at[u] * output;
      const Wide total = fma(opened, fma(-squashed, squashed, one), new_cell_grad.at[u]);
      grads[0].at[u] = total * input * candidate * (one - input);
      grads[1].at[u] = total * forget * units.cell.at[u] * (one - forget);
      grads[2].at[u] = total * input * fma(-candidate, candidate, one);
      grads[3].at[u] = opened * squashed * (one - output);
      grads[4].at[u] = total * forget;
    }
#pragma unroll
    for (int s = 0; s < kLstmSums; ++s) {
      if (s < kLstmGates) units.template put<T>(args.drive_grad, kLstmGates * token + s, grads[s]);
      Units::add(sums[s], grads[s]);
    }
  }

  if (plan.groups > 1) {
    const auto slot = [&](int group, int s) -> Values& {
      const int row = (group - 1) * kLstmSums + s;
      return shared_memory<Values>()[row * plan.packs + threadIdx.x % plan.packs];
    };
    if (units.group > 0) {
#pragma unroll
      for (int s = 0; s < kLstmSums; ++s) slot(units.group, s) = sums[s];
    }
    __syncthreads();  // Every group's sums are ready.
    if (units.group > 0) return;
    for (int group = 1; group < plan.groups; ++group) {
#pragma unroll
      for (int s = 0; s < kLstmSums; ++s) Units::add(sums[s], Values(slot(group, s)));
    }
  }
  if (!inside) return;
#pragma unroll
  for (int gate = 0; gate < kLstmGates; ++gate) {
    units.template put<T>(args.recurrent_grad, kLstmGates * units.state + gate, sums[gate]);
  }
  units.template put<Wide>(args.cell_grad, units.state, sums[kLstmGates]);
}

}  // namespace gridood::cuda
