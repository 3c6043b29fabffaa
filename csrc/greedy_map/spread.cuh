// Greedy selection with a thread for each item, many blocks for each matrix, and one launch a pick.
//
// Every block of a launch elects the same pick from the bids that the launch before left, adds its
// own part of the new row, and leaves its bid for the next. Items and bids are each kept twice, and
// a launch reads one copy and writes the other, so no block waits for another. An item's arithmetic
// is that of select.cuh, in the same order.
#pragma once

#include "greedy_map/ballot.cuh"

namespace gridood::cuda {

constexpr int kMostSpreadThreads = 256;

template <class T>
struct Spread {
  int parts;             // Blocks for each matrix.
  int column_capacity;   // How many numbers follow the ballot in shared memory.
  GreedyItem<T>* items;  // (B, 2, P)
  Candidate<T>* bids;    // (B, 2, parts)
  T* rows;               // (B, k - 1, P)
};

// Step -1 only reads the diagonal and bids for step 0.
template <class T>
__global__ void __launch_bounds__(kMostSpreadThreads, 1)
    greedy_map_spread(const GreedyMap args, const Spread<T> spread, const int step) {
  constexpr int kAhead = 8, kRowsAhead = 32;  // Few warps run, so each keeps many loads in flight.
  constexpr int kFinished = -2;               // The tag of a bid once all picks are made.
  Ballot<T>* const ballot = shared_memory<Ballot<T>>();
  T* const column = reinterpret_cast<T*>(ballot + 1);
  const int size = static_cast<int>(args.size), picks = static_cast<int>(args.picks);
  const int64_t matrix = blockIdx.x / spread.parts;
  const int part = blockIdx.x % spread.parts, thread = threadIdx.x, threads = blockDim.x;
  const int i = smaller(part * threads + thread, size - 1);  // Spare threads only read.
  const bool owner = part * threads + thread < size;
  const T* const kernel = static_cast<const T*>(args.kernel) + matrix * size * size;
  const int64_t from = 2 * matrix + (step & 1), to = from ^ 1;
  Candidate<T>* const next_bid = spread.bids + to * spread.parts + part;
  int round = 0;

  GreedyItem<T> item;
  if (step < 0) {
    item = GreedyItem<T>::unexplained(kernel[int64_t{i} * size + i]);
  } else {
    const GreedyItem<T>* const items = spread.items + from * size;
    int64_t* const indices = args.indices + matrix * picks;
    T* const gains = static_cast<T*>(args.gains) + matrix * picks;
    item = items[i];
    Candidate<T> best = Candidate<T>::none();
#pragma unroll 4
    for (int other = thread; other < spread.parts; other += threads) {
      best.consider(spread.bids[from * spread.parts + other]);
    }
    best = ballot->best_of_block(best, round);
    if (best.doubtful()) best = best_above_noise<kAhead>(items, size, step, ballot, round);
    if (!isfinite(best.score)) {
      if (thread == 0) *next_bid = {INFINITY, kFinished};
      if (part > 0 || best.tag == kFinished) return;
      pick_by_diagonal<kAhead>(items, size, step, picks, indices, gains, ballot, round);
      return;
    }
    const int pick = best.item();
    if (part == 0 && thread == 0) indices[step] = pick, gains[step] = log(best.score);
    if (step + 1 == picks) return;

    T* const rows = spread.rows + matrix * (picks - 1) * size;
    const T entry = kernel[int64_t{pick} * size + i];
    T explained = 0;
    for (int first = 0; first < step; first += spread.column_capacity) {
      const int count = smaller(step - first, spread.column_capacity);
      const T* const tile = rows + int64_t{first} * size;
      if (first > 0) __syncthreads();  // The last stretch of the column has been read.
#pragma unroll kAhead
      for (int r = thread; r < count; r += threads) column[r] = tile[int64_t{r} * size + pick];
      __syncthreads();  // The pick's column is ready.
      for (int r = 0; r < count; r += kRowsAhead) {
        T own[kRowsAhead];
#pragma unroll
        for (int a = 0; a < kRowsAhead; ++a) {
          own[a] = r + a < count ? tile[int64_t{r + a} * size + i] : 0;
        }
#pragma unroll
        for (int a = 0; a < kRowsAhead; ++a) {
          if (r + a < count) explained = fma(column[r + a], own[a], explained);
        }
      }
    }
    const T fresh = (entry - explained) / sqrt(best.score);
    if (owner) rows[int64_t{step} * size + i] = fresh;
    item.residual = fma(-fresh, fresh, item.residual);
    if (i == pick) item.diagonal = NAN;
  }

  if (owner) spread.items[to * size + i] = item;
  const Candidate<T> bid = ballot->best_of_block(item.first_bid(i, step + 1), round);
  if (thread == 0) *next_bid = bid;
}

}  // namespace gridood::cuda
