// Launches greedy_select. The shapes alone decide the method and the launches, so nothing waits for
// the device. A launch whose row is already finished returns at once.
#include <limits>

#include "cuda/launch.cuh"
#include "cuda/launchers.cuh"
#include "greedy_select/prepare.cuh"
#include "greedy_select/rounds.cuh"
#include "greedy_select/steps.cuh"

namespace gridood::cuda {
namespace selection {
namespace {

constexpr int64_t kLongest = 1 << 30;  // Items and dimensions are counted in ints.
constexpr int kMostSlots = 4096, kMostGroups = 64, kLeastStride = 4, kLeastSpan = 64;
// A Gram matrix costs as much as one pass over the features for every this many items.
constexpr int kItemsPerPass = 40;
// About how many multiply-adds a multiprocessor does in the time of a step's two launches.
constexpr double kWorkPerStep = 1e6;
// A round costs about two steps, so it is launched only for every so many picks.
constexpr int kPicksPerRound = 6;
constexpr double kGramBytesAlwaysAllowed = 1 << 28;

int threads_for(int64_t items, int most) {
  return fitting(round_up(items, kWarp), most);
}

template <class T>
class Selection {
 public:
  Selection(const GreedySelect& args, Runtime& runtime)
      : args_(args),
        runtime_(runtime),
        rows_(args.count),
        picks_(static_cast<int>(smaller(args.picks, args.size))),
        size_(static_cast<int>(args.given_count + args.size)),
        taken_(static_cast<int>(args.given_count) + picks_) {}

  void run() {
    prepare();
    if (is_ranking(args_)) return;
    if (args_.window == 0 && whole_gram_pays()) return run_on_whole_gram();
    const int groups = fitting(larger(multiprocessors_ / 2, 1), kMostGroups);
    const int slots = groups * kGroupSlots;
    allocate_factor(args_.window ? static_cast<int>(args_.window - 1) : taken_);
    if (args_.window || taken_ <= kPicksPerRound || size_ <= slots || !has_room(slots)) {
      return run_steps(state_.given, picks_);
    }
    // A round makes at least one pick, and usually dozens. Steps make any that are left.
    const int rounds = static_cast<int>(ceil_div(picks_, kPicksPerRound));
    run_rounds(groups, rounds);
    run_steps(0, picks_ - rounds);
  }

 private:
  void prepare() {
    const int dims = static_cast<int>(round_up(args_.dims, kPack<T>));
    const bool in_place = (args_.dtype == Dtype::float32 || args_.dtype == Dtype::float64) &&
                          dims == args_.dims &&
                          reinterpret_cast<uintptr_t>(args_.features) % 16 == 0;
    const double decay = 0.5 / args_.length_scale / args_.length_scale;
    state_ = {static_cast<int>(args_.given_count),
              size_,
              dims,
              0,
              args_.picks,
              args_.similarity == Similarity::rbf,
              static_cast<T>(smaller<double>(decay, std::numeric_limits<T>::max())),
              for_each_row<T>(args_.given_count * dims),
              in_place ? static_cast<const T*>(args_.features) : for_each_row<T>(args_.size * dims),
              for_each_row<Item<T>>(size_),
              nullptr,
              for_each_row<int>(size_),
              for_each_row<Progress>(1),
              args_.indices,
              static_cast<T*>(args_.gains)};
    const int64_t blocks = ceil_div(rows_ * size_, kPrepareThreads / kWarp);
    launch("greedy_select_prepare", greedy_select_prepare<T>,
           {fitting(blocks, 16 * multiprocessors_), kPrepareThreads, 0}, runtime_, args_, state_);
    if (!args_.has_scores && !is_ranking(args_)) return;
    launch("greedy_select_rank", greedy_select_rank<T>,
           {rows_, threads_for(ceil_div(args_.size, 4), kMostThreads), sizeof(Poll)}, runtime_,
           args_, state_);
  }

  // Whether a block can hold a few picks among so many slots, and their Gram matrices are no larger
  // than the features, or are small anyway.
  bool has_room(int slots) const {
    const double gram_bytes = 2.0 * sizeof(T) * rows_ * slots * slots;
    const double feature_bytes = 1.0 * sizeof(T) * rows_ * size_ * state_.dims;
    return pick_bytes<T>(slots, kLeastStride) <= shared_memory_limit() &&
           gram_bytes <= larger(feature_bytes, kGramBytesAlwaysAllowed);
  }

  bool whole_gram_pays() const {
    if (size_ > fitting(kWarp * multiprocessors_, kMostSlots) || !has_room(size_)) return false;
    const double work = 0.5 * rows_ * size_ * size_ * state_.dims / multiprocessors_;
    return size_ <= kItemsPerPass * taken_ || work <= kWorkPerStep * taken_;
  }

