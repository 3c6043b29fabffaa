// Chooses between the fused and the blocked log-det, by P and M alone, and launches it.
#include "cuda/launch.cuh"
#include "cuda/launchers.cuh"
#include "logdet/blocked.cuh"
#include "logdet/fused.cuh"

namespace gridood::cuda {
namespace {

constexpr int kPackedThreads = 256;  // Teams are packed into blocks of up to this many threads.
constexpr int kMostTeamSides = 64;

// The right sides that one team has threads for, in whole tiles.
int room_for_sides(int64_t size) {
  if (size > kLargestFused) return 0;
  const int side = static_cast<int>(ceil_div(size, kTile));
  return smaller(kMostTeamSides,
                 (most_threads(Layout::with_sides) - triangle(side)) / side * kTile);
}

template <class T, Layout kLayout>
void launch_fused(const Logdet& args, Runtime& runtime) {
  FusedPlan plan;
  plan.pitch = static_cast<int>(round_up(args.size, kTile));
  plan.sides =
      static_cast<int>(smaller<int64_t>(round_up(args.rhs.columns, kTile), kMostTeamSides));
  plan.groups = static_cast<int>(larger<int64_t>(1, ceil_div(args.rhs.columns, kMostTeamSides)));
  const int side = plan.pitch / kTile;
  plan.team_threads = larger(triangle(side) + plan.sides / kTile * side, plan.pitch + plan.sides);
  // A small batch is spread over the card before it is packed.
  const int64_t items = args.count * plan.groups;
  plan.teams =
      fitting(ceil_div(items, multiprocessors()), larger(1, kPackedThreads / plan.team_threads));
  const Geometry geometry{ceil_div(items, plan.teams),
                          static_cast<int>(round_up(plan.teams * plan.team_threads, kWarp)),
                          static_cast<size_t>(plan.teams * plan.team_bytes<T, kLayout>())};
  launch("logdet_fused", logdet_fused<T, kLayout>, geometry, runtime, args, plan);
}

template <class T>
void sweep_blocked(const Logdet& args, const Workspace<T>& work, int64_t items, Runtime& runtime) {
  const auto squares_from = [&](int skip, size_t shared_bytes) {
    return Geometry{items * work.squares(skip), kSquareThreads, shared_bytes};
  };
  launch("logdet_blocked_read", logdet_blocked_read<T>, squares_from(0, sizeof(ReadShared<T>)),
         runtime, args, work);
  const bool keep_swept = args.wants_inverse();
  const bool writes_matrices = args.kernel_grad || args.rhs.solution;
  for (int panel = 0; panel < work.side; ++panel) {
    const int skip_rows = keep_swept ? 0 : panel;
    const Geometry rows{items * (work.side + work.side_runs - skip_rows), kPanelThreads,
                        Strips<T>::kRows * 2 * kSquare * sizeof(T)};
    launch("logdet_blocked_panel", logdet_blocked_panel<T>, rows, runtime, args, work, panel,
           skip_rows);
    // After the last panel, only those still read M.
    if (panel + 1 == work.side && !writes_matrices) break;
    const int skip = keep_swept ? 0 : panel + 1;
    launch("logdet_blocked_update", logdet_blocked_update<T>,
           squares_from(skip, sizeof(UpdateShared<T>)), runtime, work, skip);
  }
  launch("logdet_blocked_value", logdet_blocked_value<T>,
         {items, kSquareThreads, sizeof(ValueShared)}, runtime, args, work);
  if (!writes_matrices) return;
  launch("logdet_blocked_kernel_grad", logdet_blocked_kernel_grad<T>, squares_from(0, 0), runtime,
         args, work);
}

template <class T>
void launch_blocked(const Logdet& args, Runtime& runtime) {
  Workspace<T> work = {};
  work.side = static_cast<int>(ceil_div(args.size, kSquare));
  work.side_runs = static_cast<int>(ceil_div(args.rhs.columns, kSquare));
  const int64_t pitch = work.pitch(), height = work.height();
  // Every panel passes over M, so the batch goes in rounds whose lower squares fit into L2. That
  // also bounds the workspace.
  const int64_t lower_bytes = int64_t{work.squares(0)} * kSquare * kSquare * sizeof(T);
  const int64_t cached = larger<int64_t>(1, device_attribute(cudaDevAttrL2CacheSize) / lower_bytes);
  const int64_t items = ceil_div(args.count, ceil_div(args.count, cached));
  work.matrices = allocate<T>(runtime, items * height * pitch);
  work.u = allocate<T>(runtime, items * kSquare * height);
  work.v = allocate<T>(runtime, items * kSquare * height);
  work.rows = allocate<Row<T>>(runtime, items * height);
  work.weights = allocate<RowWeights<T>>(runtime, items * pitch);
  work.bad_rows = allocate<int>(runtime, items * work.squares(0));
  for (; work.first_block < args.count; work.first_block += items) {
    sweep_blocked(args, work, smaller(items, args.count - work.first_block), runtime);
  }
}

template <class T>
void launch_typed(const Logdet& args, Runtime& runtime) {
  if (args.rhs.columns > 0) {
    // Smaller groups than the largest would sweep V again for too few right sides.
    const bool fits =
        smaller<int64_t>(args.rhs.columns, kMostTeamSides) <= room_for_sides(args.size);
    return (fits ? launch_fused<T, Layout::with_sides> : launch_blocked<T>)(args, runtime);
  }
  if constexpr (sizeof(T) == 8) {
    const bool paired =
        args.size >= kLeastPaired && args.size <= kLargestPaired &&
        is_aligned_tile(static_cast<const T*>(args.kernel), static_cast<int>(args.size), {});
    if (paired) return launch_fused<T, Layout::paired>(args, runtime);
  }
  if (args.size <= kLargestFused) return launch_fused<T, Layout::plain>(args, runtime);
  launch_blocked<T>(args, runtime);
}

}  // namespace

void launch_logdet(const Logdet& args, Runtime& runtime) {
  if (args.dtype == Dtype::float32) return launch_typed<float>(args, runtime);
  launch_typed<double>(args, runtime);
}

}  // namespace gridood::cuda
