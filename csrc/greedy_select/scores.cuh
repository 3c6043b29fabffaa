// Standardises a row's scores. Each block sums up its own part, and the parts are merged in an
// order that depends only on the shapes.
#pragma once

#include "greedy_select/state.cuh"

namespace gridood::cuda::selection {

constexpr int kWeighThreads = 256;
constexpr double kLargestLift = 1e300;  // Keeps every usable item between the two infinities.

__device__ __forceinline__ double lift_of(double log_quality) {
  return larger(-kLargestLift, smaller(2 * log_quality, kLargestLift));
}

GRIDOOD_INLINE bool is_top_k(const GreedySelect& args) {
  return args.has_scores && args.diversity == 0;
}

// Where nothing repels, the picks are a ranking.
GRIDOOD_INLINE bool is_ranking(const GreedySelect& args) {
  return is_top_k(args) || args.window == 1;
}

struct Range {
  double top = -INFINITY, bottom = INFINITY;

  __device__ __forceinline__ void include(Range other) {
    top = larger(top, other.top), bottom = smaller(bottom, other.bottom);
  }

  __device__ __forceinline__ Range of_block(Poll* poll, int& turn) const {
    return {poll->best(Bid::of(top, 0), turn).gain(),
            -poll->best(Bid::of(-bottom, 0), turn).gain()};
  }
};

// Turns scores into z. They are first mapped onto [-1, 0], so that no square overflows and equal
// scores give exactly 0.
struct Standardiser {
  double half_top, per_half_range, mean, per_deviation;

  static __device__ __forceinline__ Standardiser onto_unit(Range range) {
    return {range.top / 2, smaller(1 / (range.top / 2 - range.bottom / 2), kLargestLift), 0, 1};
  }

  __device__ __forceinline__ double operator()(double score) const {
    return ((score / 2 - half_top) * per_half_range - mean) * per_deviation;
  }
};

// Of some usable scores, once their own range is mapped onto [-1, 0].
struct Moments {
  Range range;
  double count, mean, squares;  // The squares are about the mean.

  // By a block, whose threads have written these scores and each know the range of their own.
  static __device__ __forceinline__ Moments of(const double* scores, int size, Range own,
                                               Poll* poll) {
    int turn = 0;
    const Range range = own.of_block(poll, turn);
    const Standardiser unit = Standardiser::onto_unit(range);
    double count = 0, sum = 0, squares = 0;
    const auto score_of = [&](int i) { return scores[i]; };
    read_ahead<8>(threadIdx.x, size, blockDim.x, score_of, [&](int, double score) {
      const double x = score > -INFINITY ? unit(score) : 0;
      count += score > -INFINITY, sum += x, squares = fma(x, x, squares);
    });
    count = poll->sum(count, turn), sum = poll->sum(sum, turn), squares = poll->sum(squares, turn);
    // The top score maps to 0, so the difference is at least 1 / count of either term.
    const double mean = sum / larger(count, 1.0);
    return {range, count, mean, fma(-mean, sum, squares)};
  }

  // By a block.
  static __device__ __forceinline__ Standardiser merge(const Moments* parts, int size, Poll* poll) {
    const auto each_part = [&](auto use) {
#pragma unroll 1
      for (int p = threadIdx.x; p < size; p += blockDim.x) {
        if (const Moments part = parts[p]; part.count > 0) use(part);
      }
    };
    int turn = 0;
    Range range;
    double count = 0, sum = 0, squares = 0;
    each_part([&](Moments part) { range.include(part.range), count += part.count; });
    range = range.of_block(poll, turn);
    if (!(range.top / 2 > range.bottom / 2)) return {0, 0, 0, 0};
    count = poll->sum(count, turn);
    Standardiser z = Standardiser::onto_unit(range);
    const auto width = [&](Moments part) {
      return z.per_half_range / Standardiser::onto_unit(part.range).per_half_range;
    };
    const auto centre = [&](Moments part) { return z(part.range.top) + part.mean * width(part); };
    each_part([&](Moments part) { sum += part.count * centre(part); });
    z.mean = poll->sum(sum, turn) / count;
    each_part([&](Moments part) {
      const double offset = centre(part), scale = width(part);
      squares += part.squares * scale * scale + part.count * offset * offset;
    });
    z.per_deviation = sqrt(count / poll->sum(squares, turn));
    return z;
  }
};

struct Scores {
  int parts;
  double* merits;       // (B, size): scores, or -inf. A ranking goes by what they hold in the end.
  Moments* moments;     // (B, parts), if there are scores
  Standardiser* top_k;  // (B), if only the scores count
};

// `blocks` for each row turn scores into lifts, or with a window of 1 into gains. Top-k goes by the
// scores as they are, and standardises only those that it reports.
template <class T>
__global__ void __launch_bounds__(kWeighThreads)
    greedy_select_weigh(const GreedySelect args, const State<T> state, const Scores scores,
                        const int blocks) {
  const int64_t row = blockIdx.x / blocks;
  Standardiser z = {};
  if (args.has_scores) {
    z = Moments::merge(scores.moments + row * scores.parts, scores.parts, shared_memory<Poll>());
  }
  if (scores.top_k) {
    if (threadIdx.x == 0) scores.top_k[row] = z;
    return;
  }
  Item<T>* const items = state.items + row * state.size;
  double* const merits = scores.merits + row * state.size;
  const double weight = smaller((1 - args.diversity) / (2 * args.diversity), kLargestLift);
#pragma unroll 1
  for (int i = state.given + blockIdx.x % blocks * blockDim.x + threadIdx.x; i < state.size;
       i += blocks * blockDim.x) {
    Item<T> item = items[i];
    const double score = merits[i];
    if (args.has_scores && item.available()) item.lift = lift_of(weight * z(score));
    if (is_ranking(args)) {
      const Bid bid = item.bid(item.diagonal, 0, i);
      merits[i] = bid.exists() ? bid.gain() : -INFINITY;
    } else {
      items[i].lift = item.lift;
    }
  }
}

}  // namespace gridood::cuda::selection
