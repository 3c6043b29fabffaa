// Where nothing repels, the picks are the k best merits. A radix selection finds a cut with few
// more than k items above it, and a merge sort orders those. Atomics only count, and no two items
// compare equal, so the order in which blocks run leaves no trace.
#pragma once

#include "greedy_select/scores.cuh"

namespace gridood::cuda::selection {

constexpr int kDigitBits = 12, kBins = 1 << kDigitBits, kWordDigits = 4, kDigits = 2 * kWordDigits;
constexpr int kSiftThreads = 512, kSiftBlocksPerMultiprocessor = 2, kSiftAhead = 8;
constexpr int kSortThreads = 1024, kMergeThreads = 256;

// A bid's key and its index, as a number of 96 bits that is larger for the better bid.
struct Digits {
  uint64_t high, low;  // 48 bits each

  static __device__ __forceinline__ Digits of(Bid bid) {
    return {bid.key >> 16, (bid.key & 0xffff) << 32 | ~static_cast<uint32_t>(bid.item)};
  }

  __device__ __forceinline__ bool reaches(Digits other) const {
    return high > other.high || (high == other.high && low >= other.low);
  }
};

// The leading digits of a row's last pick.
struct Cut {
  Digits floor;      // The digits not yet known are 0.
  int known;         // How many digits are.
  int above, count;  // Items whose leading digits are higher, and those whose are at least as high.
  bool gathered;

  __device__ __forceinline__ int shift() const {
    return (kWordDigits - 1 - known % kWordDigits) * kDigitBits;
  }

  // The next digit of a number that starts with the known ones. For others it is kBins or more.
  __device__ __forceinline__ uint64_t bin(Digits digits) const {
    if (known < kWordDigits) return (digits.high ^ floor.high) >> shift();
    return digits.high == floor.high ? (digits.low ^ floor.low) >> shift() : kBins;
  }

  __device__ __forceinline__ Cut extended(uint64_t digit, int higher, int level) const {
    const uint64_t bits = digit << shift();
    const Digits next =
        known < kWordDigits ? Digits{floor.high | bits, 0} : Digits{floor.high, floor.low | bits};
    return {next, known + 1, higher, higher + level, false};
  }
};

struct Ranking {
  bool by_score;    // And not by gain.
  int parts, span;  // Blocks that sift each row, and items for each block.
  int capacity;     // The most items above a cut that is good enough.
  int* counts;      // (B): how many have been gathered
  int* tallies;     // (B, kDigits, kBins), if a row has several parts
  Cut* cuts;        // (B, kDigits + 1), likewise: what each launch knew
};

struct WarpCount {
  int before, total;  // Over the lower lanes, and over all.

  static __device__ __forceinline__ WarpCount of(int own) {
    WarpCount count = {0, own};
#pragma unroll
    for (int apart = 1; apart < kWarp; apart *= 2) {
      const int other = __shfl_xor_sync(kWholeWarp, count.total, apart);
      if (threadIdx.x & apart) count.before += other;
      count.total += other;
    }
    return count;
  }
};

struct SiftMemory {
  alignas(16) int tallies[kBins];
  int warp_totals[kSiftThreads / kWarp];
  int digit, above, level;  // The digit found, and how many items are above it and at it.

