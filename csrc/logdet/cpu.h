// The log-det on the CPU. Threads take whole blocks, or the strips of one block when blocks are
// large and few. Every entry goes through the same operations either way.
#pragma once

#include "logdet/cpu_factor.h"
#include "logdet/cpu_gradients.h"
#include "logdet/cpu_sides.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class T>
void factor(const Workspace<T>& work, Runtime& runtime, int workers) {
  // Rows go in bands of strips. A band's multipliers stay in cache while the strips pass by.
  constexpr int64_t kBand = most<int64_t>(1, 48 / Strips<T>::kWidth);
  const int64_t strips = ceil_div(work.tiled, work.kWidth);
  const auto finish_band = [&](int64_t first) {
    for (int64_t s = first; s < least(first + kBand, strips); ++s) {
      if (s > first) factor_above(work, s, first * work.kWidth, s * work.kWidth);
      factor_diagonal(work, s);
    }
  };
  finish_band(0);
  for (int64_t next = kBand; next < strips; next += kBand) {
    const int64_t after = least(next + kBand, strips);
    const auto update = [&](int64_t s) {
      factor_above(work, s, (next - kBand) * work.kWidth, next * work.kWidth);
    };
    // The first item runs ahead into the next band, so that no thread waits for its diagonal.
    share_out(runtime, workers, 1 + strips - after, [&](int64_t item, int) {
      if (item > 0) return update(after + item - 1);
      for (int64_t s = next; s < after; ++s) update(s);
      finish_band(next);
    });
  }
}

// Returns the block's info. `workers` threads share the block.
template <class T>
int32_t find_value(const Workspace<T>& work, const T* kernel, const T* gates, T& value,
                   Runtime& runtime, int workers) {
  value = __builtin_nan("");
  bool valid = read_gates(work, kernel, gates);
  share_out(runtime, workers, work.strips, [&](int64_t item, int) {
    const bool symmetric = read_strip(work, kernel, work.strips - 1 - item);
    if (!symmetric) __atomic_store_n(&valid, false, __ATOMIC_RELAXED);
  });
  if (!valid) return int32_t(-1 - first_invalid_row(work, kernel));
  factor(work, runtime, workers);
  for (int64_t j = 0; j < work.size; ++j) {
    if (work.pivots[j] > 0) continue;
    if (is_singular(work, kernel, gates)) value = -__builtin_inf();
    return int32_t(j + 1);
  }
  value = T(log_product(work.pivots, work.size));
  return 0;
}

template <class T>
void solve_block(const Logdet& args, int64_t block, Workspace<T> work, Runtime& runtime,
                 int workers) {
  const int64_t size = args.size, columns = args.rhs.columns;
  const auto kernel_of = [&](int64_t b) {
    return static_cast<const T*>(args.kernel) + args.kernel_item(b) * size * size;
  };
  const T* kernel = kernel_of(block);
  const T* gates = args.gates ? (const T*)args.gates + args.gates_item(block) * size : nullptr;
  T* kernel_grad = args.kernel_grad ? (T*)args.kernel_grad + block * size * size : nullptr;
  T* gates_grad = args.gates_grad ? (T*)args.gates_grad + block * size : nullptr;

  // Blocks that would not stay in cache are not fetched ahead.
  Lookahead<T> lookahead, next_kernel;
  if (workers == 1 && size * size * sizeof(T) <= 128 << 10) {
    work.lookahead = &lookahead;
    if (block + 1 < args.count) next_kernel = {kernel_of(block + 1), size * size};
    lookahead = kernel_grad ? Lookahead<T>{kernel_grad, size * size} : next_kernel;
  }

  T& value = static_cast<T*>(args.value)[block];
  if ((args.info[block] = find_value(work, kernel, gates, value, runtime, workers))) {
    if (kernel_grad) std::memset(kernel_grad, 0, size * size * sizeof(T));
    if (gates_grad) std::memset(gates_grad, 0, size * sizeof(T));
    if (columns) Sides<T>(args, block).fail();
    return;
  }
  if (!kernel_grad && !gates_grad && !columns) return;
  if (kernel_grad) lookahead = next_kernel;

  for (int64_t j = 0; j < work.padded; j += kLanes<T>) {
    store(work.weights + j, load(work.gates + j) / load(work.divisors + j));
  }
  const int64_t inverted = kernel_grad || gates_grad ? work.strips : 0;
  const int64_t solved = ceil_div(columns, work.kWidth);
  share_out(runtime, workers, solved + inverted, [&](int64_t item, int) {
    if (item < solved) return solve_strip(work, Sides<T>(args, block), item);
    const int64_t strip = item - solved;
    invert_strip(work, strip);
    if (gates_grad) write_gates_grad(work, strip, gates_grad);
    if (kernel_grad) scale_strip(work, strip);
  });
  if (!kernel_grad) return;
  share_out(runtime, workers, work.strips,
            [&](int64_t strip, int) { write_kernel_grad(work, strip, kernel_grad); });
}

template <class T>
void logdet(const Logdet& args, Runtime& runtime) {
  const double size = args.size, passes = args.kernel_grad ? 3 : args.gates_grad ? 2 : 1;
  const double side_cycles = size * (4 + size / 2) * ceil_div(args.rhs.columns, kLanes<T>);
  const double cycles =
      passes * (200 + size * size * (0.5 + size / (10 * kLanes<T>))) + side_cycles;
  const auto lay_out = [&](Arena& arena) {
    return Workspace<T>(args.size, args.rhs.columns, arena);
  };
  const int workers = useful_workers(runtime, args.count, cycles);
  const int threads = threads_for_call(runtime, args.count * cycles);
  const int sharers = int(least<double>(most(size / 96, side_cycles / 1e5), threads));

  const Scratch scratch(runtime, workers, kNothingShared, lay_out);
  // Blocks left over after the last full round would leave threads idle.
  const int64_t over = args.count % threads, shared = 2 * over <= sharers ? over : 0;
  share_out(runtime, workers, args.count - shared, [&](int64_t block, int worker) {
    solve_block(args, block, scratch.own(worker), runtime, 1);
  });
  for (int64_t block = args.count - shared; block < args.count; ++block) {
    solve_block(args, block, scratch.own(0), runtime, sharers);
  }
}

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
