// Selection one pick at a time, in two launches: every block adds the last pick's column for its
// own items and leaves a bid, and then one block elects the next. Only this method can slide a
// window.
#pragma once

#include "greedy_select/directions.cuh"

namespace gridood::cuda::selection {

constexpr int kElectThreads = 512;

// The oldest pick leaves the window by plane rotations. Rotation c turns column c + 1 of the factor
// against what is left of column 0, and stores it as column c.
template <class T>
struct Rotation {
  T cosine, sine;

  __device__ __forceinline__ void apply(T* factor, int c, T& leaving) const {
    const T entry = factor[c + 1];
    factor[c] = fma(cosine, entry, sine * leaving);
    leaving = fma(cosine, leaving, -sine * entry);
  }
};

template <class T>
struct Steps {
  Teams teams;
  int most_repelling;      // window - 1, or 0 for no window
  Bid* bids;               // (B, parts)
  Rotation<T>* rotations;  // (B, most_repelling)
  T* leaving;              // (B, most_repelling)
  T* latest;               // (B, padded_dims), with a factor: the last pick's features, widened
  T* overlaps;             // (B, most_taken), with directions: the last pick's products with them

  // What each item's features meet, once `rank` picks repel.
  __device__ __forceinline__ T* probe(const State<T>& state, int64_t row, int rank) const {
    return state.directions ? state.direction(row, rank - 1) : latest + row * state.padded_dims;
  }
};

// In the `first` launch there is no column to add. With directions, none is stored.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kTeamThreads, kTeamBlocksPerMultiprocessor)
    greedy_select_column(const State<T> state, const Features<Stored> features,
                         const Steps<T> steps, const bool first) {
  const Teams& teams = steps.teams;
  const int64_t row = blockIdx.x / teams.parts;
  const Progress now = state.progress[row];
  if (now.done) return;
  const int begin = blockIdx.x % teams.parts * teams.span;
  const int end = smaller(begin + teams.span, state.size), last = now.rank - 1;
  Item<T>* const items = state.items + row * state.size;
  const bool adds = !first && now.fresh;

  if (adds && now.evicted) {
    const Rotation<T>* const rotations = steps.rotations + row * steps.most_repelling;
#pragma unroll 1
    for (int i = begin + threadIdx.x; i < end; i += blockDim.x) {
      if (!items[i].available()) continue;
      T* const factor = state.factor_of(row, i);
      T leaving = factor[0];
#pragma unroll 2
      for (int c = 0; c < last; ++c) rotations[c].apply(factor, c, leaving);
    }
    __syncthreads();  // The block's rows are rotated.
  }

  if (adds) {
    const int pick = state.order[row * state.most_taken + now.taken - 1];
    const T* const probe = steps.probe(state, row, now.rank);
    const auto add = [&](Packed<T> x, int d, T sum) {
      Packed<T> y = load_pack<kPack<T>>(probe + d);
#pragma unroll
      for (int e = 0; e < kPack<T>; ++e) {
        if (state.rbf) x.at[e] = y.at[e] = x.at[e] - y.at[e];
      }
      return add_products(x, y, sum);
    };
    teams.each_item(begin, end, [&](int i, bool owns) {
      const bool open = owns && items[i].available();
      const T sum = teams.sum_of_features<T>(features, row, i, open, add);
      if (state.directions) {
        if (!open) return;
        const T entry = sum * items[i].scale;
        items[i].residual = fma(-entry, entry, items[i].residual);
        return;
      }
      T explained = 0, squares = 0;
      teams.each_turn(i, open, [&](int item, bool wanted, bool own) {
        T with_pick = 0, with_itself = 0;
        const auto entries_of = [&](int c) {
          return Pack<T, 2>{state.factor_of(row, item)[c], state.factor_of(row, pick)[c]};
        };
        read_ahead<3>(teams.member(), wanted ? last : 0, teams.lanes, entries_of,
                      [&](int, Pack<T, 2> entries) {
                        with_pick = fma(entries.at[0], entries.at[1], with_pick);
                        with_itself = fma(entries.at[0], entries.at[0], with_itself);
                      });
        with_pick = teams.sum(with_pick);
        if (steps.most_repelling) with_itself = teams.sum(with_itself);
        if (own) explained = with_pick, squares = with_itself;
      });
      if (!open) return;
      const T similarity = state.similarity(sum, items[i].scale, state.pick_scale(row, pick));
      const T entry = (similarity - explained) / state.factor_of(row, pick)[last];
      state.factor_of(row, i)[last] = entry;
      // Under a window it is summed afresh, so that rounding does not build up as picks leave.
      const T before = steps.most_repelling ? items[i].diagonal - squares : items[i].residual;
      items[i].residual = fma(-entry, entry, before);
    });
    __syncthreads();  // The block's residuals are ready.
  }

  Bid own = Bid::none();
#pragma unroll 1
  for (int i = larger(begin, state.given) + threadIdx.x; i < end; i += blockDim.x) {
    own.consider(items[i].bid(items[i].residual, now.rank, i));
  }
  int turn = 0;
  own = shared_memory<Poll>()->best(own, turn);
  if (threadIdx.x == 0) steps.bids[blockIdx.x] = own;
}

// The poll, and a pack for each thread.
GRIDOOD_INLINE size_t elect_bytes(int threads) {
  return sizeof(Poll) + sizeof(Packed<float>) * threads;
}

// A block for each row. It takes given item `given`, or the best bid if that is negative. It then
// makes the pick's direction, or finishes the rows of the factor that belong to the picks in the
// window.
template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kElectThreads, 1)
    greedy_select_elect(const State<T> state, const Features<Stored> features, const Steps<T> steps,
                        const int given) {
  const int64_t row = blockIdx.x;
  Progress now = state.progress[row];
  if (now.done) return;
  Item<T>* const items = state.items + row * state.size;
  const int thread = threadIdx.x, threads = blockDim.x;
  Bid best = Bid::none();
  if (given >= 0) {
    best = items[given].bid(items[given].residual, now.rank, given);
  } else {
#pragma unroll 2
    for (int part = thread; part < steps.teams.parts; part += threads) {
      best.consider(steps.bids[row * steps.teams.parts + part]);
    }
  }
  int turn = 0;
  Poll* const poll = shared_memory<Poll>();
  best = poll->best(best, turn);
  now.fresh = best.exists();
  now.done = !best.exists() && given < 0;
  if (best.exists()) state.take(row, best, now);

  if (best.exists() && !now.done) {
    now.evicted = steps.most_repelling && now.rank == steps.most_repelling;
    now.rank += !now.evicted;
    Item<T>& item = items[best.item];
    T* const probe = steps.probe(state, row, now.rank);
    const T scale = state.directions ? item.scale : 1;
    read_ahead<4>(
        thread, state.padded_dims, threads, [&](int d) { return features.at(row, best.item, d); },
        [&](int d, T feature) { probe[d] = feature * scale; });
    if (state.directions) {
      orthogonalise(state, steps.teams, row, now.rank - 1, sqrt(item.raised(item.residual)),
                    steps.overlaps + row * state.most_taken,
                    reinterpret_cast<Packed<T>*>(poll + 1));
    }
    T* const leaving = steps.leaving + row * steps.most_repelling;
    if (now.evicted) {
      __syncthreads();  // The new pick is in `order`.
      const int* const staying = state.order + row * state.most_taken + now.taken - now.rank;
#pragma unroll 1
      for (int p = thread; p < now.rank; p += threads) {
        leaving[p] = state.factor_of(row, staying[p])[0];
      }
#pragma unroll 1
      for (int c = 0;; ++c) {
        __syncthreads();  // Pick c has been through every rotation before its own.
        if (c + 1 == now.rank) break;
        T* const pivot = state.factor_of(row, staying[c]);
        const T length = sqrt(fma(pivot[c + 1], pivot[c + 1], leaving[c] * leaving[c]));
        const Rotation<T> rotation = {pivot[c + 1] / length, leaving[c] / length};
        if (thread == 0)
          pivot[c] = length, steps.rotations[row * steps.most_repelling + c] = rotation;
#pragma unroll 1
        for (int p = c + 1 + thread; p < now.rank; p += threads) {
          rotation.apply(state.factor_of(row, staying[p]), c, leaving[p]);
        }
      }
    }
    if (thread == 0) {
      const T regained = now.evicted ? leaving[now.rank - 1] : 0;
      const T residual = item.raised(fma(regained, regained, item.residual));
      if (state.factor) state.factor_of(row, best.item)[now.rank - 1] = sqrt(residual);
      item.lift = -INFINITY;
    }
  }
  if (thread == 0) state.progress[row] = now;
}

}  // namespace gridood::cuda::selection
