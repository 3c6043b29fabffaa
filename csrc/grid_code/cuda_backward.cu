// Plans and launches the backward pass of grid_code. The plan depends on the shapes alone, never on
// the card, so the order of every sum does too.
#include "cuda/launch.cuh"
#include "cuda/launchers.cuh"
#include "grid_code/backward.cuh"
#include "grid_code/narrow_backward.cuh"

namespace gridood::cuda {
namespace {

constexpr int64_t kWantedBlocks = 2048;  // A few waves of blocks on the largest cards.

BackwardPlan plan_backward(const GridCodeInputs& in) {
  BackwardPlan plan = {};
  const int64_t cell_tiles = ceil_div(in.cells, kBackwardThreads);
  plan.width = static_cast<int>(round_up(ceil_div(in.cells, cell_tiles), kCellStep));
  plan.tile_bands = fitting(in.bands, smaller(kBackwardThreads / plan.width, kTileBands));
  if (is_narrow(in)) plan.tile_bands = strip_bands(in);

  // Each kind of split is held to a byte of partial sums per code.
  constexpr int64_t kSumBytes = sizeof(double);
  const int64_t least_span = ceil_div(kSumBytes * in.waves * (in.cells + in.dims), in.cells);
  const int64_t least_group = ceil_div(kSumBytes * in.dims, in.cells);
  plan.span = round_up(larger(least_span, ceil_div(in.count, kWantedBlocks)), kTilePoints);
  const int64_t wanted_groups = kWantedBlocks / ceil_div(in.count, plan.span);
  plan.group = round_up(larger(least_group, ceil_div(in.bands, wanted_groups)), plan.tile_bands);
  plan.groups = static_cast<int>(ceil_div(in.bands, plan.group));
  return plan;
}

// Points `parts` at room for `count` partial sums. A single part is the total itself.
PartialSums split(double* total, int64_t count, int64_t size, double*& parts, Runtime& runtime) {
  parts = total;
  if (!total || count == 1) return {};
  parts = allocate<double>(runtime, count * size);
  return {parts, total, count, size};
}

}  // namespace

void launch_grid_code_backward(const GridCodeBackward& args, Runtime& runtime) {
  const GridCodeInputs& in = args.in;
  BackwardPlan plan = plan_backward(in);
  const int64_t spans = ceil_div(in.count, plan.span), waves = in.bands * in.waves;
  const PartialSums points =
      split(args.points_grad, plan.groups, in.count * in.dims, plan.points_grad, runtime);
  const PartialSums wavevectors =
      split(args.wavevectors_grad, spans, waves * in.dims, plan.wavevectors_grad, runtime);
  const PartialSums phases =
      split(args.phases_grad, spans, waves * in.cells, plan.phases_grad, runtime);

  with_code_type(in.dtype, [&](auto code) {
    using Code = decltype(code);
    if (is_narrow(in)) {
      using T = Real<Code>;
      const Geometry geometry{spans * plan.groups, kNarrowThreads, sizeof(NarrowBackwardShared<T>)};
      return launch("grid_code_backward_narrow", grid_code_backward_narrow<T>, geometry, runtime,
                    args, plan);
    }
    const Geometry geometry{spans * plan.groups, kBackwardThreads,
                            BackwardShared<Real<Code>>::bytes(plan.tile_bands)};
    launch("grid_code_backward_tiles", grid_code_backward_tiles<Code>, geometry, runtime, args,
           plan);
  });

  const Geometry geometry{points.blocks() + wavevectors.blocks() + phases.blocks(),
                          kSumWarps * kWarp, kSumWarps * kWarp * sizeof(double)};
  if (geometry.blocks == 0) return;
  launch("grid_code_backward_sums", grid_code_backward_sums, geometry, runtime, points, wavevectors,
         phases);
}

}  // namespace gridood::cuda
