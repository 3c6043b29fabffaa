// The launches before the first pick: each item's norm and quality, and then each row's scores.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "greedy_select/state.cuh"

namespace gridood::cuda::selection {

constexpr int kPrepareThreads = 128;
constexpr double kLargestLift = 1e300;  // Keeps every usable item between the two infinities.

__device__ __forceinline__ double lift_of(double log_quality) {
  return larger(-kLargestLift, smaller(2 * log_quality, kLargestLift));
}

// By a whole warp. It also fills `copy`, if there is one, and pads it with zeros.
template <class T, class Stored>
__device__ __forceinline__ T squared_norm(const Stored* features, int dims, T* copy, int padded) {
  constexpr int kAhead = 8;
  T sum = 0;
#pragma unroll 1
  for (int first = threadIdx.x % kWarp; first < padded; first += kAhead * kWarp) {
    T values[kAhead];
#pragma unroll
    for (int a = 0; a < kAhead; ++a) {
      values[a] = first + a * kWarp < dims ? static_cast<T>(features[first + a * kWarp]) : 0;
    }
#pragma unroll
    for (int a = 0; a < kAhead; ++a) {
      if (copy && first + a * kWarp < padded) copy[first + a * kWarp] = values[a];
      sum = fma(values[a], values[a], sum);
    }
  }
  return sum_of_warp(sum);
}

// A warp for each item. Features that the other kernels cannot read where they lie are copied into
// the state. The outputs start as those of a row with no picks.
template <class T>
__global__ void __launch_bounds__(kPrepareThreads)
    greedy_select_prepare(const GreedySelect args, const State<T> state) {
  const int64_t thread = int64_t{blockIdx.x} * kPrepareThreads + threadIdx.x;
  const int64_t threads = int64_t{gridDim.x} * kPrepareThreads;
#pragma unroll 1
  for (int64_t at = thread; at < args.count * args.picks; at += threads) {
    state.indices[at] = -1, state.gains[at] = -INFINITY;
  }
#pragma unroll 1
  for (int64_t at = thread / kWarp; at < args.count * state.size; at += threads / kWarp) {
    const int64_t row = at / state.size;
    const int i = static_cast<int>(at - row * state.size), dims = static_cast<int>(args.dims);
    const bool given = i < state.given;
    const int64_t own = given ? row * state.given + i : row * args.size + (i - state.given);
    const bool in_place = !given && state.features == args.features;
    T* const copy = in_place ? nullptr : const_cast<T*>(state.features_of(row, i));
    const auto norm_in = [&](const auto* all) {
      return squared_norm(all + own * dims, dims, copy, state.dims);
    };
    T norm;
    if (given || args.dtype == Dtype::float32 || sizeof(T) == 8) {
      norm = norm_in(static_cast<const T*>(given ? args.given : args.features));
    } else if constexpr (sizeof(T) == 4) {
      norm = args.dtype == Dtype::float16
                 ? norm_in(static_cast<const __half*>(args.features))
                 : norm_in(static_cast<const __nv_bfloat16*>(args.features));
    }
    if (threadIdx.x % kWarp != 0) continue;

    const double quality = !given && args.quality.data ? args.quality[own] : 0;
    const bool usable = is_usable_norm(norm, args.similarity) && isfinite(quality) &&
                        (given || !args.mask || args.mask[own]);
    // A score stands in for the lift until its row is standardised.
    const double lift = given ? INFINITY : args.has_scores ? quality : lift_of(quality);
    const T self = args.similarity == Similarity::dot ? norm : 1;
    const T ridge = static_cast<T>(larger(args.ridge, args.relative_ridge * self));
    state.items[at] = {usable ? lift : -INFINITY, self + ridge, self + ridge, ridge,
                       args.similarity == Similarity::cosine ? 1 / sqrt(norm) : 1};
    if (i > 0) continue;
    const int64_t most = smaller(args.picks, args.size);
    const int limit = fitting(larger<int64_t>(args.limits ? args.limits[row] : most, 0), most);
    state.progress[row] = {0, limit, 0, 0, 0, false, limit == 0};
  }
}

// Turns a row's scores into z. They are first mapped onto [-1, 0], so that no square overflows and
// equal scores give exactly 0.
struct Standardiser {
  double half_top, per_half_range, mean, per_deviation;

  __device__ __forceinline__ double operator()(double score) const {
    return ((score / 2 - half_top) * per_half_range - mean) * per_deviation;
  }

  template <class T>
  static __device__ __forceinline__ Standardiser of(const Item<T>* items, int size, Poll* poll,
                                                    int& turn) {
    const auto each_score = [&](auto use) {
#pragma unroll 4
      for (int i = threadIdx.x; i < size; i += blockDim.x) {
        if (items[i].available()) use(items[i].lift);
      }
    };
    double top = -INFINITY, bottom = INFINITY, count = 0, sum = 0, squares = 0;
    each_score([&](double x) { top = larger(top, x), bottom = smaller(bottom, x), ++count; });
    top = poll->best(Bid::of(top, 0), turn).gain();
    bottom = -poll->best(Bid::of(-bottom, 0), turn).gain();
    if (!(top / 2 > bottom / 2)) return {0, 0, 0, 0};
    count = poll->sum(count, turn);
    Standardiser z = {top / 2, smaller(1 / (top / 2 - bottom / 2), kLargestLift), 0, 1};
    each_score([&](double x) { sum += z(x); });
    z.mean = poll->sum(sum, turn) / count;
    each_score([&](double x) { squares += z(x) * z(x); });
    z.per_deviation = sqrt(count / poll->sum(squares, turn));
    return z;
  }
};

GRIDOOD_INLINE bool is_top_k(const GreedySelect& args) {
  return args.has_scores && args.diversity == 0;
}

// Where nothing repels, the picks are a ranking.
GRIDOOD_INLINE bool is_ranking(const GreedySelect& args) {
  return is_top_k(args) || args.window == 1;
}

// A block for each row. It standardises the scores, and makes all the picks of a ranking.
template <class T>
__global__ void __launch_bounds__(kMostThreads, 1)
    greedy_select_rank(const GreedySelect args, const State<T> state) {
  Poll* const poll = shared_memory<Poll>();
  const int64_t row = blockIdx.x;
  Item<T>* const items = state.items + row * state.size + state.given;
  const int size = state.size - state.given;
  const bool top_k = is_top_k(args);
  int turn = 0;
  const Standardiser z =
      args.has_scores ? Standardiser::of(items, size, poll, turn) : Standardiser{};
  if (args.has_scores && !top_k) {
    const double weight = smaller((1 - args.diversity) / (2 * args.diversity), kLargestLift);
#pragma unroll 2
    for (int i = threadIdx.x; i < size; i += blockDim.x) {
      if (items[i].available()) items[i].lift = lift_of(weight * z(items[i].lift));
    }
  }
  if (!is_ranking(args)) return;

  const auto bid_of = [&](int i) {
    const Item<T> item = items[i];
    return top_k && item.available() ? Bid::of(item.lift, i) : item.bid(item.diagonal, 0, i);
  };
  visit_best(state.progress[row].limit, threadIdx.x, size, blockDim.x, poll, turn, bid_of,
             [&](int place, Bid best) {
               if (threadIdx.x > 0 || !best.exists()) return;
               state.indices[row * state.picks + place] = best.item;
               state.gains[row * state.picks + place] = top_k ? z(best.gain()) : best.gain();
             });
}

}  // namespace gridood::cuda::selection
