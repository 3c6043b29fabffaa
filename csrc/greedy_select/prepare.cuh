// The first launch: each item's norm and quality.
#pragma once

#include "greedy_select/scores.cuh"
#include "greedy_select/teams.cuh"

namespace gridood::cuda::selection {

// Integers that later launches add to.
struct Counters {
  int* data;
  int64_t count;
};

// It also zeroes the counters, and starts the outputs as those of a row with no picks.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kTeamThreads, kTeamBlocksPerMultiprocessor)
    greedy_select_prepare(const GreedySelect args, const State<T> state,
                          const Features<Stored> features, const Teams teams, const Scores scores,
                          const Counters counters) {
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
#pragma unroll 1
  for (int64_t at = thread; at < args.count * args.picks; at += threads) {
    state.indices[at] = -1, state.gains[at] = -INFINITY;
  }
#pragma unroll 1
  for (int64_t at = thread; at < counters.count; at += threads) counters.data[at] = 0;

  const int64_t row = blockIdx.x / teams.parts;
  const int begin = blockIdx.x % teams.parts * teams.span;
  const int end = smaller(begin + teams.span, state.size);
  if (begin == 0 && threadIdx.x == 0) {
    const int64_t most = smaller(args.picks, args.size);
    const int limit = fitting(larger<int64_t>(args.limits ? args.limits[row] : most, 0), most);
    state.progress[row] = {0, limit, 0, 0, 0, false, limit == 0};
  }

  Range range;
  teams.each_item(begin, end, [&](int i, bool owns) {
    const bool given = i < state.given, listed = owns && !given;
    const int64_t place = row * args.size + (i - state.given);
    const bool allowed = !listed || !args.mask || args.mask[place];
    const double quality = listed && args.quality.data ? args.quality[place] : 0;
    const T norm = teams.sum_of_features(
        features, row, i, owns, [](Packed<T> x, int, T sum) { return add_products(x, x, sum); });
    if (!owns) return;

    const bool usable = allowed && isfinite(quality) && is_usable_norm(norm, args.similarity);
    if (usable && listed) range.include({quality, quality});
    if (scores.merits) scores.merits[row * state.size + i] = usable && listed ? quality : -INFINITY;
    if (!state.items) return;
    const double lift =
        given ? INFINITY : lift_of(quality);  // With scores, until they are weighed.
    const T self = args.similarity == Similarity::dot ? norm : 1;
    const T ridge = static_cast<T>(larger(args.ridge, args.relative_ridge * self));
    state.items[row * state.size + i] = {
        usable ? lift : -INFINITY, self + ridge, self + ridge, ridge,
        args.similarity == Similarity::cosine ? 1 / sqrt(norm) : 1};
  });

  if (!args.has_scores) return;
  const Moments moments = Moments::of(scores.merits + row * state.size + begin, end - begin, range,
                                      shared_memory<Poll>());
  if (threadIdx.x == 0) scores.moments[blockIdx.x] = moments;
}

}  // namespace gridood::cuda::selection
