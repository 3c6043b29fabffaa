// The log-det and both gradients in one launch, with the matrix in registers throughout.
#pragma once

#include "logdet/ends.cuh"

namespace gridood::cuda {

constexpr int kLargestFused = 128;
constexpr int kMostFusedThreads = round_up(triangle(kLargestFused / kTile), kWarp);

// Float64 takes 96 registers, at which a block for P over 96 has a multiprocessor to itself. Up to
// P = 108, two such blocks fit at 80 registers. The paired instance has one team, aligned tiles and
// a fixed layout, whose addresses need few registers, and its rows' threads park half their tile in
// shared memory.
constexpr int kLeastPaired = 100, kLargestPaired = 108;
constexpr int kMostPairedThreads = round_up(triangle(kLargestPaired / kTile), kWarp);

// The entries of a tile that there is room to park. From sm_100 on, all of float64 needs that.
template <class T, bool kPaired>
constexpr int kParked = kPaired          ? 2 * kTile
                        : sizeof(T) == 8 ? 6
                                         : 0;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1000
constexpr bool kShortOfRegisters = true;
#else
constexpr bool kShortOfRegisters = false;
#endif

enum class Layout { plain, paired, with_sides };

// Right sides need more than 96 registers, and so fewer threads.
GRIDOOD_INLINE constexpr int most_threads(Layout layout) {
  if (layout == Layout::with_sides) return 512;
  return layout == Layout::paired ? kMostPairedThreads : kMostFusedThreads;
}

// A team of threads sweeps one matrix. Small matrices put several teams into a thread block. Many
// right sides go in groups, whose teams each sweep their own copy, so that none waits for another.
struct FusedPlan {
  int pitch;          // P, padded to whole tiles.
  int sides, groups;  // The right sides of one team, in whole tiles, and the teams of one matrix.
  int team_threads, teams;

  // The rows that shared memory is laid out for.
  GRIDOOD_INLINE int room(Layout layout) const {
    if (layout == Layout::paired) return kLargestPaired;
    return layout == Layout::with_sides ? pitch + sides : pitch;
  }

  // A team's shared memory: its verdict, its rows, a scale for each, and its strips.
  template <class T, Layout kLayout>
  GRIDOOD_INLINE int team_bytes() const {
    constexpr int kStrips = Strips<T>::kRows + kParked<T, kLayout == Layout::paired>;
    return sizeof(Verdict) + room(kLayout) * (sizeof(Row<T>) + (1 + kStrips) * sizeof(T));
  }
};

template <class T, Layout kLayout>
__global__ void __launch_bounds__(most_threads(kLayout), kLayout == Layout::paired ? 2 : 1)
    logdet_fused(const __grid_constant__ Logdet args, const FusedPlan plan) {
  constexpr bool kPaired = kLayout == Layout::paired, kSides = kLayout == Layout::with_sides;
  const int team = kPaired ? 0 : threadIdx.x / plan.team_threads;
  const int member = kPaired ? threadIdx.x : threadIdx.x % plan.team_threads;
  const int64_t item = int64_t{blockIdx.x} * (kPaired ? 1 : plan.teams) + team;
  const int64_t block = kSides ? item / plan.groups : item;
  const int first_side = kSides ? static_cast<int>(item % plan.groups) * plan.sides : 0;
  // Spare threads have no job, and only keep the barriers.
  const bool working = kPaired || (team < plan.teams && block < args.count);
  const int side = plan.pitch / kTile, room = plan.room(kLayout);
  // The tiles and rows of the right sides follow those of V.
  const int side_tile = member - triangle(side);
  const bool is_side_tile = kSides && side_tile >= 0, is_side_row = kSides && member >= plan.pitch;
  Jobs jobs = {working && side_tile < (kSides ? plan.sides / kTile * side : 0),
               working && member < (kSides ? room : plan.pitch),
               {},
               member,
               is_side_row ? -1 : member};
  if (jobs.has_tile) {
    jobs.tile = (is_side_tile ? Place{side + side_tile / side, side_tile % side}
                              : lower_place(member, side)) *
                kTile;
  }
  const Place to_sides{first_side - plan.pitch, 0};

  char* const memory = shared_memory<char>() + (working ? team : 0) * plan.team_bytes<T, kLayout>();
  Verdict& verdict = *reinterpret_cast<Verdict*>(memory);
  Row<T>* const rows = reinterpret_cast<Row<T>*>(memory + sizeof(Verdict));
  T* const scales = reinterpret_cast<T*>(rows + room);
  const Strips<T> strips{scales + room, room};

  const Operands<T> operands(args, working ? block : 0);
  Row<T>& row = rows[jobs.has_row ? member : 0];  // Registers are too few for it in float64.
  if (jobs.has_row) {
    row = {operands.gate(member), 0, 0, 0, 0};
    strips.gates()[member] = row.gate;
    scales[member] = operands.scale(member);
    if (member == 0) verdict.clear();
  }
  __syncthreads();  // The scales and the verdict are ready.
  Tile<T> tile = {};
  if constexpr (kPaired) {
    if (jobs.has_tile) operands.template symmetric_half<0>(tile, jobs.tile, scales, verdict);
    __syncthreads();  // Only so that ptxas does not load both halves at once, and spill.
    if (jobs.has_tile) operands.template symmetric_half<2>(tile, jobs.tile, scales, verdict);
  } else if (jobs.has_tile && is_side_tile) {
    tile = read_sides<T>(args, block, jobs.tile + to_sides);
  } else if (jobs.has_tile) {
    tile = operands.symmetric_tile(jobs.tile, scales + jobs.tile.row, scales + jobs.tile.column,
                                   verdict);
  }

  sweep<kShortOfRegisters || kPaired ? kParked<T, kPaired> : 0>(
      tile, row, jobs, plan.pitch, args.wants_inverse(), strips, [](int, T, T) {});

  // No other thread still reads a row's scale or the columns, unlike u and v.
  T* const logs = scales;
  auto* const weights = reinterpret_cast<RowWeights<T>*>(strips.columns());
  if (jobs.has_row && !is_side_row) {
    verdict.judge(row, member, scales[member]);
    logs[member] = log(row.pivot);
    weights[member] = weights_of(row);
  }
  __syncthreads();  // The verdict is final.
  if (jobs.has_row && is_side_row) {
    write_inv_quad(args, block, member + to_sides.row, row, verdict.good());
  }
  if (jobs.has_tile && is_side_tile && args.rhs.solution) {
    write_solution(args, block, jobs.tile + to_sides, tile, rows + jobs.tile.row, weights,
                   verdict.good());
  }
  if (first_side > 0) return;  // The first group writes the rest.
  if (jobs.has_row && !kSides) write_gate_grad(args, block, member, row, verdict.good());
  if (jobs.has_tile && !is_side_tile && args.kernel_grad) {
    write_kernel_grad(args, block, jobs.tile, tile, weights, verdict.good());
  }
  if (working && member == 0) {
    double log_sum = 0;
    for (int i = 0; i < plan.pitch; i += kTile) {
      const Quad<T> four = load_pack<kTile>(logs + i);
      log_sum += (double{four.at[0]} + four.at[1]) + (double{four.at[2]} + four.at[3]);
    }
    verdict.write<T>(args, block, log_sum);
  }
}

}  // namespace gridood::cuda