  // Adds the digit at which the items, counted from the best, reach `limit`, or 0 if they run out.
  __device__ __forceinline__ Cut narrowed(Cut old, const int* bins, int limit) {
    constexpr int kOwnBins = kBins / kSiftThreads;
    const int first = kBins - (threadIdx.x + 1) * kOwnBins, warp = threadIdx.x / kWarp;
    const auto own = load_pack<kOwnBins>(bins + first);
    int sum = 0;
#pragma unroll
    for (int b = 0; b < kOwnBins; ++b) sum += own.at[b];
    const WarpCount count = WarpCount::of(sum);
    if (threadIdx.x % kWarp == 0) warp_totals[warp] = count.total;
    __syncthreads();  // The warps' totals are ready.
    int higher = old.above + count.before;
#pragma unroll 4
    for (int w = 0; w < warp; ++w) higher += warp_totals[w];
#pragma unroll
    for (int b = kOwnBins - 1; b >= 0; higher += own.at[b--]) {
      if (higher < limit && (higher + own.at[b] >= limit || first + b == 0)) {
        digit = first + b, above = higher, level = own.at[b];
      }
    }
    __syncthreads();  // One thread has found the digit.
    return old.extended(digit, above, level);
  }
};

// With a window of 1, the merits are the gains. A thread for each item.
template <class T>
__global__ void __launch_bounds__(kMergeThreads)
    greedy_select_gains(const State<T> state, const Scores scores, const int blocks) {
  const int64_t first = int64_t{blockIdx.x / blocks} * state.size;
  const int i = state.given + blockIdx.x % blocks * kMergeThreads + threadIdx.x;
  if (i >= state.size) return;
  const Item<T> item = state.items[first + i];
  const Bid bid = item.bid(item.diagonal, 0, i);
  scores.merits[first + i] = bid.exists() ? bid.gain() : -INFINITY;
}

// Calls use(bids) in every thread at once, for kSiftAhead of its items at a time.
template <class Use>
__device__ __forceinline__ void each_batch(const double* merits, int begin, int end, Use use) {
#pragma unroll 1
  for (int first = begin; first < end; first += kSiftAhead * kSiftThreads) {
    Bid bids[kSiftAhead];
#pragma unroll
    for (int a = 0; a < kSiftAhead; ++a) {
      const int i = first + a * kSiftThreads + threadIdx.x;
      const double merit = i < end ? merits[i] : -INFINITY;
      bids[a] = {merit > -INFINITY ? Bid::of(merit, i).key : 0, i, 0};
    }
    use(bids);
  }
}

// Tallies one more digit, or gathers the items above the cut once they are few enough. A row's only
// block does it all in one launch. Several blocks need a launch for each `pass`.
template <class T>
__global__ void __launch_bounds__(kSiftThreads, kSiftBlocksPerMultiprocessor)
    greedy_select_sift(const State<T> state, const Scores scores, const Ranking ranking,
                       const int pass, Bid* const gathered) {
  SiftMemory& memory = *shared_memory<SiftMemory>();
  const int64_t row = blockIdx.x / ranking.parts;
  const int begin = blockIdx.x % ranking.parts * ranking.span, limit = state.progress[row].limit;
  const int end = smaller(begin + ranking.span, state.size);
  const double* const merits = scores.merits + row * state.size;
  const auto tallies_of = [&](int p) { return ranking.tallies + (row * kDigits + p) * kBins; };
  if (limit == 0) return;

  Cut cut = {{0, 0}, 0, 0, state.size - state.given, false};
  if (pass > 0) cut = ranking.cuts[row * (kDigits + 1) + pass - 1];
  const bool finished = cut.gathered;
  if (pass > 0 && !finished) cut = memory.narrowed(cut, tallies_of(pass - 1), limit);
  cut.gathered = cut.count <= ranking.capacity;
  if (ranking.parts > 1 && begin == 0 && threadIdx.x == 0) {
    ranking.cuts[row * (kDigits + 1) + pass] = cut;
  }
  if (finished) return;

  while (cut.count > ranking.capacity) {
#pragma unroll
    for (int b = 0; b < kBins; b += kSiftThreads) memory.tallies[b + threadIdx.x] = 0;
    __syncthreads();  // The tallies are zero.
    each_batch(merits, begin, end, [&](const Bid* bids) {
#pragma unroll
      for (int a = 0; a < kSiftAhead; ++a) {
        const uint64_t bin = cut.bin(Digits::of(bids[a]));
        if (bids[a].exists() && bin < kBins) atomicAdd(&memory.tallies[bin], 1);
      }
    });
    __syncthreads();  // The block's tallies are complete.
    if (ranking.parts > 1) {
#pragma unroll 1
      for (int b = threadIdx.x; b < kBins; b += kSiftThreads) {
        if (memory.tallies[b] > 0) atomicAdd(tallies_of(pass) + b, memory.tallies[b]);
      }
      return;
    }
    cut = memory.narrowed(cut, memory.tallies, limit);
  }

  each_batch(merits, begin, end, [&](const Bid* bids) {
    const auto passes = [&](Bid bid) { return bid.exists() && Digits::of(bid).reaches(cut.floor); };
    int own = 0;
#pragma unroll
    for (int a = 0; a < kSiftAhead; ++a) own += passes(bids[a]);
    if (__reduce_max_sync(kWholeWarp, static_cast<unsigned>(own)) == 0) return;
    const WarpCount count = WarpCount::of(own);
    int place = threadIdx.x % kWarp == 0 ? atomicAdd(ranking.counts + row, count.total) : 0;
    place = __shfl_sync(kWholeWarp, place, 0) + count.before;
#pragma unroll
    for (int a = 0; a < kSiftAhead; ++a) {
      if (passes(bids[a])) gathered[row * ranking.capacity + place++] = bids[a];
    }
  });
}

// Where `own` goes from `place` when sorted runs of length `run`, a power of two, merge in pairs.
__device__ __forceinline__ int merged_place(const Bid* bids, int count, int run, int place,
                                            Bid own) {
  const int other = (place ^ run) & -run;
  int better = 0;
#pragma unroll 1
  for (int left = smaller(run, count - other); left > 0;) {
    const int half = left / 2;
    const bool beaten = bids[other + better + half].beats(own);
    better += beaten ? half + 1 : 0;
    left = beaten ? left - half - 1 : half;
  }
  return (place & ~run) + better;
}

// Stores a bid for the next merge, or reports it if `to` is null.
template <class T>
__device__ __forceinline__ void settle(const State<T>& state, const Scores& scores,
                                       const Ranking& ranking, int64_t row, int place, Bid bid,
                                       Bid* to) {
  if (to) {
    to[row * ranking.capacity + place] = bid;
  } else if (place < state.progress[row].limit) {
    state.indices[row * state.picks + place] = bid.item - state.given;
    state.gains[row * state.picks + place] =
        reported<T>(ranking.by_score ? scores.weighings[row].lift(bid.gain()) : bid.gain());
  }
}

// A block sorts one bid for each thread, between two arrays of them in shared memory.
template <class T>
__global__ void __launch_bounds__(kSortThreads)
    greedy_select_sort(const State<T> state, const Scores scores, const Ranking ranking,
                       const Bid* const from, Bid* const to) {
  const int blocks = static_cast<int>(ceil_div(ranking.capacity, kSortThreads));
  const int64_t row = blockIdx.x / blocks;
  const int first = blockIdx.x % blocks * kSortThreads;
  const int count = smaller(ranking.counts[row] - first, kSortThreads);
  int place = threadIdx.x;
  const bool holds = place < count;
  const Bid own = holds ? from[row * ranking.capacity + first + place] : Bid::none();
#pragma unroll 1
  for (int run = 1, turn = 0; run < count; run *= 2, turn ^= 1) {
    Bid* const bids = shared_memory<Bid>() + turn * blockDim.x;
    if (holds) bids[place] = own;
    __syncthreads();  // The runs are sorted.
    if (holds) place = merged_place(bids, count, run, place, own);
  }
  if (holds) settle(state, scores, ranking, row, first + place, own, to);
}

// A thread for each bid.
template <class T>
__global__ void __launch_bounds__(kMergeThreads)
    greedy_select_merge(const State<T> state, const Scores scores, const Ranking ranking,
                        const int run, const Bid* const from, Bid* const to) {
  const int blocks = static_cast<int>(ceil_div(ranking.capacity, kMergeThreads));
  const int64_t row = blockIdx.x / blocks;
  const int place = blockIdx.x % blocks * kMergeThreads + threadIdx.x, count = ranking.counts[row];
  if (place >= count) return;
  const Bid* const bids = from + row * ranking.capacity;
  const Bid own = bids[place];
  settle(state, scores, ranking, row, merged_place(bids, count, run, place, own), own, to);
}

}  // namespace gridood::cuda::selection
