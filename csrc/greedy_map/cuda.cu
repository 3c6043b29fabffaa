// Launches greedy_map: a block for each matrix, with its state in shared memory if this card has
// room for it, or many blocks for each of a few large matrices. The second form is for a state of
// (k + 1) P numbers that is over four times a block's shared memory, with at most half as many
// matrices as multiprocessors. If it stalls on loads at low throughput, raise kRowsAhead.
#include "cuda/launch.cuh"
#include "cuda/launchers.cuh"
#include "greedy_map/select.cuh"
#include "greedy_map/spread.cuh"

namespace gridood::cuda {
namespace {

template <class T>
void launch_spread(const GreedyMap& args, Runtime& runtime) {
  // Blocks small enough that every multiprocessor gets one.
  const int64_t warps = args.count * args.size / multiprocessors() / kWarp;
  const int threads = fitting(larger<int64_t>(warps, 1) * kWarp, kMostSpreadThreads);
  const int parts = static_cast<int>(ceil_div(args.size, threads));
  const size_t room = smaller(shared_memory_limit(), kSharedWithoutOptIn) - sizeof(Ballot<T>);
  const Spread<T> spread = {parts, fitting(args.picks, static_cast<int>(room / sizeof(T))),
                            allocate<GreedyItem<T>>(runtime, args.count * 2 * args.size),
                            allocate<Candidate<T>>(runtime, args.count * 2 * parts),
                            allocate<T>(runtime, args.count * (args.picks - 1) * args.size)};
  const Geometry geometry = {args.count * parts, threads,
                             sizeof(Ballot<T>) + spread.column_capacity * sizeof(T)};
  for (int step = -1; step < args.picks; ++step) {
    launch("greedy_map_spread", greedy_map_spread<T>, geometry, runtime, args, spread, step);
  }
}

template <class T>
void launch_typed(const GreedyMap& args, Runtime& runtime) {
  const int threads = fitting(round_up(args.size, kWarp), kMostGreedyThreads);
  const size_t with_state = sizeof(Ballot<T>) + greedy_state_size(args) * sizeof(T);
  if (with_state <= shared_memory_limit()) {
    return launch("greedy_map_select", greedy_map_select<T, true>,
                  {smaller(args.count, kMaxBlocks), threads, with_state}, runtime, args,
                  static_cast<T*>(nullptr));
  }
  // A launch costs about what one multiprocessor takes to read twice its shared memory from L2,
  // and the average pick reads half of the state.
  if (with_state > 4 * shared_memory_limit() && 2 * args.count <= multiprocessors()) {
    return launch_spread<T>(args, runtime);
  }
  // No more blocks than can run at once, since each needs a workspace of its own.
  const int resident = multiprocessors() * (kMostGreedyThreads / threads);
  const int64_t blocks = fitting(args.count, resident);
  launch("greedy_map_select", greedy_map_select<T, false>, {blocks, threads, sizeof(Ballot<T>)},
         runtime, args, allocate<T>(runtime, blocks * greedy_state_size(args)));
}

}  // namespace

void launch_greedy_map(const GreedyMap& args, Runtime& runtime) {
  if (args.dtype == Dtype::float32) return launch_typed<float>(args, runtime);
  launch_typed<double>(args, runtime);
}

}  // namespace gridood::cuda
