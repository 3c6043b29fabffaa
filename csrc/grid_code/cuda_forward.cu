// Chooses and launches the forward kernel of grid_code: always one launch, and no workspace.
#include "cuda/launch.cuh"
#include "cuda/launchers.cuh"
#include "grid_code/forward.cuh"
#include "grid_code/narrow.cuh"

namespace gridood::cuda {
namespace {

// Leaves room for several blocks on a multiprocessor, so that some store while others compute.
constexpr int64_t kAngleBytes = 24 * 1024;
constexpr int kBlocksPerMultiprocessor = 3;
// Points per thread: enough to repay making its phases, few enough for an even last wave of blocks.
constexpr int64_t kLongestWalk = 256;
// With fewer points than this to a block, its phases would cost much of its time.
constexpr int64_t kShortSpan = 64;

template <class Code, int kCells, int kWaves>
void launch_few_waves(const GridCodeForward& args, Runtime& runtime) {
  const GridCodeInputs& in = args.in;
  const int64_t band_groups = in.cells / kCells, groups = in.bands * band_groups;
  FewWavesPlan plan;
  plan.tiles = static_cast<int>(ceil_div(groups, kForwardThreads));
  plan.width = static_cast<int>(ceil_div(groups, plan.tiles));
  const int resident = multiprocessors() * kBlocksPerMultiprocessor;
  if (in.count < kShortSpan * ceil_div(resident, plan.tiles)) {
    // Whole bands about a warp wide: a block then takes fewer phases over more points.
    plan.width = fitting(band_groups * larger<int64_t>(1, kWarp / band_groups), plan.width);
    plan.tiles = static_cast<int>(ceil_div(groups, plan.width));
  }
  plan.lanes = kForwardThreads / plan.width;

  const int64_t to_fill = ceil_div(resident, plan.tiles);
  plan.span = smaller(round_up(ceil_div(in.count, to_fill), plan.lanes), kLongestWalk * plan.lanes);
  plan.span = larger(plan.span, ceil_div(in.count, kMaxBlocks / plan.tiles));

  // A tile may start on the last group of a band.
  const int64_t tile_bands = smaller(in.bands, ceil_div(plan.width - 1, band_groups) + 1);
  constexpr int64_t kBandBytes = sizeof(Pack<Wave<Real<Code>>, kWaves>);
  static_assert(kForwardThreads * kBandBytes <= kAngleBytes);
  plan.batch = static_cast<int>(smaller(plan.span, kAngleBytes / (tile_bands * kBandBytes)));

  // Shared memory holds the tile's phases first, and then its angles.
  const int64_t slots = larger<int64_t>(plan.width * kCells, plan.batch * tile_bands);
  const Geometry geometry{plan.tiles * ceil_div(in.count, plan.span), kForwardThreads,
                          static_cast<size_t>(slots * kBandBytes)};
  launch("grid_code_few_waves", grid_code_few_waves<Code, kCells, kWaves>, geometry, runtime, args,
         plan);
}

// Wide stores need groups that neither straddle a band nor lose their alignment.
template <class Code, int kWaves>
void launch_widest(const GridCodeForward& args, Runtime& runtime) {
  constexpr int kCells = 16 / sizeof(Real<Code>);
  if (args.in.cells % kCells == 0) return launch_few_waves<Code, kCells, kWaves>(args, runtime);
  launch_few_waves<Code, 1, kWaves>(args, runtime);
}

template <class T>
void launch_narrow(const GridCodeForward& args, Runtime& runtime) {
  const GridCodeInputs& in = args.in;
  NarrowPlan plan;
  plan.strip_bands = strip_bands(in);
  plan.strips = static_cast<int>(ceil_div(in.bands, plan.strip_bands));
  const int64_t to_fill = ceil_div(multiprocessors() * kBlocksPerMultiprocessor, plan.strips);
  plan.span = smaller(ceil_div(in.count, to_fill), kLongestWalk);
  plan.span = round_up(larger(plan.span, ceil_div(in.count, kMaxBlocks / plan.strips)), kWarp);
  const Geometry geometry{plan.strips * ceil_div(in.count, plan.span), kNarrowThreads,
                          sizeof(StripShared<T>)};
  launch("grid_code_narrow", grid_code_narrow<T>, geometry, runtime, args, plan);
}

}  // namespace

void launch_grid_code_forward(const GridCodeForward& args, Runtime& runtime) {
  with_code_type(args.in.dtype, [&](auto code) {
    using Code = decltype(code);
    if (is_narrow(args.in)) return launch_narrow<Real<Code>>(args, runtime);
    if (args.in.waves <= 3) return launch_widest<Code, 3>(args, runtime);
    if (args.in.waves <= 6) return launch_widest<Code, 6>(args, runtime);
    const Geometry geometry{smaller(product_tiles(args.in), kMaxBlocks), kForwardThreads,
                            sizeof(ProductOperands<Real<Code>>)};
    launch("grid_code_many_waves", grid_code_many_waves<Code>, geometry, runtime, args);
  });
}

void launch_grid_phase_table(const GridPhaseTable& args, Runtime& runtime) {
  const Geometry geometry{ceil_div(args.columns * args.waves, kForwardThreads), kForwardThreads, 0};
  launch("grid_code_phase_table", grid_code_phase_table, geometry, runtime, args);
}

}  // namespace gridood::cuda
