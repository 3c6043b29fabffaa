// The first launch: each item's norm, fingerprint and quality.
#pragma once

#include "greedy_select/teams.cuh"
#include "greedy_select/weigh.cuh"

namespace gridood::cuda::selection {

// Integers that later launches need to start at zero.
struct Counters {
  int* data;
  int64_t count;
};

// What one reading of a vector gives.
template <class T>
struct Measures {
  T norm;  // Squared.
  uint32_t fingerprint;

  __device__ __forceinline__ void operator+=(Measures other) {
    norm += other.norm, fingerprint += other.fingerprint;
  }
};

template <class T>
__device__ __forceinline__ Measures<T> of_lane_apart(Measures<T> own, int apart) {
  return {of_lane_apart(own.norm, apart), of_lane_apart(own.fingerprint, apart)};
}

// It also zeroes the counters, and starts the outputs as those of a row with no picks.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kTeamThreads, kTeamBlocksPerMultiprocessor)
    greedy_select_prepare(const GreedySelect args, const State<T> state,
                          const Features<Stored> features, const Teams teams, const Scores scores,
                          const Counters counters, bool* const distinct) {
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
    if (args.length_scale > 0) state.decays[row] = decay_for<T>(args.length_scale);
  }

  const auto measure = [](Packed<T> x, int d, Measures<T> sum) {
#pragma unroll
    for (int e = 0; e < kPack<T>; ++e) sum.fingerprint += fingerprint_term(x.at[e], d + e);
    return Measures<T>{add_products(x, x, sum.norm), sum.fingerprint};
  };
  Range range;
  teams.each_item(begin, end, [&](int i, bool owns) {
    const bool given = i < state.given, listed = owns && !given;
    const int64_t place = row * args.size + (i - state.given);
    const bool allowed = !listed || !args.mask || args.mask[place];
    const double quality = listed && args.quality.data ? args.quality[place] : 0;
    const Measures<T> found = teams.sum_of_features<Measures<T>>(features, row, i, owns, measure);
    const T norm = found.norm;
    if (!owns) return;

    const bool usable = allowed && isfinite(quality) && is_usable_norm(norm, args.similarity);
    if (usable && listed) range.include({quality, quality});
    if (scores.merits) scores.merits[row * state.size + i] = usable && listed ? quality : -INFINITY;
    if (!state.items) return;
    if (distinct) distinct[row * state.size + i] = usable && listed;
    const T self = args.similarity == Similarity::dot ? norm : 1;
    const T ridge = static_cast<T>(larger(args.ridge, args.relative_ridge * self));
    const T scale = args.similarity == Similarity::cosine ? 1 / sqrt(norm) : 1;
    const T diagonal = self + ridge;
    // A usable item's lift is set when it is weighed.
    state.items[row * state.size + i] = {usable ? 0.0 : -INFINITY, diagonal, diagonal, ridge, scale,
                                         found.fingerprint,        false};
  });

  if (!args.has_scores) return;
  Poll* const poll = shared_memory<Poll>();
  int turn = 0;
  range = range.of_block(poll, turn);  // After this barrier, the block's merits are written too.
  const Moments moments =
      Moments::of(scores.merits + row * state.size + begin, end - begin, range, poll, turn);
  if (threadIdx.x == 0) scores.moments[blockIdx.x] = moments;
}

}  // namespace gridood::cuda::selection