  // The features are split until every multiprocessor has two tiles.
  Shortlist<T> shortlist(int slots, int groups, int most_picks) {
    const size_t room = shared_memory_limit() - pick_bytes<T>(slots, 0);
    const int stride = fitting(room / (slots * sizeof(T)), most_picks);
    const int wanted =
        fitting(ceil_div(2 * multiprocessors_, rows_ * gram_tiles(slots)), kMostSplits);
    const int span = static_cast<int>(round_up(ceil_div(state_.dims, wanted), kLeastSpan));
    const int splits = static_cast<int>(ceil_div(state_.dims, span));
    const int planes = splits + (groups > 0 || stride < taken_);
    return {slots,
            groups,
            stride,
            splits,
            span,
            planes,
            for_each_row<int>(groups * kGroupSlots),
            for_each_row<Bid>(groups),
            for_each_row<T>(int64_t{planes} * slots * slots)};
  }

  void run_on_whole_gram() {
    const Shortlist<T> list = shortlist(size_, 0, taken_);
    if (list.stride < taken_) allocate_factor(taken_);
    gram_and_pick(list, 0, list.splits);
    for (int taken = list.stride; taken < taken_; taken += list.stride) {
      gram_and_pick(list, list.splits, 1);
    }
  }

  void run_rounds(int groups, int rounds) {
    const Shortlist<T> list = shortlist(groups * kGroupSlots, groups, kTileColumns);
    // Given items outbid the rest, so a round takes or passes over at least this many of them.
    rounds += static_cast<int>(ceil_div(state_.given, smaller(list.stride, kGroupSlots)));
    const int threads = threads_for(ceil_div(size_, 4 * groups), kGroupThreads);
    for (int round = 0; round < rounds; ++round) {
      launch("greedy_select_shortlist", greedy_select_shortlist<T>,
             {rows_ * groups, threads, sizeof(Poll)}, runtime_, state_, list);
      gram_and_pick(list, 0, list.planes);
      launch("greedy_select_apply", greedy_select_apply<T>,
             {rows_ * ceil_div(size_, kTileRows), kTileThreads, sizeof(ApplyMemory<T>)}, runtime_,
             state_);
    }
  }

  void gram_and_pick(const Shortlist<T>& list, int first_plane, int planes) {
    launch("greedy_select_gram", greedy_select_gram<T>,
           {rows_ * planes * gram_tiles(list.slots), kTileThreads, sizeof(Tile<T>)}, runtime_,
           state_, list, first_plane, planes);
    launch("greedy_select_pick", greedy_select_pick<T>,
           {rows_, threads_for(list.slots, kMostThreads), pick_bytes<T>(list.slots, list.stride)},
           runtime_, state_, list);
  }

  void run_steps(int given, int picks) {
    const int64_t wanted = ceil_div(4 * multiprocessors_, rows_);
    const int span = static_cast<int>(round_up(ceil_div(size_, wanted), kStepThreads / kWarp));
    const int parts = static_cast<int>(ceil_div(size_, span));
    const int most_repelling = static_cast<int>(larger<int64_t>(args_.window - 1, 0));
    const Steps<T> steps = {parts,
                            span,
                            most_repelling,
                            for_each_row<Bid>(parts),
                            for_each_row<Rotation<T>>(most_repelling),
                            for_each_row<T>(most_repelling)};
    const int threads = threads_for(larger(parts, most_repelling), kStepThreads);
    for (int step = 0; step < given + picks; ++step) {
      launch("greedy_select_column", greedy_select_column<T>,
             {rows_ * parts, kStepThreads, sizeof(Poll)}, runtime_, state_, steps, step == 0);
      launch("greedy_select_elect", greedy_select_elect<T>, {rows_, threads, sizeof(Poll)},
             runtime_, state_, steps, step < given ? step : -1);
    }
  }

  void allocate_factor(int columns) {
    state_.width = static_cast<int>(round_up(columns, kPack<T>));
    state_.factor = for_each_row<T>(int64_t{size_} * state_.width);
  }

  template <class Element>
  Element* for_each_row(int64_t count) {
    return count > 0 ? allocate<Element>(runtime_, rows_ * count) : nullptr;
  }

  const GreedySelect& args_;
  Runtime& runtime_;
  const int multiprocessors_ = multiprocessors();
  const int64_t rows_;
  const int picks_;  // The most that a row can report.
  const int size_;   // With the given items.
  const int taken_;  // The most picks and given items.
  State<T> state_;
};

}  // namespace
}  // namespace selection

void launch_greedy_select(const GreedySelect& args, Runtime& runtime) {
  if (larger(args.given_count + args.size, args.dims) > selection::kLongest) {
    throw std::runtime_error("gridood: on CUDA, select takes at most 2^30 items or dimensions");
  }
  if (args.dtype == Dtype::float64) return selection::Selection<double>(args, runtime).run();
  selection::Selection<float>(args, runtime).run();
}

}  // namespace gridood::cuda
