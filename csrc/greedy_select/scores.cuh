// Standardises a row's scores. Each block sums up its own part, and the parts are merged in an
// order that depends only on the shapes.
#pragma once

#include "greedy_select/state.cuh"
#include "greedy_select/weighing.h"

namespace gridood::cuda::selection {

constexpr int kStandardiseThreads = 512;

struct Range {
  double top = -INFINITY, bottom = INFINITY;

  __device__ __forceinline__ void include(Range other) {
    top = larger(top, other.top), bottom = smaller(bottom, other.bottom);
  }

  __device__ __forceinline__ Range of_block(Poll* poll, int& turn) const {
    return {poll->best(Bid::of(top, 0), turn).gain(),
            -poll->best(Bid::of(-bottom, 0), turn).gain()};
  }

  __device__ __forceinline__ Standardiser onto_unit() const {
    return Standardiser::onto_unit(top, bottom);
  }
};

// Of some usable scores, once their own range is mapped onto [-1, 0].
struct Moments {
  Range range;
  double count, mean, squares;  // The squares are about the mean.

  // By a block, of the scores that lie in `range`.
  static __device__ __forceinline__ Moments of(const double* scores, int size, Range range,
                                               Poll* poll, int& turn) {
    const Standardiser unit = range.onto_unit();
    double count = 0, sum = 0, squares = 0;
    const auto score_of = [&](int i) { return scores[i]; };
    read_ahead<8>(threadIdx.x, size, blockDim.x, score_of, [&](int, double score) {
      const bool inside = score >= range.bottom && score <= range.top;
      const double x = inside ? unit(score) : 0;
      count += inside, sum += x, squares = fma(x, x, squares);
    });
    count = poll->sum(count, turn), sum = poll->sum(sum, turn), squares = poll->sum(squares, turn);
    // The top score maps to 0, so the difference is at least 1 / count of either term.
    const double mean = sum / larger(count, 1.0);
    return {range, count, mean, fma(-mean, sum, squares)};
  }

  // By a block.
  static __device__ __forceinline__ Moments merge(const Moments* parts, int size, Poll* poll,
                                                  int& turn) {
    const auto each_part = [&](auto use) {
#pragma unroll 1
      for (int p = threadIdx.x; p < size; p += blockDim.x) {
        if (const Moments part = parts[p]; part.count > 0) use(part);
      }
    };
    Range range;
    double count = 0, sum = 0, squares = 0;
    each_part([&](Moments part) { range.include(part.range), count += part.count; });
    range = range.of_block(poll, turn), count = poll->sum(count, turn);
    Standardiser z = range.onto_unit();
    const auto width = [&](Moments part) {
      return z.per_half_range / part.range.onto_unit().per_half_range;
    };
    const auto centre = [&](Moments part) { return z(part.range.top) + part.mean * width(part); };
    each_part([&](Moments part) { sum += part.count * centre(part); });
    z.mean = poll->sum(sum, turn) / larger(count, 1.0);
    each_part([&](Moments part) {
      const double offset = centre(part), scale = width(part);
      squares += part.squares * scale * scale + part.count * offset * offset;
    });
    return {range, count, z.mean, poll->sum(squares, turn)};
  }

  __device__ __forceinline__ Standardiser standardiser() const {
    return range.onto_unit().fitted(count, mean, squares);
  }

  // False only if ordinary_band would keep every score. Padding that is not huge leaves all the
  // scores at the bottom or near the top, where the mean of -x (1 + x) is small.
  __device__ __forceinline__ bool may_hold_padding() const {
    return range.top > kPinnedRatio || dwarfs(range.bottom, range.top) ||
           -mean * (1 + mean) - squares / count < 1 / kPaddingGap;
  }
};

struct Scores {
  int parts;
  double* merits;       // (B, size): scores, or -inf. A ranking goes by what they hold in the end.
  Moments* moments;     // (B, parts), if there are scores
  Weighing* weighings;  // (B), likewise
};

// A block for each row. It reads the scores again only if their moments allow for padding.
__global__ void __launch_bounds__(kStandardiseThreads, 1)
    greedy_select_standardise(const Scores scores, const int size, const double diversity) {
  const int64_t row = blockIdx.x;
  Poll* const poll = shared_memory<Poll>();
  int turn = 0;
  const Moments all = Moments::merge(scores.moments + row * scores.parts, scores.parts, poll, turn);
  const double* const merits = scores.merits + row * size;
  const auto band_of = [&](double low, double high) -> ScoreBand {
    Range range;
    double count = 0, below = -INFINITY;
    const auto score_of = [&](int i) { return merits[i]; };
    read_ahead<8>(threadIdx.x, size, blockDim.x, score_of, [&](int, double score) {
      if (score >= low && score <= high) range.include({score, score}), ++count;
      if (score < low) below = larger(below, score);
    });
    range = range.of_block(poll, turn), count = poll->sum(count, turn);
    return {count, range.top, range.bottom, poll->best(Bid::of(below, 0), turn).gain()};
  };
  Moments kept = all;
  if (all.count > 0 && all.may_hold_padding()) {
    const ScoreBand band =
        ordinary_band({all.count, all.range.top, all.range.bottom, -INFINITY}, band_of);
    if (band.count < all.count)
      kept = Moments::of(merits, size, {band.top, band.bottom}, poll, turn);
  }
  if (threadIdx.x > 0) return;
  scores.weighings[row] = {kept.range.top, kept.range.bottom, kept.standardiser(),
                           all.standardiser(), Weighing::weight_for(diversity)};
}

}  // namespace gridood::cuda::selection
