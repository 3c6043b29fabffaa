// Greedy selection with one thread block per kernel matrix and one barrier per pick.
#pragma once

#include <type_traits>

#include "greedy_map/ballot.cuh"

namespace gridood::cuda {

// Per matrix, in numbers: the items, and the Cholesky rows of all picks but the last. It is even,
// which keeps the next matrix's items aligned.
GRIDOOD_INLINE int64_t greedy_state_size(const GreedyMap& args) {
  return round_up((args.picks + 1) * args.size, 2);
}

// The state follows the ballot in shared memory if it fits there, or else lies in `workspace`.
// Thread t owns items t, t + blockDim.x and so on.
template <class T, bool kInShared>
__global__ void __launch_bounds__(kMostGreedyThreads, 1)
    greedy_map_select(const GreedyMap args, T* workspace) {
  Ballot<T>* const ballot = shared_memory<Ballot<T>>();
  const int size = static_cast<int>(args.size), picks = static_cast<int>(args.picks);
  const int thread = threadIdx.x, threads = blockDim.x;
  using Offset = std::conditional_t<kInShared, int, int64_t>;
  T* const state = kInShared ? reinterpret_cast<T*>(ballot + 1)
                             : workspace + blockIdx.x * greedy_state_size(args);
  GreedyItem<T>* const items = reinterpret_cast<GreedyItem<T>*>(state);
  T* const rows = reinterpret_cast<T*>(items + size);
  int round = 0;

  for (int64_t block = blockIdx.x; block < args.count; block += gridDim.x) {
    const T* const kernel = static_cast<const T*>(args.kernel) + block * size * size;
    int64_t* const indices = args.indices + block * picks;
    T* const gains = static_cast<T*>(args.gains) + block * picks;
#pragma unroll 1
    for (int i = thread; i < size; i += threads) {
      items[i] = GreedyItem<T>::unexplained(kernel[int64_t{i} * size + i]);
    }

    int step = 0;
    for (; step < picks; ++step) {
      Candidate<T> best = vote<1>(items, size, ballot, round, [=](GreedyItem<T> item, int i) {
        return item.first_bid(i, step);
      });
      if (best.doubtful()) best = best_above_noise<1>(items, size, step, ballot, round);
      if (!isfinite(best.score)) break;
      if (thread == 0) indices[step] = best.item(), gains[step] = log(best.score);
      if (step + 1 == picks) continue;

      const T root = sqrt(best.score);
#pragma unroll 1
      for (int i = thread; i < size; i += threads) {
        // Subtracted last, so that the sum runs while this load is on its way.
        const T entry = kernel[int64_t{best.item()} * size + i];
        T explained = 0;
#pragma unroll 8
        for (Offset row = 0; row < Offset{step} * size; row += size) {
          explained = fma(rows[row + best.item()], rows[row + i], explained);
        }
        const T fresh = (entry - explained) / root;
        rows[Offset{step} * size + i] = fresh;
        items[i].residual = fma(-fresh, fresh, items[i].residual);
        if (i == best.item()) items[i].diagonal = NAN;
      }
    }
    pick_by_diagonal<1>(items, size, step, picks, indices, gains, ballot, round);
  }
}

}  // namespace gridood::cuda
